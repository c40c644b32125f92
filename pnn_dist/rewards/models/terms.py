"""An outcome model that averages the sums of terms that `term_search` visits.

It spends its few coefficients on the few shapes that the data support, whether step-like or smooth.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtri

from pnn_dist.data.options import Options
from pnn_dist.data.outcomes import Outcome
from pnn_dist.rewards.models import term_search
from pnn_dist.rewards.models.base import RewardData
from pnn_dist.rewards.models.term_screen import overlooked
from pnn_dist.rewards.models.term_search import FACTORS, Grid

BINS = 128  # quantiles of each variable, so that a bin's number fits in a byte
ROUNDS, BURN_IN, THIN = 100, 40, 5  # a chain averages 12 of the sums that it visits, and none from its start
MOVES = 400  # in a round, for two options and up to 5,000 rows; tuned on the regret benchmark
ODDS = 0.95  # a setting of the prior on terms in `term_search`; tuned on the regret benchmark
SCREENED_ROWS = 20_000  # past it, the few moves of a chain get help from `overlooked`


@dataclass(frozen=True)
class Binning:
    """Quantile bins of the inputs and then of the treatment columns."""

    edges: list[np.ndarray]
    grid: Grid

    @classmethod
    def fit(cls, inputs: np.ndarray, treatment: np.ndarray, offered: np.ndarray, arm_columns: int) -> "Binning":
        variables = [*inputs.T, *np.vstack([treatment, offered]).T]
        unordered = np.isin(np.arange(len(variables)) - inputs.shape[1], np.arange(arm_columns))
        axes, edges = np.zeros((len(variables), 3, 256), np.float32), []
        for axis, variable, is_arm in zip(axes, variables, unordered):
            levels = np.unique(variable)
            if len(levels) > BINS and not is_arm:
                levels = np.unique(np.quantile(variable, (np.arange(BINS) + 0.5) / BINS, method="nearest"))
            edges.append((levels[1:] + levels[:-1]) / 2)
            counts = np.bincount(np.searchsorted(edges[-1], variable), minlength=len(levels))
            axis[0, : len(levels)] = (levels - variable.mean()) / (variable.std() or 1)
            axis[1, : len(levels)] = ndtri((counts.cumsum() - counts / 2) / len(variable))
            axis[2, : len(levels)] = counts / len(variable)
        sizes = np.array([len(each) + 1 for each in edges])
        return cls(edges, Grid(axes, sizes, unordered, inputs.shape[1]))

    def bins(self, inputs: np.ndarray | None = None, treatment: np.ndarray | None = None) -> np.ndarray:
        """(variables, rows), with zeros for the part that is not given."""
        parts = [(at, part) for at, part in ((0, inputs), (self.grid.features, treatment)) if part is not None]
        result = np.zeros((len(self.edges), len(parts[0][1])), np.uint8)
        for at, part in parts:
            for variable, column in enumerate(part.T, at):
                result[variable] = np.searchsorted(self.edges[variable], column)
        return result


@dataclass(frozen=True)
class Terms:
    binning: Binning
    binary: bool
    terms: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def average(cls, models: Sequence["Terms"]) -> "Terms":
        terms, which = np.unique(np.concatenate([model.terms for model in models]), axis=0, return_inverse=True)
        coefficients = np.bincount(which.ravel(), np.concatenate([model.coefficients for model in models]))
        return cls(models[0].binning, models[0].binary, terms, coefficients / len(models))

    def predict(self, inputs: np.ndarray, offered: np.ndarray) -> np.ndarray:
        """(rows, options) expected outcomes, on the scale of the labels."""
        bins, options = self.binning.bins(inputs), self.binning.bins(treatment=offered)
        blocks = np.array_split(bins, 1 + len(inputs) // 2048, axis=1)  # each stays in the CPU's cache
        grid = self.binning.grid
        total = np.hstack([term_search.predict(self.terms, self.coefficients, grid, b.copy(), options) for b in blocks])
        return expit(total.T) if self.binary else total.T


def chain(
    binning: Binning, bins: np.ndarray, label: np.ndarray, weight: np.ndarray, *, binary: bool, options: int, seed: int
) -> Terms:
    """One chain, on labels that are 0 and 1 or standard scores.

    Between rounds, the noise variance is estimated again, or the logistic likelihood is approximated
    again by weighted least squares about the present fit.
    """
    rng = np.random.default_rng(seed)
    weight = weight * weight.sum() / np.square(weight).sum()  # sums to the effective number of rows
    terms, scales = np.full((1, FACTORS, 4), -1, np.int32), np.array([10.0])
    fit = np.full(len(label), logit(np.clip(label.mean(), 1e-3, 1 - 1e-3)) if binary else 0.0)
    # More options need more terms, and so more moves. With many rows, each move is dearer and surer.
    moves = int(MOVES * min(options / 2, 5) ** 0.5 * min(1, 5000 / len(label)) ** 0.6)
    as_features = binning.grid._replace(features=len(bins))
    visited, hints = [], terms[:0]
    for round_ in range(ROUNDS):
        if binary:
            chance = expit(fit).clip(1e-3, 1 - 1e-3)
            target = fit + (label - chance) / (chance * (1 - chance))
            precision = weight * chance * (1 - chance)
        else:
            target = label
            precision = weight / (np.average((label - fit) ** 2, weights=weight) + 1e-3)
        terms, scales, coefficients = term_search.search(
            terms, scales, hints, binning.grid, bins, target, precision, moves, ODDS, int(rng.integers(2**31))
        )
        latest = term_search.predict(terms, coefficients, as_features, bins, bins[:, :1].copy())[0]
        fit += (0.3 if binary else 1) * (latest - fit)
        screens = len(label) > SCREENED_ROWS and round_ < BURN_IN and round_ % 2
        hints = overlooked(binning.grid, bins, target - latest, precision, rng) if screens else terms[:0]
        if round_ >= BURN_IN and round_ % THIN == THIN - 1:
            visited.append(Terms(binning, binary, terms, coefficients))
    return Terms.average(visited)


@dataclass(frozen=True)
class TermRewards:
    terms: Terms
    options: Options
    outcome: Outcome

    @classmethod
    def average(cls, chains: Sequence["TermRewards"]) -> "TermRewards":
        return cls(Terms.average([each.terms for each in chains]), chains[0].options, chains[0].outcome)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return self.options.utility(self.outcome.restored(self.terms.predict(inputs, self.options.vectors)))


@dataclass(frozen=True)
class TermModel:
    """One chain of the term search, as a reward model."""

    seed: int

    def fit(self, data: RewardData, rows: np.ndarray) -> TermRewards:
        """The bins come from the training rows, whichever `rows` it learns from, so that chains can be averaged."""
        cases, options, training = data.cases, data.options, data.cases.training()
        binning = Binning.fit(data.inputs[training], cases.treatment[training], options.vectors, len(options.arms))
        terms = chain(
            binning,
            binning.bins(data.inputs[rows], cases.treatment[rows]),
            data.outcome.label(cases.outcome[rows]),
            data.weight(data.estimates.modelled)[rows],
            binary=data.outcome.is_probability,
            options=len(options),
            seed=self.seed,
        )
        return TermRewards(terms, options, data.outcome)
