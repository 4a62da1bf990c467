"""Expanding-window group statistics, in which no row depends on a later row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kit.features.columns import ColumnStep, NewColumns


@dataclass
class Peers:
    """Options for computing a transformer's statistics from the rows that it transforms.

    A row's peers are the rows with the same key and with the same or an earlier time.

    Parameters
    ----------
    times : array-like of shape (n_rows,), optional
        Each row's time. A missing time sorts last. By default, all rows have the same time.
    unseen_only : bool
        Whether keys seen in `fit` retain their fitted statistic.
    """

    times: Any = None
    unseen_only: bool = False

    def count(self, keys: Any) -> np.ndarray:
        """Count each row's peers, including the row itself.

        Parameters
        ----------
        keys : array-like of shape (n_rows,)
            Each row's group.

        Returns
        -------
        ndarray of shape (n_rows,)

        Examples
        --------
        >>> Peers(times=[3, 1, 2, 3]).count(["a", "a", "b", "a"]).tolist()
        [3, 1, 1, 3]
        """
        _, starts, ends = self._sort_rows(keys)
        return ends - starts

    def aggregate(self, keys: Any, values: pd.DataFrame, stats: Sequence[str]) -> pd.DataFrame:
        """Aggregate columns over each row's peers.

        Parameters
        ----------
        keys : array-like of shape (n_rows,)
            Each row's group.
        values : DataFrame of shape (n_rows, n_columns)
            Numeric columns.
        stats : sequence of str
            Function names for pandas' `agg`.

        Returns
        -------
        DataFrame of shape (n_rows, n_columns * n_stats)
            Its column labels are (column, stat) pairs.
        """
        order, starts, ends = self._sort_rows(keys)
        if self.times is None:
            return values.groupby(starts).agg(stats).loc[starts].reset_index(drop=True)
        values, groups = values.iloc[order].reset_index(drop=True), starts[order]
        columns = {
            (name, stat): _compute_expanding_stat(column, groups, stat)[ends - 1]
            for name, column in values.items()
            for stat in stats
        }
        return pd.DataFrame(columns)

    def _sort_rows(self, keys: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the order by key and time, and the range of each row's peers in that order."""
        codes = pd.factorize(pd.Series(keys), use_na_sentinel=False)[0].astype(np.int64)
        times = np.zeros(len(codes)) if self.times is None else self.times
        if len(times) != len(codes):
            raise ValueError(f"X has {len(codes)} rows, but times has {len(times)}.")
        ranks = pd.factorize(pd.Series(times), sort=True, use_na_sentinel=False)[0]
        sort_keys = codes * len(codes) + ranks
        order, sizes = np.argsort(sort_keys, kind="stable"), np.bincount(codes)
        ends = np.empty_like(order)
        ends[order] = np.searchsorted(sort_keys[order], sort_keys[order], "right")
        return order, (np.cumsum(sizes) - sizes)[codes], ends


def _compute_expanding_stat(column: pd.Series, groups: np.ndarray, stat: str) -> np.ndarray:
    """Return the expanding `stat` of a column that is sorted by `groups`."""
    if stat == "size":
        return column.groupby(groups).cumcount().to_numpy() + 1
    if stat == "mean":  # The default. pandas builds expanding windows one group at a time.
        sums, counts = (c.groupby(groups).cumsum() for c in (column.fillna(0), column.notna()))
        return (sums / counts).to_numpy(float)
    return column.groupby(groups).expanding().agg(stat).to_numpy()


class PeerMixin:
    """Mixin for a transformer whose `transform` accepts `peers`."""

    def fit_transform(self: Any, X: pd.DataFrame, y: object = None, times: Any = None) -> Any:
        """Fit on `X` and transform it.

        Parameters
        ----------
        X : DataFrame of shape (n_rows, n_features)
            Training rows.
        y : None
            Ignored.
        times : array-like of shape (n_rows,), optional
            Each row's time. With it, no output row depends on a later row.

        Returns
        -------
        DataFrame of shape (n_rows, n_features_out)
        """
        return self.fit(X).transform(X, None if times is None else Peers(times))


class PeerColumnStep(PeerMixin, ColumnStep):
    """A `ColumnStep` whose `_derive` also accepts `peers`.

    Parameters
    ----------
    columns : str or list of str, optional
        Columns to transform. By default, those whose inferred type is in `kinds`.
    """

    def transform(self, X: pd.DataFrame, peers: Peers | None = None) -> pd.DataFrame:
        """Add the derived columns.

        Parameters
        ----------
        X : DataFrame of shape (n_rows, n_features)
            Rows to transform.
        peers : Peers, optional
            Compute the statistics from `X` instead of using the fitted ones.

        Returns
        -------
        DataFrame of shape (n_rows, n_features_out)
        """
        return self._add_derived_columns(X, partial(self._derive, peers=peers))

    def _derive(self, column: pd.Series, learned: Any, peers: Peers | None = None) -> NewColumns:
        raise NotImplementedError


def count_peers(keys: Any, fitted_counts: np.ndarray, peers: Peers | None) -> np.ndarray:
    """Count the rows that have each row's key.

    Parameters
    ----------
    keys : array-like of shape (n_rows,)
        Each row's group.
    fitted_counts : ndarray of shape (n_rows,)
        Each key's count in the training rows, which is 0 for an unseen key.
    peers : Peers or None
        How to count within `keys`. If None, the fitted counts are used.

    Returns
    -------
    ndarray of shape (n_rows,)
        Counts of at least 1, as floats.
    """
    if peers is None:
        return np.maximum(fitted_counts, 1.0)
    counts = peers.count(keys).astype(float)
    return np.where(fitted_counts > 0, fitted_counts, counts) if peers.unseen_only else counts
