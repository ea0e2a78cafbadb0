"""Authentication, Host and origin validation, and security headers."""

from base64 import b64decode
from hmac import compare_digest
from ipaddress import ip_address

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamminer.model.errors import SettingsError
from streamminer.model.settings.web import WebSettings, validate_token
from streamminer_connectors.secrets import resolve_secrets

PROBE_PATHS = ("/healthz", "/readyz")
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback address.

    >>> is_loopback("localhost"), is_loopback("::1"), is_loopback("127.0.0.1.example.com")
    (True, True, False)
    """
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_host_name(header: str) -> str:
    """Return the Host `header` in lower case, without its port.

    >>> parse_host_name("[::1]:8080"), parse_host_name("Shop.example:80")
    ('::1', 'shop.example')
    """
    name, colon, port = header.rpartition(":")
    return (name if colon and port.isdigit() else header).strip("[]").lower()


def parse_credentials(authorization: str) -> list[bytes]:
    """Return the candidate tokens in `authorization`: a bearer token, or a user and password."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return [credentials.strip().encode()]
    if scheme.lower() != "basic":
        return []
    try:
        user, _, password = b64decode(credentials).partition(b":")
    except ValueError:
        return []
    return [user, password]


def is_cross_origin(headers: Headers) -> bool:
    """Return whether a browser sent a request with `headers` for a page of another origin.

    Browsers send Sec-Fetch-Site only over HTTPS and to loopback, and Origin with every write.
    """
    if fetch_site := headers.get("sec-fetch-site"):
        return fetch_site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host", "").lower()


def _resolve_token(setting: str) -> bytes:
    token = resolve_secrets(setting).strip()
    try:
        validate_token(token)
    except ValueError as error:
        raise SettingsError(f"{error}.") from None
    return token.encode()


class AuthMiddleware:
    """Requires `web.token` if it is set, and otherwise a loopback or allowed Host header.

    The Host check prevents DNS rebinding. A token makes it unnecessary, because a browser sends
    credentials only to the host for which they were entered.
    """

    def __init__(self, app: ASGIApp, settings: WebSettings) -> None:
        self._app = app
        self._token = _resolve_token(settings.token) if settings.token else None
        self._allowed_hosts = {parse_host_name(host) for host in settings.hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        error_response: Response | None
        if scope["method"] not in SAFE_METHODS and is_cross_origin(headers):
            error_response = PlainTextResponse("A page of another origin may not write.\n", 403)
        else:
            error_response = None if scope["path"] in PROBE_PATHS else self._check_access(headers)
        await (error_response or self._app)(scope, receive, send_with_headers)

    def _check_access(self, headers: Headers) -> Response | None:
        """Return the error response for a request with `headers`, or None if it is allowed."""
        if self._token:
            candidates = parse_credentials(headers.get("authorization", ""))
            if any(compare_digest(token, self._token) for token in candidates):
                return None
            return PlainTextResponse(
                "This needs the service's web.token: as the password in a browser, "
                "or in the header 'Authorization: Bearer TOKEN'.\n",
                401,
                {"WWW-Authenticate": 'Basic realm="streamminer: the password is web.token"'},
            )
        host = parse_host_name(headers.get("host", ""))
        if is_loopback(host) or host in self._allowed_hosts:
            return None
        return PlainTextResponse(
            "This service answers to localhost only. "
            "To use another name, set web.token or add the name to web.hosts.\n",
            421,
        )
