"""Normalize rows of counts, so that samples of different sequencing depth are comparable."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from kit.io.inputs import chunks

METHODS = ("clr", "log_by_column", "relative", "root", "tfidf")
_BLOCK_VALUES = 2**21


def clr(counts: Any) -> np.ndarray:
    """Compute the centered log-ratio: log(1 + count) minus its mean over the row.

    Parameters
    ----------
    counts : array-like or sparse matrix of shape (n_samples, n_features) or (n_features,)
        Finite, non-negative values.

    Returns
    -------
    ndarray of float64, of the same shape

    Examples
    --------
    >>> clr([[0, 3], [1, 1]]).round(3).tolist()
    [[-0.693, 0.693], [0.0, 0.0]]
    """
    values = to_dense(counts, float)
    _validate_counts(values)
    logs = np.log1p(values)
    return logs - logs.mean(axis=-1, keepdims=True)


def _validate_counts(values: np.ndarray) -> None:
    if values.size and not 0 <= values.min() <= values.max() < np.inf:
        raise ValueError(
            f"Counts must be finite and non-negative, got {values.min()} to {values.max()}."
        )


def _apply_log1p(block: np.ndarray, input_dtype: np.dtype) -> np.ndarray:
    """Compute log(1 + x) in place. For integer counts, `log` is as accurate and much faster."""
    if input_dtype.kind == "f":
        return np.log1p(block, out=block)
    return np.log(np.add(block, 1, out=block), out=block)


def as_matrix(X: Any) -> Any:
    """Convert `X` to a matrix that can be sliced by row and by column.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        An array or a memory map is returned unchanged.

    Returns
    -------
    ndarray or CSR matrix of shape (n_samples, n_features)
    """
    if sparse.issparse(X):
        return X.tocsr()
    return np.asarray(X) if isinstance(X, pd.DataFrame | list) else X


def to_dense(block: Any, dtype: type = np.float32) -> np.ndarray:
    """Copy a matrix to a new dense array.

    Parameters
    ----------
    block : array-like or sparse matrix
        The values to copy.
    dtype : type
        The dtype of the copy.

    Returns
    -------
    ndarray of the same shape
    """
    return np.array(block.toarray() if sparse.issparse(block) else block, dtype)


def get_column_slices(n_rows: int, n_columns: int) -> list[slice]:
    """Split the columns into small blocks that are still wide enough for fast multiplication.

    Parameters
    ----------
    n_rows, n_columns : int
        The shape of the matrix.

    Returns
    -------
    list of slice
    """
    step = max(2048, _BLOCK_VALUES // max(n_rows, 1))
    return [slice(start, start + step) for start in range(0, n_columns, step)]


class Normalizer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Normalize counts to float32 in blocks, so that a memory map is never copied in full.

    Parameters
    ----------
    method : {"clr", "log_by_column", "relative", "root", "tfidf"}
        "clr": the centered log-ratio. "log_by_column": log(1 + count) minus its column mean,
        which does not remove the sequencing depth. "relative": each row's proportions.
        "root": their square roots. "tfidf": scikit-learn's TF-IDF.

    Attributes
    ----------
    column_statistics_ : ndarray of shape (n_features,)
        The means for "log_by_column", or the inverse document frequencies for "tfidf".
    """

    def __init__(self, method: str = "clr") -> None:
        self.method = method

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Any, y: object = None) -> Self:
        """Validate the counts, and compute the column statistics if `method` uses them.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Finite, non-negative counts.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(METHODS)}, got {self.method!r}.")
        X = validate_data(self, X, accept_sparse="csr", ensure_non_negative=True)
        n_samples, blocks = X.shape[0], (to_dense(X[rows]) for rows in chunks(X))
        if self.method == "log_by_column":
            log_sums = sum(_apply_log1p(block, X.dtype).sum(0, float) for block in blocks)
            self.column_statistics_ = log_sums / n_samples
        elif self.method == "tfidf":
            document_counts = sum((block > 0).sum(0) for block in blocks)
            self.column_statistics_ = np.log((1 + n_samples) / (1 + document_counts)) + 1
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Normalize the counts.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Finite, non-negative counts.

        Returns
        -------
        ndarray of float32, of shape (n_samples, n_features)
        """
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        result, slices = np.empty(X.shape, np.float32), get_column_slices(*X.shape)
        for columns, block in zip(slices, self.iter_blocks(X, slices), strict=True):
            result[:, columns] = block
        return result

    def iter_blocks(self, X: Any, slices: list[slice]) -> Iterator[np.ndarray]:
        """Iterate over column blocks of the normalized counts.

        Parameters
        ----------
        X : ndarray or CSR matrix of shape (n_samples, n_features)
            Finite, non-negative counts.
        slices : list of slice
            The columns of each block.

        Yields
        ------
        ndarray of float32, of shape (n_samples, n_block_columns)
        """
        check_is_fitted(self)
        if X.shape[1] != self.n_features_in_:
            raise ValueError(f"X must have {self.n_features_in_} columns, got {X.shape[1]}.")
        statistics = [
            self._compute_row_statistics(to_dense(X[rows]), X.dtype) for rows in chunks(X)
        ]
        row_statistics = np.concatenate(statistics).astype(np.float32)[:, None]
        for columns in slices:
            block = to_dense(X[:, columns])
            if self.method == "clr":
                _apply_log1p(block, X.dtype)
                block -= row_statistics
            elif self.method == "log_by_column":
                _apply_log1p(block, X.dtype)
                block -= self.column_statistics_[columns].astype(np.float32)
            else:
                block /= np.where(row_statistics > 0, row_statistics, 1)
                if self.method == "tfidf":
                    block *= self.column_statistics_[columns].astype(np.float32)
            yield np.sqrt(block, out=block) if self.method == "root" else block

    def _compute_row_statistics(self, rows: np.ndarray, input_dtype: np.dtype) -> np.ndarray:
        """Return each row's offset for "clr", or else its divisor."""
        _validate_counts(rows)
        if self.method == "clr":
            return _apply_log1p(rows, input_dtype).mean(axis=1, dtype=float)
        if self.method == "tfidf":
            return np.linalg.norm(rows * self.column_statistics_, axis=1)
        return rows.sum(axis=1, dtype=float)
