"""Fit any estimator on one training set, and return predictions in the task's shape."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

from kit.folds import InnerFolds
from kit.io.inputs import Inputs, chunks, copy_inputs, find_row_permutation, n_rows, take
from kit.io.labels import normalize_label
from kit.problem.task import Task
from kit.training.training_set import TrainingSet

# The rows' "groups" and "times", each an array or None.
type RowMetadata = dict[str, Any]

_THREAD_PARAMS = ("n_jobs", "nthread", "num_threads", "thread_count")


@dataclass
class FitContext:
    """The values that the competition sets in an estimator.

    Parameters
    ----------
    task : Task
    seed : int
    reseed : bool
        Whether `seed` overrides a `random_state` that the user has set.
    gpu : bool
    thread_count : int, optional
    """

    task: Task
    seed: int
    reseed: bool = False
    gpu: bool = False
    thread_count: int | None = None


@dataclass
class FittedModel:
    """A fitted estimator with the metadata needed to predict.

    Parameters
    ----------
    estimator : fitted estimator, or None if the training set had one class
    output_type : subclass of Task
        The task type that the estimator was fitted for.
    shape : tuple of int
        The shape of its prediction for one row.
    present_classes : ndarray, optional
        Maps the estimator's class indices to `Task.classes`.
    predicts_expected_class : bool
        Whether probabilities of ordered classes are reduced to the expected class index.
    is_refit : bool
        Whether it was fitted on all the training rows.
    reference_predictions : ndarray, optional
        Predictions for about 200 training rows, by which inference detects changed features.
    """

    estimator: Any
    output_type: type[Task]
    shape: tuple[int, ...]
    present_classes: np.ndarray | None
    predicts_expected_class: bool = False
    is_refit: bool = False
    reference_predictions: Any = None

    def predict(self, X: Inputs, metadata: RowMetadata) -> Any:
        """Predict `X` on the models' scale. Steps receive the `metadata` that they accept."""
        if isinstance(X, np.memmap) and metadata["groups"] is None:  # It may exceed the memory.
            batches = (self._predict(np.array(X[rows]), take(metadata, rows)) for rows in chunks(X))
            return np.concatenate(list(batches))
        return self._predict(copy_inputs(X), copy_inputs(metadata))

    def get_importance(self) -> dict[str, float]:
        """Return the final step's feature importances, if it has any."""
        final = list_steps(self.estimator)[-1][1]
        values = getattr(final, "feature_importances_", [])
        names = getattr(final, "feature_names_", getattr(final, "feature_names_in_", []))
        names = names if len(names) == len(values) else [f"X{i}" for i in range(len(values))]
        return {str(name): float(value) for name, value in zip(names, values, strict=True)}

    def _predict(self, X: Inputs, metadata: RowMetadata) -> Any:
        row_count, classes = n_rows(X), self.present_classes
        if self.estimator is None:
            values = np.ones((row_count, 1))
        else:
            *transformers, final = (step for _, step in list_steps(self.estimator))
            for step in transformers:
                X = _transform_rows(step, X, metadata) if hasattr(step, "transform") else X
            call = partial(_call_with_metadata, X=X, metadata=metadata)
            values = self.output_type.predict_outputs(
                final, call, 0 if classes is None else len(classes)
            )
            if sparse.issparse(values):
                return values
            values = values.reshape(row_count, -1)
        if classes is not None:
            if values.shape[1] == 1 and len(classes) == 2:
                values = np.hstack([1 - values, values]) if self.shape else values[:, [0, 0]]
            all_classes = np.zeros((row_count, self.shape[0] if self.shape else 2))
            all_classes[:, classes] = values
            values = all_classes if self.shape else all_classes[:, 1]
        shape = row_count, *self.shape
        if values.size != np.prod(shape) or not np.isfinite(values).all():
            raise ValueError(
                f"The estimator should predict finite numbers of shape {shape}, but gave shape "
                f"{values.shape} with {np.sum(~np.isfinite(values))} NaN or infinite."
            )
        values = values.reshape(shape)
        return values @ np.arange(self.shape[0]) if self.predicts_expected_class else values


def fit_estimator(estimator: Any, data: TrainingSet, context: FitContext) -> FittedModel:
    """Fit a clone of an estimator.

    Parameters
    ----------
    estimator : scikit-learn estimator or pipeline
    data : TrainingSet
    context : FitContext

    Returns
    -------
    FittedModel
    """
    task, final = context.task, list_steps(estimator)[-1][1]
    task.validate_estimator(final)
    output_type, y, classes = task.get_output_type(final), task.make_training_target(data.y), None
    shape = (len(task.classes),) if output_type.per_class else y.shape[1:]
    if output_type.predicts_classes:
        classes, y = np.unique(y, return_inverse=True)  # Some libraries need consecutive indices.
    model = FittedModel(None, output_type, shape, classes, output_type.per_class != task.per_class)
    if classes is None or len(classes) > 1:
        model.estimator = estimator = clone(estimator, safe=False)
        _configure_estimator(model, data, context)
        # With a positional index, inner folds can follow a subset of the rows.
        X = data.X.reset_index(drop=True) if isinstance(data.X, pd.DataFrame) else data.X
        params = _route_fit_params(estimator, data)
        with _explain_input_errors(final, X):
            estimator.fit(X, y, **params)
    return model


def accepts_sample_weight(estimator: Any) -> bool:
    """Return whether the final step, and every model that it wraps, can be fitted with weights.

    Parameters
    ----------
    estimator : estimator or pipeline

    Returns
    -------
    bool
    """
    final = list_steps(estimator)[-1][1]
    wrapped = [step for step in list(iter_estimators(final))[1:] if hasattr(step, "predict")]
    if not is_kit_estimator(final) and any(isinstance(step, Pipeline) for step in wrapped):
        return False  # A pipeline requires the name of a step before each fit parameter.
    is_forwarded = wrapped and inspect.getfullargspec(inspect.unwrap(final.fit)).varkw
    is_accepted = is_forwarded or "sample_weight" in inspect.signature(final.fit).parameters
    return bool(is_accepted) and all(map(accepts_sample_weight, wrapped))


def is_kit_estimator(step: Any) -> bool:
    """Return whether an object is an instance of one of kit's classes.

    Parameters
    ----------
    step : object

    Returns
    -------
    bool
    """
    return any(cls.__module__.startswith("kit.") for cls in type(step).__mro__)


def iter_estimators(estimator: Any) -> Iterator[Any]:
    """Yield an estimator and those nested in it at any depth.

    Parameters
    ----------
    estimator : object

    Returns
    -------
    iterator of estimators
    """
    if hasattr(estimator, "get_params"):
        for step in (estimator, *estimator.get_params(deep=True).values()):
            if hasattr(step, "get_params") and not isinstance(step, type):
                yield step


def list_steps(estimator: Any, prefix: str = "") -> list[tuple[str, Any]]:
    """Flatten a pipeline into pairs of a fit-parameter prefix and a step.

    Parameters
    ----------
    estimator : estimator or pipeline
    prefix : str
        The prefix that routes a fit parameter to `estimator`.

    Returns
    -------
    list of (str, estimator)
    """
    if not isinstance(estimator, Pipeline):
        return [(prefix, estimator)]
    steps = [(name, step) for name, step in estimator.steps if step not in (None, "passthrough")]
    return [pair for name, step in steps for pair in list_steps(step, f"{prefix}{name}__")]


@contextmanager
def _explain_input_errors(final: Any, X: Inputs) -> Iterator[None]:
    """Add advice when another library's model fails on categories or missing values."""
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0]
        is_raw = isinstance(X, pd.DataFrame) and re.search("convert string|categor|NaN", cause)
        if not is_raw or is_kit_estimator(final):
            raise
        raise ValueError(
            f"{type(final).__name__} cannot take X as it is ({cause}). Use "
            "make_pipeline(kit.features.ScaledMatrix(), model), or TreeMatrix() for trees."
        ) from error


def _configure_estimator(model: FittedModel, data: TrainingSet, context: FitContext) -> None:
    """Set, at any depth, the parameters that the user left to the competition."""
    task, classes = context.task, model.present_classes
    if getattr(model.estimator, "X_unlabelled", False) is None:
        model.estimator.set_params(X_unlabelled=data.X_unlabelled)
    is_constrained = data.leakage_groups is not None or data.times is not None
    for step in iter_estimators(model.estimator):
        params = step.get_params(deep=False)
        defaults: dict[str, Any] = {"random_state": context.seed}
        if is_kit_estimator(step):
            estimator_task = model.output_type.estimator_task
            defaults |= {"task": estimator_task, "loss": task.metric.loss, "gpu": context.gpu}
        changes = {key: value for key, value in defaults.items() if params.get(key, 0) is None}
        if context.reseed and "random_state" in params:
            changes["random_state"] = context.seed
        if context.thread_count:
            changes |= {key: context.thread_count for key in _THREAD_PARAMS if key in params}
        cv = params.get("cv", "")
        if is_constrained and isinstance(cv, int | None) and not isinstance(step, TargetEncoder):
            constraints = data.leakage_groups, data.times
            changes["cv"] = InnerFolds(cv or 5, classes is not None, context.seed, *constraints)
        if isinstance(weights := params.get("class_weight"), dict) and classes is not None:
            by_label = {normalize_label(label): weight for label, weight in weights.items()}
            labels = (normalize_label(task.classes[index]) for index in classes)
            changes["class_weight"] = {i: by_label.get(key, 1.0) for i, key in enumerate(labels)}
        if changes:
            step.set_params(**changes)


def _route_fit_params(estimator: Any, data: TrainingSet) -> dict[str, np.ndarray]:
    """Return the weights, groups and times for the steps that accept them."""
    steps = list_steps(estimator)
    params: dict[str, np.ndarray] = {}
    groups = data.leakage_groups if data.groups is None else data.groups
    metadata = {"sample_weight": data.weight, "groups": groups, "times": data.times}
    for prefix, step in steps:
        accepted = set(inspect.signature(step.fit).parameters)
        if "times" in inspect.signature(getattr(step, "fit_transform", step.fit)).parameters:
            accepted.add("times")
        params |= {prefix + k: v for k, v in metadata.items() if v is not None and k in accepted}
    prefix, final = steps[-1]
    if groups is not None and "Group" in type(getattr(final, "cv", None)).__name__:
        params[f"{prefix}groups"] = groups  # for a search with a group splitter
    if data.weight is not None and f"{prefix}sample_weight" not in params:
        if not inspect.getfullargspec(inspect.unwrap(final.fit)).varkw:
            raise ValueError(
                f"{type(final).__name__}.fit takes no sample_weight, so it would ignore the "
                "weights. Use another model, or no weights."
            )
        params[f"{prefix}sample_weight"] = data.weight
    return params


def _transform_rows(step: Any, X: Inputs, metadata: RowMetadata) -> Inputs:
    """Apply a pipeline step, and raise if it reorders the rows, which the target cannot follow."""
    index = X.index if isinstance(X, pd.DataFrame) else None
    result = _call_with_metadata(step.transform, X, metadata)
    if index is not None and find_row_permutation(result, index) is not None:
        raise ValueError(
            f"The pipeline step {type(step).__name__} reorders the rows, so they no longer match "
            "the target. End it with .loc[X.index], or move it to comp.encode."
        )
    return result


def _call_with_metadata(method: Any, X: Inputs, metadata: RowMetadata) -> Any:
    available = {name: values for name, values in metadata.items() if values is not None}
    accepted = inspect.signature(method).parameters if available else ()
    return method(X, **{name: values for name, values in available.items() if name in accepted})
