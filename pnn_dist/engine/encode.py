"""The embed stage: typed rows as `Cases`, with an encoding that only training rows have shaped."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.bundle.format import dump_encoding
from pnn_dist.data.problem import Problem, complete
from pnn_dist.embed.pca import Moments
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine.corpus import Vectors
from pnn_dist.engine.split import training_rows, training_sample
from pnn_dist.engine.tasks import call, map_shards, submit

GROUPS = 64  # of shards, each of which sums its own moments


def _moments(shards: Sequence[str], name: str, problem: Problem, vectors: Vectors) -> Moments | None:
    present = (
        vectors(training_rows(storage.read_table(shard), problem))[name].drop_null().combine_chunks()
        for shard in shards
    )
    found = [Moments.of(np.asarray(cells.flatten()).reshape(len(cells), -1)) for cells in present if len(cells)]
    return reduce(operator.add, found) if found else None


def _fit(
    shards: Sequence[str], problem: Problem, vectors: Vectors, names: list[str], *moments: Moments | None
) -> Encoding:
    by_column = {name: list(filter(None, moments[at :: len(names)])) for at, name in enumerate(names)}
    components = problem.spec.embedding.components
    projections = {
        name: reduce(operator.add, found).projection(components) for name, found in by_column.items() if found
    }
    return Encoding.fit(vectors(training_sample(shards, problem)), problem.table, projections, problem.spec.scaling)


def as_cases(table: pa.Table, problem: Problem, encoding: Encoding, vectors: Vectors) -> pa.Table:
    table = complete(table, problem.spec)
    return problem.cases(table, encoding.codes(vectors(table))).to_arrow() if len(table) else table


def encode(folder: str, shards: Sequence[str], problem: Problem, vectors: Vectors) -> dict[str, Any]:
    names = [name for name in problem.table.features if problem.table.column(name).is_embedded]
    groups = [shards[at::GROUPS] for at in range(min(GROUPS, len(shards)))]
    moments = [submit(_moments, group, name, problem, vectors) for group in groups for name in names]
    encoding = call(_fit, shards, problem, vectors, names, *moments)
    storage.write(f"{folder}/encoding.safetensors", dump_encoding(encoding))
    recode(folder, shards, problem, encoding, vectors)
    return {"features": len(encoding.features)}


def recode(folder: str, shards: Sequence[str], problem: Problem, encoding: Encoding, vectors: Vectors) -> None:
    map_shards(as_cases, shards, folder, problem, encoding, vectors)
