"""Tier 2 for topics: decode all the messages of each frequent shape at once.

A kernel scans each message into tokens and hashes its shape. One message of each shape is traced
through the generic extraction, and the others take their columns from the same paths.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from streamminer.model.arrays import Ints
from streamminer.model.hashing import combine_hashes, factorize_hashes
from streamminer.model.packed_bytes import pack_bytes
from streamminer.model.read_result import ReadResult
from streamminer.model.source import Messages
from streamminer_connectors.decoding.flattening import get_mapped_paths
from streamminer_connectors.decoding.row_builder import SaleColumns
from streamminer_connectors.decoding.sale_reader import GroupKey, SaleReader
from streamminer_connectors.decoding.shape_columns import build_traced_rows
from streamminer_connectors.decoding.shape_tracing import (
    ShapeTrace,
    UnsupportedShapeError,
    are_fields_traceable,
    trace_shape,
)
from streamminer_connectors.scanning.tape import Tape, scan_keys, scan_messages
from streamminer_connectors.serialization.deserializer import RecordDeserializer
from streamminer_connectors.serialization.headers import (
    KEY_SCHEMA_ID_HEADER,
    find_header_dependent,
)
from streamminer_connectors.serialization.json import DecodeError

type _Tapes = Mapping[bool, Tape]
"""The tape of the values at False and, if they are needed, that of their keys at True."""
type _ShapeKey = tuple[tuple[bytes, ...], int]
"""The prefixes of the formats, and the hash of the shapes."""

MIN_MESSAGE_COUNT = 100
"""For fewer messages, the fixed cost of a poll exceeds the time saved."""
MIN_SHAPE_COUNT = 4
"""A shape is traced once a poll has this many messages of it. A trace costs as much as these."""
_MAX_ATTEMPTS = 3
"""The number of templates of one shape that are traced. One may have an invalid value."""
_MAX_CACHED_SHAPES = 10_000


class ShapeDecoder:
    """Decodes the messages of one feed, and remembers the traces of their shapes."""

    def __init__(self, deserializer: RecordDeserializer, sale_reader: SaleReader) -> None:
        self._deserializer, self._sale_reader = deserializer, sale_reader
        schema, fields = sale_reader.schema, msgspec.structs.asdict(sale_reader.settings.fields)
        paths = get_mapped_paths(fields)
        self._is_supported = are_fields_traceable(sale_reader.settings)
        self._uses_attributes = bool(paths) or schema.uses_event_attributes
        self._uses_keys = schema.is_cdc or any(path.startswith("$key") for path in paths)
        self._trace_by_shape: dict[_ShapeKey, ShapeTrace] = {}
        self._traces_by_group = defaultdict[tuple[tuple[bytes, ...], GroupKey], list[ShapeTrace]](
            list
        )
        self._attempt_counts = Counter[_ShapeKey]()

    def decode(self, messages: Messages, indices: Ints) -> tuple[list[ReadResult], Ints]:
        """Decode the messages at `indices`. Return the results, and the indices that remain."""
        if not self._is_supported or len(indices) < MIN_MESSAGE_COUNT:
            return [], indices
        if len(self._attempt_counts) > _MAX_CACHED_SHAPES:
            for cache in self._trace_by_shape, self._traces_by_group, self._attempt_counts:
                cache.clear()
        results, is_decoded = [], np.zeros(len(messages), np.bool_)
        for tapes in self._scan_records(messages, indices):
            for trace, entries in self._group_by_trace(messages, tapes):
                reader, columns = self._sale_reader.get_table_reader(trace.sale)
                if trace.sale.preset:
                    traced = trace.get_columns()
                    columns = SaleColumns(
                        columns.basket | traced.basket, columns.line | traced.line
                    )
                selected = {is_key: tape.take(entries) for is_key, tape in tapes.items()}
                if rows := build_traced_rows(trace, selected, columns):
                    results.append(reader.read_rows("message", rows))
                    is_decoded[rows.source_index] = True
        return results, indices[~is_decoded[indices]]

    def _scan_records(self, messages: Messages, indices: Ints) -> Iterator[_Tapes]:
        needs_headers = find_header_dependent(messages, self._uses_attributes)
        for index, headers in enumerate((self._uses_keys and messages.headers) or ()):
            needs_headers[index] |= any(name == KEY_SCHEMA_ID_HEADER for name, _ in headers)
        indices, get_format = indices[~needs_headers[indices]], self._deserializer.get_format
        for tape in scan_messages(pack_bytes(messages.values), indices, get_format):
            if not self._uses_keys:
                yield {False: tape}
                continue
            for key_tape in scan_keys(pack_bytes(messages.keys), tape.indices, get_format):
                yield {
                    False: tape.take(tape.indices.searchsorted(key_tape.indices)),
                    True: key_tape,
                }

    def _group_by_trace(
        self, messages: Messages, tapes: _Tapes
    ) -> Iterator[tuple[ShapeTrace, Ints]]:
        """Yield each trace with its entries of `tapes`."""
        shapes = combine_hashes(tapes[False].shapes, tapes.get(True, tapes[False]).shapes)
        codes, first_entries = factorize_hashes(shapes)
        prefixes = tuple(tape.format.prefix for tape in tapes.values())
        counts = np.bincount(codes).tolist()
        groups: dict[int, tuple[ShapeTrace, list[int]]] = {}
        for code, shape in enumerate(shapes[first_entries].tolist()):
            shape_key = prefixes, shape
            if shape_key not in self._trace_by_shape and counts[code] >= MIN_SHAPE_COUNT:
                self._add_trace(shape_key, messages, tapes, np.flatnonzero(codes == code))
            if trace := self._trace_by_shape.get(shape_key):
                groups.setdefault(id(trace), (trace, []))[1].append(code)
        for trace, group_codes in groups.values():
            yield trace, np.flatnonzero(np.isin(codes, group_codes))

    def _add_trace(
        self, shape_key: _ShapeKey, messages: Messages, tapes: _Tapes, entries: Ints
    ) -> None:
        """Trace one of `entries`, and merge the result into an earlier trace where possible."""
        for entry in entries[: _MAX_ATTEMPTS - self._attempt_counts[shape_key]].tolist():
            self._attempt_counts[shape_key] += 1
            try:
                trace = self._trace_entry(messages, tapes, entry)
            except DecodeError, UnsupportedShapeError:
                continue
            group_key = self._sale_reader.get_group_key(trace.sale)
            traces = self._traces_by_group[shape_key[0], group_key]
            if not (merged := next((known for known in traces if known.merge(trace)), None)):
                traces.append(trace)
            self._trace_by_shape[shape_key] = merged or trace
            return

    def _trace_entry(self, messages: Messages, tapes: _Tapes, entry: int) -> ShapeTrace:
        index, raw_key = int(tapes[False].indices[entry]), None
        message = self._deserializer.parse_message(messages, index)
        if True in tapes and tapes[True].format.syntax == "text":
            raw_key = message.decode_key()
        elif True in tapes:
            raw_key = self._deserializer.parse_value(messages.keys[index])[0]
        formats = {is_key: tape.format for is_key, tape in tapes.items()}
        tags = {is_key: tape.list_tags(entry) for is_key, tape in tapes.items()}
        return trace_shape(message, raw_key, formats, tags, self._sale_reader.extractor)
