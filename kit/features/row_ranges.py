"""Sort a side table by key and time, and reduce each main row's range of it in linear time."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from kit.features.relations import encode_keys


class SortedRows:
    """The side rows that match a main row, sorted by key, then time, then row index.

    Parameters
    ----------
    main_keys : DataFrame of shape (n_rows, n_key_columns)
    side_keys : DataFrame of shape (n_side_rows, n_key_columns)
    times : ndarray of shape (n_side_rows,), or None
        NaN sorts first.

    Attributes
    ----------
    order : ndarray of shape (n_sorted_rows,)
        The indices of the side rows.
    groups, times : ndarray of shape (n_sorted_rows,)
        The encoded key and the time of each sorted row.
    start, stop : ndarray of shape (n_rows,)
        The range of sorted rows that has each main row's key.
    """

    def __init__(
        self, main_keys: pd.DataFrame, side_keys: pd.DataFrame, times: np.ndarray | None
    ) -> None:
        main_codes, side_codes = encode_keys(main_keys, side_keys)
        columns = {"group": pl.Series(side_codes)}
        if times is not None:
            columns["time"] = pl.Series(times).fill_nan(-np.inf)
        rows = pl.DataFrame(columns).with_row_index("row").filter(pl.col("group") >= 0)
        rows = rows.sort(list(columns), maintain_order=True)
        self.order, self.groups = rows["row"].to_numpy(), rows["group"].to_numpy()
        self.times = np.empty(0) if times is None else rows["time"].to_numpy()
        self.start = np.searchsorted(self.groups, main_codes, "left")
        self.stop = np.searchsorted(self.groups, main_codes, "right")

    def search_times(self, cutoffs: np.ndarray | float) -> np.ndarray:
        """Return the index of each main row's first sorted row that is not before its cutoff."""
        low, high = self.start.copy(), self.stop.copy()
        cutoffs = np.broadcast_to(cutoffs, low.shape)
        while len(active := np.flatnonzero(low < high)):
            middle = (low[active] + high[active]) // 2
            is_earlier = self.times[middle] < cutoffs[active]
            low[active[is_earlier]] = middle[is_earlier] + 1
            high[active[~is_earlier]] = middle[~is_earlier]
        return low


class RowRanges:
    """For each main row, a range of sorted rows. Rows with equal keys have the same `start`.

    The ranges of one key overlap. They are cut into disjoint segments, which are reduced once and
    then accumulated. NumPy adds in row order, so unlike a parallel `group_by`, it gives the same
    floating-point sums for any number of threads.

    Parameters
    ----------
    row_count : int
        The number of sorted rows.
    start, stop : ndarray of shape (n_rows,)
    """

    def __init__(self, row_count: int, start: np.ndarray, stop: np.ndarray) -> None:
        self.start, self.stop = start, np.maximum(start, stop)
        self.sizes = self.stop - start
        starts, stops = start[self.sizes > 0], stop[self.sizes > 0]
        bounds = np.unique(np.concatenate([[0, row_count], starts, stops]))
        self._bounds, self._lengths = bounds[:-1], np.diff(bounds)
        self._groups = np.cumsum(np.isin(self._bounds, starts))
        self._last_segments = np.searchsorted(self._bounds, self.stop) - 1
        self._has_overlap = len(np.unique(stops)) > len(np.unique(starts))

    @cached_property
    def mask(self) -> np.ndarray:
        """Whether each sorted row is in some range."""
        limits = np.zeros(len(self._bounds) + 1, int)
        has_rows = self.sizes > 0
        np.maximum.at(limits, self._groups[self._last_segments[has_rows]], self.stop[has_rows])
        return np.repeat(self._bounds < limits[self._groups], self._lengths)

    def compute_sum(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, which has no NaN, over each range."""
        return self._accumulate(np.add.reduceat(values, self._bounds, dtype=float), "cumsum")

    def compute_minimum(self, values: np.ndarray) -> np.ndarray:
        """Return the minimum of `values` in each range, or NaN if it has only NaN."""
        partial = np.fmin(np.fmin.reduceat(values, self._bounds), np.inf)
        minima = self._accumulate(partial, "cummin")
        return np.where((self.sizes > 0) & (minima < np.inf), minima, np.nan)

    def compute_level_sums(
        self, codes: np.ndarray, level_count: int, weights: np.ndarray | None
    ) -> np.ndarray:
        """Count the rows, or sum `weights`, for each code below `level_count`, in each range."""
        cells = np.repeat(np.arange(len(self._bounds)) * (level_count + 1), self._lengths)
        cells += np.minimum(codes, level_count)
        sums = np.bincount(cells, weights, len(self._bounds) * (level_count + 1))
        return self._accumulate(sums.reshape(-1, level_count + 1)[:, :-1], "cumsum")

    def select_endpoint(self, values: Any, is_last: bool) -> Any:
        """Return the first or last of `values` in each range, or a missing value if it is empty."""
        indices = np.where(self.sizes > 0, self.stop - 1 if is_last else self.start, -1)
        return pd.api.extensions.take(values, indices, allow_fill=True)

    def _accumulate(self, partial: np.ndarray, method: str) -> np.ndarray:
        if self._has_overlap:
            grouped = pd.DataFrame(partial, copy=False).groupby(self._groups, sort=False)
            partial = getattr(grouped, method)().to_numpy().reshape(partial.shape)
        results = np.zeros((len(self.sizes), *partial.shape[1:]))
        results[self.sizes > 0] = partial[self._last_segments[self.sizes > 0]]
        return results
