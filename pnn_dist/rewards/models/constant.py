"""Effects that are the same for every case."""

import numpy as np

from pnn_dist.rewards.models.base import StackingData
from pnn_dist.rewards.models.ridge import NormalScores, Ridge


class ConstantEffects:
    def fit(self, data: StackingData, rows: np.ndarray) -> Ridge:
        return Ridge.fit(data, rows, NormalScores.fit(data.inputs[rows], data.relevance, most=0))
