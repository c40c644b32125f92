"""The Ray Serve application, for a Serve config and for `pnn serve`."""

import ipaddress
import os
import shlex
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any

import msgspec
import ray
from ray import serve
from ray.serve.config import AutoscalingConfig, AutoscalingPolicy

from pnn_dist import storage
from pnn_dist.bundle.registry import Registry
from pnn_dist.display.progress import Progress
from pnn_dist.engine import cluster, ray_internals
from pnn_dist.engine.patching import environment
from pnn_dist.engine.session import is_embedded, session
from pnn_dist.errors import InputError
from pnn_dist.serving import openapi
from pnn_dist.serving.deployments import Encoder, Metrics, Policy
from pnn_dist.serving.scaling import ByLoad
from pnn_dist.serving.service import opening_bundle, token_digest
from pnn_dist.serving.settings import Replicas, Serving
from pnn_dist.serving.version import request_columns
from pnn_dist.spec import validated

NAME = "pnn"
CLUSTER_REPLICAS = 16
CLUSTER_THREADS = 2  # of an encoder
NO_ACCESS_LOG = {"enable_access_log": False}
FOR_EVER = 1e9  # seconds

# Serve's fast paths, less HAProxy and direct ingress, which take fixed ports on every interface.
LOCAL = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "1",
    "RAY_SERVE_FREEZE_GC_ON_STARTUP": "1",
}


def options(
    settings: Serving, replicas: Replicas, cpus: int, *, needed: bool = True, gpus: float = 0
) -> dict[str, Any]:
    """Those of a deployment. One that is not `needed` gets its first replica when a promotion calls for it.

    On one machine replicas reserve no cores, so that the few there are never keep an encoder from starting.
    """
    room = int(ray.cluster_resources()["CPU"]) // cpus if is_embedded() else CLUSTER_REPLICAS
    scaling = AutoscalingConfig(
        min_replicas=replicas.least * needed,
        max_replicas=replicas.most or max(room, replicas.least),
        policy=AutoscalingPolicy(policy_function=ByLoad, policy_kwargs={"busy": replicas.busy}),
        look_back_period_s=15,
        upscale_delay_s=replicas.up_seconds,
        downscale_delay_s=replicas.down_seconds,
        downscale_to_zero_delay_s=FOR_EVER,
    )
    return {
        "autoscaling_config": scaling,
        "ray_actor_options": {"num_cpus": 0 if is_embedded() else cpus, "num_gpus": gpus},
        "max_ongoing_requests": 2 * settings.queue,  # above the queue, so that the policy counts its own refusals
        "max_queued_requests": settings.queue,
        "logging_config": NO_ACCESS_LOG,
    }


def _is_loopback(host: str) -> bool:
    return all(ipaddress.ip_address(place[0]).is_loopback for *_, place in socket.getaddrinfo(host, None))


def _token(settings: Serving, host: str | None) -> bytes | None:
    if token := os.environ.get("PNN_TOKEN", "").strip():
        return token_digest(token)
    if settings.behind_gateway or (host and _is_loopback(host)):
        return None
    raise InputError(
        f"Other machines can reach {host or 'the server'}. Put a secret in PNN_TOKEN, "
        "or add --behind-gateway if a gateway checks who calls."
    )


def build(args: dict[str, Any]) -> serve.Application:
    """The `import_path` of a Serve config, whose `args` are the `Serving` settings."""
    settings = validated(Serving, args)
    token = _token(settings, ray_internals.serve_host())
    settings = settings.model_copy(update={"source": storage.absolute(settings.source)})
    kinds = {pinned.kind for pinned in opening_bundle(settings.source).encoders.values()}
    threads = min(4, max(1, cluster.node_cpus()[0] // 2)) if is_embedded() else CLUSTER_THREADS
    gpus = settings.gpu_share if cluster.gpus(settings.gpu) else 0
    encoders = {
        kind: serve.deployment(
            Encoder, name=kind, **options(settings, settings.encoders, threads, needed=kind in kinds, gpus=gpus)
        ).bind(settings.source, kind, threads)
        for kind in ("text", "image")
    }
    meter = serve.deployment(Metrics, name="metrics", ray_actor_options={"num_cpus": 0}, logging_config=NO_ACCESS_LOG)
    policy = serve.deployment(Policy, name="policy", **options(settings, settings.policy, 1))
    return policy.bind(settings, token, meter.bind(), **encoders)


def _check_free(host: str, port: int) -> None:
    try:
        family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(place, family=family).close()
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port} ({error.strerror}). Give another --host or --port.") from None


def run_server(settings: Serving, host: str, port: int, address: str | None, announce: Callable[[str], None]) -> None:
    """Serve until interrupted."""
    source = storage.absolute(settings.source)
    bundle = opening_bundle(source)
    example = msgspec.json.encode({"rows": [openapi.example(bundle, request_columns(bundle, settings))]}).decode()
    if address is None:
        _check_free(host, port)
    token = _token(settings, host)
    writable = storage.is_local(source) and os.access(source, os.W_OK) and bundle.folder != source
    with (
        environment(LOCAL | dict(os.environ)),
        session(address, f"{source}/serve.log" if writable else None),
    ):
        cluster.check_visible(bundle.folder, f"the model in {source}")
        if settings.gpu and bundle.encoders:
            cluster.require(1, {"GPU": settings.gpu_share}, "An encoder", Progress(shown=True))
        serve.start(http_options={"host": host, "port": port}, logging_config=NO_ACCESS_LOG)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # in the place of Ray's, which dumps its stack
        try:
            serve.run(build(settings.model_dump()), name=NAME, logging_config=NO_ACCESS_LOG)
            followed = ", and each version that is promoted," if Registry(source).history() else ""
            announce(f"Serving model {bundle.id}{followed} on http://{host}:{port}. Stop it with Ctrl-C. Try:")
            header = ' -H "Authorization: Bearer $PNN_TOKEN"' if token else ""
            announce("  " + shlex.join(["curl", f"http://{host}:{port}/prescribe", "--json", example]) + header)
            threading.Event().wait()
        except KeyboardInterrupt:
            pass
        finally:
            if not is_embedded():
                serve.delete(NAME)
