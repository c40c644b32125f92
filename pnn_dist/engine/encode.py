"""The embed stage: typed rows as `Cases`, with an encoding that only training rows have shaped."""

import operator
from collections.abc import Iterable, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.bundle.format import dump_encoding
from pnn_dist.data.problem import Problem, complete
from pnn_dist.embed.fitting import fit_encoding
from pnn_dist.embed.pca import Moments
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine.corpus import Vectors
from pnn_dist.engine.split import training_sample
from pnn_dist.engine.tasks import call, map_shards, scan


def _total(moments: Iterable[Moments | None]) -> Moments | None:
    return reduce(operator.add, found) if (found := list(filter(None, moments))) else None


def _moments(shards: Sequence[str], name: str, problem: Problem, vectors: Vectors) -> Moments | None:
    present = (
        vectors(problem.training_rows(storage.read_table(shard)))[name].drop_null().combine_chunks() for shard in shards
    )
    return _total(Moments.of(np.asarray(cells.flatten()).reshape(len(cells), -1)) for cells in present if len(cells))


def _fit(sample: pa.Table, problem: Problem, names: list[str], *moments: Moments | None) -> Encoding:
    components = problem.spec.embedding.components
    projections = {name: found.projection(components) for name, found in zip(names, moments) if found}
    return fit_encoding(sample, problem, projections)


def as_cases(table: pa.Table, problem: Problem, encoding: Encoding, vectors: Vectors) -> pa.Table:
    table = complete(table, problem.spec)
    return problem.cases(table, encoding.codes(vectors(table))).to_arrow() if len(table) else table


def encode(folder: str, shards: Sequence[str], problem: Problem, vectors: Vectors) -> None:
    names = [name for name in problem.table.features if problem.table.column(name).is_embedded]
    moments = [scan(partial(_moments, name=name, problem=problem, vectors=vectors), shards, _total) for name in names]
    encoding = call(_fit, training_sample(shards, problem, vectors), problem, names, *moments)
    storage.write(f"{folder}/encoding.safetensors", dump_encoding(encoding))
    recode(folder, shards, problem, encoding, vectors)


def recode(folder: str, shards: Sequence[str], problem: Problem, encoding: Encoding, vectors: Vectors) -> None:
    map_shards(as_cases, shards, folder, problem, encoding, vectors)
