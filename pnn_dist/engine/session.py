"""Starting and stopping Ray. Embedded, it listens on loopback alone and calls nothing outside the machine."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray

from pnn_dist import storage
from pnn_dist.engine import ray_internals
from pnn_dist.engine.patching import environment, replaced
from pnn_dist.engine.watchdog import owned_by, watched_folder
from pnn_dist.errors import InputError

EMBEDDED = "pnn-embedded"  # a label on the node that this module starts

DRIVER = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",  # its errors bypass logging, and every actor pool of Ray Data draws one
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}
LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, it makes 127.0.0.1 the node's address
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


@contextmanager
def _logging_to(path: str | None, session: Path) -> Iterator[None]:
    """Send what Ray would print to a file, and add what its workers wrote to their standard error."""
    draft = Path(path) if path and storage.is_local(path) else session / "driver.log"
    handler = logging.FileHandler(draft)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    log = logging.getLogger("ray")
    with ExitStack() as stack:
        for name in ("ray", "ray.data", "ray.tune", "ray.train", "ray.serve", "py.warnings"):
            stack.enter_context(replaced(logging.getLogger(name), handlers=[handler], propagate=False))
        stack.enter_context(replaced(warnings, showwarning=lambda text, *_: log.warning(text)))
        try:
            yield
        finally:
            handler.close()
            with draft.open("ab") as file:
                for errors in sorted(session.glob("session_latest/logs/worker-*.err")):
                    file.writelines(line for line in errors.read_bytes().splitlines(True) if not line.startswith(b":"))
            if path and not storage.is_local(path):
                storage.write(path, draft.read_bytes())


@contextmanager
def silenced() -> Iterator[None]:
    """Ray nodes that are started in this block stay on loopback."""
    with environment(DRIVER | LOOPBACK), ray_internals.nodes_on_loopback():
        yield


def _init(address: str, **options: Any) -> None:
    """Ray's C++ writes straight to the terminal, and announces there that it has been told not to."""
    with open(os.dup(2), "wb") as terminal, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            ray.init(address, log_to_driver=False, configure_logging=False, **options)
        finally:
            os.dup2(terminal.fileno(), 2)


def _attach(address: str) -> None:
    try:
        _init(address)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(
            f"Cannot attach to Ray at {address!r}: {str(error).splitlines()[0]} Leave out --address to run here."
        ) from None


@contextmanager
def session(address: str | None = None, log: str | None = None) -> Iterator[None]:
    """Keep one Ray for all the calls in a block, each of which would otherwise start and stop its own.

    Parameters
    ----------
    address
        A cluster to attach to. A Ray that this process already has is used, and left running.
    log
        A file for Ray's own log.

    Examples
    --------
    >>> with session():
    ...     ray.is_initialized()
    True
    """
    with ExitStack() as stack:
        # Not under TMPDIR, which may be too long for the path of a socket.
        private = stack.enter_context(watched_folder("/tmp"))
        os.mkdir(temporary := f"{private}/r")  # Ray opens the folder that it is given to every user
        stack.enter_context(environment(DRIVER))
        stack.enter_context(_logging_to(log, Path(temporary)))
        if not ray.is_initialized():
            stack.callback(_stop)
            if address:
                _attach(address)
            else:
                stack.enter_context(silenced())
                with environment(owned_by(private)):
                    _init("local", include_dashboard=False, labels={EMBEDDED: "1"}, _temp_dir=temporary)
        yield


def _stop() -> None:
    while True:
        with suppress(KeyboardInterrupt):  # a second Ctrl-C must not leave Ray's processes behind
            return ray.shutdown()


def is_embedded() -> bool:
    return any(EMBEDDED in node["Labels"] for node in ray.nodes())
