"""Pseudo-labelling without leakage: each fit computes its pseudo-labels from its training rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from kit.folds import InnerFolds
from kit.io.inputs import Inputs, append_rows, copy_inputs, n_rows, take
from kit.models.base import Rows
from kit.models.wrappers import Wrapper

_MIN_SOFT_PROBABILITY = 0.02  # which limits a row to 50 copies, whatever the class count
_SOFT_LABEL_COPIES = 5


class SelfTraining(Wrapper):
    """Fit an estimator, label the unlabelled rows with it, and fit it again on both sets.

    Parameters
    ----------
    estimator : estimator or pipeline
        Wrap the whole pipeline, since the unlabelled rows must pass through all of its steps.
    X_unlabelled : frame, array, sparse matrix or mapping, optional
        Rows with the features of `X`. `cross_validate` sets it to `X_test`. Under time-ordered
        folds, where the test rows are in a fold's future, it passes the rows that the fit predicts.
    soft : bool, default=False
        Repeat a row for each class, weighted by its probability, instead of assigning the most
        probable class. Regression always uses the predicted value.
    threshold : float, default=0.0
        Use only the rows whose most probable class has at least this probability.
    weight : float, default=1.0
        The weight of a pseudo-labelled row, relative to the mean weight of a labelled row.
    task : str, optional
        As in `Model`.

    Attributes
    ----------
    estimator_ : estimator
        The second fit.
    pseudo_labelled_count_ : int
        The number of unlabelled rows that it trained on.

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> X, y = np.array([[0.0], [10.0]]), ["low", "high"]
    >>> model = SelfTraining(KNeighborsClassifier(1), np.array([[4.0]])).fit(X, y)
    >>> model.predict(np.array([[6.0]])).tolist()
    ['low']
    """

    def __init__(
        self,
        estimator: Any,
        X_unlabelled: Inputs | None = None,
        *,
        soft: bool = False,
        threshold: float = 0.0,
        weight: float = 1.0,
        task: str | None = None,
    ) -> None:
        self.estimator = estimator
        self.X_unlabelled = X_unlabelled
        self.soft = soft
        self.threshold = threshold
        self.weight = weight
        self.task = task

    def _fit(self, rows: Rows) -> None:
        if self.X_unlabelled is None:
            raise ValueError(
                "SelfTraining has no X_unlabelled. Pass X_test to cross_validate, and make "
                "SelfTraining the outermost estimator: SelfTraining(make_pipeline(...))."
            )
        if not 0 <= self.threshold <= 1 or self.weight <= 0:
            raise ValueError(
                f"threshold must be between 0 and 1 and weight must be > 0, got "
                f"threshold={self.threshold} and weight={self.weight}."
            )
        self.estimator_ = self._fitted(replace(rows, X=copy_inputs(rows.X)))
        predictions = self._predict_outputs(self.estimator_, copy_inputs(self.X_unlabelled))
        indices, labels, weights = self._make_pseudo_labels(predictions)
        self.pseudo_labelled_count_ = len(np.unique(indices))
        if not len(indices):
            return
        labelled_weights = np.ones(len(rows.y)) if rows.weight is None else rows.weight
        weights = np.append(labelled_weights, weights * self.weight * labelled_weights.mean())
        combined = Rows(
            append_rows(rows.X, take(self.X_unlabelled, indices)),
            np.concatenate([rows.y, labels]),
            None if np.all(weights == 1) else weights,
            None if rows.groups is None else _extend_groups(rows.groups, indices),
        )
        self.estimator_ = self._fitted(combined, self._extend_inner_folds(len(rows.y), indices))

    def _predict(self, X: Inputs) -> np.ndarray:
        return self._predict_outputs(self.estimator_, X)

    def _make_pseudo_labels(self, predictions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the index of the unlabelled row, the label and the weight of each new row."""
        indices = np.arange(n_rows(self.X_unlabelled))
        if self.task_ == "regression":
            labels = predictions[:, 0] if self.is_single_output_ else predictions
            return indices, labels, np.ones(len(indices))
        if self.task_ == "multilabel":
            confidence = np.maximum(predictions, 1 - predictions).min(axis=1)
            copy_count = _SOFT_LABEL_COPIES if self.soft else 1
            indices = indices[confidence >= self.threshold].repeat(copy_count)
            # The fraction of a row's copies in which a label is 1 equals its probability.
            cutoffs = (np.arange(len(indices)) % copy_count + 0.5) / copy_count
            labels = predictions[indices] > cutoffs[:, None]
            return indices, labels, np.full(len(indices), 1 / copy_count)
        if self.task_ == "binary":
            predictions = np.hstack([1 - predictions, predictions])
        max_probability = predictions.max(axis=1, keepdims=True)
        is_confident = max_probability >= self.threshold
        if not self.soft:
            indices = indices[is_confident[:, 0]]
            return indices, predictions[indices].argmax(axis=1), np.ones(len(indices))
        is_likely = predictions >= np.minimum(max_probability, _MIN_SOFT_PROBABILITY)
        indices, labels = np.nonzero(is_confident & is_likely)
        weights = predictions[indices, labels]
        return indices, labels, weights / np.bincount(indices, weights)[indices]

    def _extend_inner_folds(self, labelled_count: int, indices: np.ndarray) -> Any:
        """Return a copy of `estimator` whose bound inner folds cover the new rows too."""
        estimator = clone(self.estimator)
        for name, cv in estimator.get_params().items():
            if not isinstance(cv, InnerFolds):
                continue
            groups = np.arange(labelled_count) if cv.groups is None else cv.groups
            times = cv.times
            if times is not None:  # As the earliest rows, they are never validated on.
                times = np.append(times, np.full(len(indices), np.nanmin(times)))
            cv = replace(cv, groups=_extend_groups(groups, indices), times=times)
            estimator.set_params(**{name: cv})
        return estimator


def _extend_groups(groups: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return group codes in which the copies of each unlabelled row are a new group."""
    codes = pd.factorize(groups, use_na_sentinel=False)[0]
    return np.append(codes, codes.max() + 1 + indices)
