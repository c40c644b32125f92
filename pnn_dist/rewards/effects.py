"""Effect models fitted to residuals, after the R-learner of Nie and Wager (2021).

With m(x) the utility expected under the logging habits and e(x) the propensities, each model explains
u - m(x) by tau(x, logged option) - sum_k e_k(x) tau(x, k). An error in m or in e alone does not bias it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from pnn_dist.data.options import Options

MAX_COEFFICIENTS = 600
LANDMARKS = 200
DOSE_DIRECTIONS = 8


@dataclass(frozen=True)
class Residuals:
    inputs: np.ndarray
    contrast: np.ndarray  # (rows, options) the indicator of the logged option, less the propensities
    residual: np.ndarray
    weight: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Residuals":
        return Residuals(*(array[rows] for array in vars(self).values()))

    def explained(self, effects: np.ndarray) -> np.ndarray:
        return (self.contrast * effects).sum(1)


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
    def fit(cls, data: Residuals, expand: Callable[[np.ndarray], np.ndarray], basis: np.ndarray) -> "Ridge":
        """The penalty maximises the marginal likelihood; average effects are all but free of it."""
        root = np.sqrt(data.weight)
        treatment, target = data.contrast @ basis * root[:, None], data.residual * root
        expanded = expand(data.inputs)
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
        return cls(expand, weights, basis @ (average - free @ cross.T @ beta))

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """(rows, options) effects, up to a constant for each row."""
        return self.expand(inputs) @ self.weights + self.intercept


@dataclass(frozen=True)
class Scores:
    """Chosen inputs, each times a gain, with many-valued ones as normal scores so that no tail dominates."""

    columns: np.ndarray
    gains: np.ndarray
    levels: list[np.ndarray]
    scores: list[np.ndarray]

    @classmethod
    def fit(cls, inputs: np.ndarray, gains: np.ndarray, most: int) -> "Scores":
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


@dataclass(frozen=True)
class Landmarks:
    """Nystrom features of a Gaussian kernel on `scores`."""

    scores: Scores
    points: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray, scores: Scores, count: int) -> "Landmarks":
        points = scores(inputs[:: max(1, len(inputs) // count)][:count])
        variances, vectors = np.linalg.eigh(_gaussian(points, points).astype(float))
        return cls(scores, points, (vectors / np.sqrt(variances.clip(0) + 1e-3)).astype(np.float32))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return _gaussian(self.scores(inputs), self.points) @ self.whitening


def _gaussian(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.exp(a @ b.T - np.square(a).sum(1)[:, None] / 2 - np.square(b).sum(1) / 2)


def effect_models(data: Residuals, relevance: np.ndarray, options: Options) -> list[Ridge]:
    """Constant effects, linear ones and smooth ones. Less relevant inputs are penalised more, but none is shut out."""
    basis, gains = directions(options), relevance.clip(0.1)
    most = max(1, MAX_COEFFICIENTS // basis.shape[1])
    nearness = Scores.fit(data.inputs, gains / np.linalg.norm(np.sort(gains)[-30:]), 30)
    expansions: list[Callable[[np.ndarray], np.ndarray]] = [
        Scores.fit(data.inputs, gains, 0),
        Scores.fit(data.inputs, gains, most),
        Landmarks.fit(data.inputs, nearness, min(LANDMARKS, most)),
    ]
    return [Ridge.fit(data, expand, basis) for expand in expansions]
