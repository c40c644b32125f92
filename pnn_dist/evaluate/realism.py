"""The paper's measures of a set of models. `chosen` is (models, rows) options."""

import numpy as np

from pnn_dist.data.options import Options
from pnn_dist.policy.choice import picked


def improvement(option: np.ndarray, rewards: np.ndarray, logged: np.ndarray, weight: np.ndarray) -> float:
    """Equation 5 with its sign kept, in percent. `logged` is each row's reward under the treatment that it got."""
    return float(100 * weight @ (picked(rewards, option) - logged) / abs(weight @ logged))


def mean_absolute_difference(chosen: np.ndarray, treatment: np.ndarray, options: Options) -> float:
    """Equations 6 and 7. Arms are numbered in their order."""
    return float(np.mean([np.abs(options.vectors[option] - treatment).sum(1).mean() for option in chosen]))


def options_used(chosen: np.ndarray, options: Options) -> float:
    """Equation 8, in percent."""
    return float(100 * np.mean([len(np.unique(option)) for option in chosen]) / len(options))


def instability(chosen: np.ndarray, options: Options) -> float:
    """The standard deviation of a row's treatment across the models, summed over its columns and averaged over rows."""
    return float(sum(column[chosen].std(0).mean() for column in options.vectors.T))
