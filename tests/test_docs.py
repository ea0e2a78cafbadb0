"""The documentation's examples run, and everything that it names exists."""

import contextlib
import io
import re
import shlex
import subprocess
import tomllib
from itertools import takewhile

import click
import msgspec
import pytest

from streamminer.cli import main
from streamminer.model.settings import Settings
from streamminer.model.settings.load import load_settings
from tests.conftest import COMMAND, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def find_code_blocks(page, language):
    return [
        text
        for block_language, text in CODE_BLOCK_PATTERN.findall(page.read_text())
        if block_language == language
    ]


def parametrize_pages_with(language):
    pages = [page for page in PAGES if find_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@parametrize_pages_with("python")
def test_python_examples_run_and_print_what_they_show(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for code in find_code_blocks(page, "python"):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, page.name, "exec"), namespace)
        for expected in re.findall(r"^print\(.*\n# (.*)", code, re.MULTILINE):
            assert expected in printed.getvalue().splitlines()


@parametrize_pages_with("console")
def test_console_examples_print_what_they_show(page, tmp_path):
    """A line of `…` stands for output that is left out."""
    for session in find_code_blocks(page, "console"):
        for step in session.split("$ streamminer ")[1:]:
            command, *expected = step.splitlines()
            arguments = [COMMAND, *shlex.split(command, comments=True)]
            process = subprocess.run(
                arguments, cwd=tmp_path, capture_output=True, text=True, check=True
            )
            printed = [line.split() for line in (process.stderr + process.stdout).splitlines()]
            for line in expected:
                assert line.strip() in ("", "…") or line.split() in printed, process.stdout[:2000]


@parametrize_pages_with("sh")
def test_commands_and_their_flags_exist(page):
    for script in find_code_blocks(page, "sh"):
        for line in script.replace("\\\n", " ").splitlines():
            if match := re.search(r"(?:^|\| |bin/)streamminer (.*)", line):
                arguments = shlex.split(match[1], comments=True)
                check_command(list(takewhile(lambda word: word not in "|>&", arguments)))


def check_command(arguments):
    command, context = main, click.Context(main)
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        name, *arguments = arguments
        command = command.get_command(context, name)
        assert command, name
    values, _, _ = command.make_parser(click.Context(command)).parse_args(arguments)
    for parameter in command.params:
        if "--set" in parameter.opts and isinstance(values.get(parameter.name), list):
            load_settings(assignments=values[parameter.name], environ={})


@parametrize_pages_with("toml")
def test_settings_examples_load(page, tmp_path):
    for text in find_code_blocks(page, "toml"):
        if "project" not in tomllib.loads(text):
            (tmp_path / "example.toml").write_text(text)
            load_settings(tmp_path / "example.toml", environ={})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target in re.findall(
        r"\]\((?!https?:)([^)\s]+)\)", CODE_BLOCK_PATTERN.sub("", page.read_text())
    ):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(
                r"^#+ (.*)", CODE_BLOCK_PATTERN.sub("", path.read_text()), re.MULTILINE
            )
            anchors = [re.sub(r"[^\w -]", "", name.lower()).replace(" ", "-") for name in headings]
            assert anchor in anchors, target


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tests_that_a_page_cites_exist(page):
    source = "".join(path.name + path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    assert [
        name for name in re.findall(r"\btest_\w+", page.read_text()) if name not in source
    ] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_setting_is_described():
    documentation = "".join(page.read_text() for page in PAGES)
    undocumented_keys = [
        f"{section.name}.{key}"
        for section in msgspec.structs.fields(Settings)
        for key in getattr(section.type, "__struct_encode_fields__", ())
        if not re.search(rf"`({section.name}\.)?{key}`", documentation)
    ]
    assert undocumented_keys == []
