"""Ridge and logistic regression with a cross-validated L2 penalty."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits

from kit.features.matrices import ScaledMatrix
from kit.folds import Split
from kit.io.inputs import Inputs, as_input_mapping, chunks, join_columns, take
from kit.metrics.scores import log_loss
from kit.models.base import Model, Rows

_PENALTIES = np.geomspace(1000, 0.01, 11)
_SEARCH_ROWS = 50_000
_MAX_MATRIX_SIZE = 2**27  # float32 values


class Linear(Model):
    """A linear model on `ScaledMatrix` columns, with an L2 penalty selected on inner folds.

    If those columns exceed 512 MiB, it averages the coefficients fitted on equal shards of the
    rows, which approximates the fit on all rows.

    Parameters
    ----------
    bins : int, default=6
        The number of piecewise-linear bins for each numeric column of a frame.
    landmarks : int, default=0
        Add each row's RBF similarity to this many training rows (a Nystroem approximation), to
        model smooth interactions. Ignored for sparse inputs.
    penalty : float, optional
        The L2 penalty. By default it is searched.
    task, loss, cv, random_state
        As in `Model`.

    Attributes
    ----------
    penalty_ : float
    weights_ : ndarray of shape (n_columns + 1, n_outputs)
        The coefficients, with the intercepts in the last row.
    """

    def __init__(
        self,
        *,
        bins: int = 6,
        landmarks: int = 0,
        penalty: float | None = None,
        task: str | None = None,
        loss: str | None = None,
        cv: Any = None,
        random_state: int | None = None,
    ) -> None:
        self.bins = bins
        self.landmarks = landmarks
        self.penalty = penalty
        self.task = task
        self.loss = loss
        self.cv = cv
        self.random_state = random_state

    def _fit(self, rows: Rows) -> None:
        # On small matrices, NumPy's and SciPy's thread pools contend for the cores.
        with threadpool_limits(1 if len(rows.y) < _SEARCH_ROWS else None):
            self.matrix_ = ScaledMatrix(self.bins, max_levels=100, join=False).fit(rows.X)
            self.kernel_: Any = None
            blocks = as_input_mapping(self.matrix_.transform(take(rows.X, slice(1)))).values()
            widths = [block.shape[1] for block in blocks if not sparse.issparse(block)]
            self.dense_width_ = self.landmarks + sum(widths)
            shard_count = max(math.ceil(len(rows.y) * self.dense_width_ / _MAX_MATRIX_SIZE), 1)
            shard_weights = [
                self._fit_shard(shard, shard_count, is_first=index == 0)
                for index, shard in enumerate(_iter_shards(rows, shard_count))
            ]
            self.weights_ = np.mean(shard_weights, axis=0)

    def _fit_shard(self, rows: Rows, shard_count: int, is_first: bool) -> np.ndarray:
        """Return a shard's weights. The first shard also selects the landmarks and the penalty."""
        X = self._transform(rows.X)
        if is_first and self.landmarks and not sparse.issparse(X):
            gamma = 0.5 / (X[:_SEARCH_ROWS].var(axis=0).sum() or 1)
            size = min(self.landmarks, len(X))
            self.kernel_ = Nystroem(gamma=gamma, n_components=size, random_state=self.random_state)
            self.kernel_.fit(X)
            X = self._transform(rows.X)
        transformed = replace(rows, X=X)
        if is_first:
            self.penalty_ = self.penalty or self._search_penalty(transformed, self._inner(rows))
        penalty = self.penalty_ / shard_count
        weights = next(self._iter_path(transformed, [penalty]))
        if (quantile := self._get_quantile()) is None:
            return weights
        pairs = zip(transformed.split_by_target(), weights.T, strict=True)
        return np.hstack(
            [
                self._fit_quantile(target, start[:, None], penalty, quantile)
                for target, start in pairs
            ]
        )

    def _predict(self, X: Inputs) -> np.ndarray:
        slices = chunks(X, _MAX_MATRIX_SIZE // max(self.dense_width_, 1))
        batches = (self._transform(take(X, row_slice)) for row_slice in slices)
        return np.vstack([self._apply_weights(self.weights_, batch) for batch in batches])

    def _transform(self, X: Inputs) -> Any:
        blocks = list(as_input_mapping(self.matrix_.transform(X)).values())
        if any(sparse.issparse(block) and block.shape[1] for block in blocks):
            # All columns have one penalty, and TF-IDF rows have a smaller norm than scaled rows.
            blocks = [block if sparse.issparse(block) else block * 0.2 for block in blocks]
        X = join_columns(blocks)
        if self.kernel_ is None:
            return X
        return np.hstack([X * 0.2, self.kernel_.transform(X) * 4], dtype=np.float32)

    def _search_penalty(self, rows: Rows, splits: list[Split]) -> float:
        """Decrease the penalty until the validation loss stops improving."""
        splits = splits[-3 if len(rows.y) < 3000 else -1 :]
        step = max(1, len(rows.y) // _SEARCH_ROWS)
        paths = [self._iter_path(rows[indices[::step]], _PENALTIES) for indices, _ in splits]
        validation_sets = [rows[indices[::step]] for _, indices in splits]
        losses: list[float] = []
        for fold_weights in zip(*paths, strict=True):
            losses.append(sum(map(self._compute_loss, fold_weights, validation_sets)))
            has_converged = len(losses) > 3 and losses[-2] * 0.9995 < losses[-1] < losses[0] * 0.98
            if has_converged or len(losses) > np.argmin(losses) + 2:
                break
        return float(_PENALTIES[np.argmin(losses)])

    def _iter_path(self, rows: Rows, penalties: Any) -> Iterator[np.ndarray]:
        """Yield the weights, of shape (n_columns + 1, n_outputs), for each penalty."""
        if self.task_ == "regression":
            yield from (_fit_ridge(rows, penalty) for penalty in penalties)
            return
        pairs = [
            (LogisticRegression(max_iter=200, tol=1e-4, warm_start=True), target)
            for target in rows.split_by_target()
        ]
        for penalty in penalties:
            yield np.hstack([self._fit_logistic(model, target, penalty) for model, target in pairs])

    def _fit_quantile(
        self, rows: Rows, weights: np.ndarray, penalty: float, quantile: float
    ) -> np.ndarray:
        """Minimise the pinball loss by iteratively reweighted least squares from `weights`."""
        for _ in range(5 if quantile == 0.5 else 15):  # The start, a mean, is far from a tail.
            residuals = rows.y - self._apply_weights(weights, rows.X)[:, 0]
            errors, slopes = np.abs(residuals), np.where(residuals > 0, quantile, 1 - quantile)
            factors = slopes / np.maximum(errors, 0.2 * np.median(errors) + 1e-12)
            sample_weight = factors / factors.mean() * (1 if rows.weight is None else rows.weight)
            weights = _fit_ridge(replace(rows, weight=sample_weight), penalty)
        return weights

    def _fit_logistic(self, model: LogisticRegression, rows: Rows, penalty: float) -> np.ndarray:
        classes = np.unique(rows.y).astype(int)
        is_multiclass = self.task_ == "multiclass"
        weights = np.zeros((rows.X.shape[1] + 1, len(self.classes_) if is_multiclass else 2))
        weights[-1] = -15  # the log-odds of a class that is absent from these rows
        weights[-1, classes] = 0
        if len(classes) > 1:
            # scikit-learn 1.10 replaces C by alpha, which Kaggle's version lacks.
            strength = {"alpha": penalty} if hasattr(model, "alpha") else {"C": 1 / penalty}
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.set_params(**strength).fit(rows.X, rows.y, rows.weight)
            weights[:, classes[-len(model.coef_) :]] = np.vstack([model.coef_.T, model.intercept_])
        return weights if is_multiclass else weights[:, 1:] - weights[:, :1]

    def _apply_weights(self, weights: np.ndarray, X: Any) -> np.ndarray:
        outputs = X @ weights[:-1].astype(X.dtype) + weights[-1]
        if self.task_ == "regression":
            return outputs
        return softmax(outputs, axis=1) if self.task_ == "multiclass" else expit(outputs)

    def _compute_loss(self, weights: np.ndarray, rows: Rows) -> float:
        predictions = self._apply_weights(weights, rows.X)
        if self.task_ == "multiclass":
            return log_loss(rows.y, predictions)
        y = rows.y.reshape(predictions.shape)
        if self.task_ != "regression":
            return log_loss(y, predictions)
        return float(np.mean(np.abs(y - predictions) ** (1 if self._get_quantile() else 2)))


def _fit_ridge(rows: Rows, penalty: float) -> np.ndarray:
    model = Ridge(penalty, tol=1e-3).fit(rows.X.astype(float), rows.y, rows.weight)
    return np.vstack([np.atleast_2d(model.coef_).T, model.intercept_])


def _iter_shards(rows: Rows, shard_count: int) -> Iterator[Rows]:
    """Split the rows into equal shards, stratified by the first target column."""
    if shard_count == 1:
        return iter([rows])
    order = np.argsort(rows.y.reshape(len(rows.y), -1)[:, 0], kind="stable")
    return (rows[np.sort(order[start::shard_count])] for start in range(shard_count))
