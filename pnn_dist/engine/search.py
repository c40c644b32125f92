"""The search stage: successive halving on Ray Tune, and then the winner's final training.

Each Tune trial is one candidate at one rung, and leaves its result as a file. A rung starts only when the
one before has finished, so the outcome does not depend on timing, and a killed search goes on from its files.
"""

import contextlib
import io
import math
import tempfile
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import ray
from ray import tune

from pnn_dist import storage
from pnn_dist.bundle.format import dump_network, parse_network
from pnn_dist.data.problem import Problem
from pnn_dist.data.split import Part
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine import session
from pnn_dist.engine.tasks import call, gather, submit
from pnn_dist.policy import candidates, lesson
from pnn_dist.policy.lesson import Lesson
from pnn_dist.policy.limits import Limits, calibrate
from pnn_dist.policy.network import Network
from pnn_dist.policy.plan import Plan
from pnn_dist.progress import Progress
from pnn_dist.rewards.table import Rewarded
from pnn_dist.run import Stage


TRIALS_FOR_AN_ACTOR = 6  # fewer take less time than its start


@dataclass(frozen=True)
class Material:
    """The sample of the rewards table that networks and trees learn from."""

    problem: Problem
    encoding: Encoding
    rows: Rewarded
    mixed: Rewarded

    @classmethod
    def load(cls, rewards: Stage, problem: Problem, encoding: Encoding) -> "Material":
        rows = Rewarded.load(
            rewards.shards, share=problem.share(problem.spec.search.rows, Part.TRAIN, Part.VALIDATION)
        )
        mixed = Rewarded.load([rewards.path("mixed.parquet")]) if problem.spec.rewards.denoise else rows[:0]
        return cls(problem, encoding, rows, mixed)

    def lesson(self, *, final: bool) -> Lesson:
        return lesson.prepare(self.rows, self.mixed, self.problem, self.encoding, final=final)

    def validation_value(self, network: Network) -> float:
        held = self.rows[~self.rows.training()]
        return lesson.value(network.logits(self.encoding.inputs(held.codes)), held, self.problem)


def train(taught: Lesson, plan: Plan) -> Any:
    from pnn_dist.policy import training

    return training.train(
        taught, plan, "cuda" if ray.get_gpu_ids() and training.torch.cuda.is_available() else "cpu"
    )


def _result_path(folder: str, number: int, rung: int, suffix: str = "json") -> str:
    return f"{folder}/trials/{rung}-{number:05}.{suffix}"


def _trial(config: dict[str, Any], folder: str, shared: list[Any]) -> dict[str, float]:
    material, taught = ray.get(shared)
    plan, at = Plan.model_validate(config["plan"]), (folder, config["number"], config["rung"])
    trained = train(taught, plan)
    networks = [replace(trained.network, parameters=member[None]) for member in trained.network.parameters]
    values = [material.validation_value(network) for network in networks]
    best = values.index(max(values))
    storage.write(_result_path(*at, "safetensors"), dump_network(networks[best]))
    storage.write_json(
        _result_path(*at), config | {"values": values, "member": best, "best_steps": trained.steps.tolist()}
    )
    return {"value": values[best]}


class Halving(tune.search.Searcher):
    """Suggests the unfinished trials of a rung, and then waits for them all before picking the survivors."""

    def __init__(self, folder: str, problem: Problem, progress: Progress) -> None:
        super().__init__(metric="value", mode="max")
        self.folder, self.spec, self.progress = folder, problem.spec, progress
        self.results: dict[tuple[int, int], dict[str, Any]] = {}
        self.running: dict[str, int] = {}
        self._open(0, list(range(self.spec.search.trials)))

    def _open(self, rung: int, numbers: list[int]) -> None:
        self.rung, self.numbers = rung, numbers
        self.waiting = [number for number in numbers if not self._collect(number)]
        self._advance()

    def _collect(self, number: int) -> bool:
        if done := storage.exists(path := _result_path(self.folder, number, self.rung)):
            result = storage.read_json(path)
            self.results[self.rung, number] = result | {
                "values": [-float("inf") if v is None else v for v in result["values"]]
            }
            self.progress.note(f"{len(self.results)} trials")
        return done

    def _values(self) -> dict[int, float]:
        return {number: max(self.results[self.rung, number]["values"]) for number in self.numbers}

    def _advance(self) -> None:
        if not self.waiting and not self.running and self.rung + 1 < candidates.RUNGS:
            self._open(self.rung + 1, candidates.survivors(self._values()))

    def suggest(self, trial_id: str) -> Any:
        if not self.waiting:
            return self.FINISHED if self.rung + 1 == candidates.RUNGS else None
        number = self.running[trial_id] = self.waiting.pop(0)
        plan = candidates.at_rung(candidates.candidate(number, self.spec.search, self.spec.seed), self.rung)
        return {"number": number, "rung": self.rung, "plan": plan.model_dump()}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if not self._collect(number := self.running.pop(trial_id)):
            raise RuntimeError(f"Trial {number} failed three times. See ray.log in the run folder.")
        self._advance()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher, though nothing here is ever restored from that."""
        return vars(self) | {"progress": None}

    def save(self, checkpoint_path: str) -> None:
        """The trials' own files are the state."""

    def winner(self) -> dict[str, Any]:
        values = self._values()
        return self.results[self.rung, max(values, key=lambda number: values[number])]

    def table(self) -> pd.DataFrame:
        """One row for each network."""
        return pd.DataFrame(
            {"trial": number, "rung": rung}
            | {k: v for k, v in result["plan"].items() if k not in ("members", "soft", "seed")}
            | member
            | {"best_step": step, "value": value}
            for (rung, number), result in sorted(self.results.items())
            for member, step, value in zip(result["plan"]["members"], result["best_steps"], result["values"])
        )


def _run_trials(halving: Halving, shared: list[Any], gpu_share: float) -> None:
    folder, gpus = halving.folder, gpu_share if session.available("GPU") else 0
    actors = math.ceil(len(halving.waiting) / TRIALS_FOR_AN_ACTOR)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        tune.Tuner(
            tune.with_resources(lambda config: _trial(config, folder, shared), {"cpu": 1, "gpu": gpus}),
            tune_config=tune.TuneConfig(search_alg=halving, num_samples=-1, reuse_actors=True, max_concurrent_trials=actors),
            run_config=tune.RunConfig(
                name="search",
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=2),
            ),
        ).fit()


def _finish(material: Material, taught: Lesson, winner: dict[str, Any], folder: str) -> dict[str, Any]:
    """Ship the winner, or the best single option if that does as well, with the prices that meet the limits."""
    problem, rows, settings = material.problem, material.rows, material.problem.spec.search
    ranks = lesson.single_option_ranks(rows, problem)
    single = Network.constant(taught.ramps, ranks)
    values = {"network": max(winner["values"]), "single_option": material.validation_value(single)}
    plan, member = Plan.model_validate(winner["plan"]), winner["member"]
    steps = (
        3 * plan.steps if problem.spec.rewards.denoise else winner["best_steps"][member]
    )  # only noise is overfitted
    plan = plan.model_copy(update={"members": [plan.members[member]], "steps": steps})
    if values["single_option"] >= values["network"] > -float("inf"):
        network = single
    elif settings.refit:
        network = train(taught, candidates.for_refit(plan, settings.stack, problem.spec.seed)).network
    else:
        network = parse_network(
            storage.read(_result_path(folder, winner["number"], winner["rung"], "safetensors"))
        )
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


def search(
    folder: str, rewards: Stage, problem: Problem, encoding: Encoding, progress: Progress
) -> dict[str, Any]:
    material = submit(Material.load, rewards, problem, encoding)
    draft, final = (submit(Material.lesson, material, final=final) for final in (False, True))
    gather([submit(bool, draft), submit(bool, final)])  # limits that cannot be met stop the fit here
    halving = Halving(folder, problem, progress)
    if halving.waiting:
        _run_trials(halving, [material, draft], problem.spec.search.gpu_share)
    storage.write(f"{folder}/trials.csv", halving.table().to_csv(index=False))
    return call(_finish, material, final, halving.winner(), folder)
