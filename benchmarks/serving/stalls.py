"""How long one-row requests to `pnn serve` wait beside a large one: `python -m benchmarks.serving.stalls`."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import numpy as np

from benchmarks.process import timed
from benchmarks.serving.load import post, server

MODEL = "tests/fixtures/format-1/model"
ROW = {
    "a": 0.3,
    "b": 80,
    "region": "east",
    "member": True,
    "code": "010",
    "size": "M",
    "day": "2024-02-17",
    "v": [0, 1],
}
LARGE = {
    "10,000 plain rows": [ROW] * 10_000,
    "10,000 rows of spelt-out dates and amounts": [ROW | {"b": "$80", "day": "17 Feb 2024 10:30"}] * 10_000,
    "A date of 10 million digits": [ROW | {"day": "2024-02-17" + "1" * 10**7}],
    "11 MB of empty lists": [[]] * 3_600_000,
    "30 MB of numbers in one vector": [ROW | {"v": [0] * 15_000_000}],
}


def body(rows):
    return json.dumps({"rows": rows}, separators=(",", ":")).encode()


def status(content):
    try:
        return post(content) and 200
    except HTTPError as error:
        return error.code


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or a background job's server would ignore it
    with server("pnn", MODEL, one := body([ROW])), ThreadPoolExecutor(1) as thread:
        print(f"Alone: {1000 * np.median([timed(post, one)[1] for _ in range(100)]):.0f} ms")
        for name, rows in LARGE.items():
            large, waits = thread.submit(timed, status, body(rows)), []
            while not (large.done() and waits):
                waits.append(1000 * timed(post, one)[1])
            print("| {} | {} | {:.2f} | {:.0f} | {:.0f} |".format(name, *large.result(), np.median(waits), max(waits)))
