"""Typed tables: Parquet files, and polars and pandas frames."""

from typing import Any

import numpy as np
import polars as pl

from streamminer.model.errors import InputError
from streamminer_connectors.sources.files.header import create_column_names
from streamminer_connectors.tables.table import RawRows


def read_parquet(name: str, data: bytes) -> RawRows:
    try:
        return _create_rows(pl.read_parquet(data), first=1)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{name}: it cannot be read as Parquet ({cause}).") from None


def convert_frame(frame: Any) -> RawRows:
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, pl.DataFrame):
        if not hasattr(frame, "iloc") or not hasattr(frame, "columns"):
            raise InputError(
                f"A {type(frame).__name__} is not a path, or a pandas or polars frame."
            )
        frame = _convert_pandas_frame(frame)
    return _create_rows(frame, first=0)


def _convert_pandas_frame(frame: Any) -> pl.DataFrame:
    """Convert column by column, because `pl.from_pandas` needs pyarrow and rejects mixed types."""
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()
    names = create_column_names([str(name) for name in frame.columns])
    return pl.DataFrame(
        [_convert_pandas_series(name, frame.iloc[:, index]) for index, name in enumerate(names)]
    )


def _convert_pandas_series(name: str, column: Any) -> pl.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufb":
        return pl.Series(name, column.to_numpy())
    if column.dtype.kind == "M":
        zone = column.dt.tz
        instants = column if zone is None else column.dt.tz_convert(None)
        times = pl.Series(name, instants.to_numpy("datetime64[us]"))
        if zone is None or getattr(zone, "key", str(zone)).upper() == "UTC":
            return times if zone is None else times.dt.replace_time_zone("UTC")
    try:
        codes, values = column.factorize()
    except TypeError:  # Lists and dicts cannot be hashed.
        return pl.Series(name, column.tolist(), strict=False)
    texts = pl.Series(name, [*map(str, values.tolist()), None], pl.String)
    return texts.gather(codes)


def _create_rows(frame: pl.DataFrame, first: int) -> RawRows:
    """Number the rows from `first`. With exactly one list-of-structs column, rows are baskets."""
    row_numbers = np.arange(first, first + frame.height)
    frame = _unnest_structs(frame)
    list_columns = [name for name, dtype in frame.schema.items() if dtype == pl.List(pl.Struct)]
    if len(list_columns) != 1:
        return RawRows(frame, row_numbers, prefers_decimal_point=True)
    sizes = frame[list_columns[0]].list.len().fill_null(0)
    lines = _unnest_structs(frame.select(list_columns).filter(sizes > 0).explode(list_columns))
    offsets = np.append(0, np.cumsum(sizes.to_numpy(), dtype=np.int64))
    return RawRows(
        lines,
        row_numbers,
        frame.drop(list_columns),
        offsets,
        prefix=list_columns[0],
        prefers_decimal_point=True,
    )


def _unnest_structs(frame: pl.DataFrame) -> pl.DataFrame:
    while structs := [name for name, dtype in frame.schema.items() if dtype == pl.Struct]:
        frame = frame.unnest(structs, separator=".")
    return frame
