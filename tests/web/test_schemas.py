"""The published schemas are current, and real events and settings agree with them."""

import json
import re
from typing import get_args

import msgspec
import pytest
from jsonschema import Draft202012Validator

from streamminer.model.event_data import EVENT_DATA_TYPES
from streamminer.model.events import EventKind
from streamminer.model.schemas import build_events_schema, build_settings_schema
from tests.conftest import ROOT

DOCS = ROOT / "docs"


@pytest.mark.parametrize("subject", ["events", "settings"])
def test_the_published_schema_is_current(run_cli, subject):
    printed = json.loads(run_cli("schema", subject).stdout)
    Draft202012Validator.check_schema(printed)
    path = f"schemas/{subject}.schema.json"
    published = json.loads((DOCS / path).read_bytes())
    assert published == printed, f"Run: streamminer schema {subject} > docs/{path}"


def test_real_events_are_valid_and_have_no_undeclared_field(dashboard):
    schema = build_events_schema()
    for definition in (schema, *schema["$defs"].values()):
        definition["additionalProperties"] = False
    validator = Draft202012Validator(schema)
    # One of each shape is enough, and validating thousands is slow.
    shapes = {
        (event.kind, event.data.get("kind"), str(event.data.get("evidence", {}).keys())): event
        for event in dashboard.read_events()
    }
    assert {event.kind for event in shapes.values()} >= set(get_args(EventKind.__value__)) - {
        "feed.changed"
    }
    for event in shapes.values():
        document = json.loads(event.encode())
        validator.validate(document)
        del document["data"]["stream"]
        assert not validator.is_valid(document)


def test_the_settings_schema_accepts_valid_settings_and_rejects_invalid_ones(dashboard):
    validator = Draft202012Validator(build_settings_schema())
    validator.validate(json.loads(msgspec.json.encode(dashboard.service.settings)))
    for invalid_settings in ({"trends": {}}, {"trend": {"window": 1}}, {"subscribers": [{}]}):
        assert not validator.is_valid(invalid_settings)


def test_the_events_page_names_every_event_and_field():
    assert set(EVENT_DATA_TYPES) == set(get_args(EventKind.__value__))
    text, schema = (DOCS / "events.md").read_text(encoding="utf-8"), build_events_schema()
    fields = {
        name
        for definition in (schema, *schema["$defs"].values())
        for name in definition["properties"]
    }
    assert fields | set(EVENT_DATA_TYPES) <= set(re.findall(r"`([\w.]+)`", text))
    [example] = re.findall(r"```json\n(.*?)```", text, re.DOTALL)
    Draft202012Validator(schema).validate(json.loads(example))
