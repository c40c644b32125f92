import numpy as np
import pytest

from pnn_dist.policy.candidates import waves
from pnn_dist.spec import Search


def searched(in_time=lambda _: True, **settings):
    """Every trial, where the best learning rate is 1e-3 and the best depth 3."""
    search, trials = Search(space={"learning_rate": (1e-5, 1)}, **settings), []

    def value(number):
        plan = trials[number].plan
        return plan.depth - abs(np.log(plan.members[0].learning_rate / 1e-3))

    for wave in waves(search, 0, value, in_time):
        trials += wave
    return trials, [value(trial.number) for trial in trials if trial.rung == 0]


@pytest.mark.parametrize("sampler", ["random", "optuna"])
def test_a_third_of_the_trials_go_on_with_three_times_the_steps(sampler):
    trials, values = searched(trials=12, sampler=sampler)
    assert [trial.number for trial in trials] == [*range(12), *sorted(np.argsort(values)[-4:])]
    assert [trial.plan.steps for trial in trials] == [150] * 12 + [450] * 4
    assert searched(trials=12, sampler=sampler)[0] == trials


def test_optuna_learns_from_earlier_generations():
    late = {sampler: np.mean(searched(trials=48, sampler=sampler)[1][24:]) for sampler in ("random", "optuna")}
    assert late["optuna"] > late["random"] + 1


@pytest.mark.parametrize("sampler", ["random", "optuna"])
def test_a_time_budget_ends_the_first_rung(sampler):
    assert len(searched(lambda number: number < 11, seconds=1, sampler=sampler)[1]) == 11
    assert len(searched(lambda _: False, seconds=1, sampler=sampler)[1]) == 1
    assert len(searched(seconds=1, trials=3, sampler=sampler)[1]) == 3
