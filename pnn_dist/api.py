"""The commands as Python functions. Each starts Ray only if it needs it, and stops it again."""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pnn_dist import extras, storage
from pnn_dist.bundle import Bundle, Using, batch, load
from pnn_dist.bundle.registry import Registry
from pnn_dist.data import files
from pnn_dist.data.finding import find
from pnn_dist.data.schema import named_columns
from pnn_dist.embed.models import Pinned
from pnn_dist.errors import InputError
from pnn_dist.jobs import command_line, is_job
from pnn_dist.progress import Progress
from pnn_dist.run import Run, open_run
from pnn_dist.sections import Embedding, Reading
from pnn_dist.spec import DEFAULT_IMAGE_MODEL, DEFAULT_TEXT_MODEL, Spec, make_spec, merged, read_config, validated

if TYPE_CHECKING:
    from pnn_dist.checking import Findings

Location = str | os.PathLike[str]
RAY_BYTES = 256 * 2**20  # of input, above which prescribing is worth Ray's start


@contextmanager
def running(out: Location, kind: str, address: str | None, *, progress: bool) -> Iterator[Run]:
    """The output folder, locked and seen by every node, and Ray logging into it."""
    from pnn_dist.engine import cluster
    from pnn_dist.engine.session import session

    log = "_ray.log" if kind == "embed" else "ray.log"  # readers of a Parquet folder skip names with "_"
    with (
        open_run(storage.absolute(out), kind, Progress(shown=progress)) as run,
        session(address, f"{run.folder}/{log}"),
    ):
        cluster.require(1, {"CPU": 1}, "Every task", run.progress)
        cluster.check_shared(run.folder)
        yield run


@contextmanager
def _scratch(near: str, address: str | None, *, progress: bool) -> Iterator[Run]:
    """A run that is deleted afterwards. A cluster needs it on shared storage, so there it lies in `near`."""
    from pnn_dist.engine.cluster import has_several_nodes
    from pnn_dist.engine.watchdog import watched_folder

    with ExitStack() as stack:
        shared = address or has_several_nodes()
        folder = f"{near}/_work-{uuid.uuid4().hex}" if shared else stack.enter_context(watched_folder())
        stack.callback(storage.remove, folder)
        yield stack.enter_context(running(folder, "scratch", address, progress=progress))


def _reading(usual: Reading, stated: Mapping[str, Any] | None) -> Reading:
    """A new file has its own encoding, separator and sheet, but what was said of numbers and dates still holds."""
    return validated(Reading, usual.model_dump(exclude={"encoding", "separator", "sheet"}) | dict(stated or {}))


def _bundle(run: Location | Bundle) -> Bundle:
    return run if isinstance(run, Bundle) else load(run)


def submit_fit(spec: Spec) -> None:
    from pnn_dist.engine.jobs import run_as_job

    run_as_job(str(spec.address), command_line(spec.model_dump(mode="json")))


def _settings(data: Any, config: Location | None, given: dict[str, Any]) -> tuple[Any, dict[str, Any], Spec]:
    """The data, and the settings both as given and validated. A mistyped path is refused before anything is made."""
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


def _check_start(data: Any, spec: Spec) -> None:
    """Refuse what is plain from the first row, before Ray starts."""
    extras.require_for(spec)
    if isinstance(data, str):
        paths = find(root := storage.absolute(data), outside=storage.absolute(str(spec.out)))
        first = files.first_row(paths[0], spec.reading, root=root)
        for name in named_columns(spec):
            if first and name not in spec.ignore:  # which only a later file may have
                files.column_named(name, first.column_names)


def fit(data: Any = None, *, config: Location | None = None, progress: bool = False, **settings: Any) -> Bundle:
    """Fit a policy on a path, a pandas, polars or Arrow frame, or a Ray Dataset, and return its bundle.

    The keywords are the settings of docs/spec.md, and override those in the YAML file `config`.
    Without `out`, the run goes to a new folder under `runs`.

    >>> model = fit(log, treatment="email", outcome="spend", maximize=True)
    >>> model.metrics["policy"]["gain_over_observed"], model.prescribe(customers)
    """
    data, settings, spec = _settings(data, config, settings)
    if is_job(spec.address):
        submit_fit(spec)
        return load(settings["out"])
    _check_start(data, spec)
    from pnn_dist import pipeline

    with running(settings["out"], "fit", spec.address, progress=progress) as run:
        return pipeline.fit(run, data, spec)


def check(data: Any = None, *, config: Location | None = None, **settings: Any) -> "Findings":
    """What `fit` would make of a path or a DataFrame with these settings, found without Ray and without training.

    >>> check("log.csv", treatment="email", outcome="spend", maximize=True).problems
    []
    """
    from pnn_dist.checking import examine

    data, _, spec = _settings(data, config, settings | {"address": None})
    return examine(data, spec)


def fit_rules(data: Any = None, *, config: Location | None = None, progress: bool = False, **settings: Any) -> Bundle:
    """Like `fit`, with a rule simplified from probit BART as the policy. The sweep is in `metrics["bart"]`.

    >>> fit_rules(log, treatment="chemo", outcome="alive", maximize=True, rules={"threshold": 0.05})
    """
    # A mask would make the bundle differ from the rule that the sweep shows.
    data, settings, spec = _settings(data, config, merged(settings, {"rewards": {"support": 0}}))
    extras.require("bart", "BART")
    _check_start(data, spec)
    from pnn_dist import pipeline

    with running(settings["out"], "fit", spec.address, progress=progress) as run:
        return pipeline.fit_rules(run, data, spec)


def experiment(data: Any = None, *, config: Location | None = None, progress: bool = False, **settings: Any) -> str:
    """Run the paper's protocol, write `gains.csv`, `habits.csv` and `tables.md` to `out`, and return the tables."""
    data, settings, spec = _settings(data, config, settings)
    if not spec.test_fraction:
        raise InputError("An experiment needs test rows. Give a `test_fraction` above 0.")
    _check_start(data, spec)
    if "causal_forest" in spec.experiment.methods:
        extras.require("baselines", "The causal forest")
    from pnn_dist.engine.experiment import run_experiment
    from pnn_dist.report.tables import experiment_tables

    with running(settings["out"], "experiment", spec.address, progress=progress) as run:
        gains, habits = run_experiment(run, data, settings)
        for name, table in (("gains", gains), ("habits", habits)):
            storage.write(f"{run.folder}/{name}.csv", table.to_csv(index=False))
        storage.write(f"{run.folder}/tables.md", (tables := experiment_tables(gains, habits)) + "\n")
        return tables


def evaluate_run(
    run: Location | Bundle,
    data: Any,
    *,
    against: Location | Bundle | None = None,
    address: str | None = None,
    reading: Mapping[str, Any] | None = None,
    drop_incomplete: bool = False,
    missing: Any = None,
    real: Sequence[str] = (),
    group: Sequence[str] = (),
    unseen: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """The metrics of a bundle on logged rows, and its paired gain over `against`.

    Rows that either model learnt from are left out or refused, unless `unseen` vouches that there are none.
    `missing`, `real` and `group` are the settings of docs/spec.md, and add to those of the fit.
    """
    bundle, rival = _bundle(run), None if against is None else _bundle(against)
    from pnn_dist.engine.prescribe import evaluate_bundle
    from pnn_dist.engine.read import Source

    spec = bundle.card.spec
    stated = validated(Spec, spec.model_dump() | {"missing": missing or {}, "real": real, "group": group})
    settings = {
        "reading": _reading(spec.reading, reading),
        "drop_incomplete": drop_incomplete or spec.drop_incomplete,
        "missing": spec.missing | stated.missing,
        "real": spec.real + stated.real,
        "group": list(dict.fromkeys(spec.group + stated.group)),
    }
    with _scratch(os.path.dirname(bundle.folder), address, progress=progress) as work:
        return evaluate_bundle(work, Source.of(data, work), bundle, rival, settings, unseen=unseen)


def prescribe(
    run: Location | Bundle,
    data: Location,
    out: Location,
    *,
    using: Using | None = None,
    exact: bool = False,
    allow_unfamiliar: bool = False,
    overwrite: bool = False,
    address: str | None = None,
    reading: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> int:
    """Write each row of the files `data` with its prescription to the CSV or Parquet file `out`. Returns the count.

    `overwrite` replaces a file that holds anything but prescriptions, and `allow_unfamiliar` goes on past a column that
    is plainly not what the model learnt from.
    """
    switches = {"exact": exact, "allow_unfamiliar": allow_unfamiliar, "overwrite": overwrite, "progress": progress}
    return write_prescriptions(run, data, out, using, address, reading, **switches).rows


def write_prescriptions(
    run: Location | Bundle,
    data: Location,
    out: Location,
    using: Using | None,
    address: str | None,
    reading: Mapping[str, Any] | None,
    *,
    exact: bool,
    allow_unfamiliar: bool,
    overwrite: bool,
    progress: bool,
) -> batch.Written:
    """`prescribe`, which also tells what the prescriptions use of each limit."""
    bundle, root, out = _bundle(run), storage.absolute(data), storage.absolute(out)
    paths, style = find(root), _reading(bundle.card.spec.reading, reading)
    batch.check_output(out, paths, overwrite=overwrite)
    storage.check_access(os.path.dirname(out), write=True)
    bundle.check_request(using, exact=exact)

    with ExitStack() as stack:
        if address or sum(map(storage.size, paths)) > RAY_BYTES:
            from pnn_dist.engine.prescribe import scored
            from pnn_dist.engine.read import Source

            work = stack.enter_context(_scratch(os.path.dirname(out), address, progress=progress))
            pieces = scored(work, Source.of(root, work), bundle, using, style)
        else:
            pieces = batch.scored(bundle, paths, root, using, style)
        return batch.write(
            bundle, pieces, paths, root, style, out, using, exact=exact, allow_unfamiliar=allow_unfamiliar
        )


def promote(run: Location | Bundle, registry: Location, *, force: bool = False) -> Bundle:
    """Publish a run's model to a registry folder, as its current version.

    Unless forced, its verdict must support it, it must not be clearly worse than the current version, and it must
    need no column that the current version does without.
    """
    from pnn_dist.evaluate.gate import check_promotion

    bundle, target = _bundle(run), Registry(storage.absolute(registry))
    storage.check_access(target.folder, write=True)
    try:
        if not force:
            check_promotion(bundle, target.latest_whole(target.history()))
    except InputError as error:
        raise InputError(f"{error} To publish it anyway, add --force.") from None
    target.publish(bundle)
    return bundle


def roll_back(registry: Location) -> Bundle:
    """Make the version before a registry's current one current again, and return it."""
    storage.check_access(folder := storage.absolute(registry))
    return Registry(folder).roll_back()


def embed_table(
    data: Any,
    out: Location,
    *,
    text: Sequence[str] = (),
    image: Sequence[str] = (),
    model: str | None = None,
    address: str | None = None,
    reading: Mapping[str, Any] | None = None,
    progress: bool = False,
    **embedding: Any,
) -> dict[str, Any]:
    """Write `data` to the Parquet folder `out`, with `row` and a `<column>_embedding` for each named column.

    Further keywords are the `embedding` settings of docs/spec.md.
    """
    if bool(text) == bool(image):
        raise InputError("Name the columns to embed with either --text or --image.")
    settings, names = validated(Embedding, embedding), text or image
    pinned = Pinned.of(
        "text" if text else "image",
        model or (DEFAULT_TEXT_MODEL if text else DEFAULT_IMAGE_MODEL),
        global_attention=settings.global_attention,
    )
    from pnn_dist.engine.embed import embed_corpus
    from pnn_dist.engine.read import Source

    with running(out, "embed", address, progress=progress) as run:
        encoders = dict.fromkeys([names] if isinstance(names, str) else names, pinned)
        result = embed_corpus(run, Source.of(data, run), encoders, settings, _reading(Reading(), reading))
        storage.remove(f"{run.folder}/stages")
        return result
