"""`findings.filter` in the settings, the events, `mine`, and the stored state."""

import csv
import json

import polars as pl
import pytest

import streamminer
from streamminer.api.inputs import make_settings
from streamminer_connectors.sources.files import read_frame
from tests.alerts.simulation import (
    FIELDS,
    SimulatedStore,
    make_harness,
    make_ramp,
    make_step,
    replay_frame,
)

ONSHELF_SETTINGS = {"onshelf__enabled": True, "onshelf__horizon": 0}


@pytest.fixture(scope="module")
def sales():
    store = SimulatedStore(days=63, items=12)
    store.add_sales(["berries", "cream"], make_ramp(20, 0.02, 0.3))
    store.add_sales("milk", make_step(16, 0.2, 0, until=19)).add_sales("beer", 0.2)
    store.add_sales("butter", 0.2, profit=make_step(45, 2, 1))
    return store.add_sales("crisps", 0.7, within=store.baskets_by_item["beer"]).to_frame()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("significant", "significant")),
        ({"min_slope": 1}, ("none", "significant")),
        ({"min_utility": 1}, ("none", "significant")),
        ({"min_share": 0.1}, ("significant", "none")),
        ({"onshelf": {"min_utility": 1}}, ("significant", "none")),
        ({"findings": {"filter": "closed"}}, ("closed", "closed")),
        ({"findings": 5, "filter": "closed"}, ("closed", "closed")),
        ({"paper": True}, ("none", "none")),
        ({"paper": True, "filter": "closed"}, ("closed", "closed")),
        ({"min_slope": 1, "filter": "significant"}, ("significant", "significant")),
    ],
)
def test_auto_depends_on_each_miners_thresholds(options, expected):
    settings = make_settings(options)
    assert (settings.trend_filter, settings.onshelf_filter) == expected


@pytest.mark.parametrize("filter_name", ["closed", "significant"])
def test_mine_and_the_service_agree(sales, filter_name):
    options = {"fields": FIELDS, "filter": filter_name, "limits": {"findings": 0}}
    harness = replay_frame(
        sales, findings__filter=filter_name, limits__findings=0, **ONSHELF_SETTINGS
    )
    trends = list(streamminer.mine_trends(sales, flush=True, **options))
    started, ended = map(harness.get_event_data, ("trend.started", "trend.ended"))
    assert len(trends) == len(started) >= 3
    assert all(trend in trends for trend in ended)
    open_itemsets = [tuple(data["items"]) for data in harness.get_event_data("onshelf.entered")]
    for data in harness.get_event_data("onshelf.left"):
        open_itemsets.remove(tuple(data["items"]))
    mined = [tuple(row["items"]) for row in streamminer.mine_onshelf(sales, **options)]
    assert sorted(mined) == sorted(open_itemsets)


@pytest.mark.parametrize("alerts_enabled", [True, False])
def test_daily_restarts_change_no_event(sales, alerts_enabled):
    settings = {"onshelf__enabled": alerts_enabled, "alerts__enabled": alerts_enabled}
    harness = make_harness(**settings)
    for _, day in sales.group_by(pl.col("time").dt.date(), maintain_order=True):
        harness.feed_batch(read_frame(day, harness.settings).batch)
        harness.finish_input()
        harness.save_checkpoint()
        harness.restart_engine()
    harness.finish_input(flush=True)
    assert harness.get_events("") == replay_frame(sales, **settings).get_events("")
    started = harness.get_event_data("trend.started")
    mined = streamminer.mine_trends(sales, fields=FIELDS, flush=True)
    assert sorted(data["z"] for data in started) == sorted(row["z"] for row in mined)


def test_events_have_z_and_the_filtered_count_only_with_a_filter(sales):
    harness = replay_frame(sales, **ONSHELF_SETTINGS)
    for kind in ("trend.started", "trend.ended", "onshelf.entered"):
        assert min(data["z"] for data in harness.get_event_data(kind)) >= 3
    assert harness.get_event_data("window.closed")[-1]["counts"]["filtered"] > 0
    harness = replay_frame(sales, findings__filter="none", **ONSHELF_SETTINGS)
    assert not any("z" in event.data for event in harness.get_events(""))
    assert "filtered" not in harness.get_event_data("window.closed")[-1]["counts"]


def test_noise_does_not_count_towards_the_findings_limit(sales):
    harness = replay_frame(sales, limits__findings=2)
    assert harness.get_events("trend") == replay_frame(sales).get_events("trend")
    assert not any(data["thresholds"]["raised"] for data in harness.get_event_data("window.closed"))


@pytest.mark.parametrize("mine", [streamminer.mine_trends, streamminer.mine_onshelf])
def test_every_format_has_z(sales, tmp_path, mine):
    results = mine(sales, fields=FIELDS)
    expected = [row["z"] for row in results]
    assert results.to_polars()["z"].to_list() == expected
    results.write(tmp_path / "findings.csv")
    with (tmp_path / "findings.csv").open() as file:
        assert [float(row["z"]) for row in csv.DictReader(file)] == expected
    assert 'To see everything, add filter="none".' in " ".join(results.remarks())


@pytest.mark.parametrize("mine", [streamminer.mine_trends, streamminer.mine_onshelf])
def test_top_is_unfiltered_unless_a_filter_is_named(sales, mine):
    assert list(mine(sales, fields=FIELDS, top=2)) == list(
        mine(sales, fields=FIELDS, top=2, filter="none")
    )
    top = list(mine(sales, fields=FIELDS, top=2, filter="significant"))
    significant = list(mine(sales, fields=FIELDS))
    assert len(top) == 2
    assert all(row in significant for row in top)


def test_the_command_filters_and_names_the_flag(sales, tmp_path, run_cli):
    sales.write_csv(path := tmp_path / "sales.csv")
    result = run_cli("mine", "trends", path, "--format", "jsonl")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert {"berries cream", "milk", "butter"} == {" ".join(row["items"]) for row in rows}
    assert "--filter none" in result.stderr
    unfiltered = run_cli("mine", "trends", path, "--format", "jsonl", "--filter", "none")
    assert len(unfiltered.stdout.splitlines()) > 100 * len(rows)
