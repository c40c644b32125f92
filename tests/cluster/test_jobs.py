"""Each spec in jobs/, submitted as a user would, with small data in the place of its own."""

import numpy as np
import pandas as pd
import pytest

import pnn_dist
from pnn_dist import storage
from pnn_dist.data.files import from_frame
from tests.cluster.conftest import DASHBOARD
from tests.support import QUICK_FLAGS, ROOT, pnn, scans

ROWS = 600


@pytest.fixture(scope="module", autouse=True)
def data(s3, cluster):
    rng = np.random.default_rng(0)
    choices = {
        "region": ["north", "south"], "called": [0, 1], "plan": ["basic", "plus", "premium"], "bought": [0, 1],
        "therapy": ["rest", "drug"], "readmitted": [0, 1], "note": ["w1 w2", "w3", "w4 w5 w6"],
        "scan": np.array(scans(4, 0), object), "day": pd.date_range("2024-01-01", periods=90),
    }  # fmt: skip
    ranges = {"tenure": 36, "age": 90, "weight": 120, "spend": 50, "hba1c": 9, "insulin": 20, "metformin": 1000}
    log = pd.DataFrame({name: rng.choice(values, ROWS) for name, values in choices.items()})
    log = log.assign(**{name: rng.uniform(0, top, ROWS) for name, top in ranges.items()})
    log = log.assign(price=rng.uniform(2, 5, ROWS), customer=np.arange(ROWS) // 2)
    storage.write_table("s3://pnn/data/all/part.parquet", from_frame(log))


def submit(name, *flags):
    settings = ["--set=data=s3://pnn/data/all", f"--set=out=s3://pnn/runs/{name}", *flags]
    result = pnn("submit", ROOT / f"jobs/{name}.yaml", *settings, "--address", DASHBOARD)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


ON_CPUS = ["--set=embedding.gpu=false", "--set=embedding.cache=s3://pnn/runs/cache"]


@pytest.mark.parametrize(
    ("name", "options"), [("binary", 2), ("arms", 3), ("dose", 4), ("doses", 9), ("multimodal", 2), ("search", 3)]
)
def test_a_fit(name, options, longformer):
    encoders = [*ON_CPUS, f"--set=text_model={longformer}"] * (name == "multimodal")
    assert "Gain for each case" in submit(name, *QUICK_FLAGS, *encoders)
    assert len(pnn_dist.load(f"s3://pnn/runs/{name}").card.options) == options


def test_a_corpus(longformer):
    assert f"Wrote {ROWS} rows" in submit("embed", *ON_CPUS, f"--set=model={longformer}")
    (part,) = storage.children("s3://pnn/runs/embed", "*.parquet")
    assert len(storage.read_table(part)["note_embedding"][0]) == 32
