"""Columns that give away the treatment or the outcome, and so cannot have been known before the decision."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from pnn_dist.data.problem import Problem
from pnn_dist.errors import InputError

EXPLAINED = 0.995  # the share of a target's variance above which a column is a copy of it
UNEXPLAINED = 1e-4  # the share that a sum of columns may miss, as rounding does
SUM_ROWS = 3000
EXPECTED = 25  # the exceptions that chance would give, where a rule has none


def _levels(cells: np.ndarray) -> np.ndarray:
    return pd.factorize(cells, use_na_sentinel=False)[0]


@dataclass(frozen=True)
class Target:
    role: str
    name: str
    values: np.ndarray

    @cached_property
    def ranks(self) -> np.ndarray:
        return pd.Series(self.values).rank().to_numpy()

    @cached_property
    def levels(self) -> np.ndarray:
        return _levels(self.values)


@dataclass(frozen=True)
class View:
    """A feature on some of the rows."""

    rows: np.ndarray
    levels: np.ndarray
    order: np.ndarray | None  # of a number

    @classmethod
    def of(cls, cells: np.ndarray, rows: np.ndarray) -> "View":
        return cls(rows, _levels(cells[rows]), cells[rows].argsort() if cells.dtype == float else None)


def _explained_by_levels(levels: np.ndarray, target: np.ndarray) -> float:
    """Leave-one-out R squared of predicting the target by the mean of each row's level."""
    others = np.bincount(levels)[levels] - 1
    means = (np.bincount(levels, target)[levels] - target) / np.maximum(others, 1)
    return 1 - np.mean((target - np.where(others > 0, means, target.mean())) ** 2) / target.var()


def _explained_by_order(ordered: np.ndarray) -> float:
    """R squared of predicting each value from its neighbour. Of two classes, one pair must straddle a perfect cut."""
    steps = np.diff(ordered) ** 2
    return 1 - (steps.sum() - np.ptp(ordered) ** 2 * (np.count_nonzero(steps) == 1)) / (2 * len(steps) * ordered.var())


def _copies(view: View, target: Target) -> bool:
    ranks = target.ranks[view.rows]
    if np.ptp(ranks) == 0:
        return False
    by_order = 0 if view.order is None else _explained_by_order(ranks[view.order])
    return max(by_order, _explained_by_levels(view.levels, ranks)) > EXPLAINED


def _bins(view: View, target: Target) -> bool:
    """Whether the column's few values are ranges of the target that never overlap."""
    if view.levels.max() > 50:
        return False
    ranges = pd.Series(target.values[view.rows]).groupby(view.levels).agg(["min", "max", "size"])
    ranges = ranges.sort_values(["min", "max"])
    apart = (ranges["max"].to_numpy()[:-1] < ranges["min"].to_numpy()[1:]).all()
    return bool(apart and (ranges["size"] >= 20).sum() > 1)


def _gates(view: View, outcome: Target) -> bool:
    """Whether an event in the column is never without one in the outcome, or the other way round.

    An event is any value but the usual one. Nobody spends without a visit, whereas even a strong
    predictor has exceptions.
    """
    happened, marked = (levels != np.bincount(levels).argmax() for levels in (outcome.levels[view.rows], view.levels))
    if max(happened.mean(), marked.mean()) > 0.8:
        return False
    table = np.bincount(2 * happened + marked, minlength=4).reshape(2, 2)
    return bool(((table == 0) & (np.outer(table.sum(1), table.sum(0)) / table.sum() >= EXPECTED)).any())


def _targets(sample: pa.Table, problem: Problem) -> Iterator[Target]:
    """The outcome first."""
    spec, options = problem.spec, problem.options
    outcome, treatment = sample[spec.outcome].to_numpy(), options.logged(sample)
    yield Target("outcome", spec.outcome, outcome)
    if spec.cost or spec.multiplier:
        yield Target("outcome", spec.outcome, options.utility(outcome, treatment))
    for name, logged in zip(options.columns, treatment.T):
        if name in options.doses:
            yield Target("treatment", name, logged)
        else:
            arms = np.unique(logged)
            yield from (Target("treatment", name, 1.0 * (logged == arm)) for arm in arms[len(arms) == 2 :])


def _summands(sample: pa.Table, names: list[str], outcome: np.ndarray) -> list[str]:
    """The numbers of which the outcome is a weighted sum, as a change is of the values before and after."""
    rows = min(len(sample), SUM_ROWS)
    if not 2 <= len(names) <= rows / 5 or np.ptp(outcome[:rows]) == 0:
        return []
    columns = pd.DataFrame({name: sample[name][:rows].to_numpy() for name in names})
    design = ((columns - columns.mean()) / columns.std()).fillna(0).to_numpy()
    target = (outcome[:rows] - outcome[:rows].mean()) / outcome[:rows].std()
    weights = np.linalg.solve(design.T @ design + 1e-6 * np.eye(len(names)), design.T @ target)
    misses = target - design @ weights
    # On every row, and not just on the few that a heavy tail is made of.
    exact = np.mean(misses**2) < UNEXPLAINED and np.median(misses**2) < UNEXPLAINED * np.median(
        (target - np.median(target)) ** 2
    )
    return [name for name, weight in zip(names, weights) if exact and abs(weight) > 0.02]


def giveaways(sample: pa.Table, problem: Problem) -> Iterator[tuple[str, str]]:
    """Each suspect feature that `--feature` does not vouch for, with what it does. `sample` is typed."""
    sample = sample.take(np.random.default_rng(0).permutation(len(sample)))  # a sorted file must not order the ties
    targets = list(_targets(sample, problem))
    features, sound = [] if problem.spec.feature else problem.table.features, []
    for feature in features:
        if problem.table.column(feature).is_embedded:
            continue
        cells = sample[feature].to_numpy()
        views = [View.of(cells, np.ones(len(cells), bool))]
        if 0.5 < (present := pd.notna(cells)).mean() < 1:
            views.append(View.of(cells, present))
        if given := next((t for t in targets for view in views if _copies(view, t) or _bins(view, t)), None):
            yield feature, f"gives away the {given.role} {given.name!r}"
        elif any(_gates(view, targets[0]) for view in views):
            yield feature, f"goes with the outcome {targets[0].name!r} without one exception, as a later event does"
        elif problem.table.column(feature).kind == "numeric":
            sound.append(feature)
    for feature in (summands := _summands(sample, sound, targets[0].values)):
        yield feature, f"is one of {len(summands)} whose weighted sum is the outcome, so at least one came later"


def refuse_giveaways(sample: pa.Table, problem: Problem) -> None:
    if found := list(giveaways(sample, problem)):
        lines = [f"Column {name!r} {what}." for name, what in found]
        flags = shlex.join(word for name, _ in found for word in ("--ignore", name))
        remedy = f"Leave such columns out ({flags}), or list the columns known before the decision with --feature."
        if any(what.startswith("gives away the treatment") for _, what in found):
            remedy += (
                " But if the treatment was chosen by such a column, leaving it out would bias every estimate: "
                "no two like cases were treated differently, so this log cannot compare the options."
            )
        raise InputError("\n".join([*lines, remedy]))
