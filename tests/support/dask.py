"""A Dask cluster of real processes on loopback, with no dashboard.

Each node still opens an HTTP port, which is bound to loopback too.
"""

import subprocess
import sys
from contextlib import ExitStack, contextmanager

from distributed import Client, LocalCluster

_WORKER_SCRIPT = """
import asyncio, sys
from distributed import Worker

async def work():
    async with Worker(sys.argv[1], host="127.0.0.1", nthreads=1, memory_limit=0,
                      dashboard=False, dashboard_address="127.0.0.1:0") as worker:
        await worker.finished()

asyncio.run(work())
"""


@contextmanager
def start_dask_cluster(worker_count):
    """Yield a client, and the processes of `worker_count` single-threaded workers."""
    with ExitStack() as stack:
        scheduler = LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        stack.enter_context(scheduler)
        command = [sys.executable, "-c", _WORKER_SCRIPT, scheduler.scheduler_address]
        processes = []
        for _ in range(worker_count):
            processes.append(
                stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            )
            stack.callback(processes[-1].kill)
        client = stack.enter_context(Client(scheduler, set_as_default=False))
        if worker_count:
            client.wait_for_workers(worker_count, timeout=120)
        yield client, processes
