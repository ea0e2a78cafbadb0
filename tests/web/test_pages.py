"""Every page, in a real browser, against a running service."""

import csv
import io
import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from streamminer.state.records import PartitionStatus
from tests.web import grocery
from tests.web.conftest import INVALID_MESSAGE_COUNT
from tests.web.harness import DEVICE_OPTIONS, assert_page_is_clean, start_dashboard

ITEMSET_QUERY = urlencode({"stream": "Harbour", "item": grocery.RISING_ITEMS}, doseq=True)


def join_names(rows):
    return [" + ".join(row["names"]) for row in rows]


@pytest.mark.parametrize("device", DEVICE_OPTIONS)
def test_every_page_fits_and_shows_names_as_text(dashboard, open_page, device):
    page = open_page(dashboard.url, **DEVICE_OPTIONS[device])
    for fragment, title, text in [
        ("#/", "All stores", grocery.SCRIPT_NAME),
        (
            "#/?" + urlencode({"stream": grocery.MARKUP_STORE_NAME}),
            grocery.MARKUP_STORE_NAME,
            "On the shelf",
        ),
        (f"#/itemset?{ITEMSET_QUERY}", grocery.SCRIPT_NAME, "Each product's part"),
        ("#/stores", "Stores", grocery.MARKUP_STORE_NAME),
        ("#/lookup", "Look up", "Choose a store first"),
        (f"#/lookup?{ITEMSET_QUERY}", "Look up", grocery.FORMULA_NAME),
        ("#/feed", "Feed", grocery.MARKUP_STORE_NAME),
    ]:
        page.goto(dashboard.url + fragment)
        expect(page.locator("main")).to_contain_text(text)
        expect(page.locator("h1")).to_contain_text(title)
        assert_page_is_clean(page)
    assert all(url.startswith(dashboard.url) for url in page.requested_urls)


def test_a_table_is_sorted_paged_searched_and_exported(dashboard, open_page):
    page = open_page(dashboard.url + "#/?stream=Harbour")
    card = page.locator(".findings.onshelf")

    def expect_rows(**query):
        rows = dashboard.get_json("findings/onshelf", stream="Harbour", limit=8, **query)["rows"]
        assert rows
        expect(card.locator(".products")).to_have_text(join_names(rows))
        return rows

    rows_without_repeats = expect_rows(repeats=False)
    card.get_by_role("button", name="similar").click()
    assert expect_rows() != rows_without_repeats
    card.get_by_role("button", name="Baskets").click()
    expect_rows(sort="baskets")
    page.keyboard.press("Enter")
    expect_rows(sort="baskets", order="asc")
    card.get_by_role("button", name="Next page").click()
    expect_rows(sort="baskets", order="asc", offset=8)
    page.reload()
    expect_rows(sort="baskets", order="asc", offset=8)
    page.keyboard.press("/")
    page.keyboard.type("creme")
    rows = expect_rows(sort="baskets", order="asc", q="creme")
    with page.expect_download() as download:
        card.get_by_role("button", name="CSV").click()
    csv_rows = csv.DictReader(io.StringIO(download.value.path().read_text(encoding="utf-8-sig")))
    assert [int(row["baskets"]) for row in csv_rows][:8] == [row["baskets"] for row in rows]


def test_an_alert_leads_to_its_itemset_and_the_keys_read_its_chart(dashboard, open_page):
    alert = dashboard.get_json("alerts", group="gains", sort="net", limit=1)["rows"][0]
    itemset = dashboard.get_json("itemset", stream=alert["stream"], item=alert["items"])
    page = open_page(dashboard.url)
    page.locator(f".alert .products[href*='{alert['key']}']").click()
    expect(page.locator("h1")).to_have_text(join_names([alert])[0])
    expect(page.locator(".alert").first).to_contain_text(alert["text"].rpartition(": ")[2])
    expect(page.locator("canvas")).to_have_count(2)
    page.locator(".chart").first.focus()
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    baskets = itemset["history"]["bins"]["baskets"][1]
    expect(page.locator(".chart-readout").first).to_contain_text(f"in {baskets} basket")
    expect(page.locator(".chart-readout").first).to_contain_text("Tue 4 Mar 2025")


def test_a_combination_is_looked_up_by_keyboard_alone(dashboard, open_page):
    page = open_page(dashboard.url + "#/lookup")
    page.get_by_role("combobox", name="Store").focus()
    page.keyboard.type("harb")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("Add a product to begin")
    for count, text in enumerate(["<script>", "creme hyperlink"], 1):
        page.keyboard.type(text)
        page.keyboard.press("Enter")
        expect(page.locator(".chip.selected")).to_have_count(count)
    itemset = dashboard.get_json("itemset", stream="Harbour", item=grocery.RISING_ITEMS)
    [expected] = itemset["trends"] or [itemset["history"]["window"]]
    expect(page.locator(".tile", has_text="Baskets").locator(".tile-value")).to_have_text(
        str(expected["baskets"])
    )
    page.get_by_role("link", name=f"Remove {grocery.SCRIPT_NAME}").press("Enter")
    expect(page.locator(".chip.selected")).to_have_text([grocery.FORMULA_NAME])


def test_an_itemset_with_no_alert_shows_the_reason(dashboard, open_page):
    items = dashboard.get_json("findings/onshelf", stream="Hillside", limit=1)["rows"][0]["items"]
    itemset = dashboard.get_json("itemset", stream="Hillside", item=items)
    assert not itemset["alerts"]
    query = urlencode({"stream": "Hillside", "item": items}, doseq=True)
    page = open_page(f"{dashboard.url}#/itemset?{query}")
    expect(page.locator(".notice p")).to_contain_text(itemset["why"][-40:])


def test_the_feed_page_shows_status_subscribers_and_dead_letters(dashboard, open_page):
    page = open_page(dashboard.url + "#/feed")
    expect(page.locator(".tile-value")).to_have_text(
        ["Reading", "0", "With more sales", str(INVALID_MESSAGE_COUNT)]
    )
    expect(page.get_by_role("table", name="Subscribers")).to_contain_text("events.jsonl")
    dead_letter_rows = page.get_by_role("table", name="Dead letters").locator("tbody tr")
    expect(dead_letter_rows).to_have_count(10)
    page.get_by_role("button", name="Next page").click()
    expect(dead_letter_rows).to_have_count(INVALID_MESSAGE_COUNT - 10)


def test_the_theme_is_toggled_and_persisted(dashboard, open_page):
    page = open_page(f"{dashboard.url}#/itemset?{ITEMSET_QUERY}", color_scheme="light")

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    expect(page.locator("canvas")).to_have_count(2)
    assert not is_dark()
    page.get_by_role("button", name="Switch between light and dark").click()
    assert is_dark()
    page.reload()
    assert is_dark()


def test_an_unknown_page_stream_or_item_and_a_truncated_link_say_so(dashboard, open_page):
    page = open_page(dashboard.url + "#/constructor")
    expect(page.locator("main")).to_contain_text("There is no such page")
    page.goto(dashboard.url + "#/?stream=Nowhere")
    expect(page.locator("main")).to_contain_text("no stream called 'Nowhere'")
    for fragment in ("#/itemset?stream=Harb", "#/itemset?stream=Harbour&ite", "#/itemset?"):
        page.goto(dashboard.url + "#/lookup")
        expect(page.locator("h1")).to_have_text("Look up")
        page.goto(dashboard.url + fragment)
        expect(page.locator("main")).to_contain_text(re.compile("link is incomplete|no stream"))
    page.goto(dashboard.url + "#/itemset?stream=Harbour&item=P999")
    expect(page.locator("main")).to_contain_text("No product has the code P999")
    page.goto("about:blank")
    page.console_messages[:] = [text for text in page.console_messages if "404" not in text]


def test_the_page_updates_from_before_the_first_sale_until_the_service_stops(tmp_path, open_page):
    def encode_days(first, last):
        baskets = (basket for basket in grocery.get_baskets() if basket["stream"] == "Harbour")
        return grocery.encode_messages(
            basket for basket in baskets if first <= basket["time"][:10] <= last
        )

    with start_dashboard(tmp_path) as dashboard:
        page = open_page(dashboard.url)
        main = page.locator("main")
        expect(main).to_contain_text("Waiting for the first sale")
        expect(main).to_contain_text("The first results: trends after 7 days of sales")
        dashboard.send_messages(encode_days("2025-03-03", "2025-03-06"))
        expect(main).to_contain_text("3 of 7 days")
        expect(main).to_contain_text(
            "pass Fri 7 Mar, 00:15, and the first trends come at Mon 10 Mar"
        )
        page.get_by_role("searchbox").focus()
        dashboard.send_messages(encode_days("2025-03-07", "2025-03-11"))
        expect(main).to_contain_text("up to Mon 10 Mar 2025")
        rows = dashboard.get_json("findings/onshelf", stream="Harbour", limit=8, repeats=False)[
            "rows"
        ]
        assert rows
        expect(page.locator(".findings.onshelf .products")).to_have_text(join_names(rows))
        expect(page.get_by_role("searchbox")).to_be_focused()
        expect(page.get_by_role("status")).to_have_text("Live")
        assert not page.console_messages
    expect(page.get_by_role("status")).to_have_text("No connection")
    expect(page.locator(".findings.onshelf .products")).to_have_text(join_names(rows))
    page.get_by_role("searchbox").fill("milk")
    expect(page.locator(".findings.onshelf .paged")).to_have_text("This could not be loaded.")
    page.goto("about:blank")
    page.console_messages[:] = [text for text in page.console_messages if "net::ERR_" not in text]


def test_thin_stores_name_the_flag_and_few_days_are_no_all_clear(tmp_path, open_page):
    baskets = [basket for basket in grocery.get_baskets()[::20] if basket["time"] < "2025-03-13"]
    with start_dashboard(tmp_path, backlog=grocery.encode_messages(baskets)) as dashboard:
        page = open_page(dashboard.url)
        expect(page.locator(".notice", has_text="too thin")).to_contain_text("--chain")
        expect(page.locator(".no-alerts")).to_contain_text("14 days of sales: 3 stores with fewer")
        expect(page.locator(".no-alerts")).to_contain_text("too few baskets in a day")
        expect(page.locator("main")).not_to_contain_text("Nothing needs attention")
        page.goto("about:blank")


def test_the_feed_page_names_both_topics_of_a_join(tmp_path, open_page):
    with start_dashboard(tmp_path, has_lines_topic=True) as dashboard:
        lines_topic = dashboard.service.settings.source.lines.topic
        page = open_page(dashboard.url + "#/feed")
        expect(page.locator(".tile").first).to_contain_text(f"with the lines of {lines_topic}")
        for topic in (dashboard.topic, lines_topic):
            expect(page.get_by_role("table", name="Partitions")).to_contain_text(f"{topic}, 0")
        page.goto("about:blank")


def test_the_header_is_not_live_under_a_large_lag(dashboard, open_page, monkeypatch):
    partitions = [PartitionStatus(topic, 0, 5, 40_000, "member", 1) for topic in ("north", "south")]
    monkeypatch.setattr(dashboard.service.state_reader, "list_partitions", lambda: partitions)
    page = open_page(dashboard.url)
    expect(page.get_by_role("status")).to_have_text("80,000 messages behind")
    expect(page.locator(".notice.warning")).to_contain_text("not in these figures")
    page.get_by_role("link", name="Feed", exact=True).click()
    expect(page.get_by_role("table", name="Partitions")).to_contain_text("south, 0")


def test_the_feed_keeps_a_selection_and_tells_sign_in_from_no_connection(dashboard, open_page):
    page = open_page("about:blank")
    page.clock.install()
    page.goto(dashboard.url + "#/feed")
    for selector in ("table[aria-label=Subscribers] code", "table[aria-label='Dead letters'] td"):
        page.locator(selector).first.select_text()
        selected_text = page.evaluate("String(getSelection())")
        for _ in range(2):  # The second request follows the rendering of the first response.
            with page.expect_response("**/api/feed"):
                page.clock.run_for(2000)
        assert page.evaluate("String(getSelection())") == selected_text != ""
    banner, source = page.get_by_role("alert"), page.locator(".tile-value").first
    for handler, title in [
        (lambda route: route.fulfill(status=401), "Sign in"),
        (lambda route: route.abort(), "No connection"),
    ]:
        page.route("**/api/**", handler)
        page.clock.run_for(2000)
        expect(banner).to_contain_text(re.compile(rf"^{title}.*last updated \d+ \w+, \d\d:\d\d"))
        expect(source).to_have_text("Unknown")
    page.mouse.wheel(0, 2000)
    page.wait_for_function("() => scrollY > 0")
    expect(banner).to_be_in_viewport()
    page.unroute_all()
    expect(source).to_have_text("Reading")
    expect(banner).to_be_hidden()
    page.console_messages[:] = [t for t in page.console_messages if "Failed to load" not in t]
