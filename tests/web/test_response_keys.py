"""The JSON keys of every HTTP route and of `status` equal the recorded ones.

Several responses take their keys from attribute names, so a rename would change the API silently.
After an intended change, delete `response_keys.json` and run this test to record it again.
"""

import json
from pathlib import Path

from tests.web import grocery

SNAPSHOT_PATH = Path(__file__).with_name("response_keys.json")
ROUTES = ["overview", "streams", "alerts", "feed", "dead-letters"]
ROUTES += [f"findings/{table}" for table in ("rising", "falling", "onshelf")]


def collect_key_paths(value, prefix=""):
    """Return the dotted path of every key in `value`, over all elements of each list."""
    if isinstance(value, list):
        return set().union(*(collect_key_paths(element, prefix) for element in value))
    if not isinstance(value, dict):
        return set()
    nested_paths = (collect_key_paths(child, f"{prefix}{key}.") for key, child in value.items())
    return {prefix + key for key in value}.union(*nested_paths)


def test_response_keys_are_the_recorded_ones(dashboard, run_cli):
    responses = {route: dashboard.get_json(route) for route in ROUTES}
    responses["items"] = dashboard.get_json("items", stream="Harbour")
    responses["itemset"] = dashboard.get_json(
        "itemset", stream="Harbour", item=grocery.RISING_ITEMS
    )
    responses["alerts?repeats=false"] = dashboard.get_json("alerts", repeats="false")
    responses["findings/rising?repeats=false"] = dashboard.get_json(
        "findings/rising", repeats="false"
    )
    state = dashboard.service.settings.service.state
    responses["status"] = json.loads(run_cli("status", "--state", state, "--format=json").stdout)
    key_paths = {name: sorted(collect_key_paths(body)) for name, body in responses.items()}
    is_recorded = SNAPSHOT_PATH.exists()
    if not is_recorded:
        lines = [f"{json.dumps(name)}: {json.dumps(paths)}" for name, paths in key_paths.items()]
        SNAPSHOT_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert is_recorded, f"recorded {SNAPSHOT_PATH}; review it and run the test again"
    assert key_paths == json.loads(SNAPSHOT_PATH.read_text())
