"""`mine -o report.html`, opened from a file with no network."""

import csv
import io
import json
from datetime import datetime, timedelta

import polars as pl
import pytest
from playwright.sync_api import expect

import streamminer
from streamminer.web import report
from tests.alerts.simulation import FIELDS, SimulatedStore, make_step
from tests.web import grocery
from tests.web.harness import DEVICE_OPTIONS, assert_page_is_clean
from tests.web.test_pages import join_names

RECORD_CANVAS_TEXT_SCRIPT = """() => {
    window.drawnTexts = new Set();
    CanvasRenderingContext2D.prototype.fillText = (text) => drawnTexts.add(text);
}"""


@pytest.fixture(scope="module")
def sales_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("sales") / "<b>sales.jsonl"
    path.write_text("\n".join(map(json.dumps, grocery.get_baskets())))
    return path


def write_results(results, directory):
    """Write `results` as a report and as JSON Lines. Return the report's URL and the rows."""
    results.write(directory / "report.html")
    results.write(directory / "rows.jsonl")
    rows = [*map(json.loads, (directory / "rows.jsonl").read_bytes().splitlines())]
    return (directory / "report.html").as_uri(), rows


def test_a_report_has_the_tables_the_charts_and_the_export(
    run_cli, sales_path, tmp_path, open_page
):
    run_cli("mine", "onshelf", sales_path, "-o", tmp_path / "shelf.html")
    _, rows = write_results(streamminer.mine_onshelf(sales_path), tmp_path)
    report_url = (tmp_path / "shelf.html").as_uri()
    page = open_page(report_url, offline=True)
    expect(page.locator(".findings .total")).to_have_text(f"{len(rows):,}")
    expect(page.locator(".findings .sparkline")).to_have_count(15)

    page.get_by_role("combobox", name="Store").fill("harbour")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Harbour")
    page.get_by_role("searchbox").fill("creme")
    rows = [
        row for row in rows if row["stream"] == "Harbour" and grocery.FORMULA_NAME in row["names"]
    ]
    rows.sort(key=lambda row: -row["share"])
    expect(page.locator(".findings .products")).to_have_text(join_names(rows[:15]))
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    csv_rows = [*csv.DictReader(io.StringIO(download.value.path().read_text(encoding="utf-8-sig")))]
    assert [float(row["share"]) for row in csv_rows] == [row["share"] for row in rows]
    assert "repeat" not in csv_rows[0]
    assert all("'" + grocery.FORMULA_NAME in row["names"] for row in csv_rows)

    page.locator(".findings .products").first.click()
    expect(page.locator("h1")).to_have_text(join_names(rows)[0])
    expect(page.locator("canvas")).to_have_count(2)
    expect(page.locator(".tile", has_text="Baskets")).to_contain_text(str(rows[0]["baskets"]))
    assert [url for url in page.requested_urls if not url.startswith(("blob:", "data:"))] == [
        report_url
    ]


def test_a_large_result_is_truncated_with_a_footnote(sales_path, tmp_path, open_page, monkeypatch):
    monkeypatch.setattr(report, "MAX_REPORT_ROWS", 5)
    monkeypatch.setattr(report, "MAX_CHARTED_ITEMSETS", 1)
    report_url, rows = write_results(streamminer.mine_trends(sales_path, filter="none"), tmp_path)
    page = open_page(report_url, **DEVICE_OPTIONS["phone"])
    rows.sort(key=lambda row: row["slope"])
    card = page.locator(".findings.falling")
    card.get_by_role("button", name="similar").click()
    expect(card.locator("td.primary")).to_have_text([f"−{-row['slope']:.2f}" for row in rows[:5]])
    expect(card).to_contain_text("strongest only")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    card.locator(".products").last.click()
    expect(page.get_by_role("table", name="Findings")).to_contain_text("Falling")


def test_an_alert_report_is_readable_without_javascript(sales_path, tmp_path, open_page, browser):
    report_url, alerts = write_results(streamminer.mine_alerts(sales_path), tmp_path)
    page = open_page(report_url)
    expect(page.locator(".unexplained .total")).to_have_text(
        str(sum(not alert["evidence"].get("explained_by") for alert in alerts))
    )
    page.locator(".alert .products").first.click()
    expect(page.locator("canvas")).to_have_count(2)
    with browser.new_page(java_script_enabled=False) as preview:
        preview.goto(report_url)
        list_texts = preview.locator("li").all_inner_texts()
    assert any(grocery.SCRIPT_NAME in text for text in list_texts)
    assert set(list_texts) <= {alert["text"] for alert in alerts}


def test_integer_times_and_an_empty_result(tmp_path, open_page):
    sales = tmp_path / "sales.txt"
    sales.write_text(
        "".join(f"1 2:{3 * index}:{index} {2 * index}:{index}\n" for index in range(1, 13))
    )
    results = streamminer.mine_trends(sales, bin=3, window=2, min_utility=1, min_slope=1)
    page = open_page(write_results(results, tmp_path)[0])
    expect(page.locator(".findings.falling")).to_contain_text("Nothing was falling")
    page.get_by_role("link", name="1 + 2").click()
    expect(page.locator(".chart-readout").first).to_have_text("99.00 in 3 baskets · 10 – 12")


@pytest.mark.parametrize("day_count", [1, 9])
def test_a_report_of_too_few_days_gives_the_terminals_reason(day_count, tmp_path, open_page):
    results = streamminer.mine_alerts(SimulatedStore(days=day_count).to_frame(), fields=FIELDS)
    page = open_page(write_results(results, tmp_path)[0])
    reason = results.remarks(flags=True)[-1]
    assert "a window" in reason
    expect(page.locator(".no-alerts")).to_have_text(f"No alert was raised{reason}".replace("`", ""))


@pytest.fixture(scope="module")
def year_report(tmp_path_factory):
    """The URL, the sales and the alert of a year in which berries rise for a week of January."""
    store = SimulatedStore(days=340, baskets=100, items=4)
    store.add_sales("berries", make_step(310, 0.1, 0.6, until=315))
    store.add_sales("cream", 0.02).add_sales("cream", 0.45, within=store.baskets_by_item["berries"])
    frame = store.to_frame().with_columns(pl.col("time") - timedelta(weeks=104))
    results = streamminer.mine_alerts(frame, fields=FIELDS, flush=True)
    report_url, alerts = write_results(results, tmp_path_factory.mktemp("year"))
    [alert] = [alert for alert in alerts if alert["items"] == ["berries"]]
    return report_url, frame, alert


def test_a_years_report_dates_its_totals_and_opens_on_the_alert(year_report, open_page):
    report_url, frame, alert = year_report
    page = open_page(report_url, **DEVICE_OPTIONS["phone"])
    last_day = datetime.fromisoformat(alert["resolved"]) - timedelta(1)
    card = page.locator(".alert", has=page.get_by_role("heading", name="berries", exact=True))
    expect(card).to_contain_text(f"Ended {last_day:%-d %b %Y}: dropped back")
    page.evaluate(RECORD_CANVAS_TEXT_SCRIPT)
    card.locator(".products").click()
    whole_range = f"{frame['time'].min():%-d %b %Y} – {frame['time'].max():%-d %b %Y}"
    profit = frame.filter(item="berries")["profit"].sum()
    expect(page.locator(".tile").first).to_have_text(f"Profit{profit:,.0f}{whole_range}")

    chart, onset = page.locator(".chart-container").first, alert["evidence"]["since"]
    first_day = datetime.fromisoformat(onset) - timedelta(28)
    alert_range = f"{first_day:%-d %b %Y} – {last_day + timedelta(14):%-d %b %Y}"
    expect(chart.locator(".zoom-range")).to_have_text(alert_range)
    page.wait_for_function("() => drawnTexts.has('2024') && drawnTexts.has('2025')")
    chart.get_by_role("button", name="Zoom in").click()
    expect(chart.locator(".zoom-range")).not_to_have_text(alert_range)
    chart.get_by_role("button", name="Show all").click()
    expect(chart.locator(".zoom-range")).to_have_text(whole_range)
    assert_page_is_clean(page)


def test_a_companion_has_its_chart_and_the_alert_that_names_it(year_report, open_page):
    report_url, frame, alert = year_report
    page = open_page(f"{report_url}#/itemset?stream=all&item=berries&alert={alert['key']}")
    page.get_by_role("link", name="cream", exact=True).click()
    expect(page.locator(".alert").first).to_contain_text("Named in the alert on berries")
    profit = frame.filter(item="cream")["profit"].sum()
    expect(page.locator(".tile-value").first).to_have_text(f"{profit:,.0f}")
    expect(page.locator("canvas")).to_have_count(2)
