"""The commands that follow the two papers' own protocols."""

from typing import Annotated, Literal

import typer

from pnn_dist.cli.common import (
    Address,
    Data,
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
    say,
    submitted,
)
from pnn_dist.cli.fitting import Columns, conclude, direction


def experiment(
    config: Annotated[str, typer.Argument(metavar="SPEC.yaml", help="A spec, with an optional `experiment` section.")],
    out: Annotated[str, columns("A folder for the tables. The same command again resumes.", "DIR")],
    setting: Overrides = None,
    address: Address = None,
) -> None:
    """Compare the network with other methods over 5 splits x 5 models, and print the paper's tables."""
    if submitted(address):
        return
    from pnn_dist import api

    say("\n" + api.experiment(config=config, out=out, progress=True, **overrides(setting) | given(address=address)))


def rules(
    data: Data,
    out: Annotated[str, columns("The run folder.", "RUN")],
    treatment: Annotated[str | None, columns("A column with two arms.")] = None,
    outcome: Annotated[str | None, columns("A column with two values.")] = None,
    maximize: Annotated[bool, typer.Option("--maximize", help="The higher outcome is the good one.")] = False,
    minimize: Annotated[bool, typer.Option("--minimize", help="The lower outcome is the good one.")] = False,
    treated: Annotated[str | None, columns("The arm that is the treatment, unless that is plain.", "ARM")] = None,
    threshold: Annotated[float | None, columns("The effect that makes treating worthwhile. Default 0.", "C")] = None,
    family: Annotated[
        Literal["tree", "logistic"] | None, typer.Option(help="The rule that prescribes. Default: tree.")
    ] = None,
    correlation: Annotated[float | None, columns("Of the two potential outcomes. Default 0.", "RHO")] = None,
    feature: Annotated[Columns, columns("A column known before the decision. Default: all that are not named.")] = None,
    known: Known = None,
    missing: Missing = None,
    real: Real = None,
    ignore: Annotated[Columns, columns("A column to leave out.")] = None,
    group: Annotated[Columns, columns("Clusters of rows.")] = None,
    test_fraction: Annotated[float | None, columns("Default 0.3. With 0 there is no held-out estimate.", "F")] = None,
    drop_incomplete: DropIncomplete = False,
    seed: Annotated[int | None, columns("Default 0.", "N")] = None,
    encoding: Encoding = None,
    separator: Separator = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    config: Annotated[str | None, columns("A spec, which flags override.", "SPEC.yaml")] = None,
    setting: Overrides = None,
    address: Address = None,
) -> None:
    """Derive treatment rules from probit BART over a sweep of thresholds, and save the chosen one."""
    if submitted(address):
        return
    from pnn_dist import api
    from pnn_dist.report.tables import sweep_text
    from pnn_dist.spec import merged

    flags = given(
        treatment=treatment, outcome=outcome, maximize=direction(maximize, minimize), feature=feature, ignore=ignore,
        known=known, missing=missing_codes(missing), real=real,
        group=group, test_fraction=test_fraction, drop_incomplete=drop_incomplete or None, seed=seed, address=address,
        reading=given(encoding=encoding, separator=separator, sheet=sheet, decimal=decimal, day_first=day_first),
        rules=given(treated=treated, threshold=threshold, family=family, correlation=correlation),
    )  # fmt: skip
    bundle = api.fit_rules(data, config=config, out=out, progress=True, **merged(overrides(setting), flags))
    say(f"\n{sweep_text(bundle.metrics['bart'])}\n\nEach row's posterior is in {out}/posterior.parquet")
    conclude(bundle, out, data)
