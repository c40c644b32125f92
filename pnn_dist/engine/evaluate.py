"""The evaluate stage: test rows get reward models of their own, and the bundle's own prescriptions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from pnn_dist import storage
from pnn_dist.bundle import Bundle
from pnn_dist.data.cases import Cases
from pnn_dist.data.problem import Problem
from pnn_dist.data.split import Part, RowSample
from pnn_dist.engine.rewards import cross_fit_for, fit_models, nuisance_sample
from pnn_dist.engine.tasks import call, gather, over_shards, sample, submit
from pnn_dist.evaluate.diagnostics import DIAGNOSED_ROWS, diagnose
from pnn_dist.evaluate.metrics import Sums, added, measure, tally
from pnn_dist.evaluate.scorer import POLICIES, Scorer
from pnn_dist.evaluate.value import SAMPLE
from pnn_dist.evaluate.verdict import Metrics
from pnn_dist.rewards import logging_rule
from pnn_dist.rewards.nuisance import CrossFit
from pnn_dist.spec import Settings, merged

AGAINST = "against"  # a column beside the cases, with another bundle's prescriptions


class EvaluateResult(Settings):
    metrics: Metrics = {}
    """This stage's keys of `metrics.json`. Without test rows there are none."""
    samples: list[RowSample] = []


def _diagnose(cases: Cases, scorer: Scorer, folder: str) -> tuple[Scorer, Metrics]:
    """The scorer with what a sample settles for all the rows, and the diagnostics of that sample."""
    storage.write_table(f"{folder}/{SAMPLE}", (rows := scorer(cases)).to_arrow())
    return scorer.settled(rows), diagnose(rows, cases.codes, scorer.cross_fit.options, scorer.bundle.encoding)


def _tally(shard: str, scorer: Scorer) -> Sums | None:
    table = storage.read_table(shard)
    if not len(table := table.filter(table["part"].to_numpy() == Part.TEST)):
        return None
    others = [table[AGAINST].to_numpy()] if AGAINST in table.column_names else []
    rows, cross_fit = scorer(Cases.from_arrow(table), *others), scorer.cross_fit
    return tally(rows, [*POLICIES, AGAINST], cross_fit.options, cross_fit.row_count, scorer.random)


def _cross_fit(shards: Sequence[str], problem: Problem, bundle: Bundle) -> CrossFit:
    """Unless the propensities are known, the test rows' models build on a search for the rule behind the treatments."""
    cross_fit, options = cross_fit_for(problem, bundle.encoding, Part.TEST), problem.options
    if problem.spec.propensity is not None:
        return cross_fit
    cases = sample(Cases, shards, share=problem.share(logging_rule.sample_rows(options), *Part))
    halves = [submit(logging_rule.search, cases, options, bundle.encoding, half, problem.spec.seed) for half in (0, 1)]
    return replace(cross_fit, rule=logging_rule.LoggingRule(gather(halves)))


def evaluate(folder: str, shards: Sequence[str], problem: Problem, bundle: Bundle) -> EvaluateResult:
    if not problem.rows_in(Part.TEST):
        return EvaluateResult()
    cross_fit, diagnosed = (
        _cross_fit(shards, problem, bundle),
        problem.sample("The diagnostics", DIAGNOSED_ROWS, Part.TEST),
    )
    cases = sample(Cases, shards, where=Cases.testing, share=diagnosed.share)
    scorer = Scorer(cross_fit, fit_models(cross_fit, cross_fit.jobs(), shards), bundle)
    scorer, diagnostics = call(_diagnose, cases, scorer, folder)
    total = reduce(added, filter(None, over_shards(_tally, shards, scorer)))
    metrics = measure(total, problem.options, bundle.limits, problem.rate)
    metrics["diagnostics"]["deterministic"] |= scorer.deterministic
    return EvaluateResult(
        metrics=merged(metrics, {"diagnostics": diagnostics}),
        samples=[nuisance_sample(cross_fit, "The evaluation's outcome and propensity models"), diagnosed],
    )
