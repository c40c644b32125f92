"""The protocol of a reward model, and the data that one is fitted to."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pnn_dist.data.arrays import picked
from pnn_dist.data.cases import Cases
from pnn_dist.data.options import OFF_GRID, Options
from pnn_dist.data.outcomes import Outcome
from pnn_dist.rewards.nuisance import Estimates
from pnn_dist.spec import Rewards


@dataclass(frozen=True)
class Residuals:
    """The terms of the R-learner's loss (Nie and Wager, 2021), for each row i:

        weight_i (residual_i - sum_k contrast_ik tau_k(x_i))^2,

    where residual = (u - m(x)) / unit, contrast_k = [option is k] - e_k(x), u is the utility, m its expectation under
    the logging policy, and e the propensities. An error in m or in e alone does not bias the effects tau.
    """

    contrast: np.ndarray  # (rows, options)
    residual: np.ndarray
    weight: np.ndarray
    unit: float

    def __getitem__(self, rows: np.ndarray) -> "Residuals":
        return Residuals(self.contrast[rows], self.residual[rows], self.weight[rows], self.unit)

    def explained(self, effects: np.ndarray) -> np.ndarray:
        return (self.contrast * effects).sum(1)


@dataclass(frozen=True)
class RewardData:
    """Training and validation rows, with cross-fitted estimates from models that saw only training rows."""

    cases: Cases
    inputs: np.ndarray  # (rows, inputs)
    estimates: Estimates
    options: Options
    outcome: Outcome
    fold: np.ndarray
    settings: Rewards

    def weight(self, propensity: np.ndarray) -> np.ndarray:
        """Return weights under which the options follow these propensities, where the true ones are known.

        The ratio removes whatever drove the treatment outside the features, and is 1 if the propensities are right.
        """
        cases, known = self.cases, self.cases.known_propensity
        is_known = ~np.isnan(known) & (cases.option != OFF_GRID)
        return cases.weight * np.divide(picked(propensity, cases.option), known, np.ones(len(cases)), where=is_known)


@dataclass(frozen=True)
class StackingData(RewardData):
    """What a member of the stack sees: the rows, and what the term search has found in them."""

    residuals: Residuals
    relevance: np.ndarray  # (inputs,) from 0 to 1, how much each input matters to the effects


class Predictor(Protocol):
    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the (rows, options) expected utility. Only differences between a row's options matter."""


class RewardModel(Protocol):
    def fit(self, data: StackingData, rows: np.ndarray) -> Predictor:
        """Learn from the rows where the mask `rows` is true. A model that needs no residuals may take `RewardData`."""
