"""The search stage: trials under successive halving, and then the winner's final training."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import ray

from pnn_dist import storage
from pnn_dist.bundle.format import dump_network, parse_network
from pnn_dist.data.problem import Problem
from pnn_dist.data.split import Part
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine.rewards import load_material
from pnn_dist.engine.tasks import call, gather, submit
from pnn_dist.policy import candidates, lesson
from pnn_dist.policy.choice import Prices
from pnn_dist.policy.course import Course
from pnn_dist.policy.lesson import Lesson
from pnn_dist.policy.material import Material
from pnn_dist.policy.network import Network
from pnn_dist.policy.plan import Plan
from pnn_dist.policy.results import Results, result_path
from pnn_dist.progress import Progress
from pnn_dist.run import Stage
from pnn_dist.spec import merged

EVIDENCE = 1.645  # standard errors: where effects do not vary, one fit in twenty would still ship a network


def train(taught: Lesson, plan: Plan) -> Any:
    from pnn_dist.policy import training

    return training.train(taught, plan, "cuda" if ray.get_gpu_ids() and training.torch.cuda.is_available() else "cpu")


def trial(config: dict[str, Any], folder: str, shared: list[Any]) -> float:
    material, taught = ray.get(shared)
    trained = train(taught, Plan.model_validate(config["plan"]))
    networks = [replace(trained.network, parameters=member[None]) for member in trained.network.parameters]
    values = material.validation_values(networks)
    best = values.index(max(values))
    storage.write(result_path(folder, config, "safetensors"), dump_network(networks[best]))
    found = {"values": values, "member": best, "best_steps": trained.steps.tolist()}
    storage.write_json(result_path(folder, config), config | found)
    return values[best]


def _choose(material: Material, taught: Lesson, winner: dict[str, Any], heterogeneity: float | None) -> dict[str, Any]:
    """The winner's one member, unless the best single option does as well or nothing shows that the effects vary."""
    problem, plan, member = material.problem, Plan.model_validate(winner["plan"]), winner["member"]
    ranks = lesson.single_option_ranks(material.rows, problem)
    [single], best = material.validation_values([Network.constant(taught.marking.ramps, ranks)]), max(winner["values"])
    steps = 3 * plan.steps if problem.spec.rewards.denoise else winner["best_steps"][member]  # only noise is overfitted
    unproven = (
        heterogeneity is not None and heterogeneity < EVIDENCE and lesson.is_free_choice(ranks, material.rows, problem)
    )
    return {
        "card": {"single": ranks.tolist()},
        "winner": "single_option" if unproven or single >= best > -math.inf else "network",
        "validation_values": {"network": best, "single_option": single},
        "plan": plan.model_copy(update={"members": [plan.members[member]], "steps": steps}),
        "unexplored": lesson.unexplored(material.rows, problem),
        "shadow_prices": dict(zip(problem.options.labels, taught.marking.prices.options)),
    }


def _ship(material: Material, network: Network, folder: str) -> Prices:
    storage.write(f"{folder}/network.safetensors", dump_network(network))
    return material.prices(network)


def search(folder: str, rewards: Stage, problem: Problem, encoding: Encoding, progress: Progress) -> dict[str, Any]:
    from pnn_dist.engine.halving import run_trials  # workers need not load Tune

    settings, results = problem.spec.search, Results(folder)
    material = load_material(rewards, problem, encoding)
    draft, final = (submit(Material.lesson, material, final=final) for final in (False, True))
    gather([submit(bool, draft), submit(bool, final)])  # limits that cannot be met stop the fit here
    run_trials(partial(trial, folder=folder, shared=[material, draft]), results, problem.spec, progress)
    results.write()

    found = call(_choose, material, final, results.winner(), rewards.result["heterogeneity"])
    plan = candidates.for_refit(found["plan"], settings.stack, problem.spec.seed)
    if found["winner"] == "single_option":
        network = submit(
            lambda taught: Network.constant(taught.marking.ramps, np.array(found["card"]["single"])), final
        )
    elif not settings.refit:
        network = parse_network(storage.read(result_path(folder, results.winner(), "safetensors")))
    elif problem.share(settings.rows, Part.TRAIN, Part.VALIDATION) >= 1:
        network = submit(lambda taught: train(taught, plan).network, final)
    else:
        from pnn_dist.engine.train import train_on_all_rows

        course = Course(rewards.shards, plan, call(lambda taught: taught.marking, final))
        network, found["all_rows"] = train_on_all_rows(f"{folder}/train", course, progress), True
    return merged(found, {"card": {"prices": call(_ship, material, network, folder)}})
