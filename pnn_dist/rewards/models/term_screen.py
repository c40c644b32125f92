"""Screen every product of two features at once for terms that explain the residuals.

A chain reaches a product through its factors. It hardly ever meets one whose factors do nothing alone, least of all
on many rows, where it makes few moves.
"""

import numpy as np

from pnn_dist.rewards.models.term_search import CENTRED, FACTORS, SCORE, SUBSET, Grid, multiply

FEATURES = 100  # past it, each screen takes that many at random
MOST = 8
MARGIN = 8  # of chi-square, over the largest that noise would give
NOTHING = (-1, -1, -1, -1)


def _treatment(grid: Grid, rng: np.random.Generator) -> tuple[int, ...]:
    """A factor at random: one arm or one dose, or now and then none."""
    variable = int(rng.integers(grid.features, len(grid.sizes)))
    shape, knot = SUBSET if grid.unordered[variable] else SCORE, int(rng.integers(grid.sizes[variable]))
    return NOTHING if rng.random() < 0.3 else (variable, shape, knot, CENTRED)


def overlooked(
    grid: Grid, bins: np.ndarray, residual: np.ndarray, precision: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Terms in one treatment factor and up to two features, strongest first."""
    some = rng.permutation(grid.features)[:FEATURES]
    factors = np.array([_treatment(grid, rng), NOTHING, *((each, SCORE, 0, CENTRED) for each in some)], np.int32)
    values = np.ones((len(factors), len(residual)), np.float32)
    for factor, row in zip(factors, values):
        multiply(factor[None], grid, bins, row)
    treatment, features = values[0], values[1:]
    pull = np.triu(features * (precision * residual * treatment).astype(np.float32) @ features.T)
    squares = np.square(features, out=features)
    energy = squares * (precision * treatment**2).astype(np.float32) @ squares.T + 1e-6
    chi_square = (pull**2 / energy).ravel()
    best = np.argsort(-chi_square)[:MOST]
    best = best[chi_square[best] > 2 * np.log(len(chi_square)) + MARGIN]
    terms = np.full((len(best), FACTORS, 4), -1, np.int32)
    terms[:, 0] = factors[0]
    terms[:, 1:3] = factors[1:][np.column_stack(np.divmod(best, len(pull)))]
    return terms
