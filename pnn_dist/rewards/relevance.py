"""Which inputs a matrix of rewards depends on."""

import numpy as np
import xgboost as xgb

ROWS = 8000  # denoised rewards have no noise, so more rows would not change the ranking
FLOOR = 2e-4  # of the largest gain, below which an input counts as unused


def relevance(inputs: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """From 0 to 1: the fourth root of each input's gain in trees that imitate the differences between options."""
    step = 1 + len(inputs) // ROWS
    effects = rewards[::step] - rewards[::step].mean(1, keepdims=True)
    left, sizes, _ = np.linalg.svd(effects - effects.mean(0), full_matrices=False)
    if sizes[0] <= 1e-6 * np.linalg.norm(effects):
        return np.zeros(inputs.shape[1])
    leading = (left * sizes)[:, : min(4, effects.shape[1] - 1)]
    params = {"max_depth": 4, "eta": 0.3, "max_bin": 32, "colsample_bynode": 0.7}
    booster = xgb.train(params, xgb.DMatrix(inputs[::step], leading / leading[:, 0].std()), 30)
    gains = booster.get_score(importance_type="total_gain")
    shares = np.array([gains.get(f"f{at}", 0) for at in range(inputs.shape[1])], float)
    shares /= shares.max() or 1
    return np.where(shares > FLOOR, shares**0.25, 0)
