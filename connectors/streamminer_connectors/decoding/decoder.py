"""The entry point for decoding messages, from a topic or from a file.

Both go through three tiers, and each tier takes what the previous one declines:

1. `canonical`: a numba kernel for the documented basket message.
2. `shape_decoder` (topics) or `flat_json` and `shape_file` (files): many messages of one
   shape at once.
3. `generic_decoder` (topics) or `file_decoder` (files): any shape.

Tiers 2 and 3 are imported lazily, because they need polars.
"""

import threading
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
lazy from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np

from streamminer.model.arrays import Bools, Hashes, Ints
from streamminer.model.batch import ArrivalMetadata, Batch, Rejection
from streamminer.model.errors import InputError, StateError
from streamminer.model.hashing import combine_hashes, factorize_hashes
from streamminer.model.packed_bytes import pack_bytes
from streamminer.model.prefetch_cache import PrefetchCache
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer.model.source import Messages
from streamminer.model.stream_names import normalise_text
from streamminer_connectors.decoding.canonical import (
    allows_canonical,
    decode_canonical,
    decode_canonical_file,
    find_default_stream_entries,
    infer_canonical_schema,
)
from streamminer_connectors.decoding.decoded_batch import DecodedBatch, merge_decoded
from streamminer_connectors.decoding.inferred_schema import (
    NO_BASKET_ID_NOTE,
    NO_LINE_ID_NOTE,
    InferredSchema,
    keep_stored_streams,
)
from streamminer_connectors.decoding.sampling import iterate_samples
from streamminer_connectors.serialization.headers import find_header_dependent
lazy from streamminer_connectors.decoding.extraction import SaleExtractor
lazy from streamminer_connectors.decoding.file_decoder import decode_generic_file
lazy from streamminer_connectors.decoding.flat_json import decode_flat_file
lazy from streamminer_connectors.decoding.generic_decoder import collect_sales, decode_generic
lazy from streamminer_connectors.decoding.row_builder import TableReaderFactory
lazy from streamminer_connectors.decoding.sale_reader import SaleReader
lazy from streamminer_connectors.decoding.schema_inference import infer_message_schema
lazy from streamminer_connectors.decoding.shape_decoder import ShapeDecoder
lazy from streamminer_connectors.inference.mapping import MappingError
lazy from streamminer_connectors.serialization.containers import (
    is_json_lines,
    iterate_avro_records,
    iterate_json_documents,
    iterate_json_lines,
)
lazy from streamminer_connectors.serialization.deserializer import RecordDeserializer
lazy from streamminer_connectors.serialization.json import DecodeError
lazy from streamminer_connectors.tables.catalogue import TableFileReader

type _TierResult = tuple[DecodedBatch, list[Rejection], list[str]]
"""The entries, the rejections and the notes of some messages."""

_MAX_REMEMBERED_NOTES = 1000


class MessageDecoder:
    """Decodes the polls of one feed, or whole files, into batches.

    A feed's schema is inferred from a sample of its first messages. From then on, a message gives
    the same entries in any poll and after a restart.

    Parameters
    ----------
    settings
        Its `fields`, `catalogue` and `source` sections apply.
    state
        The result of `serialize_state` in an earlier run.
    read_table
        Reads the file `catalogue.file`.

    Raises
    ------
    StateError
        If `state` is corrupt.
    """

    def __init__(
        self,
        settings: Settings,
        state: bytes | None = None,
        read_table: TableFileReader | None = None,
    ) -> None:
        try:
            schema = msgspec.json.decode(state or b"null", type=InferredSchema | None)
        except msgspec.DecodeError as error:
            raise StateError(f"The stored mapping of the feed is corrupt: {error}") from None
        self._schema: InferredSchema | None = schema
        self._settings = keep_stored_streams(settings, schema.fields if schema else {})
        self._read_table = read_table
        self._allows_canonical = allows_canonical(self._settings)
        self._sale_reader: SaleReader | None = None
        self._reported_changes: set[str] = set()
        self._reported_notes: set[str] = set()
        self._lock = threading.Lock()
        self._executor: ThreadPoolExecutor | None = None
        self._prefetched = PrefetchCache[Future[_TierResult]]()

    @property
    def has_schema(self) -> bool:
        return self._schema is not None

    @property
    def is_cdc(self) -> bool:
        """Whether the feed's messages are a database's change events."""
        return self._schema is not None and self._schema.is_cdc

    def serialize_state(self) -> bytes:
        return msgspec.json.encode(self._schema)

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
        if "_deserializer" in vars(self):
            self._deserializer.registry.close()

    def prefetch(self, messages: Messages) -> None:
        """Start to decode `messages` in another thread. `decode` takes the result if it gets them.

        Any thread may call this. It does nothing until the schema is known.
        """
        if (schema := self._schema) is not None:
            self._executor = self._executor or ThreadPoolExecutor(1, "decoder")
            with suppress(RuntimeError):  # The decoder has been closed.
                future = self._executor.submit(self._run_tiers, messages, schema)
                self._prefetched.put(messages, future)

    def decode(self, messages: Messages) -> ReadResult:
        """Decode one poll of the feed.

        Returns
        -------
        The entries, at most one rejection per message, and the notes not yet reported. A message
        with several sales is counted entirely or not at all, so that it can be replayed.

        Raises
        ------
        Unavailable
            If the Schema Registry fails. The call can then be repeated.
        """
        schema, rejections, notes = self._schema, list[Rejection](), list[str]()
        if schema is None:
            schema, rejections, notes = self._infer_schema(messages)
        decoded = DecodedBatch.create_empty()
        if schema is not None:
            decoded, rejections, tier_notes = self._take_prefetched(messages) or self._run_tiers(
                messages, schema
            )
            notes += tier_notes
        self._schema = schema
        batch = self._add_feed_metadata(decoded.batch, messages)
        return ReadResult(
            messages.topic,
            batch,
            decoded._replace(batch=batch).get_source_columns,
            schema.fields if schema else {},
            _select_one_per_message(rejections),
            self._select_new_notes(notes),
        )

    def decode_file(
        self,
        name: str,
        data: bytes,
        is_avro: bool = False,
        locale_hints: dict[str, str] | None = None,
    ) -> ReadResult:
        """Decode a whole file, with a mapping from all its values. The feed's schema is unused.

        Parameters
        ----------
        name
            The file's name, for error messages.
        data
            Non-blank UTF-8 JSON, as JSON Lines or as documents, or an Avro container.
        is_avro
            Whether `data` is an Avro container.
        locale_hints
            The date order and decimal separator of earlier files. It is updated in place.

        Raises
        ------
        InputError
            If the file is malformed, or its fields cannot be mapped.
        """
        is_lines = not is_avro and (self._settings.source.format == "jsonl" or is_json_lines(data))
        if is_lines and (result := decode_canonical_file(name, data, self._settings)):
            return result
        factory = TableReaderFactory(self._settings, self._read_table, locale_hints)
        if is_lines and (result := decode_flat_file(name, data, factory)):
            return result
        if is_lines:
            return decode_generic_file(name, iterate_json_lines(data), factory, data)
        iterate_messages = iterate_avro_records if is_avro else iterate_json_documents
        return decode_generic_file(name, iterate_messages(name, data), factory)

    def pop_key_changes(self) -> list[str]:
        """Return a sentence for each newly renamed or dropped store key or id key."""
        changes = self._sale_reader.extractor.key_tracker.changes if self._sale_reader else {}
        new_changes = [text for text in [*changes] if text not in self._reported_changes]
        self._reported_changes.update(new_changes)
        return new_changes

    def suggest_mapping(self, messages: Messages) -> str:
        """Return the fields of `messages`, which gave no schema, and a mapping to edit, or ""."""
        sample = []
        for index in next(iterate_samples(messages), []):
            with suppress(DecodeError):
                sample.append(self._deserializer.parse_message(messages, index))
        try:
            decode_generic_file(messages.topic, sample, self._reader_factory)
        except InputError as error:
            return error.suggestion if isinstance(error, MappingError) else ""
        return ""

    @cached_property
    def _deserializer(self) -> RecordDeserializer:
        return RecordDeserializer(self._settings.source)

    @cached_property
    def _reader_factory(self) -> TableReaderFactory:
        return TableReaderFactory(self._settings, self._read_table)

    def _take_prefetched(self, messages: Messages) -> _TierResult | None:
        """Return None if `messages` were not prefetched, or that failed and must be repeated."""
        future = self._prefetched.pop(messages)
        return None if future is None or future.exception() else future.result()

    def _run_tiers(self, messages: Messages, schema: InferredSchema) -> _TierResult:
        canonical = DecodedBatch.create_empty()
        if self._allows_canonical and schema.is_canonical:
            canonical = decode_canonical(messages.values, schema.measure == "profit")
            if (is_declined := _find_context_dependent(canonical.batch, messages, schema)).any():
                canonical = canonical.take(np.flatnonzero(~is_declined))
        if len(canonical.batch) == len(messages):
            return canonical, [], []
        indices = np.delete(np.arange(len(messages)), canonical.batch.source_index)
        with self._lock:
            decoded, rejections, notes = self._run_later_tiers(messages, indices, schema)
        return merge_decoded([canonical, decoded]), rejections, notes

    def _run_later_tiers(
        self, messages: Messages, indices: Ints, schema: InferredSchema
    ) -> _TierResult:
        if self._sale_reader is None or self._sale_reader.schema is not schema:
            self._sale_reader = SaleReader(self._reader_factory, schema)
            self._shape_decoder = ShapeDecoder(self._deserializer, self._sale_reader)
        results, indices = self._shape_decoder.decode(messages, indices)
        results.append(
            decode_generic(messages, indices.tolist(), self._deserializer, self._sale_reader)
        )

        decoded = merge_decoded([DecodedBatch.from_result(result) for result in results])
        rejections = [rejection for result in results for rejection in result.rejections]
        failed = [rejection.source_index for rejection in rejections if not rejection.is_partial]
        if (is_failed := np.isin(decoded.batch.source_index, failed)).any():
            decoded = decoded.take(np.flatnonzero(~is_failed))
        notes = [*self._sale_reader.extractor.notes]
        notes += [note for result in results for note in result.notes]
        return decoded, rejections, notes

    def _infer_schema(
        self, messages: Messages
    ) -> tuple[InferredSchema | None, list[Rejection], list[str]]:
        """Return the schema of the first sample that has one, or else every message's rejection."""
        rejections: list[Rejection] = []
        needs_headers = find_header_dependent(messages, uses_attributes=False)
        for sample in iterate_samples(messages):
            values = [None if needs_headers[index] else messages.values[index] for index in sample]
            schema, notes = infer_canonical_schema(values, self._settings), list[str]()
            if schema is None:
                extractor = SaleExtractor(self._settings)
                sales, invalid = collect_sales(messages, sample, self._deserializer, extractor)
                result = infer_message_schema(sales, self._reader_factory)
                schema, notes = result.schema, list(result.notes)
                rejections += [*invalid, *result.rejections]
            if schema is None:
                continue
            id_field = "basket" if schema.lines_path else "line"
            if not schema.is_cdc and id_field not in schema.identity_fields:
                notes.append(NO_BASKET_ID_NOTE if schema.lines_path else NO_LINE_ID_NOTE)
            return schema, [], notes
        return None, rejections, []

    def _add_feed_metadata(self, batch: Batch, messages: Messages) -> Batch:
        """Return `batch` with the schema's flags, and the arrival data from `messages`."""
        schema = self._schema
        if schema and "line" in schema.identity_fields and not self._settings.fields.line:
            batch = _separate_refund_lines(batch)
        return replace(
            batch,
            measure=schema.measure if schema else batch.measure,
            per_line=schema is not None and schema.lines_path is None,
            unique_id=schema is not None and schema.unique_id,
            arrival=ArrivalMetadata(
                messages.partition[batch.source_index],
                _find_keyed_by_stream(messages, batch),
                messages.stamp[batch.source_index],
            ),
        )

    def _select_new_notes(self, notes: list[str]) -> list[str]:
        new_notes = [note for note in dict.fromkeys(notes) if note not in self._reported_notes]
        if len(self._reported_notes) > _MAX_REMEMBERED_NOTES:
            self._reported_notes.clear()
        self._reported_notes.update(new_notes)
        return new_notes


def _select_one_per_message(rejections: Iterable[Rejection]) -> list[Rejection]:
    """Return one rejection per message, in order, preferring those that are not partial."""
    selected: dict[int, Rejection] = {}
    for rejection in sorted(rejections, key=attrgetter("source_index", "is_partial", "cause")):
        selected.setdefault(rejection.source_index, rejection)
    return list(selected.values())


def _find_context_dependent(batch: Batch, messages: Messages, schema: InferredSchema) -> Bools:
    """Return a mask of the canonical entries that depend on headers or lack a mapped key."""
    mask = find_header_dependent(messages, schema.uses_event_attributes)[batch.source_index]
    if "basket" in schema.identity_fields:
        mask |= batch.id == 0
    if "stream" in schema.identity_fields:
        indices = np.flatnonzero(find_default_stream_entries(batch))
        values = (messages.values[index] or b"" for index in batch.source_index[indices].tolist())
        mask[indices] |= np.fromiter((b'"all"' not in value for value in values), np.bool_)
    return mask


def _separate_refund_lines(batch: Batch) -> Batch:
    """Give negative lines their own ids: a refund may repeat the line id of its sale."""
    if batch.line_id is None or batch.unique_id:
        return batch
    is_refund = np.zeros(len(batch), np.bool_)
    is_refund[np.diff(batch.offsets) > 0] = batch.quantity < 0
    refund_id = combine_hashes(batch.line_id, batch.line_id) | np.uint64(1)
    return replace(
        batch, line_id=np.where(is_refund & (batch.line_id != 0), refund_id, batch.line_id)
    )


def _find_keyed_by_stream(messages: Messages, batch: Batch) -> Bools:
    """Return, for each entry, whether its record's key is the name of its stream."""
    keys = pack_bytes(messages.keys)
    key_hashes, is_ascii = keys.compute_hashes()
    if len(indices := np.flatnonzero(~is_ascii)):
        codes, first_indices = factorize_hashes(key_hashes[indices])
        texts = [(key or b"").decode(errors="replace") for key in keys.take(indices[first_indices])]
        key_hashes[indices] = _hash_names(map(normalise_text, texts))[codes]
    name_hashes = np.append(_hash_names(batch.streams), np.uint64(0))  # The last is ANY_STREAM's.
    return np.asarray(key_hashes[batch.source_index] == name_hashes[batch.stream])


def _hash_names(names: Iterable[str]) -> Hashes:
    return pack_bytes([name.encode() for name in names]).compute_hashes()[0]
