"""Resolve secret references in the settings, and keep secrets out of logs and errors."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from streamminer.model.errors import SettingsError

_REFERENCE = re.compile(r"\$\{(?:file:(?P<path>[^}]+)|(?P<variable>[A-Za-z_]\w*))\}")
_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?P<rest>.*)", re.DOTALL)
_HOSTS = re.compile(r"[\w.:,\[\]-]*")
_SCHEMES_WITH_HOSTS = {"http", "https", "alertmanager", "alertmanager+https", "kafka"}
_MALFORMED_ADDRESS = re.compile(
    r"""\b(?:password|passwd|pwd|token|secret)\s*=             # A secret, anywhere.
    | ^["']?\s*(?:host|hostaddr|dbname|database|server|service|user|data\ source)\s*=
    | ^["']?\s*(?:jdbc|postgres(?:ql)?(?:\+\w+)?|https?|kafka)(?:[:;]|//)  # A mistyped scheme.
    | ^(?![a-z]:[\\/]|[.~]|/[^/]).*:.*@                         # USER:PASSWORD@HOST.
    | ://
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def is_malformed_address(text: str) -> bool:
    """Return whether `text` is no URL, but resembles a server's address more than a path.

    >>> is_malformed_address("postgresql:/u:p@db/shop"), is_malformed_address("state/host=1")
    (True, False)
    """
    return not split_scheme(text)[0] and bool(_MALFORMED_ADDRESS.search(text))


def reject_malformed_address(text: str, subject: str, expected_form: str) -> None:
    """Raise `SettingsError` for a malformed address. It may hold a password, so is not quoted."""
    if is_malformed_address(text) and not os.path.lexists(os.path.expanduser(text)):  # noqa: PTH111
        raise SettingsError(
            f"{subject} resembles a server's address, but is not a URL. Expected {expected_form}. "
            "The value is not shown, because it may hold a password."
        )


def resolve_secrets(text: str) -> str:
    """Replace each ${VARIABLE} and ${file:/path} in `text` with its value."""
    return _REFERENCE.sub(_read_secret, text)


def _read_secret(reference: re.Match[str]) -> str:
    if variable := reference["variable"]:
        if not os.environ.get(variable):
            raise SettingsError(f"The settings name {reference[0]}, but that variable is not set.")
        return os.environ[variable]
    try:
        return Path(reference["path"]).expanduser().read_text("utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise SettingsError(f"The secret {reference[0]} cannot be read: {cause}.") from None


def split_scheme(url: str) -> tuple[str, str]:
    """Return the lower-case scheme of `url` and the part after "://". A path has the scheme ""."""
    match = _URL.fullmatch(url.strip())
    return (match["scheme"].lower(), match["rest"]) if match else ("", url)


def mask_secrets(text: str, *secrets: str) -> str:
    """Mask in `text` every component of the URLs or tokens in `secrets`.

    >>> mask_secrets("u was refused with p!w", "db://u:p%21w@host")
    '… was refused with …'
    """
    tokens = [
        token for secret in secrets for token in re.split(r"[/:@?&=,#]+", split_scheme(secret)[1])
    ]
    for token in sorted({*tokens, *map(unquote, tokens)} - {""}, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(token)}(?!\w)", "…", text)
    return text


def redact_url(url: str) -> str:
    """Return the parts of `url` that are safe to display.

    Services put tokens in the user, the path, the query, and with Apprise even in the host, so only
    parts that are known to be safe are kept.
    """
    scheme, address = split_scheme(url)
    if scheme in ("", "file"):
        return "…" if is_malformed_address(url) else url
    if scheme == "sqlite" and re.fullmatch(r"/[^?@]*", address):
        return url
    if scheme not in _SCHEMES_WITH_HOSTS:
        return f"{scheme}://…"
    authority, path = re.split(r"(?=[/?#])|$", address, maxsplit=1)
    hosts = authority.rpartition("@")[2]
    if "@" in path or not _HOSTS.fullmatch(hosts):  # A password may hold an unescaped slash.
        return f"{scheme}://…"
    if scheme == "kafka" and re.fullmatch(r"/[\w.-]*", path):
        return f"kafka://{hosts}{path}"
    return f"{scheme}://{hosts}{'/…' if path.strip('/') else ''}"
