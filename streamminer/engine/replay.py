"""The one driver from files to the engine, for `run FILE`, `mine alerts` and `tune`."""

from collections.abc import Callable, Iterator, Sequence

from streamminer.model.batch import Rejection
from streamminer.model.errors import InputError, SettingsError
from streamminer.model.read_result import ReadResult
from streamminer.windowing.watermark import ProcessingTime
lazy from streamminer.engine.bin_closing import BinCloseResult
lazy from streamminer.engine.engine import Engine, FileProgress

DEFAULT_CHUNK_LINE_COUNT = 20_000
"""Per stream. A checkpoint stores what remains of each chunk, so large ones are written twice."""


class ReplayListener:
    """Observes a replay. A subclass overrides the methods that it needs."""

    def on_file_started(self, read_result: ReadResult) -> None:
        """Called before the engine gets any entry of `read_result`."""

    def on_progress(self, processed_count: int, total_count: int) -> None:
        """Called with the entry counts of a single file, whenever the engine can be saved."""

    def on_rows_rejected(self, read_result: ReadResult, rejections: Sequence[Rejection]) -> None:
        """Called if the engine skips rows of `read_result`, before any of its bins closes."""

    def should_stop(self) -> bool:
        """Return True to end the replay early. It is called only when the engine can be saved."""
        return False


def replay_files(
    engine: Engine,
    read_results: Sequence[ReadResult],
    listener: ReplayListener,
    get_time: Callable[[], ProcessingTime],
    *,
    flush: bool = False,
    chunk_line_count: int = DEFAULT_CHUNK_LINE_COUNT,
) -> Iterator[BinCloseResult]:
    """Add `read_results` to `engine`, end the input, and yield the result of each closed bin.

    A single file is added in time order, about `chunk_line_count` lines at a time, and its bins
    close on the way. Several files may overlap, so no bin closes until all have been added.
    `flush` is as for `Engine.finish_input`.

    Raises
    ------
    InputError, SettingsError
        If the engine rejects a whole file. The message starts with the file's name.
    """
    for read_result in read_results:
        listener.on_file_started(read_result)
        arguments = read_result.batch, get_time(), read_result.zones
        try:
            if len(read_results) == 1:
                steps = engine.feed_file(*arguments, chunk_line_count)
                yield from _report_progress(steps, read_result, listener)
            elif rejections := engine.add_batch(*arguments):
                listener.on_rows_rejected(read_result, rejections)
        except (InputError, SettingsError) as error:
            raise type(error)(f"{read_result.name}, {error}.") from None
        if listener.should_stop():
            return
    yield from engine.finish_input(get_time(), flush)


def _report_progress(
    steps: Iterator[BinCloseResult | FileProgress],
    read_result: ReadResult,
    listener: ReplayListener,
) -> Iterator[BinCloseResult]:
    """Yield the results among `steps`, and pass each `FileProgress` to `listener`."""
    for step in steps:
        if not isinstance(step, FileProgress):
            yield step
            continue
        if step.rejections:
            listener.on_rows_rejected(read_result, step.rejections)
        listener.on_progress(step.processed_count, step.total_count)
        if listener.should_stop():
            return
