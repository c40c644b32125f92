"""The paper's measures of a set of models. `chosen` is (models, rows) options."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pnn_dist.data.arrays import picked
from pnn_dist.data.cases import Cases
from pnn_dist.data.options import Options
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.nuisance import CrossFit, Job, doubly_robust, raw_rewards


def improvement(option: np.ndarray, rewards: np.ndarray, logged: np.ndarray, weight: np.ndarray) -> float:
    """The paper's equation 5 with its sign kept: 100 sum(prescribed - `logged` reward) / |sum(`logged` reward)|."""
    return float(100 * weight @ (picked(rewards, option) - logged) / abs(weight @ logged))


def mean_absolute_difference(chosen: np.ndarray, treatment: np.ndarray, options: Options) -> float:
    """The mean of |prescribed - logged treatment| (the paper's equations 6 and 7). Arms are numbered in order."""
    return float(np.mean([np.abs(options.vectors[option] - treatment).sum(1).mean() for option in chosen]))


def options_used(chosen: np.ndarray, options: Options) -> float:
    """The percentage of the options that a model gives to anyone (the paper's equation 8)."""
    return float(100 * np.mean([len(np.unique(option)) for option in chosen]) / len(options))


def instability(chosen: np.ndarray, options: Options) -> float:
    """The standard deviation of a row's treatment across the models, summed over its columns and averaged over rows."""
    return float(sum(column[chosen].std(0).mean() for column in options.vectors.T))


@dataclass(frozen=True)
class HeldOutRewards:
    """The test rows of one split, with the rewards that one set of features gives them."""

    test: np.ndarray
    cases: Cases
    raw: np.ndarray
    logged: np.ndarray
    doubly_robust: np.ndarray

    @classmethod
    def of(cls, everyone: Cases, cross_fit: CrossFit, models: Mapping[Job, Learner]) -> "HeldOutRewards":
        cases, options = everyone[everyone.testing()], cross_fit.options
        estimates = cross_fit.estimate(models, cases)
        raw = raw_rewards(estimates, cases, options, cross_fit.settings.method)
        logged = options.utility(estimates.fitted, cases.treatment) if options.doses else picked(raw, cases.option)
        return cls(everyone.testing(), cases, raw, logged, doubly_robust(estimates, cases, options))

    def __call__(self, option: np.ndarray) -> dict[str, float]:
        cases, option = self.cases, option[self.test]
        gain = np.average(picked(self.doubly_robust, option) - cases.utility, weights=cases.weight)
        return {"improvement": improvement(option, self.raw, self.logged, cases.weight), "gain": gain}
