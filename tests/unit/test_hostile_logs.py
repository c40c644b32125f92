"""What is made of a misleading log before any training: its units, its confounders, and the columns that stop it."""

import numpy as np
import pandas as pd
import pytest
from causaldata import nsw_mixtape

import pnn_dist
from benchmarks.hostile import KINDS, coin, logged, people
from pnn_dist import InputError
from pnn_dist.data.checks.sentinels import codes_in
from pnn_dist.spec import make_spec
from tests.support import ARMS, arms_log, pnn, prepared, surveyed


def hostile(name, seed=0):
    return KINDS[name](np.random.default_rng(seed)).frame.reset_index(drop=True)


def problems(log, **settings):
    return "\n".join(pnn_dist.check(log, **ARMS | settings).problems)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("repeat-visits", ["patient"]),
        ("arms-by-store", ["store_id"]),
        ("repeated-export", ["age", "income", "score"]),
        ("join-without-id", ["age", "income", "score"]),
    ],
)
def test_the_rows_of_one_unit_share_a_part_a_fold_and_a_cluster(name, unit, seed):
    log = hostile(name, seed)
    cases = prepared(log)[2]
    found = log.assign(part=cases.part, subfold=cases.subfold, cluster=cases.groups[:, 0]).groupby(unit)
    assert (found[["part", "subfold", "cluster"]].nunique() == 1).all(axis=None)
    assert len(np.unique(cases.groups)) > 0.95 * found.ngroups


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_are_alike_by_chance_are_no_unit(seed):
    rng = np.random.default_rng(seed)
    voters = people(rng, 20_000)[["age", "region"]]
    by_age = coin(rng, 20_000, 0.2 + 0.6 * (voters.age > 50))
    assert not surveyed(logged(voters, by_age, 1 * coin(rng, 20_000, 0.3)))[0].split.groups
    revenue = rng.integers(1, 400, 20_000) * np.where(by_age, 8.13, 9.99)
    assert not surveyed(logged(voters, by_age, revenue))[0].split.groups


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("confounder-named-as-id", "severity_key"),
        ("confounded-by-epoch-time", "logged"),
        ("confounded-by-written-time", "created"),
        ("confounded-by-store", "store_id"),
    ],
)
def test_what_looks_like_an_identifier_is_a_feature_if_it_confounds(name, column):
    log = hostile(name)
    codes = np.random.default_rng(1).permutation(len(log))
    encoding = prepared(log.assign(row_id=log.index + 1, ticket=[f"T{code}" for code in codes]))[1]
    assert column in encoding.columns and "ticket" not in encoding.columns


@pytest.mark.parametrize("settings", [{}, {"group": "customer"}])
def test_a_whole_number_stays_a_number_when_its_rows_repeat(settings):
    log = hostile("join-without-id")
    log = log.assign(customer=log.groupby(["income", "score"]).ngroup().map("c{}".format)) if settings else log
    assert surveyed(log, **settings)[0].table.column("age").kind == "numeric"


def test_a_value_that_fills_half_of_a_column_is_no_unit():
    rng = np.random.default_rng(0)
    member, who = coin(rng, 4000), rng.integers(200, size=4000)
    log = people(rng, 4000).assign(points=member * rng.integers(1, 3000, 4000))
    problem = surveyed(logged(log, member & coin(rng, 4000), rng.normal(size=4000)))[0]
    assert not problem.split.groups and problem.table.column("points").kind == "numeric"
    log = people(rng, 4000).assign(customer_id=np.where(member, who + 1, 0))
    cases = prepared(logged(log, np.where(member, coin(rng, 200)[who], coin(rng, 4000)), rng.normal(size=4000)))[2]
    assert len(np.unique(cases.groups)) == 200 + (~member).sum()


@pytest.mark.parametrize(
    ("answers", "codes"), [(range(11), [97, 98, 99]), ([0, 1], [9]), ([0, 1], [-1]), (range(1, 6), [8, 9])]
)
def test_a_surveys_codes_in_the_outcome_stop_the_fit(answers, codes):
    log, rng = arms_log()[0], np.random.default_rng(0)
    log["y"] = np.where(coin(rng, 2000, 0.06), rng.choice(codes, 2000), rng.choice(answers, 2000))
    assert f"--missing y={','.join(map(str, codes))} " in problems(log)
    assert not problems(
        log.assign(y=rng.poisson(3, 2000), a=rng.integers(10, size=2000), b=rng.integers(90, 101, 2000))
    )


def test_a_later_event_stops_the_fit_until_it_is_left_out_or_vouched_for():
    log = hostile("later-event")
    assert "'clicks' varies only where 'arm' is 'treated'" in (found := problems(log)) and "--known clicks" in found
    assert not problems(log, ignore="clicks") and not problems(log, known="clicks")
    assert not problems(log, control={"eligible": "control: clicks == 0"})
    assert "'refund'" in problems(log.assign(refund=-log.y), known="clicks")


@pytest.mark.parametrize("formula", ["price - rival", "price / rival", "100 * (1 - price / rival)", "price > rival"])
def test_a_column_that_is_computed_from_the_dose_stops_the_fit(formula):
    log, settings = hostile("computed-from-the-price"), {"treatment": [], "dose": {"price": [16, 20, 24]}}
    assert "'relative' can be computed" in problems(log.assign(relative=log.eval(formula).round(2)), **settings)
    assert not problems(log, ignore="relative", **settings)


def test_products_may_have_their_own_price_ranges():
    rng = np.random.default_rng(0)
    usual = pd.Series(rng.choice([1.0, 8, 50], 2000))
    log = people(rng, 2000).assign(product=usual.map("p{}".format), price=usual * rng.uniform(0.8, 1.2, 2000), y=usual)
    settings = {"treatment": [], "dose": {"price": [0.85, 1, 1.15, 7, 8, 9, 43, 50, 57]}}
    assert not problems(log.assign(y=rng.poisson(5, 2000)), **settings)
    bands = log.assign(product=pd.qcut(log.price, 6).astype(str), y=rng.poisson(5, 2000))
    assert "'product' gives away" in problems(bands, **settings)


@pytest.mark.parametrize("code", [-999, -1, 9999, 999, -9999.0, 99999])
def test_a_code_for_a_missing_value_is_told_from_an_amount(code):
    rng = np.random.default_rng(0)
    assert codes_in(np.where(coin(rng, 2000, 0.03), code, rng.normal(27, 4, 2000).round(1))) == [code]
    for amounts in (rng.normal(0, 3, 2000), rng.lognormal(6, 2, 20_000), rng.choice([49, 99, 199, 999], 2000)):
        assert not codes_in(amounts.round() * 1.0)


def test_a_code_stops_the_fit_until_it_is_declared_missing_or_real():
    log = hostile("missing-code")
    assert "--missing y=9999 --drop-incomplete" in problems(log) and not problems(log, real="y")
    assert prepared(log, missing={"y": [9999]}, drop_incomplete=True)[2].outcome.max() < 200
    log = log[log.y < 9999].assign(age=lambda log: log.age.mask(log.index % 9 == 0, -999))
    assert "--missing age=-999" in problems(log)
    assert pnn_dist.check(log, **ARMS, missing={"age": [-999]}).columns["age"]["missing"].startswith("11.")


def test_propensities_of_1_say_that_the_log_cannot_compare():
    assert "This log cannot compare the options" in problems(arms_log()[0].assign(p=1), propensity="p")


def test_a_column_has_one_part_and_a_flag_one_value():
    with pytest.raises(InputError, match="'y'"):
        make_spec(ARMS | {"weight": "y"})
    result = pnn("check", "log.csv", "--treatment", "arm", "--outcome", "y", "--outcome", "z", "--maximize")
    assert result.returncode == 2 and "--outcome" in result.stderr


def test_lalonde_is_not_stopped():
    assert not problems(nsw_mixtape.load_pandas().data, treatment="treat", outcome="re78")
