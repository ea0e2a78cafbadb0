"""The messages that the demo sends, in steps: simulated days, or equal parts of a file."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from streamminer.api.input_summary import InputSummary
from streamminer.api.inputs import read_sales
from streamminer.demo.export import KeyedMessage
from streamminer.demo.products import PLANTED_CHANGES, PlantedChange
from streamminer.demo.shop import STORE_NAMES, simulate
from streamminer.model.settings import Settings
from streamminer.output.text import format_count
from streamminer.windowing.file_ordering import sort_baskets_by_time
from streamminer_connectors.decoding.encoder import encode_baskets

STEP_COUNT = 57
"""Eight weeks, plus the day whose sales close the last bin."""
MAX_STEP_BYTES = 2 << 20
"""A merged step is below twice this size. The broker retains 5 MiB per partition."""


class DemoScenario(NamedTuple):
    title: str
    basket_count: int
    steps: Iterable[list[KeyedMessage]]
    planted_changes: list[PlantedChange]
    input_summary: InputSummary | None = None


def create_simulated_scenario() -> DemoScenario:
    """Return one step per day of the simulated grocery chain."""
    days = [simulate(len(STORE_NAMES), days=1, skip=day) for day in range(STEP_COUNT)]
    title = f"Eight weeks at a simulated grocery with {len(STORE_NAMES)} stores"
    return DemoScenario(
        title, sum(map(len, days)), (list(day.iterate_messages()) for day in days), PLANTED_CHANGES
    )


def create_file_scenario(file: str, settings: Settings) -> DemoScenario:
    """Return the sales in `file`, in time order."""
    read_results = read_sales(file, settings)
    sorted_batches = [
        sort_baskets_by_time(part.batch, settings.time, part.zones) for part in read_results
    ]
    basket_count = sum(len(part.batch) for part in sorted_batches)
    messages = (
        (message.stream.encode(), message.value)
        for read_result, (batch, entries, lines) in zip(read_results, sorted_batches, strict=True)
        for message in encode_baskets(batch, read_result.get_source_columns(), entries, lines)
    )
    title = f"{format_count(basket_count, 'basket')} from {file}"
    return DemoScenario(
        title,
        basket_count,
        _split_into_steps(messages, basket_count / STEP_COUNT),
        [],
        InputSummary.from_read_results(read_results, []),
    )


def merge_overdue_steps(
    steps: Iterable[list[KeyedMessage]], is_overdue: Callable[[int], bool]
) -> Iterator[tuple[int, list[KeyedMessage]]]:
    """Merge consecutive `steps` while `is_overdue(message_count)`.

    Yields the number of merged steps and their messages. The service processes several steps in
    little more time than one, so a slow machine catches up.
    """
    step_count, messages, byte_count = 0, [], 0
    for step in steps:
        step_count, byte_count = step_count + 1, byte_count + sum(len(value) for _, value in step)
        messages += step
        if byte_count >= MAX_STEP_BYTES or not is_overdue(len(messages)):
            yield step_count, messages
            step_count, messages, byte_count = 0, [], 0
    if messages:
        yield step_count, messages


def _split_into_steps(
    messages: Iterable[KeyedMessage], baskets_per_step: float
) -> Iterator[list[KeyedMessage]]:
    step: list[KeyedMessage] = []
    byte_count = 0
    for message in messages:
        step.append(message)
        byte_count += len(message[1])
        if len(step) >= baskets_per_step or byte_count >= MAX_STEP_BYTES:
            yield step
            step, byte_count = [], 0
    if step:
        yield step
