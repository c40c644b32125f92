"""Embedding columns of texts or images on a pool of actors, paying once for each distinct content."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray

from pnn_dist import storage
from pnn_dist.data.columns import ROW, CellError
from pnn_dist.embed import cache, pictures
from pnn_dist.embed.models import Pinned, user_cache
from pnn_dist.embed.tabular import replaced
from pnn_dist.engine import session
from pnn_dist.engine.tasks import call, dataset_of, gather, resolved, submit
from pnn_dist.errors import InputError
from pnn_dist.progress import Progress
from pnn_dist.spec import Embedding

THREADS = 4  # of one encoder on CPUs
# A parcel is the work that one actor takes at a time, and the most that a killed job loses.
PARCEL_CHARACTERS = {"cpu": 120_000, "gpu": 4_000_000}
IMAGE_CHARACTERS = 1000


def _keys(cells: pa.ChunkedArray, rows: np.ndarray, name: str, kind: str) -> np.ndarray:
    keys = np.zeros(len(cells), cache.KEY)
    for at, cell in enumerate(cells):
        try:
            if cell.is_valid:
                keys[at] = cache.key(cell.as_py() if kind == "text" else pictures.content(cell.as_py()))
        except pictures.BadImage as error:
            raise CellError(name, int(rows[at]), str(error)) from None
    return keys


def _shard_keys(shard: str, name: str, kind: str) -> np.ndarray:
    table = storage.read_table(shard, [ROW, name])
    return _keys(table[name], table[ROW].to_numpy(), name, kind)


def _missing(folder: str, *keys: np.ndarray) -> tuple[str, list[np.ndarray]]:
    """A digest of the column, and for each shard the rows that first hold a content not yet in the cache."""
    everything = np.concatenate(keys)
    distinct, first = np.unique(everything, return_index=True)
    wanted = np.zeros(len(everything), bool)
    wanted[first[cache.Index.read(folder).lacks(distinct)]] = True
    return storage.digest(everything.tobytes()), np.split(wanted, np.cumsum([len(each) for each in keys])[:-1])


def _parcels(
    shard: str, name: str, kind: str, keys: np.ndarray, missing: Any, at: int, prefix: str, size: int
) -> list[tuple[str, int]]:
    """Write the shard's missing contents in parcels of similar lengths, and return each path with its count."""
    wanted = missing[1][at]
    if not wanted.any():
        return []
    table = (
        storage.read_table(shard, [ROW, name])
        .rename_columns(["row", "content"])
        .append_column("key", cache.key_column(keys))
        .filter(wanted)
    )
    lengths = np.asarray(pc.utf8_length(table["content"])) if kind == "text" else np.full(len(table), IMAGE_CHARACTERS)
    order = np.argsort(-lengths, kind="stable")
    parcels = np.split(order, 1 + np.flatnonzero(np.diff(lengths[order].cumsum() // size)))
    for number, rows in enumerate(parcels):
        storage.write_table(f"{prefix}-{number:06}.parquet", table.take(rows))
    return [(f"{prefix}-{number:06}.parquet", len(rows)) for number, rows in enumerate(parcels)]


class Embedder:
    """One actor of the pool. It reads its own parcels, so that no task waits for the CPUs that the pool holds."""

    def __init__(self, pinned: Pinned, settings: Embedding, folder: str, name: str) -> None:
        self.folder, self.name, self.error = folder, name, ""
        try:
            self.encoder = pinned.load(settings.batch_tokens)
        except InputError as error:
            self.error = str(error)

    def __call__(self, row: dict[str, str]) -> dict[str, Any]:
        if self.error:
            return {"error": self.error}
        parcel, before, start = storage.read_table(row["item"]), self.encoder.tokens, time.time()
        try:
            cache.store(self.folder, cache.keys_of(parcel), self.encoder.encode(parcel["content"].to_pylist()))
        except CellError as error:
            return {"error": str(CellError(self.name, parcel["row"][error.row].as_py(), error.problem))}
        where = f"{ray.get_runtime_context().get_node_id()[:8]}:{','.join(map(str, ray.get_gpu_ids()))}"
        return {
            "error": "",
            "documents": len(parcel),
            "tokens": self.encoder.tokens - before,
            "start": start,
            "device": where,
        }


def pool(settings: Embedding, parcels: int) -> dict[str, Any]:
    """One actor for each GPU or share of one, or without GPUs for each few CPUs."""
    if gpus := session.available("GPU"):
        resources: Mapping[str, float] = {"num_gpus": settings.gpu_share, "num_cpus": 0}
        threads, room = THREADS, gpus * int(1 / settings.gpu_share)
    else:
        sizes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        threads = min([THREADS, *filter(None, sizes)])
        resources, room = {"num_cpus": threads}, max(1, sum(size // threads for size in sizes))
    most = min(settings.max_actors or room, parcels)
    actors = ray.data.ActorPoolStrategy(
        min_size=1, max_size=most, initial_size=min(room, most), max_tasks_in_flight_per_actor=2
    )
    return resources | {"compute": actors}


def _embed(
    parcels: list[tuple[str, int]], arguments: tuple[Any, ...], settings: Embedding, progress: Progress
) -> dict[str, Any]:
    work = dataset_of([path for path, _ in parcels])
    total, documents, tokens, start, devices = sum(count for _, count in parcels), 0, 0, np.inf, set()
    for done in work.map(Embedder, fn_constructor_args=arguments, **pool(settings, len(parcels))).iter_rows():
        if done["error"]:
            raise InputError(done["error"])
        documents, tokens, start = (
            documents + done["documents"],
            tokens + done["tokens"],
            min(start, done["start"]),
        )
        devices.add(done["device"])
        seconds = max(time.time() - start, 1e-3)
        progress.note(
            f"{documents:,} of {total:,} new documents, {documents / seconds:,.1f} documents/s, "
            f"{tokens / seconds:,.0f} tokens/s"
        )
    return {"embedded": documents, "tokens": tokens, "devices": sorted(devices)}


@dataclass(frozen=True)
class Vectors:
    """Puts stored vectors in place of the texts and images of a typed table."""

    sources: Mapping[str, tuple[str, Any]]  # by column: its kind, and a reference to its cache's index
    digests: dict[str, str]
    work: dict[str, Any]

    def __call__(self, table: pa.Table) -> pa.Table:
        for name, (kind, index) in self.sources.items():
            table = replaced(
                table, name, resolved(index).vectors(_keys(table[name], table[ROW].to_numpy(), name, kind))
            )
        return table


def cache_folder(settings: Embedding, out: str) -> str:
    if settings.cache:
        return storage.absolute(settings.cache)
    return f"{user_cache()}/embeddings" if session.is_embedded() else f"{out}/cache"


def embed_columns(
    shards: Sequence[str], encoders: Mapping[str, Pinned], settings: Embedding, out: str, progress: Progress
) -> Vectors:
    """See that the cache holds a vector for every cell of these columns. `out` is a folder to work in."""
    sources, digests, work = {}, {}, {}
    size = PARCEL_CHARACTERS["gpu" if session.available("GPU") else "cpu"]
    for name, pinned in encoders.items():
        folder, scratch = f"{cache_folder(settings, out)}/{pinned.key}", f"{out}/stages/parcels"
        with progress.stage("text" if pinned.kind == "text" else "images"):
            keys = [submit(_shard_keys, shard, name, pinned.kind) for shard in shards]
            missing = submit(_missing, folder, *keys)
            tasks = [
                submit(_parcels, shard, name, pinned.kind, keys[at], missing, at, f"{scratch}/{at:06}", size)
                for at, shard in enumerate(shards)
            ]
            parcels = [parcel for found in gather(tasks) for parcel in found]
            progress.note("all in the cache" if not parcels else f"loading {pinned.name}")
            work[name] = (
                _embed(parcels, (pinned, settings, folder, name), settings, progress) if parcels else {"embedded": 0}
            )
            storage.remove(scratch)
        sources[name], digests[name] = (
            (pinned.kind, submit(cache.Index.read, folder)),
            f"{pinned.key} {call(itemgetter(0), missing)}",
        )
    return Vectors(sources, digests, work)
