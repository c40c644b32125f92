"""What a policy is worth, from paired differences of doubly robust rewards."""

from dataclasses import dataclass, replace

import numpy as np

from pnn_dist.data.arrays import Arrays, picked
from pnn_dist.data.cases import Cases
from pnn_dist.data.options import OFF_GRID
from pnn_dist.evaluate.interval import EXACT, Interval, Totals
from pnn_dist.evaluate.noise import Noise
from pnn_dist.rewards.nuisance import CrossFit, Estimates, doubly_robust

SAMPLE = "sample.parquet"  # of scored rows, in the folder of the evaluate stage
NEVER = 1e-6  # a known propensity is never clipped, and below this it counts as 0


def _propensity(cases: Cases, estimates: Estimates) -> np.ndarray:
    """Where only the logged option's is known, the other options share the rest as the model does."""
    logged = cases.option[:, None] == np.arange(estimates.propensity.shape[1])
    others = np.where(logged, 0, estimates.propensity.clip(NEVER))
    shared = np.where(
        logged,
        cases.known_propensity[:, None],
        (1 - cases.known_propensity[:, None]) * others / others.sum(1, keepdims=True),
    )
    is_partial = ~np.isnan(cases.known_propensity) & (cases.known_propensities.shape[1] == 1) & logged.any(1)
    return np.where(is_partial[:, None], shared, estimates.propensity)


@dataclass(frozen=True)
class Gain:
    """The sums over rows that an estimate and its interval are made of."""

    totals: Totals
    noise: Noise

    def __add__(self, other: "Gain") -> "Gain":
        return Gain(self.totals + other.totals, self.noise + other.noise)

    def interval(self) -> Interval:
        return self.totals.interval(self.noise)


@dataclass(frozen=True)
class EvaluatedRows(Arrays):
    """Evaluated rows, with the estimates of their own reward models. It holds no features."""

    groups: np.ndarray
    weight: np.ndarray
    option: np.ndarray
    outcome: np.ndarray
    utility: np.ndarray
    fitted: np.ndarray
    inverse_propensity: np.ndarray
    known_propensity: np.ndarray
    propensity: np.ndarray  # (rows, options)
    floor: np.ndarray  # (rows, options) the propensity below which an inverse weight no longer makes up for it
    slope: np.ndarray  # (rows, options) utility for each unit of outcome
    variance: np.ndarray  # (rows, options) of the outcome, up to a factor
    rewards: np.ndarray  # (rows, options)
    allowed: np.ndarray  # (rows, options) by the bundle's mask
    eligible: np.ndarray  # (rows, options)
    chosen: np.ndarray  # (rows, policies)

    @classmethod
    def of(
        cls, cases: Cases, estimates: Estimates, cross_fit: CrossFit, allowed: np.ndarray, chosen: np.ndarray
    ) -> "EvaluatedRows":
        shared = {
            name: getattr(cases, name)
            for name in ("row", "groups", "weight", "option", "outcome", "utility", "eligible")
        }
        options = cross_fit.options
        return cls(
            **shared,
            fitted=estimates.fitted,
            known_propensity=cases.known_propensity,
            inverse_propensity=estimates.inverse_propensity,
            propensity=_propensity(cases, estimates),
            floor=np.where(np.isnan(cases.known_propensity)[:, None], cross_fit.floors, NEVER),
            slope=np.tile(options.slope(options.vectors), (len(cases), 1)),
            variance=cross_fit.outcome.variance(estimates.outcome),
            rewards=doubly_robust(estimates, cases, options),
            allowed=allowed,
            chosen=chosen,
        )

    def without_overlap(self) -> "EvaluatedRows":
        """For a log whose treatment is a function of the features: only a row's likeliest option is supported."""
        is_likeliest = self.indicators(self.propensity.argmax(1))
        return replace(self, propensity=is_likeliest, floor=np.maximum(self.floor, self.propensity))

    def indicators(self, option: np.ndarray) -> np.ndarray:
        return 1.0 * (option[:, None] == np.arange(self.rewards.shape[1]))

    def gain(self, option: np.ndarray, baseline: np.ndarray | None = None, buckets: int = EXACT) -> Gain:
        """The mean of G(option) - G(baseline) with G the doubly robust rewards, or of G(option) - observed utility."""
        if baseline is None:
            return self.contrast(self.indicators(option), self.utility, buckets, observed=True)
        return self.contrast(self.indicators(option) - self.indicators(baseline), 0, buckets)

    def contrast(self, shares: np.ndarray, less: np.ndarray | float, buckets: int, *, observed: bool = False) -> Gain:
        """The mean of (rows, options) `shares` of the rewards, minus `less`, which may be the `observed` utility."""
        clipped, on_grid = np.maximum(self.propensity, self.floor), self.option != OFF_GRID
        scale = self.weight[:, None] * self.slope
        factors = scale * (shares / clipped - observed)
        # A dose off the grid has a weight of its own beside the inverse propensity, which counts as part of its noise.
        residual = on_grid * (self.outcome - self.fitted) * self.inverse_propensity * picked(clipped, self.option)
        noise = Noise(
            observed=np.square(picked(factors, self.option) * residual).sum(),
            second=(self.propensity * self.variance * factors**2).sum(0),
            fourth=(self.propensity * self.variance * factors**4).sum(0),
            rows=self.by_option(self.option, np.ones(len(self))),
            squares=self.by_option(self.option, residual**2),
            modelled=self.by_option(self.option, picked(self.variance, self.option)),
            quartics=(residual**4).sum(),
            unchecked=(np.abs(scale * shares) * (1 - self.propensity / clipped)).sum(),
        )
        return Gain(Totals.of((shares * self.rewards).sum(1) - less, self.weight, self.groups, buckets), noise)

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
