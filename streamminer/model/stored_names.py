"""The key under which each attribute of a stored struct is serialized.

An attribute that is not listed fails when its class is defined, so a rename cannot silently reset
stored state. Changing a stored key needs a step in `state.migrations`. `state.schema` has the names
of the SQL tables and columns.
"""

from collections.abc import Callable

STORED_NAMES: dict[str, dict[str, str]] = {
    "alert_state": {
        "window_count": "windows",
        "period_count": "periods",
        "dispersion": "unrest",
        "min_effect_size": "bar",
        "trend_alerts": "trends",
        "onshelf_alerts": "shelf",
        "cooldowns": "aftermath",
        "rejected_candidates": "doubts",
        "is_newest_bin_incomplete": "incomplete",
        "examined_until": "examined_until",
    },
    "completeness": {
        "missing": "missing",
        "pending": "pending",
        "late_days": "late_days",
    },
    "finding_table": {
        "items": "items",
        "names": "names",
        "offsets": "offsets",
        "label": "label",
        "columns": "columns",
    },
    "findings": {
        "trends": "trends",
        "onshelf": "onshelf",
        "onshelf_series": "shelf_series",
        "alerts": "alerts",
        "traffic_profile": "habit",
        "stream": "stream",
        "zone": "zone",
        "tick_origin": "origin",
    },
    "item_cooldown": {
        "resolved_at": "resolved",
        "cooldown_until": "quiet_until",
        "is_volume_drop": "scarce",
        "baseline_start": "since",
        "level_shift_start": "settled",
        "direction": "direction",
    },
    "message_schema": {
        "vendor": "maker",
        "lines_path": "lines",
        "is_cdc": "changes",
        "measure": "measure",
        "unique_id": "unique_id",
        "identity_fields": "pinned",
        "overrides": "inferred",
        "basket_columns": "head",
        "line_columns": "line",
        "fields": "fields",
    },
    "omitted_lines": {
        "keys": "keys",
        "uncosted": "uncosted",
        "excluded": "excluded",
    },
    "onshelf_alert": {
        "data": "data",
        "grouped_items": "members",
        "absent_period_count": "absent",
    },
    "onshelf_table": {
        "itemset_hash": "key",
        "start": "start",
        "end": "end",
        "utility": "utility",
        "share": "share",
        "baskets": "baskets",
        "periods": "periods",
        "period_total": "total",
        "min_share": "min_share",
    },
    "sale_batch": {
        "items": "items",
        "names": "names",
        "key": "key",
        "basket": "basket",
        "time": "time",
        "offsets": "offsets",
        "label": "label",
        "quantity": "quantity",
        "utility": "utility",
    },
    "stream_metadata": {
        "stream": "stream",
        "zone": "zone",
        "measure": "measure",
        "tick_origin": "origin",
        "currency": "currency",
        "unique_id": "unique_id",
        "watermarks": "clock",
        "utc_offset_us": "offset",
        "closed_until": "closed",
        "periods_closed_until": "periods_closed",
        "retention_start": "retained",
        "earliest_open_time": "earliest",
        "absolute_utility_bound": "weight",
        "idle_since": "silent_since",
        "closed_bin_count": "bins_closed",
        "open_entry_count": "open_entries",
        "recent_bin_utilities": "totals",
        "last_window": "last_window",
        "completeness": "completeness",
        "is_currency_provisional": "is_currency_provisional",
        "line_sample": "line_sample",
        "typical_line": "typical_line",
        "buffered_entry_count": "buffered_entries",
        "key_scheme": "key_scheme",
        "has_mixed_keys": "has_mixed_keys",
    },
    "stream_sample": {
        "entries": "entries",
        "currencies": "currencies",
        "arrival": "arrival",
        "messages": "messages",
        "records": "records",
        "old_records": "old_records",
        "entry_count": "entry_count",
    },
    "trend_alert": {
        "data": "data",
        "monitored_items": "watched",
        "grouped_items": "members",
        "cause": "cause",
        "direction": "direction",
        "onset": "onset",
        "exposure_kind": "traffic",
        "initial_change": "change",
        "resolution_bin_count": "patience",
        "baseline_start": "since",
        "age_in_windows": "age",
    },
    "trend_table": {
        "itemset_hash": "key",
        "direction": "direction",
        "start": "start",
        "end": "end",
        "utility": "utility",
        "slope": "slope",
        "baskets": "baskets",
        "bins": "bins",
        "bin_baskets": "bin_baskets",
        "bin_starts": "bin_starts",
        "window_count": "windows",
        "slope_numerator": "rise",
        "max_window_utility": "peak",
        "min_utility": "min_utility",
        "min_slope_numerator": "min_rise",
    },
    "watermark": {
        "time": "time",
        "max_time": "best",
        "unconfirmed_times": "suspects",
    },
    "watermark_tracker": {
        "watermark": "mark",
        "partition_watermarks": "partitions",
        "is_keyed_by_stream": "keyed",
        "has_time_of_day": "timed",
        "idle_advance_us": "drift",
        "idle_duration_us": "silence",
        "pending_deadlines": "dues",
    },
}
"""For each struct, the stored key of each attribute."""


def use_stored_names(struct_name: str) -> Callable[[str], str]:
    """Return the `rename` option of the msgspec struct that is stored as `struct_name`."""

    def get_stored_name(attribute: str) -> str:
        if attribute not in STORED_NAMES[struct_name]:
            raise TypeError(f"STORED_NAMES[{struct_name!r}] has no attribute {attribute!r}")
        return STORED_NAMES[struct_name][attribute]

    return get_stored_name
