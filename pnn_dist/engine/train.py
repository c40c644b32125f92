"""Workers under Ray Train, which restarts them from their last checkpoint, after a killed driver too."""

import os
import tempfile
import uuid
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from importlib import import_module
from typing import Any
from unittest.mock import patch

from ray import train
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from pnn_dist import storage
from pnn_dist.bundle.format import dump_network, parse_network
from pnn_dist.engine import cluster, session
from pnn_dist.policy.course import LANES, Course
from pnn_dist.policy.network import Network
from pnn_dist.progress import Progress

FAILURES = 5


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
    if meeting_place:
        os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(size)}
        file = f"file://{meeting_place}/{broadcast_from_rank_zero(uuid.uuid4().hex)}"
        torch.distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", file, rank=rank, world_size=size
        )
    with last.as_directory() if last else nullcontext() as restored:
        loop(Team(rank, size, device, restored, _checkpoint))


def run_workers(loop: Callable[[Any], None], folder: str, count: int, each: dict[str, float]) -> None:
    """Call `loop(team)` on each worker, with checkpoints in `folder`."""
    filesystem, inner = storage.locate(folder)
    with ExitStack() as stack:
        meeting_place = stack.enter_context(tempfile.TemporaryDirectory()) if session.is_embedded() else None
        trainer = DataParallelTrainer if meeting_place else import_module("ray.train.torch").TorchTrainer
        stack.enter_context(patch.object(DataParallelTrainer, "_register_sigint_handler"))  # it would exit with 0
        try:
            trainer(
                lambda: _work(loop, meeting_place),
                scaling_config=train.ScalingConfig(num_workers=count, use_gpu="GPU" in each, resources_per_worker=each),
                run_config=train.RunConfig(
                    name="checkpoints",
                    storage_path=inner,
                    storage_filesystem=filesystem,
                    failure_config=train.FailureConfig(FAILURES),
                    checkpoint_config=train.CheckpointConfig(num_to_keep=2),
                ),
            ).fit()
        except train.TrainingFailedError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ChildProcessError(f"Training failed {FAILURES + 1} times, last with: {cause}") from error


def train_on_all_rows(folder: str, course: Course, progress: Progress) -> Network:
    def loop(team: Any) -> None:
        from pnn_dist.policy.parallel import train_together

        network = train_together(course, team)
        if team.rank == 0:
            storage.write(f"{folder}/network.safetensors", dump_network(network))

    count, each = cluster.workers(course.marking.problem.spec.training, progress, min(LANES, len(course.shards)))
    progress.note(f"the winner trains on all {course.rows:,} rows")
    run_workers(loop, folder, count, each)
    return parse_network(storage.read(f"{folder}/network.safetensors"))
