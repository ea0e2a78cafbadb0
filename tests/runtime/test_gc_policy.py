"""Frozen objects are skipped by collections, but only until the next unfreeze."""

import gc
import weakref

import pytest

from streamminer.runtime import gc_policy


class ReferenceCycle:
    def __init__(self):
        self.itself = self


def test_a_frozen_cycle_survives_until_the_next_unfreeze(monkeypatch):
    monkeypatch.setattr(gc_policy, "MAX_PAUSE_SECONDS", -1)
    with gc_policy.apply_gc_policy(limit_pauses=True):
        cycle = ReferenceCycle()
        reference = weakref.ref(cycle)
        gc.collect()
        del cycle
        gc.collect()
        assert reference()
        monkeypatch.setattr(gc_policy, "UNFREEZE_INTERVAL_SECONDS", -1)
        gc.collect()
        assert not reference()


@pytest.mark.parametrize("limit_pauses", [False, True])
def test_the_thresholds_and_callbacks_are_restored(limit_pauses):
    configuration = gc.get_threshold(), gc.callbacks.copy()
    with gc_policy.apply_gc_policy(limit_pauses=limit_pauses):
        assert gc.get_threshold()[0] == gc_policy.YOUNG_GENERATION_THRESHOLD
    assert (gc.get_threshold(), gc.callbacks) == configuration
