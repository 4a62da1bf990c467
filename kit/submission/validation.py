"""Validate submission tables, and parse their predictions."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kit.io.archives import read_bytes
from kit.io.column_types import find_id_indices, find_repeated_ids
from kit.io.labels import encode_labels
from kit.io.layout import Layout, find_layout, match_names
from kit.io.tables import place, read_table
from kit.sources.sample_layouts import RowLocator
from kit.submission.schema import SubmissionSchema


def validate_file(schema: SubmissionSchema, path: Path) -> int:
    """Raise ValueError unless a file is a valid submission.

    This is stricter than `read_table`, because a leaderboard accepts only the exact format.

    Parameters
    ----------
    schema : SubmissionSchema
    path : Path

    Returns
    -------
    int
        The number of rows.
    """
    index_name = schema.id if schema.id in ("", "Unnamed: 0") else None  # as pandas saves an index
    table = read_table(path, names=schema.names, exact=True, index=index_name)
    data = read_bytes(path)
    if data[:4] != b"PAR1":
        layout = find_layout(data, path, schema.names)
        validate_layout(layout, path, schema.separator, schema.names)
        _validate_columns(schema.file_header, layout.header, str(path))
        empty_id = re.search(re.escape(f"\n{layout.separator}".encode()), data)
        if empty_id and layout.header[0] == schema.id:
            line = data[: empty_id.start()].count(b"\n") + 2
            raise ValueError(f"{path}, line {line} has no id.")
    _validate_columns(schema.file_header, list(table), str(path))
    row_count = len(table)
    locate: RowLocator = partial(place, path, names=schema.names)
    if schema.layout:
        table, locate = schema.layout.to_wide(table, locate)
    validate_table(schema, table, str(path), locate)
    return row_count


def validate_layout(layout: Layout, path: Path, separator: str, names: list[str]) -> None:
    """Raise ValueError unless a file has the expected separator and header line.

    Parameters
    ----------
    layout : Layout
        The detected layout.
    path : Path
    separator : str
    names : list of str
        The columns of a file that must have no header. If empty, line 1 must be the header.
    """
    if layout.separator not in (" \t" if separator == " " else separator):
        expected = {",": "commas", "\t": "tabs", " ": "spaces"}[separator]
        raise ValueError(f"{path} is separated by {layout.separator!r}. It needs {expected}.")
    if names and layout.header_line:
        raise ValueError(f"{path}, line {layout.header_line} is a header. It should have none.")
    if not names and layout.header_line != 1:
        raise ValueError(f"{path} has its header on line {layout.header_line}, not line 1.")


def validate_table(
    schema: SubmissionSchema, table: pd.DataFrame, name: str, locate: RowLocator
) -> None:
    """Raise ValueError for the first invalid column, id or value of a submission.

    Parameters
    ----------
    schema : SubmissionSchema
    table : DataFrame of shape (n_rows, n_columns)
    name : str
        The name of the table in error messages.
    locate : callable
        Formats the location of a row index.
    """
    _validate_columns(schema.header, list(table), name)
    ids, expected = table[schema.id], pd.Index(schema.keys[schema.id])
    rows = _find_rows(expected, ids, name, locate)
    if len(table) > len(rows):
        reject_cells(~ids.isin(expected), ids, "is not an id of the test set", locate)
    if schema.task.requires_groups:  # A row would be ranked in the group that it names.
        for column in schema.keys.columns.drop(schema.id):
            cells = table[column]
            differs = np.zeros(len(table), bool)
            differs[rows] = cells.astype(str).to_numpy()[rows] != schema.keys[column].astype(str)
            reject_cells(
                differs & cells.notna(), cells, "differs from the test set's value", locate
            )
    _parse_predictions(schema, table, locate)


def read_predictions(schema: SubmissionSchema, path: Path, ids: pd.Index) -> np.ndarray:
    """Read the predictions of a submission, in any format that `read_table` accepts.

    Parameters
    ----------
    schema : SubmissionSchema
    path : Path
    ids : Index of shape (n_rows,)
        The ids to return, in order.

    Returns
    -------
    ndarray of shape (n_rows,) or (n_rows, n_columns)
        Predictions or, for the form "top", class indices in rank order.
    """
    is_text = schema.form == "top" or (schema.form == "label" and schema.has_text_labels)
    header, keys = schema.file_header, schema.layout.key_columns if schema.layout else [schema.id]
    text = header if is_text else ()
    table = read_table(path, names=schema.names, exact=keys, text=text, index=keys[0])
    matches = match_names(table, header)
    table.columns = [
        match if match is not None else name for name, match in zip(table, matches, strict=True)
    ]
    _validate_columns(header, list(table.columns.intersection(header)), str(path))
    locate: RowLocator = partial(place, path, names=schema.names)
    if schema.layout:
        table, locate = schema.layout.to_wide(table, locate)
    predictions = _parse_predictions(schema, table, locate)
    return predictions[_find_rows(ids, table[schema.id], str(path), locate)]


def _validate_columns(expected: list[str], columns: list[str], name: str) -> None:
    missing = pd.Index(expected).difference(columns, sort=False).tolist()
    extra = pd.Index(columns).difference(expected, sort=False).tolist()
    if missing or extra:
        reason = "lacks the column" if missing else "has an extra column"
        header = ",".join(expected[:30])
        raise ValueError(f"{name} {reason} {(missing or extra)[0]!r}. Expected the header {header}")


def _find_rows(expected: pd.Index, ids: pd.Series, name: str, locate: RowLocator) -> np.ndarray:
    index = pd.Index(ids)
    if index.equals(expected):
        return np.arange(len(index))
    reject_cells(find_repeated_ids(ids), ids, "is a repeated or missing id", locate)
    rows = find_id_indices(index, expected)
    if np.any(rows < 0):
        unknown_ids = index[~index.isin(expected)]
        hint = f" It has the unknown id {unknown_ids[0]!r}." if len(unknown_ids) else ""
        raise ValueError(
            f"{name} is missing {np.sum(rows < 0)} of the {len(expected)} ids, such as "
            f"{expected[rows < 0][0]!r}.{hint}"
        )
    return rows


def _parse_predictions(
    schema: SubmissionSchema, table: pd.DataFrame, locate: RowLocator
) -> np.ndarray:
    task, outputs = schema.task, table[schema.outputs]
    for _, cells in outputs.items():
        reject_cells(cells.isna(), cells, "is missing", locate)
    if schema.form == "top":
        return _parse_top_labels(schema, outputs.iloc[:, 0], locate)
    if schema.form == "label":
        values = np.column_stack([_parse_labels(schema, outputs[name], locate) for name in outputs])
        if task.per_class:
            return (values == np.arange(len(task.classes))).astype(float)
    else:
        values = parse_numbers(outputs, locate)
        is_bounded = schema.form != "value" and not task.accepts_any_score
        for (_, cells), column in zip(outputs.items(), values.T, strict=True):
            if is_bounded:
                reject_cells((column < 0) | (column > 1), cells, "is out of range [0, 1]", locate)
            if task.metric.log_target:
                reject_cells(column < 0, cells, "is negative, outside the range of rmsle", locate)
        if schema.form == "classes":
            reject_cells(values.sum(axis=1) == 0, table[schema.id], "has 0 for every class", locate)
            return values if task.per_class else values[:, 1] / values.sum(axis=1)
    return values[:, 0].astype(float) if len(task.targets) == 1 else values.astype(float)


def _parse_labels(schema: SubmissionSchema, cells: pd.Series, locate: RowLocator) -> np.ndarray:
    labels = schema.class_labels
    if cells.dtype.kind in "biuf":
        indices = encode_labels(cells, labels)
    else:  # Text must match exactly: a leaderboard does not equate 1 with True.
        indices = pd.Index(labels).get_indexer(cells)
    reject_cells(
        indices < 0, cells, f"is an unknown label (valid: {', '.join(labels[:8])})", locate
    )
    return indices


def _parse_top_labels(schema: SubmissionSchema, cells: pd.Series, locate: RowLocator) -> np.ndarray:
    tokens, k = cells.astype(str).str.split(expand=True), schema.task.metric.k
    if tokens.shape[1] > k:
        reject_cells(tokens[k].notna(), cells, f"has more than {k} labels", locate)
    indices = np.column_stack([encode_labels(tokens[rank], schema.class_labels) for rank in tokens])
    is_unknown = (indices < 0) & tokens.notna().to_numpy()
    reject_cells(is_unknown.any(axis=1), cells, "has an unknown label", locate)
    return indices


def parse_numbers(table: pd.DataFrame, locate: RowLocator) -> np.ndarray:
    """Convert a table to finite floats, or raise ValueError.

    Parameters
    ----------
    table : DataFrame of shape (n_rows, n_columns)
    locate : callable
        Formats the location of a row index.

    Returns
    -------
    ndarray of shape (n_rows, n_columns)
    """
    columns = []
    for _, cells in table.items():
        try:
            column = np.array(pa.array(cells).cast(pa.float64(), safe=False))
        except pa.ArrowException:
            column = pd.to_numeric(cells, errors="coerce").to_numpy(float)
        reject_cells(~np.isfinite(column), cells, "is NaN, infinite or not a number", locate)
        columns.append(column)
    return np.column_stack(columns)


def reject_cells(invalid_mask: Any, cells: pd.Series, reason: str, locate: RowLocator) -> None:
    """Raise ValueError for the first invalid cell of a column, if there is one.

    Parameters
    ----------
    invalid_mask : array-like of shape (n_rows,)
    cells : Series of shape (n_rows,)
    reason : str
        The text that follows the value in the message.
    locate : callable
        Formats the location of a row index.
    """
    rows = np.flatnonzero(invalid_mask)
    if len(rows):
        cell = cells.iloc[rows[0]]
        value = "the cell" if pd.isna(cell) else repr(str(cell))
        suffix = f" (as in {len(rows) - 1} more rows)" if len(rows) > 1 else ""
        raise ValueError(f"{locate(rows[0])}, column {cells.name!r}: {value} {reason}{suffix}.")
