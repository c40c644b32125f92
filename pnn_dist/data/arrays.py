"""Named arrays with one entry for each row, which stages hand to one another as Parquet."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.data.split import uniform


def to_arrow(array: np.ndarray) -> pa.Array:
    return pa.array(array) if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(array.ravel(), array.shape[1])


def to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    array = column.combine_chunks()
    if pa.types.is_fixed_size_list(array.type):
        return array.flatten().to_numpy(zero_copy_only=False).reshape(-1, array.type.list_size)
    return array.to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Arrays:
    row: np.ndarray
    """The place in the user's data, from 0."""

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})

    def to_arrow(self) -> pa.Table:
        return pa.table({name: to_arrow(array) for name, array in vars(self).items()})

    @classmethod
    def from_arrow(cls, table: pa.Table) -> Self:
        return cls(**{field.name: to_numpy(table[field.name]) for field in fields(cls)})

    @classmethod
    def stacked(cls, pieces: Sequence[Self]) -> Self:
        return cls(**{field.name: np.concatenate([vars(p)[field.name] for p in pieces]) for field in fields(cls)})

    @classmethod
    def joined(cls, pieces: Iterable[Self]) -> Self:
        """All the pieces, in the order of the user's data."""
        whole = cls.stacked(list(pieces))
        return whole if (np.diff(whole.row) > 0).all() else whole[np.argsort(whole.row)]

    @classmethod
    def load(
        cls, shards: Sequence[str], where: Callable[[Self], Any] = lambda _: slice(None), share: float = 1
    ) -> Self:
        """The rows that `where` picks, thinned to `share` of them, one shard in memory at a time."""
        pieces = (cls.from_arrow(storage.read_table(shard, [f.name for f in fields(cls)])) for shard in shards)
        picked = (piece[where(piece)] for piece in pieces)
        return cls.joined(piece if share >= 1 else piece[sampled(piece.row, share)] for piece in picked)


def sampled(rows: np.ndarray, share: float) -> np.ndarray:
    """A sample that depends neither on the split nor on the sharding."""
    return uniform(rows, -1) < share


def picked(matrix: np.ndarray, option: np.ndarray) -> np.ndarray:
    """Each row's entry for its option."""
    return matrix[np.arange(len(option)), option]
