"""What the constant, linear and kernel effect models share: ridge regression under the R-learner's loss."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from pnn_dist.data.options import Options
from pnn_dist.rewards.models.base import StackingData

MAX_COEFFICIENTS = 600  # the fit takes time in their square for each row
# A dose-response curve gets at most this many contrasts, as a smooth one has next to no variance in more.
DOSE_DIRECTIONS = 8
LEAST_GAIN = 0.1  # an input that the term search found irrelevant is penalised 100 times as much, but not shut out


def gains_of(relevance: np.ndarray) -> np.ndarray:
    return relevance.clip(LEAST_GAIN)


def most_columns(options: Options) -> int:
    return max(1, MAX_COEFFICIENTS // directions(options).shape[1])


def directions(options: Options) -> np.ndarray:
    """(options, d) contrasts, scaled by a prior under which neighbouring doses have similar effects."""
    kernel = np.ones((len(options), len(options)))
    for name, column in zip(options.columns, options.vectors.T):
        gap = np.abs(column[:, None] - column) / (np.ptp(column) or 1)
        kernel *= 0.5 + (np.exp(-2 * gap**2) if name in options.doses else gap == 0)
    centring = np.eye(len(options)) - 1 / len(options)
    variances, vectors = np.linalg.eigh(centring @ kernel @ centring)
    keep = np.flatnonzero(variances > 0.01 * variances[-1])[-DOSE_DIRECTIONS if options.doses else 0 :]
    return vectors[:, keep] * np.sqrt(variances[keep] / variances[-1])


@dataclass(frozen=True)
class Ridge:
    """Effects that are linear in `expand(inputs)`."""

    expand: Callable[[np.ndarray], np.ndarray]
    weights: np.ndarray  # (expanded inputs, options)
    intercept: np.ndarray

    @classmethod
    def fit(cls, stacking: StackingData, rows: np.ndarray, expand: Callable[[np.ndarray], np.ndarray]) -> "Ridge":
        """Minimise the loss of `Residuals` plus penalty |weights|^2.

        Penalties are averaged by their marginal likelihood. The average effects are all but free of the penalty.
        """
        data, basis = stacking.residuals[rows], directions(stacking.options)
        root = np.sqrt(data.weight)
        treatment, target = data.contrast @ basis * root[:, None], data.residual * root
        expanded = expand(stacking.inputs[rows])
        design = (expanded[:, :, None] * treatment[:, None].astype(np.float32)).reshape(len(target), -1)
        free = np.linalg.pinv(treatment.T @ treatment + 1e-3 * np.eye(basis.shape[1]))
        cross = (design.T @ treatment.astype(np.float32)).astype(float)
        average = free @ (treatment.T @ target)
        target = target - treatment @ average
        variances, vectors = np.linalg.eigh(design.T @ design - cross @ free @ cross.T)
        variances = variances.clip(0)
        projected = vectors.T @ (design.T @ target.astype(np.float32))
        penalties = np.geomspace(0.1, 1e6, 50)[:, None]
        unexplained = (target @ target - (projected**2 / (variances + penalties)).sum(1)).clip(1e-12)
        evidence = -len(target) * np.log(unexplained) - np.log1p(variances / penalties).sum(1)
        posterior = np.exp((evidence - evidence.max()) / 2)
        beta = vectors @ (projected * (posterior / posterior.sum() @ (1 / (variances + penalties))))
        weights = beta.reshape(expanded.shape[1], basis.shape[1]) @ basis.T
        return cls(expand, data.unit * weights, data.unit * basis @ (average - free @ cross.T @ beta))

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the (rows, options) effects on utility, up to a constant for each row."""
        return self.expand(inputs) @ self.weights + self.intercept


@dataclass(frozen=True)
class NormalScores:
    """Chosen inputs, each times a gain, with many-valued ones as normal scores so that no tail dominates."""

    columns: np.ndarray
    gains: np.ndarray
    levels: list[np.ndarray]
    scores: list[np.ndarray]

    @classmethod
    def fit(cls, inputs: np.ndarray, gains: np.ndarray, most: int) -> "NormalScores":
        columns = np.argsort(-gains, kind="stable")[:most]
        levels, scores = [], []
        for column in inputs[:, columns].T:
            knots, counts = np.unique(np.quantile(column, np.linspace(0, 1, 101), method="nearest"), return_counts=True)
            normal = ndtri((counts.cumsum() - counts / 2) / counts.sum())
            levels.append(knots)
            scores.append(normal if len(knots) > 2 else (knots - column.mean()) * 2 / (np.ptp(knots) or 1))
        return cls(columns, gains[columns], levels, scores)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        result = np.empty((len(inputs), len(self.columns)), np.float32)
        for at, column in enumerate(self.columns):
            result[:, at] = self.gains[at] * np.interp(inputs[:, column], self.levels[at], self.scores[at])
        return result
