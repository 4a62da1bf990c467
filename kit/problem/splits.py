"""Build the cross-validation splits from the settings and the tables."""

import inspect
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kit.fingerprint.hashing import digest
from kit.folds import Folds, Split, TimeFolds, find_connected_groups
from kit.io.column_types import as_dates
from kit.io.inputs import copy_inputs, row_hashes
from kit.io.labels import normalize_label
from kit.problem.custom_metrics import read_metric_inputs
from kit.problem.evaluation import Problem
from kit.problem.task import Task
from kit.sources.dataset import Dataset

# Duplicates may cross folds if the test set's duplicate rate exceeds this fraction of the train's.
_MIN_REPEAT_RATIO = 0.5


def make_problem(data: Dataset, task: Task, y: np.ndarray) -> Problem:
    """Build folds that relate to their training rows as the test set does to the training set.

    Parameters
    ----------
    data : Dataset
    task : Task
    y : ndarray or sparse matrix of shape (n_rows,) or (n_rows, n_targets)
        The encoded target.

    Returns
    -------
    Problem
    """
    options, train, notes = data.settings.folds, data.train, []
    groups, times = _get_column(train, options.group), _read_times(train, options.time)
    test_groups = None if data.test is None else _get_column(data.test, options.group)
    group_codes = _encode_groups(groups)
    if (
        times is not None
        and test_groups is not None
        and pd.Index(test_groups).isin(groups).mean() > 0.5
    ):
        group_codes = None  # The test set continues the training groups, so a fold's rows do too.
    duplicates = data.row_hashes if options.duplicates is not False else None
    if duplicates is not None and pd.Index(duplicates).is_unique:
        duplicates = None
    elif options.duplicates is None and does_test_repeat_training_rows(data):
        duplicates = None
        notes.append("Test rows repeat training rows, so duplicates may be in different folds.")
    leakage_groups = _find_leakage_groups(duplicates, group_codes, options.count)
    if leakage_groups is not None and leakage_groups.max() == 0:
        raise ValueError(
            "All the training rows are in one group, or are duplicates of each other, so no fold "
            "can be held out. Change `group` or `duplicates` under [folds] in competition.toml."
        )
    if options.column:
        fold = train[options.column].to_numpy()
        names = [name for name in sorted(pd.unique(fold)) if normalize_label(name) != "-1"]
        splits = [(np.flatnonzero(fold != name), np.flatnonzero(fold == name)) for name in names]
    elif options.splitter:
        splits = _make_custom_splits(data, y, leakage_groups if groups is None else groups, times)
    else:
        if times is not None:
            splits = list(TimeFolds(options.count).split(y, None, times))
        else:
            stratify = options.stratify and bool(task.classes)
            folds = Folds(options.count, stratify, options.repeats, options.seed)
            splits = list(folds.split(y, y, leakage_groups))
        if (count := len(splits) // (options.repeats if times is None else 1)) < options.count:
            notes.append(
                f"There are too few groups for {options.count} folds, so there are {count}."
            )
    if times is not None and (missing_count := pd.isna(times).sum()):
        notes.append(f"{missing_count} rows have no {options.time!r}, so no fold uses them.")
    train_row_count = sum(len(indices) for indices, _ in splits)
    splits = [_purge_split(split, [leakage_groups, duplicates], times) for split in splits]
    if purged_count := train_row_count - sum(len(indices) for indices, _ in splits):
        notes.append(
            f"Over all folds, {purged_count} training rows were left out because they duplicate a "
            "validation row, are in its group, or do not precede it in time."
        )
    if not splits or not all(len(indices) for split in splits for indices in split):
        raise ValueError(
            "A fold has no training rows or no validation rows after the group and time "
            "constraints are applied. Check [folds] in competition.toml."
        )
    labels = list(map(normalize_label, task.classes))
    target_digest = digest(task.estimator_task, task.targets, labels, _normalize_target(y))
    basis = {"rows": data.fingerprint, "target": target_digest, "folds": digest(splits)}
    metric_inputs = read_metric_inputs(task.metric, data.settings, train, "the training table")
    if data.settings.metric_weight:
        # Rounding hides the differences between the implementations of log and exp.
        basis["weights"] = digest(metric_inputs["sample_weight"].astype(np.float32))
    if task.metric.relative_power and (zero_count := np.sum(y == 0)):
        notes.append(f"{zero_count} targets are 0, so they have no relative error and are skipped.")
    return Problem(
        task,
        y,
        splits,
        basis,
        options.seed,
        groups=groups,
        test_groups=test_groups,
        leakage_groups=leakage_groups,
        times=times,
        test_times=None if data.test is None else _read_times(data.test, options.time),
        metric_inputs=metric_inputs,
        notes=notes,
    )


def _normalize_target(y: Any) -> Any:
    """Represent a sparse target so that its hash is independent of the SciPy version."""
    return (y.shape, np.array(y.nonzero(), np.int64)) if sparse.issparse(y) else y


def _get_column(frame: pd.DataFrame, name: str | None) -> np.ndarray | None:
    return frame[name].to_numpy() if name in frame else None


def _read_times(table: pd.DataFrame, name: str | None) -> np.ndarray | None:
    """Return the time column `name` as numbers or dates, or None if `table` has no such column."""
    if name not in table:
        return None
    column = table[name]
    times = column if column.dtype.kind in "iufm" else as_dates(column)
    if times is None:
        raise ValueError(
            f"The time column {name!r} holds neither numbers nor dates (it starts with "
            f"{column.iloc[0]!r}), so its order is not known."
        )
    return times.to_numpy()


def does_test_repeat_training_rows(data: Dataset) -> bool:
    """Return whether test rows have duplicates in train about as often as validation rows would.

    A validation row would have one if a training row of another group has the same features.

    Parameters
    ----------
    data : Dataset

    Returns
    -------
    bool
    """
    if data.test is None or not data.columns:
        return False
    hashes, groups = pd.Series(data.row_hashes), _get_column(data.train, data.settings.folds.group)
    if (group_codes := _encode_groups(groups)) is None:
        is_repeated = hashes.duplicated(keep=False)
    else:
        is_repeated = pd.Series(group_codes).groupby(hashes).transform("nunique") > 1
    test_rate = pd.Series(row_hashes(data.test[data.columns])).isin(hashes).mean()
    return bool(test_rate > _MIN_REPEAT_RATIO * is_repeated.mean() > 0)


def _encode_groups(groups: np.ndarray | None) -> np.ndarray | None:
    """Return an integer for each row's group, or None if no two rows share a group."""
    if groups is None:
        return None
    codes = pd.factorize(groups)[0]  # Each row without a group forms a separate group.
    codes = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    return None if pd.Index(codes).is_unique else codes


def _find_leakage_groups(
    duplicates: np.ndarray | None, groups: np.ndarray | None, fold_count: int
) -> np.ndarray | None:
    """Return an index for each set of rows that must share a fold, or None if there is none."""
    groupings = [grouping for grouping in (duplicates, groups) if grouping is not None]
    if not groupings:
        return None
    linked = find_connected_groups(*groupings)
    if len(groupings) == 1:
        return linked
    # If duplicates chain groups into a set of over half a fold, only the groups are used, and
    # `_purge_split` removes the duplicates of validation rows from the training rows.
    by_group = find_connected_groups(groups)
    max_size = max(float(np.bincount(by_group).max()), len(linked) / (2 * fold_count))
    return linked if np.bincount(linked).max() <= max_size else by_group


def _make_custom_splits(data: Dataset, y: np.ndarray, groups: Any, times: Any) -> list[Split]:
    """Split with the user's splitter, or with the one that their class or function returns."""
    options = data.settings.folds
    assert options.splitter
    splitter = data.load_hook(options.splitter)
    if isinstance(splitter, type) or not hasattr(splitter, "split"):
        candidates = {"n_splits": options.count, "shuffle": True, "random_state": options.seed}
        accepted = inspect.signature(splitter).parameters
        splitter = splitter(**{key: value for key, value in candidates.items() if key in accepted})
    if not hasattr(splitter, "split"):
        raise ValueError(f"{options.splitter} must be or return an object with a `split` method.")
    rows = np.arange(y.shape[0])
    accepts_times = "times" in inspect.signature(splitter.split).parameters
    keywords = {"times": copy_inputs(times)} if accepts_times else {}
    splits = splitter.split(*map(copy_inputs, (data.train, y, groups)), **keywords)
    return [(rows[train_indices], rows[indices]) for train_indices, indices in splits]


def _purge_split(
    split: Split, groupings: list[np.ndarray | None], times: np.ndarray | None
) -> Split:
    """Drop the training rows that are grouped with a validation row, or do not precede them all."""
    train_indices, validation_indices = split
    train_indices = train_indices[~np.isin(train_indices, validation_indices)]
    for grouping in groupings:
        if grouping is not None:
            is_shared = pd.Index(grouping[train_indices]).isin(grouping[validation_indices])
            train_indices = train_indices[~is_shared]
    if times is not None:
        validation_indices = validation_indices[pd.notna(times[validation_indices])]
        if len(validation_indices):
            train_indices = train_indices[times[train_indices] < times[validation_indices].min()]
    return train_indices, validation_indices
