"""The commands that use a fitted model or an encoder."""

from typing import Annotated, Literal

import typer

from pnn_dist.cli.common import (
    Address,
    Data,
    DayFirst,
    Decimal,
    DropIncomplete,
    Encoding,
    Missing,
    Overrides,
    Overwrite,
    Real,
    RunFolder,
    Separator,
    Sheet,
    Using,
    columns,
    given,
    missing_codes,
    overrides,
    say,
    submitted,
)
from pnn_dist.errors import InputError


def prescribe(
    run: RunFolder,
    data: Data,
    out: Annotated[str, columns("A .csv or .parquet file.", "FILE")],
    using: Using = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Meet every limit exactly, with the budget scaled to this file.")
    ] = False,
    allow_unfamiliar: Annotated[
        bool, typer.Option("--allow-unfamiliar", help="Go on if a whole column is unlike what the model learnt from.")
    ] = False,
    overwrite: Overwrite = False,
    encoding: Encoding = None,
    separator: Separator = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    address: Address = None,
) -> None:
    """Write each row with its prescription and the probability of each option."""
    if submitted(address):
        return
    from pnn_dist import api

    reading = given(encoding=encoding, separator=separator, sheet=sheet, decimal=decimal, day_first=day_first)
    written = api.write_prescriptions(
        run,
        data,
        out,
        using,
        address,
        reading,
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


def evaluate(
    run: RunFolder,
    data: Data,
    against: Annotated[str | None, columns("Another run, compared row by row.", "RUN")] = None,
    out: Annotated[str | None, columns("Also write the metrics as JSON.", "FILE")] = None,
    overwrite: Overwrite = False,
    drop_incomplete: DropIncomplete = False,
    missing: Missing = None,
    real: Real = None,
    group: Annotated[
        list[str] | None, columns("Clusters of rows. Default: as in the fit, or found from the data.")
    ] = None,
    unseen: Annotated[
        bool, typer.Option("--unseen", help="Vouch that the model learnt from none of the rows.")
    ] = False,
    encoding: Encoding = None,
    separator: Separator = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    address: Address = None,
) -> None:
    """Estimate a policy's gain on logged rows. Those that it learnt from are left out."""
    if out and not out.lower().endswith(".json"):
        raise InputError("--out must end in .json.")
    if submitted(address):
        return
    from pnn_dist import api, outputs, storage
    from pnn_dist.report.summary import summary

    if out:
        outputs.check_not_input(out := storage.absolute(out), [storage.absolute(data)] * data.endswith(".json"))
        outputs.check_replaceable(out, "evaluate", outputs.begins_as("evaluate"), overwrite=overwrite)
    reading = given(encoding=encoding, separator=separator, sheet=sheet, decimal=decimal, day_first=day_first)
    metrics = api.evaluate_run(
        run, data, against=against, address=address, reading=reading, drop_incomplete=drop_incomplete,
        missing=missing_codes(missing), real=real or (), group=group or (), unseen=unseen, progress=True,
    )  # fmt: skip
    say(f"\n{summary(metrics)}")
    if out:
        storage.write_json(out, metrics)


def explain(
    run: RunFolder,
    form: Annotated[
        Literal["text", "json", "sql", "svg"] | None,
        typer.Option("--format", help="Default: by the ending of --out, or text."),
    ] = None,
    out: Annotated[str | None, columns("Write it to a .txt, .json, .sql or .svg file.", "FILE")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Print the policy's tree, or export it."""
    from pnn_dist import load, outputs, storage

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


def embed(
    data: Data,
    out: Annotated[str, columns("A folder for the Parquet files.", "DIR")],
    text: Annotated[list[str] | None, columns("A column of text.")] = None,
    image: Annotated[list[str] | None, columns("A column of image paths or bytes.")] = None,
    model: Annotated[str | None, columns("A Hugging Face model, or its folder.", "NAME")] = None,
    cache: Annotated[str | None, columns("The folder of stored embeddings.", "DIR")] = None,
    setting: Overrides = None,
    encoding: Encoding = None,
    separator: Separator = None,
    sheet: Sheet = None,
    address: Address = None,
) -> None:
    """Write each row with its number and its embedding. --set takes the `embedding` settings, such as gpu_share=0.5."""
    if submitted(address):
        return
    from pnn_dist import api

    stated = overrides(setting)
    reading = stated.pop("reading", {}) | given(encoding=encoding, separator=separator, sheet=sheet)
    settings = {"cache": cache} | stated.pop("embedding", {}) | stated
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
