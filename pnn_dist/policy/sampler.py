"""Global batches over shards that no one machine holds. They do not depend on the number of workers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pnn_dist.policy.plan import Plan
from pnn_dist.policy.training_set import TargetTransform
from pnn_dist.rewards.table import RewardTable

OPEN_SHARDS = 8  # at a time, over all workers. Mixing them also undoes any order in the user's files.


@dataclass(frozen=True)
class ShardSampler:
    """Spreads a plan's steps over a whole number of passes through every row. Batches grow to make that so."""

    shards: list[str]
    rows: int
    plan: Plan
    transform: TargetTransform

    def rounds(self) -> list[list[str]]:
        """The shards that are open together, in turn."""
        epochs = max(1, round(self.plan.steps * self.plan.batch_size / self.rows))
        rng, parts = np.random.default_rng(self.plan.seed), math.ceil(len(self.shards) / OPEN_SHARDS)
        return [some.tolist() for _ in range(epochs) for some in np.array_split(rng.permutation(self.shards), parts)]

    def pieces(self, shard: str, steps: int, rng: np.random.Generator) -> Iterator[RewardTable]:
        """The shard's part of each global batch of a round."""
        rows = RewardTable.load([shard])
        return (rows[some] for some in np.array_split(rng.permutation(len(rows)), steps))
