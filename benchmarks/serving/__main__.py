"""Throughput and latency beside plain servers of the same model: `python -m benchmarks.serving [COLUMNS ...]`."""

import json
import signal
import sys

import pyarrow as pa

import pnn_dist
from benchmarks.serving.load import fitted, post, server, simulated, wrk
from pnn_dist.serving.openapi import ARROW

SECONDS = 15
ONE, ALONE, MANY, MANY_ARROW = "1 row, 64 connections", "1 row, 1 connection", "1,000 rows", "1,000 rows as Arrow"
CONTENDERS = {  # the server, whether it has the cluster's settings, and its loads
    "pnn-dist, cluster settings": ("ours", True, [ONE, MANY, MANY_ARROW, ALONE]),
    "pnn serve": ("pnn", False, [ONE, MANY, MANY_ARROW, ALONE]),
    "Empty handler, cluster settings": ("empty", True, [ONE]),
    "Default Serve with pandas": ("default_serve", False, [ALONE, ONE]),
    "FastAPI, pandas and torch": ("fastapi", False, [ALONE, MANY, ONE]),
}


def compare(columns):
    run, cases = fitted(columns), simulated(1000, columns, 99).drop(columns=["arm", "y"])
    one, many = (json.dumps({"rows": cases[:count].to_dict("records")}).encode() for count in (1, 1000))
    table, stream = pa.Table.from_pandas(cases), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    loads = {ONE: (one, 64), ALONE: (one, 1), MANY: (many, 16), MANY_ARROW: (stream.getvalue().to_pybytes(), 16, ARROW)}
    expected = pnn_dist.load(run).prescribe(cases)["prescribed_arm"]
    for label, (name, as_cluster, its) in CONTENDERS.items():
        with server(name, run, one, as_cluster=as_cluster):
            if name != "empty":
                assert (expected == [each["treatment"]["arm"] for each in post(many)["prescriptions"]]).mean() > 0.99
            for load in its:
                body, connections, *kind = loads[load]
                scales = load == its[0] and name in ("ours", "empty", "pnn")
                wrk(body, connections, 45 if scales else 3, *kind)
                found = wrk(body, connections, SECONDS if connections > 1 else 4, *kind)
                figures = "{rate:,.0f} | {p50:.1f} | {p99:.1f} | {failed}".format(**found)
                print(f"| {columns} | {load} | {label} | {figures} |", flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or a background job's servers would ignore it
    print("| Columns | Load | Server | Requests/s | p50 ms | p99 ms | Failed |")
    for columns in map(int, sys.argv[1:] or [10, 50]):
        compare(columns)
