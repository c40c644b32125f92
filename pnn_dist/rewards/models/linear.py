"""Effects that are linear in the inputs' normal scores."""

import numpy as np

from pnn_dist.rewards.models.base import StackingData
from pnn_dist.rewards.models.ridge import NormalScores, Ridge, gains_of, most_columns


class LinearEffects:
    def fit(self, data: StackingData, rows: np.ndarray) -> Ridge:
        scores = NormalScores.fit(data.inputs[rows], gains_of(data.relevance), most_columns(data.options))
        return Ridge.fit(data, rows, scores)
