"""Score a submission table against a file of true targets."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kit.io.archives import read_bytes
from kit.io.column_types import find_repeated_ids
from kit.io.labels import encode_labels
from kit.io.layout import find_layout, match_name, match_names
from kit.io.tables import place, read_table
from kit.problem.custom_metrics import read_metric_inputs
from kit.sources.dataset import Dataset
from kit.sources.sample_layouts import RowLocator
from kit.submission.schema import SubmissionSchema
from kit.submission.validation import parse_numbers, read_predictions, reject_cells


def score_file(
    schema: SubmissionSchema, data: Dataset, path: Path, truth_path: Path
) -> dict[str, Any]:
    """Score a submission on the ids that occur in `truth_path`.

    Parameters
    ----------
    schema : SubmissionSchema
    data : Dataset
        Its test table has the groups and columns that the metric takes, unless the truth has them.
    path, truth_path : Path

    Returns
    -------
    dict
        The "score", the "metric" and the number of "rows".
    """
    task, id_name = schema.task, data.settings.id
    # If submissions have no header, the truth may be such a file with labels for predictions.
    target_names = dict(zip(schema.outputs, task.targets, strict=False))
    names = [target_names.get(name, name) for name in schema.names]
    if names and match_name(id_name, find_layout(read_bytes(truth_path), truth_path).names):
        names = []
    text_columns = [*task.targets, *schema.outputs] if schema.has_text_labels else ()
    id_names = [schema.id, id_name, *(schema.layout.key_columns if schema.layout else ())]
    truth = read_table(truth_path, names=names, exact=id_names, text=text_columns, index=schema.id)
    locate: RowLocator = partial(place, truth_path, names=names)
    if schema.layout and None not in (matches := match_names(schema.layout.header, truth)):
        truth = truth.rename(columns=dict(zip(matches, schema.layout.header, strict=True)))
        truth, locate = schema.layout.to_wide(truth, locate)

    def find_columns(*choices: Sequence[str]) -> list[str]:
        for choice in choices:
            if None not in (matches := match_names(choice, truth)):
                return list(map(str, matches))
        raise ValueError(f"{truth_path} needs the column {', '.join(choices[0][:8])}.")

    ids = truth[find_columns([id_name], [schema.id])[0]]
    reject_cells(find_repeated_ids(ids), ids, "is repeated or missing", locate)
    labels = truth[find_columns(task.targets, schema.outputs)]
    if task.classes and labels.shape[1] == 1:
        cells = labels.iloc[:, 0]
        y = encode_labels(cells, task.classes)
        y = np.where(y < 0, encode_labels(cells, schema.class_labels), y)
        reject_cells(y < 0, cells, "is not a class of the training rows", locate)
    else:
        y = parse_numbers(labels, locate)
        y = y.argmax(axis=1) if task.classes else y[:, 0] if y.shape[1] == 1 else y
    predictions, metric, inputs = read_predictions(schema, path, pd.Index(ids)), task.metric, {}
    if metric.grouped or metric.weighted or metric.columns:
        rows = data.require_test_ids().get_indexer(ids)
        reject_cells(rows < 0, ids, "is not an id of the test set", locate)
        test: Any = data.test
        table = test.iloc[rows].set_axis(truth.index)
        table = table.join(truth[truth.columns.difference(test.columns)])
        inputs = read_metric_inputs(metric, data.settings, table, "the test table or the truth")
    predictions = predictions if schema.form == "top" else task.postprocess(predictions)
    if np.isnan(score := metric(y, predictions, **inputs)):
        raise ValueError(f"{metric.name} is undefined on {truth_path}: its targets are all equal.")
    return {"score": score, "metric": metric.name, "rows": len(ids)}
