"""Simulated stores, in which each item is in a basket independently, and their alerts."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from streamminer_connectors.sources.files import read_frame
from tests.support.sales import EngineHarness, make_settings

START = datetime(2026, 3, 2)
"""A Monday."""
FIELDS = {"basket": "basket", "time": "time", "item": "item", "profit": "profit"}


def make_step(day, before, after, until=None):
    """Return a level that is `after` from `day` to `until`, and `before` otherwise."""
    return lambda current_day: after if day <= current_day < (until or current_day + 1) else before


def make_ramp(day, before, after):
    """Return a level that changes linearly over the seven days from `day`."""
    return lambda current_day: float(np.interp(current_day, [day, day + 6], [before, after]))


def _evaluate_level(level, day):
    return level(day) if callable(level) else level


class SimulatedStore:
    """Open from 8:00 to 16:00, with steady items. A level is a number or a function of the day."""

    def __init__(self, seed=0, days=42, baskets=200, items=25):
        self.random = random = np.random.default_rng(seed)
        counts = [random.poisson(_evaluate_level(baskets, day)) for day in range(days)]
        self.days = np.repeat(np.arange(days), counts)
        self.hours = np.concatenate([np.sort(random.uniform(8, 16, count)) for count in counts])
        self.baskets_by_item, self._lines = {}, []
        for rank in range(items):
            self.add_sales(f"staple {rank}", 0.5 / (rank + 2) ** 0.7, random.uniform(1, 3))

    def expand_to_baskets(self, level):
        """Return the value of `level` for each basket."""
        return np.array([_evaluate_level(level, day) for day in range(self.days[-1] + 1)])[
            self.days
        ]

    def sample_baskets(self, probability):
        """Return a random mask over the baskets."""
        return self.random.random(len(self.days)) < self.expand_to_baskets(probability)

    def add_sales(self, items, probability, profit=2, within=True):
        """Add `items` together to random baskets of the mask `within`, in quantities of 1 or 2."""
        is_selected = self.sample_baskets(probability) & within
        for item in [items] if isinstance(items, str) else items:
            self.baskets_by_item[item] = self.baskets_by_item.get(item, False) | is_selected
            profits = self.expand_to_baskets(profit) * self.random.choice(
                [1, 1, 1, 2], len(is_selected)
            )
            lines = {
                "basket": np.flatnonzero(is_selected),
                "profit": profits[is_selected].round(2) * 1.0,
            }
            self._lines.append(pl.DataFrame(lines).with_columns(item=pl.lit(item)))
        return self

    def select_first_basket(self, day):
        """Return a mask of the first basket of `day`."""
        return np.arange(len(self.days)) == self.days.searchsorted(day)

    def to_frame(self):
        lines = pl.concat(self._lines).sort("basket", maintain_order=True)
        seconds = (self.days * 86_400 + self.hours * 3600).astype(int)[lines["basket"].to_numpy()]
        return lines.with_columns(time=START + pl.duration(seconds=pl.Series(seconds)))

    def replay_sales(self, **settings):
        return replay_frame(self.to_frame(), **settings)

    def summarize_alerts(self, **settings):
        """Return `(kind, cause, *items)` for each raised alert."""
        return [
            summarize_alert(alert)
            for alert in self.replay_sales(**settings).get_event_data("alert.raised")
        ]


def make_harness(**settings):
    """Return an engine without on-shelf mining and same-day checks, unless `settings` add them."""
    defaults = {"fields": FIELDS, "onshelf__enabled": False, "alerts__stockouts": False}
    return EngineHarness(make_settings(**defaults | settings))


def replay_frame(frame, flush=True, **settings):
    harness = make_harness(**settings)
    harness.feed_batch(read_frame(frame, harness.settings).batch)
    harness.finish_input(flush)
    return harness


def summarize_alert(alert):
    return alert["kind"], alert["evidence"]["cause"], *alert["items"]


def get_raised_day(alert):
    """Return the index of the day whose closing raised `alert`."""
    return (datetime.fromisoformat(alert["raised"]) - timedelta(seconds=1) - START).days


def get_outcomes(harness):
    return [alert["outcome"] for alert in harness.get_event_data("alert.resolved")]
