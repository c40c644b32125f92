"""serve/config.yaml, deployed with Ray's own command under the image's settings, on a registry in S3."""

import os
import runpy
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import requests
import yaml

import pnn_dist
from benchmarks.serving.load import CLUSTER
from tests.cluster.conftest import DASHBOARD, wait_for
from tests.integration.client import records
from tests.support import ARMS, MINILM, QUICK, ROOT, scans

URL, REGISTRY, TOKEN = "http://127.0.0.1:8000", "s3://pnn/registry", {"Authorization": "Bearer callers"}
BRISK = {"least": 1, "most": 2, "busy": 0.25, "up_seconds": 1, "down_seconds": 5}


@pytest.fixture(scope="module")
def node(environment):
    """One node, as several on a machine would all want port 8000. Its GPU is only declared."""
    from ray.cluster_utils import Cluster

    with pytest.MonkeyPatch.context() as patch:
        brief = {"RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "5"}
        for name, value in (CLUSTER | brief | {"PNN_TOKEN": "callers"}).items():
            patch.setenv(name, value)
        nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 8, "num_gpus": 1, "dashboard_port": 8265})
        try:
            yield nodes
        finally:
            subprocess.run(["serve", "shutdown", "--yes", "--address", DASHBOARD], timeout=200)
            nodes.shutdown()


@pytest.fixture(scope="module")
def frame(log):
    return log[0][:1200].assign(scan=scans(4, 0) * 300)


@pytest.fixture(scope="module")
def models(s3, frame, tmp_path_factory):
    """One of tables alone, and one that reads notes and images too."""
    with pnn_dist.session():
        return [
            pnn_dist.fit(frame, out=tmp_path_factory.mktemp("run"), **ARMS, **QUICK, **inputs)
            for inputs in ({"ignore": ["note", "scan"]}, {"text": "note", "text_model": MINILM, "image": "scan"})
        ]


def deployments():
    status = requests.get(f"{DASHBOARD}/api/serve/applications/", headers={"Authorization": "Bearer secret"}).json()
    application = status["applications"].get("pnn", {"status": "", "deployments": {}})
    assert application["status"] != "DEPLOY_FAILED", application["message"]
    return application["deployments"]


def running(name):
    return [each["pid"] for each in deployments().get(name, {}).get("replicas", []) if each["state"] == "RUNNING"]


@pytest.fixture(scope="module")
def client(models, node, tmp_path_factory):
    pnn_dist.promote(models[0], REGISTRY, force=True)
    config = yaml.safe_load((ROOT / "serve/config.yaml").read_text().replace("${bucket}", "pnn"))
    config["applications"][0]["args"] |= {"policy": BRISK, "encoders": BRISK | {"most": 1}}
    (path := tmp_path_factory.mktemp("serve") / "serve.yaml").write_text(yaml.safe_dump(config))
    subprocess.run(["serve", "deploy", path, "--address", DASHBOARD], check=True)

    def answers():
        with suppress(requests.ConnectionError):
            return running("policy") and requests.get(f"{URL}/healthz").ok

    wait_for(answers)
    return runpy.run_path(str(ROOT / "serve/client.py"))["Client"](URL, "callers")


@contextmanager
def load(row, callers=6):
    """Yields the model, or else the status, of every answer so far. Nothing is retried."""
    seen, stop = [], threading.Event()

    def call():
        with requests.Session() as session:
            while not stop.is_set():
                try:
                    answer = session.post(f"{URL}/prescribe", json={"rows": [row]}, headers=TOKEN, timeout=120)
                    seen.append(answer.json()["model"] if answer.ok else answer.status_code)
                except requests.RequestException as error:
                    seen.append(repr(error))

    threads = [threading.Thread(target=call) for _ in range(callers)]
    for thread in threads:
        thread.start()
    try:
        yield seen
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def test_replicas_rise_under_load_a_killed_one_is_replaced_and_they_fall(client, models):
    assert requests.get(f"{URL}/model").status_code == 401 and not running("text")
    with load(client.example()[0]) as seen:
        victim, _ = wait_for(lambda: len(pids := running("policy")) == 2 and pids)
        before = len(seen)
        wait_for(lambda: len(seen) > before + 1000)  # by when HAProxy knows both
        assert set(seen) == {models[0].id}
        os.kill(victim, signal.SIGKILL)
        wait_for(lambda: len(set(running("policy")) - {victim}) == 2)
    assert len(seen) - seen.count(models[0].id) <= 6  # each caller had one request in hand
    wait_for(lambda: len(running("policy")) == 1)
    assert 'pnn_replicas{deployment="policy"} 1' in requests.get(f"{URL}/metrics", headers=TOKEN).text


def test_a_promotion_that_brings_encoders_fails_no_request_and_they_answer_as_python_does(client, models, frame):
    rows = records(frame[:8].drop(columns=["arm", "y"]))
    with load(rows[0] | {"scan": None}, 2) as seen:
        pnn_dist.promote(models[1], REGISTRY, force=True)
        wait_for(lambda: models[1].id in seen[-5:])
        served = [each["probabilities"]["1"] for each in client.prescribe(rows)["prescriptions"]]
        np.testing.assert_allclose(served, models[1].prescribe(frame[:8])["p_1"], atol=1e-4)
        with pytest.raises(requests.HTTPError, match=r"422: .*rows\[1\].scan"):
            client.prescribe([rows[0], rows[1] | {"scan": rows[1]["scan"][:-40]}])
        assert deployments()["text"]["deployment_config"]["ray_actor_options"]["num_gpus"] == 0.5

        (victim,) = running("text")
        os.kill(victim, signal.SIGKILL)
        wait_for(lambda: set(running("text")) - {victim})
        pnn_dist.roll_back(REGISTRY)
        wait_for(lambda: seen[-1] == models[0].id)
    assert set(seen) == {model.id for model in models}
