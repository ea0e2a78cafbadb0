"""`tune`, and the "auto" thresholds."""

import tomllib
from statistics import median

import polars as pl
import pytest

import streamminer
from streamminer.alerts.stockout.builder import is_same_day_stockout
from streamminer.model.errors import InputError
from streamminer.model.settings.load import load_settings
from tests.alerts.simulation import FIELDS, SimulatedStore, make_ramp, make_step, replay_frame

BOTH_MINERS = {"onshelf__enabled": True}


@pytest.fixture(scope="module")
def sales():
    store = SimulatedStore(1, days=23, items=12).add_sales("berries", make_ramp(14, 0.02, 0.3))
    return (
        store.add_sales("milk", make_step(20, 0.2, 0), 1)
        .add_sales(["gin", "tonic"], 0.1, 3)
        .to_frame()
    )


def test_no_threshold_is_tried_under_the_significant_filter(sales):
    tuning = streamminer.tune(sales, fields=FIELDS)
    assert {key for trial in tuning.trials for key in trial.tried} == {"alerts.min_change"}


def test_every_trial_counts_what_a_run_with_its_settings_gives(sales):
    tuning = streamminer.tune(sales, fields=FIELDS, filter="none")
    tried = {key for trial in tuning.trials for key in trial.tried}
    assert tried == {"trend.min_utility", "alerts.min_change", "onshelf.min_share"}
    for trial in tuning.trials:
        harness = replay_frame(
            sales,
            flush=False,
            findings__filter="none",
            alerts__stockouts=True,
            **BOTH_MINERS,
            **trial.changes,
        )
        alerts = harness.get_event_data("alert.raised")
        kinds = [alert["kind"] for alert in alerts if not is_same_day_stockout(alert)]
        counts = [window["counts"] for window in harness.get_event_data("window.closed")]
        assert trial.trends.open == [window_counts["trends"] for window_counts in counts[6:]]
        assert sum(trial.trends.alerts) == len(kinds) - kinds.count("onshelf")
        if trial.onshelf.open:
            assert trial.onshelf.open == [
                window_counts["onshelf"] for window_counts in counts[6::7]
            ]
            assert sum(trial.onshelf.alerts) == kinds.count("onshelf")
    # The sell-out is a same-day alert, which tune does not count.
    assert (sum(tuning.trials[0].trends.alerts), sum(tuning.trials[0].onshelf.alerts)) == (1, 1)


def test_the_command_prints_settings_that_load_and_no_secret(sales, tmp_path, run_cli):
    sales.write_csv(path := tmp_path / "sales.csv")
    settings_path = tmp_path / "given.toml"
    fields = "".join(f'{name} = "{column}"\n' for name, column in FIELDS.items())
    settings_path.write_text(
        f'[fields]\n{fields}[[subscribers]]\nurl = "https://shop.example/hunter2"\n'
    )
    result = run_cli("tune", path, "-c", settings_path, "--window", "5")
    assert "as given" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr
    (suggested_path := tmp_path / "shop.toml").write_text(result.stdout)
    settings = load_settings(suggested_path, environ={})
    assert (settings.trend.window, settings.fields.profit) == (5, "profit")


def test_low_traffic_store_gets_weekly_bins(tmp_path):
    tuning = streamminer.tune(
        SimulatedStore(days=50, baskets=10, items=8).to_frame(), fields=FIELDS
    )
    assert tomllib.loads(tuning.toml())["trend"]["bin"] == "1w"
    assert "trend.bin = 1w, trend.window = 4 (adopted)" in tuning.table()
    (path := tmp_path / "shop.toml").write_text(tuning.toml())
    assert load_settings(path, environ={}).trend == tuning.settings.trend


def test_threshold_with_too_few_findings_is_lowered(sales):
    tuning = streamminer.tune(sales, fields=FIELDS, min_utility=2000)
    assert tuning.changes["trend.min_utility"] < 2000


def test_a_threshold_that_the_limits_would_overrule_is_not_suggested(sales):
    tuning = streamminer.tune(sales, fields=FIELDS, min_share=0.35, findings=1)
    lowest = min(tuning.trials, key=lambda trial: trial.tried.get("onshelf.min_share", 1))
    assert lowest.onshelf.raised == len(lowest.onshelf.open)
    assert "onshelf.min_share" not in tuning.changes
    assert "# No onshelf.min_share tried gives" in tuning.toml()


def test_store_with_too_many_alerts_gets_min_change():
    store = SimulatedStore(days=18, baskets=1000, items=150)
    for offer in range(80):
        store.add_sales(
            f"offer {offer}", make_step(8 + offer // 8, 0.005, 0.06), profit=1 + offer % 8
        )
    tuning = streamminer.tune(
        store.to_frame(), fields=FIELDS, max_size=1, onshelf={"enabled": False}
    )
    (adopted,) = (
        trial for trial in tuning.trials if trial.adopted and "alerts.min_change" in trial.tried
    )
    assert median(adopted.trends.alerts) <= 5 < median(tuning.trials[0].trends.alerts)


def test_input_shorter_than_window_raises_input_error():
    with pytest.raises(InputError, match="a window needs 7 bins, and they fill 5 of 1d"):
        streamminer.tune(SimulatedStore(days=6).to_frame(), fields=FIELDS)


def get_last_window(frame, filter_name="none"):
    return replay_frame(
        frame, **BOTH_MINERS, alerts__enabled=False, findings__filter=filter_name
    ).get_event_data("window.closed")[-1]


def test_auto_thresholds_scale_with_currency():
    frame = SimulatedStore(days=14).to_frame()
    pounds, yen = (
        get_last_window(frame.with_columns(pl.col("profit") * factor)) for factor in (1, 1000)
    )
    for name, rate in (("min_utility", 1000), ("min_slope", 1000), ("min_share", 1)):
        assert yen["thresholds"][name] == pytest.approx(pounds["thresholds"][name] * rate)
    assert yen["counts"] == pounds["counts"]


@pytest.mark.parametrize(("baskets", "items"), [(50, 15), (200, 40), (3000, 40), (3000, 600)])
def test_auto_finds_a_readable_number_in_a_shop_of_any_size(baskets, items):
    store = SimulatedStore(days=14, baskets=lambda day: baskets * (1 + day % 7 / 10), items=items)
    window = get_last_window(store.to_frame())
    assert not window["thresholds"]["raised"]
    assert 5 <= window["counts"]["trends"] <= 500
    assert 5 <= window["counts"]["onshelf"] <= 500


def test_auto_is_the_documented_formula():
    frame = SimulatedStore(days=7).to_frame()
    shares = frame["item"].value_counts(normalize=True)["proportion"]
    root_item_count = (1 / (shares**2).sum()) ** 0.5
    min_utility = frame["profit"].abs().sum() / (32 * root_item_count)
    expected = {"min_utility": min_utility, "min_slope": min_utility / 42}
    expected["min_share"] = 1 / (16 * root_item_count)
    thresholds = get_last_window(frame)["thresholds"]
    assert {name: thresholds[name] for name in expected} == pytest.approx(expected, rel=0.05)
    min_utility = get_last_window(frame, "significant")["thresholds"]["min_utility"]
    turnover = frame["profit"].abs().sum()
    assert min_utility == pytest.approx(turnover / (8 * root_item_count**2), rel=0.05)
