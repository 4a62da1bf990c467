"""Splitters with scikit-learn's interface.

They do not wrap scikit-learn's, so a seed gives the same folds under any version of it. That lets
runs from different machines be blended. They also split 100,000 groups in milliseconds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kit.io.inputs import n_rows

Split = tuple[np.ndarray, np.ndarray]

MIN_INNER_GROUPS = 3
_MAX_GREEDY_GROUPS = 2000


@dataclass
class Folds:
    """Shuffled k-fold splitter, optionally grouped, stratified and repeated.

    Parameters
    ----------
    n_splits : int
        Number of folds. With fewer groups than this, there is one fold per group.
    stratify : bool
        Whether to balance the class proportions across the folds.
    n_repeats : int
        Number of independent shuffles.
    random_state : int
        Seed of the shuffles.

    Examples
    --------
    >>> splits = Folds(2).split(np.zeros(4), groups=["a", "b", "a", "b"])
    >>> sorted(validation_indices.tolist() for _, validation_indices in splits)
    [[0, 2], [1, 3]]
    """

    n_splits: int = 5
    stratify: bool = False
    n_repeats: int = 1
    random_state: int = 0

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Generate the splits.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix or mapping of those, with n_rows rows
            Only its number of rows is used.
        y : array-like of shape (n_rows,), optional
            Class labels. Required if `stratify` is true.
        groups : array-like of shape (n_rows,), optional
            Rows of one group are assigned to the same fold.

        Yields
        ------
        train_indices, validation_indices : ndarray
        """
        row_count = n_rows(X)
        group_codes = np.arange(row_count) if groups is None else _encode_values(groups)
        class_codes = _encode_values(y) if self.stratify else np.zeros(row_count, int)
        group_count = int(group_codes.max()) + 1
        fold_count = min(self.n_splits, group_count)
        if fold_count < 2:
            raise ValueError(
                f"Cross-validation requires at least 2 folds and 2 groups of rows, got "
                f"n_splits={self.n_splits} and {group_count} group(s) in n_samples={row_count}."
            )
        is_greedy = group_count <= min(_MAX_GREEDY_GROUPS, row_count - 1)
        assign_folds = _assign_greedily if is_greedy else _assign_round_robin
        # NumPy guarantees that the stream of `RandomState` never changes.
        rng = np.random.RandomState(self.random_state)
        for _ in range(self.n_repeats):
            fold_ids = assign_folds(group_codes, class_codes, fold_count, rng)[group_codes]
            for i in range(fold_count):
                yield np.flatnonzero(fold_ids != i), np.flatnonzero(fold_ids == i)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits that `split` yields for these arguments."""
        group_count = self.n_splits if groups is None else _encode_values(groups).max() + 1
        return int(min(self.n_splits, group_count)) * self.n_repeats


@dataclass
class TimeFolds:
    """Expanding-window splitter: validate on each period, and train on all earlier rows.

    Parameters
    ----------
    n_splits : int
        Maximum number of validation periods. The first of n_splits + 1 periods is only trained on.
    """

    n_splits: int = 5

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Generate the splits, in time order.

        Parameters
        ----------
        X, y : object
            Ignored.
        groups : array-like of shape (n_rows,)
            Each row's time, in any order. Rows with equal times are in the same period, and rows
            with a missing time are in no split.

        Yields
        ------
        train_indices, validation_indices : ndarray
        """
        ranks = pd.factorize(pd.Series(groups), sort=True)[0]
        if ranks.max() < 1:
            raise ValueError(
                f"Time-ordered folds require at least 2 distinct times, got {ranks.max() + 1}."
            )
        ordered = np.sort(ranks[ranks >= 0])
        ends = ordered[np.arange(1, self.n_splits + 1) * len(ordered) // (self.n_splits + 1)]
        periods = np.searchsorted(np.unique(np.maximum(ends, 1)), ranks, side="right")
        for i in range(1, periods.max() + 1):
            yield np.flatnonzero((periods < i) & (ranks >= 0)), np.flatnonzero(periods == i)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits that `split` yields for these arguments."""
        return self.n_splits if groups is None else len(list(self.split(X, y, groups)))


@dataclass(eq=False)
class InnerFolds:
    """Splitter for one fold's training set, which stores that set's groups and times.

    It stores them because nested steps of a pipeline call `split` with neither.

    Parameters
    ----------
    n_splits : int
        Number of folds.
    stratify : bool
        Whether to balance the class proportions of a one-dimensional target.
    random_state : int
        Seed of the shuffle.
    groups : ndarray of shape (n_train_rows,), optional
        Each row's group. Ignored if there are fewer than `MIN_INNER_GROUPS` groups.
    times : ndarray of shape (n_train_rows,), optional
        Each row's time. With at least two distinct times, the splits are those of `TimeFolds`.
    """

    n_splits: int = 5
    stratify: bool = False
    random_state: int = 0
    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Generate the splits.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix or mapping of those, with n_rows rows
            The training set, or a subset of its rows. A frame's index identifies the subset.
        y : array-like of shape (n_rows,), optional
            The target.
        groups : array-like of shape (n_rows,), optional
            Used only if there are stored groups that cannot be aligned with `X`.

        Yields
        ------
        train_indices, validation_indices : ndarray
        """
        times, aligned_groups = _align_to_rows(X, self.times), _align_to_rows(X, self.groups)
        if aligned_groups is not None or self.groups is None:
            groups = aligned_groups
        if times is not None and pd.Series(times).nunique() > 1:
            return TimeFolds(self.n_splits).split(X, y, times)
        if groups is not None and len(pd.unique(groups)) < MIN_INNER_GROUPS:
            groups = None
        stratify = self.stratify and np.ndim(y) == 1
        return Folds(self.n_splits, stratify, 1, self.random_state).split(X, y, groups)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits that `split` yields for `X` and `y`."""
        return self.n_splits if X is None else len(list(self.split(X, y)))


def make_inner_splits(
    cv: Any, X: Any, y: np.ndarray, groups: Any, stratify: bool, random_state: int | None
) -> list[Split]:
    """Resolve an estimator's `cv` parameter to a list of splits.

    Parameters
    ----------
    cv : int, splitter or None
        A number of folds, or a splitter. None means 5 folds.
    X : DataFrame, array, sparse matrix or mapping of those, with n_rows rows
        Training features.
    y : ndarray of shape (n_rows,) or (n_rows, n_targets)
        The target.
    groups : array-like of shape (n_rows,) or None
        Each row's group.
    stratify : bool
        Whether to stratify. Ignored if `cv` is a splitter.
    random_state : int or None
        Seed; None means 0. Ignored if `cv` is a splitter.

    Returns
    -------
    list of (train_indices, validation_indices)
    """
    if cv is None or isinstance(cv, int):
        group_array = None if groups is None else np.asarray(groups)
        cv = InnerFolds(cv or 5, stratify, random_state or 0, group_array)
    return list(cv.split(X, y, groups))


def find_connected_groups(*groupings: Any) -> np.ndarray:
    """Label the connected components of rows that share a group in any grouping.

    Parameters
    ----------
    *groupings : array-like of shape (n_rows,)
        Each row's group in one grouping.

    Returns
    -------
    ndarray of shape (n_rows,)
        Each row's component index.

    Examples
    --------
    >>> find_connected_groups(["a", "a", "b", "c"], [1, 2, 2, 3]).tolist()
    [0, 0, 0, 1]
    """
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    row_count = len(groupings[0])
    # In each grouping, an edge links every row to the first row of its group.
    first_rows = [np.unique(c, return_index=True)[1][c] for c in map(_encode_values, groupings)]
    edges = np.tile(np.arange(row_count), len(groupings)), np.concatenate(first_rows)
    graph = coo_matrix((np.ones(len(edges[0])), edges), shape=(row_count, row_count))
    return connected_components(graph, directed=False)[1]


def _encode_values(values: Any) -> np.ndarray:
    return pd.factorize(pd.Series(values), sort=True, use_na_sentinel=False)[0]


def _align_to_rows(X: Any, values: np.ndarray | None) -> np.ndarray | None:
    """Select the values of the rows of `X`, which a search or a sampler may have subsampled."""
    if values is None or len(values) == n_rows(X):
        return values
    if isinstance(X, pd.DataFrame) and X.index.is_unique and X.index.isin(range(len(values))).all():
        return values[X.index]
    return None


def _assign_round_robin(
    group_codes: np.ndarray, class_codes: np.ndarray, fold_count: int, rng: np.random.RandomState
) -> np.ndarray:
    """Sort the groups by class and size, and return each one's round-robin fold index."""
    sizes = np.bincount(group_codes)
    group_classes = np.zeros(len(sizes), int)
    group_classes[group_codes] = class_codes
    order = np.lexsort((rng.random_sample(len(sizes)), sizes, group_classes))
    return np.argsort(order) % fold_count


def _assign_greedily(
    group_codes: np.ndarray, class_codes: np.ndarray, fold_count: int, rng: np.random.RandomState
) -> np.ndarray:
    """Assign each group, largest first, to the fold with the fewest rows of its classes."""
    counts = np.zeros((group_codes.max() + 1, class_codes.max() + 1))
    np.add.at(counts, (group_codes, class_codes), 1)
    fold_counts, totals = np.zeros((fold_count, counts.shape[1])), counts.sum(axis=0)
    fold_ids = np.zeros(len(counts), int)
    # The jitter makes the folds depend on the seed even if all group sizes differ.
    for i in np.argsort(-counts.sum(axis=1) * rng.uniform(0.5, 1.5, len(counts)), kind="stable"):
        costs = (fold_counts * (counts[i] / totals)).sum(axis=1).round(9)
        fold_ids[i] = np.lexsort((fold_counts.sum(axis=1), costs))[0]
        fold_counts[fold_ids[i]] += counts[i]
    return fold_ids
