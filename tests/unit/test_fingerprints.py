import numpy as np
import pandas as pd
import pytest

from benchmarks.hostile import coin, logged, people
from pnn_dist.data.fingerprints import Fingerprints, Sketch, learnt_rows
from tests.support import surveyed


def fingerprints(log):
    problem, table = surveyed(log, independent=True)
    return Fingerprints.of(table, list(map(problem.table.column, problem.table.features)), problem.spec, [])


def customers(seed, rows=3000):
    rng = np.random.default_rng(seed)
    return logged(people(rng, rows), coin(rng, rows), rng.normal(size=rows)).assign(score=rng.normal(size=rows))


def voters(seed, rows=20_000):
    """Nearly every row equals others by chance."""
    rng = np.random.default_rng(seed)
    return logged(people(rng, rows)[["age", "region"]], coin(rng, rows), 1 * coin(rng, rows, 0.3))


def test_learnt_rows_are_found_in_any_order_precision_and_letter_case():
    old, new = customers(0), customers(1)
    saved = old[:1000].assign(score=old.score.astype(np.float32), region=old.region.str.upper())
    mixed = pd.concat([saved.assign(score=saved.score.astype(float)), new], ignore_index=True).sample(
        frac=1, random_state=0
    )
    found = learnt_rows(fingerprints(mixed.iloc[:, ::-1]), fingerprints(old), same_groups=False)
    np.testing.assert_array_equal(found, mixed.index < 1000)


def test_a_case_whose_outcome_was_revised_is_learnt_but_one_that_came_back_is_new():
    old = customers(0)
    revised, again = old.assign(y=old.y + 0.1), old.assign(arm=customers(1).arm, y=customers(1).y)
    assert learnt_rows(fingerprints(revised), fingerprints(old), same_groups=False).all()
    assert learnt_rows(fingerprints(again), fingerprints(old), same_groups=False).mean() < 0.01


@pytest.mark.parametrize("draw", [customers, voters])
def test_a_sketch_knows_its_own_rows_from_new_ones(draw):
    sketch = Sketch.of(learnt := fingerprints(draw(0)))
    assert sketch.overlaps(fingerprints(draw(0).sample(frac=1, random_state=0)))
    for new in map(fingerprints, map(draw, range(1, 5))):
        assert not sketch.overlaps(new) and not learnt_rows(new, learnt, same_groups=False).any()


def test_a_sketch_does_not_tell_whether_one_row_was_learnt():
    """The count of a guessed row's bucket is the only evidence, and no count rules the row in or out."""
    learnt, others = fingerprints(customers(0, 20_000)), fingerprints(customers(1, 20_000))
    counts = Sketch.of(learnt).counts
    inside, outside = (counts[rows.whole % len(counts)] for rows in (learnt, others))
    advantage = max(np.mean(inside >= count) - np.mean(outside >= count) for count in range(counts.max()))
    assert outside.min() > 0 and 0.5 + advantage / 2 < 0.62  # how often the best guess is right
