"""The real commands, traced in a network namespace of their own, where nothing can leave whatever they try."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from tests.support import PNN, QUICK_FLAGS, assert_only_loopback, isolated, traced

FIT = ["--treatment", "arm", "--outcome", "y", "--maximize", *QUICK_FLAGS]


def survivors(session):
    """The live processes whose POSIX session ID is `session`."""
    states = (path.read_text().rsplit(")", 1)[1].split() for path in Path("/proc").glob("[0-9]*/stat") if path.exists())
    return [state for state in states if int(state[3]) == session and state[0] != "Z"]


def test_a_fit_on_one_cpu_stops_at_ctrl_c_resumes_and_stays_on_loopback(log, tmp_path):
    log[0][:600].to_csv(tmp_path / "log.csv", index=False)
    command = [*PNN, "fit", tmp_path / "log.csv", *FIT, "--out", tmp_path / "run", "--set", "reading.shard_rows=300"]
    environment = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
    with subprocess.Popen(
        isolated(*command), stderr=subprocess.PIPE, text=True, start_new_session=True, env=environment
    ) as first:
        assert any(line.startswith("✓ embed") for line in first.stderr)
        os.killpg(first.pid, signal.SIGINT)
        assert "Traceback" not in first.stderr.read()
    assert first.returncode == 130
    time.sleep(2)
    assert not survivors(first.pid)

    second = subprocess.run(
        traced(tmp_path / "trace", *command), capture_output=True, text=True, timeout=300, env=environment
    )
    assert second.returncode == 0, second.stderr
    assert re.search("embed +already done", second.stderr) and "pnn serve" in second.stdout
    assert all(line.startswith(("✓", "  ")) for line in second.stderr.splitlines()), second.stderr
    assert (tmp_path / "run/ray.log").stat().st_size
    assert_only_loopback(tmp_path / "trace")


def test_the_server_answers_as_python_does_and_stays_on_loopback(model, run, log, tmp_path):
    frame = log[0][:40].drop(columns=["arm", "y"])
    rows = json.loads(frame.to_json(orient="records", double_precision=15))
    requests = [
        ["/prescribe", {"rows": rows}],
        ["/prescribe", {"rows": rows[:1]}],
        ["/prescribe", {"rows": [rows[1], rows[1] | {"a": "high"}]}],
        ["/prescribe", {"rows": [{"a": 1}]}],
        ["/prescribe", {"rows": rows[:1] * 10_001}],
        ["/prescribe", ["rows"]],
        ["/model", None],
        ["/openapi.json", None],
        ["/model", None, "wrong"],
        ["/metrics", None],
    ]
    client = [sys.executable, "-m", "tests.integration.client", run]
    result = subprocess.run(
        traced(tmp_path / "trace", *client), input=json.dumps(requests), capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr
    statuses, (many, one, bad_value, absent, _, _, described, openapi, _, metrics) = zip(*json.loads(result.stdout))
    assert statuses == (200, 200, 422, 422, 413, 422, 200, 200, 401, 200)
    expected = model.prescribe(frame)
    assert [each["treatment"]["arm"] for each in many["prescriptions"]] == expected["prescribed_arm"].tolist()
    probabilities = pd.DataFrame(each["probabilities"] for each in many["prescriptions"]).add_prefix("p_")
    pd.testing.assert_frame_equal(probabilities, expected[probabilities.columns], atol=1e-5)
    assert one["prescriptions"][0]["treatment"] == many["prescriptions"][0]["treatment"]
    assert (bad_value["row"], bad_value["field"], absent["field"]) == (1, "a", "b")
    assert many["model"] == described["model"] == model.id and "/prescribe" in openapi["paths"]
    assert f'pnn_requests_total{{model="{model.id}",status="422"}} 3' in metrics
    assert_only_loopback(tmp_path / "trace")


def test_off_loopback_the_server_needs_a_token(run):
    result = subprocess.run(
        isolated(*PNN, "serve", run, "--host", "0.0.0.0"), capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 2 and "PNN_TOKEN" in result.stderr
