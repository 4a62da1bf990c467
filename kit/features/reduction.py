"""PCA, SVD and PLS for matrices with far more columns than rows.

All three require only the Gram matrix of the rows. It is accumulated over blocks of columns, so
the cost is one pass of matrix multiplication, and a memory map is never copied in full.
"""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from kit.features.base import Transformer
from kit.features.compositions import Normalizer, as_matrix, get_column_slices, to_dense

_RANK_TOLERANCE = 1e-7  # A smaller relative eigenvalue is float32 rounding error.
_NOT_FINITE_MESSAGE = "X contains NaN or infinite values. Impute them first, as FillGaps does."

_Block = tuple[np.ndarray, np.ndarray]  # centered columns, and their means


class PCA(Transformer):
    """Principal component analysis of an array, a memory map or a sparse matrix.

    Parameters
    ----------
    n_components : int, float or None
        A count, capped at the rank; a fraction of the variance; or None for all. Retaining all only
        rotates the rows, so a model with an L2 penalty predicts as it would on every column.
    normalize : str, optional
        A method of `Normalizer`, for count matrices that are too large to normalize beforehand.
    scale : bool
        Whether to scale each column to unit variance first.

    Examples
    --------
    >>> PCA(5).fit_transform(np.outer([1, 2, 6], np.ones(4))).round(3).tolist()
    [[-4.0], [-2.0], [6.0]]
    """

    _accepts_sparse = True
    _selects_by_name = False
    _is_centered = True

    def __init__(
        self, n_components: float | None = 0.95, normalize: str | None = None, scale: bool = False
    ) -> None:
        self.n_components = n_components
        self.normalize = normalize
        self.scale = scale

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        tags.input_tags.positive_only = bool(self.normalize)
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Compute the components. The parameters are those of `fit_transform`."""
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None, **_: Any) -> np.ndarray:
        """Compute the components, and project the training rows onto them.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            Finite values. If n_features > n_rows, `X` is stored without a copy; do not modify it.
        y : array-like of shape (n_rows,) or (n_rows, n_targets), optional
            The target, which only `PLS` uses.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
        """
        X = as_matrix(self._validate_input(X, reset=True))
        self.normalizer_ = self.normalize and Normalizer(self.normalize).fit(X)
        self.mean_, self.scale_ = np.zeros((2, X.shape[1]), np.float32)
        is_wide = X.shape[1] > X.shape[0]
        self.train_rows_, self.slices_ = X if is_wide else None, get_column_slices(*X.shape)
        if is_wide:
            gram = np.zeros((X.shape[0], X.shape[0]))
            for block in self._iter_blocks(X, fit=True):
                gram += self._multiply_blocks(block, block)
        else:
            matrix = self._join_blocks(self._iter_blocks(X, fit=True))
            gram = matrix.T @ matrix
        variances, vectors = (array[..., ::-1] for array in np.linalg.eigh(gram))
        rank = self._estimate_rank(variances)
        singular_values, vectors = np.sqrt(variances[:rank].clip(1e-30)), vectors[:, :rank]
        scores = vectors * singular_values if is_wide else matrix @ vectors
        weights = vectors / singular_values if is_wide else vectors
        # A component's sign is arbitrary, so make the score of largest magnitude positive.
        signs = np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(rank)])
        self.weights_, scores = self._reduce_components(weights * signs, scores * signs, y)
        return scores

    def transform(self, X: Any) -> np.ndarray:
        """Project `X`, of shape (n_rows, n_features), to shape (n_rows, n_components)."""
        X = as_matrix(self._validate_input(X))
        if self.train_rows_ is None:
            matrix = self._join_blocks(self._iter_blocks(X))
        else:
            matrix = np.zeros((X.shape[0], self.train_rows_.shape[0]))
            for pair in zip(self._iter_blocks(X), self._iter_blocks(self.train_rows_), strict=True):
                matrix += self._multiply_blocks(*pair)
        if not np.isfinite(matrix).all():
            raise ValueError(_NOT_FINITE_MESSAGE)
        return matrix @ self.weights_

    def _get_output_names(self, input_names: list[Any]) -> list[str]:
        return [f"{type(self).__name__.lower()}{i}" for i in range(self.weights_.shape[1])]

    def _iter_blocks(self, X: Any, fit: bool = False) -> Iterator[_Block]:
        """Yield blocks of columns, which are centered even for SVD to retain float32 precision."""
        raw_blocks = (to_dense(X[:, columns]) for columns in self.slices_)
        blocks = self.normalizer_.iter_blocks(X, self.slices_) if self.normalizer_ else raw_blocks
        for columns, block in zip(self.slices_, blocks, strict=True):
            if fit:
                self.mean_[columns], self.scale_[columns] = block.mean(axis=0), 1
                if not np.isfinite(self.mean_[columns]).all():
                    raise ValueError(_NOT_FINITE_MESSAGE)
            block -= self.mean_[columns]
            if fit and self.scale:
                std = np.sqrt(np.einsum("ij,ij->j", block, block) / max(len(block) - 1, 1))
                self.scale_[columns] = np.where(std <= 1e-5 * np.abs(self.mean_[columns]), 1, std)
            if self.scale:
                block /= self.scale_[columns]
            yield block, self.mean_[columns] / self.scale_[columns]

    def _join_blocks(self, blocks: Iterator[_Block]) -> np.ndarray:
        return np.hstack(
            [block.astype(float) + (0 if self._is_centered else mean) for block, mean in blocks]
        )

    def _multiply_blocks(self, first: _Block, second: _Block) -> np.ndarray:
        (left, mean), (right, _) = first, second
        if self._is_centered:
            return left @ right.T
        mean_terms = (left @ mean)[:, None] + (right @ mean + mean.astype(float) @ mean)
        return left @ right.T + mean_terms

    def _estimate_rank(self, variances: np.ndarray) -> int:
        # Without centering, the first eigenvalue mostly reflects the column means.
        index = 0 if self._is_centered or len(variances) < 2 else 1
        threshold = _RANK_TOLERANCE * (variances[index] + 1e-5 * variances[0])
        return int(np.sum(variances > max(threshold, 1e-30))) or 1

    def _reduce_components(
        self, weights: np.ndarray, scores: np.ndarray, y: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Reduce the weights and scores of all principal components to `n_components` columns."""
        count = scores.shape[1] if self.n_components is None else self.n_components
        if not count > 0:
            raise ValueError(f"n_components must be > 0, got {count}.")
        if count < 1:
            cumulative_variances = np.cumsum((scores**2).sum(axis=0))
            threshold = count * cumulative_variances[-1]
            count = int(np.searchsorted(cumulative_variances, threshold, "right")) + 1
        return weights[:, : int(count)], scores[:, : int(count)]


class SVD(PCA):
    """Truncated singular value decomposition: `PCA` without centering.

    Parameters
    ----------
    n_components : int, float or None
        A count, capped at the rank; a fraction of the sum of squares; or None for all.
    normalize : str, optional
        A method of `Normalizer`, for count matrices that are too large to normalize beforehand.
    scale : bool
        Whether to scale each column to unit variance first.
    """

    _is_centered = False

    def __init__(
        self, n_components: float | None = 200, normalize: str | None = None, scale: bool = False
    ) -> None:
        super().__init__(n_components, normalize, scale)


class PLS(PCA):
    """Partial least squares, with the scores of scikit-learn's `PLSRegression`.

    It is fitted on the target, so it belongs in a model's pipeline. A single target column of
    integers, booleans or strings is treated as classes and one-hot encoded.

    Parameters
    ----------
    n_components : int
        Number of components, capped at the rank.
    normalize : str, optional
        A method of `Normalizer`, for count matrices that are too large to normalize beforehand.
    scale : bool
        Whether to scale each column of `X` and of the target to unit variance first.
    """

    def __init__(
        self, n_components: int = 25, normalize: str | None = None, scale: bool = False
    ) -> None:
        super().__init__(n_components, normalize, scale)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _reduce_components(
        self, weights: np.ndarray, scores: np.ndarray, y: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        if y is None:
            raise ValueError(
                "PLS requires y to be passed, but the target y is None. Put it in the pipeline "
                "that you pass to cross_validate: make_pipeline(PLS(), model)."
            )
        y = np.asarray(y)
        Y = (y[:, None] == np.unique(y)) if y.ndim == 1 and y.dtype.kind != "f" else y
        Y = Y.reshape(len(y), -1) - Y.mean(axis=0)
        Y = Y / np.where(Y.std(axis=0) > 0, Y.std(axis=0, ddof=1), 1) if self.scale else Y
        # The scores are orthogonal, so their covariance is diagonal, and no step needs the rows.
        variances, cross_covariance = (scores**2).sum(axis=0), scores.T @ Y
        rotations, loadings = np.zeros((2, len(variances), 0))
        tolerance = 1e-12 * np.linalg.norm(cross_covariance)
        for _ in range(min(int(self.n_components or len(variances)), len(variances))):
            directions, singular_values, _ = np.linalg.svd(cross_covariance, full_matrices=False)
            if singular_values[0] <= tolerance and rotations.size:
                break
            weight = directions[:, 0] * np.sign(directions[np.abs(directions[:, 0]).argmax(), 0])
            rotation = weight - rotations @ (loadings.T @ weight)
            loading = variances * rotation / (rotation @ (variances * rotation) + 1e-300)
            cross_covariance = cross_covariance - np.outer(loading, rotation @ cross_covariance)
            rotations = np.column_stack([rotations, rotation])
            loadings = np.column_stack([loadings, loading])
        return weights @ rotations, scores @ rotations
