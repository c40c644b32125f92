"""Workers under Ray Train, which start from their last checkpoint after a failure or a killed driver."""

import os
import tempfile
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from typing import Any
from unittest.mock import patch

from ray import train
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.config import FailureConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from pnn_dist import storage
from pnn_dist.bundle.format import dump_network, parse_network
from pnn_dist.engine import cluster, session
from pnn_dist.policy.course import LANES, Course
from pnn_dist.policy.network import Network
from pnn_dist.progress import Progress


def _checkpoint(write: Callable[[str], object]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write(folder)
        train.report({}, train.Checkpoint.from_directory(folder) if os.listdir(folder) else None)


def _work(loop: Callable[[Any], None], meeting_place: str | None) -> None:
    """torch's usual rendezvous listens on every interface, so the workers of an embedded Ray meet in a file."""
    import torch
    from ray.train.torch import get_device

    from pnn_dist.policy.team import Team

    context, device, last = train.get_context(), get_device(), train.get_checkpoint()
    rank, size = context.get_world_rank(), context.get_world_size()
    os.environ["DS_ACCELERATOR"] = device.type  # DeepSpeed would take a GPU that this worker was not given
    if meeting_place:
        local = device.index if device.type == "cuda" else rank  # it takes LOCAL_RANK for the GPU's index
        os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(local), "WORLD_SIZE": str(size)}
        file = f"file://{meeting_place}/{broadcast_from_rank_zero(uuid.uuid4().hex)}"
        torch.distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", file, rank=rank, world_size=size
        )
    with last.as_directory() if last else nullcontext() as restored:
        loop(Team(rank, size, device, restored, _checkpoint))


def run_workers(loop: Callable[[Any], None], folder: str, plan: Callable[[], cluster.Gang]) -> None:
    """Call `loop(team)` on each worker. Checkpoints lie in `folder` by the gang's size, to which ZeRO's are tied."""
    filesystem, inner = storage.locate(folder)

    def attempt(gang: cluster.Gang) -> None:
        trainer = DataParallelTrainer if meeting_place else import_module("ray.train.torch").TorchTrainer
        trainer(
            lambda: _work(loop, meeting_place),
            scaling_config=train.ScalingConfig(
                num_workers=gang.size, use_gpu="GPU" in gang.each, resources_per_worker=gang.each
            ),
            run_config=train.RunConfig(
                name=f"workers-{gang.size}",
                storage_path=inner,
                storage_filesystem=filesystem,
                failure_config=FailureConfig(controller_failure_limit=0),
                checkpoint_config=train.CheckpointConfig(num_to_keep=2),
            ),
        ).fit()

    with (
        tempfile.TemporaryDirectory() if session.is_embedded() else nullcontext() as meeting_place,
        patch.object(DataParallelTrainer, "_register_sigint_handler"),  # it would exit with 0
    ):
        cluster.persevere(attempt, plan, train.TrainingFailedError, "Training")


def train_on_all_rows(folder: str, course: Course, progress: Progress) -> Network:
    def loop(team: Any) -> None:
        from pnn_dist.policy.parallel import train_together

        network = train_together(course, team)
        if team.rank == 0:
            storage.write(f"{folder}/network.safetensors", dump_network(network))

    settings, most = course.marking.problem.spec.training, min(LANES, len(course.shards))
    progress.note(f"the winner trains on all {course.rows:,} rows")
    run_workers(loop, folder, lambda: cluster.workers(settings, progress, most))
    return parse_network(storage.read(f"{folder}/network.safetensors"))
