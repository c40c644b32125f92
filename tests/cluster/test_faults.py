import json
import os
import subprocess
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import pytest
import requests

import pnn_dist
from pnn_dist import InputError, storage
from pnn_dist.bundle import save
from pnn_dist.rewards.table import RewardTable
from tests.cluster.conftest import DASHBOARD, wait_for
from tests.support import PNN, chosen, pnn, regret


@pytest.fixture(scope="module")
def spec(settings, tmp_path_factory):
    (path := tmp_path_factory.mktemp("spec") / "spec.yaml").write_text(json.dumps(settings))
    return path


@pytest.fixture(scope="module")
def undisturbed(cluster, spec):
    result = pnn("fit", "--config", spec, "--out", "s3://pnn/calm", "--address", DASHBOARD)
    assert result.returncode == 0, result.stdout + result.stderr
    return pnn_dist.load("s3://pnn/calm")


def test_a_job_fits_from_s3_to_s3_on_several_nodes(undisturbed, log):
    assert regret(chosen(undisturbed, log[0]), log[1]) < 0.15
    assert undisturbed.metrics["search"]["all_rows"] and undisturbed.metrics["rewards"]["placement"] == "xgboost_ray"
    assert storage.children("s3://pnn/calm/cache", "*.parquet", recursive=True)
    assert storage.children("s3://pnn/calm/stages", "stack.safetensors", recursive=True)
    listed = requests.get(f"{DASHBOARD}/api/v0/tasks?limit=10000", headers={"Authorization": "Bearer secret"}).json()
    assert len({task["node_id"] for task in listed["data"]["result"]["result"] if task["name"] == "_attempt"}) == 2


def test_prescribing_on_the_cluster_from_s3_to_s3(cluster, undisturbed, settings, log):
    pnn_dist.prescribe("s3://pnn/calm", settings["data"], "s3://pnn/answers.parquet", address=cluster.address)
    found, expected = storage.read_table("s3://pnn/answers.parquet").to_pandas(), undisturbed.prescribe(log[0])
    pd.testing.assert_frame_equal(found.filter(regex="^p"), expected.filter(regex="^p"), atol=1e-4)


def worker(title):
    """One of our own cluster's processes, by what Ray says that it is running."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if (name := " ".join(process.cmdline())).startswith("ray::") and title in name:
                return process
    return None


def test_a_fit_outlives_the_loss_of_everything_in_turn(cluster, s3, spec, undisturbed, log, tmp_path):
    command = [*PNN, "fit", "--config", spec, "--out", "s3://pnn/storm", "--address", cluster.address]
    output = tmp_path / "output"

    def when(condition):
        found = wait_for(lambda: condition() or driver.poll() is not None)
        assert driver.poll() is None, output.read_text()
        return found

    def written(name):
        return storage.children("s3://pnn/storm/stages", name, recursive=True)

    with output.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as driver:
        try:
            when(lambda: worker("Embedder")).kill()
            when(lambda: "✓ text" in output.read_text())
            s3.stop()
            s3.start()
            when(lambda: worker("RayXGBoostActor.train")).kill()
            when(lambda: worker("ImplicitFunc.train")).kill()
            when(lambda: written("stack.safetensors"))
            when(lambda: worker("RayTrainWorker")).kill()
            when(lambda: not worker("RayTrainWorker"))
            when(lambda: worker("RayTrainWorker"))
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)  # and it is not replaced
            when(lambda: "✓ search" in output.read_text())
        finally:
            driver.kill()
    assert "workers-1" in str(written("*"))
    cluster.add_node(num_cpus=1)
    again = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert again.returncode == 0 and "search      already done" in again.stderr, again.stderr

    model = pnn_dist.load("s3://pnn/storm")
    calm, storm = (
        RewardTable.load(
            [path for path in storage.children(f"s3://pnn/{run}/stages", recursive=True) if is_rewards(path)]
        )
        for run in ("calm", "storm")
    )
    np.testing.assert_array_equal(storm.row, calm.row)
    assert model.metrics["evaluated_rows"] == undisturbed.metrics["evaluated_rows"] == 3000 - len(np.unique(storm.row))
    assert model.metrics["policy"]["value"] == pytest.approx(undisturbed.metrics["policy"]["value"], abs=0.01)
    assert (chosen(model, log[0]) == chosen(undisturbed, log[0])).mean() > 0.99


def is_rewards(path):
    return "/rewards-" in path and "/rows/0" in path


def test_a_full_disk_is_named_and_leaves_no_half_written_bundle(undisturbed, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", tmp_path], check=True)
    try:
        with pytest.raises(OSError, match="is full"):
            save(undisturbed, str(tmp_path / "model"))
        assert not list((tmp_path / "model").iterdir())
        flags = ["--treatment", "arm", "--outcome", "y", "--maximize", "--out", tmp_path / "run"]
        result = pnn("fit", "s3://pnn/data", *flags)
        assert result.returncode == 1 and "is full" in result.stderr and "Traceback" not in result.stderr, result.stderr
    finally:
        subprocess.run(["umount", tmp_path], check=True)


def test_a_bundle_is_evaluated_on_a_cluster_that_is_already_attached(cluster, undisturbed, log):
    assert undisturbed.card.spec.rewards.placement == "auto"  # the fit's `xgboost_ray` stays behind
    with pnn_dist.session(cluster.address):
        assert pnn_dist.evaluate_run(undisturbed, log[0])["policy"]["gain_over_best_single"]["low"] > 0


def test_a_folder_that_the_nodes_cannot_see_is_refused(cluster, settings, tmp_path):
    private = os.open(tmp_path, os.O_RDONLY)  # a path through it means something only in this process
    with pytest.raises(InputError, match="cannot see the folder"):
        pnn_dist.fit(**settings, out=f"/proc/self/fd/{private}/run", address=cluster.address)
    os.close(private)


def test_workers_make_do_with_what_other_work_leaves(cluster, monkeypatch):
    from pnn_dist.engine import cluster as resources

    monkeypatch.setattr(resources, "PATIENCE", 3)
    with pnn_dist.session(cluster.address), resources.reserved(resources.WorkerGroup(1, {"CPU": 1})) as other:
        assert other.wait(60)
        given = resources.retry(lambda workers: workers, lambda: resources.WorkerGroup(2, {"CPU": 1}), (), "Training")
    assert given == (1, {"CPU": 1})


def test_resources_that_never_come_are_refused_and_those_on_their_way_awaited(cluster, monkeypatch, capsys):
    from pnn_dist.display.progress import Progress
    from pnn_dist.engine import cluster as resources

    monkeypatch.setattr(resources, "PATIENCE", 2)
    with pnn_dist.session(cluster.address):
        with pytest.raises(InputError, match=r"needs 3 x 1 CPU\. The cluster has room for 2, and no autoscaler"):
            resources.require(3, {"CPU": 1}, "Training", Progress())
        added, start = [], time.monotonic()

        def launching():
            if time.monotonic() > start + 3 and not added:
                added.append(cluster.add_node(num_cpus=0, num_gpus=1))
            return True

        monkeypatch.setattr(resources.ray_internals, "is_launching_nodes", launching)
        resources.require(1, {"GPU": 1}, "Embedding", Progress(shown=True))
        cluster.remove_node(added[0])
    assert "waiting for the autoscaler to supply 1 x 1 GPU" in capsys.readouterr().err
