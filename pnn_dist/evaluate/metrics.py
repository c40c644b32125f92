"""The evaluation's part of `metrics.json`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pnn_dist.data.problem import Problem
from pnn_dist.evaluate.value import Scored, appraise
from pnn_dist.policy.limits import Limits


def measure(scored: Scored, policies: Sequence[str], problem: Problem) -> dict[str, Any]:
    """`policies` names the columns of `scored.chosen`: `policy`, `best_single`, and any of `tree` and `against`."""
    chosen, labels = dict(zip(policies, scored.chosen.T)), problem.options.labels
    limits = Limits.of(problem.spec.control, problem.options)
    metrics: dict[str, Any] = {
        "evaluated_rows": len(scored),
        "observed": {"value": scored.mean(scored.utility), "shares": dict(zip(labels, scored.shares(scored.option)))},
    }
    for name, option in chosen.items():
        used = limits.used(option, scored.weight)
        metrics[name] = appraise(scored, option, chosen["best_single"], problem).model_dump() | {
            "usage": {limit: {"used": used[at], "limit": limits.bound[at]} for at, limit in enumerate(limits.names)}
        }
    moves = np.zeros((len(labels) + 1, len(labels)))
    np.add.at(moves, (scored.option, chosen["policy"]), scored.weight / scored.weight.sum())
    metrics["policy"]["moves"] = moves.tolist()  # from each logged option, and last from off the grid
    if "tree" in chosen:
        metrics["tree"]["fidelity"] = scored.mean(chosen["tree"] == chosen["policy"])
        metrics["tree"]["gain_over_network"] = scored.gain(chosen["tree"], chosen["policy"]).model_dump()
    if "against" in chosen:
        metrics["policy"]["gain_over_against"] = scored.gain(chosen["policy"], chosen["against"]).model_dump()
    return metrics
