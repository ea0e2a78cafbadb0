"""Random chains of stores, and the oracle of a rollup: a plain run on the same sales, pooled."""

from datetime import datetime, timedelta
from itertools import count

from streamminer.model.rollup_tables import RollupTables
from streamminer.model.settings.time import DAY
from tests.support.sales import EngineHarness, Sale, make_batch, make_settings, to_microseconds

MONDAY = datetime(2026, 3, 2)
ZONES = ("America/Los_Angeles", "Europe/London", "Asia/Tokyo")
"""Los Angeles changes its UTC offset on 8 March."""
ITEM_GROUPS = {"a": "fruit", "b": "fruit", "c": "dairy", "d": "dairy", "e": "bread"}
ROLLUPS = [
    {"name": "chain"},
    {"name": "region", "group_by": "region", "window": 2},
    {"name": "kind", "item_level": "kind", "min_utility": 8},
    {"name": "slow", "group_by": "stream", "bin": "2d", "period": "4d"},
]


def get_region(store):
    return "North" if store[-1] in "02468" else "South"


TABLES = RollupTables(
    store_columns={"region": lambda stores: [*map(get_region, stores)]},
    item_levels={"kind": lambda items: [ITEM_GROUPS[item] for item in items]},
)


def generate_settings(rng, stores):
    window = rng.randint(2, 4)
    has_zones = rng.random() < 0.4
    return make_settings(
        trend__window=window,
        trend__min_utility=rng.choice([0, 10]),
        trend__min_slope=rng.choice([0.5, 2]),
        trend__max_empty_bins=1,
        onshelf__period="2d",
        onshelf__horizon=rng.choice([0, 1, 3]),
        onshelf__min_share=rng.choice([0.1, 0.3]),
        limits__max_size=rng.choice([0, 2]),
        limits__min_baskets=rng.choice([1, 2]),
        time__closed_bins=rng.choice(["skip", "keep"]),
        time__zones={store: rng.choice(ZONES) for store in stores} if has_zones else {},
        time__day_start=rng.choice(["00:00", "04:00"]),
        alerts__enabled=False,
        rollups=rng.sample(ROLLUPS, rng.randint(1, len(ROLLUPS))),
    )


class SaleGenerator:
    """Stores open late, close for days or for good, and all number their baskets from 0."""

    def __init__(self, rng, stores, day_count):
        self.rng, self.stores = rng, stores
        self._ids = {store: count() for store in stores}
        self._holidays = set(rng.sample(range(1, day_count), 2))
        self._open_days = {
            store: range(rng.choice([0, 0, 0, 5]), rng.choice([day_count, day_count, 7]))
            for store in stores
        }

    def generate_sale(self, store, day):
        rng = self.rng
        lines = [
            (item, 1, rng.randint(-3, 6)) for item in rng.choices("abcde", k=rng.randint(1, 5))
        ]
        time = MONDAY + timedelta(day, minutes=rng.randrange(6 * 60, 24 * 60))
        return Sale(time.isoformat(), lines, str(next(self._ids[store])), store)

    def generate_days(self, days):
        return [
            self.generate_sale(store, day)
            for day in days
            for store in self.stores
            if day in self._open_days[store] and day not in self._holidays
            for _ in range(self.rng.choice([0, 1, 2, 5]))
        ]


def pool_sale(sale, rollup):
    """Return `sale` as a sale of its stream in `rollup`."""
    groups = {None: "", "region": f"/{get_region(sale.stream)}", "stream": f"/{sale.stream}"}
    lines = [
        (ITEM_GROUPS[item] if rollup.item_level else item, *amounts)
        for item, *amounts in sale.lines
    ]
    stream = rollup.name + groups[rollup.group_by]
    return sale._replace(stream=stream, lines=lines, id=f"{sale.stream}/{sale.id}")


class PooledOracle:
    """A plain engine for each rollup, in local times. Its bins close only when it is told to."""

    def __init__(self, settings):
        self._runs = [(r, EngineHarness(settings.apply_rollup(r))) for r in settings.rollups]

    def add_sales(self, sales):
        for rollup, run in self._runs if sales else ():
            batch = make_batch([pool_sale(sale, rollup) for sale in sales], live=False)
            run.engine.add_batch(batch, run.get_processing_time())

    def close_bins(self, events):
        """Close the bins for which `events` have a `window.closed`."""
        ends = {e.subject: e.data["end"] for e in events if e.kind == "window.closed"}
        for _, run in self._runs:
            for name, stream in run.engine._streams.items():
                until = to_microseconds(ends[name]) if name in ends else DAY
                run.results += stream.close_bins_until(until, run.get_processing_time())

    def finish_input(self):
        for _, run in self._runs:
            run.finish_input(flush=True)

    def get_events(self):
        return [event for _, run in self._runs for event in run.get_events()]


def summarize_events(events):
    """Return the kind and data of each stream's events, with local times and no `rollup`."""
    streams = {}
    for event in events:
        data = {key: value for key, value in event.data.items() if key != "rollup"}
        data |= {key: data[key][:19] for key in ("start", "end") if key in data}
        streams.setdefault(event.subject, []).append((event.kind, data))
    return streams
