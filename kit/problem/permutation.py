"""Permute a target so that no feature predicts it, for the leak audit."""

from typing import Any

import numpy as np
import pandas as pd

_CANDIDATE_COUNT = 10


class LabelPermuter:
    """Permutes the labels of all rows. Subclasses preserve a structure of the target.

    Parameters
    ----------
    y : ndarray of shape (n_rows,) or (n_rows, n_targets)
    groups : ndarray of shape (n_rows,), optional
        A row without a group forms a group by itself.
    is_categorical : bool
        Whether `y` holds class indices.
    rng : Generator
    """

    strategy = "by row"

    def __init__(self, y: Any, groups: Any, is_categorical: bool, rng: np.random.Generator) -> None:
        self.y, self.is_categorical, self.rng = y, is_categorical, rng
        if groups is not None:
            codes = pd.factorize(groups)[0]
            codes = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
            self.group_codes = pd.factorize(codes)[0]
            self.first_rows = np.unique(self.group_codes, return_index=True)[1]

    def count_labels(self, rows: np.ndarray) -> int:
        """Return the number of labels that move independently when `rows` are scored."""
        return len(rows)

    def sample_permutation(self) -> np.ndarray:
        """Return, for each row, the index of the row whose label it takes."""
        return self.rng.permutation(len(self.y))

    def sample_target(self) -> Any:
        """Return a permuted target."""
        return self.y[self.sample_permutation()]

    def shuffle_table(self, table: pd.DataFrame, columns: list[str]) -> tuple[Any, Any, Any]:
        """Apply, of several permutations, the one whose labels resemble the real ones least.

        Parameters
        ----------
        table : DataFrame
            The training table.
        columns : list of str
            The target, and the columns that move with it.

        Returns
        -------
        y : ndarray
        table : DataFrame
        source_indices : ndarray of shape (n_rows,), or None if labels do not move as entire rows
        """
        y, measure = self.y, _compute_association if self.is_categorical else _compute_correlation
        candidates = (self.sample_permutation() for _ in range(_CANDIDATE_COUNT))
        indices = min(candidates, key=lambda rows: measure(y, y[rows]))
        permuted = {name: table[name].iloc[indices].set_axis(table.index) for name in columns}
        return y[indices], table.assign(**permuted), indices


class GroupPermuter(LabelPermuter):
    """Permutes the labels of entire groups, for a target that is constant within each."""

    strategy = "by group"

    def count_labels(self, rows: np.ndarray) -> int:
        """Return the number of groups."""
        return len(self.first_rows)

    def sample_permutation(self) -> np.ndarray:
        """Give the rows of each group the label of one random group."""
        return self.rng.permutation(self.first_rows)[self.group_codes]


class BlockPermuter(LabelPermuter):
    """Permutes the labels within each group."""

    strategy = "within blocks"

    def sample_permutation(self) -> np.ndarray:
        """Give each row the label of a random row of its group."""
        indices = super().sample_permutation()
        by_block = indices[np.argsort(self.group_codes[indices], kind="stable")]
        indices[np.argsort(self.group_codes, kind="stable")] = by_block
        return indices


def create_label_permuter(
    y: np.ndarray, groups: Any, is_categorical: bool, rng: np.random.Generator
) -> LabelPermuter:
    """Return a `GroupPermuter` if `y` is constant within each group, and else a `LabelPermuter`.

    Parameters
    ----------
    y, groups, is_categorical, rng
        As for `LabelPermuter`.

    Returns
    -------
    LabelPermuter
    """
    if groups is not None:
        permuter = GroupPermuter(y, groups, is_categorical, rng)
        if np.array_equal(y, y[permuter.first_rows[permuter.group_codes]]):
            return permuter
    return LabelPermuter(y, None, is_categorical, rng)


def _compute_association(a: np.ndarray, b: np.ndarray) -> float:
    """Return an increasing function of chi-squared, which is also high for renamed classes."""
    pairs, counts = np.unique(a.astype(np.int64) * (width := a.max() + 1) + b, return_counts=True)
    return float(np.sum(counts**2 / np.bincount(a)[pairs // width] / np.bincount(b)[pairs % width]))


def _compute_correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Return the absolute covariance of the ranks, summed over the columns."""
    a_ranks, b_ranks = (pd.DataFrame(y).rank().to_numpy() - (len(y) + 1) / 2 for y in (a, b))
    return float(np.abs((a_ranks * b_ranks).mean(axis=0)).sum())
