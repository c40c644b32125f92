"""Effects that are smooth in the inputs: ridge regression with a Gaussian kernel."""

from dataclasses import dataclass

import numpy as np

from pnn_dist.rewards.models.base import StackingData
from pnn_dist.rewards.models.ridge import NormalScores, Ridge, gains_of, most_columns

LANDMARKS = 200  # the rank of the kernel's approximation; the fit takes time in its square
INPUTS = 30  # the most relevant ones, as distances in more dimensions tell little


def _gaussian(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.exp(a @ b.T - np.square(a).sum(1)[:, None] / 2 - np.square(b).sum(1) / 2)


@dataclass(frozen=True)
class NystromFeatures:
    """The features k(x, L) K(L, L)^(-1/2) of landmarks L, whose products approximate the kernel k."""

    scores: NormalScores
    landmarks: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray, scores: NormalScores, count: int) -> "NystromFeatures":
        landmarks = scores(inputs[:: max(1, len(inputs) // count)][:count])
        variances, vectors = np.linalg.eigh(_gaussian(landmarks, landmarks).astype(float))
        return cls(scores, landmarks, (vectors / np.sqrt(variances.clip(0) + 1e-3)).astype(np.float32))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return _gaussian(self.scores(inputs), self.landmarks) @ self.whitening


class KernelEffects:
    def fit(self, data: StackingData, rows: np.ndarray) -> Ridge:
        inputs, gains = data.inputs[rows], gains_of(data.relevance)
        scores = NormalScores.fit(inputs, gains / np.linalg.norm(np.sort(gains)[-INPUTS:]), INPUTS)
        return Ridge.fit(data, rows, NystromFeatures.fit(inputs, scores, min(LANDMARKS, most_columns(data.options))))
