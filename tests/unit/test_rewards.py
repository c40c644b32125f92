import numpy as np
import pytest

from pnn_dist.data import doses
from pnn_dist.data.split import Part
from pnn_dist.policy.choice import allowed_options
from pnn_dist.rewards.denoise import Evidence, blend
from pnn_dist.rewards.nuisance import SUPPORT, CrossFit, doubly_robust, raw_rewards
from pnn_dist.rewards.support import Support
from pnn_dist.rewards.terms import Binning, chain
from tests.support import arms_log, doses_log, prepared, regret


def cross_fitted(log, **settings):
    problem, encoding, cases = prepared(log, test_fraction=0, **settings)
    cross_fit = CrossFit(problem, encoding, Part.TRAIN)
    return (
        problem,
        encoding,
        cases,
        cross_fit.estimate({job: cross_fit.fit(job, cases) for job in cross_fit.jobs()}, cases),
    )


@pytest.mark.parametrize("rewards", [{}, {"learner": "forest"}, {"per_arm": True, "method": "direct"}])
@pytest.mark.parametrize("binary", [False, True])
def test_rewards_remove_the_confounding(rewards, binary):
    log, truth = arms_log(4000, arms=3, binary=binary, confounding=1.5)
    problem, _, cases, estimates = cross_fitted(log, rewards=rewards)
    naive = np.abs(log.groupby("arm").y.mean() - truth.mean(0)).max()
    assert np.abs(raw_rewards(estimates, cases, problem).mean(0) - truth.mean(0)).max() < naive / 4


def test_with_known_propensities_the_rewards_are_equation_1():
    log, _ = arms_log(500, confounding=0)
    problem, _, cases, estimates = cross_fitted(log, propensity={"1": 0.45})
    got = np.eye(2)[log.arm]
    expected = estimates.outcome + got / [0.55, 0.45] * (log.y.to_numpy()[:, None] - estimates.outcome)
    np.testing.assert_allclose(doubly_robust(estimates, cases, problem), expected)


@pytest.mark.parametrize("on_grid", [True, False])
def test_dose_rewards_target_the_dose_that_is_served(on_grid):
    log, truth = doses_log({"mg": [0, 5, 10]}, 8000, on_grid=on_grid)
    problem, _, cases, estimates = cross_fitted(log, treatment=[], dose={"mg": [0, 5, 10]})
    np.testing.assert_allclose(doubly_robust(estimates, cases, problem).mean(0), truth.mean(0), atol=0.06)


@pytest.mark.parametrize("grids", [{"mg": [0, 1, 7, 10]}, {"mg": [0, 5, 10], "hours": [1, 2]}])
def test_off_the_grid_a_parabola_is_followed_and_the_weights_lean_towards_the_served_dose(grids):
    problem, _, cases = prepared(doses_log(grids, 6000)[0], treatment=[], dose=grids)
    options, cases = problem.options, cases[cases.part == Part.TRAIN]
    treatment = cases.treatment

    def curve(dose):
        return (dose[:, 0] - 3) ** 2 * (dose[:, 1:].sum(1) + 1)

    np.testing.assert_allclose(doses.interpolated(options, curve(options.vectors), treatment), curve(treatment))
    weights = doses.weights(options, treatment, cases.option, np.array(problem.tilts[Part.TRAIN]))
    for at in (0, 1, len(options) - 1):
        its, offsets = weights[cases.option == at], treatment[cases.option == at] - options.vectors[at]
        assert its.mean() == pytest.approx(1)
        assert (np.abs(its @ offsets / len(its)) < 0.5 * np.abs(offsets.mean(0))).all()


def test_doses_that_drift_away_from_the_grid_keep_their_weight():
    log = doses_log({"mg": [2, 3]}, 1000)[0].assign(day=range(1000))
    log["mg"] = 2 + log.day % 2 + np.where(log.day < 600, 0.3, 0.45)
    problem, _, cases = prepared(log, treatment=[], dose={"mg": [2, 3]}, time="day")
    for part, tilts in problem.model_validate_json(problem.model_dump_json()).tilts.items():
        its = cases[cases.part == part]
        weights = doses.weights(problem.options, its.treatment, its.option, np.array(tilts))
        assert weights.min() >= 0 and weights.mean() == pytest.approx(1)


def test_no_row_is_predicted_from_its_own_outcome():
    log, _ = arms_log(600, binary=True)
    *_, before = cross_fitted(log)
    *_, after = cross_fitted(log.assign(y=log.y.mask(log.index == 0, 1 - log.y)))
    np.testing.assert_array_equal(before.outcome[0], after.outcome[0])
    assert not np.array_equal(before.outcome, after.outcome)


@pytest.mark.parametrize(("rows", "arms"), [(1000, 2), (3000, 4)])
def test_an_option_is_masked_behind_a_rule_and_nowhere_else(rows, arms):
    log, _ = arms_log(rows, arms=arms)
    problem, encoding, cases = prepared(log.assign(arm=log.arm.mask((log.b > 70) & (log.arm == 1), 0)))
    inputs, model = encoding.inputs(cases.codes), CrossFit(problem, encoding, Part.TRAIN).fit(SUPPORT, cases)
    support = Support.fit(model, inputs[cases.training()], cases.option[cases.training()], arms)
    masked = ~allowed_options(support.predict(inputs), cases.eligible, problem.spec.rewards.support)
    assert masked[log.b > 71, 1].all() and not masked[log.b < 68].any()


def denoised(log, **settings):
    problem, encoding, cases, estimates = cross_fitted(log, rewards={"folds": 2}, **settings)
    evidence = Evidence.of(cases, estimates, problem, encoding)
    denoisers = blend(evidence, [evidence.terms(fold, fold) for fold in (0, 1)], [evidence.terms(2)])
    return (cases, doubly_robust(estimates, cases, problem), *(each.rewards(evidence.inputs) for each in denoisers))


def test_denoised_rewards_are_far_closer_to_the_truth_than_raw_ones():
    log, truth = arms_log(arms=3)
    _, raw, _, final = denoised(log)
    assert np.square(np.diff(final - truth)).mean() < np.square(np.diff(raw - truth)).mean() / 100


def test_many_rows_reveal_a_product_whose_factors_do_nothing_alone():
    rng, offered = np.random.default_rng(0), np.array([[0.0], [1.0]])
    x, arm = rng.normal(size=(25_000, 60)), rng.integers(2, size=(25_000, 1))
    x[:, 0] = x[:, 7]  # so that the same term is found twice
    effect = 0.4 * x[:, 7] * x[:, 31]
    binning, y = Binning.fit(x, arm, offered, 1), rng.normal((arm[:, 0] - 0.5) * effect)
    model = chain(binning, binning.bins(x, arm), y, np.ones(len(y)), binary=False, options=2, seed=0)
    assert np.std(np.diff(model.predict(x, offered))[:, 0] - effect) < 0.3 * effect.std()


@pytest.mark.filterwarnings("error")  # coefficients that run away overflow
def test_an_outcome_without_noise_does_not_unsettle_the_terms():
    rng, offered = np.random.default_rng(0), np.array([[0.0], [1.0]])
    x, arm = rng.normal(size=(30_000, 8)), rng.integers(2, size=(30_000, 1))
    binning, y = Binning.fit(x, arm, offered, 1), (x[:, 0] > 0) + 2.0 * arm[:, 0] * (x[:, 1] > 0)
    model = chain(binning, binning.bins(x, arm), y - y.mean(), np.ones(len(y)), binary=False, options=2, seed=0)
    assert np.abs(np.diff(model.predict(x, offered))[:, 0] - 2 * (x[:, 1] > 0)).mean() < 0.05


def test_the_searchs_targets_never_see_the_validation_rows():
    log, _ = arms_log(800, binary=True)
    cases, _, draft, final = denoised(log)
    _, _, same_draft, other_final = denoised(log.assign(y=log.y.mask(cases.part == Part.VALIDATION, 1 - log.y)))
    np.testing.assert_array_equal(draft, same_draft)
    assert not np.allclose(final, other_final)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e4, 1e9), (-1, 0)])
def test_the_outcomes_units_do_not_matter(scale, shift):
    log, truth = arms_log(1500)
    *_, final = denoised(log.assign(y=scale * log.y + shift), maximize=scale > 0)
    assert regret(final.argmax(1), truth) < 0.05
