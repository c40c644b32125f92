"""Whether a model may become a registry's current one."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pnn_dist import storage
from pnn_dist.bundle import Bundle
from pnn_dist.data.columns import ROW
from pnn_dist.display.numbers import interval
from pnn_dist.errors import InputError, listing
from pnn_dist.evaluate.value import SAMPLE, EvaluatedRows
from pnn_dist.evaluate.verdict import WORSE, Verdict, standing
from pnn_dist.spec import fold

# Only this many rows are compared if the current model has to encode texts or images first.
EMBEDDED_ROWS = 2000
DRIVES = 0.05  # the importance from which a column counts as one that a model leans on


def _held_out(candidate: Bundle, current: Bundle) -> tuple[EvaluatedRows, np.ndarray] | None:
    """Return the candidate's test rows and the current model's choices for them, or None if unavailable."""
    read, evaluated = candidate.stage("read"), candidate.stage("evaluate")
    theirs, ours = (
        {(c.name, c.kind, *c.order) for c in each} for each in (current.columns, candidate.card.table.columns)
    )
    labels = candidate.card.options.labels
    if not read or not evaluated or not theirs <= ours or not {*current.card.options.labels} <= {*labels}:
        return None
    scored = EvaluatedRows.load([f"{evaluated}/{SAMPLE}"])[: EMBEDDED_ROWS if current.encoders else None]
    names = [ROW, *(column.name for column in current.columns)]
    shards = (storage.read_table(shard, names) for shard in storage.children(f"{read}/rows", "*.parquet"))
    table = pa.concat_tables(shard.filter(np.isin(shard[ROW], scored.row)) for shard in shards)
    option = current.scores(*current.encode(current.embedded(table))).argmax(1)
    return scored, np.array([labels.index(label) for label in current.card.options.labels])[option]


def _lost_drivers(candidate: Bundle, current: Bundle) -> list[str]:
    """The columns that decide many of the current model's prescriptions, and hardly any of the candidate's."""
    ours, theirs = (each.metrics["importance"] for each in (candidate, current))
    return [name for name, share in theirs.items() if share > DRIVES and ours.get(name, 0) < share / 4]


def _regressions(candidate: Bundle, current: Bundle) -> Iterator[str]:
    """The ways in which the candidate is clearly worse than the current model."""
    ours, theirs = candidate.card.spec, current.card.spec
    if ours.control != theirs.control:
        return  # new limits may cost something, and the current model does not keep to them
    if found := _held_out(candidate, current):
        scored, option = found
        gain = scored.gain(scored.chosen[:, 0], option).interval().model_dump()
        if standing(gain) == WORSE:
            yield f"On its held-out rows it is clearly worse than the current version, by {interval(gain)}."
    # A column that was damaged before the fit is damaged in the held-out rows too, where it misleads both models.
    utility = {"outcome", "maximize", "cost", "multiplier"}
    same_utility = ours.model_dump(include=utility) == theirs.model_dump(include=utility)
    if same_utility and current.has_metrics and Verdict.of(current.metrics).is_judged:
        new, old = (each.metrics["policy"]["gain_over_best_single"] for each in (candidate, current))
        if new["high"] < old["low"] and (lost := _lost_drivers(candidate, current)):
            yield (
                f"It is clearly worse than the current version: it gains {interval(new)} over the best single "
                f"option, where the current version gained {interval(old)} on its own held-out rows. That version "
                f"leans on {listing(lost)} and this one does not, as happens when a column is damaged or left out."
            )


def check_promotion(candidate: Bundle, current: Bundle | None) -> None:
    """Raise unless the candidate's verdict supports it, callers can use it, and it is not clearly a step back."""
    if not (verdict := Verdict.of(candidate.metrics)).promotable:
        raise InputError(f"The run has not shown a gain that supports promoting it. {verdict.sentence}")
    if current is None or current.id == candidate.id:
        return
    ours, theirs = candidate.card.spec, current.card.spec
    if fold(ours.outcome) == fold(theirs.outcome) and ours.maximize != theirs.maximize:
        raise InputError(f"It steers {ours.outcome!r} in the opposite direction to the current version.")
    sent = {fold(column.name) for column in current.columns}
    if added := [column.name for column in candidate.columns if fold(column.name) not in sent]:
        raise InputError(f"Unlike the current version it needs {listing(added)}, which callers must send first.")
    if regression := next(_regressions(candidate, current), None):
        raise InputError(regression)
