"""The `[web]` section."""

import re

from streamminer.model.settings.section import SettingsSection

MIN_TOKEN_LENGTH = 16


def validate_token(token: str) -> None:
    """Raise `ValueError` unless `token` is a valid `web.token` with its secrets resolved."""
    if not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token) or "${" in token:
        raise ValueError(
            f"web.token must be at least {MIN_TOKEN_LENGTH} ASCII characters with no spaces, "
            "${VARIABLE} or ${file:/path}; `openssl rand -hex 24` makes one"
        )


class WebSettings(SettingsSection, frozen=True):
    """The dashboard, the metrics and the probes."""

    listen: str | int | None = None
    """HOST:PORT to serve on. A port alone is on loopback, and port 0 is any free one."""
    token: str | None = None
    """The secret that every request except the probes must send. Required on a non-loopback
    address. It may be ${VARIABLE} or ${file:/path}."""
    hosts: list[str] = []
    """Additional Host names to accept without a token, for a reverse proxy."""

    def __post_init__(self) -> None:
        if self.listen is not None:
            self.parse_listen_address()
        if self.token is not None and "${" not in self.token:
            validate_token(self.token)

    def parse_listen_address(self) -> tuple[str, int]:
        """Return the host and port of `listen`.

        >>> WebSettings(listen=":8080").parse_listen_address()
        ('127.0.0.1', 8080)
        >>> WebSettings(listen="[::1]:80").parse_listen_address()
        ('::1', 80)
        """
        match = re.fullmatch(
            r"(?:(?:\[([\w:.%]+)\]|([\w.-]*)):)?(\d{1,5})", str(self.listen or 0).strip(), re.ASCII
        )
        if not match or int(match[3]) > 65535:
            raise ValueError(
                f"web.listen is {self.listen!r}; write HOST:PORT, such as 127.0.0.1:8080"
            )
        return match[1] or match[2] or "127.0.0.1", int(match[3])
