"""What the subcommands share."""

import re
import shlex
import sys
from collections import Counter
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from pnn_dist.errors import InputError

Address = Annotated[str | None, typer.Option(help="A Ray cluster: auto or HOST:PORT attaches, http:// submits a job.")]
RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="The --out folder of a fit, or a bundle.")]
DATA = typer.Argument(
    metavar="DATA", help="A CSV, Parquet, JSON Lines or xlsx file, a Delta table, a folder or a glob."
)
Data = Annotated[str, DATA]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of CSV files that are not Unicode, such as cp1252.")
]
Separator = Annotated[str | None, typer.Option(metavar="MARK", help="Of CSV files, if the wrong one is detected.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="Of a workbook with several tables.")]
Decimal = Annotated[str | None, typer.Option(metavar="MARK", help="The decimal mark, if the values leave it open.")]
DayFirst = Annotated[bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2024.")]
DropIncomplete = Annotated[bool, typer.Option("--drop-incomplete", help="Leave out rows with no outcome or treatment.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace --out even if this command did not write it.")]
Using = Annotated[
    Literal["network", "tree"] | None, typer.Option(help="Default: the network, or the rule chosen in `pnn rules`.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as a spec's search.trials=20."),
]


Missing = Annotated[
    list[str] | None,
    typer.Option(metavar="[COL=]V1,V2", help="Numbers that stand for a missing value, in one column or in all."),
]
Real = Annotated[list[str] | None, typer.Option(metavar="COL", help="A column in which a number such as -999 is real.")]
Known = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="A column known before the decision, though it looks later.")
]


class Command(TyperCommand):
    """A command in which a flag that takes one value is refused the second time, where it would replace the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for flag, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            is_switch = getattr(flag, "is_flag", False) and not {*args} >= {*flag.opts, *(flag.secondary_opts or [""])}
            if count > 1 and not flag.multiple and not is_switch:
                raise InputError(
                    f"{' or '.join(flag.opts + flag.secondary_opts)} is given {count} times. Give it once."
                )
        return super().parse_args(ctx, args)


def columns(description: str, metavar: str = "COL") -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


def given(**settings: Any) -> dict[str, Any]:
    """Only what the flags said, so that the rest of a --config stands."""
    return {key: value for key, value in settings.items() if value is not None and value not in ([], {})}


def say(text: str, *, error: bool = False) -> None:
    """Print text that quotes users' data, whose control characters must not reach the terminal."""
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text), file=sys.stderr if error else sys.stdout, flush=True)


def suggest(*commands: list[str]) -> None:
    say("\nNext:\n" + "\n".join(f"  pnn {shlex.join(command)}" for command in commands))


def pairs(flag: str, entries: list[str] | None, *, last: bool = False) -> dict[str, str]:
    """KEY=VALUE flags, cut at the first `=` or at the `last`."""
    found = {}
    for entry in entries or []:
        key, equals, value = entry.rpartition("=") if last else entry.partition("=")
        if not equals:
            raise InputError(f"{flag} takes NAME=VALUE, and {entry!r} has no '='.")
        if key in found:
            raise InputError(f"{flag} names {key!r} twice. Give it once.")
        found[key] = value
    return found


def missing_codes(entries: list[str] | None) -> dict[str, list[str]]:
    """`--missing y=-9,-99` as {"y": ["-9", "-99"]}. Codes without a column go under `*`."""
    found: dict[str, list[str]] = {}
    for column, _, codes in (entry.rpartition("=") for entry in entries or []):
        found.setdefault(column or "*", []).extend(codes.split(","))
    return found


def overrides(entries: list[str] | None) -> dict[str, Any]:
    """`--set a.b=1` as {"a": {"b": 1}}."""
    import yaml

    from pnn_dist.spec import merged

    settings: dict[str, Any] = {}
    for key, text in pairs("--set", entries).items():
        try:
            value = yaml.safe_load(text)
        except yaml.YAMLError:
            raise InputError(f"The value of --set {key} is not valid YAML: {text!r}.") from None
        for part in reversed(key.split(".")):
            value = {part: value}
        settings = merged(settings, value)
    return settings


def submitted(address: str | None) -> bool:
    """Run this very command as a Ray job, if `address` is a dashboard's."""
    from pnn_dist.jobs import is_job

    if not is_job(address):
        return False
    from pnn_dist.engine.jobs import run_as_job

    words = sys.argv[1:]  # the job gets an --address of its own
    kept = [word for before, word in zip(["", *words], words) if "--address" not in (before, word.split("=")[0])]
    run_as_job(str(address), kept)
    return True
