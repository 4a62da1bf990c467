"""Timing, memory and subprocess utilities for the benchmarks."""

import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

KIT = shutil.which("kit", path=Path(sys.executable).parent)


def time_call(function, *args):
    """Call `function(*args)`, and return its result and the elapsed seconds."""
    start_time = time.perf_counter()
    return function(*args), time.perf_counter() - start_time


def measure_seconds(function, *args):
    """Call `function(*args)`, and return the elapsed seconds."""
    return time_call(function, *args)[1]


def run_command(*args):
    """Run a `kit` command and return its output. Raise RuntimeError if it fails."""
    process = subprocess.run([KIT, *map(str, args)], capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stdout + process.stderr)
    return process.stdout


@contextmanager
def track_peak_memory():
    """Yield a one-item list: the peak GB of this process tree, excluding file-backed pages."""
    peak, stop_event = [0.0], threading.Event()

    def poll_memory():
        while not stop_event.wait(0.1 if peak[0] else 0):
            with suppress(psutil.Error):
                processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
                usages = [process.memory_info() for process in processes]
                peak[0] = max(peak[0], sum(usage.rss - usage.shared for usage in usages) / 1e9)

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield peak
    finally:
        stop_event.set()
