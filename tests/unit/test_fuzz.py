"""Whatever the project's parsers are given, they answer or raise `InputError`.

`FUZZ_EXAMPLES=20000 pytest tests/unit/test_fuzz.py` runs them at length, with fresh seeds.
"""

import io
import json
import os
from contextlib import suppress
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from PIL import Image

from pnn_dist import InputError
from pnn_dist.data import files, values
from pnn_dist.data.columns import Column, infer, typed
from pnn_dist.embed import pictures
from pnn_dist.serving.reading import Reader
from pnn_dist.spec import Reading
from tests.integration.client import arrow_stream

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
fuzzed = settings(
    max_examples=EXAMPLES or 100,
    derandomize=not EXAMPLES,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

PIECES = [*"0123456789.,:-+/ %$€()[]eETZ\u2212\u00a0\u0301\0", "kg", "inf", "9" * 30]
PIECES += ["2024-01-02", "9999-12-31", "12/31/24", " 10:30", " pm", " UTC", "Jan", " days", "P1DT"]
CELLS = st.lists(st.sampled_from(PIECES), max_size=7).map("".join) | st.text(max_size=8)
COLUMNS = [
    *(Column(name=kind, kind=kind) for kind in ("numeric", "date", "boolean", "categorical", "text")),
    Column(name="hours", kind="numeric", unit=values.HOURS),
    Column(name="ordinal", kind="ordinal", order=["1", "b"]),
    Column(name="vector", kind="vector", width=2),
]
ROW = dict(zip([column.name for column in COLUMNS], [1.5, "2024-01-02", True, "a", "b", "2:00", "b", [1.0, 2.0]]))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | CELLS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(CELLS, inner, max_size=2),
    max_leaves=4,
)
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), max_size=4)


def damaged(content, edits):
    content = bytearray(content)
    for place, byte in edits:
        content[place % len(content)] = byte
    return bytes(content)


def request(body, *, arrow=False):
    reader = Reader(COLUMNS)
    rows = reader.arrow(body) if arrow else reader.json(body)
    return typed(reader.pooled(rows) if isinstance(rows, list) else rows, COLUMNS) if len(rows) else rows


@fuzzed
@given(st.lists(st.none() | CELLS, min_size=1, max_size=4))
def test_any_cells_are_typed_or_refused(cells):
    cells = pa.array(cells, pa.string())
    for column in [infer("x", cells), *COLUMNS]:
        with suppress(InputError):
            assert len(typed(pa.table({column.name: cells}), [column])) == len(cells)


@fuzzed
@given(
    st.integers(-(10**13), 10**13),
    st.sampled_from(["{}", "${}", "{} EUR", "R$ {}"]),
    st.sampled_from([",.", ".,", " ,"]),
)
def test_an_amount_comes_back_however_it_is_written(cents, form, marks):
    text = form.format(f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks)))
    assert typed(pa.table({"numeric": [text]}), COLUMNS[:1])["numeric"][0].as_py() == pytest.approx(
        cents / 100, rel=1e-14
    )


@fuzzed
@given(
    st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)),
    st.sampled_from(["%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M:%S", "%d %b %Y %H:%M:%S"]),
)
@example(datetime(2020, 1, 2, 20, 20), "%Y/%m/%d %H:%M:%S")
def test_a_moment_comes_back_however_it_is_written(moment, form):
    found = typed(pa.table({"date": [moment.strftime(form)]}), COLUMNS[1:2])["date"][0].as_py()
    assert found == pytest.approx(pd.Timestamp(moment).timestamp() / 86400, abs=2e-5)


@fuzzed
@given(
    st.lists(st.sampled_from([*',;\t|"\n\r ab1\ufeff\0\x1f\x85', "\r\n", "a,b\n", "1,2\n"]), max_size=30).map("".join)
)
def test_any_head_of_a_csv_file_is_read_or_refused(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.csv").write_text(text, newline="")
    with suppress(InputError):
        assert sum(map(len, files.read(str(path), Reading()))) <= len(text.splitlines())


@fuzzed
@given(st.dictionaries(st.sampled_from([*ROW, "DATE", "other"]), JSON, max_size=2), EDITS | st.just([]))
def test_any_json_body_is_read_or_refused(changes, edits):
    with suppress(InputError):
        assert len(request(damaged(json.dumps({"rows": [ROW, ROW | changes]}).encode(), edits))) <= 2


@fuzzed
@given(EDITS, st.sampled_from([pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]))
def test_any_arrow_stream_is_read_or_refused(edits, kind):
    table = pa.Table.from_pylist([ROW] * 3).set_column(3, "categorical", pa.array(["a"] * 3).cast(kind))
    with suppress(InputError):
        assert len(request(damaged(arrow_stream(table), edits), arrow=True)) <= 3


@pytest.mark.filterwarnings("ignore::UserWarning")
@fuzzed
@given(EDITS, st.sampled_from(pictures.FORMATS), st.sampled_from(["L", "RGB"]))
def test_any_image_is_decoded_or_refused(edits, form, mode):
    Image.fromarray(np.arange(192, dtype=np.uint8).reshape(8, 8, 3)).convert(mode).save(file := io.BytesIO(), form)
    with suppress(InputError):
        picture = pictures.decode(damaged(file.getvalue(), edits))
        assert picture.mode == "RGB" and max(picture.size) <= pictures.MAX_ASPECT * min(picture.size)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([ROW | {"date": "2024-01-02" + "1" * 1_000_000}], "is not a date"),
        ([ROW | {"hours": "1" * 1_000_000 + ":00"}], "is not a time"),
        ([[]] * 300_000, "holds over 200,000"),
        ([ROW | {"other": [{}] * 300_000}], "holds over 200,000"),
    ],
    ids=["date", "hours", "lists", "objects"],
)
def test_a_body_that_would_take_long_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        request(json.dumps({"rows": rows}).encode())
    assert len(request(json.dumps({"rows": [ROW | {"text": '\\"[{' * 240_000}]}).encode())) == 1


def test_a_thin_strip_of_an_image_is_refused():
    Image.new("1", (2000, 1)).save(file := io.BytesIO(), "PNG")
    with pytest.raises(InputError, match="100 times the other"):
        pictures.decode(file.getvalue())
