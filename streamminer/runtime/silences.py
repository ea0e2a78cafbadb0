"""Validates, creates and expires silences, for the command and the HTTP API."""

import time
from collections.abc import Collection, Sequence
from difflib import get_close_matches

import msgspec
from sqlalchemy import Connection, select

from streamminer.model.errors import SettingsError
from streamminer.model.settings.time import DAY, SECOND, parse_duration
from streamminer.model.silences import (
    ALERT_CAUSES,
    MATCHER_NAMES,
    Silence,
    SilenceMatchers,
    SilenceRequest,
    fold_matcher_value,
)
from streamminer.runtime.item_categories import ItemCategories
from streamminer.state import schema, silences
from streamminer.state.backends.base import StateBackend
from streamminer.state.sql import lock_counters, read_meta, write_meta

MAX_ACTIVE_SILENCES = 1_000
MAX_DURATION_DAYS = 3_660


class SilenceRegistry:
    """The silences of a state. Any process may change them, beside any running service."""

    def __init__(self, backend: StateBackend) -> None:
        self._backend = backend

    def list_silences(self, include_expired: bool = False) -> list[Silence]:
        with self._backend.begin_read() as connection:
            return silences.list_silences(connection, time.time(), include_expired)

    def add_silence(self, request: SilenceRequest) -> Silence:
        """Store and return a silence. Raise `SettingsError` if `request` is invalid."""
        now = time.time()
        expires_at = _compute_expiry(request, now)
        matchers = _extract_matchers(request)
        with self._backend.begin_write() as connection:
            lock_counters(connection)
            _check_categories(connection, matchers.categories)
            if len(silences.list_silences(connection, now)) >= MAX_ACTIVE_SILENCES:
                raise SettingsError(
                    f"The limit of {MAX_ACTIVE_SILENCES:,} active silences is reached. "
                    "Expire some, or give one silence several values."
                )
            return silences.add_silence(connection, matchers, request.comment, now, expires_at)

    def expire_silences(self, silence_ids: Sequence[int]) -> list[Silence]:
        """End the silences now. Raise `SettingsError`, and end none, if an id is unknown."""
        expired_silences = []
        with self._backend.begin_write() as connection:
            for silence_id in sorted(set(silence_ids)):
                if not (silence := silences.expire_silence(connection, silence_id, time.time())):
                    raise SettingsError(f"There is no silence {silence_id}.")
                expired_silences.append(silence)
        return expired_silences

    def publish_categories(self, categories: ItemCategories) -> None:
        """Store the categories against which any process validates a new silence."""
        with self._backend.begin_write() as connection:
            write_meta(connection, {schema.CATEGORIES_KEY: categories.encode_names()})

    def find_unknown_streams(self, streams: Sequence[str]) -> list[str]:
        """Return those of `streams` that have had no sale yet."""
        with self._backend.begin_read() as connection:
            return _find_unknown_values(
                streams, connection.scalars(select(schema.streams.c.name)).all()
            )


def _compute_expiry(request: SilenceRequest, now: float) -> float:
    if request.expires_at is not None and request.duration is None:
        expires_at = request.expires_at.timestamp()
    elif request.duration is not None and request.expires_at is None:
        try:
            expires_at = now + parse_duration(request.duration, "The duration") / SECOND
        except ValueError as error:
            raise SettingsError(f"{error}.") from None
    else:
        raise SettingsError("A silence needs either duration or expires_at, and not both.")
    if not now < expires_at <= now + MAX_DURATION_DAYS * DAY / SECOND:
        raise SettingsError(
            f"A silence must expire in the future, and within {MAX_DURATION_DAYS:,} days; "
            f"got {request.duration or request.expires_at}."
        )
    return expires_at


def _extract_matchers(request: SilenceRequest) -> SilenceMatchers:
    values = {name: tuple(map(str.strip, getattr(request, name))) for name in MATCHER_NAMES}
    if not any(values.values()):
        raise SettingsError("A silence needs at least one item, category, stream or cause.")
    for name, texts in values.items():
        if "" in texts:
            raise SettingsError(f"One of the silence's {name} is empty.")
    if unknown_causes := _find_unknown_values(values["causes"], ALERT_CAUSES):
        raise SettingsError(
            f"No alert has the cause {unknown_causes[0]!r}. Use one of {', '.join(ALERT_CAUSES)}."
        )
    return SilenceMatchers(**values)


def _check_categories(connection: Connection, categories: Sequence[str]) -> None:
    """Raise `SettingsError` for a category that the service's catalogue does not have."""
    known_names = msgspec.json.decode(read_meta(connection).get(schema.CATEGORIES_KEY, b"[]"))
    if known_names is None or not (unknown_names := _find_unknown_values(categories, known_names)):
        return
    if not known_names:
        raise SettingsError(
            "The service knows no categories. Set catalogue.file to a table with each item's "
            "category, and reload or restart the service."
        )
    nearest = get_close_matches(unknown_names[0], known_names, 1, 0)[0]
    raise SettingsError(
        f"The catalogue has no category {unknown_names[0]!r}. The nearest is {nearest!r}."
    )


def _find_unknown_values(values: Sequence[str], known_values: Collection[str]) -> list[str]:
    folded_values = set(map(fold_matcher_value, known_values))
    return [value for value in values if fold_matcher_value(value) not in folded_values]
