"""Replaces the configuration and the subscribers of a running service, wholly or not at all."""

import threading
from collections.abc import Callable, Sequence

from streamminer.model.errors import StreamminerError
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.sink import Sink
from streamminer.runtime.configuration import (
    ReloadResult,
    load_configuration,
    reload_configuration,
)
from streamminer.runtime.delivery.dispatcher import Dispatcher
from streamminer.runtime.delivery.subscription import create_subscriptions
from streamminer.runtime.logging import log
from streamminer.runtime.metrics import Metrics
from streamminer.state.compatibility import encode_stored_settings
from streamminer.state.schema import CATEGORIES_KEY, SETTINGS_KEY

type SettingsLoader = Callable[[], tuple[Settings, Sequence[tuple[Subscriber, Sink]]]]
"""Returns the arguments `settings` and `sinks` of `Service`."""


class Reloader:
    """Holds the current `configuration`, which the processing thread adopts between two polls."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.configuration = load_configuration(settings)
        self._success_gauge = metrics.last_reload_successful
        self._success_gauge.set(1)
        self._lock = threading.Lock()

    def reload_settings(self, load_settings: SettingsLoader, dispatcher: Dispatcher) -> bool:
        """Apply the result of `load_settings`, and log the outcome. Return whether it succeeded."""
        with self._lock:
            try:
                result = self._apply_settings(load_settings, dispatcher)
            except StreamminerError as error:
                self._success_gauge.set(0)
                log.error(f"The reload failed, and the former settings stay in force. {error}")
                return False
            self._success_gauge.set(1)
        if result.ignored_keys:
            log.warning(
                "These settings cannot be reloaded, and keep their former values: "
                f"{', '.join(result.ignored_keys)}",
                extra={"ignored": result.ignored_keys},
            )
        log.info(
            f"Reloaded the settings and their files. Changed: "
            f"{', '.join(result.applied_keys) or 'no setting'}",
            extra={"reloaded": result.applied_keys},
        )
        return True

    def _apply_settings(
        self, load_settings: SettingsLoader, dispatcher: Dispatcher
    ) -> ReloadResult:
        requested, sinks = load_settings()
        configuration, result = reload_configuration(self.configuration, requested)
        settings, categories = configuration.settings, configuration.categories
        meta = {
            SETTINGS_KEY: encode_stored_settings(settings),
            CATEGORIES_KEY: categories.encode_names(),
        }
        dispatcher.replace_subscriptions(create_subscriptions(settings, sinks, categories), meta)
        self.configuration = configuration
        return result
