"""Placing Ray-free functions on the cluster: one call as a task, or one for each shard."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import ray

from pnn_dist import storage
from pnn_dist.errors import InputError


@ray.remote
def _call(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """A user's error travels as a value, so that Ray neither logs the cell that it quotes nor wraps it."""
    if failed := [argument for argument in arguments if isinstance(argument, InputError)]:
        return failed[0]
    try:
        return function(*arguments, **keywords)
    except InputError as error:
        return error


def submit(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """A reference to the result. As an argument of another task, it never passes through the driver."""
    return _call.remote(function, *arguments, **keywords)


def gather(references: Sequence[Any]) -> list[Any]:
    """Waits for all, even after an error: `ray.cancel` can race with a task's end, and then aborts the driver."""
    results = ray.get(list(references))
    for result in results:
        if isinstance(result, InputError):
            raise result
    return results


def call(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    return gather([submit(function, *arguments, **keywords)])[0]


def resolved(value: Any) -> Any:
    return ray.get(value) if isinstance(value, ray.ObjectRef) else value


def dataset_of(items: Sequence[Any]) -> Any:
    """A Ray Dataset with one item in each block."""
    import ray.data

    logging.getLogger("ray.data").handlers = list(logging.getLogger("ray").handlers)  # its import resets them
    context = ray.data.DataContext.get_current()
    context.print_on_execution_start = context.enable_progress_bars = False
    return ray.data.from_items([{"item": item} for item in items], override_num_blocks=len(items))


def map_shards(function: Callable[..., pa.Table], shards: Sequence[str], folder: str, *arguments: Any) -> None:
    """Write `function(shard's table, *arguments)` to the shard of the same name in `folder`/rows.

    Keeping the names keeps the order, and makes a task that Ray runs twice harmless. Ray Data streams the
    shards with back-pressure; a single one is not worth its start-up.
    """

    def transform(shard: str, *given: Any) -> None:
        result = function(storage.read_table(shard), *given)
        if len(result):
            storage.write_table(f"{folder}/rows/{shard.rsplit('/', 1)[1]}", result)

    def streamed(row: dict[str, Any]) -> dict[str, str]:
        try:
            transform(row["item"], *map(resolved, shared))
        except InputError as error:
            return {"error": str(error)}
        return {"error": ""}

    if len(shards) == 1:
        return call(transform, shards[0], *arguments)
    shared = [each if isinstance(each, ray.ObjectRef) else ray.put(each) for each in arguments]
    for row in dataset_of(shards).map(streamed).iter_rows():
        if row["error"]:
            raise InputError(row["error"])
    return None
