"""Workers under Ray Train, which start from their last checkpoint after a failure or a killed driver."""

import os
import tempfile
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING

from ray import train
from ray.train.collective import broadcast_from_rank_zero

from pnn_dist import storage
from pnn_dist.bundle.format import dump_network, parse_network
from pnn_dist.display.progress import Progress
from pnn_dist.engine import cluster, ray_internals, session
from pnn_dist.policy.network import Network
from pnn_dist.policy.sampler import OPEN_SHARDS, ShardSampler
from pnn_dist.spec import Training

if TYPE_CHECKING:  # it loads torch, which the driver does not need
    from pnn_dist.policy.distributed import DistributedContext


def _checkpoint(write: Callable[[str], object]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write(folder)
        train.report({}, train.Checkpoint.from_directory(folder) if os.listdir(folder) else None)


def _work(loop: Callable[["DistributedContext"], None], rendezvous: str | None) -> None:
    """torch's usual rendezvous listens on every interface, so the workers of an embedded Ray meet in a file."""
    import torch
    from ray.train.torch import get_device

    from pnn_dist.policy.distributed import DistributedContext

    context, device, last = train.get_context(), get_device(), train.get_checkpoint()
    rank, size = context.get_world_rank(), context.get_world_size()
    os.environ["DS_ACCELERATOR"] = device.type  # DeepSpeed would take a GPU that this worker was not given
    if rendezvous:
        local = device.index if device.type == "cuda" else rank  # it takes LOCAL_RANK for the GPU's index
        os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(local), "WORLD_SIZE": str(size)}
        file = f"file://{rendezvous}/{broadcast_from_rank_zero(uuid.uuid4().hex)}"
        torch.distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", file, rank=rank, world_size=size
        )
    with last.as_directory() if last else nullcontext() as restored:
        loop(DistributedContext(rank, size, device, restored, _checkpoint))


def run_workers(
    loop: Callable[["DistributedContext"], None], folder: str, plan: Callable[[], cluster.WorkerGroup]
) -> None:
    """Call `loop` on each worker. Checkpoints lie in `folder` by the number of workers, to which ZeRO's are tied."""
    filesystem, inner = storage.locate(folder)

    def attempt(workers: cluster.WorkerGroup) -> None:
        trainer = ray_internals.plain_trainer() if rendezvous else import_module("ray.train.torch").TorchTrainer
        trainer(
            lambda: _work(loop, rendezvous),
            scaling_config=train.ScalingConfig(
                num_workers=workers.size, use_gpu="GPU" in workers.each, resources_per_worker=workers.each
            ),
            run_config=train.RunConfig(
                name=f"workers-{workers.size}",
                storage_path=inner,
                storage_filesystem=filesystem,
                failure_config=train.FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
                checkpoint_config=train.CheckpointConfig(num_to_keep=2),
            ),
        ).fit()

    with (
        tempfile.TemporaryDirectory() if session.is_embedded() else nullcontext() as rendezvous,
        ray_internals.training_raises_on_interrupt(),
    ):
        cluster.retry(attempt, plan, train.TrainingFailedError, "Training")


def train_on_all_rows(folder: str, sampler: ShardSampler, settings: Training, progress: Progress) -> Network:
    def loop(distributed: "DistributedContext") -> None:
        from pnn_dist.policy.parallel import train_data_parallel

        network = train_data_parallel(sampler, distributed)
        if distributed.rank == 0:
            storage.write(f"{folder}/network.safetensors", dump_network(network))

    most = min(OPEN_SHARDS, len(sampler.shards))
    progress.note(f"the winner trains on all {sampler.rows:,} rows")
    run_workers(loop, folder, lambda: cluster.workers(settings, progress, most))
    return parse_network(storage.read(f"{folder}/network.safetensors"))
