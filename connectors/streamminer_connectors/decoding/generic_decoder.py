"""Tier 3 for topics: decode a message of any shape. It is the reference for the other tiers."""

from collections.abc import Iterable

import numpy as np

from streamminer.model.batch import Rejection
from streamminer.model.read_result import ReadResult
from streamminer.model.source import Messages
from streamminer_connectors.decoding.decoded_batch import DecodedBatch, merge_decoded
from streamminer_connectors.decoding.extraction import FlatSale, SaleExtractor
from streamminer_connectors.decoding.sale_reader import SaleReader
from streamminer_connectors.serialization.deserializer import RecordDeserializer
from streamminer_connectors.serialization.json import DecodeError


def decode_generic(
    messages: Messages,
    indices: Iterable[int],
    deserializer: RecordDeserializer,
    sale_reader: SaleReader,
) -> ReadResult:
    """Decode or reject each of the messages at `indices`."""
    sales, rejections = collect_sales(messages, indices, deserializer, sale_reader.extractor)
    # Sales are numbered individually while they are grouped, to keep their order in a message.
    message_indices = np.array([sale.source_index for sale in sales], np.int64)
    results = sale_reader.read_sales(
        [FlatSale(index, *sale[1:]) for index, sale in enumerate(sales)]
    )
    rejections += [
        rejection._replace(source_index=int(message_indices[rejection.source_index]))
        for result in results
        for rejection in result.rejections
    ]
    decoded = merge_decoded([DecodedBatch.from_result(result) for result in results])
    batch = decoded.batch.renumber_sources(message_indices)
    notes = [note for result in results for note in result.notes]
    return ReadResult(
        messages.topic, batch, decoded.get_source_columns, rejections=rejections, notes=notes
    )


def collect_sales(
    messages: Messages,
    indices: Iterable[int],
    deserializer: RecordDeserializer,
    extractor: SaleExtractor,
) -> tuple[list[FlatSale], list[Rejection]]:
    """Return the sales in the messages at `indices`, and a rejection for each invalid message."""
    deserializer.registry.clear_schema_errors()
    sales: list[FlatSale] = []
    rejections: list[Rejection] = []
    for index in indices:
        try:
            sales += extractor.extract_sales(deserializer.parse_message(messages, index))
        except DecodeError as error:
            rejections.append(error.to_rejection(index))
    return sales, rejections
