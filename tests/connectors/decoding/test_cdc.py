"""Debezium's change events, with and without their schemas."""

import base64

import pytest

from tests.connectors.decoding.helpers import (
    NOON,
    DecodedEntry,
    decode_values,
    get_causes,
    list_entries,
    list_lines,
)

MICROS = 1772452800 * 10**6
LOCAL_NOON = "2026-03-02T12:00:00"


def encode_decimal(unscaled):
    return base64.b64encode(unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)).decode()


def make_row(**changes):
    basket_columns = {"id": 5, "order_id": 1, "store_id": 7, "sold_at": NOON}
    return basket_columns | {"sku": "A1", "quantity": 2, "unit_price": "2.50"} | changes


def make_change(op, after=None, before=None):
    source = {"connector": "postgresql", "table": "line", "ts_ms": 1800000000000}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": 1800000000001}


def add_connect_schema(payload, **types):
    columns = [{"field": name, "type": "bytes"} | field_type for name, field_type in types.items()]
    rows = [{"field": side, "type": "struct", "fields": columns} for side in ("before", "after")]
    return {
        "schema": {"type": "struct", "name": "db.line.Envelope", "fields": rows},
        "payload": payload,
    }


def make_decimal_type(scale):
    return {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": str(scale)}}


BLANK_ROW = make_row(order_id=0, store_id=0, sold_at=0, sku="", quantity=0, unit_price="AA==")


@pytest.mark.parametrize("key", [{"id": 5}, {"schema": {"type": "struct"}, "payload": {"id": 5}}])
def test_line_is_inserted_updated_and_deleted(key):
    values = [
        make_change("r", make_row()),
        make_change("u", make_row(quantity=3)),
        make_change("d", before=BLANK_ROW),
        None,
    ]
    read_result = decode_values(
        [*values, make_change("c", make_row(id=6))], [key] * 4 + [{"id": 6}]
    )
    assert not read_result.rejections, get_causes(read_result)
    decoded = list_entries(read_result)
    assert [entry.lines for entry in decoded] == [
        [("A1", 2, 5)],
        [("A1", 3, 7.5)],
        [],
        [],
        [("A1", 2, 5)],
    ]
    assert [(entry.stream, entry.time) for entry in decoded[2:4]] == [(None, None)] * 2
    batch = read_result.batch
    assert batch.per_line and batch.unique_id
    assert len(set(batch.line_id[:4].tolist())) == 1 != len(set(batch.line_id.tolist()))
    assert batch.id[0] == batch.id[4]


def test_order_with_lines_in_json_column():
    order = {"id": 5, "receipt_no": 88, "sold_at": NOON, "total": encode_decimal(500)}
    order["items"] = '[{"sku": "A1", "qty": 2, "price": 2.5}]'
    read_result = decode_values(
        [make_change("c", order), make_change("d", before={"id": 5}), None], [{"id": 5}] * 3
    )
    assert list_entries(read_result)[0] == DecodedEntry(0, "all", "5", NOON, [("A1", 2, 5)])
    assert [entry.lines for entry in list_entries(read_result)[1:]] == [[], []]
    assert len(set(read_result.batch.id.tolist())) == 1
    assert read_result.batch.unique_id and not read_result.batch.per_line


def test_rows_from_extract_new_record_state():
    values = [make_row(__deleted="false"), BLANK_ROW | {"__deleted": "true"}]
    read_result = decode_values(values, [{"id": 5}] * 2)
    assert [entry.lines for entry in list_entries(read_result)] == [[("A1", 2, 5)], []]
    assert read_result.batch.line_id[0] == read_result.batch.line_id[1]


def test_mongodb_document():
    after = (
        '{"_id": {"$oid": "ab"}, "sold_at": {"$date": 1772449200000}, "items":'
        '[{"sku": "A1", "qty": {"$numberLong": "2"}, "price": {"$numberDecimal": "2.50"}}]}'
    )
    read_result = decode_values(
        [make_change("c", after), make_change("d")], [{"id": '{"$oid": "ab"}'}] * 2
    )
    assert [entry[3:] for entry in list_entries(read_result)] == [
        ("2026-03-02T11:00:00Z", [("A1", 2, 5)]),
        (None, []),
    ]


@pytest.mark.parametrize("unscaled", [250, -250, 0, 128, 3998, -2_658_824, 10**9])
def test_decimal_scale_from_schema(unscaled):
    message = add_connect_schema(
        make_change("c", make_row(unit_price=encode_decimal(unscaled))),
        unit_price=make_decimal_type(3),
    )
    assert decode_values([message]).batch.utility.tolist() == [20 * unscaled]


def test_decimal_without_schema_requires_configured_scale():
    message = make_change("c", make_row(unit_price=encode_decimal(1999)))
    assert "source.decimal_scale" in get_causes(decode_values([message]))[0]
    assert list_lines(decode_values([message], source={"decimal_scale": 2})) == [("A1", 2, 39.98)]


@pytest.mark.parametrize("text", ["EUR5", "R100", "1e10", "+250"])
def test_base64_that_looks_like_money_is_not_read_as_money(text):
    assert "base64" in get_causes(decode_values([make_change("c", make_row(unit_price=text))]))[0]


def test_variable_scale_decimal():
    message = make_change("c", make_row(unit_price={"scale": 1, "value": encode_decimal(25)}))
    assert list_lines(decode_values([message])) == [("A1", 2, 5)]


@pytest.mark.parametrize(
    ("name", "value", "time"),
    [
        ("io.debezium.time.Date", 20514, "2026-03-02"),
        ("io.debezium.time.Timestamp", MICROS // 1000, LOCAL_NOON),
        ("io.debezium.time.MicroTimestamp", MICROS, LOCAL_NOON),
        ("io.debezium.time.NanoTimestamp", MICROS * 1000, LOCAL_NOON),
        ("io.debezium.time.ZonedTimestamp", "2026-03-02T12:00:00Z", LOCAL_NOON + "Z"),
        ("org.apache.kafka.connect.data.Timestamp", MICROS // 1000, LOCAL_NOON),
        ("org.apache.kafka.connect.data.Date", 20514, "2026-03-02"),
    ],
)
def test_times_with_and_without_a_schema(name, value, time):
    schemaless = make_change("c", make_row(sold_at=value))
    for message in (schemaless, add_connect_schema(schemaless, sold_at={"name": name})):
        assert list_entries(decode_values([message]))[0].time == time


def test_integer_time_gets_a_note_and_can_be_configured_as_epoch():
    message = make_change("c", make_row(sold_at=MICROS))
    assert any("time_format" in note for note in decode_values([message]).notes)
    for read_result in (
        decode_values([message], fields={"time_format": "epoch_us"}),
        decode_values([add_connect_schema(message, sold_at={"type": "int64"})]),
    ):
        assert list_entries(read_result)[0].time == LOCAL_NOON + "Z"


def test_separate_date_and_time_columns():
    schemaless = make_change(
        "c", make_row(sold_at=None, sale_date=20514, sale_time=12 * 3600 * 10**6)
    )
    types = {"sale_date": "io.debezium.time.Date", "sale_time": "io.debezium.time.MicroTime"}
    message = add_connect_schema(
        schemaless, **{column: {"name": name} for column, name in types.items()}
    )
    assert list_entries(decode_values([message]))[0].time == LOCAL_NOON
    assert "schemas.enable" in get_causes(decode_values([schemaless]))[0]


def test_paths_may_start_at_the_envelope():
    message = add_connect_schema(
        make_change("c", make_row(p=encode_decimal(300))), p=make_decimal_type(2)
    )
    fields = {"price": "payload.after.p", "time": "source.ts_ms", "stream": "source.table"}
    [entry] = list_entries(decode_values([message], fields=fields))
    assert entry == DecodedEntry(0, "line", "1", "2027-01-15T08:00:00Z", [("A1", 2, 6)])


def test_heartbeats_are_skipped_and_truncate_is_rejected():
    read_result = decode_values(
        [None, {"ts_ms": 1}, make_change("c", make_row()), make_change("m"), make_change("t")],
        [{"id": 5}] * 5,
    )
    assert [entry.source_index for entry in list_entries(read_result) if entry.lines] == [2]
    assert list(get_causes(read_result)) == [4]


def test_update_without_primary_key_is_rejected():
    read_result = decode_values(
        [make_change("c", make_row(id=None)), make_change("u", make_row(id=None))]
    )
    assert "fields.line" in get_causes(read_result)[1]


def test_debezium_tutorial_events(shared):
    values = (shared / "data/pos/debezium_order_events.jsonl").read_bytes().splitlines()
    assert "source.decimal_scale" in get_causes(decode_values(values))[1]
    read_result = decode_values(
        values, source={"decimal_scale": 2}, fields={"time": "source.ts_ms"}
    )
    assert [entry.lines for entry in list_entries(read_result)] == [
        [("Debezium in Action", 2, 39.98)],
        [("Debezium for Dummies", 1, 29.99)],
        [],
    ]
    assert read_result.batch.line_id[1] == read_result.batch.line_id[2]


def test_each_column_has_its_own_decimal_scale():
    message = make_change(
        "c", make_row(quantity=encode_decimal(2000), unit_price=encode_decimal(350))
    )
    cause = get_causes(decode_values([message], source={"decimal_scale": 2}))[0]
    assert "source.decimal_scale = {quantity = N, unit_price = N}" in cause
    assert (
        "'quantity'"
        in get_causes(decode_values([message], source={"decimal_scale": {"unit_price": 2}}))[0]
    )
    scales = {"decimal_scale": {"quantity": 3, "unit_price": 2}}
    assert list_lines(decode_values([message], source=scales)) == [("A1", 2, 7)]


@pytest.mark.parametrize("count", [1, 150])
def test_jdbc_connector_decimals(count):
    messages = [
        make_row(id=n, quantity=encode_decimal(2000), unit_price=encode_decimal(75000))
        for n in range(count)
    ]
    assert "decimal.format=NUMERIC" in get_causes(decode_values(messages))[0]
    scales = {"decimal_scale": {"quantity": 3, "unit_price": 4}}
    assert list_lines(decode_values(messages, source=scales)) == [("A1", 2, 15)] * count


def test_iso_string_without_zone_is_local_time():
    message = make_change("c", make_row(sold_at=LOCAL_NOON + "Z"))
    message = add_connect_schema(message, sold_at={"name": "io.debezium.time.IsoTimestamp"})
    assert list_entries(decode_values([message]))[0].time == LOCAL_NOON


PLACEHOLDER = "__debezium_unavailable_value"
ORDER_ROW = {"id": 5, "sold_at": NOON, "status": "paid", "items": '[{"sku": "A1", "price": 2}]'}


@pytest.mark.parametrize("has_schema", [False, True])
@pytest.mark.parametrize("omitted", [{"items": PLACEHOLDER}, {"items": [PLACEHOLDER]}, {}])
def test_update_without_its_lines_keeps_or_cancels_the_basket(omitted, has_schema):
    after = {"id": 5, "sold_at": NOON} | omitted
    values = [make_change("c", ORDER_ROW)]
    values += [make_change("u", after | {"status": status}) for status in ("shipped", "cancelled")]
    if has_schema:
        values = [
            add_connect_schema(entry, items={"name": "io.debezium.data.Json"}) for entry in values
        ]
    read_result = decode_values(values, [{"id": 5}] * 3)
    assert not read_result.rejections
    assert [(entry.source_index, entry.lines) for entry in list_entries(read_result)] == [
        (0, [("A1", 1, 2)]),
        (2, []),
    ]
    assert read_result.batch.id[0] == read_result.batch.id[1]


def test_omitted_column_is_taken_from_the_previous_row():
    after = ORDER_ROW | {"items": PLACEHOLDER, "sold_at": LOCAL_NOON}
    [entry] = list_entries(decode_values([make_change("u", after, before=ORDER_ROW)]))
    assert (entry.time, entry.lines) == (LOCAL_NOON, [("A1", 1, 2)])
