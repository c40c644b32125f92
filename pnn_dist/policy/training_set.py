"""Rows of the reward table as the arrays that a network trains on."""

from dataclasses import dataclass

import numpy as np

from pnn_dist.embed.tabular import Encoding
from pnn_dist.policy.choice import Prices, adjusted
from pnn_dist.policy.data import PolicyData, penalised
from pnn_dist.policy.limits import calibrate
from pnn_dist.policy.network import PiecewiseLinearEncoding
from pnn_dist.rewards.relevance import relevance
from pnn_dist.rewards.table import RewardTable

KNOT_ROWS = 20_000  # enough for the quantiles at which the input layer bends


@dataclass(frozen=True)
class TrainingArrays:
    x: np.ndarray  # the input layer's output
    rewards: np.ndarray  # (rows, options), net of penalties and shadow prices
    allowed: np.ndarray
    weight: np.ndarray


def _net(rewards: np.ndarray, rows: RewardTable, change_penalty: float, prices: Prices) -> np.ndarray:
    """The rewards less penalties and prices, and less each row's mean, which leaves the gradient as it is."""
    rewards = adjusted(penalised(rewards, rows, change_penalty), np.ones_like(rows.allowed), rows.support, prices)
    return rewards - np.average(rewards, axis=1, weights=rows.allowed, keepdims=True)


@dataclass(frozen=True)
class TargetTransform:
    """Encodes features and centres rewards, with the scales and shadow prices fitted on the training sample."""

    encoding: Encoding
    input_layer: PiecewiseLinearEncoding
    change_penalty: float
    prices: Prices
    """In units of utility."""
    reward_unit: float
    weight_unit: float

    def __call__(self, rows: RewardTable, rewards: np.ndarray) -> TrainingArrays:
        return TrainingArrays(
            self.input_layer(self.encoding.inputs(rows.codes)),
            (_net(rewards, rows, self.change_penalty, self.prices) / self.reward_unit).astype(np.float32),
            rows.allowed,
            (rows.weight / self.weight_unit).astype(np.float32),
        )


@dataclass(frozen=True)
class TrainingSet:
    transform: TargetTransform
    train: TrainingArrays
    check: TrainingArrays | None
    """Validation rows, for stopping early."""

    @classmethod
    def of(cls, data: PolicyData, objective: str, *, final: bool) -> "TrainingSet":
        """The set for the search's trials, or with `final` the one that trains on the validation rows too."""
        real, held = data.rows if final else data.rows[data.rows.training()], data.rows[~data.rows.training()]
        rows = RewardTable.stacked([real, data.mixed])
        targets = rows.denoised if final else rows.draft
        prices = calibrate(penalised(targets[: len(real)], real, data.change_penalty), real, data.limits)
        inputs, rewards = data.encoding.inputs(rows.codes), _net(targets, rows, data.change_penalty, prices)
        if len(data.mixed):  # only denoised rewards show which inputs matter
            thinned = slice(None, None, 1 + len(inputs) // KNOT_ROWS)
            input_layer = PiecewiseLinearEncoding.fit(inputs[thinned], relevance(inputs[thinned], rewards[thinned]))
        else:
            input_layer = PiecewiseLinearEncoding.plain(inputs)
        unit = 1 if objective == "paper" else np.abs(rewards[rows.allowed]).mean() or 1
        transform = TargetTransform(data.encoding, input_layer, data.change_penalty, prices, unit, rows.weight.mean())
        return cls(transform, transform(rows, targets), None if final else transform(held, held.denoised))
