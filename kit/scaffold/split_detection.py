"""Detect whether a test set was split off by time or by group."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from kit.io.column_types import as_dates, as_numbers
from kit.io.labels import encode_labels
from kit.io.values import AmbiguousValueError

_PERIOD_TOKEN = re.compile("year|month|week|day|date|time|period")
_TIME_TOKEN = re.compile(
    rf"\b({_PERIOD_TOKEN.pattern}|hour|datetime|timestamp|epoch|unix|ts|dt|at|yyyymm(dd)?)\b"
)
_ID_TOKEN = re.compile(
    r"(id|key|no|nr|num|number|index|idx|row|code|serial|seq|ref|order|invoice|ticket|account"
    r"|phone|user|customer|transaction|counter|record)$"
)
_MIN_TEST_ROWS = 20


def find_time_column(
    train: pd.DataFrame, test: pd.DataFrame, names: list[str], id_name: str
) -> str | None:
    """Find a time column in which no test row precedes a training row.

    Parameters
    ----------
    train : DataFrame of shape (n_train_rows, n_train_columns)
    test : DataFrame of shape (n_test_rows, n_test_columns)
    names : list of str
        The candidate columns.
    id_name : str
        The id column, which needs stronger evidence to count as a time column.

    Returns
    -------
    str or None
        The column's name.
    """
    ranks = {}
    for name in names if len(test) >= 3 else ():
        with suppress(AmbiguousValueError):
            column, is_id = train[name], name == id_name
            if _is_test_later(column, test[name]) and _holds_times(column, is_id):
                # Prefer dates to coarser numbers such as years, and then fewer missing values.
                ranks[name] = as_dates(column) is not None, column.count(), not is_id
    return max(ranks, key=ranks.__getitem__, default=None)


def _is_test_later(train: pd.Series, test: pd.Series) -> bool:
    """Return whether no number or date in `test` is less than the maximum of `train`."""
    if train.dtype.kind in "iuf" and test.dtype.kind in "iuf":
        if np.any(np.fmax.reduce(as_numbers(train[:100])) > as_numbers(test[:100])):
            return False  # The first rows are enough to reject most columns.
        past, future = train, test
    elif (past := as_dates(train)) is None or (future := as_dates(test)) is None:
        return False
    if past.count() < len(past) / 2 or future.count() < len(future) / 2:
        return False
    if past.max() != future.min():
        return bool(past.max() < future.min() and past.nunique() >= 3)
    # Both tables contain the boundary value, which may be a coincidence in a small test table.
    return past.nunique() > 5 and (len(test) >= _MIN_TEST_ROWS or future.nunique() > 1)


def _holds_times(column: pd.Series, is_id: bool) -> bool:
    """Return whether a column of numbers or dates holds times, and not a counter or an id."""
    column, dates = column.dropna(), as_dates(column.dropna())
    tokens = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", str(column.name)).lower()
    first_value = str(column.iloc[0])
    if not re.fullmatch(r"[-\d.e+]+" if column.dtype.kind in "iuf" else r"\d+", first_value):
        return True
    if _TIME_TOKEN.search(tokens):
        return True
    if dates is None:
        return column.nunique() <= len(column) / 2 and bool(_PERIOD_TOKEN.search(tokens))
    is_named_as_id, days = is_id or _ID_TOKEN.search(tokens), (dates.max() - dates.min()).days
    if first_value.startswith(f"{dates.iloc[0]:%Y%m}"):  # A counter has no monthly jumps.
        return not is_named_as_id or days > 31
    # Ids can be in the range of Unix times, but rarely span weeks or are multiples of 60.
    return not is_named_as_id and bool(days >= 7 or dates.dt.second.nunique() == 1 <= days)


def find_group_column(train: pd.DataFrame, test: pd.DataFrame, names: list[str]) -> str | None:
    """Find a column whose values repeat in `train` and never occur in `test`.

    Parameters
    ----------
    train : DataFrame of shape (n_train_rows, n_train_columns)
    test : DataFrame of shape (n_test_rows, n_test_columns)
    names : list of str
        The candidate columns.

    Returns
    -------
    str or None
        The name of the column that has the fewest groups.
    """
    group_counts = {}
    for name in names if len(test) >= _MIN_TEST_ROWS else ():
        if not _is_discrete(train[name]):
            continue
        if set(test[name].head(20).dropna().tolist()) & set(train[name].head(500).tolist()):
            continue  # The first rows are enough to reject most columns.
        if 5 <= (group_count := train[name].nunique()) <= train[name].count() / 2:
            is_seen = encode_labels(test[name].dropna(), train[name].dropna().unique()) >= 0
            if len(is_seen) > len(test) / 2 and not is_seen.any():
                group_counts[name] = group_count
    return min(group_counts, key=group_counts.__getitem__, default=None)


def _is_discrete(column: pd.Series) -> bool:
    """Return whether `column` holds strings, categories or integers, even if stored as floats."""
    if column.dtype.kind != "f":
        return column.dtype.kind in "iuO"
    numbers = column.to_numpy(float, na_value=np.nan)
    return not np.any(numbers > np.floor(numbers))
