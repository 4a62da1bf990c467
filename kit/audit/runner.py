"""Run the notebooks on shuffled labels, where a run without leakage scores at chance."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kit.audit.data_checks import count_split_groups, iter_data_warnings
from kit.audit.file_monitor import monitor_label_files
from kit.audit.permutation import has_enough_labels, run_permutation_test
from kit.audit.shuffled_workspace import create_shuffled_workspace, list_label_columns
from kit.competition.facade import Competition
from kit.execution.code_analysis import CodeSummary
from kit.execution.declarations import read_declaration
from kit.execution.fork_server import KernelForkServer
from kit.execution.kernel import NotebookError, execute_notebook
from kit.execution.notebook_files import read_notebook, select_notebooks
from kit.fingerprint.hashing import hash_file
from kit.problem.metric_weights import evaluate_weights
from kit.sources.dataset import Dataset
from kit.store.run import Run
from kit.store.selection import describe_basis_change

# The outputs are discarded, so plots are not rendered.
_SETUP_CODE = """__import__("kit.audit.file_monitor").audit.file_monitor.install_open_hook(*{!r})
get_ipython().display_formatter.active_types = ["text/plain"]"""


class _ShuffledRun(NamedTuple):
    """A run on shuffled labels, and whether the real labels were unread when it was stored."""

    run: Run
    notebook: str
    labels_unread: bool


def run_audit(comp: Competition, fork_server: KernelForkServer, seed: int = 0) -> list[str]:
    """Audit a competition's notebooks for leakage, and print the findings.

    Parameters
    ----------
    comp : Competition
    fork_server : KernelForkServer
    seed : int
        The seed of the label permutations.

    Returns
    -------
    list of str
        The findings that invalidate the CV scores.
    """
    if seed < 0:
        raise ValueError(f"--seed must be >= 0, got {seed}.")
    with comp.store.lock("run", f"Waiting for another kit command on {comp.name} to end."):
        print(comp, *(f"Note: {line}" for line in iter_data_warnings(comp)), sep="\n", flush=True)
        errors = []
        if count := count_split_groups(comp.problem):
            errors.append(
                f"{count:,} groups are split across folds. Fix the fold column or splitter"
            )
        rng = np.random.default_rng(seed)
        permuter = comp.task.create_permuter(comp.problem.y, comp.problem.groups, rng)
        print(f"Running the notebooks with the labels shuffled {permuter.strategy}.", flush=True)
        shuffled, label_paths = create_shuffled_workspace(comp, permuter)
        comp.tables.release_memory()
        shuffled.tables.release_memory()
        results, skip_reasons = _run_notebooks(comp, shuffled, label_paths, fork_server)
        testable = []
        for result in results:
            if not describe_basis_change(result.run, shuffled.problem):
                testable.append(result)
            elif result.run.oof is not None:
                skip_reasons.append(f"{result.run.name} uses different folds.")
        if leaking_names := _test_runs(shuffled, rng, testable, skip_reasons):
            errors.append(f"{', '.join(leaking_names)} beat chance on shuffled labels")
        audited_names = {result.run.name for result in testable if result.labels_unread}
        return errors + _find_unaudited_members(comp, audited_names)


def _find_unaudited_members(comp: Competition, audited_names: set[str]) -> list[str]:
    """Describe each blend, and the submission, if it has a model that the audit did not rerun."""
    store, errors = comp.store, []
    results = [run for run in store.latest() if run.kind == "blend"]
    digest = hash_file(comp.log.current)
    labels = [entry["run"] for entry in comp.log.read_entries() if entry["digest"] == digest]
    if labels and (submitted := labels[-1]):
        if not store.has_run(submitted):
            errors.append(f"the submission is from the deleted run {submitted}. Write it again")
        elif submitted not in [run.label for run in results]:
            results.append(store.load_run(submitted))

    def is_audited(run: Run) -> bool:
        is_latest = run.key == store.load_run(run.name).key
        return run.name in audited_names and is_latest and not comp.outdated(run)

    for result in results:
        lineage = list(map(store.load_run, store.get_lineage(result)))
        members = [label for run in lineage for label in run.sources if not store.has_run(label)]
        members += [run.label for run in lineage if run.kind == "model" and not is_audited(run)]
        if members:
            errors.append(
                f"{result.label} depends on {', '.join(members)}, which the audit did not rerun. "
                f"Run kit run {comp.name}, or remove such runs with kit delete"
            )
    return errors


def _run_notebooks(
    comp: Competition, shuffled: Competition, label_paths: list[Path], fork_server: KernelForkServer
) -> tuple[list[_ShuffledRun], list[str]]:
    """Execute the shuffled workspace. Return its runs, and the reasons for anything unaudited."""
    marker_path = shuffled.paths.root / ".labels-opened"
    hook_paths = marker_path, comp.paths.root, shuffled.paths.root, *label_paths
    setup_code = _SETUP_CODE.format([str(path.resolve()) for path in hook_paths])
    results: dict[str, _ShuffledRun] = {}
    skip_reasons, labels_unread = [], True
    with monitor_label_files(label_paths, marker_path) as were_labels_opened:
        for path in select_notebooks(shuffled.paths.notebooks):
            if _is_read_only_eda(path):
                continue
            notebook = read_notebook(path)
            print(f"  {path.name}", flush=True)
            try:
                execute_notebook(notebook, path, shuffled, fork_server, lambda _: None, setup_code)
            except NotebookError as error:
                skip_reasons.append(" ".join(str(error).split())[:400])
            if labels_unread and were_labels_opened():
                labels_unread = False  # The notebook may pass them to all later notebooks.
                caveat = "" if marker_path.exists() else ", or another process did concurrently"
                skip_reasons.append(
                    f"{path.name} opens the real labels in {' or '.join(map(str, label_paths))}"
                    f"{caveat}. Read them through comp.train or comp.data_dir."
                )
            for run in shuffled.store.list_all_runs():
                results.setdefault(run.label, _ShuffledRun(run, path.name, labels_unread))
    return list(results.values()), skip_reasons


def _is_read_only_eda(path: Path) -> bool:
    """Return whether this is an EDA notebook that writes nothing that a later one could read."""
    if read_declaration(path).writes or not path.stem.lower().endswith("_eda"):
        return False
    return not CodeSummary(read_notebook(path), path.parent).may_write_files


def _test_runs(
    shuffled: Competition,
    rng: np.random.Generator,
    results: list[_ShuffledRun],
    skip_reasons: list[str],
) -> list[str]:
    """Print the permutation test of each run, and return the names of the runs that leak."""
    results = [result for result in results if result.run.oof is not None]
    problem, is_weighted = shuffled.problem, bool(shuffled.settings.metric_weight)
    compute_weights = partial(_compute_permuted_weights, shuffled.tables) if is_weighted else None
    permuter = problem.task.create_permuter(problem.y, problem.groups, rng)
    label_count = permuter.count_labels(problem.scored)
    is_conclusive, leaking_names = has_enough_labels(label_count, len(results)), []
    width = max((len(result.run.name) for result in results), default=0)
    for run, notebook, labels_unread in results:
        score, chance, z, leaks = run_permutation_test(
            problem, permuter, run.oof, len(results), compute_weights
        )
        verdict = "at chance" if is_conclusive else "inconclusive"
        if leaks:
            leaking_names.append(run.name)
            verdict = f"LEAKS\n    In {notebook}, from {_describe_inputs(run)}."
        elif not labels_unread:
            verdict = "not audited"
        print(
            f"{run.name:<{width}}  {problem.task.metric.name} {score:.4g}, chance {chance:.4g}, "
            f"z {z:+.1f}: {verdict}"
        )
    if not results:
        skip_reasons = [*skip_reasons, "The notebooks stored no run."]
    for reason in skip_reasons:
        print(f"Not audited: {reason}")
    if not is_conclusive:
        print(f"Inconclusive: {label_count} labels are too few for a significant result.")
    elif not leaking_names and not skip_reasons:
        print("No run beats chance.")
    return list(dict.fromkeys(leaking_names))


def _compute_permuted_weights(data: Dataset, source_indices: np.ndarray) -> np.ndarray:
    """Evaluate `metric_weight` after each row has taken the labels at its source index."""
    train, expression = data.train, str(data.settings.metric_weight)
    columns = [name for name in list_label_columns(data) if name in expression]
    permuted = {name: train[name].array[source_indices] for name in columns}
    return evaluate_weights(expression, train.assign(**permuted), "the shuffled training table")


def _describe_inputs(run: Run) -> str:
    if run.sources:
        return "the runs " + ", ".join(label.partition("@")[0] for label in run.sources)
    names = run.details["features"]
    description = f"the features {', '.join(names)}" if names else "features computed there"
    if columns := list(run.importance.index) or run.details["inputs"]:
        description += f" with the columns {', '.join(columns[:8])}"
        description += " ..." if len(columns) > 8 else ""
    return f"{description} and extra rows" if run.details["extra"] else description
