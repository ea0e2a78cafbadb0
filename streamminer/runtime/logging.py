"""Logs on stderr: JSON Lines or plain text, and the messages that describe the input."""

import logging
import sys
from collections.abc import Callable, Sequence

import msgspec
import structlog

from streamminer.state.records import DeadLetter
lazy from streamminer.model.read_result import ReadResult
lazy from streamminer.model.topics import get_partition_number

log = logging.getLogger("streamminer")


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except OSError:
            return  # A full log disk must not stop the service.


class _PlainFormatter(logging.Formatter):
    def __init__(self, escape_text: Callable[[str], str]) -> None:
        super().__init__("%(asctime)s %(level)s%(message)s", "%H:%M:%S")
        self._escape_text = escape_text

    def format(self, record: logging.LogRecord) -> str:
        record.level = f"{record.levelname.title()}: " if record.levelno > logging.INFO else ""
        return self._escape_text(super().format(record))


def configure_logging(
    level: str = "info",
    log_format: str = "auto",
    escape_text: Callable[[str], str] = lambda text: repr(text)[1:-1],
) -> None:
    """Send the process's logs to stderr. `escape_text` removes terminal control characters."""
    handler = _StderrHandler()
    if log_format == "plain" or (log_format == "auto" and sys.stderr.isatty()):
        handler.setFormatter(_PlainFormatter(escape_text))
    else:
        handler.setFormatter(
            structlog.stdlib.ProcessorFormatter(
                foreign_pre_chain=[
                    structlog.processors.TimeStamper("iso", key="time"),
                    structlog.stdlib.add_log_level,
                    structlog.stdlib.ExtraAdder(),
                    structlog.processors.format_exc_info,
                    structlog.processors.EventRenamer("message"),
                ],
                processor=structlog.processors.JSONRenderer(),
            )
        )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(level.upper())
    # The connectors report these libraries' errors once, without the secrets in a URL.
    for library in ("apprise", "kafka", "psycopg", "sqlalchemy"):
        logging.getLogger(library).setLevel(logging.CRITICAL)


def log_field_mapping(read_result: ReadResult) -> None:
    """Log the mapping of `read_result`, so that no inference is silent."""
    fields, measure = dict(read_result.fields), read_result.batch.measure
    text = ", ".join(f"{k} = {msgspec.json.encode(v).decode()}" for k, v in fields.items())
    log.info(
        f"Reading {read_result.name} for {measure}{' with ' if text else ''}{text}",
        extra={"fields": fields, "measure": measure},
    )


def log_dead_letters(dead_letters: Sequence[DeadLetter]) -> None:
    """Log the count of `dead_letters`, and the location and cause of the first."""
    first, count = dead_letters[0], len(dead_letters)
    subject = "A dead letter" if count == 1 else f"{count:,} dead letters, the first"
    partition = get_partition_number(first.partition)
    location = f"{first.topic}, partition {partition}, offset {first.offset}"
    log.warning(f"{subject} at {location}: {first.cause}", extra={"dead_letters": count})
