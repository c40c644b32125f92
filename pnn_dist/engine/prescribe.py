"""Scoring large files on Ray Data, and evaluating a bundle on new rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.bundle import Bundle, Using
from pnn_dist.bundle.batch import ScoredPieces
from pnn_dist.data.arrays import to_arrow, to_numpy
from pnn_dist.data.checks.roles import with_roles
from pnn_dist.data.columns import Column
from pnn_dist.data.problem import Problem, complete, key_columns
from pnn_dist.data.schema import Schema, with_missing_codes
from pnn_dist.engine.corpus import Vectors, embed_columns
from pnn_dist.engine.encode import as_cases
from pnn_dist.engine.evaluate import AGAINST, evaluate
from pnn_dist.engine.fingerprints import leave_out_learnt
from pnn_dist.engine.read import Source, number, read, spool
from pnn_dist.engine.split import split
from pnn_dist.engine.tasks import map_shards
from pnn_dist.errors import InputError
from pnn_dist.report.metrics import described, with_verdict
from pnn_dist.spec import Reading, Spec, fold
from pnn_dist.storage.run import Run


def _vectors(run: Run, shards: Sequence[str], bundle: Bundle) -> Vectors:
    return embed_columns(shards, bundle.encoders, bundle.card.spec.embedding, run)


def _score(table: pa.Table, bundle: Bundle, vectors: Vectors, using: Using | None) -> pa.Table:
    return pa.table(list(map(to_arrow, bundle.scored(vectors(table), using))), ["codes", "scores"])


def scored(run: Run, source: Source, bundle: Bundle, using: Using | None, reading: Reading) -> ScoredPieces:
    """The driver only copies each piece of the input, with its scores, to the output."""
    pieces = spool(source, run.folder, reading)
    members = number(pieces, bundle.columns, run.folder, reading)
    with run.progress.stage("prescribe"):
        map_shards(_score, list(members), f"{run.folder}/scores", bundle, _vectors(run, list(members), bundle), using)
    for shard, its_pieces in zip(storage.children(f"{run.folder}/scores/rows", "*.parquet"), members.values()):
        ends = np.cumsum([piece.rows for piece in its_pieces])
        codes, scores = (np.split(to_numpy(each), ends) for each in storage.read_table(shard).columns)
        yield from zip((storage.read_table(piece.path) for piece in its_pieces), codes, scores)


def _cases(
    table: pa.Table, problem: Problem, bundle: Bundle, vectors: Vectors, other: tuple[Bundle, Vectors] | None
) -> pa.Table:
    cases = as_cases(table, problem, bundle.encoding, vectors)
    if other is None or not len(cases):
        return cases
    rival, its_vectors = other
    scores = rival.scores(*rival.encode(its_vectors(complete(table, problem.spec))))
    return cases.append_column(AGAINST, pa.array(scores.argmax(1)))


def _schema(sample: pa.Table, spec: Spec, bundle: Bundle, against: Bundle | None) -> Schema:
    """The columns that evaluating reads: what the bundles prescribe from, what was logged, and what names a unit."""
    card, present = bundle.card, set(map(fold, sample.column_names))
    units = [] if spec.group else [unit for unit in card.table.units if present >= set(map(fold, unit))]
    grouping = [Column(name=name, kind="categorical") for name in spec.group]
    schema = card.table.model_copy(update={"units": units, "columns": card.table.columns + grouping})
    columns = {column.name: column for column in [*bundle.columns, *map(schema.column, key_columns(spec, schema)[1:])]}
    if against and (against.card.options.treatments != card.options.treatments):
        raise InputError("The two runs choose among different options, so they cannot be compared.")
    for column in against.columns if against else []:
        ours = columns.setdefault(column.name, column)
        if (ours.kind, ours.order) != (column.kind, column.order):
            raise InputError(
                f"The two runs read the column {column.name!r} as different types, so they cannot be compared."
            )
    read = {"columns": with_missing_codes(columns.values(), spec), "features": bundle.encoding.columns, "left_out": {}}
    return with_roles(sample, spec, schema.model_copy(update=read), learning=False)


def evaluate_bundle(
    run: Run, source: Source, bundle: Bundle, against: Bundle | None, spec: Spec, *, unseen: bool
) -> dict[str, Any]:
    """Every row is a test row, but for those that a bundle learnt from. `unseen` vouches that there are none."""
    rows = run.stage("read", 0, read, source, spec.reading, lambda sample: _schema(sample, spec, bundle, against))
    schema, shards, learnt = rows.result, rows.shards, 0
    if not unseen:
        new = run.stage("recognise", 0, leave_out_learnt, shards, spec, schema, *filter(None, [bundle, against]))
        shards, learnt = new.shards or shards, new.result
    problem = run.stage("split", 0, split, shards, spec, schema, bundle.card.options).result
    vectors = _vectors(run, shards, bundle)
    other = against and (against, _vectors(run, shards, against))
    cases = run.stage("embed", 0, lambda to: map_shards(_cases, shards, to, problem, bundle, vectors, other))
    result = run.stage("evaluate", 0, evaluate, cases.shards, problem, bundle).result.metrics
    about = described(bundle, problem) | {"learnt_rows": learnt if bundle.sketch or unseen else None}
    return with_verdict({"model": bundle.id, "problem": about} | result)
