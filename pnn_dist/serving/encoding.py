"""Texts and images as vectors, on the two sides of the call from the policy to an encoder."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from pnn_dist.data.columns import CellError
from pnn_dist.embed import pictures
from pnn_dist.embed.models import Pinned
from pnn_dist.embed.tabular import with_vectors
from pnn_dist.serving.batching import Batcher
from pnn_dist.serving.limits import MAX_REQUEST_PIXELS, TooLarge

Item = str | bytes | None
Encode = Callable[[Pinned, list[Item]], Awaitable[np.ndarray]]

CHUNK_TOKENS = 8192  # of one call to an encoder, so that small requests get a turn between a large one's
CHUNKS_AT_ONCE = 4  # of one request, which can so use several encoders without filling their queues
IMAGE_TOKENS = 256  # the patches of the default model's 224 x 224 pixels
MODELS_KEPT = 2  # a promotion overlaps the old model with the new


def tokens(item: Item) -> int:
    """An estimate, by which requests are gathered. The encoder then forms its batches by the true counts."""
    return IMAGE_TOKENS if isinstance(item, bytes) else 2 + len(item or "") // 4


def _chunks(items: list[Item]) -> Iterator[slice]:
    start = total = 0
    for end, item in enumerate(items, 1):
        if (total := total + tokens(item)) >= CHUNK_TOKENS or end == len(items):
            yield slice(start, end)
            start, total = end, 0


async def _vectors(pinned: Pinned, items: list[Item], encode: Encode) -> np.ndarray:
    async def chunk(rows: slice) -> np.ndarray:
        try:
            return await encode(pinned, items[rows])
        except CellError as error:
            raise CellError(error.column, rows.start + error.row, error.problem) from None

    chunks, vectors = list(_chunks(items)), []
    for at in range(0, len(chunks), CHUNKS_AT_ONCE):
        vectors += await asyncio.gather(*map(chunk, chunks[at : at + CHUNKS_AT_ONCE]))
    return np.vstack(vectors)


async def embedded(table: pa.Table, encoders: Mapping[str, Pinned], encode: Encode) -> pa.Table:
    """The policy's side: `Bundle.embedded`, with the encoders elsewhere."""
    for name, pinned in encoders.items():
        # A request with too many pixels waits for no encoder.
        if pinned.kind == "image" and await asyncio.to_thread(pictures.check_headers, table, name) > MAX_REQUEST_PIXELS:
            raise TooLarge(f"The images of a request may hold {MAX_REQUEST_PIXELS:,} pixels. Send the rows in several.")
        try:
            table = with_vectors(table, name, await _vectors(pinned, table[name].to_pylist(), encode))
        except CellError as error:
            raise CellError(name, error.row, error.problem) from None
    return table


class Encoders:
    """The encoders' side: an `Encode` that gathers the chunks of all callers."""

    def __init__(self, device: str | None) -> None:
        self.device, self.loading = device, asyncio.Lock()
        self.models: dict[str, Batcher[list[Item], np.ndarray]] = {}  # the one last used comes last
        self.started: dict[str, float] = {}  # when each model began the batch that it is at
        self.worked = 0.0

    def seconds_at_work(self) -> float:
        """By the clock, as a wait for the GPU counts too."""
        return self.worked + sum(time.monotonic() - start for start in self.started.values())

    async def _load(self, pinned: Pinned) -> Batcher[list[Item], np.ndarray]:
        encoder = await asyncio.to_thread(pinned.load, device=self.device)

        async def work(chunks: list[list[Item]]) -> list[np.ndarray]:
            self.started[pinned.key] = time.monotonic()
            try:
                vectors = await asyncio.to_thread(encoder.encode, [item for chunk in chunks for item in chunk])
            finally:
                self.worked += time.monotonic() - self.started.pop(pinned.key)
            return np.split(vectors, np.cumsum([len(chunk) for chunk in chunks[:-1]], dtype=int))

        return Batcher(work, encoder.batcher.budget * (IMAGE_TOKENS if pinned.kind == "image" else 1))

    async def __call__(self, pinned: Pinned, items: list[Item]) -> np.ndarray:
        if pinned.key not in self.models:
            async with self.loading:
                if pinned.key not in self.models:
                    self.models[pinned.key] = await self._load(pinned)
                    self.models = dict(list(self.models.items())[-MODELS_KEPT:])
        self.models[pinned.key] = batcher = self.models.pop(pinned.key)
        return await batcher(items, sum(map(tokens, items)))
