"""Each file in deploy/ passes its own tool, and starts streamminer in a way that it accepts."""

import re
import shlex
import tomllib
from importlib.metadata import version

import click
import kubernetes_validate
import pytest
import yaml

from streamminer.cli import main
from streamminer.model.settings.load import load_settings
from tests.conftest import COMMAND, ROOT
from tests.deploy.tools import DEPLOY, run_checker

TOKEN = "0123456789abcdef"


def assert_accepted(arguments):
    """The command exists, and takes these options."""
    context = click.Context(main)
    main.get_command(context, arguments[0]).make_context(arguments[0], list(arguments[1:]), context)


def test_the_dockerfile():
    run_checker("hadolint", DEPLOY / "Dockerfile")
    text = (DEPLOY / "Dockerfile").read_text()
    copied = {
        name for line in re.findall(r"^COPY (\w.*) \S+$", text, re.M) for name in line.split()
    }
    included = set(re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M))
    assert copied == included
    assert [name for name in copied if not (ROOT / name).exists()] == []
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = re.search(r"ARG EXTRAS=(.*)", text)[1].split(",")
    assert set(extras) <= project["optional-dependencies"].keys()


def test_every_file_names_this_version_of_the_image():
    texts = [path.read_text() for path in DEPLOY.rglob("*") if path.is_file()]
    tags = {tag for text in texts for tag in re.findall(r"\bstreamminer:(\d[\w.]*)", text)}
    assert tags == {version("streamminer")}


@pytest.mark.parametrize("files", [["compose.yaml"], ["compose.yaml", "compose.group.yaml"]])
def test_compose(files):
    arguments = [word for name in files for word in ("-f", DEPLOY / name)]
    arguments += ["--profile", "monitoring", "config"]
    result = run_checker(
        "docker-compose", *arguments, STREAMMINER_WEB__TOKEN=TOKEN, POSTGRES_PASSWORD="x"
    )
    services = yaml.safe_load(result.stdout)["services"]
    our_services = [
        entry for entry in services.values() if entry["image"].startswith("streamminer:")
    ]
    assert len(our_services) == 1 + len(files)
    for service in our_services:
        assert_accepted(service["command"])
        settings = load_settings(environ=service.get("environment", {}))
        if service["command"][0] == "run":
            assert settings.web.token == TOKEN
            assert bool(settings.service.state) == (len(files) == 2)
    for service in services.values():
        assert all("127.0.0.1" in str(port) for port in service.get("ports", ()))


@pytest.mark.parametrize("manifest", ["single", "group"])
def test_kubernetes(manifest, tmp_path):
    texts = [(DEPLOY / "kubernetes" / f"{name}.yaml").read_text() for name in ("common", manifest)]
    objects = [entry for text in texts for entry in yaml.safe_load_all(text)]
    for entry in objects:
        kubernetes_validate.validate(entry, kubernetes_validate.utils.latest_version(), strict=True)
    settings_map, service, workload = objects[:3]
    pod = workload["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    assert_accepted(container["args"])
    (tmp_path / "settings.toml").write_text(settings_map["data"]["streamminer.toml"])
    settings = load_settings(tmp_path / "settings.toml", environ={})
    assert settings.web.parse_listen_address() == (
        "0.0.0.0",
        container["ports"][0]["containerPort"],
    )


def test_the_systemd_unit(tmp_path):
    text = (DEPLOY / "systemd" / "streamminer.service").read_text()
    unit = tmp_path / "streamminer.service"
    unit.write_text(text.replace("/opt/streamminer/bin/streamminer", COMMAND))
    assert "streamminer" not in run_checker("systemd-analyze", "verify", "--man=no", unit).stderr
    run_checker("systemd-analyze", "security", "--offline=true", "--threshold=15", unit)
    assert_accepted(shlex.split(re.search(r"^ExecStart=(.*)", text, re.M)[1])[1:])
    settings = load_settings(DEPLOY / "systemd" / "streamminer.toml", environ={})
    assert settings.subscribers
    assert settings.service.state == "/var/lib/" + re.search(r"StateDirectory=(.*)", text)[1]


def test_the_prometheus_rules():
    directory = DEPLOY / "prometheus"
    run_checker("promtool", "check", "config", "--syntax-only", directory / "prometheus.yml")
    run_checker("promtool", "test", "rules", directory / "rules_test.yml")
    alerts = set(re.findall(r"alert: (\w+)", (directory / "rules.yml").read_text()))
    assert alerts == set(re.findall(r"Streamminer\w+", (directory / "rules_test.yml").read_text()))
