"""The commands that fit."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pnn_dist.cli.common import DATA, Address, Config, Overrides, option, overrides, say, submitted, suggest
from pnn_dist.cli.flags import Given, with_flags
from pnn_dist.errors import InputError
from pnn_dist.spec import Spec, make_spec, merged
from pnn_dist.spec.jobs import is_job

if TYPE_CHECKING:
    from pnn_dist.bundle import Bundle

DEMO_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def settings_from(data: str | None, flags: Given, config: str | None, setting: list[str] | None) -> Given:
    """The spec file's settings, under those of --set, under those of the flags."""
    from pnn_dist.storage.config import read_config

    given = merged(overrides(setting), flags | ({"data": data} if data else {}))
    return merged(read_config(config) if config else {}, given)


def run_folder(spec: Spec) -> str:
    if spec.out is None:
        raise InputError("Name the run folder with --out.")
    return spec.out


def conclude(bundle: "Bundle", out: str, data: str) -> None:
    say(f"\n{bundle.metrics['summary']}\n\nThe full report is {out}/report.html")
    suggest(["explain", out], ["prescribe", out, data, "--out", "prescriptions.csv"], ["serve", out])


@with_flags(Spec, without=("rules",))
def check(
    *, data: Annotated[str | None, DATA] = None, flags: Given, config: Config = None, setting: Overrides = None
) -> None:
    """Show how `fit` would read its data, and every problem. It takes the same arguments."""
    make_spec(settings := settings_from(data, flags, config, setting))
    from pnn_dist.api import fitting

    say(str(findings := fitting.check(**settings)))
    say("" if findings.problems else "\nNo problem found.")
    if findings.problems:
        raise InputError("\n\n".join(["The fit would stop.", *findings.problems]))


@with_flags(Spec, without=("rules",))
def fit(
    *, data: Annotated[str | None, DATA] = None, flags: Given, config: Config = None, setting: Overrides = None
) -> None:
    """Learn a policy, estimate its gain on held-out rows, and save it. Flags that name a column can be repeated."""
    out = run_folder(spec := make_spec(settings := settings_from(data, flags, config, setting)))
    from pnn_dist.api import fitting

    if is_job(spec.address):
        fitting.submit_fit(spec)
    else:
        conclude(fitting.fit(progress=True, **settings), out, str(spec.data))


def demo(
    name: Annotated[
        Literal["groceries", "notes"], typer.Argument(help="Real strawberry prices, or simulated clinical notes.")
    ] = "groceries",
    out: Annotated[str | None, option("Default: runs/NAME.", "RUN")] = None,
    address: Address = None,
) -> None:
    """Run every stage on a ready-made problem."""
    if submitted(address):
        return
    from pnn_dist import storage
    from pnn_dist.api import fitting
    from pnn_dist.api.running import running
    from pnn_dist.data.files import from_frame
    from pnn_dist.datasets import groceries, notes
    from pnn_dist.pipeline import fit as stages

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
    with running(out, "fit", address, progress=True) as run:
        storage.write_table(f"{run.folder}/data.parquet", from_frame(log))
        bundle = stages.fit(run, log, make_spec(settings))
        if name == "notes":
            say("\nThe same fit without the notes:")
            plain = fitting.fit(log, out=f"{run.folder}/without-notes", ignore="note", progress=True, **notes.SETTINGS)
            patients, risk = notes.simulate(500, seed=1)
            with_notes, without = (
                notes.true_risk(each.prescribe(patients)["prescribed_treatment"], risk) for each in (bundle, plain)
            )
            say(
                f"\nThe true complication rate of 500 new SIMULATED patients is {with_notes:.1%} with the notes, "
                f"{without:.1%} without them, and {risk.min(1).mean():.1%} at best."
            )
    conclude(bundle, out, f"{out}/data.parquet")
