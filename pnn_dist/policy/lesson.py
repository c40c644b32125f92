"""What the networks are trained on, and how a policy is judged on validation rows."""

from dataclasses import dataclass

import numpy as np

from pnn_dist.data.problem import Problem
from pnn_dist.embed.tabular import Encoding
from pnn_dist.policy.choice import Prices, adjusted, picked
from pnn_dist.policy.limits import Infeasible, Limits, calibrate
from pnn_dist.policy.network import Ramps
from pnn_dist.rewards.relevance import relevance
from pnn_dist.rewards.table import Rewarded

RAMP_ROWS = 20_000


@dataclass(frozen=True)
class Exercises:
    x: np.ndarray  # the ramps' output
    rewards: np.ndarray  # (rows, options), net of penalties and shadow prices
    allowed: np.ndarray
    weight: np.ndarray


def penalised(rewards: np.ndarray, rows: Rewarded, problem: Problem) -> np.ndarray:
    """Less the penalty on changes. The network does not see what a row got, so it pays the expected penalty."""
    return rewards - problem.spec.control.change_penalty * (1 - rows.support)


def _net(rewards: np.ndarray, rows: Rewarded, problem: Problem, prices: Prices) -> np.ndarray:
    """Subtracting a row's mean does not change the gradient of equation 4."""
    rewards = adjusted(penalised(rewards, rows, problem), np.ones_like(rows.allowed), rows.support, prices)
    return rewards - np.average(rewards, axis=1, weights=rows.allowed, keepdims=True)


@dataclass(frozen=True)
class Marking:
    """Makes exercises of any rows, on the terms that a sample has set."""

    problem: Problem
    encoding: Encoding
    ramps: Ramps
    prices: Prices
    """In units of utility."""
    reward_unit: float
    weight_unit: float

    def __call__(self, rows: Rewarded, rewards: np.ndarray) -> Exercises:
        return Exercises(
            self.ramps(self.encoding.inputs(rows.codes)),
            (_net(rewards, rows, self.problem, self.prices) / self.reward_unit).astype(np.float32),
            rows.allowed,
            (rows.weight / self.weight_unit).astype(np.float32),
        )


@dataclass(frozen=True)
class Lesson:
    marking: Marking
    train: Exercises
    check: Exercises | None
    """Validation rows, for stopping early."""


def prepare(rows: Rewarded, mixed: Rewarded, problem: Problem, encoding: Encoding, *, final: bool) -> Lesson:
    """The search's lesson, or with `final` the one from training and validation rows alike."""
    spec, real, held = problem.spec, rows if final else rows[rows.training()], rows[~rows.training()]
    taught = Rewarded.stacked([real, mixed])
    targets = taught.denoised if final else taught.draft
    prices = calibrate(penalised(targets[: len(real)], real, problem), real, Limits.of(spec.control, problem.options))
    inputs, rewards = encoding.inputs(taught.codes), _net(targets, taught, problem, prices)
    if spec.rewards.denoise:
        thinned = slice(None, None, 1 + len(inputs) // RAMP_ROWS)
        ramps = Ramps.fit(inputs[thinned], relevance(inputs[thinned], rewards[thinned]))
    else:
        ramps = Ramps.plain(inputs)
    unit = 1 if spec.search.objective == "paper" else np.abs(rewards[taught.allowed]).mean() or 1
    marking = Marking(problem, encoding, ramps, prices, unit, taught.weight.mean())
    return Lesson(marking, marking(taught, targets), None if final else marking(held, held.denoised))


def value(scores: np.ndarray, rows: Rewarded, problem: Problem) -> float:
    """The mean reward of the masked argmax, priced to meet the limits on these rows; -inf if it cannot be."""
    try:
        prices = calibrate(scores, rows, Limits.of(problem.spec.control, problem.options))
    except Infeasible:
        return -np.inf
    option = adjusted(scores, rows.allowed, rows.support, prices).argmax(1)
    return float(np.average(picked(penalised(rows.denoised, rows, problem), option), weights=rows.weight))


def single_option_ranks(rows: Rewarded, problem: Problem) -> np.ndarray:
    """Scores that give everyone the best single option that the limits admit, or where it is masked the next."""
    limits, count = Limits.of(problem.spec.control, problem.options), len(problem.options)
    fallback = np.average(rows.denoised, axis=0, weights=rows.weight).argsort().argsort()
    merits = []
    for first in np.eye(count):
        option = np.where(rows.allowed, fallback + count * first, -1).argmax(1)
        admitted = not (limits.excess(option, rows.weight) > 0)[~limits.is_target].any()
        mostly_given = first[option].mean() >= 0.5
        merits.append((admitted, mostly_given, np.average(picked(rows.denoised, option), weights=rows.weight)))
    return (fallback + count * np.eye(count)[merits.index(max(merits))]).astype(float)


def is_free_choice(ranks: np.ndarray, rows: Rewarded, problem: Problem) -> bool:
    """Whether the option that `ranks` puts first is the best of all, so that only varying effects call for a network.

    Limits call for one too, if they rule that option out. Fine-tuning needs one to start from.
    """
    spec = problem.spec
    if spec.control.allocation or spec.control.max_changed is not None or spec.control.change_penalty:
        return False
    return (
        not spec.finetune.layers and ranks.argmax() == np.average(rows.denoised, axis=0, weights=rows.weight).argmax()
    )


def unexplored(rows: Rewarded, problem: Problem) -> dict[str, dict[str, float]]:
    """For each masked arm that the reward model favours: for which share of rows, and by how much on average.

    A masked dose may lie far outside a case's range, such as the price of wine for gum, so doses get no such guess.
    """
    if problem.options.doses:
        return {}
    best = np.where(rows.allowed, rows.denoised, -np.inf).max(1, keepdims=True)
    gains = np.where(rows.eligible & ~rows.allowed, rows.denoised - best, 0)
    favoured = rows.weight[:, None] * ((gains > 0) & (gains == gains.max(1, keepdims=True)))
    return {
        label: {"share": weight.sum() / rows.weight.sum(), "gain": np.average(gain, weights=weight)}
        for label, weight, gain in zip(problem.options.labels, favoured.T, gains.T)
        if weight.any()
    }
