"""The "significant" filter reports each real change as one trend, and noise as none."""

import random
from statistics import NormalDist

import pytest

import streamminer
from streamminer.significance.changes import SignificantChange, select_discoveries
from tests.alerts.simulation import FIELDS, SimulatedStore, make_ramp, make_step

SEEDS = range(4)


def summarize_trends(store, kind="trend.started", **settings):
    harness = store.replay_sales(alerts__enabled=False, **settings)
    return [(trend["direction"], *trend["items"]) for trend in harness.get_event_data(kind)]


def select_naming(summaries, items):
    """Return the summaries with any of `items`. Another item may be a false discovery."""
    return [summary for summary in summaries if not set(items).isdisjoint(summary)]


@pytest.mark.parametrize("seed", SEEDS)
def test_traffic_and_weekday_patterns_start_no_trend(seed):
    store = SimulatedStore(seed, baskets=lambda day: (150 + 3 * day) * (2 if day % 7 > 4 else 1))
    store.add_sales("wine", lambda day: 0.4 if day % 7 > 3 else 0.05)
    assert summarize_trends(store) == []
    assert ("rising", "wine") in summarize_trends(store, findings__filter="none")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("items", [["a"], ["a", "b"], ["a", "b", "c"]])
@pytest.mark.parametrize(
    ("direction", "before", "after"), [("rising", 0.03, 0.25), ("falling", 0.25, 0.03)]
)
def test_one_change_is_one_start_and_one_end(seed, items, direction, before, after):
    store = SimulatedStore(seed, days=49).add_sales(items, make_ramp(21, before, after))
    for kind in ("trend.started", "trend.ended"):
        assert select_naming(summarize_trends(store, kind), items) == [(direction, *items)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("level", [make_ramp(21, 0.02, 0.25), make_step(21, 0, 0.15)])
def test_a_combination_of_items_that_also_sell_alone_is_named(seed, level):
    store = SimulatedStore(seed).add_sales(["berries", "cream"], level)
    store.add_sales("berries", 0.05).add_sales("cream", 0.08)
    trends = store.replay_sales(alerts__enabled=False).get_event_data("trend.started")
    since_change = [trend["items"] for trend in trends if trend["end"] > "2026-03-24"]
    assert select_naming(since_change, ["berries", "cream"]) == [["berries", "cream"]]


@pytest.mark.parametrize("seed", SEEDS)
def test_independent_changes_and_a_ubiquitous_item_form_no_combination(seed):
    store = SimulatedStore(seed).add_sales("bag", 0.95, profit=0.1)
    store.add_sales("ice", make_ramp(21, 0.05, 0.4)).add_sales("fans", make_ramp(21, 0.05, 0.4))
    summaries = select_naming(summarize_trends(store), ["bag", "fans", "ice"])
    assert sorted(summaries) == [("rising", "fans"), ("rising", "ice")]


def test_a_change_of_margin_is_a_trend_of_the_item():
    store = SimulatedStore().add_sales("butter", 0.2, profit=make_step(25, 2, 0.8))
    assert summarize_trends(store) == [("falling", "butter")]


def test_one_large_basket_starts_no_trend():
    store = SimulatedStore()
    store.add_sales(["staple 1", "staple 2"], 1, 5_000, within=store.select_first_basket(25))
    assert summarize_trends(store) == []


def test_a_second_change_of_the_same_item_starts_a_second_trend():
    store = SimulatedStore(days=63)
    store.add_sales("tea", lambda day: 0.03 if day < 15 else 0.15 if day < 50 else 0.5)
    assert summarize_trends(store) == [("rising", "tea")] * 2


def test_a_cheap_product_in_a_wide_range_is_found():
    store = SimulatedStore().add_sales("gum", make_ramp(21, 0.03, 0.2), profit=0.15)
    for index in range(600):
        store.add_sales(f"slow seller {index}", 0.01)
    assert summarize_trends(store) == [("rising", "gum")]
    assert ("rising", "gum") not in summarize_trends(store, findings__filter="none")


def test_a_significant_trend_meets_the_given_thresholds_without_its_largest_basket():
    store = SimulatedStore().add_sales("tea", make_ramp(21, 0.03, 0.2), profit=1)
    store.add_sales("tea", 1, 900, within=store.select_first_basket(24))
    options = {"fields": FIELDS, "min_slope": 1, "filter": "significant"}
    for min_utility, expected in ((50, [["tea"]]), (800, [])):
        trends = streamminer.mine_trends(store.to_frame(), min_utility=min_utility, **options)
        assert [trend["items"] for trend in trends] == expected


@pytest.mark.parametrize("seed", range(20))
def test_discoveries_equal_the_step_up_procedure(seed):
    rng = random.Random(seed)
    scores = [rng.uniform(2, 4.5) for _ in range(rng.randint(0, 30))]
    p_values = [2 * NormalDist().cdf(-z) for z in scores]
    cutoffs = [p for p in p_values if p <= 0.05 * sum(other <= p for other in p_values) / 200]
    expected = {row for row, p in enumerate(p_values) if p <= max(cutoffs, default=0)}
    changes = [SignificantChange(row, (row,), 1, 2, z, False) for row, z in enumerate(scores)]
    assert {change.row for change in select_discoveries(changes, 200, 0.05)} == expected
