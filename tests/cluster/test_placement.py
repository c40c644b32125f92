"""Where work runs changes nothing, and every device gets some."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pnn_dist
from pnn_dist import storage
from pnn_dist.data.split import Part
from pnn_dist.engine.rewards import cross_fit_for, fit_models
from pnn_dist.rewards.nuisance import Job
from tests.support import arms_log, isolated, prepared


@pytest.mark.parametrize("job", [Job("outcome", 0), Job("propensity", 0)])
def test_xgboost_ray_agrees_with_tasks(job, tmp_path):
    """The features have so few values that the workers cut their histograms where one process does."""
    log, _ = arms_log(3000, arms=3, confounding=2)
    log, predictions = log.assign(a=(4 * log.a).round() ** 3, b=log.b // 4), []
    for placement in ("tasks", "xgboost_ray"):
        problem, encoding, cases = prepared(log, rewards={"placement": placement})
        storage.write_table(shard := str(tmp_path / "cases.parquet"), cases.to_arrow())
        cross_fit = cross_fit_for(problem, encoding, Part.TRAIN)
        with pnn_dist.session():
            model, design = fit_models(cross_fit, [job], [shard])[job], cross_fit.examples(job, cases).design
        predictions.append(model.predict(design))
    np.testing.assert_allclose(*predictions, atol=1e-3)
    assert np.abs(predictions[1] - replace(model, trees=b"").predict(design)).mean() > 0.02  # the trees matter


def test_each_gpu_of_each_node_gets_encoders(longformer, tmp_path):
    command = isolated(sys.executable, "-m", "tests.cluster.gpu_cluster", longformer, tmp_path)
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    devices = json.loads(Path(tmp_path, "result.json").read_text())["devices"]
    assert len({device.split(":")[0] for device in devices}) == 2 and all(device.endswith(":0") for device in devices)
