"""One model fitted across workers by xgboost-ray, each worker reading its own Parquet shards."""

from collections.abc import Sequence

import numpy as np
import ray
import xgboost as xgb
import xgboost_ray

from pnn_dist.data.arrays import sampled
from pnn_dist.data.cases import Cases
from pnn_dist.engine import cluster
from pnn_dist.engine.tasks import Ref, call
from pnn_dist.engine.xgboost_ray_internals import LazyMatrix, training_in
from pnn_dist.rewards import learner
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.nuisance import CrossFit, Job

LINEAR_ROWS = 100_000  # more would hardly move a linear model


def _workers() -> cluster.WorkerGroup:
    """One actor for each GPU, or else for each node; at least two where there is room."""
    if gpus := cluster.gpus():
        return cluster.WorkerGroup(gpus, {"CPU": 1, "GPU": 1})
    sizes = cluster.node_cpus()
    actors = max(len(sizes), min(2, sum(sizes)))
    return cluster.WorkerGroup(actors, {"CPU": min(*sizes, sum(sizes) // actors)})


def fit(cross_fit: CrossFit, job: Job, shards: Sequence[str], sample: Ref[Cases]) -> Learner:
    """The linear start is fitted on the `sample` of the part's cases, and the trees on every row."""

    def begin(cases: Cases) -> tuple[Learner, bool]:
        examples = cross_fit.examples(job, cases[cross_fit.rows(job, cases)])
        return learner.start(examples, cross_fit.classes(job), forest=cross_fit.forest), learner.can_stop(examples)

    start, can_stop = call(begin, sample)
    if not can_stop:
        return start

    def matrix(*, stopping: bool) -> LazyMatrix:
        def build(rank: int, actors: int) -> dict[str, np.ndarray]:
            shared = len(shards) < 4 * actors

            def mine(cases: Cases) -> np.ndarray:
                own = sampled(cases.row, (rank + 1) / actors) & ~sampled(cases.row, rank / actors) if shared else True
                return cross_fit.rows(job, cases) & (cross_fit.stopping(cases) == stopping) & own

            return start.matrix(cross_fit.examples(job, Cases.load(shards if shared else shards[rank::actors], mine)))

        return LazyMatrix(shards, build)

    def boost(workers: cluster.WorkerGroup) -> xgb.Booster:
        params, arguments = start.plan(cross_fit.size(job), cross_fit.seed)
        cpus, gpus = (int(workers.each.get(name, 0)) for name in ("CPU", "GPU"))
        with cluster.reserved(workers) as group, training_in(group):
            ray.get(group.ready(), timeout=60)
            return xgboost_ray.train(
                params | {"tree_method": "hist", "device": "cuda" if gpus else "cpu"},
                matrix(stopping=False),
                evals=[(matrix(stopping=True), "stop")],
                ray_params=xgboost_ray.RayParams(num_actors=workers.size, cpus_per_actor=cpus, gpus_per_actor=gpus),
                verbose_eval=False,
                **arguments,
            )

    booster = cluster.retry(boost, _workers, (RuntimeError, TimeoutError), "Boosting")
    booster.set_param("device", "cpu")
    return start.with_trees(booster)
