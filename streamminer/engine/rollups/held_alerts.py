"""Hold a stream's alerts until the wider rollups have closed the same bin, and link them."""

from collections.abc import Collection, Iterator, Mapping
from math import log
from typing import Any

import msgspec

from streamminer.alerts.location import compute_smoothed_ratio
from streamminer.alerts.stockout.builder import is_same_day_stockout
from streamminer.engine.bin_closing import BinCloseResult
from streamminer.engine.blob_codec import decode_blob, encode_blob
from streamminer.engine.rollups.records import HELD_ALERTS_BLOB, CoveringAlert, RollupStatus
from streamminer.engine.stream import StreamProcessor
from streamminer.model.events import Event
from streamminer.model.stored_names import use_stored_names
from streamminer.windowing.watermark import MIN_TIME

_VOLUME_CAUSES = ("volume", "sold_out", "together")
_MAX_RATIO_FACTOR = 3.0
"""A stream departs from a rollup's change if its own is more than this many times as large."""


class _HeldEvent(msgspec.Struct, rename=use_stored_names("held_event")):
    event: Event
    closed_until: int
    """The local end of the bin whose closing caused it."""
    is_backfill: bool


class HeldAlerts:
    """The alert events of `stream` that wait, oldest first."""

    def __init__(self, stream: StreamProcessor, blobs: Mapping[str, bytes]) -> None:
        self._stream, self._is_changed = stream, False
        blob = blobs.get(HELD_ALERTS_BLOB)
        self._events = decode_blob(blob, list[_HeldEvent]) if blob else []
        self._wait_starts: dict[str, int] = {}
        """By alert key, the wall time at which this process first found that it must wait."""

    def __len__(self) -> int:
        return len(self._events)

    def hold_alerts(self, result: BinCloseResult) -> BinCloseResult:
        """Return `result` without the alerts that it raises, or resolves while they wait.

        A same-day stock-out does not wait.
        """
        other_events, stream = [], self._stream
        for event in result.events:
            is_raised = event.kind == "alert.raised" and not is_same_day_stockout(event.data)
            if is_raised or (event.kind == "alert.resolved" and self._is_held(event.data["key"])):
                end = stream.closed_bins.calendar.to_local_time(
                    stream.metadata.progress.closed_until
                )
                self._events.append(_HeldEvent(event, end, result.is_backfill))
                self._is_changed = True
            else:
                other_events.append(event)
        return result._replace(events=other_events)

    def release_alerts(
        self,
        wider_rollups: Mapping[str, RollupStatus | None],
        members: Collection[str],
        wall_time_us: int,
        timeout: int,
    ) -> list[BinCloseResult]:
        """Return the events that all `wider_rollups` have passed, or that have waited `timeout`.

        `members` are the stream's stores. A status is None until its rollup has started.
        """
        times = [
            status.processed_until if status else MIN_TIME for status in wider_rollups.values()
        ]
        open_alerts: dict[str, dict[str, Any]] | None = None
        links: dict[str, list[dict[str, str]]] = {}
        results: list[BinCloseResult] = []
        waiting = []
        for held in self._events:
            data = held.event.data
            wait = wall_time_us - self._wait_starts.setdefault(data["key"], wall_time_us)
            is_due = wait >= timeout or all(held.closed_until <= time for time in times)
            if held.event.kind == "alert.raised" and is_due:
                links[data["key"]] = [
                    {"stream": name, "key": alert.key}
                    for name, status in wider_rollups.items()
                    for alert in (status.alerts if status else ())
                    if _is_covered(held, alert, members)
                ]
            if data["key"] not in links:
                waiting.append(held)
                continue
            if part_of := links[data["key"]]:
                if open_alerts is None:
                    manager = self._stream.analyzers.alerts.manager
                    open_alerts = {alert["key"]: alert for alert in manager.get_open_alerts()}
                data["part_of"] = open_alerts.get(data["key"], {})["part_of"] = part_of
                self._stream.is_metadata_changed = self._stream.are_findings_changed = True
            if not results or results[-1].is_backfill != held.is_backfill:
                name = self._stream.metadata.stream
                results.append(BinCloseResult(name, [], held.is_backfill, has_more=True))
            results[-1].events.append(held.event)
        if results:
            self._events, self._is_changed = waiting, True
            self._wait_starts = {k: time for k, time in self._wait_starts.items() if k not in links}
            results[-1] = results[-1]._replace(has_more=False)
        return results

    def take_changes(self) -> Iterator[tuple[str, bytes | None]]:
        if self._is_changed:
            self._is_changed = False
            yield HELD_ALERTS_BLOB, encode_blob(self._events) if self._events else None

    def _is_held(self, key: str) -> bool:
        return any(held.event.data["key"] == key for held in self._events)


def is_change(data: Mapping[str, Any]) -> bool:
    """Return whether the alert `data` compares an itemset's recent bins with earlier ones."""
    is_trend = data["kind"] in ("rising", "falling")
    return is_trend and data["evidence"]["cause"] in (*_VOLUME_CAUSES, "margin")


def get_alert_class(data: Mapping[str, Any]) -> str:
    """Return a value that two alerts share if they can be about the same change."""
    cause = data["evidence"]["cause"]
    return f"{data['kind']}/{'volume' if cause in _VOLUME_CAUSES else cause}"


def _is_covered(held: _HeldEvent, alert: CoveringAlert, members: Collection[str]) -> bool:
    """Return whether `alert` reports the same change as `held`, whose stream has `members`."""
    data = held.event.data
    if (
        alert.alert_class != get_alert_class(data)
        or not alert.raised_at <= held.closed_until <= alert.resolved_at
    ):
        return False
    evidence = data["evidence"]
    if set(alert.items).isdisjoint(data["items"]):
        return False
    if alert.is_explained and (evidence.get("urgent") or evidence["cause"] == "sold_out"):
        return False  # People do not get an explained alert, and no offer explains this one.
    if alert.members is not None and set(alert.members).isdisjoint(members):
        return False
    if evidence["cause"] not in _VOLUME_CAUSES or not is_change(data):
        return True
    ratio = compute_smoothed_ratio(evidence["baskets_a_bin"], evidence["usual_baskets_a_bin"])
    direction = 1 if data["kind"] == "rising" else -1
    return direction * log(ratio / alert.ratio) <= log(_MAX_RATIO_FACTOR)
