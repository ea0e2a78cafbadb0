"""Tier 3 for files: decode messages of any shape, with a mapping inferred from all of them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from streamminer.model.batch import Rejection
from streamminer.model.errors import InputError
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer_connectors.decoding.cdc import PRIMARY_KEY_COLUMN
from streamminer_connectors.decoding.decoded_batch import DecodedBatch, merge_decoded
from streamminer_connectors.decoding.extraction import FlatSale, SaleExtractor
from streamminer_connectors.decoding.id_inference import infer_file_ids
from streamminer_connectors.decoding.inferred_schema import NO_BASKET_ID_NOTE, InferredSchema
from streamminer_connectors.decoding.record_discovery import list_leaf_paths
from streamminer_connectors.decoding.row_builder import (
    SaleColumns,
    TableReaderFactory,
    build_rows,
    collect_columns,
    concat_sale_rows,
)
from streamminer_connectors.decoding.sampling import SAMPLE_SIZE
from streamminer_connectors.decoding.schema_inference import infer_message_schema
from streamminer_connectors.decoding.shape_file import decode_line_chunk
from streamminer_connectors.decoding.shape_tracing import are_fields_traceable
from streamminer_connectors.decoding.vendors import get_vendor, select_presets
from streamminer_connectors.scanning import json_lines
from streamminer_connectors.serialization.containers import iterate_json_lines
from streamminer_connectors.serialization.deserializer import ParsedMessage
from streamminer_connectors.serialization.json import DecodeError
from streamminer_connectors.tables.row_errors import format_count
from streamminer_connectors.tables.table import RawRows

_CHUNK_SALE_COUNT = 10_000
"""The maximum number of sales that exist as Python objects at one time."""


def decode_generic_file(
    name: str, messages: Iterable[ParsedMessage], factory: TableReaderFactory, lines: bytes = b""
) -> ReadResult:
    """Decode the `messages` of the file `name`. Raise `InputError` if it cannot be used.

    If the file is JSON Lines, `lines` is its content, of which tier 2 decodes what it can.
    """
    messages = iter(messages)
    sample = list(islice(messages, SAMPLE_SIZE))
    schema = _infer_file_schema(sample, factory)
    extractor = SaleExtractor(factory.settings, schema, is_file=True)
    leaf_paths = (list_leaf_paths(message.value, message.is_typed) for message in sample)
    paths = next(filter(None, leaf_paths), [])
    rejections: list[Rejection] = []
    sales = _iterate_sales(chain(sample, messages), extractor, rejections)
    if schema and schema.is_cdc:
        sales = _compact_changes(sales)
    parts = _build_parts(sales, factory.settings)
    if (
        schema
        and len(lines) >= json_lines.MIN_FILE_BYTES
        and _is_traceable(schema, factory.settings)
    ):
        parts = _decode_line_chunks(lines, extractor, factory.settings, rejections)
    groups_by_preset: dict[str, tuple[FlatSale, list[RawRows]]] = {}
    for sale, part in parts:
        preset_name = sale.preset.name if sale.preset else ""
        groups_by_preset.setdefault(preset_name, (sale, []))[1].append(part)
    groups = list(groups_by_preset.values())

    sale_count = sum(len(rows.source_index) for _, chunks in groups for rows in chunks)
    if rejections and len(rejections) >= sale_count:
        raise InputError(
            f"{name}: {format_count(len(rejections), 'message')} cannot be read. "
            f"At line {rejections[0].source_index}, {rejections[0].cause}."
        )
    if not groups:
        raise InputError(f"{name} holds no sales.")
    results: list[ReadResult] = []
    while groups:
        first_sale, chunks = groups.pop(0)
        rows = concat_sale_rows(chunks, () if results else rejections)
        chunks.clear()
        if first_sale.lines_path and not len(rows.lines) and (groups or results):
            continue  # For example the orders in a file of Square returns.
        results.append(_read_rows(name, first_sale, replace(rows, paths=paths), factory))
    result = results[0] if len(results) == 1 else _merge_results(results)
    notes = [*result.notes, *extractor.notes, *extractor.key_tracker.changes]
    if "basket" not in result.fields:
        notes.append(NO_BASKET_ID_NOTE)
    return replace(result, notes=notes)


def _infer_file_schema(
    sample: list[ParsedMessage], factory: TableReaderFactory
) -> InferredSchema | None:
    """Return the schema of `sample`, or only its most frequent shape if inference fails."""
    sales = list(_iterate_sales(sample, SaleExtractor(factory.settings, is_file=True), []))
    shapes = Counter(
        (get_vendor(sale.preset), sale.lines_path, sale.is_cdc)
        for sale in sales
        if not sale.is_deleted
    )
    if not shapes:
        return None
    [((vendor, lines_path, is_cdc), _)] = shapes.most_common(1)
    shape = InferredSchema(vendor=vendor, lines_path=lines_path, is_cdc=is_cdc, unique_id=is_cdc)
    return shape if vendor else infer_message_schema(sales, factory).schema or shape


def _iterate_sales(
    messages: Iterable[ParsedMessage], extractor: SaleExtractor, rejections: list[Rejection]
) -> Iterator[FlatSale]:
    """Yield the sales in `messages`, and append to `rejections` for each invalid message."""
    for message in messages:
        try:
            if isinstance(message.value, DecodeError):
                raise message.value
            yield from extractor.extract_sales(message)
        except DecodeError as error:
            rejections.append(error.to_rejection(message.source_index))


def _compact_changes(changes: Iterable[FlatSale]) -> Iterator[FlatSale]:
    """Keep the latest version of each row. Drop deleted lines, which have no basket id."""
    latest: dict[Any, FlatSale] = {}
    for index, sale in enumerate(changes):
        key = sale.basket_row.get(PRIMARY_KEY_COLUMN, index)
        latest.pop(key, None)
        if sale.lines_path or not (sale.is_deleted and PRIMARY_KEY_COLUMN in sale.basket_row):
            latest[key] = sale
    return iter(latest.values())


def _build_parts(
    sales: Iterator[FlatSale], settings: Settings
) -> Iterator[tuple[FlatSale, RawRows]]:
    """Yield the rows of `sales` in parts that each have one preset, with a sale of the part."""
    while chunk := list(islice(sales, _CHUNK_SALE_COUNT)):
        sales_by_preset: dict[str, list[FlatSale]] = {}
        for sale in chunk:
            sales_by_preset.setdefault(sale.preset.name if sale.preset else "", []).append(sale)
        for members in sales_by_preset.values():
            yield members[0], build_rows(members, collect_columns(members), settings)


def _is_traceable(schema: InferredSchema, settings: Settings) -> bool:
    """Return whether no message depends on another, as a change or a Shopify refund does."""
    presets = [preset for preset in select_presets(None) if get_vendor(preset) == schema.vendor]
    is_stateful = schema.is_cdc or any("order_id" in preset.message for preset in presets)
    return not is_stateful and are_fields_traceable(settings)


def _decode_line_chunks(
    data: bytes, extractor: SaleExtractor, settings: Settings, rejections: list[Rejection]
) -> Iterator[tuple[FlatSale, RawRows]]:
    for chunk in json_lines.split_lines(data):
        if part := decode_line_chunk(chunk, extractor):
            yield part
        else:
            messages = iterate_json_lines(chunk.text, chunk.first_line_number)
            yield from _build_parts(_iterate_sales(messages, extractor, rejections), settings)


def _read_rows(
    name: str, first_sale: FlatSale, rows: RawRows, factory: TableReaderFactory
) -> ReadResult:
    baskets = rows.lines if rows.baskets is None else rows.baskets
    columns = SaleColumns(frozenset(baskets.columns), frozenset(rows.lines.columns))
    reader = factory.create_reader(first_sale, columns, uses_locale_hints=True)
    if not (first_sale.preset or first_sale.is_cdc) and (ids := infer_file_ids(reader, rows)):
        reader = factory.create_reader(first_sale, columns, ids, uses_locale_hints=True)
    return reader.read_rows(name, rows)


def _merge_results(results: list[ReadResult]) -> ReadResult:
    """Merge the results for a vendor's orders and refunds, which have separate presets."""
    decoded = merge_decoded([DecodedBatch.from_result(result) for result in results])
    return replace(
        results[0],
        batch=decoded.batch,
        get_source_columns=decoded.get_source_columns,
        rejections=sorted(chain.from_iterable(result.rejections for result in results)),
        notes=list(dict.fromkeys(note for result in results for note in result.notes)),
    )
