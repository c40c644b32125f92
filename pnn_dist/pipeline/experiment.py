"""The paper's protocol: several splits, several models on each, and every method on the same rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pnn_dist.bundle import Bundle
from pnn_dist.data.cases import Cases
from pnn_dist.data.options import Options
from pnn_dist.data.problem import Problem
from pnn_dist.data.split import Part
from pnn_dist.engine.read import Source
from pnn_dist.engine.rewards import cross_fit_for, fit_models, load_policy_data
from pnn_dist.engine.search import SearchResult, train
from pnn_dist.engine.tasks import Ref, call, gather, submit
from pnn_dist.evaluate import baselines, realism
from pnn_dist.evaluate.realism import HeldOutRewards
from pnn_dist.pipeline.fit import learn, prepare
from pnn_dist.policy.candidates import for_refit
from pnn_dist.policy.data import PolicyData
from pnn_dist.policy.training_set import TrainingSet
from pnn_dist.rules.distil import Distiller
from pnn_dist.spec import Spec, make_spec, merged
from pnn_dist.storage.run import Run

TABULAR, MULTIMODAL = "tabular", "multimodal"


def _model(
    data: PolicyData, everyone: Cases, problem: Problem, bundle: Bundle, searched: SearchResult, seed: int
) -> dict[str, np.ndarray]:
    """Each method's prescriptions for every row. The trees keep to the mask leaf by leaf, and the rest row by row."""
    spec, rows = problem.spec, (everyone.codes, everyone.eligible)
    if searched.winner == "network":  # the winning settings are trained again from this seed
        plan = for_refit(searched.plan, spec.search.stack if spec.search.refit else 1, seed)
        network = train(TrainingSet.of(data, spec.search.objective, final=spec.search.refit), plan).network
        bundle = replace(bundle, network=network).with_card(prices=data.prices(network))
    allowed, distiller = np.isfinite(bundle.scores(*rows, "single")), Distiller(data, spec.tree, seed)
    prices = list(searched.shadow_prices.values())

    def masked(method: Callable[..., np.ndarray]) -> np.ndarray:
        scores = method(data.rows, everyone, problem.options, problem.outcome, data.encoding, seed)
        return np.where(allowed, scores, -np.inf)

    scores = {
        "regress_and_compare": lambda: masked(baselines.regress_and_compare),
        "causal_forest": lambda: masked(baselines.causal_forest),
        "policy_tree": lambda: distiller.policy_tree().scores(*rows),
        "network": lambda: bundle.scores(*rows),
        "mirrored_tree": lambda: distiller.mirrored_tree(bundle.scores, prices).scores(*rows),
    }
    return {method: scores[method]().argmax(1).astype(np.uint8) for method in spec.experiment.methods}


class Split(NamedTuple):
    """One split of the rows, whose models go on training in the background."""

    everyone: Ref[Cases]
    options: Options
    test_rewards: Ref[HeldOutRewards]
    models: list[Ref[dict[str, np.ndarray]]]


def _variants(settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    spec = make_spec(settings)
    if not (unstructured := [*spec.text, *spec.image]):
        return {TABULAR: settings}
    features = [name for name in spec.feature if name not in unstructured]
    return {
        TABULAR: settings | {"text": [], "image": [], "feature": features, "ignore": [*spec.ignore, *unstructured]},
        MULTIMODAL: settings,
    }


def _split(run: Run, source: Source, spec: Spec) -> Split:
    learnt = learn(run, prepared := prepare(run, source, spec))
    problem, shards = prepared.problem, prepared.cases.shards
    cross_fit, everyone = cross_fit_for(problem, prepared.encoding, Part.TEST), submit(Cases.load, shards)
    test_rewards = submit(HeldOutRewards.of, everyone, cross_fit, fit_models(cross_fit, cross_fit.jobs(), shards))
    data = load_policy_data(learnt.rewards, problem, prepared.encoding)
    models = [
        submit(_model, data, everyone, problem, learnt.bundle, learnt.search.result, 1000 * spec.seed + at)
        for at in range(spec.experiment.models)
    ]
    return Split(everyone, problem.options, test_rewards, models)


def run_experiment(run: Run, data: object, settings: dict[str, Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each model's improvement under each kind of test reward, and each method's realism and stability."""
    source = Source.of(data, run)
    spec = make_spec(settings)
    variants = _variants(settings)
    protocol = spec.experiment
    splits = {}
    for split in range(protocol.splits):
        for name, variant in variants.items():
            run.progress.console.print(f"Split {split + 1} of {protocol.splits}, {name} features")
            splits[name, split] = _split(run, source, make_spec(merged(variant, {"seed": spec.seed + split})))
    with run.progress.stage("models"):
        chosen = {key: gather(each.models) for key, each in splits.items()}
        held_out = dict(zip(splits, gather([each.test_rewards for each in splits.values()])))
    everyone, options, *_ = splits[TABULAR, 0]
    treatment = call(lambda cases: cases.treatment, everyone)
    gains = pd.DataFrame(
        {"features": name, "test_rewards": rewards, "method": method, "split": split, "model": at}
        | held_out[rewards, split](option)
        for (name, split), models in chosen.items()
        for at, model in enumerate(models)
        for method, option in model.items()
        for rewards in variants
    )
    measures = []
    for name in variants:
        for method in protocol.methods:
            every = np.array([model[method] for split in range(protocol.splits) for model in chosen[name, split]])
            measures.append(
                {
                    "features": name,
                    "method": method,
                    "mean_absolute_difference": realism.mean_absolute_difference(every, treatment, options),
                    "options_used": realism.options_used(every, options),
                    "instability": realism.instability(every, options),
                }
            )
    return gains, pd.DataFrame(measures)
