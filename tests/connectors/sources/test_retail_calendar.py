"""Reading of `calendar.file` and `calendar.country`."""

from datetime import date

import pytest

from streamminer.model.errors import InputError, SettingsError
from streamminer_connectors.sources.files import load_retail_calendar
from tests.support.sales import make_settings


def to_day(*parts):
    return (date(*parts) - date(1970, 1, 1)).days


def load_text(tmp_path, text):
    (tmp_path / "offers.csv").write_text(text)
    return load_retail_calendar(make_settings(calendar__file=str(tmp_path / "offers.csv")))


@pytest.mark.parametrize(
    "text",
    [
        "item,start,end,streams\n0042,2026-03-02,2026-03-15,7|12\n",
        "\ufeffSKU;Valid from;Valid to;Store\r\n42;02.03.2026;15.03.2026;7, 12\r\n;;;\r\n",
        'Product,Start Date,End Date,Stores\n 42 ,3/2/2026 0:00,3/15/2026 23:59,"12,007"\n',
    ],
)
def test_spellings_of_one_promotion_are_equal(tmp_path, text):
    calendar = load_text(tmp_path, text)
    (promotion,) = calendar.find_promotions("7", "0042", "Berries")
    assert (promotion.first_day, promotion.last_day) == (to_day(2026, 3, 2), to_day(2026, 3, 15))
    assert not [*calendar.find_promotions("8", "0042", "Berries")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,start\nA,2026-03-02\n", "needs the columns start, end, and item or category"),
        ("item,start,end\nA,2026-03-02,2026-03-01\n", "line 2: its end, 2026-03-01, is before"),
        ("item,start,end\nA,2026-03-02,2026-03-09\nB,soon,2026-03-09\n", "line 3: its start is"),
        ("item,start,end\nA,2026-03-02,2026-03-09\nB,2026-03-02,\n", "line 3: its end is"),
        ("item,start,end\nA,2026-03-02,2026-03-09\n,2026-03-02,2026-03-09\n", "line 3: it names"),
        ("item,start,end\nA,03/02/2026,03/09/2026\n", "Write them as YYYY-MM-DD"),
        ("category,start,end\nDairy,2026-03-02,2026-03-09\n", "catalogue.file must be"),
    ],
)
def test_invalid_calendar_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_text(tmp_path, text)


def test_calendar_may_have_no_rows(tmp_path):
    assert load_text(tmp_path, "item,start,end\n").promotions == []


def test_region_adds_its_holidays():
    days = [
        load_retail_calendar(make_settings(calendar__country=code)).get_holiday(to_day(2026, 1, 6))
        for code in ("DE", "de-by")
    ]
    assert days == ["", "Epiphany"]


@pytest.mark.parametrize(("code", "message"), [("Narnia", "ISO 3166"), ("DE-ZZ", "regions of DE")])
def test_unknown_country_is_refused(code, message):
    with pytest.raises(SettingsError, match=message):
        load_retail_calendar(make_settings(calendar__country=code))


def test_check_validates_the_calendar(tmp_path, run_cli):
    (tmp_path / "offers.csv").write_text("item,start,end\nA,2026-03-02,soon\n")
    result = run_cli("check", f"--set=calendar.file={tmp_path / 'offers.csv'}", status=2)
    assert "line 2: its end is" in result.stderr
