"""Data-parallel training of a stack of networks on every row."""

import math

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from pnn_dist.policy.distributed import DistributedContext
from pnn_dist.policy.network import Network
from pnn_dist.policy.sampler import ShardSampler
from pnn_dist.policy.training import Batch, Stack
from pnn_dist.rewards.table import RewardTable

CHECKPOINTS = 10  # so that a failure loses at most a tenth of the training


def train_data_parallel(sampler: ShardSampler, distributed: DistributedContext) -> Network:
    """Each worker reads only its own shards of a round, and the gradients are summed."""
    plan, transform, rounds = sampler.plan, sampler.transform, sampler.rounds()
    stack = Stack(plan, transform.input_layer, len(transform.prices.options), distributed.device)
    steps, optimiser = math.ceil(plan.steps / len(rounds)), stack.optimiser
    state = {"parameters": stack.parameters, "mean": optimiser.mean, "square": optimiser.square}

    def save(folder: str) -> None:
        if distributed.rank == 0:
            save_file(state | {"steps": torch.tensor(optimiser.steps)}, f"{folder}/stack.safetensors")

    if distributed.restored:
        saved = load_file(f"{distributed.restored}/stack.safetensors")
        optimiser.steps = int(saved.pop("steps"))
        for name, tensor in saved.items():
            state[name].copy_(tensor)
    for number in range(optimiser.steps // steps, len(rounds)):
        shards = rounds[number]
        rngs = {
            place: np.random.default_rng([plan.seed, number, place])
            for place in range(distributed.rank, len(shards), distributed.size)
        }
        streams = [sampler.pieces(shards[place], steps, rng) for place, rng in rngs.items()]
        size = sampler.rows * len(shards) / len(sampler.shards) / steps
        for _ in range(steps):
            progress, gradient = (optimiser.steps + 1) / (steps * len(rounds)), torch.zeros_like(stack.parameters)
            if pieces := list(map(next, streams)):
                rows, masks = RewardTable.stacked(pieces), list(map(stack.dropout, map(len, pieces), rngs.values()))
                batch = Batch.of(transform(rows, rows.denoised), distributed.device)
                gradient = stack.gradient(batch, np.vstack(masks), progress, size)
            stack.step(distributed.total(gradient), progress)
        if (number + 1) % math.ceil(len(rounds) / CHECKPOINTS) == 0:
            distributed.checkpoint(save)
    return stack.network()
