"""The canonical basket message: its arithmetic, its kernel and its encoder."""

import json
import os
import random
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from streamminer.model.errors import StateError
from streamminer_connectors.decoding.canonical import decode_canonical
from streamminer_connectors.decoding.decoder import MessageDecoder
from streamminer_connectors.decoding.encoder import encode_baskets, encode_message
from tests.conftest import ROOT
from tests.connectors.decoding.helpers import (
    NOON,
    DecodedEntry,
    decode_values,
    get_causes,
    list_entries,
    list_lines,
    make_basket,
    make_messages,
    make_settings,
    snapshot_result,
)

TIMES = [
    NOON,
    "2024-02-29T23:59:59.999999-09:30",
    "2026-12-31 00:00:00.5",
    "2000-03-01T01:02:03.123456789Z",
    "1999-01-31T01:02:03+00:00",
    "2026-03-02",
]
TEXTS = [
    "A1",
    " A1 ",
    "007",
    "Café",
    'a "b" \\ c',
    "日本\u00a0",
    "🍓",
    "NA",
    "v1.0",
    "12.0",
    "a\x1f",
    42,
    0,
]


def generate_number(rng):
    integer_part = rng.choice([0, 1, 7, 123, 99_999])
    fraction = "".join(rng.choices("0123455559", k=rng.choice([0, 1, 2, 2, 3, 4, 5, 6, 17])))
    return f"{rng.choice(['', '', '-'])}{integer_part}{'.' * bool(fraction)}{fraction}"


def generate_message(rng):
    """Return a message with random key order and whitespace, and each line's exact utility."""

    def format_object(members):
        rng.shuffle(members)
        space = rng.choice(["", " ", "\n\t"])
        return "{" + space + f",{space}".join(f'"{k}"{space}:{space}{v}' for k, v in members) + "}"

    def generate_text():
        return json.dumps(rng.choice(TEXTS), ensure_ascii=rng.random() < 0.5)

    rows, utilities = [], []
    for _ in range(rng.randint(1, 3)):
        members = [("item", generate_text())] + [("name", generate_text())] * rng.randint(0, 1)
        quantity = rng.choice([None, "1", "3", "-2", "0.125", "2.5", "0", "1.234"])
        members += [("quantity", quantity)] * bool(quantity)
        total = Fraction(0)
        for sign, (unit_key, total_key) in (
            (1, ("price", "amount")),
            (-1, ("cost", "cost_amount")),
        ):
            key, value = rng.choice([unit_key, unit_key, total_key]), generate_number(rng)
            members.append((key, value))
            total += sign * Fraction(value) * (Fraction(quantity or 1) if key == unit_key else 1)
        rows.append(format_object(members))
        utilities.append(round(total * 10_000))
    members = [("time", f'"{rng.choice(TIMES)}"'), ("stream", generate_text())]
    members += [("id", generate_text())] * rng.randint(0, 1) + [("lines", f"[{','.join(rows)}]")]
    members += [("currency", '"eur"')] * rng.randint(0, 1)
    return format_object(members).encode(), utilities


@pytest.fixture(scope="module")
def random_messages():
    rng = random.Random(5)
    return [generate_message(rng) for _ in range(400)]


def decode_with_optional_keys(values, **sections):
    """Decode `values` in a feed whose sample has neither `id` nor `stream`."""
    decoder = MessageDecoder(make_settings(**sections))
    decoder.decode(make_messages([{"time": NOON, "lines": make_basket()["lines"]}]))
    return decoder.decode(make_messages(values))


def test_documented_message():
    read_result = decode_values([make_basket()], keys=["store-7"], stamp=5)
    assert list_entries(read_result) == [DecodedEntry(0, "store-7", "r-1", NOON, [("A1", 2, 3.8)])]
    assert (read_result.batch.names, read_result.batch.measure) == (["Espresso"], "profit")
    assert [column.tolist() for column in read_result.batch.arrival] == [[0], [True], [5]]


def test_only_a_key_that_is_the_stream_counts_as_keyed():
    read_result = decode_values([make_basket()] * 3, keys=["r-1", None, "store-7"])
    assert read_result.batch.arrival.is_keyed.tolist() == [False, False, True]


def test_only_time_item_and_price_are_required():
    read_result = decode_values([{"time": "2026-03-02", "lines": [{"item": 7, "price": 3}]}])
    assert list_entries(read_result) == [DecodedEntry(0, "all", "", "2026-03-02", [("7", 1, 3)])]
    assert (read_result.batch.id.tolist(), read_result.batch.measure) == ([0], "revenue")


def test_money_is_exact_and_rounded_half_to_even(random_messages):
    read_result = decode_with_optional_keys(
        [make_basket(), *(value for value, _ in random_messages)]
    )
    assert not read_result.rejections
    assert read_result.batch.utility.tolist()[1:] == [
        u for _, element in random_messages for u in element
    ]


def test_canonical_and_generic_tiers_agree(random_messages):
    values = [json.dumps(make_basket()).encode(), *(value for value, _ in random_messages)]
    assert len(decode_canonical(values, True).batch) > 0.5 * len(values)
    generic_result = decode_with_optional_keys(values, fields={"lines": "lines"})
    assert snapshot_result(decode_with_optional_keys(values)) == snapshot_result(generic_result)


def test_kernel_stays_in_bounds_on_malformed_messages():
    """Without the JIT, numpy checks every index."""
    program = """
import json
from streamminer_connectors.decoding.canonical import decode_canonical
from tests.connectors.decoding.helpers import make_basket
whole = json.dumps(make_basket(id="a\\\\b")).encode()
assert len(decode_canonical([whole], True).batch) == 1
for size in range(len(whole)):
    assert not len(decode_canonical([whole[:size]], True).batch)
    for byte in b'"\\\\{,0':
        value = whole[:size] + bytes([byte]) + whole[size + 1 :]
        if len(decode_canonical([value], True).batch):
            json.loads(value)
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run(
        [sys.executable, "-Wignore", "-c", program], env=environment, cwd=ROOT, check=True
    )


def test_canonical_messages_do_not_import_polars():
    program = (
        "import sys; from tests.connectors.decoding.helpers import make_basket, decode_values;"
        "assert len(decode_values([make_basket()]).batch) == 1 and 'polars' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_encoding_round_trip(random_messages):
    values = [make_basket(), make_basket(time=17), *(value for value, _ in random_messages)]
    read_result = decode_with_optional_keys(values)
    written = list(encode_baskets(read_result.batch, read_result.get_source_columns()))
    assert snapshot_result(
        decode_with_optional_keys([element.value for element in written])
    ) == snapshot_result(read_result)
    assert written[0] == (
        "store-7",
        "r-1",
        json.dumps(make_basket(), separators=(",", ":")).encode(),
    )


def test_encoder_supports_reordered_batch():
    first, second = (
        make_basket("a"),
        make_basket("b", lines=[{"item": "B", "amount": 9, "cost": 1}]),
    )
    source, ordered = decode_values([first, second]), decode_values([second, first])
    original_indices = np.array([1, 0])
    written = encode_baskets(
        ordered.batch, source.get_source_columns(), original_indices, original_indices
    )
    assert snapshot_result(
        decode_values([element.value for element in written])
    ) == snapshot_result(ordered)


@pytest.mark.parametrize(
    ("time", "expected_time"),
    [
        (datetime(2026, 3, 2, 9, 15), "2026-03-02T09:15:00"),
        (datetime(2026, 3, 2, 9, 15, tzinfo=UTC), "2026-03-02T09:15:00Z"),
        (date(2026, 3, 2), "2026-03-02"),
        (np.datetime64("2026-03-02T09:15:00"), "2026-03-02T09:15:00"),
    ],
)
@pytest.mark.parametrize("name", ["Tea", None])
def test_dict_of_python_values(time, expected_time, name):
    line = {"item": "A", "name": name, "quantity": np.int64(3), "price": Decimal("0.1")}
    message = {"time": time, "lines": [line | {"cost": np.float32(0.07)}]}
    [entry] = list_entries(decode_values([encode_message(message)]))
    assert (entry.time, entry.lines) == (expected_time, [("A", 3, 0.09)])


def test_dict_that_json_cannot_represent():
    message = make_basket(lines=[{"item": "A", "quantity": float("inf"), "price": 1}])
    read_result = decode_values([encode_message(message)])
    assert "Infinity" in get_causes(read_result)[0]
    assert not len(read_result.batch)
    with pytest.raises(TypeError, match="object"):
        encode_message(make_basket(lines=[object()]))


def test_the_inferred_measure_survives_a_restart():
    without_cost = make_basket(lines=[{"item": "B", "price": 4}])
    first = MessageDecoder(make_settings())
    assert not len(first.decode(make_messages(["junk"])).batch)
    assert not first.has_schema
    first.decode(make_messages([without_cost]))
    later = MessageDecoder(make_settings(), first.serialize_state()).decode(
        make_messages([make_basket()])
    )
    assert (later.batch.measure, list_lines(later)) == ("revenue", [("A1", 2, 5)])
    assert any("fields.cost" in note for note in later.notes)


def test_line_without_cost_is_rejected_in_profit_feed():
    without_cost = {"item": "B", "price": 4}
    read_result = decode_values(
        [
            make_basket(),
            make_basket(lines=[*make_basket()["lines"], without_cost]),
            make_basket(lines=[without_cost]),
        ]
    )
    assert [line for entry in list_entries(read_result) for line in entry.lines] == [
        ("A1", 2, 3.8)
    ] * 2
    assert [
        (element.source_index, "cost" in element.cause) for element in read_result.rejections
    ] == [
        (1, True),
        (2, True),
    ]
    assert read_result.rejections[0].is_partial


def test_basket_without_lines_is_a_deletion():
    assert list_entries(decode_values([make_basket(), make_basket(lines=[])]))[1] == DecodedEntry(
        1, "store-7", "r-1", NOON, []
    )


def test_corrupt_state_raises_state_error():
    with pytest.raises(StateError, match="corrupt"):
        MessageDecoder(make_settings(), b'{"lines": 5}')
