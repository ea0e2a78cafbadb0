"""On a slow machine, the demo sends the same sales in fewer steps and prints the same events."""

from streamminer.demo import scenario
from streamminer.demo.event_sampler import split_events_by_step
from streamminer.model.events import make_event

STEPS = [[(b"key", b"%d" % number)] for number in range(5)]


def test_steps_are_merged_only_while_overdue_and_up_to_the_size_limit(monkeypatch):
    monkeypatch.setattr(scenario, "MAX_STEP_BYTES", 3)
    assert [*scenario.merge_overdue_steps(STEPS, lambda _: False)] == [(1, step) for step in STEPS]
    merged = [*scenario.merge_overdue_steps(STEPS, lambda _: True)]
    assert [count for count, _ in merged] == [3, 2]
    assert [message for _, messages in merged for message in messages] == [
        step[0] for step in STEPS
    ]


def test_events_are_split_by_day_even_if_one_store_is_ahead():
    def create_bin_events(store, day):
        data = {"stream": store, "items": ["A"], "direction": "rising", "start": 0, "end": day}
        return [make_event("shop", kind, data, None) for kind in ("trend.started", "window.closed")]

    a1, a2, b1, b2 = (create_bin_events(store, day) for store in "ab" for day in (1, 2))
    assert split_events_by_step(a1 + a2 + b1 + b2, 2) == [a1 + b1, a2 + b2]
    assert split_events_by_step([], 2) == [[], []]
