"""Ray Train and DeepSpeed on an embedded Ray. The fits of test_faults.py use Ray Train across nodes."""

import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest

import pnn_dist
from pnn_dist.embed import TextEncoder
from tests.cluster.conftest import wait_for
from tests.support import ARMS, PNN, QUICK, arms_log, assert_only_loopback, chosen, regret, traced


def test_two_workers_match_one_and_a_killed_training_resumes(tmp_path):
    log, truth = arms_log(3000, arms=3)
    search = {"trials": 1, "steps": 40, "rows": 1000, "space": {"dropout": [0.1]}}
    settings = ARMS | QUICK | {"search": search, "reading": {"shard_rows": 300}, "out": tmp_path}
    with pnn_dist.session():
        one, two = (pnn_dist.fit(log, training={"workers": workers}, **settings) for workers in (1, 2))
        assert regret(chosen(two, log), truth) < 0.15
        np.testing.assert_allclose(
            two.prescribe(log).filter(like="p_"), one.prescribe(log).filter(like="p_"), atol=5e-3
        )

        [stage] = tmp_path.glob("stages/search-*")
        (stage / "manifest.json").unlink()
        checkpoints = set(stage.glob("train/workers-2/checkpoint_*"))
        assert checkpoints and pnn_dist.fit(log, training={"workers": 2}, **settings).id == two.id
        assert set(stage.glob("train/workers-2/checkpoint_*")) == checkpoints  # it trained no further


def checkpointed(folder):
    snapshots = folder.glob("run/stages/finetune-*/workers-2/checkpoint_manager_snapshot.json")
    return any("checkpoint_2" in path.read_text() for path in snapshots)


@pytest.mark.parametrize(("zero", "layers", "bf16"), [(2, 1, True), (3, "all", False)])
def test_fine_tuning_finds_what_the_frozen_components_miss(longformer, tmp_path, zero, layers, bf16):
    """One word sets the best arm, and the single component that is kept follows the others."""
    rng = np.random.default_rng(0)
    log, good = arms_log(2400, effect=0)[0], rng.random(2400) < 0.5
    notes = [" ".join(f"w{i}" for i in [50 + each, *rng.integers(40, size=5)]) for each in good]
    log = log.assign(note=pd.Series(notes).mask(log.index % 50 == 0), y=log.y + log.arm * np.where(good, 1.5, -1.5))
    log.to_parquet(tmp_path / "log.parquet")
    finetune = {"layers": layers, "zero": zero, "bf16": bf16, "epochs": 3, "learning_rate": 3e-3}
    settings = {"text": "note", "text_model": longformer, "embedding": {"components": 1}, "training": {"workers": 2}}
    (tmp_path / "spec.yaml").write_text(json.dumps(ARMS | QUICK | settings | {"finetune": finetune}))
    command = [*PNN, "fit", "log.parquet", "--config", "spec.yaml", "--out", "run"]
    if zero == 2:  # it is killed after its first epoch, which the second command must not train again
        with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as first:
            wait_for(lambda: checkpointed(tmp_path) or first.poll() is not None, 500)
            os.killpg(first.pid, signal.SIGKILL)
        [exported] = tmp_path.glob("run/stages/finetune-*/epoch-1/revision.json")
        moment = exported.stat().st_mtime_ns
    result = subprocess.run(traced("trace", *command), capture_output=True, text=True, cwd=tmp_path, timeout=500)
    assert result.returncode == 0, result.stderr
    assert_only_loopback(tmp_path / "trace")
    assert zero == 3 or exported.stat().st_mtime_ns == moment

    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    values = metrics["finetune"]["validation_values"]
    assert max(values) > values[0] + 0.2 and metrics["policy"]["gain_over_best_single"]["low"] > 0.1
    shutil.rmtree(tmp_path / "run/stages")
    model = pnn_dist.load(tmp_path / "run")
    for using in ("network", "tree"):
        assert (chosen(model, log, using=using) == good).mean() > (0.7 if layers == 1 else 0.9)
    before, after = (TextEncoder(name).model.model for name in (longformer, model.encoders["note"].name))
    same = [
        a.output.dense.weight.equal(b.output.dense.weight) for a, b in zip(before.encoder.layer, after.encoder.layer)
    ]
    assert same == [layers == 1, False]
