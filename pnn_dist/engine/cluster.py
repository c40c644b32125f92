"""What the cluster has, what it can get, and what its nodes can see."""

import logging
import math
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pnn_dist import storage
from pnn_dist.display.progress import Progress
from pnn_dist.engine import ray_internals
from pnn_dist.engine.session import is_embedded
from pnn_dist.errors import InputError
from pnn_dist.spec import Training

PATIENCE = 20  # seconds in which an autoscaler starts a node if it ever will; it looks every 5
ATTEMPTS = 6  # enough to outlast the loss of a worker, its node and its replacement

T = TypeVar("T")


class WorkerGroup(NamedTuple):
    """Workers that must all run at once."""

    size: int
    each: dict[str, float]

    def halved(self) -> "WorkerGroup":
        if (cpus := self.each.get("CPU", 0)) > 1:
            return WorkerGroup(self.size, self.each | {"CPU": cpus // 2})
        return WorkerGroup(math.ceil(self.size / 2), self.each)


@contextmanager
def reserved(workers: WorkerGroup) -> Iterator[PlacementGroup]:
    """A placement group, which may still be pending. Removing it ends the actors in it."""
    group = ray.util.placement_group([workers.each] * workers.size, "SPREAD")
    try:
        yield group
    finally:
        ray.util.remove_placement_group(group)


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def has_several_nodes() -> bool:
    return ray.is_initialized() and len(_nodes()) > 1


def node_cpus() -> list[int]:
    """Of each live node that has any. A cluster that has yet to scale up counts as one node with one."""
    return [cpus for node in _nodes() if (cpus := int(node["Resources"].get("CPU", 0)))] or [1]


def gpus(wanted: bool | None = None) -> int:
    """How many to use, busy or not. If they are `wanted`, one at least, which an autoscaler may have to add."""
    present = int(ray.cluster_resources().get("GPU", 0))
    return present if wanted is None else wanted * max(present, 1)


def _room(each: dict[str, float]) -> int:
    return sum(min(math.floor(node["Resources"].get(k, 0) / v) for k, v in each.items()) for node in _nodes())


def require(count: int, each: dict[str, float], purpose: str, progress: Progress) -> None:
    """Return once the cluster has room for `count` workers with these resources, or say why it never will."""
    if _room(each) >= count:
        return
    wish = f"{count} x " + " and ".join(f"{amount:g} {name}" for name, amount in each.items())
    if is_embedded():
        raise InputError(f"{purpose} needs {wish}, and this machine has room for {_room(each)}. Ask for less.")
    deadline = time.monotonic() + PATIENCE
    with reserved(WorkerGroup(count, each)), progress.stage("cluster"):  # the demand is what an autoscaler sees
        while (room := _room(each)) < count:
            if ray_internals.is_launching_nodes():
                deadline = time.monotonic() + PATIENCE
            elif time.monotonic() > deadline:
                raise InputError(
                    f"{purpose} needs {wish}. The cluster has room for {room}, and no autoscaler is adding "
                    "a node for it. Ask for less, or see `ray status` for the cluster's limits and failures."
                )
            progress.note(f"waiting for the autoscaler to supply {wish}")
            time.sleep(0.5)


def workers(settings: Training, progress: Progress, most: int | None = None) -> WorkerGroup:
    """Those of Ray Train, once the cluster has room for them."""
    cards, sizes = gpus(settings.gpu), node_cpus()
    count = settings.workers or cards or len(sizes)
    count = min(count, most or count)
    each: dict[str, float] = {"GPU": 1} if cards else {"CPU": max(1, min(sizes) // math.ceil(count / len(sizes)))}
    require(count, each, "Training", progress)
    return WorkerGroup(count, each)


def _once_free(plan: Callable[[], WorkerGroup]) -> WorkerGroup:
    """The planned group of workers, or a smaller one if other work holds on to its resources."""
    while True:
        workers = planned = plan()
        while plan() == planned:
            with reserved(workers) as group:
                if any(group.wait(1) for _ in range(PATIENCE) if plan() == planned):
                    return workers
            workers = workers.halved()


def retry(
    work: Callable[[WorkerGroup], T],
    plan: Callable[[], WorkerGroup],
    failure: type[Exception] | tuple[type[Exception], ...],
    purpose: str,
) -> T:
    """Call `work` until it raises no `failure`, each time with its workers planned afresh.

    Ray Train and xgboost-ray can restart their own workers, but would wait for ever for a node that is not replaced.
    """
    for _ in range(ATTEMPTS):
        try:
            return work(_once_free(plan))
        except failure as error:
            cause = str(error.__cause__ or error).strip().splitlines()[-1]
            logging.getLogger("ray").warning("%s failed", purpose, exc_info=True)
    raise ChildProcessError(f"{purpose} failed {ATTEMPTS} times, last with: {cause}")


@ray.remote(num_cpus=0)
def _obstacle(path: str) -> str | None:
    try:
        storage.check_access(path)
    except InputError as error:
        return str(error)
    return None if storage.exists(path) else "Put it on s3://, or on a disk that every node mounts at that path."


def check_visible(path: str, called: str) -> None:
    """Refuse a file that some node with room for work cannot read."""
    nodes = [] if is_embedded() else [node for node in _nodes() if node["Resources"].keys() & {"CPU", "GPU"}]
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes]
    for node, obstacle in zip(nodes, ray.get([_obstacle.options(scheduling_strategy=p).remote(path) for p in places])):
        if obstacle:
            raise InputError(f"The node {node['NodeManagerAddress']} cannot see {called}. {obstacle}")


def check_shared(folder: str) -> None:
    """A folder of the same name on each node's own disk will not do, so they must see a file that is new."""
    storage.write(token := f"{folder}/.{uuid.uuid4().hex}.draft", "")
    try:
        check_visible(token, f"the folder {folder}")
    finally:
        storage.remove(token)
