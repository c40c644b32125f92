"""Every reach into xgboost-ray's private API, which is why pyproject.toml pins it.

Its last release predates the tracker of XGBoost 2.1. tests/unit/test_internals.py fails if any of this moves.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress

import numpy as np
import ray
import xgboost as xgb
import xgboost_ray
from ray.util.placement_group import PlacementGroup
from xgboost.tracker import RabitTracker

from pnn_dist.engine.patching import replaced


def _start_tracker(workers: int) -> tuple[RabitTracker, dict[str, str | int]]:
    tracker = RabitTracker(workers, ray.util.get_node_ip_address(), sortby="task")
    tracker.start()
    return tracker, dict(tracker.worker_args())


def _stop_tracker(tracker: RabitTracker) -> None:
    with suppress(xgb.core.XGBoostError):  # raised if a worker has died, which xgboost-ray handles itself
        tracker.free()


def training_in(group: PlacementGroup) -> AbstractContextManager[None]:
    """Make `xgboost_ray.train` use today's tracker, and our placement group, as it would leak its own on a failure."""
    return replaced(
        xgboost_ray.main,
        _create_placement_group=lambda *_: group,
        _start_rabit_tracker=_start_tracker,
        _stop_rabit_tracker=_stop_tracker,
    )


class LazyMatrix(xgboost_ray.RayDMatrix):
    """A matrix that each actor builds from its share of the shards, so that no design is written out."""

    def __init__(self, shards: Sequence[str], build: Callable[[int, int], dict[str, np.ndarray]]) -> None:
        super().__init__(list(shards), label="outcome", filetype=xgboost_ray.RayFileType.PARQUET, distributed=True)
        self.build = build

    def assert_enough_shards_for_actors(self, num_actors: int) -> None:
        """Actors that outnumber the shards share the rows of each."""

    def get_data(self, rank: int, num_actors: int) -> dict[str, np.ndarray]:
        return self.build(rank, num_actors)
