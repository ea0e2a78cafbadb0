"""A simulated chain, in which each item is in a basket independently."""

import numpy as np
import polars as pl

from streamminer.model.rollup_tables import RollupTables
from streamminer_connectors.sources.files import read_frame
from tests.support.sales import EngineHarness, make_settings

START = np.datetime64("2026-03-02T00:00", "us")
"""A Monday."""


def get_region(store_number):
    return "South" if store_number % 2 else "North"


TABLES = RollupTables(store_columns={"region": lambda stores: [get_region(int(s)) for s in stores]})


class SimulatedChain:
    """Stores are numbered from 0. `store` and `day` have a value for each basket."""

    def __init__(self, stores, days, baskets, seed=0):
        self.random = random = np.random.default_rng(seed)
        cells = np.arange(stores * days).repeat(random.poisson(baskets, stores * days))
        self.day, self.store = np.divmod(cells, stores)
        self.is_sent = np.ones(len(cells), bool)
        self._minutes = self.day * 1440 + random.integers(8 * 60, 20 * 60, len(cells))
        self._lines = []
        for rank in range(8):
            self.add_sales(f"staple {rank}", 0.5 / (rank + 2) ** 0.7)

    def add_sales(self, item, probability, profit=2.0):
        """`probability` and `profit` are numbers, or have a value for each basket."""
        baskets = np.flatnonzero(self.random.random(len(self.day)) < probability)
        profits = np.broadcast_to(profit, len(self.day))[baskets].astype(float)
        self._lines.append(pl.DataFrame({"basket": baskets, "item": item, "profit": profits}))

    def to_frame(self):
        lines = pl.concat(self._lines).sort("basket", maintain_order=True)
        baskets = lines["basket"].to_numpy()
        times = START + self._minutes[baskets].astype("timedelta64[m]")
        return lines.with_columns(store=self.store[baskets], time=times).filter(
            self.is_sent[baskets]
        )

    def mine_alerts(self, rollups=({"name": "chain"},), **flags):
        """Return the data of the raised alerts, by stream."""
        settings = make_settings(rollups=list(rollups), onshelf__enabled=False, **flags)
        harness = EngineHarness(settings, stored=False, tables=TABLES)
        harness.feed_batch(read_frame(self.to_frame(), settings).batch)
        harness.finish_input(flush=True)
        alerts = {}
        for data in harness.get_event_data("alert.raised"):
            alerts.setdefault(data["stream"], []).append(data)
        return alerts
