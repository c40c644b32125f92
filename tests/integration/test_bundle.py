import json
import shutil
import sys
from subprocess import run as run_process

import numpy as np
import pandas as pd
import pytest

import pnn_dist
from pnn_dist import InputError
from pnn_dist.api import using
from tests.support import pnn


def test_the_command_python_and_ray_data_give_the_same_answers(model, run, log, tmp_path, monkeypatch):
    frame = log[0].drop(columns=["arm", "y"]).assign(id=[f"{i:05}" for i in range(3000)])
    frame.loc[::2, "region"] = "mars"
    frame.to_csv(tmp_path / "in.csv", index=False)
    expected = model.prescribe(frame)
    assert list(expected) == [*frame, "prescribed_arm", "p_call", "p_None", "p_visit", "flags"]
    assert pnn("prescribe", run, tmp_path / "in.csv", "--out", tmp_path / "out.csv").returncode == 0
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "out.csv", dtype={"id": str}, keep_default_na=False, na_values=[""]),
        expected.fillna(np.nan),
    )

    monkeypatch.setattr(using, "RAY_BYTES", 0)
    spec = model.card.spec.model_copy(
        update={"reading": model.card.spec.reading.model_copy(update={"shard_rows": 700})}
    )
    pnn_dist.prescribe(model.with_card(spec=spec), tmp_path / "in.csv", tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet"), expected.astype({"member": str}), atol=1e-5
    )


def test_awkward_rows_get_answers_and_bad_ones_a_message(model, log):
    frame = log[0][5:9].set_axis([3, 3, "x", 0])
    usual = model.prescribe(frame)
    shouting = model.prescribe(frame.iloc[:, ::-1].assign(region=frame.region.str.upper()).rename(columns=str.upper))
    np.testing.assert_array_equal(shouting["p_call"], usual["p_call"])
    strange = model.prescribe(frame.assign(a=None, region="mars", member=None))
    np.testing.assert_allclose(strange.filter(regex="^p_").sum(axis=1), 1)
    assert len(model.prescribe(frame[:0])) == 0
    for bad, message in (
        (frame.drop(columns="a"), "no column 'a'"),
        (frame.assign(a=[1, "x", 2, 3]), "row 2"),
        (usual, "already have"),
    ):
        with pytest.raises(InputError, match=message):
            model.prescribe(bad)


def test_text_stays_text_in_a_spreadsheet(run, log, tmp_path):
    log[0][:3].assign(**{"=x": ["=1+1", "-2.5", "@SUM(A1)"]}).to_csv(tmp_path / "in.csv", index=False)
    pnn_dist.prescribe(run, tmp_path / "in.csv", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["'=x"].tolist() == ["'=1+1", "-2.5", "'@SUM(A1)"]
    with pytest.raises(InputError, match="is an input"):
        pnn_dist.prescribe(run, tmp_path / "in.csv", tmp_path / "in.csv")


def test_a_bundle_is_data_that_needs_neither_ray_nor_torch(model, log, tmp_path):
    folder = shutil.copytree(model.folder, tmp_path / "elsewhere")
    assert {path.suffix for path in folder.iterdir()} == {".json", ".safetensors"}
    log[0].to_parquet(tmp_path / "in.parquet")
    script = (
        "import sys; sys.modules.update(ray=None); import pnn_dist; pnn_dist.prescribe(*sys.argv[1:]); "
        "assert 'torch' not in sys.modules"
    )
    run_process([sys.executable, "-c", script, folder, "in.parquet", "out.parquet"], cwd=tmp_path, check=True)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), model.prescribe(log[0]))


def test_a_damaged_or_newer_bundle_is_refused(model, tmp_path):
    for at, name in enumerate(path.name for path in shutil.copytree(model.folder, tmp_path / "whole").iterdir()):
        damaged = shutil.copytree(model.folder, tmp_path / str(at)) / name
        damaged.write_bytes(damaged.read_bytes()[:-9])
        with pytest.raises(InputError, match=f"damaged: {name}"):
            pnn_dist.load(damaged.parent)
    manifest = tmp_path / "whole/bundle.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        pnn_dist.load(manifest.parent)


def test_help_loads_nothing_heavy_and_bad_input_exits_2_without_a_traceback(tmp_path):
    script = "import sys, pnn_dist.cli; assert not {'ray', 'torch', 'pandas'} & set(sys.modules)"
    run_process([sys.executable, "-c", script], check=True)
    result = pnn("fit", "log.csv", "--treatment", "t", "--outcome", "y", "--out", tmp_path / "run")
    assert (result.returncode, result.stderr) == (
        2,
        "Error: Say whether a higher outcome is better, with --maximize or --minimize.\n",
    )
