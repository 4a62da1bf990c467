"""Detect features whose rows were reordered, from the columns that they share with their source."""

from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from kit.io.inputs import row_hashes

_MAX_COLUMNS = 20
_SAMPLE_ROW_COUNT = 1000


def is_reordered(X: Any, source: pd.DataFrame) -> bool | None:
    """Return whether `X` holds the rows of `source` in another order, or None without evidence.

    A single permuted column among others, as in permutation importance, is not a reordering.

    Parameters
    ----------
    X : frame, array or sparse matrix, of shape (n_rows, n_features)
    source : DataFrame of shape (n_rows, n_columns)
        The table that `X` was computed from.

    Returns
    -------
    bool or None

    Examples
    --------
    >>> source = pd.DataFrame({"a": [3, 1, 2], "b": list("xyz")})
    >>> is_reordered(source.sort_values("a", ignore_index=True), source)
    True
    >>> is_reordered(source.assign(a=[1, 2, 3]), source)
    False
    """
    sample = slice(None, None, max(1, len(source) // _SAMPLE_ROW_COUNT))
    unchanged, differing = [], []
    for pair in _pair_columns(X, source):
        actual, expected = (_hash_values(column.iloc[sample]) for column in pair)
        if not np.array_equal(actual, expected):
            differing.append(pair)
        elif (distinct_count := len(np.unique(actual))) == len(actual):
            return False
        elif distinct_count > 1:
            unchanged.append(pair)
    permuted = [pair for pair in differing if _have_equal_rows([pair])]
    if permuted:
        return _have_equal_rows([*permuted, *unchanged])
    return False if unchanged else None


def _pair_columns(X: Any, source: pd.DataFrame) -> Any:
    """Yield columns of `X` with their source column, matched by name and then by range."""
    if isinstance(X, np.ndarray) and not isinstance(X, np.memmap) and X.dtype.kind == "f":
        X = pd.DataFrame(X.reshape(len(X), -1)[:, :_MAX_COLUMNS]).add_prefix("\0")
    if not isinstance(X, pd.DataFrame | pd.Series) or not source.columns.is_unique:
        return
    X = pd.DataFrame(X)
    for level, name in enumerate(X.index.names):
        if name in source:
            yield pd.Series(X.index.get_level_values(level)), source[name]
    is_shared = X.columns.isin(source.columns)
    for index in np.flatnonzero(is_shared)[:_MAX_COLUMNS]:
        yield X.iloc[:, index], source[X.columns[index]]
    if renamed := _index_by_range(X.loc[:, ~is_shared]):
        originals = _index_by_range(source)
        yield from ((renamed[key], originals[key]) for key in renamed if key in originals)


def _index_by_range(table: pd.DataFrame) -> dict[Any, pd.Series]:
    """Map (min, max) to each float column, where a fractional bound makes that distinctive."""
    floats = (i for i, dtype in enumerate(table.dtypes) if dtype.kind == "f")
    columns = {}
    for index in islice(floats, _MAX_COLUMNS):
        column = table.iloc[:, index]
        bounds = _to_float32(pd.Series([column.min(), column.max()]))
        if np.isfinite(bounds).all() and np.any(bounds % 1):
            columns[tuple(bounds)] = column
    return columns


def _to_float32(column: pd.Series) -> np.ndarray:
    with np.errstate(over="ignore"):
        return column.to_numpy(float, na_value=np.nan).astype(np.float32)


def _hash_values(column: pd.Series) -> np.ndarray:
    is_number = column.dtype.kind in "biuf"
    return row_hashes(pd.DataFrame({0: _to_float32(column) if is_number else column.array}))


def _have_equal_rows(pairs: list[tuple[pd.Series, pd.Series]]) -> bool:
    """Return whether both sides of the pairs have the same rows, in any order."""
    totals = [
        row_hashes(pd.DataFrame(dict(enumerate(map(_hash_values, side))))).sum()
        for side in zip(*pairs, strict=True)
    ]
    return bool(totals[0] == totals[1])
