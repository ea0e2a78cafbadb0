"""The results of `mine_trends`, `mine_onshelf` and `mine_alerts`."""

import os
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import msgspec
import numpy as np

from streamminer.api.diagnostics import describe_filter, explain_empty_results
from streamminer.model.arrays import Ints
from streamminer.model.option_message import get_python_text
from streamminer.output.csv import format_csv
from streamminer.output.formats import serialize_findings
from streamminer.output.output_file import (
    check_format_supports_kind,
    check_output_path,
    replace_atomically,
    resolve_format,
)
from streamminer.output.ranking import (
    ScoreColumn,
    argsort_descending,
    get_scores,
    iterate_diverse_rows,
)
from streamminer.output.text import format_count
lazy from streamminer.output.frame_table import encode_table_lines
lazy from streamminer.output.frames import (
    build_alert_frame,
    build_finding_frame,
    convert_to_pandas,
    parse_times,
)
lazy from streamminer.output.table import (
    build_table_columns,
    measure_columns,
    render_html_table,
    render_text_table,
)
lazy from streamminer.web import write_report

if TYPE_CHECKING:
    import polars as pl

    from streamminer.api.input_summary import InputSummary
    from streamminer.batch.mining import MiningResult
    from streamminer.engine.itemset_query import BinSnapshot
    from streamminer.model.settings import Settings
    from streamminer.model.settings.miners import FilterName
    from streamminer.output.table import TableColumn
Row = dict[str, Any]
_NOUNS = {"trends": "trend", "onshelf": "on-shelf itemset", "alerts": "alert"}
MAX_HIGHLIGHTS = 20
"""The number of rows that a terminal or a notebook shows."""
_SELECTIONS = {
    "trends": "These moved furthest, leaving out those that repeat a product.",
    "onshelf": "These are the best, leaving out those that repeat a product.",
    "alerts": f"These are the {MAX_HIGHLIGHTS} newest.",
}
_MEASURED_ROW_COUNT = 10_000


@dataclass(repr=False, eq=False)
class Results(Sequence[Row], ABC):
    """A sequence of findings or alerts. Each is a dict: the `data` of its event."""

    kind: Literal["trends", "onshelf", "alerts"]
    settings: Settings
    account: InputSummary
    """How the input was read: its mappings, notes and rejected rows."""
    zones: dict[str, str | None]
    """The time zone of each stream."""
    has_integer_times: bool

    @property
    def measure(self) -> str:
        """What utility is: "profit", "revenue" where no cost is known, or "utility"."""
        return self.account.measure

    @property
    def filter_name(self) -> FilterName:
        """The value of `findings.filter` that selected the rows. Alerts have none."""
        return "none"

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        selected = range(len(self))[index]
        if isinstance(selected, int):
            return self._get_rows(np.array([selected]))[0]
        return self._get_rows(np.array(selected, np.int64))

    def to_polars(self) -> pl.DataFrame:
        """Return a frame, with `items`, `names` and `bins` as lists and times as datetimes."""
        frame = self._build_frame()
        return frame if self.has_integer_times else parse_times(frame, set(self.zones.values()))

    def to_pandas(self) -> Any:
        """Return `to_polars()` as a pandas frame."""
        return convert_to_pandas(self.to_polars())

    def write(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write a .jsonl, .csv, .parquet, .html or, for SPMF's format, .txt file.

        Parameters
        ----------
        path
            An existing file is replaced atomically. An input file is never replaced.
        format
            The name of a format of `mine`. By default it follows from the suffix of `path`.
        """
        path = Path(path).expanduser()
        format = resolve_format(path, format)
        check_output_path(path, self.account.paths)
        with replace_atomically(path) as temporary_path:
            if format == "html":
                self._write_report(temporary_path)
            elif format == "parquet":
                self.to_polars().write_parquet(temporary_path)
            else:
                with temporary_path.open("wb") as file:
                    # Without a BOM, Excel decodes the file in the system's legacy encoding.
                    file.write(BOM_UTF8 if format == "csv" and not self._is_ascii() else b"")
                    file.writelines(self.encode_rows(format))

    def encode_rows(self, format: str) -> Iterator[bytes | memoryview]:
        """Yield all the rows in the text format `format`, in chunks."""
        return self._encode_table() if format == "table" else self._encode_rows(format)

    def get_columns(self) -> list[TableColumn]:
        """Return the columns of the terminal and notebook tables."""
        return build_table_columns(self.kind, self.measure, has_stream_column=len(self.zones) > 1)

    def format_headline(self) -> str:
        """Return the number and the kind of the results."""
        streams = f", in {len(self.zones):,} streams" if len(self.zones) > 1 else ""
        return f"{format_count(len(self), _NOUNS[self.kind])} by {self.measure}{streams}"

    def describe_selection(self) -> str:
        """Return how `highlights` selects from more than `MAX_HIGHLIGHTS` rows."""
        return _SELECTIONS[self.kind]

    def remarks(self, flags: bool = False) -> list[str]:
        """Return sentences on excluded sales, raised thresholds, the filter, and an empty result.

        With `flags` they name command-line flags instead of keyword arguments.
        """
        explanations = []
        if not self:
            bin_count = self._get_max_bin_count()
            explanations = [
                explain_empty_results(self.kind, self.settings, bin_count, self.filter_name)
            ]
        elif self.filter_name != "none":
            explanations = [describe_filter(self.filter_name)]
        return [
            text if flags else get_python_text(text)
            for text in (*self.account.remarks, *explanations)
        ]

    @abstractmethod
    def best(self, count: int = MAX_HIGHLIGHTS) -> list[Row]:
        """Return the `count` best findings of all the streams, or the `count` newest alerts."""

    def highlights(self) -> list[Row]:
        """Return at most `MAX_HIGHLIGHTS` rows to show: the best with distinct products."""
        return self.best()

    def __repr__(self) -> str:
        lines = render_text_table(self.get_columns(), self.highlights(), width=100) if self else ()
        return "\n".join([self._format_caption(), *lines])

    def _repr_html_(self) -> str:
        return render_html_table(self.get_columns(), self.highlights(), self._format_caption())

    def _format_caption(self) -> str:
        selection = f" {self.describe_selection()}" if len(self) > MAX_HIGHLIGHTS else ""
        return " ".join([f"{self.format_headline()}.{selection}", *self.remarks()])

    def _encode_table(self) -> Iterator[bytes]:
        """The first `_MEASURED_ROW_COUNT` findings set the widths of the columns."""
        columns, rows = (
            self.get_columns(),
            self[: None if self.kind == "alerts" else _MEASURED_ROW_COUNT],
        )
        if rows:
            yield "\n".join([*render_text_table(columns, rows), ""]).encode()
        if len(rows) < len(self):
            frame = self._build_frame().slice(len(rows))
            yield from encode_table_lines(frame, measure_columns(columns, rows))

    def _get_report_texts(self) -> dict[str, Any]:
        """Return the title and the terminal's remarks, as keyword arguments of `write_report`."""
        notes = [*map(str, self.remarks(flags=True))]
        return {
            "title": ", ".join(Path(name).name for name in self.account.fields),
            "notes": notes if self else notes[:-1],
            "empty_reason": None if self else notes[-1],
        }

    @abstractmethod
    def _build_frame(self) -> pl.DataFrame:
        """Return `to_polars()` with times as events show them."""

    @abstractmethod
    def _get_max_bin_count(self) -> int: ...
    @abstractmethod
    def _get_rows(self, indices: Ints) -> list[Row]: ...
    @abstractmethod
    def _encode_rows(self, format: str) -> Iterator[bytes | memoryview]: ...
    @abstractmethod
    def _is_ascii(self) -> bool: ...
    @abstractmethod
    def _write_report(self, path: Path) -> None: ...


@dataclass(repr=False, eq=False)
class FindingResults(Results):
    """Trends or on-shelf itemsets, stream by stream, with each stream's best first."""

    mining_result: MiningResult
    score: ScoreColumn

    @property
    def thresholds(self) -> dict[str, dict[str, float]]:
        """By stream, the thresholds of its last window or horizon."""
        return self.mining_result.thresholds

    @property
    def filter_name(self) -> FilterName:
        return self.mining_result.filter_name

    def __len__(self) -> int:
        return int(self._stream_offsets[-1])

    def best(self, count: int = MAX_HIGHLIGHTS) -> list[Row]:
        return self._get_top_rows([ranking[:count] for ranking in self._rankings], count)

    def highlights(self) -> list[Row]:
        if len(self) <= MAX_HIGHLIGHTS:
            return self.best()
        pairs = zip(self.mining_result.finding_sets, self._rankings, strict=True)
        selected = [
            [*islice(iterate_diverse_rows(finding_set.table.itemsets, ranking), MAX_HIGHLIGHTS)]
            for finding_set, ranking in pairs
        ]
        return self._get_top_rows(selected, MAX_HIGHLIGHTS)

    def __iter__(self) -> Iterator[Row]:
        # The serializer's threads and msgspec build the rows faster than `to_rows` does.
        lines = chain.from_iterable(map(BytesIO, self._encode_rows("jsonl")))
        return map(msgspec.json.Decoder().decode, lines)

    def _build_frame(self) -> pl.DataFrame:
        return build_finding_frame(
            self.kind,
            zip(self.mining_result.finding_sets, self._rankings, strict=True),
            has_integer_times=self.has_integer_times,
            with_z=self.filter_name == "significant",
        )

    def _get_top_rows(self, rows_by_stream: Iterable[Ints | list[int]], count: int) -> list[Row]:
        scored = [
            (-score, finding_set, row)
            for finding_set, rows in zip(
                self.mining_result.finding_sets, rows_by_stream, strict=True
            )
            for score, row in zip(
                get_scores(finding_set.table, self.score)[rows], rows, strict=True
            )
        ]
        scored.sort(key=itemgetter(0))
        return [finding_set.to_rows([row])[0] for _, finding_set, row in scored[:count]]

    @cached_property
    def _stream_offsets(self) -> Ints:
        return np.cumsum([0, *map(len, self.mining_result.finding_sets)])

    @cached_property
    def _rankings(self) -> list[Ints]:
        return [
            argsort_descending(get_scores(finding_set.table, self.score))
            for finding_set in self.mining_result.finding_sets
        ]

    def _get_max_bin_count(self) -> int:
        return max(
            (
                len(finding_set.bin_snapshot.bins)
                for finding_set in self.mining_result.finding_sets
                if finding_set.bin_snapshot
            ),
            default=0,
        )

    def _get_rows(self, indices: Ints) -> list[Row]:
        streams = self._stream_offsets.searchsorted(indices, side="right") - 1
        rows: list[Row] = []
        for stream in dict.fromkeys(streams.tolist()):
            selected = self._rankings[stream][
                indices[streams == stream] - self._stream_offsets[stream]
            ]
            rows += self.mining_result.finding_sets[stream].to_rows(selected)
        return rows

    def _encode_rows(self, format: str) -> Iterator[bytes | memoryview]:
        return serialize_findings(
            self.kind,
            self.mining_result.finding_sets,
            self.settings,
            self.score,
            format,
            with_z=self.filter_name == "significant",
        )

    def _is_ascii(self) -> bool:
        streams = self.mining_result.finding_sets
        return all(
            "".join([finding_set.stream, *finding_set.items, *finding_set.names]).isascii()
            for finding_set in streams
        )

    def _write_report(self, path: Path) -> None:
        write_report(
            path, self.mining_result, self.settings, kind=self.kind, **self._get_report_texts()
        )


@dataclass(repr=False, eq=False)
class AlertResults(Results):
    """Alerts as they were raised, oldest first. `resolved` and `outcome` say how each ended."""

    alerts: list[Row]
    bin_snapshots: dict[str, BinSnapshot]
    """The bins that each stream closed, from which a report draws its charts."""
    currencies: dict[str, str]

    def __len__(self) -> int:
        return len(self.alerts)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.alerts)

    def best(self, count: int = MAX_HIGHLIGHTS) -> list[Row]:
        return self.alerts[-count:]

    def _build_frame(self) -> pl.DataFrame:
        return build_alert_frame(
            b"".join(self.encode_rows("jsonl")),
            has_integer_times=self.has_integer_times,
        )

    def _get_max_bin_count(self) -> int:
        return max((len(snapshot.bins) for snapshot in self.bin_snapshots.values()), default=0)

    def _get_rows(self, indices: Ints) -> list[Row]:
        return [self.alerts[index] for index in indices.tolist()]

    def _encode_rows(self, format: str) -> Iterator[bytes | memoryview]:
        check_format_supports_kind(self.kind, format)
        if format == "csv":
            return iter([format_csv(self.alerts).encode()])
        return iter([msgspec.json.Encoder().encode_lines(self.alerts)])

    def _is_ascii(self) -> bool:
        return msgspec.json.encode(self.alerts).isascii()

    def _write_report(self, path: Path) -> None:
        write_report(
            path,
            None,
            self.settings,
            kind="alerts",
            alerts=self.alerts,
            bin_snapshots=self.bin_snapshots,
            measure=self.measure,
            currencies=self.currencies,
            **self._get_report_texts(),
        )
