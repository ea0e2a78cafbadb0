"""A mistyped setting leaks no secret, and a placeholder is never a password."""

import os
import re

import httpx
import pytest
from click.testing import CliRunner

from streamminer.cli import main
from streamminer.model.settings.load import load_settings
from streamminer_connectors.secrets import is_malformed_address
from tests.scenarios.feeds import make_basket, make_timestamp
from tests.support.daemon import wait_until

MALFORMED_ADDRESSES = [
    "host=127.0.0.1 dbname=retail user=miner password=SECRET",
    "Server=db;Uid=miner;Pwd=SECRET;",
    "postgresql:/miner:SECRET@127.0.0.1:0/retail",
    "postgresql//miner:SECRET@127.0.0.1:0/retail",
    "postgres:miner:SECRET@127.0.0.1:0",
    "//miner:SECRET@127.0.0.1:0/retail",
    "miner:SECRET@127.0.0.1:0/retail",
    "jdbc:postgresql://127.0.0.1:0/retail?user=miner&password=SECRET",
    "password=SECRET postgresql://127.0.0.1:0",
]


@pytest.mark.parametrize("address", MALFORMED_ADDRESSES)
def test_a_mistyped_database_address_becomes_no_directory_and_no_message(
    address, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["status", "--state", address])
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "is not a URL" in result.output
    assert "SECRET" not in result.output


@pytest.mark.parametrize(
    "arguments",
    [
        ("-", "--follow", "--state", MALFORMED_ADDRESSES[0]),
        ("-", "--follow", "--to", "https:/miner:SECRET@127.0.0.1:0/hook"),
        ("kafka:/miner:SECRET@127.0.0.1:0/sales",),
    ],
)
def test_run_refuses_a_mistyped_address_without_quoting_it(runner, arguments):
    result = runner.run_command("run", *arguments, stdin="")
    assert (result.returncode, list(runner.directory.iterdir())) == (2, [])
    assert "SECRET" not in result.stderr


@pytest.mark.parametrize(
    "path", ["state", "postgres", "/srv/user=1/state", "./a:b@c", r"C:\Users\a@b\state", "12:00"]
)
def test_ordinary_paths_are_not_addresses(path):
    assert not is_malformed_address(path)


@pytest.mark.parametrize(
    "arguments",
    [
        ["web.token:SECRET"],
        ["web.token:SECRET=="],
        ["web.token SECRET"],
        ["web.token", "SECRET"],
        ["SECRET"],
        ["postgresql://miner:SECRET@127.0.0.1:0/retail?sslmode=require"],
        ["source.kafka.sasl_plain_password:SECRET=1"],
        ["web.token=SECRET"],
    ],
)
def test_a_malformed_set_does_not_echo_its_value(arguments):
    result = CliRunner().invoke(main, ["status", "--set", *arguments])
    assert result.exit_code == 2
    assert "SECRET" not in result.output


def test_a_set_may_name_a_stream_with_any_characters():
    settings = load_settings(assignments=["time.zones.Old Town: east=Europe/London"], environ={})
    assert settings.time.zones == {"Old Town: east": "Europe/London"}


def test_a_placeholder_in_web_token_is_resolved(runner):
    secret, placeholder = "a-real-secret-0123456789", "${DASHBOARD_TOKEN}"
    arguments = "--listen", "0", "--set", f"web.token={placeholder}"
    unresolved = runner.run_pipe([make_basket(1, make_timestamp(0), ["a"])], *arguments)
    assert (unresolved.returncode, "is not set" in unresolved.stderr) == (2, True)

    environment = os.environ | {"DASHBOARD_TOKEN": secret}
    runner.start_process("run", "-", "--follow", *arguments, env=environment)
    url = wait_until(lambda: re.search(r"http://[\d.:]+/", runner.read_output("stderr.log")))[0]
    status_codes = [
        httpx.get(
            f"{url}metrics", headers={"Authorization": f"Bearer {token}"}, trust_env=False
        ).status_code
        for token in (secret, placeholder)
    ]
    assert status_codes == [200, 401]
