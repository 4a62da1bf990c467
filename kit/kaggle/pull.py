"""`kit pull`: copy a pushed version's runs and submission into the local store."""

import shutil
from pathlib import Path

from kit.competition.facade import Competition
from kit.fingerprint.hashing import hash_file
from kit.kaggle.client import Client
from kit.kaggle.versions import Version, fetch_output
from kit.store.run import Run
from kit.store.run_store import Store
from kit.store.selection import describe_basis_change
from kit.store.transfer import copy_runs
from kit.submission.log import Entry, SubmissionLog
from kit.workspace.paths import CompetitionPaths


def pull_version(client: Client, comp: Competition, version: Version) -> None:
    """Copy a version's runs and submission to the workspace, after validating all of them.

    Nothing is copied if a latest run has different rows or folds, because it would supersede the
    local run of the same name.

    Parameters
    ----------
    client : Client
    comp : Competition
    version : Version
        A completed version.
    """
    comp.prepare()
    file_name = comp.log.current.name
    with fetch_output(client, version, comp.paths, file_name, include_runs=True) as remote_paths:
        store, file = Store(remote_paths.output_directory), remote_paths.root / file_name
        if not store.list_names() and not file.exists():
            raise ValueError(f"{version} has no runs or submission, so there is nothing to pull.")
        for run in store.latest():
            if describe_basis_change(run, comp.problem):
                basis = comp.problem.basis
                keys = [key for key in basis | run.basis if run.basis.get(key) != basis.get(key)]
                raise ValueError(
                    f"{run.label} of {version} does not match the local data and folds (the "
                    f"{' and '.join(keys)} differ), so nothing was pulled. Run kit download "
                    f"{comp.name}, or restore competition.toml as it was pushed."
                )
        all_runs = store.list_all_runs()
        runs = [run for run in all_runs if not describe_basis_change(run, comp.problem)]
        for run in runs:
            _validate_predictions(run, comp)
        if file.exists():
            comp.check(file)
        comp.save_ids()
        labels = copy_runs(runs, comp.store)
        for run in store.latest():
            print(f"Pulled {labels[run.label]}: {run.metric} {run.cv:.5f}")
        if file.exists():
            metadata = read_submission_metadata(remote_paths, file, labels)
            metadata["kernel"] = version.ref
            name = (metadata["run"] or "pulled").partition("@")[0]
            path = comp.log.add(lambda target: shutil.copyfile(file, target), name, metadata)
            print(f"Submission: {path}")


def read_submission_metadata(paths: CompetitionPaths, file: Path, labels: dict[str, str]) -> Entry:
    """Read a submission file's entry from the log in a version's output.

    Parameters
    ----------
    paths : CompetitionPaths
        The result of `fetch_output`.
    file : Path
        The submission file.
    labels : dict of str to str
        The local label of each remote run. Other runs are omitted from the result.

    Returns
    -------
    dict
        `run`, `metric`, `cv`, `runs` and `demo`.
    """
    entries = {entry["digest"]: entry for entry in SubmissionLog(paths.submissions).read_entries()}
    entry = entries.get(hash_file(file), {})
    return {
        "run": labels.get(entry.get("run", "")),
        "metric": entry.get("metric"),
        "cv": entry.get("cv"),
        "runs": [labels[label] for label in entry.get("runs", []) if label in labels],
        "demo": entry.get("demo", False),
    }


def _validate_predictions(run: Run, comp: Competition) -> None:
    has_invalid_shape = any(
        predictions is not None and (table is None or predictions.shape[0] != len(table))
        for predictions, table in [(run.oof, comp.train), (run.test, comp.test)]
    )
    if has_invalid_shape or (run.oof is None and run.kind == "model"):
        raise ValueError(f"{run.label} is incomplete, so nothing was pulled. Pull again.")
