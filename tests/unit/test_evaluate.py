from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

from pnn_dist.data.split import Part
from pnn_dist.engine.rewards import cross_fit_for
from pnn_dist.evaluate import realism
from pnn_dist.evaluate.allocation import RandomAllocation
from pnn_dist.evaluate.diagnostics import diagnose
from pnn_dist.evaluate.interval import POOLED, Totals
from pnn_dist.evaluate.metrics import added, measure, tally
from pnn_dist.evaluate.value import EvaluatedRows
from pnn_dist.policy.limits import Limits
from tests.support import arms_log, prepared, surveyed


def mean_interval(values, weight, groups):
    return Totals.of(values, weight, groups).interval()


def test_two_way_clustering_matches_statsmodels():
    rng = np.random.default_rng(0)
    groups = rng.integers(400, size=(20_000, 2))
    values = rng.normal(size=400)[groups].sum(1) + rng.normal(size=len(groups))
    error = np.sqrt(cov_cluster_2groups(sm.OLS(values, np.ones(len(values))).fit(), *groups.T)[0].item())
    found = mean_interval(values, np.ones(len(values)), groups)
    assert found.high - found.estimate == pytest.approx(1.966 * error, rel=0.005)


def test_a_weight_counts_like_repeating_the_row_within_its_cluster():
    rng = np.random.default_rng(0)
    values, weight, groups = rng.normal(size=200), rng.integers(1, 5, 200), np.arange(200)[:, None]
    repeated = mean_interval(values.repeat(weight), np.ones(weight.sum()), groups.repeat(weight, 0))
    assert mean_interval(values, weight, groups).model_dump() == pytest.approx(repeated.model_dump())


def test_the_interval_covers_with_few_clusters():
    rng, groups = np.random.default_rng(0), np.arange(300)[:, None] % 15
    found = [
        mean_interval(rng.normal(size=15)[groups[:, 0]] + rng.normal(size=300), np.ones(300), groups)
        for _ in range(600)
    ]
    assert 0.93 < np.mean([each.low < 0 < each.high for each in found]) < 0.98


def scored(log, **settings):
    problem, encoding, cases = prepared(log, test_fraction=0.9, **settings)
    cross_fit, cases = cross_fit_for(problem, encoding, Part.TEST), cases[cases.testing()]
    estimates = cross_fit.estimate({job: cross_fit.fit(job, cases) for job in cross_fit.jobs()}, cases)
    return (
        EvaluatedRows.of(cases, estimates, cross_fit, cases.eligible, cases.option[:, None]),
        cases,
        problem,
        encoding,
    )


def measured(rows, problem, shards=1):
    """The metrics of giving everyone option 1, where option 0 counts as the best single one."""
    rows = replace(rows, chosen=np.tile([1, 0], (len(rows), 1)))
    tallies = (tally(rows[at::shards], ["policy", "best_single"], problem.options, len(rows)) for at in range(shards))
    return measure(
        reduce(added, tallies), problem.options, Limits.of(problem.spec.control, problem.options), problem.rate
    )


def test_the_gain_is_signed_and_respects_weights():
    log, truth = arms_log(6000)
    rows, *_ = scored(log.assign(w=1 + 9 * (log.b > 80)), weight="w")
    truth, logged = truth[rows.row], truth[rows.row, rows.option]
    for option, value in ((truth.argmax(1), truth.max(1)), (truth.argmin(1), truth.min(1))):
        gain = rows.gain(option).interval()
        assert gain.low < np.average(value - logged, weights=rows.weight) < gain.high
        assert not gain.low < np.mean(value - logged) < gain.high


def test_robustness_is_about_the_strength_of_the_confounder_that_made_a_false_gain():
    rng = np.random.default_rng(1)
    log, hidden = arms_log(8000)[0], rng.normal(size=8000)
    arm = (0.33 * hidden + rng.normal(size=8000) > 0).astype(int)
    rows, _, problem, _ = scored(log.assign(arm=arm, y=0.33 * hidden + rng.normal(size=8000)))
    assert measured(rows, problem)["policy"]["robustness"] == pytest.approx(0.08, abs=0.03)


def test_diagnostics_show_the_confounder_and_its_removal():
    rows, cases, problem, encoding = scored(arms_log(5000)[0])
    found = diagnose(rows, cases.codes, problem.options, encoding)
    assert found["balance"]["a"]["before"] > 0.25 > 0.05 > found["balance"]["a"]["after"]
    assert found["propensity_calibration"]["error"] < 0.03
    overlap = measured(rows, problem)["diagnostics"]["overlap"]
    assert all(0.7 * each["rows"] < each["effective_rows"] < each["rows"] for each in overlap.values())


def test_the_metrics_do_not_depend_on_the_sharding():
    rows, _, problem, _ = scored(arms_log(1500)[0].assign(shop=np.arange(1500) % 200), group="shop")
    whole, pieces = (pd.json_normalize(measured(rows, problem, shards)).iloc[0] for shards in (1, 7))
    np.testing.assert_allclose(np.hstack([*map(np.ravel, pieces)]), np.hstack([*map(np.ravel, whole)]), atol=1e-9)
    assert whole["policy.changed"] == pytest.approx(np.mean(rows.option == 0))


def test_pooling_the_clusters_keeps_the_interval():
    rng = np.random.default_rng(0)
    cluster = rng.integers(200_000, size=400_000)
    values = rng.normal(size=200_000)[cluster] + rng.normal(size=400_000)
    rows = values, np.ones(400_000), pd.util.hash_array(cluster)[:, None]
    pooled, exact = Totals.of(*rows, POOLED).interval(), mean_interval(*rows)
    assert pooled.high - pooled.low == pytest.approx(exact.high - exact.low, rel=0.01)


def test_the_papers_measures_by_hand():
    options = surveyed(arms_log(arms=3)[0])[0].options
    chosen = np.array([[0, 2], [2, 2]])
    assert realism.mean_absolute_difference(chosen, np.array([[0], [1]]), options) == 1
    assert realism.options_used(chosen, options) == 50
    assert realism.instability(chosen, options) == 0.5
    assert realism.improvement(np.array([1, 0]), np.array([[-2, -1], [-4, -2]]), np.array([-2, -2]), np.ones(2)) == -25


def test_a_rate_and_its_interval_stay_between_0_and_1():
    log, rng = arms_log(400, confounding=2)[0], np.random.default_rng(3)
    rows, _, problem, _ = scored(log.assign(y=1 * (rng.random(400) < np.where(log.arm == 1, 0.995, 0.8))))
    assert rows.contrast(rows.indicators(np.ones(len(rows))), 0, POOLED).interval().high > 1
    value = measured(rows, problem)["policy"]["value"]
    assert 0.8 < value["low"] < value["estimate"] <= value["high"] == 1


def test_an_arm_without_events_by_chance_keeps_the_width_that_its_rate_implies():
    log = arms_log(3000, confounding=0)[0].assign(arm=np.arange(3000) % 30 // 29)
    log["y"] = 1 * ((log.arm == 0) & (np.random.default_rng(0).random(3000) < 0.02))
    rows, *_ = scored(log, propensity={"1": 1 / 30})
    gain = rows.gain(np.ones(len(rows)), np.zeros(len(rows))).interval()
    assert gain.low < 0 < gain.high  # no event in 90 rows is as likely as 16%


def test_targeting_is_credited_only_with_what_random_allocation_lacks():
    log, truth = arms_log(8000, confounding=0)
    rows, *_ = scored(log.assign(y=log.y + 5 * log.arm))
    effect = np.diff(truth[rows.row])[:, 0]
    for option in (1 * (effect > np.quantile(effect, 0.7)), 1 * (rows.row % 10 < 3)):
        gain = RandomAllocation.matching(option, rows).gain(option, rows, POOLED).interval()
        assert gain.low < np.mean((option - option.mean()) * effect) < gain.high < gain.low + 0.07
