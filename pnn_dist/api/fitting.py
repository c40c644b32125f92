"""The functions that take a spec: `fit`, its dry run `check`, and the two papers' own protocols."""

import os
import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Unpack

from pnn_dist import storage
from pnn_dist.api.keywords import SpecKeywords
from pnn_dist.api.running import Location, running
from pnn_dist.api.signatures import with_keywords
from pnn_dist.bundle import Bundle, load
from pnn_dist.data import files
from pnn_dist.data.finding import find
from pnn_dist.data.schema import named_columns
from pnn_dist.errors import InputError
from pnn_dist.spec import Spec, extras, make_spec, merged
from pnn_dist.spec.jobs import command_line, is_job
from pnn_dist.storage.config import read_config

if TYPE_CHECKING:
    from pnn_dist.pipeline.check import Findings


def submit_fit(spec: Spec) -> None:
    from pnn_dist.engine.jobs import run_as_job

    run_as_job(str(spec.address), command_line(spec.model_dump(mode="json")))


def _settings(data: object, config: Location | None, given: Mapping[str, Any]) -> tuple[object, dict[str, Any], Spec]:
    """The data, and the settings both as given and validated. A mistyped path is refused before anything is made."""
    required = [name for name, field in Spec.model_fields.items() if field.is_required()]
    given = {name: value for name, value in given.items() if value is not None or name not in required}
    settings = merged(read_config(config) if config else {}, given)
    if isinstance(data, str | os.PathLike):
        settings["data"], data = os.fspath(data), None
    settings["out"] = os.fspath(settings.get("out") or f"runs/{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}")
    spec = make_spec(settings)
    if data is None and spec.data is None:
        raise InputError("Name the data to fit on: a file, a folder or a glob.")
    if is_job(spec.address) and data is not None:
        raise InputError("A Ray job needs the data at a path that the cluster can read.")
    if data is None and not is_job(spec.address):
        find(data := str(spec.data))
    return data, settings, spec


def _check_start(data: object, spec: Spec) -> None:
    """Refuse what is plain from the first row, before Ray starts."""
    extras.require_for(spec)
    if isinstance(data, str):
        paths = find(root := storage.absolute(data), outside=storage.absolute(str(spec.out)))
        first = files.first_row(paths[0], spec.reading, root=root)
        for name in named_columns(spec):
            if first and name not in spec.ignore:  # which only a later file may have
                files.column_named(name, first.column_names)


@with_keywords(Spec, SpecKeywords)
def fit(
    data: object = None, *, config: Location | None = None, progress: bool = False, **settings: Unpack[SpecKeywords]
) -> Bundle:
    """Learn a policy from logged decisions, estimate its gain on held-out rows, and save it.

    Parameters
    ----------
    data
        A file, a folder or a glob; a pandas, polars or Arrow frame; or a Ray Dataset. Each row is one past decision.
    config
        A YAML spec, whose settings the keywords override.
    progress
        Whether to show each stage on the terminal.

    Returns
    -------
    The fitted model. It is saved in `out`, or else in a new folder under `runs`.

    Examples
    --------
    >>> from pnn_dist.datasets import mailing
    >>> model = fit(mailing.simulate(), treatment="offer", outcome="spend", maximize=True, out="runs/mailing")
    >>> model.metrics["finding"]
    'better'
    """
    data, given, spec = _settings(data, config, settings)
    if is_job(spec.address):
        submit_fit(spec)
        return load(given["out"])
    _check_start(data, spec)
    from pnn_dist.pipeline import fit as stages

    with running(given["out"], "fit", spec.address, progress=progress) as run:
        return stages.fit(run, data, spec)


@with_keywords(Spec, SpecKeywords)
def check(data: object = None, *, config: Location | None = None, **settings: Unpack[SpecKeywords]) -> "Findings":
    """Show how `fit` would read the data, and every problem that would stop it, without Ray and without training.

    Parameters
    ----------
    data
        A path or a frame.
    config
        A YAML spec, whose settings the keywords override.

    Returns
    -------
    The number of `rows`, each of the `columns` with its part and type, the `options` with their counts, and the
    `problems`.

    Examples
    --------
    >>> from pnn_dist.datasets import mailing
    >>> found = check(mailing.simulate(), treatment="offer", outcome="spend", maximize=True)
    >>> found.problems, found.columns["recency"]["part"]
    ([], 'feature')
    """
    from pnn_dist.pipeline.check import examine

    data, _, spec = _settings(data, config, {**settings, "address": None})
    return examine(data, spec)


@with_keywords(Spec, SpecKeywords)
def fit_rules(
    data: object = None, *, config: Location | None = None, progress: bool = False, **settings: Unpack[SpecKeywords]
) -> Bundle:
    """Fit a rule that is simplified from probit BART, for two arms and an outcome with two values.

    Parameters
    ----------
    data, config, progress
        As for `fit`.

    Returns
    -------
    The fitted model, with the sweep of thresholds in `metrics["bart"]`.

    Examples
    --------
    >>> from pnn_dist.datasets import mailing
    >>> log = mailing.simulate(600).eval("spend = spend > 24")
    >>> model = fit_rules(log, treatment="offer", outcome="spend", maximize=True, rules={"treated": "coupon"})
    >>> "recency" in model.explain()
    True
    """
    # A mask would make the bundle differ from the rule that the sweep shows.
    data, given, spec = _settings(data, config, merged(settings, {"rewards": {"support": 0}}))
    extras.require("bart", "BART")
    _check_start(data, spec)
    from pnn_dist.pipeline import fit as stages

    with running(given["out"], "fit", spec.address, progress=progress) as run:
        return stages.fit_rules(run, data, spec)


@with_keywords(Spec, SpecKeywords)
def experiment(
    data: object = None, *, config: Location | None = None, progress: bool = False, **settings: Unpack[SpecKeywords]
) -> str:
    """Compare the network with other methods under the paper's protocol of several splits and models.

    Parameters
    ----------
    data, config, progress
        As for `fit`.

    Returns
    -------
    The paper's tables in Markdown. They are also in `out`, as `tables.md`, beside `gains.csv` and `habits.csv`.

    Examples
    --------
    >>> from pnn_dist.datasets import mailing
    >>> protocol = {"splits": 1, "models": 2, "methods": ["regress_and_compare", "network"]}
    >>> tables = experiment(mailing.simulate(), treatment="offer", outcome="spend", maximize=True, experiment=protocol)
    >>> "Regress & Compare" in tables
    True
    """
    data, given, spec = _settings(data, config, settings)
    if not spec.test_fraction:
        raise InputError("An experiment needs test rows. Give a `test_fraction` above 0.")
    _check_start(data, spec)
    if "causal_forest" in spec.experiment.methods:
        extras.require("baselines", "The causal forest")
    from pnn_dist.pipeline.experiment import run_experiment
    from pnn_dist.report.tables import experiment_tables

    with running(given["out"], "experiment", spec.address, progress=progress) as run:
        gains, realism = run_experiment(run, data, given)
        for name, table in (("gains", gains), ("habits", realism)):
            storage.write(f"{run.folder}/{name}.csv", table.to_csv(index=False))
        storage.write(f"{run.folder}/tables.md", (tables := experiment_tables(gains, realism)) + "\n")
        return tables
