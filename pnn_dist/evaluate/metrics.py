"""The evaluation's part of `metrics.json`: each shard is tallied, the tallies are added, and their total is read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pnn_dist.data.problem import Problem
from pnn_dist.data.split import Part
from pnn_dist.evaluate.interval import EXACT, POOLED, Totals
from pnn_dist.evaluate.value import Scored, robustness
from pnn_dist.policy.choice import picked
from pnn_dist.policy.limits import Limits
from pnn_dist.rewards.nuisance import CLIP

Tally = dict[str, Any]  # of sums over rows, and of further tallies
POOLED_FROM = 200_000  # rows


def added(first: Tally, second: Tally) -> Tally:
    return {
        key: added(sums, second[key]) if isinstance(sums, dict) else sums + second[key] for key, sums in first.items()
    }


def tally(scored: Scored, policies: Sequence[str], problem: Problem) -> Tally:
    """`policies` names the columns of `scored.chosen`: `policy`, `best_single`, and any of `tree` and `against`."""
    chosen, options, weight = dict(zip(policies, scored.chosen.T)), problem.options, scored.weight
    buckets = POOLED if problem.counts[Part.TEST] > POOLED_FROM else EXACT
    weak, inverse = scored.propensity < CLIP / len(options), weight * scored.inverse

    def of_policy(name: str, option: np.ndarray) -> Tally:
        rivals = {"observed": None, "best_single": chosen["best_single"]}
        if name == "tree":
            rivals["network"] = chosen["policy"]
        if name == "policy" and "against" in chosen:
            rivals["against"] = chosen["against"]
        matched = option == scored.option
        return {
            "intervals": {"value": Totals.of(picked(scored.rewards, option), weight, scored.groups, buckets)}
            | {f"gain_over_{rival}": scored.gain(option, its, buckets) for rival, its in rivals.items()},
            "shares": scored.by_option(option, weight),
            "changed": weight @ ~matched,
            "clipped": weight @ picked(weak, option),
            "fidelity": weight @ (option == chosen["policy"]),
            "spread": weight @ (matched * scored.inverse - 1) ** 2,
            "inverse": np.array([inverse @ matched, inverse**2 @ matched]),
        }

    moves = np.zeros((len(options) + 1, len(options)))  # from each logged option, and last from off the grid
    np.add.at(moves, (scored.option, chosen["policy"]), weight)
    masked = scored.eligible & ~scored.allowed
    return {
        "rows": len(scored),
        "weight": weight.sum(),
        "utility": weight @ scored.utility,
        "noise": weight @ (options.slope(options.vectors)[scored.option] * (scored.outcome - scored.fitted)) ** 2,
        "moves": moves,
        "policies": {name: of_policy(name, option) for name, option in chosen.items()},
        "masked_rows": int(masked.any(1).sum()),
        "inverse": np.array([scored.by_option(scored.option, inverse**power) for power in (1, 2)]),
        "overlap": {
            "rows": scored.by_option(scored.option, np.ones(len(scored))),
            "clipped_rows": scored.by_option(scored.option, picked(weak, scored.option)),
            "masked_rows": masked.sum(0),
        },
    }


def _effective(total: float, squares: float) -> float:
    """Kish's size of weighted rows."""
    return total**2 / (squares or 1)


def measure(total: Tally, problem: Problem) -> dict[str, Any]:
    labels, weight = problem.options.labels, total["weight"]
    limits = Limits.of(problem.spec.control, problem.options)
    metrics: dict[str, Any] = {
        "evaluated_rows": total["rows"],
        "observed": {"value": total["utility"] / weight, "shares": dict(zip(labels, total["moves"].sum(1) / weight))},
    }
    for name, sums in total["policies"].items():
        found = {key: totals.interval().model_dump() for key, totals in sums["intervals"].items()}
        used = limits.usage @ sums["shares"] / weight
        gain = found["gain_over_observed"]["estimate"]
        metrics[name] = found | {
            "shares": dict(zip(labels, sums["shares"] / weight)),
            "changed": sums["changed"] / weight,
            "clipped": sums["clipped"] / weight,
            "effective_rows": _effective(*sums["inverse"]),
            "robustness": robustness(gain, total["noise"] / weight, sums["spread"] / weight),
            "usage": {limit: {"used": used[at], "limit": limits.bound[at]} for at, limit in enumerate(limits.names)},
        }
    metrics["policy"]["moves"] = (total["moves"] / weight).tolist()
    if "tree" in metrics:
        metrics["tree"]["fidelity"] = total["policies"]["tree"]["fidelity"] / weight
    overlap = {
        label: {key: int(counts[at]) for key, counts in total["overlap"].items()}
        | {"effective_rows": _effective(*total["inverse"][:, at])}
        for at, label in enumerate(labels)
    }
    off_grid = total["rows"] - int(total["overlap"]["rows"].sum())
    return metrics | {
        "diagnostics": {"overlap": overlap, "masked_rows": total["masked_rows"], "off_grid_rows": off_grid}
    }
