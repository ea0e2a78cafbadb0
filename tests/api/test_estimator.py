"""StreamMiner: river's conventions, and the same events whatever is buffered."""

import pickle
import random
from datetime import datetime, timedelta

import pytest
from river import base, checks
from river.checks import common

from streamminer import InputError, StreamMiner, mine_trends
from streamminer.api import estimator
from streamminer.api.river_compat import get_constructor_arguments
from streamminer.demo.shop import simulate

OPTIONS = {"window": 3, "min_utility": 8, "min_slope": 1, "min_baskets": 1}
pytestmark = pytest.mark.filterwarnings("ignore:A basket could not be used")


def collect_events(miner, baskets):
    """Return each event with the index of the basket after which `pop_events` returned it."""
    events = []
    for index, basket in enumerate(baskets):
        miner.learn_one(basket)
        events += [(index, event) for event in miner.pop_events()]
    miner.finish(flush=True)
    return events + [(None, event) for event in miner.pop_events()]


def generate_irregular_baskets(seed, format_time):
    """Yield two stores' baskets over an offset change: some late, resent, misdated or invalid."""
    rng, clock = random.Random(seed), datetime(2025, 3, 26)
    for index in range(500):
        clock += timedelta(minutes=rng.choice([1, 5, 30]) if rng.random() < 0.99 else 3_000)
        skew_hours = rng.choice([-70, -20, -1, 1, 50]) if rng.random() < 0.04 else 0
        price = rng.randint(1, 9) if rng.random() < 0.97 else "free"
        yield {
            "id": str(index - (rng.random() < 0.05)),
            "time": format_time(clock + timedelta(hours=skew_hours)),
            "stream": rng.choice("ab"),
            "lines": [{"item": item, "price": price} for item in rng.sample("uvwxyz", 2)],
        }


def test_rivers_checks(monkeypatch):
    # river has no data set for this kind of estimator, but imports scikit-learn to find that out.
    monkeypatch.setattr(checks, "_yield_datasets", lambda *_, **__: ())
    miner = StreamMiner(window=4, max_size=2)
    assert len(list(checks.yield_checks(miner))) > 10
    checks.check_estimator(miner)


@pytest.mark.parametrize(
    "check", [common.check_clone_is_independent, common.check_no_state_aliasing_with_input]
)
def test_rivers_checks_that_need_baskets(check):
    check(StreamMiner(), [(basket, None) for basket in simulate(days=2, baskets=20).baskets()])


@pytest.mark.parametrize(
    ("format_time", "options"),
    [
        (datetime.isoformat, {}),
        (lambda time: time, {"bin": "6h", "zone": "Europe/Paris", "lateness": "7h"}),
        (lambda time: f"{time.isoformat()}Z", {"zone": "Europe/Paris", "day_start": "04:00"}),
        (lambda time: f"{time:%F}", {"day_start": "04:00"}),
        (lambda time: int(time.timestamp()) // 600 - 2_904_000, {"bin": 100, "period": 200}),
    ],
)
def test_buffering_changes_no_event_and_delays_none(format_time, options, monkeypatch):
    baskets = list(generate_irregular_baskets(len(options), format_time))
    buffered, unbuffered = StreamMiner(**OPTIONS, **options), StreamMiner(**OPTIONS, **options)
    monkeypatch.setattr(estimator, "FLUSH_INTERVAL_SECONDS", 1e9)
    decoded, decode = [], buffered._decoder.decode
    buffered._decoder.decode = lambda messages: decoded.append(1) or decode(messages)
    events = collect_events(buffered, baskets)
    monkeypatch.setattr(estimator, "MAX_BUFFERED_BASKETS", 1)
    assert events == collect_events(unbuffered, baskets)
    assert buffered.rejected == unbuffered.rejected != []
    assert any(event["type"] == "streamminer.trend.started" for _, event in events)
    assert len(decoded) < 0.9 * len(baskets)


def test_it_starts_the_trends_that_mine_finds():
    sales = simulate(stores=2, days=10, baskets=100)
    options = {"window": 4, "min_utility": 40, "min_slope": 3}
    events = [event for _, event in collect_events(StreamMiner(**options), sales.baskets())]
    started = [event["data"] for event in events if event["type"].endswith("trend.started")]
    trends = mine_trends(sales.frame(), flush=True, **options)

    def get_identities(rows):
        return sorted((row["stream"], row["items"], row["start"], row["direction"]) for row in rows)

    assert get_identities(started) == get_identities(trends) != []


def test_a_pickled_miner_gives_the_same_events():
    baskets = list(simulate(days=9, baskets=40).baskets())
    miner, events = StreamMiner(**OPTIONS), []
    for index, basket in enumerate(baskets):
        miner.learn_one(basket)
        miner = miner if index % 70 else pickle.loads(pickle.dumps(miner))
    events = [event for _, event in collect_events(miner, [])]
    assert events == [event for _, event in collect_events(StreamMiner(**OPTIONS), baskets)]


def test_each_rejection_code_gives_one_warning():
    miner, lines = StreamMiner(), [{"item": "a", "price": 1}]
    times = ["2025-03-03T10:00:00", *(f"2099-03-{day}T10:00:00" for day in range(10, 30))]
    times += ["never", "soon", "it's late"]
    with pytest.warns(UserWarning, match="could not be used") as warned:
        collect_events(miner, [{"time": time, "lines": lines} for time in times])
    assert (len(warned), len(miner.rejected)) == (2, 23)


def test_a_rejected_basket_gives_a_warning_and_is_listed():
    miner = StreamMiner()
    with pytest.warns(UserWarning, match="could not be used"):
        miner.learn_one({"time": "never", "lines": [{"item": "a", "price": 1}]})
    assert b"never" in miner.rejected[0].basket
    with pytest.raises(InputError, match="JSON"):
        miner.learn_one({"time": object()})


def test_rivers_private_members_still_give_the_arguments_and_the_estimator_kind():
    miner = StreamMiner(window=4, max_size=2)
    arguments = get_constructor_arguments(miner)
    assert (arguments["window"], arguments["max_size"], arguments["bin"]) == (4, 2, None)
    assert "kwargs" not in arguments
    assert (base.Estimator._supervised.fget(miner), miner._supervised) == (True, False)
