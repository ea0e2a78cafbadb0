"""An invalid message is rejected with its cause, and the rest of the poll is decoded."""

import json
import random
from itertools import compress

import numpy as np
import pytest

from streamminer.model import limits
from streamminer_connectors.decoding.decoder import MessageDecoder
from tests.connectors.decoding.helpers import (
    NOON,
    decode_values,
    get_causes,
    list_entries,
    make_basket,
    make_messages,
    make_settings,
    snapshot_result,
)

VALID_MESSAGE = json.dumps(make_basket()).encode()


def make_basket_with_line(**changes):
    return make_basket(lines=[make_basket()["lines"][0] | changes])


def make_nested_message(depth):
    return VALID_MESSAGE[:-1] + b', "extra": ' + b"[" * depth + b"]" * depth + b"}"


INVALID_MESSAGES = {
    "no value": (None, "no value"),
    "empty": (b"", "empty"),
    "null": (b"null", "null"),
    "a number": (b"12", "not a JSON object"),
    "text": (b"hello", "not valid JSON"),
    "cut short": (VALID_MESSAGE[:-9], "truncated"),
    "two in one": (VALID_MESSAGE + VALID_MESSAGE, "trailing"),
    "latin-1": (VALID_MESSAGE.replace(b"Espresso", b"Caf\xe9"), "not UTF-8"),
    "half a surrogate": (VALID_MESSAGE.replace(b"Espresso", b"\\ud800"), "not valid JSON"),
    "a raw tab": (VALID_MESSAGE.replace(b"Espresso", b"a\tb"), "not valid JSON"),
    "avro": (b"\0\0\0\0\x07\x02a", "source.registry"),
    "NaN": (make_basket_with_line(price=float("nan")), "NaN"),
    "infinity": (make_basket_with_line(quantity=float("-inf")), "Infinity"),
    "NaN as text": (make_basket_with_line(quantity="NaN"), "NaN"),
    "a huge price": (make_basket_with_line(price=1e15), "limit"),
    "a huge product": (make_basket_with_line(price=9e8, quantity=9e8), "limit"),
    "a huge exponent": (VALID_MESSAGE.replace(b"2.5", b"1e999999"), "1E+999999"),
    "a vast exponent": (VALID_MESSAGE.replace(b"2.5", b"1e" + b"9" * 30), "too large"),
    "many digits": (VALID_MESSAGE.replace(b"2.5", b"9" * 100_000), "too large"),
    "deep": (make_nested_message(limits.MAX_MESSAGE_DEPTH), "nested"),
    "very deep": (make_nested_message(100_000), "nested"),
    "too many bytes": (VALID_MESSAGE + b" " * limits.MAX_MESSAGE_BYTES, "bytes"),
    "too many lines": (
        make_basket(lines=make_basket()["lines"] * (limits.MAX_BASKET_LINES + 1)),
        "lines",
    ),
    "a long item": (make_basket_with_line(item="x" * (limits.MAX_TEXT_LENGTH + 1)), "1,000"),
    "a long id": (make_basket("x" * (limits.MAX_TEXT_LENGTH + 1)), "1,000"),
    "a blank item": (make_basket_with_line(item=" "), "item"),
    "an item that is an object": (make_basket_with_line(item={}), "item"),
    "a word for a price": (make_basket_with_line(price="free"), "'free'"),
    "true for a quantity": (make_basket_with_line(quantity=True), "quantity"),
    "a list for a quantity": (make_basket_with_line(quantity=[2]), "quantity"),
    "an object for a quantity": (make_basket_with_line(quantity={"boxes": 2}), "quantity"),
    "no price": (make_basket_with_line(price=None), "price"),
    "no time": (make_basket(time=None), "time"),
    "no such day": (make_basket(time="2026-02-30T12:00:00"), "2026-02-30"),
    "day or month first": (make_basket(time="02/03/2026 12:00"), "time_format"),
    "no lines": ({"id": "r-1", "time": NOON, "stream": "s"}, "lines"),
    "lines that are no list": (make_basket(lines=5), "lines"),
    "a line that is null": (make_basket(lines=[None]), "line"),
}


@pytest.mark.parametrize("name", INVALID_MESSAGES)
def test_invalid_message_is_rejected_between_valid_ones(name):
    value, cause = INVALID_MESSAGES[name]
    read_result = decode_values([VALID_MESSAGE, value, VALID_MESSAGE])
    assert [entry.source_index for entry in list_entries(read_result)] == [0, 2]
    [rejected] = read_result.rejections
    assert (rejected.source_index, rejected.is_partial) == (1, False)
    assert cause in rejected.cause
    assert len(rejected.cause) < 600


def test_messages_at_the_limits_are_decoded():
    longest_item = make_basket_with_line(item="é" * limits.MAX_TEXT_LENGTH)
    largest_basket = make_basket(lines=make_basket()["lines"] * limits.MAX_BASKET_LINES)
    read_result = decode_values(
        [make_nested_message(limits.MAX_MESSAGE_DEPTH - 1), longest_item, largest_basket]
    )
    assert not read_result.rejections
    assert len(read_result.batch.item) == 2 + limits.MAX_BASKET_LINES


def test_unmappable_feed_infers_no_schema_and_names_the_setting():
    decoder = MessageDecoder(make_settings())
    read_result = decoder.decode(make_messages([{"a": n, "b": "x"} for n in range(3000)]))
    assert len(read_result.rejections) == 3000
    assert "fields" in get_causes(read_result)[2999]
    assert not decoder.has_schema


def test_message_with_several_baskets_is_atomic():
    read_result = decode_values(
        [[make_basket("a"), make_basket("b")], [make_basket("c"), make_basket("d", time="soon")]]
    )
    assert [(entry.source_index, entry.id) for entry in list_entries(read_result)] == [
        (0, "a"),
        (0, "b"),
    ]
    assert list(get_causes(read_result)) == [1]


def make_custom_message(**changes):
    line = {"sku": "A1", "qty": 2, "unit_price": "2.50"} | changes
    return {"receipt_id": 9, "sold_at": 1772449200, "store_id": 3, "items": [line]}


MESSAGE_POOLS = {
    "canonical": [
        VALID_MESSAGE,
        make_basket_with_line(cost=None),
        make_basket_with_line(price="2.50"),
        make_basket_with_line(discount=1),
        make_basket_with_line(price="1,234"),
        make_basket_with_line(price="1,50"),
        make_basket(time="13/02/2026"),
        make_basket(time=1772449200000),
        make_basket(time=17),
        make_basket(id=None),
        make_basket(lines=[]),
        make_basket(cashier="x"),
        *(value for value, _ in INVALID_MESSAGES.values() if len(str(value)) < 5000),
    ],
    "custom": [
        make_custom_message(),
        make_custom_message(qty=None),
        make_custom_message(qty=None, quantity=5),
        make_custom_message(unit_cost=1),
        make_custom_message(discount=0.5),
        make_custom_message(unit_price=None, line_total=7),
        make_custom_message(name="Tea"),
        make_custom_message(sku=None, name="Tea"),
        make_custom_message(unit_price="x"),
        make_custom_message() | {"status": "voided"},
        {"receipt_id": 9, "sold_at": 1772449200, "sku": "A1", "price": 1},
        None,
    ],
}


@pytest.mark.parametrize("pool_name", MESSAGE_POOLS)
@pytest.mark.parametrize("seed", range(4))
def test_decoding_is_independent_of_poll_size_and_restarts(pool_name, seed):
    rng = random.Random(seed)
    values = rng.choices(MESSAGE_POOLS[pool_name], k=40)
    reference_decoder = MessageDecoder(make_settings())
    expected = snapshot_result(reference_decoder.decode(make_messages(values)))
    assert expected[0]
    for sizes in ([1], [1, 2, 7]):
        start, state, all_rows, all_rejections = 0, reference_decoder.serialize_state(), [], []
        while start < len(values):
            decoder, size = MessageDecoder(make_settings(), state), rng.choice(sizes)
            rows, rejected = snapshot_result(
                decoder.decode(make_messages(values[start : start + size])), start
            )
            start, state = start + size, decoder.serialize_state()
            all_rows, all_rejections = all_rows + rows, all_rejections + rejected
        assert (all_rows, all_rejections) == expected
        assert state == reference_decoder.serialize_state()


@pytest.mark.parametrize("pool_name", MESSAGE_POOLS)
@pytest.mark.parametrize("kept_share", [0, 0.2, 0.7])
def test_filtering_a_result_equals_decoding_the_remaining_messages(pool_name, kept_share):
    def list_omitted_lines(result):
        columns = (column.tolist() for column in result.batch.omitted or ())
        return sorted(zip(*columns, strict=True))

    rng = random.Random(0)
    values = rng.choices(MESSAGE_POOLS[pool_name], k=150)
    if pool_name == "canonical":
        mixed_lines = [*make_basket()["lines"], {"item": "B", "price": 4}]
        values += [make_basket(stream=f"s{index}", lines=mixed_lines) for index in range(20)]
    is_kept = np.array([rng.random() < kept_share for _ in values])
    decoder = MessageDecoder(make_settings())
    actual = decoder.decode(make_messages(values)).filter_messages(is_kept)
    expected = decoder.decode(make_messages(list(compress(values, is_kept))))
    assert snapshot_result(actual) == snapshot_result(expected)
    assert list_omitted_lines(actual) == list_omitted_lines(expected)
    assert set(actual.batch.streams) <= set(expected.batch.streams)
