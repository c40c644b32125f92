"""Embed on a head with no GPU and two nodes that each declare one. Run it in a network namespace."""

import json
import sys
from pathlib import Path

import pandas as pd
from ray.cluster_utils import Cluster

import pnn_dist
from pnn_dist.engine import corpus, session

if __name__ == "__main__":
    model, folder = sys.argv[1], Path(sys.argv[2])
    corpus.CHUNK_CHARACTERS["gpu"] = 4000
    with session.silenced():
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=0, num_gpus=1)
            frame = pd.DataFrame({"note": [f"w{i % 60} w{i // 60} " * 150 for i in range(900)]})
            result = pnn_dist.embed_table(frame, folder / "out", text=["note"], model=model, address=cluster.address)
            (folder / "result.json").write_text(json.dumps(result))
        finally:
            cluster.shutdown()
