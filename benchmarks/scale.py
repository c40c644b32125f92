"""Whole default fits of a simulated log with 50 columns: their time, memory and regret.

python -m benchmarks.scale forest 5000 200000       beside EconML's causal forest
python -m benchmarks.scale memory 1000000 10000000  with a prescribe of the same rows
"""

import argparse
import shutil
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

import pnn_dist
from benchmarks.process import pnn, python, timed
from benchmarks.regret.peers import causal_forest
from benchmarks.regret.problems import Problem

COLUMNS, GROUP_ROWS = 50, 250_000
FLAGS = ["--treatment=arm", "--outcome=y", "--maximize"]


def draw(rows, seed):
    """A confounded log of two arms, and each row's true mean under both."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(COLUMNS, rows)).astype(np.float32)
    base = x[0] + np.sin(2 * x[1]) + 0.5 * (x[2] > 0) * x[3] + 0.1 * x[10:30].sum(0)
    effect = 0.5 * np.tanh(x[0] + x[4]) + 0.4 * np.sign(x[5] - 0.3) + 0.25 * x[6] * x[7] + 0.05 * x[30:40].sum(0)
    arm = rng.binomial(1, expit(0.6 * x[0] - 0.4 * x[2]))
    log = pd.DataFrame(x.T).add_prefix("x").assign(arm=arm, y=rng.normal(base + arm * effect))
    return log, np.column_stack([base, base + effect])


def judge(log):
    cases, truth = draw(20_000, 0)
    return Problem(log, cases.drop(columns=["arm", "y"]), truth, pd.DataFrame({"arm": [0, 1]}))


def write(rows, path):
    """One file, which is the harder case."""
    with pq.ParquetWriter(path, pa.table(draw(1, 0)[0]).schema, use_dictionary=False) as file:
        for at, start in enumerate(range(0, rows, GROUP_ROWS), 1):
            file.write(pa.table(draw(min(GROUP_ROWS, rows - start), at)[0]))


def fit(rows, folder, *flags):
    write(rows, f"{folder}/log.parquet")
    usage = pnn("fit", f"{folder}/log.parquet", *FLAGS, f"--out={folder}/run", *flags)
    problem = judge(None)
    regret = problem.regret(pnn_dist.load(f"{folder}/run").prescribe(problem.cases)["prescribed_arm"].to_numpy())
    print(f"{rows:,} rows: fit in {usage.seconds:.0f} s, regret {regret:.4f}", flush=True)
    return usage


def forest(rows, folder):
    """Both learn from every row, as in the regret benchmark, and the forest has every core."""
    ours, problem = fit(rows, folder, "--test-fraction=0"), judge(pd.read_parquet(f"{folder}/log.parquet"))
    option, seconds = timed(causal_forest, problem, 0, jobs=-1)
    print(f"  the forest in {seconds:.0f} s ({seconds / ours.seconds:.2f}x), regret {problem.regret(option):.4f}")


def memory(rows, folder):
    idle = python("-c", "import time, pnn_dist\nwith pnn_dist.session(): time.sleep(4)").tree
    fitted = fit(rows, folder)
    shutil.rmtree(f"{folder}/run/stages")
    scored = pnn("prescribe", f"{folder}/run", f"{folder}/log.parquet", f"--out={folder}/answers.parquet")
    print(f"  the table as float32 is {rows * COLUMNS * 4 / 2**20:,.0f} MB, and idle Ray takes {idle:,.0f} MB")
    for name, usage in (("fit", fitted), ("prescribe", scored)):
        print(f"  {name}: {usage.seconds:.0f} s, {usage.tree:,.0f} MB in all, {usage.driver:,.0f} MB in the driver")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["forest", "memory"])
    parser.add_argument("rows", type=int, nargs="+")
    args = parser.parse_args()
    for count in args.rows:
        with tempfile.TemporaryDirectory() as scratch:
            {"forest": forest, "memory": memory}[args.which](count, scratch)
