"""Extremely randomised trees."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.preprocessing import normalize

from kit.features.matrices import TreeMatrix
from kit.features.outliers import find_outlier_bounds
from kit.io.inputs import Inputs, chunks
from kit.models.base import Model, Rows

_MAX_ROWS_PER_TREE = 100_000
# A classification tree stores every class at every node. With more classes than this, the trees
# split on a random projection of the classes, and only the classes in each leaf are stored.
_MAX_DENSE_CLASSES, _PROJECTED_OUTPUTS = 50, 16


class ExtraTrees(Model):
    """scikit-learn's extra trees for any task, with categorical columns and missing values.

    Parameters
    ----------
    n_estimators : int, optional
        By default 300, decreasing to 100 on large tables. A tree samples at most 100,000 rows.
    max_features : int, float or str, optional
        The number of candidate columns for a split. By default 2.2 * sqrt(n_features).
    min_samples_leaf : int, default=2
        The minimum number of rows in a leaf.
    n_jobs : int or None, default=-1
        The thread count for training. -1 uses every core.
    task, loss, random_state
        As in `Model`.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features,)
        The fraction of the impurity decrease of each column in `feature_names_`.
    """

    cv = None

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        max_features: float | str | None = None,
        min_samples_leaf: int = 2,
        n_jobs: int | None = -1,
        task: str | None = None,
        loss: str | None = None,
        random_state: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.min_samples_leaf = min_samples_leaf
        self.n_jobs = n_jobs
        self.task = task
        self.loss = loss
        self.random_state = random_state

    def _fit(self, rows: Rows) -> None:
        self.matrix_ = TreeMatrix().fit(rows.X)
        self.feature_names_ = self.matrix_.names_
        X, y, row_count = self.matrix_.transform(rows.X), rows.y, len(rows.y)
        self.bounds_, self.fill_values_ = np.array([-np.inf, np.inf], np.float32), np.float32(0)
        if not sparse.issparse(X):
            # Thresholds are uniform over a column's range, which one outlier would dominate.
            self.bounds_ = np.array(find_outlier_bounds(X), np.float32)
            # NaN is imputed just below the column's minimum, where a split can isolate it.
            low, high = np.clip([np.fmin.reduce(X), np.fmax.reduce(X)], *self.bounds_)
            with np.errstate(over="ignore"):
                self.fill_values_ = np.nan_to_num(low - 0.1 * high + 0.1 * low - (low == high))
        X, is_large = self._clip_and_impute(X), row_count > _MAX_ROWS_PER_TREE
        rng = np.random.default_rng(self.random_state)
        has_many_classes = self.task_ == "multiclass" and len(self.classes_) > _MAX_DENSE_CLASSES
        if has_many_classes:
            y = rng.standard_normal((len(self.classes_), _PROJECTED_OUTPUTS))[y]
        is_classifier = self.task_ == "multiclass" and not has_many_classes
        self.forest_ = (ExtraTreesClassifier if is_classifier else ExtraTreesRegressor)(
            self.n_estimators or int(np.interp(row_count, [3000, 30_000], [300, 100])),
            max_features=self.max_features or min(round(2.2 * X.shape[1] ** 0.5), X.shape[1]),
            min_samples_leaf=self.min_samples_leaf,
            bootstrap=is_large,
            max_samples=_MAX_ROWS_PER_TREE if is_large else None,
            n_jobs=self.n_jobs,
            random_state=self.random_state,
        ).fit(X, y, rows.weight)
        self.leaf_classes_ = self._count_leaf_classes(X, rows) if has_many_classes else None
        is_quantile = self._get_quantile() is not None
        self.leaf_targets_ = self._sample_leaf_targets(X, rows, rng) if is_quantile else None
        self.feature_importances_ = self.forest_.feature_importances_
        # Threads would sum the trees in a varying order, which makes rounding nondeterministic.
        self.forest_.set_params(n_jobs=1)

    def _predict(self, X: Inputs) -> np.ndarray:
        X = self._clip_and_impute(self.matrix_.transform(X))
        if self.leaf_classes_ is not None:
            total = np.zeros((X.shape[0], len(self.classes_)))
            for tree, fractions in zip(self.forest_, self.leaf_classes_, strict=True):
                entries = fractions[tree.apply(X)].tocoo()
                total[entries.row, entries.col] += entries.data / len(self.forest_)
            return total
        if self.task_ == "multiclass":
            return self.forest_.predict_proba(X)
        if self.leaf_targets_ is None:
            return self.forest_.predict(X).reshape(X.shape[0], -1)
        pairs = list(zip(self.forest_, self.leaf_targets_, strict=True))
        samples = (
            [targets[tree.apply(X[row_slice])] for tree, targets in pairs]
            for row_slice in chunks(X)
        )
        quantile = self._get_quantile() or 0.5
        return np.concatenate([np.quantile(sample, quantile, axis=0) for sample in samples])

    def _clip_and_impute(self, X: Any) -> Any:
        if sparse.issparse(X):
            return sparse.csr_matrix((np.nan_to_num(X.data), X.indices, X.indptr), X.shape)
        X = np.clip(X, *self.bounds_)
        np.copyto(X, self.fill_values_, where=np.isnan(X))
        return X

    def _count_leaf_classes(self, X: Any, rows: Rows) -> list[sparse.csr_matrix]:
        """Return each tree's class fractions by node, of shape (n_nodes, n_classes)."""
        weights = np.ones(len(rows.y)) if rows.weight is None else rows.weight
        counts = (sparse.csr_matrix((weights, (tree.apply(X), rows.y))) for tree in self.forest_)
        return [normalize(tree_counts, "l1") for tree_counts in counts]

    def _sample_leaf_targets(self, X: Any, rows: Rows, rng: Any) -> list[np.ndarray]:
        """Sample one target per leaf, so that a quantile over the trees estimates the target's."""
        leaf_targets, y = [], rows.y
        for tree in self.forest_:
            indices = rng.permutation(len(y))[:_MAX_ROWS_PER_TREE]
            if rows.weight is not None:  # A row is last in its leaf in proportion to its weight.
                keys = rows.weight[indices] / rng.exponential(size=len(indices))
                indices = indices[np.argsort(keys)]
            targets = tree.tree_.value[:, :, 0].copy()  # A leaf with no sampled row has its mean.
            targets[tree.apply(X[indices])] = y.reshape(len(y), -1)[indices]
            leaf_targets.append(targets)
        return leaf_targets
