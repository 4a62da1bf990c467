"""Audit leak-free competitions with many shuffle seeds, and time their first `kit run`.

    python benchmarks/audit.py SEEDS [NAME ...]     (SEEDS as in 0-9)

The names are titanic, house and the shipped competitions, which run on their demo data.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

from timing import KIT, measure_seconds, run_command, time_call

import kit
from kit.workspace.paths import list_bundled_competitions

TABLES = {"titanic": ("titanic", "accuracy"), "house": ("house-prices", "rmsle")}


def run_audits(name, seeds):
    if name in TABLES:
        directory_name, metric = TABLES[name]
        source_directory = Path(os.environ["KIT_TEST_DATA"], "tabular", directory_name)
        shutil.copytree(source_directory, "files")
        run_command("new", name, "--data", "files", "--metric", metric)
        options = []
    else:
        kit.Competition.load(name, demo=True)  # Simulate the files before the timings.
        options = ["--demo"]
    print(
        f"{name}: kit run {measure_seconds(run_command, 'run', name, *options):.0f} s", flush=True
    )
    for seed in seeds:
        args = [KIT, "audit", name, *options, "--seed", str(seed)]
        process, elapsed = time_call(partial(subprocess.run, args, capture_output=True, text=True))
        z_scores = [float(z) for z in re.findall(r", z (\S+):", process.stdout)]
        print(
            f"  seed {seed}: {elapsed:.0f} s, exit {process.returncode}, {len(z_scores)} runs, "
            f"highest z {max(z_scores, default=0):.1f}. {process.stdout.splitlines()[-1]}",
            flush=True,
        )
        if process.returncode:
            print(process.stdout, process.stderr)


if __name__ == "__main__":
    first_seed, last_seed = map(int, sys.argv[1].split("-"))
    for name in sys.argv[2:] or [*TABLES, *list_bundled_competitions()]:
        with tempfile.TemporaryDirectory() as workspace, chdir(workspace):
            run_audits(name, range(first_seed, last_seed + 1))
