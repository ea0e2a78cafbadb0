"""Select a readable subset of the service's events for the demo's console."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from streamminer.demo.products import PlantedChange
from streamminer.demo.shop import STORE_NAMES
from streamminer.model.events import Event

MAX_ALERTS_PER_STEP = 2
"""The limit applies to the console only. The dashboard has all alerts."""


class EventSampler:
    """Counts all events, and selects each itemset once per event type and direction."""

    def __init__(self) -> None:
        self.event_counts: Counter[str] = Counter()
        self.last_window_end: str | int | None = None
        self._raised_alerts: list[Event] = []
        self._selected_keys: set[tuple[str, ...]] = set()

    def select_events(self, events: Sequence[Event]) -> list[Event]:
        """Record the `events` of one step, and return those to print."""
        events = sorted(events, key=lambda event: event.subject)
        self.event_counts.update(event.kind for event in events)
        self._raised_alerts += (event for event in events if event.kind == "alert.raised")
        window_ends = [event.data["end"] for event in events if event.kind == "window.closed"]
        self.last_window_end = max(window_ends, default=self.last_window_end)

        alerts = [event for event in events if _is_notable_alert(event)]
        selected = self._take_unseen(
            [alert for alert in alerts if alert.data["kind"] != "onshelf"], MAX_ALERTS_PER_STEP
        )
        selected += self._take_unseen(
            [alert for alert in alerts if alert.data["kind"] == "onshelf"], 1
        )
        trends = [event for event in events if event.kind == "trend.started"]
        trends.sort(key=_compute_steepness, reverse=True)
        selected = self._take_unseen(trends, 1) + selected
        entered = [event for event in events if event.kind == "onshelf.entered"]
        return (
            self._take_unseen(sorted(entered, key=lambda event: -event.data["share"]), 1) + selected
        )

    def find_alert(self, change: PlantedChange) -> Event | None:
        """Return the first alert that matches the store, direction and a product of `change`."""
        direction = "rising" if change.kind == "spike" else "falling"
        for alert in self._raised_alerts:
            is_candidate = (
                alert.subject == STORE_NAMES[change.store_index] and alert.data["kind"] == direction
            )
            if is_candidate and set(alert.data["names"]) & set(change.names):
                return alert
        return None

    def _take_unseen(self, events: Sequence[Event], max_count: int) -> list[Event]:
        """Return the first `max_count` of `events` not selected before, and mark them."""
        unseen: list[Event] = []
        for event in events:
            key = (event.kind, event.data.get("direction", ""), *event.data["items"])
            if len(unseen) < max_count and key not in self._selected_keys:
                self._selected_keys.add(key)
                unseen.append(event)
        return unseen


def split_events_by_step(events: Sequence[Event], step_count: int) -> list[list[Event]]:
    """Split `events` into `step_count` lists, by the end of the bin that produced each."""
    window_ends = sorted({event.data["end"] for event in events if event.kind == "window.closed"})
    step_by_end = {
        end: index * step_count // len(window_ends) for index, end in enumerate(window_ends)
    }
    steps: list[list[Event]] = [[] for _ in range(step_count)]
    step_by_stream: defaultdict[str, int] = defaultdict(lambda: step_count - 1)
    for event in reversed(events):  # `window.closed` is the last event of its bin.
        if event.kind == "window.closed":
            step_by_stream[event.subject] = step_by_end[event.data["end"]]
        steps[step_by_stream[event.subject]].append(event)
    return [step[::-1] for step in steps]


def _is_notable_alert(event: Event) -> bool:
    if "part_of" in event.data:
        return False
    return event.kind == "alert.raised" or event.data.get("outcome") == "recovered"


def _compute_steepness(trend: Event) -> float:
    """Return the absolute slope times the slope relative to the trend's utility."""
    return float(trend.data["slope"] ** 2 / (abs(trend.data["utility"]) or 1))
