"""Group statistics of numeric columns."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from kit.features.columns import (
    Columns,
    FrameTransformer,
    add_columns,
    as_column_list,
    require_columns,
)
from kit.features.peers import PeerMixin, Peers
from kit.io.column_types import as_numbers, infer_column_type
from kit.io.inputs import row_hashes

_DEFAULT_COLUMN_COUNT = 3


class GroupAggregates(PeerMixin, FrameTransformer):
    """Add statistics of numeric columns, grouped by other columns.

    In time-ordered rows, a row's statistics exclude every later row.

    Parameters
    ----------
    by : str or list of str, optional
        Grouping columns. By default, the categorical column with the most levels among those with
        over ten levels and at least three rows per level, if there is one.
    columns : str or list of str, optional
        Numeric columns to aggregate. By default, the three with the most distinct values.
    stats : sequence of str
        Function names for pandas' `agg`, or "offset" for the row's value minus its group's mean.

    Examples
    --------
    >>> X = pd.DataFrame({"shop": list("aab"), "price": [1.0, 3.0, 5.0]})
    >>> GroupAggregates("shop", "price").fit_transform(X).iloc[0, 2:].to_dict()
    {'price_mean_by_shop': 2.0, 'price_offset_by_shop': -1.0}
    """

    def __init__(
        self, by: Columns = None, columns: Columns = None, stats: Sequence[str] = ("mean", "offset")
    ) -> None:
        self.by = by
        self.columns = columns
        self.stats = stats

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        """Aggregate the groups of `X`, of shape (n_rows, n_features); `y` is ignored."""
        X = self._validate_input(X, reset=True)
        self.by_ = _select_group_columns(X) if self.by is None else as_column_list(self.by)
        self.columns_ = []
        if self.by_:
            self.columns_ = as_column_list(self.columns or _select_numeric_columns(X, self.by_))
        if self.columns_:
            codes, self.groups_ = self._hash_groups(X).factorize()
            self.stats_ = list(dict.fromkeys("mean" if s == "offset" else s for s in self.stats))
            self.table_ = self._get_numeric_values(X).groupby(codes).agg(self.stats_)
        return self

    def transform(self, X: pd.DataFrame, peers: Peers | None = None) -> pd.DataFrame:
        """Add the group statistics.

        Parameters
        ----------
        X : DataFrame of shape (n_rows, n_features)
            Rows to transform.
        peers : Peers, optional
            Compute the statistics from `X`. By default, they are NaN for an unseen group.

        Returns
        -------
        DataFrame of shape (n_rows, n_features_out)
        """
        X = self._validate_input(X)
        if not self.columns_:
            return X
        keys = self._hash_groups(X)
        indices = self.groups_.get_indexer(keys)
        table = self.table_.reindex(indices).reset_index(drop=True)
        if peers:
            computed = peers.aggregate(keys, self._get_numeric_values(X), self.stats_)
            is_fitted = pd.Series((indices >= 0) & peers.unseen_only)
            table = table.where(is_fitted, computed, axis=0)
        new_columns = {
            f"{name}_{stat}_by_{'_'.join(map(str, self.by_))}": (
                as_numbers(X[name]) - table[name, "mean"] if stat == "offset" else table[name, stat]
            )
            for name in self.columns_
            for stat in self.stats
        }
        return add_columns(X, new_columns)

    def _get_numeric_values(self, X: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({name: as_numbers(X[name]) for name in self.columns_})

    def _hash_groups(self, X: pd.DataFrame) -> pd.Index:
        return pd.Index(row_hashes(require_columns(X, [*self.by_, *self.columns_])[self.by_]))


def _select_group_columns(X: pd.DataFrame) -> list[str]:
    counts = X[[name for name in X if infer_column_type(X[name]) in ("category", "code")]].nunique()
    candidates = [name for name, count in counts.items() if 10 < count <= len(X) / 3]
    return sorted(candidates, key=lambda name: -counts[name])[:1]


def _select_numeric_columns(X: pd.DataFrame, by: list[str]) -> list[str]:
    numeric = X.drop(columns=by, errors="ignore").select_dtypes(np.number).iloc[:10_000]
    counts = numeric.nunique().astype(int)
    return list(counts[counts > 20].nlargest(_DEFAULT_COLUMN_COUNT).index)
