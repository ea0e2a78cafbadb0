"""`streamminer check`, and the real exports."""

import json
import tomllib

import pytest
from click.testing import CliRunner

from streamminer.cli.check import command
from streamminer.model.errors import InputError
from tests.support.brokers import open_default_broker
from tests.support.read_results import ReadSummary

SALES = """receipt,time,item,qty,unit_price
7,2026-03-13 09:15,\x1b[2JTea,2,2.5
8,2026-03-14 10:00,Tea,1,2.5
"""


def test_the_real_exports_give_their_figures(shared):
    for export in tomllib.loads((shared / "cases/exports.toml").read_text())["export"]:
        result = CliRunner().invoke(command, [str(shared / export["file"]), "--format", "json"])
        if "refused" in export:
            assert "item details export" in str(result.exception)
            continue
        report = json.loads(result.stdout)
        assert (report["baskets"], report["lines"]) == (export["baskets"], export["lines"])
        assert report["utility"] == pytest.approx(export["utility"], abs=export.get("within", 0))
        assert report["rejected"] == 0


@pytest.mark.parametrize("name", ["online_retail", "foodmart"])
def test_inference_matches_the_explicit_mapping(shared, name):
    fields = tomllib.loads((shared / f"cases/{name}.toml").read_text())["fields"]
    overrides = {"basket": fields["basket"]} if name == "foodmart" else {}
    summary = ReadSummary.from_files([shared / f"data/retail/{name}.csv.gz"], **overrides)
    assert summary.fields == {field: column for field, column in fields.items() if column}


def test_ta_fengs_amount_is_offered_as_its_quantity(shared):
    with pytest.raises(InputError, match='quantity = "AMOUNT"\namount = "SALES_PRICE"'):
        ReadSummary.from_files([shared / "data/retail/ta_feng.csv.gz"])


def test_the_printed_mapping_gives_the_same_lines(shared, run_cli):
    path = shared / "data/pos/shopify_orders.csv"
    output = run_cli("check", path).stdout
    assert "10.60" in output
    fields = tomllib.loads(output[output.index("[fields]") :].split("\n\n")[0])["fields"]
    assert ReadSummary.from_files([path], **fields).lines == ReadSummary.from_files([path]).lines


def test_check_shows_baskets_totals_and_rejected_rows(run_cli):
    output = run_cli("check", "-", input=SALES + "9,never,Tea,1,2.5\n").stdout
    for part in (
        'price = "unit_price"',
        "Basket 7 at 2026-03-13T09:15:00",
        "7.50",
        "line 4: 'time'",
    ):
        assert part in output
    assert "\x1b" not in output


def test_check_validates_settings_with_no_source(run_cli):
    assert "valid" in run_cli("check").stdout
    assert (
        "whole number of bins" in run_cli("check", "--bin", "1w", "--period", "1d", status=2).stderr
    )


def test_checking_a_topic_commits_no_offsets(run_cli):
    basket = {"id": "1", "time": "2026-03-13T09:15:00", "lines": [{"item": "A", "price": 2.5}]}
    with open_default_broker() as broker:
        topic = broker.create_unique_topic()
        values = [json.dumps(message) for message in (basket, basket, basket | {"id": "2"})]
        broker.send_records(topic, [*values, b"{"], partition=0)
        reports = [
            run_cli("check", broker.get_url(topic), "--format", "json").stdout for _ in range(2)
        ]
    report = json.loads(reports[0])
    assert (report["baskets"], report["utility"], report["messages"]) == (2, 5, 4)
    assert report["rejections"][0]["place"] == "partition 0, offset 3"
    assert reports[1] == reports[0]


def test_a_topic_that_cannot_be_read_gets_a_mapping_to_edit(run_cli):
    with open_default_broker() as broker:
        topic = broker.create_unique_topic()
        sale = {"id": "1", "rungUp": 1795435295, "lines": [{"item": "A", "price": 2.5}]}
        broker.send_records(topic, [json.dumps(sale)], partition=0)
        error_text = run_cli("check", broker.get_url(topic), status=2).stderr
    assert "Its fields are 'id', 'rungUp', 'lines.item', 'lines.price'." in error_text
    assert 'time = ""  # fill in' in error_text
