import asyncio

import numpy as np

from pnn_dist.policy.choice import explored
from pnn_dist.serving.batching import Batcher


def test_batches_keep_their_budget_and_order_and_each_item_its_own_result_or_error():
    sizes, batches = np.random.default_rng(0).integers(1, 14, 300).tolist(), []

    async def work(items):
        batches.append(items)
        await asyncio.sleep(0)
        return [1 / (item % 50) for item in items]

    async def run():
        batcher = Batcher(work, 12)
        futures = [batcher(item, size) for item, size in enumerate(sizes)]
        futures[7].cancel()
        return await asyncio.gather(*futures, return_exceptions=True)

    for item, result in enumerate(asyncio.run(run())):
        if item == 7 or item % 50 == 0:
            assert isinstance(result, asyncio.CancelledError if item == 7 else ZeroDivisionError)
        else:
            assert result == 1 / (item % 50)
    assert all(len(batch) == 1 or sum(sizes[item] for item in batch) <= 12 for batch in batches)
    assert max(map(len, batches)) > 2 and [batch[0] for batch in batches] == sorted(batch[0] for batch in batches)


def test_a_stated_propensity_is_the_share_of_all_lots_that_draw_the_option():
    rng, split_hashes = np.random.default_rng(0), np.r_[np.arange(9999) / 9999, 1 - 2**-53]
    for rate in (0.05, 0.4, 1):
        for allowed in rng.random((20, 5)) < 0.6:
            allowed[best := rng.integers(5)] = True
            option, chance = explored(
                np.full(len(split_hashes), best), np.tile(allowed, (len(split_hashes), 1)), rate, split_hashes
            )
            shares = np.bincount(option, minlength=5) / len(split_hashes)
            np.testing.assert_allclose(chance, shares[option], atol=3e-4)
            assert ((shares > 0) == allowed).all()
