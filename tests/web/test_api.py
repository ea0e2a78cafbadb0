"""The JSON API, compared with the delivered events and with independent sums."""

import csv
import io
from collections import Counter

import pytest

from streamminer.web import summary_cache
from streamminer.web.alert_groups import deduplicate_alerts
from streamminer.web.pagination import IndexedRow
from tests.support.daemon import wait_until
from tests.web import grocery
from tests.web.conftest import INVALID_MESSAGE_COUNT
from tests.web.harness import start_dashboard


def collect_open_data(events, open_kind, close_kind, get_key):
    data_by_key = {}
    for event in events:
        if event.kind == open_kind:
            data_by_key[get_key(event.data)] = event.data
        elif event.kind == close_kind:
            del data_by_key[get_key(event.data)]
    return data_by_key


def get_finding_key(row):
    return row["stream"], tuple(row["items"]), row.get("direction")


def fetch_all_rows(dashboard, path, **query):
    rows = []
    while page := dashboard.get_json(path, offset=len(rows), limit=37, **query)["rows"]:
        rows += page
    return rows


def test_the_tables_page_through_exactly_the_open_findings(dashboard):
    events = dashboard.read_events()
    trends = collect_open_data(events, "trend.started", "trend.ended", get_finding_key)
    onshelf = collect_open_data(events, "onshelf.entered", "onshelf.left", get_finding_key)
    for table in ("rising", "falling", "onshelf"):
        expected = sorted(
            onshelf if table == "onshelf" else (key for key in trends if key[2] == table)
        )
        assert expected
        assert (
            sorted(map(get_finding_key, fetch_all_rows(dashboard, f"findings/{table}"))) == expected
        )
        stream_result = fetch_all_rows(
            dashboard, f"findings/{table}", stream=grocery.MARKUP_STORE_NAME
        )
        assert sorted(map(get_finding_key, stream_result)) == [
            key for key in expected if key[0] == grocery.MARKUP_STORE_NAME
        ]


def test_the_alerts_are_those_raised_and_not_resolved(dashboard):
    expected = collect_open_data(
        dashboard.read_events(), "alert.raised", "alert.resolved", lambda data: data["key"]
    )
    assert {"rising", "falling"} <= {alert["kind"] for alert in expected.values()}
    added_keys = {"silenced_by", "progress", "continuing", "group", "stream_name", "units"}
    assert {
        row["key"]: {name: value for name, value in row.items() if name not in added_keys}
        for row in fetch_all_rows(dashboard, "alerts")
    } == expected


def test_repeats_can_be_hidden(dashboard):
    rows, seen_items, expected = fetch_all_rows(dashboard, "findings/onshelf"), set(), []
    for row in rows:
        products = {(row["stream"], item, len(row["items"]) > 1) for item in row["items"]}
        if not products & seen_items:
            seen_items |= products
            expected.append(row)
    assert fetch_all_rows(dashboard, "findings/onshelf", repeats=False) == expected
    assert (
        dashboard.get_json("findings/onshelf", repeats=False)["hidden"]
        == len(rows) - len(expected)
        > 0
    )


def test_an_alert_in_several_stores_can_be_deduplicated(dashboard):
    stores = Counter((row["kind"], *row["items"]) for row in fetch_all_rows(dashboard, "alerts"))
    assert max(stores.values()) > 1
    deduplicated = fetch_all_rows(dashboard, "alerts", repeats=False)
    assert [((row["kind"], *row["items"]), row["elsewhere"] + 1) for row in deduplicated] == [
        *stores.items()
    ]


def test_two_alerts_of_one_store_are_not_merged():
    alerts = [
        IndexedRow(
            {"stream": stream, "key": key, "kind": "falling", "items": ["A"], "evidence": {}}, ""
        )
        for key, stream in enumerate("aab")
    ]
    assert [
        (entry.row["stream"], entry.row["elsewhere"]) for entry in deduplicate_alerts(alerts)
    ] == [
        ("a", 1),
        ("a", 0),
    ]


@pytest.mark.parametrize("sort", ["slope", "utility", "baskets"])
def test_rows_are_sorted_in_both_orders(dashboard, sort):
    def fetch_column(**query):
        rows = fetch_all_rows(dashboard, "findings/falling", sort=sort, **query)
        return [abs(row[sort]) for row in rows]

    assert fetch_column() == sorted(fetch_column(), reverse=True)
    assert fetch_column(order="asc") == sorted(fetch_column())


def test_a_search_needs_every_word_and_no_accent_or_case(dashboard):
    rows = fetch_all_rows(dashboard, "findings/onshelf")
    expected = [
        row for row in rows if {grocery.SCRIPT_NAME, grocery.FORMULA_NAME} <= set(row["names"])
    ]
    assert 0 < len(expected) < len(rows)
    assert fetch_all_rows(dashboard, "findings/onshelf", q="CREME + <script>") == expected
    names = [
        row["name"]
        for row in dashboard.get_json("items", stream="Harbour", q="creme hyper")["rows"]
    ]
    assert names == [grocery.FORMULA_NAME]


def test_csv_has_the_whole_table_and_no_formula(dashboard):
    response = dashboard.http.get("/api/findings/onshelf.csv", params={"sort": "baskets"})
    rows = list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))
    expected = fetch_all_rows(dashboard, "findings/onshelf", sort="baskets")
    assert [float(row["utility"]) for row in rows] == [row["utility"] for row in expected]
    assert any("'" + grocery.FORMULA_NAME in row["names"] for row in rows)
    assert not [cell for row in rows for cell in row.values() if cell.startswith("=")]


@pytest.mark.parametrize("stream", ["Harbour", grocery.MARKUP_STORE_NAME])
def test_any_combination_is_measured_exactly(dashboard, stream):
    basket = next(
        basket
        for basket in grocery.get_baskets()
        if basket["stream"] == stream and len(basket["lines"]) > 2
    )
    all_profits = grocery.compute_profits_by_day(stream, [])
    for items in (grocery.RISING_ITEMS, sorted(line["item"] for line in basket["lines"])):
        history = dashboard.get_json("itemset", stream=stream, item=items[::-1])["history"]
        itemset_profits, bins = grocery.compute_profits_by_day(stream, items), history["bins"]
        days = [start[:10] for start in bins["start"]]
        assert days == sorted(all_profits)[:-1]
        assert bins["baskets"] == [len(itemset_profits[day]) for day in days]
        assert bins["utility"] == [float(sum(map(sum, itemset_profits[day]))) for day in days]
        assert bins["total"] == [float(sum(map(sum, all_profits[day]))) for day in days]
        parts = zip(*(profits for day in days for profits in itemset_profits[day]), strict=True)
        assert [part["utility"] for part in history["parts"]] == [
            float(sum(item_profits)) for item_profits in parts
        ]
        slope = (
            sum((index - 3) * utility for index, utility in enumerate(bins["utility"][-7:])) / 28
        )
        assert history["window"]["slope"] == pytest.approx(slope, abs=1e-6)


def test_an_item_that_was_never_sold_gives_zeros(dashboard):
    response = dashboard.get_json(
        "itemset", stream="Harbour", item=[grocery.RISING_ITEMS[0], "no such item"]
    )
    assert not any(response["history"]["bins"]["baskets"])
    assert response["why"]


def test_dead_letters_are_paged_and_omit_their_messages(dashboard):
    first = dashboard.get_json("dead-letters", limit=10)
    second = dashboard.get_json("dead-letters", limit=10, before=first["before"])
    offsets = [row["offset"] for row in first["rows"] + second["rows"]]
    assert offsets == list(range(offsets[0], offsets[0] - INVALID_MESSAGE_COUNT, -1))
    assert (first["total"], second["before"]) == (INVALID_MESSAGE_COUNT, None)
    assert "card" not in str(first)


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("alerts?limit=201", 400, "limit"),
        ("alerts?limit=0", 400, "limit"),
        ("alerts?offset=-1", 400, "offset"),
        ("alerts?offset=" + "9" * 30, 400, "offset"),
        ("alerts?strem=Harbour", 400, "strem"),
        ("alerts?q=" + "a" * 201, 400, "q"),
        ("alerts?stream=%00", 400, "stream"),
        ("findings/rising?sort=share", 400, "use one of slope"),
        ("findings/rising?stream=Nowhere", 404, "Nowhere"),
        ("findings/sideways", 404, "Not Found"),
        ("itemset?stream=Harbour", 400, "item"),
        ("itemset?stream=Harbour" + "&item=a" * 101, 400, "item"),
        ("itemset?item=a", 400, "stream is required"),
        ("items?stream=Nowhere", 404, "Nowhere"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_invalid_request_names_its_cause(dashboard, path, status, cause):
    response = dashboard.http.get(f"/api/{path}")
    assert response.status_code == status
    assert cause in response.json()["error"]


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_the_api_is_read_only(dashboard, method):
    assert dashboard.http.request(method, "/api/dead-letters").status_code == 405


def test_a_truncated_table_has_each_streams_top_rows_and_is_partial(tmp_path, monkeypatch):
    monkeypatch.setattr(summary_cache, "MAX_TABLE_ROWS", 6)
    with start_dashboard(tmp_path) as dashboard:
        dashboard.send_messages(
            grocery.encode_messages(
                basket for basket in grocery.get_baskets() if basket["time"] < "2025-03-11"
            )
        )
        dashboard.wait_until_closed("2025-03-10T00:00:00", 3)
        wait_until(lambda: dashboard.get_json("findings/onshelf")["total"] == 6)
        all_streams = dashboard.get_json("findings/onshelf")
        for stream in grocery.STORE_NAMES:
            stream_result = dashboard.get_json("findings/onshelf", stream=stream)
            assert [row for row in all_streams["rows"] if row["stream"] == stream] == stream_result[
                "rows"
            ][:2]
            assert (all_streams["partial"], stream_result["partial"]) == (True, False)


def test_a_stream_is_found_under_any_spelling(dashboard):
    assert dashboard.get_json("overview", stream="\uff28arbour")["stream"] == "Harbour"
