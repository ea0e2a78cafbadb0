"""POST to a subscriber, and map the response status to the sink protocol's exceptions."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from importlib.metadata import version

import httpx

from streamminer.model.errors import Gone, SettingsError, Unavailable, Undeliverable
from streamminer_connectors.http_client import HttpClient
from streamminer_connectors.secrets import redact_url, resolve_secrets
from streamminer_connectors.tls import create_https_context

TIMEOUT_SECONDS = 15.0
MAX_RETRY_AFTER_SECONDS = 24 * 3600.0
_MAX_RESPONSE_BYTES = 1 << 16
_UNDELIVERABLE_STATUS_CODES = (400, 413, 422)
"""These reject the content of a request, and not its sender or its timing."""


class HttpEndpoint:
    """A URL that accepts POST requests. Only 2xx is success, and redirects are not followed."""

    def __init__(self, url: str, token: str | None, display_url: str | None = None) -> None:
        self._display_url = display_url or redact_url(url)
        try:
            self._url = httpx.URL(url.strip())
            is_valid = bool(self._url.host) and (self._url.port or 0) < 1 << 16
        except httpx.InvalidURL, ValueError:
            is_valid = False
        if not is_valid:
            raise SettingsError(
                f"{self._display_url} is not a valid URL. Check its host and port, and "
                "percent-encode any / ? # or @ in a password."
            )
        if token and self._url.userinfo:
            raise SettingsError(
                f"{self._display_url} has both a password and a token. Give only one."
            )
        self._token = token
        self._build_authorization_header()
        user_agent = f"streamminer/{version('streamminer')}"
        self._client = HttpClient(
            TIMEOUT_SECONDS,
            _MAX_RESPONSE_BYTES,
            headers={"user-agent": user_agent},
            verify=create_https_context(),
        )

    def post_body(self, body: bytes, headers: Mapping[str, str]) -> None:
        """Send `body`. Only the status code decides the result; the response body is ignored."""
        try:
            headers = {**headers, **self._build_authorization_header()}
            response = self._client.send_request("POST", self._url, content=body, headers=headers)
        except SettingsError as error:
            raise Unavailable(str(error)) from None
        except httpx.HTTPError as error:
            # A malformed response is quoted in its error, and may echo the request.
            safe_message = isinstance(error, httpx.NetworkError) and str(error)
            cause = safe_message or type(error).__name__
            raise Unavailable(f"{self._display_url} cannot be reached ({cause}).") from None
        status_code = response.status_code
        if httpx.codes.is_success(status_code):
            return
        status = f"{status_code} {httpx.codes.get_reason_phrase(status_code)}".rstrip()
        message = f"{self._display_url} answered {status}."
        if httpx.codes.is_redirect(status_code):
            message += " Redirects are not followed: give the final URL."
        raise create_status_error(
            status_code, message, _parse_retry_after(response.headers.get("retry-after", ""))
        )

    def close(self) -> None:
        self._client.close()

    def _build_authorization_header(self) -> dict[str, str]:
        """Resolve the token for each request, because its file may be replaced."""
        if not self._token:
            return {}
        token = resolve_secrets(self._token).strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise SettingsError(f"The token for {self._display_url} must be one word of ASCII.")
        return {"authorization": f"Bearer {token}"}


def create_status_error(status_code: int, message: str, retry_after: float | None) -> Exception:
    """Return the exception that a sink raises for an unsuccessful `status_code`."""
    if status_code == httpx.codes.GONE:
        return Gone(f"{message} It accepts no more events.")
    if status_code in _UNDELIVERABLE_STATUS_CODES:
        return Undeliverable(message)
    return Unavailable(message, retry_after)


def _parse_retry_after(retry_after: str) -> float | None:
    """Return the delay in a Retry-After value, which is seconds or an HTTP date, or None."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return min(float(retry_after), MAX_RETRY_AFTER_SECONDS)
    if (date := parsedate_tz(retry_after)) and 0 < date[0] < 10_000:
        return min(max(0.0, mktime_tz(date) - time.time()), MAX_RETRY_AFTER_SECONDS)
    return None
