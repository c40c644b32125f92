"""Time the text encoder against sentence-transformers, and `pnn embed` against the bare encoder.

python -m benchmarks.embed peer
python -m benchmarks.embed command [--documents 12000]
"""

import argparse
import tempfile

import numpy as np
import pandas as pd

from benchmarks.process import pnn, timed
from pnn_dist.datasets import notes
from pnn_dist.embed import TextEncoder

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def corpus(count):
    """Distinct notes of 2 to 20 sentences, all within the model's window."""
    rng = np.random.default_rng(0)
    sentences = [*notes.ASIDES, *(each for some in notes.FINDINGS for each in some)]
    return [f"Visit {at}. " + " ".join(rng.choice(sentences, rng.integers(2, 21))) for at in range(count)]


def peer():
    from sentence_transformers import SentenceTransformer

    texts, ours, theirs = corpus(300), TextEncoder(MODEL), SentenceTransformer(MODEL)
    np.testing.assert_allclose(ours.encode(texts[:40]), theirs.encode(texts[:40]), atol=1e-5)
    stock = {size: timed(theirs.encode, texts, batch_size=size)[1] for size in (8, 16, 32, 64)}
    best, seconds = min(stock, key=stock.get), timed(ours.encode, texts)[1]
    print(
        f"sentence-transformers {stock[best]:.2f} s at batch size {best}, "
        f"ours {seconds:.2f} s ({stock[best] / seconds:.1f}x)"
    )


def run_command(texts):
    """`pnn embed` with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame({"note": texts}).to_parquet(f"{folder}/notes.parquet")
        flags = ["--text", "note", "--model", MODEL, "--out", f"{folder}/out", "--cache", f"{folder}/cache"]
        return pnn("embed", f"{folder}/notes.parquet", *flags)


def command(documents):
    texts, encoder = corpus(documents), TextEncoder(MODEL)
    encoder.encode(texts[-50:])
    bare = len(texts[::4]) / timed(encoder.encode, texts[::4])[1]
    for some in (texts[: documents // 10], texts):
        seconds, peak, _ = run_command(some)
        print(
            f"{len(some):,} documents: {seconds:.0f} s from start to exit, "
            f"{len(some) / seconds / bare:.0%} of the bare {bare:.1f} a second, {peak:,.0f} MB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["peer", "command"])
    parser.add_argument("--documents", type=int, default=12_000)
    args = parser.parse_args()
    peer() if args.which == "peer" else command(args.documents)
