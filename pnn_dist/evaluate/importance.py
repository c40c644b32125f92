"""Which columns drive the decisions."""

import numpy as np

from pnn_dist.bundle import Bundle
from pnn_dist.data.cases import Cases

ROWS = 2000  # with which a share is good to about 0.01


def importance(bundle: Bundle, cases: Cases) -> dict[str, float]:
    """For each column, the share of prescriptions that change when its values are shuffled; largest first."""
    rng, encoding = np.random.default_rng(0), bundle.encoding
    cases = cases[rng.permutation(len(cases))[:ROWS]]
    usual = bundle.scores(cases.codes, cases.eligible).argmax(1)
    columns = np.array([feature.column for feature in encoding.features])
    shares = {}
    for name in dict.fromkeys(
        columns[encoding.owners[bundle.network.input_layer.source]].tolist()
    ):  # no other can matter
        shuffled = np.where(columns == name, np.roll(cases.codes, 1, axis=0), cases.codes)
        shares[name] = float(
            np.average(bundle.scores(shuffled, cases.eligible).argmax(1) != usual, weights=cases.weight)
        )
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
