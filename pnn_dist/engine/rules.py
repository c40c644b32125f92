"""The BART stage of `pnn rules`: the posterior, the sweep of thresholds, and the chosen rule."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pnn_dist import storage
from pnn_dist.bundle import Bundle, Card
from pnn_dist.bundle.format import dump_network
from pnn_dist.data.cases import Cases
from pnn_dist.data.problem import Problem
from pnn_dist.data.split import LEARNING, Part, RowSample
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine.rewards import cross_fit_for, fit_support, learning_cases
from pnn_dist.engine.tasks import call, gather, submit
from pnn_dist.evaluate.importance import importance
from pnn_dist.policy.network import Network, PiecewiseLinearEncoding
from pnn_dist.rewards.models.bart import BartModel
from pnn_dist.rules import bart_policy
from pnn_dist.rules.sweep import RuleComparison
from pnn_dist.rules.tree import Tree
from pnn_dist.spec import Settings

SweepRow = dict[str, float | str | None]


class BartResult(Settings):
    tree: Tree
    single: list[float]
    """Scores that give everyone the better arm."""
    importance: dict[str, float]
    logistic: dict[str, float]
    """The logistic rule's coefficients, in the user's own units."""
    treated: str
    threshold: float | None
    sweep: list[SweepRow] = []
    samples: list[RowSample] = []


def bart_rules(folder: str, shards: Sequence[str], problem: Problem, encoding: Encoding, card: Card) -> BartResult:
    spec, options = problem.spec, problem.options
    support = fit_support(folder, shards, cross_fit_for(problem, encoding, Part.TRAIN))
    no_network = Network.constant(PiecewiseLinearEncoding.plain(np.zeros((1, 1))), np.zeros(2))
    blank, treated = Bundle(card, encoding, support, no_network), bart_policy.treated_option(options, spec.rules)
    losses, threshold = bart_policy.losses_to_sweep(spec.rules), None if spec.rules.loss else spec.rules.threshold

    def sweep_rows(comparison: RuleComparison, at: float | None) -> list[SweepRow]:
        rule = comparison.simplify(losses[at])
        words = {"tree": "; ".join(blank.with_card(tree=rule.tree.rule(treated)).formatter.rules())}
        return [
            {"threshold": at, "rule": name, **comparison.worth(treats, losses[at]), "text": words.get(name, "")}
            for name, treats in (rule.treats | {"observed": comparison.treated == 1}).items()
        ]

    def save_chosen(comparison: RuleComparison, cases: Cases) -> BartResult:
        rule = comparison.simplify(loss := losses[threshold])
        network, tree = bart_policy.as_network(rule.logistic, comparison.inputs, treated), rule.tree.rule(treated)
        storage.write(f"{folder}/network.safetensors", dump_network(network))
        storage.write_table(
            f"{folder}/posterior.parquet", bart_policy.posterior_table(comparison, rule, loss, cases.row)
        )
        return BartResult(
            tree=tree,
            single=np.eye(2)[treated if bart_policy.is_treating_all_better(comparison, loss) else 1 - treated].tolist(),
            importance=importance(replace(blank, network=network).with_card(tree=tree), cases),
            logistic=encoding.in_units(rule.logistic.weights, rule.logistic.intercept),
            treated=options.labels[treated],
            threshold=threshold,
        )

    sample, bart = problem.sample("BART", spec.bart.rows, *LEARNING), BartModel(spec.bart, support.model, spec.seed)
    cases = learning_cases(shards, sample.share)
    comparison = submit(bart_policy.compare_rules, cases, bart, options, problem.outcome, encoding, spec.rules)
    sweep = [submit(sweep_rows, comparison, at) for at in losses]
    chosen = call(save_chosen, comparison, cases)
    return chosen.model_copy(update={"sweep": [row for rows in gather(sweep) for row in rows], "samples": [sample]})
