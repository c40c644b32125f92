"""The commands that put a model or a job into production."""

from typing import Annotated

import typer

from pnn_dist.cli.common import Address, Overrides, Using, columns, given, overrides, say, submitted
from pnn_dist.errors import InputError


def submit(
    config: Annotated[
        str, typer.Argument(metavar="SPEC.yaml", help="A spec, with `command: embed` if it is not a fit.")
    ],
    setting: Overrides = None,
    address: Annotated[str, typer.Option(help="The cluster's dashboard, or a tunnel to it.")] = "http://127.0.0.1:8265",
) -> None:
    """Check a spec, run it as a Ray job, and follow its log. Its paths are the cluster's. Ctrl-C stops the job."""
    from pnn_dist.jobs import command_line, is_job
    from pnn_dist.spec import merged, read_config

    if not is_job(address):
        raise InputError("--address must be the dashboard's, such as http://127.0.0.1:8265.")
    arguments = command_line(merged(read_config(config), overrides(setting)))
    from pnn_dist.engine.jobs import run_as_job

    run_as_job(address, arguments)


def promote(
    folders: Annotated[list[str], typer.Argument(metavar="RUN REGISTRY", help="A registry is local or on s3://.")],
    force: Annotated[
        bool, typer.Option("--force", help="Even with no gain shown, worse than the current one, or with new columns.")
    ] = False,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Return to the version before the current one. Give only REGISTRY.")
    ] = False,
) -> None:
    """Make a run's model the current version of a registry, which its servers then take up."""
    if len(folders) != 2 - rollback:
        raise InputError("Write `pnn promote RUN REGISTRY`, or `pnn promote --rollback REGISTRY`.")
    from pnn_dist import api

    bundle = api.roll_back(*folders) if rollback else api.promote(folders[0], folders[1], force=force)
    say(f"Model {bundle.id} is now current in {folders[-1]}.")


def serve(
    source: Annotated[str, typer.Argument(metavar="RUN_OR_REGISTRY", help="A registry's promotions are taken up.")],
    host: Annotated[str, typer.Option(help="Off loopback, requests need the bearer token in PNN_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    using: Using = None,
    explore: Annotated[float | None, columns("The share of rows that get a random allowed option.", "RATE")] = None,
    key: Annotated[str | None, columns("The field that seeds a row's draw. Default: key.", "FIELD")] = None,
    behind_gateway: Annotated[
        bool, typer.Option("--behind-gateway", help="A gateway checks who calls, so need no token.")
    ] = False,
    setting: Overrides = None,
    address: Address = None,
) -> None:
    """Answer POST /prescribe over HTTP, until Ctrl-C. --set takes the server's settings, such as policy.most=4."""
    from pnn_dist.serving.settings import Serving
    from pnn_dist.spec import validated

    flags = given(source=source, using=using, explore=explore, key=key, behind_gateway=behind_gateway or None)
    settings = validated(Serving, overrides(setting) | flags)
    if submitted(address):
        return
    from pnn_dist.serving.application import run_server

    run_server(settings, host, port, address, say)
