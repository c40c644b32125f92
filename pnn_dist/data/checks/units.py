"""The search for rows that belong together although no identifier says so, as after a join or a repeated export.

Such rows agree in several columns, and they got the same treatment because it was decided once for all of them.
Rows that agree by chance got the same treatment only as often as their features predict.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from pnn_dist.data.checks.dependence import Intraclass, Sample, numbered

MIN_UNITS = 50  # with fewer distinct keys, a shared treatment is more likely a rule about the features
MAX_COLUMNS = 24  # that the search combines, those with the fewest ties first
STARTS = 3  # the columns with the fewest ties, from each of which a key is grown
MOSTLY_SHARED = 0.4  # a correlation


def _ties(keys: np.ndarray) -> float:
    """The chance that two rows have the same key."""
    return float(np.square(np.bincount(keys) / len(keys)).sum())


def _extended(key: list[str], levels: Mapping[str, np.ndarray], treatment: np.ndarray) -> tuple[float, list[str]]:
    """Add columns to the key for as long as that strengthens the evidence, and return its z score with the key.

    A column that is constant within a unit parts only rows that met by chance, so it raises the score.
    Any other column also parts rows of one unit, and lowers it.
    """
    keys, rows = numbered(*(levels[name] for name in key)), np.arange(len(treatment))
    best = Intraclass.of(keys, treatment).z
    while (tied := np.bincount(keys)[keys] > 1).any() and len(key) < len(levels):
        keys, rows = keys[tied], rows[tied]
        finer, tied_treatment = {n: numbered(keys, levels[n][rows]) for n in levels if n not in key}, treatment[rows]
        z, name = max((Intraclass.of(each, tied_treatment).z, name) for name, each in finer.items())
        if z <= best:
            break
        best, key, keys = z, [*key, name], finer[name]
    return best, key


def _matters(shared: Intraclass) -> bool:
    """Either most tied rows belong together, or enough of them do to make an interval a quarter too narrow."""
    return shared.is_clear and (shared.correlation > MOSTLY_SHARED or shared.design_effect > 1.75)


def _candidates(levels: Mapping[str, np.ndarray], treatment: np.ndarray) -> Iterator[list[str]]:
    """Keys whose rows may share a treatment, the strongest first."""
    names = list(levels)
    found = [_extended([name], levels, treatment) for name in names[:STARTS]]
    found += [_extended(names, levels, treatment)] if names else []
    yield from map(list, dict.fromkeys(tuple(sorted(key)) for _, key in sorted(found, reverse=True)))


def _completed(key: list[str], levels: Mapping[str, np.ndarray]) -> list[str]:
    """Every column in which practically all the rows with one key agree."""
    keys = numbered(*(levels[name] for name in key))
    repeats = len(keys) - keys.max() - 1
    return sorted(name for name in levels if numbered(keys, levels[name]).max() - keys.max() <= 0.01 * repeats)


def _shows_in_features(key: list[str], sample: Sample, treatment: np.ndarray) -> bool:
    """Equal outcomes alone prove nothing: where each arm has its own prices, equal revenues have the same arm."""
    keys = numbered(np.zeros(len(treatment)), *(sample.cells(name) for name in key if name != sample.spec.outcome))
    return bool(keys.any()) and _matters(Intraclass.of(keys, sample.residuals(treatment, sample.features, keys)))


def shared_key(sample: Sample, treatment: np.ndarray) -> list[str] | None:
    """The columns in which the rows of one unit agree, if `treatment` is shared beyond what the features predict."""
    columns = {name: numbered(sample.cells(name)) for name in [*sample.features, sample.spec.outcome]}
    ties = {name: _ties(keys) for name, keys in columns.items()}
    if ties[sample.spec.outcome] > 0.05:  # a split along an outcome with few values would bias every model
        del ties[sample.spec.outcome]
    levels = {name: columns[name] for name in sorted(ties, key=ties.__getitem__)[:MAX_COLUMNS] if ties[name] < 1}
    for key in _candidates(levels, treatment):
        keys = numbered(*(levels[name] for name in key))
        if _ties(keys) > 1 / MIN_UNITS or not _matters(Intraclass.of(keys, treatment)):
            continue
        if sample.spec.outcome in key and not _shows_in_features(_completed(key, levels), sample, treatment):
            continue
        left = sample.residuals(treatment, list(dict.fromkeys([*sample.features, *key])), keys)
        unexplained, shared = np.square(left).sum() / np.square(treatment).sum(), Intraclass.of(keys, left)
        # Tied rows also share the model's error, which is taken to be at most a fifth of what the model explains.
        if _matters(shared) and shared.correlation * unexplained > 0.2 * (1 - unexplained):
            # Among many ties by chance, even a small error of that model adds up. It cannot pass for sharing where the
            # features predict nothing, or where every row is repeated.
            copies = np.bincount(numbered(*columns.values(), sample.arms))
            if shared.correlation > MOSTLY_SHARED or unexplained > 0.995 or np.gcd.reduce(copies) > 1:
                return _completed(key, levels)
    return None
