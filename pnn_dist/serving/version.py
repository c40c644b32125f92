"""One model in service: from the bodies of requests to the bodies of their answers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from pnn_dist.bundle import Bundle
from pnn_dist.data.columns import Column, typed
from pnn_dist.embed.tabular import with_vectors
from pnn_dist.errors import InputError
from pnn_dist.serving import openapi
from pnn_dist.serving.batching import Batcher
from pnn_dist.serving.decisions import Decisions
from pnn_dist.serving.encoding import Encode, embedded
from pnn_dist.serving.meter import Counts
from pnn_dist.serving.reading import Reader, Row
from pnn_dist.serving.settings import Serving
from pnn_dist.spec import fold

SMALL_BYTES = 2**14  # a larger request is worked on alone, in a thread, so that the event loop keeps answering
BATCH_ROWS = 512  # few enough to be decided on the event loop without holding it up
CONCURRENT_BATCHES = 16  # batches that may be waiting for the encoders

T = TypeVar("T")
Run = Callable[..., Awaitable[Any]]


async def _at_once(work: Callable[..., T], *arguments: Any) -> T:
    return work(*arguments)


@dataclass(frozen=True)
class RequestOptions:
    """How a request is written, and what it asks for."""

    sends_arrow: bool = False
    wants_arrow: bool = False
    rule: bool = False


class Version:
    def __init__(self, bundle: Bundle, settings: Serving, encode: Encode, counts: Counts, in_thread: Run) -> None:
        bundle.check_request(settings.using, exact=False)
        self.bundle, self.settings, self.encode, self.counts = bundle, settings, encode, counts
        self.in_thread, self.encoders = in_thread, bundle.encoders
        self.columns = request_columns(bundle, settings)
        self.reader = Reader(self.columns)
        self.batcher = Batcher(self._decide_together, BATCH_ROWS, CONCURRENT_BATCHES if self.encoders else 1)
        self.example = msgspec.json.encode({"rows": [openapi.example(bundle, self.columns)]})
        self.pages = {
            "/model": msgspec.json.encode(openapi.description(bundle, self.columns, settings)),
            "/openapi.json": msgspec.json.encode(openapi.document(bundle, self.columns)),
        }

    async def warm_up(self) -> None:
        """Raises if it cannot answer. It loads the encoders, so that no caller waits for that."""
        table = self._typed(self.reader.json(self.example))
        for name, pinned in self.encoders.items():
            table = with_vectors(table, name, await self.encode(pinned, [None]))
        bundle = self.bundle
        bundle.scores(bundle.encoding.codes(table), np.ones((1, len(bundle.card.options)), bool), self.settings.using)

    async def answer(self, body: bytes, options: RequestOptions) -> bytes:
        small = len(body) <= SMALL_BYTES and not options.sends_arrow
        run: Run = _at_once if small else partial(self.in_thread, len(body))
        rows = await run(self.reader.arrow if options.sends_arrow else self.reader.json, body)
        if options.sends_arrow:  # a few bytes can hold many empty rows
            run = partial(self.in_thread, max(len(body), 8 * len(rows) * len(self.columns)))
        if not len(rows):
            decisions, own = Decisions.none(self.bundle), slice(0)
        elif small and isinstance(rows, list):
            decisions, own = await self.batcher(rows, len(rows))
        else:
            decisions, own = await self._decide(rows, run), slice(None)
        return await run(self._written, decisions, own, options)

    def _typed(self, rows: list[Row] | pa.Table) -> pa.Table:
        table = self.reader.pooled(rows) if isinstance(rows, list) else rows
        return typed(table, self.columns, 0, self.bundle.card.spec.reading)

    async def _decide(self, rows: list[Row] | pa.Table, run: Run) -> Decisions:
        table = await embedded(await run(self._typed, rows), self.encoders, self.encode)
        decisions = await run(Decisions.of, self.bundle, table, self.settings)
        self.counts.decided(decisions)
        return decisions

    async def _decide_together(self, requests: list[list[Row]]) -> list[tuple[Decisions, slice]]:
        decisions = await self._decide([row for rows in requests for row in rows], _at_once)
        return [(decisions, slice(*ends)) for ends in pairwise(accumulate(map(len, requests), initial=0))]

    def _written(self, decisions: Decisions, own: slice, options: RequestOptions) -> bytes:
        if not options.wants_arrow:
            records = decisions.records(own, rule=options.rule)
            return msgspec.json.encode({"model": self.bundle.id, "prescriptions": records})
        table, sink = decisions.table(own, rule=options.rule), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        return sink.getvalue().to_pybytes()


def request_columns(bundle: Bundle, settings: Serving) -> list[Column]:
    """The model's, and the key if the server explores."""
    if not settings.explore:
        return bundle.columns
    if any(fold(column.name) == fold(settings.key) for column in bundle.columns):
        raise InputError(
            f"The model reads {settings.key!r}, so its draws would not be random. Name another field with --key."
        )
    return [*bundle.columns, Column(name=settings.key, kind="categorical")]
