"""How a dose that was logged off the grid bears on the nearest grid value. On the grid, and for arms, all is exact."""

import numpy as np

from pnn_dist.data.options import Options

BANDWIDTH = 0.17  # of the Gaussian kernel, in steps of the grid
RIDGE = 0.05 * BANDWIDTH**2  # for logged doses that hardly vary


def _offsets(options: Options, treatment: np.ndarray, option: np.ndarray) -> np.ndarray:
    """(rows, doses) distances from each row's option, in the mean of the grid's steps to either side of that."""
    offsets = np.zeros((len(option), len(options.doses)))
    for at, grid in enumerate(options.doses.values()):
        dose, served = treatment[:, len(options.arms) + at], options.vectors[option, len(options.arms) + at]
        offsets[:, at] = (dose - served) / np.gradient(grid)[np.searchsorted(grid, served)]
    return offsets


def _kernel_weights(offsets: np.ndarray, line: np.ndarray) -> np.ndarray:
    """Never negative: weights that extrapolate would magnify the outcome model's error, and not cancel it."""
    closeness = np.exp(-np.square(offsets).sum(1) / (2 * BANDWIDTH**2))
    return closeness * (line[..., 0] + (line[..., 1:] * offsets).sum(1)).clip(0)


def fit_kernels(options: Options, treatment: np.ndarray, option: np.ndarray) -> np.ndarray:
    """(options, 1 + doses) lines in the offsets, which make each option's `weights` average 1 and lean towards it.

    They are those of a local linear regression. Without them, the weights at the end of a range would lie to one side.
    """
    offsets, level = _offsets(options, treatment, option), np.eye(1 + len(options.doses))[0]
    kernels = np.tile(level, (len(options), 1))
    for at in np.unique(option[option >= 0]) if options.doses else ():
        its = offsets[option == at]
        near, design = _kernel_weights(its, level), np.insert(its, 0, 1, axis=1)
        line = np.linalg.solve(design.T * near @ design / near.sum() + np.diag(1 - level) * RIDGE, level)
        kernels[at] = line / _kernel_weights(its, line).mean()
    return kernels


def weights(options: Options, treatment: np.ndarray, option: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """How much each row counts, among those of its option."""
    return _kernel_weights(_offsets(options, treatment, option), kernels[option])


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
