"""SPMF's input format, against a reference parser that splits it into words."""

import random
from decimal import ROUND_HALF_EVEN, Decimal
from itertools import pairwise

import pytest

from streamminer.model import limits
from streamminer.model.errors import InputError
from streamminer.model.settings import Settings
from streamminer.model.settings.miners import LimitSettings
from streamminer_connectors.sources.files import spmf
from streamminer_connectors.sources.files.spmf import is_spmf, read_spmf


@pytest.fixture(autouse=True)
def split_small_files(monkeypatch):
    monkeypatch.setattr(spmf, "MIN_CHUNK_BYTES", 1)


def read_batch(text):
    """Return the batch, and check that it is the same for any number of chunks."""
    batch, *others = (
        read_spmf("f.txt", text.encode(), Settings(limits=LimitSettings(threads=threads))).batch
        for threads in (5, 2, 1)
    )
    for other in others:
        assert (get_baskets(other), other.id.tolist()) == (get_baskets(batch), batch.id.tolist())
    return batch


def get_baskets(batch):
    lines = [(batch.items[i], u) for i, u in zip(batch.item, batch.utility.tolist(), strict=True)]
    spans = pairwise(batch.offsets)
    columns = batch.source_index.tolist(), batch.time.tolist(), [lines[a:b] for a, b in spans]
    return list(zip(*columns, strict=True))


def parse_reference(text):
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip() and line.strip()[0] not in "#%@":
            items, _, utilities, *time = line.split(":")
            amounts = [
                int((Decimal(word) * 10_000).quantize(1, ROUND_HALF_EVEN))
                for word in utilities.split()
            ]
            codes = [str(int(word)) for word in items.split()]
            yield number, int(time[0]) if time else 0, list(zip(codes, amounts, strict=True))


def generate_number(rng):
    integer_part = str(rng.choice([0, rng.randrange(100), rng.randrange(10**8)]))
    digits = "".join(rng.choices("05590", k=rng.choice([1, 4, 5, 6, 15])))
    suffix = rng.choice(["", "", f".{digits}", ".", f".{digits}E{rng.randint(-9, 3)}", "e+2"])
    return rng.choice(["", "", "-", "+"]) + integer_part + suffix


@pytest.mark.parametrize("seed", range(30))
def test_formatting_variants_are_read_as_by_the_reference_parser(seed):
    rng = random.Random(seed)
    has_times, lines = rng.random() < 0.5, []
    for _ in range(40):
        size, separator = rng.randint(1, 6), rng.choice([" ", "  ", "\t"])
        items = [rng.choice([rng.randrange(9), rng.randrange(9) << 20, "007"]) for _ in range(size)]
        utilities = separator.join(generate_number(rng) for _ in items)
        line = f"{separator.join(map(str, items))}:1:{utilities}"
        lines += [
            line + (f": {rng.randint(-5, 10**12)}" if has_times else "") + rng.choice(["", " "])
        ]
        lines += rng.choice([[], [], [""], ["# a:b:c"], [" % note"], ["@ATTRIBUTE=x"]])
    text = rng.choice(["\n", "\r\n", "\r"]).join(lines)
    saved = rng.choice(["", "\ufeff"]) + text + rng.choice(["", "\n"])
    assert is_spmf(saved.encode())
    assert get_baskets(read_batch(saved)) == list(parse_reference(text))


def test_the_densest_files_fit_the_columns():
    assert len(read_batch("1::1\n" * 999)) == 999
    assert len(read_batch(" ".join("1" * 999) + "::" + " ".join("1" * 999)).item) == 999


def test_items_take_their_names():
    batch = read_batch("@CONVERTED_FROM_TEXT\n@ITEM=1=thé = tea\r\n@ITEM=9=unsold\n2 1:3:1 2\n")
    assert dict(zip(batch.items, batch.names, strict=True)) == {"1": "thé = tea", "2": ""}


def test_basket_ids_are_those_that_a_released_state_holds():
    text = "1 22 333:0:4 -55 6.5:1\n12345678 9:0:-0 1e2:2\n1 22 333:0:4 -55 6.5:1\n"
    assert read_batch(text).id.tolist() == [
        9605393635590503183,
        10772116557270770939,
        15381976856716711099,
    ]


def test_times_that_start_in_a_later_chunk_are_rejected():
    with pytest.raises(InputError, match="line 4: some lines have a time"):
        read_batch("1:0:1111\n" * 3 + "1:0:1:1\n" * 2 + "x\n")


def test_a_file_that_has_grown_keeps_its_ids_and_another_shares_none():
    first, grown = read_batch("1:1:1\n1:1:1\n"), read_batch("# more\n1:1:1\n1:1:1\n2:1:1\n")
    assert len(set(grown.id)) == 3
    assert first.id.tolist() == grown.id[:2].tolist()
    assert not set(first.id) & set(read_batch("1:1:2\n1:1:1\n").id)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 x:3:1 2", "items must be whole numbers"),
        ("1 -1 2 -2", "items must be whole numbers"),
        ("99999999999999999999:1:1", "items must be whole numbers"),
        ("1 2 3", "no utilities"),
        ("1 2:3", "no utilities"),
        ("1 2:3:1", "numbers of items and of utilities differ"),
        ("1:3:1 2", "numbers of items and of utilities differ"),
        ("1:3:1,5", "not a number"),
        ("1:3:NaN", "not a number"),
        ("1:3:-", "not a number"),
        ("1:3:1e", "not a number"),
        ("1:3:1\x00", "not a number"),
        ("1:3:1e400", "past the limit"),
        ("1:3:99999999999999999999999", "past the limit"),
        ("1:3:1:2.5", "time or period"),
        ("1:3:1:", "time or period"),
        ("1:3:1:1234567890123456789", "time or period"),
        ("1:3:1:5", "some have none"),
        pytest.param(
            "1 " * (limits.MAX_BASKET_LINES + 1) + "::", "limit for one basket", id="long"
        ),
    ],
)
def test_a_bad_line_is_named_with_its_cause(line, cause):
    with pytest.raises(InputError, match=f"f.txt, line 3: .*{cause}"):
        read_batch(f"# first\n1:1:1\n{line}\n2:2:2\n")


def test_a_file_with_no_baskets_is_rejected():
    with pytest.raises(InputError, match="no baskets"):
        read_batch("# nothing\n\n")


@pytest.mark.parametrize(
    "prefix", ["", "a,b\n1,2\n", "12:30:00,tea\n", '{"a":1}', "2025-03-03 1:2:3"]
)
def test_other_formats_are_not_detected_as_spmf(prefix):
    assert not is_spmf(prefix.encode())
