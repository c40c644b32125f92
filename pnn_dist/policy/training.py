"""Training a stack of networks at once. Members share their batches and nothing else."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from pnn_dist.policy.lesson import Exercises, Lesson
from pnn_dist.policy.network import Network, forward, layers
from pnn_dist.policy.plan import Member, Plan

CHECKS, PATIENCE = 12, 5
TEMPERATURE = 0.2  # for rewards of mean size 1
MASKED = -1e4


@dataclass(frozen=True)
class Trained:
    network: Network
    values: np.ndarray  # each member's best validation value
    steps: np.ndarray  # when it had that


def objective(logits: torch.Tensor, rewards: torch.Tensor, softness: float) -> torch.Tensor:
    """Each row's loss: the negated equation 4 at softness 0, and at 1 the cross-entropy to softmax(rewards / T).

    Equation 4 alone saturates on the option that is best on average, and then its gradient dies. The soft
    part does not, and it keeps the logits near rewards / T, so that they also rank the rows for a budget.
    """
    log_chance = logits.log_softmax(-1)
    loss = -(log_chance.exp() * rewards).sum(-1)
    if not softness:
        return loss
    return torch.lerp(loss, -TEMPERATURE * ((rewards / TEMPERATURE).softmax(-1) * log_chance).sum(-1), softness)


def _initial(member: Member, sizes: tuple[int, ...]) -> np.ndarray:
    rng = np.random.default_rng(member.seed)
    return np.concatenate([rng.uniform(-1, 1, (a + 1) * b) / math.sqrt(a) for a, b in pairwise(sizes)])


def _values(parameters: torch.Tensor, sizes: tuple[int, ...], check: Exercises) -> np.ndarray:
    logits = forward(layers(parameters, sizes), torch.tensor(check.x, device=parameters.device)).cpu().numpy()
    option = np.where(check.allowed, logits, -np.inf).argmax(2)
    return np.average(check.rewards[np.arange(len(check.x)), option], axis=1, weights=check.weight)


class Adam:
    """Adam on (members, parameters) with a learning rate and an L2 term for each member, which torch's lacks."""

    def __init__(self, parameters: torch.Tensor, members: list[Member]) -> None:
        self.parameters, self.steps = parameters, 0
        self.rate = parameters.new_tensor([[member.learning_rate] for member in members])
        self.decay = parameters.new_tensor([[member.weight_decay] for member in members])
        self.mean, self.square = torch.zeros_like(parameters), torch.zeros_like(parameters)

    def step(self, gradient: torch.Tensor, schedule: float) -> None:
        self.steps += 1
        gradient.addcmul_(self.decay, self.parameters)
        self.mean.lerp_(gradient, 0.1)
        self.square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
        spread = (self.square / (1 - 0.999**self.steps)).sqrt_().add_(1e-8)
        self.parameters.addcdiv_(self.mean * self.rate, spread, value=-schedule / (1 - 0.9**self.steps))


def train(lesson: Lesson, plan: Plan, device: str = "cpu") -> Trained:
    """Each member keeps the weights of its best check, until it has had `PATIENCE` checks that were no better."""
    torch.set_flush_denormal(True)
    data, count = lesson.train, len(plan.members)
    x, rewards, weight = (torch.tensor(array, device=device) for array in (data.x, data.rewards, data.weight))
    mask = torch.tensor(np.where(data.allowed, 0, MASKED), dtype=torch.float32, device=device)
    rewards = rewards + mask
    sizes = (x.shape[1], *[plan.width] * plan.depth, rewards.shape[1])
    parameters = x.new_tensor(np.stack([_initial(member, sizes) for member in plan.members]))
    # Leaves that are views of `parameters`, so that autograd need not slice it at every step.
    stack = [(weights.requires_grad_(), biases.requires_grad_()) for weights, biases in layers(parameters, sizes)]
    leaves = [leaf for layer in stack for leaf in layer]
    optimiser, rng = Adam(parameters, plan.members), np.random.default_rng(plan.seed)
    best = parameters.clone()
    values = np.full(count, -np.inf)
    best_steps = np.full(count, plan.steps)
    waited = np.zeros(count)

    epochs = math.ceil(plan.steps * plan.batch_size / len(x))
    order = np.concatenate([rng.permutation(len(x)) for _ in range(epochs)])[: plan.steps * plan.batch_size]
    for step, batch in enumerate(torch.tensor(order, device=device).split(plan.batch_size), 1):
        progress = step / plan.steps
        kept = (
            x.new_tensor(rng.random((len(batch), plan.width)) >= plan.dropout) / (1 - plan.dropout)
            if plan.dropout
            else None
        )
        losses = objective(
            forward(stack, x[batch], kept) + mask[batch], rewards[batch], plan.soft * min(1, 2 - 2 * progress)
        )
        gradients = torch.autograd.grad((losses @ weight[batch]).sum() / len(batch), leaves)
        with torch.no_grad():
            schedule = min(10 * progress, 1.02 - progress) if plan.soft else 1
            optimiser.step(torch.cat([gradient.flatten(1) for gradient in gradients], 1), schedule)
            if lesson.check and step * CHECKS % plan.steps < CHECKS:
                now = _values(parameters, sizes, lesson.check)
                better = (now > values) & (waited < PATIENCE)
                best = torch.where(torch.tensor(better, device=device)[:, None], parameters, best)
                values[better], best_steps[better] = now[better], step
                waited = np.where(better, 0, waited + 1)
                if (waited >= PATIENCE).all():
                    break
    return Trained(
        Network(lesson.ramps, sizes, (best if lesson.check else parameters).detach().cpu().numpy()), values, best_steps
    )
