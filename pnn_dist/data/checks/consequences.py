"""Features that follow from the treatment, such as opening the e-mail, or the gap to a rival's price.

A model that holds such a column fixed while it changes the treatment compares the wrong cases.
"""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
import pandas as pd

from pnn_dist.data.checks.dependence import Intraclass, numbered
from pnn_dist.data.options import Options

Columns = Mapping[str, np.ndarray]
EXPECTED = 15  # events that an arm would have by chance, where it has practically none
FORMULA_ROWS = 2000  # an exact formula shows in few rows
FORMULA_PARTNERS = 200  # columns that are tried, each of which costs one regression
# A formula with the treatment may leave at most this share of the error of a formula without it.
UNEXPLAINED = 0.01


def _events(cells: np.ndarray, arm: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Which rows have an event, and which arms have events, if some arm has practically none.

    An event is any value but the usual one of that arm: 1 among zeros, or a date among empty cells.
    """
    levels = numbered(cells)
    for each in np.unique(arm):
        event = levels != np.bincount(levels[arm == each]).argmax()
        counts, sizes = np.bincount(arm, event), np.bincount(arm)
        expected = sizes * event[arm != each].mean()
        lacking = counts <= 0.03 * expected
        if lacking[each] and sizes[each] * event.mean() >= EXPECTED / 2 and expected[each] >= EXPECTED:
            return event, ~lacking
    return None


def arms_with_events(cells: np.ndarray, arm: np.ndarray, outcome: np.ndarray) -> np.ndarray | None:
    """The arms under which a column varies, if it does so only under some.

    Where several arms have the events and they say nothing of the outcome, the column can do no harm.
    """
    if not np.ptp(arm) or not (found := _events(cells, arm)):
        return None
    event, arms = found
    marked, seen = event[arms[arm]], outcome[arms[arm]]
    z = np.corrcoef(marked, seen)[0, 1] * np.sqrt(len(seen)) if np.ptp(seen) and not marked.all() else 0
    return np.flatnonzero(arms) if arms.sum() == 1 or abs(z) > 2.5 else None


def unbalanced(columns: Columns, arm: np.ndarray) -> Iterator[str]:
    """Columns that differ between the arms beyond chance. If the arms were drawn blindly, those came later."""
    for name, cells in columns.items():
        if cells.dtype == float:
            cells = np.ceil(4 * pd.Series(cells).rank(pct=True).to_numpy())
        indicators = np.eye(arm.max() + 1)[arm]
        if Intraclass.of(numbered(cells), indicators - indicators.mean(0)).z > 20:  # a chi-square of about 30
            yield name


def _misses(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The mean squared error of each target's least-squares fit."""
    design = design / np.abs(design).max(0).clip(1e-300)
    return np.square(targets - design @ (np.linalg.pinv(design, rcond=1e-9) @ targets)).mean(0)


def _shapes(cells: np.ndarray) -> np.ndarray:
    """The forms in which a column can enter a difference, a product or a ratio."""
    if cells.dtype != float:
        return np.eye((levels := numbered(cells)).max() + 1)[levels]
    filled = np.nan_to_num(cells, nan=np.nanmedian(cells))
    return np.column_stack([np.ones(len(cells)), filled, *([1 / filled] if (filled > 0).all() else [])])


def formulas(columns: Columns, treatment: np.ndarray, options: Options) -> Iterator[tuple[str, str]]:
    """Numeric columns that the treatment and one other column determine, each with that other column."""
    columns = {name: cells[:FORMULA_ROWS] for name, cells in columns.items()}
    columns = {name: cells for name, cells in columns.items() if len(pd.unique(cells[pd.notna(cells)])) > 1}
    numbers = [name for name, cells in columns.items() if cells.dtype == float]
    if not numbers:
        return
    treatment, arms = treatment[:FORMULA_ROWS], len(options.arms)
    parts = [_shapes(logged.astype(int) if at < arms else logged) for at, logged in enumerate(treatment.T)]
    given, targets = np.hstack(parts), np.column_stack([columns[name] for name in numbers])
    gaps = np.isnan(targets)
    ranks = pd.DataFrame(targets).rank(pct=True).fillna(0.5).to_numpy()
    moved = len(ranks) * (1 - _misses(given, ranks) / ranks.var(0)) > 15 + 2 * given.shape[1]
    partners = [name for name in columns if name in numbers or len(pd.unique(columns[name])) <= 50]
    for partner in partners[:FORMULA_PARTNERS]:
        known = pd.notna(columns[partner])
        alone, found = _shapes(columns[partner][known]), ~gaps[known].any(0)
        if alone.shape[1] * given.shape[1] > min(300, known.sum() / 5):
            continue
        together = (alone[:, :, None] * given[known][:, None]).reshape(known.sum(), -1)
        complete = targets[known][:, found] - targets[known][:, found].mean(0)
        before, after = _misses(alone, complete), _misses(together, complete)
        # Counting the rows keeps a few extreme ones, which any flexible formula can follow, from deciding.
        spread_out = np.square(complete).sum(0) > 10 * np.square(complete).max(0)
        found[found] = (after < UNEXPLAINED * before) & (before > 1e-6 * complete.var(0)) & spread_out
        if partner in numbers and moved[numbers.index(partner)]:
            found &= (
                moved  # the formula can be solved for either column, and the one that the treatment moves came later
            )
        yield from ((numbers[at], partner) for at in np.flatnonzero(found))


def comparisons(columns: Columns, doses: np.ndarray) -> Iterator[tuple[str, str]]:
    """Columns of two values that say whether a dose is above another column, each with that other column."""
    flags = {name: levels == 1 for name, cells in columns.items() if (levels := numbered(cells)).max() == 1}
    numbers = [name for name, cells in columns.items() if cells.dtype == float and name not in flags]
    for partner, dose in product(numbers[:FORMULA_PARTNERS] if flags else [], doses.T):
        for above in (dose > columns[partner], dose >= columns[partner]):
            if min(above.sum(), (~above).sum()) >= 2 * EXPECTED:
                cut = np.nanquantile(columns[partner], above.mean())
                if np.mean(above != (columns[partner] <= cut)) > 0.02:  # or the dose plays no part in it
                    yield from ((name, partner) for name, flag in flags.items() if len(np.unique(flag == above)) == 1)
