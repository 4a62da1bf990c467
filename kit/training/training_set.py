"""The rows that one model trains on, and the extra rows that may join them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kit.folds import Split
from kit.io.inputs import Inputs, append_rows, take
from kit.problem.evaluation import Problem
from kit.problem.extra_rows import Extra


@dataclass
class TrainingSet:
    """The training rows of one fold.

    Parameters
    ----------
    X : frame, array, sparse matrix or mapping, of n_rows rows
    y, weight, groups, leakage_groups, times : ndarray of n_rows rows, or None
        As in `Problem`.
    X_unlabelled : same type as `X`, optional
        The rows that `SelfTraining` may pseudo-label.
    """

    X: Inputs
    y: np.ndarray
    weight: np.ndarray | None
    groups: np.ndarray | None
    leakage_groups: np.ndarray | None
    times: np.ndarray | None
    X_unlabelled: Inputs | None = None


def append_extra_rows(
    data: TrainingSet,
    extra: Extra,
    problem: Problem,
    split: Split,
    hashes: tuple[np.ndarray, np.ndarray],
) -> TrainingSet:
    """Append the extra rows that leak nothing about a fold's validation rows.

    Parameters
    ----------
    data : TrainingSet
    extra : Extra
    problem : Problem
    split : (ndarray, ndarray)
        The fold's training indices and validation indices.
    hashes : (ndarray of shape (n_rows,), ndarray of shape (n_extra_rows,))
        The row hashes of the competition's features and of `extra.X`.

    Returns
    -------
    TrainingSet
    """
    (train_rows, validation_rows), (train_hashes, extra_hashes) = split, hashes
    row_count = len(problem.y)
    codes = np.arange(row_count) if problem.leakage_groups is None else problem.leakage_groups
    # An extra row is in the leakage group of the row that it duplicates, else of its group.
    extra_codes = (
        row_count + pd.factorize(extra_hashes if extra.groups is None else extra.groups)[0]
    )
    is_selected = ~np.isin(extra_hashes, train_hashes[validation_rows])
    if extra.groups is not None and problem.groups is not None:
        extra_codes = _look_up_codes(extra.groups, problem.groups, codes, extra_codes)
        is_selected &= ~np.isin(extra_codes, codes[validation_rows])
    extra_codes = _look_up_codes(extra_hashes, train_hashes, codes, extra_codes)
    if problem.times is not None and len(validation_rows):
        is_selected &= extra.times < problem.times[validation_rows].min()
    rows = np.flatnonzero(is_selected)
    weight = np.ones(len(train_rows)) if data.weight is None else data.weight
    weight = np.append(weight, extra.weight[rows])
    codes = np.append(codes[train_rows], extra_codes[rows])
    has_groups = data.groups is not None and extra.groups is not None
    return TrainingSet(
        append_rows(data.X, take(extra.X, rows)),
        np.concatenate([data.y, extra.y[rows]]),
        None if np.all(weight == 1) else weight,
        np.append(data.groups, extra.groups[rows]) if has_groups else None,  # type: ignore[arg-type]
        None if len(pd.unique(codes)) == len(codes) else codes,
        None if data.times is None else np.append(data.times, extra.times[rows]),
    )


def _look_up_codes(queries: Any, keys: np.ndarray, codes: np.ndarray, default: Any) -> np.ndarray:
    table = pd.Series(codes, keys)
    matches = table[~table.index.duplicated()].reindex(queries)
    return np.where(matches.isna(), default, matches).astype(int)
