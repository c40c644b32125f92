"""The split stage: the options, the outcome and the three parts, and a check that no feature leaks."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pnn_dist import storage
from pnn_dist.data.arrays import sampled
from pnn_dist.data.columns import ROW
from pnn_dist.data.leaks import refuse_giveaways
from pnn_dist.data.options import Options
from pnn_dist.data.problem import Problem, complete, key_columns, survey
from pnn_dist.data.schema import Schema
from pnn_dist.data.split import Part
from pnn_dist.engine.tasks import call
from pnn_dist.spec import Spec

SAMPLE_ROWS = 100_000


def training_rows(table: pa.Table, problem: Problem) -> pa.Table:
    table = complete(table, problem.spec)
    return table.filter(problem.split.assign(table, problem.spec)[0] == Part.TRAIN)


def training_sample(shards: Sequence[str], problem: Problem) -> pa.Table:
    tables = (training_rows(storage.read_table(shard), problem) for shard in shards)
    return pa.concat_tables(
        table.filter(sampled(table[ROW].to_numpy(), problem.share(SAMPLE_ROWS, Part.TRAIN))) for table in tables
    )


def _survey(shards: Sequence[str], spec: Spec, schema: Schema, options: Options | None) -> Problem:
    problem = survey(
        pa.concat_tables(storage.read_table(shard, key_columns(spec, schema)) for shard in shards),
        spec,
        schema,
        options,
    )
    if options is None:
        refuse_giveaways(training_sample(shards, problem), problem)
    return problem


def split(_: str, shards: Sequence[str], spec: Spec, schema: Schema, options: Options | None = None) -> dict[str, Any]:
    """A `Problem` but for its spec. With `options` given, every row is a test row."""
    return {"problem": call(_survey, shards, spec, schema, options).model_dump(mode="json", exclude={"spec"})}
