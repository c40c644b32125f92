"""A user's files, their privacy, and what a killed command leaves behind."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import pnn_dist
from pnn_dist import InputError
from pnn_dist.cli import app
from pnn_dist.storage import outputs


def test_prescribe_replaces_only_its_own_output(model, log, tmp_path):
    new, out, training = tmp_path / "new.csv", tmp_path / "out.csv", tmp_path / "log.csv"
    log[0].drop(columns=["arm", "y"]).to_csv(new, index=False)
    log[0].to_csv(training, index=False)
    (tmp_path / "link.csv").symlink_to(new)
    before = training.read_bytes(), new.read_bytes()
    for data, target, message in ((new, training, "--overwrite"), (tmp_path / "link.csv", new, "is an input")):
        with pytest.raises(InputError, match=message):
            pnn_dist.prescribe(model, data, target)
    assert before == (training.read_bytes(), new.read_bytes())
    assert pnn_dist.prescribe(model, new, out) == pnn_dist.prescribe(model, new, out) == 3000
    pd.read_csv(out).assign(y=1).to_csv(out, index=False)  # now it is the next log
    with pytest.raises(InputError, match="--overwrite"):
        pnn_dist.prescribe(model, new, out)
    assert pnn_dist.prescribe(model, new, out, overwrite=True) == 3000


def test_explain_and_evaluate_replace_only_their_own_output(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("stages"))

    def refusal(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments))).exception

    for name in ("tree.txt", "tree.json", "tree.sql", "tree.svg"):
        assert not refusal("explain", run, "--out", tmp_path / name) and not refusal(
            "explain", run, "--out", tmp_path / name
        )
    (tmp_path / "mine.sql").write_text("CASE\n  WHEN a THEN 1 END\n")
    for out in (run / "model/bundle.json", run / "metrics.json", tmp_path / "mine.sql"):
        assert "--overwrite" in str(refusal("explain", run, "--out", out))
    for out in (run / "model/bundle.json", run / "metrics.json", tmp_path / "tree.json"):
        assert "--overwrite" in str(refusal("evaluate", run, "absent.csv", "--out", out))
    assert pnn_dist.load(run).id == json.loads((run / "metrics.json").read_text())["model"]


def test_copies_of_private_rows_are_private(fit, log, tmp_path):
    log[0][:600].to_csv(data := tmp_path / "log.csv", index=False)
    data.chmod(0o600)
    model = fit(data, out=tmp_path / "run")
    pnn_dist.prescribe(model, data, tmp_path / "out.csv")
    copies = [tmp_path / "out.csv", tmp_path / "run/stages", *(tmp_path / "run/stages").rglob("*")]
    assert len(copies) > 20 and not any(path.stat().st_mode & 0o077 for path in copies)


@pytest.mark.parametrize(
    ("folder", "file", "allowed"), [(0o755, 0o644, 0o777), (0o755, 0o640, 0o770), (0o700, 0o644, 0o700)]
)
def test_a_copy_may_be_read_by_those_who_could_reach_the_input(folder, file, allowed, tmp_path):
    (data := tmp_path / "in/log.csv").parent.mkdir()
    data.touch()
    data.chmod(file)
    data.parent.chmod(folder)
    assert outputs.permissions([str(data)], str(tmp_path / "out.csv")) == allowed


def test_a_killed_process_leaves_neither_ray_nor_its_folder():
    script = "import pnn_dist, ray\nwith pnn_dist.session():\n"
    script += " print(ray.nodes()[0]['RayletSocketName'], flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as driver:
        folder = Path(*Path(driver.stdout.readline()).parts[:3])
        started = psutil.Process(driver.pid).children(recursive=True)
        assert folder.stat().st_mode & 0o777 == 0o700 and len(started) > 3
        driver.kill()
    deadline = time.monotonic() + 20
    while folder.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    alive = psutil.wait_procs(started, timeout=2)[1]
    assert not folder.exists() and all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_frame_comes_back_as_its_own_kind_and_an_unfamiliar_one_needs_a_flag(fit, model, log, tmp_path):
    frame = log[0][:600]
    expected = model.prescribe(frame)["prescribed_arm"].tolist()
    assert model.prescribe(frame.set_index(["a", "region"]))["prescribed_arm"].tolist() == expected
    for other in (pl.from_pandas(frame), pa.table(frame)):
        answers = model.prescribe(other)
        assert type(answers) is type(other) and pa.table(answers)["prescribed_arm"].to_pylist() == expected
    assert fit(pl.from_pandas(frame)).metrics["problem"]["features"] == ["a", "b", "member", "region"]
    frame.assign(b=1000 * frame.b, flags=1).to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(InputError, match="'b' seems to be in another unit"):
        pnn_dist.prescribe(model, tmp_path / "in.csv", tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()
    pnn_dist.prescribe(model, tmp_path / "in.csv", tmp_path / "out.csv", allow_unfamiliar=True)
    assert pd.read_csv(tmp_path / "out.csv")["pnn_flags"].mode()[0] == "b: out_of_range"
