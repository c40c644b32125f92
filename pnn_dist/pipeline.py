"""The stages of a fit, in order. Each is skipped if the run folder holds its result for the same inputs."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pnn_dist.bundle import Bundle, Card
from pnn_dist.bundle.format import parse_encoding, parse_network, parse_sketch, parse_support
from pnn_dist.data.problem import Problem
from pnn_dist.data.roles import schema_of
from pnn_dist.data.schema import Schema
from pnn_dist.embed.models import pin_encoders
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine.corpus import embed_columns
from pnn_dist.engine.distil import distil
from pnn_dist.engine.encode import encode, recode
from pnn_dist.engine.evaluate import evaluate
from pnn_dist.engine.finetune import finetune, remask, with_tuned_parts
from pnn_dist.engine.fingerprints import record
from pnn_dist.engine.preflight import check_requests
from pnn_dist.engine.read import Source, read
from pnn_dist.engine.rewards import estimate_rewards
from pnn_dist.engine.rules import bart_rules, priced
from pnn_dist.engine.search import search
from pnn_dist.engine.split import split
from pnn_dist.report.publish import publish
from pnn_dist.run import Run, Stage
from pnn_dist.spec import Spec


@dataclass(frozen=True)
class Prepared:
    problem: Problem
    encoding: Encoding
    cases: Stage
    card: Card

    def bundle(self, support: Stage, network: Stage) -> Bundle:
        learnt = (
            parse_support(support.read("support.safetensors")),
            parse_network(network.read("network.safetensors")),
        )
        return Bundle(self.card, self.encoding, *learnt).with_card(network.result["card"])


def prepare(run: Run, source: Source, spec: Spec) -> Prepared:
    encoders, schema = pin_encoders(spec), partial(schema_of, spec=spec)
    rows = run.stage("read", [source.version, spec.bearing_on("read")], read, source, spec.reading, schema)
    parts = run.stage(
        "split", [rows.key, spec.bearing_on("split")], split, rows.shards, spec, Schema(**rows.result["schema"])
    )
    problem = Problem(spec=spec, **parts.result["problem"])
    vectors = embed_columns(rows.shards, encoders, spec.embedding, run)
    cases = run.stage(
        "embed", [parts.key, vectors.digests, spec.bearing_on("embed")], encode, rows.shards, problem, vectors
    )
    encoding = parse_encoding(cases.read("encoding.safetensors"))
    used = {name: pinned for name, pinned in encoders.items() if name in encoding.columns}
    return Prepared(problem, encoding, cases, Card.blank(problem, used))


def learn(run: Run, prepared: Prepared) -> Bundle:
    problem = prepared.problem
    spec = prepared.problem.spec
    encoding = prepared.encoding
    cases = prepared.cases
    rewards = run.stage(
        "rewards", [cases.key, spec.rewards, spec.bart], estimate_rewards, cases.shards, problem, encoding
    )
    found = run.stage(
        "search",
        [rewards.key, spec.search, spec.training, spec.control],
        search,
        rewards,
        problem,
        encoding,
        run.progress,
    )
    return prepared.bundle(rewards, found)


def fine_tuned(run: Run, prepared: Prepared, bundle: Bundle) -> tuple[Prepared, Bundle]:
    """The rewards stay as they are. The texts are embedded again, and all that rests on their features is refitted."""
    problem, spec = prepared.problem, prepared.problem.spec
    rows, rewards, found = (run.stages[name] for name in ("read", "rewards", "search"))
    inputs = [found.key, spec.finetune]
    tuned = run.stage("finetune", inputs, finetune, rows, rewards, problem, bundle, run.progress)
    if not tuned.result["epoch"]:
        return prepared, bundle
    bundle = with_tuned_parts(bundle, tuned)
    vectors = embed_columns(rows.shards, bundle.encoders, spec.embedding, run)
    cases = run.stage("reembed", [tuned.key, vectors.digests], recode, rows.shards, problem, bundle.encoding, vectors)
    masked = run.stage("remask", cases.key, remask, cases, rewards, problem, bundle)
    bundle = replace(bundle, support=parse_support(masked.read("support.safetensors")))
    return Prepared(problem, bundle.encoding, cases, bundle.card), bundle.with_card(masked.result["card"])


def conclude(run: Run, prepared: Prepared, bundle: Bundle, last: Stage) -> Bundle:
    rows = run.stages["read"].shards
    learnt = run.stage("fingerprint", prepared.cases.key, record, rows, prepared.problem, bundle)
    bundle = replace(bundle, sketch=parse_sketch(learnt.read("sketch.safetensors")))
    run.stage("evaluate", last.key, evaluate, prepared.cases.shards, prepared.problem, bundle)
    with run.progress.stage("bundle"):
        bundle = publish(run, bundle, prepared.problem)
    run.drop_stale_stages()
    return bundle


def fit(run: Run, data: Any, spec: Spec) -> Bundle:
    check_requests(spec, run.progress)
    prepared = prepare(run, Source.of(data, run), spec)
    bundle = learn(run, prepared)
    if spec.finetune.layers:
        prepared, bundle = fine_tuned(run, prepared, bundle)
    rewards, found = run.stages.get("remask", run.stages["rewards"]), run.stages["search"]
    inputs = [rewards.key, found.key, spec.tree]
    tree = run.stage("distil", inputs, distil, rewards, prepared.problem, bundle, found.result)
    return conclude(run, prepared, bundle.with_card(tree.result["card"]), tree)


def fit_rules(run: Run, data: Any, spec: Spec) -> Bundle:
    """The BART paper's rules in the place of the network. The threshold is a cost, on an arm that the data name."""
    source = Source.of(data, run)
    prepared = prepare(run, source, spec)
    if (costed := priced(prepared.problem)) != spec:
        prepared = prepare(run, source, costed)
    cases, card = prepared.cases, prepared.card.model_copy(update={"using": spec.rules.using})
    bart = run.stage(
        "bart",
        [cases.key, spec.rewards, spec.bart, spec.rules],
        bart_rules,
        cases.shards,
        prepared.problem,
        prepared.encoding,
        card,
    )
    return conclude(run, prepared, prepared.bundle(bart, bart), bart)
