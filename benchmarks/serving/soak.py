"""Five minutes of load across promotions, and then a killed replica: `python -m benchmarks.serving.soak`."""

import json
import re
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pnn_dist
from benchmarks.serving.load import URL, fitted, post, server, simulated, wrk

CONNECTIONS = 64


def replicas(process):
    return [each for each in process.children(recursive=True) if ":policy" in " ".join(each.cmdline())]


def running():
    with urlopen(f"{URL}/metrics") as page:
        return int(float(re.search(r'deployment="policy"} (.*)', page.read().decode())[1]))


def watch(process, body, seconds, start):
    time.sleep(max(0, start + seconds - time.monotonic()))
    family = [process, *process.children(recursive=True)]
    whole = sum(each.memory_full_info().pss for each in family if each.status() != "zombie") / 2**20
    each = [round(replica.memory_info().rss / 2**20) for replica in replicas(process)]
    print(f"{seconds} s: model {post(body)['model']}, {whole:,.0f} MB in all, replicas of {each} MB", flush=True)


def main(registry):
    runs = [fitted(10, seed) for seed in (0, 1)]
    body = json.dumps({"rows": simulated(1, 10, 99).drop(columns=["arm", "y"]).to_dict("records")}).encode()
    pnn_dist.promote(runs[0], registry)
    with server("ours", registry, body, as_cluster=True) as process, ThreadPoolExecutor() as thread:
        start, load = time.monotonic(), thread.submit(wrk, body, CONNECTIONS, 300)
        for seconds in (5, 60, 120, 180, 240, 295):
            watch(process, body, seconds, start)
            if seconds in (120, 240):
                pnn_dist.promote(runs[seconds == 120], registry)
        print("Across the promotions:", load.result(), flush=True)

        load, before = thread.submit(wrk, body, CONNECTIONS, 40), running()
        time.sleep(10)
        (victim := replicas(process)[0]).kill()
        killed = time.monotonic()
        time.sleep(2)
        while running() < before or victim in replicas(process) or len(replicas(process)) < before:
            time.sleep(0.5)
        print(f"One of {before} replicas was replaced in {time.monotonic() - killed:.0f} s:", load.result(), flush=True)

        idle = time.monotonic()
        while running() > 1:
            time.sleep(5)
        print(f"Back to one replica after {time.monotonic() - idle:.0f} s without load")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
