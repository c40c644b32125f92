"""The kinds of outcome, one to a file behind `base.Outcome`."""

from typing import get_args

import numpy as np

from pnn_dist.data.outcomes.base import Outcome
from pnn_dist.data.outcomes.binary import Binary
from pnn_dist.data.outcomes.continuous import Continuous
from pnn_dist.errors import InputError

__all__ = ["AnyOutcome", "Outcome", "recognise"]

AnyOutcome = Binary | Continuous  # in the order in which they are tried, but `Continuous` fits anything and goes last


def recognise(values: np.ndarray, name: str, *, clip_tails: bool) -> AnyOutcome:
    """Return the first kind that fits the values which a model will learn from."""
    if np.ptp(values) == 0:
        raise InputError(
            f"The outcome {name!r} is {values[0]:g} on every row that a model learns from, so nothing can be learnt."
        )
    kinds = sorted(get_args(AnyOutcome), key=lambda kind: kind is Continuous)
    return next(filter(None, (kind.of(values, clip_tails=clip_tails) for kind in kinds)))
