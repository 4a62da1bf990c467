"""Wrap a user's metric function, and infer its prediction type and direction by calling it."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from kit.io.inputs import copy_inputs, take
from kit.io.labels import get_numeric_values
from kit.metrics import Metric, get_metric
from kit.problem.metric_weights import evaluate_weights
from kit.problem.tabular_tasks import RegressionTask
from kit.problem.task import Task
from kit.workspace.settings import Settings

_MIN_PROBE_ROWS = 2000
_CLASS_SEPARATION = 1.5  # of the simulated model, in standard deviations
_METRIC_BY_LOSS = {"l1": "mae", "l2": "mse"}
_TRAINING_FIELDS = (
    "loss",
    "log_target",
    "signed_log_target",
    "rank_target",
    "relative_power",
    "calibration",
)


@dataclass(frozen=True)
class _LabelAdapter:
    """Calls `function` with copies of its arguments, and with `labels` for class indices."""

    function: Callable[..., float]
    labels: np.ndarray
    prediction_type: str
    class_order: np.ndarray | None = None  # The column order, if it differs from that of `labels`.

    def __call__(self, y: np.ndarray, prediction: np.ndarray, **inputs: np.ndarray) -> float:
        labels = self.labels
        if len(labels) and self.prediction_type in ("labels", "top"):
            # A file may rank fewer than k labels, and -1 marks the others.
            lookup = labels if prediction.min() >= 0 else np.array([*labels.tolist(), None])
            prediction = lookup[prediction]
        elif self.class_order is not None:
            prediction = 1 - prediction if prediction.ndim == 1 else prediction[:, self.class_order]
        else:
            prediction = prediction.copy()
        y = labels[y] if len(labels) else y.copy()
        return self.function(y, prediction, **copy_inputs(inputs))


def wrap_custom_metric(
    name: str,
    function: Callable[..., float],
    task_type: str,
    prediction_type: Any,
    labels: Sequence[Any],
) -> Metric:
    """Wrap a user's function so that it receives copies of arrays, and labels for class indices.

    Parameters
    ----------
    name : str
    function : callable
        `function(y_true, y_pred, **row_inputs)`.
    task_type : str
    prediction_type : str
        The metric's `takes`.
    labels : sequence of length n_classes
        The class labels as in the files. Empty if the target has none.

    Returns
    -------
    Metric
        Its `maximize` is a placeholder: see `infer_greater_is_better`.
    """
    parameters = inspect.signature(function).parameters
    required = [
        parameter.name
        for parameter in list(parameters.values())[2:]
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]
    return Metric(
        name,
        _LabelAdapter(function, np.array(labels), prediction_type),
        maximize=True,
        takes=prediction_type,
        tasks=(task_type,),
        tuned=prediction_type == "labels",
        grouped="groups" in parameters,
        weighted="sample_weight" in required,
        columns=tuple(column for column in required if column not in ("groups", "sample_weight")),
    )


def read_metric_inputs(
    metric: Metric, settings: Settings, table: pd.DataFrame, description: str
) -> dict[str, np.ndarray]:
    """Return the groups, the weights and the columns that a metric accepts.

    Parameters
    ----------
    metric : Metric
    settings : Settings
        Names the group column, and the weights.
    table : DataFrame of shape (n_rows, n_columns)
    description : str
        Names `table` in an error message.

    Returns
    -------
    dict of ndarray of shape (n_rows,)
        The metric's keyword arguments.
    """
    columns: dict[str, str | None] = {name: name for name in metric.columns}
    if metric.grouped:
        columns["groups"] = settings.folds.group
    if metric.weighted and not settings.metric_weight:
        if not settings.training.weight:
            raise ValueError(
                f"{metric.name} requires sample_weight. Set `metric_weight` in competition.toml, "
                "or name its column as `weight` under [training]."
            )
        columns["sample_weight"] = settings.training.weight
    for keyword, column in columns.items():
        if column not in table:
            raise ValueError(
                f"{metric.name} takes the argument {keyword!r}, but {description} has no column "
                f"{column!r}."
            )
    inputs = {keyword: table[column].to_numpy() for keyword, column in columns.items()}
    if settings.metric_weight:
        inputs["sample_weight"] = evaluate_weights(settings.metric_weight, table, description)
    return inputs


def require_weight_parameter(metric: Metric) -> None:
    """Raise ValueError unless a metric's function has the parameter `sample_weight`.

    Parameters
    ----------
    metric : Metric
    """
    function, advice = metric.function, "Remove `metric_weight` from competition.toml"
    if isinstance(function, _LabelAdapter):
        function, advice = function.function, f"{advice}, or add the parameter sample_weight"
    if "sample_weight" not in inspect.signature(function).parameters:
        raise ValueError(f"{metric.name} does not take a weight for each row. {advice}.")


def apply_declared_loss(task: Task) -> Task:
    """Train as for the built-in metric that the attribute `loss` of a custom function names.

    Parameters
    ----------
    task : Task
        Its metric is the result of `wrap_custom_metric`.

    Returns
    -------
    Task
    """
    metric = task.metric
    if (loss := getattr(cast(_LabelAdapter, metric.function).function, "loss", None)) is None:
        return task
    name = _METRIC_BY_LOSS.get(str(loss), str(loss)).replace("quantile@", "pinball@")
    try:
        source = get_metric(name)
    except ValueError:
        source = None
    if source is None or source.ordinal or task.task_type not in source.tasks:
        raise ValueError(
            f"{metric.name} has loss = {loss!r}, which is not a loss for a {task.task_type} task. "
            'Use "l1", "l2", "quantile@Q", or a built-in metric of that task other than qwk.'
        )
    fields = {field: getattr(source, field) for field in _TRAINING_FIELDS}
    return replace(task, metric=replace(metric, **fields))


def infer_custom_task(
    task: Task, y: np.ndarray, inputs: dict[str, np.ndarray], is_form_fixed: bool
) -> tuple[Task, np.ndarray]:
    """Return the task and the target for the prediction type that a custom metric scores best.

    Parameters
    ----------
    task : Task
        Its metric has the prediction type that the sample submission or the settings suggest.
    y : ndarray of shape (n_rows,) or (n_rows, n_targets)
    inputs : dict of ndarray of shape (n_rows,)
        The metric's keyword arguments.
    is_form_fixed : bool
        Whether the settings specify `form` under [submission].

    Returns
    -------
    task : Task
    y : ndarray of the same shape
        Numeric values instead of class indices, if the task has become a regression.
    """
    prediction_type, adapter = task.metric.takes, cast(_LabelAdapter, task.metric.function)
    if prediction_type not in ("labels", "probabilities"):
        return task, y
    rows = np.resize(np.arange(len(y)), max(len(y), _MIN_PROBE_ROWS))
    probe = _MetricProbe(task, y[rows], take(inputs, rows))
    wrap = partial(wrap_custom_metric, task.metric.name, adapter.function)
    labels = adapter.labels.tolist()
    metrics = {name: wrap(task.task_type, name, labels) for name in ("labels", "probabilities")}
    metrics["probabilities"] = _order_classes(metrics["probabilities"], probe)
    if not is_form_fixed:
        scores = {name: probe.compute_best_score(metric) for name, metric in metrics.items()}
        values = get_numeric_values(task.classes) if task.task_type == "binary" else None
        if values is not None and set(values) != {0, 1}:
            regression = wrap("regression", "values", ())
            if _is_better(probe.compute_best_score(regression, values), max(scores.values())):
                return RegressionTask("regression", task.targets, (), regression), values[y]
        other: Any = "labels" if prediction_type == "probabilities" else "probabilities"
        # A sample of zeros does not show that labels are expected, but one of 0.5 rules them out.
        is_ambiguous = prediction_type == "labels" and not task.per_class
        may_change = (
            is_ambiguous or task.task_type == "multilabel" or scores[prediction_type] == -np.inf
        )
        if may_change and _is_better(scores[other], scores[prediction_type]):
            prediction_type = other
    return replace(task, metric=metrics[prediction_type]), y


def infer_greater_is_better(task: Task, y: np.ndarray, inputs: dict[str, np.ndarray]) -> bool:
    """Return whether the metric is higher for the truth than for a permutation of it.

    Parameters
    ----------
    task, y, inputs
        As for `infer_custom_task`.

    Returns
    -------
    bool
    """
    truth = _encode_truth(task, y)
    permuted = np.random.default_rng(0).permutation(truth)
    try:
        truth_score = task.metric(y, task.postprocess(truth), **inputs)
        permuted_score = task.metric(y, task.postprocess(permuted), **inputs)
    except (TypeError, ValueError, IndexError, KeyError) as error:
        labels = f" such as {task.classes[0]!r}, not class indices," if task.classes else ""
        raise ValueError(
            f"{task.metric.name} raised {error!r}. It receives y_true as in the files,{labels} and "
            f"{task.metric.takes} as y_pred. Set `form` under [submission] to change that."
        ) from error
    if not (truth_score > permuted_score or truth_score < permuted_score):
        raise ValueError(
            f"Cannot infer whether greater is better for {task.metric.name}. Set `maximize` to "
            "true or false in competition.toml."
        )
    return truth_score > permuted_score


def _encode_truth(task: Task, y: np.ndarray) -> np.ndarray:
    """Return the prediction of a perfect model, with probabilities below 1."""
    if task.estimator_task == "regression":
        return y.astype(float)
    if not task.per_class:
        return y * 0.9 + 0.05
    truth = np.full((len(y), len(task.classes)), 0.1 / len(task.classes))
    truth[np.arange(len(y)), y] += 0.9
    return truth


class _MetricProbe:
    """Scores the calibrated probabilities of a simulated model, as each prediction type.

    A metric of ranks or of probabilities is best for the probabilities themselves. A metric of
    labels raises for them, ignores them, or is better for labels.
    """

    def __init__(self, task: Task, y: np.ndarray, inputs: dict[str, np.ndarray]) -> None:
        self.task, self.y, self.inputs = task, y, inputs
        rng = np.random.default_rng(0)
        if task.per_class:
            latent = rng.normal(size=(len(y), len(task.classes)))
            latent[np.arange(len(y)), y] += _CLASS_SEPARATION
            self.probabilities = softmax(_CLASS_SEPARATION * latent, axis=1)
        else:
            latent = rng.normal(size=y.shape) + _CLASS_SEPARATION * (y - 0.5)
            prior_logit = logit(y.mean(axis=0).clip(1e-6, 1 - 1e-6))
            self.probabilities = expit(_CLASS_SEPARATION * latent + prior_logit)
        self._permutation = rng.permutation(len(y))

    def compute_score(
        self, metric: Metric, prediction: np.ndarray, y: np.ndarray | None = None
    ) -> float:
        """Return the score, or NaN if the function does not accept the prediction."""
        with warnings.catch_warnings(action="ignore"):
            try:
                return metric(self.y if y is None else y, prediction, **self.inputs)
            except Exception:  # Any failure of the user's function rules this prediction type out.
                return np.nan

    def compute_best_score(self, metric: Metric, values: np.ndarray | None = None) -> float:
        """Return the best score, signed so that greater is better, or -inf if it is unusable."""
        y, predictions = self.y, [self.probabilities]
        if values is not None:
            y, predictions = values[y], [values[0] + (values[1] - values[0]) * self.probabilities]
        elif metric.takes == "labels" and self.task.per_class:
            predictions = [self.probabilities.argmax(axis=1)]
        elif metric.takes == "labels":
            thresholds = 0.5, np.quantile(self.probabilities, 1 - y.mean()), y.mean()
            predictions = [(self.probabilities > cutoff).astype(np.int8) for cutoff in thresholds]
        scores = np.array([self.compute_score(metric, prediction, y) for prediction in predictions])
        index = min(1, len(predictions) - 1)  # A threshold of 0.5 may leave no positives.
        chance_score = self.compute_score(metric, predictions[index][self._permutation], y)
        is_finite = np.isfinite([chance_score, scores[index]]).all()
        if not is_finite or np.isclose(chance_score, scores[index], 1e-9, 0):
            return -np.inf
        return np.nanmax(np.sign(scores[index] - chance_score) * scores)


def _is_better(score: float, other: float) -> bool:
    return score > other and not np.isclose(score, other, 1e-6, 0)


def _order_classes(metric: Metric, probe: _MetricProbe) -> Metric:
    """Pass probabilities in the labels' sorted order to a function that relies on that order."""
    adapter = cast(_LabelAdapter, metric.function)
    order = np.argsort(adapter.labels)
    if adapter.labels.dtype.kind != "U" or np.array_equal(order, np.arange(len(order))):
        return metric
    # scikit-learn's metrics treat the greater label as positive, regardless of `classes`. Such a
    # function gives the same score when each label is replaced by its rank.
    with_ranks = replace(metric, function=replace(adapter, labels=np.argsort(order)))
    score, rank_score = (probe.compute_score(m, probe.probabilities) for m in (metric, with_ranks))
    if not np.isclose(score, rank_score, 1e-9, 0):
        return metric
    return replace(metric, function=replace(adapter, class_order=order))
