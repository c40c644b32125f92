import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pnn_dist
from pnn_dist import InputError, storage
from pnn_dist.data.cases import Cases
from pnn_dist.display.progress import Progress
from pnn_dist.storage.run import open_run
from tests.support import ROOT, arms_log, chosen, doses_log, regret

ONE_DOSE, TWO_DOSES = {"mg": [0, 5, 10, 15]}, {"mg": [0, 5, 10], "hours": [1, 2]}
SCENARIOS = {
    "binary": (lambda **more: arms_log(binary=True, **more), {}),
    "arms": (lambda **more: arms_log(arms=4, **more), {}),
    "dose": (lambda **more: doses_log(ONE_DOSE, **more), {"treatment": [], "dose": ONE_DOSE}),
    "doses": (lambda **more: doses_log(TWO_DOSES, on_grid=True, **more), {"treatment": [], "dose": TWO_DOSES}),
}


def stage(run, name, kind):
    return kind.load(sorted(map(str, Path(run).glob(f"stages/{name}-*/rows/*.parquet"))))


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_policy_is_well_ahead_of_the_best_single_option(fit, scenario, maximize):
    simulate, settings = SCENARIOS[scenario]
    log, _ = simulate()
    model = fit(log.assign(y=log.y if maximize else 1 - log.y), maximize=maximize, **settings)
    cases, truth = simulate(rows=20_000, seed=1)
    option = chosen(model, cases)
    assert regret(option, truth) < 0.15
    assert regret(chosen(model, cases, using="tree"), truth) < 0.3
    gain, value = model.metrics["policy"]["gain_over_observed"], truth[np.arange(len(cases)), option].mean()
    assert gain["estimate"] == pytest.approx(value - cases.y.mean(), abs=gain["high"] - gain["low"])
    assert model.metrics["policy"]["gain_over_best_single"]["low"] > 0


def test_the_outcomes_scale_and_tail_and_awkward_columns_do_not_harm_the_decisions(fit):
    (log, _), (cases, truth) = arms_log(), arms_log(20_000, seed=1)
    y = 1e9 + 1e-3 * (log.y + np.random.default_rng(0).standard_t(1.5, len(log)))
    names = {"a": "x10", "b": "x2", "region": "x1"}
    log = log.assign(y=y, same=1, empty=None, arm=pd.Categorical.from_codes(log.arm, ["NA", "None", "unused"]))
    model = fit(log.rename(columns=names))
    assert regret(chosen(model, cases.rename(columns=names).iloc[:, ::-1]), truth) < 0.15
    assert model.metrics["problem"]["clipped_to"] and set(model.metrics["problem"]["left_out"]) == {"same", "empty"}


def test_a_treatment_that_a_feature_decides_is_repeated_and_nothing_is_claimed(fit):
    log = arms_log()[0].assign(arm=lambda log: 1 * (log.a > 0))
    with pytest.raises(InputError, match="leaving it out would bias"):
        fit(log)
    model = fit(log, feature=["a", "b"])
    assert model.metrics["verdict"].startswith("This log cannot compare")
    assert (chosen(model, log) == log.arm).mean() > 0.99


def test_halving_stops_weak_trials(run):
    trials = pd.read_csv(f"{run}/trials.csv").groupby(["rung", "trial"])["value"].max()
    assert set(trials[1].index) == set(trials[0].nlargest(2).index)


def test_tensorboard_reads_the_trials(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for trial, values in pd.read_csv(f"{run}/trials.csv").groupby(["trial", "rung"])["value"].max().groupby("trial"):
        events = EventAccumulator(f"{run}/tensorboard/trial-{trial:05}").Reload()
        assert [each.value for each in events.Scalars("value")] == pytest.approx(values.tolist())
        assert b"learning_rate" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]


def test_the_same_data_give_the_same_prescriptions_and_test_rows_teach_nothing(fit, log, model, run, tmp_path):
    """Here the data also come as a folder of CSV files, which Ray Data streams in several shards."""
    frame, test = log[0], stage(run, "embed", Cases).testing()
    scrambled = frame.assign(y=frame.y.mask(test, -5 * frame.y), a=frame.a.mask(test, 99.5))
    for start in (0, 1500):
        scrambled[start : start + 1500].iloc[:, ::-1].to_csv(tmp_path / f"{start:04}.csv", index=False)
    again = fit(tmp_path, search={"trials": 4}, reading={"shard_rows": 800})
    pd.testing.assert_frame_equal(again.prescribe(frame), model.prescribe(frame), atol=1e-4)
    assert again.explain() == model.explain()
    assert again.metrics["policy"]["value"] != model.metrics["policy"]["value"]


def test_a_fit_resumes_and_a_failed_one_leaves_the_last_bundle(fit, log, model, run, tmp_path):
    out = shutil.copytree(run, tmp_path / "run")
    with pytest.raises(InputError, match="max_changed"):
        fit(log[0], out=out, control={"max_changed": 0.01})
    assert pnn_dist.load(out).id == model.id

    # As if it had been killed in the search's second rung.
    search = next(path.parent for path in out.glob("stages/search-*/manifest.json"))
    for path in [search / "manifest.json", *search.glob("trials/1-*")]:
        path.unlink()
    done = {
        path: path.stat().st_mtime_ns
        for path in [*search.glob("trials/0-*"), *out.glob("stages/rewards-*/manifest.json")]
    }
    assert fit(log[0], out=out, search={"trials": 4}).id == model.id
    assert done == {path: path.stat().st_mtime_ns for path in done}

    # A changed input redoes what depends on it.
    assert fit(log[0][:1000], out=out, test_fraction=0).metrics["problem"]["rows"] == {
        "train": 850,
        "validation": 150,
        "test": 0,
    }
    assert json.loads((out / "metrics.json").read_text())["policy"] is None
    assert len(list(out.glob("stages/rewards-*"))) == 1


def test_a_fit_writes_only_to_a_folder_of_its_own(fit, log, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        fit(log[0], out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
    with open_run(str(tmp_path / "run"), "fit", Progress()), pytest.raises(InputError, match="is writing"):
        fit(log[0], out=tmp_path / "run")


def test_a_run_folder_of_format_1_can_be_fitted_into_again(fit, log, tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format-1/model", tmp_path / "model")
    (tmp_path / "_pnn.json").write_text('{"kind": "fit", "format": 1}')
    storage.write_json(f"{tmp_path}/stages/read-0123456789abcdef/manifest.json", {"schema": {}, "seconds": 1})
    model = fit(log[0][:600], out=tmp_path, tree={"rows": 200})
    assert pnn_dist.load(tmp_path).id == model.id and len(list(tmp_path.glob("stages/read-*"))) == 1
    assert "The tree saw a sample of about 200 of 420 rows." in (tmp_path / "report.html").read_text()


def test_a_leak_stops_the_fit(fit, log):
    with pytest.raises(InputError, match="'refund' gives away the outcome 'y'"):
        fit(log[0].assign(refund=-log[0].y))


def test_without_a_gain_the_summary_says_so_first_and_a_ray_dataset_is_data(fit):
    import ray.data

    log, _ = arms_log(effect=0)
    metrics = fit(ray.data.from_pandas([log[:900], log[900:]]), recipe="paper").metrics
    assert metrics["verdict"].startswith("The policy is not clearly better than the best single option")
    assert metrics["evaluated_rows"] == 1000


def test_evaluate_against_another_run_is_paired(fit, log, model):
    frame, truth = arms_log(4000, seed=2, arms=3)
    frame = frame.assign(arm=frame.arm.map(dict(enumerate(["None", "call", "visit"]))))
    truth = truth[:, [1, 0, 2]]
    blind = fit(log[0], feature="b", control={"change_penalty": 0.1})
    values = [truth[np.arange(4000), chosen(each, frame)].mean() for each in (model, blind)]
    gain = pnn_dist.evaluate_run(model, frame, against=blind)["policy"]["gain_over_against"]
    assert 0 < gain["low"] < values[0] - values[1] < gain["high"]
    assert pnn_dist.evaluate_run(model, frame, against=model)["policy"]["gain_over_against"] == {
        "estimate": 0,
        "low": 0,
        "high": 0,
    }


def test_limits_hold_on_new_rows_and_unsupported_options_are_masked(fit):
    log, _ = arms_log(4000, arms=4, confounding=0)
    log = log[(log.arm != 3) | ~log.member]
    control = {
        "budget": 600,
        "cases": 1000,
        "spend": {"1": 2, "2": 1},
        "capacity": {"3": 0.1},
        "eligible": "2: a >= -1",
    }
    model = fit(log, control=control)
    cases, truth = arms_log(5000, seed=1, arms=4)
    spend = np.array([0, 2, 1, 0])
    for options, slack in (({}, 1.1), ({"using": "tree"}, 1.1), ({"exact": True}, 1)):
        option = chosen(model, cases, **options)
        assert 0.2 < spend[option].mean() <= 0.6 * slack and (option == 3).mean() <= 0.1 * slack
        assert (cases.a[option == 2] >= -1).all()
    assert spend[option].mean() > 0.59 and spend[truth.argmax(1)].mean() > 0.8
    assert cases.member[option == 3].mean() < 0.02
    assert model.metrics["policy"]["usage"]["budget for each case"]["used"] == pytest.approx(0.6, abs=0.08)
    assert model.metrics["diagnostics"]["overlap"]["3"]["masked_rows"] > 0.3 * model.metrics["evaluated_rows"]
