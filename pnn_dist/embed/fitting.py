"""The encoding of a problem's features, as a fit and `pnn check` both make it."""

from collections.abc import Mapping

import pyarrow as pa

from pnn_dist.data.problem import Problem
from pnn_dist.embed.pca import Projection
from pnn_dist.embed.tabular import Encoding


def fit_encoding(training: pa.Table, problem: Problem, projections: Mapping[str, Projection]) -> Encoding:
    outcome = problem.outcome.clipped(training[problem.spec.outcome].to_numpy())
    return Encoding.fit(training, problem.table, projections, problem.spec.scaling, problem.options, outcome)
