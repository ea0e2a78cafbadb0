"""The rows of a join, from each form of message."""

import json
import random

import pytest

from streamminer.model.join_rows import compact_changes
from streamminer.model.source_records import SourceRecord, build_messages
from streamminer_connectors.joining.change_parser import ChangeParser
from streamminer_connectors.joining.row_decoder import RowDecoder
from tests.runtime.harness import make_settings
from tests.support.orders import ChangeEncoder, simulate_tables


def decode_records(records, is_line=True, **overrides):
    settings = make_settings(source__lines__key="order_id", **overrides)
    records = [SourceRecord(0, offset, 0, *record) for offset, record in enumerate(records)]
    return RowDecoder(settings, is_line).decode_messages(build_messages("table", records))


def corrupt_bytes(data, generator):
    index = generator.randrange(max(len(data) - 500, 0), len(data))
    replacement = generator.choice([b"", b"null", b'"', b"}", b"1e9", b"-", b"A", b",", b" "])
    return data[:index] + replacement + data[index + generator.randrange(4) :]


@pytest.mark.parametrize("is_line", [False, True])
def test_the_fast_path_equals_the_generic_one_also_on_corrupt_records(monkeypatch, is_line):
    generator, rows = random.Random(is_line), simulate_tables(2)[is_line]
    encoder = ChangeEncoder("table", rows[0])
    valid = [
        r for row in rows for r in encoder.encode_change(generator.choice("crud"), row, "true")
    ]
    corrupt = [(key, corrupt_bytes(value, generator)) for key, value in valid * 3 if value]
    corrupt += [(corrupt_bytes(key, generator), value) for key, value in valid]
    assert sum(bool(ChangeParser().parse_change(*record)) for record in valid) > len(rows) / 2
    decoded = decode_records(valid + corrupt, is_line)
    monkeypatch.setattr(ChangeParser, "parse_change", lambda *_: None)
    assert decoded == decode_records(valid + corrupt, is_line)
    assert decoded.rejections


def encode_change(key, operation, **row):
    payload = {"op": operation, "before" if operation == "d" else "after": row}
    return json.dumps(key).encode(), json.dumps(payload).encode()


def test_a_key_that_is_the_order_does_not_make_its_lines_one_row():
    """Debezium's message.key.columns replaces the primary key in the record's key."""
    key = {"order_id": 7}
    records = [encode_change(key, "c", id=n, order_id=7, sku="tea", price=2) for n in (1, 2, 3)]
    records += [encode_change(key, "d", id=2, order_id=7), (records[0][0], None)]
    rows = compact_changes(decode_records(records).rows)
    assert [(row.id, row.is_deleted) for row in rows] == [
        (b"1", False),
        (b"2", True),
        (b"3", False),
    ]


def test_without_schemas_decimals_need_their_scale_and_times_are_local():
    line = encode_change({"id": 1}, "c", id=1, order_id=7, sku="tea", unit_price="APo=")
    assert "source.decimal_scale" in decode_records([line]).rejections[0].cause
    [row] = decode_records([line], source__decimal_scale={"unit_price": 2}).rows
    assert json.loads(row.data)["unit_price"] == 2.5
    header = encode_change({"id": 7}, "c", id=7, created_at=1772442900000000, total="APo=")
    [row] = decode_records([header], is_line=False).rows
    assert (row.key, json.loads(row.data)["created_at"]) == (b"7", "2026-03-02T09:15:00")
