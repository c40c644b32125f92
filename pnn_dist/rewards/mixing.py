"""Synthetic rows near the real ones. The stacked model labels them, so that a network can learn it closely."""

from dataclasses import replace

import numpy as np

from pnn_dist.data.cases import Cases

MIXED_ROWS = 20_000  # tuned on the regret benchmark


def mixed(cases: Cases, swappable: np.ndarray, seed: int) -> Cases:
    """Return rows that are each a real row with 10 to 50% of its `swappable` features taken from another."""
    rng = np.random.default_rng(seed)
    parents, partners = rng.integers(len(cases), size=(2, MIXED_ROWS))
    swapped = swappable & (rng.random((MIXED_ROWS, len(swappable))) < rng.uniform(0.1, 0.5, (MIXED_ROWS, 1)))
    codes = np.where(swapped, cases.codes[partners], cases.codes[parents])
    return replace(cases[parents], row=np.arange(MIXED_ROWS), codes=codes)
