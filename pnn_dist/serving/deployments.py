"""The replicas of the Ray Serve application: the policy, which takes the requests, its encoders, and the meter."""

import asyncio
import time
from contextlib import suppress
from functools import partial

import numpy as np
import ray
from ray import serve
from ray.exceptions import RayError, RayTaskError
from ray.serve.exceptions import BackPressureError, RayServeException
from ray.serve.handle import DeploymentHandle
from ray.serve.schema import ReplicaState
from starlette.requests import Request
from starlette.responses import Response

from pnn_dist.bundle.registry import Registry
from pnn_dist.data.columns import CellError
from pnn_dist.embed.models import Pinned
from pnn_dist.engine import ray_internals
from pnn_dist.engine.session import is_embedded
from pnn_dist.serving.encoding import Encoders, Item
from pnn_dist.serving.limits import Overloaded
from pnn_dist.serving.meter import CounterUpdate, Meter
from pnn_dist.serving.scaling import ReportsLoad
from pnn_dist.serving.service import Service, opening_bundle
from pnn_dist.serving.settings import Serving

REPORT_SECONDS = 1


def keep_on_loopback() -> None:
    if is_embedded():
        ray_internals.bind_replica_to_loopback()


class Policy(ReportsLoad):
    async def __init__(  # type: ignore[misc]
        self, settings: Serving, token: bytes | None, meter: DeploymentHandle, **encoders: DeploymentHandle
    ) -> None:
        keep_on_loopback()
        self.meter, self.encoders = meter, encoders
        self.service = Service(settings, token, self._encode, self._metrics)
        await self.service.take_up(partial(opening_bundle, settings.source))
        super().__init__(time.process_time)
        self.chores = [asyncio.create_task(self._report())]
        if (registry := Registry(settings.source)).history():
            self.chores.append(asyncio.create_task(self.service.follow(registry)))

    async def __call__(self, request: Request) -> Response:
        return await self.service(request)

    async def _encode(self, pinned: Pinned, items: list[Item]) -> np.ndarray:
        call = partial(self.encoders[pinned.kind].remote, pinned, items)
        try:
            try:
                found = await call()
            except RayTaskError:
                raise
            except (RayError, ConnectionError):  # the encoder died, and the request is not its own
                found = await call()
        except BackPressureError:
            raise Overloaded from None
        if isinstance(found, CellError):
            raise found
        return found

    async def _report(self) -> None:
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            with suppress(RayError, RayServeException, ConnectionError):
                if self.service.counts.events:
                    await self.meter.add.remote(self.service.counts.taken())

    async def _metrics(self) -> bytes:
        return await self.meter.page.remote(self.service.counts.taken())


class Encoder(ReportsLoad):
    async def __init__(self, source: str, kind: str, threads: int) -> None:  # type: ignore[misc]
        import torch

        keep_on_loopback()
        torch.set_num_threads(threads)
        self.encode = Encoders(None if ray.get_gpu_ids() else "cpu")
        for pinned in {each for each in opening_bundle(source).encoders.values() if each.kind == kind}:
            await self.encode(pinned, [None])
        super().__init__(self.encode.seconds_at_work)

    async def __call__(self, pinned: Pinned, items: list[Item]) -> np.ndarray | CellError:
        """A bad image is returned, as Serve would log it if it were raised."""
        try:
            return await self.encode(pinned, items)
        except CellError as error:
            return error


class Metrics:
    def __init__(self) -> None:
        keep_on_loopback()
        self.meter = Meter()

    async def add(self, update: CounterUpdate) -> None:
        self.meter.add(update)

    async def page(self, update: CounterUpdate) -> bytes:
        self.meter.add(update)
        application = (await asyncio.to_thread(serve.status)).applications[serve.get_replica_context().app_name]
        return self.meter.page(
            {name: each.replica_states.get(ReplicaState.RUNNING, 0) for name, each in application.deployments.items()}
        )
