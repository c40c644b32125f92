"""Successive halving on Ray Tune.

Each Tune trial is one stack of networks at one rung. A wave of them starts only when the one before has
finished, so the outcome does not depend on the order in which they report.
"""

import contextlib
import io
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from ray import tune

from pnn_dist.display.progress import Progress
from pnn_dist.engine import cluster
from pnn_dist.policy import candidates
from pnn_dist.policy.candidates import Trial
from pnn_dist.policy.results import Results, result_path
from pnn_dist.spec import Search, Spec

TRIALS_FOR_AN_ACTOR = 6  # fewer take less time than its start
FAILURES = 3  # after which a trial is taken to fail by itself, and not through a lost worker


class Halving(tune.search.Searcher):
    """Suggests the trials that have no result yet."""

    def __init__(self, results: Results, spec: Spec, progress: Progress) -> None:
        super().__init__(metric="value", mode="max")
        self.results, self.settings, self.progress = results, spec.search, progress
        self.running: dict[str, Trial] = {}
        self.start = time.monotonic() - max((result.started for result in results.values()), default=0)
        self.suggestions = self._suggestions(spec.seed)

    def _in_time(self, number: int) -> bool:
        """A search that is resumed repeats what it had decided."""
        if self.settings.seconds is None or any(rung == 0 and done >= number for rung, done in self.results):
            return True
        return not any(rung for rung, _ in self.results) and time.monotonic() - self.start < self.settings.seconds / 2

    def _suggestions(self, seed: int) -> Iterator[Trial | None]:
        for wave in candidates.waves(self.settings, seed, self.results.value, self._in_time):
            for trial in wave:
                if (trial.rung, trial.number) not in self.results:
                    yield trial.model_copy(update={"started": time.monotonic() - self.start})
            while self.running:
                yield None

    def suggest(self, trial_id: str) -> Any:
        if not isinstance(trial := next(self.suggestions, self.FINISHED), Trial):
            return trial
        self.running[trial_id] = trial
        return trial.model_dump()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        trial = self.running.pop(trial_id)
        if result and result["problem"]:
            raise OSError(result["problem"])
        if error:
            raise ChildProcessError(f"Trial {trial.number} failed {FAILURES + 1} times. See ray.log in the run.")
        self.results.read(result_path(self.results.folder, trial))
        self.progress.note(f"trials finished: {len(self.results)}")

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher, though nothing here is ever restored from that."""
        return {}

    def save(self, checkpoint_path: str) -> None:
        """The trials' own files are the state."""


def _at_once(search: Search, gpus: int) -> int:
    """Trials that queue make an autoscaler add nodes, but they would escape a time budget."""
    cpus, trials = sum(cluster.node_cpus()), candidates.most_trials(search)
    room = min(cpus, gpus * int(1 / search.gpu_share) or cpus)
    worthwhile = math.ceil(trials / TRIALS_FOR_AN_ACTOR) if trials else room
    return min(worthwhile, room) if search.seconds else worthwhile


def run_trials(run_trial: Callable[[Trial], float], results: Results, spec: Spec, progress: Progress) -> None:
    def trainable(config: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"value": run_trial(Trial.model_validate(config)), "problem": ""}
        except OSError as error:
            return {"value": math.nan, "problem": str(error)}

    gpus = cluster.gpus(spec.training.gpu)
    halving = Halving(results, spec, progress)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        tuner = tune.Tuner(
            tune.with_resources(trainable, {"cpu": 1, "gpu": spec.search.gpu_share if gpus else 0}),
            tune_config=tune.TuneConfig(
                search_alg=halving, num_samples=-1, reuse_actors=True, max_concurrent_trials=_at_once(spec.search, gpus)
            ),
            run_config=tune.RunConfig(
                name="search", storage_path=scratch, verbose=0, failure_config=tune.FailureConfig(FAILURES)
            ),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
