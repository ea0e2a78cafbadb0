"""The `[source]` section."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta

from streamminer.model.settings.input import FieldSettings
from streamminer.model.settings.section import SettingsSection
from streamminer.model.settings.time import parse_duration

_DecimalScale = Annotated[int, Meta(ge=0, le=18)]


class LineSettings(SettingsSection, frozen=True):
    """The order lines, if the source has only the order headers. The two are joined by `key`."""

    topic: str | None = None
    """The topic of the lines, in the cluster of `source.url`."""
    file: str | None = None
    """The file of the lines, for a source that is a file."""
    key: str | list[str] | None = None
    """The column of a line that identifies its order, or several. For files it can be inferred."""
    header_key: str | list[str] | None = None
    """The header's column for `key`. By default it has the same name, or else is its id."""
    timeout: str = "1h"
    """How long a line waits for its header before it becomes a dead letter."""

    def __post_init__(self) -> None:
        parse_duration(self.timeout, "source.lines.timeout")
        key, header_key = ([k] if isinstance(k, str) else k for k in (self.key, self.header_key))
        for name, columns in ("key", key), ("header_key", header_key):
            if columns is not None and not (columns and all(columns)):
                raise ValueError(f"source.lines.{name} is empty; give a column's name")
        if header_key and len(header_key) != len(key or ()):
            raise ValueError("source.lines.header_key needs as many columns as source.lines.key")

    @property
    def is_configured(self) -> bool:
        return bool(self.topic or self.file or self.key)


class SourceSettings(SettingsSection, frozen=True):
    """The file or topics to read."""

    url: str | None = None
    """A path, "-" for standard input, or kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]."""
    topic_pattern: str | None = None
    """A regular expression. Each topic whose whole name matches it is read too, once it exists."""
    topic_fields: dict[str, FieldSettings] = {}
    """By topic, the fields that differ from `[fields]`."""
    lines: LineSettings = LineSettings()
    format: Literal["auto", "json", "jsonl", "csv", "parquet", "xlsx", "avro", "spmf"] = "auto"
    """The format of the file or the messages."""
    kafka: dict[str, Any] = {}
    """Options of kafka-python's clients, such as TLS and SASL. A value may name a secret, as
    ${VARIABLE} or ${file:/path}."""
    registry: str | None = None
    """The URL of a Schema Registry. A user and a password in it are sent as basic auth."""
    registry_token: str | None = None
    """A bearer token for the registry."""
    registry_ca: str | None = None
    """A file of CA certificates with which to verify the registry."""
    registry_cert: str | None = None
    """A file with a client certificate for the registry."""
    registry_key: str | None = None
    """A file with the private key of `registry_cert`."""
    decimal_scale: _DecimalScale | dict[str, _DecimalScale] | None = None
    """The scale of base64 decimals in messages with no schema: a table by column, or a number if
    only one column is encoded."""

    def __post_init__(self) -> None:
        try:
            re.compile(self.topic_pattern or "")
        except re.PatternError as error:
            raise ValueError(
                f"source.topic_pattern is not a regular expression ({error}); write one such as "
                "sales-.*"
            ) from None
