"""The work and findings limits, "auto" thresholds, threads, cancellation, and int64 overflow."""

import pickle
import random
import signal
import sys
import threading
import traceback
from fractions import Fraction

import numpy as np
import pytest

from streamminer.api.keyboard_interrupt import run_cancellable
from streamminer.batch.mining import apply_threshold
from streamminer.mining import thresholds
from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.onshelf.foshu import mine_top_onshelf
from streamminer.mining.result_tables import concat_tables
from streamminer.mining.search import dfs_kernel, parallel, state, strategies
from streamminer.mining.search.queries import UtilityQuery
from streamminer.model.errors import InputError, OverBudgetError, SearchCancelledError
from tests.mining.datasets import (
    UNIT,
    EncodedDataset,
    make_dense_bins,
    make_mining_settings,
    make_onshelf_miner,
    make_random_bins,
    make_trend_miner,
)
from tests.support import reference

LIMITS = [{"work": 1}, {"work": 2_500}, {"findings": 1}, {"findings": 9}]
LIMITS += [{"work": 4_000, "findings": 12}]


def get_open_trends(dataset, miner):
    return {row[:2] for row in dataset.decode_trends(miner.open_findings)}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("limits", LIMITS)
def test_trends_are_exact_at_the_threshold_reached(seed, limits):
    bins = make_random_bins(random.Random(seed), 9, max_baskets=8)
    trend = {"window": 3, "min_utility": 0, "min_slope": 0.5}
    dataset, reencoded = EncodedDataset(bins, seed), EncodedDataset(bins, seed + 1)
    miner, restored_miner = make_trend_miner(make_mining_settings(trend, **limits)), None
    for closed_count in range(3, len(bins) + 1):
        window, previous = bins[closed_count - 3 : closed_count], get_open_trends(dataset, miner)
        update = miner.process_bins(dataset.bins[:closed_count], 1, dataset.item_hashes)
        continuing = previous & reference.find_qualifying_itemsets(
            window, make_mining_settings(trend)
        )
        new = reference.find_qualifying_itemsets(
            window, make_mining_settings(trend), min_utility=update.min_utility
        )
        assert get_open_trends(dataset, miner) == continuing | new
        assert len(miner.open_findings) <= limits.get("findings", len(miner.open_findings))
        assert update.is_threshold_raised == (update.min_utility > 0)

        restored_miner = make_trend_miner(
            make_mining_settings(trend, threads=3, **limits),
            restored_miner and restored_miner.open_findings,
        )
        restored_update = restored_miner.process_bins(
            reencoded.bins[:closed_count], 1, reencoded.item_hashes
        )
        assert (restored_update.min_utility, restored_update.examined_count) == (
            update.min_utility,
            update.examined_count,
        )
        assert reencoded.decode_trends(restored_update.started) == dataset.decode_trends(
            update.started
        )
        assert reencoded.decode_trends(restored_update.ended) == dataset.decode_trends(update.ended)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize("onshelf", [{"min_share": 0.05}, {"min_utility": 2}])
def test_onshelf_is_exact_at_the_threshold_reached(seed, limits, onshelf):
    periods = make_random_bins(random.Random(seed), 7, max_baskets=8)
    unlimited_settings = make_mining_settings(onshelf=onshelf)
    dataset, reencoded = EncodedDataset(periods, seed), EncodedDataset(periods, seed + 1)
    miner = make_onshelf_miner(make_mining_settings(onshelf=onshelf, **limits))
    restored_miner = None
    for closed_count in range(1, len(periods) + 1):
        horizon = slice(max(closed_count - 3, 0), closed_count)
        previous = set(dataset.decode_itemsets(miner.open_findings))
        update = miner.process_horizon(dataset.periods[horizon], dataset.item_hashes)
        continuing = (
            previous & reference.find_onshelf_itemsets(periods[horizon], unlimited_settings).keys()
        )
        new = reference.find_onshelf_itemsets(
            periods[horizon], unlimited_settings, update.min_share, update.min_utility
        ).keys()
        assert set(dataset.decode_itemsets(miner.open_findings)) == continuing | new
        assert len(miner.open_findings) <= limits.get("findings", len(miner.open_findings))

        restored_miner = make_onshelf_miner(
            make_mining_settings(onshelf=onshelf, threads=3, **limits),
            restored_miner and restored_miner.open_findings,
        )
        restored_update = restored_miner.process_horizon(
            reencoded.periods[horizon], reencoded.item_hashes
        )
        assert (restored_update.min_share, restored_update.min_utility) == (
            update.min_share,
            update.min_utility,
        )
        assert restored_update.examined_count == update.examined_count
        assert reencoded.decode_onshelf(restored_update.entered) == dataset.decode_onshelf(
            update.entered
        )
        assert reencoded.decode_onshelf(restored_update.left) == dataset.decode_onshelf(update.left)


@pytest.mark.parametrize("limits", [{"work": 120_000}, {"findings": 30}])
def test_limits_raise_threshold_and_keep_some_findings(limits):
    dataset = EncodedDataset(make_dense_bins(0, 2, item_count=9))
    miner = make_onshelf_miner(make_mining_settings(onshelf={"min_share": 0.01}, **limits))
    update = miner.process_horizon(dataset.periods, dataset.item_hashes)
    assert update.is_threshold_raised
    assert update.min_share > 0.01
    assert 0 < len(update.entered) < 2**9 - 1


@pytest.mark.parametrize(
    "sections",
    [
        {"trend": {"window": 2, "min_utility": 1, "min_slope": 0}},
        {"onshelf": {"min_share": 0}},
        {"onshelf": {"min_utility": 1}},
    ],
)
def test_work_limit_error_names_feasible_threshold(sections):
    dataset = EncodedDataset(make_dense_bins(1, 4))

    def run_miner(settings):
        if "trend" in sections:
            return (
                make_trend_miner(settings, strict=True)
                .process_bins(dataset.bins, 4, dataset.item_hashes)
                .started
            )
        return (
            make_onshelf_miner(settings, strict=True)
            .process_horizon(dataset.periods, dataset.item_hashes)
            .entered
        )

    settings = make_mining_settings(**sections, work=3_000_000, findings=5)
    with pytest.raises(
        OverBudgetError, match=r"would finish with \w+\.min_\w+ = [\d.]+\. "
    ) as error:
        run_miner(settings)
    threshold = pickle.loads(pickle.dumps(error.value)).setting
    assert len(run_miner(apply_threshold(settings, threshold))) > 5


def test_matches_are_not_stored_until_the_search_fits_the_work_limit(monkeypatch):
    dataset = EncodedDataset(make_dense_bins(1, 2, item_count=12))
    stored_sizes, run_slice = [], state.SearchState.run_slice

    def record_stored_size(search, *arguments):
        run_slice(search, *arguments)
        stored_sizes.append(search.match_bytes)

    def mine(work):
        settings = make_mining_settings(onshelf={"min_utility": 1}, work=work, threads=1)
        miner = make_onshelf_miner(settings, strict=True)
        return dataset.decode_onshelf(
            miner.process_horizon(dataset.periods, dataset.item_hashes).entered
        )

    monkeypatch.setattr(state.SearchState, "run_slice", record_stored_size)
    monkeypatch.setattr(parallel, "WORK_PER_SLICE", 10_000)
    monkeypatch.setattr(strategies, "MAX_SPECULATIVE_BYTES", 20_000)
    with pytest.raises(OverBudgetError):
        mine(work=800_000)
    assert max(stored_sizes) < 25_000
    assert mine(work=10**9) == mine(work=0)
    assert max(stored_sizes) > 250_000


@pytest.mark.parametrize(("min_share", "searches_horizon"), [(0.32, False), (0.01, True)])
def test_strict_miner_searches_the_horizon_only_with_many_candidates(
    min_share, searches_horizon, monkeypatch
):
    periods, calls, search_all = make_dense_bins(7, 3, item_count=8), [], strategies.search_all
    monkeypatch.setattr(
        strategies, "search_all", lambda *args: calls.append(1) or search_all(*args)
    )
    settings = make_mining_settings(onshelf={"min_share": min_share}, threads=2)
    dataset, miner = EncodedDataset(periods), make_onshelf_miner(settings, strict=True)
    findings = miner.process_horizon(dataset.periods, dataset.item_hashes).entered
    expected = reference.find_onshelf_itemsets(periods, settings)
    assert expected
    assert set(dataset.decode_itemsets(findings)) == expected.keys()
    assert bool(calls) == searches_horizon


def test_top_k_raises_over_work_limit():
    dataset = EncodedDataset(make_dense_bins(1, 2))
    settings = make_mining_settings(work=10_000)
    with pytest.raises(OverBudgetError, match="best 5,000"):
        mine_top_onshelf(
            dataset.periods, dataset.item_hashes, settings.onshelf, settings.limits, 5_000
        )


def test_a_trend_keeps_its_auto_thresholds(monkeypatch):
    utilities = [10, 20, 30, 40, 41, 60]
    dataset = EncodedDataset(
        [[{"a": value * UNIT, "b": value * UNIT * (value > 20)}] for value in utilities]
    )
    auto_thresholds = iter([(1, 5 * UNIT), (10**9, 10**9), (10**9, 10**9), (1, 1), (10**9, 10**9)])
    monkeypatch.setattr(
        thresholds, "compute_trend_thresholds", lambda window: next(auto_thresholds)
    )
    miner = make_trend_miner(make_mining_settings({"window": 2}, max_size=1))
    updates = [
        miner.process_bins(dataset.bins[:closed_count], 1, dataset.item_hashes)
        for closed_count in range(2, 7)
    ]
    assert [dataset.decode_itemsets(update.started) for update in updates] == [
        [("a",)],
        [],
        [],
        [("b",)],
        [],
    ]
    assert not any(len(update.ended) for update in updates)


def test_an_itemset_keeps_its_auto_share(monkeypatch):
    dataset = EncodedDataset([[{"a": a * UNIT}, {"b": (10 - a) * UNIT}] for a in (6, 7, 1)])
    shares = iter([Fraction(1, 2), Fraction(95, 100), Fraction(95, 100)])
    monkeypatch.setattr(thresholds, "compute_share_threshold", lambda horizon: next(shares))
    miner = make_onshelf_miner(make_mining_settings())
    updates = [
        miner.process_horizon(dataset.periods[:closed_count], dataset.item_hashes)
        for closed_count in (1, 2, 3)
    ]
    assert [(len(update.entered), len(update.left)) for update in updates] == [
        (1, 0),
        (0, 0),
        (0, 1),
    ]


def test_removed_numeric_threshold_keeps_no_finding_open(monkeypatch):
    dataset = EncodedDataset([[{"a": 9 * UNIT}, {"b": UNIT}]])
    miner = make_onshelf_miner(make_mining_settings(onshelf={"min_share": 0.01}))
    miner.process_horizon(dataset.periods, dataset.item_hashes)
    monkeypatch.setattr(thresholds, "compute_share_threshold", lambda horizon: Fraction(1, 2))
    update = make_onshelf_miner(make_mining_settings(), miner.open_findings).process_horizon(
        dataset.periods, dataset.item_hashes
    )
    assert dataset.decode_itemsets(update.left) == [("b",)]


@pytest.mark.parametrize(
    "change", [{"min_utility": 500}, {"min_slope": 11}, {"direction": "falling"}, {"window": 3}]
)
def test_changed_settings_apply_from_the_next_window(change):
    dataset = EncodedDataset([[{"a": value * UNIT}] for value in (10, 20, 30)])
    trend = {"window": 2, "min_utility": 1, "min_slope": 1}
    miner = make_trend_miner(make_mining_settings(trend))
    miner.process_bins(dataset.bins[:2], 1, dataset.item_hashes)
    update = make_trend_miner(
        make_mining_settings(trend | change), miner.open_findings
    ).process_bins(dataset.bins, 1, dataset.item_hashes)
    assert dataset.decode_trends(update.ended) == dataset.decode_trends(miner.open_findings)
    assert len(update.started) == ("window" in change)


def test_open_trend_includes_amended_and_inserted_bins():
    dataset = EncodedDataset([[{"a": 1}]])
    bins = {
        index: dataset.encode_bin([{"a": value}], index)
        for index, value in {0: 1, 2: 20, 4: 300, 5: 4000}.items()
    }
    miner = make_trend_miner(make_mining_settings({"window": 3, "min_utility": 0, "min_slope": 0}))
    miner.process_bins([bins[0], bins[2], bins[4]], 1, dataset.item_hashes)
    amended_bins = [
        bins[2],
        dataset.encode_bin([{"a": 50}], 3),
        dataset.encode_bin([{"a": 300}, {"a": 400}], 4),
        bins[5],
    ]
    miner.process_bins(amended_bins, 1, dataset.item_hashes)
    assert (miner.open_findings.utility.tolist(), miner.open_findings.baskets.tolist()) == (
        [4771],
        [6],
    )


def test_thresholds_are_exact_where_floats_are_not():
    large_utility = 10**17
    dataset = EncodedDataset(
        [[{"a": large_utility}, {"b": large_utility - 1}, {"c": 8 * large_utility + 1}]]
    )
    miner = make_onshelf_miner(make_mining_settings(onshelf={"min_share": 0.1}), strict=True)
    assert sorted(
        dataset.decode_itemsets(miner.process_horizon(dataset.periods, dataset.item_hashes).entered)
    ) == [("a",), ("c",)]

    dataset = EncodedDataset(
        [[{"a": 1, "b": 2}], [{"a": large_utility + 1, "b": large_utility + 1}]]
    )
    trend = {"window": 2, "min_utility": 0, "min_slope": large_utility / UNIT}
    update = make_trend_miner(make_mining_settings(trend, max_size=1)).process_bins(
        dataset.bins, 1, dataset.item_hashes
    )
    assert dataset.decode_itemsets(update.started) == [("a",)]


def test_maximum_thresholds_match_nothing():
    dataset = EncodedDataset([[{"a": 10**15}]] * 1_000)
    trend = {"window": 1_000, "min_utility": 0, "min_slope": 1e14}
    small = EncodedDataset([[{"a": index}] for index in range(1_000)])
    assert not len(
        make_trend_miner(make_mining_settings(trend))
        .process_bins(small.bins, 1, small.item_hashes)
        .started
    )
    miner = make_onshelf_miner(make_mining_settings(onshelf={"min_share": 1e14}), strict=True)
    assert not len(miner.process_horizon(dataset.periods, dataset.item_hashes).entered)


def test_possible_overflow_raises_input_error():
    dataset = EncodedDataset([[{"a": 2**61, "b": -(2**61)}]] * 2)
    with pytest.raises(InputError, match="counted exactly"):
        make_trend_miner(make_mining_settings({"window": 2})).process_bins(
            dataset.bins, 1, dataset.item_hashes
        )


def test_thousand_line_basket_stays_within_work_limit():
    large_basket = {f"i{item}": UNIT + item for item in range(1_000)}
    dataset = EncodedDataset([[large_basket] * 3])
    max_utility = sum(sorted(large_basket.values())[-4:]) * 3
    settings = make_mining_settings(
        onshelf={"min_utility": (max_utility - 3) / UNIT}, max_size=4, work=1_000_000
    )
    findings = (
        make_onshelf_miner(settings, strict=True)
        .process_horizon(dataset.periods, dataset.item_hashes)
        .entered
    )
    assert sorted(findings.utility.tolist()) == [max_utility - 3, max_utility]


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_give_the_same_rows_in_the_same_order(threads, monkeypatch):
    splits, split = [], state.SearchState.split_remaining
    monkeypatch.setattr(
        state.SearchState, "split_remaining", lambda self: splits.append(1) or split(self)
    )
    monkeypatch.setattr(parallel, "WORK_PER_SLICE", 8_000)
    bins, results = make_dense_bins(2, 5, item_count=11), []
    for thread_count in (1, threads):
        dataset = EncodedDataset(bins, thread_count)
        trend = {"window": 2, "min_utility": 300, "min_slope": 5}
        settings = make_mining_settings(trend, {"min_share": 0.1}, threads=thread_count)
        trends = make_trend_miner(settings, strict=True).process_bins(
            dataset.bins, 5, dataset.item_hashes
        )
        onshelf = make_onshelf_miner(settings, strict=True).process_horizon(
            dataset.periods, dataset.item_hashes
        )
        results.append(
            (
                dataset.decode_trends(trends.ended),
                dataset.decode_onshelf(onshelf.entered),
                onshelf.examined_count,
            )
        )
    assert results[0] == results[1]
    assert all(results[0])
    assert len(splits) > 2


@pytest.mark.parametrize("partition_count", [1, 2, 7])
def test_search_resumes_from_any_partition(partition_count):
    dataset = EncodedDataset(make_dense_bins(3, 3, item_count=9))
    database = state.build_database(
        [period.bins for period in dataset.periods], dataset.item_hashes
    )
    constraints = (
        UtilityQuery(make_mining_settings().limits, 300 * UNIT, (1, 1, 1))
        .build_constraints(3)
        ._replace(window_size=2)
    )
    full_search = state.SearchState(database, constraints, range(2))
    full_search.run_slice(2**60)
    pending, matches, work = [state.SearchPartition(range(2))], [], 0
    while pending:
        search = state.SearchState.from_partition(database, constraints, pending.pop(0))
        search.run_slice(9_000)
        matches.append(search.collect_matches())
        work += search.work_by_window
        pending[:0] = [
            subpartition
            for partition in search.get_remaining_partitions()
            for subpartition in partition.split_partition(partition_count)
        ]
    assert len(matches) > 10
    assert dataset.decode_itemsets(concat_tables(matches)) == dataset.decode_itemsets(
        full_search.collect_matches()
    )
    assert np.array_equal(work, full_search.work_by_window)


@pytest.fixture
def endless_search(monkeypatch):
    """A function that starts a non-terminating search, and an event that is set once it runs."""
    dataset = EncodedDataset(make_dense_bins(4, 1, item_count=90, basket_count=200))
    started_event = threading.Event()
    visit_nodes = dfs_kernel.visit_nodes

    def visit_and_discard(database, constraints, stacks, scratch, output, max_work, max_matches):
        stacks.counters[0]["match_count"] = 0
        if stacks.counters[0]["examined_count"] > 10_000:
            started_event.set()
        return visit_nodes(database, constraints, stacks, scratch, output, max_work, max_matches)

    def run_miner(threads, cancellation_token=None):
        settings = make_mining_settings(onshelf={"min_utility": 1}, threads=threads)
        make_onshelf_miner(
            settings, strict=True, cancellation_token=cancellation_token
        ).process_horizon(dataset.periods, dataset.item_hashes)

    monkeypatch.setattr(dfs_kernel, "visit_nodes", visit_and_discard)
    yield run_miner, started_event
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("search")]


@pytest.mark.parametrize("threads", [1, 3])
def test_cancellation_ends_search(endless_search, threads):
    (run_miner, started_event), cancellation_token = endless_search, CancellationToken()
    threading.Thread(
        target=lambda: started_event.wait() and cancellation_token.cancel(), daemon=True
    ).start()
    with pytest.raises(SearchCancelledError):
        run_miner(threads, cancellation_token)


@pytest.mark.parametrize("threads", [1, 3])
def test_sigint_ends_search_on_main_thread(endless_search, threads):
    (run_miner, started_event), main_thread_id = endless_search, threading.get_ident()
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    def send_sigint():
        started_event.wait()
        signal.pthread_kill(main_thread_id, signal.SIGINT)

    threading.Thread(target=send_sigint, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            run_miner(threads)
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def test_sigint_on_another_thread_cancels_the_call():
    tokens, previous_handler = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    main_thread_id, finished_event = threading.get_ident(), threading.Event()

    def signal_own_thread(token):
        tokens.append(token)
        while not is_waiting_for_result(sys._current_frames()[main_thread_id]):
            pass
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        tokens.append(finished_event.wait(10))

    def is_waiting_for_result(frame):
        names = [entry.name for entry in traceback.extract_stack(frame)]
        return names[-1] == "wait" and "start" not in names

    try:
        with pytest.raises(KeyboardInterrupt):
            run_cancellable(signal_own_thread)
        [token] = tokens
    finally:
        finished_event.set()
        signal.signal(signal.SIGINT, previous_handler)
    with pytest.raises(SearchCancelledError):
        token.raise_if_cancelled()


def test_period_close_searches_only_new_period(monkeypatch):
    dataset = EncodedDataset(make_dense_bins(5, 6, item_count=6))
    miner = make_onshelf_miner(make_mining_settings(onshelf={"min_share": 0.3}))
    miner.process_horizon(dataset.periods[:5], dataset.item_hashes)
    searched_line_counts, visit_nodes = set(), dfs_kernel.visit_nodes
    monkeypatch.setattr(
        dfs_kernel,
        "visit_nodes",
        lambda *args: searched_line_counts.add(len(args[0].items)) or visit_nodes(*args),
    )
    monkeypatch.delattr(strategies, "search_within_limits")
    miner.process_horizon(dataset.periods[1:], dataset.item_hashes)
    assert searched_line_counts == {len(dataset.bins[5].items)}
    assert len(miner.open_findings)


def test_candidate_overflow_falls_back_to_full_search():
    periods = make_dense_bins(6, 4, item_count=5)
    periods[1] = [{f"i{item}": 50 * UNIT for item in range(11)}]
    dataset = EncodedDataset(periods)
    settings = make_mining_settings(onshelf={"min_share": 0.2}, min_baskets=2)
    miner = make_onshelf_miner(settings)
    for first in range(3):
        miner.process_horizon(dataset.periods[first : first + 2], dataset.item_hashes)
        expected = reference.find_onshelf_itemsets(periods[first : first + 2], settings)
        assert set(dataset.decode_itemsets(miner.open_findings)) == expected.keys()
