"""The evaluate stage: test rows get reward models of their own, and the bundle's own prescriptions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.bundle import Bundle
from pnn_dist.data.arrays import sampled
from pnn_dist.data.problem import Cases, Problem
from pnn_dist.data.split import Part
from pnn_dist.engine.rewards import fit_models
from pnn_dist.engine.tasks import call, map_shards
from pnn_dist.evaluate.diagnostics import diagnose
from pnn_dist.evaluate.metrics import measure
from pnn_dist.evaluate.value import Scored
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.nuisance import CrossFit, Job

BALANCE_ROWS = 100_000
AGAINST = "against"  # a column beside the cases, with another bundle's prescriptions


def _ways(bundle: Bundle) -> dict[str, Any]:
    return {"policy": None, "best_single": "single"} | ({"tree": "tree"} if bundle.card.tree else {})


def _score(table: pa.Table, cross_fit: CrossFit, models: dict[Job, Learner], bundle: Bundle) -> pa.Table:
    table = table.filter(table["part"].to_numpy() == Part.TEST)
    if not len(table):
        return table
    cases = Cases.from_arrow(table)
    scores = {name: bundle.scores(cases.codes, cases.eligible, using) for name, using in _ways(bundle).items()}
    chosen = [each.argmax(1) for each in scores.values()]
    if AGAINST in table.column_names:
        chosen.append(table[AGAINST].to_numpy())
    estimates = cross_fit.estimate(models, cases)
    allowed = np.isfinite(scores["best_single"])
    return Scored.of(cases, estimates, cross_fit.problem, allowed, np.column_stack(chosen)).to_arrow()


def _summarise(folder: str, shards: Sequence[str], problem: Problem, bundle: Bundle) -> dict[str, Any]:
    scored = Scored.load(storage.children(f"{folder}/rows", "*.parquet"))
    share = problem.share(BALANCE_ROWS, Part.TEST)
    sample = scored[sampled(scored.row, share)]
    codes = Cases.load(shards, Cases.testing, share).codes
    diagnostics = diagnose(scored, sample, codes, problem, bundle.encoding)
    return measure(scored, [*_ways(bundle), AGAINST], problem) | {"diagnostics": diagnostics}


def evaluate(folder: str, shards: Sequence[str], problem: Problem, bundle: Bundle) -> dict[str, Any]:
    if not problem.counts[Part.TEST]:
        return {}
    cross_fit = CrossFit(problem, bundle.encoding, Part.TEST)
    map_shards(_score, shards, folder, cross_fit, fit_models(cross_fit, cross_fit.jobs(), shards), bundle)
    return call(_summarise, folder, shards, problem, bundle)
