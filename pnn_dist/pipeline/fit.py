"""The stages of a fit, in order. Each is skipped if the run folder holds its result for the same inputs."""

from dataclasses import dataclass, replace
from functools import partial

from pnn_dist.bundle import Bundle, Card
from pnn_dist.bundle.format import parse_encoding, parse_network, parse_sketch, parse_support
from pnn_dist.data.checks.roles import schema_of
from pnn_dist.data.problem import Problem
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
from pnn_dist.engine.rewards import RewardsResult, estimate_rewards
from pnn_dist.engine.rules import bart_rules
from pnn_dist.engine.search import SearchResult, search
from pnn_dist.engine.split import split
from pnn_dist.errors import InputError
from pnn_dist.pipeline.publish import publish
from pnn_dist.rewards.models.bart import check_binary
from pnn_dist.rules.bart_policy import treated_option
from pnn_dist.spec import Control, Spec
from pnn_dist.storage.run import Run, Stage


@dataclass(frozen=True)
class Prepared:
    """A log that has been read, split and encoded."""

    rows: Stage[Schema]
    cases: Stage[None]
    problem: Problem
    encoding: Encoding
    card: Card

    def bundle(self, with_support: Stage[object], with_network: Stage[object]) -> Bundle:
        support = parse_support(with_support.read("support.safetensors"))
        return Bundle(self.card, self.encoding, support, parse_network(with_network.read("network.safetensors")))


@dataclass(frozen=True)
class Learnt:
    """A policy, and the stages that it came from."""

    rewards: Stage[object]
    search: Stage[SearchResult]
    bundle: Bundle


def prepare(run: Run, source: Source, spec: Spec) -> Prepared:
    encoders, describe = pin_encoders(spec), partial(schema_of, spec=spec)
    rows = run.stage("read", [source.version, spec.affecting("read")], read, source, spec.reading, describe)
    parts = run.stage("split", [rows.key, spec.affecting("split")], split, rows.shards, spec, rows.result)
    problem = parts.result.model_copy(update={"spec": spec})  # a reused stage has the later settings of its own day
    vectors = embed_columns(rows.shards, encoders, spec.embedding, run)
    inputs = [parts.key, vectors.digests, spec.affecting("embed")]
    cases = run.stage("embed", inputs, encode, rows.shards, problem, vectors)
    encoding = parse_encoding(cases.read("encoding.safetensors"))
    used = {name: pinned for name, pinned in encoders.items() if name in encoding.columns}
    return Prepared(rows, cases, problem, encoding, Card.blank(spec, problem.table, problem.options, used))


def learn(run: Run, prepared: Prepared) -> Learnt:
    problem, encoding, cases, spec = prepared.problem, prepared.encoding, prepared.cases, prepared.problem.spec
    rewards: Stage[RewardsResult] = run.stage(
        "rewards", [cases.key, spec.affecting("rewards")], estimate_rewards, cases.shards, problem, encoding
    )
    searched = run.stage(
        "search", [rewards.key, spec.affecting("search")], search, rewards, problem, encoding, run.progress
    )
    bundle = prepared.bundle(rewards, searched).with_card(single=searched.result.single, prices=searched.result.prices)
    return Learnt(rewards, searched, bundle)


def fine_tuned(run: Run, prepared: Prepared, learnt: Learnt) -> tuple[Prepared, Learnt]:
    """The rewards stay as they are. The texts are embedded again, and all that rests on their features is refitted."""
    problem, spec, rows = prepared.problem, prepared.problem.spec, prepared.rows
    inputs = [learnt.search.key, spec.affecting("finetune")]
    tuned = run.stage("finetune", inputs, finetune, rows, learnt.rewards, problem, learnt.bundle, run.progress)
    if not tuned.result.epoch:
        return prepared, learnt
    bundle = with_tuned_parts(learnt.bundle, tuned)
    vectors = embed_columns(rows.shards, bundle.encoders, spec.embedding, run)
    cases = run.stage("reembed", [tuned.key, vectors.digests], recode, rows.shards, problem, bundle.encoding, vectors)
    masked = run.stage("remask", cases.key, remask, cases, learnt.rewards, problem, bundle)
    bundle = replace(bundle, support=parse_support(masked.read("support.safetensors"))).with_card(prices=masked.result)
    return replace(prepared, cases=cases, encoding=bundle.encoding), Learnt(masked, learnt.search, bundle)


def conclude(run: Run, prepared: Prepared, bundle: Bundle, last: Stage[object]) -> Bundle:
    """Evaluate the finished model, and save it with its metrics and its report."""
    learnt = run.stage("fingerprint", prepared.cases.key, record, prepared.rows.shards, prepared.problem, bundle)
    bundle = replace(bundle, sketch=parse_sketch(learnt.read("sketch.safetensors")))
    run.stage("evaluate", last.key, evaluate, prepared.cases.shards, prepared.problem, bundle)
    with run.progress.stage("bundle"):
        bundle = publish(run, bundle, prepared.problem)
    run.drop_stale_stages()
    return bundle


def fit(run: Run, data: object, spec: Spec) -> Bundle:
    check_requests(spec, run.progress)
    prepared = prepare(run, Source.of(data, run), spec)
    learnt = learn(run, prepared)
    if spec.finetune.layers:
        prepared, learnt = fine_tuned(run, prepared, learnt)
    inputs = [learnt.rewards.key, learnt.search.key, spec.affecting("distil")]
    tree = run.stage("distil", inputs, distil, learnt.rewards, prepared.problem, learnt.bundle, learnt.search.result)
    bundle = learnt.bundle.with_card(tree=tree.result.tree, tree_breaks=tree.result.tree_breaks)
    return conclude(run, prepared, bundle, tree)


def _with_threshold_as_cost(problem: Problem) -> Spec:
    """The spec under which the held-out gain is the fall in the BART paper's loss. A loss table changes nothing."""
    spec, options = problem.spec, problem.options
    check_binary(options, problem.outcome, weighted=bool(spec.weight))
    treated = options.labels[treated_option(options, spec.rules)]
    if spec.cost or spec.multiplier or spec.control != Control(eligible=spec.control.eligible):
        raise InputError("BART rules take a threshold or a loss table in the place of costs, multipliers and limits.")
    if spec.rules.loss or not spec.rules.threshold:
        return spec
    return spec.model_copy(update={"cost": {treated: spec.rules.threshold * problem.outcome.unit}})


def fit_rules(run: Run, data: object, spec: Spec) -> Bundle:
    """Fit the BART paper's rules in the place of the network."""
    prepared = prepare(run, source := Source.of(data, run), spec)
    if (costed := _with_threshold_as_cost(prepared.problem)) != spec:  # only the data name the arm that has the cost
        prepared = prepare(run, source, costed)
    prepared = replace(prepared, card=prepared.card.model_copy(update={"using": spec.rules.using}))
    cases, inputs = prepared.cases, [prepared.cases.key, spec.affecting("rewards"), spec.affecting("bart")]
    bart = run.stage("bart", inputs, bart_rules, cases.shards, prepared.problem, prepared.encoding, prepared.card)
    bundle = prepared.bundle(bart, bart).with_card(tree=bart.result.tree, single=bart.result.single)
    return conclude(run, prepared, bundle, bart)
