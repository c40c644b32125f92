"""A simulated mailing, for the examples in the docstrings."""

import numpy as np
import pandas as pd


def simulate(rows: int = 2000, seed: int = 0) -> pd.DataFrame:
    """A random half of the customers get a coupon, which raises the spending of lapsed ones and lowers the rest's."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"recency": rng.integers(1, 13, rows), "history": rng.gamma(2, 100, rows).round(2)})
    log["offer"] = rng.choice(["coupon", "none"], rows)
    effect = (log.offer == "coupon") * np.where(log.recency > 6, 5, -5)
    return log.assign(spend=rng.normal(20 + log.history / 50 + effect, 4).round(2))
