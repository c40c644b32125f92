"""Embeddings stored by content: one folder for each `Pinned` model, of Parquet files that never change."""

import hashlib
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.data.arrays import to_arrow, to_numpy

KEY = np.dtype("S16")
ABSENT = b""  # the key of a missing text or image


def key(content: str | bytes) -> bytes:
    return hashlib.blake2b(content.encode() if isinstance(content, str) else content, digest_size=KEY.itemsize).digest()


def key_column(keys: np.ndarray) -> pa.Array:
    return to_arrow(keys.astype(KEY).view(np.uint8).reshape(-1, KEY.itemsize))


def keys_of(table: pa.Table) -> np.ndarray:
    return to_numpy(table["key"]).view(KEY).ravel()


def store(folder: str, keys: np.ndarray, vectors: np.ndarray, allowed: int = 0o777) -> None:
    storage.write_table(
        f"{folder}/{uuid.uuid4().hex}.parquet",
        pa.table({"key": key_column(keys), "vector": to_arrow(vectors)}),
        allowed,
    )


@dataclass(frozen=True)
class Index:
    """Where each stored vector lies, in 24 bytes a vector."""

    files: list[str]
    keys: np.ndarray  # sorted
    places: np.ndarray  # (keys, 2) file and row

    @classmethod
    def read(cls, folder: str) -> "Index":
        files = storage.children(folder, "*.parquet")
        with ThreadPoolExecutor(16) as threads:
            found = list(threads.map(lambda file: keys_of(storage.read_table(file, ["key"])), files))
        places = [np.column_stack([np.full(len(keys), file), np.arange(len(keys))]) for file, keys in enumerate(found)]
        keys, first = np.unique(np.concatenate([np.array([ABSENT], KEY), *found]), return_index=True)
        return cls(files, keys, np.vstack([[-1, -1], *places]).astype(np.int32)[first])

    def _find(self, keys: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)

    def lacks(self, keys: np.ndarray) -> np.ndarray:
        return self.keys[self._find(keys)] != keys

    def vectors(self, keys: np.ndarray) -> pa.Array:
        """The stored vectors in the order of `keys`, null for ABSENT."""
        if self.lacks(keys).any():
            raise FileNotFoundError("The embedding cache was emptied while it was in use. Run the command again.")
        if not len(keys):
            return pa.nulls(0, pa.list_(pa.float32()))
        file, row = self.places[self._find(keys)].T
        order = np.argsort(file, kind="stable")
        numbers, starts = np.unique(file[order], return_index=True)
        pieces = [
            storage.read_table(self.files[number], ["vector"])["vector"]
            .take(row[rows])
            .combine_chunks()
            .cast(pa.list_(pa.float32()))
            if number >= 0
            else pa.nulls(len(rows), pa.list_(pa.float32()))
            for number, rows in zip(numbers, np.split(order, starts[1:]))
        ]
        return pa.concat_arrays(pieces).take(np.argsort(order))
