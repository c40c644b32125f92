"""The end of a fit: the bundle, `metrics.json` and `report.html`."""

import io
from contextlib import ExitStack

import pandas as pd

from pnn_dist import storage
from pnn_dist.bundle import Bundle, save
from pnn_dist.bundle.format import identified
from pnn_dist.data.problem import Problem
from pnn_dist.evaluate.verdict import Metrics
from pnn_dist.report.metrics import described, with_verdict
from pnn_dist.storage.run import WITH_ROWS, Run

TABLES = {"search": "trials.csv", "bart": "posterior.parquet"}  # what these stages leave for the user
REPORTED = ("rewards", "search", "finetune", "bart")  # the stages whose results have a key of their own
ELSEWHERE = {"single", "prices", "tree", "importance", "samples"}  # in the bundle, or under another key


def _metrics(run: Run, bundle: Bundle, problem: Problem) -> Metrics:
    results = {name: stage.result for name, stage in run.stages.items()}
    samples = [sample for result in results.values() for sample in getattr(result, "samples", []) if sample.share < 1]
    return with_verdict(
        {"model": identified(bundle), "problem": described(bundle, problem)}
        | results["evaluate"].metrics
        | {"importance": (results.get("distil") or results["bart"]).importance}
        | {name: results[name].model_dump(exclude=ELSEWHERE) for name in REPORTED if name in results}
        | {"samples": [sample.model_dump() for sample in samples]}
        | {"seconds": {name: stage.seconds for name, stage in run.stages.items()}}
        | {"stages": {name: stage.key for name, stage in run.stages.items()}}
    )


def publish(run: Run, bundle: Bundle, problem: Problem) -> Bundle:
    """Write the run's results. Whatever can fail does so before the last good bundle is touched."""
    from pnn_dist.report.page import page

    metrics = _metrics(run, bundle, problem)
    tables = {name: run.stages[stage].read(name) for stage, name in TABLES.items() if stage in run.stages}
    html = page(metrics, bundle, pd.read_csv(io.BytesIO(tables["trials.csv"])) if "search" in metrics else None)
    outputs = tables | {"metrics.json": storage.as_json(metrics), "report.html": html.encode()}
    with ExitStack() as drafts:  # they take their room before the bundle changes, and their names after
        for name, content in outputs.items():
            allowed = run.allowed if name in WITH_ROWS else 0o777
            drafts.enter_context(storage.replacing(f"{run.folder}/{name}", allowed)).write(content)
        run.check_lock()
        bundle = save(bundle, f"{run.folder}/model")
    for name in {*TABLES.values(), "tensorboard"} - tables.keys():
        storage.remove(f"{run.folder}/{name}")
    if "search" in metrics:
        storage.copy_folder(run.stages["search"].path("tensorboard"), f"{run.folder}/tensorboard")
    return bundle
