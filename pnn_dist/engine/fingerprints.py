"""The stage that records the rows which a model learns from, and the one that keeps them out of a later evaluation."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.bundle import Bundle
from pnn_dist.bundle.format import dump_sketch
from pnn_dist.data.columns import ROW
from pnn_dist.data.fingerprints import Fingerprints, Sketch, learnt_rows
from pnn_dist.data.problem import Problem, complete, groups_of
from pnn_dist.data.schema import Schema
from pnn_dist.data.split import Groups, Part
from pnn_dist.engine.tasks import Ref, call, map_shards, scan, submit
from pnn_dist.errors import InputError
from pnn_dist.spec import Spec

LEARNT = "learnt.parquet"
MIN_NEW_ROWS = 50  # with fewer, the cross-fitted models would have next to nothing to learn from


def _fingerprints(table: pa.Table, bundle: Bundle, groups: Groups) -> Fingerprints:
    columns = list(map(bundle.card.table.column, bundle.encoding.columns))
    return Fingerprints.of(table, columns, bundle.card.spec, groups)


def _record(folder: str, learnt: Fingerprints) -> None:
    storage.write_table(f"{folder}/{LEARNT}", learnt.to_arrow())
    storage.write(f"{folder}/sketch.safetensors", dump_sketch(Sketch.of(learnt)))


def record(folder: str, shards: Sequence[str], problem: Problem, bundle: Bundle) -> None:
    def read(shard: str) -> Fingerprints:
        table = complete(storage.read_table(shard), problem.spec)
        learning = table.filter(problem.split.assign(table, problem.spec)[0] != Part.TEST)
        return _fingerprints(learning, bundle, problem.split.groups)

    call(_record, folder, scan(lambda some: Fingerprints.joined(map(read, some)), shards, Fingerprints.joined))


def _learnt(new: Fingerprints, bundle: Bundle, *, same_groups: bool) -> np.ndarray:
    """The numbers of the rows to leave out."""
    found = np.zeros(len(new), bool)
    if len(new) and (stage := bundle.stage("fingerprint")):
        found = learnt_rows(new, Fingerprints.load([f"{stage}/{LEARNT}"]), same_groups=same_groups)
    remedy = "Give rows that were logged after its fit. If these are such rows, add --unseen."
    if found.any() and (~found).sum() < MIN_NEW_ROWS:
        raise InputError(f"Model {bundle.id} learnt from these very cases, so they cannot test it. {remedy}")
    if len(new) and bundle.sketch and bundle.sketch.overlaps(new[~found]):
        raise InputError(f"Model {bundle.id} learnt from many of these rows, and cannot tell which. {remedy}")
    return new.row[found]


def leave_out_learnt(folder: str, shards: Sequence[str], spec: Spec, schema: Schema, *bundles: Bundle) -> int:
    """Copy the typed rows, without those that any of the bundles learnt from, and return how many those are."""

    def learnt_by(bundle: Bundle) -> Ref[np.ndarray]:
        own, groups = groups_of(bundle.card.spec, bundle.card.table)[:1], groups_of(spec, schema)
        same = bool(own) and own[0] in groups
        logged = bundle.with_card(spec=spec)

        def read(shard: str) -> Fingerprints:
            return _fingerprints(complete(storage.read_table(shard), spec), logged, own if same else groups)

        new = scan(lambda some: Fingerprints.joined(map(read, some)), shards, Fingerprints.joined)
        return submit(_learnt, new, bundle, same_groups=same)

    rows = submit(lambda *each: np.unique(np.concatenate(each)), *map(learnt_by, bundles))
    if count := call(len, rows):
        map_shards(lambda table, out: table.filter(~np.isin(table[ROW], out)), shards, folder, rows)
    return count
