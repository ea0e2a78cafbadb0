"""Files of messages."""

import io
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import fastavro
import pytest

from streamminer.model.errors import InputError
from streamminer_connectors.decoding import canonical, file_decoder
from streamminer_connectors.sources.files import read_files
from tests.connectors.decoding.helpers import (
    decode_file,
    get_causes,
    list_entries,
    list_lines,
    make_basket,
    make_settings,
    snapshot_result,
)
from tests.connectors.decoding.test_cdc import BLANK_ROW, make_change, make_row
from tests.connectors.serialization.test_schema_registry import EXPECTED_ENTRY, ORDER_SCHEMA, SALE

BASKETS = [make_basket(f"r-{n}") for n in range(3)]


def to_json_lines(values):
    return "".join(
        f"{value if isinstance(value, str) else json.dumps(value)}\n" for value in values
    )


def read_text(text, **sections):
    with TemporaryDirectory() as directory:
        path = Path(directory, "sales.json")
        path.write_text(text, "utf-8", newline="")
        return read_files([path], make_settings(**sections))[0]


FILE_FORMS = {
    "lines": (to_json_lines(BASKETS), [1, 2, 3]),
    "lines from Windows": (
        "\ufeff\r\n" + to_json_lines(BASKETS).replace("\n", "\r\n\r\n"),
        [2, 4, 6],
    ),
    "an array": (json.dumps(BASKETS), [1, 1, 1]),
    "an indented array": (json.dumps(BASKETS, indent=2), [2, 16, 30]),
    "an array with a basket a line": (
        "[\n" + ",\n".join(map(json.dumps, BASKETS)) + "\n]",
        [2, 3, 4],
    ),
    "an array a line": (to_json_lines([BASKETS[:2], BASKETS[2:]]), [1, 1, 2]),
    "a page": (json.dumps({"baskets": BASKETS, "next": None}, indent=1), [1, 1, 1]),
    "documents end to end": ("\n".join(json.dumps(b, indent=2) for b in BASKETS), [1, 15, 29]),
}


@pytest.mark.parametrize("form", FILE_FORMS)
def test_each_form_gives_the_same_baskets_with_their_line_numbers(form):
    text, origins = FILE_FORMS[form]
    read_result = read_text(text)
    assert [entry[1:] for entry in list_entries(read_result)] == [
        expected_entry[1:] for expected_entry in list_entries(read_text(to_json_lines(BASKETS)))
    ]
    assert read_result.batch.source_index.tolist() == origins
    assert read_result.batch.arrival is None


def test_comment_line_is_rejected_with_its_line_number():
    read_result = read_text(f"// Monday\n{to_json_lines(BASKETS)}")
    assert (len(read_result.batch), list(get_causes(read_result))) == (3, [1])
    with pytest.raises(InputError, match="line 1, column 1: it is not valid JSON"):
        read_text(f"```json\n{json.dumps(BASKETS, indent=2)}\n```")


@pytest.mark.parametrize("header", ["[Receipt],[Date]", "{Receipt},{Date}"])
def test_a_table_with_brackets_is_not_json(header):
    assert list_lines(read_text(f"{header},item,amount\n1,2026-03-13,A,2")) == [("A", 1, 2)]


def test_canonical_and_generic_tiers_trim_the_same_padding():
    text = to_json_lines(
        [make_basket(lines=[{"item": f"A{end}", "price": 1} for end in "\0\u200b\u2003\x1f"])]
    )
    assert (
        list_lines(read_text(text))
        == list_lines(read_text(text, fields={"lines": "lines"}))
        == [("A", 1, 1)] * 4
    )


def test_canonical_and_generic_tiers_agree_across_chunks(monkeypatch):
    monkeypatch.setattr(canonical, "_CHUNK_LINE_COUNT", 2)
    monkeypatch.setattr(file_decoder, "_CHUNK_SALE_COUNT", 2)
    text = to_json_lines(
        [*BASKETS, make_basket("x", lines=[{"item": "B", "amount": 3, "cost_amount": 1}])]
    )
    assert snapshot_result(read_text(text)) == snapshot_result(
        read_text(text, fields={"lines": "lines"})
    )
    assert list_lines(read_text(text))[-1] == ("B", 1, 2)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"qty": None},
        {"order_id": "x-7", "sku": 12},
        {"order_id": 2**63 + 1},
        {"order_id": 10**30 + 1},
        {"unit_price": "2.55"},
        {"unit_price": 0.123456789},
        {"unit_price": True},
        {"qty": "NaN"},
        {"time": None},
        {"status": "void"},
    ],
    ids=str,
)
def test_flat_and_generic_tiers_agree(overrides):
    row = {"order_id": 1, "time": "2026-03-02 09:15", "sku": "A", "qty": 2, "unit_price": 2.5}
    text = to_json_lines([*(row | {"order_id": n} for n in range(300)), row | overrides])
    assert snapshot_result(read_text(text)) == snapshot_result(
        read_text(text + "\n")
    )  # A blank line is not flat.


def test_baskets_without_ids_get_distinct_ids():
    ids = read_text(
        to_json_lines([{"time": "2026-03-02", "lines": [{"item": "A", "price": 1}]}] * 3)
    ).batch.id
    assert len(set(ids.tolist()) - {0}) == 3


def test_invalid_line_is_rejected_with_its_line_number():
    valid_baskets = [make_basket(f"r-{n}") for n in range(300)]
    read_result = read_text(to_json_lines(['e": 2}]}', *valid_baskets, '{"id": NaN}']))
    assert len(read_result.batch) == 300
    assert list(get_causes(read_result)) == [1, 302]


def test_a_file_has_costs_if_any_line_has():
    without_cost = make_basket("b", lines=[{"item": "B", "price": 4}])
    read_result = read_text(
        to_json_lines([without_cost, *(make_basket(f"r-{n}") for n in range(300))])
    )
    assert (read_result.batch.measure, list(get_causes(read_result))) == ("profit", [1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "empty"),
        ("[]", "no sales"),
        (json.dumps(BASKETS, indent=2)[:-1], "line 44.*truncated"),
        ('{\n"id": 1,\n"time" 2}', "line 3, column 8"),
        ('{"a":' * 100_000, "nested"),
        (to_json_lines(["{}", 1, 2]), "line 2"),
        (to_json_lines([{"a": 1}, {"a": 2}]), "fields"),
    ],
    ids=range(7),
)
def test_invalid_file_error_names_the_location(text, cause):
    with pytest.raises(InputError, match=f"(?s)sales.json.*{cause}"):
        read_text(text)


def test_cdc_dump_gives_latest_row_versions():
    events = [
        make_change("c", make_row()),
        make_change("c", make_row(id=6)),
        make_change("u", make_row(id=6, quantity=4)),
    ]
    assert list_lines(
        read_text(to_json_lines([*events, make_change("d", before=BLANK_ROW), "null"]))
    ) == [("A1", 4, 10)]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy"])
def test_avro_container(codec):
    file = io.BytesIO()
    fastavro.writer(file, ORDER_SCHEMA, [SALE, SALE | {"order_id": 2}], codec)
    read_result = decode_file("sales.avro", file.getvalue(), is_avro=True)
    assert list_entries(read_result) == [
        EXPECTED_ENTRY._replace(source_index=n, id=str(n)) for n in (1, 2)
    ]
    with pytest.raises(InputError, match=r"sales\.avro.*truncated"):
        decode_file("sales.avro", file.getvalue()[:-20], is_avro=True)
