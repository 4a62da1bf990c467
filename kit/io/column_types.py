"""Infer the semantic type of a column, and convert columns to timestamps, floats or ids."""

import re
from contextlib import suppress
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kit.io.frames import to_arrow_text
from kit.io.timestamps import looks_like_date, parse_timestamps
from kit.io.values import (
    MISSING,
    AmbiguousValueError,
    LocaleFormat,
    all_match,
    parse_floats,
    replace_with_null,
)

_MAX_CATEGORY_COUNT = 30
_COMPACT_FORMATS = {"%Y%m": 6, "%Y%m%d": 8, "%Y%m%d%H": 10, "%Y%m%d%H%M": 12, "%Y%m%d%H%M%S": 14}
_DIGITS = r"^[0-9]{6,19}$"
_UNIX_SECONDS = 3e8, 2.5e9  # from 1979 to 2049
_TOKEN = re.compile(r"[^\W\d_]{2,}")


def infer_column_types(frame: pd.DataFrame) -> pd.Series:
    """Infer the semantic type of each column, which selects its features and plots.

    Parameters
    ----------
    frame : DataFrame of shape (n_rows, n_columns)

    Returns
    -------
    Series of shape (n_columns,)
        The result of `infer_column_type`, indexed by column name.

    Examples
    --------
    >>> infer_column_types(pd.DataFrame({"age": [4, 9], "port": ["S", "C"]})).tolist()
    ['number', 'category']
    """
    types = {name: infer_column_type(column) for name, column in frame.items()}
    return pd.Series(types, dtype=object)


def infer_column_type(column: pd.Series) -> str:
    """Infer the semantic type of a column.

    Parameters
    ----------
    column : Series of shape (n_rows,)

    Returns
    -------
    {"number", "date", "category", "code", "text"}
        A code is a short string with digits, such as `B/12/S`. Text is natural language with many
        distinct values.
    """
    if column.dtype.kind in "biufm":
        return "number"
    if column.dtype.kind == "M":
        return "date"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    sample = column.iloc[:: max(1, len(column) // 20_000)].dropna()
    distinct = sample.unique()
    with suppress(AmbiguousValueError):
        may_be_date = len(distinct) and looks_like_date(str(distinct[0]))
        if may_be_date and as_dates(pd.Series(distinct)) is not None:
            return "date"
    if len(distinct) <= min(_MAX_CATEGORY_COUNT, max(len(sample) // 2, 2)):
        return "category"
    has_high_cardinality = len(distinct) > min(len(sample) / 10, 500)
    cells = list(map(str, distinct[:: max(1, len(distinct) // 1000)].tolist()))
    length = fmean(map(len, cells))
    is_delimited = has_high_cardinality and _matches_majority(r"[\s,;|]", cells)
    if is_delimited and fmean(len(_TOKEN.findall(cell)) for cell in cells) >= 2:
        return "text"
    if has_high_cardinality and length > 15 and fmean(map(str.isascii, cells)) < 0.5:
        return "text"  # a script without spaces between tokens, such as Chinese
    return "code" if length <= 40 and _matches_majority(r"\d", cells) else "category"


def _matches_majority(pattern: str, cells: list[str]) -> bool:
    return fmean(bool(re.search(pattern, cell)) for cell in cells) > 0.5


def as_dates(column: pd.Series) -> pd.Series | None:
    """Convert a column to naive timestamps.

    Timezone-aware timestamps are converted to UTC, which preserves their chronological order.
    Numbers and digit strings are parsed as YYYYMM[DD[hh[mm[ss]]]] or as Unix times.

    Parameters
    ----------
    column : Series of shape (n_rows,)

    Returns
    -------
    Series of shape (n_rows,) or None
        None if the column does not hold dates or timestamps.

    Examples
    --------
    >>> as_dates(pd.Series([202401, 202402])).dt.month.tolist()
    [1, 2]
    """
    if column.dtype.kind == "M":
        return column if column.dt.tz is None else column.dt.tz_convert(None)
    if column.isna().all() or column.dtype.kind in "bm":
        return None
    if column.dtype.kind in "iuf":
        return _convert_numbers_to_dates(column)
    first = next((cell for cell in map(str, column.dropna()[:50]) if cell not in MISSING), "")
    is_digits = bool(re.match(_DIGITS, first))
    if not (is_digits or looks_like_date(first)):
        return None
    text = replace_with_null(to_arrow_text(column).combine_chunks(), MISSING)
    if is_digits:
        if not all_match(text, _DIGITS):
            return None
        return _convert_numbers_to_dates(pd.Series(parse_floats(text), column.index))
    parsed = parse_timestamps(text, LocaleFormat())
    if parsed is None or parsed.values.null_count > text.null_count:
        return None
    return pd.Series(parsed.values.to_numpy(False), column.index)


def _convert_numbers_to_dates(column: pd.Series) -> pd.Series | None:
    numbers = pd.Series(column.to_numpy(float, na_value=np.nan), column.index)
    low, high = numbers.min(), numbers.max()
    for date_format, digit_count in _COMPACT_FORMATS.items():
        if 19 * 10 ** (digit_count - 2) <= low and high < 21 * 10 ** (digit_count - 2):
            codes, distinct = pd.factorize(numbers)
            text = pd.Series(distinct).astype("str").str.removesuffix(".0")
            dates = pd.to_datetime(text, format=date_format, errors="coerce").dt.as_unit("us")
            if not dates.hasnans and dates.dt.strftime(date_format).eq(text).all():
                return dates.reindex(codes).set_axis(column.index)
    for scale in (1, 1e3, 1e6, 1e9):
        if _UNIX_SECONDS[0] * scale <= low and high < _UNIX_SECONDS[1] * scale:
            microseconds = np.rint(numbers.to_numpy() * (1e6 / scale))
            return pd.Series(microseconds.astype("M8[us]"), column.index)
    return None


def as_numbers(column: pd.Series) -> np.ndarray:
    """Convert a column of numbers, timestamps or durations to floats.

    Parameters
    ----------
    column : Series of shape (n_rows,)

    Returns
    -------
    ndarray of shape (n_rows,)
        Durations are in days, and timestamps in days since 2020-01-01. Infinities become NaN.
    """
    if column.dtype.kind == "M":
        column = as_dates(column) - pd.Timestamp("2020-01-01")
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    numbers = column.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def parse_integers(ids: pd.Series | pd.Index) -> np.ndarray | None:
    """Parse string ids as integers, if the conversion is reversible.

    Parameters
    ----------
    ids : Series or Index of shape (n_rows,)

    Returns
    -------
    ndarray of shape (n_rows,) or None
        None if any id is missing, is not an integer, or has a format such as 007 or +7.
    """
    with suppress(pa.ArrowException):
        text = pa.array(ids, pa.large_string())
        integers = text.cast(pa.int64())
        if not text.null_count and integers.cast(text.type).equals(text):
            return np.array(integers)
    return None


def find_repeated_ids(ids: pd.Series) -> Any:
    """Find the ids that are missing or that duplicate a previous id.

    Parameters
    ----------
    ids : Series of shape (n_rows,)

    Returns
    -------
    array-like of bool of shape (n_rows,)
    """
    integers = parse_integers(ids)  # Integers are hashed several times as fast as strings.
    return ids.isna() | ids.duplicated() if integers is None else pd.Index(integers).duplicated()


def find_id_indices(ids: pd.Index, queries: pd.Series | pd.Index) -> np.ndarray:
    """Look up ids in an index.

    Parameters
    ----------
    ids : Index of shape (n_rows,)
        Unique ids.
    queries : Series or Index of shape (n_queries,)

    Returns
    -------
    ndarray of shape (n_queries,)
        Each query's index into `ids`, or -1 if it is absent.
    """
    if ids.equals(queries := pd.Index(queries)):
        return np.arange(len(ids))
    integer_ids, integer_queries = parse_integers(ids), parse_integers(queries)
    if integer_ids is None or integer_queries is None:
        return ids.get_indexer(queries)
    return pd.Index(integer_ids).get_indexer(integer_queries)
