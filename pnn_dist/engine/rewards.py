"""The rewards stage: reward models side by side as tasks or one by one across workers, and then the table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.bundle.format import dump_support
from pnn_dist.data.problem import Cases, Problem
from pnn_dist.data.split import Part
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine import session
from pnn_dist.engine.tasks import call, gather, map_shards, sample, submit
from pnn_dist.policy.material import Material
from pnn_dist.rewards import denoise
from pnn_dist.rewards.bart import BartRewards, Posterior, check_binary
from pnn_dist.rewards.denoise import Evidence
from pnn_dist.rewards.labeller import Labeller
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.nuisance import SUPPORT, CrossFit, Job
from pnn_dist.rewards.support import ROWS, Support
from pnn_dist.rewards.table import Rewarded
from pnn_dist.rewards.tails import Tail, fit_tails
from pnn_dist.run import Stage
from pnn_dist.sections import Rewards

MIXED = "mixed.parquet"


def across_workers(cross_fit: CrossFit) -> bool:
    """XGBoost's workers listen on every interface, so an embedded Ray uses them only when told to."""
    settings = cross_fit.problem.spec.rewards
    large = cross_fit.problem.counts[cross_fit.part] > settings.task_rows
    return settings.placement == "xgboost_ray" or (settings.placement == "auto" and large and not session.is_embedded())


def _part(cross_fit: CrossFit, shards: Sequence[str], most: int) -> Any:
    part = cross_fit.part
    return sample(Cases, shards, where=lambda cases: cases.part == part, share=cross_fit.problem.share(most, part))


def learning_sample(shards: Sequence[str], problem: Problem, most: int) -> Any:
    return sample(Cases, shards, where=Cases.learning, share=problem.share(most, Part.TRAIN, Part.VALIDATION))


def load_material(rewards: Stage, problem: Problem, encoding: Encoding) -> Any:
    """A reference to the sample of this stage that networks and trees learn from."""
    rows = sample(Rewarded, rewards.shards, share=problem.share(problem.spec.search.rows, Part.TRAIN, Part.VALIDATION))
    mixed = [path] if storage.exists(path := rewards.path(MIXED)) else []
    return submit(lambda rows: Material(problem, encoding, rows, Rewarded.load(mixed) if mixed else rows[:0]), rows)


def fit_models(cross_fit: CrossFit, jobs: Sequence[Job], shards: Sequence[str]) -> dict[Job, Learner]:
    given = {job: model for job in jobs if (model := cross_fit.given(job))}
    jobs = [job for job in jobs if job not in given]
    if across_workers(cross_fit):
        from pnn_dist.engine import boosting

        cases = _part(cross_fit, shards, boosting.LINEAR_ROWS)
        return given | {job: boosting.fit(cross_fit, job, shards, cases) for job in jobs}
    cases = _part(cross_fit, shards, cross_fit.problem.spec.rewards.task_rows)
    return given | dict(zip(jobs, gather([submit(cross_fit.fit, job, cases) for job in jobs])))


def fit_support(folder: str, shards: Sequence[str], cross_fit: CrossFit, model: Learner) -> Support:
    def fit(cases: Cases) -> Support:
        return Support.fit(model, cases, cross_fit.encoding, len(cross_fit.problem.options))

    support = call(fit, _part(cross_fit, shards, ROWS))
    storage.write(f"{folder}/support.safetensors", dump_support(support))
    return support


def _evidence(cases: Cases, cross_fit: CrossFit, models: dict[Job, Learner]) -> Evidence:
    return Evidence.of(cases, cross_fit.estimate(models, cases), cross_fit.problem, cross_fit.encoding)


def _label(table: pa.Table, labeller: Labeller) -> pa.Table:
    cases = Cases.from_arrow(table)
    return labeller(cases[cases.learning()]).to_arrow() if cases.learning().any() else table[:0]


def _write_mixed(path: str, evidence: Evidence, labeller: Labeller) -> None:
    training = evidence.cases[evidence.cases.training()]
    storage.write_table(
        path, labeller(denoise.mixed(training, evidence.problem, labeller.cross_fit.encoding)).to_arrow()
    )


def _bart(evidence: Evidence, support: Learner, *, final: bool) -> BartRewards:
    rows = evidence.cases.training() | final
    return BartRewards(
        Posterior.of(evidence.cases[rows], evidence.inputs[rows], support, evidence.problem), evidence.problem
    )


def _denoisers(evidence: Any, settings: Rewards, support: Learner) -> Sequence[Any]:
    if settings.learner == "bart":
        return gather([submit(_bart, evidence, support, final=final) for final in (False, True)])
    folds = settings.folds
    chains = [
        submit(Evidence.terms, evidence, number, number if number < folds else None)
        for number in range(folds + settings.chains)
    ]
    return call(lambda evidence, *terms: denoise.blend(evidence, terms[:folds], terms[folds:]), evidence, *chains)


def _tails(shards: Sequence[str], cross_fit: CrossFit, models: dict[Job, Learner]) -> list[Tail]:
    """From every row that was clipped, as a sample would miss the few that matter."""

    def fit(clipped: Cases, some: Cases) -> list[Tail]:
        return fit_tails(
            clipped, cross_fit.estimate(models, clipped).inverse, some, cross_fit.problem, cross_fit.encoding
        )

    clipped = sample(Cases, shards, where=lambda cases: cases.excess != 0)
    return call(fit, clipped, learning_sample(shards, cross_fit.problem, ROWS))


def estimate_rewards(folder: str, shards: Sequence[str], problem: Problem, encoding: Encoding) -> dict[str, Any]:
    settings, cross_fit = problem.spec.rewards, CrossFit(problem, encoding, Part.TRAIN)
    if settings.learner == "bart":
        check_binary(problem)
    models = fit_models(cross_fit, [*cross_fit.jobs(), SUPPORT], shards)
    support = fit_support(folder, shards, cross_fit, models[SUPPORT])
    tails = _tails(shards, cross_fit, models) if problem.outcome.bounds else []
    labeller, mixing = Labeller(cross_fit, models, support, (), tails), []
    if settings.denoise:
        evidence = submit(_evidence, learning_sample(shards, problem, settings.denoise_rows), cross_fit, models)
        labeller = replace(labeller, denoisers=_denoisers(evidence, settings, models[SUPPORT]))
        mixing.append(submit(_write_mixed, f"{folder}/{MIXED}", evidence, labeller))
    map_shards(_label, shards, folder, labeller)
    gather(mixing)
    final = labeller.denoisers[-1] if settings.denoise else None
    is_tested = all(np.isinf(tail.threshold) for tail in tails)  # the test cannot see a tail that only a segment has
    return {
        "placement": "xgboost_ray" if across_workers(cross_fit) else "tasks",
        "heterogeneity": final.heterogeneity if isinstance(final, denoise.Denoiser) and is_tested else None,
    }
