"""Credentials for the SASL mechanisms that take no password: OAUTHBEARER and AWS_MSK_IAM."""

import re
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Annotated, Any
from urllib.parse import quote_plus

import msgspec
from kafka.errors import KafkaError
lazy import httpx

from streamminer.model.errors import SettingsError, import_optional
from streamminer_connectors.kafka.compat import BaseTokenProvider
from streamminer_connectors.secrets import redact_url
from streamminer_connectors.tls import create_https_context, create_tls_context
lazy from streamminer_connectors.http_client import HttpClient

TOKEN_URL = "sasl_oauthbearer_token_endpoint_url"
CLIENT_ID = "sasl_oauthbearer_client_id"
CLIENT_SECRET = "sasl_oauthbearer_client_secret"
SCOPE = "sasl_oauthbearer_scope"
EXTENSIONS = "sasl_oauthbearer_extensions"
CA_FILE = "sasl_oauthbearer_cafile"
OAUTH_OPTIONS = (TOKEN_URL, CLIENT_ID, CLIENT_SECRET, SCOPE, EXTENSIONS, CA_FILE)

_TIMEOUT_SECONDS = 4.0
_MAX_RESPONSE_BYTES = 1 << 20
_RENEWAL_FRACTION = 0.8
"""Of a token's lifetime. kafka-python re-authenticates after 85% at the earliest."""
_EXTENSION = re.compile(r"(?!auth=)([A-Za-z]+)=([ -~]+)")  # RFC 7628, section 3.1
_ERROR_CODES = re.compile(
    r"\b(invalid_(?:request|client|grant|scope)|unauthorized_client|unsupported_grant_type)\b"
)  # RFC 6749, section 5.2. The rest of an error response may echo the request.


class CredentialsError(KafkaError):  # type: ignore[misc]
    """Credentials could not be obtained. `args[0]` gives the cause and holds no secret."""


class _TokenResponse(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z")]
    expires_in: float | None = None


def check_oauth_options(options: Mapping[str, Any]) -> None:
    """Raise SettingsError unless `options` describe a client credentials grant."""
    if missing_names := [
        name for name in (TOKEN_URL, CLIENT_ID, CLIENT_SECRET) if not options.get(name)
    ]:
        raise SettingsError(f"OAUTHBEARER needs {' and '.join(missing_names)}.")
    try:
        url = httpx.URL(options[TOKEN_URL])
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) >= 1 << 16:
        raise SettingsError(f"The Kafka option {TOKEN_URL} is not an http:// or https:// URL.")
    _parse_extensions(options.get(EXTENSIONS, ""))


def _parse_extensions(text: str) -> dict[str, str]:
    extensions = {}
    for pair in filter(None, map(str.strip, text.split(","))):
        if not (match := _EXTENSION.fullmatch(pair)):
            raise SettingsError(
                f"The Kafka option {EXTENSIONS} takes NAME=VALUE pairs, separated by commas."
            )
        extensions[match[1]] = match[2]
    return extensions


class TokenProvider(BaseTokenProvider):
    """Gets and caches access tokens by the client credentials grant (RFC 6749, section 4.4).

    `options` holds `OAUTH_OPTIONS`, with secrets resolved. Its owner may replace it.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = self._expires_at = 0.0

    def token(self) -> str:
        with self._lock:
            now = time.time()  # Unlike time.monotonic, it advances while the host is suspended.
            if now >= self._renew_at:
                try:
                    response = self._request_token()
                except CredentialsError:
                    if now >= self._expires_at:
                        raise
                else:
                    lifetime = response.expires_in or 0.0
                    self._token = response.access_token
                    self._renew_at = now + _RENEWAL_FRACTION * lifetime
                    self._expires_at = now + lifetime
            return self._token

    def extensions(self) -> dict[str, str]:
        return _parse_extensions(self.options.get(EXTENSIONS, ""))

    def discard_token(self) -> None:
        """Request a new token next time, since a broker has rejected the cached one."""
        self._renew_at = self._expires_at = 0.0

    def _request_token(self) -> _TokenResponse:
        options = self.options
        endpoint = f"the token endpoint {redact_url(options[TOKEN_URL])}"
        form = {"grant_type": "client_credentials"}
        if scope := options.get(SCOPE):
            form["scope"] = scope
        try:
            ca_file = options.get(CA_FILE)
            context = create_tls_context(ca_file) if ca_file else create_https_context()
            auth = (quote_plus(options[CLIENT_ID]), quote_plus(options[CLIENT_SECRET]))
            client = HttpClient(_TIMEOUT_SECONDS, _MAX_RESPONSE_BYTES, auth=auth, verify=context)
            with closing(client):
                response = client.send_request(
                    "POST", options[TOKEN_URL], data=form, headers={"accept": "application/json"}
                )
        except (httpx.HTTPError, OSError) as error:
            # A protocol error quotes the response, which may echo the request.
            safe_message = isinstance(error, httpx.NetworkError | OSError) and str(error)
            cause = safe_message or type(error).__name__
            raise CredentialsError(f"{endpoint} cannot be reached ({cause})") from None
        body = response.body or b""
        if not httpx.codes.is_success(response.status_code):
            cause = f"{endpoint} answered {response.status_code}"
            if code := _ERROR_CODES.search(body.decode(errors="replace")):
                cause += f" ({code[1]})"
            if response.status_code in (400, 401):
                cause += f". Check {CLIENT_ID}, {CLIENT_SECRET} and {SCOPE}"
            raise CredentialsError(cause)
        try:  # Some servers send expires_in as a string, hence strict=False.
            return msgspec.json.decode(body, type=_TokenResponse, strict=False)
        except msgspec.DecodeError, UnicodeError:
            raise CredentialsError(f"{endpoint} answered with no valid access_token") from None


def check_aws_credentials() -> None:
    """Raise CredentialsError if botocore finds no region or no credentials to sign with."""
    session = import_optional("botocore.session", "msk").Session()
    try:
        if not session.get_config_variable("region"):
            raise CredentialsError("no AWS region is configured. Set AWS_DEFAULT_REGION")
        if session.get_credentials() is None:
            raise CredentialsError("no AWS credentials were found")
    except import_optional("botocore.exceptions", "msk").BotoCoreError as error:
        raise CredentialsError(str(error).rstrip(".")) from None
