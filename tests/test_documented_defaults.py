"""Every default that a page or `--help` states equals the default in the code."""

import re
import tomllib
from functools import reduce

import click
import pytest

from streamminer.cli import main
from streamminer.cli.options import SettingOption
from streamminer.model.settings import Settings
from streamminer.model.settings.type_info import list_setting_keys
from streamminer.windowing.calendar import resolve_intervals
from tests.test_docs import CODE_BLOCK_PATTERN, PAGES

SETTING_KEYS = [
    key for key in list_setting_keys() if not key.startswith(("subscribers", "rollups"))
]
LITERAL = r"`[^`]+`|\d[\d,]*(?:\.\d+)?\w*"
PROSE_DEFAULT_PATTERN = re.compile(
    rf"({LITERAL}),? (?:by default|the default)|[Dd]efault(?: is|:)? ({LITERAL})"
)
HELP_DEFAULT_PATTERN = re.compile(r"(\w+) \(default\)|\(default ([\w.]+)")


def get_setting_default(key):
    """Return the effective default: for some settings, None stands for a derived value."""
    settings = Settings()
    derived_defaults = {
        "onshelf.period": str(resolve_intervals(settings, has_integer_times=False)[1]),
        "onshelf.min_share": settings.onshelf.effective_min_share,
        "fields.measure": settings.fields.measure or "money",
    }
    return derived_defaults.get(key, reduce(getattr, key.split("."), settings))


def get_option_default(option):
    if isinstance(option, SettingOption):
        return get_setting_default(option.setting_key)
    return option.to_info_dict()["default"]


def iterate_options(command=main):
    yield from (parameter for parameter in command.params if isinstance(parameter, click.Option))
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from iterate_options(command.get_command(None, name))


def find_code_defaults(name):
    """Return the defaults of the options or settings that `name` can denote."""
    if name.startswith("-"):
        flag = name.split()[0]
        return [get_option_default(option) for option in iterate_options() if flag in option.opts]
    keys = [key for key in SETTING_KEYS if key.endswith(f".{name}")]
    return [get_setting_default(key) for key in ([name] if name in SETTING_KEYS else keys)]


def parse_literal(text):
    text = text.strip("`")
    try:
        return tomllib.loads(f"value = {re.sub(r'(?<=\d),(?=\d{3})', '', text)}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def iterate_table_rows(page):
    """Yield each row of each table, as a dict from the column heading to the cell."""
    text = CODE_BLOCK_PATTERN.sub("", page.read_text())
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        headings, _, *rows = (
            [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            for line in table.splitlines()
        )
        yield from (dict(zip(headings, row, strict=False)) for row in rows)


def get_row_names(row):
    return re.findall(r"`([^`]+)`", next(iter(row.values())))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_default_columns_match_the_code(page):
    """A cell that is empty or has no literal, such as "half the window", means unset."""
    for row in iterate_table_rows(page):
        if "Default" not in row:
            continue
        values = [parse_literal(text) for text in re.findall(LITERAL, row["Default"])]
        for index, name in enumerate(get_row_names(row)):
            defaults = find_code_defaults(name)
            assert defaults, f"{name} is neither a setting nor an option"
            if values:
                assert values[min(index, len(values) - 1)] in defaults, name
            else:
                assert not all(defaults), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_defaults_in_descriptions_match_the_code(page):
    """Cover phrases such as "100,000 by default" in the table row of a setting or an option."""
    for row in iterate_table_rows(page):
        defaults = [default for name in get_row_names(row) for default in find_code_defaults(name)]
        if not any(defaults):
            continue
        for match in PROSE_DEFAULT_PATTERN.finditer(" | ".join([*row.values()][1:])):
            assert parse_literal(match[1] or match[2]) in defaults, row


def test_defaults_in_help_texts_match_the_code():
    checked_flags = set()
    for option in iterate_options():
        match = HELP_DEFAULT_PATTERN.search(option.help or "")
        if match and (default := get_option_default(option)) is not None:
            assert parse_literal(match[1] or match[2]) == default, option.opts
            checked_flags.update(option.opts)
    assert {"--bin", "--window", "--period", "--max-size", "--key"} <= checked_flags


def test_every_setting_with_a_default_has_it_in_a_table():
    names = {
        name
        for page in PAGES
        for row in iterate_table_rows(page)
        if "Default" in row
        for name in get_row_names(row)
    }
    undocumented_keys = [
        key
        for key in SETTING_KEYS
        if isinstance(reduce(getattr, key.split("."), Settings()), str | int | float)
        and not {key, key.rpartition(".")[2]} & names
    ]
    assert undocumented_keys == []
