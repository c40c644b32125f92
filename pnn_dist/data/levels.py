"""The levels of a category, and which labels count as the same one."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import pyarrow.compute as pc

from pnn_dist.data import values
from pnn_dist.data.files import MAX_COLUMNS
from pnn_dist.spec import fold, tidy


def _key(*, cased: bool) -> Callable[[str], str]:
    return tidy if cased else fold


@lru_cache(MAX_COLUMNS)
def _places(levels: tuple[str, ...], cased: bool) -> dict[str, float]:
    blanks = [*values.BLANKS, *map(str.upper, values.BLANKS)]
    places: dict[str, float] = dict.fromkeys(blanks, np.nan)
    # A reader that took the code "007" for a number hands us 7.
    places |= {values.unpadded(level): place for place, level in enumerate(levels)}
    return places | {_key(cased=cased)(level): place for place, level in enumerate(levels)}


def level_codes(cells: values.Cells, levels: Sequence[str], *, cased: bool = False) -> np.ndarray:
    """Each label's place among `levels`: NaN if it is missing, and -1 if it is not there."""
    places, key = _places(tuple(levels), cased), _key(cased=cased)
    coded = values.plain(cells).dictionary_encode("encode")
    known = [np.nan if name is None else places.get(key(name), -1) for name in coded.dictionary.to_pylist()]
    return np.array(known, float)[coded.indices.to_numpy()]


def level_counts(cells: values.Cells, *, cased: bool = False) -> dict[str, int]:
    """The distinct labels, each in its commonest spelling, commonest first."""
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    tally, key = pc.value_counts(cells.drop_null()).to_pylist(), _key(cased=cased)
    for entry in sorted(tally, key=lambda entry: (-entry["counts"], entry["values"])):
        counts[spellings.setdefault(key(entry["values"]), entry["values"])] += entry["counts"]
    return dict(sorted(counts.items(), key=lambda item: (-item[1], fold(item[0]), item[0])))


def differ_by_case(levels: Sequence[str]) -> bool:
    return len(set(map(fold, levels))) < len(set(map(tidy, levels)))


def are_cased_codes(labels: Sequence[str]) -> bool:
    """Whether labels that differ only by letter case are plainly different values, and no slips of typing."""
    spellings = set(map(tidy, labels))
    counts = Counter(map(fold, spellings))
    twins = [label for label in spellings if counts[fold(label)] > 1]
    return bool(twins) and (len(counts) == 1 or any(map(_is_code, twins)))


def _is_code(label: str) -> bool:
    """A genotype such as Aa or AaBB, a token with digits such as a1, or a short one such as mA."""
    is_genotype = re.fullmatch(r"(?i)(([a-z])[/|]?\2 ?){1,20}", label) and label not in (label.upper(), label.lower())
    return bool(is_genotype or re.fullmatch(r"(?=\w*\d)\w+|\w?[a-z][A-Z]\w?", label))
