"""The stages of a fit, in order. Each is skipped if the run folder holds its result for the same inputs."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pnn_dist.bundle import Bundle, Card
from pnn_dist.bundle.format import parse_encoding, parse_learner, parse_network
from pnn_dist.data.problem import Problem
from pnn_dist.data.schema import Schema, describe
from pnn_dist.embed.models import Pinned, pin_encoders
from pnn_dist.embed.tabular import Encoding
from pnn_dist.engine.corpus import embed_columns
from pnn_dist.engine.distil import distil
from pnn_dist.engine.encode import encode
from pnn_dist.engine.evaluate import evaluate
from pnn_dist.engine.read import Source, read
from pnn_dist.engine.rewards import estimate_rewards
from pnn_dist.engine.search import search
from pnn_dist.engine.split import split
from pnn_dist.report.publish import publish
from pnn_dist.rules.tree import Tree
from pnn_dist.run import Run, Stage
from pnn_dist.spec import Spec


@dataclass(frozen=True)
class Prepared:
    problem: Problem
    encoders: dict[str, Pinned]
    encoding: Encoding
    cases: Stage


def prepare(run: Run, source: Source, spec: Spec) -> Prepared:
    encoders = pin_encoders(spec)
    rows = run.stage(
        "read",
        [source.version, spec.bearing_on("read")],
        lambda to: read(to, source, spec.reading, partial(describe, spec=spec)),
    )
    parts = run.stage(
        "split",
        [rows.key, spec.bearing_on("split")],
        lambda _: split(rows.shards, spec, Schema(**rows.result["schema"])),
    )
    problem = Problem(spec=spec, **parts.result["problem"])
    vectors = embed_columns(rows.shards, encoders, spec.embedding, run.folder, run.progress)
    cases = run.stage(
        "embed",
        [parts.key, vectors.digests, spec.bearing_on("embed")],
        lambda to: encode(to, rows.shards, problem, vectors),
    )
    return Prepared(problem, encoders, parse_encoding(cases.read("encoding.safetensors")), cases)


def learn(run: Run, prepared: Prepared) -> Bundle:
    problem, spec, encoding, cases = (
        prepared.problem,
        prepared.problem.spec,
        prepared.encoding,
        prepared.cases,
    )
    rewards = run.stage(
        "rewards", [cases.key, spec.rewards], lambda to: estimate_rewards(to, cases.shards, problem, encoding)
    )
    found = run.stage(
        "search",
        [rewards.key, spec.search, spec.control],
        lambda to: search(to, rewards, problem, encoding, run.progress),
    )
    used = {name: pinned for name, pinned in prepared.encoders.items() if name in encoding.columns}
    card = Card(
        spec=spec,
        table=problem.table,
        options=problem.options,
        encoders=used,
        prices=found.result["prices"],
        single=found.result["single"],
    )
    return Bundle(
        card,
        encoding,
        parse_learner(rewards.read("support.safetensors")),
        parse_network(found.read("network.safetensors")),
    )


def fit(run: Run, data: Any, spec: Spec) -> Bundle:
    prepared = prepare(run, Source.of(data, run.folder), spec)
    problem, network = prepared.problem, learn(run, prepared)
    rewards, found = run.stages["rewards"], run.stages["search"]
    rules = run.stage(
        "distil",
        [found.key, spec.tree],
        lambda _: distil(rewards, problem, network, list(found.result["shadow_prices"].values())),
    )
    bundle = replace(network, card=network.card.model_copy(update={"tree": Tree(**rules.result["tree"])}))
    run.stage("evaluate", rules.key, lambda to: evaluate(to, prepared.cases.shards, problem, bundle))
    with run.progress.stage("bundle"):
        bundle = publish(run, bundle, problem)
    run.drop_stale_stages()
    return bundle
