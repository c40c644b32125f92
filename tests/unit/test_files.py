import gzip
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pnn_dist import InputError
from pnn_dist.data import files
from pnn_dist.data.columns import infer, typed
from pnn_dist.data.finding import find
from pnn_dist.data.levels import level_codes
from pnn_dist.spec import Reading

CLEAN = pd.DataFrame(
    {
        "age": [31.5, np.nan, 1200.25, -4.0],
        "seen": pd.to_datetime(["2024-01-02", "2024-03-13", None, "2023-12-31"]),
        "code": ["007", "010", "007", None],
        "note": ['said "no",\nthen; left', "é", "#1", "x"],
        "member": [True, False, True, False],
    }
)


def read(path, **reading):
    reading = Reading(**reading)
    table = files.stacked([table for each in find(str(path)) for table in files.read(each, reading, root=str(path))])
    return typed(
        table, [infer(name.strip().lower(), table[name]) for name in table.column_names], 0, reading
    ).to_pandas()


@pytest.fixture
def expected(tmp_path):
    CLEAN.to_parquet(tmp_path / "clean.parquet")
    return read(tmp_path / "clean.parquet")


SAVED = {
    "plain": lambda: CLEAN.to_csv(index=False),
    "an empty first column": lambda: pd.concat([pd.Series(name=""), CLEAN], axis=1).to_csv(index=False),
    "semicolons and decimal commas": lambda: CLEAN.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "tabs": lambda: CLEAN.to_csv(index=False, sep="\t", date_format="%m/%d/%Y"),
    "byte-order mark and CRLF": lambda: "\ufeff" + CLEAN.to_csv(index=False, lineterminator="\r\n"),
    "a title": lambda: "Visits, 2024\n\n" + CLEAN.to_csv(index=False),
    "a padded title": lambda: "Visits,,,,\n,,,,\n" + CLEAN.to_csv(index=False),
    "empty rows": lambda: CLEAN.to_csv(index=False) + ",,,,\n\n",
    "Excel's short dates": lambda: CLEAN.to_csv(index=False, date_format="%d-%b-%y"),
    "short dates with times": lambda: CLEAN.to_csv(index=False, date_format="%m/%d/%y %H:%M"),
    "spaces before quotes": lambda: CLEAN.to_csv(index=False).replace(",007,", ', "007",').replace(",seen", ', "seen"'),
    "other headers": lambda: CLEAN.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False),
    "other spellings": lambda: CLEAN.assign(
        age=["31.5", "N/A", "$1,200.25", "(4)"], member=["Yes", "no", "YES", "No"]
    ).to_csv(index=False, date_format="%d %b %Y"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(form, expected, tmp_path):
    (tmp_path / "saved.csv").write_text(SAVED[form](), newline="")
    pd.testing.assert_frame_equal(read(tmp_path / "saved.csv"), expected)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-8-sig", "utf-32"])
def test_every_form_of_unicode_needs_no_flag(encoding, expected, tmp_path):
    CLEAN.to_csv(tmp_path / "saved.txt", index=False, sep="\t", encoding=encoding, lineterminator="\r\n")
    pd.testing.assert_frame_equal(read(tmp_path / "saved.txt"), expected)


def test_a_workbook_gives_its_one_table_or_the_one_that_is_named(expected, tmp_path):
    sheets = {"Read me": pd.DataFrame({"About": ["Visits", "of 2024"]}), "Visits": CLEAN, "Older": CLEAN[:2]}
    for count in (2, 3):
        with pd.ExcelWriter(tmp_path / f"{count}.xlsx") as book:
            for name, sheet in list(sheets.items())[:count]:
                sheet.to_excel(book, sheet_name=name, index=False)
    pd.testing.assert_frame_equal(read(tmp_path / "2.xlsx"), expected)
    with pytest.raises(InputError, match=r"'Visits', 'Older'\. Name one with --sheet"):
        read(tmp_path / "3.xlsx")
    pd.testing.assert_frame_equal(read(tmp_path / "3.xlsx", sheet="visits"), expected)


def test_a_decimal_mark_does_not_apply_to_a_workbooks_numbers(tmp_path):
    pd.DataFrame({"x": [1.125, "n/a", 2.375], "spelt": ["1,5", "2", "3"], "code": ["1.10", "01", "x"]}).to_excel(
        tmp_path / "a.xlsx", index=False
    )
    found = read(tmp_path / "a.xlsx", decimal=",")
    assert found[["x", "spelt", "code"]].loc[0].tolist() == [1.125, 1.5, "1.10"]


def test_a_number_beside_decimal_commas_keeps_its_value(tmp_path):
    frame = pd.DataFrame({"x": [1.125, "1,5", None, 3], "n": 1})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    table = files.from_frame(frame)
    for found in (read(tmp_path / "a.xlsx")["x"], typed(table, [infer("x", table["x"])])["x"]):
        np.testing.assert_array_equal(found, [1.125, 1.5, np.nan, 3])


def test_a_time_with_no_zone_takes_none_from_the_row_before():
    table = pa.table({"t": ["1970-01-02T09:00:00+09:00", "1970-01-03T00:00:00", "1970-01-04 06:00Z", "1970-01-05"]})
    assert typed(table, [infer("t", table["t"])])["t"].to_pylist() == [1, 2, 3.25, 4]


def test_vectors_as_numpy_writes_them():
    table = pa.table({"v": ["[0.5 2.  -3e-2]", None]})
    assert typed(table, [infer("v", table["v"])])["v"].to_pylist() == [pytest.approx([0.5, 2, -0.03]), None]


def test_any_separator_with_any_decimal_mark_title_and_empty_row(tmp_path):
    rng = np.random.default_rng(0)
    for separator, mark, title, _ in product(",;\t|", ".,", ["", "Cases\n\n", "Of 2024, final\n"], range(3)):
        frame = pd.DataFrame(rng.normal(size=(rng.choice([3, 50]), rng.integers(3, 9))).round(2)).add_prefix("c")
        frame = frame.assign(note=rng.choice(["a, b", "x; y", "z"], len(frame)))
        text = title + frame.to_csv(index=False, sep=separator, decimal=mark) + 2 * separator + "\n"
        (tmp_path / "a.csv").write_text(text)
        pd.testing.assert_frame_equal(read(tmp_path / "a.csv").iloc[:, 1:], frame, check_dtype=False)


def test_the_clean_file_has_the_right_values(expected):
    assert expected["seen"][0] == (pd.Timestamp("2024-01-02") - pd.Timestamp(0)).days
    assert expected["code"][:3].tolist() == ["007", "010", "007"]
    assert expected["member"].tolist() == [1, 0, 1, 0]


def test_json_lines_gzip_folders_and_globs(expected, tmp_path):
    CLEAN.to_json(tmp_path / "all.jsonl", orient="records", lines=True, date_format="iso")
    (tmp_path / "ALL.CSV.GZ").write_bytes(gzip.compress(CLEAN.to_csv(index=False).encode()))
    CLEAN.to_excel(tmp_path / "all.xlsx", index=False, startrow=2)
    (parts := tmp_path / "parts").mkdir()
    CLEAN[:2].to_parquet(parts / "a.parquet")
    CLEAN[2:].iloc[:, ::-1].astype({"age": "float32"}).to_parquet(parts / "b.parquet")
    (parts / "_SUCCESS").touch()
    (parts / "~$open.xlsx").touch()
    for path in ("all.jsonl", "all.xlsx", "ALL.CSV.GZ", "parts", "parts/*.parquet", "**/[ab].parquet"):
        pd.testing.assert_frame_equal(read(tmp_path / path), expected)


def test_long_quoted_notes_are_read_whole(tmp_path):
    frame = pd.DataFrame({"n": range(30), "note": 'Said "no"; left, and\nreturned.\t' * 3000, "y": 1})
    frame.to_csv(tmp_path / "a.csv", index=False)
    [table] = files.read(str(tmp_path / "a.csv"), Reading())
    assert table["note"].to_pylist() == frame["note"].tolist()


def test_partition_folders_add_their_column(tmp_path):
    for arm in ("a", "b"):
        (tmp_path / f"arm={arm}").mkdir()
        pd.DataFrame({"y": [1]}).to_parquet(tmp_path / f"arm={arm}" / "part.parquet")
    assert read(tmp_path)["arm"].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message", "remedy", "value"),
    [
        ("x,y\n01/02/2024,1\n03/04/2024,2\n", "--day-first", {"day_first": True}, 19754),
        ("x;y\n1,234;1\n5,678;2\n", "--decimal", {"decimal": ","}, 1.234),
        ("x,y\n3,é\n4,è\n", "--encoding", {"encoding": "cp1252"}, 3),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_remedy(text, message, remedy, value, tmp_path):
    (path := tmp_path / "a.csv").write_text(text, "cp1252")
    with pytest.raises(InputError, match=message):
        read(path)
    assert read(path, **remedy)["x"][0] == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,a\n1,2,3\n", "More than one column is called 'a'"),
        ("a,b,c\n1,2,3\n4,5,6,7\n8,9,10\n", "line 3 has 4 cells"),
        ("a,b\n" + "".join(f"{i},1\n" for i in range(40)) + "<5,1\n", "'a', row 41: '<5' is not a number"),
        ('a,b\n1,"big\n' + "2,x\n" * 9, "a quote before 'big' is not closed"),
        ('a,b\n1,"big\n2,x\n\n' + "2,x\n" * 9, "a quote before 'big' is not closed"),
        ('a,b\n1,x\n1,"big\n2,x\n', "a quote before 'big' is not closed"),
        ("a,b,\n" + "1,2,\n" * 50 + "1,2,3\n", "column 3 has values but no name"),
        ("a,b\n25/01/55,1\n03/02/69,2\n", "row 1: the century is not clear"),
        ("a,b\n1,1\ninf,2\n", "row 2: the value is infinite"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv")


def test_a_stated_reading_is_binding_and_the_training_file_settles_the_rest():
    with pytest.raises(InputError, match="row 2"):
        typed(
            table := pa.table({"d": ["03/02/2024", "02/13/2024"]}), [infer("d", table["d"])], 0, Reading(day_first=True)
        )
    assert typed(pa.table({"x": ["1,234"]}), [infer("x", pa.array(["1,234.50"]))])["x"].to_pylist() == [1234]


def test_mixed_date_spellings_and_pandas_own_types():
    frame = pd.DataFrame(
        {
            "d": ["1970-01-03", "14/01/1970"],
            "cut": pd.cut([1, 9], [0, 5, 10]),
            "month": pd.period_range("2024-01", periods=2, freq="M"),
        }
    )
    table = files.from_frame(frame)
    assert typed(table, [infer("d", table["d"])])["d"].to_pylist() == [2, 13]
    assert table.to_pylist()[1] == {"d": "14/01/1970", "cut": "(5, 10]", "month": "2024-02"}


def test_levels_ignore_case_and_survive_a_reader_that_dropped_zeros():
    codes = level_codes(pa.array(["\uff2eORTH\u00a0", "7", "west", None, "n/a", "NA"]), ["north", "007", "NA"])
    np.testing.assert_array_equal(codes, [0, 1, -1, np.nan, np.nan, 2])
