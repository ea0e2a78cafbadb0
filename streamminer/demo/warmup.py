"""Compile the kernels by running a few simulated sales through every input and output path.

numba specialises a kernel on its argument types, so only real calls compile the right signatures.
"""

import gc
import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from streamminer.api.functions import mine_alerts, mine_onshelf, mine_trends
from streamminer.demo.export import write_sales
from streamminer.demo.precompile import MANIFEST_PATH, Workload
from streamminer.demo.shop import simulate
from streamminer.engine import Engine, ProcessingTime
from streamminer.jit.kernel import Kernel
from streamminer.jit.kernel_cache import log
from streamminer.jit.manifest import ManifestEntry, format_manifest
from streamminer.jit.signature import Signature
from streamminer.model.packed_bytes import pack_bytes
from streamminer.model.settings import Settings
from streamminer.model.source import Messages
from streamminer.model.source_records import concat_messages, take_messages
from streamminer_connectors.decoding.decoder import MessageDecoder
from streamminer_connectors.kafka.record_batch import RecordBatch, parse_batches
from streamminer_connectors.scanning.binary_kernel import READ_VARINT
from streamminer_connectors.scanning.formats import MessageFormat, Program
from streamminer_connectors.scanning.tape import scan_messages

RECORD_WITH_HEADER = bytes([16, 0, 0, 0, 1, 1, 2, 0, 1])
SPMF_SAMPLE = "1 2:5:2 3:1\n2 3:4:-1 4:2\n1 2 3:9:4 3 2:3\n1 2:9:4 5:4\n"


def compile_service_kernels() -> None:
    """Compile what a live source needs: the decoder, the engine, both miners and the alerts."""
    log.setLevel(logging.ERROR)  # The caller prints its own compilation notice.
    keys, values = zip(*simulate(stores=2, days=16, baskets=60).iterate_messages(), strict=True)
    zeros, now = np.zeros(len(keys), np.int64), ProcessingTime.from_timestamp(time.time())
    messages = Messages("sales", zeros.astype(np.int32), zeros, zeros, keys, values)
    parse_batches(0, [RecordBatch(0, 0, 0, False, 1, RECORD_WITH_HEADER)])
    messages = concat_messages([messages, take_messages(messages, zeros[:0])])
    engine = Engine(Settings())
    engine.add_batch(MessageDecoder(Settings()).decode(messages).batch, now)
    engine.take_changes()
    deque(engine.finish_input(now, flush=True), maxlen=0)
    engine.take_changes()


def _compile_scanners() -> None:
    """Compile the kernels for JSON of other shapes, and for Avro and Protobuf."""
    (program := Program()).add_instruction(READ_VARINT, ())
    for message_format in MessageFormat("json"), MessageFormat("binary", b"{", None, program):
        get_format = {b"{}": message_format}.get
        for tape in scan_messages(pack_bytes([b"{}"]), np.arange(1), get_format):
            tape.select_cells([("item",)], None)


def _run_workloads() -> Iterator[Workload]:
    """Yield the name of each workload after running it."""
    compile_service_kernels()
    yield "service"
    _compile_scanners()
    yield "scanners"
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        spmf_path, sales_path = directory / "spmf.txt", directory / "sales.csv"
        spmf_path.write_text(SPMF_SAMPLE)
        with sales_path.open("wb") as file:
            write_sales(simulate(stores=2, days=16, baskets=60), ".csv", file)
        mine_trends(spmf_path, paper=True, bin=1, window=2, min_utility=1, min_slope=0)
        mine_onshelf(spmf_path, paper=True, min_share=0.1).write(directory / "results.txt")
        yield "paper"
        mine_trends(sales_path).write(directory / "results.txt")
        mine_trends(sales_path, top=3).write(directory / "results.txt")
        yield "sales"
        mine_onshelf(sales_path, top=3).write(directory / "results.html")
        yield "report"
        mine_alerts(sales_path)
        yield "replay"


def compile_all_kernels() -> None:
    """Compile the service's kernels, and those of the file readers, `mine` and the writers."""
    deque(_run_workloads(), maxlen=0)


def record_manifest() -> str:
    """Return the text of kernels.jsonl. No kernel may have been called in this process."""
    workloads = defaultdict[tuple[Kernel, Signature], list[str]](list)
    for workload in _run_workloads():
        for kernel in [value for value in gc.get_objects() if type(value) is Kernel]:
            for signature in kernel.specializations:
                workloads[kernel, signature].append(workload)
            kernel.unload_specializations()
    return format_manifest(
        ManifestEntry.create(kernel, names, signature)
        for (kernel, signature), names in workloads.items()
    )


if __name__ == "__main__":
    MANIFEST_PATH.write_text(record_manifest())
