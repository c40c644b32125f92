"""One model fitted across workers by xgboost-ray, each worker reading its own Parquet shards.

xgboost-ray 0.1.19 predates the tracker of XGBoost 2.1, so two of its functions are replaced here.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import numpy as np
import ray
import xgboost as xgb
import xgboost_ray
from xgboost.tracker import RabitTracker

from pnn_dist.data.arrays import sampled
from pnn_dist.data.problem import Cases
from pnn_dist.engine import cluster
from pnn_dist.engine.tasks import call
from pnn_dist.rewards import learner
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.nuisance import CrossFit, Job

LINEAR_ROWS = 100_000


def _start_tracker(workers: int) -> tuple[RabitTracker, dict[str, Any]]:
    tracker = RabitTracker(workers, ray.util.get_node_ip_address(), sortby="task")
    tracker.start()
    return tracker, dict(tracker.worker_args())


def _stop_tracker(tracker: RabitTracker) -> None:
    with suppress(xgb.core.XGBoostError):  # raised if a worker has died, which xgboost-ray handles itself
        tracker.free()


class _Shards(xgboost_ray.RayDMatrix):
    """A matrix that each actor builds from its share of the shards, so that no design is written out."""

    def __init__(self, shards: Sequence[str], build: Callable[[int, int], dict[str, np.ndarray]]) -> None:
        super().__init__(list(shards), label="outcome", filetype=xgboost_ray.RayFileType.PARQUET, distributed=True)
        self.build = build

    def assert_enough_shards_for_actors(self, num_actors: int) -> None:
        """Actors that outnumber the shards share the rows of each."""

    def get_data(self, rank: int, num_actors: int) -> dict[str, Any]:
        return self.build(rank, num_actors)


def _workers() -> xgboost_ray.RayParams:
    """One actor for each GPU, or else for each node; at least two where there is room."""
    if gpus := cluster.gpus():
        return xgboost_ray.RayParams(num_actors=gpus, cpus_per_actor=1, gpus_per_actor=1, max_actor_restarts=3)
    sizes = cluster.node_cpus()
    actors = max(len(sizes), min(2, sum(sizes)))
    return xgboost_ray.RayParams(
        num_actors=actors, cpus_per_actor=min(*sizes, sum(sizes) // actors), max_actor_restarts=3
    )


def fit(cross_fit: CrossFit, job: Job, shards: Sequence[str]) -> Learner:
    """The linear start is fitted on a sample, and the trees on every row."""
    problem = cross_fit.problem

    def begin() -> tuple[Learner, bool]:
        sample = Cases.load(
            shards, lambda cases: cross_fit.rows(job, cases), problem.share(LINEAR_ROWS, cross_fit.part)
        )
        examples = cross_fit.examples(job, sample)
        return learner.start(examples, cross_fit.classes(job), forest=cross_fit.forest), learner.can_stop(examples)

    start, can_stop = call(begin)
    if not can_stop:
        return start

    def matrix(*, stopping: bool) -> _Shards:
        def build(rank: int, actors: int) -> dict[str, np.ndarray]:
            def mine(cases: Cases) -> np.ndarray:
                shared = len(shards) < 4 * actors
                own = sampled(cases.row, (rank + 1) / actors) & ~sampled(cases.row, rank / actors) if shared else True
                return cross_fit.rows(job, cases) & (cross_fit.stopping(cases) == stopping) & own

            return start.matrix(
                cross_fit.examples(job, Cases.load(shards if len(shards) < 4 * actors else shards[rank::actors], mine))
            )

        return _Shards(shards, build)

    params, arguments = start.plan(cross_fit.size(job), problem.spec.seed)
    workers = _workers()
    with patch.multiple(xgboost_ray.main, _start_rabit_tracker=_start_tracker, _stop_rabit_tracker=_stop_tracker):
        booster = xgboost_ray.train(
            params | {"tree_method": "hist", "device": "cuda" if workers.gpus_per_actor > 0 else "cpu"},
            matrix(stopping=False),
            evals=[(matrix(stopping=True), "stop")],
            ray_params=workers,
            verbose_eval=False,
            **arguments,
        )
    booster.set_param("device", "cpu")
    return start.with_trees(booster)
