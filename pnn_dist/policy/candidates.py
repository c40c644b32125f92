"""The settings that a search tries, and the order in which its successive halving tries them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count, takewhile
from typing import Any

import numpy as np

from pnn_dist.policy.plan import Member, Plan
from pnn_dist.spec import Search, Settings

TRIALS = 6  # by default. The network only has to copy a smooth function, so few settings fail.
SURVIVING = 3  # one trial in this many goes on to the second rung, with this many times the steps
SHAPE, RATES = ("depth", "width", "batch_size", "dropout"), ("learning_rate", "weight_decay")


class Trial(Settings):
    number: int
    rung: int
    plan: Plan
    started: float = 0
    """The seconds into the search at which it began."""


def _plan(shape: dict[str, Any], centre: np.ndarray | float, search: Search, rng: np.random.Generator) -> Plan:
    """A stack whose `RATES` lie about the logarithms `centre`."""
    ranges = np.log([getattr(search.space, name) for name in RATES])
    neighbours = (centre + rng.uniform(-1, 1, (search.stack, 2)) * [0.5, 1.5]).clip(ranges.min(1), ranges.max(1))
    members = [Member(**dict(zip(RATES, rates)), seed=rng.integers(2**31)) for rates in np.exp(neighbours)]
    return Plan(**shape, members=members, steps=search.steps, soft=search.objective == "soft", seed=rng.integers(2**31))


def candidate(number: int, search: Search, seed: int) -> Plan:
    """A random trial depends only on its number, so a longer search starts with the trials of a shorter one."""
    rng, space = np.random.default_rng([seed, number]), search.space
    shape = {name: rng.choice(getattr(space, name)).item() for name in SHAPE}
    return _plan(shape, rng.uniform(*np.log([getattr(space, name) for name in RATES]).T), search, rng)


def _optuna(search: Search, seed: int, value: Callable[[int], float]) -> Iterator[list[Plan]]:
    """Propose each generation after reporting the last one in trial order, so that timing has no effect."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))

    def plan(asked: optuna.Trial) -> Plan:
        shape = {name: asked.suggest_categorical(name, sorted({*getattr(search.space, name)})) for name in SHAPE}
        rates = [asked.suggest_float(name, *sorted(getattr(search.space, name)), log=True) for name in RATES]
        return _plan(shape, np.log(rates), search, np.random.default_rng([seed, asked.number]))

    while True:
        generation = [study.ask() for _ in range(search.generation)]
        yield list(map(plan, generation))
        for asked in generation:
            study.tell(asked, value(asked.number))


def most_trials(search: Search) -> int | None:
    return search.trials or (None if search.seconds else TRIALS)


def waves(
    search: Search, seed: int, value: Callable[[int], float], in_time: Callable[[int], bool]
) -> Iterator[Iterable[Trial]]:
    """Trials that can run side by side. A wave must be finished before the next is asked for.

    `value` is of a finished trial of the first rung, and `in_time` says whether one may still start.
    """
    plans: list[Plan] = []

    def may_start(_: object = None) -> bool:
        return len(plans) != most_trials(search) and (not plans or in_time(len(plans)))

    def first_rung(proposed: Iterable[Plan]) -> Iterator[Trial]:
        for plan in takewhile(may_start, proposed):
            plans.append(plan)
            short = plan.model_copy(update={"steps": max(1, plan.steps // SURVIVING)})
            yield Trial(number=len(plans) - 1, rung=0, plan=short)

    at_random = [(candidate(number, search, seed) for number in count())]
    for generation in _optuna(search, seed, value) if search.sampler == "optuna" else at_random:
        yield first_rung(generation)
        if not may_start():
            break
    best = survivors({number: value(number) for number in range(len(plans))})
    yield [Trial(number=number, rung=1, plan=plans[number]) for number in best]  # afresh, under a longer schedule


def survivors(values: Mapping[int, float]) -> list[int]:
    """Of a finished rung. Ties go to the earlier trial, so the order in which they reported is immaterial."""
    return sorted(sorted(values, key=lambda number: (-values[number], number))[: math.ceil(len(values) / SURVIVING)])


def for_refit(winner: Plan, members: int, seed: int) -> Plan:
    """The settings of the winner's one member, under new seeds."""
    first, *seeds = np.random.default_rng(seed).integers(2**31, size=members + 1).tolist()
    return winner.model_copy(
        update={"members": [winner.members[0].model_copy(update={"seed": each}) for each in seeds], "seed": first}
    )
