"""Dynamic batching with no timer: a lone request starts at once, and those that arrive meanwhile go together."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from pnn_dist.serving.limits import Overloaded

GATHERING_TURNS = 8  # so that a steady stream of requests cannot hold a batch back

A = TypeVar("A")
B = TypeVar("B")


class Batcher(Generic[A, B]):
    """Unlike under `serve.batch`, an item's error is its own, and an item over the budget goes alone."""

    def __init__(self, work: Callable[[list[A]], Awaitable[Sequence[B]]], budget: int, concurrency: int = 1) -> None:
        """`work` gives a result for each item. At most `concurrency` batches are worked on at once."""
        self.work, self.budget, self.concurrency = work, budget, concurrency
        self.waiting: deque[tuple[A, int, asyncio.Future[B]]] = deque()
        self.running: set[asyncio.Task[None]] = set()

    def __call__(self, item: A, size: int) -> Awaitable[B]:
        future: asyncio.Future[B] = asyncio.get_running_loop().create_future()
        self.waiting.append((item, size, future))
        if len(self.running) < self.concurrency:
            self.running.add(asyncio.create_task(self._drain()))
        return future

    async def _drain(self) -> None:
        while self.waiting:
            await self._gather()
            batch: list[tuple[A, asyncio.Future[B]]] = []
            room = self.budget
            while self.waiting and (self.waiting[0][1] <= room or not batch):
                item, size, future = self.waiting.popleft()
                if not future.cancelled():
                    batch.append((item, future))
                    room -= size
            if batch:
                await self._settle(batch)
        self.running.discard(asyncio.current_task())

    async def _gather(self) -> None:
        """Let the event loop turn for as long as that brings more requests, which were on their way in."""
        for _ in range(GATHERING_TURNS):
            before = len(self.waiting)
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            if len(self.waiting) <= before:
                return

    async def _settle(self, batch: list[tuple[A, asyncio.Future[B]]]) -> None:
        """A batch that fails is halved until the item at fault is alone."""
        try:
            results = await self.work([item for item, _ in batch])
        except Exception as error:
            if (half := len(batch) // 2) and not isinstance(error, Overloaded):
                await self._settle(batch[:half])
                await self._settle(batch[half:])
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.cancelled():
                future.set_result(result)
