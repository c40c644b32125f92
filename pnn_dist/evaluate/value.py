"""What a policy is worth, from paired differences of doubly robust rewards."""

from dataclasses import dataclass

import numpy as np

from pnn_dist.data.arrays import Arrays
from pnn_dist.data.problem import Cases, Problem
from pnn_dist.evaluate.interval import EXACT, Totals
from pnn_dist.policy.choice import picked
from pnn_dist.rewards.nuisance import Estimates, doubly_robust


@dataclass(frozen=True)
class Scored(Arrays):
    """Evaluated rows, with the estimates of their own reward models. It holds no features."""

    groups: np.ndarray
    weight: np.ndarray
    option: np.ndarray
    outcome: np.ndarray
    utility: np.ndarray
    fitted: np.ndarray
    inverse: np.ndarray
    propensity: np.ndarray  # (rows, options)
    rewards: np.ndarray  # (rows, options)
    allowed: np.ndarray  # (rows, options) by the bundle's mask
    eligible: np.ndarray  # (rows, options)
    chosen: np.ndarray  # (rows, policies)

    @classmethod
    def of(
        cls, cases: Cases, estimates: Estimates, problem: Problem, allowed: np.ndarray, chosen: np.ndarray
    ) -> "Scored":
        shared = {
            name: getattr(cases, name)
            for name in ("row", "groups", "weight", "option", "outcome", "utility", "eligible")
        }
        return cls(
            **shared,
            fitted=estimates.fitted,
            inverse=estimates.inverse,
            propensity=estimates.propensity,
            rewards=doubly_robust(estimates, cases, problem),
            allowed=allowed,
            chosen=chosen,
        )

    def gain(self, option: np.ndarray, baseline: np.ndarray | None = None, buckets: int = EXACT) -> Totals:
        """Over another policy, or else over the utility that was observed."""
        reference = self.utility if baseline is None else picked(self.rewards, baseline)
        return Totals.of(picked(self.rewards, option) - reference, self.weight, self.groups, buckets)

    def by_option(self, option: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The sum over each option's rows."""
        return np.bincount(option + 1, values, self.rewards.shape[1] + 1)[1:]


def robustness(gain: float, noise: float, spread: float) -> float:
    """How strong a hidden confounder must be to erase the gain over observed practice.

    It would have to explain this share both of the utility's residual variance, `noise`, and of the variance of the
    true inverse weights, `spread`: the robustness value of Chernozhukov et al. (2022), r / sqrt(1 - r) = gain / bound.
    """
    if gain <= 0 or noise * spread == 0:
        return float(gain > 0)
    ratio = gain**2 / (noise * spread)
    return float((np.sqrt(ratio**2 + 4 * ratio) - ratio) / 2)
