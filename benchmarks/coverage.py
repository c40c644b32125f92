"""How often the 95% interval covers the true gain, with a fitted policy held fixed and its evaluation set redrawn.

    python -m benchmarks.coverage [SCENARIO ...] [--sets 1000]
    python -m benchmarks.coverage --null-fits 40

Each set goes through the evaluation stage's own functions, in this process to spare Ray's overhead.
"""

import argparse
import tempfile
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xgboost
from scipy.special import expit, softmax

import pnn_dist
from pnn_dist.data import files
from pnn_dist.data.arrays import picked
from pnn_dist.data.columns import typed
from pnn_dist.data.problem import survey
from pnn_dist.data.split import Part
from pnn_dist.engine.rewards import cross_fit_for
from pnn_dist.evaluate.diagnostics import is_deterministic
from pnn_dist.evaluate.scorer import Scorer
from pnn_dist.rewards.logging_rule import LoggingRule, search

GRID = np.array([0, 2.5, 5, 7.5, 10])


@dataclass
class Scenario:
    rows: int = 2000
    confounding: float = 0.8
    effect: float = 1
    clusters: int = 0
    rate: float = 0
    dose: str = ""

    def draw(self, seed, rows=None):
        """A log, each row's true mean under each option, and that under the treatment that it got."""
        rng, rows = np.random.default_rng(seed), rows or self.rows
        x = rng.normal(size=(rows, 5))
        log = pd.DataFrame(x).add_prefix("x")
        base = x[:, 0] + 0.5 * np.sin(2 * x[:, 1]) + 0.5 * (x[:, 2] > 0)
        habit = self.confounding * (x[:, 0] + (x[:, 2] > 0) - 0.5)
        benefit = self.effect * (0.6 * x[:, 1] + 0.4 * x[:, 0] + 0.1)
        if self.clusters:  # a cluster shares part of its level and of its effect
            log["shop"] = rng.integers(self.clusters * rows // self.rows, size=rows)
            level, slope = rng.normal(size=(2, log["shop"].max() + 1))[:, log["shop"]]
            base, benefit = base + 0.7 * level, benefit + 0.5 * slope
        if self.dose:
            if self.dose == "on the grid":
                log["t"] = GRID[rng.multinomial(1, softmax(np.outer(habit, GRID / 10), axis=1)).argmax(1)]
            else:
                log["t"] = 10 * rng.beta(1.2 * np.exp(0.25 * habit), 1.2 * np.exp(-0.25 * habit))
            offered = GRID
        else:
            log["t"], offered = rng.binomial(1, expit(habit)), (0, 1)

        def mean(t):
            value = base + (1.5 * np.exp(-6 * (t / 10 - expit(2 * benefit)) ** 2) if self.dose else t * benefit)
            return expit(value + np.log(self.rate)) if self.rate else value

        seen = mean(log["t"].to_numpy())
        log["y"] = rng.binomial(1, seen) if self.rate else rng.normal(seen)
        return log, np.column_stack([mean(t) for t in offered]), seen

    def fit(self, seed, **settings):
        settings |= {"dose": {"t": list(GRID)}} if self.dose else {"treatment": "t"}
        with tempfile.TemporaryDirectory() as out:
            model = pnn_dist.fit(
                self.draw(seed)[0],
                outcome="y",
                maximize=True,
                group=["shop"] * bool(self.clusters),
                out=out,
                seed=seed,
                **settings,
            )
            return model, model.metrics


SCENARIOS = {
    "confounded": Scenario(),
    "clusters": Scenario(clusters=60),
    "doses-on-grid": Scenario(dose="on the grid"),
    "doses-off-grid": Scenario(dose="off the grid"),
    "rare-outcome": Scenario(rows=4000, rate=0.005),
    "weak-overlap": Scenario(confounding=3),
    "no-effect": Scenario(effect=0),
}


def intervals(model, log):
    card = model.card
    table = typed(files.from_frame(log), card.table.columns)
    problem = survey(table, card.spec, card.table, card.options)
    cases = problem.cases(table, model.encoding.codes(table))
    rule = LoggingRule([search(cases, problem.options, model.encoding, half, card.spec.seed) for half in (0, 1)])
    cross_fit = replace(cross_fit_for(problem, model.encoding, Part.TEST), rule=rule)
    scored = Scorer(cross_fit, {job: cross_fit.fit(job, cases) for job in cross_fit.jobs()}, model)(cases)
    scored = scored.without_overlap() if is_deterministic(scored) else scored
    policy, single, _ = scored.chosen.T
    return scored.gain(policy).interval(), scored.gain(policy, single).interval()


def prescriptions(model, log):
    rows = model.encode(typed(files.from_frame(log), model.columns))
    return [model.scores(*rows, using).argmax(1) for using in ("network", "single")]


def coverage(name, sets):
    scenario = SCENARIOS[name]
    # Where nothing has an effect, the policy is one that was learnt where something does.
    model, _ = (scenario if scenario.effect else Scenario()).fit(0, test_fraction=0)
    xgboost.set_config(nthread=1)  # as in a Ray task
    log, means, seen = scenario.draw(1, 2_000_000)
    policy, single = (picked(means, option).mean() for option in prescriptions(model, log))
    found = [intervals(model, scenario.draw(2 + at)[0]) for at in range(sets)]
    for over, truth, each in zip(("observed", "best single"), (policy - seen.mean(), policy - single), zip(*found)):
        estimate, low, high = np.array([[one.estimate, one.low, one.high] for one in each]).T
        print(
            f"{name}, over {over}: true gain {truth:.4f}, covered {np.mean((low <= truth) & (truth <= high)):.1%}, "
            f"bias {estimate.mean() - truth:+.4f} ± {estimate.std() / sets**0.5:.4f}, "
            f"half-width {np.mean(high - low) / 2:.4f}, "
            f"gain claimed {np.mean(low > 0):.1%}",
            flush=True,
        )


def null_fits(count):
    with pnn_dist.session():
        policies = [Scenario(effect=0).fit(seed)[1]["policy"] for seed in range(count)]
    for name in ("gain_over_observed", "gain_over_best_single"):
        print(f"{name}: claimed in {sum(policy[name]['low'] > 0 for policy in policies)} of {count} whole fits")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--sets", type=int, default=1000)
    parser.add_argument("--null-fits", type=int)
    args = parser.parse_args()
    if args.null_fits:
        null_fits(args.null_fits)
    for name in [] if args.null_fits else args.scenarios:
        coverage(name, args.sets)
