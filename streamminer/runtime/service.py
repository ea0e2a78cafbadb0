"""The composition root of a run, its health checks, and its shutdown sequence."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Self

from prometheus_client import CollectorRegistry

from streamminer.engine import get_immutable_settings
from streamminer.mining.cancellation import CancellationToken
from streamminer.model.errors import SearchCancelledError, SettingsError, Unavailable
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.settings.time import SECOND, parse_duration
from streamminer.model.sink import Sink
from streamminer.model.topics import get_partition_number
from streamminer.runtime.assignment import Assignment, StandaloneAssignment
from streamminer.runtime.backend_factory import create_configured_backend
from streamminer.runtime.checkpoint import CheckpointManager
from streamminer.runtime.delivery.dispatcher import Dispatcher
from streamminer.runtime.delivery.subscription import create_subscriptions
from streamminer.runtime.feed import Feed, SourceFactory
from streamminer.runtime.file_runner import FileRunner
from streamminer.runtime.group_assignment import GroupAssignment
from streamminer.runtime.item_categories import ItemCategories
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.logging import log
from streamminer.runtime.metrics import Metrics, RunTotals
from streamminer.runtime.queries import StateReader
from streamminer.runtime.reloader import Reloader, SettingsLoader
from streamminer.runtime.runner_factory import create_stream_runner
from streamminer.runtime.silences import SilenceRegistry
from streamminer.runtime.stream_runner import StreamRunner
from streamminer.state.backends.sqlite import InMemoryBackend
from streamminer.state.compatibility import open_for_run
from streamminer.state.store import (
    CheckpointStore,
    CommitResult,
    GroupCheckpointStore,
    PartitionFencedError,
)
from streamminer.state.topics import list_topics
from streamminer_connectors.plugins import is_live
from streamminer_connectors.secrets import redact_url, reject_malformed_address

HEARTBEAT_INTERVAL_SECONDS = 2.0
# The deadlines of the shutdown sequence, in seconds after the stop request.
_CANCEL_SEARCH_DEADLINE = 0.7
_ABORT_DEADLINE = 2.0
_DELIVERY_DEADLINE = 2.5
_SINK_CLOSE_DEADLINE = 3.0
_EXIT_DEADLINE = 3.5


class Service:
    """Reads `settings.source.url` and sends events to the subscribers. An instance runs once.

    Parameters
    ----------
    sinks
        Subscribers whose sink the caller has created.
    progress
        Called with (processed count, total count) while a file is processed.
    source
        Opens the source, in place of the plugin for the URL's scheme. A mapping has one for each
        topic.
    more_files
        Files that are read together with `settings.source.url`.
    """

    def __init__(
        self,
        settings: Settings,
        sinks: Sequence[tuple[Subscriber, Sink]] = (),
        progress: Callable[[int, int], None] | None = None,
        source: SourceFactory | Mapping[str, SourceFactory] | None = None,
        more_files: Sequence[str] = (),
    ) -> None:
        if not (url := settings.source.url):
            raise SettingsError(
                "There is nothing to read. Give a file or kafka://HOST:PORT/TOPIC, "
                "or set source.url."
            )
        self.has_abandoned_threads = False
        """A thread missed its deadline. It cannot commit, and ends with the process."""
        self._url = url
        is_feed = source or is_live(url)
        self._paths = [url, *more_files]
        for path in () if is_feed else self._paths:
            reject_malformed_address(path, "The source", "a file or kafka://HOST:PORT/TOPIC")
        if more_files and (source or any(map(is_live, self._paths))):
            raise SettingsError("Give several files, or one topic or pipe to follow, but not both.")
        self._is_replayable = bool(is_feed) and url != "-"
        has_state = self._is_replayable or settings.service.state is not None
        self._backend = create_configured_backend(settings) if has_state else InMemoryBackend()
        self._is_group_member = (
            self._backend.is_shareable and settings.service.group and self._is_replayable
        )
        self._metrics = Metrics()
        self._reloader = Reloader(settings, self._metrics)
        self.silences = SilenceRegistry(self._backend)
        self._subscriptions = create_subscriptions(settings, sinks, self.categories)
        self._on_progress = progress
        self._lifecycle = lifecycle = Lifecycle()
        self._feed = Feed(url, settings, source, self._backend, lifecycle) if is_feed else None
        self._cancellation = CancellationToken()
        self._state_reader: StateReader | None = None
        self._stream_runner: StreamRunner | None = None
        self._start_event = threading.Event()
        self._exit_event = threading.Event()
        self._is_running = False
        self._has_heartbeat_error = False
        self._has_final_commit = False
        self._last_event_number = 0
        self._metrics.source_up.set_function(lambda: not lifecycle.source_health.last_error)
        self._metrics.state_up.set_function(lambda: not lifecycle.state_health.last_error)
        self._metrics.ready.set_function(self.is_ready)
        self._metrics.register_state_collector(lambda: self.state_reader)

    def __enter__(self) -> Self:
        """Lock and check the state, retrying while its database is unavailable."""
        try:
            self._lifecycle.call_with_retry(self._open_state)
        except BaseException:
            self._backend.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._state_reader = None
        if not self.has_abandoned_threads:
            self._backend.close()

    @property
    def settings(self) -> Settings:
        """The settings in force, which a reload replaces."""
        return self._reloader.configuration.settings

    @property
    def categories(self) -> ItemCategories:
        return self._reloader.configuration.categories

    @property
    def state_reader(self) -> StateReader:
        if self._state_reader is None:
            raise Unavailable("The state is not open")
        return self._state_reader

    @property
    def metrics(self) -> CollectorRegistry:
        return self._metrics.registry

    def is_healthy(self) -> bool:
        """Return False if processing is stuck, or it or the heartbeat has failed.

        Retrying during an outage counts as progress.
        """
        if self._lifecycle.failure or self._has_heartbeat_error:
            return False
        last_progress_time = self._lifecycle.last_progress_time
        if self._stream_runner and (poller := self._stream_runner.poller) and self.is_ready():
            last_progress_time = min(last_progress_time, poller.last_poll_time)
        timeout = parse_duration(self.settings.service.stuck_after, "service.stuck_after") / SECOND
        return not (self._is_running and time.monotonic() - last_progress_time > timeout)

    def is_ready(self) -> bool:
        """Return whether sales are being consumed."""
        lifecycle = self._lifecycle
        is_blocked = lifecycle.is_stopping or lifecycle.dependency_error
        return self._is_running and lifecycle.is_consuming and not is_blocked

    def stop(self) -> None:
        """Make `run` commit and return. A signal handler may call this."""
        self._lifecycle.is_stopping = True

    def reload(self, load_settings: SettingsLoader) -> bool:
        """Apply the reloadable settings, from another thread than `run`'s. Return if it did."""
        self._start_event.wait()
        if self._feed is None or self._lifecycle.is_stopping:
            log.warning("The reload is ignored, because this run reads files or is stopping.")
            return False
        return self._reloader.reload_settings(load_settings, self._dispatcher)

    def run(self, until_end: bool = False, flush: bool = False) -> RunTotals:
        """Run until stopped, or until the input has ended and its events are delivered.

        `until_end` ends a topic at its current end offsets. `flush` also closes the open bins.
        """
        if self._state_reader is None:
            with self:
                return self.run(until_end, flush)
        lifecycle = self._lifecycle
        self._dispatcher = Dispatcher(self._subscriptions, self._store, lifecycle, self._metrics)
        # Processing has its own thread, so that nothing in it can delay the exit.
        processor = threading.Thread(
            target=self._process_input, args=(until_end or flush, flush), name="loop", daemon=True
        )
        heartbeat = threading.Thread(target=self._run_heartbeat, name="heartbeat", daemon=True)
        self._is_running = True
        lifecycle.record_progress()
        processor.start()
        heartbeat.start()
        self._start_event.set()
        try:
            while processor.is_alive() and not lifecycle.is_stopping:
                processor.join(0.05)
        finally:
            self._shut_down(processor, heartbeat)
        if lifecycle.failure:
            raise lifecycle.failure
        return self._metrics.totals

    def _open_state(self) -> None:
        backend, settings = self._backend, self.settings
        immutable_settings = get_immutable_settings(settings)
        topics = self._feed.create_request() if self._feed else None
        open_for_run(backend, settings, immutable_settings, topics, self._is_group_member)
        self.silences.publish_categories(self.categories)
        store_type = GroupCheckpointStore if self._is_group_member else CheckpointStore
        self._store = store_type(backend, settings)
        if self._feed:
            self._feed.load_topics(list_topics(self._store.meta))
        self._state_reader = StateReader(backend)

    def _process_input(self, until_end: bool, flush: bool) -> None:
        try:
            if self._feed is None:
                checkpoints = self._process_files(flush)
            else:
                checkpoints = self._consume_feed(self._feed, until_end, flush)
            self._has_final_commit = True
            self._dispatcher.wait_until_delivered(checkpoints.last_event_number)
        except SearchCancelledError:
            pass  # `_shut_down` reports the abandoned commit.
        except BaseException as error:
            self._lifecycle.record_failure(error)

    def _process_files(self, flush: bool) -> CheckpointManager:
        store, lifecycle, metrics = self._store, self._lifecycle, self._metrics
        assignment = StandaloneAssignment(store, self._dispatcher, lifecycle)
        checkpoints = self._create_checkpoint_manager(assignment)
        runner = FileRunner(
            self.settings,
            store.meta,
            assignment,
            checkpoints,
            lifecycle,
            metrics,
            self._on_progress,
        )
        runner.process_files(self._paths, flush)
        return checkpoints

    def _consume_feed(self, feed: Feed, until_end: bool, flush: bool) -> CheckpointManager:
        log.info(f"Following {redact_url(self._url)}, with the state in {self._backend.label}")
        while True:
            assignment = self._create_assignment()
            checkpoints = self._create_checkpoint_manager(assignment)
            runner = create_stream_runner(
                self.settings,
                feed,
                self._store,
                assignment,
                checkpoints,
                self._lifecycle,
                self._metrics,
                is_replayable=self._is_replayable,
            )
            self._stream_runner = runner
            # The engine cannot load the spilled blobs of a lost partition, so it is rebuilt.
            with suppress(PartitionFencedError):
                runner.consume_topic(
                    partial(feed.open_source, shared=self._is_group_member),
                    is_replayable=self._is_replayable,
                    until_end=until_end,
                    flush=flush,
                )
                return checkpoints
            log.info("Lost a partition while loading from it; joining the group again")
            runner.close(5.0)
            self._dispatcher.release_outboxes(list(assignment.epochs))

    def _create_assignment(self) -> Assignment:
        if not self._is_group_member:
            return StandaloneAssignment(self._store, self._dispatcher, self._lifecycle)
        lateness_us = parse_duration(self.settings.time.lateness, "time.lateness")
        return GroupAssignment(self._store, self._dispatcher, self._lifecycle, lateness_us)

    def _create_checkpoint_manager(self, assignment: Assignment) -> CheckpointManager:
        checkpoints = CheckpointManager(
            lambda: self._reloader.configuration,
            self._store,
            assignment,
            self._lifecycle,
            self._metrics,
            self._cancellation,
        )
        checkpoints.add_listener(self._handle_commit)
        return checkpoints

    def _handle_commit(self, result: CommitResult, lost_epochs: Mapping[int, int]) -> None:
        self._last_event_number = result.last_event_number
        if result.checkpoint.event_groups:
            self._dispatcher.notify_workers()

    def _shut_down(self, processor: threading.Thread, heartbeat: threading.Thread) -> None:
        lifecycle, stop_time = self._lifecycle, time.monotonic()
        lifecycle.is_stopping = True

        def get_time_left(deadline: float) -> float:
            return max(0.0, stop_time + deadline - time.monotonic())

        processor.join(_CANCEL_SEARCH_DEADLINE)
        self._cancellation.cancel()
        processor.join(get_time_left(_ABORT_DEADLINE))
        lifecycle.is_aborted = True
        if not (self._has_final_commit or lifecycle.failure):
            recovery = (
                "The next run processes it again"
                if self._is_replayable
                else "Give the same input to the next run"
            )
            log.warning(
                "Stopped without a final commit: the work since the last commit is not stored. "
                f"{recovery}."
            )
        deadline = stop_time + _DELIVERY_DEADLINE
        if not self._dispatcher.wait_until_delivered(self._last_event_number, deadline):
            is_durable = self._backend.is_durable
            outcome = "They are kept for the next run" if is_durable else "No --state keeps them"
            log.warning(f"Some events have not been delivered. {outcome}.")
        self._is_running = False
        self._exit_event.set()
        are_sinks_closed = self._dispatcher.close(stop_time + _SINK_CLOSE_DEADLINE)
        if self._stream_runner:
            self._stream_runner.close(get_time_left(_EXIT_DEADLINE))
        heartbeat.join(get_time_left(_EXIT_DEADLINE))
        self.has_abandoned_threads = (
            not are_sinks_closed or processor.is_alive() or heartbeat.is_alive()
        )

    def _run_heartbeat(self) -> None:
        is_exiting = False
        while True:
            try:
                with suppress(Unavailable):
                    self._write_heartbeat(is_running=not is_exiting)
                    self._has_heartbeat_error = False
            except Exception:
                if not self._has_heartbeat_error:
                    log.exception("The heartbeat failed. /healthz fails until it succeeds again.")
                self._has_heartbeat_error = True
            if is_exiting:
                return
            is_exiting = self._exit_event.wait(HEARTBEAT_INTERVAL_SECONDS)

    def _write_heartbeat(self, is_running: bool) -> None:
        """Renew the state lock, and publish liveness and lag for `status` and the metrics."""
        self._backend.renew_lock()
        end_offsets: Mapping[int, int] = {}
        if self._feed and (runner := self._stream_runner) and runner.poller:
            end_offsets = runner.discount_dead_letters(runner.poller.end_offsets)
            self._metrics.lag.clear()
            for partition, lag in runner.compute_lag(end_offsets).items():
                topic = self._feed.topics.get_topic(partition)
                self._metrics.lag.labels(topic, get_partition_number(partition)).set(lag)
        self._store.write_heartbeat(end_offsets, self._lifecycle.dependency_error, is_running)
