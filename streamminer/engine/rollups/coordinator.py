"""Connects one engine's stores to the rollups: its own, and those of a consumer group."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from streamminer.engine import snapshot
from streamminer.engine.bin_closing import BinCloseResult
from streamminer.engine.blob_codec import decode_blob, encode_blob
from streamminer.engine.rollups import definition
from streamminer.engine.rollups.held_alerts import HeldAlerts
from streamminer.engine.rollups.member import (
    BlobChange,
    MemberBin,
    MemberTracker,
    decode_member_bin,
    list_blob_names,
)
from streamminer.engine.rollups.pooling import MemberBinKey, PooledBins
from streamminer.engine.rollups.processor import RollupProcessor
from streamminer.engine.rollups.readiness import ReadinessTracker
from streamminer.engine.rollups.records import (
    HELD_ALERTS_BLOB,
    INDEX_BLOB,
    STATUS_BLOB,
    GroupState,
    MemberIndex,
    RollupGroup,
    RollupStatus,
    from_local_bound,
    is_bounded,
)
from streamminer.engine.rollups.topology import RollupTopology
from streamminer.engine.scheduler import close_bins_concurrently
from streamminer.engine.stream import StreamProcessor
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.search.parallel import get_core_count
from streamminer.model.errors import SettingsError
from streamminer.model.promotions import RetailCalendar
from streamminer.model.rollup_tables import RollupTables
from streamminer.model.settings import Settings
from streamminer.model.settings.rollups import RollupSettings
from streamminer.model.settings.time import MINUTE, parse_duration
from streamminer.windowing.calendar import BusinessCalendar
from streamminer.windowing.sale_batch import MAX_TIME, SaleBatch
from streamminer.windowing.watermark import MIN_TIME, ProcessingTime

ROLLUP_BLOBS = frozenset([HELD_ALERTS_BLOB, INDEX_BLOB, STATUS_BLOB])
_STANDALONE = GroupState()
_HOLD_MARGIN = 10 * MINUTE


class RollupCoordinator:
    """With no rollup in `settings`, it only removes what an earlier run stored for them.

    `load_blob` returns a local stream's saved blob. `group` is None if this engine has
    every stream.
    """

    def __init__(
        self,
        settings: Settings,
        tables: RollupTables,
        retail_calendar: RetailCalendar,
        load_blob: Callable[[str, str], bytes] | None,
        group: RollupGroup | None,
        cancellation_token: CancellationToken,
        *,
        is_persistent: bool,
    ) -> None:
        definition.check_rollup_settings(settings)
        self.processors: dict[str, RollupProcessor] = {}
        self.readiness = ReadinessTracker(settings)
        self._settings, self._tables, self._group = settings, tables, group
        self._load_blob, self._is_persistent = load_blob, is_persistent
        self._retail_calendar, self._cancellation_token = retail_calendar, cancellation_token
        self._members: dict[str, MemberTracker] = {}
        self._held_alerts: dict[str, HeldAlerts] = {}
        self._deleted_blobs: dict[str, list[str]] = {}
        self._topology: RollupTopology | None = None
        self._processed_inputs: list[object] = []
        """The indexes and the progress that the last complete pass over the rollups read."""

    def add_store(self, stream: StreamProcessor, blobs: Mapping[str, bytes] = {}) -> None:
        """Add a new store, or one that has been restored from `blobs`."""
        metadata, name = stream.metadata, stream.metadata.stream
        if cause := definition.describe_invalid_member(self._settings, metadata):
            raise SettingsError(f"The state cannot be mined with these rollups: {cause}.")
        (store_name,) = self._tables.get_store_names([name])
        stream.is_metadata_changed |= store_name != metadata.store_name
        metadata.store_name = store_name
        if self._settings.rollups or HELD_ALERTS_BLOB in blobs:
            self._held_alerts[name] = HeldAlerts(stream, blobs)
        if self._settings.rollups:
            load_blob = partial(self._load_blob, name) if self._load_blob else None
            self._members[name] = MemberTracker(stream, load_blob, blobs)
        elif INDEX_BLOB in blobs:
            starts = decode_blob(blobs[INDEX_BLOB], MemberIndex).expired_starts
            names = [blob_name for start in starts for blob_name in list_blob_names(start)]
            self._deleted_blobs[name] = [INDEX_BLOB, *names]

    def restore_rollup(self, stream: str, blobs: Mapping[str, bytes]) -> None:
        """Restore a rollup's `stream`, or delete it if the settings no longer define it so."""
        settings, status = self._settings, decode_blob(blobs[STATUS_BLOB], RollupStatus)
        rollup = settings.find_rollup(stream)
        if rollup is None or definition.get_definition(settings, rollup) != status.definition:
            self._deleted_blobs[stream] = list(blobs)
            return
        settings, token = settings.apply_rollup(rollup), self._cancellation_token
        metadata = snapshot.read_checked_metadata(blobs, settings)
        processor = snapshot.restore_processor(
            RollupProcessor, metadata, blobs, settings, token, _refuse_entries
        )
        self._add_processor(processor, rollup, status, blobs)

    def needs_store(self, metadata: StreamMetadata, blob_names: Collection[str]) -> bool:
        """Return whether `add_store` has work for a stored store that has `blob_names`."""
        return (
            bool(self._settings.rollups)
            or not ROLLUP_BLOBS.isdisjoint(blob_names)
            or self._tables.get_store_names([metadata.stream]) != [metadata.store_name]
        )

    def has_stream(self, stream: str) -> bool:
        return stream in self._held_alerts

    def drop_stream(self, stream: str) -> None:
        for streams in (self.processors, self._members, self._held_alerts, self._deleted_blobs):
            streams.pop(stream, None)

    def hold_alerts(self, results: Iterable[BinCloseResult]) -> Iterator[BinCloseResult]:
        """Yield `results` without the alerts that must wait for `advance_rollups`."""
        for result in results:
            held_alerts = self._held_alerts.get(result.stream) if self._settings.rollups else None
            yield result if held_alerts is None else held_alerts.hold_alerts(result)

    def advance_rollups(
        self, now: ProcessingTime, *, is_end: bool = False, flush: bool = False
    ) -> Iterator[BinCloseResult]:
        """Close the rollups' due bins, and release alerts. The stores' due bins must be closed.

        `is_end` says that the input has ended, and `flush` is as for `Engine.finish_input`.
        """
        if not self._settings.rollups:
            for name in list(self._held_alerts):
                yield from self._held_alerts[name].release_alerts({}, (), now.wall_time_us, 0)
            return
        state = self._group.read_state(is_final=is_end) if self._group else _STANDALONE
        is_final = is_end and (flush or not self._is_persistent)
        read_until = self._advance_members(state, now, is_end=is_end, is_final=is_final)
        local_indexes = {name: member.index for name, member in self._members.items()}
        inputs = [now.wall_time_us // MINUTE, read_until, state, *local_indexes.values()]
        if not is_end and inputs == self._processed_inputs:
            return
        indexes = {**state.indexes, **local_indexes}
        if self._topology is None or self._topology.stores != indexes.keys():
            self._topology = RollupTopology(self._settings, self._tables, indexes)
        topology, iterators, retention_starts = self._topology, [], {}
        for stream, members in topology.members.items():
            member_indexes = {name: indexes[name] for name in members}
            lead = max(index.passed_until for index in member_indexes.values())
            until = min(lead, read_until, *(i.ready_until for i in member_indexes.values()))
            processor = self.processors.get(stream)
            if processor is None and any(i.has_bin_before(until) for i in member_indexes.values()):
                processor = self._start_rollup(stream, topology.rollups[stream], member_indexes)
            is_flushed = flush and until == lead
            if processor and (is_flushed or processor.is_due(until)):
                if is_flushed:
                    until = self._get_flush_time(processor, now)
                retention_starts[processor] = processor.status.retained_from
                iterators.append(
                    processor.advance(
                        member_indexes, until, now, flush=is_flushed, is_final=is_final
                    )
                )
        thread_count = self._settings.limits.threads or get_core_count()
        yield from self.hold_alerts(close_bins_concurrently(iterators, thread_count))
        statuses = {**state.statuses, **{name: p.status for name, p in self.processors.items()}}
        timeout = 0 if is_end else self._get_hold_timeout(indexes.values(), now)
        yield from self._release_alerts(topology, statuses, now, timeout)
        for processor, retained_from in retention_starts.items():
            processor.prune_alerts(retained_from)
        # In a group, a rollup's progress can be lost with its lease until it has been committed.
        self._release_bins(topology, state.statuses if self._group else statuses)
        self._delete_empty_rollups(topology, read_until)
        self._processed_inputs = inputs

    def take_changes(
        self, stores: Mapping[str, StreamProcessor]
    ) -> Iterator[tuple[str, str, bytes | None]]:
        """Yield the stream, name and data of each changed blob of `stores` and of the rollups."""
        deleted_blobs, self._deleted_blobs = self._deleted_blobs, {}
        for name, blob_names in deleted_blobs.items():
            yield from ((name, blob_name, None) for blob_name in blob_names)
        for name, stream in {**stores, **self.processors}.items():
            yield from ((name, *change) for change in self._take_stream_changes(name, stream))

    def _take_stream_changes(self, name: str, stream: StreamProcessor) -> Iterator[BlobChange]:
        if isinstance(stream, RollupProcessor):
            stream.closed_bins.changed_starts.clear()
            if stream.is_metadata_changed:
                yield STATUS_BLOB, encode_blob(stream.status)
        changes = snapshot.take_changed_blobs(stream)
        member = self._members.get(name)
        yield from member.merge_changes(changes) if member else changes
        if name in self._held_alerts:
            yield from self._held_alerts[name].take_changes()

    def _advance_members(
        self, state: GroupState, now: ProcessingTime, *, is_end: bool, is_final: bool
    ) -> int:
        """Update the local indexes. Return the local time up to which every store is known."""
        readiness, members = self.readiness, self._members.values()
        remote_lead = max((i.passed_until for i in state.indexes.values()), default=MIN_TIME)
        # A source that has no partitions yet has read nothing, unless it never has any.
        if not is_end and (now.caught_up_times or self._is_persistent):
            readiness.advance_live(members, remote_lead, now)
            no_partitions_time = MIN_TIME
        else:
            readiness.advance_complete(members, remote_lead, now, is_end=is_end, is_final=is_final)
            no_partitions_time = MAX_TIME
        times = dict(state.read_until)
        for partition in now.caught_up_times:
            times[partition] = max(readiness.read_until[partition], times.get(partition, MIN_TIME))
        return min(times.values(), default=no_partitions_time)

    def _get_flush_time(self, processor: RollupProcessor, now: ProcessingTime) -> int:
        if not self._is_persistent:
            return MAX_TIME
        wall_time = processor.time_domain.limit_to_wall_time(MAX_TIME, now)
        return processor.closed_bins.calendar.to_local_time(wall_time)

    def _start_rollup(
        self, stream: str, rollup: RollupSettings, indexes: Mapping[str, MemberIndex]
    ) -> RollupProcessor | None:
        """Create `stream`, unless another process has it. It starts where all its members do."""
        local_member = next((name for name in indexes if name in self._members), None)
        if self._group and not self._group.acquire_stream(stream, local_member):
            return None
        settings = self._settings
        metadata = definition.create_metadata(stream, rollup, indexes, settings)
        processor = RollupProcessor(
            settings.apply_rollup(rollup), metadata, self._cancellation_token, _refuse_entries
        )
        calendar = processor.closed_bins.calendar
        first_time = from_local_bound(calendar, max(i.complete_from for i in indexes.values()))
        if is_bounded(first_time):
            first_time = calendar.bins.get_bounds(first_time - 1)[1]
        status = RollupStatus(definition.get_definition(settings, rollup), first_time)
        self._add_processor(processor, rollup, status, {})
        return processor

    def _add_processor(
        self,
        processor: RollupProcessor,
        rollup: RollupSettings,
        status: RollupStatus,
        blobs: Mapping[str, bytes],
    ) -> None:
        get_groups = self._tables.get_item_lookup(rollup)
        pooled_bins = PooledBins(processor.closed_bins, self._read_bins, get_groups, self._members)
        processor.attach(status, pooled_bins, self._tables, self._retail_calendar)
        self.processors[processor.metadata.stream] = processor
        self._held_alerts[processor.metadata.stream] = HeldAlerts(processor, blobs)

    def _read_bins(self, keys: Sequence[MemberBinKey]) -> Iterator[MemberBin | None]:
        remote_keys = [
            (member, blob_name)
            for member, start in keys
            if member not in self._members
            for blob_name in list_blob_names(start)
        ]
        blobs = self._group.load_blobs(remote_keys) if self._group and remote_keys else {}
        for member, start in keys:
            tracker = self._members.get(member)
            yield tracker.read_bin(start) if tracker else decode_member_bin(blobs, member, start)

    def _get_hold_timeout(self, indexes: Iterable[MemberIndex], now: ProcessingTime) -> int:
        """Return how long an alert waits at most: longer than a rollup does, unless it is stuck."""
        time_settings = self._settings.time
        local_times = [
            BusinessCalendar(time_settings, zone).to_local_time(now.wall_time_us)
            for zone in {index.zone for index in indexes}
        ]
        zone_difference = max(local_times, default=0) - min(local_times, default=0)
        max_delay = parse_duration(self._settings.stores.max_delay, "stores.max_delay")
        return zone_difference + max_delay + _HOLD_MARGIN

    def _release_alerts(
        self,
        topology: RollupTopology,
        statuses: Mapping[str, RollupStatus],
        now: ProcessingTime,
        timeout: int,
    ) -> Iterator[BinCloseResult]:
        for stream in sorted(name for name, alerts in self._held_alerts.items() if len(alerts)):
            is_known = stream in topology.stores or stream in topology.members
            wider_streams = topology.list_wider_streams(stream) if is_known else []
            members: Collection[str] = topology.members.get(stream, [stream])
            wider_rollups = {name: statuses.get(name) for name in wider_streams}
            yield from self._held_alerts[stream].release_alerts(
                wider_rollups, members, now.wall_time_us, timeout
            )

    def _release_bins(self, topology: RollupTopology, statuses: Mapping[str, RollupStatus]) -> None:
        for name, member in self._members.items():
            streams = topology.streams_by_store[name]
            member.release_bins(
                min(statuses[s].retained_from if s in statuses else MIN_TIME for s in streams)
            )

    def _delete_empty_rollups(self, topology: RollupTopology, read_until: int) -> None:
        """Delete the streams of groups to which `stores.file` no longer assigns any store."""
        if read_until > MIN_TIME:
            for stream in self.processors.keys() - topology.members.keys():
                self.drop_stream(stream)
                self._deleted_blobs[stream] = ["head", "findings", STATUS_BLOB, HELD_ALERTS_BLOB]


def _refuse_entries(blob_name: str) -> SaleBatch:
    raise AssertionError(f"a rollup has no open bins, so it cannot load {blob_name!r}")
