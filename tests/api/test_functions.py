"""The `mine_` functions and their results."""

import json
import subprocess
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamminer
from streamminer.demo.shop import simulate

OPTIONS = {"window": 5, "min_utility": 60, "min_slope": 4}


@pytest.fixture(scope="module")
def sales():
    return simulate(stores=2, days=12, baskets=150).frame()


@pytest.fixture(scope="module")
def trends(sales):
    return streamminer.mine_trends(sales, **OPTIONS)


def test_importing_the_package_loads_nothing_heavy():
    program = "import sys, streamminer; print('numpy' in sys.modules, streamminer.__version__[:2])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False 0.\n"
    assert all(callable(getattr(streamminer, name)) for name in streamminer.__all__)


def test_paths_and_frames_give_the_same_findings(sales, trends, tmp_path):
    halves = [tmp_path / "late.csv", tmp_path / "early.parquet"]
    sales.filter(pl.col("time").dt.day() > 6).write_csv(halves[0])
    sales.filter(pl.col("time").dt.day() < 9).write_parquet(halves[1])
    sales.write_csv(tmp_path / "all.csv")
    assert len(trends) > 20
    for argument in (
        str(tmp_path / "all.csv"),
        halves,
        sales.lazy(),
        pd.DataFrame(sales.to_dict()),
    ):
        assert list(streamminer.mine_trends(argument, **OPTIONS)) == list(trends)


def test_a_finding_equals_the_sums_over_the_frame(sales):
    pairs = streamminer.mine_onshelf(sales, min_utility=np.float64(50), max_size=np.int64(2))
    pair = next(row for row in pairs if len(row["items"]) == 2)
    lines = sales.filter(pl.col("store") == pair["stream"], pl.col("item").is_in(pair["items"]))
    lines = lines.filter(pl.len().over("receipt") == 2)
    profit = (lines["quantity"] * (lines["price"] - lines["cost"])).sum()
    assert (pair["utility"], pair["baskets"]) == (pytest.approx(profit), len(lines) / 2)
    assert pairs.measure == "profit"


def test_results_are_a_sequence_by_stream_and_best_first(trends):
    def get_total_change(row):
        days = (datetime.fromisoformat(row["end"]) - datetime.fromisoformat(row["start"])).days
        return round(abs(row["slope"]) * (days - OPTIONS["window"] + 1), 6)

    rows = list(trends)
    assert rows == sorted(rows, key=lambda row: (row["stream"], -get_total_change(row)))
    assert (trends[0], trends[-1], trends[::-3]) == (rows[0], rows[-1], rows[::-3])
    assert trends.best(5) == sorted(rows, key=get_total_change, reverse=True)[:5]
    with pytest.raises(IndexError):
        trends[len(rows)]


def test_highlights_have_distinct_products_and_the_rows_have_all():
    """Every subset of one large order outranks the tea."""
    lines = [(n, f"part {k}", 100) for n in range(3) for k in range(6)]
    lines += [(n, "tea", 1) for n in range(3, 6)]
    sales = pl.DataFrame(lines, ["receipt", "item", "price"], orient="row")
    itemsets = streamminer.mine_onshelf(
        sales.with_columns(time=datetime(2025, 3, 3)), min_utility=1
    )
    assert len(itemsets) == 6 + 15 + 20 + 15 + 1
    highlights = [row["items"] for row in itemsets.highlights()]
    assert [len(items) for items in highlights] == [4, 2, *[1] * 7]
    assert sorted(highlights[0] + highlights[1]) == [f"part {k}" for k in range(6)]
    assert "tea" in repr(itemsets)
    assert "tea" in itemsets._repr_html_()


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_frames_have_the_rows_with_datetimes(sales, zone):
    trends = streamminer.mine_trends(sales, zone=zone, **OPTIONS)
    times = [{key: datetime.fromisoformat(row[key]) for key in ("start", "end")} for row in trends]
    rows = [row | row_times for row, row_times in zip(trends, times, strict=True)]
    assert trends.to_polars().to_dicts() == rows
    assert trends.to_pandas().to_dict("records") == rows
    assert trends.to_pandas()["end"][0].utcoffset() == (
        zone and ZoneInfo(zone).utcoffset(rows[0]["end"])
    )


def test_no_findings_still_have_columns_and_a_display(sales, trends):
    empty = streamminer.mine_trends(sales, min_utility=1e9)
    assert (len(empty), list(empty)) == (0, [])
    assert empty.to_polars().schema == trends.to_polars().schema
    assert list(empty.to_pandas()) == list(trends.to_pandas())
    assert "0 trends" in repr(empty)
    assert "0 trends" in empty._repr_html_()


def test_files_read_back(trends, tmp_path):
    for name in ("f.jsonl", "f.csv", "f.parquet", "f.txt"):
        trends.write(tmp_path / name)
    assert [*map(json.loads, (tmp_path / "f.jsonl").read_text().splitlines())] == list(trends)
    assert pd.read_csv(tmp_path / "f.csv")["utility"].tolist() == [row["utility"] for row in trends]
    assert pl.read_parquet(tmp_path / "f.parquet").equals(trends.to_polars())
    day = datetime.fromisoformat(trends[0]["start"]).day - 2
    first, second = (tmp_path / "f.txt").read_text().splitlines()[:2]
    assert first == "@STREAM=Harbour"
    assert f"[{day}," in second


def test_names_are_escaped_in_html_and_csv_has_a_bom(sales, tmp_path):
    renamed = sales.with_columns(name="<img src=x> thé " + pl.col("name"))
    itemsets = streamminer.mine_onshelf(renamed, top=3)
    assert "&lt;img src=x&gt; thé" in itemsets._repr_html_()
    assert "<img" not in itemsets._repr_html_()
    itemsets.write(tmp_path / "f.csv")
    assert (tmp_path / "f.csv").read_bytes().startswith(b"\xef\xbb\xbfstream,")


def test_results_are_not_written_over_their_input(sales, tmp_path):
    sales.write_csv(path := tmp_path / "sales.csv")
    with pytest.raises(streamminer.SettingsError, match="is an input"):
        streamminer.mine_onshelf(path).write(path)


def test_rejected_rows_give_a_warning(sales):
    corrupted = sales.with_columns(sales["price"].cast(pl.String).scatter(5, "free"))
    with pytest.warns(UserWarning, match="1 row could not be used"):
        assert streamminer.mine_onshelf(corrupted).account.rejected == 1


def test_alerts_say_when_they_ended(tmp_path):
    alerts = streamminer.mine_alerts(simulate(days=56).frame(), onshelf={"enabled": False})
    sold_out = next(alert for alert in alerts if alert["names"] == ["Avocados"])
    assert (sold_out["kind"], sold_out["outcome"]) == ("falling", "recovered")
    assert "2025-04-02" < sold_out["raised"] < "2025-04-12" < sold_out["resolved"]
    assert alerts.to_pandas()["text"].tolist() == [alert["text"] for alert in alerts]
    for name in ("a.csv", "a.html"):
        alerts.write(tmp_path / name)
        assert "Avocados" in (tmp_path / name).read_text()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ({"windw": 3}, "Did you mean window"),
        ({"window": 1}, "at least 2"),
        ({"fields": {"itm": "x"}}, "fields.item"),
        ({"fields": {"item": "sku"}}, "sku"),
        ({"top": 0}, "at least 1"),
        ({"sales": [{"id": 1}]}, "StreamMiner"),
    ],
)
def test_an_invalid_argument_is_explained(sales, argument, message):
    with pytest.raises(streamminer.StreamminerError, match=message):
        streamminer.mine_trends(**{"sales": sales} | argument)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"top": value} for value in ("3", 2.5, True, 0)),
        {"paper": "no"},
        {"flush": "no"},
        {"workers": 4},
        {"config": {"name": "x"}},
        {"catalogue": pl.DataFrame({"item": ["a"]})},
        {"catalogue": {"file": pd.DataFrame({"item": ["a"]})}},
    ],
)
def test_a_keyword_of_the_wrong_type_is_named(sales, arguments):
    with pytest.raises(streamminer.SettingsError, match=next(iter(arguments))):
        streamminer.mine_trends(sales, **arguments)


def test_the_catalogue_may_be_a_path(sales, tmp_path):
    sales.select("item", "cost").unique("item").write_csv(path := tmp_path / "costs.csv")
    for argument in (path, str(path)):
        itemsets = streamminer.mine_onshelf(sales.drop("cost"), top=1, catalogue=argument)
        assert itemsets.measure == "profit"


@pytest.mark.parametrize("mine", [streamminer.mine_trends, streamminer.mine_alerts])
def test_the_caption_names_the_day_that_is_left_out(sales, mine):
    last = f"last day ({sales['time'].max():%F} in "
    assert last in repr(mine(sales, zone="Asia/Tokyo"))
    assert "add flush=True." in mine(sales)._repr_html_()
    assert "left out" not in repr(mine(sales, flush=True))


def test_diagnostics_name_keywords_instead_of_flags(sales, tmp_path):
    assert "write min_share=0.43" in repr(streamminer.mine_onshelf(sales, min_share=43))
    assert "Try window=11." in repr(streamminer.mine_trends(sales, window=30))
    (path := tmp_path / "in.txt").write_text("1:1:1:1\n1:1:1:2\n")
    with pytest.raises(streamminer.SettingsError, match=r"as in bin=1000\."):
        streamminer.mine_trends(path)


@pytest.mark.parametrize("kind", ["trends", "onshelf"])
def test_the_frame_the_iterator_and_a_long_table_equal_the_indexed_rows(kind, sales, monkeypatch):
    names = pl.col("name").str.replace("^C", "牛乳 \x1b[2J\u202e").replace({"Granola": ""})
    options = OPTIONS if kind == "trends" else {"min_share": 0.02}
    results = getattr(streamminer, f"mine_{kind}")(sales.with_columns(names), **options)
    rows = results[:]
    assert list(results) == rows
    times = pl.col("start", "end").dt.to_string("%FT%T")
    assert results.to_polars().with_columns(times).to_dicts() == rows
    expected = b"".join(results.encode_rows("table")).decode()
    assert r"牛乳 \x1b[2J\u202e" in expected
    monkeypatch.setattr("streamminer.api.results._MEASURED_ROW_COUNT", 1)
    lines = b"".join(results.encode_rows("table")).decode().split("\n")
    assert [*map(str.split, lines)] == [*map(str.split, expected.split("\n"))]
