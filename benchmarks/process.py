"""The time and the memory of a command."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    seconds: float
    tree: float  # the peak proportional set size of all its processes, in MB, sampled every second
    driver: float  # the peak resident size of the first


def timed(run, *arguments, **options):
    start = time.perf_counter()
    return run(*arguments, **options), time.perf_counter() - start


def _kilobytes(process, file, field):
    with suppress(OSError, IndexError):  # it has just ended
        return int(Path(f"/proc/{process.pid}/{file}").read_text().split(f"\n{field}:")[1].split()[0])
    return 0


def python(*arguments):
    start, tree, driver = time.perf_counter(), 0, 0
    with psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            family = [process, *process.children(recursive=True)]
            tree = max(tree, sum(_kilobytes(each, "smaps_rollup", "Pss") for each in family))
            driver = max(driver, _kilobytes(process, "status", "VmHWM"))
            with suppress(psutil.TimeoutExpired):
                process.wait(1)
    assert process.returncode == 0
    return Usage(time.perf_counter() - start, tree / 1024, driver / 1024)


def pnn(*arguments):
    return python("-m", "pnn_dist", *arguments)
