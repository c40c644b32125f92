"""A temporary folder that goes away with its owner, and so do the processes that were started for it.

No handler runs after `kill -9`. So a small process of its own waits for its pipe from the owner to close, as it does
however the owner ends. That process runs this file with nothing but the standard library.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MARK = "PNN_OWNED_BY"


@contextmanager
def watched_folder(parent: str | None = None) -> Iterator[str]:
    """Only this user can enter it."""
    folder = tempfile.mkdtemp(prefix="pnn-", dir=parent)
    command = [sys.executable, "-I", "-S", __file__, folder]
    quiet = subprocess.DEVNULL
    watchdog = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
    try:
        yield folder
    finally:
        watchdog.communicate(b"\n")  # a fork of this process may hold the pipe open too


def owned_by(folder: str) -> dict[str, str]:
    """The environment of the processes that are to end with the folder. Ray's titles must not overwrite it."""
    return {MARK: folder, "SPT_NOENV": "1"}


def _kill_marked(folder: str) -> bool:
    """Whether there was any."""
    found = False
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if os.fsencode(f"{MARK}={folder}") in environment.read_bytes().split(b"\0"):
                os.kill(int(environment.parent.name), signal.SIGKILL)
                found = True
    return found


if __name__ == "__main__":
    sys.stdin.readline()
    while _kill_marked(sys.argv[1]):
        time.sleep(0.05)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
