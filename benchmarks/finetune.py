"""True regret on the simulated notes, with a frozen encoder and with its last layers fine-tuned.

python -m benchmarks.finetune [--rows 4000] [--layers 2] [--seeds 1 2 3]
"""

import argparse
import tempfile

import pandas as pd

import pnn_dist
from benchmarks.regret.problems import clinical_notes

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    for seed in args.seeds:
        problem = clinical_notes(seed, rows=args.rows)
        settings = problem.settings | {"outcome": "y", "maximize": True, "test_fraction": 0, "seed": seed}
        with pnn_dist.session(), tempfile.TemporaryDirectory() as out:
            for layers in (None, args.layers):
                model = pnn_dist.fit(problem.log, out=out, finetune={"layers": layers}, **settings)
                given = model.prescribe(problem.cases)["prescribed_treatment"]
                regret = problem.regret(pd.Index(problem.options["treatment"]).get_indexer(given))
                print(
                    f"seed {seed}, layers {layers}: regret {regret:.3f}", model.metrics.get("finetune", ""), flush=True
                )
