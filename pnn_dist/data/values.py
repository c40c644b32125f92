"""Cells as numbers, dates and labels, however they were spelt. A cell that is neither gives NaN."""

import re
import warnings
from contextlib import suppress
from itertools import product
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

Cells: TypeAlias = pa.Array | pa.ChunkedArray

FLOAT = pa.float64()
WITHOUT_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
DECODED = {pa.binary().id: pa.string(), pa.large_binary().id: pa.large_string()}
LONGEST = 128  # bytes of a date or a spelt-out number. Over a longer one, pandas would take quadratic time.
MAX_PATTERNS = 6  # of dates in one column, each of which costs a pass over the unread cells
CHUNK_ROWS = 10_000  # that pandas parses at a time, as it keeps other threads waiting
BLANKS = ("na", "n/a", "#n/a", "nan", "<na>", "nat", "null", "-", "--", "?", ".", "\\n", "\\\\n")
MISSING = ("", "none", *BLANKS)  # among numbers. Among labels, "None" is an answer.
SHORT_DATE = r"^\d\d?([./ -])(\d\d?|[a-zA-Z]{3})[./ -]\d\d( \d\d?:\d\d(:\d\d)?( [apAP][mM])?)?$"
TRUTH = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0}
CURRENCY = r"(?:[a-z]{0,2}\p{Sc}|usd|eur|gbp|jpy|cny|inr|brl|cad|aud|chf|mxn|krw|sek|nok|dkk|pln|zar|sgd|hkd|nzd)"
MEASURE = r"(?:[mk]?g|mcg|lbs?|oz|[mck]?m|mi|ft|in|m?l|m?s|sec|min|h|hrs?|(?:hour|day|week|month|year)s?|[kmgt]b|°[cf])"
SAME_UNIT = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "inr": "₹", "jpy": "¥", "brl": "r$", "lbs": "lb"}
SAME_UNIT |= {f"{unit}s": unit for unit in ("hr", "hour", "day", "week", "month", "year")}
HOURS = "hours since midnight, or of a length of time"
CLOCK = r"^(-?\d+ days?,? \+?)?\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]m)?$|^-?p(\d+d)?t[\d.hms]+$|^-?\d+ days?$"
NUMBER = r"^[+-]?(([1-9]\d{{0,2}}([{group} ']\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?$|^[+-]?inf(inity)?$"


def is_text(cells: Cells) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def is_number(cells: Cells) -> bool:
    kind = cells.type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_date(cells: Cells) -> bool:
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def is_clock(cells: Cells) -> bool:
    return pa.types.is_time(cells.type) or pa.types.is_duration(cells.type)


def plain(cells: Cells, *, decode: bool = True) -> pa.Array:
    """One piece, neither dictionary-encoded nor a view. With `decode`, text that was stored as binary is text."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if pa.types.is_dictionary(cells.type):
        return plain(cells.dictionary, decode=decode).take(cells.indices)
    cells = cells.cast(WITHOUT_VIEWS[cells.type.id]) if cells.type.id in WITHOUT_VIEWS else cells
    if decode and cells.type.id in DECODED:
        with suppress(pa.ArrowInvalid):
            return cells.cast(DECODED[cells.type.id])
    return cells


def words(cells: Cells) -> pa.Array:
    """Trimmed lower-case text, with every spelling of a missing value as null."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells.cast(pa.string())))
    return pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)


def floats(cells: Cells) -> np.ndarray:
    return (cells if cells.type == FLOAT else cells.cast(FLOAT, safe=False)).to_numpy(zero_copy_only=False)


def numbers(text: pa.Array, mark: str) -> np.ndarray:
    """Read `words` with this decimal mark. Digit groups, `units` and accounting brackets are allowed."""
    if mark == ".":
        try:
            return floats(text)
        except pa.ArrowInvalid:
            pass
    text, group = _short(text), "," if mark == "." else "."
    for pattern, replacement in (
        (r"^\((.*)\)$", r"-\1"),
        ("\u2212", "-"),
        ("[\u00a0\u202f]", " "),
        (f" ?{CURRENCY} ?", ""),
        (rf"(\d) ?{MEASURE}$", r"\1"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    scale = np.where(pc.ends_with(text, "%").fill_null(False), 100, 1)
    text = pc.utf8_rtrim(text, " %")
    text = pc.if_else(pc.match_substring_regex(text, NUMBER.format(group=group, mark=mark)), text, None)
    return floats(pc.replace_substring(pc.replace_substring_regex(text, f"[{group} ']", ""), mark, ".")) / scale


def units(text: pa.Array) -> pa.Array:
    """The currency, measure or percent sign of each of these `words`, or null."""
    found = pc.extract_regex(_short(text), rf"(?P<sign>{CURRENCY}|%)|\d ?(?P<measure>{MEASURE})$")
    found = pc.binary_join_element_wise(*found.flatten(), "")
    usual = pa.array(SAME_UNIT.values()).take(pc.index_in(found, pa.array(SAME_UNIT.keys())))
    return pc.coalesce(usual, found)


def _short(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.greater(pc.binary_length(text), LONGEST), None, text)


def hours(cells: pa.Array) -> np.ndarray:
    """Times of day and lengths of time, typed or as `words`."""
    if pa.types.is_duration(cells.type):
        return floats(cells.cast(pa.duration("us"), safe=False).cast(pa.int64())) / 3600e6
    text = _short(cells.cast(pa.string()))
    text = pc.if_else(pc.match_substring_regex(text, CLOCK), text, None)
    half = floats(pc.index_in(pc.utf8_slice_codeunits(text, -2), pa.array(["am", "pm"])))
    for pattern, replacement in ((" ?[ap]m$", ""), (r"^([^:]*:\d\d)$", r"\1:00")):
        text = pc.replace_substring_regex(text, pattern, replacement)
    text = pc.if_else(pc.match_substring(text, "p"), pc.utf8_upper(text), text)
    read = (pd.to_timedelta(text.to_pandas(), errors="coerce") / pd.Timedelta(hours=1)).to_numpy()
    return np.where(np.isnan(half), read, read % 12 + 12 * half)


def are_whole_numbers(cells: Cells) -> bool:
    """Whether every cell that is present is one, and there is such a cell."""
    present = floats(cells) if is_number(cells) else numbers(words(cells).drop_null(), ".")
    present = present[~np.isnan(present)] if is_number(cells) else present
    return len(present) > 0 and np.array_equal(present, present.round())


def are_codes(cells: Cells) -> bool:
    """Whether the cells could be labels, which numbers with fractions are not."""
    read = floats(cells) if is_number(cells) else numbers(words(cells), ".")
    return not np.nansum(np.abs(np.modf(read)[0]))


def without_mark(cell: object) -> object:
    """A float as text that is the same number under either decimal mark. Any other cell stays as it is."""
    if not isinstance(cell, float) or not np.isfinite(cell):
        return cell
    digits, exponent = f"{cell:.16e}".split("e")
    return f"{digits.replace('.', '')}e{int(exponent) - 16}"


def truths(text: pa.Array) -> np.ndarray:
    spellings = TRUTH | {"1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
    return floats(pa.array(spellings.values()).take(pc.index_in(text, pa.array(spellings.keys()))))


def days(moments: Cells) -> np.ndarray:
    """Days since 1970 in UTC."""
    return floats(moments.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 86_400e6


def dates(text: pa.Array) -> dict[bool | None, np.ndarray]:
    """The readings of `words` as `days`, keyed by whether the day comes first (None for year first)."""
    text = pc.replace_substring_regex(_short(text), r"(:\d[\d.]*) ?(utc|gmt)$", r"\1")  # a time with no zone is in UTC
    series = pc.utf8_upper(text).to_pandas()
    examples = [cell for cell in series.dropna()[:200].drop_duplicates()[:20] if re.search(r"\d.*\W.*\d", cell)]
    if not examples:
        return {}
    formats: dict[bool | None, list[str]] = {None: []}
    if examples := [cell for cell in examples if not re.match(r"\d{4}-", cell)]:
        # pandas takes the year 2020 for the time 20:20, so it guesses from a time that is no year.
        shapes = (re.sub(r"\d\d?:\d\d", "11:58", cell, count=1).title() for cell in examples)
        with warnings.catch_warnings(action="ignore"):
            guesses = {guess_datetime_format(cell.replace("Am", "AM").replace("Pm", "PM")) for cell in shapes}
        if short := re.fullmatch(SHORT_DATE, examples[0]):
            day = short[1].join(["%d", "%b", "%y"] if short[2].isalpha() else ["%m", "%d", "%y"])
            guesses = {day + time for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")}
        formats = {}
        for guess in sorted(filter(None, guesses))[:MAX_PATTERNS]:
            if swap := re.match(r"%[md](.)%[md](.*)", guess):
                formats.setdefault(True, []).append(f"%d{swap[1]}%m{swap[2]}")
                formats.setdefault(False, []).append(f"%m{swap[1]}%d{swap[2]}")
            else:
                formats.setdefault(None, []).append(guess)
    zoned = np.asarray(pc.match_substring_regex(text, r"[t ]\d[\d:.]* ?(z|[+-][\d:]+)$").fill_null(False))

    # pandas cannot hold a year past 2262, and warehouses write 9999-12-31 for "never".
    far = pc.if_else(
        pc.match_substring_regex(text, r"^([3-9]\d{3}|2[3-9]\d\d|0001|1[0-5]\d\d)-\d\d-\d\d($|[t ]\d)"), text, None
    )
    far = days(pc.strptime(pc.utf8_slice_codeunits(far, 0, 10), "%Y-%m-%d", "s", error_is_null=True))

    def read(patterns: list[str]) -> np.ndarray:
        """In one call, pandas would give a time with no zone the offset of the one before it."""
        found, present = far.copy(), series.notna().to_numpy()
        for pattern, has_zone in product(["ISO8601", *patterns], (False, True)):
            rows = np.flatnonzero(np.isnan(found) & present & (zoned == has_zone))
            for some in np.split(rows, range(CHUNK_ROWS, len(rows), CHUNK_ROWS)) if len(rows) else []:
                found[some] = days(pa.array(pd.to_datetime(series[some], format=pattern, errors="coerce", utc=True)))
        return found

    return {order: read(patterns) for order, patterns in formats.items()}


def label(value: object) -> str:
    """One spelling for each value: 1, 1.0 and "1.0" are "1", but "007" is a code."""
    text = str(value).strip()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return text.split(".")[0] if text.endswith("0") and re.fullmatch(r"-?(0|[1-9]\d*)\.0+", text) else text


def unpadded(name: str) -> str:
    return re.sub(r"^0+(?=\d)", "", name) if name.isdigit() else name


def labels(cells: Cells) -> pa.Array:
    """`label` of each cell, with null for an empty one."""
    if pa.types.is_float32((cells := plain(cells)).type):  # or 0.1 would be 0.10000000149
        cells = cells.cast(pa.string()).cast(FLOAT)
    coded = cells.dictionary_encode()
    spelt = coded.dictionary.to_pylist()
    names = [label(value) or None if value == value else None for value in spelt]
    if names == spelt and cells.type == pa.string():
        return cells
    return pa.array(names, pa.string()).take(coded.indices)


def as_amounts(names: pa.Array) -> pa.Array:
    """`labels` among numbers, where "NA" is a missing value, and "2.50" and "2,5" are 2.5."""
    names = pc.replace_substring_regex(names, r"^(-?\d+),(\d\d?)$", r"\1.\2")
    names = pc.replace_substring_regex(names, r"^(-?\d+)(?:(\.\d*[1-9])0+|\.0+)$", r"\1\2")
    return pc.if_else(pc.is_in(pc.utf8_lower(names), pa.array(BLANKS)), None, names)


def are_versions(names: list[str]) -> bool:
    """Whether a last 0 counts, as in 2.9 and 2.10. Amounts have no such 0, or else a fixed number of decimals."""
    fractions = [name.partition(".")[2] for name in names if re.fullmatch(r"\d+\.\d+", name)]
    has_commas = any("," in name for name in names)
    return not has_commas and any(each.endswith("0") for each in fractions) and len(set(map(len, fractions))) > 1


def label_type(names: list[str]) -> str:
    """The Python type that gives these labels back as they are."""
    patterns = {"int": r"-?(0|[1-9]\d*)", "float": r"-?(0|[1-9]\d*)(\.\d*[1-9])?"}
    return next(
        (kind for kind, pattern in patterns.items() if all(re.fullmatch(pattern, name) for name in names)), "str"
    )
