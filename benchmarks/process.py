"""The time and the memory of a command."""

import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    seconds: float
    tree: float  # the peak proportional set size of all its processes, in MB, sampled every 2 s
    driver: float  # the peak resident size of the first


def timed(run, *arguments, **options):
    start = time.perf_counter()
    return run(*arguments, **options), time.perf_counter() - start


def python(*arguments):
    start, tree, driver = time.perf_counter(), 0, 0
    with psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes = [each.memory_full_info() for each in [process, *process.children(recursive=True)]]
                tree, driver = max(tree, sum(size.pss for size in sizes)), max(driver, sizes[0].rss)
            with suppress(psutil.TimeoutExpired):
                process.wait(2)
    assert process.returncode == 0
    return Usage(time.perf_counter() - start, tree / 2**20, driver / 2**20)


def pnn(*arguments):
    return python("-m", "pnn_dist", *arguments)
