"""`demo`, `sample` and `compile`, as a user runs them."""

import json
import re
import signal
import subprocess
import sys

import httpx

from streamminer.demo.products import PLANTED_CHANGES
from streamminer.demo.shop import simulate
from tests.conftest import COMMAND
from tests.support.brokers import open_default_broker

LIST_UNCOMPILED_KERNELS_SOURCE = """
import pkgutil, importlib, streamminer, streamminer_connectors
from streamminer.demo import warmup
from streamminer.jit.kernel import Kernel
from streamminer.jit.manifest import parse_manifest

manifest = warmup.record_manifest()
kernels = set()
for package in streamminer, streamminer_connectors:
    for module_info in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        for value in list(vars(importlib.import_module(module_info.name)).values()):
            if isinstance(value, Kernel):
                kernels.add(value)
referenced = [kernel.py_func.__globals__.get(name)
              for kernel in kernels for name in kernel.py_func.__code__.co_names]
entry_points = kernels - set(filter(callable, referenced))
compiled = {entry.resolve()[0] for entry in parse_manifest(manifest)}
print(manifest == warmup.MANIFEST_PATH.read_text())
print(len(kernels), *(kernel.__qualname__ for kernel in entry_points - compiled))
"""


def test_the_demo_detects_the_planted_changes_and_serves_its_dashboard(tmp_path):
    state_arguments = ["--set", f"service.state={tmp_path / 'state'}"]
    arguments = [COMMAND, "demo", "--fast", "--stay", *state_arguments]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as demo:
        try:
            output = ""
            while "until Ctrl-C" not in output:
                line = demo.stdout.readline()
                assert line, demo.stderr.read()
                output += line
            url = re.search(r"Dashboard: (http://127\.0\.0\.1:\d+/)", output)[1]
            assert httpx.get(url, timeout=60, trust_env=False).status_code == 200
            demo.send_signal(signal.SIGINT)
            assert (demo.wait(60), demo.stderr.read()) == (0, "")
        finally:
            demo.kill()
    assert f"{len(simulate(3, 57)):,} baskets gave" in output
    assert len(re.findall(r"✓ .*, alert on day [1-7]$", output, re.M)) == len(PLANTED_CHANGES)
    assert "Avocados may have sold out: none sold today by" in " ".join(output.split())
    assert all(
        arguments in output for arguments in ("▲ rising", "▼ falling", "◆ on shelf", "ALERT")
    )
    assert not (tmp_path / "state").exists()


def test_the_demo_replays_a_sample_file_and_exits(run_cli, tmp_path):
    run_cli("sample", "--days", 9, "--baskets", 50, cwd=tmp_path)
    assert "already exists" in run_cli("sample", cwd=tmp_path, status=2).stderr
    output = run_cli(
        "demo", "simulated.csv", "--fast", "--window", 3, "--filter=none", cwd=tmp_path
    ).stdout
    assert f"{len(simulate(3, 9, 50)):,} baskets gave" in output
    assert "▲ rising" in output


def test_a_sample_goes_to_a_topic_keyed_by_store(run_cli):
    with open_default_broker() as broker:
        topic = broker.create_unique_topic()
        run_cli(
            "sample", broker.get_url(topic), "--days", 2, "--baskets", 20, *broker.cli_arguments
        )
        records = broker.read_records(topic)
    assert sorted((record.key, record.value) for record in records) == sorted(
        simulate(3, 2, 20).iterate_messages()
    )
    assert all(json.loads(record.value)["stream"] == record.key.decode() for record in records)


def test_compile_covers_every_kernel(run_cli):
    assert "Compiled" in run_cli("compile").stderr
    is_current, kernel_count, *uncompiled_names = subprocess.check_output(
        [sys.executable, "-c", LIST_UNCOMPILED_KERNELS_SOURCE], text=True
    ).split()
    assert int(kernel_count) > 10
    assert uncompiled_names == []
    assert is_current == "True", "Run `python -m streamminer.demo.warmup` to update kernels.jsonl."
