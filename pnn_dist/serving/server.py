"""The Ray Serve application."""

import asyncio
import hashlib
import hmac
import ipaddress
import os
import shlex
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pydantic_core
from ray import serve
from starlette.requests import Request
from starlette.responses import Response

from pnn_dist import storage
from pnn_dist.bundle import Bundle, Using, load
from pnn_dist.data.columns import CellError
from pnn_dist.engine.session import is_embedded, session
from pnn_dist.errors import InputError
from pnn_dist.serving import protocol


def _reply(content: Any, status: int = 200) -> Response:
    return Response(pydantic_core.to_json(content), status, media_type="application/json")


def _digest(authorization: str) -> bytes:
    return hashlib.sha256(authorization.encode()).digest()


def _keep_replica_on_loopback() -> None:
    """Each replica opens a gRPC port on every interface, once its constructor has returned, with no setting for it."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")


class Prescriber:
    def __init__(self, bundle: Bundle, using: Using | None, authorization: bytes | None, *, embedded: bool) -> None:
        if embedded:
            _keep_replica_on_loopback()
        self.bundle, self.using, self.authorization = bundle, using, authorization
        self.pages = {
            "/healthz": {"status": "ok"},
            "/model": protocol.describe(bundle, using),
            "/openapi.json": protocol.openapi(bundle),
        }
        self.worker = ThreadPoolExecutor(1)  # keeps the event loop free while an encoder works
        bundle.load_encoders()

    async def __call__(self, request: Request) -> Response:
        path = request.url.path
        if (
            self.authorization
            and path != "/healthz"
            and not hmac.compare_digest(_digest(request.headers.get("authorization", "")), self.authorization)
        ):
            return _reply({"error": "Send the header `Authorization: Bearer TOKEN`."}, 401)
        if path not in (*self.pages, "/prescribe"):
            return _reply({"error": "The paths are /prescribe, /model, /healthz and /openapi.json."}, 404)
        if request.method != (method := "GET" if path in self.pages else "POST"):
            return _reply({"error": f"Use {method}."}, 405)
        if path in self.pages:
            return _reply(self.pages[path])
        try:
            body = await self._body(request)
            return _reply(await asyncio.wrap_future(self.worker.submit(protocol.answer, self.bundle, body, self.using)))
        except CellError as error:
            return _reply(
                {
                    "error": f"rows[{error.row}].{error.column}: {error.problem}",
                    "row": error.row,
                    "field": error.column,
                },
                422,
            )
        except InputError as error:
            return _reply({"error": str(error)}, 413 if isinstance(error, protocol.TooLarge) else 422)

    async def _body(self, request: Request) -> bytes:
        body, declared = bytearray(), int(request.headers.get("content-length", 0))
        async for piece in request.stream():
            body += piece
            if max(declared, len(body)) > protocol.MAX_BYTES:
                raise protocol.TooLarge(f"A request may hold {protocol.MAX_BYTES // 2**20} MB.")
        return bytes(body)


def _check_address(host: str, port: int, *, bind: bool) -> bool:
    """Whether `host` is on loopback. With `bind`, the port must be free on this machine."""
    try:
        family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if bind:
            socket.create_server(place, family=family).close()
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port} ({error.strerror}). Give another --host or --port.") from None
    return ipaddress.ip_address(place[0]).is_loopback


def run_server(
    run: str,
    host: str,
    port: int,
    using: Using | None,
    *,
    behind_gateway: bool,
    address: str | None,
    announce: Callable[[str], None],
) -> None:
    """Serve until interrupted."""
    bundle, token = load(run), os.environ.get("PNN_TOKEN")
    bundle.check_request(using, exact=False)
    if not _check_address(host, port, bind=address is None) and not token and not behind_gateway:
        raise InputError(
            f"Other machines can reach {host}. Put a secret in PNN_TOKEN, "
            "or add --behind-gateway if a gateway checks who calls."
        )
    writable = storage.is_local(run) and os.access(run, os.W_OK) and bundle.folder != storage.absolute(run)
    with session(address, f"{run}/serve.log" if writable else None):
        serve.start(http_options={"host": host, "port": port}, logging_config={"enable_access_log": False})
        deployment = serve.deployment(
            Prescriber, max_ongoing_requests=32, max_queued_requests=512, ray_actor_options={"num_cpus": 0}
        )
        app = deployment.bind(bundle, using, _digest(f"Bearer {token}") if token else None, embedded=is_embedded())
        try:
            serve.run(app, name="pnn", logging_config={"enable_access_log": False})
            body = pydantic_core.to_json({"rows": [protocol.example(bundle)]}).decode()
            announce(f"Serving model {bundle.id} on http://{host}:{port}. Stop it with Ctrl-C. Try:")
            announce("  " + shlex.join(["curl", f"http://{host}:{port}/prescribe", "--json", body]))
            threading.Event().wait()
        except KeyboardInterrupt:
            pass
        finally:
            if not is_embedded():
                serve.delete("pnn")
