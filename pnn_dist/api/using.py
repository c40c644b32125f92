"""The functions that use a fitted model or an encoder. Their examples go on from that of `fit`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Unpack

from pnn_dist import storage
from pnn_dist.api.keywords import EmbeddingKeywords
from pnn_dist.api.running import Location, running, scratch
from pnn_dist.api.signatures import with_keywords
from pnn_dist.bundle import Bundle, Using, batch, load
from pnn_dist.bundle.registry import Registry
from pnn_dist.data.finding import find
from pnn_dist.embed.models import Pinned
from pnn_dist.errors import InputError, suggesting_keywords
from pnn_dist.spec import DEFAULT_IMAGE_MODEL, DEFAULT_TEXT_MODEL, Embedding, Reading, Spec, validated

RAY_BYTES = 256 * 2**20  # of input, above which prescribing is worth Ray's start


def _reading(usual: Reading, stated: Mapping[str, Any] | None) -> Reading:
    """A new file has its own encoding, separator and sheet, but what was said of numbers and dates still holds."""
    return validated(Reading, usual.model_dump(exclude={"encoding", "separator", "sheet"}) | dict(stated or {}))


def _bundle(run: Location | Bundle) -> Bundle:
    return run if isinstance(run, Bundle) else load(run)


@suggesting_keywords
def evaluate_run(
    run: Location | Bundle,
    data: object,
    *,
    against: Location | Bundle | None = None,
    address: str | None = None,
    reading: Mapping[str, Any] | None = None,
    drop_incomplete: bool = False,
    missing: float | Sequence[float] | Mapping[str, Any] | None = None,
    real: Sequence[str] = (),
    group: Sequence[str] = (),
    unseen: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Estimate a model's gain on logged rows. Those that it learnt from are left out, or else refused.

    Parameters
    ----------
    run
        A model, or the folder of a run, a bundle or a registry.
    data
        A path, a frame or a Ray Dataset, with the treatment and the outcome.
    against
        Another model with the same options, which is compared row by row.
    address, reading, drop_incomplete, missing, real, group
        As for `fit`. The last four add to the settings of the fit.
    unseen
        Vouches that neither model learnt from any of the rows.
    progress
        Whether to show each stage on the terminal.

    Returns
    -------
    The metrics, with the keys of `metrics.json`.

    Examples
    --------
    >>> from pnn_dist.datasets import mailing
    >>> gain = evaluate_run("runs/mailing", mailing.simulate(seed=1))["policy"]["gain_over_observed"]
    >>> gain["low"] > 2
    True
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
    with scratch(os.path.dirname(bundle.folder), address, progress=progress) as work:
        spec = spec.model_copy(update=settings)
        return evaluate_bundle(work, Source.of(data, work), bundle, rival, spec, unseen=unseen)


@suggesting_keywords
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
    """Write each row of some files with its prescription, in order and in flat memory.

    Parameters
    ----------
    run
        A model, or the folder of a run, a bundle or a registry.
    data
        A file, a folder or a glob. For a frame, use the model's own `prescribe`.
    out
        A .csv or .parquet file.
    using, exact, allow_unfamiliar
        As for the model's own `prescribe`.
    overwrite
        Whether to replace an `out` that holds anything but earlier prescriptions.
    address, reading, progress
        As for `fit`.

    Returns
    -------
    The number of rows.

    Examples
    --------
    >>> from pnn_dist.datasets import mailing
    >>> mailing.simulate(500, seed=1)[["recency", "history"]].to_csv("customers.csv", index=False)
    >>> prescribe("runs/mailing", "customers.csv", "prescriptions.csv")
    500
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
    """Do as `prescribe` does, and also tell how many rows were flagged and what they use of each limit."""
    bundle, root, out = _bundle(run), storage.absolute(data), storage.absolute(out)
    paths, style = find(root), _reading(bundle.card.spec.reading, reading)
    batch.check_output(out, paths, overwrite=overwrite)
    storage.check_access(os.path.dirname(out), write=True)
    bundle.check_request(using, exact=exact)

    with ExitStack() as stack:
        if address or sum(map(storage.size, paths)) > RAY_BYTES:
            from pnn_dist.engine.prescribe import scored
            from pnn_dist.engine.read import Source

            work = stack.enter_context(scratch(os.path.dirname(out), address, progress=progress))
            pieces = scored(work, Source.of(root, work), bundle, using, style)
        else:
            pieces = batch.scored(bundle, paths, root, using, style)
        return batch.write(
            bundle, pieces, paths, root, style, out, using, exact=exact, allow_unfamiliar=allow_unfamiliar
        )


@suggesting_keywords
def promote(run: Location | Bundle, registry: Location, *, force: bool = False) -> Bundle:
    """Make a run's model the current version of a registry, which its servers then take up.

    Parameters
    ----------
    run
        A model, or the folder of its run.
    registry
        A folder, on a disk or on S3.
    force
        Whether to publish a model that its verdict does not support, that is clearly worse than the current version,
        or that needs a column which the current version does without.

    Returns
    -------
    The model.

    Examples
    --------
    >>> promote("runs/mailing", "registry").id == load("registry").id
    True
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
    """Make the version before a registry's current one current again.

    Parameters
    ----------
    registry
        A folder that `promote` has written to.

    Returns
    -------
    The model that is now current.

    Examples
    --------
    >>> from pnn_dist import fit
    >>> from pnn_dist.datasets import mailing
    >>> later = fit(mailing.simulate(seed=2), treatment="offer", outcome="spend", maximize=True)
    >>> first, second = promote("runs/mailing", "registry"), promote(later, "registry")
    >>> roll_back("registry").id == first.id
    True
    """
    storage.check_access(folder := storage.absolute(registry))
    return Registry(folder).roll_back()


@with_keywords(Embedding, EmbeddingKeywords)
def embed_table(
    data: object,
    out: Location,
    *,
    text: Sequence[str] = (),
    image: Sequence[str] = (),
    model: str | None = None,
    address: str | None = None,
    reading: Mapping[str, Any] | None = None,
    progress: bool = False,
    **embedding: Unpack[EmbeddingKeywords],
) -> dict[str, Any]:
    """Write a table as Parquet, with each row's number in `row` and a `<column>_embedding` for each named column.

    Parameters
    ----------
    data
        A path, a frame or a Ray Dataset.
    out
        A folder for the Parquet files.
    text, image
        The columns to embed. Give one of the two.
    model
        A Hugging Face model, or its folder.
    address, reading, progress
        As for `fit`.

    Returns
    -------
    The number of `rows`, how many documents were `embedded` and not found in the cache, and the `devices` at work.

    Examples
    --------
    >>> import pandas as pd
    >>> notes = pd.DataFrame({"note": ["Chest pain.", "No complaints."]})
    >>> embed_table(notes, "vectors", text=["note"], model="sentence-transformers/all-MiniLM-L6-v2")["rows"]
    2
    """
    settings, names = validated(Embedding, embedding), text or image
    if bool(text) == bool(image):
        raise InputError("Name the columns to embed with either --text or --image.")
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
