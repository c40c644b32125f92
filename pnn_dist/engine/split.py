"""The split stage: the options, the outcome and the three parts, and a check that no feature leaks."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from pnn_dist import storage
from pnn_dist.data.checks.leaks import refuse_unsound_features
from pnn_dist.data.options import Options
from pnn_dist.data.problem import Problem, key_columns, survey
from pnn_dist.data.schema import Schema
from pnn_dist.engine.tasks import Ref, call, scan
from pnn_dist.spec import Spec


def training_sample(
    shards: Sequence[str], problem: Problem, then: Callable[[pa.Table], pa.Table] = lambda same: same
) -> Ref[pa.Table]:
    """A reference to typed training rows, each piece of which has been through `then`."""

    def read(shard: str) -> pa.Table:
        return problem.training_sample(storage.read_table(shard))

    return scan(lambda some: then(pa.concat_tables(map(read, some))), shards, pa.concat_tables)


def _survey(shards: Sequence[str], spec: Spec, schema: Schema, options: Options | None) -> Problem:
    keys = pa.concat_tables(storage.read_table(shard, key_columns(spec, schema)) for shard in shards)
    return survey(keys, spec, schema, options)


def split(_: str, shards: Sequence[str], spec: Spec, schema: Schema, options: Options | None = None) -> Problem:
    """Define the problem. With `options` given, every row is a test row."""
    problem = call(_survey, shards, spec, schema, options)
    if options is None:
        call(refuse_unsound_features, training_sample(shards, problem), problem)
    return problem
