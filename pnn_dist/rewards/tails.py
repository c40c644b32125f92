"""What clipping a heavy tail took from each option's mean, given back to the rewards.

Models learn far better from clipped outcomes, but an option may win through its rare large ones. So each option gets
back the inverse-weighted mean of what was clipped from its rows, as far as that differs from the others' beyond chance.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from pnn_dist.data.cases import Cases
from pnn_dist.data.options import Options
from pnn_dist.embed.tabular import Encoding

CUTS = np.arange(0.1, 0.95, 0.1)  # the quantiles of an input at which a segment may end
# A difference of t standard errors keeps the share 1 - c / t^2 of itself (James and Stein). Clipping a tail on both
# sides biases a mean far less than clipping it on one, so it then takes more evidence.
ONE_SIDED, TWO_SIDED = 1, 5


@dataclass(frozen=True)
class Tail:
    """A reward for each option, which rows get if one input is on one side of a threshold."""

    utility: np.ndarray
    source: int = 0
    threshold: float = -np.inf
    above: bool = True

    @property
    def is_for_all(self) -> bool:
        return bool(np.isinf(self.threshold))

    def rewards(self, inputs: np.ndarray) -> np.ndarray:
        return np.outer((inputs[:, self.source] > self.threshold) == self.above, self.utility)


def _by_segment(utility: np.ndarray, amounts: np.ndarray, inputs: np.ndarray, everyone: np.ndarray) -> list[Tail]:
    """Give the mean `utility` to a segment that holds the `amounts` beyond chance, or else to everyone."""
    events = np.abs(amounts) * np.abs(amounts).sum() / np.square(amounts).sum()  # they add up to the effective count
    thresholds = np.quantile(everyone, CUTS, axis=0, method="lower")
    expected = np.array([(everyone > each).mean(0) for each in thresholds]).clip(1e-9, 1 - 1e-9)
    found = np.array([events @ (inputs > each) for each in thresholds]).clip(0, events.sum()) / events.sum()
    evidence = events.sum() * (xlogy(found, found / expected) + xlogy(1 - found, (1 - found) / (1 - expected)))
    best = np.unravel_index(evidence.argmax(), evidence.shape)
    if evidence[best] < np.log(20 * evidence.size):  # a likelihood ratio, allowing for the segments that were tried
        return [Tail(utility)]
    sides = {True: found[best] / expected[best], False: (1 - found[best]) / (1 - expected[best])}
    return [Tail(utility * rate, int(best[1]), float(thresholds[best]), above) for above, rate in sides.items()]


def fit_tails(
    clipped: Cases, inverse: np.ndarray, some: Cases, rows: int, options: Options, encoding: Encoding
) -> list[Tail]:
    """`clipped` are all the clipped rows, with their `inverse` propensities, and `some` is a sample of the `rows`."""
    excess = clipped.excess * clipped.weight / (rows * some.weight.mean())
    amounts = excess[:, None] * inverse[:, None] * (clipped.option[:, None] == np.arange(len(options)))
    contrasts = amounts - excess[:, None]  # of each option with the mean over all rows
    one_sided = abs(excess.sum()) > 0.9 * np.abs(excess).sum()
    evidence = np.square(contrasts.sum(0)) / np.square(contrasts).sum(0).clip(1e-300)
    kept = (1 - (ONE_SIDED if one_sided else TWO_SIDED) / evidence.clip(1e-9)).clip(0)
    slope = options.slope(options.vectors)
    inputs, everyone = encoding.inputs(clipped.codes), encoding.inputs(some.codes)
    tails = [Tail(slope * (1 - kept) * excess.sum())]
    for option in np.flatnonzero((kept > 0) & amounts.any(0)):
        utility = np.eye(len(options))[option] * slope * kept * amounts.sum(0)
        tails += _by_segment(utility, amounts[:, option], inputs, everyone)
    return tails
