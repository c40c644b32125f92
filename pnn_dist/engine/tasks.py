"""Placing Ray-free functions on the cluster: one call as a task, or one for each shard."""

import logging
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import ray

from pnn_dist import storage
from pnn_dist.data.arrays import Arrays
from pnn_dist.errors import InputError

EXPECTED = InputError | OSError
SCANNERS = 64  # tasks that read one stage. More would spend their time on starting.

T = TypeVar("T")
A = TypeVar("A", bound=Arrays)
Ref: TypeAlias = ray.ObjectRef[T]  # a value in Ray's object store, which may still be in the making


def _attempt(function: Callable[..., object], *arguments: object, **keywords: object) -> object:
    """An error that a user can mend travels as a value, so that Ray neither wraps it nor logs a cell that it quotes."""
    if failed := [argument for argument in arguments if isinstance(argument, EXPECTED)]:
        return failed[0]
    try:
        return function(*arguments, **keywords)
    except (InputError, OSError) as error:
        return error


def _raised(result: T) -> T:
    if isinstance(result, EXPECTED):
        raise result
    return result


_call = ray.remote(max_retries=5)(_attempt)


def submit(function: Callable[..., T], *arguments: object, **keywords: object) -> Ref[T]:
    """A reference to the result. As an argument of another task, it never passes through the driver."""
    return _call.remote(function, *arguments, **keywords)


def gather(references: Sequence[Ref[T]]) -> list[T]:
    """Waits for all, even after an error: `ray.cancel` can race with a task's end, and then aborts the driver."""
    return list(map(_raised, ray.get(list(references))))


def call(function: Callable[..., T], *arguments: object, **keywords: object) -> T:
    return gather([submit(function, *arguments, **keywords)])[0]


def resolved(reference: Ref[T]) -> T:
    return _raised(ray.get(reference))


def scan(read: Callable[[list[str]], T], shards: Sequence[str], join: Callable[[Sequence[T]], T]) -> Ref[T]:
    """A reference to `read(shards)`, from tasks that each read a run of them. For results that fit in memory."""
    parts = [submit(read, some.tolist()) for some in np.array_split(np.array(shards), min(SCANNERS, len(shards)))]
    return parts[0] if len(parts) == 1 else submit(lambda *found: join(found), *parts)


def sample(kind: type[A], shards: Sequence[str], **which: Any) -> Ref[A]:
    """A reference to `kind.load(shards, **which)`."""
    return scan(lambda some: kind.load(some, **which), shards, kind.joined)


def dataset_of(items: Sequence[object]) -> Any:
    """A Ray Dataset with one item in each block."""
    import ray.data

    logging.getLogger("ray.data").handlers = list(logging.getLogger("ray").handlers)  # its import resets them
    context = ray.data.DataContext.get_current()
    context.print_on_execution_start = context.enable_progress_bars = False
    return ray.data.from_items([{"item": item} for item in items], override_num_blocks=len(items))


def over_shards(function: Callable[..., T], shards: Sequence[str], *arguments: object) -> Iterator[T]:
    """`function(shard, *arguments)` for each shard, in order.

    Ray Data streams them with back-pressure; a single one is not worth its start-up.
    """
    if len(shards) == 1:
        yield call(function, shards[0], *arguments)
        return
    shared = [each if isinstance(each, ray.ObjectRef) else ray.put(each) for each in arguments]

    def streamed(row: dict[str, Any]) -> dict[str, bytes]:
        return {"result": pickle.dumps(_attempt(function, row["item"], *map(resolved, shared)))}

    dataset = dataset_of(shards)
    dataset.context.execution_options.preserve_order = True
    for row in dataset.map(streamed).iter_rows():
        yield _raised(pickle.loads(row["result"]))


def beside(shard: str, folder: str) -> str:
    """The shard of the same name in another stage. That keeps the order, and makes a repeated task harmless."""
    return f"{folder}/rows/{os.path.basename(shard)}"


def map_shards(function: Callable[..., pa.Table], shards: Sequence[str], folder: str, *arguments: object) -> None:
    """Write `function(shard's table, *arguments)` to the stage `folder`."""

    def transform(shard: str, *given: object) -> None:
        if len(result := function(storage.read_table(shard), *given)):
            storage.write_table(beside(shard, folder), result)

    list(over_shards(transform, shards, *arguments))
