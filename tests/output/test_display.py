"""Terminal lines, tables, and output files."""

import os
import stat
import threading

import pytest
from rich.cells import cell_len

from streamminer.model.errors import SettingsError
from streamminer.model.events import make_event
from streamminer.output.output_file import check_output_path, replace_atomically, resolve_format
from streamminer.output.table import build_table_columns, render_html_table, render_text_table
from streamminer.output.terminal import format_event_line
from streamminer.output.text import format_interval, format_sparkline

MALICIOUS_TEXT = "[red]<script>\x1b[2J\x9b\u202e\n"
FINDING = {
    "stream": MALICIOUS_TEXT,
    "items": ["A", "B"],
    "names": [MALICIOUS_TEXT, "Cream"],
    "direction": "rising",
    "start": "2026-03-02T00:00:00",
    "end": "2026-03-09T00:00:00",
    "utility": 1012.5,
    "slope": 44.1,
    "share": 0.0123,
    "periods": 2,
    "baskets": 131,
    "bins": [0, 1, 7],
}
ALERT = FINDING | {
    "kind": "rising",
    "text": MALICIOUS_TEXT,
    "raised": FINDING["end"],
    "resolved": None,
}


@pytest.mark.parametrize(
    ("kind", "expected_text"),
    [
        ("trend.started", "Cream  +44.10 a bin, 1,012.50 in 131 baskets"),
        ("trend.ended", "rising 2–8 Mar 2026"),
        ("onshelf.entered", "1.23% of 2 periods"),
        ("onshelf.left", "left"),
        ("window.closed", "131 baskets, 1,012.50"),
        ("alert.raised", "ALERT"),
        ("alert.resolved", "resolved"),
        ("feed.changed", "feed"),
    ],
)
def test_an_event_is_one_line_with_no_control_characters(kind, expected_text):
    line = format_event_line(make_event("shop", kind, ALERT, None))
    assert line.startswith("2026-03-08  [red]<script>")
    assert expected_text in line
    assert line.isprintable()


@pytest.mark.parametrize("kind", ["trends", "onshelf", "alerts"])
def test_tables_escape_untrusted_text(kind):
    columns = build_table_columns(kind, "profit", has_stream_column=True)
    lines = list(render_text_table(columns, [ALERT]))
    assert len(lines) == 2
    assert lines[1].isprintable()
    assert "[red]<script>" in lines[1]
    page = render_html_table(columns, [ALERT], MALICIOUS_TEXT)
    assert "<script>" not in page
    assert "&lt;script&gt;" in page


@pytest.mark.parametrize("width", [64, 80, 120])
def test_a_table_wraps_wide_characters_to_the_terminal(width):
    row = FINDING | {"stream": "Hill", "names": ["抹茶" * 20, "Cream " * 9]}
    lines = list(
        render_text_table(
            build_table_columns("trends", "profit", has_stream_column=True), [row], width=width
        )
    )
    assert max(map(cell_len, lines)) <= width
    assert "".join(lines).count("抹") == 20


def test_piped_table_has_one_aligned_line_per_row():
    rows = [FINDING | {"names": ["Tea " * count, "Cream"]} for count in (1, 50)]
    _, *lines = render_text_table(
        build_table_columns("trends", "profit", has_stream_column=False), rows
    )
    assert len(lines) == 2
    assert lines[0].index("1,012.50") == lines[1].index("1,012.50")


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("2026-02-27T00:00:00", "2026-03-03T00:00:00", "27 Feb–2 Mar 2026"),
        ("2025-12-29T00:00:00", "2026-01-05T00:00:00", "29 Dec 2025–4 Jan 2026"),
        ("2025-03-02T00:00:00", "2026-03-03T00:00:00", "2 Mar 2025–2 Mar 2026"),
        ("2026-03-02T00:00:00+01:00", "2026-03-03T00:00:00+01:00", "2 Mar 2026"),
        ("2026-03-02T22:00:00", "2026-03-03T04:00:00", "2 Mar 2026 22:00–3 Mar 04:00"),
        (4, 5, "4"),
    ],
)
def test_interval_shows_inclusive_last_day(start, end, expected):
    assert format_interval(start, end) == expected


def test_sparkline_is_zero_based_and_bounded_in_width():
    assert [format_sparkline(values) for values in ([5, 5], [0, 0], [-7, 0], [])] == [
        "██",
        "▁▁",
        "▁█",
        "",
    ]
    assert len(format_sparkline(range(1000))) == 14


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    path = tmp_path / "found.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [(entry, entry.read_text()) for entry in tmp_path.iterdir()] == [(path, "old")]


def test_a_file_keeps_its_mode_and_a_link_stays_a_link(tmp_path):
    path, link = tmp_path / "found.csv", tmp_path / "link.csv"
    path.touch(0o600)
    link.symlink_to(path)
    with replace_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    assert (link.is_symlink(), path.read_text()) == (True, "new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()))
    reader.start()
    with replace_atomically(pipe) as temporary_path:
        temporary_path.write_text("rows")
    reader.join()
    assert (received, pipe.is_fifo()) == (["rows"], True)


def test_invalid_output_path_raises_settings_error(tmp_path):
    (sales := tmp_path / "sales.csv").touch()
    (link := tmp_path / "link.csv").hardlink_to(sales)
    causes = {
        link: "is an input",
        tmp_path: "is a directory",
        tmp_path / "no/x.csv": "no directory",
    }
    for path, cause in causes.items():
        with pytest.raises(SettingsError, match=cause):
            check_output_path(path, [sales])
    with pytest.raises(SettingsError, match="which format"):
        resolve_format(tmp_path / "found.doc", None)
