"""The stored silences, and what each subscriber has been sent of each alert."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from itertools import batched
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, Select, delete, exists, func, insert, select

from streamminer.model.silences import Silence, SilenceMatchers
from streamminer.state.schema import alert_decisions, alerts, cursors, events, silences
from streamminer.state.sql import MAX_PARAMETER_COUNT, upsert_rows

MAX_EXPIRED_SILENCES = 1_000

type AlertId = tuple[int, str]
"""The row key of an alert's stream, and the alert's `key`."""

_decisions = alert_decisions.c


def add_silence(
    connection: Connection, matchers: SilenceMatchers, comment: str, now: float, expires_at: float
) -> Silence:
    """Store a silence under the next id. The caller must hold `lock_counters`."""
    last_id = connection.scalar(select(func.max(silences.c.id))) or 0
    statement = insert(silences).values(
        id=last_id + 1,
        matchers=msgspec.json.encode(matchers),
        comment=comment,
        created_at=now,
        expires_at=expires_at,
    )
    row = connection.execute(statement.returning(silences)).one()
    expired_ids = select(silences.c.id).where(silences.c.expires_at <= now)
    oldest_ids = expired_ids.order_by(silences.c.expires_at.desc()).offset(MAX_EXPIRED_SILENCES)
    connection.execute(delete(silences).where(silences.c.id.in_(oldest_ids)))
    return _decode_silence(row, now)


def list_silences(
    connection: Connection, now: float, include_expired: bool = False
) -> list[Silence]:
    """Return the silences that are active at the Unix time `now`, newest first."""
    query = select(silences).order_by(silences.c.id.desc())
    query = query if include_expired else query.where(silences.c.expires_at > now)
    return [_decode_silence(row, now) for row in connection.execute(query)]


def expire_silence(connection: Connection, silence_id: int, now: float) -> Silence | None:
    """End a silence at `now`, unless it has ended. Return it, or None if it does not exist."""
    is_match = silences.c.id == silence_id
    statement = silences.update().where(is_match, silences.c.expires_at > now)
    connection.execute(statement.values(expires_at=now))
    row = connection.execute(select(silences).where(is_match)).first()
    return None if row is None else _decode_silence(row, now)


def read_decisions(
    connection: Connection, subscriber_key: str, alert_ids: Collection[AlertId]
) -> dict[AlertId, int | None]:
    """Return the silence that withholds each decided alert, or None for one that is sent."""
    query = select(_decisions.stream, _decisions.key, _decisions.silence_id)
    query = query.where(_decisions.subscriber == subscriber_key)
    return {
        (stream_key, key): silence_id
        for keys in batched({key for _, key in alert_ids}, MAX_PARAMETER_COUNT, strict=False)
        for stream_key, key, silence_id in connection.execute(query.where(_decisions.key.in_(keys)))
    }


def write_decisions(
    connection: Connection, subscriber_key: str, decisions: Collection[Mapping[str, Any]]
) -> None:
    rows = [{**decision, "subscriber": subscriber_key} for decision in decisions]
    upsert_rows(connection, alert_decisions, rows)


def filter_releasable_alerts(
    open_alerts: Select[Any], subscriber_key: str, active_ids: Collection[int]
) -> Select[Any]:
    """Narrow `open_alerts` to those still owed to a subscriber, whose silence is not active.

    The added column `silence_id` is None for an alert whose release has been attempted.
    """
    is_same_alert = (_decisions.stream == alerts.c.stream) & (_decisions.key == alerts.c.key)
    return (
        open_alerts.add_columns(_decisions.silence_id)
        .join_from(alerts, alert_decisions, is_same_alert)
        .where(
            _decisions.subscriber == subscriber_key,
            _decisions.is_pending,
            _decisions.silence_id.is_(None) | _decisions.silence_id.not_in(active_ids),
        )
    )


def prune_decisions(connection: Connection) -> None:
    """Delete the decisions on resolved alerts, once their subscriber is past the resolution."""
    is_open = exists().where(alerts.c.stream == _decisions.stream, alerts.c.key == _decisions.key)
    has_backlog = exists().where(
        cursors.c.subscriber == _decisions.subscriber,
        events.c.stream == _decisions.stream,
        events.c.outbox == cursors.c.outbox,
        events.c.number > cursors.c.number,
    )
    connection.execute(delete(alert_decisions).where(~is_open, ~has_backlog))


def _decode_silence(row: Row[Any], now: float) -> Silence:
    matchers = msgspec.json.decode(row.matchers, type=SilenceMatchers)
    return Silence(
        **msgspec.structs.asdict(matchers),
        id=row.id,
        comment=row.comment,
        created_at=datetime.fromtimestamp(int(row.created_at), UTC),
        expires_at=datetime.fromtimestamp(int(row.expires_at), UTC),
        active=row.expires_at > now,
    )
