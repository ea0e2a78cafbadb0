"""Tier 2 for JSON Lines files of nested messages: `shape_decoder`'s method, a chunk at a time."""

from dataclasses import replace

import numpy as np

from streamminer.model.hashing import factorize_hashes
from streamminer_connectors.decoding.extraction import FlatSale, SaleExtractor
from streamminer_connectors.decoding.shape_columns import build_traced_rows
from streamminer_connectors.decoding.shape_tracing import (
    ShapeTrace,
    UnsupportedShapeError,
    trace_shape,
)
from streamminer_connectors.scanning.json_lines import LineChunk
from streamminer_connectors.serialization.deserializer import ParsedMessage
from streamminer_connectors.serialization.json import DecodeError, parse_json
from streamminer_connectors.tables.table import RawRows

_MIN_LINES_PER_SHAPE = 8
"""With more shapes than that allows, tracing costs about as much as the generic tier."""


def decode_line_chunk(
    chunk: LineChunk, extractor: SaleExtractor
) -> tuple[FlatSale, RawRows] | None:
    """Return a sale of `chunk` and all its rows, or None unless one trace serves every line."""
    if (tape := chunk.scan_lines()) is None:
        return None
    template_entries = factorize_hashes(tape.shapes)[1].tolist()
    if len(template_entries) * _MIN_LINES_PER_SHAPE > len(tape.indices):
        return None
    merged: ShapeTrace | None = None
    for entry in template_entries:
        try:
            message = ParsedMessage(0, parse_json(chunk.lines[int(tape.indices[entry])] or b""))
            formats, tags = {False: tape.format}, {False: tape.list_tags(entry)}
            trace = trace_shape(message, None, formats, tags, extractor)
        except DecodeError, UnsupportedShapeError:
            return None
        if merged and not merged.merge(trace):
            return None
        merged = merged or trace
    assert merged is not None
    rows = build_traced_rows(merged, {False: tape}, merged.get_columns())
    if rows is None or len(rows.source_index) < len(tape.indices):
        return None
    line_numbers = np.asarray(rows.source_index + chunk.first_line_number)
    return merged.sale, replace(
        rows, source_index=line_numbers, encoded_lines={}, encoded_baskets={}
    )
