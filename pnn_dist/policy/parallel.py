"""Data-parallel training of a stack of networks on every row."""

import math

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from pnn_dist.policy.course import Course
from pnn_dist.policy.network import Network
from pnn_dist.policy.team import Team
from pnn_dist.policy.training import Batch, Stack
from pnn_dist.rewards.table import Rewarded

CHECKPOINTS = 10


def train_together(course: Course, team: Team) -> Network:
    """Each worker reads only its own shards of a round, and the gradients are summed."""
    plan, marking, rounds = course.plan, course.marking, course.rounds()
    stack = Stack(plan, marking.ramps, len(marking.problem.options), team.device)
    steps, optimiser = math.ceil(plan.steps / len(rounds)), stack.optimiser
    state = {"parameters": stack.parameters, "mean": optimiser.mean, "square": optimiser.square}

    def save(folder: str) -> None:
        if team.rank == 0:
            save_file(state | {"steps": torch.tensor(optimiser.steps)}, f"{folder}/stack.safetensors")

    if team.restored:
        saved = load_file(f"{team.restored}/stack.safetensors")
        optimiser.steps = int(saved.pop("steps"))
        for name, tensor in saved.items():
            state[name].copy_(tensor)
    for number in range(optimiser.steps // steps, len(rounds)):
        shards = rounds[number]
        rngs = {
            lane: np.random.default_rng([plan.seed, number, lane]) for lane in range(team.rank, len(shards), team.size)
        }
        lanes = [course.pieces(shards[lane], steps, rng) for lane, rng in rngs.items()]
        size = course.rows * len(shards) / len(course.shards) / steps
        for _ in range(steps):
            progress, gradient = (optimiser.steps + 1) / (steps * len(rounds)), torch.zeros_like(stack.parameters)
            if pieces := list(map(next, lanes)):
                rows, masks = Rewarded.stacked(pieces), list(map(stack.dropout, map(len, pieces), rngs.values()))
                batch = Batch.of(marking(rows, rows.denoised), team.device)
                gradient = stack.gradient(batch, np.vstack(masks), progress, size)
            stack.step(team.total(gradient), progress)
        if (number + 1) % math.ceil(len(rounds) / CHECKPOINTS) == 0:
            team.checkpoint(save)
    return stack.network()
