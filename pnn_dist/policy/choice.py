"""From scores to prescriptions: mask, adjust, choose."""

import numpy as np

from pnn_dist.data.arrays import picked
from pnn_dist.spec import Settings


class Prices(Settings):
    """What the limits on a policy take off its scores."""

    options: list[float]
    change: float = 0
    """Charged on the chance that an option differs from the historical treatment."""


def adjusted(scores: np.ndarray, allowed: np.ndarray, propensity: np.ndarray, prices: Prices) -> np.ndarray:
    """The scores whose largest is prescribed. The first option wins a tie."""
    return np.where(allowed, scores - np.array(prices.options) - prices.change * (1 - propensity), -np.inf)


def explored(best: np.ndarray, allowed: np.ndarray, rate: float, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's option under epsilon-greedy exploration, and its chance. `draws` are uniform on [0, 1)."""
    greedy = np.arange(allowed.shape[1]) == best[:, None]
    allowed = allowed | greedy
    chances = (1 - rate) * greedy + rate * allowed / allowed.sum(1, keepdims=True)
    edges = chances.cumsum(1)
    option = (edges > draws[:, None] * edges[:, -1:]).argmax(1)
    return option, picked(chances, option).clip(max=1)
