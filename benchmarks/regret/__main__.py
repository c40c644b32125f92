"""Run the regret benchmark, or the part of it that is missing, and print its tables.

python -m benchmarks.regret [--methods ...] [--problems ...] [--seeds 1 2 3]
"""

import argparse
import json
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd

from .peers import PEERS
from .problems import CONSTANT, PROBLEMS

RESULTS = Path(__file__).parents[1] / "results" / "regret"


def ours(problem, seed, **settings):
    import pnn_dist

    with tempfile.TemporaryDirectory() as out:
        settings |= problem.settings | {"outcome": "y", "maximize": True, "test_fraction": 0, "seed": seed}
        answers = pnn_dist.fit(problem.log, out=out, **settings).prescribe(problem.cases)
    options = problem.options.add_prefix("prescribed_").reset_index(names="option")
    return answers.merge(options, how="left")["option"].to_numpy()


METHODS = {"pnn": ours, "paper": partial(ours, recipe="paper"), **PEERS}


def measure(name, method, seed):
    path = RESULTS / f"{name}.{method}.{seed}.json"
    if not path.exists():
        problem = (PROBLEMS | CONSTANT)[name](seed)
        start = time.perf_counter()
        chosen = METHODS[method](problem, seed)
        score = problem.loss(chosen) if name in CONSTANT else problem.regret(chosen)
        path.write_text(json.dumps({"score": score, "seconds": time.perf_counter() - start}))
        print(name, method, seed, path.read_text(), flush=True)
    return {"problem": name, "method": method, "seed": seed, **json.loads(path.read_text())}


def summarise(scores):
    """Mean by problem, and how far `pnn` is from the allowance over that problem's best peer."""
    table = scores.groupby("problem", sort=False).mean()
    table.loc["mean"] = table.mean()
    peers = [name for name in PEERS if name in table]
    if peers and "pnn" in table:
        for name, best in table[peers].drop("mean").idxmin(axis=1).items():
            paired = (scores["pnn"] - scores[best])[name]
            table.loc[name, ["excess", "allowed"]] = paired.mean(), 0.03 + 2 * paired.sem()
    return table.round(3).to_string(na_rep="")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS | CONSTANT))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    args = parser.parse_args()
    RESULTS.mkdir(parents=True, exist_ok=True)
    runs = [
        measure(name, method, seed) for seed, name, method in product(args.seeds, args.problems, args.methods)
    ]
    scores = pd.DataFrame(runs).pivot_table("score", ["problem", "seed"], "method", sort=False)
    constant = scores.index.isin(CONSTANT, level="problem")
    for title, rows in (("Regret", ~constant), ("Loss in outcome units", constant)):
        if rows.any():
            print(f"\n{title}\n{summarise(scores[rows])}")


if __name__ == "__main__":
    main()
