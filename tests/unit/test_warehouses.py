"""Tables as Spark, Athena, BigQuery, Delta, polars and pandas hand them over."""

import gzip
import os
from datetime import datetime, time

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import pnn_dist
from pnn_dist import InputError, storage
from pnn_dist.data import files, frames
from pnn_dist.data.columns import Column, infer, typed
from pnn_dist.data.finding import find
from pnn_dist.data.pieces import typed_from
from pnn_dist.spec import Reading
from tests.support import ARMS, arms_log, prepared, surveyed

ROWS = pd.DataFrame({"n": range(100), "shop": np.resize(["a", "b"], 100)})


def read(path):
    return files.stacked([table for each in find(str(path)) for table in files.read(each, Reading(), root=str(path))])


def as_numbers(cells):
    table = pa.table({"x": cells})
    return typed(table, [infer("x", table["x"])])["x"].to_pylist()


def test_a_date_that_means_never_survives_int96_and_text(tmp_path):
    dates = [datetime(9999, 12, 31), datetime(2024, 1, 2, 12), datetime(1, 1, 1)]
    pq.write_table(pa.table({"t": dates}), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert read(tmp_path)["t"].to_pylist() == dates
    assert as_numbers(list(map(str, dates))) == as_numbers(dates) == [2932896, 19724.5, -719162]


def test_a_delta_table_gives_its_current_rows_and_a_part_of_one_is_refused(tmp_path):
    write_deltalake(table := tmp_path / "t", ROWS, partition_by="shop")
    write_deltalake(table, ROWS.assign(n=ROWS.n + 100), mode="overwrite")
    version = storage.content_version(f"{table}/_delta_log")
    DeltaTable(table).delete("n >= 150")
    assert sorted(read(table)["n"].to_pylist()) == [*range(100, 150)] and read(table) == read(table)
    assert storage.content_version(f"{table}/_delta_log") != version
    for part in (tmp_path, table / "shop=a", table / "*/*.parquet"):
        with pytest.raises(InputError, match=r"Delta format.*Name that folder"):
            read(part)


@pytest.mark.parametrize(
    ("name", "mark"), [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")]
)
def test_other_table_formats_are_refused_with_the_way_round(name, mark, tmp_path):
    storage.write(f"{tmp_path}/{mark}", "{}")
    storage.write(f"{tmp_path}/data/0.parquet", ROWS.to_parquet())
    for path in (tmp_path, tmp_path / "data", tmp_path / "**/*.parquet"):
        with pytest.raises(InputError, match=f"{name} format.*Export it as Parquet"):
            read(path)


def test_no_file_of_rows_in_a_folder_is_skipped(tmp_path):
    lines = ROWS.to_json(orient="records", lines=True).encode()
    parts = {
        "20240101_00042_abcde": ROWS.to_parquet(),
        "0000_part_00.c000": ROWS.to_parquet(),
        "part-00000-c000.json": lines,
        "000000_0.gz": gzip.compress(lines),
        "_2024.csv": ROWS.to_csv(index=False),
        "more.txt": ROWS.to_csv(index=False),
    }
    others = [
        "_SUCCESS",
        ".part-0.crc",
        "_committed_1",
        "_temporary/0/a.parquet",
        "README.txt",
        "a.png",
        "q.csv.metadata",
    ]
    for name, content in (parts | dict.fromkeys(others, "x") | {"part-00001.json": ""}).items():
        storage.write(f"{tmp_path}/{name}", content)
    assert len(read(tmp_path)) == 100 * len(parts)
    (tmp_path / "rest.avro").write_bytes(b"Obj\x01")
    with pytest.raises(InputError, match=r"rest\.avro may hold rows"):
        read(tmp_path)


def test_text_that_is_stored_as_binary_is_text():
    log = arms_log(600)[0].assign(arm=lambda log: log.arm.map({0: "call", 1: "mail"}))
    stored = log.assign(region=log.region.str.encode("utf-8"), arm=log.arm.str.encode("utf-8"))
    (problem, encoding, cases), (other, same, again) = prepared(log), prepared(stored)
    assert (problem.options.arms, encoding.features) == (other.options.arms, same.features)
    np.testing.assert_array_equal(cases.codes, again.codes)


def test_a_named_range_index_is_a_column(tmp_path):
    ROWS.set_axis(pd.RangeIndex(7, 307, 3, name="case")).to_parquet(tmp_path / "a.parquet", row_group_size=30)
    assert read(tmp_path)["case"].to_pylist() == [*range(7, 307, 3)]


def test_long_ids_stay_apart(tmp_path):
    ids = [str(10**22 + at // 5) for at in range(600)]
    (tmp_path / "a.jsonl").write_text("".join(f'{{"id": {each}, "x": 0.5}}\n' for each in ids))
    assert read(tmp_path).to_pydict() == {"id": ids, "x": [0.5] * 600}
    log = arms_log(600)[0].assign(arm=np.random.default_rng(0).integers(2, size=120).repeat(5))
    for customer in (ids, [2**62 + at // 5 for at in range(600)]):
        assert len(np.unique(prepared(log.assign(customer_id=customer))[2].groups)) == 120


def test_an_image_struct_gives_its_bytes_or_else_its_file(tmp_path):
    (tmp_path / "a.png").write_bytes(b"of a")
    cells = [
        {"bytes": None, "path": "a.png"},
        {"bytes": b"own", "path": "gone.png"},
        None,
        {"bytes": None, "path": None},
    ]
    column = [Column(name="x", kind="image")]
    assert typed(pa.table({"x": cells}), column, origin=f"{tmp_path}/t")["x"].to_pylist() == [
        b"of a",
        b"own",
        None,
        None,
    ]
    with pytest.raises(InputError, match="row 1: there is no file"):
        typed(pa.table({"x": cells}), column)


@pytest.mark.parametrize(
    ("arms", "options"),
    [
        (["2.1", "2.9", "2.10"], ["2.1", "2.10", "2.9"]),
        (["2.50", "3.00", "2.25"], [2.25, 2.5, 3.0]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["Mail", "Mail", "MAIL", "none"], ["Mail", "none"]),
    ],
)
def test_labels_that_the_log_keeps_apart_stay_apart(arms, options):
    log = arms_log(600)[0].assign(arm=np.resize(arms, 600))
    problem, _, cases = prepared(log)
    assert problem.options.arms["arm"] == options and len(np.unique(cases.option)) == len(options)
    assert problem.options.matching(str(options[-1])).tolist() == [False] * (len(options) - 1) + [True]


def test_letter_case_counts_in_a_feature_only_where_it_means_something():
    log, rng = arms_log(2000)[0], np.random.default_rng(0)
    log = log.assign(gene=rng.choice(["BB", "Bb", "bb"], 2000), plan=rng.choice(["pro", "PRO", "free"], 2000))
    log = log.assign(region=log.region.mask(log.index % 3 == 0, log.region.str.upper()), y=log.y + (log.plan == "PRO"))
    levels = {
        each.column: len(each.levels or [])
        for each in prepared(log.assign(app=np.resize(["4.1", "4.10"], 2000)))[1].features
    }
    assert (levels["gene"], levels["plan"], levels["region"], levels["app"]) == (3, 3, 3, 2)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["₹1,200.50", "INR 3"], [1200.5, 3]),
        (["USD 5", "$6", "7 usd", "8"], [5, 6, 7, 8]),
        (["R$ 1.200,50", "R$ 3,00"], [1200.5, 3]),
        (["15%", "0", "2.5 %"], [0.15, 0, 0.025]),
        ([f"{at} kg" for at in range(30)], [*range(30)]),
        (["1970-01-02 06:00:00 UTC", "1970-01-03 12:00:00.000000 UTC"], [1.25, 2.5]),
        (["14:30", "2:30 PM", "12:15 am", "09:00:36"], [14.5, 14.5, 0.25, 9.01]),
        ([time(14, 30), time(0, 15)], [14.5, 0.25]),
        (pd.to_timedelta(["26h", "-30min"]), [26, -0.5]),
        (["1 days 02:00:00", "-1 days +23:30:00", "P1DT2H0M0S", "1 day"], [26, -0.5, 26, 24]),
    ],
)
def test_amounts_and_times_are_understood(cells, numbers):
    assert as_numbers(cells) == pytest.approx(numbers)


@pytest.mark.parametrize(
    "cells", [["$100", "¥100"], ["15", "15%"], ["5%", "$5"], [f"{at} kg" for at in range(30)] + ["9 lb"]]
)
def test_a_column_that_mixes_units_is_refused(cells):
    with pytest.raises(InputError, match="mixes units"):
        as_numbers(cells)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (infer("x", pa.array(["14:30"])), "not a time of day"),
        (Column(name="x", kind="categorical", versions=True), "as text"),
    ],
)
def test_a_bare_number_is_refused_where_it_has_lost_its_meaning(column, message):
    with pytest.raises(InputError, match=message):
        typed(pa.table({"x": [2.1]}), [column])


def test_duckdbs_intervals_and_sparks_dropped_fields():
    assert as_numbers(frames.as_table(duckdb.sql("SELECT INTERVAL '1 day 2 hours' AS x"))["x"]) == [26]
    column = [Column(name="x", kind="categorical")]
    assert typed_from("/t/part-0001.json.gz", pa.table({"n": [1]}), column, 0, Reading())["x"].to_pylist() == [None]


def test_a_later_file_in_another_currency_is_refused():
    with pytest.raises(InputError, match="in '€', and others are in '\\$'"):
        typed(pa.table({"x": ["€3"]}), [infer("x", pa.array(["$1", "$2"]))])


@pytest.mark.parametrize("note", ["Cough; no fever; day {}", "Well, mostly;day {}", "a|b\tday {}"])
def test_one_column_of_notes_is_one_column(note, tmp_path):
    notes = [note.format(at) for at in range(60)] + [None]
    notes[1::3] = ["No complaints" if "; " not in note else each for each in notes[1::3]]
    pd.DataFrame({"note": notes}).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path).to_pydict() == {"note": notes}


def test_a_null_among_vectors_of_a_fixed_size_is_missing(tmp_path):
    table = pa.table({"v": pa.array([[1, 2], None, [3, 4]], pa.list_(pa.float32(), 2))})
    storage.write_table(f"{tmp_path}/a.parquet", frames.as_table(table))
    for each in (table, read(tmp_path)):
        assert typed(each, [infer("v", each["v"])])["v"].to_pylist() == [[1, 2], None, [3, 4]]


def test_any_arrow_frame_is_read_as_pandas_is():
    log = arms_log(600)[0]
    polars = pl.from_pandas(log).with_columns(pl.col("region").cast(pl.Categorical))
    for frame in (polars, pl.from_pandas(log), pa.table(log), pa.table(log).to_reader()):
        assert surveyed(frames.as_table(frame))[1].equals(surveyed(log)[1])
    assert "Collect a lazy one" in pnn_dist.check(polars.lazy(), **ARMS).problems[0]


def test_a_changed_file_has_another_version_whatever_its_size_and_time(tmp_path):
    versions = set()
    for text in ("a\n1\n", "a\n2\n", "a\n1\n"):
        (path := tmp_path / "a.csv").write_text(text)
        os.utime(path, (0, 0))
        versions.add(storage.content_version(str(path)))
    assert len(versions) == 2
