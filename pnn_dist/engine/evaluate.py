"""The evaluate stage: test rows get reward models of their own, and the bundle's own prescriptions."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.bundle import Bundle
from pnn_dist.data.arrays import sampled, to_arrow, to_numpy
from pnn_dist.data.problem import Cases, Problem
from pnn_dist.data.split import Part
from pnn_dist.engine.rewards import fit_models
from pnn_dist.engine.tasks import beside, call, over_shards
from pnn_dist.evaluate.diagnostics import DIAGNOSED_ROWS, diagnose
from pnn_dist.evaluate.metrics import Tally, added, measure, tally
from pnn_dist.evaluate.value import Scored
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.nuisance import CrossFit, Job
from pnn_dist.spec import merged

AGAINST = "against"  # a column beside the cases, with another bundle's prescriptions
WAYS: dict[str, Any] = {"policy": None, "best_single": "single", "tree": "tree"}


def _tally(shard: str, folder: str, cross_fit: CrossFit, models: dict[Job, Learner], bundle: Bundle) -> Tally | None:
    """Also leaves the shard's part of the sample for the diagnostics."""
    table, problem = storage.read_table(shard), cross_fit.problem
    if not len(table := table.filter(table["part"].to_numpy() == Part.TEST)):
        return None
    cases = Cases.from_arrow(table)
    scores = {name: bundle.scores(cases.codes, cases.eligible, using) for name, using in WAYS.items()}
    chosen = [each.argmax(1) for each in scores.values()]
    if AGAINST in table.column_names:
        chosen.append(table[AGAINST].to_numpy())
    allowed = np.isfinite(scores["best_single"])
    scored = Scored.of(cases, cross_fit.estimate(models, cases), problem, allowed, np.column_stack(chosen))
    if (kept := sampled(cases.row, problem.share(DIAGNOSED_ROWS, Part.TEST))).any():
        sample = scored[kept].to_arrow().append_column("codes", to_arrow(cases.codes[kept]))
        storage.write_table(beside(shard, folder), sample)
    return tally(scored, [*scores, AGAINST], problem)


def _diagnose(folder: str, problem: Problem, bundle: Bundle) -> dict[str, Any]:
    sample = pa.concat_tables(map(storage.read_table, storage.children(f"{folder}/rows", "*.parquet")))
    return diagnose(Scored.from_arrow(sample), to_numpy(sample["codes"]), problem, bundle.encoding)


def evaluate(folder: str, shards: Sequence[str], problem: Problem, bundle: Bundle) -> dict[str, Any]:
    if not problem.counts[Part.TEST]:
        return {}
    cross_fit = CrossFit(problem, bundle.encoding, Part.TEST)
    models = fit_models(cross_fit, cross_fit.jobs(), shards)
    total = reduce(added, filter(None, over_shards(_tally, shards, folder, cross_fit, models, bundle)))
    return merged(measure(total, problem), {"diagnostics": call(_diagnose, folder, problem, bundle)})
