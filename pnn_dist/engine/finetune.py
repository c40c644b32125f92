"""The stages that fine-tune the text encoder, and then refit the mask to the features that it gives."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pnn_dist import storage
from pnn_dist.bundle import Bundle
from pnn_dist.bundle.format import parse_encoding, parse_network
from pnn_dist.data.columns import ROW
from pnn_dist.data.problem import Cases, Problem
from pnn_dist.data.split import Part
from pnn_dist.engine import cluster
from pnn_dist.engine.rewards import fit_models, fit_support, load_material
from pnn_dist.engine.tasks import beside, call, over_shards, resolved, submit
from pnn_dist.errors import InputError
from pnn_dist.policy.material import Material
from pnn_dist.progress import Progress
from pnn_dist.rewards.nuisance import SUPPORT, CrossFit
from pnn_dist.rewards.support import Support
from pnn_dist.rewards.table import Rewarded
from pnn_dist.run import Stage


def _examples(material: Material, shards: Sequence[str], columns: list[str]) -> tuple[Any, ...]:
    """The search's sample, with its texts."""
    wanted, tables = pa.array(material.rows.row), (storage.read_table(shard, [ROW, *columns]) for shard in shards)
    texts = pa.concat_tables(table.filter(pc.is_in(table[ROW], wanted)) for table in tables)
    return material.rows, {name: texts[name].to_numpy() for name in columns}, material.lesson(final=True).marking


def finetune(
    folder: str, read: Stage, rewards: Stage, problem: Problem, bundle: Bundle, progress: Progress
) -> dict[str, Any]:
    from pnn_dist.engine.train import run_workers

    if not (columns := [name for name in problem.spec.text if name in bundle.encoding.projections]):
        raise InputError("No text varies between the training rows, so there is nothing to fine-tune on.")
    examples = submit(_examples, load_material(rewards, problem, bundle.encoding), read.shards, columns)

    def loop(team: Any) -> None:
        from pnn_dist.policy.finetune import fine_tune

        rows, texts, marking = resolved(examples)
        fine_tune(rows, texts, marking, bundle, folder, team)

    call(bool, examples)  # before the workers take every CPU
    run_workers(loop, folder, lambda: cluster.workers(problem.spec.training, progress))
    values = storage.read_json(f"{folder}/values.json")
    return {"validation_values": values, "epoch": int(np.argmax(values))}


def with_tuned_parts(bundle: Bundle, tuned: Stage) -> Bundle:
    best = Stage(tuned.path(f"epoch-{tuned.result['epoch']}"), tuned.key, {})
    moved = {"name": best.path("encoder"), "revision": json.loads(best.read("revision.json")), "in_folder": True}
    encoders = {
        name: old.model_copy(update=moved) if old.kind == "text" else old for name, old in bundle.encoders.items()
    }
    encoding, network = (
        parse_encoding(best.read("encoding.safetensors")),
        parse_network(best.read("network.safetensors")),
    )
    return replace(bundle, encoding=encoding, network=network).with_card({"encoders": encoders})


def _remasked(shard: str, cases: str, folder: str, bundle: Bundle, support: Support) -> None:
    rows, codes = Rewarded.load([shard]), Cases.load([beside(shard, cases)], Cases.learning).codes
    propensity = support.predict(bundle.encoding.inputs(codes))
    allowed = support.allowed(propensity, rows.eligible, bundle.card.spec.rewards.support)
    storage.write_table(
        beside(shard, folder), replace(rows, codes=codes, support=propensity, allowed=allowed).to_arrow()
    )


def remask(folder: str, cases: Stage, rewards: Stage, problem: Problem, bundle: Bundle) -> dict[str, Any]:
    """The rewards table with the new features and their mask, and the prices under them."""
    cross_fit = CrossFit(problem, bundle.encoding, Part.TRAIN)
    support = fit_support(folder, cases.shards, cross_fit, fit_models(cross_fit, [SUPPORT], cases.shards)[SUPPORT])
    list(over_shards(_remasked, rewards.shards, cases.folder, folder, bundle, support))
    material = load_material(Stage(folder, "", {}), problem, bundle.encoding)
    return {"card": {"prices": call(Material.prices, material, bundle.network)}}
