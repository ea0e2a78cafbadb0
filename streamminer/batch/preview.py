"""Apply the engine's barcode rule to a `ReadResult`, so that `check` shows what would be mined."""

from dataclasses import replace

import numpy as np

from streamminer.engine import outliers
from streamminer.model.batch import Rejection
from streamminer.model.read_result import ReadResult, SourceColumns
from streamminer.windowing.deduplication import group_rows_by_stream
from streamminer.windowing.sale_batch import ItemLabels, SaleBatch, gather_line_indices


def reject_barcode_lines(read_result: ReadResult) -> ReadResult:
    """Return `read_result` with each line that holds a barcode moved to its `rejections`."""
    batch = read_result.batch
    if batch.measure == "utility" or not outliers.has_large_values(batch.utility, batch.quantity):
        return read_result
    columns = batch.time, batch.offsets, batch.item, batch.quantity, batch.utility
    entries = SaleBatch(
        batch.id,
        batch.id,
        *columns,
        ItemLabels.from_texts(batch.items, batch.names),
        batch.unit_price,
    )
    is_kept, rejections = np.ones(len(batch.item), np.bool_), list[Rejection]()
    for _, rows in group_rows_by_stream(batch):
        stream_entries, lines = entries.take(rows), gather_line_indices(batch.offsets, rows)[1]
        sample = outliers.sample_lines(stream_entries, outliers.LINE_SAMPLE_SIZE, is_spread=True)
        if typical_line := outliers.get_typical_line(sample):
            causes = outliers.find_barcodes(stream_entries, typical_line, batch.measure)
            is_kept[lines[list(causes)]] = False
            source_indices = batch.source_index[
                rows[stream_entries.entry_of_line[list(causes)]]
            ].tolist()
            rejections += (
                Rejection(index, cause, code=outliers.BARCODE_CODE)
                for index, cause in zip(source_indices, causes.values(), strict=True)
            )
    if not rejections:
        return read_result
    remaining = entries.filter_lines(is_kept)
    batch = replace(
        batch,
        offsets=remaining.offsets,
        item=remaining.label,
        quantity=remaining.quantity,
        utility=remaining.utility,
        unit_price=remaining.unit_price,
    )

    def get_detail() -> SourceColumns:
        source_columns = read_result.get_source_columns()
        return replace(
            source_columns,
            cost=None if source_columns.cost is None else source_columns.cost[is_kept],
        )

    rejections = sorted([*read_result.rejections, *rejections])
    return replace(read_result, batch=batch, get_source_columns=get_detail, rejections=rejections)
