"""The stages that fine-tune the text encoder, and then refit the mask to the features that it gives."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pnn_dist import storage
from pnn_dist.bundle import Bundle
from pnn_dist.bundle.format import dump_encoding, dump_network, parse_encoding, parse_network
from pnn_dist.data.cases import Cases
from pnn_dist.data.columns import ROW
from pnn_dist.data.problem import Problem
from pnn_dist.data.split import Part, RowSample
from pnn_dist.display.progress import Progress
from pnn_dist.embed.models import Pinned
from pnn_dist.engine import cluster
from pnn_dist.engine.rewards import cross_fit_for, fit_support, load_policy_data, policy_sample
from pnn_dist.engine.tasks import beside, call, over_shards, resolved, submit
from pnn_dist.errors import InputError
from pnn_dist.policy.choice import Prices
from pnn_dist.policy.data import PolicyData
from pnn_dist.policy.training_set import TargetTransform, TrainingSet
from pnn_dist.rewards.support import Support
from pnn_dist.rewards.table import RewardTable
from pnn_dist.spec import Settings
from pnn_dist.storage.run import Stage

if TYPE_CHECKING:  # they load torch, which the driver does not need
    from pnn_dist.policy.distributed import DistributedContext
    from pnn_dist.policy.joint import JointModel


class FineTuneResult(Settings):
    validation_values: list[float]
    """Of the frozen model, and then of each epoch."""
    epoch: int
    """The best one, or 0 for the frozen model."""
    samples: list[RowSample]


def _examples(
    data: PolicyData, shards: Sequence[str], columns: list[str], objective: str
) -> tuple[RewardTable, dict[str, np.ndarray], TargetTransform]:
    """The search's sample, with its texts."""
    wanted, tables = pa.array(data.rows.row), (storage.read_table(shard, [ROW, *columns]) for shard in shards)
    texts = pa.concat_tables(table.filter(pc.is_in(table[ROW], wanted)) for table in tables)
    transform = TrainingSet.of(data, objective, final=True).transform
    return data.rows, {name: texts[name].to_numpy() for name in columns}, transform


def _export(joint: "JointModel", folder: str) -> None:
    encoding, network = joint.tuned()
    with tempfile.TemporaryDirectory() as local:
        joint.save_encoder(local)
        storage.copy_folder(local, f"{folder}/encoder")
        storage.write(f"{folder}/encoding.safetensors", dump_encoding(encoding))
        storage.write(f"{folder}/network.safetensors", dump_network(network))
        storage.write_json(f"{folder}/revision.json", Pinned.of("text", local).revision)


def finetune(
    folder: str, read: Stage[object], rewards: Stage[object], problem: Problem, bundle: Bundle, progress: Progress
) -> FineTuneResult:
    from pnn_dist.engine.train import run_workers

    spec = problem.spec
    if not (columns := [name for name in spec.text if name in bundle.encoding.projections]):
        raise InputError("No text varies between the training rows, so there is nothing to fine-tune on.")
    data = load_policy_data(rewards, problem, bundle.encoding)
    examples = submit(_examples, data, read.shards, columns, spec.search.objective)

    def loop(distributed: "DistributedContext") -> None:
        from pnn_dist.policy.finetune import fine_tune

        def export(joint: "JointModel", epoch: int) -> None:
            if distributed.rank == 0:
                _export(joint, f"{folder}/epoch-{epoch}")

        (rows, texts, transform), encoder = resolved(examples), bundle.encoders[columns[0]]
        values = fine_tune(
            rows, texts, transform, encoder, bundle.network, spec.finetune, spec.seed, distributed, export
        )
        if distributed.rank == 0:
            storage.write_json(f"{folder}/values.json", values)

    call(bool, examples)  # before the workers take every CPU
    run_workers(loop, folder, lambda: cluster.workers(spec.training, progress))
    values, sample = storage.read_json(f"{folder}/values.json"), policy_sample(problem, "The fine-tuning")
    return FineTuneResult(validation_values=values, epoch=int(np.argmax(values)), samples=[sample])


def with_tuned_parts(bundle: Bundle, tuned: Stage[FineTuneResult]) -> Bundle:
    best = Stage(tuned.path(f"epoch-{tuned.result.epoch}"), tuned.key, None)
    moved = {"name": best.path("encoder"), "revision": json.loads(best.read("revision.json")), "in_folder": True}
    encoders = {
        name: old.model_copy(update=moved) if old.kind == "text" else old for name, old in bundle.encoders.items()
    }
    encoding = parse_encoding(best.read("encoding.safetensors"))
    network = parse_network(best.read("network.safetensors"))
    return replace(bundle, encoding=encoding, network=network).with_card(encoders=encoders)


def _remasked(shard: str, cases: str, folder: str, bundle: Bundle, support: Support) -> None:
    rows, codes = RewardTable.load([shard]), Cases.load([beside(shard, cases)], Cases.learning).codes
    propensity = support.predict(bundle.encoding.inputs(codes))
    allowed = support.allowed(propensity, rows.eligible, bundle.card.spec.rewards.support)
    storage.write_table(
        beside(shard, folder), replace(rows, codes=codes, support=propensity, allowed=allowed).to_arrow()
    )


def remask(folder: str, cases: Stage[None], rewards: Stage[object], problem: Problem, bundle: Bundle) -> Prices:
    """Write the reward table with the new features and their mask, and return the prices under them."""
    support = fit_support(folder, cases.shards, cross_fit_for(problem, bundle.encoding, Part.TRAIN))
    list(over_shards(_remasked, rewards.shards, cases.folder, folder, bundle, support))
    return call(PolicyData.prices, load_policy_data(Stage(folder, "", None), problem, bundle.encoding), bundle.network)
