"""A blocking HTTP client with one deadline for each whole request."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import httpx

logging.getLogger("httpx").setLevel(logging.WARNING)  # It logs each URL, and URLs hold tokens.
logging.getLogger("httpcore").setLevel(logging.WARNING)


class HttpResponse(NamedTuple):
    status_code: int
    headers: Mapping[str, str]
    body: bytes | None
    """None if the body was over `max_body_size`, or did not arrive whole before the deadline."""


class HttpClient:
    """Follows no redirect. One thread at a time may use it.

    The timeouts of httpx apply to each socket operation, so a server that trickles bytes never
    reaches them. Only its asynchronous client can be cancelled in mid-request.
    """

    def __init__(self, timeout: float, max_body_size: int, **client_options: Any) -> None:
        self._timeout = timeout
        self._max_body_size = max_body_size
        self._client = httpx.AsyncClient(timeout=None, follow_redirects=False, **client_options)
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def send_request(self, method: str, url: httpx.URL | str, **options: Any) -> HttpResponse:
        """Raise `httpx.HTTPError` if no status line and headers arrive within the timeout."""
        return self._runner.run(
            self._send_request(self._client.build_request(method, url, **options))
        )

    def close(self) -> None:
        self._runner.run(self._client.aclose())
        self._runner.close()

    async def _send_request(self, request: httpx.Request) -> HttpResponse:
        deadline = asyncio.get_running_loop().time() + self._timeout
        try:
            async with asyncio.timeout_at(deadline):
                response = await self._client.send(request, stream=True)
        except TimeoutError:
            raise httpx.ReadError(f"no response within {self._timeout:g} s") from None
        body = None
        with suppress(TimeoutError, httpx.HTTPError):
            async with asyncio.timeout_at(deadline):
                body = await self._read_body(response)
        await response.aclose()
        return HttpResponse(response.status_code, response.headers, body)

    async def _read_body(self, response: httpx.Response) -> bytes | None:
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > self._max_body_size:
                return None
        return bytes(body)
