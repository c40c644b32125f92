"""The commands that put a model or a job into production."""

from typing import Annotated

import typer

from pnn_dist.cli.common import Address, Overrides, overrides, say, submitted
from pnn_dist.cli.flags import Given, with_flags
from pnn_dist.errors import InputError
from pnn_dist.serving.settings import Serving
from pnn_dist.spec import merged, validated


def submit(
    config: Annotated[
        str, typer.Argument(metavar="SPEC.yaml", help="A spec, with `command: embed` if it is not a fit.")
    ],
    setting: Overrides = None,
    address: Annotated[str, typer.Option(help="The cluster's dashboard, or a tunnel to it.")] = "http://127.0.0.1:8265",
) -> None:
    """Check a spec, run it as a Ray job, and follow its log. Its paths are the cluster's. Ctrl-C stops the job."""
    from pnn_dist.spec.jobs import command_line, is_job
    from pnn_dist.storage.config import read_config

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
    from pnn_dist.api import using as api

    bundle = api.roll_back(*folders) if rollback else api.promote(folders[0], folders[1], force=force)
    say(f"Model {bundle.id} is now current in {folders[-1]}.")


@with_flags(Serving)
def serve(
    source: Annotated[str, typer.Argument(metavar="RUN_OR_REGISTRY", help="A registry's promotions are taken up.")],
    host: Annotated[str, typer.Option(help="Off loopback, requests need the bearer token in PNN_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    *,
    flags: Given,
    setting: Overrides = None,
    address: Address = None,
) -> None:
    """Answer POST /prescribe over HTTP, until Ctrl-C. --set takes the server's settings, such as policy.most=4."""
    settings = validated(Serving, overrides(setting) | flags | {"source": source})
    if submitted(address):
        return
    from pnn_dist.serving.application import run_server

    run_server(settings, host, port, address, say)
