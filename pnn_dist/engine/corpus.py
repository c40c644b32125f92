"""Embedding columns of texts or images on a pool of actors, paying once for each distinct content."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray

from pnn_dist import storage
from pnn_dist.data import images
from pnn_dist.data.columns import ROW, CellError
from pnn_dist.embed import cache
from pnn_dist.embed.models import Pinned, user_cache
from pnn_dist.embed.tabular import replaced
from pnn_dist.engine import cluster, session
from pnn_dist.engine.tasks import Ref, call, dataset_of, gather, resolved, submit
from pnn_dist.errors import InputError
from pnn_dist.spec import Embedding
from pnn_dist.storage.run import Run

ENCODERS = 4  # on a node without GPUs. More would take more memory, and fewer would have more threads waiting in step.
# A chunk is the work that one actor takes at a time, and the most that a killed job loses.
CHUNK_CHARACTERS = {"cpu": 120_000, "gpu": 4_000_000}
IMAGE_CHARACTERS = 1000  # the length of a text that counts as the same work as one image


@dataclass(frozen=True)
class Chunk:
    path: str
    column: str
    documents: int


def _keys(cells: pa.ChunkedArray, rows: np.ndarray, name: str, kind: str) -> np.ndarray:
    keys = np.zeros(len(cells), cache.KEY)
    for at, cell in enumerate(cells):
        try:
            if cell.is_valid:
                keys[at] = cache.key(cell.as_py() if kind == "text" else images.content(cell.as_py()))
        except images.BadImage as error:
            raise CellError(name, int(rows[at]), str(error)) from None
    return keys


def _shard_keys(shard: str, name: str, kind: str) -> np.ndarray:
    table = storage.read_table(shard, [ROW, name])
    return _keys(table[name], table[ROW].to_numpy(), name, kind)


def _missing(folder: str, *keys: np.ndarray) -> tuple[str, list[np.ndarray]]:
    """A digest of all the keys, and for each array of them the rows that first hold a content not yet in the cache."""
    everything = np.concatenate(keys)
    distinct, first = np.unique(everything, return_index=True)
    wanted = np.zeros(len(everything), bool)
    wanted[first[cache.Index.read(folder).lacks(distinct)]] = True
    return storage.digest(everything.tobytes()), np.split(wanted, np.cumsum([len(each) for each in keys])[:-1])


def _chunks(
    shard: str, name: str, kind: str, keys: np.ndarray, wanted: np.ndarray, prefix: str, size: int
) -> list[Chunk]:
    """Write the shard's `wanted` contents in chunks of similar lengths."""
    if not wanted.any():
        return []
    table = storage.read_table(shard, [ROW, name]).rename_columns(["row", "content"])
    table = table.append_column("key", cache.key_column(keys)).filter(wanted)
    lengths = np.asarray(pc.utf8_length(table["content"])) if kind == "text" else np.full(len(table), IMAGE_CHARACTERS)
    order, chunks = np.argsort(-lengths, kind="stable"), []
    for number, rows in enumerate(np.split(order, 1 + np.flatnonzero(np.diff(lengths[order].cumsum() // size)))):
        chunks.append(Chunk(f"{prefix}-{number:06}.parquet", name, len(rows)))
        storage.write_table(chunks[-1].path, table.take(rows))
    return chunks


class Embedder:
    """One actor of the pool. It reads its own chunks, so that no task waits for the CPUs that the pool holds."""

    def __init__(self, pinned: Pinned, settings: Embedding, folder: str, allowed: int) -> None:
        self.folder, self.allowed, self.error = folder, allowed, ""
        self.device = f"{ray.get_runtime_context().get_node_id()[:8]}:{','.join(map(str, ray.get_gpu_ids()))}"
        try:
            self.encoder = pinned.load(settings.batch_tokens, device=None if ray.get_gpu_ids() else "cpu")
        except InputError as error:
            self.error = str(error)

    def __call__(self, item: dict[str, Any]) -> dict[str, Any]:
        if self.error:
            return {"error": self.error}
        chunk, before, start = Chunk(**item["item"]), self.encoder.tokens, time.time()
        table = storage.read_table(chunk.path)
        try:
            vectors = self.encoder.encode(table["content"].to_pylist())
            cache.store(self.folder, cache.keys_of(table), vectors, self.allowed)
        except CellError as error:
            return {"error": str(CellError(chunk.column, table["row"][error.row].as_py(), error.problem))}
        tokens = self.encoder.tokens - before
        return {"error": "", "documents": len(table), "tokens": tokens, "start": start, "device": self.device}


def pool(settings: Embedding, chunks: int) -> dict[str, Any]:
    """One actor for each GPU or share of one, or without GPUs a few on each node."""
    if gpus := cluster.gpus(settings.gpu):
        resources = {"num_gpus": settings.gpu_share, "num_cpus": 0}
        room = gpus * int(1 / settings.gpu_share)
    else:
        sizes = cluster.node_cpus()
        threads = min(*sizes, max(math.ceil(min(sizes) / ENCODERS), sum(sizes) // chunks))
        resources = {"num_cpus": threads}
        room = sum(cpus // threads for cpus in sizes)
    most = min(settings.max_actors or room, chunks)
    actors = ray.data.ActorPoolStrategy(
        min_size=1, max_size=most, initial_size=min(room, most), max_tasks_in_flight_per_actor=2
    )
    return resources | {"compute": actors}


def _embed(chunks: list[Chunk], pinned: Pinned, settings: Embedding, folder: str, run: Run) -> set[str]:
    """Returns the devices that took part."""
    progress, arguments = run.progress, (pinned, settings, folder, run.allowed)
    progress.note(f"loading {pinned.name}")
    work = dataset_of([asdict(chunk) for chunk in chunks])
    work = work.map(Embedder, fn_constructor_args=arguments, **pool(settings, len(chunks)))
    total = sum(chunk.documents for chunk in chunks)
    documents = tokens = 0
    start, devices = np.inf, set()
    for done in work.iter_rows():
        if done["error"]:
            raise InputError(done["error"])
        documents += done["documents"]
        tokens += done["tokens"]
        start = min(start, done["start"])
        devices.add(done["device"])
        seconds = max(time.time() - start, 1e-3)
        rates = f"{documents / seconds:,.1f} documents/s, {tokens / seconds:,.0f} tokens/s"
        progress.note(f"{documents:,} of {total:,} new documents, {rates}")
    return devices


@dataclass
class Vectors:
    """Puts stored vectors in place of the texts and images of a typed table."""

    sources: dict[str, tuple[str, Ref[cache.Index]]] = field(default_factory=dict)
    """By column: its kind, and its cache's index."""
    digests: list[str] = field(default_factory=list)  # of the encoders and the contents
    embedded: int = 0  # documents that were not in the cache
    devices: set[str] = field(default_factory=set)

    def __call__(self, table: pa.Table) -> pa.Table:
        for name, (kind, index) in self.sources.items():
            keys = _keys(table[name], table[ROW].to_numpy(), name, kind)
            table = replaced(table, name, resolved(index).vectors(keys))
        return table


def cache_folder(settings: Embedding, out: str) -> str:
    if settings.cache:
        return storage.absolute(settings.cache)
    return f"{user_cache()}/embeddings" if session.is_embedded() else f"{out}/cache"


def embed_columns(shards: Sequence[str], encoders: Mapping[str, Pinned], settings: Embedding, run: Run) -> Vectors:
    """See that the cache holds a vector for every cell of these columns."""
    vectors, scratch, progress = Vectors(), f"{run.folder}/stages/chunks", run.progress
    size = CHUNK_CHARACTERS["gpu" if cluster.gpus(settings.gpu) else "cpu"]
    if encoders and settings.gpu:
        cluster.require(1, {"GPU": settings.gpu_share}, "Embedding", progress)
    for pinned in dict.fromkeys(encoders.values()):
        folder = f"{cache_folder(settings, run.folder)}/{pinned.key}"
        names = [n for n in encoders if encoders[n] == pinned]
        with progress.stage(pinned.kind):
            pieces = [(shard, name, pinned.kind) for name in names for shard in shards]
            keys = [submit(_shard_keys, *piece) for piece in pieces]
            digest, wanted = call(_missing, folder, *keys)
            tasks = [
                submit(_chunks, *piece, keys[at], wanted[at], f"{scratch}/{at:06}", size)
                for at, piece in enumerate(pieces)
            ]
            if chunks := [chunk for found in gather(tasks) for chunk in found]:
                vectors.devices |= _embed(chunks, pinned, settings, folder, run)
                storage.remove(scratch)
            else:
                progress.note("all in the cache")
        vectors.sources |= dict.fromkeys(names, (pinned.kind, submit(cache.Index.read, folder)))
        vectors.digests += [pinned.key, digest]
        vectors.embedded += sum(chunk.documents for chunk in chunks)
    return vectors
