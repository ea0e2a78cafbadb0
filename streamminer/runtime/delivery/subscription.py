"""Creates each subscriber's sink, and filters its events."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from fnmatch import filter as filter_names
from functools import partial
from hashlib import blake2b
from typing import get_args

import msgspec

from streamminer.model.errors import SettingsError, StreamminerError
from streamminer.model.event_data import AlertReference
from streamminer.model.events import EVENT_TYPE_PREFIX, EventKind
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Delivery, Sink
from streamminer.model.stream_names import normalise_text
from streamminer.runtime.delivery.sink_proxy import SinkProxy
from streamminer.runtime.item_categories import ItemCategories
from streamminer.state.outbox import SubscriberKey
from streamminer_connectors.plugins import open_sink
from streamminer_connectors.secrets import redact_url, split_scheme

_EVENT_KINDS: tuple[str, ...] = get_args(EventKind.__value__)


class _ItemFields(msgspec.Struct):
    """The fields of an event's `data` that name items."""

    items: list[str] = []
    names: list[str] = []
    companions: list[_ItemFields] = []


class _Evidence(msgspec.Struct):
    explained_by: str | None = None


class _FilteredFields(_ItemFields):
    evidence: _Evidence = msgspec.field(default_factory=_Evidence)
    part_of: list[AlertReference] = []


class _Envelope(msgspec.Struct):
    data: _FilteredFields


class Subscription:
    """A subscriber's sink and filters."""

    def __init__(
        self,
        subscriber: Subscriber,
        key: str,
        label: str,
        sink: SinkProxy,
        categories: ItemCategories,
    ) -> None:
        self.sink = sink
        self.categories = categories
        self.applies_silences = (
            sink.applies_silences if subscriber.silences is None else subscriber.silences
        )
        self.is_stdout = subscriber.url == "-"
        default_patterns = ["alert.*"] if sink.for_people else ["*"]
        kinds = _expand_type_patterns(
            default_patterns if subscriber.types is None else subscriber.types, label
        )
        scheme = "-" if self.is_stdout else split_scheme(subscriber.url)[0] or "file"
        self.subscriber = SubscriberKey(key, label, scheme, kinds)
        self._accepts_backfill = (
            not sink.for_people if subscriber.backfill is None else subscriber.backfill
        )
        self._accepts_explained = (
            not sink.for_people if subscriber.explained is None else subscriber.explained
        )
        self._accepts_parts = not sink.for_people if subscriber.parts is None else subscriber.parts
        self._streams = (
            None if subscriber.streams is None else set(map(normalise_text, subscriber.streams))
        )
        self._items = None if subscriber.items is None else set(subscriber.items)

    def filter_events(self, deliveries: Iterable[Delivery]) -> list[Delivery]:
        return [delivery for delivery in deliveries if self._is_subscribed(delivery)]

    def _has_stream(self, stream: str) -> bool:
        return self._streams is None or normalise_text(stream) in self._streams

    def _is_subscribed(self, delivery: Delivery) -> bool:
        if delivery.kind not in self.subscriber.kinds or (
            delivery.backfill and not self._accepts_backfill
        ):
            return False
        if not self._has_stream(delivery.stream):
            return False
        if self._items is None and self._accepts_explained and self._accepts_parts:
            return True
        data = msgspec.json.decode(delivery.body, type=_Envelope).data
        if data.evidence.explained_by and not self._accepts_explained:
            return False
        if not self._accepts_parts and any(
            self._has_stream(alert.stream) for alert in data.part_of
        ):
            return False
        parts = [data, *data.companions]
        return self._items is None or any(
            self._items & {*part.items, *part.names} for part in parts
        )


def create_subscriptions(
    settings: Settings, custom_sinks: Sequence[tuple[Subscriber, Sink]], categories: ItemCategories
) -> list[Subscription]:
    """Return those of `settings.subscribers` and `custom_sinks`, or else one for stdout."""
    subscriptions: list[Subscription] = []
    try:
        for subscription in _iterate_subscriptions(settings, custom_sinks, categories):
            subscriptions.append(subscription)
    except BaseException:
        close_subscriptions(subscriptions)
        raise
    return subscriptions


def close_subscriptions(subscriptions: Iterable[Subscription]) -> None:
    """Close the sinks of `subscriptions`, which no worker has used."""
    for subscription in subscriptions:
        with suppress(StreamminerError):
            subscription.sink.close()


def iterate_labels(subscribers: Iterable[Subscriber]) -> Iterator[str]:
    """Yield each subscriber's name, or its URL without secrets. Repeated labels are numbered."""
    label_counts: Counter[str] = Counter()
    for subscriber in subscribers:
        label = subscriber.name or redact_url(subscriber.url)
        label_counts[label] += 1
        yield f"{label} ({label_counts[label]})".removesuffix(" (1)")


def _iterate_subscriptions(
    settings: Settings, custom_sinks: Sequence[tuple[Subscriber, Sink]], categories: ItemCategories
) -> Iterator[Subscription]:
    configured: list[tuple[Subscriber, Sink | None]] = [(s, None) for s in settings.subscribers]
    configured = [*configured, *custom_sinks] or [(Subscriber(url="-"), None)]
    labels = iterate_labels(subscriber for subscriber, _ in configured)
    key_counts: Counter[str] = Counter()
    for (subscriber, sink), label in zip(configured, labels, strict=True):
        key = subscriber.name or blake2b(subscriber.url.encode(), digest_size=16).hexdigest()
        key_counts[key] += 1
        if subscriber.name and key_counts[key] > 1:
            raise SettingsError(f"Two subscribers are named {key}. Give each its own name.")
        key = f"{key}/{key_counts[key]}"
        create_sink = partial(_get_or_open_sink, sink, subscriber, settings)
        yield Subscription(subscriber, key, label, SinkProxy(create_sink, label), categories)


def _get_or_open_sink(sink: Sink | None, subscriber: Subscriber, settings: Settings) -> Sink:
    return open_sink(subscriber, settings) if sink is None else sink


def _expand_type_patterns(patterns: Sequence[str], label: str) -> list[str]:
    matched_kinds: set[str] = set()
    for pattern in patterns:
        if not (kinds := filter_names(_EVENT_KINDS, pattern.removeprefix(EVENT_TYPE_PREFIX))):
            nearest = get_close_matches(
                pattern.removeprefix(EVENT_TYPE_PREFIX), _EVENT_KINDS, 1, 0
            )[0]
            raise SettingsError(
                f"The subscriber {label} has the type {pattern!r}, which matches no event type. "
                f"Did you mean {nearest!r}, or '{nearest.partition('.')[0]}.*'?"
            )
        matched_kinds.update(kinds)
    return sorted(matched_kinds)
