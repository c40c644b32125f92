"""How a dose that was logged off the grid bears on the nearest grid value. On the grid, and for arms, all is exact."""

import numpy as np

from pnn_dist.data.options import Options

BANDWIDTH = 0.17  # of the Gaussian kernel, in steps of the grid
RIDGE = 0.05 * BANDWIDTH**2  # for logged doses that hardly vary


def _kernel(options: Options, treatment: np.ndarray, option: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's closeness to its option, and its (rows, doses) offsets from it."""
    offsets = np.zeros((len(option), len(options.doses)))
    for at, grid in enumerate(options.doses.values()):
        dose, served = treatment[:, len(options.arms) + at], options.vectors[option, len(options.arms) + at]
        steps = [2 * grid[0] - grid[1], *grid, 2 * grid[-1] - grid[-2]], range(len(grid) + 2)
        offsets[:, at] = np.interp(dose, *steps) - np.interp(served, *steps)
    return np.exp(-np.square(offsets).sum(1) / (2 * BANDWIDTH**2)), offsets


def fit_tilts(options: Options, treatment: np.ndarray, option: np.ndarray) -> np.ndarray:
    """(options, 1 + doses) lines in the offsets, which make each option's `weights` average 1 and its offsets 0.

    They are those of a local linear regression. Without them, the weights at the end of a range would lie to one side.
    """
    closeness, offsets = _kernel(options, treatment, option)
    first = np.eye(1 + len(options.doses))[0]
    tilts = np.tile(first, (len(options), 1))
    for at in np.unique(option[option >= 0]) if options.doses else ():
        near, design = closeness[option == at], np.insert(offsets[option == at], 0, 1, axis=1)
        moments = design.T * near @ design / len(near) + np.diag(1 - first) * RIDGE * near.mean()
        tilts[at] = np.linalg.solve(moments, first)
    return tilts


def weights(options: Options, treatment: np.ndarray, option: np.ndarray, tilts: np.ndarray) -> np.ndarray:
    """How much each row counts, among those of its option."""
    closeness, offsets = _kernel(options, treatment, option)
    return closeness * (tilts[option, 0] + (tilts[option, 1:] * offsets).sum(1))


def interpolated(options: Options, surface: np.ndarray, treatment: np.ndarray) -> np.ndarray:
    """Each row's (rows, options) `surface` at its treatment, by a parabola through three values of each dose."""
    arms = len(options.arms)
    shares = 1.0 * (treatment[:, None, :arms] == options.vectors[:, :arms]).all(2)
    for column, grid in enumerate(map(np.array, options.doses.values()), arms):
        dose = treatment[:, column, None]
        nodes = np.abs(dose - grid).argmin(1).clip(1, max(1, len(grid) - 2))[:, None] + [-1, 0, 1][: len(grid)]
        lagrange = np.zeros((len(dose), len(grid)))
        for at, node in enumerate(nodes.T):
            others = grid[np.delete(nodes, at, 1)]
            lagrange[np.arange(len(dose)), node] = ((dose - others) / (grid[node, None] - others)).prod(1)
        shares *= lagrange[:, np.searchsorted(grid, options.vectors[:, column])]
    return (shares * surface).sum(1)
