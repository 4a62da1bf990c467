"""Relations between tables: their description, key matching, validation and coverage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import polars as pl

from kit.features.columns import as_column_list
from kit.io.column_types import as_dates


@dataclass(eq=False)
class SideTable:
    """A table and its relation to a parent, which is the main table or another side table.

    Parameters
    ----------
    name : str
        The prefix of the feature names.
    frame : DataFrame of shape (n_rows, n_columns)
    relation : {"many_to_one", "one_to_many"}
        A many-to-one table has at most one row for each parent row, and is joined. A one-to-many
        table is aggregated.
    key : str or list of str
        The key columns of `frame`.
    parent_key : str or list of str, optional
        The corresponding columns of the parent. By default, `key`.
    time : str, optional
        The column of `frame` that holds the time at which each row became known.
    cutoff : str, optional
        The time column of the main table. Only rows whose `time` is earlier are used, in
        `children` too.
    known_in_advance : bool
        Whether rows are used regardless of `cutoff`.
    windows : sequence of float
        The lengths of the recency windows, in days, or in the units of a numeric `time`.
    max_features : int
        The maximum number of aggregates.
    children : sequence of SideTable
        The tables whose parent is this one. They cannot have children.
    source : str, optional
        The file name for error messages. By default, `name`.
    """

    name: str
    frame: pd.DataFrame
    relation: Literal["many_to_one", "one_to_many"]
    key: Sequence[str]
    parent_key: Sequence[str] = ()
    time: str | None = None
    cutoff: str | None = None
    known_in_advance: bool = False
    windows: Sequence[float] = (7, 30, 90)
    max_features: int = 200
    children: Sequence["SideTable"] = ()
    source: str = ""

    def __post_init__(self) -> None:
        self.key = as_column_list(self.key)
        self.parent_key = as_column_list(self.parent_key or self.key)
        self.source = self.source or self.name

    @property
    def is_joined(self) -> bool:
        """Whether the table is joined, rather than aggregated."""
        return self.relation == "many_to_one"

    @property
    def has_time_rule(self) -> bool:
        """Whether a cutoff excludes the rows that are not earlier."""
        return self.time is not None and not self.known_in_advance


def encode_keys(left: pd.DataFrame, right: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Encode the keys of two tables by the index of the first row of `left` with that key.

    Keys are compared by value, so 7, 7.0 and "7" are equal. A missing value matches nothing.

    Parameters
    ----------
    left : DataFrame of shape (n_left_rows, n_key_columns)
    right : DataFrame of shape (n_right_rows, n_key_columns)

    Returns
    -------
    left_codes : ndarray of shape (n_left_rows,)
    right_codes : ndarray of shape (n_right_rows,)
        -1 for a key that is missing, or is not in `left`.
    """
    names = [f"key_{index}" for index in range(left.shape[1])]
    pairs = [_convert_key_pair(left.iloc[:, i], right.iloc[:, i]) for i in range(len(names))]
    frames = [
        pl.DataFrame(dict(zip(names, columns, strict=True))) for columns in zip(*pairs, strict=True)
    ]
    first_rows = frames[0].with_row_index("code").group_by(names).agg(pl.col("code").min())
    left_codes, right_codes = (
        frame.join(first_rows, on=names, how="left", maintain_order="left")["code"]
        .cast(pl.Int32)
        .fill_null(-1)
        .to_numpy(writable=True)
        for frame in frames
    )
    return left_codes, right_codes


def _convert_key_pair(left: pd.Series, right: pd.Series) -> tuple[pl.Series, pl.Series]:
    """Convert two key columns to one Polars dtype."""
    if "M" in (left.dtype.kind, right.dtype.kind):
        left, right = (c if (dates := as_dates(c)) is None else dates for c in (left, right))
    first, second = _convert_key(left), _convert_key(right)
    if first.dtype == second.dtype:
        return first, second
    dtype = pl.Float64 if first.dtype.is_numeric() and second.dtype.is_numeric() else pl.String
    return first.cast(dtype), second.cast(dtype)


def _convert_key(column: pd.Series) -> pl.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = _convert_key(pd.Series(column.cat.categories))
        return levels.gather(pl.Series(column.cat.codes.to_numpy()).replace(-1, None))
    if column.dtype == object:
        column = column.convert_dtypes()
    values: Any = pl.from_pandas(column.astype("string") if column.dtype == object else column)
    if values.dtype.is_float() and (values.is_finite() & (values == values.round())).all():
        return values.cast(pl.Int64, strict=False)  # Integers with missing values are floats.
    if column.dtype.kind == "M":
        return values.cast(pl.Datetime("us"))
    return values.cast(pl.Int64) if column.dtype.kind == "i" else values


def find_duplicate_key(keys: pd.DataFrame) -> int | None:
    """Find the first row whose key is in an earlier row too. Missing keys are ignored.

    Parameters
    ----------
    keys : DataFrame of shape (n_rows, n_key_columns)

    Returns
    -------
    int or None
        The row index, or None if the keys are unique.
    """
    for rows in (keys.iloc[:10_000], keys):  # The first rows reject most non-unique keys.
        codes = encode_keys(rows, rows.iloc[:1])[0]
        if (is_duplicate := (codes >= 0) & (codes != np.arange(len(rows)))).any():
            return int(is_duplicate.argmax())
    return None


def compute_coverage(X: pd.DataFrame, table: SideTable, child: SideTable | None = None) -> float:
    """Compute the fraction of main rows that have a related row, regardless of its time.

    Parameters
    ----------
    X : DataFrame of shape (n_rows, n_columns)
        The main table.
    table : SideTable
    child : SideTable, optional
        A table whose parent is `table`. If given, its coverage is computed.

    Returns
    -------
    float
    """
    keys = table.frame[table.key]
    if child is not None:
        keys = keys[_find_matched_rows(table.frame[child.parent_key], child.frame[child.key])]
    return float(_find_matched_rows(X[table.parent_key], keys).mean())


def _find_matched_rows(left: pd.DataFrame, right: pd.DataFrame) -> np.ndarray:
    left_codes, right_codes = encode_keys(left, right)
    is_matched = np.zeros(len(left) + 1, bool)
    is_matched[right_codes] = True
    return is_matched[left_codes] & (left_codes >= 0)


def validate_relation(X: pd.DataFrame, table: SideTable, source: str) -> None:
    """Raise ValueError if `table` or one of its children cannot be related to the main table.

    Parameters
    ----------
    X : DataFrame of shape (n_rows, n_columns)
        The main table.
    table : SideTable
    source : str
        The file name of `X`, for error messages.
    """
    _require_columns(X, [table.cutoff], source, table)
    _validate_keys(X, table, source)
    for child in table.children:
        if child.children:
            raise ValueError(f"{child.source} has children, but the maximum depth is two.")
        _validate_keys(table.frame, child, table.source)
        if not (table.is_joined or child.is_joined):
            advice = f"{child.source} cannot be aggregated for its rows. Correct `parent_key`."
            _require_unique_key(table.frame[child.parent_key], table.source, advice)
    for each in (table, *table.children) if table.cutoff else ():
        _validate_time_rule(each, f"{table.cutoff!r} of {source}")
    if table.cutoff in table.parent_key and not table.known_in_advance:
        raise ValueError(
            f"The key of {table.source} includes the time {table.cutoff!r} of {source}, so no "
            "related row is earlier. Set known_in_advance = true, or remove the time from `key`."
        )


def _validate_keys(parent: pd.DataFrame, table: SideTable, parent_source: str) -> None:
    if table.relation not in ("many_to_one", "one_to_many"):
        raise ValueError(f"relation must be many_to_one or one_to_many, got {table.relation!r}.")
    if len(table.key) != len(table.parent_key):
        raise ValueError(
            f"The key {table.key} of {table.source} and the parent_key {table.parent_key} of "
            f"{parent_source} must have the same number of columns."
        )
    _require_columns(table.frame, [*table.key, table.time], table.source, table)
    _require_columns(parent, table.parent_key, parent_source, table)
    if table.is_joined:
        advice = (
            f"joining it would duplicate rows of {parent_source}. Correct `key`, or set "
            'relation = "one_to_many".'
        )
        _require_unique_key(table.frame[table.key], table.source, advice)
    if not compute_coverage(parent, table):
        raise ValueError(
            f"The key {table.key} of {table.source} matches no row of {parent_source} on "
            f"{table.parent_key}. Correct `key` or `parent_key`."
        )


def _validate_time_rule(table: SideTable, cutoff_description: str) -> None:
    dates = [name for name, column in table.frame.items() if column.dtype.kind == "M"]
    if dates and not (table.is_joined or table.time or table.known_in_advance):
        raise ValueError(
            f"{table.source} has the dates {dates}, which may be later than {cutoff_description}. "
            "Set `time` to one of them, or set known_in_advance = true."
        )


def _require_columns(
    frame: pd.DataFrame, names: Sequence[str | None], source: str, table: SideTable
) -> None:
    if missing := [name for name in names if name is not None and name not in frame]:
        raise ValueError(
            f"The relation of {table.source} needs the column {missing[0]!r} in {source}. The "
            f"available columns are {', '.join(map(str, frame.columns[:30]))}."
        )


def _require_unique_key(keys: pd.DataFrame, source: str, consequence: str) -> None:
    if (row := find_duplicate_key(keys)) is not None:
        values = ", ".join(f"{name} = {column.iloc[row]}" for name, column in keys.items())
        raise ValueError(f"{source} repeats the key {values} in row {row + 1}, so {consequence}")
