import numpy as np
import pytest
from scipy.special import expit

from pnn_dist import InputError
from pnn_dist.rules.decision import check_correlation, expected_losses, joint, threshold_loss
from pnn_dist.rules.families import ChanceTree, Logistic
from pnn_dist.rules.sweep import RuleComparison
from pnn_dist.spec import Rules

RNG = np.random.default_rng(0)
UNTREATED, TREATED = RNG.uniform(0.3, 0.7, (2, 50))


def test_joint_probabilities_have_the_margins_and_the_correlation():
    theta = joint(UNTREATED, TREATED, 0.3)
    np.testing.assert_allclose(
        [theta[:, 1].sum(0), theta[1].sum(0), theta.sum((0, 1))], [UNTREATED, TREATED, np.ones(50)]
    )
    phi = (theta[1, 1] * theta[0, 0] - theta[1, 0] * theta[0, 1]) / np.sqrt(theta.sum(0).prod(0) * theta.sum(1).prod(0))
    np.testing.assert_allclose(phi, 0.3)


def test_an_impossible_correlation_is_refused_with_the_range():
    check_correlation(0.24, np.array([0.2]), np.array([0.8]))
    with pytest.raises(InputError, match=r"and 0\.2[45]"):
        check_correlation(0.26, np.array([0.2]), np.array([0.8]))


def test_the_plain_loss_treats_where_the_effect_exceeds_the_threshold():
    losses = expected_losses(threshold_loss(0.1), joint(UNTREATED, TREATED, -0.2))
    np.testing.assert_allclose(losses, [1 - UNTREATED, 1.1 - TREATED])


def test_a_loss_table_is_indexed_by_treatment_and_both_outcomes():
    harm = np.zeros((2, 2, 2))
    harm[1, 0, 1] = 1
    np.testing.assert_allclose(expected_losses(harm, joint(UNTREATED, TREATED))[1], (1 - TREATED) * UNTREATED)


def test_both_families_recover_soft_labels_of_their_own_kind():
    x = RNG.integers(-3, 4, (800, 3)).astype(float)
    logistic = Logistic.fit(x, expit(x @ [1, -2, 0] + 0.5))
    np.testing.assert_allclose([*logistic.weights, logistic.intercept], [1, -2, 0, 0.5], atol=0.01)
    labels = np.where(x[:, 0] > 0, np.where(x[:, 1] > 1, 0.9, 0.6), 0.2)  # the second split changes no decision
    np.testing.assert_allclose(ChanceTree.fit(x, np.zeros(3, bool), labels, 2, 5).predict(x), labels)


def test_the_posterior_probability_and_the_credible_intervals():
    x = RNG.integers(2, size=(400, 2)).astype(float)
    effect = 0.2 * x[:, :1] + np.linspace(-0.1, 0.1, 1001)
    draws = np.array([0 * effect + 0.5, effect + 0.5])
    comparison = RuleComparison(x, np.zeros(2, bool), x, *RNG.integers(2, size=(2, 400)), draws, Rules())
    rule = comparison.simplify(threshold_loss(0.05))
    np.testing.assert_allclose(rule.chance, np.where(x[:, 0], 1, 0.25), atol=0.002)
    assert all((rule.treats[name] == x[:, 0]).all() for name in ("optimal", "tree", "logistic"))
    share, worth = x[:, 0].mean(), comparison.worth(rule.treats["tree"], threshold_loss(0.05))
    assert [worth["outcome"], worth["loss"], worth["outcome_high"]] == pytest.approx(
        [0.5 + 0.2 * share, 0.5 - 0.15 * share, 0.5 + 0.295 * share]
    )
