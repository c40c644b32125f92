"""The decision framework of the BART paper: from chances of a good outcome to expected losses.

`untreated` and `treated` are arrays of those chances, of any one shape. A loss table is (2, 2, 2):
by the treatment given, the outcome if treated and the outcome if not, where 1 is good.
"""

import numpy as np

from pnn_dist.errors import InputError


def threshold_loss(threshold: float) -> np.ndarray:
    """1 for a bad outcome and `threshold` for treating, so it is best to treat where the effect exceeds it."""
    return np.array([[[1, 0], [1, 0]], [[1 + threshold] * 2, [threshold] * 2]], float)


def _both_good_bounds(untreated: np.ndarray, treated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.maximum(untreated + treated - 1, 0), np.minimum(untreated, treated)


def _spread(untreated: np.ndarray, treated: np.ndarray) -> np.ndarray:
    return np.sqrt(untreated * (1 - untreated) * treated * (1 - treated))


def check_correlation(correlation: float, untreated: np.ndarray, treated: np.ndarray) -> None:
    """Refuse a correlation of the two potential outcomes that would make a probability negative."""
    spread = _spread(untreated, treated).clip(1e-12)
    low, high = ((bound - untreated * treated) / spread for bound in _both_good_bounds(untreated, treated))
    if correlation and not low.max() <= correlation <= high.min():
        raise InputError(
            f"A correlation of {correlation:g} is impossible for "
            f"{((correlation < low) | (correlation > high)).mean():.1%} of the rows, "
            "given their chances under each arm. "
            f"It must lie between {np.ceil(100 * low.max()) / 100 + 0:g} and {np.floor(100 * high.min()) / 100:g}."
        )


def joint(untreated: np.ndarray, treated: np.ndarray, correlation: float = 0) -> np.ndarray:
    """(2, 2, ...) probabilities, by the outcome if treated and if not. An extreme draw gets the nearest valid ones."""
    both = (untreated * treated + correlation * _spread(untreated, treated)).clip(
        *_both_good_bounds(untreated, treated)
    )
    return np.array([[1 - untreated - treated + both, untreated - both], [treated - both, both]])


def expected_losses(loss: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """(2, ...) by the treatment given, from `joint`."""
    return np.tensordot(loss.astype(probabilities.dtype), probabilities, 2)
