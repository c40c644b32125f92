"""The parts of `metrics.json` that say what its numbers are about, and what they come to."""

import numpy as np

from pnn_dist.bundle import Bundle
from pnn_dist.data.problem import Problem
from pnn_dist.data.split import Part
from pnn_dist.embed.tabular import UNUSED
from pnn_dist.evaluate.verdict import Metrics, Verdict
from pnn_dist.report.summary import summary
from pnn_dist.spec import Spec


def utility_words(spec: Spec) -> str:
    """What a gain is measured in, such as "price times units, net of costs"."""
    by_dose = set(spec.multiplier) <= set(spec.dose)
    words = " times ".join([*spec.multiplier, spec.outcome]) if by_dose else f"the value of {spec.outcome}"
    words = words if spec.maximize else f"the reduction of {words}"
    return f"{words}, net of costs" if spec.cost else words


def _gaps(bundle: Bundle) -> dict[str, list[str]]:
    """For each option that has gaps in the log, the columns that bound them."""
    columns = np.array([feature.column for feature in bundle.encoding.features])[bundle.encoding.owners]
    bounds = np.isfinite(bundle.support.boxes).any(1).T @ bundle.support.lacking | bundle.support.absent
    return {
        label: sorted(set(columns[its].tolist()))
        for label, its in zip(bundle.card.options.labels, bounds.T)
        if its.any()
    }


def described(bundle: Bundle, problem: Problem) -> Metrics:
    """Describe what the numbers are about."""
    spec, table, used = problem.spec, bundle.card.table, bundle.encoding.columns
    return {
        "utility": utility_words(spec),
        "outcome_kind": problem.outcome.kind,
        "best_single": problem.options.labels[int(np.argmax(bundle.card.single))],
        "rows": {part.name.lower(): problem.counts[part] for part in Part},
        "incomplete_rows": problem.incomplete,
        "features": used,
        "groups": problem.split.groups,
        "groups_found": bool(problem.table.units),
        "left_out": table.left_out | {name: UNUSED for name in table.features if name not in used},
        "pooled": {feature.column: feature.pooled for feature in bundle.encoding.features if feature.pooled},
        "clipped_to": problem.outcome.bounds if problem.counts[Part.TRAIN] else None,
        "gaps": _gaps(bundle),
        "known_propensities": spec.propensity is not None,
        "using": bundle.card.using,
        "tree_breaks": bundle.card.tree_breaks,
        "max_changed": spec.control.max_changed,
        "change_penalty": spec.control.change_penalty,
    }


def with_verdict(metrics: Metrics) -> Metrics:
    verdict = Verdict.of(metrics)
    judged = {"verdict": verdict.sentence, "finding": verdict.finding, "promotable": verdict.promotable}
    return judged | {"summary": summary(metrics), "policy": None} | metrics
