"""What a policy is worth, from paired differences of doubly robust rewards."""

from dataclasses import dataclass

import numpy as np

from pnn_dist.data.arrays import Arrays
from pnn_dist.data.problem import Cases, Problem
from pnn_dist.evaluate.interval import Interval, mean_interval
from pnn_dist.policy.choice import picked
from pnn_dist.rewards.nuisance import CLIP, Estimates, doubly_robust
from pnn_dist.spec import Model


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

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weight))

    def gain(self, option: np.ndarray, baseline: np.ndarray | None = None) -> Interval:
        """Over another policy, or else over the utility that was observed."""
        reference = self.utility if baseline is None else picked(self.rewards, baseline)
        return mean_interval(picked(self.rewards, option) - reference, self.weight, self.groups)

    def shares(self, option: np.ndarray) -> np.ndarray:
        on_grid = option >= 0
        return np.bincount(option[on_grid], self.weight[on_grid], self.rewards.shape[1]) / self.weight.sum()


class Value(Model):
    value: Interval
    gain_over_observed: Interval
    gain_over_best_single: Interval
    shares: dict[str, float]
    changed: float
    """The share of cases that would get another option than they did."""
    effective_rows: float
    """Kish's size of the weighted rows that got what the policy prescribes."""
    clipped: float
    """The share of cases whose prescription the evaluated rows hardly support."""
    robustness: float
    """See `robustness`."""


def robustness(scored: Scored, option: np.ndarray, gain: float, slope: np.ndarray) -> float:
    """How strong a hidden confounder must be to erase the gain over observed practice.

    It would have to explain this share both of the outcome's residual variance and of the variance of
    the true inverse weights: the robustness value of Chernozhukov et al. (2022), r / sqrt(1 - r) = gain / bound.
    """
    noise = scored.mean((slope[scored.option] * (scored.outcome - scored.fitted)) ** 2)
    bound = np.sqrt(noise * scored.mean(((option == scored.option) * scored.inverse - 1) ** 2))
    if gain <= 0 or bound == 0:
        return float(gain > 0)
    ratio = (gain / bound) ** 2
    return float((np.sqrt(ratio**2 + 4 * ratio) - ratio) / 2)


def appraise(scored: Scored, option: np.ndarray, single: np.ndarray, problem: Problem) -> Value:
    options, gain = problem.options, scored.gain(option)
    matched = scored.weight * scored.inverse * (option == scored.option)
    return Value(
        value=mean_interval(picked(scored.rewards, option), scored.weight, scored.groups),
        gain_over_observed=gain,
        gain_over_best_single=scored.gain(option, single),
        shares=dict(zip(options.labels, scored.shares(option))),
        changed=scored.mean(option != scored.option),
        effective_rows=matched.sum() ** 2 / (matched @ matched or 1),
        clipped=scored.mean(picked(scored.propensity, option) < CLIP / len(options)),
        robustness=robustness(scored, option, gain.estimate, options.slope(options.vectors)),
    )
