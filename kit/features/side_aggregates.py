"""Select and compute the aggregates of the columns of a one-to-many table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from kit.features.columns import count_levels, encode_levels
from kit.features.row_ranges import RowRanges
from kit.io.column_types import as_numbers

_MIN_LEVEL_ROWS = 10  # A rarer level gets no feature.
_PRIMARY_LEVEL_COUNT = 8
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|code)([\W_]|$))|[a-z](Id|ID)$")
# The aggregates with the lowest values are retained if there are more than `max_features`.
_NUMERIC_PRIORITIES = {"mean": 1, "sum": 2, "max": 2, "min": 3, "std": 3}
_CODE_PRIORITIES = {"mean": 2, "min": 2, "max": 2, "std": 3}
_MAX_CODE_COUNT = 100_000
_TIME_PRIORITIES = {"last": 3, "first": 4}


@dataclass(frozen=True)
class Aggregate:
    """One feature of a column.

    Parameters
    ----------
    priority : tuple
        The sort key by which features are retained.
    column, statistic : str
    level : object, optional
        The value whose rows the statistic "level" counts.
    weight : str, optional
        The column that the statistic "level" sums, instead of counting.
    window : float, optional
        The length of the window of the statistic "window".
    """

    priority: tuple[float, ...]
    column: str
    statistic: str
    level: Any = None
    weight: str | None = None
    window: float = 0

    @property
    def name(self) -> str:
        """The feature name, without the table's prefix."""
        if self.statistic == "level":
            suffix = "count" if self.weight is None else f"{self.weight}_sum"
            return f"{self.column}_{self.level}_{suffix}"
        if self.statistic == "window":
            return f"{self.column}_sum_last_{self.window:g}"
        return f"{self.column}_{self.statistic}"


def is_identifier_name(name: str) -> bool:
    """Return whether a column name, such as `user_id` or `StoreID`, denotes an identifier.

    Parameters
    ----------
    name : str

    Returns
    -------
    bool
    """
    return bool(_ID_NAME.search(str(name)))


def is_quantity(column: pd.Series) -> bool:
    """Return whether a column holds numbers that can be added, unlike numeric identifiers.

    Parameters
    ----------
    column : Series of shape (n_rows,)

    Returns
    -------
    bool
    """
    return column.dtype.kind in "biufm" and not is_identifier_name(column.name)


def plan_aggregates(
    name: str, values: Any, windows: Sequence[float] | None, weights: Sequence[str], limit: int
) -> Iterator[Aggregate]:
    """List the candidate aggregates of a column.

    Parameters
    ----------
    name : str
    values : float ndarray or Categorical, of shape (n_side_rows,)
        The column, in the side rows that the training rows can use.
    windows : sequence of float, or None if the table has no time column
    weights : sequence of str
        The columns to sum for each level.
    limit : int
        The maximum number of levels.

    Yields
    ------
    Aggregate
    """
    priorities = {} if windows is None else _TIME_PRIORITIES
    if isinstance(values, pd.Categorical):
        levels, counts = count_levels(pd.Series(values))
        if counts.max(initial=0) < 2:  # The distinct count of a unique column is the row count.
            return
        priorities = {"distinct": 1} | priorities
        if 2 < len(levels) <= _MAX_CODE_COUNT and not np.isnan(_parse_code_numbers(levels)).any():
            priorities |= _CODE_PRIORITIES
        for rank, index in enumerate(np.argsort(-counts, kind="stable")[:limit]):
            if counts[index] >= _MIN_LEVEL_ROWS:
                priority = 3 if rank < _PRIMARY_LEVEL_COUNT else 5
                for weight in (None, *weights):
                    sort_key = priority + (weight is not None) / 2, -counts[index]
                    yield Aggregate(sort_key, name, "level", levels[index], weight)
    elif np.isnan(values).all():
        return
    else:
        priorities = _NUMERIC_PRIORITIES | priorities
        yield from (Aggregate((4,), name, "window", window=window) for window in windows or ())
    yield from (Aggregate((priority,), name, key) for key, priority in priorities.items())


def compute_numeric_aggregates(
    aggregates: Sequence[Aggregate],
    values: np.ndarray,
    groups: np.ndarray,
    ranges: RowRanges,
    windows: dict[float, tuple[RowRanges, RowRanges]],
) -> Iterator[tuple[str, np.ndarray]]:
    """Compute the aggregates of a numeric column. They skip NaN, except for "first" and "last".

    Parameters
    ----------
    aggregates : sequence of Aggregate
    values, groups : ndarray of shape (n_sorted_rows,)
        The column and the encoded keys.
    ranges : RowRanges
    windows : dict
        For each window length, the rows before its start and the rows before its end.

    Yields
    ------
    name : str
    feature : ndarray of shape (n_rows,)
    """
    is_present = ~np.isnan(values)
    filled = np.where(is_present, values, 0)
    sums, counts = ranges.compute_sum(filled), ranges.compute_sum(is_present)
    for aggregate in aggregates:
        match aggregate.statistic:
            case "sum":
                feature = sums
            case "mean":
                feature = sums / np.where(counts > 0, counts, np.nan)
            case "min":
                feature = ranges.compute_minimum(values)
            case "max":
                feature = -ranges.compute_minimum(-values)
            case "std":
                feature = _compute_std(values, groups, ranges, counts)
            case "window":
                before_start, before_end = windows[aggregate.window]
                feature = before_end.compute_sum(filled) - before_start.compute_sum(filled)
                feature[before_end.sizes == before_start.sizes] = 0
            case _:
                feature = ranges.select_endpoint(values, aggregate.statistic == "last")
        yield aggregate.name, feature


def _compute_std(
    values: np.ndarray, groups: np.ndarray, ranges: RowRanges, counts: np.ndarray
) -> np.ndarray:
    # Subtracting each key's first value avoids cancellation, and depends on no later row.
    is_used = ranges.mask & ~np.isnan(values)
    used_groups, used_values = groups[is_used], values[is_used]
    starts = np.flatnonzero(np.diff(used_groups, prepend=-1))
    used_values -= np.repeat(used_values[starts], np.diff(starts, append=len(used_values)))
    deviations = np.zeros(len(values))
    deviations[is_used] = used_values
    sums = ranges.compute_sum(deviations)
    squares = ranges.compute_sum(np.square(deviations, out=deviations))
    counts = np.where(counts > 1, counts, np.nan)
    return np.sqrt(np.maximum(squares - sums**2 / counts, 0) / (counts - 1))


def compute_categorical_aggregates(
    aggregates: Sequence[Aggregate],
    values: pd.Categorical,
    groups: np.ndarray,
    ranges: RowRanges,
    weights: dict[str, np.ndarray],
) -> Iterator[tuple[str, Any]]:
    """Compute the aggregates of a categorical column.

    Similar codes often have adjacent numbers, so the numeric statistics use the 12 of "error 12".

    Parameters
    ----------
    aggregates : sequence of Aggregate
    values : Categorical of shape (n_sorted_rows,)
    groups : ndarray of shape (n_sorted_rows,)
        The encoded keys.
    ranges : RowRanges
    weights : dict of str to ndarray of shape (n_sorted_rows,)
        The columns that are summed for each level, without NaN.

    Yields
    ------
    name : str
    feature : array-like of shape (n_rows,)
    """
    by_weight: dict[str | None, list[Aggregate]] = {}
    for aggregate in aggregates:
        if aggregate.statistic == "level":
            by_weight.setdefault(aggregate.weight, []).append(aggregate)
        elif aggregate.statistic == "distinct":
            is_first = _find_first_occurrences(values, groups, ranges.mask)
            yield aggregate.name, ranges.compute_sum(is_first)
        elif aggregate.statistic in _TIME_PRIORITIES:
            endpoints = ranges.select_endpoint(values, aggregate.statistic == "last")
            yield aggregate.name, endpoints.rename_categories(str).astype(object)
    if numeric := [each for each in aggregates if each.statistic in _CODE_PRIORITIES]:
        numbers = np.append(_parse_code_numbers(values.categories), np.nan)[values.codes]
        yield from compute_numeric_aggregates(numeric, numbers, groups, ranges, {})
    for weight, selected in by_weight.items():
        codes = encode_levels(pd.Series(values), pd.Index([each.level for each in selected]))
        weight_values = None if weight is None else weights[weight]
        sums = ranges.compute_level_sums(codes, len(selected), weight_values)
        yield from zip((each.name for each in selected), sums.T, strict=True)


def _parse_code_numbers(levels: pd.Index) -> np.ndarray:
    """Return the number that follows each level's prefix, or NaN if it has another format."""
    text = pl.Series(list(map(str, levels)), dtype=pl.String)
    return text.str.extract(r"^\D+([0-9]{1,9})$").cast(pl.Float64).to_numpy()


def _find_first_occurrences(
    values: pd.Categorical, groups: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Mark the first row in `mask` of each value within each group."""
    is_first = mask & (values.codes >= 0)
    # Blocks of whole groups keep the hash table small.
    bounds = np.searchsorted(groups, groups[:: 2**18])
    for start, stop in zip(bounds, np.append(bounds, len(groups))[1:], strict=True):
        pairs = groups[start:stop].astype(np.int64) << 32 | values.codes[start:stop]
        block = is_first[start:stop]
        block[block] = pl.Series(pairs[block]).is_first_distinct().to_numpy()
    return is_first


def select_values(column: pd.Series, rows: np.ndarray) -> Any:
    """Select rows of a column in the representation that the aggregates use.

    Parameters
    ----------
    column : Series of shape (n_side_rows,)
    rows : ndarray of shape (n_rows,)
        Row indices. -1 selects a missing value.

    Returns
    -------
    float ndarray or Categorical, of shape (n_rows,)
        Dates and durations are in days.
    """
    if is_quantity(column) or column.dtype.kind == "M":
        return pd.api.extensions.take(as_numbers(column), rows, allow_fill=True)
    codes, levels = pd.factorize(column)
    levels = pd.Index(np.asarray(levels))
    if levels.dtype.kind == "f" and (levels % 1 == 0).all():
        levels = levels.astype(np.int64)  # A missing value must not rename the level 7 to 7.0.
    return pd.Categorical.from_codes(codes, levels).take(rows, allow_fill=True)
