"""Fine-tuning the text encoder on the prescriptive objective, under DeepSpeed ZeRO."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from pnn_dist.embed import runtime
from pnn_dist.embed.models import Pinned
from pnn_dist.policy.distributed import DistributedContext
from pnn_dist.policy.joint import JointModel
from pnn_dist.policy.network import Network
from pnn_dist.policy.training import TEMPERATURE, Batch
from pnn_dist.policy.training_set import TargetTransform
from pnn_dist.rewards.table import RewardTable
from pnn_dist.spec import FineTune

NETWORK_RATE = 2e-3  # below the search's rates, as the network starts from a good fit
STANDARDISING_ROWS = 1000  # enough for the means and deviations of the components


def _engine(joint: JointModel, settings: FineTune) -> Any:
    import deepspeed

    rest = [each for each in joint.parameters() if each.requires_grad and each is not joint.stack]
    groups = [{"params": rest, "lr": settings.learning_rate}, {"params": [joint.stack], "lr": NETWORK_RATE}]
    config = {
        "train_micro_batch_size_per_gpu": 1,  # DeepSpeed only counts with it
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": settings.zero, "reduce_bucket_size": 2**24},
        "steps_per_print": 2**40,
    }
    optimiser = torch.optim.Adam(groups)
    return deepspeed.initialize(model=joint, optimizer=optimiser, config=config)[0]


def fine_tune(
    rows: RewardTable,
    texts: dict[str, np.ndarray],
    transform: TargetTransform,
    encoder: Pinned,
    network: Network,
    settings: FineTune,
    seed: int,
    distributed: DistributedContext,
    export: Callable[[JointModel, int], None],
) -> list[float]:
    """Return the validation value of the frozen model and of each epoch, and `export` each epoch that is the best yet.

    The rewards r are noisy, so the loss stays linear in them: sum_k p_k (T log p_k - r_k), the paper's objective with
    an entropy bonus. Its optimum is softmax(true rewards / T), as that of the network's own training was.
    """
    from deepspeed import zero

    usual = runtime.best_precision(distributed.device) == torch.bfloat16  # never fp16, which would need loss scaling
    precision = torch.bfloat16 if (usual if settings.bf16 is None else settings.bf16) else torch.float32
    joint = JointModel(
        encoder, list(texts), transform.encoding, network, device=str(distributed.device), precision=precision
    )
    joint.unfreeze(None if settings.layers == "all" else settings.layers)
    engine = _engine(joint, settings)

    def batches(order: np.ndarray) -> Iterator[tuple[torch.Tensor, Batch]]:
        """This worker's part of each, weighted so that the workers' sums add up to the batch's mean."""
        for whole in np.array_split(order, max(1, len(order) // settings.batch_size)):
            own = whole[distributed.rank :: distributed.size]
            some = own if len(own) else whole[:1]  # every worker must make every call
            batch = Batch.of(transform(rows[some], rows.robust[some]), distributed.device)
            logits = engine(rows.codes[some], {name: cells[some] for name, cells in texts.items()}) + batch.mask
            yield logits, batch._replace(weight=batch.weight * bool(len(own)) / len(whole))

    def learn(order: np.ndarray) -> None:
        joint.components.train()
        for logits, batch in batches(order):
            log_chance = logits.log_softmax(1)
            losses = (log_chance.exp() * (TEMPERATURE * log_chance - batch.rewards)).sum(1)
            engine.backward(losses @ batch.weight * distributed.size)  # DeepSpeed averages over the workers
            engine.step()
        for each in joint.components:
            each.forget()
        with torch.no_grad():
            list(batches(order[:STANDARDISING_ROWS]))

    @torch.no_grad()
    def validation_value() -> float:
        joint.components.eval()
        total = torch.zeros(2, device=distributed.device)
        for logits, batch in batches(np.flatnonzero(~rows.training())):
            worth = batch.rewards.gather(1, logits.argmax(1, keepdim=True))[:, 0]
            total += torch.stack([worth @ batch.weight, batch.weight.sum()])
        return float(transform.reward_unit * torch.div(*distributed.total(total)))

    if distributed.restored:
        values = engine.load_checkpoint(distributed.restored, "last", load_module_strict=False)[1]["values"]
    else:
        values = [validation_value()]
    for epoch in range(len(values), settings.epochs + 1):
        learn(np.random.default_rng([seed, epoch]).permutation(np.flatnonzero(rows.training())))
        values.append(validation_value())
        if values[-1] > max(values[:-1]):
            with zero.GatheredParameters(list(joint.parameters())):
                export(joint, epoch)
        options = {"save_latest": False, "exclude_frozen_parameters": True}
        distributed.checkpoint(partial(engine.save_checkpoint, tag="last", client_state={"values": values}, **options))
    return values
