"""Categorical columns: rare and unseen levels, counts, and interactions."""

from collections.abc import Sequence
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from kit.features.columns import (
    Columns,
    FrameTransformer,
    NewColumns,
    add_columns,
    count_levels,
    encode_levels,
    require_columns,
)
from kit.features.peers import PeerColumnStep, Peers, count_peers
from kit.io.column_types import infer_column_type

OTHER = "(other)"


class Categories(PeerColumnStep):
    """Rare-category encoder: make columns categorical, with rare and unseen values as "(other)".

    Parameters
    ----------
    columns : str or list of str, optional
        By default, all that are neither numeric nor dates.
    min_count : int
        A value with fewer rows is rare. In time-ordered rows, it is rare until it has occurred
        that often.

    Examples
    --------
    >>> step = Categories().fit(pd.DataFrame({"port": list("SSC")}))
    >>> step.transform(pd.DataFrame({"port": list("SCQ")}))["port"].tolist()
    ['S', '(other)', '(other)']
    """

    kinds = ("category", "code", "text")
    replaces = True

    def __init__(self, columns: Columns = None, min_count: int = 2) -> None:
        self.columns = columns
        self.min_count = min_count

    def _learn(self, column: pd.Series) -> pd.Index:
        levels, counts = count_levels(column)
        return levels[(counts >= self.min_count) & (levels != OTHER)]

    def _derive(
        self, column: pd.Series, learned: pd.Index, peers: Peers | None = None
    ) -> NewColumns:
        codes = encode_levels(column, learned)
        codes[codes > len(learned)] = -1
        if peers and not peers.unseen_only:
            codes[(peers.count(codes) < self.min_count) & (codes >= 0)] = len(learned)
        return {column.name: pd.Categorical.from_codes(codes, [*map(str, learned), OTHER])}


class FrequencyEncoder(PeerColumnStep):
    """Add the number of rows that have each row's value. An unseen value has the count 1.

    In time-ordered rows, later rows are not counted.

    Parameters
    ----------
    columns : str or list of str, optional
        By default, the category and code columns with over ten distinct values.

    Examples
    --------
    >>> X = pd.DataFrame({"deck": list("AAAB")})
    >>> FrequencyEncoder("deck").fit_transform(X)["deck_count"].tolist()
    [3.0, 3.0, 3.0, 1.0]
    """

    kinds = ("category", "code")

    def _is_applicable(self, column: pd.Series) -> bool:
        return super()._is_applicable(column) and column.nunique() > 10

    def _learn(self, column: pd.Series) -> tuple[pd.Index, np.ndarray]:
        return count_levels(column)

    def _derive(
        self, column: pd.Series, learned: tuple[pd.Index, np.ndarray], peers: Peers | None = None
    ) -> NewColumns:
        levels, level_counts = learned
        fitted_counts = np.append(level_counts, [0, 0])[encode_levels(column, levels)]
        counts = count_peers(column, fitted_counts, peers)
        return {f"{column.name}_count": np.where(column.isna(), np.nan, counts)}


class ColumnPairs(FrameTransformer):
    """Add a categorical interaction for each pair of columns, as input for a later encoder.

    Parameters
    ----------
    pairs : sequence of (str, str), optional
        By default, every pair of the first `max_columns` category columns.
    max_columns : int
        Maximum number of columns to pair if `pairs` is None.

    Examples
    --------
    >>> X = pd.DataFrame({"sex": ["f", "m"], "class": [1, 3]})
    >>> ColumnPairs([("sex", "class")]).fit_transform(X)["sex&class"].tolist()
    ['f & 1', 'm & 3']
    """

    def __init__(
        self, pairs: Sequence[tuple[str, str]] | None = None, max_columns: int = 6
    ) -> None:
        self.pairs = pairs
        self.max_columns = max_columns

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        """Record the combinations in `X`, of shape (n_rows, n_features); `y` is ignored."""
        X, pairs = self._validate_input(X, reset=True), self.pairs
        if pairs is None:
            names = [name for name, column in X.items() if infer_column_type(column) == "category"]
            pairs = list(combinations(names[: self.max_columns], 2))
        self.pairs_ = [tuple(pair) for pair in pairs]
        names = [name for pair in self.pairs_ for name in pair]
        require_columns(X, names)
        self.levels_ = {name: count_levels(X[name])[0] for name in dict.fromkeys(names)}
        self.codes_ = {pair: pd.Index(np.unique(self._encode(X, *pair))) for pair in self.pairs_}
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return `X` with one column per pair, which is missing for an unseen combination."""
        X = require_columns(self._validate_input(X), self.levels_)
        new_columns = {}
        for pair, codes in self.codes_.items():
            left, right = ([*map(str, self.levels_[name]), "?", "(gap)"] for name in pair)
            labels = [f"{left[code // len(right)]} & {right[code % len(right)]}" for code in codes]
            indices = codes.get_indexer(self._encode(X, *pair))
            new_columns[f"{pair[0]}&{pair[1]}"] = pd.Categorical.from_codes(indices, labels)
        return add_columns(X, new_columns)

    def _encode(self, X: pd.DataFrame, first: str, second: str) -> np.ndarray:
        left, right = (encode_levels(X[name], self.levels_[name]) for name in (first, second))
        return left * (len(self.levels_[second]) + 2) + right
