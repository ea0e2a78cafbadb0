"""URLs resolve to connectors in any installed package, and are displayed without secrets."""

import os
import re

import pytest

from streamminer.model.errors import SettingsError
from streamminer.model.settings import Settings
from streamminer.model.settings.subscribers import Subscriber
from streamminer_connectors import plugins
from streamminer_connectors.plugins import is_live, open_sink, open_source, redact_url
from tests.conftest import ROOT


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("-", "-"),
        ("out/events.jsonl", "out/events.jsonl"),
        ("kafka://a:1,b:2/events", "kafka://a:1,b:2/events"),
        ("kafka://u:secret@a:1/events", "kafka://a:1/events"),
        ("kafka://a:1/events?password=secret", "kafka://a:1/…"),
        ("https://example.com", "https://example.com"),
        ("https://example.com/secret", "https://example.com/…"),
        (" HTTPS://u:secret@example.com?key=secret", "https://example.com/…"),
        ("https://u:sec/ret@example.com", "https://…"),
        ("slack://secret/secret/secret", "slack://…"),
        ("${HOOK}", "${HOOK}"),
    ],
)
def test_redact(url, expected):
    assert redact_url(url) == expected


def test_only_a_registered_scheme_is_live(monkeypatch):
    monkeypatch.setenv("SALES", "kafka://localhost/sales")
    assert all(map(is_live, ["kafka://localhost/sales", "${SALES}"]))
    assert not any(map(is_live, ["-", "kafka", "kafka.csv", r"C:\sales.csv"]))
    with pytest.raises(SettingsError, match="The sources are: kafka://"):
        open_source("pulsar://localhost/sales", Settings(), None)


@pytest.mark.parametrize("has_notify_extra", [True, False])
def test_unknown_scheme_error_lists_installed_sinks(monkeypatch, has_notify_extra):
    if not has_notify_extra:
        monkeypatch.setattr(plugins, "find_spec", lambda _: None)
    with pytest.raises(
        SettingsError, match=r"^No sink can use sqlit://.*https://, kafka://"
    ) as raised:
        open_sink(Subscriber(url="sqlit:///events.db"), Settings())
    assert ("'notify' extra" in str(raised.value)) != has_notify_extra


def test_documented_sink_works_as_a_plugin(run_cli, tmp_path):
    manual = (ROOT / "docs" / "subscribers.md").read_text("utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (entry,) = re.findall(r'"streamminer.sinks"\]\n(.*)', manual)
    (tmp_path / "folder_sink.py").write_text(code)
    dist_info = tmp_path / "folder_sink-1.0.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: folder-sink\nVersion: 1.0\n")
    entry_point_lines = [
        "[streamminer.sinks]",
        entry.replace('"', ""),
        "broken = no_such_module:Sink",
    ]
    (dist_info / "entry_points.txt").write_text("\n".join(entry_point_lines))
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}

    run_cli("test-alert", f"folder://{tmp_path}", env=environment)
    (written,) = tmp_path.glob("*.json")
    assert b"streamminer.alert.raised" in written.read_bytes()
    assert (
        "cannot be loaded" in run_cli("test-alert", "broken://", env=environment, status=2).stderr
    )
