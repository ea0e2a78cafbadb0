"""Missing data raises no alert, and a real sell-out in the same feed still does."""

import pickle
from datetime import datetime, timedelta

import pytest

from streamminer import StreamMiner
from streamminer.batch.mining import mine_files
from tests.scenarios.feeds import (
    FIRST_DAY,
    generate_day,
    generate_days,
    get_alert_texts,
    get_events,
)
from tests.support.sales import (
    EngineHarness,
    Sale,
    make_read_result,
    make_settings,
    to_microseconds,
)


def convert_to_sales(baskets):
    return [
        Sale(
            basket["time"],
            [(line["item"], 1, 1, line.get("name", "")) for line in basket["lines"]],
            basket["id"],
            basket["stream"],
        )
        for basket in baskets
    ]


def make_daily_settings(**settings):
    """Return settings without same-day checks, which raise a chance alert in about 50 days."""
    return make_settings(**{"alerts__stockouts": False} | settings)


def run_engine(baskets, **settings):
    harness = EngineHarness(make_daily_settings(**settings))
    harness.feed_sales(convert_to_sales(baskets))
    harness.finish_input(flush=True)
    return harness


def get_day_index(timestamp):
    return (datetime.fromisoformat(timestamp[:10]) - FIRST_DAY).days


def get_hour(basket):
    return int(basket["time"][11:13])


def summarize_alerts(alerts):
    return [(alert["evidence"]["cause"], *alert["items"]) for alert in alerts]


def get_raised_alerts(harness):
    return summarize_alerts(harness.get_event_data("alert.raised"))


def get_incomplete_days(harness):
    windows = harness.get_event_data("window.closed")
    return sorted({get_day_index(window["start"]) for window in windows if window["incomplete"]})


def remove_hours(baskets, days, hours):
    return [
        basket
        for basket in baskets
        if get_day_index(basket["time"]) not in days or get_hour(basket) not in hours
    ]


def remove_item(baskets, item, days):
    def get_lines(basket):
        is_sold_out = get_day_index(basket["time"]) in days
        return [line for line in basket["lines"] if not (is_sold_out and line["item"] == item)]

    return [basket | {"lines": lines} for basket in baskets if (lines := get_lines(basket))]


def select_lines(baskets, item, days):
    selected = (basket for basket in baskets if get_day_index(basket["time"]) in days)
    return [line for basket in selected for line in basket["lines"] if line["item"] == item]


def test_partial_day_through_a_pipe(runner):
    output = runner.run_pipe(remove_hours(generate_days(range(37)), [35], range(8, 13))).stdout
    assert get_alert_texts(output) == []
    flags = [window["incomplete"] for window in get_events(output, "window.closed")]
    assert flags == [index == 35 for index in range(37)]


@pytest.mark.parametrize(
    ("days", "hours", "basket_count"),
    [
        ([22], range(8, 12), 400),
        ([22], range(10, 17), 150),
        ([22], range(16, 20), 1500),
        ([9], range(9, 20), 400),
        ([20, 21, 22], range(8, 13), 400),
        ([16, 23], range(15, 20), 400),
    ],
)
def test_missing_hours_mark_the_day_and_raise_no_alert(days, hours, basket_count):
    baskets = [basket for day in range(38) for basket in generate_day(day, basket_count, seed=1)]
    harness = run_engine(remove_hours(baskets, days, hours))
    assert get_incomplete_days(harness) == days
    assert get_raised_alerts(harness) == []


@pytest.mark.parametrize("bin_length", ["4h", "6h", "1w"])
def test_missing_hours_with_other_bins(bin_length):
    baskets = remove_hours(generate_days(range(49)), [36, 37], range(8, 11))
    harness = run_engine(baskets, trend__bin=bin_length, trend__window=4)
    assert get_raised_alerts(harness) == []
    if bin_length != "1w":
        assert get_incomplete_days(harness) == [36, 37]


def test_missing_hours_in_sales_with_dates_only():
    baskets = remove_hours(generate_days(range(30)), [24], range(8, 13))
    harness = run_engine([basket | {"time": basket["time"][:10]} for basket in baskets])
    assert (get_incomplete_days(harness), get_raised_alerts(harness)) == ([24], [])


def test_sell_out_after_a_partial_day_is_reported():
    baskets = remove_hours(generate_days(range(27)), [23], range(8, 13))
    harness = run_engine(remove_item(baskets, "croissant", [24, 25]))
    assert get_raised_alerts(harness) == [("sold_out", "croissant")]
    assert get_day_index(harness.get_event_data("alert.raised")[0]["raised"]) == 25


def test_sell_out_that_removes_a_third_of_the_baskets_is_reported():
    baskets = generate_days(range(25))
    for basket in baskets[::3]:
        basket["lines"] = [{"item": "bread"}]
    harness = run_engine(remove_item(baskets, "bread", [22, 23, 24]))
    assert (get_incomplete_days(harness), get_raised_alerts(harness)) == (
        [],
        [("sold_out", "bread")],
    )


@pytest.mark.parametrize("basket_count", [8, 30, 400])
def test_short_sundays_and_small_stores_are_complete(basket_count):
    baskets = [basket for day in range(56) for basket in generate_day(day, basket_count)]
    harness = run_engine(remove_hours(baskets, range(6, 56, 7), [8, 9, 16, 17, 18, 19]))
    assert (get_incomplete_days(harness), get_raised_alerts(harness)) == ([], [])


def test_new_opening_hours_are_marked_for_one_week():
    harness = run_engine(remove_hours(generate_days(range(45)), range(21, 45), [18, 19]))
    assert get_incomplete_days(harness) == list(range(21, 28))


def test_history_with_dates_only_followed_by_times_is_complete():
    history = [basket | {"time": basket["time"][:10]} for basket in generate_days(range(15))]
    assert get_incomplete_days(run_engine(history + generate_days(range(15, 25)))) == []


def test_partial_day_starts_no_falling_trend_in_run_or_mine():
    baskets = remove_hours(generate_days(range(30)), [22], range(8, 15))

    def get_trends(**settings):
        harness = run_engine(baskets, **settings)
        read_results = [make_read_result(convert_to_sales(baskets))]
        finding_sets = mine_files(
            "trends", read_results, harness.settings, harness.get_processing_time(), flush=True
        ).finding_sets
        started, mined = (
            sorted(
                (get_day_index(row["start"]) + 6, row["direction"], row["items"]) for row in rows
            )
            for rows in (harness.get_event_data("trend.started"), finding_sets[0].to_rows())
        )
        assert started == mined
        return [day for day, direction, _ in started if direction == "falling"]

    assert get_trends() == []
    automatic = get_trends(findings__filter="none")
    explicit = get_trends(trend__min_utility=40, trend__min_slope=1)
    assert automatic.count(22) == 0 < automatic.count(23) + automatic.count(21)
    assert explicit.count(22) > 20


def test_late_sales_make_a_partial_day_complete_again():
    baskets = remove_item(generate_days(range(25)), "item00", [22])
    harness = EngineHarness(make_daily_settings())
    harness.send_sales(*convert_to_sales(remove_hours(baskets[: 23 * 400], [22], range(8, 13))))
    assert (get_incomplete_days(harness), get_raised_alerts(harness)) == ([22], [])
    harness.send_sales(*convert_to_sales(baskets[21 * 400 :]))
    assert get_raised_alerts(harness) == [("sold_out", "item00")]


def has_wine(basket):
    return any(line["item"] == "wine" for line in basket["lines"])


def is_from_second_terminal(basket):
    return has_wine(basket) or int(basket["id"].split("-")[1]) % 3 == 0


def run_with_uploads(baskets, is_late, upload_days=range(100), *, restart=False, **settings):
    """Send each day's sales, and on `upload_days` all the late sales of the earlier days."""
    harness, backlog = EngineHarness(make_daily_settings(**settings)), []
    for day in range(get_day_index(baskets[-1]["time"]) + 1):
        todays = [basket for basket in baskets if get_day_index(basket["time"]) == day]
        harness.send_sales(*convert_to_sales(basket for basket in todays if not is_late(basket)))
        if backlog and day in upload_days:
            harness.send_sales(*convert_to_sales(backlog))
            backlog = []
        backlog += filter(is_late, todays)
        if restart:
            harness.save_checkpoint()
            harness.restart_engine()
    harness.finish_input(flush=True)
    return harness


def is_late_from_day_16(basket):
    return get_day_index(basket["time"]) >= 16 and is_from_second_terminal(basket)


def is_late_on_weekends(basket):
    return get_day_index(basket["time"]) % 7 >= 5 and has_wine(basket)


@pytest.mark.parametrize(
    ("is_late", "upload_days", "settings"),
    [
        (is_from_second_terminal, range(100), {}),
        (is_from_second_terminal, range(100), {"trend__bin": "4h"}),
        (has_wine, range(100), {}),
        (has_wine, set(range(100)) - {20}, {}),
        (has_wine, range(0, 100, 2), {}),
        (has_wine, range(0, 100, 7), {}),
        (is_late_from_day_16, range(100), {}),
        (is_late_on_weekends, range(100), {}),
    ],
)
def test_late_uploads_raise_no_alert(is_late, upload_days, settings):
    harness = run_with_uploads(generate_days(range(30)), is_late, upload_days, **settings)
    assert harness.engine.late_count > 0
    assert get_raised_alerts(harness) == []


def test_an_item_whose_terminal_starts_to_upload_nightly_raises_one_same_day_alert():
    harness = run_with_uploads(
        generate_days(range(24)), is_late_from_day_16, alerts__stockouts=True
    )
    assert get_raised_alerts(harness) == [("sold_out", "wine")]
    assert len(harness.get_event_data("alert.resolved")) == 1


@pytest.mark.parametrize("item", ["wine", "item00"])
def test_sell_out_in_a_store_with_a_nightly_upload_is_reported(item):
    baskets = remove_item(generate_days(range(24)), item, [20, 21, 22, 23])
    harness = run_with_uploads(baskets, is_from_second_terminal)
    assert get_raised_alerts(harness) == [("sold_out", item)]
    assert get_day_index(harness.get_event_data("alert.raised")[0]["raised"]) == 21
    restarted = run_with_uploads(baskets, is_from_second_terminal, restart=True)
    assert restarted.get_event_data("") == harness.get_event_data("")


def test_backfilled_days_predict_no_upload():
    harness = EngineHarness(make_settings())
    for days in ([6, 7], [4, 5], [8], [2, 3], [9, 10, 11]):
        harness.feed_sales(convert_to_sales(generate_days(days)))
    assert (harness.rejections, get_incomplete_days(harness)) == ([], [])


def test_bins_are_complete_again_once_the_uploads_become_punctual():
    def is_late(basket):
        return get_day_index(basket["time"]) < 12 and is_from_second_terminal(basket)

    harness = run_with_uploads(remove_item(generate_days(range(30)), "wine", [27, 28]), is_late)
    assert max(get_incomplete_days(harness)) < 20
    assert get_raised_alerts(harness) == [("sold_out", "wine")]


@pytest.mark.parametrize("days", [[22], range(18, 22), range(17), range(15, 30)])
def test_missing_cost_raises_no_alert(runner, days):
    baskets = generate_days(range(30))
    for line in select_lines(baskets, "item00", days):
        del line["cost"]
    assert get_alert_texts(runner.run_pipe(baskets).stdout) == []


def test_invalid_price_raises_no_alert(runner):
    baskets = generate_days(range(24))
    for line in select_lines(baskets, "item00", [21, 22]):
        line["price"] = "n/a"
    assert get_alert_texts(runner.run_pipe(baskets).stdout) == []
    name = runner.write_csv("sales.csv", baskets)
    assert get_alert_texts(runner.run_command("run", name, "--flush").stdout) == []


def test_sell_out_after_a_missing_cost_is_reported_across_overlapping_files(runner):
    baskets = generate_days(range(26))
    for line in select_lines(baskets, "item00", [20, 21, 22]):
        line["cost"] = ""
    baskets = remove_item(baskets, "item00", [24, 25])
    first_name = runner.write_csv("first.csv", baskets[: 23 * 400])
    second_name = runner.write_csv("second.csv", baskets[19 * 400 :])
    options = ["--state", "state", "--set=alerts.stockouts=false"]
    output = runner.run_command("run", first_name, *options).stdout
    output += runner.run_command("run", second_name, *options).stdout
    alerts = get_events(output, "alert.raised")
    assert summarize_alerts(alerts) == [("sold_out", "item00")]
    assert 35 < alerts[0]["evidence"]["usual_baskets_a_bin"] < 110


def test_batch_size_and_restarts_do_not_change_the_corrected_alerts():
    baskets = remove_hours(generate_days(range(20)), [12], range(8, 13))
    for line in select_lines(baskets, "item00", [0, 10, 15, 16]):
        del line["cost"]
    baskets = remove_item(baskets, "item00", [17, 18])

    def get_all_events(restart_interval):
        miner = StreamMiner()
        for index, basket in enumerate(baskets):
            miner.learn_one(basket)
            if index % restart_interval == 0:
                miner = pickle.loads(pickle.dumps(miner))
        miner.finish(flush=True)
        return miner.pop_events()

    with pytest.warns(match="no cost"):
        events, restarted_events = get_all_events(len(baskets)), get_all_events(170)
    assert events == restarted_events
    alerts = [event["data"] for event in events if event["type"].endswith("alert.raised")]
    assert summarize_alerts(alerts) == [("sold_out", "item00")]


def test_excluding_and_including_an_item_raises_no_alert(runner):
    exclusion = ["--set", 'catalogue.exclude=["item00"]']
    for days, options in ((range(30), []), (range(30, 45), exclusion), (range(45, 52), [])):
        name = runner.write_csv("sales.csv", generate_days(days))
        result = runner.run_command("run", name, "--state", "state", *options)
        # A same-day check raises a chance alert on some item in about 50 days.
        texts = get_alert_texts(result.stdout)
        assert [text for text in texts if "item00" in text or "none sold" not in text] == []


def recode_item(baskets, item, first_day, transition_days=0):
    """Name all items, and give `item` a new code over `transition_days` from `first_day`."""
    for index, basket in enumerate(baskets):
        age = get_day_index(basket["time"]) - first_day
        for line in basket["lines"]:
            line["name"] = line["item"].title()
            if line["item"] == item and age >= index % (transition_days + 1):
                line["item"] = f"{item}-new"
    return baskets


@pytest.mark.parametrize("transition_days", [0, 4])
def test_recoded_product_raises_no_alert(transition_days):
    baskets = recode_item(generate_days(range(50)), "item00", 28, transition_days)
    assert get_raised_alerts(run_engine(baskets)) == []


def test_sell_out_of_a_recoded_product_is_reported_once():
    baskets = recode_item(generate_days(range(32)), "item00", 22)
    harness = run_engine(remove_item(baskets, "item00-new", range(24, 32)))
    assert get_raised_alerts(harness) == [("sold_out", "item00-new")]


def test_sell_out_of_one_of_two_variants_with_the_same_name_is_reported():
    baskets = remove_item(generate_days(range(25)), "item00", [22, 23])
    for basket in baskets:
        for line in basket["lines"]:
            line["name"] = "Shirt" if line["item"] in ("item00", "item01") else line["item"]
    assert get_raised_alerts(run_engine(baskets)) == [("sold_out", "item00")]


def add_lunches(baskets, days):
    for basket in baskets[::50]:
        day = get_day_index(basket["time"])
        if day % 7 < 5 and day in days:
            basket["lines"] = [{"item": "lunch", "price": 20.0, "cost": 5.0}]
    return baskets


@pytest.mark.parametrize("options", [[], ["--bin", "1w", "--window", "3"]])
def test_partial_first_period_raises_no_alert(runner, options):
    baskets = add_lunches(generate_days(range(5, 29)), range(29))
    assert get_alert_texts(runner.run_pipe(baskets, *options).stdout) == []


def test_seasonal_item_is_reported_after_a_partial_first_period(runner):
    baskets = add_lunches(generate_days(range(5, 36)), range(21, 36))
    alerts = get_events(
        runner.run_pipe(baskets, "--set=trend.enabled=false").stdout, "alert.raised"
    )
    assert summarize_alerts(alerts) == [("seasonal", "lunch")]


def start_after_backlog(sales, wall_time):
    harness = EngineHarness(make_settings(), wall=wall_time.isoformat())
    harness.send_sales(*sorted(sales, key=lambda sale: sale.time))
    return harness


def get_silent_streams(harness):
    return [
        data["stream"]
        for data in harness.get_event_data("feed.changed")
        if data["change"] == "silent"
    ]


def test_store_that_stopped_before_the_start_is_reported_beside_an_active_one():
    stopped = [sale._replace(stream="S2") for sale in convert_to_sales(generate_days(range(9)))]
    now = FIRST_DAY + timedelta(days=11, hours=21)
    harness = start_after_backlog(convert_to_sales(generate_days(range(12))) + stopped, now)
    harness.advance_to(now + timedelta(minutes=1), step=10)
    assert get_silent_streams(harness) == ["S2"]
    harness.advance_to(now + timedelta(hours=10))
    assert get_silent_streams(harness) == ["S2"]


def test_only_store_that_stopped_before_the_start_is_reported():
    now = FIRST_DAY + timedelta(days=11, hours=21)
    harness = start_after_backlog(convert_to_sales(generate_days(range(9))), now)
    harness.advance_to(now + timedelta(minutes=11), step=60)
    assert get_silent_streams(harness) == ["S1"]


def test_pause_in_a_paced_replay_is_not_reported():
    harness = EngineHarness(make_settings())
    harness.wall_time_us = to_microseconds(now := datetime(2026, 12, 1))
    for day in range(10):
        harness.send_sales(*convert_to_sales(generate_day(day)))
        harness.advance_to(now := now + timedelta(minutes=5 if day < 5 else 15), step=60)
    assert get_silent_streams(harness) == []
