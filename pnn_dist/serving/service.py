"""The HTTP interface of one replica: paths, the token, the queue, statuses, and following a registry."""

import asyncio
import hashlib
import hmac
import logging
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from pnn_dist import storage
from pnn_dist.bundle import Bundle, load
from pnn_dist.bundle.registry import Registry
from pnn_dist.data.columns import CellError
from pnn_dist.errors import InputError
from pnn_dist.serving.encoding import Encode
from pnn_dist.serving.limits import HELD_BYTES, UPLOAD_SECONDS, Overloaded, TooLarge, check_bytes
from pnn_dist.serving.meter import Counts
from pnn_dist.serving.openapi import ARROW
from pnn_dist.serving.settings import Serving
from pnn_dist.serving.version import RequestOptions, Version

JSON = "application/json"
METHODS = {"/prescribe": "POST"} | dict.fromkeys(["/model", "/openapi.json", "/metrics", "/healthz"], "GET")
LARGE_BYTES = 2**19  # about 5,000 rows of ten columns
# A small request takes the interpreter's lock back some hundred times, and each time waits this long for a busy thread.
SWITCH_SECONDS = 2e-4
RETRY_POLLS = 15  # that pass before a version that failed is tried again

log = logging.getLogger("ray.serve")


def token_digest(token: str) -> bytes:
    """What replicas are given, as Ray stores their arguments."""
    return hashlib.sha256(token.encode()).digest()


def opening_bundle(source: str) -> Bundle:
    """Of a registry, the latest version that is whole, so that replicas can start while the current one is not."""
    storage.check_access(source)
    registry = Registry(source)
    return registry.latest_whole(registry.history()) or load(source)


def _reply(content: object, status: int = 200, **headers: str) -> Response:
    return Response(msgspec.json.encode(content), status, headers, JSON)


@lru_cache(64)
def _request_options(sent: bytes, accepted: bytes, query: bytes) -> RequestOptions:
    rules = {b"": False, b"rule=false": False, b"rule=0": False, b"rule=true": True, b"rule=1": True}
    if query.lower() not in rules:
        raise InputError("The only query is ?rule=true.")
    sends_arrow = ARROW.encode() in sent
    wants_arrow = ARROW.encode() in accepted or (sends_arrow and JSON.encode() not in accepted)
    return RequestOptions(sends_arrow, wants_arrow, rules[query.lower()])


class Service:
    version: Version

    def __init__(
        self, settings: Serving, token: bytes | None, encode: Encode, metrics: Callable[[], Awaitable[bytes]]
    ) -> None:
        self.settings, self.token, self.encode, self.metrics = settings, token, encode, metrics
        self.counts, self.threads = Counts(), [ThreadPoolExecutor(1) for _ in range(2)]
        self.held_requests = self.held_bytes = 0
        sys.setswitchinterval(SWITCH_SECONDS)

    def _in_thread(self, size: int, work: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        """Large requests queue only behind each other."""
        return asyncio.get_running_loop().run_in_executor(self.threads[size > LARGE_BYTES], work, *arguments)

    async def take_up(self, open_bundle: Callable[[], Bundle]) -> None:
        """Requests in hand finish on the version that they started with."""
        version = Version(
            await asyncio.to_thread(open_bundle), self.settings, self.encode, self.counts, self._in_thread
        )
        await version.warm_up()
        self.version = version

    async def follow(self, registry: Registry) -> None:
        """Take up each version that becomes current, for ever."""
        wanted, taking = self.version.bundle.id, None
        while True:
            await asyncio.sleep(self.settings.poll_seconds)
            try:
                current = (await asyncio.to_thread(registry.history))[0]
            except Exception as error:
                self._keep(error)
                continue
            if current != wanted:
                if taking:  # it may be damaged, or waiting for an encoder that no node can hold
                    taking.cancel()
                wanted, taking = current, asyncio.create_task(self._persist(registry, current))

    async def _persist(self, registry: Registry, name: str) -> None:
        while self.version.bundle.id != name:
            try:
                await self.take_up(partial(registry.version, name))
                log.info("Serving model %s.", name)
            except Exception as error:
                self._keep(error)
                await asyncio.sleep(RETRY_POLLS * self.settings.poll_seconds)

    def _keep(self, error: Exception) -> None:
        self.counts.events["failed_loads",] += 1
        log.error("Keeping model %s: %r", self.version.bundle.id, error)

    async def __call__(self, request: Request) -> Response:
        path = request.scope["path"]
        if path == "/prescribe" and request.method == "POST":
            start, version = time.perf_counter(), self.version
            response = self._check_token(request) or await self._prescribe(request, version)
            self.counts.answered(version.bundle.id, response.status_code, time.perf_counter() - start)
            return response
        if path != "/healthz" and (refusal := self._check_token(request)):
            return refusal
        if path not in METHODS:
            return _reply({"error": f"The paths are {', '.join(METHODS)}."}, 404)
        if request.method != METHODS[path]:
            return _reply({"error": f"Use {METHODS[path]}."}, 405, allow=METHODS[path])
        if path == "/metrics":
            return Response(await self.metrics(), media_type="text/plain; version=0.0.4")
        return _reply({"status": "ok"}) if path == "/healthz" else Response(self.version.pages[path], media_type=JSON)

    def _check_token(self, request: Request) -> Response | None:
        if self.token is None:
            return None
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(token_digest(token), self.token):
            return None
        return _reply(
            {"error": "Send the header `Authorization: Bearer TOKEN`."}, 401, **{"www-authenticate": "Bearer"}
        )

    async def _prescribe(self, request: Request, version: Version) -> Response:
        named, headers = {"model": version.bundle.id}, dict(request.scope["headers"])
        try:
            check_bytes(int(headers.get(b"content-length", 0)))
            options = _request_options(
                headers.get(b"content-type", b""), headers.get(b"accept", b""), request.scope["query_string"]
            )
            content = await self._queued(request, partial(version.answer, options=options))
            return Response(content, media_type=ARROW if options.wants_arrow else JSON)
        except CellError as error:
            message = f"rows[{error.row}].{error.column}: {error.problem}"
            return _reply(named | {"error": message, "row": error.row, "field": error.column}, 422)
        except InputError as error:
            return _reply(named | {"error": str(error)}, 413 if isinstance(error, TooLarge) else 422)
        except (TimeoutError, ClientDisconnect):
            return _reply(named | {"error": f"The body did not arrive within {UPLOAD_SECONDS} seconds."}, 408)
        except Overloaded:
            return _reply(named | {"error": "The server is overloaded. Try again."}, 503, **{"retry-after": "1"})
        except Exception as error:  # its message could quote a row, so only its type and place are logged
            log.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            return _reply(named | {"error": "The server failed. Its log says where."}, 500)

    async def _queued(self, request: Request, answer: Callable[[bytes], Awaitable[bytes]]) -> bytes:
        if self.held_requests >= self.settings.queue:
            raise Overloaded
        pieces, size = [], 0
        self.held_requests += 1
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for piece in request.stream():
                    pieces.append(piece)
                    size += len(piece)
                    self.held_bytes += len(piece)
                    check_bytes(size)
                    if self.held_bytes > HELD_BYTES:
                        raise Overloaded
            return await answer(b"".join(pieces))
        finally:
            self.held_requests -= 1
            self.held_bytes -= size
