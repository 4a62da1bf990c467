"""Validate user inputs, and align them with the rows of the competition's files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kit.competition.row_order import is_reordered
from kit.io.inputs import Inputs, as_input_mapping, find_row_permutation, n_rows, row_hashes
from kit.io.labels import encode_labels, normalize_label
from kit.problem.evaluation import Problem
from kit.problem.extra_rows import Extra
from kit.sources.dataset import Dataset

_MAX_SEGMENTS = 100


def align_rows(X: Inputs, ids: pd.Index, argument_name: str, table: pd.DataFrame) -> Inputs:
    """Return `X` in the row order of `table`, whose ids are `ids`, or raise ValueError.

    A frame that is indexed by the id column is reordered. Anything else must be in order already.

    Parameters
    ----------
    X : frame, array, sparse matrix or mapping, of n_rows rows
    ids : Index of shape (n_rows,)
    argument_name : str
        Names `X` in error messages.
    table : DataFrame of shape (n_rows, n_columns)

    Returns
    -------
    frame, array, sparse matrix or mapping, of n_rows rows
    """
    if isinstance(X, Mapping):
        return {key: align_rows(X[key], ids, f"{argument_name}[{key!r}]", table) for key in X}
    if isinstance(X, tuple) and len(X) == 2 and hasattr(X[0], "shape"):
        raise ValueError(f"{argument_name} is a pair. Unpack it: X, X_test = comp.features(...)")
    if isinstance(X, pd.Series):
        X = X.to_frame()
    elif sparse.issparse(X):
        X = X.tocsr()
    elif not hasattr(X, "shape"):
        X = np.asarray(X)
    if X.shape[0] != len(ids):
        raise ValueError(f"{argument_name} has {X.shape[0]} rows, but its table has {len(ids)}.")
    is_frame = isinstance(X, pd.DataFrame)
    if is_frame and ids.name is not None and ids.name in X.index.names:
        index = X.index.get_level_values(ids.name).astype(str)
        rows = index.get_indexer(ids) if index.is_unique else -index.duplicated().astype(int)
        if np.any(rows < 0):
            raise ValueError(
                f"{argument_name} is indexed by {ids.name!r}, but an id is repeated or missing: "
                f"{(ids if index.is_unique else index)[rows < 0][0]!r}."
            )
        X = X if index.equals(ids) else X.iloc[rows]
    elif (is_frame and _is_shuffled(X.index, ids, table)) or is_reordered(X, table):
        raise ValueError(
            f"{argument_name} has been sorted or shuffled, so its row order differs from the "
            f"file's. Keep its index and call .sort_index(), or index it by {ids.name!r}."
        )
    return X.reset_index(drop=True) if is_frame else X


def _is_shuffled(index: pd.Index, ids: pd.Index, table: pd.DataFrame) -> bool:
    """Return whether `index` holds row numbers or ids in another order than the file's."""
    if index.nlevels > 1 or index.name in table or not index.is_unique:
        return False  # `is_reordered` compares an index that is a column.
    is_integer = index.dtype.kind in "iu"
    is_range = is_integer and index.max() - index.min() == len(index) - 1
    if is_range and index.is_monotonic_increasing:
        return False
    labels = index.astype(str)
    return not labels.equals(ids) and bool(is_range or labels.isin(ids).all())


def align_columns(other: Inputs, X: Inputs, argument_name: str) -> Inputs:
    """Validate that `other` has the inputs and columns of `X`, and put them in the same order.

    Parameters
    ----------
    other, X : frame, array, sparse matrix or mapping, of n_features columns
    argument_name : str
        Names `other` in error messages.

    Returns
    -------
    same type as `other`
    """
    if as_input_mapping(other).keys() != as_input_mapping(X).keys():
        raise ValueError(
            f"{argument_name} has the inputs {list(as_input_mapping(other))}, but X has "
            f"{list(as_input_mapping(X))}."
        )
    if isinstance(X, Mapping):
        return {key: align_columns(other[key], X[key], f"{argument_name}[{key!r}]") for key in X}
    if isinstance(X, pd.DataFrame) and isinstance(other, pd.DataFrame):
        if names := X.columns.symmetric_difference(other.columns, sort=False).tolist():
            has, lacks = ("X", argument_name) if names[0] in X else (argument_name, "X")
            raise ValueError(f"{has} has the column {names[0]!r}, which {lacks} lacks.")
        return other if other.columns.equals(X.columns) else other[X.columns]
    if other.shape[1:] != X.shape[1:]:
        raise ValueError(f"{argument_name} has shape {other.shape}, but X has shape {X.shape}.")
    return other


def validate_no_target_column(X: Inputs, targets: Sequence[str]) -> None:
    """Raise ValueError if the features include a target column.

    Parameters
    ----------
    X : frame, array, sparse matrix or mapping, of n_rows rows
    targets : sequence of str
    """
    frames = [value for value in as_input_mapping(X).values() if isinstance(value, pd.DataFrame)]
    if names := [name for name in targets for frame in frames if name in frame]:
        raise ValueError(f"X contains the target {names[0]!r}. Drop it, or use comp.inputs().")


def align_weights(weight: Any, data: Dataset) -> np.ndarray:
    """Validate sample weights, and put them in the order of the training rows.

    Parameters
    ----------
    weight : array-like of shape (n_rows,)
    data : Dataset

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    weights = np.asarray(align_rows(weight, data.ids, "sample_weight", data.train), float).ravel()
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError("sample_weight must be finite, non-negative and not all 0.")
    return weights


def align_segments(by: Any, data: Dataset) -> tuple[Any, Any]:
    """Validate the `by` argument of `Competition.blend`, and normalize its segment labels.

    Parameters
    ----------
    by : pair of array-likes of shape (n_rows,) and (n_test_rows,), or None
    data : Dataset

    Returns
    -------
    train, test : ndarray of str, of shape (n_rows,) and (n_test_rows,), or None
    """
    if by is None:
        return None, None
    if not isinstance(by, tuple | list) or len(by) != 2:
        raise ValueError("`by` must be a pair: (train_segments, test_segments).")

    def normalize(values: Any, ids: pd.Index, table: Any) -> np.ndarray:
        column = np.asarray(align_rows(values, ids, "by", table)).ravel()
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        if len(distinct) > _MAX_SEGMENTS:
            raise ValueError(f"`by` has {len(distinct)} segments; the limit is {_MAX_SEGMENTS}.")
        return np.array(list(map(normalize_label, distinct)))[codes]

    test_segments = None if data.test_ids is None else normalize(by[1], data.test_ids, data.test)
    return normalize(by[0], data.ids, data.train), test_segments


def align_extra(extra: Extra, X: Inputs, problem: Problem) -> Extra:
    """Validate extra training rows, and encode their target as `problem.y` is encoded.

    Parameters
    ----------
    extra : Extra
    X : frame, array, sparse matrix or mapping, of n_rows rows
    problem : Problem

    Returns
    -------
    Extra
        It has the columns of `X`, and its other fields are arrays or None.
    """
    task, rows = problem.task, align_columns(extra.X, X, "extra.X")
    if isinstance(X, pd.DataFrame) and isinstance(rows, np.ndarray):
        rows = pd.DataFrame(rows, columns=X.columns)
    if isinstance(rows, pd.DataFrame):
        for name in ("y", "weight", "groups", "times"):
            extra = replace(extra, **{name: _align_by_index(getattr(extra, name), rows, name)})
    task.validate_extra_rows(extra)
    if isinstance(extra.y, pd.DataFrame) and len(task.targets) > 1:
        y = extra.y[list(task.targets)].to_numpy()
    else:
        y = np.asarray(extra.y)
    if y.shape != (n_rows(rows), *problem.y.shape[1:]):
        raise ValueError(f"extra.X has {n_rows(rows)} rows, but extra.y has shape {y.shape}.")
    encoded = encode_labels(pd.Series(y), task.classes) if task.classes else y.astype(float)
    is_invalid = encoded < 0 if task.classes else ~np.isfinite(task.transform_target(encoded))
    if is_invalid.any():
        raise ValueError(f"extra.y has {str(y[is_invalid][0])!r}, which is not a valid target.")
    if problem.times is not None and extra.times is None:
        raise ValueError("The folds are time-ordered, so Extra needs its rows' `times`.")
    times = None if problem.times is None else np.asarray(extra.times).astype(problem.times.dtype)
    groups = None if extra.groups is None else np.asarray(extra.groups)
    weight = np.broadcast_to(np.asarray(extra.weight, float), len(y))
    return Extra(rows, encoded, weight, groups, times)


def _align_by_index(values: Any, rows: pd.DataFrame, name: str) -> Any:
    """Join a series to `rows` by index, if both have the same labels in different orders."""
    if (positions := find_row_permutation(values, rows.index)) is None:
        return values
    if isinstance(values.index, pd.RangeIndex) != isinstance(rows.index, pd.RangeIndex):
        raise ValueError(
            f"extra.X and extra.{name} have their index labels in different orders. Give them the "
            f"same index, or pass extra.{name} as an array in the order of extra.X."
        )
    return values.iloc[positions]


def validate_no_test_rows(extra_rows: Inputs, X: Inputs, X_test: Inputs) -> None:
    """Raise ValueError if `extra_rows` duplicate test rows far more often than training rows.

    An external dataset overlaps both tables at the same rate; pseudo-labelled rows do not.

    Parameters
    ----------
    extra_rows, X, X_test : frame, array, sparse matrix or mapping, of n_features columns
    """
    from scipy.stats import binom

    if isinstance(extra_rows, pd.DataFrame) and isinstance(X, pd.DataFrame):
        columns = extra_rows.columns.intersection(X.columns)
        extra_rows, X, X_test = (rows[columns] for rows in (extra_rows, X, X_test))
    extra, train, test = (pd.Series(row_hashes(rows)) for rows in (extra_rows, X, X_test))
    in_train, in_test = extra.isin(train), extra.isin(test)
    test_count, train_count = (in_test & ~in_train).sum(), (in_train & ~in_test).sum()
    test_fraction = len(test) / (len(train) + len(test))
    is_excess = binom.sf(test_count - 1, test_count + train_count, test_fraction) < 1e-6
    is_subset = test_count > 0 and in_test.all()
    is_test_set = test.nunique() > 1 and np.array_equal(np.sort(extra), np.sort(test))
    if is_excess or is_subset or is_test_set:
        raise ValueError(
            f"{in_test.sum()} of the {len(extra)} extra rows are test rows. Pseudo-labels from a "
            "run leak the validation labels, because its models were trained on them. Use "
            "kit.models.SelfTraining(model), which makes them inside each fold."
        )
