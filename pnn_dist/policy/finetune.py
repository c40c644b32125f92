"""Fine-tuning the text encoder on the prescriptive objective, under DeepSpeed ZeRO."""

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from pnn_dist import storage
from pnn_dist.bundle import Bundle
from pnn_dist.bundle.format import dump_encoding, dump_network
from pnn_dist.embed import runtime
from pnn_dist.embed.models import Pinned
from pnn_dist.policy.joint import Joint
from pnn_dist.policy.lesson import Marking
from pnn_dist.policy.team import Team
from pnn_dist.policy.training import TEMPERATURE, Batch
from pnn_dist.rewards.table import Rewarded

NETWORK_RATE = 2e-3
STANDARDISING_ROWS = 1000


def _engine(joint: Joint, bundle: Bundle) -> Any:
    import deepspeed

    settings = bundle.card.spec.finetune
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


def _export(joint: Joint, team: Team, folder: str) -> None:
    from deepspeed import zero

    with zero.GatheredParameters(list(joint.parameters())), tempfile.TemporaryDirectory() as local:
        if team.rank == 0:
            encoding, network = joint.tuned()
            joint.save_encoder(local)
            storage.copy_folder(local, f"{folder}/encoder")
            storage.write(f"{folder}/encoding.safetensors", dump_encoding(encoding))
            storage.write(f"{folder}/network.safetensors", dump_network(network))
            storage.write_json(f"{folder}/revision.json", Pinned.of("text", local).revision)


def fine_tune(
    rows: Rewarded, texts: dict[str, np.ndarray], marking: Marking, bundle: Bundle, folder: str, team: Team
) -> None:
    """Writes each epoch's validation value, from the frozen model's on, and the model of each that set a record.

    The rewards are noisy, so the objective stays linear in them: equation 4 with an entropy bonus, whose
    optimum is the softmax of the true rewards, as that of the network's own training was.
    """
    spec, settings = bundle.card.spec, bundle.card.spec.finetune
    usual = runtime.best_precision(team.device) == torch.bfloat16  # never fp16, which would need loss scaling
    precision = torch.bfloat16 if (usual if settings.bf16 is None else settings.bf16) else torch.float32
    pinned = bundle.encoders[next(iter(texts))]
    joint = Joint(pinned, list(texts), bundle.encoding, bundle.network, device=str(team.device), precision=precision)
    joint.unfreeze(None if settings.layers == "all" else settings.layers)
    engine = _engine(joint, bundle)

    def batches(order: np.ndarray) -> Iterator[tuple[torch.Tensor, Batch]]:
        """This worker's part of each, weighted so that the workers' sums add up to the batch's mean."""
        for whole in np.array_split(order, max(1, len(order) // settings.batch_size)):
            own = whole[team.rank :: team.size]
            some = own if len(own) else whole[:1]  # every worker must make every call
            batch = Batch.of(marking(rows[some], rows.robust[some]), team.device)
            logits = engine(rows.codes[some], {name: cells[some] for name, cells in texts.items()}) + batch.mask
            yield logits, batch._replace(weight=batch.weight * bool(len(own)) / len(whole))

    def learn(order: np.ndarray) -> None:
        joint.components.train()
        for logits, batch in batches(order):
            log_chance = logits.log_softmax(1)
            losses = (log_chance.exp() * (TEMPERATURE * log_chance - batch.rewards)).sum(1)
            engine.backward(losses @ batch.weight * team.size)  # DeepSpeed averages over the workers
            engine.step()
        for each in joint.components:
            each.forget()
        with torch.no_grad():
            list(batches(order[:STANDARDISING_ROWS]))

    @torch.no_grad()
    def validation_value() -> float:
        joint.components.eval()
        total = torch.zeros(2, device=team.device)
        for logits, batch in batches(np.flatnonzero(~rows.training())):
            worth = batch.rewards.gather(1, logits.argmax(1, keepdim=True))[:, 0]
            total += torch.stack([worth @ batch.weight, batch.weight.sum()])
        return float(marking.reward_unit * torch.div(*team.total(total)))

    if team.restored:
        values = engine.load_checkpoint(team.restored, "last", load_module_strict=False)[1]["values"]
    else:
        values = [validation_value()]
    for epoch in range(len(values), settings.epochs + 1):
        learn(np.random.default_rng([spec.seed, epoch]).permutation(np.flatnonzero(rows.training())))
        values.append(validation_value())
        if values[-1] > max(values[:-1]):
            _export(joint, team, f"{folder}/epoch-{epoch}")
        options = {"save_latest": False, "exclude_frozen_parameters": True}
        team.checkpoint(partial(engine.save_checkpoint, tag="last", client_state={"values": values}, **options))
    if team.rank == 0:
        storage.write_json(f"{folder}/values.json", values)
