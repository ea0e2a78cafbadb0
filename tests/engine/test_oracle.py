"""From raw lines to events, against the reference implementations."""

import os
import random
import subprocess
import sys
from collections import Counter
from datetime import date, timedelta

import pytest

from tests.conftest import ROOT
from tests.support import reference
from tests.support.sales import EngineHarness, Sale, make_settings

MONDAY = date(2026, 3, 2)
DAY_COUNT = 16
SEED_COUNT = 6 if os.environ.get("NUMBA_DISABLE_JIT") else 40


def generate_case(rng):
    """Small whole utilities of either sign, so that ties, returns and zero totals are common."""
    sales = []
    for day in range(DAY_COUNT):
        for _ in range(0 if 0 < day < DAY_COUNT - 1 and rng.random() < 0.2 else rng.randint(1, 5)):
            lines = [
                (rng.choice("abcde"), rng.choice([1, 1, 2, -1]), rng.randint(-3, 6))
                for _ in range(rng.randint(1, 6))
            ]
            sales.append(Sale(str(MONDAY + timedelta(day)), lines))
    window = rng.randint(2, 4)
    return sales, make_settings(
        trend__window=window,
        trend__min_utility=rng.choice([0, 4, 10]),
        trend__min_slope=rng.choice([0.5, 1, 3]),
        trend__direction=rng.choice(["rising", "falling", "both"]),
        trend__max_empty_bins=rng.randrange(window),
        onshelf__period="2d",
        onshelf__horizon=rng.choice([0, 1, 3]),
        onshelf__min_share=rng.choice([0.1, 0.25, 0.5]),
        limits__max_size=rng.choice([0, 1, 2, 3]),
        limits__min_baskets=rng.choice([1, 2, 3]),
        time__closed_bins=rng.choice(["skip", "keep"]),
        alerts__enabled=False,
    )


def group_baskets_by_day(sales, keep_empty):
    """The baskets of each day that counts."""
    days = {MONDAY + timedelta(day): [] for day in range(DAY_COUNT)}
    for sale in sales:
        quantity, utility = Counter(), Counter()
        for item, count, amount in sale.lines:
            quantity[item] += count
            utility[item] += amount * 10_000
        if basket := {item: utility[item] for item in utility if utility[item] or quantity[item]}:
            days[date.fromisoformat(sale.time)].append(basket)
    days_with_sales = [day for day, baskets in days.items() if baskets]
    return {
        day: days[day]
        for day in days
        if day in days_with_sales or (keep_empty and days_with_sales[0] < day < days_with_sales[-1])
    }


def format_midnight(day):
    return f"{day}T00:00:00"


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_events_follow_the_definitions(seed):
    sales, settings = generate_case(random.Random(seed))
    harness = EngineHarness(settings)
    harness.send_sales(*sales)
    harness.finish_input(flush=True)
    days = group_baskets_by_day(sales, settings.time.closed_bins == "keep")
    dates = list(days)
    assert harness.get_windows() == [
        (format_midnight(day), len(baskets)) for day, baskets in days.items()
    ]

    trends = reference.find_trends(list(days.values()), settings)
    direction_names = {1: "rising", -1: "falling"}
    assert sorted(
        (row["items"], row["direction"], row["start"])
        for row in harness.get_event_data("trend.started")
    ) == sorted(
        ([*trend.items], direction_names[trend.direction], format_midnight(dates[trend.first]))
        for trend in trends
    )
    ended = {
        (*row["items"], row["direction"], row["start"]): row
        for row in harness.get_event_data("trend.ended")
    }
    assert len(ended) == sum(not trend.is_open for trend in trends)
    for trend in (trend for trend in trends if not trend.is_open):
        data = ended[
            *trend.items, direction_names[trend.direction], format_midnight(dates[trend.first])
        ]
        assert data["end"] == format_midnight(dates[trend.last] + timedelta(1))
        assert (data["utility"] * 10_000, data["baskets"]) == (trend.utility, trend.baskets)
        assert data["slope"] == pytest.approx(float(trend.slope) / 10_000)
        assert [utility * 10_000 for utility in data["bins"]] == list(trend.bins)

    periods = {}
    for day, baskets in days.items():
        periods.setdefault((day - date(1970, 1, 5)).days // 2, []).extend(baskets)
    expected, previous = [], {}
    for count in range(1, len(periods) + 1):
        horizon = list(periods.values())[:count][-settings.onshelf.horizon :]
        current = reference.find_onshelf_itemsets(horizon, settings)
        expected += [("onshelf.left", [*items]) for items in sorted(previous.keys() - current)]
        expected += [
            (
                "onshelf.entered",
                [*items],
                measures.utility / 10_000,
                pytest.approx(float(measures.share)),
            )
            for items, measures in sorted(current.items())
            if items not in previous
        ]
        previous = current
    assert expected == [
        (event.kind, event.data["items"], event.data["utility"], event.data["share"])[
            : 2 if event.kind == "onshelf.left" else 4
        ]
        for event in harness.get_events("onshelf")
    ]


def test_events_follow_the_definitions_with_the_jit_off():
    test = f"{__file__}::test_events_follow_the_definitions"
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stdout
    assert "6 passed" in process.stdout
