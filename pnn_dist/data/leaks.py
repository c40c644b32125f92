"""Columns that give away the treatment or the outcome, and so cannot have been known before the decision."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from pnn_dist.data.problem import Problem
from pnn_dist.errors import InputError

EXPLAINED = 0.995  # the share of a target's variance above which a column is a copy of it
EXPECTED = 25  # the exceptions that chance would give, where a rule has none


def _levels(cells: pd.Series) -> np.ndarray:
    return pd.factorize(cells, use_na_sentinel=False)[0]


def _explained_by_levels(levels: np.ndarray, target: np.ndarray) -> float:
    """Leave-one-out R squared of predicting the target by the mean of each row's level."""
    others = np.bincount(levels)[levels] - 1
    means = (np.bincount(levels, target)[levels] - target) / np.maximum(others, 1)
    return 1 - np.mean((target - np.where(others > 0, means, target.mean())) ** 2) / target.var()


def _explained_by_order(cells: pd.Series, target: np.ndarray) -> float:
    """R squared of predicting the target from a row's closer neighbour in the column's order."""
    order = np.lexsort((np.random.default_rng(0).random(len(cells)), cells.to_numpy()))
    return 1 - np.mean(np.diff(target[order]) ** 2) / (2 * target.var())


def _copies(cells: pd.Series, target: np.ndarray) -> bool:
    if np.ptp(target) == 0:
        return False
    ranks = pd.Series(target).rank().to_numpy()
    if _explained_by_levels(_levels(cells), ranks) > EXPLAINED:
        return True
    if cells.dtype != float:
        return False
    # With two classes, the one pair of neighbours that straddles a perfect cut is no error.
    allowance = 1 / (2 * len(target) * target.var()) if set(target) == {0, 1} else 0
    return _explained_by_order(cells, ranks) + allowance > EXPLAINED


def _bins(cells: pd.Series, target: np.ndarray) -> bool:
    """Whether the column's few values are ranges of the target that never overlap."""
    if cells.nunique() > 50:
        return False
    ranges = pd.Series(target).groupby(_levels(cells)).agg(["min", "max", "size"]).sort_values(["min", "max"])
    apart = (ranges["max"].to_numpy()[:-1] < ranges["min"].to_numpy()[1:]).all()
    return bool(apart and (ranges["size"] >= 20).sum() > 1)


def _gates(cells: pd.Series, outcome: np.ndarray) -> bool:
    """Whether an event in the column is never without one in the outcome, or the other way round.

    An event is any value but the usual one. Nobody spends without a visit, whereas even a strong
    predictor has exceptions.
    """
    happened, marked = (levels != np.bincount(levels).argmax() for levels in map(_levels, (pd.Series(outcome), cells)))
    if max(happened.mean(), marked.mean()) > 0.8:
        return False
    table = np.bincount(2 * happened + marked, minlength=4).reshape(2, 2)
    return bool(((table == 0) & (np.outer(table.sum(1), table.sum(0)) / table.sum() >= EXPECTED)).any())


def giveaways(sample: pa.Table, problem: Problem) -> Iterator[tuple[str, str]]:
    """Each suspect feature that `--feature` does not vouch for, with what it does. `sample` is typed."""
    spec, options = problem.spec, problem.options
    outcome, treatment = sample[spec.outcome].to_numpy(), options.logged(sample)
    targets = [("outcome", spec.outcome, outcome)]
    if spec.cost or spec.multiplier:
        targets.append(("outcome", spec.outcome, options.utility(outcome, treatment)))
    for name, logged in zip(options.columns, treatment.T):
        if name in options.doses:
            targets.append(("treatment", name, logged))
        else:
            arms = np.unique(logged)
            targets += [("treatment", name, 1.0 * (logged == arm)) for arm in arms[len(arms) == 2 :]]
    for feature in [] if spec.feature else problem.table.features:
        if problem.table.column(feature).is_embedded:
            continue
        cells = sample[feature].to_pandas()
        views = [cells.notna().to_numpy()] * bool(0 < cells.isna().mean() < 0.5) + [np.ones(len(cells), bool)]
        for role, name, target in targets:
            if any(_copies(cells[rows], target[rows]) or _bins(cells[rows], target[rows]) for rows in views):
                yield feature, f"gives away the {role} {name!r}"
                break
        else:
            if any(_gates(cells[rows], outcome[rows]) for rows in views):
                yield (feature, f"goes with the outcome {spec.outcome!r} without one exception, as a later event does")


def refuse_giveaways(sample: pa.Table, problem: Problem) -> None:
    if found := list(giveaways(sample, problem)):
        lines = [f"Column {name!r} {what}." for name, what in found]
        flags = " ".join(f"--ignore {name}" for name, _ in found)
        remedy = f"Leave such columns out ({flags}), or list the columns known before the decision with --feature."
        raise InputError("\n".join([*lines, remedy]))
