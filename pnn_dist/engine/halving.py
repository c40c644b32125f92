"""Successive halving on Ray Tune.

Each Tune trial is one candidate at one rung, and leaves its result as a file. A rung starts only when the
one before has finished, so the outcome does not depend on timing, and a killed search goes on from its files.
"""

import contextlib
import io
import math
import tempfile
from typing import Any

import pandas as pd
from ray import tune

from pnn_dist import storage
from pnn_dist.data.problem import Problem
from pnn_dist.engine import session
from pnn_dist.engine.search import result_path, trial
from pnn_dist.policy import candidates
from pnn_dist.progress import Progress

TRIALS_FOR_AN_ACTOR = 6  # fewer take less time than its start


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
        if done := storage.exists(path := result_path(self.folder, number, self.rung)):
            result = storage.read_json(path)
            self.results[self.rung, number] = result | {
                "values": [-float("inf") if v is None else v for v in result["values"]]
            }
            self.progress.note(f"trials finished: {len(self.results)}")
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


def run_trials(halving: Halving, shared: list[Any], gpu_share: float) -> None:
    folder, gpus = halving.folder, gpu_share if session.available("GPU") else 0
    actors = math.ceil(len(halving.waiting) / TRIALS_FOR_AN_ACTOR)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        tune.Tuner(
            tune.with_resources(lambda config: trial(config, folder, shared), {"cpu": 1, "gpu": gpus}),
            tune_config=tune.TuneConfig(
                search_alg=halving, num_samples=-1, reuse_actors=True, max_concurrent_trials=actors
            ),
            run_config=tune.RunConfig(
                name="search", storage_path=scratch, verbose=0, failure_config=tune.FailureConfig(max_failures=2)
            ),
        ).fit()
