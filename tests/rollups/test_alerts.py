"""Where a rollup's alert happened, and which of the stores' alerts it stands for."""

import numpy as np
import pytest

from streamminer.model.events import make_event
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer.model.settings.time import MINUTE
from streamminer.model.sink import Delivery
from streamminer.runtime.delivery.subscription import create_subscriptions
from streamminer_connectors.sources.files import read_frame
from tests.rollups.chain import SimulatedChain, get_region
from tests.runtime.harness import RecordingSink
from tests.support.sales import EngineHarness, make_settings

REGIONS = ({"name": "chain"}, {"name": "region", "group_by": "region"})


def select_alerts(alerts, item):
    """Return each stream's first alert about `item`."""
    matches = {
        s: [a for a in stream_alerts if item in a["items"]] for s, stream_alerts in alerts.items()
    }
    return {stream: stream_alerts[0] for stream, stream_alerts in matches.items() if stream_alerts}


def test_a_weak_rise_in_half_of_200_stores_raises_one_chain_alert_that_says_where():
    chain = SimulatedChain(stores=200, days=17, baskets=20)
    chain.add_sales("tea", np.where((chain.day >= 14) & (chain.store % 2 == 0), 0.075, 0.03))
    alerts = chain.mine_alerts(alerts__stockouts=False)

    assert list(select_alerts(alerts, "tea")) == ["chain"]
    (alert,) = alerts["chain"]
    where = alert["where"]
    assert (alert["kind"], alert["rollup"], where["trading"]) == ("rising", "chain", 200)
    assert (where["column"], where["group"]) == ("region", "North")
    assert 55 <= where["changed"] <= 110
    assert alert["text"].endswith(f"It changed in {where['changed']} of 200 stores, mostly North.")
    assert {get_region(int(store["stream"])) for store in where["stores"]} == {"North"}


def test_a_chain_wide_change_covers_the_stores_but_not_one_that_departs():
    chain = SimulatedChain(stores=4, days=19, baskets=250)
    is_changed = chain.day >= 15
    chain.add_sales("tea", np.where(is_changed, np.where(chain.store == 3, 0, 0.3), 0.08))
    alerts = select_alerts(chain.mine_alerts(REGIONS, alerts__stockouts=False), "tea")

    def get_wider_streams(stream):
        return [alert["stream"] for alert in alerts[stream].get("part_of", [])]

    assert alerts["chain"]["where"]["text"].startswith("in 3 of 4 stores: ")
    assert alerts["region/North"]["where"]["text"] == "in both stores"
    assert alerts["region/North"]["part_of"] == [{"stream": "chain", "key": alerts["chain"]["key"]}]
    assert get_wider_streams("0") == get_wider_streams("2") == ["chain", "region/North"]
    assert (alerts["3"]["kind"], get_wider_streams("3")) == ("falling", [])
    assert get_wider_streams("chain") == []


def test_a_store_that_sells_out_in_a_falling_chain_is_told():
    chain = SimulatedChain(stores=4, days=19, baskets=300)
    chain.add_sales("tea", np.where(chain.day >= 15, np.where(chain.store == 3, 0, 0.12), 0.3))
    alerts = select_alerts(chain.mine_alerts(alerts__stockouts=False), "tea")
    assert "part_of" in alerts["0"]
    assert "part_of" not in alerts["3"]


@pytest.mark.parametrize("cause", ["volume", "margin"])
def test_a_change_in_one_store_is_located_there(cause):
    chain = SimulatedChain(stores=4, days=19, baskets=150)
    is_changed = (chain.day >= 15) & (chain.store == 2)
    if cause == "volume":
        chain.add_sales("tea", np.where(is_changed, 0.5, 0.05))
    else:
        chain.add_sales("tea", 0.2, np.where(is_changed, -4, 2))
    alert = select_alerts(chain.mine_alerts(), "tea")["chain"]
    assert (alert["evidence"]["cause"], alert["where"]["text"]) == (cause, "only in store 2")


@pytest.mark.parametrize("is_closing", [True, False])
def test_a_store_that_closes_or_opens_does_not_change_its_own_range(is_closing):
    chain = SimulatedChain(stores=8, days=22, baskets=80)
    chain.add_sales("local ale", np.where(chain.store == 0, 0.6, 0))
    chain.is_sent = (chain.store != 0) | ((chain.day < 15) == is_closing)
    assert "chain" not in chain.mine_alerts()
    chain.store = np.zeros_like(chain.store)  # Pooled into one stream, they do raise an alert.
    assert "0" in select_alerts(chain.mine_alerts(()), "local ale")


@pytest.mark.parametrize("is_end", [False, True])
def test_a_stuck_rollup_holds_a_store_s_alert_for_a_bounded_time(is_end):
    chain = SimulatedChain(stores=2, days=18, baskets=150)
    chain.add_sales("tea", np.where(chain.day >= 15, 0.5, 0.05))
    settings = make_settings(
        rollups=[{"name": "chain"}], onshelf__enabled=False, alerts__stockouts=False
    )
    harness = EngineHarness(settings, partitions=2)  # Neither partition is ever read to its end.
    harness.feed_batch(read_frame(chain.to_frame(), settings).batch)

    def count_alerts(minutes):
        harness.wall_time_us += minutes * MINUTE
        harness.results += harness.engine.close_due_bins(harness.get_processing_time())
        return len(harness.get_events("alert.raised", "0"))

    assert (count_alerts(0), count_alerts(65)) == (0, 0)
    if is_end:
        harness.finish_input()
    assert count_alerts(0 if is_end else 10) == 1


class PeopleSink(RecordingSink):
    for_people = True


@pytest.mark.parametrize(
    ("options", "expected_streams"),
    [
        ({}, ["chain", "9"]),
        ({"streams": ["7"]}, ["7"]),
        ({"streams": ["7", "chain"]}, ["chain"]),
        ({"parts": True}, ["chain", "7", "9"]),
    ],
)
def test_people_get_one_message_for_a_change_that_they_subscribe_to(options, expected_streams):
    part_of = [{"stream": "chain", "key": "k"}]
    alerts = [{"stream": "chain"}, {"stream": "7", "part_of": part_of}, {"stream": "9"}]
    events = [make_event("test", "alert.raised", data, None) for data in alerts]
    deliveries = [Delivery("", 0, e.id, e.subject, e.kind, e.encode()) for e in events]
    sinks = [(Subscriber(url="test:", **options), PeopleSink())]
    (subscription,) = create_subscriptions(Settings(), sinks, None)
    assert [d.stream for d in subscription.filter_events(deliveries)] == expected_streams
