"""Imputation and counts of missing values."""

import numpy as np
import pandas as pd

from kit.features.columns import ColumnStep, NewColumns, add_columns, require_columns
from kit.io.column_types import as_numbers


class FillGaps(ColumnStep):
    """Median imputer: replace missing and infinite values, and add indicator columns.

    A column gets the indicator `NAME_missing` if it had such values in `fit`. No rows are
    inserted, so gaps in a time series remain.

    Parameters
    ----------
    columns : str or list of str, optional
        By default, all numeric columns.

    Examples
    --------
    >>> FillGaps().fit_transform(pd.DataFrame({"age": [2.0, None, 4.0]})).to_dict("list")
    {'age': [2.0, 3.0, 4.0], 'age_missing': [False, True, False]}
    """

    kinds = ("number",)
    replaces = True

    def _learn(self, column: pd.Series) -> tuple[float, bool]:
        values = as_numbers(column)
        is_missing = np.isnan(values)
        median = 0.0 if is_missing.all() else float(np.median(values[~is_missing]))
        return median, bool(is_missing.any())

    def _derive(self, column: pd.Series, learned: tuple[float, bool]) -> NewColumns:
        median, has_missing = learned
        values = as_numbers(column)
        indicator = {f"{column.name}_missing": np.isnan(values)} if has_missing else {}
        return {column.name: np.nan_to_num(values, nan=median), **indicator}


class GapCount(ColumnStep):
    """Missing-value count: add the column `gaps`, the number of missing values in each row.

    Nothing is added if fewer than two columns are selected.

    Parameters
    ----------
    columns : str or list of str, optional
        By default, the columns with missing values in the training rows.
    """

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return `X` with the column `gaps`."""
        X = require_columns(self._validate_input(X), self.columns_)
        counts = X[self.columns_].isna().sum(axis=1)
        return add_columns(X, {"gaps": counts} if len(self.columns_) > 1 else {})

    def _is_applicable(self, column: pd.Series) -> bool:
        return bool(column.hasnans)
