"""The simulation of the BART paper, with each sample as a Ray task.

    python -m benchmarks.bart_simulation [--samples 100] [--scenarios ABCDEFGH]

Every measure, with its standard error, goes to benchmarks/results/bart_simulation.csv.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import pnn_dist
from pnn_dist.engine.tasks import gather, submit
from pnn_dist.rewards import learner
from pnn_dist.rewards.models.bart import Posterior
from pnn_dist.rules.decision import threshold_loss
from pnn_dist.rules.sweep import RuleComparison
from pnn_dist.spec import Bart, Rules

THRESHOLDS = np.linspace(0, 1, 21)
POPULATION, ROWS = 10_000, 1000

# The log-odds of a good outcome. A to E are binary, a to e take 0 to 3, and Ca and Cb are normal.
SCENARIOS = {
    "A": lambda x, t: 0.5 * x.C + 2 * (x.B + (x.a == 3) * x.A) * t,
    "B": lambda x, t: 0.5 * x.C + 2 * (x.B + (x.a == 3) * (x.b >= 2)) * t,
    "C": lambda x, t: 0.05 * (x.B - x.A) + ((x.a >= 2) + (x.b >= 2) * x.Ca) * t,
    "D": lambda x, t: np.log(np.log((1 * (x.b == 3) + (x.c == 3) + 5 * ((x.a >= 2) + x.A * x.B) * t + 20) ** 2)),
    "E": lambda x, t: x.A + x.B + 2 * t,
    "F": lambda x, t: 0.5 * x.A + 0.5 * x.B + 2 * ((x.Ca < 5) & (x.a < 2)) * t,
    "G": lambda x, t: 0.5 * x.A + 0.5 * x.B + 2 * ((x.Ca < 5) & (x.Cb < 2)) * t,
    "H": lambda x, t: 0.5 * x.Ca + 0.5 * x.Cb + 2 * ((x.Ca < -2) & (x.Cb > 2)) * t,
}


def one_sample(scenario, number):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {name: rng.integers(2, size=POPULATION) for name in "ABCDE"}
        | {name: rng.integers(4, size=POPULATION) for name in "abcde"}
        | {name: rng.normal(size=POPULATION) for name in ("Ca", "Cb")}
    )
    truth = np.array([expit(SCENARIOS[scenario](x, t)) for t in (0, 1)])
    effect = truth[1] - truth[0]
    treated = rng.binomial(1, expit(np.log(3) * (effect - effect.mean()) / (effect.std() or 1)))
    good = rng.binomial(1, np.choose(treated, truth))

    rows = np.random.default_rng([1, number]).choice(POPULATION, ROWS, replace=False)
    codes = x.to_numpy(float)[rows]
    truth = truth[:, rows]
    effect = effect[rows]
    treated = treated[rows]
    good = good[rows]
    inputs = ((codes - codes.mean(0)) / codes.std(0)).astype(np.float32)
    examples = learner.Examples(inputs, treated, np.ones(ROWS), np.arange(ROWS) % 6 == 0)
    propensity = learner.fit(examples, 2, forest=False, size=ROWS, seed=number)
    draws = Posterior.sample(inputs, treated, good, propensity, Bart(), number).draws(inputs)
    comparison = RuleComparison(codes, np.zeros(codes.shape[1], bool), inputs, treated, good, draws, Rules(min_leaf=5))
    results = []
    for threshold in THRESHOLDS:
        best = effect > threshold
        for rule, treats in comparison.simplify(threshold_loss(threshold)).treats.items():
            value = np.choose(treats, truth).mean()
            measures = {"R": 1 - value + threshold * treats.mean(), "V": value, "accuracy": (treats == best).mean()}
            measures |= {
                "precision": best[treats].mean() if treats.any() else np.nan,
                "recall": treats[best].mean() if best.any() else np.nan,
            }
            results.append(
                {"scenario": scenario, "threshold": round(threshold, 2), "rule": rule, "sample": number} | measures
            )
    return pd.DataFrame(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--scenarios", default="".join(SCENARIOS))
    args = parser.parse_args()
    with pnn_dist.session():
        results = pd.concat(
            gather([submit(one_sample, each, number) for each in args.scenarios for number in range(args.samples)])
        )
    measures = ["R", "V", "accuracy", "precision", "recall"]
    (folder := Path(__file__).parent / "results").mkdir(exist_ok=True)
    results.groupby(["scenario", "threshold", "rule"])[measures].agg(["mean", "sem"]).to_csv(
        folder / "bart_simulation.csv"
    )

    by_sample = results.groupby(["scenario", "rule", "sample"])[measures].mean()
    print("Averaged over the thresholds, with standard errors across the samples")
    print(by_sample.groupby(["scenario", "rule"]).agg(lambda each: f"{each.mean():.4f} ± {each.sem():.4f}").to_string())
    print("\nThe distilled rule's R less the directly fitted rule's; the paper claims that it is negative")
    loss = by_sample["R"].unstack("rule")
    paired = pd.DataFrame({family: loss[family] - loss[f"direct_{family}"] for family in ("tree", "logistic")})
    print(paired.groupby("scenario").agg(lambda each: f"{each.mean():+.4f} ± {each.sem():.4f}").to_string())


if __name__ == "__main__":
    main()
