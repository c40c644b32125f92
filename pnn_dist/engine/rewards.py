"""The rewards stage: reward models side by side as tasks or one by one across workers, and then the table."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pnn_dist import storage
from pnn_dist.bundle.format import dump_support
from pnn_dist.data.problem import Cases, Problem
from pnn_dist.data.split import Part
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine import session
from pnn_dist.engine.tasks import call, gather, map_shards, submit
from pnn_dist.rewards import denoise
from pnn_dist.rewards.bart import BartRewards, Posterior, check_binary
from pnn_dist.rewards.denoise import Evidence
from pnn_dist.rewards.labeller import Labeller
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.nuisance import SUPPORT, CrossFit, Job
from pnn_dist.rewards.support import ROWS, Support
from pnn_dist.sections import Rewards


def across_workers(cross_fit: CrossFit) -> bool:
    """XGBoost's workers listen on every interface, so an embedded Ray uses them only when told to."""
    settings = cross_fit.problem.spec.rewards
    large = cross_fit.problem.counts[cross_fit.part] > settings.task_rows
    return settings.placement == "xgboost_ray" or (settings.placement == "auto" and large and not session.is_embedded())


def fit_models(cross_fit: CrossFit, jobs: Sequence[Job], shards: Sequence[str]) -> dict[Job, Learner]:
    given = {job: model for job in jobs if (model := cross_fit.given(job))}
    jobs = [job for job in jobs if job not in given]
    if across_workers(cross_fit):
        from pnn_dist.engine import boosting

        return given | {job: boosting.fit(cross_fit, job, shards) for job in jobs}
    share = cross_fit.problem.share(cross_fit.problem.spec.rewards.task_rows, cross_fit.part)
    cases = submit(Cases.load, shards, lambda cases: cases.part == cross_fit.part, share)
    return given | dict(zip(jobs, gather([submit(cross_fit.fit, job, cases) for job in jobs])))


def fit_support(folder: str, shards: Sequence[str], cross_fit: CrossFit, model: Learner) -> Support:
    def fit() -> Support:
        cases = Cases.load(shards, Cases.training, cross_fit.problem.share(ROWS, Part.TRAIN))
        return Support.fit(model, cross_fit.encoding.inputs(cases.codes), cases.option, len(cross_fit.problem.options))

    storage.write(f"{folder}/support.safetensors", dump_support(support := call(fit)))
    return support


def _evidence(shards: Sequence[str], cross_fit: CrossFit, models: dict[Job, Learner]) -> Evidence:
    problem = cross_fit.problem
    cases = Cases.load(
        shards, Cases.learning, problem.share(problem.spec.rewards.denoise_rows, Part.TRAIN, Part.VALIDATION)
    )
    return Evidence.of(cases, cross_fit.estimate(models, cases), problem, cross_fit.encoding)


def _label(table: pa.Table, labeller: Labeller) -> pa.Table:
    cases = Cases.from_arrow(table)
    return labeller(cases[cases.learning()]).to_arrow() if cases.learning().any() else table[:0]


def _write_mixed(path: str, evidence: Evidence, labeller: Labeller) -> None:
    training = evidence.cases[evidence.cases.training()]
    storage.write_table(path, labeller(denoise.mixed(training, evidence.problem.spec.seed)).to_arrow())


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


def estimate_rewards(folder: str, shards: Sequence[str], problem: Problem, encoding: Encoding) -> dict[str, Any]:
    settings, cross_fit = problem.spec.rewards, CrossFit(problem, encoding, Part.TRAIN)
    if settings.learner == "bart":
        check_binary(problem)
    models = fit_models(cross_fit, [*cross_fit.jobs(), SUPPORT], shards)
    support = fit_support(folder, shards, cross_fit, models[SUPPORT])
    labeller, mixing = Labeller(cross_fit, models, support, ()), []
    if settings.denoise:
        evidence = submit(_evidence, shards, cross_fit, models)
        labeller = Labeller(cross_fit, models, support, _denoisers(evidence, settings, models[SUPPORT]))
        mixing.append(submit(_write_mixed, f"{folder}/mixed.parquet", evidence, labeller))
    map_shards(_label, shards, folder, labeller)
    gather(mixing)
    return {"placement": "xgboost_ray" if across_workers(cross_fit) else "tasks"}
