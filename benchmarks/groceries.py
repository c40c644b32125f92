"""The paper's protocol on its strawberry pricing problem.

python -m benchmarks.groceries [--recipe default]
"""

import argparse

import pnn_dist
from pnn_dist.datasets import groceries

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", choices=["paper", "default"], default="paper")
    recipe = parser.parse_args().recipe
    print(
        pnn_dist.experiment(
            groceries.trips(), out=f"runs/groceries-{recipe}", recipe=recipe, progress=True, **groceries.SETTINGS
        )
    )
