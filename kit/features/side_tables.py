"""Features from side tables: joins, and aggregates to a depth of two, under the time rule."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from kit.features.columns import FrameTransformer, add_columns
from kit.features.relations import SideTable, encode_keys, validate_relation
from kit.features.row_ranges import RowRanges, SortedRows
from kit.features.side_aggregates import (
    Aggregate,
    compute_categorical_aggregates,
    compute_numeric_aggregates,
    is_quantity,
    plan_aggregates,
    select_values,
)
from kit.io.column_types import as_dates, as_numbers

_MICROSECONDS_PER_DAY = 86_400e6
_MAX_WEIGHT_COUNT = 2  # numeric columns that are summed for each level of a categorical column
_MAX_NESTED_FEATURES = 24  # aggregates of a child that its parent aggregates again

type _Columns = Iterator[tuple[str, Any]]


class SideFeatures(FrameTransformer):
    """Add the joined columns and the aggregates of side tables to a main table.

    `fit` selects the features from the side rows that the training rows can use, so the columns
    are the same for any test table. The rows and their order never change.

    Parameters
    ----------
    tables : sequence of SideTable
    source : str
        The file name of the main table, for error messages.

    Examples
    --------
    >>> orders = pd.DataFrame({"user": [1, 1, 2], "price": [2.0, 4.0, 5.0]})
    >>> step = SideFeatures([SideTable("orders", orders, "one_to_many", "user")])
    >>> X = step.fit_transform(pd.DataFrame({"user": [1, 3]}))
    >>> X[["orders_count", "orders_price_sum"]].to_dict("list")
    {'orders_count': [2.0, 0.0], 'orders_price_sum': [6.0, 0.0]}
    """

    def __init__(self, tables: Sequence[SideTable] = (), source: str = "X") -> None:
        self.tables = tables
        self.source = source

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        """Validate the relations to `X`, of shape (n_rows, n_columns), and select the features."""
        X, self.steps_ = self._validate_input(X, reset=True), []
        for table in self.tables:
            validate_relation(X, table, self.source)
            for each in (table, *_flatten_timed_children(table)):
                self.steps_.append(_fit_step(each, _Query.from_main_table(X, each)))
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return `X` with the features, of shape (n_rows, n_features_out)."""
        X = self._validate_input(X)
        for step in self.steps_:
            columns = step.iter_columns(_Query.from_main_table(X, step.table))
            X = add_columns(X, dict(_deduplicate_names(columns)))
        return X


class _Query(NamedTuple):
    """The keys of the rows that get features, and their times if there is a cutoff."""

    keys: pd.DataFrame
    cutoffs: pd.Series | None

    @classmethod
    def from_main_table(cls, X: pd.DataFrame, table: SideTable) -> Self:
        return cls(X[table.parent_key], None if table.cutoff is None else X[table.cutoff])


def _add_prefix(table: SideTable, name: str) -> str:
    """Prefix a feature name with its table's name, unless its column already has that name."""
    return name if f"{name}_".startswith(f"{table.name}_") else f"{table.name}_{name}"


def _deduplicate_names(columns: _Columns) -> _Columns:
    names = set()
    for name, values in columns:
        while name in names:
            name += "_"
        names.add(name)
        yield name, values


def _fit_step(table: SideTable, query: _Query) -> "_Join | _Aggregation":
    return _Join(table, query) if table.is_joined else _Aggregation(table, query)


class _Join:
    """The columns of a many-to-one table, and the features of its children."""

    def __init__(self, table: SideTable, query: _Query) -> None:
        self.table, self.clock = table, _Clock(table, query)
        rows = self._find_rows(query)
        self.children = [
            _fit_step(child, _Query(_take_rows(table.frame[child.parent_key], rows), query.cutoffs))
            for child in table.children
        ]

    def iter_columns(self, query: _Query, is_nested: bool = False) -> _Columns:
        table, rows = self.table, self._find_rows(query)
        cutoff_dates = None if query.cutoffs is None else as_dates(query.cutoffs)
        for name, column in table.frame.drop(columns=table.key).items():
            if is_nested or is_quantity(column):
                yield _add_prefix(table, name), select_values(column, rows)
                continue
            values = _take_rows(column.to_frame(), rows)[name]
            is_numeric = values.dtype.kind in "biuf"
            yield _add_prefix(table, name), as_numbers(values) if is_numeric else values
            if column.dtype.kind == "M" and cutoff_dates is not None:
                yield (
                    _add_prefix(table, f"{name}_age"),
                    as_numbers(cutoff_dates) - as_numbers(values),
                )
        for child in self.children:
            keys = _take_rows(table.frame[child.table.parent_key], rows)
            for name, values in child.iter_columns(_Query(keys, query.cutoffs)):
                yield _add_prefix(table, name), values

    def _find_rows(self, query: _Query) -> np.ndarray:
        rows = encode_keys(self.table.frame[self.table.key], query.keys)[1]
        if self.clock.is_limited:
            is_earlier = self.clock.read_times()[rows] < self.clock.read_cutoffs(query)
            rows[~is_earlier] = -1
        return rows


class _Aggregation:
    """The aggregates of a one-to-many table, and of the features of its children."""

    def __init__(self, table: SideTable, query: _Query) -> None:
        self.table, self.clock = table, _Clock(table, query)
        rows, ranges = self._find_ranges(query)
        used_rows = rows.order[ranges.mask]
        # Without a cutoff, recency is measured from just after the training rows' last side row.
        self.reference_time = np.nan
        if table.time:
            self.reference_time = np.nextafter(rows.times.max(initial=-np.inf), np.inf)
        del rows, ranges
        self.children = []
        for child in table.children:
            if not (query.cutoffs is not None and child.has_time_rule):
                child = replace(child, max_features=min(child.max_features, _MAX_NESTED_FEATURES))
                self.children.append(_fit_step(child, self._get_child_query(child, used_rows)))
        own_columns = table.frame.drop(columns=[*table.key, *filter(None, [table.time])])
        weights = [name for name, column in own_columns.items() if is_quantity(column)]
        plan = partial(
            plan_aggregates,
            windows=table.windows if table.time else None,
            weights=weights[:_MAX_WEIGHT_COUNT],
            limit=table.max_features,
        )
        columns = _deduplicate_names(self._iter_values(used_rows))
        candidates = [aggregate for column in columns for aggregate in plan(*column)]
        candidates.sort(key=lambda aggregate: aggregate.priority)
        row_feature_count = 1 + (3 + len(table.windows) if table.time else 0)
        self.aggregates: dict[str, list[Aggregate]] = {}
        for aggregate in candidates[: max(table.max_features - row_feature_count, 0)]:
            self.aggregates.setdefault(aggregate.column, []).append(aggregate)

    def iter_columns(self, query: _Query, is_nested: bool = False) -> _Columns:
        for name, values in islice(self._iter_features(query), self.table.max_features):
            if values.dtype.kind == "f":
                limit = np.finfo(np.float32).max
                yield _add_prefix(self.table, name), values.clip(-limit, limit).astype(np.float32)
            elif not is_nested:
                yield _add_prefix(self.table, name), values

    def _iter_features(self, query: _Query) -> _Columns:
        table, (rows, ranges) = self.table, self._find_ranges(query)
        yield "count", ranges.sizes.astype(float)
        windows = {}
        if table.time:
            has_cutoffs, unit = query.cutoffs is not None, self.clock.unit
            ends = self.clock.read_cutoffs(query) if has_cutoffs else self.reference_time
            make_ranges = partial(RowRanges, len(rows.order), _find_first_dated_rows(rows))
            earlier = make_ranges(rows.search_times(ends))
            dated = earlier if has_cutoffs else make_ranges(rows.stop)
            first, last = (dated.select_endpoint(rows.times, is_last) for is_last in (False, True))
            yield "time_since_last", (ends - last) / unit
            yield "time_since_first", (ends - first) / unit
            gap_counts = np.where(dated.sizes > 1, dated.sizes - 1, np.nan)
            yield "mean_interval", (last - first) / unit / gap_counts
            for window in table.windows:
                before_start = make_ranges(rows.search_times(ends - window * unit))
                windows[window] = before_start, earlier
                yield f"count_last_{window:g}", (earlier.sizes - before_start.sizes).astype(float)
        for name, values in _deduplicate_names(self._iter_values(rows.order)):
            if not (aggregates := self.aggregates.get(name)):
                continue
            if isinstance(values, pd.Categorical):
                weights = {
                    weight: np.nan_to_num(select_values(table.frame[weight], rows.order))
                    for weight in {each.weight for each in aggregates}
                    if weight is not None
                }
                arguments = aggregates, values, rows.groups, ranges
                yield from compute_categorical_aggregates(*arguments, weights)
            else:
                yield from compute_numeric_aggregates(
                    aggregates, values, rows.groups, ranges, windows
                )

    def _find_ranges(self, query: _Query) -> tuple[SortedRows, RowRanges]:
        table = self.table
        times = self.clock.read_times() if table.time else None
        rows = SortedRows(query.keys, table.frame[table.key], times)
        start, stop = rows.start, rows.stop
        if self.clock.is_limited:
            start = _find_first_dated_rows(rows)
            stop = rows.search_times(self.clock.read_cutoffs(query))
        return rows, RowRanges(len(rows.order), start, stop)

    def _iter_values(self, rows: np.ndarray) -> _Columns:
        """Yield the columns to aggregate, one at a time to limit the memory."""
        table, frame = self.table, self.table.frame
        dates = [name for name, column in frame.items() if column.dtype.kind == "M"]
        origin = table.time if table.time in dates else next(iter(dates), None)
        skipped = {*table.key, table.time}
        skipped.update(
            name for child in table.children if not child.is_joined for name in child.parent_key
        )
        for name, column in frame.items():
            if name in skipped:
                continue
            values = select_values(column, rows)
            if name in dates and name != origin:
                yield f"{name}_minus_{origin}", values - select_values(frame[origin], rows)
            else:
                yield name, values
        for child in self.children:
            for name, values in child.iter_columns(self._get_child_query(child.table, rows), True):
                yield name, values if isinstance(values, pd.Categorical) else values.astype(float)

    def _get_child_query(self, child: SideTable, rows: np.ndarray) -> _Query:
        return _Query(_take_rows(self.table.frame[child.parent_key], rows), None)


def _find_first_dated_rows(rows: SortedRows) -> np.ndarray:
    return rows.search_times(np.finfo(float).min)


class _Clock:
    """Converts a table's times and the main rows' cutoffs to floats on one scale."""

    def __init__(self, table: SideTable, query: _Query) -> None:
        self.table, self.unit, self.is_daily = table, 1.0, False
        self.is_limited = table.has_time_rule and query.cutoffs is not None
        if table.time is None:
            return
        columns = [table.frame[table.time], *([] if query.cutoffs is None else [query.cutoffs])]
        self.has_dates = any(column.dtype.kind not in "iufm" for column in columns)
        if self.has_dates:
            self.unit = _MICROSECONDS_PER_DAY
            self.is_daily = not np.any(self.read_times() % self.unit > 0)

    def read_times(self) -> np.ndarray:
        return self.convert_times(self.table.frame[self.table.time])

    def read_cutoffs(self, query: _Query) -> np.ndarray:
        cutoffs = self.convert_times(query.cutoffs)
        # A row that has only a date may have occurred at any time of that day.
        return cutoffs - cutoffs % self.unit if self.is_daily else cutoffs

    def convert_times(self, column: pd.Series) -> np.ndarray:
        if column.isna().all():
            return np.full(len(column), np.nan)
        if not self.has_dates:
            return as_numbers(column)
        if (dates := as_dates(column)) is None:
            raise ValueError(
                f"The time {self.table.time!r} of {self.table.source} and its cutoff must both be "
                f"dates or both be numbers, but {column.name!r} holds {column.dropna().iloc[0]}. "
                "Correct `time` or `cutoff`."
            )
        microseconds = dates.to_numpy("M8[us]")
        return np.where(np.isnat(microseconds), np.nan, microseconds.view(np.int64))


def _take_rows(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Select rows, with missing values for -1. Integers stay exact."""
    dtypes = {name: "Int64" for name, dtype in frame.dtypes.items() if dtype.kind == "i"}
    columns = frame.astype(dtypes).items()
    return pd.DataFrame({name: c.array.take(rows, allow_fill=True) for name, c in columns})


def _flatten_timed_children(table: SideTable) -> Iterator[SideTable]:
    """Relate the timed children of a one-to-many table directly to the main table.

    Their usable rows depend on each main row's cutoff, so they have no aggregate per parent row.
    """
    if table.is_joined or table.cutoff is None:
        return
    for child in (child for child in table.children if child.has_time_rule):
        parent_keys, child_keys = table.frame[child.parent_key], child.frame[child.key]
        frame = child.frame.drop(columns=[n for n in child.key if n != child.time])
        if child.is_joined:
            rows = encode_keys(child_keys, parent_keys)[1]
            parent_rows = np.flatnonzero(rows >= 0)
            frame = frame.iloc[rows[parent_rows]]
        else:
            parent_rows = encode_keys(parent_keys, child_keys)[1]
        frame = frame.reset_index(drop=True)
        keys = _take_rows(table.frame[table.key], parent_rows).add_prefix("parent.")
        frame = frame.drop(columns=[n for n in table.key if n != child.time], errors="ignore")
        if table.has_time_rule:  # A row is known once its parent row is known too.
            parent_times = _take_rows(table.frame[[table.time]], parent_rows)[table.time]
            frame[child.time] = _select_later_times(frame[child.time], parent_times, child)
        yield replace(
            child,
            name=f"{table.name}_{child.name}",
            frame=pd.concat([keys, frame], axis=1),
            relation="one_to_many",
            key=list(keys),
            parent_key=table.parent_key,
            cutoff=table.cutoff,
        )


def _select_later_times(times: pd.Series, parent_times: pd.Series, child: SideTable) -> Any:
    """Return the element-wise maximum, which is missing if either time is."""
    clock = _Clock(child, _Query(pd.DataFrame(), parent_times))
    parent_values = clock.convert_times(parent_times)
    if clock.has_dates and not clock.is_daily and not np.any(parent_values % clock.unit > 0):
        parent_values += clock.unit - 1  # the last microsecond of the parent row's date
    later = np.maximum(clock.convert_times(times), parent_values)
    return later.astype("M8[us]") if clock.has_dates else later
