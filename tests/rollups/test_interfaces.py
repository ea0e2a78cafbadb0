"""Rollups from the command and from Python, and the tables that they read."""

import json
import pickle

import pytest

import streamminer
from streamminer.demo.shop import simulate
from streamminer.model.errors import InputError, SettingsError
from streamminer.model.option_message import get_python_text
from streamminer_connectors.sources.files import load_rollup_tables
from tests.support.sales import make_settings

REGION = {"name": "region", "group_by": "region"}
SETTINGS_FILE = """
stores.file = "stores.csv"
catalogue.file = "items.csv"
rollups = [
  {name = "region", group_by = "region", item_level = "department"},
  {name = "weekly", group_by = "stream", bin = "1w", window = 2},
]
"""


def load_stores(tmp_path, text, rollup=REGION):
    (path := tmp_path / "stores.csv").write_text(text)
    settings = make_settings(stores__file=str(path), rollups=[rollup])
    return load_rollup_tables(settings), settings.rollups[0]


@pytest.mark.parametrize(
    "text",
    [
        "code,name,region\n007,Harbour,North\n8,Hill,North\n",
        "\ufeffStore ID;Store Name;REGION\r\n7;Harbour; North \r\n\r\n8;Hill;north\r\n",
        "store,name,region\n\uff17,Harbour,North\n8,Hill,North.\n",
        "region,store name,store\nNorth,Harbour,7\nNorth,Hill,8\n",
        "store,store no,region\nHarbour,7,North\nHill,8.0,North\nHill,8,North\n",
    ],
)
def test_a_stores_file_is_read_as_people_save_it(tmp_path, text):
    tables, rollup = load_stores(tmp_path, text)
    assert tables.get_store_names(["7", "8", "9"]) == ["Harbour", "Hill", ""]
    assert tables.group_stores(rollup, ["7", "8", "9"]) == {
        "region/North": ["7", "8"],
        "region/(none)": ["9"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("store,area\n7,North\n", "group_by of the rollup region is 'region', but .* has 'store'"),
        ("store,region\n7,North\n7,South\n", "line 3: '7' is listed before with another 'region'"),
        ("size,region\nlarge,North\n", "needs a column with each store's code"),
    ],
)
def test_an_unusable_stores_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises((InputError, SettingsError), match=message):
        load_stores(tmp_path, text)


@pytest.mark.parametrize(
    ("rollup", "setting"),
    [(REGION, "stores.file"), ({"name": "kind", "item_level": "kind"}, "catalogue.file")],
)
def test_a_column_needs_its_file(rollup, setting):
    with pytest.raises(SettingsError, match=f"but {setting} is not set"):
        load_rollup_tables(make_settings(rollups=[rollup]))


def test_run_emits_stores_regions_and_weeks_whose_totals_agree(run_cli, tmp_path):
    sales = simulate(stores=3, days=14, baskets=10).frame()
    sales.write_csv(tmp_path / "sales.csv")
    departments = "".join(f"{item},D{item[-1]}\n" for item in set(sales["item"]))
    (tmp_path / "items.csv").write_text(f"item,department\n{departments}")
    (tmp_path / "stores.csv").write_text("store,region\nHarbour,North\nHillside,North\n")
    (tmp_path / "settings.toml").write_text(SETTINGS_FILE)
    arguments = ["sales.csv", "-c", "settings.toml", "--chain", "--flush", "--filter", "none"]
    events = [*map(json.loads, run_cli("run", *arguments, cwd=tmp_path).stdout.splitlines())]

    totals, streams = {}, set()
    for data in (event["data"] for event in events if event["type"].endswith("window.closed")):
        totals[data.get("rollup")] = totals.get(data.get("rollup"), 0) + data["utility"]
        streams.add(data["stream"])
    assert totals == dict.fromkeys((None, "chain", "region", "weekly"), pytest.approx(totals[None]))
    assert {"chain", "region/North", "region/(none)", "weekly/Old Town", "Harbour"} <= streams
    region_items = {
        i for e in events if e["subject"] == "region/North" for i in e["data"].get("items", ())
    }
    assert region_items
    assert region_items <= {f"D{digit}" for digit in range(10)}


def test_thin_stores_are_pointed_to_the_chain(run_cli, tmp_path):
    sales = simulate(stores=4, days=9, baskets=10).frame()
    sales.write_csv(tmp_path / "sales.csv")
    assert "together too, add --chain." in run_cli("run", "sales.csv", cwd=tmp_path).stderr
    assert any(
        "add chain=True" in note
        for note in map(get_python_text, streamminer.mine_trends(sales).account.remarks)
    )
    results = streamminer.mine_trends(sales, chain=True, filter="none")
    assert "chain" in {row["stream"] for row in results}
    assert not any("thin" in note for note in results.account.remarks)


def test_a_pickled_estimator_continues_its_chain():
    baskets = list(simulate(stores=2, days=8, baskets=10).baskets())

    def collect_events(pickled_index):
        miner = streamminer.StreamMiner(window=3, filter="none", chain=True)
        for index, basket in enumerate(baskets):
            miner = pickle.loads(pickle.dumps(miner)) if index == pickled_index else miner
            miner.learn_one(basket)
        miner.finish(flush=True)
        return [event for event in miner.pop_events() if event["subject"] == "chain"]

    events = collect_events(None)
    windows = [event["data"] for event in events if event["type"].endswith("window.closed")]
    assert sum(window["baskets"] for window in windows) == len(baskets)
    assert collect_events(len(baskets) // 2) == events
