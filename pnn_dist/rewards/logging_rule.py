"""The rule that chose the logged treatments, as far as a search over products of the features can find it.

An older model's choices are a function of the features, with interactions that a linear model and shallow trees
miss. They would take the rule for chance, and so see overlap where there is none.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from pnn_dist.data.cases import Cases
from pnn_dist.data.options import Options
from pnn_dist.data.split import Part
from pnn_dist.embed.tabular import Encoding
from pnn_dist.rewards.models.terms import Binning, Terms, chain

ROWS = 2000, 10_000  # the fewest and the most
CELLS = 30_000  # rows times targets
MAX_ARMS = 12  # the commonest of a column
NO_TREATMENT = np.zeros((1, 1))


def _halves(cases: Cases) -> np.ndarray:
    """Put each test row in half 0 or 1. Other rows are in neither, so both halves' models train on them."""
    return np.where(cases.part == Part.TEST, cases.subfold % 2, -1)


def targets(cases: Cases, options: Options) -> np.ndarray:
    """(rows, targets): an indicator of each common arm (one for two arms), and each dose as a standard score."""
    found = []
    for arm in cases.treatment[:, : len(options.arms)].T:
        counts = np.bincount(arm.astype(int))
        found += [arm == each for each in np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else MAX_ARMS]]
    doses = cases.treatment[:, len(options.arms) :].T
    return np.column_stack([*found, *((dose - dose.mean()) / (dose.std() or 1) for dose in doses)]).astype(float)


def sample_rows(options: Options) -> int:
    """How many rows the search sees: the fewer, the more arms it has to model."""
    count = sum(min(len(arms), MAX_ARMS) for arms in options.arms.values()) + len(options.doses)
    return int(np.clip(CELLS // count, *ROWS))


def search(cases: Cases, options: Options, encoding: Encoding, half: int, seed: int) -> list[Terms]:
    """A model of each target, from the rows outside one half of the test rows."""
    labels, rows = targets(cases, options), _halves(cases) != half
    inputs, nothing = encoding.inputs(cases.codes[rows]), np.zeros((rows.sum(), 1))
    binning, arms = Binning.fit(inputs, nothing, NO_TREATMENT, 0), labels.shape[1] - len(options.doses)
    bins, weight = binning.bins(inputs, nothing), np.ones(len(inputs))
    return [
        chain(binning, bins, label, weight, binary=at < arms, options=2, seed=seed + half)
        for at, label in enumerate(labels[rows].T)
    ]


@dataclass(frozen=True)
class LoggingRule:
    by_half: Sequence[Sequence[Terms]]

    def scores(self, inputs: np.ndarray, cases: Cases) -> np.ndarray:
        """(rows, targets) log-odds of each arm and expected doses, from the models that never saw the row."""
        result = np.zeros((len(cases), len(self.by_half[0])), np.float32)
        for half, models in enumerate(self.by_half):
            if (rows := _halves(cases) == half).any():
                for at, model in enumerate(models):
                    expected = model.predict(inputs[rows], NO_TREATMENT)[:, 0]
                    result[rows, at] = logit(expected.clip(1e-5, 1 - 1e-5)) if model.binary else expected
        return result
