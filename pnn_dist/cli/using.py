"""The commands that use a fitted model or an encoder."""

from typing import Annotated, Literal

import typer

from pnn_dist.cli.common import Address, Data, Overrides, Overwrite, RunFolder, Using, option, overrides, say, submitted
from pnn_dist.cli.flags import Given, with_flags
from pnn_dist.errors import InputError
from pnn_dist.spec import Spec, merged


@with_flags(Spec, only=("reading",))
def prescribe(
    run: RunFolder,
    data: Data,
    out: Annotated[str, option("A .csv or .parquet file.", "FILE")],
    using: Using = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Meet every limit exactly, with the budget scaled to this file.")
    ] = False,
    allow_unfamiliar: Annotated[
        bool, typer.Option("--allow-unfamiliar", help="Go on if a whole column is unlike what the model learnt from.")
    ] = False,
    overwrite: Overwrite = False,
    *,
    flags: Given,
    address: Address = None,
) -> None:
    """Write each row with its prescription and the probability of each option."""
    if submitted(address):
        return
    from pnn_dist.api import using as api

    written = api.write_prescriptions(
        run,
        data,
        out,
        using,
        address,
        flags.get("reading"),
        exact=exact,
        allow_unfamiliar=allow_unfamiliar,
        overwrite=overwrite,
        progress=True,
    )
    say(f"Wrote {written.rows:,} prescriptions to {out}")
    if written.flagged:
        say(f"{written.flagged:,} rows hold values that are unlike the log's. The last column names them.")
    for usage in written.usage:
        used, limit = (f"{amount:,.2f}".removesuffix(".00") for amount in (usage.used, usage.limit))
        share = f" ({usage.used / usage.limit:.0%})" if usage.limit else ""
        say(f"The {usage.name.removesuffix(' for each case')} is {limit} for this file, and they use {used}{share}.")
    if written.rationed:
        say("The model's usual choices would have gone beyond a limit, so the rows that gain least got other options.")


@with_flags(Spec, only=("reading", "drop_incomplete", "missing", "real", "group"))
def evaluate(
    run: RunFolder,
    data: Data,
    against: Annotated[str | None, option("Another run, compared row by row.", "RUN")] = None,
    out: Annotated[str | None, option("Also write the metrics as JSON.", "FILE")] = None,
    overwrite: Overwrite = False,
    unseen: Annotated[
        bool, typer.Option("--unseen", help="Vouch that the model learnt from none of the rows.")
    ] = False,
    *,
    flags: Given,
    address: Address = None,
) -> None:
    """Estimate a policy's gain on logged rows. Those that it learnt from are left out."""
    if out and not out.lower().endswith(".json"):
        raise InputError("--out must end in .json.")
    if submitted(address):
        return
    from pnn_dist import storage
    from pnn_dist.api import using as api
    from pnn_dist.storage import outputs

    if out:
        outputs.check_not_input(out := storage.absolute(out), [storage.absolute(data)] * data.endswith(".json"))
        outputs.check_replaceable(out, "evaluate", outputs.begins_as("evaluate"), overwrite=overwrite)
    metrics = api.evaluate_run(run, data, against=against, address=address, unseen=unseen, progress=True, **flags)
    say(f"\n{metrics['summary']}")
    if out:
        storage.write_json(out, metrics)


def explain(
    run: RunFolder,
    form: Annotated[
        Literal["text", "json", "sql", "svg"] | None,
        typer.Option("--format", help="Default: by the ending of --out, or text."),
    ] = None,
    out: Annotated[str | None, option("Write it to a .txt, .json, .sql or .svg file.", "FILE")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Print the policy's tree, or export it."""
    from pnn_dist import storage
    from pnn_dist.bundle import load
    from pnn_dist.storage import outputs

    bundle, ending = load(run), out and out.rsplit(".")[-1].lower().replace("txt", "text")
    text = bundle.explain(form or ending or "text")
    if out:
        outputs.check_replaceable(
            out := storage.absolute(out), "explain", outputs.begins_as("explain"), overwrite=overwrite
        )
        storage.write(out, text + "\n")
    elif form in (None, "text"):
        say(text)
    else:
        print(text)


@with_flags(Spec, only=("embedding", "encoding", "separator", "sheet"))
def embed(
    data: Data,
    out: Annotated[str, option("A folder for the Parquet files.", "DIR")],
    text: Annotated[list[str] | None, option("A column of text.")] = None,
    image: Annotated[list[str] | None, option("A column of image paths or bytes.")] = None,
    model: Annotated[str | None, option("A Hugging Face model, or its folder.", "NAME")] = None,
    setting: Overrides = None,
    *,
    flags: Given,
    address: Address = None,
) -> None:
    """Write each row with its number and its embedding. --set takes the `embedding` settings, such as gpu_share=0.5."""
    if submitted(address):
        return
    from pnn_dist.api import using as api

    stated = merged(overrides(setting), flags)
    reading, settings = stated.pop("reading", {}), stated.pop("embedding", {}) | stated
    done = api.embed_table(
        data,
        out,
        text=text or (),
        image=image or (),
        model=model,
        reading=reading,
        address=address,
        progress=True,
        **settings,
    )
    say(f"Wrote {done['rows']:,} rows to {out}, after embedding {done['embedded']:,} new documents.")
