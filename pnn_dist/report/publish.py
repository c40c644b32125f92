"""The end of a fit: the bundle, `metrics.json` and `report.html`."""

import io
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd

from pnn_dist import storage
from pnn_dist.bundle import Bundle, save
from pnn_dist.bundle.format import identified
from pnn_dist.data.problem import Problem
from pnn_dist.data.split import Part
from pnn_dist.embed.tabular import UNUSED
from pnn_dist.evaluate.verdict import Verdict
from pnn_dist.run import WITH_ROWS, Run
from pnn_dist.spec import Spec

TABLES = {"search": "trials.csv", "bart": "posterior.parquet"}  # what these stages leave for the user


def utility_words(spec: Spec) -> str:
    factors = list(spec.multiplier) if set(spec.multiplier) <= set(spec.dose) else ["multiplier"]
    words = " x ".join([*factors, spec.outcome])
    words = words if spec.maximize else f"reduction of {words}"
    return f"{words} less costs" if spec.cost else words


def _voids(bundle: Bundle) -> dict[str, list[str]]:
    """For each option that has voids in the log, the columns that bound them."""
    columns = np.array([feature.column for feature in bundle.encoding.features])[bundle.encoding.owners]
    bounds = np.isfinite(bundle.support.boxes).any(1).T @ bundle.support.lacking | bundle.support.absent
    return {
        label: sorted(set(columns[its].tolist()))
        for label, its in zip(bundle.card.options.labels, bounds.T)
        if its.any()
    }


def described(bundle: Bundle, problem: Problem) -> dict[str, Any]:
    """What the numbers are about."""
    spec, table, used = problem.spec, bundle.card.table, bundle.encoding.columns
    return {
        "utility": utility_words(spec),
        "best_single": problem.options.labels[int(np.argmax(bundle.card.single))],
        "rows": {part.name.lower(): problem.counts[part] for part in Part},
        "incomplete_rows": problem.incomplete,
        "features": used,
        "groups": problem.split.groups,
        "groups_found": bool(problem.table.units),
        "left_out": table.left_out | {name: UNUSED for name in table.features if name not in used},
        "pooled": {feature.column: feature.pooled for feature in bundle.encoding.features if feature.pooled},
        "clipped_to": problem.outcome.bounds if problem.counts[Part.TRAIN] else None,
        "voids": _voids(bundle),
        "known_propensities": spec.propensity is not None,
        "using": bundle.card.using,
        "tree_breaks": bundle.card.tree_breaks,
        "max_changed": spec.control.max_changed,
        "change_penalty": spec.control.change_penalty,
    }


def with_verdict(metrics: dict[str, Any]) -> dict[str, Any]:
    verdict = Verdict.of(metrics)
    return {
        "verdict": verdict.sentence,
        "finding": verdict.finding,
        "promotable": verdict.promotable,
        "policy": None,
    } | metrics


def publish(run: Run, bundle: Bundle, problem: Problem) -> Bundle:
    """Whatever can fail does so before the last good bundle is touched."""
    from pnn_dist.report.page import page

    results = {
        name: {key: value for key, value in stage.result.items() if key not in ("card", "seconds")}
        for name, stage in run.stages.items()
    }
    metrics = with_verdict(
        {"model": identified(bundle), "problem": described(bundle, problem)}
        | results["evaluate"]
        | {"importance": (results.get("distil") or results["bart"]).pop("importance")}
        | {name: results[name] for name in ("rewards", "search", "finetune", "bart") if name in results}
        | {"seconds": {name: stage.result["seconds"] for name, stage in run.stages.items()}}
        | {"stages": {name: stage.key for name, stage in run.stages.items()}}
    )
    tables = {name: run.stages[stage].read(name) for stage, name in TABLES.items() if stage in run.stages}
    html = page(metrics, bundle, pd.read_csv(io.BytesIO(tables["trials.csv"])) if "search" in metrics else None)
    outputs = tables | {"metrics.json": storage.as_json(metrics), "report.html": html.encode()}
    with ExitStack() as drafts:  # they take their room before the bundle changes, and their names after
        for name, content in outputs.items():
            drafts.enter_context(
                storage.replacing(f"{run.folder}/{name}", run.allowed if name in WITH_ROWS else 0o777)
            ).write(content)
        run.check_lock()
        bundle = save(bundle, f"{run.folder}/model")
    for name in {*TABLES.values(), "tensorboard"} - tables.keys():
        storage.remove(f"{run.folder}/{name}")
    if "search" in metrics:
        storage.copy_folder(run.stages["search"].path("tensorboard"), f"{run.folder}/tensorboard")
    return bundle
