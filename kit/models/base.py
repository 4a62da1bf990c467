"""The base class of the estimators that are both classifiers and regressors."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import check_cv
from sklearn.utils import ClassifierTags, RegressorTags, Tags, column_or_1d
from sklearn.utils.metaestimators import available_if

from kit.folds import Split, make_inner_splits
from kit.io.inputs import Inputs, take
from kit.metrics.registry import parse_quantile
from kit.models.validation import validate_features, validate_target

_MAX_INFERRED_CLASSES = 20


@dataclass
class Rows:
    """Training data. Indexing it selects the same rows of every field.

    Parameters
    ----------
    X : DataFrame, ndarray, sparse matrix or mapping, with n_rows rows
    y : ndarray of shape (n_rows,) or (n_rows, n_targets)
        Target values, label indicators, or class indices from 0.
    weight : ndarray of shape (n_rows,) or None
    groups : ndarray of shape (n_rows,) or None
    """

    X: Inputs
    y: np.ndarray
    weight: np.ndarray | None
    groups: np.ndarray | None

    def __getitem__(self, indices: np.ndarray | slice) -> "Rows":
        return Rows(*(take(field, indices) for field in (self.X, self.y, self.weight, self.groups)))

    def split_by_target(self) -> list["Rows"]:
        """Return one `Rows` for each target column, for libraries that fit a single target."""
        columns = np.ascontiguousarray(self.y.T) if self.y.ndim == 2 else [self.y]
        return [replace(self, y=column) for column in columns]


class Model(BaseEstimator):
    """Base class of the models. A subclass implements `_fit` and `_predict`.

    `cross_validate` sets each of these parameters that is None.

    Parameters
    ----------
    task : {"binary", "multiclass", "multilabel", "regression", "ranking"}, optional
        By default, more than 2 distinct floats or 20 distinct integers in `y` mean regression.
    loss : {"l2", "l1", "quantile@Q"}, optional
        The regression loss. "quantile@0.9" is the pinball loss of the 0.9 quantile.
    cv : int, splitter or list of splits, optional
        The inner folds, for early stopping or for selecting a penalty.
    random_state : int, optional

    Attributes
    ----------
    task_ : {"binary", "multiclass", "multilabel", "regression"}
    classes_ : ndarray of shape (n_classes,)
        Only for binary and multiclass tasks.
    n_features_in_ : int
        For a mapping, the total over its inputs.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if `X` is a frame whose column names are strings.
    """

    # The distributions that the model imports lazily, so that a run can record their versions.
    libraries: ClassVar[tuple[str, ...]] = ()
    _delegates_validation: ClassVar[bool] = False

    task: str | None
    loss: str | None
    cv: Any
    random_state: int | None

    def fit(self, X: Inputs, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : DataFrame, array-like, sparse matrix or mapping of those, with n_rows rows
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
        sample_weight : array-like of shape (n_rows,), optional
        groups : array-like of shape (n_rows,), optional
            No inner split separates the rows of a group.

        Returns
        -------
        self
        """
        X = validate_features(self, X, reset=True, delegate=self._delegates_validation)
        y = self._encode_target(validate_target(y, X))
        weight = None if sample_weight is None else np.asarray(sample_weight, float)
        if weight is not None and weight.shape != (len(y),):
            raise ValueError(f"sample_weight must have shape {(len(y),)}, got {weight.shape}.")
        if weight is not None and not weight.any():
            raise ValueError("sample_weight is zero for every row.")
        self._fit(Rows(X, y, weight, None if groups is None else np.asarray(groups)))
        return self

    def predict(self, X: Inputs) -> np.ndarray:
        """Predict target values, label indicators or the most probable classes.

        Parameters
        ----------
        X : DataFrame, array-like, sparse matrix or mapping of those, with n_rows rows

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
        """
        X = validate_features(self, X, reset=False, delegate=self._delegates_validation)
        outputs = self._predict(X)
        if self.task_ == "regression":
            return np.asarray(outputs[:, 0] if self.is_single_output_ else outputs, float)
        if self.task_ == "multilabel":
            return (outputs > 0.5).astype(int)
        return self.classes_[self._expand_binary(outputs).argmax(axis=1)]

    @available_if(lambda self: getattr(self, "task_", self.task) != "regression")
    def predict_proba(self, X: Inputs) -> np.ndarray:
        """Predict the probability of each class or label.

        Parameters
        ----------
        X : DataFrame, array-like, sparse matrix or mapping of those, with n_rows rows

        Returns
        -------
        ndarray of shape (n_rows, n_classes) or (n_rows, n_labels)
        """
        X = validate_features(self, X, reset=False, delegate=self._delegates_validation)
        return self._expand_binary(self._predict(X))

    def score(self, X: Inputs, y: Any, sample_weight: Any = None) -> float:
        """Return R2 for regression, and accuracy otherwise. The parameters are as in `fit`."""
        predictions = self.predict(X)
        metric = r2_score if self.task_ == "regression" else accuracy_score
        return float(metric(y, predictions, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        task = getattr(self, "task_", self.task)
        if task == "regression":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        elif task:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_label=True)
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _encode_target(self, y: np.ndarray) -> np.ndarray:
        """Set `task_` and `classes_`, and return `y` as `Rows` holds it."""
        task = self.task or _infer_task(y)
        if y.shape[1:] == (1,) and task not in ("regression", "multilabel"):
            y = column_or_1d(y, warn=True)
        self.is_single_output_ = y.ndim == 1
        if task == "regression":
            self.task_ = task
            return y.astype(float, copy=False)
        if y.ndim == 2:
            if task != "multilabel" and _infer_task(y) != "multilabel":
                raise ValueError(f"task={task!r} requires one column of classes, got {y.shape}.")
            self.task_ = "multilabel"
            return y.astype(np.float32, copy=False)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        self.task_ = "multiclass" if len(self.classes_) > 2 else "binary"
        if self.task_ == "multiclass" and y.dtype.kind == "f" and np.any(self.classes_ % 1):
            raise ValueError(f"task={task!r} requires classes, but y is continuous.")
        return class_indices

    def _get_quantile(self) -> float | None:
        """Return the conditional quantile that a regression predicts, or None for the mean."""
        return parse_quantile(self.loss) if self.task_ == "regression" else None

    def _expand_binary(self, outputs: np.ndarray) -> np.ndarray:
        if self.task_ != "binary":
            return outputs
        return np.hstack([1 - outputs, outputs])[:, : len(self.classes_)]

    def _inner(self, rows: Rows) -> list[Split]:
        """Get the inner splits, as pairs of training and validation indices."""
        if len(rows.y) == 1:
            raise ValueError(f"{type(self).__name__} cannot make inner splits of 1 sample.")
        stratify = self.task_ in ("binary", "multiclass")
        cv = check_cv(self.cv) if isinstance(self.cv, list) else self.cv
        return make_inner_splits(cv, rows.X, rows.y, rows.groups, stratify, self.random_state)

    def _fit(self, rows: Rows) -> None:
        raise NotImplementedError

    def _predict(self, X: Inputs) -> np.ndarray:
        """Return one column for each target, label or class, or only the second of two classes."""
        raise NotImplementedError


def _infer_task(y: np.ndarray) -> str:
    if y.ndim == 2 and np.isin(y, (0, 1)).all():
        return "multilabel"
    if y.ndim == 2:
        return "multiclass" if isinstance(y.flat[0], str) else "regression"
    max_classes = 2 if y.dtype.kind == "f" else _MAX_INFERRED_CLASSES
    is_continuous = y.dtype.kind in "iuf" and len(np.unique(y)) > max_classes
    return "regression" if is_continuous else "multiclass"
