"""Results as data frames."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import polars as pl

from streamminer.engine.finding_set import DIRECTION_NAMES, FindingSet
from streamminer.mining.result_tables import OnshelfTable, take_itemsets
from streamminer.model.arrays import Ints
from streamminer.model.errors import SettingsError
from streamminer.model.money import SCALE
from streamminer.output.formats import select_rows

TIME_COLUMNS = ("start", "end", "raised", "resolved")
_STRING_LIST = pl.List(pl.String)
_ITEM_COLUMNS: dict[str, Any] = {"stream": pl.String, "items": _STRING_LIST, "names": _STRING_LIST}
_INTERVAL_COLUMNS: dict[str, Any] = {"start": pl.String, "end": pl.String, "utility": pl.Float64}
SCHEMAS: dict[str, dict[str, Any]] = {
    "trends": {
        **_ITEM_COLUMNS,
        "direction": pl.String,
        **_INTERVAL_COLUMNS,
        "slope": pl.Float64,
        "baskets": pl.Int64,
        "bins": pl.List(pl.Float64),
    },
    "onshelf": {
        **_ITEM_COLUMNS,
        **_INTERVAL_COLUMNS,
        "share": pl.Float64,
        "baskets": pl.Int64,
        "periods": pl.Int64,
    },
    "alerts": {
        **_ITEM_COLUMNS,
        **dict.fromkeys(["kind", "text", "raised", "resolved", "outcome"], pl.String),
        **_INTERVAL_COLUMNS,
        "slope": pl.Float64,
        "share": pl.Float64,
        "baskets": pl.Int64,
    },
}


def build_alert_frame(jsonl: bytes, *, has_integer_times: bool) -> pl.DataFrame:
    schema = _get_schema("alerts", has_integer_times=has_integer_times)
    return pl.read_ndjson(jsonl, schema=schema) if jsonl else pl.DataFrame(schema=schema)


def build_finding_frame(
    kind: str,
    streams: Iterable[tuple[FindingSet, Ints]],
    *,
    has_integer_times: bool,
    with_z: bool,
) -> pl.DataFrame:
    """Return the findings of `streams`, each in the order given, in the schema of `kind`."""
    schema = _get_schema(kind, has_integer_times=has_integer_times)
    schema |= {"z": pl.Float64} if with_z else {}
    frames = [
        pl.DataFrame(_build_columns(findings, order)).select(*schema).cast(pl.Schema(schema))
        for findings, order in streams
        if len(order)
    ]
    return pl.concat(frames) if frames else pl.DataFrame(schema=schema)


def _get_schema(kind: str, *, has_integer_times: bool) -> dict[str, Any]:
    return {
        name: pl.Int64 if has_integer_times and name in TIME_COLUMNS else dtype
        for name, dtype in SCHEMAS[kind].items()
    }


def _build_columns(findings: FindingSet, order: Ints) -> dict[str, Any]:
    table, calendar = findings.table, findings.calendar
    columns: dict[str, Any] = {
        "stream": pl.repeat(findings.stream, len(order), eager=True),
        **_build_item_lists(findings, order),
        "utility": table.utility[order] / SCALE,
        "baskets": table.baskets[order],
        "z": pl.Series(table.z[order], nan_to_null=True),
    }
    for name, times in ("start", table.start[order]), ("end", table.end[order]):
        columns[name] = times
        if not calendar.has_integer_times:
            distinct_times, indices = np.unique(times, return_inverse=True)
            texts = pl.Series([*map(calendar.format_time, distinct_times.tolist())])
            columns[name] = texts.gather(indices)
    if isinstance(table, OnshelfTable):
        return columns | {"share": table.share[order], "periods": table.periods[order]}
    directions = pl.Series([DIRECTION_NAMES[-1], DIRECTION_NAMES[1]])
    return columns | {
        "direction": directions.gather(np.maximum(table.direction[order], 0)),
        "slope": table.slope[order] / SCALE,
        "bins": pl.Series(table.bins[order] / SCALE),
    }


def _build_item_lists(findings: FindingSet, order: Ints) -> dict[str, pl.Series]:
    """Return the columns "items" and "names", with each row sorted by item."""
    selection, items, names = select_rows(findings, order, sort_items=True)
    offsets, codes = take_itemsets(findings.table.itemsets, order)
    rows = np.repeat(np.arange(len(order)), np.diff(offsets))
    keys = rows << 32 | selection.text_indices[codes]
    keys.sort()
    indices = pl.Series(keys.astype(np.uint32))
    lines = pl.DataFrame(
        {
            "row": pl.Series(rows).set_sorted(),
            "items": pl.Series(items).gather(indices),
            "names": pl.Series(names).gather(indices),
        }
    )
    return lines.group_by("row", maintain_order=True).all().drop("row").to_dict()


def parse_times(frame: pl.DataFrame, time_zones: Collection[str | None]) -> pl.DataFrame:
    """Times are in the one zone of `time_zones`, in UTC if it has several, and naive for None."""
    time_columns = [name for name in TIME_COLUMNS if name in frame.columns]
    if None in time_zones or not time_zones:
        return frame.with_columns(pl.col(time_columns).str.head(19).str.to_datetime("%FT%T"))
    zone = next(iter(time_zones)) if len(time_zones) == 1 else "UTC"
    return frame.with_columns(pl.col(time_columns).str.to_datetime("%FT%T%:z", time_zone=zone))


def convert_to_pandas(frame: pl.DataFrame) -> Any:
    """Convert `frame` without pyarrow, which `DataFrame.to_pandas` would require."""
    try:
        import pandas
    except ImportError as error:
        raise SettingsError("to_pandas needs pandas: pip install pandas") from error

    def convert_column(series: pl.Series) -> Any:
        if series.dtype == pl.List:
            return pandas.Series(series.to_list(), dtype=object)
        values = pandas.Series(series.to_numpy())
        zone = getattr(series.dtype, "time_zone", None)
        return values.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else values

    return pandas.DataFrame({series.name: convert_column(series) for series in frame})
