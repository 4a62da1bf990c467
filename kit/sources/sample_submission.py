"""Infer the id column, the class columns and the submission format from the sample submission."""

import re
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from kit.io.column_types import find_repeated_ids
from kit.io.formats import READER_ADVICE
from kit.io.labels import encode_labels, normalize_label
from kit.io.layout import match_name, match_names
from kit.workspace.task_schemas import TASK_SCHEMAS, TaskSchema


def find_class_columns(names: list[str], classes: Any) -> list[str] | None:
    """Find the column of each class, named by its label with or without a prefix, as `Status_C`.

    Parameters
    ----------
    names : list of str
        The candidate column names.
    classes : sequence of shape (n_classes,)

    Returns
    -------
    list of str or None
        The columns in the order of `classes`, or None unless every class has one.
    """
    labels = list(map(str, classes))
    common = _find_common_prefix(names)
    delimited = re.sub(r"[^\W_]*$", "", common) if len(names) > 1 else ""
    before_labels = common.removesuffix(_find_common_prefix(labels))
    for prefix in dict.fromkeys(["", delimited, common, before_labels]):
        for normalize in (str, normalize_label):
            by_key = {normalize(name.removeprefix(prefix)): name for name in names}
            matches = match_names(map(normalize, labels), by_key)
            if None not in matches and len(set(matches)) == len(labels):
                return [by_key[str(key)] for key in matches]
    return None


def has_class_columns(column: pd.Series, names: list[str]) -> bool:
    """Return whether the sample submission's columns are the classes of a column.

    Parameters
    ----------
    column : Series of shape (n_rows,)
    names : list of str
        The sample submission's prediction columns.

    Returns
    -------
    bool
    """
    if len(names) == 1 and column.nunique() == 2:  # Only the positive class has a column.
        return match_name(names[0], list(map(str, column.dropna().unique()))) is not None
    is_possible = 1 < column.nunique() <= len(names)
    return is_possible and find_class_columns(names, column.dropna().unique()) is not None


def _find_common_prefix(names: list[str]) -> str:
    shared = takewhile(lambda characters: len(set(characters)) == 1, zip(*names, strict=False))
    return "".join(characters[0] for characters in shared)


def find_sample_id_column(sample: pd.DataFrame, id_name: str) -> str:
    """Find the id column of the sample submission.

    Parameters
    ----------
    sample : DataFrame of shape (n_rows, n_columns)
        The sample submission, as text.
    id_name : str
        The name of the id column in the test table.

    Returns
    -------
    str
        The column that matches `id_name`, or else the first column.
    """
    return match_name(id_name, sample) or sample.columns[0]


def list_prediction_columns(sample: pd.DataFrame, id_name: str) -> list[str]:
    """List the prediction columns of the sample submission.

    Parameters
    ----------
    sample : DataFrame of shape (n_rows, n_columns)
        The sample submission, as text.
    id_name : str
        The name of the id column in the test table.

    Returns
    -------
    list of str
        Every column except the id.
    """
    if sample.shape[1] < 2:
        raise ValueError(
            f"The sample submission has only the column {sample.columns[0]!r}. It needs an id and "
            "a prediction."
        )
    return list(sample.columns.drop(find_sample_id_column(sample, id_name)))


def infer_sample_form(
    sample: pd.DataFrame | None, id_name: str, task_type: str, classes: Any
) -> tuple[str, int]:
    """Infer the submission format from the values of the sample submission.

    Parameters
    ----------
    sample : DataFrame of shape (n_rows, n_columns) or None
        The sample submission, as text.
    id_name : str
        The name of the id column in the test table.
    task_type : str
        The `task` in competition.toml.
    classes : sequence of shape (n_classes,)
        Empty if the target has no classes.

    Returns
    -------
    submission_format : {"value", "probability", "label", "classes", "top"}
    label_count : int
        The number of labels in a cell.
    """
    default_format = TASK_SCHEMAS.get(task_type, TaskSchema()).default_form
    if sample is None or not classes:
        return default_format, 1
    names = list_prediction_columns(sample, id_name)
    if len(names) > 1 and find_class_columns(names, classes):
        return "classes", 1
    cells = sample[names[-1]].iloc[:1000].dropna()
    if len(cells) and np.all(encode_labels(cells, classes) >= 0):
        return "label", 1
    label_count = max((len(cell.split()) for cell in cells), default=1)
    return ("top", label_count) if label_count > 1 else (default_format, 1)


def require_unique_ids(sample_ids: pd.Series) -> None:
    """Raise ValueError if the sample submission has several rows for an id.

    Parameters
    ----------
    sample_ids : Series of shape (n_rows,)
    """
    if (is_repeated := find_repeated_ids(sample_ids) & sample_ids.notna()).any():
        raise ValueError(
            f"The sample submission has the id {sample_ids[is_repeated].iloc[0]!r} more than once. "
            f"Its rows must differ in the id, or in a column of classes. {READER_ADVICE}"
        )
