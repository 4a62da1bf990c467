"""Numeric features from dates and durations."""

from itertools import combinations
from typing import Self

import pandas as pd

from kit.features.columns import ColumnStep, NewColumns, add_columns, require_columns
from kit.io.column_types import as_dates, as_numbers
from kit.io.durations import to_timedeltas
from kit.io.values import OFFSET_SUFFIX

_CALENDAR_FIELDS = ("year", "month", "day", "day_of_week", "day_of_year", "hour", "minute")
_TIME_OF_DAY = "time_of_day"  # in hours, so that one split separates the rows at 14:30
_MAX_DIFFERENCED_COLUMNS = 4


class DateParts(ColumnStep):
    """Datetime encoder: replace dates by day numbers and calendar fields, and durations by seconds.

    The day number is computed in UTC, and the calendar fields in local time. Constant fields are
    omitted. The difference in days between each pair of the first four date columns is added.

    Parameters
    ----------
    columns : str or list of str, optional
        By default, all date and duration columns.

    Examples
    --------
    >>> X = pd.DataFrame({"sold": pd.to_datetime(["2024-03-14", "2024-03-16"])})
    >>> list(DateParts().fit_transform(X))
    ['sold', 'sold_day', 'sold_day_of_week', 'sold_day_of_year']
    """

    kinds = ("date",)

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        """Find the calendar fields that vary in `X`; `y` is ignored."""
        X = self._select_columns(X)
        self._sample = self._sample.iloc[:0]  # A single date such as 02/04/2024 is ambiguous.
        self.learned_ = {}
        for name in self.columns_:
            if X[name].dtype.kind != "m":
                times = _get_local_times(X, name)
                fields = [f for f in _CALENDAR_FIELDS if _extract_field(times, f).nunique() > 1]
                has_minutes = {"hour", "minute"} <= set(fields)
                self.learned_[name] = [*fields, _TIME_OF_DAY] if has_minutes else fields
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return `X` with its dates and durations replaced by numeric columns."""
        X, columns = require_columns(self._validate_input(X), self.columns_), NewColumns()
        for name in self.columns_:
            if name not in self.learned_:
                columns[name] = pd.to_timedelta(X[name]).dt.total_seconds()
                continue
            times = _get_local_times(X, name)
            columns[name] = as_numbers(_get_utc_times(X[name]))
            for field in self.learned_[name]:
                columns[f"{name}_{field}"] = _extract_field(times, field)
        for first, second in combinations(list(self.learned_)[:_MAX_DIFFERENCED_COLUMNS], 2):
            columns[f"{second}_after_{first}"] = columns[second] - columns[first]
        return add_columns(X, columns, self.columns_)

    def _is_applicable(self, column: pd.Series) -> bool:
        return column.dtype.kind == "m" or super()._is_applicable(column)


def _extract_field(times: pd.Series, field: str) -> pd.Series:
    if field == _TIME_OF_DAY:
        return (times.dt.hour + times.dt.minute / 60).astype("float32")
    return getattr(times.dt, field).astype("float32")


def _get_utc_times(column: pd.Series) -> pd.Series:
    dates = pd.to_datetime(column) if column.isna().all() else as_dates(column)
    if dates is None:
        raise ValueError(f"Column {column.name!r} contains values that are not dates.")
    return dates


def _get_local_times(X: pd.DataFrame, name: str) -> pd.Series:
    """Return a column's local times, from its time zone or from its column of UTC offsets."""
    if isinstance(X[name].dtype, pd.DatetimeTZDtype):
        return X[name].dt.tz_localize(None)
    if (offset_name := f"{name}{OFFSET_SUFFIX}") not in X:
        return _get_utc_times(X[name])
    return _get_utc_times(X[name]) + to_timedeltas(3600 * X[offset_name].fillna(0).to_numpy(float))
