"""Serialize findings as JSON Lines, CSV or SPMF's output format."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamminer.engine.finding_set import DIRECTION_NAMES, FindingSet
from streamminer.mining.result_tables import OnshelfTable, TrendTable
from streamminer.mining.search.parallel import get_core_count
from streamminer.model.arrays import Ints
from streamminer.model.hashing import factorize_hashes
from streamminer.model.money import SCALE
from streamminer.model.settings import Settings
from streamminer.output.csv import ITEM_SEPARATOR, escape_formula
from streamminer.output.ranking import ScoreColumn, argsort_descending, get_scores
from streamminer.output.serializer_kernel import (
    AmountField,
    ChoiceField,
    FloatField,
    IntegerField,
    ItemsetField,
    RowSelection,
    RowTemplate,
    TemplatePart,
    serialize_rows,
)
from streamminer.output.text import escape_control_characters

QuoteFunction = Callable[[str], str]


class _SerializationPlan(NamedTuple):
    """The arguments of `serialize_rows` for one stream."""

    template: RowTemplate
    rows: RowSelection


def serialize_findings(
    kind: str,
    streams: Sequence[FindingSet],
    settings: Settings,
    score_column: ScoreColumn,
    format: str,
    *,
    with_z: bool = False,
) -> Iterator[bytes | memoryview]:
    """Yield the bytes of a "jsonl", "csv" or "spmf" file: by stream, then by descending score."""
    # One thread writes the chunks, and it is the bottleneck beyond four serializing threads.
    thread_count = min(settings.limits.threads or get_core_count(), 4)
    if format == "csv":
        yield _format_csv_header(kind, settings.trend.window, with_z=with_z).encode()
    for findings in filter(len, streams):
        order = argsort_descending(get_scores(findings.table, score_column))
        if format == "spmf":
            if len(streams) > 1:
                yield f"@STREAM={escape_control_characters(findings.stream)}\n".encode()
            plan = _plan_spmf(findings, order, with_shares=score_column == "share")
        else:
            plan = (_plan_csv if format == "csv" else _plan_jsonl)(findings, order, with_z=with_z)
        yield from serialize_rows(*plan, thread_count)


def _plan_jsonl(findings: FindingSet, order: Ints, *, with_z: bool) -> _SerializationPlan:
    """Plan one line per finding, equal to its event data from `FindingSet.to_rows`."""
    rows, items, names = select_rows(findings, order, sort_items=True)
    template: list[TemplatePart] = [
        f'{{"stream":{_quote_json(findings.stream)},"items":[',
        ItemsetField([*map(_quote_json, items)], ","),
        '],"names":[',
        ItemsetField([*map(_quote_json, names)], ","),
        "]",
    ]
    for name, column in _iterate_value_fields(findings, _quote_json):
        template += [f',"{name}":', column]
    if isinstance(findings.table, TrendTable):
        for index, column in enumerate(_build_bin_fields(findings.table)):
            template += ["," if index else ',"bins":[', column]
        template.append("]")
    if with_z:
        template += [',"z":', FloatField(findings.table.z)]
    return _SerializationPlan([*template, "}\n"], rows)


def _plan_csv(findings: FindingSet, order: Ints, *, with_z: bool) -> _SerializationPlan:
    """Plan one line per finding, with the columns of `_format_csv_header`."""
    rows, items, names = select_rows(findings, order, sort_items=True)
    template: list[TemplatePart] = [
        f'{_quote_csv(findings.stream)},"',
        ItemsetField([_quote_csv(item)[1:-1] for item in items], ITEM_SEPARATOR),
        '","',
        ItemsetField([_quote_csv(name)[1:-1] for name in names], ITEM_SEPARATOR),
        '"',
    ]
    for _, column in _iterate_value_fields(findings, _quote_csv):
        template += [",", column]
    for column in _build_bin_fields(findings.table):
        template += [",", column]
    if with_z:
        template += [",", FloatField(findings.table.z)]
    return _SerializationPlan([*template, "\n"], rows)


def _format_csv_header(kind: str, window_size: int, *, with_z: bool) -> str:
    """Return the header line for `kind`, which is "trends" or "onshelf"."""
    ending = ",z\n" if with_z else "\n"
    if kind == "onshelf":
        return f"stream,items,names,start,end,utility,share,baskets,periods{ending}"
    bin_columns = ",".join(f"bin_{index + 1}" for index in range(window_size))
    return f"stream,items,names,direction,start,end,utility,slope,baskets,{bin_columns}{ending}"


def _plan_spmf(findings: FindingSet, order: Ints, *, with_shares: bool) -> _SerializationPlan:
    """Plan the format of SPMF's LTHUI-Miner or FOSHU, or of its EFIM if not `with_shares`."""
    table = findings.table
    rows, items, _ = select_rows(findings, order, sort_items=False)
    itemset = ItemsetField([re.sub(r"[\s#]", "_", item) for item in items], " ")
    if isinstance(table, OnshelfTable):
        share_parts: RowTemplate = [" #RUTIL: ", FloatField(table.share)] if with_shares else []
        return _SerializationPlan(
            [itemset, " #UTIL: ", AmountField(table.utility), *share_parts, "\n"], rows
        )

    # All trends of an itemset are on one line, in time order.
    line_numbers = factorize_hashes(table.itemset_hash.take(order))[0]
    line_order = np.lexsort((table.start.take(order), line_numbers))
    order, line_numbers = order.take(line_order), line_numbers.take(line_order)
    starts_line, ends_line = np.empty_like(order), np.empty_like(order)
    starts_line[order] = np.diff(line_numbers, prepend=-1)
    ends_line[order] = np.diff(line_numbers, append=line_numbers[-1] + 1)
    template: RowTemplate = [
        itemset,
        ChoiceField(["", " #PERIOD-UTIL-SLOPE"], starts_line),
        " [",
        IntegerField(_count_bins_before(findings, table.start) + 1),
        ",",
        IntegerField(_count_bins_before(findings, table.end)),
        "] (",
        AmountField(table.utility),
        ",",
        _build_slope_field(table),
        ChoiceField([") ", ") \n"], ends_line),
    ]
    return _SerializationPlan(
        template,
        rows._replace(
            order=order, item_ends=np.where(starts_line, rows.item_ends, rows.item_starts)
        ),
    )


def select_rows(
    findings: FindingSet, order: Ints, *, sort_items: bool
) -> tuple[RowSelection, list[str], list[str]]:
    """Return the row selection, and the sorted identifiers and names of its possible items."""
    offsets, codes = findings.table.itemsets
    is_sparse = len(codes) < 20 * len(findings.items)
    used_codes = np.flatnonzero(np.bincount(codes)) if is_sparse else np.arange(len(findings.items))
    used_codes = used_codes[np.argsort(findings.items[used_codes], kind="stable")]
    text_indices = np.zeros(len(findings.items), np.int32)
    text_indices[used_codes] = np.arange(len(used_codes))
    items = findings.items[used_codes].tolist()
    names = [
        name or item for item, name in zip(items, findings.names[used_codes].tolist(), strict=True)
    ]
    return (
        RowSelection(order, offsets[:-1], offsets[1:], codes, text_indices, sort_items),
        items,
        names,
    )


def _iterate_value_fields(
    findings: FindingSet, quote: QuoteFunction
) -> Iterator[tuple[str, ChoiceField | IntegerField | AmountField | FloatField]]:
    table = findings.table
    if isinstance(table, TrendTable):
        direction_names = [quote(DIRECTION_NAMES[-1]), quote(DIRECTION_NAMES[1])]
        yield "direction", ChoiceField(direction_names, np.maximum(table.direction, 0))
    yield "start", _build_time_field(findings, table.start, quote)
    yield "end", _build_time_field(findings, table.end, quote)
    yield "utility", AmountField(table.utility)
    if isinstance(table, TrendTable):
        yield "slope", _build_slope_field(table)
        yield "baskets", IntegerField(table.baskets)
    else:
        yield "share", FloatField(table.share)
        yield "baskets", IntegerField(table.baskets)
        yield "periods", IntegerField(table.periods)


def _build_slope_field(table: TrendTable) -> FloatField:
    return FloatField(table.slope / SCALE)


def _build_bin_fields(table: TrendTable | OnshelfTable) -> list[AmountField]:
    return [*map(AmountField, table.bins.T)] if isinstance(table, TrendTable) else []


def _build_time_field(
    findings: FindingSet, times: Ints, quote: QuoteFunction
) -> ChoiceField | IntegerField:
    if findings.calendar.has_integer_times:
        return IntegerField(times)
    distinct_times = np.unique(times)
    texts = [quote(str(findings.calendar.format_time(time))) for time in distinct_times.tolist()]
    return ChoiceField(texts, distinct_times.searchsorted(times))


def _count_bins_before(findings: FindingSet, boundaries: Ints) -> Ints:
    """Return the number of bins from the start of the stream to each of `boundaries`."""
    bin_assigner, tick_origin = findings.calendar.bins, findings.calendar.tick_origin
    if tick_origin is not None:
        return (boundaries - tick_origin) // bin_assigner.interval.length
    assert findings.bin_snapshot is not None
    starts, last_boundary = [findings.bin_snapshot.bins[0].start], boundaries.max()
    while starts[-1] < last_boundary:
        starts.append(bin_assigner.get_bounds(starts[-1])[1])
    return np.searchsorted(starts, boundaries)


def _quote_json(text: str) -> str:
    return msgspec.json.encode(text).decode()


def _quote_csv(text: str) -> str:
    return '"' + escape_formula(text).replace('"', '""') + '"'
