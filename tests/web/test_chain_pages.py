"""What needs action, silent stores, silences and rollups, in a browser, on a simulated chain."""

import re
import socket
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.alerts.simulation import START
from tests.support.daemon import wait_until
from tests.web import chain
from tests.web.harness import DEVICE_OPTIONS, assert_page_is_clean, start_dashboard


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    directory = tmp_path_factory.mktemp("chain")
    (directory / "stores.csv").write_text(chain.STORES_CSV)
    (directory / "promotions.csv").write_text(chain.PROMOTIONS_CSV)
    with socket.socket() as refusing_socket:
        refusing_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing_socket.getsockname()[1]}"
        with start_dashboard(
            directory,
            backlog=chain.encode_messages(),
            stores__file=str(directory / "stores.csv"),
            calendar__file=str(directory / "promotions.csv"),
            rollups=[{"name": "chain"}, {"name": "region", "group_by": "region"}],
            subscribers=[
                {"url": f"{url}/first", "types": ["alert.raised"]},
                {"url": f"{url}/second", "streams": ["Nowhere"]},
            ],
            time__idle="1s",
            findings__filter="none",
            limits__findings=8,
        ) as harness:

            def is_settled():
                rows = harness.get_json("streams")["rows"]
                closed_times = [row["closed"] for row in rows if row["silent_since"] is None]
                return closed_times == [(START + timedelta(chain.DAY_COUNT)).isoformat()] * 6

            wait_until(is_settled, lambda: harness.get_json("streams"))
            yield harness


@pytest.fixture
def visit(dashboard, shared_page):
    def visit_fragment(fragment, title):
        shared_page.goto(dashboard.url + fragment)
        expect(shared_page.locator("h1")).to_have_text(title)
        return shared_page

    return visit_fragment


def find_card(page, group, item):
    return page.locator(f".{group} .alert").filter(has=page.get_by_role("heading", name=item))


def read_amount(locator):
    return float(locator.inner_text().replace(",", "").replace("−", "-"))


def get_onset(dashboard, stream, item):
    itemset = dashboard.get_json("itemset", stream=stream, item=item)
    [alert] = itemset["alerts"] + itemset["continuing"]
    return (datetime.fromisoformat(alert["evidence"]["since"]) - START).days


def format_day(day):
    return f"{START + timedelta(day):%-d %b}"


def test_it_opens_on_the_chain_with_stockouts_first_and_good_news_apart(visit):
    page = visit("#/", "Chain")
    expect(page.locator(".alert-section:visible h2")).to_contain_text(
        ["May be sold out", "Needs attention", "Good news", "Explained"]
    )
    expect(page.locator(".stockouts .products")).to_have_text(["baguette"])
    expect(page.locator(".losses .alert.rising")).to_have_count(0)
    # The stores' and the regions' alerts on the same rise are folded into the chain's.
    expect(find_card(page, "gains", "berries")).to_have_count(1)
    expect(find_card(page, "gains", "berries")).to_contain_text("3 stores")


def test_a_stockout_shows_its_loss_up_to_the_latest_check(visit):
    card = find_card(visit("#/?stream=1", "Harbour"), "stockouts", "baguette")
    expect(card).to_contain_text(re.compile(f"to \\w+ {format_day(chain.DAY_COUNT)}, 13:"))
    earlier, since = (
        chain.select_lines("1", *days)["basket"].n_unique()
        for days in ((0, chain.STOCKOUT_DAY), (chain.STOCKOUT_DAY, chain.DAY_COUNT + 1))
    )
    expected = chain.sum_profit("1", "baguette", 0, chain.STOCKOUT_DAY) / earlier * since
    assert read_amount(card.locator(".net-utility strong")) == pytest.approx(expected, rel=0.15)


def test_losses_have_the_sums_of_the_raw_sales_and_are_ordered_by_them(dashboard, visit):
    page = visit("#/?all=yes", "All stores")
    page.get_by_role("searchbox").fill(" ")  # A search also shows the alerts of wider rollups.
    for stream, name, item in [("1", "Harbour", "coffee"), ("2", "Hillside", "tea")]:
        card = find_card(page, "losses", item).filter(has_text=name)
        expected = chain.compute_net_profit(stream, item, get_onset(dashboard, stream, item))
        amount = read_amount(card.locator(".net-utility strong"))
        assert amount == pytest.approx(-expected, abs=0.51)
        recent_mean = chain.sum_profit(stream, item, chain.DAY_COUNT - 3) / 3
        expect(card).to_contain_text(f"{recent_mean:.2f} a day in the last 3 days")
    amounts = [*map(read_amount, page.locator(".losses .net-utility strong").all())]
    assert amounts == sorted(amounts, reverse=True)


def test_a_loss_stays_in_view_after_its_alert_has_resolved(dashboard, visit):
    assert ["coffee"] not in [
        row["items"] for row in dashboard.get_json("alerts", stream=1)["rows"]
    ]
    card = find_card(visit("#/?stream=1", "Harbour"), "losses", "coffee")
    expect(card).to_contain_text("Still low")


def test_a_card_neither_repeats_its_title_nor_cuts_its_text(visit):
    card = find_card(visit("#/?stream=3", "Old Town"), "losses", "rice")
    expect(card).to_contain_text("Promotion with no effect")
    text = card.locator(".alert-text")
    expect(text).to_have_text(re.compile(r"^Sold no better .* than usual\.$"))
    assert text.evaluate("element => element.scrollHeight <= element.clientHeight")


def test_explained_alerts_are_collapsed(visit):
    page = visit("#/?stream=3", "Old Town")
    expect(page.locator(".alert", has_text="melon")).to_have_count(0)
    page.get_by_role("button", name="Explained").click()
    expect(find_card(page, "explained", "melon")).to_contain_text("Melon week")


def test_a_chart_shades_the_days_without_sales(visit):
    page = visit("#/itemset?stream=1&item=baguette", "baguette")
    days = f"{format_day(chain.STOCKOUT_DAY)} – {format_day(chain.DAY_COUNT - 1)}"
    expect(page.get_by_role("img", name=f"Sold out?: {days}")).to_be_visible()


def test_a_table_says_that_a_limit_raised_its_threshold(dashboard, visit):
    table = dashboard.get_json("findings/onshelf", stream="1")
    assert (table["partial"], table["truncated"], table["raised"]) == (True, False, 1)
    expect(visit("#/?stream=1", "Harbour").locator(".findings.onshelf")).to_contain_text(
        "the threshold was raised"
    )


def test_an_alert_is_silenced_until_its_silence_is_ended(dashboard, visit):
    page = visit("#/?stream=1", "Harbour")
    find_card(page, "stockouts", "baguette").get_by_role("button", name="Silence").click()
    page.get_by_label("Duration").select_option("3 days")
    page.get_by_label("Comment").fill("Oven <b>repair</b>")
    page.keyboard.press("Enter")
    expect(page.locator(".stockouts")).to_be_hidden()
    [silence] = dashboard.get_json("silences")["rows"]
    matchers = silence["items"], silence["streams"], silence["causes"]
    assert matchers == (["baguette"], ["1"], ["sold_out"])
    created, expires = (datetime.fromisoformat(silence[k]) for k in ("created_at", "expires_at"))
    assert expires - created == timedelta(3)
    expect(visit("#/feed", "Feed").get_by_role("table", name="Silences")).to_contain_text("<b>")
    visit("#/?stream=1", "Harbour").get_by_role("button", name="Silenced").click()
    page.get_by_role("button", name="End silence").click()
    page.get_by_role("button", name="End it").click()
    expect(find_card(page, "stockouts", "baguette")).to_be_visible()


def test_a_silent_store_is_shown_with_its_last_sale_and_no_all_clear(dashboard, visit):
    last_sale = chain.select_lines("4", 0, chain.DAY_COUNT)["time"].max()
    since = f"sale since {last_sale:%a %-d %b %Y, %H:%M}"
    notice = visit("#/", "Chain").locator(".notice.warning")
    expect(notice).to_have_text(f"1 of 4 stores is silentAirport: no {since}")
    page = visit("#/?stream=4", "Airport")
    expect(page.locator(".notice.warning")).to_contain_text(since)
    expect(page.locator(".no-alerts")).to_contain_text("not an all-clear")
    visit("#/stores", "Stores").get_by_role("link", name="Silent: 1").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile(f"Airport SilentNo {since}")])
    next_close = START + timedelta(chain.DAY_COUNT + 1, minutes=15)
    assert dashboard.get_json("overview")["next_close"] == next_close.isoformat()
    tile = visit("#/feed", "Feed").locator(".tile", has_text="Next day closes")
    expect(tile).to_contain_text(f"once they pass {next_close:%-d %b %Y, %H:%M}")


def test_it_drills_down_from_the_chain_to_a_region_and_a_store(visit):
    page = visit("#/", "Chain")
    page.get_by_role("table", name="Regions").get_by_role("link", name="North").click()
    expect(page.locator("h1")).to_have_text("region/North")
    stores = page.get_by_role("table", name="Stores")
    expect(stores.get_by_role("link")).to_have_count(2)
    stores.get_by_role("link", name="Hillside").click()
    expect(page.locator(".breadcrumbs a")).to_have_text(["chain", "region/North"])


def test_an_itemsets_change_is_shown_store_by_store(dashboard, visit):
    onset = get_onset(dashboard, "chain", "berries")
    table = visit("#/itemset?stream=chain&item=berries", "berries").locator(".store-comparison")
    for stream, name in [("1", "Harbour"), ("2", "Hillside"), ("3", "Old Town")]:
        profit, expected, change, baskets = map(
            read_amount, table.locator("tr", has_text=name).locator(".number").all()
        )
        lines = chain.select_lines(stream, onset, chain.DAY_COUNT)
        assert profit == pytest.approx(chain.sum_profit(stream, "berries", onset), abs=0.51)
        assert baskets == len(lines.filter(item="berries"))
        rate = chain.sum_profit(stream, "berries", onset - 14, onset) / (
            chain.select_lines(stream, onset - 14, onset)["basket"].n_unique()
        )
        assert expected == pytest.approx(rate * lines["basket"].n_unique(), abs=0.51)
        assert change == pytest.approx(profit - expected, abs=1.01)


def test_subscribers_are_told_apart_and_none_is_fine_before_a_delivery(visit):
    rows = visit("#/feed", "Feed").get_by_role("table", name="Subscribers").locator("tbody tr")
    expect(rows).to_have_text(
        [
            re.compile(r"No\. 1 in the settings · alert\.raisedFailing since \d+ \w+, \d\d:\d\d"),
            re.compile(r"No\. 2 in the settings · NowhereNot tried yet"),
        ]
    )


def test_the_pages_of_a_chain_fit_a_phone(visit, shared_page):
    shared_page.set_viewport_size(DEVICE_OPTIONS["phone"]["viewport"])
    for fragment, title in [
        ("#/?explained.open=yes", "Chain"),
        ("#/itemset?stream=chain&item=berries", "berries"),
        ("#/itemset?stream=1&item=baguette", "baguette"),
        ("#/itemset?stream=3&item=rice", "rice"),
        ("#/stores", "Stores"),
        ("#/feed", "Feed"),
    ]:
        assert_page_is_clean(visit(fragment, title))
