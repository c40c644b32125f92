"""Users' files cut into pieces of Parquet, so that they can be sampled, and typed in any order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.data import files
from pnn_dist.data.columns import Column, typed
from pnn_dist.embed.pictures import with_full_paths
from pnn_dist.errors import InputError
from pnn_dist.sections import Reading

SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class Piece:
    path: str
    rows: int
    origin: str

    def typed(self, columns: Sequence[Column], first_row: int, reading: Reading) -> pa.Table:
        return typed_from(self.origin, storage.read_table(self.path), columns, first_row, reading)


def typed_from(origin: str, table: pa.Table, columns: Sequence[Column], first_row: int, reading: Reading) -> pa.Table:
    """`typed`, for rows of the file `origin`."""
    try:
        return with_full_paths(typed(table, columns, first_row, reading), columns, origin)
    except InputError as error:
        raise InputError(f"{error}" + f" (in {origin})" * ("/stages/input/" not in origin)) from None


def cut(path: str, prefix: str, reading: Reading, root: str) -> list[Piece]:
    pieces = []
    for number, table in enumerate(files.read(path, reading, root=root)):
        pieces.append(Piece(f"{prefix}-{number:06}.parquet", len(table), path))
        storage.write_table(pieces[-1].path, table)
    return pieces


def sample(pieces: Sequence[Piece]) -> pa.Table:
    """The rows from which types are inferred."""
    some = pieces[:: 1 + len(pieces) // 50]
    step = -(-sum(piece.rows for piece in some) // SAMPLE_ROWS)
    return files.stacked([storage.read_table(piece.path).take(np.arange(0, piece.rows, step)) for piece in some])
