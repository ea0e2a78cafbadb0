"""A run on files: reads them whole, and feeds them to the engine in time order."""

import time
from collections.abc import Callable, Mapping, Sequence

import msgspec

from streamminer.engine import ProcessingTime, ReplayListener, replay_files
from streamminer.model.batch import Rejection
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer.model.stream_names import ALIASES_META_KEY, apply_stream_aliases
from streamminer.runtime.assignment import Assignment
from streamminer.runtime.checkpoint import CheckpointManager
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.logging import log, log_field_mapping
from streamminer.runtime.metrics import Metrics
from streamminer.state.schema import FILE_MAPPING_KEY, LOCALE_HINTS_KEY
from streamminer_connectors.decoding.inferred_schema import get_stored_fields, keep_stored_streams
lazy from streamminer_connectors.sources.files import read_files

_MAX_LOGGED_REJECTIONS = 5


class FileRunner(ReplayListener):
    """Stores no offset. After a crash the files are read again, and each basket counts once."""

    def __init__(
        self,
        settings: Settings,
        meta: Mapping[str, bytes],
        assignment: Assignment,
        checkpoints: CheckpointManager,
        lifecycle: Lifecycle,
        metrics: Metrics,
        on_progress: Callable[[int, int], None] | None,
    ) -> None:
        self._settings = keep_stored_streams(settings, get_stored_fields(meta))
        self._meta = meta
        self._assignment = assignment
        self._checkpoints = checkpoints
        self._lifecycle = lifecycle
        self._metrics = metrics
        self._on_progress = on_progress

    def process_files(self, paths: Sequence[str], flush: bool) -> None:
        """Add the files at `paths` and commit. `flush` also closes the last open bins."""
        checkpoints, engine = self._checkpoints, self._checkpoints.engine
        # One day's file may not show whether 01/02 is in January, so the state stores that.
        locale_hints = msgspec.json.decode(self._meta.get(LOCALE_HINTS_KEY, b"{}"))
        stored_fields = msgspec.json.decode(self._meta.get(FILE_MAPPING_KEY, b"{}"))
        aliases = msgspec.json.decode(self._meta.get(ALIASES_META_KEY, b"{}"))
        read_results = [
            apply_stream_aliases(read_result, aliases)
            for read_result in read_files(paths, self._settings, locale_hints, stored_fields)
        ]
        checkpoints.set_meta(LOCALE_HINTS_KEY, msgspec.json.encode(locale_hints))
        checkpoints.restore_partitions(self._assignment.acquire_initial_leases())
        self._lifecycle.is_consuming = True
        results = replay_files(engine, read_results, self, _get_processing_time, flush=flush)
        checkpoints.process_closed_bins(results)
        checkpoints.commit()

    def on_file_started(self, read_result: ReadResult) -> None:
        log_field_mapping(read_result)
        for note in read_result.notes:
            log.info(note)
        _log_rejections(read_result.name, "could not be read", read_result.rejections)
        self._metrics.record_batch(read_result.batch)
        if len(read_result.batch):
            mapping = msgspec.json.encode(dict(read_result.fields))
            self._checkpoints.set_meta(FILE_MAPPING_KEY, mapping)

    def on_rows_rejected(self, read_result: ReadResult, rejections: Sequence[Rejection]) -> None:
        _log_rejections(read_result.name, "were skipped", rejections)

    def on_progress(self, processed_count: int, total_count: int) -> None:
        self._lifecycle.record_progress()
        if self._on_progress:
            self._on_progress(processed_count, total_count)

    def should_stop(self) -> bool:
        return self._lifecycle.is_stopping


def _get_processing_time() -> ProcessingTime:
    return ProcessingTime.from_timestamp(time.time())


def _log_rejections(file_name: str, outcome: str, rejections: Sequence[Rejection]) -> None:
    if rejections:
        examples = [
            f"line {r.source_index}: {r.cause}" for r in rejections[:_MAX_LOGGED_REJECTIONS]
        ]
        examples += ["…"] * (len(rejections) > _MAX_LOGGED_REJECTIONS)
        row_count = sum(rejection.row_count for rejection in rejections)
        message = f"{row_count:,} of the rows of {file_name} {outcome}: {'; '.join(examples)}"
        log.warning(message, extra={"file": file_name, "rows": row_count})
