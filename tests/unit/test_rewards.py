import numpy as np
import pytest

from pnn_dist.data import doses
from pnn_dist.data.split import Part
from pnn_dist.engine.rewards import cross_fit_for
from pnn_dist.rewards.mixing import mixed
from pnn_dist.rewards.models.base import RewardData
from pnn_dist.rewards.models.stack import stack
from pnn_dist.rewards.models.terms import Binning, TermModel, chain
from pnn_dist.rewards.nuisance import SUPPORT, doubly_robust, raw_rewards
from pnn_dist.rewards.support import Support
from pnn_dist.rewards.tails import fit_tails
from tests.support import arms_log, doses_log, prepared, regret


def cross_fitted(log, **settings):
    problem, encoding, cases = prepared(log, test_fraction=0, **settings)
    cross_fit = cross_fit_for(problem, encoding, Part.TRAIN)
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
    assert (
        np.abs(
            raw_rewards(estimates, cases, problem.options, problem.spec.rewards.method).mean(0) - truth.mean(0)
        ).max()
        < naive / 4
    )


def test_with_known_propensities_the_rewards_are_equation_1():
    log, _ = arms_log(500, confounding=0)
    problem, _, cases, estimates = cross_fitted(log, propensity={"1": 0.45})
    got = np.eye(2)[log.arm]
    expected = estimates.outcome + got / [0.55, 0.45] * (log.y.to_numpy()[:, None] - estimates.outcome)
    np.testing.assert_allclose(doubly_robust(estimates, cases, problem.options), expected)


@pytest.mark.parametrize("on_grid", [True, False])
def test_dose_rewards_target_the_dose_that_is_served(on_grid):
    log, truth = doses_log({"mg": [0, 5, 10]}, 8000, on_grid=on_grid)
    problem, _, cases, estimates = cross_fitted(log, treatment=[], dose={"mg": [0, 5, 10]})
    np.testing.assert_allclose(doubly_robust(estimates, cases, problem.options).mean(0), truth.mean(0), atol=0.06)


@pytest.mark.parametrize("grids", [{"mg": [0, 1, 7, 10]}, {"mg": [0, 5, 10], "hours": [1, 2]}])
def test_off_the_grid_a_parabola_is_followed_and_the_weights_lean_towards_the_served_dose(grids):
    problem, _, cases = prepared(doses_log(grids, 6000)[0], treatment=[], dose=grids)
    options, cases = problem.options, cases[cases.part == Part.TRAIN]
    treatment = cases.treatment

    def curve(dose):
        return (dose[:, 0] - 3) ** 2 * (dose[:, 1:].sum(1) + 1)

    np.testing.assert_allclose(doses.interpolated(options, curve(options.vectors), treatment), curve(treatment))
    weights = doses.weights(options, treatment, cases.option, np.array(problem.dose_kernels[Part.TRAIN]))
    for at in (0, 1, len(options) - 1):
        its, offsets = weights[cases.option == at], treatment[cases.option == at] - options.vectors[at]
        assert its.mean() == pytest.approx(1)
        assert (np.abs(its @ offsets / len(its)) < 0.5 * np.abs(offsets.mean(0))).all()


def test_doses_that_drift_away_from_the_grid_keep_their_weight():
    log = doses_log({"mg": [2, 3]}, 1000)[0].assign(day=range(1000))
    log["mg"] = 2 + log.day % 2 + np.where(log.day < 600, 0.3, 0.45)
    problem, _, cases = prepared(log, treatment=[], dose={"mg": [2, 3]}, time="day")
    for part, kernels in problem.model_validate_json(problem.model_dump_json()).dose_kernels.items():
        its = cases[cases.part == part]
        weights = doses.weights(problem.options, its.treatment, its.option, np.array(kernels))
        assert weights.min() >= 0 and weights.mean() == pytest.approx(1)


def test_no_row_is_predicted_from_its_own_outcome():
    log, _ = arms_log(600, binary=True)
    *_, before = cross_fitted(log)
    *_, after = cross_fitted(log.assign(y=log.y.mask(log.index == 0, 1 - log.y)))
    np.testing.assert_array_equal(before.outcome[0], after.outcome[0])
    assert not np.array_equal(before.outcome, after.outcome)


def mask(log, eligible=True):
    problem, encoding, cases = prepared(log)
    inputs, model = encoding.inputs(cases.codes), cross_fit_for(problem, encoding, Part.TRAIN).fit(SUPPORT, cases)
    support = Support.fit(model, cases[cases.training()], encoding, len(problem.options))
    return ~support.allowed(support.predict(inputs), cases.eligible & eligible, problem.spec.rewards.support)


@pytest.mark.parametrize(("rows", "arms"), [(1000, 2), (3000, 4)])
def test_an_option_is_masked_behind_a_rule_and_nowhere_else(rows, arms):
    log, _ = arms_log(rows, arms=arms)
    log["arm"] = log.arm.mask((log.b > 70) & (log.arm == 1), 0)
    masked = mask(log)
    assert masked[log.b > 71, 1].all() and not masked[log.b < 68].any()
    assert not mask(log, eligible=np.arange(arms) == 1)[:, 1].any()  # a row keeps an option whatever happens


@pytest.mark.parametrize(("rows", "share"), [(3000, 0.02), (10_000, 0.02), (20_000, 0.005)])
def test_a_small_random_arm_is_not_masked_by_chance(rows, share):
    log, rng = arms_log(rows, seed=rows)[0], np.random.default_rng(rows)
    assert (
        mask(log.assign(arm=1 * (rng.random(rows) < share), shop=rng.choice(list("abcdefghijkl"), rows))).mean() < 1e-3
    )


def test_mixed_rows_keep_the_columns_that_make_them_eligible():
    _, encoding, cases = prepared(arms_log()[0], control={"eligible": "1: b >= 18"})
    at = [feature.column for feature in encoding.features].index("b")
    new = mixed(cases, np.arange(len(encoding.features)) != at, 0)
    assert ((new.codes[:, at] >= cases.codes[cases.eligible[:, 1], at].min()) == new.eligible[:, 1]).all()
    assert len(np.unique(new.codes, axis=0)) > 3 * len(cases)


@pytest.mark.parametrize("segment", [False, True])
def test_an_option_gets_back_what_clipping_took_from_its_mean(segment):
    log, rng = arms_log(8000, confounding=0)[0], np.random.default_rng(0)
    lucky = (log.arm == 1) & (rng.random(8000) < (0.03 * (log.b > 80) if segment else 0.004))
    problem, encoding, cases = prepared(log.assign(y=log.y + 2000 * lucky), test_fraction=0)
    clipped = cases[cases.excess != 0]
    tails = fit_tails(clipped, np.full(len(clipped), 2.0), cases, len(cases), problem.options, encoding)
    back = np.diff(sum(tail.rewards(encoding.inputs(cases.codes)) for tail in tails))[:, 0]
    assert back.mean() == pytest.approx(cases.excess[log.arm == 1].mean(), rel=0.15) and back.mean() > 3
    assert back[log.b < 75].mean() == pytest.approx(0 if segment else back.mean(), abs=0.1)


def denoised(log, **settings):
    problem, encoding, cases, estimates = cross_fitted(log, rewards={"folds": 2}, **settings)
    data = RewardData(
        cases,
        encoding.inputs(cases.codes),
        estimates,
        problem.options,
        problem.outcome,
        cases.subfold % 2,
        problem.spec.rewards,
    )
    by_fold = [TermModel(fold).fit(data, cases.training() & (data.fold != fold)) for fold in (0, 1)]
    denoisers = stack(data, by_fold, [TermModel(2).fit(data, np.ones(len(cases), bool))])
    return (cases, doubly_robust(estimates, cases, problem.options), *(each.predict(data.inputs) for each in denoisers))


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


def test_known_propensities_undo_a_confounder_that_is_no_feature():
    log, rng = arms_log(5000)[0], np.random.default_rng(0)
    sick = rng.random(5000) < 0.5
    arm = rng.random(5000) < (chance := np.where(sick, 0.85, 0.15))
    log = log.assign(arm=1 * arm, y=arm - 4.0 * sick + rng.normal(size=5000), p=np.where(arm, chance, 1 - chance))
    assert np.diff(denoised(log, propensity="p")[-1]).mean() == pytest.approx(1, abs=0.3)
