"""`pnn check`: a fit's steps up to its encoding, in this process, going on past each problem for as long as it can."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.data import files, frames
from pnn_dist.data.checks.leaks import refuse_unsound_features
from pnn_dist.data.checks.roles import schema_of
from pnn_dist.data.columns import ROW, Column, infer
from pnn_dist.data.finding import find
from pnn_dist.data.levels import level_counts
from pnn_dist.data.pieces import Piece, cut, sample, typed_from
from pnn_dist.data.problem import groups_of, key_columns, survey
from pnn_dist.data.schema import Schema, describe, named_columns
from pnn_dist.data.split import Part
from pnn_dist.embed import pictures
from pnn_dist.embed.fitting import fit_encoding
from pnn_dist.embed.models import pin_encoders
from pnn_dist.embed.tabular import UNUSED
from pnn_dist.errors import InputError, listing
from pnn_dist.spec import Spec, extras, fold

IMAGES = 200  # whose headers are read
# The lists of columns that the other checks can do without.
LOOSE = ("feature", "known", "real", "ignore", "categorical", "text", "image", "group")


@dataclass
class Findings:
    rows: int = 0
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each one's `part`, and if it is read its `type`, its share of `missing` values and its `values`."""
    options: dict[str, int] = field(default_factory=dict)
    """The rows that got each."""
    problems: list[str] = field(default_factory=list)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """An error ends the block, and becomes a problem."""
        try:
            yield
        except InputError as error:
            self.problems += [str(error)] * (str(error) not in self.problems)

    def __str__(self) -> str:
        columns = [[name, *about.values()] for name, about in self.columns.items()]
        options = [[label, f"{count:,}"] for label, count in self.options.items()]
        tables = [["Column", "Part", "Type", "Missing", "Values"], *columns], [["Option", "Rows"], *options]
        return "\n\n".join([f"{self.rows:,} rows", *(_aligned(table) for table in tables if table[1:])])


def _aligned(table: list[list[str]]) -> str:
    """A row's last cell may run over."""
    widths = [max((len(row[at]) for row in table if row[at + 1 :]), default=0) for at in range(len(table[0]))]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _part(name: str, spec: Spec, schema: Schema) -> str:
    parts = {
        "treatment": spec.treatment,
        "dose": spec.dose,
        "outcome": [spec.outcome],
        "feature": schema.features,
        "group": [name for names in groups_of(spec, schema) for name in names],
        "time": filter(None, [spec.time]),
        "weight": filter(None, [spec.weight]),
        "propensity": spec.propensity_columns,
        "eligibility": [condition.column for condition in spec.control.eligible],
    }
    found = ", ".join(part for part, names in parts.items() if fold(name) in map(fold, names))
    return found or (f"left out, as {schema.left_out[name]}" if name in schema.left_out else "not used")


def _values(column: Column, cells: pa.ChunkedArray) -> str:
    present = cells.filter(~np.asarray(cells.is_null(nan_is_null=True)))
    if column.is_embedded or not len(present):
        return f"{column.width} numbers" if column.width else ""
    if column.kind == "categorical":
        return listing((level[:30] for level in level_counts(present, cased=column.cased)), 4)
    if column.kind != "numeric" and column.kind != "date":
        return " < ".join(column.order) or "no, yes"
    ends = np.min(present.to_numpy()), np.max(present.to_numpy())
    spelt = (f"{end:g}" if column.kind == "numeric" else str(np.datetime64(int(end // 1), "D")) for end in ends)
    return " to ".join(spelt) + (f" {column.unit}" if column.unit and column.unit != "%" else "")


def _schema(rows: pa.Table, spec: Spec, findings: Findings) -> tuple[Spec, Schema]:
    """And the spec with which to go on: it ignores the columns that cannot be read, and not those that are absent."""
    present = {}
    for name in named_columns(spec):
        with findings.noting():
            present[name] = files.column_named(name, rows.column_names)
    lists = {key: [name for name in getattr(spec, key) if name in present] for key in LOOSE}
    for name in [] if spec.feature else sorted({*rows.column_names} - {*present.values()}):
        lists["ignore"].append(name)
        with findings.noting():
            infer(name, rows[name][:100])
            lists["ignore"].pop()
    spec = spec.model_copy(update=lists)
    with findings.noting():
        return spec, schema_of(rows, spec)
    return spec, describe(rows, spec)


def _retype(pieces: Sequence[Piece], spec: Spec, schema: Schema, findings: Findings) -> list[Column]:
    """Type the pieces in place, and return the columns whose every cell could be read."""
    columns = schema.columns
    for piece, start in zip(pieces, accumulate((piece.rows for piece in pieces), initial=0)):
        table, sound = storage.read_table(piece.path), []
        try:
            storage.write_table(piece.path, typed_from(piece.origin, table, columns, start, spec.reading))
        except InputError:
            for column in columns:
                with findings.noting():
                    typed_from(piece.origin, table, [column], start, spec.reading)
                    sound.append(column)
            storage.write_table(piece.path, typed_from(piece.origin, table, columns := sound, start, spec.reading))
    return columns


def _examine(pieces: Sequence[Piece], spec: Spec, findings: Findings) -> None:
    from pnn_dist.policy.limits import Limits
    from pnn_dist.rewards.models.bart import check_binary

    findings.rows, rows = sum(piece.rows for piece in pieces), sample(pieces)
    spec, schema = _schema(rows, spec, findings)
    sound = [column.name for column in _retype(pieces, spec, schema, findings)]
    own = {files.column_named(column.name, rows.column_names): column for column in schema.columns}
    typed_rows = sample(pieces)
    for name in rows.column_names:
        about = findings.columns[name] = {"part": _part(name, spec, schema)}
        if column := own.get(name):
            about["type"] = column.kind
        if column and column.name in sound:
            cells = typed_rows[column.name]
            about |= {"missing": f"{np.mean(cells.is_null(nan_is_null=True)):.1%}", "values": _values(column, cells)}
    for name in set(spec.image) & set(sound):
        with findings.noting():
            pictures.check_headers(typed_rows[:IMAGES], name)
    if not {ROW, *sound} >= set(keyed := key_columns(spec, schema)):
        return
    schema = schema.model_copy(update={"features": [name for name in schema.features if name in sound]})
    keys = pa.concat_tables(storage.read_table(piece.path, keyed) for piece in pieces)
    problem = survey(keys, spec, schema, guard=findings.noting)
    counts = np.rint(np.array(problem.shares) * problem.rows_in(*Part)).astype(int).tolist()
    off_grid = problem.rows_in(*Part) - sum(counts)
    findings.options = dict(zip(problem.options.labels, counts)) | (
        {"(outside the grid)": off_grid} if off_grid else {}
    )
    with findings.noting():
        Limits.of(spec.control, problem.options)
        if spec.rewards.learner == "bart":
            check_binary(problem.options, problem.outcome, weighted=bool(spec.weight))
    problem = problem.model_copy(update={"spec": spec.model_copy(update={"drop_incomplete": True})})
    training = pa.concat_tables(problem.training_sample(storage.read_table(p.path, [ROW, *sound])) for p in pieces)
    refuse_unsound_features(training, problem, findings.noting)
    plain = [name for name in schema.features if not schema.column(name).is_embedded]
    used = fit_encoding(training, problem, {}).columns if plain == schema.features else plain
    for name, column in own.items():
        if column.name in plain and column.name not in used:
            findings.columns[name] = {"part": f"left out, as {UNUSED}"}


def examine(data: object, spec: Spec) -> Findings:
    findings, pieces = Findings(), []
    for step in (extras.require_for, pin_encoders):
        with findings.noting():
            step(spec)
    with tempfile.TemporaryDirectory() as folder, findings.noting():
        if not isinstance(data, str | os.PathLike):
            table, data = frames.as_table(data), f"{folder}/stages/input/frame.parquet"
            storage.write_table(data, table)
        root = storage.absolute(data)
        for at, path in enumerate(find(root, outside=storage.absolute(str(spec.out)))):
            with findings.noting():
                pieces += cut(path, f"{folder}/{at}", spec.reading, root)
        if pieces:
            _examine(pieces, spec, findings)
        elif not findings.problems:
            raise InputError("There are no rows.")
    return findings
