"""Whole fits on logs that mislead, and what may then be evaluated, promoted and prescribed."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pnn_dist
from benchmarks.hostile import KINDS
from pnn_dist import InputError
from pnn_dist.evaluate.gate import check_promotion
from tests.support import arms_log, pnn


def hostile(name):
    return KINDS[name](np.random.default_rng(0)).frame


def test_a_greedy_log_is_not_judged_or_promoted(fit, tmp_path):
    model = fit(hostile("greedy-logger"))
    assert model.metrics["finding"] == "no_overlap"
    assert "This log cannot compare the options" in Path(model.folder).with_name("report.html").read_text()
    with pytest.raises(InputError, match="This log cannot compare the options"):
        pnn_dist.promote(model, tmp_path)


def test_a_tiny_arm_of_known_propensity_is_judged_and_given_to_everyone(fit):
    log, rng = arms_log(12_000)[0], np.random.default_rng(0)
    arm = 1 * (rng.random(12_000) < 0.009)
    metrics = fit(log.assign(arm=arm, y=rng.normal(log.a + 2 * arm)), propensity={"1": 0.009}).metrics
    gain = metrics["policy"]["gain_over_observed"]
    assert metrics["verdict"].startswith("Give everyone '1'.") and 0 < gain["low"] < 2 * 0.991 < gain["high"]


def test_evaluate_leaves_out_the_learnt_rows_or_refuses_them(log, model, tmp_path):
    log[0].sample(frac=1, random_state=0).to_csv(tmp_path / "again.csv", index=False)
    metrics, rows = pnn_dist.evaluate_run(model, tmp_path / "again.csv"), model.metrics["problem"]["rows"]
    assert metrics["evaluated_rows"] == rows["test"] == len(log[0]) - metrics["problem"]["learnt_rows"]
    with pytest.raises(InputError, match="learnt from many of these rows"):
        pnn_dist.evaluate_run(shutil.copytree(model.folder, tmp_path / "bundle"), log[0])


def test_a_model_that_lost_a_column_does_not_replace_a_better_one(fit, log, model, tmp_path):
    frame, rng = log[0], np.random.default_rng(0)
    pnn_dist.promote(model, tmp_path)
    damaged = fit(frame.assign(region=rng.permutation(frame.region)))
    assert damaged.metrics["promotable"]
    with pytest.raises(InputError, match="clearly worse than the current version"):
        pnn_dist.promote(damaged, tmp_path)
    opposite = model.with_card(spec=model.card.spec.model_copy(update={"maximize": False}))
    with pytest.raises(InputError, match="opposite direction"):
        check_promotion(model, replace(opposite, id="other"))
    assert pnn_dist.load(tmp_path).id == model.id


def test_under_a_capacity_the_tree_only_explains_and_a_file_is_rationed(fit, tmp_path):
    log = arms_log(3000, confounding=0)[0]
    log["y"] += 3 * log.arm
    model = fit(log, control={"capacity": {"1": 0.3}}, tree={"depth": 1})
    assert "clearly better than random allocation" in model.metrics["verdict"]
    assert "went beyond the capacity of 1" in model.metrics["verdict"] and model.metrics["promotable"]
    log[log.b > 50].to_csv(tmp_path / "keen.csv", index=False)
    result = pnn("prescribe", model.folder, tmp_path / "keen.csv", "--out", tmp_path / "out.csv")
    given = pd.read_csv(tmp_path / "out.csv").query("prescribed_arm == 1")
    assert 0.28 < len(given) / (log.b > 50).sum() < 0.33 and given.b.mean() > 80
    assert "capacity of 1" in result.stdout + result.stderr
    with pytest.raises(InputError, match="The tree breaks the capacity"):
        model.with_card(tree_breaks=["capacity of 1"]).prescribe(log, using="tree")
