"""Denoised rewards: doubly robust scores are unbiased, but too noisy to train on.

A sum of terms models the outcome. Three effect models are fitted to what it leaves, and all four are
weighted by their cross-fitted residual loss. The result is a function of the features alone, so it also
labels rows that were never logged.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from pnn_dist.data.options import OFF_GRID
from pnn_dist.data.problem import Cases, Problem
from pnn_dist.embed.tabular import Encoding
from pnn_dist.rewards.effects import Residuals, Ridge, directions, effect_models
from pnn_dist.rewards.nuisance import Estimates
from pnn_dist.rewards.relevance import relevance
from pnn_dist.rewards.terms import Binning, Terms, chain

PRIOR = np.array([0.8, 0, 0.1, 0.1])  # of the weights of the terms and of the `effect_models`
PRIOR_DEVIATION = 0.25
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
            cases.weight[rows],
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
    unit = residual[training].std() or 1
    data = Residuals(
        inputs,
        np.eye(len(options))[cases.option] - propensity,
        residual / unit,
        cases.weight / cases.weight[training].mean(),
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
        return Denoiser(problem, terms, effects, unit, *_stack(held_out[:, rows], data[rows], directions(options)))

    return denoiser(by_fold, training & on_grid), denoiser(on_all, on_grid)


def mixed(cases: Cases, seed: int) -> Cases:
    """New rows near the real ones: each is a real row with some features of another."""
    rng = np.random.default_rng(seed)
    parents, partners = rng.integers(len(cases), size=(2, MIXED_ROWS))
    swapped = rng.random((MIXED_ROWS, cases.codes.shape[1])) < rng.uniform(0.1, 0.5, (MIXED_ROWS, 1))
    return replace(
        cases[parents], row=np.arange(MIXED_ROWS), codes=np.where(swapped, cases.codes[partners], cases.codes[parents])
    )
