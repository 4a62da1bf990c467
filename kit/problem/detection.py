"""Infer a new competition's task type from its target, its sample submission and its metric."""

from typing import Any

import numpy as np
import pandas as pd

from kit.io.formats import READER_ADVICE
from kit.io.frames import is_text, to_arrow_text
from kit.io.labels import encode_labels, find_missing_labels, parse_labels
from kit.io.nested import find_nested_columns
from kit.io.parsing import ParseReport, parse_columns
from kit.metrics import Metric
from kit.sources.sample_submission import infer_sample_form
from kit.workspace.task_schemas import TASK_SCHEMAS

_MAX_CLASS_COUNT = 20  # A numeric target with more distinct values is probably continuous.


def infer_task(
    y: pd.DataFrame,
    sample: pd.DataFrame | None,
    id_name: str,
    metric: Metric | None,
    decimal: str | None,
    overrides: dict[str, Any],
) -> tuple[str, str, pd.Series, list[Any]]:
    """Choose the most likely task type that the metric can score.

    Parameters
    ----------
    y : DataFrame of shape (n_rows, n_targets)
    sample : DataFrame or None
    id_name : str
    metric : Metric or None
    decimal : str or None
        The decimal separator of the training table.
    overrides : dict
        The user's settings, whose "task" and "classes" take precedence.

    Returns
    -------
    task, reason : str
    labels : Series
        The parsed, non-missing values of a single target.
    classes : list
        Empty unless the task has class labels.
    """
    labels, classes, task = pd.Series(), [], overrides.get("task")
    if y.shape[1] > 1:
        is_indicator = y.fillna(0).isin([0, 1]).all(axis=None)
        tasks = ["multilabel", "regression"] if is_indicator else ["regression"]
        reason = f"{y.shape[1]} targets"
    elif find_nested_columns(y) or find_missing_labels(y.iloc[:, 0]).all():
        tasks, reason = ["regression"], ""  # `Dataset` rejects this target and reports the cause.
    else:
        is_binary = task in (None, "binary") and _has_one_probability(sample)
        is_missing = find_missing_labels(y.iloc[:, 0], overrides.get("classes"), is_binary)
        labels = parse_labels(y.iloc[~is_missing, 0])
        classes = overrides.get("classes") or np.asarray(labels.unique()).tolist()
        is_numeric = _are_numbers(labels, decimal)
        tasks = _rank_tasks(labels, classes, sample, id_name, is_numeric, bool(metric or task))
        reason = f"the target has {len(classes)} values"
        # A metric such as RMSE on two numbers other than 0 and 1 does not score probabilities.
        scores_values = metric and metric.takes == "values" and "regression" in metric.tasks
        if scores_values and is_numeric and len(classes) == 2:
            tasks = tasks if encode_labels(labels, (0, 1)).min() >= 0 else ["regression"]
    task = task or next((name for name in tasks if metric and name in metric.tasks), tasks[0])
    has_labels = task in TASK_SCHEMAS and TASK_SCHEMAS[task].has_labels
    return task, reason, labels, classes if has_labels else []


def _has_one_probability(sample: pd.DataFrame | None) -> bool:
    if sample is None or sample.shape[1] != 2:
        return False
    return bool(pd.to_numeric(sample.iloc[:1000, 1], errors="coerce").between(0, 1).all())


def _rank_tasks(
    labels: pd.Series, classes: Any, sample: Any, id_name: str, is_numeric: bool, has_override: bool
) -> list[str]:
    """Return a single target's possible tasks, most likely first; if ambiguous, raise an error."""
    has_few_classes = len(classes) <= _MAX_CLASS_COUNT
    if len(classes) <= 2:
        predictions = pd.Series() if sample is None else sample.iloc[:1000, -1]
        is_class = encode_labels(predictions, classes) >= 0
        is_probability = ~(pd.to_numeric(predictions, errors="coerce") - 0.5).abs().gt(0.5)
        if is_numeric and not np.all(is_class | is_probability):  # such as 15 for 10 and 20
            return ["regression", "binary", "ranking", "multiclass"]
        return ["binary", "ranking", "multiclass", "regression"]
    if not is_numeric:
        if not has_override and not has_few_classes and len(classes) > len(labels) / 2:
            raise ValueError(
                f"The target has {len(classes)} values in {len(labels)} rows, such as "
                f"{str(labels.iloc[0])!r}, which are not numbers. Pass --task multiclass if they "
                f"are classes. To convert them to numbers: {READER_ADVICE}"
            )
        return ["multiclass", "regression"]
    if not has_few_classes and (is_text(labels) or np.any(np.asarray(labels, float) % 1)):
        return ["regression", "multiclass"]
    if infer_sample_form(sample, id_name, "multiclass", classes)[0] != "label":
        return ["multiclass", "regression"]
    has_labels = sample is None or np.all(encode_labels(sample.iloc[:, -1], classes) >= 0)
    if not (has_labels and has_few_classes):
        return ["regression", "multiclass"]
    if not has_override:
        raise ValueError(
            f"The target's {len(classes)} values could be classes or quantities. Pass --metric M, "
            "--task multiclass or --task regression."
        )
    return ["multiclass", "regression"]


def _are_numbers(labels: pd.Series, decimal: str | None) -> bool:
    """Return whether `labels` are numeric. A continuous target may have a few invalid cells."""
    if not is_text(labels):
        return np.asarray(labels.unique()).dtype.kind in "iuf"
    report = ParseReport(decimal or ".")
    values = parse_columns({"y": to_arrow_text(labels)}, report)["y"].values.to_pandas()
    return values.dtype.kind in "iuf" and (
        not report.invalid_cells or values.nunique() > _MAX_CLASS_COUNT
    )
