"""A summary of how the input was read, which results keep after the sales are released."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streamminer.model.batch import Rejection
from streamminer.model.read_result import ReadResult
from streamminer.output.text import escape_control_characters, format_count

MAX_EXAMPLES = 5


@dataclass
class InputSummary:
    """The mappings, notes and rejected rows of some inputs. It is `Results.account`."""

    measure: str
    paths: list[Path]
    fields: dict[str, Mapping[str, Any]]
    """The field mapping of each input, by its name."""
    notes: list[str]
    """What the readers inferred or assumed."""
    remarks: list[str] = field(default_factory=list)
    """Caveats on the results, such as raised thresholds."""
    rejected: int = 0
    """The number of rejected rows."""
    examples: list[str] = field(default_factory=list)
    """The location and the cause of the first `MAX_EXAMPLES` rejections."""

    @classmethod
    def from_read_results(
        cls, read_results: Sequence[ReadResult], paths: Iterable[Path]
    ) -> InputSummary:
        summary = cls(
            read_results[0].batch.measure,
            [path.absolute() for path in paths],
            {read_result.name: read_result.fields for read_result in read_results},
            list(dict.fromkeys(note for read_result in read_results for note in read_result.notes)),
        )
        for read_result in read_results:
            summary.add_rejections(
                read_result.name, read_result.rejections[:MAX_EXAMPLES], len(read_result.rejections)
            )
        return summary

    def add_rejections(
        self, input_name: str, rejections: Sequence[Rejection], total_count: int | None = None
    ) -> None:
        """Count `rejections`. Pass `total_count` if they are only the first of the input's."""
        self.rejected += (
            sum(rejection.row_count for rejection in rejections)
            if total_count is None
            else total_count
        )
        for rejection in rejections[: MAX_EXAMPLES - len(self.examples)]:
            suffix = f" (and {rejection.row_count - 1:,} more)" if rejection.row_count > 1 else ""
            self.examples.append(
                escape_control_characters(
                    f"{input_name}, line {rejection.source_index}{suffix}: {rejection.cause}"
                )
            )

    def describe_rejections(self) -> str:
        """Return the number of rejected rows and the examples, one per line."""
        heading = f"{format_count(self.rejected, 'row')} could not be used:"
        return "\n  ".join([heading, *self.examples])
