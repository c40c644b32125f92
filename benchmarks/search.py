"""The search stage beside a plain Tune search of the same space, and a long search that is killed and resumed.

python -m benchmarks.search plain [--networks 192] [--stacks 4 16]
python -m benchmarks.search resume [--trials 500]
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import ray
from ray import tune

from benchmarks.process import pnn, timed
from benchmarks.regret.problems import PROBLEMS
from pnn_dist import storage
from pnn_dist.api.running import running
from pnn_dist.bundle.format import parse_network
from pnn_dist.data.columns import typed
from pnn_dist.data.files import from_frame
from pnn_dist.display.progress import Progress
from pnn_dist.engine.halving import run_trials
from pnn_dist.engine.read import Source
from pnn_dist.engine.rewards import estimate_rewards, load_policy_data
from pnn_dist.engine.search import run_trial
from pnn_dist.pipeline.fit import prepare
from pnn_dist.policy.results import Results, result_path
from pnn_dist.policy.training_set import TrainingSet
from pnn_dist.spec import make_spec

REPORTS = 3


def one_network(config, training_set, held, cases, steps):
    """A torch module and torch's Adam, with our inputs, targets, objective and schedule, and no DataLoader."""
    import torch
    from torch import nn

    from pnn_dist.policy.training import Batch, objective

    torch.set_flush_denormal(True)
    data, check = Batch.of(training_set.train, "cpu"), Batch.of(training_set.check, "cpu")
    sizes = [data.x.shape[1], *[config["width"]] * config["depth"]]
    hidden = [module for pair in pairwise(sizes) for module in (nn.Linear(*pair), nn.ReLU())]
    network = nn.Sequential(*hidden, nn.Dropout(config["dropout"]), nn.Linear(sizes[-1], data.rewards.shape[1]))
    optimiser = torch.optim.Adam(network.parameters(), weight_decay=config["weight_decay"])
    for step in range(1, steps + 1):
        progress, rows = step / steps, torch.randint(len(data.x), (config["batch_size"],))
        optimiser.param_groups[0]["lr"] = config["learning_rate"] * min(10 * progress, 1.02 - progress)
        optimiser.zero_grad()
        logits = network(data.x[rows]) + data.mask[rows]
        objective(logits, data.rewards[rows], min(1, 2 - 2 * progress)).mean().backward()
        optimiser.step()
        if step % (steps // REPORTS) == 0:
            option = (network.eval()(check.x) + check.mask).argmax(1).numpy()
            chosen = network(torch.tensor(cases)).argmax(1).numpy() if step == steps else None
            network.train()
            tune.report({"value": float(held[np.arange(len(held)), option].mean()), "chosen": chosen})


def plain_search(spec, policy_data, training_set, inputs, networks, folder):
    """The winner's prescriptions for `inputs`."""
    search = spec.search
    space = {name: (tune.loguniform(*v) if isinstance(v, tuple) else tune.choice(v)) for name, v in search.space}
    held, cases = policy_data.rows.denoised[~policy_data.rows.training()], training_set.transform.input_layer(inputs)
    asha = tune.schedulers.ASHAScheduler(metric="value", mode="max", max_t=REPORTS, reduction_factor=3)
    found = tune.Tuner(
        tune.with_parameters(one_network, training_set=training_set, held=held, cases=cases, steps=search.steps),
        param_space=space,
        tune_config=tune.TuneConfig(scheduler=asha, num_samples=networks, reuse_actors=True),
        run_config=tune.RunConfig(storage_path=folder, verbose=0),
    ).fit()
    finished = [result.metrics for result in found if result.metrics["chosen"] is not None]
    return max(finished, key=lambda metrics: metrics["value"])["chosen"]


def stacked_search(spec, policy_data, training_set, inputs, networks, folder, stack):
    results = Results(folder := f"{folder}/{stack}")
    search = spec.search.model_copy(update={"trials": math.ceil(networks / stack), "stack": stack})
    work = partial(run_trial, folder=folder, data=ray.put(policy_data), training_set=ray.put(training_set))
    run_trials(work, results, spec.model_copy(update={"search": search}), Progress())
    return parse_network(storage.read(result_path(folder, results.winner(), "safetensors"))).logits(inputs).argmax(1)


def plain(networks, stacks, folder):
    problem = PROBLEMS["six-arms"](1)
    spec = make_spec(problem.settings | {"outcome": "y", "maximize": True})
    searches = {f"stacks of {stack}": partial(stacked_search, stack=stack) for stack in stacks}
    with running(f"{folder}/run", "fit", None, progress=False) as run:
        ready = prepare(run, Source.of(problem.log, run), spec)
        rewards = run.stage("rewards", 0, estimate_rewards, ready.cases.shards, ready.problem, ready.encoding)
        policy_data = ray.get(load_policy_data(rewards, ready.problem, ready.encoding))
        cases = typed(from_frame(problem.cases), list(map(ready.problem.table.column, ready.encoding.columns)))
        training_set = TrainingSet.of(policy_data, spec.search.objective, final=False)
        given = spec, policy_data, training_set, ready.encoding.inputs(ready.encoding.codes(cases))
        for name, search in (searches | {"plain": plain_search}).items():
            chosen, seconds = timed(search, *given, networks, folder)
            rate, regret = 60 * networks / seconds, problem.regret(chosen)
            print(f"{name}: {rate:,.0f} networks a minute, the winner's true regret {regret:.4f}", flush=True)


def resume(trials, folder):
    PROBLEMS["steps"](1).log.to_parquet(f"{folder}/log.parquet")
    flags = ["--treatment=arm", "--outcome=y", "--maximize", f"--out={folder}/run", f"--set=search.trials={trials}"]

    def finished():
        return {path: path.stat().st_mtime_ns for path in Path(folder).glob("run/stages/search-*/trials/*.json")}

    with subprocess.Popen([sys.executable, "-m", "pnn_dist", "fit", f"{folder}/log.parquet", *flags]) as first:
        while len(finished()) < trials // 2 and first.poll() is None:
            time.sleep(1)
        first.kill()
    time.sleep(3)
    before, seconds = finished(), pnn("fit", f"{folder}/log.parquet", *flags).seconds
    repeated = sum(finished()[path] != moment for path, moment in before.items())
    done = pd.read_csv(f"{folder}/run/trials.csv").groupby("rung")["trial"].nunique().tolist()
    print(f"killed after {len(before)} trials; {done} by rung after {seconds:.0f} s more, {repeated} repeated")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["plain", "resume"])
    parser.add_argument("--networks", type=int, default=192)
    parser.add_argument("--stacks", type=int, nargs="+", default=[4, 16])
    parser.add_argument("--trials", type=int, default=500)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        plain(args.networks, args.stacks, scratch) if args.which == "plain" else resume(args.trials, scratch)
