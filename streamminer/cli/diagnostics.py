"""The notes printed after `mine`: automatic thresholds, remarks and suggested next steps."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator

import numpy as np

from streamminer.api.results import FindingResults, Results
from streamminer.output.text import escape_control_characters

MIN_FINDINGS_FOR_DOMINANCE = 10
"""With fewer findings, one item is often in most of them by chance."""


def iterate_closing_notes(results: Results, shown_count: int) -> Iterator[str]:
    """Yield the notes for a user who has been shown `shown_count` of `results`."""
    if isinstance(results, FindingResults):
        yield from _describe_auto_thresholds(results)
    yield from results.remarks(flags=True)
    if shown_count < len(results):
        yield f"{results.describe_selection()} For all, add -o found.csv or -o report.html"
        if results.kind == "trends" and not results.has_integer_times:
            yield "Weekdays and chance explain many trends. `mine alerts` shows the others."
    if (
        isinstance(results, FindingResults)
        and not results.has_integer_times
        and len(results) >= MIN_FINDINGS_FOR_DOMINANCE
    ):
        yield from _describe_dominant_item(results)


def _describe_dominant_item(results: FindingResults) -> Iterator[str]:
    """Suggest excluding an item, such as postage, that is in over 75% of the findings."""
    counts: Counter[str] = Counter()
    for finding_set in filter(len, results.mining_result.finding_sets):
        item_counts = np.bincount(finding_set.table.itemsets.items)
        code = item_counts.argmax()
        counts[finding_set.names[code] or finding_set.items[code]] += int(item_counts[code])
    [(name, count)] = counts.most_common(1)
    if count > 0.75 * len(results):
        setting = shlex.quote(f"catalogue.exclude={json.dumps([name], ensure_ascii=False)}")
        label = escape_control_characters(name)
        yield f"{label} is in {count:,} of them. To leave it out, add\n  --set {setting}"


def _describe_auto_thresholds(results: FindingResults) -> Iterator[str]:
    """Yield the final values of the thresholds that were "auto"."""
    settings = results.settings
    configured: dict[str, object] = {"min_share": settings.onshelf.effective_min_share}
    if results.kind == "trends":
        configured = {
            "min_utility": settings.trend.min_utility,
            "min_slope": settings.trend.min_slope,
        }
    parts = []
    for name in (name for name, value in configured.items() if value == "auto"):
        if values := sorted(
            thresholds[name] for thresholds in results.thresholds.values() if name in thresholds
        ):
            extremes = dict.fromkeys(f"{value:.10g}" for value in (values[0], values[-1]))
            parts.append(f"--{name.replace('_', '-')} {' to '.join(extremes)}")
    if parts:
        parts += [f"--filter {results.filter_name}"] * (results.filter_name != "none")
        yield f'At the end of the sales, "auto" stood for {" ".join(parts)}'
