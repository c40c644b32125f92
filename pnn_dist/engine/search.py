"""The search stage: trials under successive halving, and then the winner's final training."""

from dataclasses import replace
from typing import Any

import ray

from pnn_dist import storage
from pnn_dist.bundle.format import dump_network, parse_network
from pnn_dist.data.problem import Problem
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine.tasks import call, gather, submit
from pnn_dist.policy import candidates, lesson
from pnn_dist.policy.lesson import Lesson
from pnn_dist.policy.limits import Limits, calibrate
from pnn_dist.policy.material import Material
from pnn_dist.policy.network import Network
from pnn_dist.policy.plan import Plan
from pnn_dist.progress import Progress
from pnn_dist.run import Stage


def train(taught: Lesson, plan: Plan) -> Any:
    from pnn_dist.policy import training

    return training.train(taught, plan, "cuda" if ray.get_gpu_ids() and training.torch.cuda.is_available() else "cpu")


def result_path(folder: str, number: int, rung: int, suffix: str = "json") -> str:
    return f"{folder}/trials/{rung}-{number:05}.{suffix}"


def trial(config: dict[str, Any], folder: str, shared: list[Any]) -> dict[str, float]:
    material, taught = ray.get(shared)
    plan, at = Plan.model_validate(config["plan"]), (folder, config["number"], config["rung"])
    trained = train(taught, plan)
    networks = [replace(trained.network, parameters=member[None]) for member in trained.network.parameters]
    values = [material.validation_value(network) for network in networks]
    best = values.index(max(values))
    storage.write(result_path(*at, "safetensors"), dump_network(networks[best]))
    storage.write_json(
        result_path(*at), config | {"values": values, "member": best, "best_steps": trained.steps.tolist()}
    )
    return {"value": values[best]}


def _finish(material: Material, taught: Lesson, winner: dict[str, Any], folder: str) -> dict[str, Any]:
    """Ship the winner, or the best single option if that does as well, with the prices that meet the limits."""
    problem, rows, settings = material.problem, material.rows, material.problem.spec.search
    ranks = lesson.single_option_ranks(rows, problem)
    single = Network.constant(taught.ramps, ranks)
    values = {"network": max(winner["values"]), "single_option": material.validation_value(single)}
    plan, member = Plan.model_validate(winner["plan"]), winner["member"]
    steps = 3 * plan.steps if problem.spec.rewards.denoise else winner["best_steps"][member]  # only noise is overfitted
    plan = plan.model_copy(update={"members": [plan.members[member]], "steps": steps})
    if values["single_option"] >= values["network"] > -float("inf"):
        network = single
    elif settings.refit:
        network = train(taught, candidates.for_refit(plan, settings.stack, problem.spec.seed)).network
    else:
        network = parse_network(storage.read(result_path(folder, winner["number"], winner["rung"], "safetensors")))
    storage.write(f"{folder}/network.safetensors", dump_network(network))
    limits = Limits.of(problem.spec.control, problem.options)
    prices = calibrate(network.logits(material.encoding.inputs(rows.codes)), rows, limits)
    return {
        "card": {"single": ranks.tolist(), "prices": prices},
        "winner": "single_option" if network is single else "network",
        "validation_values": values,
        "plan": plan,
        "shadow_prices": dict(zip(problem.options.labels, taught.prices.options)),
    }


def search(folder: str, rewards: Stage, problem: Problem, encoding: Encoding, progress: Progress) -> dict[str, Any]:
    from pnn_dist.engine.halving import Halving, run_trials  # workers need not load Tune

    material = submit(Material.load, rewards, problem, encoding)
    draft, final = (submit(Material.lesson, material, final=final) for final in (False, True))
    gather([submit(bool, draft), submit(bool, final)])  # limits that cannot be met stop the fit here
    halving = Halving(folder, problem, progress)
    if halving.waiting:
        run_trials(halving, [material, draft], problem.spec.search.gpu_share)
    storage.write(f"{folder}/trials.csv", halving.table().to_csv(index=False))
    return call(_finish, material, final, halving.winner(), folder)
