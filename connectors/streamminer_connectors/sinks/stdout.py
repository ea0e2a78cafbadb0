"""The sink that writes JSON Lines to standard output."""

import sys
from collections.abc import Sequence

from streamminer.model.errors import Gone, Unavailable
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Delivery


class StdoutSink:
    """The output cannot be read back, so the last events may be repeated after a crash."""

    for_people = False

    def __init__(self, subscriber: Subscriber, settings: Settings) -> None:
        """Ignore the arguments: this sink has no options."""

    def send(self, deliveries: Sequence[Delivery]) -> None:
        try:
            sys.stdout.buffer.writelines(delivery.body + b"\n" for delivery in deliveries)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise Gone("The program that read standard output has closed it.") from None
        except OSError as error:
            raise Unavailable(f"Standard output cannot be written: {error.strerror}.") from None

    def refresh(self, alerts: Sequence[Delivery]) -> None:
        """Do nothing: each alert is written once."""

    def close(self) -> None:
        """Leave standard output open."""
