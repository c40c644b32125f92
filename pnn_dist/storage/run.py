"""A run folder: whose it is, who is writing to it, and which of its stages are done."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar, get_type_hints

from pydantic import TypeAdapter

from pnn_dist import storage
from pnn_dist.display.progress import Progress
from pnn_dist.errors import InputError
from pnn_dist.storage import outputs

MARKER = "_pnn.json"
WITH_ROWS = ("stages", "cache", "posterior.parquet")

Result = TypeVar("Result", covariant=True)
T = TypeVar("T")


@cache
def _code_digest() -> str:
    """Of this package's source, so that a stage which other code wrote is never taken for done."""
    return storage.digest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


@dataclass(frozen=True)
class Stage(Generic[Result]):
    folder: str
    key: str
    """The fingerprint of its inputs and settings."""
    result: Result
    seconds: float = 0

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def read(self, name: str) -> bytes:
        return storage.read(self.path(name))

    @property
    def shards(self) -> list[str]:
        return storage.children(self.path("rows"), "*.parquet")


@dataclass
class Run:
    folder: str
    progress: Progress
    check_lock: Callable[[], None] = lambda: None
    """Raises if the folder is no longer ours, which only a lease on S3 can be."""
    stages: dict[str, Stage[Any]] = field(default_factory=dict)
    is_all_rows: bool = False
    """Whether the whole folder holds rows, and not only its `WITH_ROWS`."""
    allowed: int = 0o777
    """The permissions that a copy of its input's rows may have."""

    def restrict(self, allowed: int) -> None:
        """A closed folder guards all that any node then writes into it."""
        self.allowed &= allowed
        if self.allowed != 0o777 and storage.is_local(self.folder):
            Path(self.folder, "stages").mkdir(exist_ok=True)
        for path in [""] if self.is_all_rows else WITH_ROWS:
            outputs.restrict(f"{self.folder}/{path}", self.allowed)

    def stage(self, name: str, inputs: object, work: Callable[..., T], *arguments: object) -> Stage[T]:
        """Call `work(folder, *arguments)`, unless that is done for these `inputs`.

        The result is stored in the manifest, which is written last, and is read back as the type that `work` declares.
        """
        key = storage.fingerprint(_code_digest(), inputs)
        folder = f"{self.folder}/stages/{name}-{key}"
        manifest = f"{folder}/manifest.json"
        if storage.exists(manifest):
            self.progress.reused(name)
        else:
            with self.progress.stage(name):
                self.check_lock()
                storage.remove(f"{folder}/rows")
                start = time.perf_counter()
                result = work(folder, *arguments)
                self.check_lock()
                storage.write_json(manifest, {"result": result, "seconds": round(time.perf_counter() - start, 2)})
        stored, kind = storage.read_json(manifest), TypeAdapter(get_type_hints(work).get("return", Any))
        self.stages[name] = Stage(folder, key, kind.validate_python(stored["result"]), stored["seconds"])
        return self.stages[name]

    def drop_stale_stages(self) -> None:
        current = {stage.folder for stage in self.stages.values()}
        for folder in set(storage.children(f"{self.folder}/stages")) - current:
            storage.remove(folder)


def claim(folder: str, kind: str) -> None:
    """Mark an empty folder as the output of this kind of command, and refuse any other."""
    marker = f"{folder}/{MARKER}"
    if storage.exists(marker) and storage.read_json(marker).get("kind") == kind:
        return
    if storage.info(folder).is_file or any(not path.endswith(".draft") for path in storage.children(folder)):
        raise InputError(f"{folder} holds files that `pnn {kind}` did not write. Give a new or empty folder.")
    storage.write_json(marker, {"kind": kind, "format": 1})


@contextmanager
def open_run(folder: str, kind: str, progress: Progress) -> Iterator[Run]:
    """The lock is the kernel's, or a lease on S3, so that a killed process does not keep it."""
    storage.check_access(folder, write=True)
    claim(folder, kind)
    busy = InputError(f"Another `pnn {kind}` is writing to {folder}. Wait for it, or give another folder.")
    if storage.is_local(folder):
        with open(f"{folder}/.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise busy from None
            run = Run(folder, progress, is_all_rows=kind in ("embed", "scratch"))
            try:
                yield run
            finally:
                run.restrict(run.allowed)
    else:
        from pnn_dist.storage.s3 import Lease

        if not (lease := Lease(f"{folder}/.lock")).acquire():
            raise busy
        try:
            yield Run(folder, progress, lease.renew)
        finally:
            lease.release()
