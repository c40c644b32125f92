import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pnn_dist import InputError
from pnn_dist.data.checks.leaks import leaks_in
from pnn_dist.data.columns import typed
from pnn_dist.data.split import Part
from pnn_dist.spec import make_spec
from tests.support import ARMS, arms_log, doses_log, prepared, surveyed

LOG, _ = arms_log(3000)
RNG = np.random.default_rng(0)


def test_utility_is_direction_times_multiplier_times_outcome_less_cost():
    log = doses_log({"price": [2, 4]})[0].assign(arm=lambda log: np.where(log.a > 0, "mail", "None"))
    rates = {"cost": {"mail": 0.5, "price=4": 1}, "multiplier": "price"}
    problem, _, cases = prepared(log, dose={"price": [2, 3, 4]}, maximize=False, **rates)
    assert problem.options.labels[:4] == [
        "arm=mail,price=2",
        "arm=mail,price=3",
        "arm=mail,price=4",
        "arm=None,price=2",
    ]
    np.testing.assert_allclose(cases.utility, -log.price * log.y - 0.5 * (log.arm == "mail") - (log.price - 3).clip(0))
    np.testing.assert_array_equal(cases.option, 3 * (log.arm == "None") + log.price.round() - 2)


def test_a_dose_more_than_half_a_step_past_the_grid_is_no_option():
    options = surveyed(doses_log({"mg": [0, 10]})[0], treatment=[], dose={"mg": [2, 4, 8]})[0].options
    assert options.nearest(np.array([[0.9], [1], [5.9], [6.1], [10], [10.1]])).tolist() == [-1, 0, 1, 2, 2, -1]


@pytest.mark.parametrize(
    ("arms", "values"),
    [
        (["1", "1.0", "2"], [1, 2]),
        (["1.5", "1.50", "2,00"], [1.5, 2.0]),
        (np.float32([0.1, 0.2]), [0.1, 0.2]),
        ([True, False], [False, True]),
        (["NA", "None", " none"], ["NA", "None"]),
    ],
)
def test_arms_keep_the_users_own_values(arms, values):
    found = surveyed(LOG.assign(arm=np.resize(arms, len(LOG))))[0].options.arms["arm"]
    assert [(type(arm), arm) for arm in found] == [(type(arm), arm) for arm in values]


def test_indicator_columns_are_the_combinations_that_occur():
    log = LOG.assign(x=LOG.index % 3 == 1, z=LOG.index % 3 == 2).astype({"x": int, "z": int})
    assert surveyed(log, treatment=["x", "z"])[0].options.labels == ["x=0,z=0", "x=0,z=1", "x=1,z=0"]


@pytest.mark.parametrize("seed", range(3))
def test_parts_and_folds_keep_a_group_together(seed):
    log = LOG.assign(shop=RNG.integers(200, size=len(LOG)))
    *_, cases = prepared(log, group="shop", seed=seed)
    assert (log.assign(at=100 * cases.part.astype(int) + cases.subfold).groupby("shop")["at"].nunique() == 1).all()
    np.testing.assert_allclose(np.bincount(cases.part) / len(log), [0.595, 0.105, 0.3], atol=0.01)
    assert set(cases.subfold[cases.testing()] % 4) == {0, 1, 2, 3}


def test_time_makes_the_latest_rows_the_test_set():
    log = LOG.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(100, size=len(LOG)), "D"))
    problem, _, cases = prepared(log, time="day")
    assert log.day[cases.testing()].min() > log.day[cases.learning()].max()
    assert problem.counts[Part.TEST] == pytest.approx(900, abs=30)
    assert "day" not in problem.table.features


def test_identifiers_and_prose_are_left_out():
    names = [f"c{i}" for i in LOG.index]
    log = LOG.assign(number=RNG.permutation(len(LOG)), name=names, note=[f"it was a long day for {n}" for n in names])
    log["verdict"] = np.resize([f"the caller said that it was all {x} and that she would ring" for x in "AB"], len(LOG))
    table = surveyed(log.assign(income=RNG.integers(10**6, size=len(LOG))))[0].table
    assert table.features == ["a", "b", "income", "member", "region"]
    assert set(table.left_out) == {"number", "name", "note", "verdict"}


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"y": LOG.y.mask(LOG.index == 6)}, {}, "'y', row 7: the value is missing"),
        ({"arm": LOG.arm.astype(str).mask(LOG.index % 9 == 1, "NA")}, {}, "'arm', row 2: the value is missing"),
        ({"t": LOG.index, "arm": LOG.arm.mask(LOG.index > 2900, 2)}, {"time": "t"}, "no training row"),
        ({}, {"control": {"eligible": "1: region != nroth"}}, "'region' is never 'nroth'"),
        ({}, {"control": {"eligible": "1: b > NA"}}, "compare with a missing value"),
        ({}, {"control": {"eligible": ["0: a > 0", "1: a > 0"]}}, "leave this row no option"),
        ({"arm": [[1]] * len(LOG)}, {}, "must hold single values"),
        ({"b": 1.7e308}, {}, "infinite"),
        ({"y": 1}, {}, "is 1 on every row"),
        ({"y": LOG.region}, {}, "must hold numbers"),
        ({"arm": LOG.a}, {}, "--dose arm="),
        ({"arm": 1}, {}, "nothing to compare"),
        ({"arm": LOG.arm.mask(LOG.index == 0, 5)}, {}, "Arm '5' of 'arm' has 1 of the 10 rows"),
        ({"shop": np.where(LOG.arm, 0, LOG.index)}, {"group": "shop"}, "fewer than 3 values of 'shop'"),
        ({}, {"outcome": "why"}, "no column 'why'"),
        ({}, {"cost": {"3": 1}}, "'3' does not name"),
        ({"w": -1}, {"weight": "w"}, "cannot be negative"),
        ({"p": np.where(LOG.a > 0, 0.1, 0.2)}, {"propensity": "p"}, "do not fit the log"),
        ({}, {"propensity": {"0": 0.5, "1": 0.2}}, "sum to 1"),
        ({}, {"dose": {"a": list(range(20)), "b": list(range(20))}}, "the limit is 256"),
    ],
)
def test_bad_data_is_refused_with_the_cause(change, settings, message):
    with pytest.raises(InputError, match=message):
        surveyed(LOG.assign(**change), **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"serach": {}}, "no setting 'serach'"), ({"feature": "y"}, "two roles"), ({"control": {"budget": 3}}, "`cases`")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        make_spec(ARMS | settings)


def test_eligibility_is_not_met_by_a_missing_value():
    log = LOG.assign(b=LOG.b.mask(LOG.index % 7 == 0), region=LOG.region.replace("north", "None"))
    *_, cases = prepared(log, control={"eligible": ["1: b >= 30", "1: region not in ['East']"]})
    np.testing.assert_array_equal(cases.eligible[:, 1], (log.b >= 30) & (log.region != "east"))
    assert cases.eligible[:, 0].all()


@pytest.mark.parametrize(
    ("rule", "parts"),
    [
        ("1: days in care > 3", ("days in care", ">", ["3"])),
        ("1: band in <5, >9", ("band", "in", ["<5", ">9"])),
        ("1: band not in <5", ("band", "not in", ["<5"])),
    ],
)
def test_a_rule_is_cut_at_its_test(rule, parts):
    (found,) = make_spec(ARMS | {"control": {"eligible": rule}}).control.eligible
    assert (found.column, found.test, found.values) == parts


def test_a_decimal_mark_that_another_column_settled_holds_for_later_rows():
    log = LOG.assign(pay=np.resize(["1.200", "950", "12.500"], len(LOG)), share=np.resize(["1,5", "2"], len(LOG)))
    assert typed(pa.table({"pay": ["1.200"]}), [surveyed(log)[0].table.column("pay")])["pay"].to_pylist() == [1200]


def test_a_category_keeps_the_levels_that_have_rows_enough():
    log = arms_log(60_000)[0].assign(shop=np.arange(60_000) % 300, visitor=np.arange(60_000) % 50_000)
    features = {each.column: each for each in prepared(log, categorical=["shop", "visitor"])[1].features}
    assert len(features["shop"].levels) == 300 and "visitor" not in features


def test_only_a_heavy_tail_is_clipped_and_never_in_the_test_rows():
    rng = np.random.default_rng(1)
    for y in (LOG.y, rng.exponential(size=3000), (rng.random(3000) < 0.005) * 1.0):
        np.testing.assert_array_equal(prepared(LOG.assign(y=y))[2].outcome, y)
    for y in (rng.standard_cauchy(3000), (rng.random(3000) < 0.02) * rng.lognormal(3, 2, 3000)):
        cases = prepared(LOG.assign(y=y))[2]
        clipped = cases.outcome != y
        assert 0 < clipped[cases.training()].sum() <= 40 and not clipped[cases.testing()].any()
        assert ((cases.outcome == 0) == (y == 0)).all()


def suspects(log, **settings):
    problem, table = surveyed(log, **settings)
    return {name for name, _ in leaks_in(table, problem)}


def test_copies_recodings_and_later_events_are_found():
    visit = RNG.random(len(LOG)) < 0.2
    spend = visit * (RNG.random(len(LOG)) < 0.3) * RNG.gamma(2, 50, len(LOG))
    leaks = {
        "visit": visit,
        "cents": np.where(LOG.index % 20, 100 * spend, np.nan),
        "logged": np.log1p(spend),
        "bought": np.where(spend > 0, "y", "n"),
        "campaign": np.where(LOG.arm, "spring", "none"),
        "postage": LOG.arm * RNG.uniform(1, 2, len(LOG)),
    }
    assert suspects(LOG.assign(y=spend, **leaks)) == set(leaks)
    assert suspects(LOG.assign(y=spend, **leaks), feature=["a", "visit"]) == set()
    before = RNG.normal(70, 12, len(LOG))
    assert suspects(LOG.assign(before=before.round(2), after=(before + LOG.y).round(2))) == {"before", "after"}
    assert suspects(LOG.assign(band=pd.qcut(LOG.y, 4, labels=False))) == {"band"}


@pytest.mark.parametrize("seed", range(5))
def test_a_merely_strong_predictor_is_no_leak(seed):
    rng = np.random.default_rng(seed + 1)  # with the log's own seed, the noise would be the column `a`
    assert not suspects(
        LOG.assign(baseline=LOG.y + rng.normal(0, 0.2, len(LOG)), score=LOG.arm + rng.normal(0, 0.25, len(LOG)))
    )
    assert not suspects(LOG.assign(y=rng.random(len(LOG)) < 1 / (1 + np.exp(2 - 4 * LOG.a - 3 * LOG.member))))
