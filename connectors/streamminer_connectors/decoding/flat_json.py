"""Tier 2 for files: JSON Lines with one flat object per line sold, parsed by polars."""

from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl

from streamminer.model.hashing import factorize_hashes
from streamminer.model.read_result import ReadResult
from streamminer_connectors.decoding.encoded_decimals import BASE64_PATTERN
from streamminer_connectors.decoding.flattening import NUMERIC_ROLES
from streamminer_connectors.decoding.id_inference import infer_file_ids
from streamminer_connectors.decoding.record_discovery import may_embed_json
from streamminer_connectors.decoding.row_builder import TableReaderFactory
from streamminer_connectors.inference.table_reader import TableReader
from streamminer_connectors.scanning import json_lines
from streamminer_connectors.serialization.envelopes import ENVELOPE_KEYS
from streamminer_connectors.tables.column_names import get_role
from streamminer_connectors.tables.table import RawRows

_SAMPLE_LINE_COUNT = 500
"""Per chunk."""


def decode_flat_file(name: str, data: bytes, factory: TableReaderFactory) -> ReadResult | None:
    """Decode `data`, or return None if any line is nested, wrapped or malformed."""
    settings = factory.settings
    if settings.fields.lines or settings.fields.preset or b"[" in data:
        return None
    line_count = data.count(b"\n") + (not data.endswith(b"\n"))
    if data.count(b"{") != line_count:
        return None
    try:
        frame = _read_frame(data)
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        return None
    has_envelope = any(key in ENVELOPE_KEYS or may_embed_json(key) for key in frame.columns)
    if (
        has_envelope
        or frame.height != line_count
        or any(dtype.is_nested() for dtype in frame.dtypes)
    ):
        return None
    text_columns = frame.select(pl.selectors.string()).get_columns()
    if settings.fields.decimal == "," or any(
        column.is_in(["NaN", "nan"]).any() for column in text_columns
    ):
        return None  # A text column may also contain JSON numbers, and NaN is not a missing value.
    number_columns = [column for column in text_columns if get_role(column.name) in NUMERIC_ROLES]
    if settings.source.decimal_scale is not None or any(
        (column.str.contains(f"^{BASE64_PATTERN}$") & column.str.contains(r"\D")).any()
        for column in number_columns
    ):
        return None
    if any(
        get_role(column.name) == "stream" and column.null_count() for column in frame.get_columns()
    ):
        return None  # The key may have been renamed.
    rows = RawRows(
        frame,
        np.arange(1, line_count + 1),
        is_removed=np.zeros(line_count, np.bool_),
        prefers_decimal_point=True,
    )
    create_reader = partial(
        TableReader, settings, locale_hints=factory.locale_hints, read_table=factory.read_table
    )
    reader = create_reader()
    if ids := infer_file_ids(reader, rows):
        reader = create_reader(defaults=ids)
    return reader.read_rows(name, rows)


def _read_frame(data: bytes) -> pl.DataFrame:
    """Infer the types from a sample with every shape, which halves the time for a large file."""
    if len(data) >= json_lines.MIN_FILE_BYTES:
        sample: list[bytes | None] = []
        for chunk in json_lines.split_lines(data):
            if (tape := chunk.scan_lines()) is None:
                break
            indices = np.union1d(factorize_hashes(tape.shapes)[1], np.arange(_SAMPLE_LINE_COUNT))
            sample += chunk.lines.take(tape.indices[indices[indices < len(tape.indices)]])
        else:
            schema = pl.read_ndjson(
                b"\n".join(filter(None, sample)), infer_schema_length=None
            ).schema
            with suppress(pl.exceptions.ComputeError):  # Only a later number has a fraction.
                return pl.read_ndjson(data, schema=schema)
    return pl.read_ndjson(data, infer_schema_length=None)
