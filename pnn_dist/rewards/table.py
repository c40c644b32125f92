"""The table that the rewards stage hands on."""

from dataclasses import dataclass

import numpy as np

from pnn_dist.data.cases import Cases


@dataclass(frozen=True)
class RewardTable(Cases):
    """Training and validation cases. Each added field is (rows, options)."""

    direct: np.ndarray
    """The outcome model's utility, cross-fitted."""
    robust: np.ndarray
    """Doubly robust rewards, for doses too. Only they hold what the features miss, so fine-tuning learns from them."""
    draft: np.ndarray
    """Rewards denoised without the validation rows, on which the search trains."""
    denoised: np.ndarray
    """Rewards denoised with them, by which the search ranks, and on which the final networks train."""
    propensity: np.ndarray
    """Cross-fitted."""
    support: np.ndarray
    """Propensities by the bundle's own model, which sets `allowed`."""
    allowed: np.ndarray
