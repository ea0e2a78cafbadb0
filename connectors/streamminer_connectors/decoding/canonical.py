"""Tier 1: decode the canonical basket message, mostly in a kernel that releases the GIL."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import msgspec
import numpy as np

from streamminer.model.arrays import Bools, Bytes, Codes, Ints
from streamminer.model.batch import DEFAULT_STREAM, Batch
from streamminer.model.hashing import factorize_hashes, hash_spans, hash_texts
from streamminer.model.packed_bytes import PackedBytes, pack_bytes
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer.model.settings.input import CatalogueSettings, FieldSettings
from streamminer.model.stream_names import normalise_text
from streamminer.model.unit_prices import compute_unit_prices
from streamminer_connectors.decoding import canonical_kernel
from streamminer_connectors.decoding.decoded_batch import DecodedBatch, merge_decoded
from streamminer_connectors.decoding.inferred_schema import (
    CANONICAL_IDENTITY_FIELDS,
    InferredSchema,
)
from streamminer_connectors.tables.column_names import TRIMMED_CHARACTERS

_CHUNK_LINE_COUNT = 10_000
_decode_string_list = msgspec.json.Decoder(list[str]).decode
_SPREADSHEET_ARTIFACT = re.compile(r"\n(?:['=]|[0-9]+\.0\n|[0-9][0-9.,]*[eE]\+)")


def allows_canonical(settings: Settings) -> bool:
    """Return whether `settings` preserve the documented meaning of the canonical message."""
    fields = msgspec.structs.replace(settings.fields, unique_id=None)
    return fields == FieldSettings() and settings.catalogue == CatalogueSettings()


def get_canonical_schema(value: bytes | None, settings: Settings) -> InferredSchema | None:
    """Return the schema that `value` implies, or None if it is not canonical."""
    for has_costs in (True, False) if allows_canonical(settings) else ():
        batch = decode_canonical([value], has_costs).batch
        if value and len(batch):
            message = msgspec.json.decode(value)
            line = {key: f"lines.{key}" for line in message.pop("lines") for key in line}
            identity_fields = {
                role: path for role, path in CANONICAL_IDENTITY_FIELDS.items() if path in message
            }
            identity_fields["item"] = line["item"]
            currency = {"currency": "currency"} if "currency" in message else {}
            return InferredSchema(
                lines_path="lines",
                measure=batch.measure,
                unique_id=bool(settings.fields.unique_id),
                identity_fields=identity_fields,
                basket_columns=tuple(sorted(message)),
                line_columns=tuple(sorted(line.values())),
                fields=identity_fields | line | currency,
            )
    return None


def infer_canonical_schema(
    sample: Sequence[bytes | None], settings: Settings
) -> InferredSchema | None:
    """Return the schema of the most frequent variant, if most of `sample` is canonical."""
    for has_costs in (True, False) if allows_canonical(settings) else ():
        batch = decode_canonical(sample, has_costs).batch
        has_lines = np.diff(batch.offsets) > 0
        if 2 * has_lines.sum() > len(sample):
            variants = (2 * (batch.id != 0) + ~find_default_stream_entries(batch))[has_lines]
            typical_indices = batch.source_index[has_lines][
                variants == np.bincount(variants).argmax()
            ]
            return get_canonical_schema(sample[typical_indices[0]], settings)
    return None


def find_default_stream_entries(batch: Batch) -> Bools:
    is_default = np.array([name == DEFAULT_STREAM for name in batch.streams], np.bool_)
    return is_default[batch.stream]


def decode_canonical(values: Sequence[bytes | None], has_costs: bool) -> DecodedBatch:
    """Return one entry for each canonical message in `values`, and skip the others."""
    try:
        return _decode_values(pack_bytes(values), has_costs)
    except ValueError:
        valid_values = [value if _has_valid_strings(value or b"") else None for value in values]
        return _decode_values(pack_bytes(valid_values), has_costs)


def decode_canonical_file(name: str, data: bytes, settings: Settings) -> ReadResult | None:
    """Decode the JSON Lines `data`, or return None unless all are canonical and have an id."""
    lines, parts, line_count = io.BytesIO(data), [], 0
    schema = get_canonical_schema(lines.readline(), settings)
    if schema is None:
        return None
    lines.seek(0)
    while chunk := list(islice(lines, _CHUNK_LINE_COUNT)):
        part = decode_canonical(chunk, schema.measure == "profit")
        skipped_count = len(chunk) - len(part.batch)
        if not part.batch.id.all():
            return None
        if skipped_count and skipped_count != sum(map(bytes.isspace, chunk)):
            return None
        part.batch.source_index[:] += line_count + 1
        parts.append(part)
        line_count += len(chunk)
    decoded = merge_decoded(parts)
    if len(set(decoded.batch.streams)) < len(decoded.batch.streams):
        return None  # A stream may have two currencies, which tier 3 reports.
    batch = replace(decoded.batch, unique_id=schema.unique_id)
    return ReadResult(name, batch, decoded.get_source_columns, schema.fields)


def _decode_values(values: PackedBytes, has_costs: bool) -> DecodedBatch:
    """Raise ValueError if the kernel accepted a string that is invalid or needs cleaning."""
    byte_count = values.byte_count + len(values)
    baskets = np.empty((5, len(values)), np.int64)
    lines = np.empty((4, byte_count // canonical_kernel.MIN_LINE_BYTES + 1), np.int64)
    texts = np.empty((3, byte_count), np.uint8)
    basket_count, *text_lengths = canonical_kernel.scan_messages(
        values.data, values.starts, values.lengths, has_costs, baskets, lines, texts
    )
    if not basket_count:
        return DecodedBatch.create_empty()
    offsets = np.zeros(basket_count + 1, np.int64)
    offsets[1:] = baskets[canonical_kernel.LINES_END, :basket_count]
    lines = lines[:, : offsets[-1]].copy()

    ids = _decode_strings(texts[0, : text_lengths[0]].tobytes())
    stream, streams, currencies = _factorize_string_pairs(
        texts[1, : text_lengths[1]], baskets[canonical_kernel.STREAM_LENGTH, :basket_count]
    )
    item, items, names = _factorize_string_pairs(
        texts[2, : text_lengths[2]], lines[canonical_kernel.ITEM_LENGTH]
    )
    if "" in items or _has_spreadsheet_artifacts(ids + streams + items):
        raise ValueError("an item, id or stream needs the generic tier")
    batch = Batch(
        streams=[normalise_text(name) or DEFAULT_STREAM for name in streams],
        currencies=[currency.upper() for currency in currencies],
        items=items,
        names=names,
        stream=stream,
        id=hash_texts(ids),
        time=baskets[canonical_kernel.TIME, :basket_count],
        zone=baskets[canonical_kernel.ZONE, :basket_count].astype(np.int32),
        source_index=baskets[canonical_kernel.ORIGIN, :basket_count],
        offsets=offsets,
        item=item,
        quantity=lines[canonical_kernel.QUANTITY],
        utility=lines[canonical_kernel.UTILITY],
        measure="profit" if has_costs else "revenue",
        unit_price=compute_unit_prices(
            lines[canonical_kernel.UTILITY] + lines[canonical_kernel.COST],
            lines[canonical_kernel.QUANTITY],
        ),
    )
    return DecodedBatch(batch, ids, lines[canonical_kernel.COST])


def _decode_strings(encoded: bytes) -> list[str]:
    """Decode and trim JSON strings that are each followed by a comma."""
    return [text.strip(TRIMMED_CHARACTERS) for text in _decode_string_list(b"[%b]" % encoded[:-1])]


def _factorize_string_pairs(texts: Bytes, lengths: Ints) -> tuple[Codes, list[str], list[str]]:
    """Return a code for each pair of strings, and both members of each distinct pair."""
    codes, first_indices = factorize_hashes(
        hash_spans(np.frombuffer(texts.data.toreadonly(), np.uint8), lengths)
    )
    decoded = _decode_strings(
        canonical_kernel.gather_strings(texts, lengths, first_indices).tobytes()
    )
    return codes, decoded[::2], decoded[1::2]


def _has_spreadsheet_artifacts(codes: list[str]) -> bool:
    """Return whether a spreadsheet may have altered any of `codes`, as in '007, 12.0 or 5E+17."""
    joined = "\n".join(["", *codes, ""])
    return any(character in joined for character in "'=+.") and bool(
        _SPREADSHEET_ARTIFACT.search(joined)
    )


def _has_valid_strings(value: bytes) -> bool:
    try:
        basket = msgspec.json.decode(value)
        items = [str(line["item"]).strip(TRIMMED_CHARACTERS) for line in basket["lines"]]
        identifiers = [str(basket.get(key)).strip(TRIMMED_CHARACTERS) for key in ("id", "stream")]
        return all(items) and not _has_spreadsheet_artifacts(items + identifiers)
    except ValueError, RecursionError, AttributeError, LookupError, TypeError:
        return False
