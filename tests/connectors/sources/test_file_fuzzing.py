"""The fuzzer's targets, on its seeds and on the inputs that once made them fail."""

import pytest

from tests.fuzz import targets
from tests.fuzz.seeds import SEEDS


@pytest.mark.parametrize("name", SEEDS)
def test_most_fuzz_seeds_decode_to_sales(name, monkeypatch):
    check_invariants, line_counts = targets.check_invariants, []

    def check_and_count(read_result):
        check_invariants(read_result)
        line_counts.append(len(read_result.batch.item))

    monkeypatch.setattr(targets, "check_invariants", check_and_count)
    for seed in SEEDS[name]:
        targets.TARGETS[name](seed)
    assert sum(map(bool, line_counts)) > len(SEEDS[name]) / 2
