"""The seconds of each command and function, on a small input and a large one: `python -m benchmarks.commands`."""

import subprocess
import sys
import tempfile

import pnn_dist
from benchmarks.process import timed
from benchmarks.serving.load import fitted, simulated

SIZES = 1000, 1_000_000
PROBLEM = ["--treatment", "arm", "--outcome", "y", "--maximize"]


def command(*arguments, status=0):
    done, seconds = timed(subprocess.run, [sys.executable, "-m", "pnn_dist", *arguments], capture_output=True)
    assert done.returncode == status, done.stderr
    return seconds


def main(folder):
    run = fitted(10)
    model, logs = pnn_dist.load(run), [simulated(rows, 10, 7) for rows in SIZES]
    model.prescribe(logs[0])
    for log in logs:
        log.to_csv(f"{folder}/{len(log)}.csv", index=False)
        log.to_parquet(f"{folder}/{len(log)}.parquet")

    def prescribe(log, ending):
        return command("prescribe", run, f"{folder}/{len(log)}.{ending}", "--out", f"{folder}/out.{ending}")

    by_size = {
        "`pnn check`, CSV": lambda log: command("check", f"{folder}/{len(log)}.csv", *PROBLEM),
        "`pnn prescribe`, CSV": lambda log: prescribe(log, "csv"),
        "`pnn prescribe`, Parquet": lambda log: prescribe(log, "parquet"),
        "`pnn evaluate`, Parquet": lambda log: command("evaluate", run, f"{folder}/{len(log)}.parquet"),
        "`pnn_dist.check(frame)`": lambda log: timed(pnn_dist.check, log, treatment="arm", outcome="y", maximize=True)[
            1
        ],
        "`model.prescribe(frame)`": lambda log: timed(model.prescribe, log)[1],
    }
    for name, work in by_size.items():
        print(f"| {name} | {' | '.join(f'{work(log):.3g}' for log in logs)} |", flush=True)
    for name, seconds in {
        "`pnn --help`": command("--help"),
        "A mistyped flag": command("fit", "--outcom", "y", status=2),
        "A mistyped column": command(
            "fit", f"{folder}/1000.csv", *PROBLEM, "--group", "x", "--out", f"{folder}/r", status=2
        ),
        "`pnn explain`": command("explain", run),
        "`pnn promote`": command("promote", run, f"{folder}/registry"),
    }.items():
        print(f"| {name} | {seconds:.3g} | |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
