"""A real Dask scheduler and worker processes, on loopback."""

import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def dask_cluster(directory, worker_count=2):
    """Start a cluster in `directory`. Yield its address and its processes, scheduler first."""
    from distributed import Client

    def start_process(module, *args):
        command = [sys.executable, "-m", f"distributed.cli.dask_{module}", *args]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", "scheduler.json"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        return subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL)

    processes = [start_process("scheduler", "--port", "0")]
    processes += [
        start_process("worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "0")
        for _ in range(worker_count)
    ]
    try:
        with Client(scheduler_file=str(directory / "scheduler.json"), timeout=120) as client:
            client.wait_for_workers(worker_count, timeout=120)
            address = client.scheduler.address
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
