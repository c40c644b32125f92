"""The read stage: users' data as typed, numbered Parquet shards."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import pyarrow as pa

from pnn_dist import storage
from pnn_dist.data import frames
from pnn_dist.data.columns import Column
from pnn_dist.data.finding import find
from pnn_dist.data.pieces import Piece, cut, sample
from pnn_dist.data.schema import Schema
from pnn_dist.engine import cluster
from pnn_dist.engine.tasks import call, gather, submit
from pnn_dist.errors import InputError
from pnn_dist.spec import Reading
from pnn_dist.storage import outputs
from pnn_dist.storage.run import Run


@dataclass(frozen=True)
class Source:
    paths: list[str]
    root: str

    @classmethod
    def of(cls, data: Any, run: Run) -> "Source":
        """A frame or a Ray Dataset is first saved in the run's folder. The run's rows become as private as these."""
        if isinstance(data, str | os.PathLike):
            root = storage.absolute(data)
            paths = find(root, outside=run.folder)
            cluster.check_visible(paths[0], f"the data at {root}")
            run.restrict(outputs.permissions(paths, run.folder))
            return cls(paths, root)
        folder = f"{run.folder}/stages/input"
        run.restrict(outputs.PRIVATE)
        storage.remove(folder)
        if type(data).__module__.startswith("ray."):
            data.context.execution_options.preserve_order = True
            data.write_parquet(folder)
        else:
            storage.write_table(f"{folder}/frame.parquet", frames.as_table(data))
        return cls(storage.children(folder, "*.parquet"), folder)

    @cached_property
    def version(self) -> object:
        """Changes when the data do. A Delta table changes with its log, and folders may name partitions."""
        files = [path if storage.info(path).is_file else f"{path}/_delta_log" for path in self.paths]
        is_saved = self.root.endswith("/stages/input")
        return [] if is_saved else self.paths, gather([submit(storage.content_version, path) for path in files])


def spool(source: Source, folder: str, reading: Reading) -> list[Piece]:
    """Every file, untyped, in pieces that tasks can work on."""
    tasks = [submit(cut, path, f"{folder}/raw/{at:06}", reading, source.root) for at, path in enumerate(source.paths)]
    pieces = [piece for found in gather(tasks) for piece in found]
    if not pieces:
        raise InputError(f"There are no rows in {source.root if '/stages/input' not in source.root else 'the data'}.")
    return pieces


def _type(pieces: Iterable[Piece], columns: list[Column], first_row: int, reading: Reading, path: str) -> None:
    tables = []
    for piece in pieces:
        tables.append(piece.typed(columns, first_row, reading))
        first_row += piece.rows
    storage.write_table(path, pa.concat_tables(tables))


def number(pieces: Sequence[Piece], columns: list[Column], folder: str, reading: Reading) -> dict[str, list[Piece]]:
    """Type and number the pieces, and return each shard with those that it holds. Small files share a shard."""
    members: dict[str, list[Piece]] = {}
    starts: dict[str, int] = {}
    for piece, start in zip(pieces, accumulate((piece.rows for piece in pieces), initial=0)):
        shard = f"{folder}/rows/{start // reading.shard_rows:06}.parquet"
        members.setdefault(shard, []).append(piece)
        starts.setdefault(shard, start)
    gather([submit(_type, members[shard], columns, start, reading, shard) for shard, start in starts.items()])
    return members


def read(folder: str, source: Source, reading: Reading, describe: Callable[[pa.Table], Schema]) -> Schema:
    """`describe` types the columns from a sample."""
    pieces = spool(source, folder, reading)
    schema = call(lambda: describe(sample(pieces)))
    number(pieces, schema.columns, folder, reading)
    storage.remove(f"{folder}/raw")
    return schema
