"""Ridge regression for many targets, with one factorisation for all the penalties."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import eigh
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, assert_all_finite

from kit.io.inputs import Inputs, as_input_mapping, chunks, take
from kit.models.validation import validate_features, validate_target

_PENALTIES = tuple(2.0**exponent for exponent in range(-1, 9))
_BATCH_SIZE = 8192  # large enough to amortise the update of the Gram matrix


class Ridge(RegressorMixin, BaseEstimator):
    """Ridge regression whose penalty is selected by generalised cross-validation.

    The Gram matrix is accumulated in batches, so `X` may be a mapping of memory maps and sparse
    matrices, and `y` may be sparse. It is practical for up to several thousand columns.

    Parameters
    ----------
    penalties : sequence of float
        The candidate L2 penalties. By default, the powers of 2 from 0.5 to 256.
    scale : bool, default=True
        Scale each dense input's columns to equal variances that sum to 10. This balances an
        embedding against sparse inputs whose rows have unit norm.

    Attributes
    ----------
    penalty_ : float
    coef_ : ndarray of shape (n_features, n_targets)

    Examples
    --------
    >>> X = np.arange(10.0).reshape(-1, 1)
    >>> Ridge([1e-6]).fit(X, 2 * X[:, 0] + 1).predict(X[:2]).round(2).tolist()
    [1.0, 3.0]
    """

    def __init__(self, penalties: Sequence[float] = _PENALTIES, scale: bool = True) -> None:
        self.penalties = penalties
        self.scale = scale

    def fit(self, X: Inputs, y: Any) -> Self:
        """Factorise the Gram matrix, and select the penalty.

        Parameters
        ----------
        X : DataFrame, array-like, sparse matrix or mapping of those, with n_rows rows
        y : array-like or sparse matrix of shape (n_rows,) or (n_rows, n_targets)

        Returns
        -------
        self
        """
        X = validate_features(self, X, reset=True)
        y = validate_target(y, X, accept_sparse=True)
        self.is_single_output_, row_count = y.ndim == 1, y.shape[0]
        Y = y.astype(np.float32).reshape(row_count, -1)
        sums = (_to_dense(take(X, row_slice)).sum(axis=0, dtype=float) for row_slice in chunks(X))
        self.mean_ = np.float32(sum(sums) / row_count)
        self.intercept_ = np.ravel(Y.mean(axis=0, dtype=float))
        width = self.mean_.size
        gram, cross_product = np.zeros((width, width)), np.zeros((width, Y.shape[1]))
        for row_slice in chunks(X, _BATCH_SIZE):
            batch, targets = _to_dense(take(X, row_slice)) - self.mean_, Y[row_slice]
            if not sparse.issparse(Y):
                targets = targets - np.float32(self.intercept_)
            gram += batch.T @ batch
            cross_product += (targets.T @ batch).T
        scales = self._compute_scales(X, np.diag(gram) / row_count)[:, None]
        eigenvalues, eigenvectors = eigh(np.float32(gram * scales * scales.T), driver="evd")
        self.eigenvalues_ = eigenvalues.clip(0).astype(float)
        self.eigenvectors_ = (eigenvectors * scales).astype(np.float32)
        self.projected_targets_ = self.eigenvectors_.T @ np.float32(cross_product)
        self.penalty_ = self._select_penalty(Y)
        self.coef_ = self.coefficients(self.penalty_)
        return self

    def coefficients(self, penalty: float) -> np.ndarray:
        """Compute the coefficients for any penalty, without refitting.

        Parameters
        ----------
        penalty : float

        Returns
        -------
        ndarray of shape (n_features, n_targets)
        """
        denominators = np.float32(self.eigenvalues_[:, None] + penalty)
        return self.eigenvectors_ @ (self.projected_targets_ / denominators)

    def predict(self, X: Inputs) -> np.ndarray:
        """Predict every target.

        Parameters
        ----------
        X : DataFrame, array-like, sparse matrix or mapping of those, with n_rows rows

        Returns
        -------
        float32 ndarray of shape (n_rows,) or (n_rows, n_targets)
        """
        X = validate_features(self, X, reset=False)
        batches = (_to_dense(take(X, row_slice)) - self.mean_ for row_slice in chunks(X))
        outputs = np.vstack([batch @ self.coef_ for batch in batches]) + np.float32(self.intercept_)
        return outputs[:, 0] if self.is_single_output_ else outputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def _compute_scales(self, X: Inputs, variances: np.ndarray) -> np.ndarray:
        """Return the factor of each column, which is 1 for an input that is not scaled."""
        scales, start = np.ones(len(variances)), 0
        variances = np.where(variances > 0, variances, np.inf)
        for matrix in as_input_mapping(X).values():
            width = matrix.shape[1]
            if self.scale and width and not sparse.issparse(matrix):
                columns = slice(start, start + width)
                scales[columns] = np.sqrt(10 / width / variances[columns])
            start += width
        return scales

    def _select_penalty(self, Y: Any) -> float:
        row_count = Y.shape[0]
        squares = Y.multiply(Y) if sparse.issparse(Y) else Y**2
        total = squares.sum(dtype=float) - row_count * np.sum(self.intercept_**2)
        explained = np.sum(self.projected_targets_**2, 1)

        def compute_gcv_error(penalty: float) -> float:
            shifted = self.eigenvalues_ + penalty
            residual = total - np.sum(explained * (shifted + penalty) / shifted**2)
            return residual / max(row_count - 1 - np.sum(self.eigenvalues_ / shifted), 1e-9) ** 2

        return min(self.penalties, key=compute_gcv_error)


def _to_dense(X: Inputs) -> np.ndarray:
    inputs = as_input_mapping(X).values()
    arrays = [matrix.toarray() if sparse.issparse(matrix) else matrix for matrix in inputs]
    dense = np.hstack(arrays, dtype=np.float32)
    assert_all_finite(dense, input_name="X")
    return dense
