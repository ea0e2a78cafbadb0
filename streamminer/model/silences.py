"""A silence: matchers that withhold alerts from subscribers until an expiry time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from streamminer.model.limits import MAX_TEXT_LENGTH
from streamminer.model.stream_names import normalise_text

ALERT_CAUSES = (
    "volume",
    "sold_out",
    "margin",
    "together",
    "loss_leader",
    "earner",
    "seasonal",
    "no_lift",
)
"""The values of an alert's `evidence.cause`."""
MATCHER_NAMES = ("items", "categories", "streams", "causes")

type CategoryLookup = Callable[[list[str]], Iterable[str]]
"""Returns the categories of the items with the given codes."""

_MatcherValues = Annotated[
    tuple[Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)], ...], Meta(max_length=100)
]


class SilenceMatchers(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An alert matches if it has one of the values of every matcher that is not empty."""

    items: _MatcherValues = ()
    """Codes or names."""
    categories: _MatcherValues = ()
    streams: _MatcherValues = ()
    causes: _MatcherValues = ()


class SilenceRequest(SilenceMatchers, frozen=True, kw_only=True):
    """A silence to create. It needs either `duration` or `expires_at`."""

    duration: str | None = None
    expires_at: Annotated[datetime, Meta(tz=True)] | None = None
    comment: Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)] = ""


class Silence(SilenceMatchers, frozen=True, kw_only=True):
    """A stored silence. `active` is whether it had not expired when it was read."""

    id: int
    comment: str
    created_at: datetime
    expires_at: datetime
    active: bool


def fold_matcher_value(text: str) -> str:
    """Return `text` without differences of case, Unicode form and spacing.

    >>> fold_matcher_value(" Joe\\u2019s  CAFE")
    "joe's cafe"
    """
    return " ".join(normalise_text(text).casefold().split())


class SilenceIndex:
    """Finds which of `silences` cover an alert."""

    def __init__(self, silences: Sequence[Silence], get_categories: CategoryLookup) -> None:
        self._get_categories = get_categories
        self._matchers_by_id = {
            silence.id: {
                name: set(map(fold_matcher_value, values))
                for name in MATCHER_NAMES
                if (values := getattr(silence, name))
            }
            for silence in sorted(silences, key=lambda silence: silence.expires_at, reverse=True)
        }

    def find_silence_ids(self, alert: Mapping[str, Any]) -> list[int]:
        """Return the silences that cover the event data `alert`, the last to expire first."""
        if not self._matchers_by_id:
            return []
        values = {
            "items": [*alert["items"], *alert["names"]],
            "categories": self._get_categories(alert["items"]),
            "streams": [alert["stream"]],
            "causes": [alert["evidence"].get("cause", "")],
        }
        folded = {name: set(map(fold_matcher_value, texts)) for name, texts in values.items()}
        return [
            silence_id
            for silence_id, matchers in self._matchers_by_id.items()
            if all(expected & folded[name] for name, expected in matchers.items())
        ]
