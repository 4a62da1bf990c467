"""The write-up's BlockNearestNeighbor ranker and its feature selection."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.tree import DecisionTreeClassifier

from kit.features.blocks import BlockScaler, standardize
from kit.folds import Folds
from kit.io.inputs import members
from kit.metrics import block_scores
from kit.models.ranking import Ranker, platt, solve_ranking


class TreeSelector(SelectorMixin, BaseEstimator):
    """Fit a decision tree on each block, and select the features that enough of the trees use.

    Parameters
    ----------
    min_trees : int
        Minimum number of trees that must use a feature. If none qualifies, all are selected.

    Attributes
    ----------
    tree_counts_ : ndarray of shape (n_features,)
        The number of trees that use each feature.
    """

    def __init__(self, min_trees: int = 2) -> None:
        self.min_trees = min_trees

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Count the trees that use each feature.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        groups : array-like of shape (n_rows,)
            The block of each row.

        Returns
        -------
        self
        """
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.asarray(X.columns, object)
        X, y = np.asarray(X, np.float32), np.asarray(y)
        self.n_features_in_ = X.shape[1]
        self.tree_counts_ = np.zeros(X.shape[1], int)
        for seed, rows in enumerate(members(groups)):
            # Features often tie for the best split, and one seed would always favour the same one.
            tree = DecisionTreeClassifier(criterion="entropy", random_state=seed)
            self.tree_counts_ += tree.fit(X[rows], y[rows]).feature_importances_ > 0
        return self

    def _get_support_mask(self) -> np.ndarray:
        mask = self.tree_counts_ >= self.min_trees
        return mask if mask.any() else np.ones_like(mask)


class BlockNearestNeighbor(Ranker):
    """Rank each block with a ranking SVM trained on the k most similar training blocks.

    A block's descriptor is the mean, standard deviation, minimum and maximum of each feature that
    `TreeSelector` selects. The SVM uses all features, standardised within the block.

    Parameters
    ----------
    k : sequence of int
        Candidate numbers of training blocks.
    cost : sequence of float
        Candidate weights of a positive row's error relative to a negative row's.
    selection : {"nearest", "random", "all"}
        How the training blocks are selected. The last two are controls.
    C : float
        As in `RankingSVM`.
    n_splits : int
        Number of inner folds, which select `k` and `cost` by RKL.
    random_state : int, optional
        Seed of the inner folds and of the random selection.

    Attributes
    ----------
    k_ : int
        The selected number of training blocks.
    cost_ : float
        The selected weight.
    """

    def __init__(
        self,
        k: Sequence[int] = (8, 15, 30),
        cost: Sequence[float] = (3, 20),
        selection: str = "nearest",
        C: float = 0.003,
        n_splits: int = 3,
        random_state: int | None = None,
    ) -> None:
        self.k = k
        self.cost = cost
        self.selection = selection
        self.C = C
        self.n_splits = n_splits
        self.random_state = random_state

    def _fit(self, X: np.ndarray, y: np.ndarray, groups: Any) -> np.ndarray:
        if self.selection not in ("nearest", "random", "all"):
            raise ValueError(
                f"selection must be 'nearest', 'random' or 'all', got {self.selection!r}."
            )
        block_rows, X_scaled = members(groups), BlockScaler().transform(X, groups)
        self.blocks_ = [(X_scaled[rows], y[rows]) for rows in block_rows]
        self.support_ = np.ones(X.shape[1], bool)
        if self.selection == "nearest":
            self.support_ = TreeSelector().fit(X, y, groups).get_support()
        descriptors = np.array([self._describe_block(X[rows]) for rows in block_rows])
        self.scale_ = np.where(descriptors.std(axis=0) > 0, descriptors.std(axis=0), 1)
        self.descriptors_ = descriptors / self.scale_

        oof = self._predict_inner_folds(block_rows, len(y))
        self.k_, self.cost_ = min(oof, key=lambda key: block_scores(groups, y, oof[key])["rkl"])
        self.global_solution_ = solve_ranking(self.blocks_, self.C, self.cost_)
        return platt(oof[self.k_, self.cost_], y)

    def _scores(self, X: np.ndarray, groups: Any) -> np.ndarray:
        scores, train_blocks = np.empty(len(X)), np.arange(len(self.blocks_))
        for rows in members(groups):
            descriptor = self._describe_block(X[rows]) / self.scale_
            coef = self._fit_local_svm(
                descriptor, train_blocks, self.k_, self.cost_, self.global_solution_
            )
            scores[rows] = standardize(standardize(X[rows]) @ coef)
        return scores

    def _predict_inner_folds(self, block_rows: Any, n_rows: int) -> dict[Any, np.ndarray]:
        """Return the out-of-fold scores of each candidate `(k, cost)`."""
        k_values = [len(block_rows)] if self.selection == "all" else np.atleast_1d(self.k).tolist()
        costs = np.atleast_1d(self.cost).tolist()
        oof = {key: np.empty(n_rows) for key in product(k_values, costs)}
        splitter = Folds(self.n_splits, random_state=self.random_state or 0)
        for train_blocks, validation_blocks in splitter.split(self.descriptors_):
            for cost in costs:
                solution = solve_ranking([self.blocks_[i] for i in train_blocks], self.C, cost)
                for k, block in product(k_values, validation_blocks):
                    descriptor = self.descriptors_[block]
                    coef = self._fit_local_svm(descriptor, train_blocks, k, cost, solution)
                    oof[k, cost][block_rows[block]] = standardize(self.blocks_[block][0] @ coef)
        return oof

    def _describe_block(self, X: np.ndarray) -> np.ndarray:
        # Sorting makes the floating-point sums independent of the row order.
        values = np.sort(X[:, self.support_], axis=0).astype(float)
        return np.concatenate([values.mean(axis=0), values.std(axis=0), values[0], values[-1]])

    def _fit_local_svm(
        self, descriptor: np.ndarray, train_blocks: np.ndarray, k: int, cost: float, solution: Any
    ) -> np.ndarray:
        """Fit on `k` of `train_blocks`, warm-started from the `solution` for all of them."""
        coef, offsets = solution
        if k >= len(train_blocks):
            return coef
        if self.selection == "random":
            seed = [self.random_state or 0, int(np.abs(descriptor).sum() * 1000)]
            distances = np.random.default_rng(seed).random(len(train_blocks))
        else:
            distances = np.sum((self.descriptors_[train_blocks] - descriptor) ** 2, axis=1)
        selected = np.argsort(distances, kind="stable")[:k]
        blocks = [self.blocks_[i] for i in train_blocks[selected]]
        return solve_ranking(blocks, self.C, cost, (coef, offsets[selected]))[0]
