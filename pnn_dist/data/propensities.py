"""Propensities that the user knows, given as columns or as constants."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from pnn_dist.data.columns import ROW, refuse_first
from pnn_dist.data.options import OFF_GRID, Options
from pnn_dist.errors import InputError, listing
from pnn_dist.spec import Spec

CANNOT_COMPARE = (
    "This log cannot compare the options: its features all but decide the treatment, so like cases were never "
    "treated differently. Give a share of cases a random option, as `pnn serve --explore` does, and log its propensity."
)


def stated_propensities(
    stated: Mapping[str, float | str], options: Options, table: pa.Table | None = None
) -> np.ndarray:
    """(rows, options) from constants and columns. One option may be left out, and takes the rest."""
    matrix = np.full((len(table) if table else 1, len(options)), np.nan)
    named = np.zeros(len(options), bool)
    for key, source in stated.items():
        named |= (which := options.matching(key))
        matrix[:, which] = table[source].to_numpy()[:, None] if table and isinstance(source, str) else source
    if (~named).sum() == 1:
        matrix[:, ~named] = 1 - matrix[:, named].sum(1, keepdims=True)
    if not np.allclose(matrix.sum(1), 1, atol=0.02) or (matrix < 0).any():
        raise InputError(f"The propensities of {listing(options.labels)} must be given for every row, and sum to 1.")
    return matrix


def known_propensity(table: pa.Table, option: np.ndarray, spec: Spec, options: Options) -> np.ndarray:
    if spec.propensity is None or not len(table):
        return np.full(len(table), np.nan)
    if isinstance(spec.propensity, str):
        known, name = table[spec.propensity].to_numpy(), spec.propensity
    else:
        known = stated_propensities(spec.propensity, options, table)[np.arange(len(table)), option]
        name = "propensity"
    bad = ~((known > 0) & (known <= 1)) & (option != OFF_GRID)
    refuse_first(bad, name, table[ROW].to_numpy(), "the logged option's propensity must be above 0 and at most 1.")
    return known


def every_propensity(
    table: pa.Table, option: np.ndarray, known: np.ndarray, spec: Spec, options: Options
) -> np.ndarray:
    """(rows, options) propensities if they are all known, as the logged one settles those of two arms."""
    if isinstance(spec.propensity, dict):
        return np.broadcast_to(stated_propensities(spec.propensity, options, table), (len(table), len(options))).copy()
    if spec.propensity and len(options) == 2 and not options.doses:
        return np.where(option[:, None] == [0, 1], known[:, None], 1 - known[:, None])
    return np.full((len(table), 1), np.nan)


def check_known(known: np.ndarray, option: np.ndarray, options: Options) -> None:
    """True inverse propensities of an option average 1 over all rows, or less if some could not get it."""
    if (known[option != OFF_GRID] > 1 - 1e-6).all():
        raise InputError(f"The propensity is 1 on every row. {CANNOT_COMPARE}")
    if np.ptp(known) == 0 and abs(known[0] * len(np.unique(option)) - 1) > 0.02:
        raise InputError(
            f"The propensity is {known[0]:g} on every row, which cannot be each option's. "
            f"Write --propensity ARM={known[0]:g}."
        )
    for place, name in enumerate(options.labels):
        inverse = np.where(option == place, 1 / np.where(option == place, known, 1), 0)
        error = 5 * inverse.std() / np.sqrt(len(inverse)) + 0.05
        if inverse.mean() > 1 + error:
            raise InputError(
                f"The given propensities do not fit the log: {name!r} occurs {inverse.mean():.1f} times as often as "
                "they imply. Check them. A single column must hold the chance of the option that each row got; "
                "for the chance of one arm, write --propensity ARM=COLUMN."
            )
