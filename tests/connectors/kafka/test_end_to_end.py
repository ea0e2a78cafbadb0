"""Features that span the source and the service, through the installed command and a broker."""

import json

from tests.connectors.serialization.test_schema_registry import (  # noqa: F401
    ORDER_SCHEMA,
    SALE,
    encode_framed,
    registry,
)
from tests.support.daemon import read_file_events


def make_basket(day, minute, item):
    """It has no id, so a record that is read twice counts twice."""
    time, lines = f"2025-03-{day:02}T10:{minute:02}:00", [{"item": item, "price": 2}]
    return json.dumps({"time": time, "stream": "S1", "lines": lines})


def read_closed_windows(path):
    events = map(json.loads, read_file_events(path)["S1"])
    return [event["data"] for event in events if event["type"] == "streamminer.window.closed"]


def test_evicted_dead_letters_are_replayed_from_the_broker(full_broker, run_cli, tmp_path):
    topic, catalogue, output = (
        full_broker.create_unique_topic(2),
        tmp_path / "costs.csv",
        tmp_path / "out.jsonl",
    )
    state = ["--state", tmp_path / "state"]
    run = ["run", full_broker.get_url(topic), "--until-end", "--to", output, *state]
    run += [f"--set=catalogue.file={catalogue}", "--set=service.dead_letters=7"]
    catalogue.write_text("item,cost\ntea,1\n")
    full_broker.send_records(
        topic, [make_basket(3, index, "tea" if index % 5 < 2 else "jam") for index in range(50)]
    )
    run_cli(*run)
    catalogue.write_text("item,cost\ntea,1\njam,1\n")
    run_cli("dead-letters", "replay", *state)
    run_cli(*run)
    full_broker.send_records(topic, [make_basket(5, index, "tea") for index in range(9)])
    run_cli(*run)
    assert read_closed_windows(output)[0]["baskets"] == 50


def test_a_refund_in_a_binary_cloudevent_is_no_sale(broker, run_cli, tmp_path):
    topic, output = broker.create_unique_topic(), tmp_path / "out.jsonl"
    event_types = [b"completed"] * 6 + [b"refunded"]
    headers = [
        [
            ("ce_specversion", b"1.0"),
            ("ce_id", b"%d" % index),
            ("ce_type", b"shop.order." + event_type),
        ]
        for index, event_type in enumerate(event_types)
    ]
    broker.send_records(
        topic, [make_basket(3, index, "tea") for index in range(7)], headers=headers
    )
    run_cli("run", broker.get_url(topic), "--flush", "--to", output, "--state", tmp_path / "state")
    assert read_closed_windows(output)[0]["utility"] == 6 * 2 - 2
    assert (
        json.loads(run_cli("check", broker.get_url(topic), "--format", "json").stdout)["utility"]
        == 10
    )


def test_avro_is_decoded_with_the_schema_id_in_a_header(broker, registry, run_cli):  # noqa: F811
    topic, message = broker.create_unique_topic(), encode_framed(1, SALE, ORDER_SCHEMA)
    schema_id, value = message[:5], message[5:]
    broker.send_records(topic, [value], headers=[[("__value_schema_id", schema_id)]])
    option = f"--set=source.registry={registry.source['registry']}"
    report = json.loads(run_cli("check", broker.get_url(topic), option, "--format", "json").stdout)
    assert (report["baskets"], report["rejected"]) == (1, 0)
