"""The paper's protocol: several splits, several models on each, and every method on the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pnn_dist import pipeline
from pnn_dist.bundle import Bundle
from pnn_dist.data.problem import Cases
from pnn_dist.data.split import Part
from pnn_dist.engine.distil import mirrored_tree, policy_tree
from pnn_dist.engine.read import Source
from pnn_dist.engine.rewards import fit_models, load_material
from pnn_dist.engine.search import train
from pnn_dist.engine.tasks import call, gather, submit
from pnn_dist.evaluate import baselines, realism
from pnn_dist.policy.candidates import for_refit
from pnn_dist.policy.choice import picked
from pnn_dist.policy.material import Material
from pnn_dist.policy.plan import Plan
from pnn_dist.rewards.nuisance import CrossFit, doubly_robust, raw_rewards
from pnn_dist.run import Run
from pnn_dist.spec import Spec, make_spec, merged

TABULAR, MULTIMODAL = "tabular", "multimodal"


def _network(material: Material, bundle: Bundle, found: dict[str, Any], seed: int) -> Bundle:
    """The search's winning settings, trained again from another seed."""
    spec = material.problem.spec
    plan = for_refit(Plan.model_validate(found["plan"]), spec.search.stack if spec.search.refit else 1, seed)
    network = train(material.lesson(final=spec.search.refit), plan).network
    return replace(bundle, network=network).with_card({"prices": material.prices(network)})


def _model(
    material: Material, everyone: Cases, bundle: Bundle, found: dict[str, Any], methods: Sequence[str], seed: int
) -> dict[str, np.ndarray]:
    """Each method's prescriptions for every row. The trees keep to the mask leaf by leaf, and the rest row by row."""
    problem = material.problem.model_copy(update={"spec": material.problem.spec.model_copy(update={"seed": seed})})
    material, rows = replace(material, problem=problem), (everyone.codes, everyone.eligible)
    if found["winner"] == "network":
        bundle = _network(material, bundle, found, seed)
    allowed = np.isfinite(bundle.scores(*rows, "single"))

    def masked(method: Any) -> np.ndarray:
        return np.where(allowed, method(material.rows, everyone, problem, material.encoding, seed), -np.inf)

    scores = {
        "regress_and_compare": lambda: masked(baselines.regress_and_compare),
        "causal_forest": lambda: masked(baselines.causal_forest),
        "policy_tree": lambda: policy_tree(material).scores(*rows),
        "network": lambda: bundle.scores(*rows),
        "mirrored_tree": lambda: mirrored_tree(material, bundle, found).scores(*rows),
    }
    return {method: scores[method]().argmax(1).astype(np.uint8) for method in methods}


@dataclass(frozen=True)
class Judge:
    """The test rows of one split, with the rewards that one set of features gives them."""

    test: np.ndarray
    cases: Cases
    raw: np.ndarray
    logged: np.ndarray
    doubly_robust: np.ndarray

    @classmethod
    def of(cls, everyone: Cases, cross_fit: CrossFit, models: Any) -> "Judge":
        cases, problem = everyone[everyone.testing()], cross_fit.problem
        estimates = cross_fit.estimate(models, cases)
        raw = raw_rewards(estimates, cases, problem)
        logged = (
            problem.options.utility(estimates.fitted, cases.treatment)
            if problem.options.doses
            else picked(raw, cases.option)
        )
        return cls(everyone.testing(), cases, raw, logged, doubly_robust(estimates, cases, problem))

    def __call__(self, option: np.ndarray) -> dict[str, float]:
        cases, option = self.cases, option[self.test]
        gain = np.average(picked(self.doubly_robust, option) - cases.utility, weights=cases.weight)
        return {"improvement": realism.improvement(option, self.raw, self.logged, cases.weight), "gain": gain}


def _variants(settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    spec = make_spec(settings)
    if not (unstructured := [*spec.text, *spec.image]):
        return {TABULAR: settings}
    features = [name for name in spec.feature if name not in unstructured]
    return {
        TABULAR: settings | {"text": [], "image": [], "feature": features, "ignore": [*spec.ignore, *unstructured]},
        MULTIMODAL: settings,
    }


def _split(run: Run, source: Source, spec: Spec) -> tuple[Any, Any, list[Any]]:
    """References to every row, to its judge and to each model's prescriptions. The models run on in the background."""
    prepared, protocol = pipeline.prepare(run, source, spec), spec.experiment
    bundle = pipeline.learn(run, prepared)
    cross_fit = CrossFit(prepared.problem, prepared.encoding, Part.TEST)
    everyone = submit(Cases.load, prepared.cases.shards)
    judge = submit(Judge.of, everyone, cross_fit, fit_models(cross_fit, cross_fit.jobs(), prepared.cases.shards))
    material = load_material(run.stages["rewards"], prepared.problem, prepared.encoding)
    found = run.stages["search"].result
    models = [
        submit(_model, material, everyone, bundle, found, protocol.methods, 1000 * spec.seed + at)
        for at in range(protocol.models)
    ]
    return (everyone, prepared.problem.options), judge, models


def run_experiment(run: Run, data: Any, settings: dict[str, Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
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
        chosen = {key: gather(models) for key, (_, _, models) in splits.items()}
        judges = dict(zip(splits, gather([judge for _, judge, _ in splits.values()])))
    everyone, options = splits[TABULAR, 0][0]
    treatment = call(lambda cases: cases.treatment, everyone)
    gains = pd.DataFrame(
        {"features": name, "test_rewards": rewards, "method": method, "split": split, "model": at}
        | judges[rewards, split](option)
        for (name, split), models in chosen.items()
        for at, model in enumerate(models)
        for method, option in model.items()
        for rewards in variants
    )
    habits = []
    for name in variants:
        for method in protocol.methods:
            every = np.array([model[method] for split in range(protocol.splits) for model in chosen[name, split]])
            habits.append(
                {
                    "features": name,
                    "method": method,
                    "mean_absolute_difference": realism.mean_absolute_difference(every, treatment, options),
                    "options_used": realism.options_used(every, options),
                    "instability": realism.instability(every, options),
                }
            )
    return gains, pd.DataFrame(habits)
