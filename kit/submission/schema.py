"""The schema of a submission table, and the conversion of predictions to it."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kit.io.column_types import find_id_indices
from kit.io.formats import READER_ADVICE
from kit.io.labels import normalize_label
from kit.io.layout import match_name, match_names
from kit.metrics.postprocessing import PostprocessingParameters
from kit.problem.task import Task
from kit.sources.sample_layouts import SampleLayout
from kit.sources.sample_submission import (
    find_class_columns,
    find_sample_id_column,
    list_prediction_columns,
    require_unique_ids,
)
from kit.workspace.kaggle_runtime import is_competition_rerun
from kit.workspace.settings import SubmissionSettings
from kit.workspace.task_schemas import TASK_SCHEMAS

_FORM_BY_METRIC_INPUT = {"labels": "label", "top": "top"}


@dataclass
class SubmissionSchema:
    """The columns, rows and value type of a valid submission.

    Parameters
    ----------
    task : Task
    form : {"label", "probability", "classes", "value", "top"}
        The type of the predicted values, as in the setting `submission.form`.
    header : list of str
        All column names, in file order.
    id : str
        The name of the id column.
    keys : DataFrame of shape (n_rows, n_key_columns)
        The id column, and any other that is copied from the test set, in the sample's row order.
    rows : ndarray of shape (n_rows,)
        The index of each submission row in the test table.
    outputs : list of str
        The prediction columns, in the order of the task's targets or classes.
    class_labels : list of str
        The text of each class in the file.
    separator : str
    has_header : bool
        Whether the file starts with a header.
    layout : SampleLayout, optional
        The layout of the file, if it differs from the wide table that the other fields describe.
    """

    task: Task
    form: str
    header: list[str]
    id: str
    keys: pd.DataFrame
    rows: np.ndarray
    outputs: list[str]
    class_labels: list[str]
    separator: str = ","
    has_header: bool = True
    layout: SampleLayout | None = None

    @property
    def file_header(self) -> list[str]:
        """The column names of the file."""
        return self.layout.header if self.layout else self.header

    @property
    def names(self) -> list[str]:
        """The `names` argument of `read_table`: the header if the file has none, else empty."""
        return [] if self.has_header else self.file_header

    @property
    def has_text_labels(self) -> bool:
        """Whether a class label is a string, which must not be parsed."""
        return any(isinstance(label, str) for label in self.task.classes)

    def build_table(
        self, prediction: np.ndarray, parameters: PostprocessingParameters | None
    ) -> pd.DataFrame:
        """Convert test predictions to a submission table.

        Parameters
        ----------
        prediction : ndarray of shape (n_rows,) or (n_rows, n_columns)
            The predictions, in the order of the test table.
        parameters : list of float or None
            The post-processing parameters, for a metric that takes labels.

        Returns
        -------
        DataFrame of shape (n_rows, len(header))
        """
        task, values = self.task, prediction[self.rows]
        labels = np.array(self.class_labels, object)
        if self.form == "top":
            values = np.array([" ".join(row) for row in labels[task.postprocess(values)]], object)
        elif self.form == "label" and task.metric.takes == "labels":
            values = labels[task.postprocess(values, parameters)]
        elif self.form == "label":
            values = labels[values.argmax(axis=1) if task.per_class else (values > 0.5).astype(int)]
        elif self.form == "classes" and values.ndim == 1:
            values = np.column_stack([1 - values, values])
        if self.form in ("classes", "probability"):
            values = task.clip_probabilities(values)
        outputs = pd.DataFrame(values.reshape(len(values), -1), columns=self.outputs)
        return pd.concat([self.keys, outputs], axis=1)[self.header]

    def describe(self) -> str:
        """Describe the value type and the prediction columns."""
        positive_class = f" of {self.class_labels[-1]}" if self.task.classes else ""
        value_type = {
            "label": f"a label ({', '.join(self.class_labels[:8])})",
            "probability": f"a probability{positive_class}",
            "classes": "a probability for each class",
            "value": "a number",
            "top": f"the {self.task.metric.k} likeliest labels",
        }[self.form]
        ellipsis = " ..." if len(self.outputs) > 8 else ""
        description = f"{value_type} in {', '.join(self.outputs[:8])}{ellipsis}"
        if self.layout:
            description += f", written with the header {','.join(self.layout.header[:8])}"
        return description


def infer_schema(
    task: Task,
    ids: pd.Index,
    test: pd.DataFrame,
    sample: pd.DataFrame | None,
    settings: SubmissionSettings,
) -> SubmissionSchema:
    """Infer the schema from the sample submission and the metric.

    Parameters
    ----------
    task : Task
    ids : Index of shape (n_rows,)
        The test ids.
    test : DataFrame of shape (n_rows, n_columns)
    sample : DataFrame or None
        The sample submission, as text.
    settings : SubmissionSettings
        Its `form`, if set, overrides the inferred one.

    Returns
    -------
    SubmissionSchema
    """
    id_name = str(ids.name)
    if sample is None:
        is_wide = task.per_class and task.metric.takes not in _FORM_BY_METRIC_INPUT
        columns = task.classes if is_wide else task.targets
        sample = pd.DataFrame(columns=[id_name, *map(str, columns)])
    id_column = find_sample_id_column(sample, id_name)
    require_unique_ids(sample[id_column])
    rows = find_id_indices(ids, sample[id_column])
    if is_competition_rerun():  # The sample may still list the ids of the visible test set.
        rows = rows[rows >= 0]
    if np.any(rows < 0):
        raise ValueError(
            f"The sample submission has the id {sample[id_column][rows < 0].iloc[0]!r}, which is "
            f"not in the test column {id_name!r}. Check --id, and whether the test file is "
            f"truncated. If the id joins several columns: {READER_ADVICE}"
        )
    rows = rows if len(rows) == len(ids) else np.arange(len(ids))  # The sample may be partial.
    names = list_prediction_columns(sample, id_name)
    class_columns = None
    if len(names) > 1 and task.classes:
        class_columns = find_class_columns(names, task.classes)
    outputs = class_columns or _find_target_columns(names, task.targets, test)
    keys = {id_column: ids[rows]}
    for name in pd.Index(names).difference(outputs, sort=False):
        if (source := match_name(name, test)) is None:
            raise ValueError(
                f"The sample submission's column {name!r} is not a target, a class of the "
                "training rows or a test column. Check --target, or list all classes in --classes."
            )
        keys[name] = test[source].iloc[rows].array
    form = settings.form or ("classes" if class_columns else _infer_form(task, sample[outputs[0]]))
    is_top_metric = task.metric.takes == "top"
    if (form == "classes") != bool(class_columns) or (form == "top") != is_top_metric:
        raise ValueError(
            f"A submission of form {form!r} with the columns {', '.join(outputs[:8])} is not "
            f"compatible with {task.metric.name}. Check `metric`, and `form` under [submission]."
        )
    return SubmissionSchema(
        task=task,
        form=form,
        header=list(sample),
        id=id_column,
        keys=pd.DataFrame(keys),
        rows=rows,
        outputs=outputs,
        class_labels=_format_class_labels(task.classes or (0, 1), sample[outputs[0]], form),
        separator=settings.separator,
        has_header=settings.header,
    )


def _find_target_columns(
    names: list[str], targets: tuple[str, ...], test: pd.DataFrame
) -> list[str]:
    matches = match_names(targets, names)
    non_test_names = [
        name for name, match in zip(names, match_names(names, test), strict=True) if not match
    ]
    if matches == [None] and len(non_test_names) == 1:
        return non_test_names  # The column has another name, such as "Predicted".
    if None in matches:
        raise ValueError(
            f"The sample submission's columns ({', '.join(names[:8])}) match neither the target "
            f"{targets[matches.index(None)]!r} nor its classes. Check --target and --task."
        )
    return list(map(str, matches))


def _infer_form(task: Task, cells: pd.Series) -> str:
    if task.metric.takes in _FORM_BY_METRIC_INPUT:
        return _FORM_BY_METRIC_INPUT[task.metric.takes]
    if (form := TASK_SCHEMAS[task.task_type].default_form) != "probability":
        return form
    # The placeholders 0 and False may represent probabilities, but text such as "cat" cannot.
    labels = [normalize_label(cell) for cell in cells.dropna()[:1000].unique()]
    is_text = labels and all(re.match(r"[^\W\d]", label) for label in labels)
    return "label" if is_text else "probability"


def _format_class_labels(classes: Any, cells: pd.Series, form: str) -> list[str]:
    """Format the classes as in the sample, and those that it lacks in the same style."""
    if form == "top":  # Spaces separate the labels.
        return [str(label).replace(" ", "_") for label in classes]
    keys = [normalize_label(label) for label in classes]
    distinct_cells = cells[:100_000].dropna().unique()[:1000]
    sample_labels = {normalize_label(cell): cell for cell in distinct_cells}
    example = next((sample_labels[key] for key in keys if key in sample_labels), None)
    if example is None or len(set(keys)) < len(keys):
        return list(map(str, classes))
    if example.lower() in ("true", "false") and set(keys) == {"0", "1"}:
        style = str.upper if example.isupper() else str.lower if example.islower() else str
        return [style(str(key == "1")) for key in keys]
    decimals = re.search(r"\.0+$", example)
    suffix = decimals[0] if decimals else ""
    return [
        sample_labels.get(key, key + suffix if _is_canonical_integer(label) else str(label))
        for key, label in zip(keys, classes, strict=True)
    ]


def _is_canonical_integer(label: Any) -> bool:
    return bool(re.fullmatch(r"0|-?[1-9]\d*|True|False", str(label)))
