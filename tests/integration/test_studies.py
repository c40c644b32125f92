import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import pnn_dist
from pnn_dist import InputError
from tests.support import arms_log, chosen, features, regret

pytestmark = pytest.mark.slow

BART = {"trees": 30, "iterations": 200, "burn_in": 50}


def trial(rows, seed):
    """The drug lowers the chance of death by 0.4 for members, and by 0.08 for the others."""
    rng = np.random.default_rng(seed)
    log = features(rows, rng)
    drug = rng.random(rows) < ndtr(0.5 * log.a)
    base = 0.5 + 0.3 * ndtr(log.a)
    effect = np.where(log.member, 0.4, 0.08)
    return (log.assign(arm=np.where(drug, "drug", "placebo"), y=rng.binomial(1, base - effect * drug)), base, effect)


def test_bart_rules_find_whom_to_treat_and_ship_as_a_bundle(fit, tmp_path):
    log, base, effect = trial(3000, 0)
    settings = {"function": pnn_dist.fit_rules, "maximize": False, "bart": BART, "out": tmp_path}
    with pytest.raises(InputError, match="--treated"):
        fit(log, **settings)
    rules = {"treated": "drug", "threshold": 0.24, "thresholds": [0, 0.9]}
    fit(log, rules=rules, **settings)
    model = pnn_dist.load(tmp_path)
    for using in (None, "network"):
        assert ((model.prescribe(log, using=using)["prescribed_arm"] == "drug") == log.member).mean() > 0.95
    sweep = pd.DataFrame(model.metrics["bart"]["sweep"]).set_index(["threshold", "rule"])
    assert sweep["treated"][0, "optimal"] > 0.8 and sweep["treated"][0.9, "tree"] == 0
    best, observed = (np.mean(base + treats * (0.24 - effect)) for treats in (log.member, log.arm == "drug"))
    assert sweep["loss_low"][0.24, "tree"] < best < sweep["loss_high"][0.24, "tree"]
    gain = model.metrics["policy"]["gain_over_observed"]
    assert gain["low"] < observed - best < gain["high"]
    posterior = pd.read_parquet(tmp_path / "posterior.parquet")
    assert ((posterior["p_treating_is_better"] > 0.5) == log.member[posterior["row"]].to_numpy()).mean() > 0.95
    with pytest.raises(InputError, match="impossible"):
        fit(log, rules=rules | {"correlation": 0.95}, **settings)


def test_bart_is_a_reward_model_for_the_network(fit):
    model = fit(arms_log(binary=True)[0], rewards={"learner": "bart"}, bart=BART)
    cases, truth = arms_log(seed=1, binary=True)
    assert regret(chosen(model, cases), truth) < 0.15


def test_the_experiment_prints_the_papers_tables(fit, longformer, tmp_path):
    log = arms_log(1200, effect=0)[0].assign(note=np.resize(["w1 w2", "w3"], 1200))
    log["y"] += 5 + log.arm * np.resize([1, -1], 1200)
    protocol = {"splits": 1, "models": 2}
    tables = fit(
        log, function=pnn_dist.experiment, text="note", text_model=longformer, experiment=protocol, out=tmp_path
    )
    assert tables.count("| Causal forest") == tables.count("| Optimal Policy Tree") == 5
    gains = pd.read_csv(tmp_path / "gains.csv").groupby(["test_rewards", "features", "method"])["improvement"].mean()
    assert len(gains) == 20
    np.testing.assert_allclose(gains["multimodal", "multimodal"], 10, atol=3)  # 0.5 on 5
    np.testing.assert_allclose(gains["multimodal", "tabular"], 0, atol=3)
