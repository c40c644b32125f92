"""One model fitted across workers by xgboost-ray, each worker reading its own Parquet shards.

xgboost-ray 0.1.19 predates the tracker of XGBoost 2.1, so the functions that start and stop it are replaced.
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


def _gang() -> cluster.Gang:
    """One actor for each GPU, or else for each node; at least two where there is room."""
    if gpus := cluster.gpus():
        return cluster.Gang(gpus, {"CPU": 1, "GPU": 1})
    sizes = cluster.node_cpus()
    actors = max(len(sizes), min(2, sum(sizes)))
    return cluster.Gang(actors, {"CPU": min(*sizes, sum(sizes) // actors)})


def fit(cross_fit: CrossFit, job: Job, shards: Sequence[str], sample: Any) -> Learner:
    """The linear start is fitted on the `sample` of the part's cases, and the trees on every row."""

    def begin(cases: Cases) -> tuple[Learner, bool]:
        examples = cross_fit.examples(job, cases[cross_fit.rows(job, cases)])
        return learner.start(examples, cross_fit.classes(job), forest=cross_fit.forest), learner.can_stop(examples)

    start, can_stop = call(begin, sample)
    if not can_stop:
        return start

    def matrix(*, stopping: bool) -> _Shards:
        def build(rank: int, actors: int) -> dict[str, np.ndarray]:
            shared = len(shards) < 4 * actors

            def mine(cases: Cases) -> np.ndarray:
                own = sampled(cases.row, (rank + 1) / actors) & ~sampled(cases.row, rank / actors) if shared else True
                return cross_fit.rows(job, cases) & (cross_fit.stopping(cases) == stopping) & own

            return start.matrix(cross_fit.examples(job, Cases.load(shards if shared else shards[rank::actors], mine)))

        return _Shards(shards, build)

    def boost(gang: cluster.Gang) -> xgb.Booster:
        """In a placement group of our own, as xgboost-ray would not release its own after a failure."""
        params, arguments = start.plan(cross_fit.size(job), cross_fit.problem.spec.seed)
        cpus, gpus = (int(gang.each.get(name, 0)) for name in ("CPU", "GPU"))
        mended: Any = {"_start_rabit_tracker": _start_tracker, "_stop_rabit_tracker": _stop_tracker}
        with (
            cluster.reserved(gang) as group,
            patch.multiple(xgboost_ray.main, _create_placement_group=lambda *_: group, **mended),
        ):
            ray.get(group.ready(), timeout=60)
            return xgboost_ray.train(
                params | {"tree_method": "hist", "device": "cuda" if gpus else "cpu"},
                matrix(stopping=False),
                evals=[(matrix(stopping=True), "stop")],
                ray_params=xgboost_ray.RayParams(num_actors=gang.size, cpus_per_actor=cpus, gpus_per_actor=gpus),
                verbose_eval=False,
                **arguments,
            )

    booster = cluster.persevere(boost, _gang, (RuntimeError, TimeoutError), "Boosting")
    booster.set_param("device", "cpu")
    return start.with_trees(booster)
