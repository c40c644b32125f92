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


@dataclass(frozen=True)
class Lesson:
    ramps: Ramps
    train: Exercises
    check: Exercises | None
    """Validation rows, for stopping early."""
    prices: Prices
    """In units of utility."""


def penalised(rewards: np.ndarray, rows: Rewarded, problem: Problem) -> np.ndarray:
    """Less the penalty on changes. The network does not see what a row got, so it pays the expected penalty."""
    return rewards - problem.spec.control.change_penalty * (1 - rows.support)


def prepare(rows: Rewarded, mixed: Rewarded, problem: Problem, encoding: Encoding, *, final: bool) -> Lesson:
    """The search's lesson, or with `final` the one from training and validation rows alike."""
    spec = problem.spec
    taught = rows if final else rows[rows.training()]

    def rewards_of(some: Rewarded, *, denoised: bool = final) -> np.ndarray:
        return penalised(some.denoised if denoised else some.draft, some, problem)

    prices = calibrate(rewards_of(taught), taught, Limits.of(spec.control, problem.options))

    def net(some: Rewarded, rewards: np.ndarray) -> np.ndarray:
        rewards = adjusted(rewards, np.ones_like(some.allowed), some.support, prices)
        return rewards - np.average(rewards, axis=1, weights=some.allowed, keepdims=True)

    inputs = encoding.inputs(np.vstack([taught.codes, mixed.codes]))
    rewards = np.vstack([net(some, rewards_of(some)) for some in (taught, mixed)])
    allowed = np.vstack([taught.allowed, mixed.allowed])
    weight = np.r_[taught.weight, mixed.weight]
    if spec.rewards.denoise:
        thinned = slice(None, None, 1 + len(inputs) // RAMP_ROWS)
        ramps = Ramps.fit(inputs[thinned], relevance(inputs[thinned], rewards[thinned]))
    else:
        ramps = Ramps.plain(inputs)
    # Equation 4 takes the rewards as they are, and subtracting a row's mean does not change its gradient.
    scale = 1 if spec.search.objective == "paper" else np.abs(rewards[allowed]).mean() or 1
    train = Exercises(
        ramps(inputs), (rewards / scale).astype(np.float32), allowed, (weight / weight.mean()).astype(np.float32)
    )
    if final:
        return Lesson(ramps, train, None, prices)
    held = rows[~rows.training()]
    check = Exercises(
        ramps(encoding.inputs(held.codes)), net(held, rewards_of(held, denoised=True)), held.allowed, held.weight
    )
    return Lesson(ramps, train, check, prices)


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
