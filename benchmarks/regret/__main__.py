"""Run the regret benchmark, or the part of it that is missing, and print its tables.

python -m benchmarks.regret [--methods ...] [--problems ...] [--seeds 1 2 3]
"""

import argparse
import json
import tempfile
from contextlib import nullcontext
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import pnn_dist

from .peers import DEPTHS, PEERS, policy_trees
from .problems import CONSTANT, PROBLEMS

RESULTS = Path(__file__).parents[1] / "results" / "regret"


def ours(problem, seed, **settings):
    """What the network and its tree prescribe."""
    with tempfile.TemporaryDirectory() as out:
        settings |= problem.settings | {"outcome": "y", "maximize": True, "test_fraction": 0, "seed": seed}
        model = pnn_dist.fit(problem.log, out=out, **settings)
        answers = [model.prescribe(problem.cases, using=using) for using in ("network", "tree")]
    options = problem.options.add_prefix("prescribed_").reset_index(names="option")
    return [each.merge(options, how="left")["option"].to_numpy() for each in answers]


METHODS = {"pnn": ours, "paper": partial(ours, recipe="paper"), **PEERS, "policy-tree": policy_trees}
ON_REQUEST = {"pnn-unmasked": partial(ours, rewards={"support": 0})}


def measure(name, method, seed):
    """A method that gives several policies has a column for each."""
    path = RESULTS / f"{name}.{method}.{seed}.json"
    if not path.exists():
        problem = (PROBLEMS | CONSTANT)[name](seed)
        scores = map(
            problem.loss if name in CONSTANT else problem.regret,
            np.atleast_2d((METHODS | ON_REQUEST)[method](problem, seed)),
        )
        path.write_text(json.dumps(list(scores)))
        print(name, method, seed, path.read_text(), flush=True)
    columns = {"pnn": ["pnn", "pnn-tree"], "policy-tree": [f"policy-tree-{depth}" for depth in DEPTHS]}.get(
        method, [method]
    )
    return [
        {"problem": name, "method": column, "seed": seed, "score": score}
        for column, score in zip(columns, json.loads(path.read_text()))
    ]


def summarise(scores):
    """Mean by problem, and how far `pnn` is from the allowance over that problem's best peer."""
    table = scores.groupby("problem", sort=False).mean()
    if depths := [name for name in table if name.startswith("policy-tree-")]:  # the best depth for each problem
        table = table.drop(columns=depths).assign(**{"policy-tree": table[depths].min(axis=1)})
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
    with pnn_dist.session() if {"pnn", "paper", *ON_REQUEST} & set(args.methods) else nullcontext():
        runs = [
            run
            for seed, name, method in product(args.seeds, args.problems, args.methods)
            for run in measure(name, method, seed)
        ]
    scores = pd.DataFrame(runs).pivot_table("score", ["problem", "seed"], "method", sort=False)
    constant = scores.index.isin(CONSTANT, level="problem")
    for title, rows in (("Regret", ~constant), ("Loss in outcome units", constant)):
        if rows.any():
            print(f"\n{title}\n{summarise(scores[rows])}")


if __name__ == "__main__":
    main()
