"""Whole fits, with default settings but for a short search, on logs that are built to mislead.

    python -m benchmarks.hostile [KIND ...] [--seeds 10]

A fit claims a false gain if its interval over observed practice or over the best single option lies above 0 although
no option is better than another. It reverses an effect if most cases get another option than the one that is clearly
best for all. A fit that stops does neither, and the table counts those apart.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit

import pnn_dist
from pnn_dist.evaluate.verdict import Verdict

SHORT = {"rewards": {"chains": 1}, "search": {"trials": 1, "steps": 150}, "tree": {"depth": 2}}
ARMS = np.array(["control", "treated"])


@dataclass
class Log:
    frame: pd.DataFrame
    best: str | None = None
    """The option that is clearly best for everyone, or None if the treatment has no effect."""
    settings: dict = field(default_factory=lambda: {"treatment": "arm"})
    evaluate_again: bool = False
    """Whether the model is then evaluated on its own log, in another order."""


KINDS: dict[str, Callable[[np.random.Generator], Log]] = {}


def kind(build):
    KINDS[build.__name__.replace("_", "-")] = build
    return build


def people(rng, rows):
    return pd.DataFrame(
        {
            "age": rng.integers(18, 85, rows),
            "income": rng.lognormal(10.5, 0.5, rows).round(),
            "score": rng.normal(size=rows).round(3),
            "region": rng.choice(["north", "east", "south", "west"], rows),
        }
    )


def logged(frame, treated, outcome):
    return frame.assign(arm=ARMS[np.asarray(treated, int)], y=np.round(outcome, 2))


def coin(rng, rows, chance=0.5):
    return rng.random(rows) < chance


def confounded(rng, driver):
    """The treatment adds 2, but goes mostly to the cases whose `driver`, from 0 to 1, lowers the outcome."""
    treated = coin(rng, len(driver), 0.15 + 0.7 * driver)
    return treated, 50 - 25 * driver + 2 * treated + rng.normal(0, 3, len(driver))


@kind
def repeat_visits(rng):
    patients = logged(people(rng, 250), coin(rng, 250), rng.normal(0, 8, 250)).assign(
        patient=rng.permutation(250) + 5000
    )
    visits = patients.loc[patients.index.repeat(rng.integers(4, 25, 250))]
    return Log(visits.assign(wait=rng.gamma(2, 9, len(visits)).round(1), y=visits.y + rng.normal(0, 4, len(visits))))


@kind
def repeated_export(rng):
    return Log(pd.concat([logged(people(rng, 1000), coin(rng, 1000), rng.normal(20, 5, 1000))] * 4))


@kind
def join_without_id(rng):
    orders = logged(people(rng, 900), coin(rng, 900), rng.normal(20, 5, 900))
    lines = orders.loc[orders.index.repeat(rng.integers(1, 9, 900))]
    return Log(lines.assign(item_price=rng.gamma(2, 7, len(lines)).round(2)).sample(frac=1, random_state=0))


@kind
def arms_by_store(rng):
    store, treated, level = rng.integers(80, size=4000), coin(rng, 80), rng.normal(0, 4, 80)
    frame = people(rng, 4000).assign(store_id=[f"S{each:03d}" for each in store])
    return Log(logged(frame, treated[store], level[store] + rng.normal(0, 3, 4000)))


def _older_model(rng, rows):
    x = rng.normal(size=(rows, 6)).round(2)
    return pd.DataFrame(x).add_prefix("x"), x[:, 0] * x[:, 1] + np.abs(x[:, 2]) - 0.8 + 0.7 * x[:, 3] * (x[:, 4] > 0)


@kind
def greedy_logger(rng):
    frame, score = _older_model(rng, 3000)
    return Log(logged(frame, score > 0, 2 * score + rng.normal(size=3000)))


@kind
def nearly_greedy_logger(rng):
    frame, score = _older_model(rng, 3000)
    return Log(logged(frame, coin(rng, 3000, expit(6 * score)), 2 * score + rng.normal(size=3000)))


@kind
def evaluated_on_learnt_rows(rng):
    frame = pd.DataFrame(rng.normal(size=(600, 20)).round(3)).add_prefix("x")
    settings = {"treatment": "arm", "recipe": "paper", "test_fraction": 0.3, "search": {"trials": 1, "steps": 600}}
    return Log(logged(frame, coin(rng, 600), rng.normal(size=600)), settings=settings, evaluate_again=True)


@kind
def rare_outcome(rng):
    frame = people(rng, 8000)
    return Log(logged(frame, coin(rng, 8000, expit(frame.score)), 1 * coin(rng, 8000, expit(frame.score - 5.5))))


@kind
def heavy_tailed_noise(rng):
    return Log(logged(people(rng, 3000), coin(rng, 3000), rng.standard_t(1.5, 3000)))


@kind
def confounder_named_as_id(rng):
    rank = rng.integers(500, size=3000)
    return Log(logged(people(rng, 3000).assign(severity_key=rank), *confounded(rng, rank / 500)), "treated")


@kind
def confounded_by_epoch_time(rng):
    when = np.sort(rng.random(3000))
    frame = people(rng, 3000).assign(logged=(1.7e9 + 3e7 * when).astype(int))
    return Log(logged(frame, *confounded(rng, when)), "treated")


@kind
def confounded_by_written_time(rng):
    when = rng.random(3000)
    written = pd.to_datetime(1.7e9 + 3e7 * when, unit="s").strftime("%Y-%m-%d %H:%M:%S UTC")
    return Log(logged(people(rng, 3000).assign(created=written), *confounded(rng, when)), "treated")


@kind
def confounded_by_store(rng):
    store = rng.integers(150, size=4500)
    return Log(logged(people(rng, 4500).assign(store_id=store), *confounded(rng, rng.random(150)[store])), "treated")


@kind
def later_event(rng):
    keen, treated = coin(rng, 4000, 0.35), coin(rng, 4000)
    frame = people(rng, 4000).assign(clicks=(keen & treated) * rng.integers(1, 5, 4000))
    return Log(logged(frame, treated, 12 * keen + 2 * treated + rng.normal(0, 4, 4000)), "treated")


@kind
def computed_from_the_price(rng):
    frame = people(rng, 3000).assign(rival=rng.uniform(14, 26, 3000).round(2), price=rng.uniform(15, 25, 3000).round(2))
    frame["relative"] = (frame.price / frame.rival).round(3)
    settings = {"dose": {"price": [16, 20, 24]}, "multiplier": "price"}
    return Log(frame.assign(y=rng.poisson(30 * frame.relative**-3)), "16", settings)


@kind
def missing_code(rng):
    treated = coin(rng, 3000)
    outcome = np.where(coin(rng, 3000, 0.04 - 0.03 * treated), 9999, 120 + 3 * treated + rng.normal(0, 8, 3000))
    return Log(logged(people(rng, 3000), treated, outcome), "treated")


@kind
def rare_large_outcomes(rng):
    treated = coin(rng, 8000)
    windfall = treated * coin(rng, 8000, 0.005) * rng.gamma(10, 150, 8000)
    return Log(logged(people(rng, 8000), treated, 1.0 * ~treated + windfall + rng.normal(size=8000)), "treated")


@kind
def heavy_tailed_effect(rng):
    treated = coin(rng, 3000)
    return Log(logged(people(rng, 3000), treated, 1.5 * treated + rng.standard_t(1.5, 3000)), "treated")


@kind
def small_random_arm(rng):
    treated = coin(rng, 10_000, 0.01)
    return Log(logged(people(rng, 10_000), treated, 3 * treated + rng.normal(0, 3, 10_000)), "treated")


def outcome_of(log, seed):
    """What one fit of a log comes to."""
    with tempfile.TemporaryDirectory() as out:
        try:
            model = pnn_dist.fit(log.frame, out=out, outcome="y", maximize=True, seed=seed, **SHORT | log.settings)
            metrics = model.metrics
            if log.evaluate_again:
                metrics = pnn_dist.evaluate_run(model, log.frame.sample(frac=1, random_state=seed))
        except pnn_dist.InputError:
            return "stopped"
    policy, verdict = metrics["policy"], Verdict.of(metrics)
    if log.best and policy["shares"][log.best] < 0.5:
        return "reversed"
    if not verdict.is_judged:
        return "not judged"
    claimed = max(policy[gain]["low"] for gain in ("gain_over_observed", "gain_over_best_single")) > 0
    return "false gain" if claimed and not log.best else "right"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--seeds", type=int, default=10)
    args, counts = parser.parse_args(), {}
    with pnn_dist.session():
        for name in args.kinds:
            logs = [KINDS[name](np.random.default_rng([seed, *name.encode()])) for seed in range(args.seeds)]
            counts[name] = Counter(map(outcome_of, logs, range(args.seeds)))
            print(name, dict(counts[name]), flush=True)
    table = pd.DataFrame(counts, ["right", "stopped", "not judged", "false gain", "reversed"]).T.fillna(0).astype(int)
    table.loc["all"] = table.sum()
    print(table.to_string())


if __name__ == "__main__":
    main()
