"""The rewards stage: reward models side by side as tasks or one by one across workers, and then the table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.bundle.format import dump_support
from pnn_dist.data.cases import Cases
from pnn_dist.data.problem import Problem
from pnn_dist.data.split import LEARNING, Part, RowSample
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine import session
from pnn_dist.engine.tasks import Ref, call, gather, map_shards, sample, submit
from pnn_dist.policy.data import PolicyData
from pnn_dist.policy.limits import Limits
from pnn_dist.rewards import support as support_model
from pnn_dist.rewards.estimator import RewardEstimator
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.mixing import mixed
from pnn_dist.rewards.models.bart import BartModel, check_binary
from pnn_dist.rewards.models.base import Predictor, RewardData
from pnn_dist.rewards.models.stack import StackedRewards, stack
from pnn_dist.rewards.models.terms import TermModel
from pnn_dist.rewards.nuisance import SUPPORT, CrossFit, Job, clip_levels
from pnn_dist.rewards.support import Support
from pnn_dist.rewards.table import RewardTable
from pnn_dist.rewards.tails import Tail, fit_tails
from pnn_dist.spec import Settings, Spec
from pnn_dist.storage.run import Stage

MIXED = "mixed.parquet"


class RewardsResult(Settings):
    placement: Literal["tasks", "xgboost_ray"]
    heterogeneity: float | None
    """In standard errors, the evidence that the effects differ between cases, if it was tested."""
    weights: dict[str, float]
    """Of each reward model in the final stack."""
    samples: list[RowSample]


def cross_fit_for(problem: Problem, encoding: Encoding, part: Part) -> CrossFit:
    return CrossFit(
        options=problem.options,
        outcome=problem.outcome,
        encoding=encoding,
        settings=problem.spec.rewards,
        seed=problem.spec.seed,
        part=part,
        row_count=problem.rows_in(part),
        floors=clip_levels(np.array(problem.shares)),
        dose_kernels=np.array(problem.dose_kernels[part]),
        constant_propensities=problem.constant_propensities,
    )


def across_workers(cross_fit: CrossFit) -> bool:
    """XGBoost's workers listen on every interface, so an embedded Ray uses them only when told to."""
    settings = cross_fit.settings
    large = cross_fit.row_count > settings.task_rows
    return settings.placement == "xgboost_ray" or (settings.placement == "auto" and large and not session.is_embedded())


def nuisance_sample(cross_fit: CrossFit, purpose: str) -> RowSample:
    most = cross_fit.row_count if across_workers(cross_fit) else cross_fit.settings.task_rows
    return RowSample(purpose=purpose, most=most, of=cross_fit.row_count)


def _part(cross_fit: CrossFit, shards: Sequence[str], most: int) -> Ref[Cases]:
    part = cross_fit.part
    return sample(Cases, shards, where=lambda cases: cases.part == part, share=most / max(1, cross_fit.row_count))


def learning_cases(shards: Sequence[str], share: float) -> Ref[Cases]:
    return sample(Cases, shards, where=Cases.learning, share=share)


def policy_sample(problem: Problem, purpose: str) -> RowSample:
    return problem.sample(purpose, problem.spec.search.rows, *LEARNING)


def load_policy_data(rewards: Stage[object], problem: Problem, encoding: Encoding) -> Ref[PolicyData]:
    """The sample of this stage's table that networks and trees learn from."""
    control, path = problem.spec.control, rewards.path(MIXED)

    def load(rows: RewardTable) -> PolicyData:
        synthetic = RewardTable.load([path]) if storage.exists(path) else rows[:0]
        limits = Limits.of(control, problem.options)
        return PolicyData(encoding, rows, synthetic, limits, control.change_penalty, bool(control.eligible))

    return submit(load, sample(RewardTable, rewards.shards, share=problem.share(problem.spec.search.rows, *LEARNING)))


def fit_models(cross_fit: CrossFit, jobs: Sequence[Job], shards: Sequence[str]) -> dict[Job, Learner]:
    given = {job: model for job in jobs if (model := cross_fit.given(job))}
    jobs = [job for job in jobs if job not in given]
    if across_workers(cross_fit):
        from pnn_dist.engine import boosting

        cases = _part(cross_fit, shards, boosting.LINEAR_ROWS)
        return given | {job: boosting.fit(cross_fit, job, shards, cases) for job in jobs}
    cases = _part(cross_fit, shards, cross_fit.settings.task_rows)
    return given | dict(zip(jobs, gather([submit(cross_fit.fit, job, cases) for job in jobs])))


def fit_support(folder: str, shards: Sequence[str], cross_fit: CrossFit, model: Learner | None = None) -> Support:
    """Fit and save the model behind the mask, around a propensity `model` if there is one already."""
    model = model or fit_models(cross_fit, [SUPPORT], shards)[SUPPORT]
    cases = _part(cross_fit, shards, support_model.ROWS)
    support = call(Support.fit, model, cases, cross_fit.encoding, len(cross_fit.options))
    storage.write(f"{folder}/support.safetensors", dump_support(support))
    return support


def reward_data(cases: Cases, cross_fit: CrossFit, models: dict[Job, Learner]) -> RewardData:
    inputs, estimates = cross_fit.encoding.inputs(cases.codes), cross_fit.estimate(models, cases)
    return RewardData(
        cases, inputs, estimates, cross_fit.options, cross_fit.outcome, cross_fit.fold_of(cases), cross_fit.settings
    )


def _denoisers(data: Ref[RewardData], spec: Spec, propensity: Learner) -> Sequence[Predictor]:
    """The draft, which never sees the validation rows, and the final one. Each chain of the term search is a task."""

    def fitting(model: BartModel | TermModel, rows: Callable[[RewardData], np.ndarray]) -> Ref[Predictor]:
        return submit(lambda each: model.fit(each, rows(each)), data)

    def outside(fold: int | None, each: RewardData) -> np.ndarray:
        return each.cases.training() & (each.fold != fold)

    def everything(each: RewardData) -> np.ndarray:
        return np.ones(len(each.cases), bool)

    if spec.rewards.learner == "bart":
        bart = BartModel(spec.bart, propensity, spec.seed)
        return gather([fitting(bart, partial(outside, None)), fitting(bart, everything)])
    folds = spec.rewards.folds
    rows: list[Callable[[RewardData], np.ndarray]] = [
        *(partial(outside, fold) for fold in range(folds)),
        *[everything] * spec.rewards.chains,
    ]
    chains = [fitting(TermModel(1000 * spec.seed + number), its) for number, its in enumerate(rows)]
    return call(lambda each, *terms: stack(each, terms[:folds], terms[folds:]), data, *chains)


def _tails(shards: Sequence[str], problem: Problem, cross_fit: CrossFit, models: dict[Job, Learner]) -> list[Tail]:
    """Fit the tails to every row that was clipped, as a sample would miss the few that matter."""

    def fit(clipped: Cases, some: Cases) -> list[Tail]:
        weights = cross_fit.estimate(models, clipped).inverse_propensity
        return fit_tails(clipped, weights, some, problem.rows_in(*LEARNING), problem.options, cross_fit.encoding)

    clipped = sample(Cases, shards, where=lambda cases: cases.excess != 0)
    return call(fit, clipped, learning_cases(shards, problem.share(support_model.ROWS, *LEARNING)))


def _write_mixed(path: str, data: RewardData, estimator: RewardEstimator, problem: Problem) -> None:
    """A mixed row keeps the columns that its eligibility depends on, so that its eligibility stays true."""
    kept = {problem.table.column(condition.column).name for condition in problem.spec.control.eligible}
    swappable = np.array([feature.column not in kept for feature in estimator.cross_fit.encoding.features])
    rows = mixed(data.cases[data.cases.training()], swappable, problem.spec.seed)
    storage.write_table(path, estimator(rows).to_arrow())


def _label(table: pa.Table, estimator: RewardEstimator) -> pa.Table:
    cases = Cases.from_arrow(table)
    return estimator(cases[cases.learning()]).to_arrow() if cases.learning().any() else table[:0]


def estimate_rewards(folder: str, shards: Sequence[str], problem: Problem, encoding: Encoding) -> RewardsResult:
    spec, cross_fit = problem.spec, cross_fit_for(problem, encoding, Part.TRAIN)
    if spec.rewards.learner == "bart":
        check_binary(problem.options, problem.outcome, weighted=bool(spec.weight))
    models = fit_models(cross_fit, [*cross_fit.jobs(), SUPPORT], shards)
    support = fit_support(folder, shards, cross_fit, models[SUPPORT])
    tails = _tails(shards, problem, cross_fit, models) if problem.outcome.bounds else []
    estimator = RewardEstimator(cross_fit, models, support, (), tails)
    samples, mixing, heterogeneity = [nuisance_sample(cross_fit, "The outcome and propensity models")], [], None
    weights: dict[str, float] = {}
    if spec.rewards.denoise:
        samples.append(problem.sample("The denoising models", spec.rewards.denoise_rows, *LEARNING))
        data = submit(reward_data, learning_cases(shards, samples[-1].share), cross_fit, models)
        estimator = replace(estimator, denoisers=_denoisers(data, spec, models[SUPPORT]))
        mixing.append(submit(_write_mixed, f"{folder}/{MIXED}", data, estimator, problem))
        if isinstance(final := estimator.denoisers[-1], StackedRewards):
            weights = final.named_weights
            # The test cannot see a tail that only one segment has.
            heterogeneity = final.heterogeneity if all(tail.is_for_all for tail in tails) else None
    map_shards(_label, shards, folder, estimator)
    gather(mixing)
    placement: Literal["tasks", "xgboost_ray"] = "xgboost_ray" if across_workers(cross_fit) else "tasks"
    return RewardsResult(placement=placement, heterogeneity=heterogeneity, weights=weights, samples=samples)
