"""The alerts that a view shows, grouped by the action that they need."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from streamminer.engine.snapshot_reader import StreamSummary
from streamminer.web.pagination import IndexedRow, JsonObject

type AlertGroup = Literal["stockouts", "losses", "gains", "explained", "silenced"]


def get_alert_group(alert: JsonObject) -> AlertGroup:
    evidence = alert["evidence"]
    if alert.get("silenced_by"):
        return "silenced"
    if evidence.get("explained_by"):
        return "explained"
    if evidence.get("cause") == "sold_out" and not alert.get("continuing"):
        return "stockouts"
    return "losses" if alert["kind"] in ("falling", "flat") else "gains"


def annotate_alerts(
    entries: Iterable[IndexedRow],
    summaries: Mapping[str, StreamSummary],
    get_units: Callable[[StreamSummary], JsonObject],
    find_silence_ids: Callable[[JsonObject], list[int]],
) -> list[IndexedRow]:
    """Add each alert's `stream_name`, `units`, `silenced_by`, `group` and stock-out `progress`."""
    annotated = []
    for entry in entries:
        row: JsonObject = entry.row | {"silenced_by": find_silence_ids(entry.row)}
        summary = summaries.get(row["stream"])
        row["stream_name"] = summary.name if summary else row["stream"]
        if summary and row["key"] in summary.stockout_progress:
            row["progress"] = summary.stockout_progress[row["key"]]
        if summary:
            row["units"] = get_units(summary)
        row["group"] = get_alert_group(row)
        annotated.append(entry._replace(row=row))
    return annotated


def deduplicate_alerts(alerts: list[IndexedRow]) -> list[IndexedRow]:
    """Keep the first alert per kind and itemset. Its `elsewhere` counts the other streams.

    An alert that is `part_of` another of `alerts` is dropped, as that one says where it happened.
    """
    references = {(alert.row["stream"], alert.row["key"]) for alert in alerts}
    groups: dict[tuple[object, ...], list[IndexedRow]] = {}
    occurrence_counts: Counter[tuple[str, ...]] = Counter()
    for alert in alerts:
        row = alert.row
        if any((wider["stream"], wider["key"]) in references for wider in row.get("part_of", ())):
            continue
        key, stream = (row["kind"], row["evidence"].get("cause"), *row["items"]), row["stream"]
        occurrence_counts[stream, *key] += 1  # Never merge two alerts of one stream.
        groups.setdefault((occurrence_counts[stream, *key], *key), []).append(alert)
    return [
        first._replace(row=first.row | {"elsewhere": len(others)})
        for first, *others in groups.values()
    ]
