"""The BART stage of `pnn rules`: the posterior, the sweep of thresholds, and the chosen rule as a bundle."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.bundle import Bundle, Card
from pnn_dist.bundle.format import dump_network
from pnn_dist.data.problem import Cases, Problem
from pnn_dist.data.split import Part
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine.rewards import fit_models, fit_support, learning_sample
from pnn_dist.engine.tasks import call, gather, submit
from pnn_dist.errors import InputError, listing
from pnn_dist.evaluate.importance import importance
from pnn_dist.policy.network import Network, Ramps
from pnn_dist.rewards.bart import Posterior, check_binary
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.nuisance import SUPPORT, CrossFit
from pnn_dist.rules.decision import check_correlation, expected_losses, threshold_loss
from pnn_dist.rules.sweep import Simplified, Study
from pnn_dist.rules.text import Wording
from pnn_dist.sections import Control
from pnn_dist.spec import Spec, fold

PAIRS = (["0", "1"], ["false", "true"], ["no", "yes"], ["control", "treated"], ["control", "treatment"])


def treated_option(problem: Problem) -> int:
    options, named = problem.options, problem.spec.rules.treated
    if named is None and list(map(fold, options.labels)) not in PAIRS:
        raise InputError(f"Say which of {listing(options.labels)} is the treatment, with --treated.")
    return 1 if named is None else int(options.matching(named).argmax())


def priced(problem: Problem) -> Spec:
    """The spec under which the held-out gain is the fall in loss. Under a loss table, it is the outcome's."""
    check_binary(problem)
    spec, treated = problem.spec, problem.options.labels[treated_option(problem)]
    if spec.cost or spec.multiplier or spec.control != Control(eligible=spec.control.eligible):
        raise InputError("BART rules take a threshold or a loss table in the place of costs, multipliers and limits.")
    return (
        spec
        if spec.rules.loss or not spec.rules.threshold
        else spec.model_copy(update={"cost": {treated: spec.rules.threshold * problem.outcome.unit}})
    )


def _study(cases: Cases, problem: Problem, encoding: Encoding, support: Learner) -> Study:
    inputs = encoding.inputs(cases.codes)
    treated = treated_option(problem)
    higher = problem.spec.maximize
    draws = Posterior.of(cases, inputs, support, problem).draws(inputs)[[1 - treated, treated]]
    draws = draws if higher else 1 - draws
    label = problem.outcome.scaled(cases.outcome).round()
    check_correlation(problem.spec.rules.correlation, *draws.mean(2))
    return Study(
        cases.codes,
        encoding.categorical,
        inputs,
        1.0 * (cases.option == treated),
        label if higher else 1 - label,
        draws,
        problem.spec.rules,
    )


def _as_bundle(rule: Simplified, study: Study, blank: Bundle, problem: Problem) -> Bundle:
    """The logistic rule is a network with no hidden layer."""
    treated = treated_option(problem)
    parameters = np.outer(np.r_[rule.logistic.weights, rule.logistic.intercept], np.eye(2)[treated])
    network = Network(
        Ramps.plain(study.inputs), (study.inputs.shape[1], 2), parameters.astype(np.float32).reshape(1, -1)
    )
    return replace(blank, network=network).with_card({"tree": rule.tree.rule(treated)})


def _sweep_rows(
    study: Study, threshold: float | None, loss: np.ndarray, blank: Bundle, problem: Problem
) -> list[dict[str, Any]]:
    rule = study.simplify(loss)
    words = {"tree": "; ".join(Wording(_as_bundle(rule, study, blank, problem)).rules())}
    rules = rule.treats | {"observed": study.treated == 1}
    return [
        {"threshold": threshold, "rule": name} | study.worth(treats, loss) | {"text": words.get(name, "")}
        for name, treats in rules.items()
    ]


def _chosen(
    study: Study, cases: Cases, loss: np.ndarray, blank: Bundle, problem: Problem, folder: str
) -> dict[str, Any]:
    rule, treated = study.simplify(loss), treated_option(problem)
    bundle = _as_bundle(rule, study, blank, problem)
    probabilities = study.probabilities.mean(3)
    losses = expected_losses(loss, probabilities)
    columns = {"row": cases.row, "good_if_untreated": study.draws[0].mean(1), "good_if_treated": study.draws[1].mean(1)}
    columns |= {f"theta{j}{k}": probabilities[j, k] for j in (1, 0) for k in (1, 0)}
    columns |= {
        "loss_if_untreated": losses[0],
        "loss_if_treated": losses[1],
        "p_treating_is_better": rule.chance,
        "treat": rule.treats["optimal"],
    }
    storage.write_table(f"{folder}/posterior.parquet", pa.table(columns))
    storage.write(f"{folder}/network.safetensors", dump_network(bundle.network))
    single = treated if losses[1].mean() < losses[0].mean() else 1 - treated
    return {
        "card": bundle.card.model_dump(include={"tree", "using"}) | {"single": np.eye(2)[single].tolist()},
        "importance": importance(bundle, cases),
        "logistic": blank.encoding.in_units(rule.logistic.weights, rule.logistic.intercept),
    }


def bart_rules(folder: str, shards: Sequence[str], problem: Problem, encoding: Encoding, card: Card) -> dict[str, Any]:
    settings = problem.spec.rules
    cross_fit = CrossFit(problem, encoding, Part.TRAIN)
    support = fit_support(folder, shards, cross_fit, fit_models(cross_fit, [SUPPORT], shards)[SUPPORT])
    blank = Bundle(card, encoding, support, Network.constant(Ramps.plain(np.zeros((1, 1))), np.zeros(2)))
    cases = learning_sample(shards, problem, problem.spec.bart.rows)
    study = submit(_study, cases, problem, encoding, support.model)
    losses: dict[float | None, np.ndarray] = {
        each: threshold_loss(each) for each in sorted({*settings.thresholds, settings.threshold})
    }
    chosen = None if settings.loss else settings.threshold
    losses |= {None: np.array(settings.loss)} if settings.loss else {}
    sweep = [submit(_sweep_rows, study, threshold, loss, blank, problem) for threshold, loss in losses.items()]
    result = call(_chosen, study, cases, losses[chosen], blank, problem, folder)
    treated = problem.options.labels[treated_option(problem)]
    return result | {"treated": treated, "threshold": chosen, "sweep": [row for rows in gather(sweep) for row in rows]}
