"""What the subcommands share."""

import re
import shlex
import sys
from collections import Counter
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from pnn_dist.cli.flags import Given, nested
from pnn_dist.errors import InputError
from pnn_dist.spec import Spec, merged
from pnn_dist.spec.flags import pairs

Address = Annotated[str | None, typer.Option(help=Spec.model_fields["address"].description)]
RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="The --out folder of a fit, or a bundle.")]
DATA = typer.Argument(metavar="DATA", help=Spec.model_fields["data"].description)
Data = Annotated[str, DATA]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace --out even if this command did not write it.")]
Using = Annotated[
    Literal["network", "tree"] | None, typer.Option(help="Default: the network, or the rule chosen in `pnn rules`.")
]
Config = Annotated[str | None, typer.Option(metavar="SPEC.yaml", help="A spec, which flags override.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as a spec's search.trials=20."),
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


def option(description: str, metavar: str = "COL") -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


def say(text: str, *, error: bool = False) -> None:
    """Print text that quotes users' data, whose control characters must not reach the terminal."""
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text), file=sys.stderr if error else sys.stdout, flush=True)


def suggest(*commands: list[str]) -> None:
    say("\nNext:\n" + "\n".join(f"  pnn {shlex.join(command)}" for command in commands))


def overrides(entries: list[str] | None) -> Given:
    """Read `--set a.b=1` as {"a": {"b": 1}}."""
    import yaml

    settings: Given = {}
    for key, text in pairs("--set", entries or [], at_first=True).items():
        try:
            settings = merged(settings, nested(tuple(key.split(".")), yaml.safe_load(text)))
        except yaml.YAMLError:
            raise InputError(f"The value of --set {key} is not valid YAML: {text!r}.") from None
    return settings


def submitted(address: str | None) -> bool:
    """Run this very command as a Ray job, if `address` is a dashboard's."""
    from pnn_dist.spec.jobs import is_job

    if not is_job(address):
        return False
    from pnn_dist.engine.jobs import run_as_job

    words = sys.argv[1:]  # the job gets an --address of its own
    kept = [word for before, word in zip(["", *words], words) if "--address" not in (before, word.split("=")[0])]
    run_as_job(str(address), kept)
    return True
