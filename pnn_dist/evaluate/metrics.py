"""The evaluation's part of `metrics.json`: each shard is tallied, the tallies are added, and their total is read."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from pnn_dist.data.arrays import picked
from pnn_dist.data.options import Options
from pnn_dist.evaluate.allocation import RandomAllocation
from pnn_dist.evaluate.interval import EXACT, POOLED, Interval
from pnn_dist.evaluate.value import EvaluatedRows, robustness
from pnn_dist.evaluate.verdict import Metrics
from pnn_dist.policy.limits import Limits

Sums = dict[str, Any]  # sums over rows, by name, which may be nested
Range = tuple[float, float]
POOLED_FROM = 200_000  # rows, past which the clusters share buckets to bound the memory
TOLERANCE = 1.02  # by which observed practice may exceed a limit and still count as within it
DECIDED = 0.95  # the share of rows with only one allowed option, above which the log cannot compare the options


def added(first: Sums, second: Sums) -> Sums:
    return {
        key: added(sums, second[key]) if isinstance(sums, dict) else sums + second[key] for key, sums in first.items()
    }


def tally(
    scored: EvaluatedRows,
    policies: Sequence[str],
    options: Options,
    all_rows: int,
    random: RandomAllocation | None = None,
) -> Sums:
    """`policies` names the columns of `scored.chosen`: `policy`, `best_single`, and any of `tree` and `against`."""
    chosen, weight = dict(zip(policies, scored.chosen.T)), scored.weight
    buckets = POOLED if all_rows > POOLED_FROM else EXACT
    weak, inverse = scored.propensity < scored.floor, weight * scored.inverse_propensity

    def of_policy(name: str, option: np.ndarray) -> Sums:
        rivals = {"observed": None, "best_single": chosen["best_single"]}
        if name == "tree":
            rivals["network"] = chosen["policy"]
        if name == "policy" and "against" in chosen:
            rivals["against"] = chosen["against"]
        matched = option == scored.option
        gains = {f"gain_over_{rival}": scored.gain(option, its, buckets) for rival, its in rivals.items()}
        if name == "policy" and random:
            gains["gain_over_random"] = random.gain(option, scored, buckets)
        return {
            "intervals": {"value": scored.contrast(scored.indicators(option), 0, buckets)} | gains,
            "shares": scored.by_option(option, weight),
            "changed": weight @ ~matched,
            "clipped": weight @ picked(weak, option),
            "fidelity": weight @ (option == chosen["policy"]),
            "spread": weight @ (matched * scored.inverse_propensity - 1) ** 2,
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
        "decided": weight @ (masked.any(1) & (scored.allowed.sum(1) == 1)),
        "ineligible": weight @ ((scored.option >= 0) & ~picked(scored.eligible, scored.option)),
        "inverse": np.array([scored.by_option(scored.option, inverse**power) for power in (1, 2)]),
        "overlap": {
            "rows": scored.by_option(scored.option, np.ones(len(scored))),
            "clipped_rows": scored.by_option(scored.option, picked(weak, scored.option)),
            "masked_rows": masked.sum(0),
        },
    }


def _effective(total: float, squares: float) -> float:
    """Return Kish's effective sample size."""
    return total**2 / (squares or 1)


def _observed(total: Sums, limits: Limits, options: Options) -> dict[str, Any]:
    """What was done, and the limits that it did not keep to."""
    shares = total["moves"].sum(1)[:-1] / total["weight"]
    used = limits.usage @ shares
    broken = np.where(limits.is_target, np.abs(used - limits.bound) > TOLERANCE - 1, used > TOLERANCE * limits.bound)
    rules = ["eligibility rules"] if total["ineligible"] > (TOLERANCE - 1) * total["weight"] else []
    return {
        "value": total["utility"] / total["weight"],
        "shares": dict(zip(options.labels, shares)),
        "usage": dict(zip(limits.names, used)),
        "limits_broken": [*compress(limits.names, broken), *rules],
    }


def _possible(name: str, found: Interval, observed: float, options: Options, rate: Range | None) -> Interval:
    """An estimate of a rate, or of a difference of rates, within the values that it can have."""
    if rate is None:
        return found
    utilities = options.utility(np.array(rate)[:, None])
    least, most = min(utilities.min(), observed), max(utilities.max(), observed)
    ranges = {"value": (least, most), "gain_over_observed": (least - observed, most - observed)}
    return found.within(*ranges.get(name, (least - most, most - least)))


def measure(total: Sums, options: Options, limits: Limits, rate: Range | None) -> Metrics:
    """`rate` is the least and the greatest possible outcome, if it has such bounds."""
    labels, weight = options.labels, total["weight"]
    observed = _observed(total, limits, options)
    metrics: dict[str, Any] = {"evaluated_rows": total["rows"], "observed": observed}
    for name, sums in total["policies"].items():
        found = {
            key: _possible(key, gain.interval(), observed["value"], options, rate).model_dump()
            for key, gain in sums["intervals"].items()
        }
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
    found = {"overlap": overlap, "masked_rows": total["masked_rows"], "off_grid_rows": off_grid}
    return metrics | {"diagnostics": found | {"deterministic": bool(total["decided"] > DECIDED * weight)}}
