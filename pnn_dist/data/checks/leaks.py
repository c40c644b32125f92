"""Columns that give away the treatment or the outcome, and so cannot have been known before the decision."""

import shlex
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from pnn_dist.data.checks import consequences
from pnn_dist.data.checks.dependence import numbered
from pnn_dist.data.checks.sentinels import refuse_sentinels
from pnn_dist.data.problem import Problem
from pnn_dist.data.split import clusters
from pnn_dist.errors import Guard, InputError, listing
from pnn_dist.spec import fold

EXPLAINED = 0.995  # the share of a target's variance above which a column is a copy of it
UNEXPLAINED = 1e-4  # the share that a sum of columns may miss, as rounding does
SUM_ROWS = 3000  # an exact sum shows in few rows
ONE_SIDED = "varies only where"
EXPECTED = 25  # the exceptions that chance would give, where a rule has none


@dataclass(frozen=True)
class Target:
    role: str
    name: str
    values: np.ndarray
    option: np.ndarray | None = None  # of each row, if the values are a dose

    @cached_property
    def ranks(self) -> np.ndarray:
        return pd.Series(self.values).rank().to_numpy()

    @cached_property
    def levels(self) -> np.ndarray:
        return numbered(self.values)


@dataclass(frozen=True)
class View:
    """A feature on some of the rows."""

    rows: np.ndarray
    levels: np.ndarray
    order: np.ndarray | None  # of a number

    @classmethod
    def of(cls, cells: np.ndarray, rows: np.ndarray) -> "View":
        return cls(rows, numbered(cells[rows]), cells[rows].argsort() if cells.dtype == float else None)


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


def _has_own_doses(view: View, target: Target) -> bool:
    """Whether each value of the column has a range of doses of its own, as each product has its prices.

    Such ranges hold several options each, and they overlap or lie well apart. Bands cut from the dose would touch.
    """
    if target.option is None:
        return False
    rows = pd.DataFrame({"level": view.levels, "dose": target.values[view.rows], "option": target.option[view.rows]})
    if rows.groupby(["level", "option"]).size().groupby("level").max().sum() > 0.9 * len(rows):
        return False
    if not _bins(view, target):
        return True
    doses = rows.drop_duplicates(["level", "dose"]).sort_values("dose")
    steps, leaves = np.diff(doses["dose"]), np.diff(doses["level"]) != 0
    before = pd.Series(np.where(leaves, 0, steps)).groupby(doses["level"].to_numpy()[:-1]).transform("max")
    return bool(np.mean(steps[leaves] > 2 * before[leaves]) > 0.5)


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
            yield Target("treatment", name, logged, options.nearest(treatment))
        else:
            arms = np.unique(logged)
            yield from (Target("treatment", name, 1.0 * (logged == arm)) for arm in arms[len(arms) == 2 :])


def _summands(sample: pa.Table, names: list[str], outcome: np.ndarray) -> list[str]:
    """The numbers of which a target is a weighted sum, as a change is of the values before and after."""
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


def _views(cells: np.ndarray, group: np.ndarray) -> Iterator[View]:
    """A feature that is constant within groups is seen once for each, or it would seem to predict what they share."""
    rows = np.ones(len(cells), bool)
    if group.max() + 1 < len(group) and numbered(group, cells).max() <= 1.02 * group.max():
        rows = ~pd.Series(group).duplicated().to_numpy()
    yield View.of(cells, rows)
    if 0.5 < (present := pd.notna(cells)).mean() < 1:
        yield View.of(cells, rows & present)


def _recodings(columns: consequences.Columns, group: np.ndarray, targets: list[Target]) -> Iterator[tuple[str, str]]:
    """The columns that give away a target on their own."""
    for name, cells in columns.items():
        views = list(_views(cells, group))
        given = (t for t in targets for v in views if (_copies(v, t) or _bins(v, t)) and not _has_own_doses(v, t))
        if target := next(given, None):
            yield name, f"gives away the {target.role} {target.name!r}"
        elif any(_gates(view, targets[0]) for view in views):
            tie = "one of them never occurs without the other, as nobody spends without a visit"
            yield name, f"is tied to the outcome {targets[0].name!r} like a later event: {tie}"


def _consequences(
    columns: consequences.Columns, sample: pa.Table, group: np.ndarray, problem: Problem
) -> Iterator[tuple[str, str]]:
    """The columns that follow from the treatment."""
    spec, options = problem.spec, problem.options
    treatment, outcome = options.logged(sample), pd.Series(sample[spec.outcome].to_numpy()).rank().to_numpy()
    for (column, labels), arm in zip(options.arms.items(), treatment.T.astype(int)):
        for name, cells in columns.items():
            rows = next(_views(cells, group)).rows if problem.split.groups else slice(None)
            if (arms := consequences.arms_with_events(cells[rows], arm[rows], outcome[rows])) is not None:
                named = listing(labels[each] for each in arms)
                yield name, f"{ONE_SIDED} {column!r} is {named}: either it follows from the treatment, or it limited it"
    if isinstance(spec.propensity, dict) and not spec.propensity_columns and options.arms:
        rows = ~pd.Series(group).duplicated().to_numpy()
        arm = numbered(*treatment[rows, : len(options.arms)].T)
        for name in consequences.unbalanced({name: cells[rows] for name, cells in columns.items()}, arm):
            yield name, "differs between arms that were drawn at random, so it follows from the treatment"
    pairs = consequences.formulas(columns, treatment, options)
    for name, partner in chain(pairs, consequences.comparisons(columns, treatment[:, len(options.arms) :])):
        yield name, f"can be computed from the treatment and {partner!r}, so one of those two columns came later"


def leaks_in(sample: pa.Table, problem: Problem) -> Iterator[tuple[str, str]]:
    """Each suspect feature that nothing vouches for, with what it does. `sample` is typed."""
    if problem.spec.feature:
        return
    sample = sample.take(np.random.default_rng(0).permutation(len(sample)))  # a sorted file must not order the ties
    targets, group = list(_targets(sample, problem)), numbered(clusters(sample, problem.split.groups[:1])[:, 0])
    plain = [name for name in problem.table.features if not problem.table.column(name).is_embedded]
    columns = {name: sample[name].to_numpy() for name in plain}
    known = set(map(fold, [*problem.spec.known, *(rule.column for rule in problem.spec.control.eligible)]))
    found = dict(_recodings(columns, group, targets))
    columns = {name: cells for name, cells in columns.items() if name not in found or fold(name) in known}
    for name, what in _consequences(columns, sample, group, problem):
        found.setdefault(name, what)
    numbers = [name for name in columns if problem.table.column(name).kind == "numeric"]
    numbers = [name for name in numbers if name not in found or fold(name) in known]
    for target in [targets[0], *(target for target in targets if target.option is not None)]:
        for name in (summands := _summands(sample, numbers, target.values)):
            what = f"is one of {len(summands)} whose weighted sum is the {target.role}, so at least one came later"
            found.setdefault(name, what)
    yield from ((name, what) for name, what in found.items() if fold(name) not in known)


def refuse_leaks(sample: pa.Table, problem: Problem) -> None:
    if not (found := dict(leaks_in(sample, problem))):
        return
    lines = [f"Column {name!r} {what}." for name, what in found.items()]
    ignore = shlex.join(word for name in found for word in ("--ignore", name))
    vouch = shlex.join(["--known", *found]) if len(found) == 1 else "--known COLUMN"
    remedy = f"Leave out what came after the decision ({ignore}), and vouch for what was known before it ({vouch})."
    if any(what.startswith(ONE_SIDED) for what in found.values()):
        remedy += (
            " Take care to vouch for a column that ruled a treatment in or out, such as consent or a contraindication: "
            "leaving that out would bias every estimate."
        )
    if deciding := [name for name, what in found.items() if what.startswith("gives away the treatment")]:
        remedy += (
            " But if the treatment was chosen by such a column, leaving it out would bias every estimate: "
            "no two like cases were treated differently, so this log cannot compare the options. "
            f"If its values were assigned to the options at random, use {shlex.join(['--group', deciding[0]])}."
        )
    raise InputError("\n".join([*lines, remedy]))


def refuse_unsound_features(sample: pa.Table, problem: Problem, guard: Guard = nullcontext) -> None:
    """Stop at codes for missing values, and then at features that came after the decision."""
    with guard():
        refuse_sentinels(sample, problem.table.features, problem.spec, problem.table)
    with guard():
        refuse_leaks(sample, problem)
