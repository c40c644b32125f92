"""A run folder with Ray beside it, for the length of a block."""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pnn_dist import storage
from pnn_dist.display.progress import Progress
from pnn_dist.storage.run import Run, open_run

Location = str | os.PathLike[str]


@contextmanager
def running(out: Location, kind: str, address: str | None, *, progress: bool) -> Iterator[Run]:
    """Lock the output folder, check that every node sees it, and have Ray log into it."""
    from pnn_dist.engine import cluster
    from pnn_dist.engine.session import session

    log = "_ray.log" if kind == "embed" else "ray.log"  # readers of a Parquet folder skip names with "_"
    with (
        open_run(storage.absolute(out), kind, Progress(shown=progress)) as run,
        session(address, f"{run.folder}/{log}"),
    ):
        cluster.require(1, {"CPU": 1}, "Every task", run.progress)
        cluster.check_shared(run.folder)
        yield run


@contextmanager
def scratch(near: str, address: str | None, *, progress: bool) -> Iterator[Run]:
    """A run that is deleted afterwards. A cluster needs it on shared storage, so there it lies in `near`."""
    from pnn_dist.engine.cluster import has_several_nodes
    from pnn_dist.engine.watchdog import watched_folder

    with ExitStack() as stack:
        shared = address or has_several_nodes()
        folder = f"{near}/_work-{uuid.uuid4().hex}" if shared else stack.enter_context(watched_folder())
        stack.callback(storage.remove, folder)
        yield stack.enter_context(running(folder, "scratch", address, progress=progress))
