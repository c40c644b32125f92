"""Every reach into Ray's private API, which is why pyproject.toml holds Ray to one minor release.

tests/unit/test_internals.py fails if any of it moves.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

import ray

from pnn_dist.engine.patching import replaced

if TYPE_CHECKING:
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


def _nothing(*_: object, **__: object) -> None:
    pass


@contextmanager
def nodes_on_loopback() -> Iterator[None]:
    """Nodes that are started in this block take 127.0.0.1 as their address, and call nothing outside the machine.

    Without a dashboard, the API server's only work is to ask three clouds' metadata services which one it runs in,
    even with usage statistics off. The monitor serves only an autoscaler. Neither is started.
    """
    from ray._private import ray_constants
    from ray._private.node import Node

    with (
        replaced(ray_constants, ENABLE_RAY_CLUSTER=False),
        replaced(Node, start_api_server=_nothing, start_monitor=_nothing),
    ):
        yield


def is_launching_nodes() -> bool:
    """Whether the autoscaler is starting a node. Only the text of `ray status` says so for both of its versions."""
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler._private.commands import debug_status
    from ray.experimental.internal_kv import _internal_kv_get

    address = ray.get_runtime_context().gcs_address
    status = debug_status(_internal_kv_get(DEBUG_AUTOSCALING_STATUS), b"", address=address)
    return "Pending:" in status and "(no pending nodes)" not in status


def plain_trainer() -> "type[DataParallelTrainer]":
    """The base of Ray Train's trainers, which unlike `TorchTrainer` leaves the workers' rendezvous to its caller."""
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    return DataParallelTrainer


def training_raises_on_interrupt() -> AbstractContextManager[None]:
    """Ray Train's own handler of Ctrl-C would exit with status 0, as if the fit had finished."""
    return replaced(plain_trainer(), _register_sigint_handler=_nothing)


def bind_replica_to_loopback() -> None:
    """A Serve replica opens a gRPC port on every interface after its constructor, and has no setting for that."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")


def serve_host() -> str | None:
    """The address on which a running Serve listens for HTTP."""
    from ray.serve.context import _get_global_client

    client = _get_global_client(raise_if_no_controller_running=False)
    return client.http_config.host if client else None
