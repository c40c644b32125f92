"""Logged cases as arrays, which the embed stage hands on."""

from dataclasses import dataclass

import numpy as np

from pnn_dist.data.arrays import Arrays
from pnn_dist.data.split import Part


@dataclass(frozen=True)
class Cases(Arrays):
    part: np.ndarray
    subfold: np.ndarray  # its fold is this modulo the number of folds
    groups: np.ndarray  # (rows, group columns)
    weight: np.ndarray
    treatment: np.ndarray  # (rows, treatment columns)
    option: np.ndarray  # the logged one, or OFF_GRID
    outcome: np.ndarray
    excess: np.ndarray  # what clipping a heavy tail took from the outcome
    utility: np.ndarray
    known_propensity: np.ndarray  # the logged option's propensity, or NaN
    known_propensities: np.ndarray  # (rows, options) every option's, or (rows, 1) NaN if they are not all known
    eligible: np.ndarray  # (rows, options)
    codes: np.ndarray  # (rows, features)

    def training(self) -> np.ndarray:
        return self.part == Part.TRAIN

    def learning(self) -> np.ndarray:
        return self.part != Part.TEST

    def testing(self) -> np.ndarray:
        return self.part == Part.TEST
