"""Validate that each training feature is available in the test set, with the same type."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_object_dtype
from scipy import sparse
from scipy.stats import hypergeom

from kit.io.inputs import Inputs, as_input_mapping, chunks

# A feature is unavailable if its missing rate rises by over _MAX_INCREASE from train to test, or
# by over _MIN_INCREASE while its non-missing rate falls below _MIN_PRESENCE_RATIO of that in train.
_MAX_INCREASE, _MIN_INCREASE, _MIN_PRESENCE_RATIO = 0.2, 0.05, 0.25
_SIGNIFICANCE = 1e-4  # A small test set can lack values by chance.
_MAX_REPORTED_COLUMNS = 10


def validate_test_features(X: Inputs, X_test: Inputs, allow_missing: Collection[Any]) -> None:
    """Raise ValueError if a feature has another type or a much higher missing rate in `X_test`.

    Parameters
    ----------
    X, X_test : frame, array, sparse matrix or mapping, of n_features columns
    allow_missing : collection
        Columns that may be missing: a frame's names, an array's indices, or a mapping's keys.
    """
    allowed = set(map(str, allow_missing))
    descriptions: dict[Any, str] = {}
    for key, train in as_input_mapping(X).items():
        test = as_input_mapping(X_test)[key]
        _validate_types(train, test)
        if not (isinstance(X, Mapping) and key in allowed):
            descriptions |= {
                name: f"{name!r} ({train_rate:.0%} missing in X, {test_rate:.0%} in X_test)"
                for name, train_rate, test_rate in _find_unavailable(train, test)
                if str(name) not in allowed
            }
    if descriptions:
        names = list(descriptions)[:_MAX_REPORTED_COLUMNS]
        summary = ", ".join(descriptions[name] for name in names)
        if len(descriptions) > len(names):
            summary += f" and {len(descriptions) - len(names)} more"
        raise ValueError(
            f"The test set largely lacks {summary}, so the CV score would be optimistic. Drop "
            f"these columns (`drop` in competition.toml), or pass allow_missing={names} (also a "
            "setting under [training])."
        )


def _validate_types(train: Any, test: Any) -> None:
    if not (isinstance(train, pd.DataFrame) and isinstance(test, pd.DataFrame)):
        return
    for index, dtypes in enumerate(zip(train.dtypes, test.dtypes, strict=True)):
        if len(set(map(_get_value_type, dtypes))) == 1 or any(map(is_object_dtype, dtypes)):
            continue
        if train.iloc[:, index].notna().any() and test.iloc[:, index].notna().any():
            raise ValueError(
                f"Column {train.columns[index]!r} is {dtypes[0]} in X but {dtypes[1]} in X_test. "
                "Build both with the same code, as comp.encode does."
            )


def _get_value_type(dtype: Any) -> str:
    dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    return "number" if dtype.kind in "biuf" else dtype.kind


def _find_unavailable(train: Any, test: Any) -> Iterator[tuple[Any, float, float]]:
    """Yield each unavailable column's name, with its missing rates in `train` and in `test`."""
    if sparse.issparse(train) or sparse.issparse(test):
        return
    if not (test_counts := _count_missing(test)).any():  # `train` may be a large file on disk.
        return
    counts = _count_missing(train)
    rates, test_rates = counts / len(train), test_counts / len(test)
    is_scarce = 1 - test_rates < _MIN_PRESENCE_RATIO * (1 - rates)
    for i in np.flatnonzero(test_rates - rates > np.where(is_scarce, _MIN_INCREASE, _MAX_INCREASE)):
        row_count, missing_count = len(train) + len(test), counts[i] + test_counts[i]
        if hypergeom.sf(test_counts[i] - 1, row_count, missing_count, len(test)) < _SIGNIFICANCE:
            name = train.columns[i] if isinstance(train, pd.DataFrame) else int(i)
            yield name, rates[i], test_rates[i]


def _count_missing(table: Any) -> np.ndarray:
    """Count each column's missing values. The models treat an infinity as missing too."""
    if isinstance(table, pd.DataFrame):
        columns = (c.to_numpy() if c.dtype.kind == "f" else c.array for _, c in table.items())
        return np.array([_find_missing(column).sum() for column in columns])
    return np.ravel(sum(_find_missing(table[rows]).sum(axis=0) for rows in chunks(table)))


def _find_missing(values: np.ndarray) -> np.ndarray:
    return ~np.isfinite(values) if values.dtype.kind == "f" else pd.isna(values)
