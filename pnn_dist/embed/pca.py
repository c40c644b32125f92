"""Principal components from sums, so that no machine holds all the vectors."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Projection:
    mean: np.ndarray  # (width,)
    components: np.ndarray  # (kept, width)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors - self.mean) @ self.components.T


@dataclass(frozen=True)
class Moments:
    count: int
    mean: np.ndarray
    scatter: np.ndarray  # about the mean: raw sums of squares would cancel badly

    @classmethod
    def of(cls, vectors: np.ndarray) -> "Moments":
        mean = vectors.sum(0, dtype=float) / max(len(vectors), 1)
        centred = vectors - mean
        return cls(len(vectors), mean, centred.T @ centred)

    def __add__(self, other: "Moments") -> "Moments":
        """The pairwise update of Chan, Golub and LeVeque."""
        count, shift = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        return Moments(
            count, self.mean + share * shift, self.scatter + other.scatter + self.count * share * np.outer(shift, shift)
        )

    def projection(self, most: int | None) -> Projection:
        """The leading components, less those of no variance, each with its largest loading positive."""
        if most is None:
            return Projection(self.mean, np.eye(len(self.mean)))
        variances, vectors = np.linalg.eigh(self.scatter)
        components = vectors.T[variances > max(1e-10 * variances[-1], 1e-12)][::-1][:most]
        largest = np.take_along_axis(components, np.abs(components).argmax(1)[:, None], 1)
        return Projection(self.mean, components * np.sign(largest))
