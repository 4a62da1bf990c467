"""Base classes and helpers for the transformers that add or replace columns of a frame."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from kit.features.base import Transformer
from kit.io.column_types import infer_column_type

Columns = Sequence[str] | str | None
NewColumns = dict[Any, Any]


class FrameTransformer(Transformer):
    """Base class for transformers that take a frame. An array's columns are labelled 0, 1, ..."""

    def _validate_input(self, X: Any, reset: bool = False) -> pd.DataFrame:
        is_text_vector = isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind not in "biufc"
        if is_text_vector or (isinstance(X, list | Mapping) and not sparse.issparse(X)):
            X = pd.DataFrame(X)
        X = pd.DataFrame(super()._validate_input(X, reset))
        if reset:
            self._sample = X.iloc[:1].copy()
        return X

    def _get_input_names(self) -> list[Any]:
        return list(self._sample.columns)

    def _get_output_names(self, input_names: list[Any]) -> list[Any]:
        names = dict(zip(self._sample.columns, input_names, strict=True))
        return [names.get(label, label) for label in self.transform(self._sample).columns]


class ColumnStep(FrameTransformer):
    """Base class for transformers that fit each selected column and derive new columns from it.

    A subclass implements `_learn(column)`, which returns the column's fitted state, and
    `_derive(column, learned)`, which returns a dict of new columns. It may set two class
    attributes: `kinds`, the column types that are selected by default, and `replaces`, whether
    the selected columns are dropped from the output.

    Parameters
    ----------
    columns : str or list of str, optional
        Columns to transform. By default, those whose inferred type is in `kinds`.
    """

    kinds: ClassVar[tuple[str, ...]] = ()
    replaces: ClassVar[bool] = False

    def __init__(self, columns: Columns = None) -> None:
        self.columns = columns

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        """Fit the selected columns of `X`, of shape (n_rows, n_features); `y` is ignored."""
        X = self._select_columns(X)
        self.learned_ = {name: self._learn(X[name]) for name in self.columns_}
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return `X` with the derived columns, of shape (n_rows, n_features_out)."""
        return self._add_derived_columns(X, self._derive)

    def _add_derived_columns(
        self, X: pd.DataFrame, derive: Callable[[pd.Series, Any], NewColumns]
    ) -> pd.DataFrame:
        X = require_columns(self._validate_input(X), self.columns_)
        new_columns: NewColumns = {}
        for name in self.columns_:
            new_columns |= derive(X[name], self.learned_[name])
        return add_columns(X, new_columns, self.columns_ if self.replaces else ())

    def _select_columns(self, X: pd.DataFrame) -> pd.DataFrame:
        """Set `columns_`, and return the validated training frame."""
        X = self._validate_input(X, reset=True)
        if self.columns is None:
            self.columns_ = [name for name, column in X.items() if self._is_applicable(column)]
        else:
            self.columns_ = as_column_list(self.columns)
        return require_columns(X, self.columns_)

    def _is_applicable(self, column: pd.Series) -> bool:
        return infer_column_type(column) in self.kinds

    def _learn(self, column: pd.Series) -> Any:
        return None

    def _derive(self, column: pd.Series, learned: Any) -> NewColumns:
        raise NotImplementedError


class DropConstant(ColumnStep):
    """Drop constant columns. A missing value counts as a distinct value.

    Parameters
    ----------
    columns : str or list of str, optional
        Columns to drop. By default, those that are constant in the training rows.
    """

    replaces = True

    def _is_applicable(self, column: pd.Series) -> bool:
        return all(rows.nunique(dropna=False) <= 1 for rows in (column.iloc[:100], column))

    def _derive(self, column: pd.Series, learned: None) -> NewColumns:
        return {}


def as_column_list(columns: Sequence[str] | str) -> list[Any]:
    """Convert a `columns` parameter to a list.

    Parameters
    ----------
    columns : str or sequence of str
        One column name or several.

    Returns
    -------
    list of str
    """
    return [columns] if isinstance(columns, str) else list(columns)


def require_columns(X: pd.DataFrame, names: Iterable[Hashable]) -> pd.DataFrame:
    """Raise ValueError if a required column is missing.

    Parameters
    ----------
    X : DataFrame or array of shape (n_rows, n_features)
        Input table.
    names : iterable of str
        Required columns.

    Returns
    -------
    DataFrame of shape (n_rows, n_features)
        `X` as a frame.
    """
    X = pd.DataFrame(X)
    for name in names:
        if name not in X.columns:
            raise ValueError(f"Column {name!r} is not in X, which has {list(X.columns[:30])}.")
    return X


def add_columns(
    X: pd.DataFrame, new_columns: NewColumns, drop: Iterable[Hashable] = ()
) -> pd.DataFrame:
    """Append columns to a frame, aligning rows by position.

    Parameters
    ----------
    X : DataFrame of shape (n_rows, n_features)
        Input frame, which is not modified.
    new_columns : dict of str to array-like of shape (n_rows,)
        Columns to add. A name that collides with a retained column gets the suffix "_".
    drop : iterable of str
        Columns to remove. A new column with one of these names takes that column's position.

    Returns
    -------
    DataFrame of shape (n_rows, n_features_out)
    """
    dropped = set(drop)
    columns = {name: X[name].array for name in X if name in new_columns or name not in dropped}
    for name, values in new_columns.items():
        while name in columns and name not in dropped:
            name = f"{name}_"
        columns[name] = values.array if isinstance(values, pd.Series) else values
    return pd.DataFrame(columns, index=X.index, copy=False)


def count_levels(column: pd.Series) -> tuple[pd.Index, np.ndarray]:
    """Count the distinct non-missing values of a column.

    Parameters
    ----------
    column : Series of shape (n_rows,)
        Values of any hashable type.

    Returns
    -------
    levels : Index of shape (n_levels,)
        The distinct values, sorted.
    counts : ndarray of shape (n_levels,)
        Number of rows with each value.
    """
    codes, distinct = pd.factorize(column)
    levels = pd.Index(np.asarray(distinct))
    order = np.argsort(levels.astype(str) if levels.dtype == object else levels, kind="stable")
    return levels[order], np.bincount(codes[codes >= 0], minlength=len(levels))[order]


def encode_levels(column: pd.Series, levels: pd.Index) -> np.ndarray:
    """Encode each value by its index in `levels`.

    Parameters
    ----------
    column : Series of shape (n_rows,)
        Values to encode.
    levels : Index of shape (n_levels,)
        The values seen in training.

    Returns
    -------
    ndarray of shape (n_rows,)
        Integer codes: n_levels for an unseen value, and n_levels + 1 for a missing one.
    """
    codes, distinct = pd.factorize(column)
    indices = levels.get_indexer(pd.Index(np.asarray(distinct)))
    return np.append(np.where(indices < 0, len(levels), indices), len(levels) + 1)[codes]
