"""`kit run`: execute a competition's notebooks in order."""

import re
import time
from typing import Any

from kit.competition.facade import Competition
from kit.execution.declarations import read_declaration
from kit.execution.fork_server import KernelForkServer
from kit.execution.kernel import execute_notebook
from kit.execution.notebook_files import list_notebooks, read_notebook, select_notebooks
from kit.execution.report import Report
from kit.workspace.paths import SETTINGS_FILE_NAME

_MAX_ECHOED_LINES = 8


def run_notebooks(
    comp: Competition,
    fork_server: KernelForkServer,
    first: int | None = None,
    only: int | None = None,
) -> None:
    """Execute the notebooks, and write them with their outputs to the report.

    Parameters
    ----------
    comp : Competition
        The competition to run.
    fork_server : KernelForkServer
        Starts the kernels.
    first : int, optional
        The lowest notebook number to execute.
    only : int, optional
        The single notebook number to execute.
    """
    paths = select_notebooks(comp.paths.notebooks, first, only)
    with comp.store.lock("run", f"Waiting for another kit command on {comp.name} to end."):
        print(comp, *comp.problem.notes, sep="\n", flush=True)
        default_paths = select_notebooks(comp.paths.notebooks)
        numbers = list_notebooks(comp.paths.notebooks)
        preceding = [path for path, number in numbers.items() if number < numbers[paths[0]]]
        if reruns := comp.provenance.find_notebooks_to_rerun(preceding):
            print(f"The features of {reruns[0].name} are stale, so it runs first.")
        paths = reruns + paths
        notebooks = {path: read_notebook(path) for path in paths}
        for path in paths:
            read_declaration(path)  # Report a malformed one before any training.
        if only is None:
            for path in numbers.keys() - default_paths:
                print(
                    f"{path.name} is skipped until [tuning] in {SETTINGS_FILE_NAME} sets a budget."
                )
        report = Report(comp, [path for path in numbers if path in default_paths or path in paths])
        previous_mtime, has_test_set = _get_submission_mtime(comp), comp.tables.test is not None
        comp.tables.release_memory()
        try:
            for step, (path, notebook) in enumerate(notebooks.items(), 1):
                print(f"[{step}/{len(paths)}] {path.name}", flush=True)
                start_time = time.time()
                try:
                    execute_notebook(notebook, path, comp, fork_server, _echo_outputs)
                finally:
                    report.add_notebook(path, notebook)
                comp.provenance.retire_results(path, start_time)
                print(f"      done in {time.time() - start_time:.1f} s", flush=True)
        finally:
            report.write_index()
        print(f"Report: {report.index_path}")
        if _get_submission_mtime(comp) != previous_mtime:
            print(f"Submission{' (demo)' if comp.demo else ''}: {comp.log.current}")
        elif not has_test_set:
            print("There is no test set, so there is nothing to submit.")
        else:
            print("These notebooks wrote no submission.")


def _get_submission_mtime(comp: Competition) -> int | None:
    return comp.log.current.stat().st_mtime_ns if comp.log.current.exists() else None


def _echo_outputs(cell: Any) -> None:
    """Print the end of a cell's standard output, and the runs that it displayed."""
    for output in cell.outputs:
        is_stdout = output.get("name") == "stdout"
        text = output.text if is_stdout else output.get("data", {}).get("text/plain", "")
        if is_stdout or re.match(r".+@\d+: ", text):
            for line in text.splitlines()[-_MAX_ECHOED_LINES:]:
                print(f"      {line}", flush=True)
