"""Data frames in memory: pandas, and any other that speaks Arrow's stream interface, such as polars."""

from typing import Any

import pandas as pd
import pyarrow as pa

from pnn_dist.data import files
from pnn_dist.errors import InputError


def is_frame(data: object) -> bool:
    return isinstance(data, pd.DataFrame) or hasattr(data, "__arrow_c_stream__")


def materialised(frame: Any) -> Any:
    """A frame that can be read more than once, as a stream or a query cannot."""
    import narwhals

    if not is_frame(frame):
        raise InputError(
            f"The data must be a pandas, polars or Arrow frame, not {type(frame).__name__}. Collect a lazy one first."
        )
    is_eager = isinstance(narwhals.from_native(frame, eager_only=True, pass_through=True), narwhals.DataFrame)
    return frame if is_eager else pa.table(frame)


def as_table(frame: Any) -> pa.Table:
    if isinstance(frame, pd.DataFrame):
        return files.from_frame(frame)
    try:
        return files.checked(pa.table(materialised(frame)))
    except pa.ArrowInvalid as error:
        raise InputError(
            f"The frame has a column of a type that Arrow lacks. Drop it, or cast it to text. {error}"
        ) from None


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """With the named levels of its index as columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def names_in(frame: Any) -> list[str]:
    frame = _flat(frame[:0]) if isinstance(frame, pd.DataFrame) else frame
    return [str(name) for name in (frame.column_names if isinstance(frame, pa.Table) else frame.columns)]


def some_columns(frame: Any, wanted: set[str]) -> pa.Table:
    """The other columns are never converted, so they may hold anything."""
    if isinstance(frame, pd.DataFrame):
        return as_table(_flat(frame).loc[:, [name in wanted for name in names_in(frame)]])
    return as_table(frame.select(sorted(wanted)))


def with_columns(frame: Any, added: pa.Table) -> Any:
    """A frame of the same library, whose own columns and index are untouched."""
    import narwhals

    if isinstance(frame, pd.DataFrame):
        return pd.concat([frame, added.to_pandas().set_axis(frame.index)], axis=1)
    own = narwhals.from_native(frame, eager_only=True)
    return own.with_columns(narwhals.from_arrow(added, backend=own.implementation).iter_columns()).to_native()
