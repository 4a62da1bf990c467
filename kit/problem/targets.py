"""Build the task and encode its target, from the settings and the tables."""

import unicodedata
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kit.io.formats import READER_ADVICE
from kit.io.labels import encode_labels, get_numeric_values, order_binary_classes, sort_classes
from kit.metrics import Metric, get_metric
from kit.problem.custom_metrics import (
    apply_declared_loss,
    infer_custom_task,
    infer_greater_is_better,
    read_metric_inputs,
    require_weight_parameter,
    wrap_custom_metric,
)
from kit.problem.ontology_task import OntologyTask, make_ontology_task
from kit.problem.tabular_tasks import (
    BinaryTask,
    MulticlassTask,
    MultilabelTask,
    RankingTask,
    RegressionTask,
)
from kit.problem.task import Task
from kit.sources.dataset import Dataset
from kit.sources.sample_submission import infer_sample_form
from kit.workspace.settings import Settings

_MAX_CLASS_COUNT = 10_000
_SYMMETRIC_METRICS = "accuracy", "balanced_accuracy", "f1_macro", "f1_micro", "f1_weighted", "mcc"
_PREDICTION_TYPES = {"label": "labels", "top": "top", "value": "values"}
_TASK_CLASSES = {
    task_class.estimator_task: task_class
    for task_class in (BinaryTask, MulticlassTask, MultilabelTask, RankingTask, RegressionTask)
}


def get_task_class(settings: Settings) -> type[Task]:
    """Return the subclass of `Task` that the settings name, without reading a table.

    Parameters
    ----------
    settings : Settings

    Returns
    -------
    subclass of Task
    """
    if settings.data.ontology or settings.metric.strip().lower() == "fmax":
        return OntologyTask
    return _TASK_CLASSES[settings.task]


def make_task(data: Dataset) -> tuple[Task, np.ndarray]:
    """Build the task that the settings describe, and encode its target.

    Parameters
    ----------
    data : Dataset

    Returns
    -------
    task : Task
    y : ndarray or sparse matrix of shape (n_rows,) or (n_rows, n_targets)
        Class indices or numeric values.
    """
    settings, task_type = data.settings, data.settings.task
    targets = tuple(settings.targets)
    if get_task_class(settings) is OntologyTask:
        if settings.metric_weight:
            require_weight_parameter(get_metric("fmax"))
        return make_ontology_task(data)
    if (len(targets) > 1) != (task_type == "multilabel") and task_type != "regression":
        expected = "at least 2 target columns" if task_type == "multilabel" else "1 target column"
        raise ValueError(
            f'task = "{task_type}" requires {expected}, got target = {list(targets)}. Change '
            "`task` or `target` in competition.toml."
        )
    metric = None if ":" in settings.metric else get_metric(settings.metric, task_type)
    if metric and task_type not in metric.tasks:
        raise ValueError(
            f"{metric.name} does not score a {task_type} task, only {', '.join(metric.tasks)}. "
            "Change --metric or --task (`metric` or `task` in competition.toml)."
        )
    if task_type == "multilabel" or (task_type == "regression" and not (metric and metric.ordinal)):
        classes, y = (), _encode_numeric_target(data)
    else:
        classes, y = _encode_class_target(data, metric)
    form = settings.submission.form
    prediction_type = metric.takes if metric else _PREDICTION_TYPES.get(form or "")
    if prediction_type == "values" and task_type == "binary":
        values = get_numeric_values(classes)
        if values is not None and set(values) != {0, 1}:  # Probabilities have another scale.
            task_type, classes, y = "regression", (), values[y]
    task_class = RegressionTask if metric and metric.ordinal else _TASK_CLASSES[task_type]
    task_metric = metric or _load_custom_metric(data, task_type, classes)
    task: Task = task_class(task_type, targets, classes, task_metric)
    if (task.metric.grouped or task.requires_groups) and not settings.folds.group:
        raise ValueError(
            f"{task.metric.name} on a {task_type} task needs the rows' groups. Name their column "
            "with --group COL (`group` under [folds] in competition.toml)."
        )
    if settings.metric_weight:
        require_weight_parameter(task.metric)
    if metric is None:
        inputs = read_metric_inputs(task.metric, settings, data.train, "the training table")
        task, y = infer_custom_task(task, y, inputs, form is not None)
        maximize = settings.maximize
        if maximize is None:
            maximize = infer_greater_is_better(task, y, inputs)
        task = apply_declared_loss(replace(task, metric=replace(task.metric, maximize=maximize)))
    if task.metric.log_target:
        for name, column in zip(targets, y.reshape(len(y), -1).T, strict=True):
            reason = f"the target {name!r} is negative, which rmsle forbids"
            data.raise_for_invalid_rows("train", column < 0, reason)
    if settings.metric_weight:
        task = replace(task, metric=replace(task.metric, weighted=True))
    return task, y


def infer_classes(
    labels: pd.Series, sample: pd.DataFrame | None, id_name: str, task_type: str
) -> tuple[list[Any], str]:
    """Order the classes of a target. The second of two classes is the positive one.

    Parameters
    ----------
    labels : Series of shape (n_rows,)
    sample : DataFrame or None
        The sample submission.
    id_name, task_type : str

    Returns
    -------
    classes : list
    reason : str
        Why the positive class was chosen. Empty unless there are two classes.
    """
    classes = sort_classes(labels)
    if len(classes) != 2 or task_type not in ("binary", "ranking"):
        return classes, ""
    if sample is None or infer_sample_form(sample, id_name, task_type, classes)[0] == "classes":
        return order_binary_classes(labels, classes, None)
    return order_binary_classes(labels, classes, sample.columns[-1])


def _load_custom_metric(data: Dataset, task_type: str, classes: tuple[Any, ...]) -> Metric:
    """Wrap the user's function for the prediction type that the settings or the sample suggest."""
    settings = data.settings
    form, k = infer_sample_form(data.sample, settings.id, task_type, classes)
    prediction_type = _PREDICTION_TYPES.get(settings.submission.form or form, "probabilities")
    labels = list(classes)
    if classes:  # `classes` in competition.toml may represent 1 as "1".
        observed = sort_classes(data.train[settings.targets[0]])
        for index, label in zip(encode_labels(pd.Series(observed), classes), observed, strict=True):
            labels[index] = label
    function = data.load_hook(settings.metric)
    metric = wrap_custom_metric(settings.metric, function, task_type, prediction_type, labels)
    return replace(metric, k=k)


def _encode_numeric_target(data: Dataset) -> np.ndarray:
    is_multilabel, columns = data.settings.task == "multilabel", []
    reject = partial(data.raise_for_invalid_rows, "train")
    for name in data.settings.targets:
        cells = data.train[name]
        values = np.nan if cells.dtype.kind in "mM" else pd.to_numeric(cells, errors="coerce")
        column = pd.Series(values, cells.index).to_numpy(float)
        if (is_invalid := ~np.isfinite(column)).any():
            cell = str(cells[is_invalid].iloc[0])
            reason = f"the target {name!r} is not a finite number, but {cell!r}"
            reject(is_invalid, reason, f"Correct it, or convert it. {READER_ADVICE}")
        if is_multilabel:
            reject((column != 0) & (column != 1), f"the label {name!r} is not 0 or 1")
        columns.append(column.astype(np.int8) if is_multilabel else column)
    return np.column_stack(columns) if len(columns) > 1 else columns[0]


def _encode_class_target(
    data: Dataset, metric: Metric | None
) -> tuple[tuple[Any, ...], np.ndarray]:
    settings, name = data.settings, data.settings.targets[0]
    labels = data.train[name]
    classes = settings.classes or sort_classes(labels)
    if not settings.classes:
        # A symmetric metric of labels has no positive class, so the sorted order is used.
        if not (metric and metric.name in _SYMMETRIC_METRICS) or settings.submission.form:
            classes = infer_classes(labels, data.sample, settings.id, settings.task)[0]
        if metric and metric.ordinal and len(classes) > 2 and get_numeric_values(classes) is None:
            raise ValueError(
                f"qwk needs the order of {', '.join(map(str, classes[:10]))}. List them from "
                "lowest to highest with --classes (`classes` in competition.toml)."
            )
        _validate_label_variants(data, labels, classes)
    is_binary = settings.task in ("binary", "ranking")
    if len(classes) < 2 or len(classes) > (2 if is_binary else _MAX_CLASS_COUNT):
        raise ValueError(
            f"The target {name!r} has {len(classes)} different values "
            f"({', '.join(map(repr, classes[:6]))}), which is invalid for a {settings.task} task. "
            "Correct the labels, or change --task (`task` in competition.toml)."
        )
    y = encode_labels(labels, classes)
    data.raise_for_invalid_rows(
        "train", y < 0, f"the target {name!r} is not among `classes` in competition.toml"
    )
    return tuple(classes), y


def _validate_label_variants(data: Dataset, labels: pd.Series, classes: list[Any]) -> None:
    """Reject variants of one label, such as "Yes", "yes" and "yes.". Single letters are exempt."""
    variants_by_label: dict[str, list[str]] = {}
    for label in classes:
        if isinstance(label, str) and len(label) > 1:
            normalized = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            variants_by_label.setdefault(" ".join(normalized.split()), []).append(label)
    for variants in variants_by_label.values():
        if len(variants) > 1:
            rarest, *_, commonest = sorted(variants, key=lambda label: (labels == label).sum())
            reason = f"the target is {rarest!r}, but elsewhere {commonest!r}"
            advice = (
                "Use one spelling or, if they are different classes, list every class with "
                "--classes (`classes` in competition.toml)."
            )
            data.raise_for_invalid_rows("train", labels == rarest, reason, advice)
