"""Scoring large files on Ray Data, and evaluating a bundle on new rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.bundle import Bundle, Using
from pnn_dist.bundle.batch import Scored
from pnn_dist.data.arrays import to_arrow, to_numpy
from pnn_dist.data.problem import Problem, complete, key_columns
from pnn_dist.data.schema import Schema
from pnn_dist.engine.corpus import Vectors, embed_columns
from pnn_dist.engine.encode import as_cases
from pnn_dist.engine.evaluate import AGAINST, evaluate
from pnn_dist.engine.read import Source, number, read, spool
from pnn_dist.engine.split import split
from pnn_dist.engine.tasks import map_shards
from pnn_dist.errors import InputError
from pnn_dist.report.publish import described, with_verdict
from pnn_dist.run import Run
from pnn_dist.sections import Reading


def _vectors(run: Run, shards: Sequence[str], bundle: Bundle) -> Vectors:
    return embed_columns(shards, bundle.encoders, bundle.card.spec.embedding, run.folder, run.progress)


def _score(table: pa.Table, bundle: Bundle, vectors: Vectors, using: Using | None) -> pa.Table:
    return pa.table({"scores": to_arrow(bundle.scores(*bundle.encode(vectors(table)), using))})


def scored(run: Run, source: Source, bundle: Bundle, using: Using | None, reading: Reading) -> Scored:
    """The driver only copies each piece of the input, with its scores, to the output."""
    pieces = spool(source, run.folder, reading)
    members = number(pieces, bundle.columns, run.folder, reading)
    with run.progress.stage("prescribe"):
        map_shards(_score, list(members), f"{run.folder}/scores", bundle, _vectors(run, list(members), bundle), using)
    for shard, its_pieces in zip(storage.children(f"{run.folder}/scores/rows", "*.parquet"), members.values()):
        scores = np.split(
            to_numpy(storage.read_table(shard)["scores"]), np.cumsum([piece.rows for piece in its_pieces])
        )
        yield from zip((storage.read_table(piece.path) for piece in its_pieces), scores)


def _cases(
    table: pa.Table, problem: Problem, bundle: Bundle, vectors: Vectors, other: tuple[Bundle, Vectors] | None
) -> pa.Table:
    cases = as_cases(table, problem, bundle.encoding, vectors)
    if other is None or not len(cases):
        return cases
    rival, its_vectors = other
    scores = rival.scores(*rival.encode(its_vectors(complete(table, problem.spec))))
    return cases.append_column(AGAINST, pa.array(scores.argmax(1)))


def _schema(bundle: Bundle, against: Bundle | None) -> Schema:
    """The columns that evaluating reads: what the bundles prescribe from, and what was logged."""
    card = bundle.card
    columns = {
        column.name: column
        for column in [*bundle.columns, *map(card.table.column, key_columns(card.spec, card.table)[1:])]
    }
    if against and (against.card.options.treatments != card.options.treatments):
        raise InputError("The two runs choose among different options, so they cannot be compared.")
    for column in against.columns if against else []:
        ours = columns.setdefault(column.name, column)
        if (ours.kind, ours.order) != (column.kind, column.order):
            raise InputError(
                f"The two runs read the column {column.name!r} as different types, so they cannot be compared."
            )
    return card.table.model_copy(update={"columns": list(columns.values())})


def evaluate_bundle(
    run: Run, source: Source, bundle: Bundle, against: Bundle | None, settings: dict[str, Any]
) -> dict[str, Any]:
    """Every row is a test row, so it must be one that the bundle has not learnt from."""
    spec, schema = bundle.card.spec.model_copy(update=settings), _schema(bundle, against)
    rows = run.stage("read", 0, read, source, spec.reading, lambda _: schema)
    problem = Problem(
        spec=spec, **run.stage("split", 0, split, rows.shards, spec, schema, bundle.card.options).result["problem"]
    )
    vectors = _vectors(run, rows.shards, bundle)
    other = against and (against, _vectors(run, rows.shards, against))
    cases = run.stage("embed", 0, lambda to: map_shards(_cases, rows.shards, to, problem, bundle, vectors, other))
    result = run.stage("evaluate", 0, evaluate, cases.shards, problem, bundle).result
    return with_verdict({"model": bundle.id, "problem": described(bundle, problem)} | result)
