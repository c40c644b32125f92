"""The stack: the term search and the `MEMBERS`, weighted by their cross-fitted R-learner loss.

Doubly robust rewards are unbiased, but too noisy to train on. The stack's are a function of the features alone, so
they have no such noise, and they can also label rows that were never logged.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from pnn_dist.data.checks.dependence import means_by, numbered
from pnn_dist.data.options import OFF_GRID
from pnn_dist.rewards.models.base import Predictor, Residuals, RewardData, RewardModel, StackingData
from pnn_dist.rewards.models.constant import ConstantEffects
from pnn_dist.rewards.models.kernel import KernelEffects
from pnn_dist.rewards.models.linear import LinearEffects
from pnn_dist.rewards.models.ridge import directions
from pnn_dist.rewards.models.terms import TermRewards
from pnn_dist.rewards.relevance import relevance


class Weights(NamedTuple):
    prior: float
    """The weight that a model has until the data say otherwise."""
    tested: float
    """The heterogeneity test uses this fixed weight, as fitted weights would inflate its statistic."""


TERM_SEARCH = Weights(prior=0.8, tested=0.5)  # it is usually the best alone
MEMBERS: list[tuple[RewardModel, Weights]] = [
    (ConstantEffects(), Weights(prior=0, tested=0)),
    (LinearEffects(), Weights(prior=0.1, tested=0.25)),
    (KernelEffects(), Weights(prior=0.1, tested=0.25)),
]
# This is the prior standard deviation of a stacking weight.
# Under a weak signal, unpenalised weights would be mostly noise.
PRIOR_DEVIATION = 0.25
RELEVANCE_ROWS = {"fold": 3000, "final": 5000}  # enough to rank the inputs


@dataclass(frozen=True)
class StackedRewards:
    predictors: list[Predictor]
    """The term search comes first and also sets each row's mean utility. The `MEMBERS` follow."""
    weights: np.ndarray
    shift: np.ndarray
    """A correction of each option's average utility."""
    heterogeneity: float
    """In standard errors, the held-out evidence that the effects differ between cases."""

    @property
    def named_weights(self) -> dict[str, float]:
        return dict(zip(["TermModel", *(type(model).__name__ for model, _ in MEMBERS)], self.weights.tolist()))

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        predictions = [predictor.predict(inputs) for predictor in self.predictors]
        effects = np.tensordot(self.weights, predictions, 1) + self.shift
        return predictions[0].mean(1, keepdims=True) + effects - effects.mean(1, keepdims=True)


def _weigh(
    held_out: np.ndarray, prior: np.ndarray, data: Residuals, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weigh the (models, rows, options) held-out effects, and find a shift for any clear bias that is left.

    The weights w >= 0 minimise |residual - sum_m w_m explained_m|^2 / noise^2 + |w - prior|^2 / PRIOR_DEVIATION^2
    (the R-stacking of Nie and Wager, 2021, with a prior). The shift is shrunk towards 0 as by James and Stein.
    """
    root = np.sqrt(data.weight)
    design = np.column_stack([data.explained(effects) * root for effects in held_out])
    target = data.residual * root
    noise = target.std() or 1
    penalty = np.eye(len(prior)) / PRIOR_DEVIATION
    weights = nnls(np.vstack([design / noise, penalty]), np.r_[target / noise, prior / PRIOR_DEVIATION])[0]
    treatment = data.contrast @ basis * root[:, None]
    bias = np.linalg.lstsq(treatment, target - design @ weights, rcond=0.01)[0]
    chi_square = np.square(treatment @ bias / noise).sum()
    return weights, data.unit * basis @ bias * max(0, 1 - (3 + len(bias)) / (chi_square + 1e-12))


def _heterogeneity(
    effects: np.ndarray, fold: np.ndarray, data: Residuals, basis: np.ndarray, group: np.ndarray
) -> float:
    """The t statistic of the best linear predictor (Chernozhukov, Demirer, Duflo and Fernandez-Val, 2018).

    It is that of b in residual = contrast . (a + b (effects - their mean)), with errors clustered on `group`.
    """
    root, varying = np.sqrt(data.weight), effects - means_by(fold, effects)[fold]
    averages, both = data.contrast @ basis * root[:, None], np.column_stack([data.explained(varying), data.residual])
    explained, residual = (both * root[:, None] - averages @ np.linalg.lstsq(averages, both * root[:, None])[0]).T
    by_group = np.bincount(numbered(group), explained * residual)
    return float(by_group.sum() / (np.linalg.norm(by_group) or 1))


def _residuals(data: RewardData, by_terms: np.ndarray) -> Residuals:
    """The expected utility is four fifths the term search's and one fifth the outcome model's, which errs elsewhere."""
    cases, options, training = data.cases, data.options, data.cases.training()
    propensity = data.estimates.propensity / data.estimates.propensity.sum(1, keepdims=True)
    expected = (propensity * (0.8 * by_terms + 0.2 * options.utility(data.estimates.outcome))).sum(1)
    residual = options.utility(cases.outcome, options.vectors[cases.option]) - expected
    unit, weight = residual[training].std() or 1, data.weight(propensity)
    contrast = np.eye(len(options))[cases.option] - propensity
    return Residuals(contrast, residual / unit, weight / weight[training].mean(), unit)


def stack(
    data: RewardData, by_fold: Sequence[TermRewards], on_all: Sequence[TermRewards]
) -> tuple[StackedRewards, StackedRewards]:
    """Return a draft that never sees the validation rows, and the final stack, which does.

    `by_fold` has a term search of the training rows outside each fold, and `on_all` has several of every row.
    """
    inputs, fold = data.inputs, data.fold
    training, on_grid = data.cases.training(), data.cases.option != OFF_GRID
    prior, tested = np.array([TERM_SEARCH, *(weights for _, weights in MEMBERS)]).T
    held_out = np.zeros((len(prior), len(inputs), len(data.options)))
    for number, terms in enumerate(by_fold):
        held_out[0, fold == number] = terms.predict(inputs[fold == number])
    residuals, basis = _residuals(data, held_out[0]), directions(data.options)

    def members(terms: TermRewards, some: np.ndarray, rows: np.ndarray) -> list[Predictor]:
        seen = StackingData(**vars(data), residuals=residuals, relevance=relevance(some, terms.predict(some)))
        return [model.fit(seen, rows) for model, _ in MEMBERS]

    for number, terms in enumerate(by_fold):
        fitted = members(terms, inputs[training][: RELEVANCE_ROWS["fold"]], training & on_grid & (fold != number))
        held_out[1:, fold == number] = [member.predict(inputs[fold == number]) for member in fitted]
    held_out /= residuals.unit

    def stacked(chains: Sequence[TermRewards], rows: np.ndarray) -> StackedRewards:
        terms, mixture = TermRewards.average(chains), np.tensordot(tested, held_out[:, rows], 1)
        return StackedRewards(
            [terms, *members(terms, inputs[rows][: RELEVANCE_ROWS["final"]], rows)],
            *_weigh(held_out[:, rows], prior, residuals[rows], basis),
            _heterogeneity(mixture, fold[rows], residuals[rows], basis, data.cases.groups[rows, 0]),
        )

    return stacked(by_fold, training & on_grid), stacked(on_all, on_grid)
