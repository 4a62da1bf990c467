"""Measure each feature's time and peak memory through each interface, at three input sizes.

    python benchmarks/everything.py [CASE ...]
    python benchmarks/everything.py start-up template

Without arguments it runs every case, then the start-up times. `template` runs the notebooks on
2 million rows x 100 columns. All inputs are simulated. It prints the rows of a Markdown table
that compares each feature with a baseline.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

import nbformat
import simulated
from cases import CASES
from timing import measure_seconds, run_command, track_peak_memory

CELL = """import os, sys; os.chdir("../.."); sys.path.append({directory!r}); import cases
cases.CASES[{name!r}].prepare({size}).run_kit();"""


def measure_best_time(function):
    """Return the fastest of three calls, or of fewer if they exceed four seconds in total."""
    durations = [measure_seconds(function)]
    while len(durations) < 3 and sum(durations) < 4:
        durations.append(measure_seconds(function))
    return min(durations)


def measure_case(name, size):
    """Print one case's measurements as JSON. It runs in a new process, to isolate its memory."""
    warnings.simplefilter("ignore")
    workload = CASES[name].prepare(size)
    with track_peak_memory() as peak:
        elapsed = measure_seconds(workload.run_kit)
    if elapsed < 10:  # Repeat without the memory monitor, which uses 5% of a core.
        elapsed = measure_best_time(workload.run_kit)
    result = {
        "kit": elapsed,
        "memory": peak[0],
        "baseline": measure_best_time(workload.run_baseline),
        "cli": measure_best_time(workload.run_cli) if workload.run_cli else None,
    }
    print(json.dumps(result))


def time_notebook(name, size):
    """Time `kit run` on a notebook whose one cell loads the input and runs the case."""
    notebook_directory = simulated.make_competition(100, 10, 100).paths.notebooks
    cell = CELL.format(directory=str(Path(__file__).resolve().parent), name=name, size=size)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])
    nbformat.write(notebook, notebook_directory / "99.ipynb")
    return measure_seconds(run_command, "run", notebook_directory.name, "--only", 99)


def format_ratio(ratio):
    """Format a speed-up, in bold if it is below the target of 2."""
    if ratio < 2:
        return f"**{ratio:.1f}**"
    return f"{ratio:.0f}" if ratio > 9.5 else f"{ratio:.1f}"


def print_case_row(name):
    case, results = CASES[name], []
    for size in case.sizes:
        # A separate process creates the input, so that this does not count towards peak memory.
        for option in ("--make", "--measure"):
            args = [sys.executable, __file__, option, name, str(size)]
            output = subprocess.check_output(args, text=True)
        results.append(json.loads(output.splitlines()[-1]))
        results[-1]["notebook"] = None if name == "kernels" else time_notebook(name, size)

    def format_durations(key):
        return ", ".join(f"{result[key]:.2g}" for result in results) if results[0][key] else ""

    cells = [
        name.replace("_", " "),
        f"{'; '.join(f'{size:,}' for size in case.sizes)} {case.unit}",
        case.baseline_name,
        format_durations("kit"),
        ", ".join(format_ratio(result["baseline"] / result["kit"]) for result in results),
        format_durations("notebook"),
        format_durations("cli"),
        f"{results[-1]['memory']:.1f}",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def time_start_up():
    comp, path = simulated.make_competition(100, 10, 100), simulated.write_fastq(15_000)
    for args in (["--help"], ["runs", comp.name], ["kmers", path, "-o", "out.npz"]):
        print(f"kit {args[0]}: {measure_best_time(lambda args=args: run_command(*args)):.2f} s")
    os.environ["NUMBA_CACHE_DIR"] = str(Path("numba").resolve())
    elapsed = measure_seconds(run_command, "kmers", path, "-k", 7, "-o", "out.npz")
    print(f"kit kmers, compiling: {elapsed:.1f} s")
    del os.environ["NUMBA_CACHE_DIR"]


def time_template(n_rows=2_000_000):
    data_directory = simulated.write_competition_files(n_rows, 100, n_rows // 4)
    steps = [["new", "large", "--data", data_directory, "--metric", "auc"]]
    for step in steps + [["run", "large", "--only", number] for number in (1, 2, 3, 4, 5, 6, 8)]:
        with track_peak_memory() as peak:
            elapsed = measure_seconds(run_command, *step)
        print(f"kit {step[0]} {step[-1]}: {elapsed:.0f} s, {peak[0]:.1f} GB", flush=True)
    print(run_command("runs", "large"))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--make", name, size]:
            CASES[name].prepare(int(size))
        case ["--measure", name, size]:
            measure_case(name, int(size))
        case names:
            other_benchmarks = {"start-up": time_start_up, "template": time_template}
            for name in names or [*CASES, "start-up"]:
                with tempfile.TemporaryDirectory() as workspace, chdir(workspace):
                    if name in other_benchmarks:
                        other_benchmarks[name]()
                    else:
                        print_case_row(name)
