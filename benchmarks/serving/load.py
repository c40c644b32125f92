"""Starting a server, and loading it with wrk."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd
import psutil

import pnn_dist

URL = "http://127.0.0.1:8000"
DOCKERFILE = (Path(__file__).parents[2] / "infra/Dockerfile").read_text()
CLUSTER = dict(each.split("=") for line in re.findall("ENV (RAY_SERVE.*)", DOCKERFILE) for each in shlex.split(line))
SCRIPT = """
wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", io.open("%s", "rb"):read("*a"), "%s"
function done(total, latency)
  local e = total.errors
  io.write(string.format(
    '{"requests": %%d, "seconds": %%f, "refused": %%d, "dropped": %%d, "p50": %%f, "p99": %%f}',
    total.requests, total.duration / 1e6, e.status, e.connect + e.read + e.write + e.timeout,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
"""


def simulated(rows, columns, seed):
    """A log with three arms, in which every fifth column is a category."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(rng.normal(size=(rows, columns)).round(3)).add_prefix("x")
    arm = (log.x0 + 3 * rng.normal(size=rows)).clip(-1.4, 1.4).round().astype(int) + 1
    y = log.x0 + np.choose(arm, [0, log.x1 + log.x2 / 2, np.sign(log.x3)]) + rng.normal(size=rows)
    for name in log.columns[4::5]:
        log[name] = rng.choice(["north", "south", "east", "west", "centre"], rows)
    return log.assign(arm=arm, y=y)


def fitted(columns, seed=0):
    """A run with the default settings, which is kept for the next time."""
    out = f"benchmarks/results/serving-{columns}-{seed}"
    pnn_dist.fit(simulated(10_000, columns, seed), treatment="arm", outcome="y", maximize=True, out=out)
    return out


def post(body):
    with urlopen(Request(f"{URL}/prescribe", body, {"Content-Type": "application/json"})) as answer:
        return json.load(answer)


@contextmanager
def server(name, source, body, *, as_cluster=False):
    """Its process, once it answers `body`. `pnn` is the command, and the other names are in `servers`."""
    assert socket.if_nameindex() == [(1, "lo")], "HAProxy listens on every interface: run this under `unshare --net`."
    module = ["pnn_dist", "serve"] if name == "pnn" else ["benchmarks.serving.servers", name]
    environment, quiet = os.environ | (CLUSTER if as_cluster else {}), subprocess.DEVNULL
    with psutil.Popen([sys.executable, "-m", *module, source], env=environment, stdout=quiet, stderr=quiet) as process:
        try:
            while process.poll() is None:
                with suppress(OSError):
                    post(body)
                    break
                time.sleep(0.5)
            yield process
        finally:
            family = process.children(recursive=True)
            process.send_signal(signal.SIGINT)
            process.wait()
            for survivor in psutil.wait_procs(family, 3)[1]:
                survivor.kill()


def wrk(body, connections, seconds, kind="application/json"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "body").write_bytes(body)
        Path(folder, "post.lua").write_text(SCRIPT % (f"{folder}/body", kind))
        flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{folder}/post.lua"]
        found = json.loads(subprocess.check_output(["wrk", *flags, f"{URL}/prescribe"]).splitlines()[-1])
    rate = (found["requests"] - found["refused"]) / found["seconds"]
    return found | {"rate": rate, "failed": found["refused"] + found["dropped"]}
