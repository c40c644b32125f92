"""The commands that follow the two papers' own protocols."""

from typing import Annotated

import typer

from pnn_dist.cli.common import Config, Data, Overrides, say, submitted
from pnn_dist.cli.fitting import conclude, run_folder, settings_from
from pnn_dist.cli.flags import Given, with_flags
from pnn_dist.spec import Spec, make_spec


@with_flags(Spec, only=("out", "address"))
def experiment(
    config: Annotated[str, typer.Argument(metavar="SPEC.yaml", help="A spec, with an optional `experiment` section.")],
    flags: Given,
    setting: Overrides = None,
) -> None:
    """Compare the network with other methods over 5 splits x 5 models, and print the paper's tables."""
    if submitted(flags.get("address")):
        return
    run_folder(make_spec(settings := settings_from(None, flags, config, setting)))
    from pnn_dist.api import fitting

    say("\n" + fitting.experiment(progress=True, **settings))


@with_flags(Spec, without=("dose", "cost", "multiplier", "weight", "capacity", "budget", "cases", "recipe"))
def rules(data: Data, flags: Given, config: Config = None, setting: Overrides = None) -> None:
    """Derive treatment rules from probit BART over a sweep of thresholds, and save the chosen one."""
    if submitted(flags.get("address")):
        return
    out = run_folder(make_spec(settings := settings_from(data, flags, config, setting)))
    from pnn_dist.api import fitting
    from pnn_dist.report.tables import sweep_text

    bundle = fitting.fit_rules(progress=True, **settings)
    say(f"\n{sweep_text(bundle.metrics['bart'])}\n\nEach row's posterior is in {out}/posterior.parquet")
    conclude(bundle, out, data)
