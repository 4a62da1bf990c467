"""Support vector machines that rank the rows of a block, and an ensemble of rankers."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.svm import SVC
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import type_of_target
from threadpoolctl import ThreadpoolController

from kit.features.blocks import BlockScaler
from kit.io.inputs import chunks, members
from kit.models.validation import validate_features, validate_target

_THREAD_POOLS = ThreadpoolController()


class Ranker(ClassifierMixin, BaseEstimator):
    """Base class of the binary classifiers that score each row relative to its block.

    `X` must be dense, numeric and scaled; NaN and infinite values are replaced by 0. A subclass
    implements `_fit` and `_scores`.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    calibration_ : ndarray of shape (2,)
        The positive slope and the intercept that map scores to log-odds.
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the ranker.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
            Two classes. The greater one is the positive class, which should rank first.
        groups : array-like of shape (n_rows,), optional
            Each row's block. Only `KernelSVM` does not require it.

        Returns
        -------
        self
        """
        X = _to_finite_array(validate_features(self, X, reset=True))
        y = column_or_1d(validate_target(y, X), warn=True)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(self.classes_)} class(es), "
                f"and its type is {type_of_target(y)}."
            )
        groups = None if groups is None else np.asarray(groups)
        self.calibration_ = self._fit(X, class_indices, groups)
        return self

    def decision_function(self, X: Any, groups: Any = None) -> np.ndarray:
        """Compute the ranking scores. They are not calibrated, so 0 is not a class threshold.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        groups : array-like of shape (n_rows,), optional
            Each row's block.

        Returns
        -------
        ndarray of shape (n_rows,)
            A higher score means a higher probability of the positive class.
        """
        X = _to_finite_array(validate_features(self, X, reset=False))
        return self._scores(X, None if groups is None else np.asarray(groups))

    def predict_proba(self, X: Any, groups: Any = None) -> np.ndarray:
        """Return probabilities of shape (n_rows, 2), monotonic in `decision_function`."""
        scores = self.decision_function(X, groups).astype(float)
        probabilities = expit(np.polyval(self.calibration_, scores))
        return np.column_stack([1 - probabilities, probabilities])

    def predict(self, X: Any, groups: Any = None) -> np.ndarray:
        """Return the more probable class of each row, of shape (n_rows,)."""
        class_indices = self.predict_proba(X, groups).argmax(axis=1)
        return self.classes_[class_indices]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.classifier_tags.multi_class = True, False
        return tags

    def _fit(self, X: np.ndarray, y: np.ndarray, groups: Any) -> np.ndarray:
        """Fit, and return the slope and intercept from `platt`."""
        raise NotImplementedError

    def _scores(self, X: np.ndarray, groups: Any) -> np.ndarray:
        """Compute the scores, of shape (n_rows,)."""
        raise NotImplementedError


def platt(scores: np.ndarray, y: np.ndarray, weight: Any = 1.0) -> np.ndarray:
    """Fit Platt scaling, the increasing linear map from scores to log-odds.

    Parameters
    ----------
    scores : ndarray of shape (n_rows,)
    y : ndarray of shape (n_rows,)
        Labels, 0 or 1.
    weight : float or ndarray of shape (n_rows,), default=1.0
        Sample weights.

    Returns
    -------
    ndarray of shape (2,)
        The slope, which is always positive, and the intercept.
    """
    scale = scores.std() or 1.0
    X, coef = np.column_stack([scores / scale, np.ones(len(y))]), np.zeros(2)
    for _ in range(50):  # Newton's method. The L2 penalty bounds the slope for separable scores.
        predictions = expit(X @ coef)
        hessian = (X.T * (weight * predictions * (1 - predictions))) @ X + np.diag([1.0, 1e-6])
        step = np.linalg.solve(hessian, X.T @ (weight * (y - predictions)) - [coef[0], 0])
        coef += step / max(1, np.abs(step).max() / 2)
        if np.abs(step).max() < 1e-4:
            break
    return np.array([max(coef[0], 1e-3) / scale, coef[1]])


class RankingSVM(Ranker):
    """A linear SVM with an intercept for each block, so only the order within a block matters.

    Parameters
    ----------
    C : float, default=0.01
        The weight of a negative row's squared hinge loss.
    cost : float, default=5.0
        The weight of a positive row's loss, relative to a negative row's.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> X, y, blocks = [[0], [1], [10], [11]], [0, 1, 0, 1], ["a", "a", "b", "b"]
    >>> bool(RankingSVM().fit(X, y, blocks).coef_[0] > 0)
    True
    """

    def __init__(self, C: float = 0.01, cost: float = 5.0) -> None:
        self.C = C
        self.cost = cost

    def _fit(self, X: np.ndarray, y: np.ndarray, groups: Any) -> np.ndarray:
        blocks = [(X[indices], y[indices]) for indices in members(groups)]
        self.coef_, _ = solve_ranking(blocks, self.C, self.cost)
        return platt(self._scores(X, groups), y)

    def _scores(self, X: np.ndarray, groups: Any) -> np.ndarray:
        return _standardize_by_block(X @ self.coef_, groups)


@_THREAD_POOLS.wrap(limits=1)  # The matrices are too small to benefit from threads.
def solve_ranking(
    blocks: Sequence[tuple[np.ndarray, np.ndarray]], C: float, cost: float, start: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise the objective of `RankingSVM` by Newton's method.

    Parameters
    ----------
    blocks : sequence of (X, y)
        Each block's features, of shape (n_block_rows, n_features), and labels, 0 or 1.
    C, cost : float
        As in `RankingSVM`.
    start : (coef, intercepts), optional
        A warm start.

    Returns
    -------
    coef : ndarray of shape (n_features,)
    intercepts : ndarray of shape (n_blocks,)
    """
    X, y = (np.concatenate(arrays) for arrays in zip(*blocks, strict=True))
    block_ids = np.repeat(np.arange(len(blocks)), [len(labels) for _, labels in blocks])
    signs, costs = np.where(y, 1, -1).astype(np.float32), np.where(y, C * cost, C)
    coef, intercepts = start or (np.zeros(X.shape[1]), np.zeros(len(blocks)))

    def compute_loss(coef: np.ndarray, intercepts: np.ndarray) -> tuple[float, np.ndarray]:
        slack = np.maximum(1 - signs * (X @ coef.astype(X.dtype) + intercepts[block_ids]), 0)
        return coef @ coef / 2 + costs @ slack**2, slack

    loss, slack = compute_loss(coef, intercepts)
    for _ in range(50):
        # A step is a ridge regression on the rows that violate the margin. Centring each block
        # eliminates its intercept.
        active = np.flatnonzero(slack)
        ids, weight, X_active = block_ids[active], costs[active], X[active]
        totals = np.bincount(ids, weight, len(blocks))
        averaging = sparse.csr_array(
            (weight / totals[ids], (ids, np.arange(len(ids)))), (len(blocks), len(ids))
        )
        X_means, sign_means = averaging @ X_active, averaging @ signs[active]
        design = (X_active - X_means.astype(X.dtype)[ids]) * np.sqrt(weight, dtype=X.dtype)[:, None]
        response = (np.sqrt(weight) * (signs[active] - sign_means[ids])).astype(X.dtype)
        solution = np.linalg.solve(design.T @ design + np.eye(len(coef)) / 2, response @ design)
        coef_step = solution - coef
        intercept_step = np.where(totals > 0, sign_means - X_means @ solution - intercepts, 0)
        for step_size in 0.5 ** np.arange(8):
            candidate = coef + step_size * coef_step, intercepts + step_size * intercept_step
            new_loss, slack = compute_loss(*candidate)
            if new_loss < loss:
                break
        (coef, intercepts), improvement, loss = candidate, loss - new_loss, new_loss
        if improvement < 1e-3 * loss:
            break
    return coef, intercepts


class KernelSVM(Ranker):
    """An RBF SVM for rare positives, which ranks rows by its decision value.

    Few negative rows are support vectors. So it trains on the positives, the negatives that a
    linear discriminant scores highest, and a random sample of the other negatives.

    Parameters
    ----------
    C : float, default=2.0
        The inverse regularisation strength.
    gamma : float, default=0.1
        The kernel coefficient, as a multiple of 1 / (total variance of the features).
    hard : float, default=2.0
        The hard negative ratio: highest-scoring negatives per positive row.
    easy : float, default=2.0
        The random negative ratio. Both ratios apply to a count of at least 200 positives.
    random_state : int, optional
    """

    def __init__(
        self,
        C: float = 2.0,
        gamma: float = 0.1,
        hard: float = 2.0,
        easy: float = 2.0,
        random_state: int | None = None,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.hard = hard
        self.easy = easy
        self.random_state = random_state

    def _fit(self, X: np.ndarray, y: np.ndarray, groups: Any) -> np.ndarray:
        rng = np.random.default_rng(self.random_state or 0)
        positives, negatives = np.flatnonzero(y), rng.permutation(np.flatnonzero(y == 0))
        sample = X[negatives[:20_000]].astype(float)
        covariance = np.atleast_2d(np.cov(sample.T, ddof=0))
        variance = np.trace(covariance) or 1.0
        self.gamma_ = self.gamma / variance
        covariance += np.eye(len(covariance)) * 0.01 * variance / len(covariance)
        direction = np.linalg.solve(covariance, X[positives].mean(axis=0) - sample.mean(axis=0))
        linear_scores = X @ direction.astype(X.dtype)
        positive_count = max(len(positives), 200)
        easy_count = round(self.easy * positive_count)
        hard = np.argsort(-linear_scores[negatives])[: round(self.hard * positive_count)]
        easy = np.delete(negatives, hard)
        indices = np.concatenate([positives, negatives[hard], easy[:easy_count]])
        svm = SVC(C=self.C, gamma=self.gamma_).fit(X[indices], y[indices])
        self.support_vectors_ = svm.support_vectors_.astype(np.float32)
        self.dual_coef_, self.intercept_ = svm.dual_coef_[0].astype(np.float32), svm.intercept_[0]
        weight = np.ones(len(indices))
        weight[len(positives) + len(hard) :] = max(len(easy) / max(easy_count, 1), 1)
        return platt(self._scores(X[indices], None), y[indices], weight)

    def _scores(self, X: np.ndarray, groups: Any) -> np.ndarray:
        vectors = self.support_vectors_
        # With the squared norms as two more columns, one product gives the kernel's exponent.
        right = np.column_stack([2 * vectors, -np.sum(vectors**2, 1), -np.ones_like(vectors[:, 0])])
        right, scores = np.float32(self.gamma_) * right.T, np.empty(len(X))
        for row_slice in chunks(X, 512):
            batch = X[row_slice]
            left = np.column_stack([batch, np.ones_like(batch[:, 0]), np.sum(batch**2, 1)])
            scores[row_slice] = np.exp(left @ right) @ self.dual_coef_
        return scores + self.intercept_


class BlockAverage(Ranker):
    """The mean of several rankers' scores, each standardised within the block.

    Parameters
    ----------
    rankers : sequence of Ranker
    columns : sequence, optional
        For each ranker, a slice or the indices of its input columns. By default, all columns.
    """

    def __init__(self, rankers: Sequence[Ranker], columns: Sequence[Any] | None = None) -> None:
        self.rankers = rankers
        self.columns = columns

    def _fit(self, X: np.ndarray, y: np.ndarray, groups: Any) -> np.ndarray:
        pairs = zip(self.rankers, self.columns or [slice(None)] * len(self.rankers), strict=True)
        self.rankers_ = [
            (clone(ranker).fit(X[:, columns], y, groups), columns) for ranker, columns in pairs
        ]
        blocks = members(groups)
        sample = np.concatenate(blocks[:: max(1, len(blocks) // 30)])  # enough for two parameters
        return platt(self._scores(X[sample], groups[sample]), y[sample])

    def _scores(self, X: np.ndarray, groups: Any) -> np.ndarray:
        scores = [
            _standardize_by_block(ranker.decision_function(X[:, columns], groups), groups)
            for ranker, columns in self.rankers_
        ]
        return np.mean(scores, axis=0)


def _standardize_by_block(scores: np.ndarray, groups: Any) -> np.ndarray:
    return BlockScaler().transform(scores[:, None], groups)[:, 0]


def _to_finite_array(X: Any) -> np.ndarray:
    if sparse.issparse(X):
        raise TypeError("A ranker requires dense X, got a sparse matrix. Use X.toarray().")
    X = np.asarray(X, np.float32)
    return X if np.isfinite(X.sum()) else np.nan_to_num(X, posinf=0, neginf=0)
