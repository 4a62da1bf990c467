"""Select and rank the stored runs that apply to the competition in its current state."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from kit.problem.evaluation import Problem
from kit.store.provenance import Provenance
from kit.store.run import Run

_COLUMNS = ["name", "version", "metric", "cv", "fold_std", "seconds", "comparable", "current"]


def describe_basis_change(
    run: Run, problem: Problem, keys: Sequence[str] = ("rows", "target", "folds", "weights")
) -> str:
    """Return which fingerprints have changed since a run was made, or "" if none has.

    Parameters
    ----------
    run : Run
    problem : Problem
    keys : sequence of str
        The keys of `basis` to compare.
    """
    changed = [key for key in keys if run.basis.get(key) != problem.basis.get(key)]
    return f"the {' and '.join(changed)} changed after it was run" if changed else ""


def require_comparable(run: Run, problem: Problem) -> Run:
    """Return a run, or raise ValueError unless it has out-of-fold predictions on these folds.

    Parameters
    ----------
    run : Run
    problem : Problem
    """
    if reason := describe_basis_change(run, problem) or ("it has no CV" if run.oof is None else ""):
        raise ValueError(f"{run.label} cannot be blended or compared: {reason}.")
    return run


def require_submittable(run: Run, problem: Problem) -> Run:
    """Return a run, or raise ValueError unless it predicts these test rows for this metric.

    Parameters
    ----------
    run : Run
    problem : Problem
    """
    if reason := describe_basis_change(run, problem, ("rows", "target", "weights")):
        raise ValueError(f"{run.label} cannot be submitted: {reason}. Run it again.")
    if run.metric != problem.task.metric.name:
        raise ValueError(f"{run.label} was made for the metric {run.metric}. Run it again.")
    if run.test is None:
        raise ValueError(f"{run.label} has no test predictions. Pass X_test to cross_validate.")
    return run


def select_runs_to_blend(provenance: Provenance, problem: Problem, excluded: set[str]) -> list[Run]:
    """Return the current model runs for the default blend, and print why any other is skipped.

    Parameters
    ----------
    provenance : Provenance
    problem : Problem
    excluded : set of str
        The names of runs to leave out.
    """
    runs = [run for run in provenance.store.latest() if run.kind == "model"]
    for name in sorted(excluded - {run.name for run in runs}):
        print(f"There is no run {name!r} to exclude.")
    reasons = {
        run: "it is excluded"
        if run.name in excluded
        else describe_basis_change(run, problem) or provenance.check_run(run)
        for run in runs
    }
    if any(run.test is not None and not reasons[run] for run in runs):
        untested = (run for run in runs if run.test is None and not reasons[run])
        reasons |= dict.fromkeys(untested, "it has no test predictions")
    skipped = [f"Skipped {run.label}: {reason}." for run, reason in reasons.items() if reason]
    if skipped and len(skipped) == len(runs):
        raise ValueError(f"There are no runs to blend. {skipped[0]} Run the models' notebooks.")
    for line in skipped:
        print(line)
    return [run for run in runs if not reasons[run]]


def summarize_runs(runs: list[Run], provenance: Provenance) -> pd.DataFrame:
    """Tabulate runs, best first. Those that are stale or not comparable with the newest go last.

    Parameters
    ----------
    runs : list of Run
    provenance : Provenance

    Returns
    -------
    DataFrame of shape (n_runs, 8)
    """
    newest = max(runs, key=lambda run: run.created, default=None)
    rows = []
    for run in runs:
        is_comparable = newest and (run.basis, run.metric) == (newest.basis, newest.metric)
        is_current, fold_std = not provenance.check_run(run), pd.Series(run.fold_scores).std()
        loss = np.nan_to_num(-run.cv if run.maximize else run.cv, nan=np.inf)
        rank = not is_comparable, not is_current, loss, run.kind != "blend"
        cells = run.name, run.version, run.metric, run.cv, fold_std, run.seconds
        rows.append((rank, (*cells, is_comparable, is_current)))
    rows.sort(key=lambda pair: pair[0])
    return pd.DataFrame([row for _, row in rows], columns=_COLUMNS)
