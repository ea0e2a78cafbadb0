"""A real Prometheus scrapes the running service, and answers the shipped rules and panels."""

import json
import os
import re
import subprocess
import time
from contextlib import contextmanager

import httpx
import yaml

from streamminer.demo.shop import simulate
from tests.conftest import COMMAND
from tests.deploy.tools import DEPLOY, find_program
from tests.support.brokers import find_free_port, open_default_broker, wait_for_port

TOKEN = "0123456789abcdef"


@contextmanager
def run_server(command, port, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            wait_for_port(port, process, timeout=200)
            yield
        finally:
            process.kill()


def run_prometheus(directory, port, target):
    """Use the shipped configuration, with the service's address and shorter intervals."""
    settings = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in settings["rule_files"]]
    (job,) = settings["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [target]}]
    job["authorization"]["credentials_file"] = str(directory / "token")
    (directory / "token").write_text(TOKEN)
    (directory / "prometheus.yml").write_text(yaml.safe_dump(settings))
    command = [find_program("prometheus"), f"--config.file={directory / 'prometheus.yml'}"]
    command += [
        f"--storage.tsdb.path={directory / 'tsdb'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    return run_server(command, port, stderr=subprocess.DEVNULL)


def test_prometheus_scrapes_all_that_the_rules_and_the_dashboard_use(tmp_path):
    port, web_port = find_free_port(), find_free_port()
    keys, values = zip(*simulate(stores=2, days=4, baskets=30).iterate_messages(), strict=True)
    panels = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = (DEPLOY / "prometheus" / "rules.yml").read_text()

    def wait_for_result(query):
        """The result, as soon as there is one."""
        query = query.replace("$job", "streamminer").replace("$__rate_interval", "1m")
        deadline = time.monotonic() + 200
        while True:
            response = httpx.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": query})
            assert response.status_code in (200, 503), response.text
            if response.is_success and (result := response.json()["data"]["result"]):
                return result
            assert time.monotonic() < deadline, query
            time.sleep(0.1)

    with open_default_broker() as broker, run_prometheus(tmp_path, port, f"127.0.0.1:{web_port}"):
        topic = broker.create_unique_topic()
        broker.send_records(topic, [*values, b"not a sale"], [*keys, keys[0]])
        command = [
            COMMAND,
            "run",
            broker.get_url(topic),
            "--listen",
            f"127.0.0.1:{web_port}",
            *broker.cli_arguments,
        ]
        command += ["--to", tmp_path / "events.jsonl"]
        with run_server(command, web_port, env=os.environ | {"STREAMMINER_WEB__TOKEN": TOKEN}):
            wait_for_result(f"streamminer_messages_total == {len(values) + 1}")
            wait_for_result("streamminer_dead_letters_total == 1")
            wait_for_result("streamminer_streams == 2")
            wait_for_result("job:streamminer_lag_messages:sum == 0")
            for name in set(re.findall(r"(?<!:)\bstreamminer_\w+", rules)):
                wait_for_result(name)
            for query in queries:
                wait_for_result(query)
            groups = httpx.get(f"http://127.0.0.1:{port}/api/v1/rules").json()["data"]["groups"]
    states = {(rule["health"], rule.get("state")) for group in groups for rule in group["rules"]}
    assert {health for health, _ in states} == {"ok"}
    assert ("ok", "firing") not in states
