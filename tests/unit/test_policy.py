from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.optimize import linprog

from pnn_dist.data.arrays import picked
from pnn_dist.policy import candidates
from pnn_dist.policy.choice import adjusted
from pnn_dist.policy.limits import Infeasible, Limits, assign, calibrate, shadow_prices
from pnn_dist.policy.network import PiecewiseLinearEncoding, forward, layers
from pnn_dist.policy.plan import Member, Plan
from pnn_dist.policy.rationing import ration
from pnn_dist.policy.training import Adam, objective, train
from pnn_dist.policy.training_set import TrainingArrays, TrainingSet
from tests.support import regret

MEMBERS = [
    Member(learning_rate=rate, weight_decay=rate / 100, seed=seed) for seed, rate in enumerate((0.003, 0.01, 0.03))
]


def training_set_with_a_favourite():
    """Option 0 is far the best on average, and option 1 for a sixth of the rows."""
    x = np.random.default_rng(0).normal(size=(3000, 3)).astype(np.float32)
    rewards = np.column_stack([0 * x[:, 0], x[:, 0] - 1, x[:, 1] - 9])
    arrays = TrainingArrays(x, rewards, np.ones(rewards.shape, bool), np.ones(len(x), np.float32))
    return TrainingSet(SimpleNamespace(input_layer=PiecewiseLinearEncoding.plain(x)), arrays, arrays)


def test_the_soft_objective_does_not_collapse_to_the_favourite():
    training_set = training_set_with_a_favourite()
    network = train(
        training_set, Plan(depth=2, width=16, batch_size=64, dropout=0, members=MEMBERS[1:], steps=400)
    ).network
    assert regret(network.logits(training_set.train.x).argmax(1), training_set.train.rewards) < 0.02


def test_a_stacked_member_equals_the_same_network_trained_alone():
    training_set = training_set_with_a_favourite()
    shape = {"depth": 2, "width": 8, "batch_size": 32, "dropout": 0.1, "steps": 60}
    together = train(training_set, Plan(members=MEMBERS, **shape))
    for at, member in enumerate(MEMBERS):
        alone = train(training_set, Plan(members=[member], **shape))
        np.testing.assert_allclose(together.network.parameters[at], alone.network.parameters[0], atol=1e-4)
        assert together.steps[at] == alone.steps[0]


def test_adam_is_torchs():
    torch.manual_seed(0)
    ours, theirs = torch.ones(1, 5), torch.ones(1, 5, requires_grad=True)
    optimiser, reference = Adam(ours, MEMBERS[2:]), torch.optim.Adam([theirs], 0.03, weight_decay=3e-4)
    for gradient in torch.randn(20, 1, 5):
        theirs.grad = gradient.clone()
        reference.step()
        optimiser.step(gradient, 1)
    torch.testing.assert_close(ours, theirs.detach())


def test_without_softness_the_objective_is_equation_4():
    logits, rewards = torch.randn(2, 7, 3)
    torch.testing.assert_close(objective(logits, rewards, 0), -(logits.softmax(1) * rewards).sum(1))


def test_numpy_and_torch_give_the_same_logits():
    parameters, x = torch.randn(2, 4 * 5 + 6 * 2), torch.randn(9, 3)
    expected = forward(layers(parameters, (3, 5, 2)), x)
    np.testing.assert_allclose(forward(layers(parameters.numpy(), (3, 5, 2)), x.numpy()), expected, atol=1e-5)


def test_survivors_do_not_depend_on_the_order_of_reports():
    assert {tuple(candidates.survivors(dict(order))) for order in permutations(enumerate([1, 3, 3, 3]))} == {(1, 2)}


def random_program(seed, rows=600, options=4):
    rng = np.random.default_rng(seed)
    scores = np.where(
        rng.random((rows, options)) < [0, 0.1, 0.1, 0.1], -np.inf, rng.normal(np.arange(options), 1, (rows, options))
    )
    usage = np.vstack([np.r_[0, rng.uniform(1, 5, options - 1)], np.eye(options)[-1]])
    limits = Limits(["budget", "capacity"], usage, np.array([1.2, 0.2]), np.zeros(2, bool), np.array([100, 0]))
    optimum = linprog(
        -np.nan_to_num(scores, neginf=-1e6).ravel(),
        A_ub=np.tile(usage, rows),
        b_ub=rows * limits.bound,
        A_eq=sparse.kron(sparse.eye(rows), np.ones((1, options))),
        b_eq=np.ones(rows),
    )
    return scores, limits, -optimum.fun / rows


@pytest.mark.parametrize("seed", range(4))
def test_prices_and_exact_assignments_reach_the_linear_programs_optimum(seed):
    scores, limits, optimum = random_program(seed)
    weight = np.ones(len(scores))
    for option, slack in (
        ((scores - shadow_prices(scores, weight, limits)).argmax(1), 0.015),
        (assign(scores, limits), 0.001),
    ):
        assert (limits.used(option, weight) <= limits.bound + 1e-9).all()
        assert optimum - slack <= picked(scores, option).mean() <= optimum + 1e-9


def test_an_allocation_is_reached_from_either_side():
    scores = np.random.default_rng(0).normal([0, 3, 1], 1, (2000, 3))
    limits = Limits(["a", "b"], np.eye(3)[:2], np.array([0.5, 0.1]), np.ones(2, bool), np.zeros(2))
    option = (scores - shadow_prices(scores, np.ones(2000), limits)).argmax(1)
    np.testing.assert_allclose(np.bincount(option) / 2000, [0.5, 0.1, 0.4], atol=0.005)
    assert np.bincount(assign(scores, limits)).tolist() == [1000, 200, 800]


def test_tied_rows_never_break_a_capacity():
    scores = np.tile([0.0, 1], (100, 1))
    limits = Limits(["c"], np.eye(2)[1:], np.array([0.3]), np.zeros(1, bool), np.zeros(1))
    assert (scores - shadow_prices(scores, np.ones(100), limits)).argmax(1).sum() <= 30
    assert assign(np.tile(scores, (80, 1)), limits).sum() == 2400


def test_the_cap_on_changes_is_met_or_refused():
    rng = np.random.default_rng(0)
    chance = rng.beta(0.3, 0.3, 2000)
    support, scores = np.column_stack([1 - chance, chance]), rng.normal(size=(2000, 2))
    rows = SimpleNamespace(allowed=support > 0, support=support, weight=np.ones(2000), option=rng.binomial(1, chance))
    nothing = [], np.zeros((0, 2)), np.zeros(0), np.zeros(0, bool), np.zeros(0)
    prices = calibrate(scores, rows, Limits(*nothing, max_changed=0.25))
    assert 0.24 < (adjusted(scores, rows.allowed, support, prices).argmax(1) != rows.option).mean() <= 0.25
    with pytest.raises(Infeasible, match="max_changed"):
        calibrate(scores, rows, Limits(*nothing, max_changed=0.02))


def rationed(scores, limits, pieces=7):
    parts = np.array_split(scores, pieces)
    rationing = ration(lambda: parts, limits)
    starts = np.cumsum([0, *map(len, parts)])
    return np.concatenate([rationing.options(part, start) for part, start in zip(parts, starts)]), rationing


@pytest.mark.parametrize("seed", range(4))
def test_a_rationed_file_keeps_to_its_limits_at_nearly_the_optimum(seed):
    scores, limits, optimum = random_program(seed)
    option, rationing = rationed(scores, limits)
    spent, share = limits.used(option, np.ones(len(option)))
    assert spent <= 1.2 and share <= 0.2 + 2.4 * np.sqrt(0.2 * 0.8 / len(option))
    assert picked(scores, option).mean() > optimum - 0.03
    assert rationing.usage[0].used == pytest.approx(spent * len(option))
    np.testing.assert_array_equal(option, rationed(scores, limits, pieces=1)[0])


@pytest.mark.parametrize(("rows", "mailed"), [(200, 200), (1000, 300), (5000, 1500), (520_000, 156_000)])
def test_a_budget_covers_its_cases_and_is_shared_out_among_rows_that_tie(rows, mailed):
    limits = Limits(["budget"], np.array([[0.0, 1]]), np.array([0.3]), np.zeros(1, bool), np.array([1000]))
    assert 0.98 * mailed <= rationed(np.tile([0.0, 1], (rows, 1)), limits)[0].sum() <= mailed


def test_rows_that_can_only_overspend_are_refused():
    limits = Limits(["budget"], np.array([[0.0, 1]]), np.array([0.3]), np.zeros(1, bool), np.array([10]))
    with pytest.raises(Infeasible, match="keep to the budget"):
        rationed(np.tile([-np.inf, 1], (50, 1)), limits)
