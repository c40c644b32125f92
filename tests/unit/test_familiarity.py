import numpy as np
import pandas as pd
import pytest

from pnn_dist import InputError
from pnn_dist.bundle.familiarity import Familiarity
from pnn_dist.data import files
from pnn_dist.data.columns import typed
from tests.support import prepared


def customers(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, rows),
            "income": rng.gamma(4, 12_000, rows).round(),
            "spent": rng.lognormal(4, 1.5, rows).round(2) * (rng.random(rows) < 0.6),
            "rate": rng.beta(2, 9, rows).round(3),
            "region": rng.choice(["north", "south"], rows),
            "year": rng.integers(2021, 2024, rows),
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(60, size=rows), "D"),
            "last_order": np.where(rng.random(rows) < 0.3, np.nan, rng.gamma(2, 9, rows)),
            "arm": rng.integers(2, size=rows),
            "y": rng.normal(size=rows),
        }
    )


@pytest.fixture(scope="module")
def examine():
    problem, encoding, _ = prepared(customers(3000, 0))
    familiarity = Familiarity(encoding.features, problem.table)

    def flags(frame):
        codes = encoding.codes(typed(files.from_frame(frame), problem.table.columns))
        familiarity.check(familiarity.counts(codes))
        return familiarity.as_text(codes).to_pylist()

    return flags


NEW = customers(2000, 1)


def test_rows_like_the_log_are_hardly_ever_flagged_and_no_segment_or_later_date_stops_a_file(examine):
    assert np.mean(pd.notna(examine(NEW))) < 0.002
    later = NEW.assign(year=2027, joined=NEW.joined + pd.Timedelta(days=900))
    for frame in (
        NEW[NEW.spent == 0],
        NEW[NEW.last_order.isna()],
        NEW.nlargest(100, "spent"),
        NEW.nsmallest(50, "income"),
        later,
    ):
        assert len(examine(frame)) == len(frame)


@pytest.mark.parametrize(
    ("change", "flags"),
    [
        ({"income": 50}, "income: out_of_range"),
        ({"age": -5, "region": "mars"}, "age: out_of_range; region: unseen_category"),
        ({"age": None, "last_order": None}, "age: missing"),
        (dict.fromkeys(NEW), "; ".join(f"{name}: missing" for name in sorted(NEW.columns[:-2]))),
    ],
)
def test_a_strange_value_is_flagged(examine, change, flags):
    assert examine(NEW[:1].assign(**change)) == [flags]


@pytest.mark.parametrize(
    "change",
    [
        {"income": NEW.income / 1000},
        {"spent": NEW.spent / 1000},
        {"spent": NEW.spent * 100},
        {"rate": NEW.rate * 100},
        {"rate": NEW.rate / 100},
        {"age": NEW.age * 12},
        {"region": NEW.region.str[0]},
        {"income": None},
    ],
)
def test_a_column_that_is_plainly_another_stops_the_file(examine, change):
    with pytest.raises(InputError, match=rf"^Column '{next(iter(change))}' [^\n]*\n.*--allow-unfamiliar"):
        examine(NEW.assign(**change))
