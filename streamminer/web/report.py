"""`mine … -o report.html`: the dashboard's pages and their data in one self-contained file."""

import html
from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, Literal

import msgspec

from streamminer.batch.mining import MiningResult
from streamminer.engine.finding_set import FindingSet
from streamminer.engine.itemset_query import BinSnapshot
from streamminer.model.settings import Settings
from streamminer.output.csv import format_csv
from streamminer.output.ranking import MAX_DIVERSITY_CANDIDATES
from streamminer.web import assets
from streamminer.web.overview import find_chain_stream
from streamminer.web.pagination import JsonObject, to_sortable_time
from streamminer.web.responses import create_itemset_history, describe_time_units, rank_findings
from streamminer.windowing.calendar import resolve_intervals, uses_integer_times

MAX_REPORT_ROWS = 2_000
"""The row limit of each table."""
MAX_CHARTED_ITEMSETS = 300
MAX_CHARTED_BARS = 300_000
"""Findings get a history in rank order, until this or `MAX_CHARTED_ITEMSETS` is reached.
The companions of those alerts follow, within this limit."""
NOSCRIPT_ROW_COUNT = 30
AXIS_COLUMNS = ("start", "end", "total")

_PAGE_TEMPLATE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<link rel="icon" href="data:image/svg+xml;base64,{icon}">
<style>{style}</style>
</head>
<body>
<noscript><main><h1>{title}</h1>
<p>Open this file in a browser for its tables and charts. These come first in it:</p>
<ol>{noscript_items}</ol></main></noscript>
<script type="application/json" id="report">{data}</script>
<script>{library}</script>
<script type="module">{module}</script>
</body>
</html>
"""


def write_report(
    path: str | Path,
    mining_result: MiningResult | None,
    settings: Settings,
    *,
    kind: Literal["trends", "onshelf", "alerts"],
    title: str,
    alerts: Sequence[Mapping[str, Any]] = (),
    bin_snapshots: Mapping[str, BinSnapshot] = {},
    measure: str = "utility",
    currencies: Mapping[str, str] = {},
    notes: Sequence[str] = (),
    empty_reason: str | None = None,
) -> None:
    """Write the findings of `mining_result`, or else `alerts`.

    `bin_snapshots`, `measure` and `currencies` describe the sales that raised `alerts`. `notes`
    are shown above the results, and `empty_reason` if there is none.
    """
    if mining_result:
        bin_snapshots = {
            finding_set.stream: finding_set.bin_snapshot
            for finding_set in mining_result.finding_sets
            if finding_set.bin_snapshot
        }
        measure, currencies = mining_result.measure, mining_result.currencies
    distinct_currencies = set(currencies.values())
    direction = settings.trend.direction
    trend_tables = ["rising", "falling"] if direction == "both" else [direction]
    table_names = {"trends": trend_tables, "onshelf": ["onshelf"], "alerts": []}[kind]
    tables = {
        name: _build_table(mining_result.finding_sets if mining_result else [], name)
        for name in table_names
    }
    sorted_alerts = sorted(map(dict, alerts), key=lambda alert: -to_sortable_time(alert["raised"]))
    row_lists = [sorted_alerts, *(rows for rows, _ in tables.values())]
    ranked_rows = [row for row in chain.from_iterable(zip_longest(*row_lists)) if row]
    ranked_rows.sort(key=lambda row: row.get("repeat", False))
    streams = sorted(bin_snapshots.keys() | {alert["stream"] for alert in sorted_alerts})
    store_snapshots = [s for name, s in bin_snapshots.items() if not settings.find_rollup(name)]
    data = {
        "overview": {
            "title": title,
            "stream": streams[0] if len(streams) == 1 else None,
            "streams": len(streams),
            "alerts": kind == "alerts",
            "tables": table_names,
            "window": settings.trend.window,
            "measure": measure,
            "currency": distinct_currencies.pop() if len(distinct_currencies) == 1 else "",
            "notes": notes,
            "empty_reason": empty_reason,
            "chain": find_chain_stream(streams, settings),
            "stores": sum(settings.find_rollup(stream) is None for stream in streams),
            **_get_time_range(store_snapshots or list(bin_snapshots.values()), settings),
        },
        "streams": [{"stream": stream} for stream in streams],
        "rollups": {
            stream: {"rollup": rollup.name, **_get_time_range([bin_snapshot], settings)}
            for stream, bin_snapshot in bin_snapshots.items()
            if (rollup := settings.find_rollup(stream))
        },
        "alerts": sorted_alerts,
        "tables": {
            name: [_add_csv_line(row) for row in rows] for name, (rows, _) in tables.items()
        },
        "headers": {name: _format_csv_header(rows) for name, (rows, _) in tables.items()},
        "partial": {name: total for name, (rows, total) in tables.items() if len(rows) < total},
        **_build_histories(ranked_rows, bin_snapshots, settings.trend.window),
    }
    Path(path).write_bytes(_render_page(title, data, ranked_rows[:NOSCRIPT_ROW_COUNT]).encode())


def _build_table(
    finding_sets: Sequence[FindingSet], table_name: str
) -> tuple[list[JsonObject], int]:
    """Return the top-ranked rows of `table_name` over all streams, and its total row count."""
    rows: list[JsonObject] = []
    total_count = 0
    for finding_set in finding_sets:
        indices, repeat_flags, row_count = rank_findings(
            finding_set, table_name, MAX_DIVERSITY_CANDIDATES
        )
        selected = _select_row_indices(repeat_flags)
        pairs = zip(finding_set.to_rows(indices[selected]), selected, strict=True)
        rows += (row | {"repeat": repeat_flags[index]} for row, index in pairs)
        total_count += row_count
        rows.sort(key=lambda row: -(row["share"] if table_name == "onshelf" else abs(row["slope"])))
        rows = [rows[index] for index in _select_row_indices([row["repeat"] for row in rows])]
    return rows, total_count


def _select_row_indices(repeat_flags: Sequence[bool]) -> list[int]:
    """Select the first `MAX_REPORT_ROWS` rows, plus a tenth as many later non-repeats.

    The extra rows matter if all the top rows are about a few items.
    """
    non_repeats = (
        index for index in range(MAX_REPORT_ROWS, len(repeat_flags)) if not repeat_flags[index]
    )
    return [
        *range(len(repeat_flags))[:MAX_REPORT_ROWS],
        *islice(non_repeats, MAX_REPORT_ROWS // 10),
    ]


def _get_time_range(bin_snapshots: Sequence[BinSnapshot], settings: Settings) -> JsonObject:
    """Return the time range of the sales, and the units of their bins and periods."""
    non_empty = [bin_snapshot for bin_snapshot in bin_snapshots if bin_snapshot.bins]
    if bin_snapshots:
        intervals = (
            bin_snapshots[0].calendar.bins.interval,
            bin_snapshots[0].calendar.periods.interval,
        )
    else:
        intervals = resolve_intervals(settings, has_integer_times=uses_integer_times(settings))
    starts = [
        bin_snapshot.calendar.format_time(bin_snapshot.bins[0].start) for bin_snapshot in non_empty
    ]
    ends = [
        bin_snapshot.calendar.format_time(bin_snapshot.bins[-1].end) for bin_snapshot in non_empty
    ]
    return describe_time_units(*intervals) | {
        "opened": min(starts, key=to_sortable_time, default=None),
        "closed": max(ends, key=to_sortable_time, default=None),
        "bins_closed": max((len(bin_snapshot.bins) for bin_snapshot in non_empty), default=0),
    }


def _format_csv_header(rows: Sequence[JsonObject]) -> str:
    return "\ufeff" + format_csv(rows[:1], excluded_column="repeat").partition("\n")[0] + "\n"


def _add_csv_line(row: JsonObject) -> JsonObject:
    """Add the row's CSV line, so that the JavaScript export needs no escaping rules."""
    return row | {"csv": format_csv([row], excluded_column="repeat").partition("\n")[2]}


def _build_histories(
    ranked_rows: Sequence[JsonObject], bin_snapshots: Mapping[str, BinSnapshot], window_size: int
) -> JsonObject:
    """Return the itemset histories. Each stream's bin times and totals appear once, in `axes`."""
    itemsets: list[JsonObject] = []
    axes, bar_count = {}, 0
    keys = dict.fromkeys((row["stream"], *row["items"]) for row in ranked_rows)
    keys = dict.fromkeys(islice(keys, MAX_CHARTED_ITEMSETS))
    keys |= dict.fromkeys(
        (row["stream"], *companion["items"])
        for row in ranked_rows
        if (row["stream"], *row["items"]) in keys
        for companion in row.get("companions", ())
    )
    for stream, *items in keys:
        if bar_count > MAX_CHARTED_BARS:
            break
        if stream in bin_snapshots:
            history = create_itemset_history(
                bin_snapshots[stream].query_itemset(items), window_size
            )
            bar_count += len(history["bins"]["start"]) * (
                1 if stream in axes else 1 + 3 * len(AXIS_COLUMNS)
            )
            axes[stream] = {
                unit: {name: history[unit].pop(name) for name in AXIS_COLUMNS}
                for unit in ("bins", "periods")
            }
            itemsets.append({"stream": stream, "items": items, **history})
    return {"itemsets": itemsets, "axes": axes}


def _render_page(title: str, data: JsonObject, noscript_rows: Sequence[JsonObject]) -> str:
    style, library, module = (
        assets.bundle_stylesheets(),
        assets.read_chart_library(),
        assets.bundle_modules(),
    )

    def format_csp_hash(text: str) -> str:
        return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"

    policy = (
        f"default-src 'none'; script-src {format_csp_hash(library)} {format_csp_hash(module)}; "
        f"style-src {format_csp_hash(style)}; img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    return _PAGE_TEMPLATE.format(
        policy=policy,
        title=html.escape(title),
        icon=b64encode((assets.STATIC_DIRECTORY / "icon.svg").read_bytes()).decode(),
        style=style,
        noscript_items="".join(
            f"<li>{html.escape(_describe_row(row))}</li>" for row in noscript_rows
        ),
        # Escape "<", so that no name can close the script element.
        data=msgspec.json.encode(data).decode().replace("<", r"\u003c"),
        library=library,
        module=module,
    )


def _describe_row(row: JsonObject) -> str:
    """Return `row` as plain text, for viewers that run no script, such as mail previews."""
    if "text" in row:
        return str(row["text"])
    prefix = "" if row["stream"] == "all" else f"{row['stream']}: "
    description = row.get("direction") or f"{row['share']:.2%} while on the shelf"
    return f"{prefix}{' + '.join(row['names'])}, {description}"
