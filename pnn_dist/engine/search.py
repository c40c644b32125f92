"""The search stage: trials under successive halving, and then the winner's final training."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import ray

from pnn_dist import storage
from pnn_dist.bundle.format import dump_network, parse_network
from pnn_dist.data.problem import Problem
from pnn_dist.data.split import LEARNING, RowSample
from pnn_dist.display.progress import Progress
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine.rewards import RewardsResult, load_policy_data, policy_sample
from pnn_dist.engine.tasks import Ref, call, gather, resolved, submit
from pnn_dist.policy import candidates
from pnn_dist.policy.candidates import Trial
from pnn_dist.policy.choice import Prices
from pnn_dist.policy.data import PolicyData
from pnn_dist.policy.network import Network
from pnn_dist.policy.plan import Plan
from pnn_dist.policy.results import Results, TrialResult, result_path
from pnn_dist.policy.sampler import ShardSampler
from pnn_dist.policy.selection import Selection, Unexplored, select, unexplored
from pnn_dist.policy.training_set import TargetTransform, TrainingSet
from pnn_dist.storage.run import Stage

if TYPE_CHECKING:  # it loads torch, which the driver does not need
    from pnn_dist.policy.training import Trained


class SearchResult(Selection):
    prices: Prices
    """In the units of the network's logits."""
    shadow_prices: dict[str, float]
    """By option, in units of utility."""
    unexplored: dict[str, Unexplored]
    all_rows: bool
    """Whether the winner trained on all rows under Ray Train, as they outnumber the search's sample."""
    samples: list[RowSample]


def train(training_set: TrainingSet, plan: Plan) -> "Trained":
    from pnn_dist.policy import training

    has_gpu = ray.get_gpu_ids() and training.torch.cuda.is_available()
    return training.train(training_set, plan, "cuda" if has_gpu else "cpu")


def run_trial(trial: Trial, folder: str, data: Ref[PolicyData], training_set: Ref[TrainingSet]) -> float:
    """Train one stack, save its best network and its result, and return that network's validation value."""
    trained = train(resolved(training_set), trial.plan)
    networks = [replace(trained.network, parameters=member[None]) for member in trained.network.parameters]
    values = list(map(resolved(data).validation_value, networks))
    result = TrialResult(**dict(trial), values=values, best_steps=trained.steps.tolist())
    storage.write(result_path(folder, trial, "safetensors"), dump_network(networks[result.member]))
    storage.write(result_path(folder, trial), result.model_dump_json())
    return result.value


def _save(data: PolicyData, network: Network, folder: str) -> Prices:
    storage.write(f"{folder}/network.safetensors", dump_network(network))
    return data.prices(network)


def search(
    folder: str, rewards: Stage[RewardsResult], problem: Problem, encoding: Encoding, progress: Progress
) -> SearchResult:
    from pnn_dist.engine.halving import run_trials  # workers need not load Tune

    spec, labels, results = problem.spec, problem.options.labels, Results(folder)
    data, sample = load_policy_data(rewards, problem, encoding), policy_sample(problem, "The trials of the search")
    draft, final = (submit(TrainingSet.of, data, spec.search.objective, final=final) for final in (False, True))
    gather([submit(bool, draft), submit(bool, final)])  # limits that cannot be met stop the fit here
    run_trials(partial(run_trial, folder=folder, data=data, training_set=draft), results, spec, progress)
    results.write()

    transform: TargetTransform = call(getattr, final, "transform")
    heterogeneity = None if spec.finetune.layers else rewards.result.heterogeneity  # fine-tuning needs a network
    chosen = call(select, data, transform.input_layer, results.winner(), heterogeneity)
    plan = candidates.for_refit(chosen.plan, spec.search.stack, spec.seed)
    all_rows = chosen.winner == "network" and spec.search.refit and sample.share < 1
    if chosen.winner == "single_option":
        network = Network.constant(transform.input_layer, np.array(chosen.single))
    elif not spec.search.refit:
        network = parse_network(storage.read(result_path(folder, results.winner(), "safetensors")))
    elif all_rows:
        from pnn_dist.engine.train import train_on_all_rows

        sampler = ShardSampler(rewards.shards, problem.rows_in(*LEARNING), plan, transform)
        network = train_on_all_rows(f"{folder}/train", sampler, spec.training, progress)
    else:
        network = call(lambda training_set: train(training_set, plan).network, final)
    return SearchResult(
        **dict(chosen),
        prices=call(_save, data, network, folder),
        shadow_prices=dict(zip(labels, transform.prices.options)),
        # A masked dose may lie far outside a case's range, as the price of wine does for gum, so doses get no guess.
        unexplored={} if problem.options.doses else call(lambda each: unexplored(each.rows, labels), data),
        all_rows=all_rows,
        samples=[sample],
    )
