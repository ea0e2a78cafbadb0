"""/events: the stored events as server-sent events.

Each client has a cursor into the state and no queue, so a slow client uses no extra memory and
blocks no other.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from fnmatch import fnmatchcase

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from streamminer.model.errors import Unavailable
from streamminer.model.events import EVENT_TYPE_PREFIX
from streamminer.model.sink import Delivery
from streamminer.model.stream_names import normalise_text
from streamminer.runtime.queries import StateReader
from streamminer.web.query_parameters import EventParameters, parse_query_parameters

MAX_CLIENTS = 100
EVENTS_PER_READ = 500
POLL_INTERVAL_SECONDS = 0.5
KEEP_ALIVE_SECONDS = 15


class EventStream:
    """The handler of /events. It polls the state until `stop_requested` is set."""

    def __init__(self, state_reader: StateReader, stop_requested: threading.Event) -> None:
        self._state_reader, self._stop_requested = state_reader, stop_requested
        self._client_count = 0

    async def handle_request(self, request: Request) -> Response:
        last_event_id = request.headers.get("last-event-id")
        parameters = parse_query_parameters(
            request, EventParameters, **({"after": last_event_id} if last_event_id else {})
        )
        last_number = await run_in_threadpool(self._state_reader.read_last_event_number)
        if self._client_count >= MAX_CLIENTS:
            raise HTTPException(503, f"The limit of {MAX_CLIENTS} connected clients is reached.")
        return StreamingResponse(
            iter(())
            if request.method == "HEAD"
            else self._iterate_messages(parameters, last_number),
            media_type="text/event-stream",
            headers={"X-Accel-Buffering": "no"},
        )

    async def _iterate_messages(
        self, parameters: EventParameters, last_number: int
    ) -> AsyncIterator[bytes]:
        self._client_count += 1
        try:
            cursor = last_number if parameters.after is None else parameters.after
            if cursor > last_number:
                yield _encode_gap_message(
                    cursor, "The state has no event with this id, so all that it has follow."
                )
                cursor = 0
            # An id without data sets the client's Last-Event-ID, from which it resumes.
            yield b"retry: 2000\nid: %d\n\n" % cursor
            last_write_time = time.monotonic()
            while not self._stop_requested.is_set():
                try:
                    events = await run_in_threadpool(
                        self._state_reader.list_events, cursor, EVENTS_PER_READ
                    )
                except Unavailable:
                    events = []
                if events and cursor and events[0].number > cursor + 1:
                    yield _encode_gap_message(
                        cursor, "Some events after this id are no longer kept."
                    )
                cursor = events[-1].number if events else cursor
                matching_events = [event for event in events if _matches_filters(event, parameters)]
                if events or time.monotonic() - last_write_time > KEEP_ALIVE_SECONDS:
                    messages = [
                        b"id: %d\ndata: %s\n\n" % (event.number, event.body)
                        for event in matching_events
                    ]
                    if not matching_events or matching_events[-1].number != cursor:
                        messages.append(b"id: %d\n\n" % cursor)
                    yield b"".join(messages)
                    last_write_time = time.monotonic()
                await asyncio.sleep(
                    POLL_INTERVAL_SECONDS if len(events) < EVENTS_PER_READ else 0.01
                )
        finally:
            self._client_count -= 1


def _matches_filters(event: Delivery, parameters: EventParameters) -> bool:
    stream = parameters.stream
    if stream is not None and normalise_text(stream) != normalise_text(event.stream):
        return False
    patterns = [pattern.removeprefix(EVENT_TYPE_PREFIX) for pattern in parameters.type] or ["*"]
    return any(fnmatchcase(event.kind, pattern) for pattern in patterns)


def _encode_gap_message(after: int, text: str) -> bytes:
    return b"event: gap\ndata: %s\n\n" % msgspec.json.encode({"after": after, "text": text})
