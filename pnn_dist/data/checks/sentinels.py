"""Numbers such as -999 that stand for a missing value, and would otherwise be learnt from as amounts."""

import re
import shlex
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from pnn_dist.data import values
from pnn_dist.data.schema import Schema
from pnn_dist.errors import InputError
from pnn_dist.spec import Spec, fold

# Runs of nines as in surveys and instruments, small negative codes, and the limits of 16 and 32 bits.
CODE = re.compile(
    r"-?(9{2,}[5-8]?|9[5-8]|[789]|8{2,}|7{2,})(\.9+)?|-[1-9]|-10{2,}|-?3276[78]|65535|-?214748364[78]|4294967295"
)
ENDS = 4  # the values at each end of a column that may be codes, as with -7, -8 and -9
NEIGHBOURS = 5  # on each side, with whose counts that of a code is compared


def _stands_out(code: float, count: int, rest: np.ndarray, counts: np.ndarray) -> bool:
    """Whether a value is far from the `rest`, or far commoner than the values next to it."""
    low, high = rest[np.searchsorted(counts.cumsum(), np.array([0.01, 0.99]) * counts.sum())]
    gap, spread = max(rest[0] - code, code - rest[-1]), high - low
    if -10 < code < 0:  # an ordinary value too, unless nothing else comes near
        return count > 1 and rest[0] > 0 and gap > max(spread / 2, 3 * np.median(np.diff(rest)), 2)
    if 0 < code < 10:  # as a survey codes "unknown" beside the answers 0 and 1, or 1 to 5
        return count >= 10 and code >= rest[-1] + 3 and rest[0] >= 0 and len(rest) == 1 + rest[-1] - rest[0]
    if code < 0 <= rest[0]:
        return True
    if np.mean(np.floor(np.abs(rest)) % 10 == 9) > 0.5 and len(rest) > 1:  # prices such as 199, 499 and 999
        return False
    if gap > (1 if count > 1 else 3) * max(spread, (rest[-1] - rest[0]) / 2):
        return True
    at = np.searchsorted(rest, code)
    beside = counts[max(0, at - NEIGHBOURS) : at + NEIGHBOURS]
    apart = gap > 5 * np.median(np.diff(rest)) if len(rest) > 1 else False
    return (apart or abs(code) >= 999) and count >= 10 * beside.max() and count > 0.002 * counts.sum()


def codes_in(cells: np.ndarray) -> list[float]:
    """The values of a numeric column that look like codes for a missing value."""
    levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    looked_at = counts >= 10
    looked_at[:ENDS] = looked_at[-ENDS:] = True
    spelt = looked_at.copy()
    spelt[looked_at] = [bool(CODE.fullmatch(values.label(level))) for level in levels[looked_at].tolist()]
    spelt &= (levels <= 0) | (levels >= 10) | ((~spelt & (levels > 5)).sum() == 0)  # elsewhere 9 is a plain number
    if (~spelt).sum() < 2:
        return []
    rest = levels[~spelt], counts[~spelt]
    return [code for code, count in zip(levels[spelt].tolist(), counts[spelt]) if _stands_out(code, count, *rest)]


def _is_yes_no_or_unknown(cells: np.ndarray) -> bool:
    """Among outcomes of 0 and 1, a few of -1 would count as worse than a no."""
    return np.unique(cells[~np.isnan(cells)]).tolist() == [-1, 0, 1] and bool(np.mean(cells == -1) < 0.2)


def sentinels(table: pa.Table, names: Iterable[str], spec: Spec, schema: Schema) -> Iterator[tuple[str, list[float]]]:
    """Each numeric column among `names` that holds such codes, unless `--real` vouches for it."""
    for name in names:
        is_open = schema.column(name).kind == "numeric" and fold(name) not in map(fold, spec.real)
        cells = table[name].to_numpy() if is_open else np.empty(0)
        if codes := codes_in(cells) or [-1.0] * (name == spec.outcome and _is_yes_no_or_unknown(cells)):
            yield name, codes


def refuse_sentinels(table: pa.Table, names: Iterable[str], spec: Spec, schema: Schema) -> None:
    if not (found := dict(sentinels(table, names, spec, schema))):
        return
    spelt = {name: ",".join(map(values.label, [*schema.column(name).missing, *found[name]])) for name in found}
    lines = [
        f"Column {name!r} holds {' and '.join(map(values.label, codes))} in "
        f"{np.isin(table[name].to_numpy(), codes).mean():.2%} of its rows, which looks like a code for a missing value."
        for name, codes in found.items()
    ]
    missing = [word for name in found for word in ("--missing", f"{name}={spelt[name]}")]
    missing += ["--drop-incomplete"] * bool(found.keys() - {*schema.features})
    real = [word for name in found for word in ("--real", name)]
    raise InputError(
        "\n".join([*lines, f"If so, add {shlex.join(missing)}. If it is a true value, add {shlex.join(real)}."])
    )
