"""Test rows with the rewards of their own models, and with a bundle's prescriptions."""

from dataclasses import dataclass, replace

import numpy as np

from pnn_dist.bundle import Bundle
from pnn_dist.bundle.model import Scoring
from pnn_dist.data.cases import Cases
from pnn_dist.evaluate.allocation import RandomAllocation
from pnn_dist.evaluate.diagnostics import is_deterministic
from pnn_dist.evaluate.value import EvaluatedRows
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.nuisance import CrossFit, Job

POLICIES: dict[str, Scoring | None] = {"policy": None, "best_single": "single", "tree": "tree"}


@dataclass(frozen=True)
class Scorer:
    cross_fit: CrossFit
    models: dict[Job, Learner]
    bundle: Bundle
    deterministic: bool = False
    """Whether the logged treatment is a function of the features."""
    random: RandomAllocation | None = None
    """The baseline for a policy with limits."""

    def __call__(self, cases: Cases, *others: np.ndarray) -> EvaluatedRows:
        """The result's `chosen` has the `POLICIES`, and then the options of any `others`."""
        scores = {name: self.bundle.scores(cases.codes, cases.eligible, using) for name, using in POLICIES.items()}
        chosen = np.column_stack([*(each.argmax(1) for each in scores.values()), *others])
        estimates, allowed = self.cross_fit.estimate(self.models, cases), np.isfinite(scores["best_single"])
        rows = EvaluatedRows.of(cases, estimates, self.cross_fit, allowed, chosen)
        return rows.without_overlap() if self.deterministic else rows

    def settled(self, sample: EvaluatedRows) -> "Scorer":
        """Return a scorer whose `deterministic` and `random` are estimated on a sample, for use on all rows."""
        is_estimated = np.isnan(sample.known_propensity).all()
        random = RandomAllocation.matching(sample.chosen[:, 0], sample) if self.bundle.is_limited else None
        return replace(self, deterministic=bool(is_estimated and is_deterministic(sample)), random=random)
