"""The report of `check` for topics: one, several, or a join. Nothing is consumed."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from streamminer.cli.input_statistics import compute_input_statistics
from streamminer.model.batch import Rejection
from streamminer.model.errors import InputError
from streamminer.model.join_rows import compact_changes, join_rows
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer.model.source import Messages
from streamminer.model.source_records import concat_messages, create_empty_messages
from streamminer.output.text import format_count
from streamminer.runtime.feed_decoder import scope_ids
from streamminer_connectors.decoding.decoder import MessageDecoder
from streamminer_connectors.joining.baskets import (
    decode_orders,
    describe_line_positions,
    describe_missing_header,
    get_basket_settings,
    report_line_rejections,
)
from streamminer_connectors.joining.row_decoder import DecodedRows, RowDecoder
from streamminer_connectors.kafka.sampling import sample_topic
from streamminer_connectors.kafka.topic_discovery import list_matching_topics
from streamminer_connectors.plugins import redact_url
from streamminer_connectors.sources.files import read_table_file
from streamminer_connectors.topic_selection import get_topic_settings, select_topics

type _Position = tuple[int, int]
"""A partition and an offset."""


class _TopicResult(NamedTuple):
    """The sales and the rejections of one topic, with the position of each `source_index`."""

    read_result: ReadResult
    positions: Sequence[_Position]
    suggestion: str = ""


def compute_topic_statistics(url: str, settings: Settings, limit: int) -> dict[str, Any]:
    """Return the report for the first `limit` messages of each topic of `url`; 0 reads all."""
    selection = select_topics(url, settings)
    matches = list_matching_topics(selection, settings) if selection.pattern else []
    topics = list(dict.fromkeys([*selection.names, *matches]))
    if not topics:
        raise InputError(f"No topic of {redact_url(url)} matches source.topic_pattern.")
    samples = [_read_topic(selection.get_url(topic), settings, limit) for topic in topics]
    is_truncated = bool(limit) and any(len(messages) >= limit for messages in samples)
    if selection.lines_topic:
        results = _join_topics(samples[0], samples[1], settings, is_truncated)
    else:
        results = [
            _decode_topic(samples[index], index, get_topic_settings(settings, topic))
            for index, topic in enumerate(topics)
        ]

    def format_location(read_result: ReadResult, index: int) -> str:
        result = next(r for r in results if r.read_result.name == read_result.name)
        location = "partition {}, offset {}".format(*result.positions[index])
        return f"{read_result.name}, {location}" if len(topics) > 1 else location

    report = compute_input_statistics([r.read_result for r in results], settings, format_location)
    report["inputs"] = [messages.topic for messages in samples]
    report["messages"] = message_count = sum(map(len, samples))
    if report["rejected"] and not any(len(result.read_result.batch) for result in results):
        first, owner = report["rejections"][0], "their" if len(topics) > 1 else "its"
        suggestion = next(filter(None, (result.suggestion for result in results)), "")
        raise InputError(
            f"{', '.join(report['inputs'])}: none of {owner} "
            f"{format_count(message_count, 'message')} can be read. "
            f"At {first['place']}: {first['cause']}\n{suggestion}".rstrip()
        )
    if is_truncated:
        scope = " of each topic" * (len(topics) > 1)
        report["notes"].append(
            f"Only the first {limit:,} messages{scope} were read; --limit 0 reads all."
        )
    return report


def _read_topic(url: str, settings: Settings, limit: int) -> Messages:
    no_messages = create_empty_messages(redact_url(url))
    return concat_messages([no_messages, *sample_topic(url, settings, limit or None)])


def _list_positions(messages: Messages) -> list[_Position]:
    return list(zip(messages.partition.tolist(), messages.offset.tolist(), strict=True))


def _suggest_mapping(decoder: MessageDecoder, messages: Messages, result: ReadResult) -> str:
    return decoder.suggest_mapping(messages) if result.rejections and not decoder.has_schema else ""


def _decode_topic(messages: Messages, topic_index: int, settings: Settings) -> _TopicResult:
    with closing(MessageDecoder(settings, read_table=read_table_file)) as decoder:
        result = decoder.decode(messages)
        if decoder.is_cdc:
            result = replace(result, batch=scope_ids(result.batch, topic_index))
        suggestion = _suggest_mapping(decoder, messages, result)
    return _TopicResult(result, _list_positions(messages), suggestion)


def _decode_rows(
    messages: Messages, settings: Settings, is_line: bool
) -> tuple[DecodedRows, list[str]]:
    with closing(RowDecoder(settings, is_line)) as decoder:
        return decoder.decode_messages(messages), list(decoder.notes)


def _join_topics(
    headers: Messages, lines: Messages, settings: Settings, is_truncated: bool
) -> list[_TopicResult]:
    """Return the baskets with the rejected headers, and then the rejected lines."""
    header_rows, header_notes = _decode_rows(headers, settings, is_line=False)
    line_rows, line_notes = _decode_rows(lines, settings, is_line=True)
    rows = [*compact_changes(header_rows.rows), *compact_changes(line_rows.rows)]
    orders = [order for order in join_rows(rows).values() if order.lines]
    baskets = [order for order in orders if order.headers]
    with closing(MessageDecoder(get_basket_settings(settings), None, read_table_file)) as decoder:
        messages, result = decode_orders(headers.topic, baskets, decoder.decode)
        suggestion = _suggest_mapping(decoder, messages, result)
    rejections = [
        r._replace(source_index=len(baskets) + r.source_index) for r in header_rows.rejections
    ]
    rejections += [
        r._replace(cause=describe_line_positions(r.cause, baskets[r.source_index], lines.topic))
        for r in result.rejections
    ]
    notes = [*header_notes, *line_notes, *result.notes]

    line_positions, line_rejections = _list_positions(lines), list(line_rows.rejections)
    orphans = [line for order in orders if not order.headers for line in order.lines]
    if is_truncated and orphans:
        notes.append(f"The messages read have no header for {format_count(len(orphans), 'line')}.")
    for line in () if is_truncated else orphans:
        cause = describe_missing_header(line.key.decode(), headers.topic)
        line_rejections.append(Rejection(len(line_positions), cause, code="missing_header"))
        line_positions.append((line.partition, line.offset))
    result = replace(result, rejections=rejections, notes=notes)
    return [
        _TopicResult(result, _list_positions(messages) + _list_positions(headers), suggestion),
        _TopicResult(report_line_rejections(lines.topic, line_rejections, result), line_positions),
    ]
