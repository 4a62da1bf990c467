"""Scaling within blocks, the groups of rows of a ranking task."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.utils import Tags

from kit.features.base import Transformer
from kit.io.inputs import members


def standardize(values: np.ndarray) -> np.ndarray:
    """Compute the z-scores of each column.

    Parameters
    ----------
    values : ndarray of shape (n_rows,) or (n_rows, n_columns)
        Numeric values. Those that are not finite are ignored.

    Returns
    -------
    ndarray of the same shape
        0 in a constant column, and NaN where the input is not finite.
    """
    is_finite = np.isfinite(values)
    count = np.maximum(is_finite.sum(axis=0), 1)
    centered = np.where(is_finite, values - np.sum(values, 0, float, where=is_finite) / count, 0)
    std = np.sqrt(np.sum(centered**2, axis=0) / count)
    has_variance = std > 1e-12 * np.max(np.abs(values), axis=0, where=is_finite, initial=0)
    return np.where(is_finite, centered / np.where(has_variance, std, np.inf), np.nan)


def _compute_fractional_ranks(values: np.ndarray) -> np.ndarray:
    ranks = rankdata(values, axis=0, nan_policy="omit")
    return (ranks - 0.5) / np.maximum(np.sum(~np.isnan(values), axis=0), 1)


class BlockScaler(Transformer):
    """Replace numeric values by their z-scores or ranks within each block.

    It is stateless, so train and test blocks are transformed alike, and it cannot leak.

    Parameters
    ----------
    method : {"z", "rank"}
        Ranks are scaled to (0, 1) for any block size, and tied values get their mean rank.

    Examples
    --------
    >>> X = pd.DataFrame({"length": [1, 100, 3, 300]})
    >>> BlockScaler().fit_transform(X, groups=[7, 8, 7, 8])["length_z"].tolist()
    [-1.0, -1.0, 1.0, 1.0]
    """

    _selects_by_name = False

    def __init__(self, method: str = "z") -> None:
        self.method = method

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def fit(self, X: Any, y: object = None, groups: Any = None) -> Self:
        """Validate `method` and record the columns of `X`; `y` and `groups` are ignored."""
        if self.method not in ("z", "rank"):
            raise ValueError(f"method must be 'z' or 'rank', got {self.method!r}.")
        self._validate_input(X, reset=True)
        return self

    def transform(self, X: Any, groups: Any = None) -> Any:
        """Scale each block.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_features)
            Numeric columns.
        groups : array-like of shape (n_rows,)
            Each row's block. Required.

        Returns
        -------
        DataFrame or ndarray of shape (n_rows, n_features)
            float32 values. A frame's column names get the suffix "_z" or "_rank".
        """
        X = self._validate_input(X)
        values, blocks = np.asarray(X, float), members(groups)
        if len(groups) != len(values):
            raise ValueError(f"X has {len(values)} rows but groups has {len(groups)}.")
        scale = standardize if self.method == "z" else _compute_fractional_ranks
        scaled = np.empty(values.shape, np.float32)
        for rows in blocks:
            scaled[rows] = scale(values[rows])
        if not isinstance(X, pd.DataFrame):
            return scaled
        return pd.DataFrame(scaled, X.index, self._get_output_names(list(X.columns)))

    def fit_transform(self, X: Any, y: object = None, groups: Any = None) -> Any:
        """Call `fit`, then `transform(X, groups)`; `y` is ignored."""
        return self.fit(X).transform(X, groups)

    def _get_output_names(self, input_names: list[Any]) -> list[str]:
        return [f"{name}_{self.method}" for name in input_names]
