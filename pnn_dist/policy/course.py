"""Global batches over shards that no one machine holds. They do not depend on the number of workers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pnn_dist.data.split import Part
from pnn_dist.policy.lesson import Marking
from pnn_dist.policy.plan import Plan
from pnn_dist.rewards.table import Rewarded

LANES = 8  # shards that are open at a time, over all workers. Mixing them also undoes any order in the user's files.


@dataclass(frozen=True)
class Course:
    """The plan's steps, over a whole number of passes through every row. Batches grow to make that so."""

    shards: list[str]
    plan: Plan
    marking: Marking

    @property
    def rows(self) -> int:
        counts = self.marking.problem.counts
        return counts[Part.TRAIN] + counts[Part.VALIDATION]

    def rounds(self) -> list[list[str]]:
        """The shards that are open together, in turn."""
        epochs = max(1, round(self.plan.steps * self.plan.batch_size / self.rows))
        rng, parts = np.random.default_rng(self.plan.seed), math.ceil(len(self.shards) / LANES)
        return [some.tolist() for _ in range(epochs) for some in np.array_split(rng.permutation(self.shards), parts)]

    def pieces(self, shard: str, steps: int, rng: np.random.Generator) -> Iterator[Rewarded]:
        """The shard's part of each global batch of a round."""
        rows = Rewarded.load([shard])
        return (rows[some] for some in np.array_split(rng.permutation(len(rows)), steps))
