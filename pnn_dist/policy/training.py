"""Training a stack of networks at once. Members share their batches and nothing else."""

import math
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch

from pnn_dist.policy.network import Network, PiecewiseLinearEncoding, forward, layers
from pnn_dist.policy.plan import Member, Plan
from pnn_dist.policy.training_set import TrainingArrays, TrainingSet

# Training checks the validation value CHECKS times, and stops after PATIENCE checks without improvement.
CHECKS, PATIENCE = 12, 5
CHECK_ROWS = 256  # at a time, so that a large stack's activations stay in the cache
TEMPERATURE = 0.2  # for rewards of mean size 1: an option that is worse by 1 keeps under 1% of the softmax
MASKED = -1e4  # a logit that is finite, as -inf times a chance of 0 would be NaN


@dataclass(frozen=True)
class Trained:
    network: Network
    steps: np.ndarray  # at which each member did best on the validation rows


def objective(logits: torch.Tensor, rewards: torch.Tensor, softness: float) -> torch.Tensor:
    """Each row's loss, with p = softmax(logits), r the rewards, T the temperature and s the softness:

        -(1 - s) sum_k p_k r_k  -  s T sum_k softmax(r / T)_k log p_k.

    The first term is the paper's objective (its equation 4). Alone it saturates on the option that is best on average,
    and then its gradient dies. The second does not, and it keeps the logits near r / T, so that they also rank the
    rows for a budget.
    """
    log_chance = logits.log_softmax(-1)
    loss = -(log_chance.exp() * rewards).sum(-1)
    if not softness:
        return loss
    return torch.lerp(loss, -TEMPERATURE * ((rewards / TEMPERATURE).softmax(-1) * log_chance).sum(-1), softness)


def _initial(member: Member, sizes: tuple[int, ...]) -> np.ndarray:
    rng = np.random.default_rng(member.seed)
    return np.concatenate([rng.uniform(-1, 1, (a + 1) * b) / math.sqrt(a) for a, b in pairwise(sizes)])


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


class Batch(NamedTuple):
    """`TrainingArrays` on a device. The mask is added to logits, and is in the rewards already."""

    x: torch.Tensor
    rewards: torch.Tensor
    mask: torch.Tensor
    weight: torch.Tensor

    @classmethod
    def of(cls, data: TrainingArrays, device: str | torch.device) -> "Batch":
        mask = np.where(data.allowed, 0, MASKED)
        arrays = data.x, data.rewards + mask, mask, data.weight
        return cls(*(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays))


class Stack:
    """The networks of a plan, with their optimiser."""

    def __init__(
        self, plan: Plan, input_layer: PiecewiseLinearEncoding, options: int, device: str | torch.device
    ) -> None:
        torch.set_flush_denormal(True)
        self.plan, self.input_layer, self.sizes = (
            plan,
            input_layer,
            (len(input_layer.source), *[plan.width] * plan.depth, options),
        )
        initial = np.stack([_initial(member, self.sizes) for member in plan.members])
        self.parameters = torch.tensor(initial, dtype=torch.float32, device=device)
        # Leaves that are views of `parameters`, so that autograd need not slice it at every step.
        self.layers = [(w.requires_grad_(), b.requires_grad_()) for w, b in layers(self.parameters, self.sizes)]
        self.optimiser = Adam(self.parameters, plan.members)

    def dropout(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        rate = self.plan.dropout
        return (rng.random((rows, self.plan.width if rate else 0)) >= rate) / np.float32(1 - rate)

    def gradient(self, batch: Batch, dropout: np.ndarray, progress: float, rows: float) -> torch.Tensor:
        """Of the mean loss over `rows` rows, of which this batch may be only a part."""
        logits = forward(self.layers, batch.x, batch.x.new_tensor(dropout) if self.plan.dropout else None) + batch.mask
        losses = objective(logits, batch.rewards, self.plan.soft * min(1, 2 - 2 * progress))
        parts = torch.autograd.grad((losses @ batch.weight).sum() / rows, list(chain(*self.layers)))
        return torch.cat([part.flatten(1) for part in parts], 1)

    @torch.no_grad()
    def step(self, gradient: torch.Tensor, progress: float) -> None:
        self.optimiser.step(gradient, min(10 * progress, 1.02 - progress) if self.plan.soft else 1)

    @torch.no_grad()
    def values(self, check: Batch) -> np.ndarray:
        """Each member's mean reward of its masked argmax."""
        logits = torch.cat([forward(self.layers, some) for some in check.x.split(CHECK_ROWS)], 1)
        option = (logits + check.mask).argmax(2)
        return (check.rewards.gather(1, option.T).double().T @ check.weight.double() / check.weight.sum()).cpu().numpy()

    def network(self, parameters: torch.Tensor | None = None) -> Network:
        return Network(
            self.input_layer, self.sizes, (self.parameters if parameters is None else parameters).cpu().numpy()
        )


def train(training_set: TrainingSet, plan: Plan, device: str = "cpu") -> Trained:
    """Each member keeps the weights of its best check, until it has had `PATIENCE` checks that were no better."""
    data, count, rng = training_set.train, len(plan.members), np.random.default_rng(plan.seed)
    stack = Stack(plan, training_set.transform.input_layer, data.rewards.shape[1], device)
    everything, check = Batch.of(data, device), training_set.check and Batch.of(training_set.check, device)
    best, values = stack.parameters.clone(), np.full(count, -np.inf)
    best_steps, waited = np.full(count, plan.steps), np.zeros(count)

    epochs = math.ceil(plan.steps * plan.batch_size / len(data.x))
    order = np.concatenate([rng.permutation(len(data.x)) for _ in range(epochs)])[: plan.steps * plan.batch_size]
    for step, rows in enumerate(torch.tensor(order, device=device).split(plan.batch_size), 1):
        batch, progress = Batch(*(part[rows] for part in everything)), step / plan.steps
        stack.step(stack.gradient(batch, stack.dropout(len(rows), rng), progress, len(rows)), progress)
        if check and step * CHECKS % plan.steps < CHECKS:
            now = stack.values(check)
            better = (now > values) & (waited < PATIENCE)
            best = torch.where(torch.tensor(better, device=device)[:, None], stack.parameters, best)
            values[better], best_steps[better] = now[better], step
            waited = np.where(better, 0, waited + 1)
            if (waited >= PATIENCE).all():
                break
    return Trained(stack.network(best if check else None), best_steps)
