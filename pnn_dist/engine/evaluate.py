"""The evaluate stage: test rows get reward models of their own, and the bundle's own prescriptions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from pnn_dist import storage
from pnn_dist.bundle import Bundle
from pnn_dist.data.problem import Cases, Problem
from pnn_dist.data.split import Part
from pnn_dist.engine.rewards import fit_models
from pnn_dist.engine.tasks import call, gather, over_shards, sample, submit
from pnn_dist.evaluate.allocation import RandomAllocation
from pnn_dist.evaluate.diagnostics import DIAGNOSED_ROWS, diagnose, is_deterministic
from pnn_dist.evaluate.metrics import Tally, added, measure, tally
from pnn_dist.evaluate.value import SAMPLE, Scored
from pnn_dist.policy.limits import Limits
from pnn_dist.rewards import logging_rule
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.nuisance import CrossFit, Job
from pnn_dist.spec import merged

AGAINST = "against"  # a column beside the cases, with another bundle's prescriptions
WAYS: dict[str, Any] = {"policy": None, "best_single": "single", "tree": "tree"}


@dataclass(frozen=True)
class Scorer:
    """Gives test rows their rewards and the bundle's prescriptions."""

    cross_fit: CrossFit
    models: dict[Job, Learner]
    bundle: Bundle
    deterministic: bool = False
    random: RandomAllocation | None = None

    def __call__(self, cases: Cases, *others: np.ndarray) -> Scored:
        scores = {name: self.bundle.scores(cases.codes, cases.eligible, using) for name, using in WAYS.items()}
        chosen = np.column_stack([*(each.argmax(1) for each in scores.values()), *others])
        estimates, allowed = self.cross_fit.estimate(self.models, cases), np.isfinite(scores["best_single"])
        scored = Scored.of(cases, estimates, self.cross_fit.problem, allowed, chosen)
        return scored.without_overlap() if self.deterministic else scored


def _diagnose(cases: Cases, scorer: Scorer, folder: str) -> tuple[Scorer, dict[str, Any]]:
    """The diagnostics of a sample, and the scorer with what that sample settles for all the rows."""
    problem, scored = scorer.cross_fit.problem, scorer(cases)
    storage.write_table(f"{folder}/{SAMPLE}", scored.to_arrow())
    is_limited = bool(Limits.of(problem.spec.control, problem.options).names)
    settled = replace(
        scorer,
        deterministic=problem.spec.propensity is None and is_deterministic(scored),
        random=RandomAllocation.matching(scored.chosen[:, 0], scored) if is_limited else None,
    )
    return settled, diagnose(scored, cases.codes, problem, scorer.bundle.encoding)


def _tally(shard: str, scorer: Scorer) -> Tally | None:
    table = storage.read_table(shard)
    if not len(table := table.filter(table["part"].to_numpy() == Part.TEST)):
        return None
    others = [table[AGAINST].to_numpy()] if AGAINST in table.column_names else []
    return tally(scorer(Cases.from_arrow(table), *others), [*WAYS, AGAINST], scorer.cross_fit.problem, scorer.random)


def _cross_fit(shards: Sequence[str], problem: Problem, bundle: Bundle) -> CrossFit:
    """Unless the propensities are known, the test rows' models build on a search for the rule behind the treatments."""
    if problem.spec.propensity is not None:
        return CrossFit(problem, bundle.encoding, Part.TEST)
    cases = sample(Cases, shards, share=problem.share(logging_rule.sample_rows(problem), *Part))
    halves = gather([submit(logging_rule.search, cases, problem, bundle.encoding, half) for half in (0, 1)])
    return CrossFit(problem, bundle.encoding, Part.TEST, logging_rule.LoggingRule(halves))


def evaluate(folder: str, shards: Sequence[str], problem: Problem, bundle: Bundle) -> dict[str, Any]:
    if not problem.counts[Part.TEST]:
        return {}
    cross_fit = _cross_fit(shards, problem, bundle)
    cases = sample(Cases, shards, where=Cases.testing, share=problem.share(DIAGNOSED_ROWS, Part.TEST))
    scorer = Scorer(cross_fit, fit_models(cross_fit, cross_fit.jobs(), shards), bundle)
    scorer, diagnostics = call(_diagnose, cases, scorer, folder)
    metrics = measure(reduce(added, filter(None, over_shards(_tally, shards, scorer))), problem)
    metrics["diagnostics"]["deterministic"] |= scorer.deterministic
    return merged(metrics, {"diagnostics": diagnostics})
