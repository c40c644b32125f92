"""The commands that fit."""

from typing import Annotated, Any, Literal

import typer

from pnn_dist.cli.common import (
    DATA,
    Address,
    DayFirst,
    Decimal,
    DropIncomplete,
    Encoding,
    Known,
    Missing,
    Overrides,
    Real,
    Separator,
    Sheet,
    columns,
    given,
    missing_codes,
    overrides,
    pairs,
    say,
    submitted,
    suggest,
)
from pnn_dist.errors import InputError

Columns = list[str] | None
DEMO_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def _lists(flag: str, entries: Columns) -> dict[str, list[str]]:
    return {name: [item.strip() for item in listed.split(",")] for name, listed in pairs(flag, entries).items()}


def _propensity(entries: Columns) -> str | dict[str, Any]:
    if entries and len(entries) == 1 and "=" not in entries[0]:
        return entries[0]
    return {
        key: float(v) if v.replace(".", "", 1).isdigit() else v
        for key, v in pairs("--propensity", entries, last=True).items()
    }


def direction(maximize: bool, minimize: bool) -> bool | None:
    if maximize and minimize:
        raise InputError("Give either --maximize or --minimize.")
    return maximize if maximize or minimize else None


def conclude(bundle: Any, out: str, data: str) -> None:
    from pnn_dist.report.summary import summary

    say(f"\n{summary(bundle.metrics)}\n\nThe full report is {out}/report.html")
    suggest(["explain", out], ["prescribe", out, data, "--out", "prescriptions.csv"], ["serve", out])


def _check(settings: dict[str, Any]) -> None:
    from pnn_dist import api

    say(str(findings := api.check(**settings)))
    say("" if findings.problems else "\nNo problem found.")
    if findings.problems:
        raise InputError("\n\n".join(["The fit would stop.", *findings.problems]))


def fit(
    context: typer.Context,
    data: Annotated[str | None, DATA] = None,
    treatment: Annotated[Columns, columns("A column of arms.")] = None,
    dose: Annotated[Columns, columns("A continuous treatment and its allowed values.", "COL=V1,V2,...")] = None,
    outcome: Annotated[str | None, columns("The column to improve.")] = None,
    maximize: Annotated[bool, typer.Option("--maximize", help="A higher outcome is better.")] = False,
    minimize: Annotated[bool, typer.Option("--minimize", help="A lower outcome is better.")] = False,
    out: Annotated[str | None, columns("The run folder. The same command again resumes.", "RUN")] = None,
    feature: Annotated[Columns, columns("A column known before the decision. Default: all that are not named.")] = None,
    known: Known = None,
    ignore: Annotated[Columns, columns("A column to leave out.")] = None,
    text: Annotated[Columns, columns("A column of free text.")] = None,
    image: Annotated[Columns, columns("A column of image paths or bytes.")] = None,
    categorical: Annotated[Columns, columns("A column whose numbers are only codes.")] = None,
    ordinal: Annotated[Columns, columns("Ordered categories, lowest first.", "COL=A,B,...")] = None,
    missing: Missing = None,
    real: Real = None,
    group: Annotated[
        Columns, columns("Clusters of rows. Splits follow the first. Default: found from the data.")
    ] = None,
    independent: Annotated[bool, typer.Option("--independent", help="Look for no clusters of rows.")] = False,
    time: Annotated[str | None, columns("Test on the latest rows by this column.")] = None,
    weight: Annotated[str | None, columns("Sample weights.")] = None,
    propensity: Annotated[
        Columns, columns("Known propensities: the logged option's, or each option's.", "COL|OPTION=P")
    ] = None,
    cost: Annotated[Columns, columns("The cost of an arm, or of one unit of a dose.", "NAME=AMOUNT")] = None,
    multiplier: Annotated[
        Columns, columns("What multiplies the outcome: a dose, or a factor for an arm.", "COL|ARM=FACTOR")
    ] = None,
    eligible: Annotated[Columns, columns("A rule such as 'surgery: age >= 18'.", "RULE")] = None,
    capacity: Annotated[Columns, columns("The largest share of cases that an option may get.", "OPTION=SHARE")] = None,
    budget: Annotated[float | None, columns("The most that may be spent on --cases cases.", "AMOUNT")] = None,
    cases: Annotated[int | None, columns("How many cases the budget has to cover.", "N")] = None,
    text_model: Annotated[str | None, columns("A Hugging Face text encoder, or its folder.", "NAME")] = None,
    image_model: Annotated[str | None, columns("A Hugging Face vision model, or its folder.", "NAME")] = None,
    test_fraction: Annotated[float | None, columns("Default 0.3. With 0 there is no estimate.", "F")] = None,
    drop_incomplete: DropIncomplete = False,
    encoding: Encoding = None,
    separator: Separator = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    seed: Annotated[int | None, columns("Default 0.", "N")] = None,
    recipe: Annotated[
        Literal["default", "paper"] | None, typer.Option(help="`paper` presets the paper's settings.")
    ] = None,
    config: Annotated[str | None, columns("A spec, which flags override.", "SPEC.yaml")] = None,
    setting: Overrides = None,
    address: Address = None,
) -> None:
    """Learn a policy, estimate its gain on held-out rows, and save it. Column flags repeat."""
    from pnn_dist.spec import make_spec, merged, read_config

    factors = [each if "=" in each else f"{each}=1" for each in multiplier or []]
    flags = given(
        data=data, out=out, address=address, outcome=outcome, maximize=direction(maximize, minimize),
        treatment=treatment, dose=_lists("--dose", dose), ordinal=_lists("--ordinal", ordinal), categorical=categorical,
        feature=feature, ignore=ignore, text=text, image=image, text_model=text_model, image_model=image_model,
        known=known, missing=missing_codes(missing), real=real, independent=independent or None,
        group=group, time=time, weight=weight, propensity=_propensity(propensity),
        cost=pairs("--cost", cost, last=True),
        multiplier=pairs("--multiplier", factors, last=True),
        test_fraction=test_fraction, drop_incomplete=drop_incomplete or None, seed=seed, recipe=recipe,
        reading=given(encoding=encoding, separator=separator, sheet=sheet, decimal=decimal, day_first=day_first),
        control=given(eligible=eligible, capacity=pairs("--capacity", capacity, last=True), budget=budget, cases=cases),
    )  # fmt: skip
    settings = merged(merged(read_config(config) if config else {}, overrides(setting)), flags)
    spec = make_spec(settings)
    if context.info_name == "check":
        return _check(settings)
    if spec.out is None:
        raise InputError("Name the run folder with --out.")
    from pnn_dist import api

    if spec.address and api.is_job(spec.address):
        return api.submit_fit(spec)
    return conclude(api.fit(progress=True, **settings), spec.out, str(spec.data))


def demo(
    name: Annotated[
        Literal["groceries", "notes"], typer.Argument(help="Real strawberry prices, or simulated clinical notes.")
    ] = "groceries",
    out: Annotated[str | None, columns("Default: runs/NAME.", "RUN")] = None,
    address: Address = None,
) -> None:
    """Run every stage on a ready-made problem."""
    if submitted(address):
        return
    from pnn_dist import api, pipeline, storage
    from pnn_dist.data.files import from_frame
    from pnn_dist.datasets import groceries, notes
    from pnn_dist.spec import make_spec

    out = out or f"runs/{name}"
    if name == "groceries":
        log, settings = groceries.trips(), groceries.SETTINGS
        say(
            f"Which price for strawberries earns the most from each household? {len(log):,} real "
            "shopping trips (84.51°)."
        )
    else:
        (log, _) = notes.simulate(2000)
        settings = notes.SETTINGS | {"text": "note", "text_model": DEMO_TEXT_MODEL}
        say(
            f"Which treatment keeps complications lowest? {len(log):,} SIMULATED patients, "
            "whose best one shows only in the notes."
        )
    with api.running(out, "fit", address, progress=True) as run:
        storage.write_table(f"{run.folder}/data.parquet", from_frame(log))
        bundle = pipeline.fit(run, log, make_spec(settings))
        if name == "notes":
            say("\nThe same fit without the notes:")
            plain = api.fit(log, out=f"{run.folder}/without-notes", ignore="note", progress=True, **notes.SETTINGS)
            patients, risk = notes.simulate(500, seed=1)
            with_notes, without = (
                notes.true_risk(each.prescribe(patients)["prescribed_treatment"], risk) for each in (bundle, plain)
            )
            say(
                f"\nThe true complication rate of 500 new SIMULATED patients is {with_notes:.1%} with the notes, "
                f"{without:.1%} without them, and {risk.min(1).mean():.1%} at best."
            )
    conclude(bundle, out, f"{out}/data.parquet")
