"""Meta-estimators that select the rows on which an estimator is fitted."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from kit.io.inputs import Inputs, as_input_mapping, row_hashes, take
from kit.models.base import Model, Rows


class Wrapper(Model):
    """Base class of the meta-estimators, which fit clones of another estimator.

    Parameters
    ----------
    estimator : estimator or pipeline
    """

    _delegates_validation = True
    estimator: Any

    def _fitted(self, rows: Rows, estimator: Any = None) -> Any:
        """Fit a clone of `estimator`, by default `self.estimator`, and return it."""
        model = clone(self.estimator if estimator is None else estimator)
        name, final_step = model.steps[-1] if isinstance(model, Pipeline) else ("", model)
        groups = rows.groups if has_fit_parameter(final_step, "groups") else None
        prefix = f"{name}__" if name else ""
        metadata = {"sample_weight": rows.weight, "groups": groups}
        params = {prefix + key: value for key, value in metadata.items() if value is not None}
        return model.fit(rows.X, rows.y, **params)

    def _predict_outputs(self, model: Any, X: Inputs) -> np.ndarray:
        """Return the predictions of `model` in the shape that `_predict` requires."""
        if self.task_ == "regression":
            predictions = model.predict(X)
            return predictions.reshape(len(predictions), -1)
        if self.task_ == "multilabel":
            return model.predict_proba(X)
        probabilities = self._probabilities(model, X)
        return probabilities[:, 1:] if self.task_ == "binary" else probabilities

    def _probabilities(self, model: Any, X: Inputs) -> np.ndarray:
        """Predict all classes, with probability 0 for those that `model` was not trained on."""
        predictions = model.predict_proba(X)
        probabilities = np.zeros((len(predictions), max(len(self.classes_), 2)))
        probabilities[:, model.classes_] = predictions
        return probabilities


class Deduplicated(Wrapper):
    """Fit an estimator on the distinct rows, each weighted by its number of occurrences.

    Parameters
    ----------
    estimator : estimator or pipeline
    weigh : bool, default=True
        Weight by count. If False, duplicates are dropped without reweighting.
    task : str, optional
        As in `Model`.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> X, y = np.array([[0], [0], [1]]), [3.0, 3.0, 0.0]
    >>> Deduplicated(DummyRegressor(), task="regression").fit(X, y).predict(X[:1])
    array([2.])
    >>> Deduplicated(DummyRegressor(), weigh=False, task="regression").fit(X, y).predict(X[:1])
    array([1.5])
    """

    def __init__(self, estimator: Any, weigh: bool = True, *, task: str | None = None) -> None:
        self.estimator = estimator
        self.weigh = weigh
        self.task = task

    def _fit(self, rows: Rows) -> None:
        codes = pd.factorize(row_hashes({**as_input_mapping(rows.X), "": pd.DataFrame(rows.y)}))[0]
        distinct = rows[np.unique(codes, return_index=True)[1]]
        if self.weigh:
            distinct = replace(distinct, weight=np.bincount(codes, rows.weight).astype(float))
        self.estimator_ = self._fitted(distinct)

    def _predict(self, X: Inputs) -> np.ndarray:
        return self._predict_outputs(self.estimator_, X)


class PerValue(Wrapper):
    """Grouped estimator: fit a clone of an estimator for each value of one column.

    Parameters
    ----------
    estimator : estimator or pipeline
    column : str
        The column to group by. `X` must be a frame.
    task : str, optional
        As in `Model`.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> X = pd.DataFrame({"shop": list("aab")})
    >>> PerValue(DummyRegressor(), "shop").fit(X, [1.0, 2.0, 7.0]).predict(X).tolist()
    [1.5, 1.5, 7.0]
    """

    def __init__(self, estimator: Any, column: str, *, task: str | None = None) -> None:
        self.estimator = estimator
        self.column = column
        self.task = task

    def _fit(self, rows: Rows) -> None:
        groups = self._group_rows(rows.X)
        self.estimators_ = {value: self._fitted(rows[indices]) for value, indices in groups.items()}

    def _predict(self, X: Inputs) -> np.ndarray:
        groups, outputs = self._group_rows(X), []
        for value, indices in groups.items():
            if value not in self.estimators_:
                raise ValueError(
                    f"No training row has {self.column} = {value}, so it has no model."
                )
            outputs.append(self._predict_outputs(self.estimators_[value], take(X, indices)))
        return np.vstack(outputs)[np.argsort(np.concatenate(list(groups.values())))]

    def _group_rows(self, X: Inputs) -> dict[Any, np.ndarray]:
        """Map each value of `column`, with None for missing values, to its row indices."""
        if not isinstance(X, pd.DataFrame) or self.column not in X.columns:
            raise ValueError(f"PerValue requires X to be a DataFrame with column {self.column!r}.")
        codes, values = pd.factorize(X[self.column], use_na_sentinel=False)
        keys = [None if pd.isna(value) else value for value in values]
        return {key: np.flatnonzero(codes == code) for code, key in enumerate(keys)}
