"""The prescriptive network. One forward pass serves torch in training and NumPy in prescribing."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import pairwise
from typing import Any

import numpy as np

MAX_PIECES = 24  # for the most relevant input, so that a step is placed to within 4% of the rows
MAX_INPUTS = 96  # the most relevant numbers; the rest would add more noise than signal
MAX_INDICATORS = 512  # a category's effect may be spread over all its levels
BLOCK_ROWS = 512  # whose activations stay in the cache
REACH = 8  # standard deviations, within which a linear unit is not clipped


@dataclass(frozen=True)
class PiecewiseLinearEncoding:
    """The input layer: each unit is one input, clipped to a range, centred and scaled.

    Several units over an input's quantiles are the piecewise-linear encoding of Gorishniy et al. (2022),
    with which a small network can follow a step.
    """

    source: np.ndarray
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    gain: np.ndarray

    @classmethod
    def plain(cls, inputs: np.ndarray) -> "PiecewiseLinearEncoding":
        zeros = np.zeros(inputs.shape[1], np.float32)
        return cls(np.arange(len(zeros)), inputs.min(0), inputs.max(0), zeros, zeros + 1)

    @classmethod
    def fit(cls, inputs: np.ndarray, relevance: np.ndarray) -> "PiecewiseLinearEncoding":
        """Give each input more pieces and a higher gain the greater its `relevance`, which runs from 0 to 1."""
        units: list[tuple[Any, ...]] = []
        for rank, source in enumerate(np.argsort(-relevance, kind="stable")[: max(1, (relevance > 0).sum())]):
            column, share = inputs[:, source], relevance[source]
            knots = np.unique(np.quantile(column, np.linspace(0, 1, 2 + int(MAX_PIECES * share**2)), method="nearest"))
            is_indicator = np.isin(column, (0, 1)).all()
            for low, high in pairwise(knots if rank < (MAX_INDICATORS if is_indicator else MAX_INPUTS) else []):
                gain = 2.5 * share / (high - low) / np.sqrt(len(knots) - 1)
                units.append((source, low, high, column.clip(low, high).mean(), gain))
        if not units:
            return cls.plain(inputs[:, :1])
        source, *rest = np.array(units, np.float32).T.copy()
        return cls(source.astype(int), *rest)

    def __call__(self, inputs: Any) -> Any:
        return (inputs[:, self.source].clip(self.low, self.high) - self.centre) * self.gain


def layers(parameters: Any, sizes: Sequence[int]) -> list[tuple[Any, Any]]:
    """Views of (members, parameters) as each layer's (members, in, out) weights and (members, 1, out) biases."""
    views, at = [], 0
    for fan_in, fan_out in pairwise(sizes):
        block = parameters[:, at : at + (fan_in + 1) * fan_out].reshape(-1, fan_in + 1, fan_out)
        views.append((block[:, :-1], block[:, -1:]))
        at += (fan_in + 1) * fan_out
    return views


def forward(stack: Sequence[tuple[Any, Any]], x: Any, dropout: Any = None) -> Any:
    """(members, rows, options) logits. `dropout` multiplies the last hidden layer."""
    for weight, bias in stack[:-1]:
        x = x @ weight
        x += bias
        x = x.clip(0, np.inf, out=x) if isinstance(x, np.ndarray) else x.relu_()
    weight, bias = stack[-1]
    return (x if dropout is None else x * dropout) @ weight + bias


@dataclass(frozen=True)
class Network:
    """A stack of networks of one shape, whose logits are averaged."""

    input_layer: PiecewiseLinearEncoding
    sizes: tuple[int, ...]
    parameters: np.ndarray  # (members, parameters)

    @classmethod
    def constant(cls, input_layer: PiecewiseLinearEncoding, logits: np.ndarray) -> "Network":
        weights = np.zeros(len(input_layer.source) * len(logits))
        return cls(input_layer, (len(input_layer.source), len(logits)), np.r_[weights, logits].astype(np.float32)[None])

    def widened(self, sources: np.ndarray) -> "Network":
        """The same function, with a linear unit of weight 0 for each of these standardised inputs."""
        ones = np.ones(len(sources), np.float32)
        added = sources, -REACH * ones, REACH * ones, 0 * ones, ones / np.float32(np.sqrt(len(sources)))
        input_layer = PiecewiseLinearEncoding(*map(np.concatenate, zip(astuple(self.input_layer), added)))
        places = [self.sizes[0] * self.sizes[1]] * (len(sources) * self.sizes[1])
        return Network(
            input_layer, (len(input_layer.source), *self.sizes[1:]), np.insert(self.parameters, places, 0, axis=1)
        )

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        stack = layers(self.parameters, self.sizes)
        blocks = np.array_split(inputs, 1 + len(inputs) // BLOCK_ROWS)
        return np.vstack([forward(stack, self.input_layer(block)).mean(0, dtype=float) for block in blocks])
