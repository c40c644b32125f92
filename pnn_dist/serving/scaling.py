"""Autoscaling by how busy the replicas are.

Serve's own measure is the number of requests in hand, which says little where one may hold a row or 100,000, and
which would add policy replicas for requests that only wait for an encoder.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class ReportsLoad:
    """A replica that tells Serve the share of the time for which it has been at work."""

    def __init__(self, seconds_at_work: Callable[[], float]) -> None:
        self._seconds_at_work = seconds_at_work
        self._last = seconds_at_work(), time.monotonic()

    async def record_autoscaling_stats(self) -> dict[str, float]:
        (worked, then), self._last = self._last, (self._seconds_at_work(), time.monotonic())
        return {"busy": min(1, (self._last[0] - worked) / max(1, self._last[1] - then))}


@dataclass(frozen=True)
class ByLoad:
    """Serve applies the bounds and the delays to the count that this wants."""

    busy: float

    def __call__(self, context: Any) -> tuple[int, dict[str, Any]]:
        shares = (context.aggregated_metrics or {}).get("busy")
        return math.ceil(sum(shares.values()) / self.busy) if shares else context.target_num_replicas, {}
