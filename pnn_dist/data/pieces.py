"""Users' files cut into pieces of Parquet, so that they can be sampled, and typed in any order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.data import files
from pnn_dist.data.arrays import sampled
from pnn_dist.data.columns import Column, typed
from pnn_dist.errors import InputError
from pnn_dist.spec import Reading, fold

SAMPLE_ROWS, SAMPLE_CELLS = (20_000, 100_000), 2_000_000  # a wide table gives the fewer rows
SAMPLED_FROM = 2_500_000  # rows, in whole pieces
RUN_ROWS = 4  # enough to show that neighbouring rows share a unit


@dataclass(frozen=True)
class Piece:
    path: str
    rows: int
    origin: str

    def typed(self, columns: Sequence[Column], first_row: int, reading: Reading) -> pa.Table:
        return typed_from(self.origin, storage.read_table(self.path), columns, first_row, reading)


def typed_from(origin: str, table: pa.Table, columns: Sequence[Column], first_row: int, reading: Reading) -> pa.Table:
    """`typed`, for rows of the file `origin`."""
    if re.search(r"/part-[^/]*\.json[.\w]*$", origin):  # Spark leaves out a field that is null throughout a part
        present = set(map(fold, table.column_names))
        for name in (column.name for column in columns if fold(column.name) not in present):
            table = table.append_column(name, pa.nulls(len(table)))
    try:
        return typed(table, columns, first_row, reading, origin)
    except InputError as error:
        raise InputError(f"{error}" + f" (in {origin})" * ("/stages/input/" not in origin)) from None


def cut(path: str, prefix: str, reading: Reading, root: str) -> list[Piece]:
    pieces = []
    for number, table in enumerate(files.read(path, reading, root=root)):
        pieces.append(Piece(f"{prefix}-{number:06}.parquet", len(table), path))
        storage.write_table(pieces[-1].path, table)
    return pieces


def sample(pieces: Sequence[Piece]) -> pa.Table:
    """The rows from which types and roles are inferred: short runs of rows, as those of one unit often lie together."""
    starts = list(accumulate((piece.rows for piece in pieces), initial=0))
    some = list(zip(pieces, starts))[:: 1 + starts[-1] // SAMPLED_FROM]
    columns = len(storage.parquet(pieces[0].path).schema_arrow)
    share = np.clip(SAMPLE_CELLS // columns, *SAMPLE_ROWS) / sum(piece.rows for piece, _ in some)
    kept = (sampled(np.arange(start, start + piece.rows) // RUN_ROWS, share) for piece, start in some)
    return files.stacked([storage.read_table(piece.path).filter(rows) for (piece, _), rows in zip(some, kept)])
