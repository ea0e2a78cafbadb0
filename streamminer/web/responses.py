"""The JSON bodies of the API. A report embeds the same structures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import linear_regression
from typing import NamedTuple

import numpy as np

from streamminer.engine.finding_set import FindingSet
from streamminer.engine.itemset_query import IntervalMeasurement, ItemsetHistory
from streamminer.engine.snapshot_reader import OpenFindings, StreamSummary
from streamminer.mining.result_tables import TrendTable
from streamminer.model.arrays import Ints
from streamminer.model.money import to_currency_units
from streamminer.model.settings import Settings
from streamminer.model.settings.time import DAY, HOUR, MINUTE, SECOND, Interval
from streamminer.output.ranking import iterate_diverse_rows
from streamminer.web.pagination import IndexedRow, JsonObject, index_by_items, to_sortable_time

TABLE_NAMES = ("rising", "falling", "onshelf")
MAX_TABLE_ROWS = 5_000
"""A larger table is truncated to its top-ranked rows, and marked as `partial`."""
MAX_CHART_BARS = 2_000

_INTERVAL_NOUNS = {
    Interval("microsecond", MINUTE): "minute",
    Interval("microsecond", HOUR): "hour",
    Interval("microsecond", DAY): "day",
    Interval("microsecond", 7 * DAY): "week",
    Interval("month", 1): "month",
}


class RankedFindings(NamedTuple):
    """The top-ranked rows of a table, as indices into its finding set."""

    indices: Ints
    repeat_flags: list[bool]
    """For each of `indices`, whether the row repeats an item of a higher-ranked row."""
    total_count: int


@dataclass(frozen=True)
class FindingTables:
    """The open alerts and the top-ranked open findings of one stream, or of all."""

    tables: dict[str, list[IndexedRow]] = field(
        default_factory=lambda: {name: [] for name in TABLE_NAMES}
    )
    total_counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(TABLE_NAMES, 0))
    """The number of open findings per table, before truncation."""
    alerts: list[IndexedRow] = field(default_factory=list)
    continuing_losses: list[IndexedRow] = field(default_factory=list)


def rank_findings(finding_set: FindingSet, table_name: str, max_rows: int) -> RankedFindings:
    """Rank the findings of `table_name`: trends by absolute slope, on-shelf itemsets by share."""
    columns = finding_set.table
    if isinstance(columns, TrendTable):
        indices = np.flatnonzero(columns.direction == (1 if table_name == "rising" else -1))
        scores = np.abs(columns.slope[indices])
    else:
        indices, scores = np.arange(len(columns)), columns.share
    top_indices = indices[np.argsort(-scores, kind="stable")[:max_rows]]
    distinct_indices = set(iterate_diverse_rows(columns.itemsets, top_indices))
    return RankedFindings(
        top_indices, [index not in distinct_indices for index in top_indices.tolist()], len(indices)
    )


def create_finding_tables(findings: OpenFindings, max_rows: int) -> FindingTables:
    """Convert a stream's `findings` to tables of at most `max_rows` rows each."""
    progress_by_key = findings.alert_manager.get_progress()

    def index_alert(data: JsonObject, *, is_continuing: bool = False) -> IndexedRow:
        progress = progress_by_key.get(data["key"])
        return index_by_items(data | {"progress": progress, "continuing": is_continuing})

    losses = findings.alert_manager.get_continuing_losses()
    finding_tables = FindingTables(
        alerts=sort_alerts(map(index_alert, findings.alerts)),
        continuing_losses=[index_alert(data, is_continuing=True) for data in losses],
    )
    for table_name in TABLE_NAMES:
        finding_set = findings.onshelf if table_name == "onshelf" else findings.trends
        indices, repeat_flags, finding_tables.total_counts[table_name] = rank_findings(
            finding_set, table_name, max_rows
        )
        rows = finding_set.to_rows(indices) if len(indices) else []
        if rows and table_name == "onshelf":
            for row, series in zip(rows, findings.onshelf_series[indices].tolist(), strict=True):
                row["by_period"] = [*map(to_currency_units, series)]
        finding_tables.tables[table_name] = [
            index_by_items(row, is_repeat=is_repeat)
            for row, is_repeat in zip(rows, repeat_flags, strict=True)
        ]
    return finding_tables


def sort_alerts(alerts: Iterable[IndexedRow]) -> list[IndexedRow]:
    """Sort `alerts` newest first, with on-shelf alerts, which are seldom urgent, last."""
    return sorted(
        alerts,
        key=lambda entry: (entry.row["kind"] == "onshelf", -to_sortable_time(entry.row["raised"])),
    )


def create_stream_row(summary: StreamSummary, finding_tables: FindingTables) -> JsonObject:
    return {
        "stream": summary.stream,
        "name": summary.name,
        "rollup": summary.rollup,
        "stores": len(summary.members) if summary.rollup else 1,
        "measure": summary.measure,
        "currency": summary.currency,
        "clock": summary.clock,
        "closed": summary.closed,
        "next_close": summary.next_close,
        "silent_since": summary.silent_since,
        "bins_closed": summary.bins_closed,
        "open_baskets": summary.open_baskets,
        "totals": summary.totals,
        "utility": summary.totals[-1] if summary.totals else 0,
        "alerts": len(finding_tables.alerts),
        **finding_tables.total_counts,
    }


def get_enabled_tables(settings: Settings) -> list[str]:
    trend = settings.trend
    trend_tables = [
        name for name in TABLE_NAMES[:2] if trend.enabled and trend.direction in (name, "both")
    ]
    return trend_tables + ["onshelf"] * settings.onshelf.enabled


def describe_time_units(bin_interval: Interval, period_interval: Interval) -> JsonObject:
    """Return the noun for a bin and for a period, and the precision of their times."""

    def describe_unit(interval: Interval, default_noun: str) -> JsonObject:
        has_time_of_day = interval.unit == "microsecond" and interval.length < DAY
        has_seconds = has_time_of_day and interval.length % MINUTE > 0
        return {
            "noun": _INTERVAL_NOUNS.get(interval, default_noun),
            "timed": has_time_of_day,
            "seconds": has_seconds,
            "duration": interval.length / SECOND if interval.unit == "microsecond" else None,
        }

    return {
        "bin": describe_unit(bin_interval, "bin"),
        "period": describe_unit(period_interval, "period"),
    }


def create_itemset_history(history: ItemsetHistory, window_size: int) -> JsonObject:
    """Return an itemset's utility by bin, by period and by item."""
    has_full_window = len(history.bins) >= window_size
    return {
        "bins": _create_chart_columns(history.bins),
        "periods": _create_chart_columns(history.periods),
        "parts": [part._asdict() for part in history.parts],
        "window": _summarise_window(history.bins[-window_size:]) if has_full_window else None,
        "shelf": _summarise_periods(history.periods),
    }


def _create_chart_columns(measurements: Sequence[IntervalMeasurement]) -> JsonObject:
    recent_measurements = measurements[-MAX_CHART_BARS:]
    names = ("start", "end", "total", "utility", "baskets")
    return {
        name: [getattr(measurement, name) for measurement in recent_measurements] for name in names
    }


def _summarise_window(measurements: Sequence[IntervalMeasurement]) -> JsonObject:
    utilities = [measurement.utility for measurement in measurements]
    return {
        "start": measurements[0].start,
        "end": measurements[-1].end,
        "utility": round(sum(utilities), 4),
        "baskets": sum(measurement.baskets for measurement in measurements),
        "slope": round(linear_regression(range(len(measurements)), utilities).slope, 6),
    }


def _summarise_periods(periods: Sequence[IntervalMeasurement]) -> JsonObject | None:
    """Return the on-shelf share over `periods`, or None if the itemset was never sold."""
    onshelf_periods = [period for period in periods if period.baskets and period.total]
    if not onshelf_periods:
        return None
    utility = sum(period.utility for period in onshelf_periods)
    share = utility / sum(abs(period.total) for period in onshelf_periods)
    return {"share": round(share, 9), "periods": len(onshelf_periods)}
