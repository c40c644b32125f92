"""A real S3 server and a Ray cluster of three nodes. `make test-cluster` gives them a network of their own."""

import json
import os
import socket
import subprocess
import sys
import time

import boto3
import numpy as np
import pytest
from botocore.exceptions import BotoCoreError, ClientError

from pnn_dist import storage
from pnn_dist.data.files import from_frame
from pnn_dist.engine import session
from tests.support import ARMS, QUICK, arms_log

ENDPOINT, DASHBOARD = "http://127.0.0.1:8333", "http://127.0.0.1:8265"


def wait_for(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {condition}"
        time.sleep(0.05)
    return found


@pytest.fixture(scope="session", autouse=True)
def environment(private_cache, tmp_path_factory):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("Ray's dashboard calls cloud metadata addresses, so run these with `make test-cluster`.", 1)
    (home := tmp_path_factory.mktemp("home")).joinpath("ray_bootstrap_config.yaml").write_text("{}")  # or not even then
    variables = {
        "HOME": str(home),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "AWS_ENDPOINT_URL": ENDPOINT,
        "AWS_ACCESS_KEY_ID": "admin",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "secret",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (variables | session.DRIVER | session.LOOPBACK).items():
            patch.setenv(name, value)
        yield


class S3:
    """SeaweedFS, with the bucket `pnn`, and the users `admin` and `reader`."""

    def __init__(self, folder):
        users = {"admin": ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"]}
        identities = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": "secret"}], "actions": actions}
            for name, actions in users.items()
        ]
        (folder / "users.json").write_text(json.dumps({"identities": identities}))
        self.folder = folder
        self.start()

    def start(self):
        flags = "-ip=127.0.0.1 -dir=. -s3 -s3.config=users.json -master.volumeSizeLimitMB=256 -volume.max=40"
        command = ["nice", "weed", "server", *flags.split()]  # after a restart it can spin, and would starve the nodes
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stderr=log, stdout=log)
        wait_for(self.takes_writes)

    def takes_writes(self):
        client = boto3.client("s3", endpoint_url=ENDPOINT)
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket="pnn")
            return client.put_object(Bucket="pnn", Key="ready", Body=b"yes" * 1000)
        except (BotoCoreError, ClientError):
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="session")
def s3(environment, tmp_path_factory):
    server = S3(tmp_path_factory.mktemp("s3"))
    yield server
    server.stop()


@pytest.fixture(scope="module")
def cluster(environment):
    """A head that does no work, and two nodes of one CPU."""
    from ray.cluster_utils import Cluster

    nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "dashboard_port": 8265, "no_monitor": False})
    try:
        for _ in range(2):
            nodes.add_node(num_cpus=1)
        yield nodes
    finally:
        nodes.shutdown()


@pytest.fixture(scope="session")
def log():
    """The best arm shows in a number and in a note."""
    frame, truth = arms_log(3000, confounding=0)
    good = np.arange(3000) % 3 == 0
    truth = truth + np.outer(np.where(good, 1, -0.5), [0, 1])
    notes = [f"w{i % 20} " + ("w50 " if each else "w51 ") * 3 for i, each in enumerate(good)]
    return frame.assign(note=notes, y=frame.y + frame.arm * np.where(good, 1, -0.5)), truth


@pytest.fixture(scope="session")
def settings(s3, log, longformer):
    """A fit from S3 that uses every kind of worker."""
    storage.write_table("s3://pnn/data/log.parquet", from_frame(log[0]))
    return (
        ARMS
        | QUICK
        | {
            "data": "s3://pnn/data/*.parquet",
            "text": "note",
            "text_model": longformer,
            "propensity": {"1": 0.5},
            "reading": {"shard_rows": 750},
            "embedding": {"components": 4},
            "rewards": QUICK["rewards"] | {"placement": "xgboost_ray"},
            "search": {"trials": 2, "steps": 300, "rows": 1500},
        }
    )
