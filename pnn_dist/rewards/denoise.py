"""Denoised rewards: doubly robust scores are unbiased, but too noisy to train on.

A sum of terms models the outcome. Three effect models are fitted to what it leaves, and all four are
weighted by their cross-fitted residual loss. The result is a function of the features alone, so it also
labels rows that were never logged.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from pnn_dist.data.dependence import means_by, numbered
from pnn_dist.data.options import OFF_GRID
from pnn_dist.data.problem import Cases, Problem
from pnn_dist.embed.tabular import Encoding
from pnn_dist.policy.choice import picked
from pnn_dist.rewards.effects import Residuals, Ridge, directions, effect_models
from pnn_dist.rewards.nuisance import Estimates
from pnn_dist.rewards.relevance import relevance
from pnn_dist.rewards.terms import Binning, Terms, chain

PRIOR = np.array([0.8, 0, 0.1, 0.1])  # of the weights of the terms and of the `effect_models`
PRIOR_DEVIATION = 0.25
TESTED = np.array([0.5, 0, 0.25, 0.25])  # fixed weights, as fitted ones would flatter the test of their mixture
MIXED_ROWS = 20_000


@dataclass(frozen=True)
class Evidence:
    """The rows that the denoising models see. The estimates come from models that saw only training rows."""

    problem: Problem
    cases: Cases
    inputs: np.ndarray
    estimates: Estimates
    binning: Binning

    @classmethod
    def of(cls, cases: Cases, estimates: Estimates, problem: Problem, encoding: Encoding) -> "Evidence":
        inputs = encoding.inputs(cases.codes)
        training = cases.training()
        options = problem.options
        binning = Binning.fit(inputs[training], cases.treatment[training], options.vectors, len(options.arms))
        return cls(problem, cases, inputs, estimates, binning)

    @property
    def fold(self) -> np.ndarray:
        return self.cases.slot % self.problem.spec.rewards.folds

    def weight(self, propensity: np.ndarray) -> np.ndarray:
        """Weights under which the options follow these propensities, where the logged option's true one is known.

        The ratio removes whatever drove the treatment outside the features, and is 1 if the propensities are right.
        """
        cases = self.cases
        unknown = np.isnan(cases.known) | (cases.option == OFF_GRID)
        return cases.weight * np.divide(
            picked(propensity, cases.option), cases.known, np.ones(len(cases)), where=~unknown
        )

    def terms(self, number: int, held_out: int | None = None) -> Terms:
        """One chain: on the training rows outside the fold `held_out`, or else on every row."""
        cases, outcome = self.cases, self.problem.outcome
        rows = np.ones(len(cases), bool) if held_out is None else cases.training() & (self.fold != held_out)
        bins = self.binning.bins(self.inputs[rows], cases.treatment[rows])
        label = outcome.scaled(cases.outcome[rows])
        seed = 1000 * self.problem.spec.seed + number
        return chain(
            self.binning,
            bins,
            label.clip(0, 1) if outcome.binary else label,
            self.weight(self.estimates.modelled)[rows],
            binary=outcome.binary,
            options=len(self.problem.options),
            seed=seed,
        )


def _utility(terms: Terms, inputs: np.ndarray, problem: Problem) -> np.ndarray:
    return problem.options.utility(problem.outcome.restored(terms.predict(inputs, problem.options.vectors)))


def _centred(rewards: np.ndarray) -> np.ndarray:
    return rewards - rewards.mean(1, keepdims=True)


@dataclass(frozen=True)
class Denoiser:
    problem: Problem
    terms: Terms
    effects: list[Ridge]
    unit: float
    """Of the effect models' predictions."""
    weights: np.ndarray
    shift: np.ndarray
    """A correction of each option's average."""
    heterogeneity: float
    """In standard errors, the held-out evidence that the effects differ between cases."""

    def rewards(self, inputs: np.ndarray) -> np.ndarray:
        """(rows, options) expected utility."""
        level = _utility(self.terms, inputs, self.problem)
        members = [level, *(self.unit * model.predict(inputs) for model in self.effects)]
        effects = sum(weight * member for weight, member in zip(self.weights, members)) + self.unit * self.shift
        return level.mean(1, keepdims=True) + _centred(effects)


def _stack(members: np.ndarray, data: Residuals, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Non-negative weights for (members, rows, options) held-out effects, and a shift for any clear bias left."""
    root = np.sqrt(data.weight)
    design = np.column_stack([data.explained(member) * root for member in members])
    target = data.residual * root
    noise = target.std() or 1
    weights = nnls(
        np.vstack([design / noise, np.eye(len(PRIOR)) / PRIOR_DEVIATION]),
        np.r_[target / noise, PRIOR / PRIOR_DEVIATION],
    )[0]
    treatment = data.contrast @ basis * root[:, None]
    bias = np.linalg.lstsq(treatment, target - design @ weights, rcond=0.01)[0]
    chi_square = np.square(treatment @ bias / noise).sum()
    return weights, basis @ bias * max(0, 1 - (3 + len(bias)) / (chi_square + 1e-12))


def _heterogeneity(
    effects: np.ndarray, fold: np.ndarray, data: Residuals, basis: np.ndarray, group: np.ndarray
) -> float:
    """The t statistic of the best linear predictor (Chernozhukov, Demirer, Duflo and Fernandez-Val, 2018).

    It is the slope of the residual on what held-out `effects` explain beyond each option's average effect.
    """
    root, varying = np.sqrt(data.weight), effects - means_by(fold, effects)[fold]
    averages, both = data.contrast @ basis * root[:, None], np.column_stack([data.explained(varying), data.residual])
    explained, residual = (both * root[:, None] - averages @ np.linalg.lstsq(averages, both * root[:, None])[0]).T
    by_group = np.bincount(numbered(group), explained * residual)
    return float(by_group.sum() / (np.linalg.norm(by_group) or 1))


def blend(evidence: Evidence, by_fold: Sequence[Terms], on_all: Sequence[Terms]) -> tuple[Denoiser, Denoiser]:
    """The draft denoiser, which never sees the validation rows, and the final one, which does."""
    problem = evidence.problem
    cases = evidence.cases
    inputs = evidence.inputs
    fold = evidence.fold
    options, training, on_grid = problem.options, cases.training(), cases.option != OFF_GRID
    held_out = np.zeros((len(PRIOR), len(cases), len(options)))
    for number, terms in enumerate(by_fold):
        held_out[0, fold == number] = _utility(terms, inputs[fold == number], problem)
    propensity = evidence.estimates.propensity / evidence.estimates.propensity.sum(1, keepdims=True)
    expected = (propensity * (0.8 * held_out[0] + 0.2 * options.utility(evidence.estimates.outcome))).sum(1)
    residual = options.utility(cases.outcome, options.vectors[cases.option]) - expected
    unit, weight = residual[training].std() or 1, evidence.weight(propensity)
    data = Residuals(
        inputs,
        np.eye(len(options))[cases.option] - propensity,
        residual / unit,
        weight / weight[training].mean(),
    )
    held_out[0] /= unit
    for number, terms in enumerate(by_fold):
        some = inputs[training][:3000]
        gains = relevance(some, _utility(terms, some, problem))
        for member, model in enumerate(effect_models(data[training & on_grid & (fold != number)], gains, options), 1):
            held_out[member, fold == number] = model.predict(inputs[fold == number])

    def denoiser(chains: Sequence[Terms], rows: np.ndarray) -> Denoiser:
        terms, some = Terms.average(chains), inputs[rows][:5000]
        effects = effect_models(data[rows], relevance(some, _utility(terms, some, problem)), options)
        basis, mixture = directions(options), np.tensordot(TESTED, held_out[:, rows], 1)
        evident = _heterogeneity(mixture, fold[rows], data[rows], basis, cases.groups[rows, 0])
        return Denoiser(problem, terms, effects, unit, *_stack(held_out[:, rows], data[rows], basis), evident)

    return denoiser(by_fold, training & on_grid), denoiser(on_all, on_grid)


def mixed(cases: Cases, problem: Problem, encoding: Encoding) -> Cases:
    """New rows near the real ones: each is a real row with some features of another.

    A row keeps the columns that its eligibility depends on, so that its eligibility stays true.
    """
    rng = np.random.default_rng(problem.spec.seed)
    kept = {problem.table.column(condition.column).name for condition in problem.spec.control.eligible}
    parents, partners = rng.integers(len(cases), size=(2, MIXED_ROWS))
    swapped = rng.random((MIXED_ROWS, cases.codes.shape[1])) < rng.uniform(0.1, 0.5, (MIXED_ROWS, 1))
    swapped &= [feature.column not in kept for feature in encoding.features]
    return replace(
        cases[parents], row=np.arange(MIXED_ROWS), codes=np.where(swapped, cases.codes[partners], cases.codes[parents])
    )
