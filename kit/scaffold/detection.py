"""Infer a competition's id, target, task, metric and folds from its files."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from kit.io.formats import READER_ADVICE
from kit.io.labels import sort_classes
from kit.io.layout import match_name, match_names
from kit.io.nested import find_nested_columns
from kit.io.values import COMPANION_SUFFIXES
from kit.metrics import Metric, get_metric
from kit.problem.detection import infer_task
from kit.problem.targets import infer_classes
from kit.scaffold.layout_detection import detect_layout
from kit.scaffold.split_detection import find_group_column, find_time_column
from kit.sources.composite_ids import list_id_columns
from kit.sources.loading import Table, TableLoader
from kit.sources.sample_layouts import LongLayout
from kit.sources.sample_submission import has_class_columns, infer_sample_form, require_unique_ids
from kit.workspace.settings import DataSettings
from kit.workspace.task_schemas import TASK_SCHEMAS

_METRIC_BY_TASK = {"ranking": "apr"}  # takes precedence over the submission format
_METRIC_BY_FORM = {"label": "accuracy", "probability": "auc", "classes": "logloss", "value": "rmse"}


@dataclass
class DetectedSettings:
    """The user's settings and the inferred ones, keyed by dotted names such as `folds.group`.

    Parameters
    ----------
    values : dict
    reasons : dict of str
        An explanation of each inferred value.
    """

    values: dict[str, Any]
    reasons: dict[str, str] = field(default_factory=dict)

    def set_default(self, key: str, value: Any, reason: str) -> Any:
        """Record an inferred value, unless `key` already has a value.

        Parameters
        ----------
        key : str
        value : object
        reason : str

        Returns
        -------
        object
            The effective value of `key`.
        """
        if key not in self.values:
            self.values[key], self.reasons[key] = value, reason
        return self.values[key]


def detect_settings(
    settings: DetectedSettings, data_directory: Path, cache_directory: Path, module_directory: Path
) -> None:
    """Infer the settings that the user omitted, and add them to `settings`.

    Parameters
    ----------
    settings : DetectedSettings
        The user's settings. Their column names are normalized to those of the tables.
    data_directory : Path
    cache_directory : Path
        The directory in which parsed tables are cached.
    module_directory : Path
        The directory of the `reader` hook's module.

    Raises
    ------
    ValueError
        If a setting cannot be inferred. The message names the option to pass, and `--reader`.
    """
    metric_name = settings.values.get("metric", ":")
    metric = None if ":" in metric_name else get_metric(metric_name)
    try:
        is_complete = False
        while not is_complete:
            values = settings.values.items()
            options = {k.removeprefix("data."): v for k, v in values if k.startswith("data.")}
            directories = data_directory, cache_directory, module_directory
            loader = TableLoader(_parse_data_settings(options), *directories)
            is_complete = _detect_from_tables(settings, loader, metric)
    except (ValueError, FileNotFoundError) as error:
        if "--reader" in str(error) or "data.reader" in settings.values:
            raise
        error_type = ValueError if isinstance(error, ValueError) else FileNotFoundError
        raise error_type(f"{error} For any other layout: {READER_ADVICE}") from None


def _parse_data_settings(options: dict[str, Any]) -> DataSettings:
    if (id_format := options.get("id_format")) is not None and not list_id_columns(id_format):
        raise ValueError(f"--id-format must name columns in braces, got {id_format!r}.")
    return DataSettings(**options)


def _detect_from_tables(
    settings: DetectedSettings, loader: TableLoader, metric: Metric | None
) -> bool:
    """Infer the settings. Return False after adding one that changes how the tables are read."""
    overrides = dict(settings.values)
    tasks = [overrides["task"]] if "task" in overrides else metric and metric.tasks
    may_have_classes = not tasks or any(
        TASK_SCHEMAS[t].has_labels for t in tasks if t in TASK_SCHEMAS
    )

    @cache
    def load_tables(id_name: str | None, *targets: str) -> tuple[Table, Table | None]:
        # `Dataset` passes the same arguments, so it reuses the cache entries.
        label_names = targets if may_have_classes and len(targets) == 1 else ()
        train = loader.load_train(id_name, label_names)
        return train, loader.load_test(id_name, train) if loader.has_table("test") else None

    loader.find_paths("train")  # A missing training table is the first error to report.
    sample = loader.load_sample()
    sample_names = [] if sample is None else list(sample)
    assumed_id = overrides.get("id", sample_names[0] or "id" if sample_names else None)
    assumed_targets = overrides.get("target", sample_names[1:])
    train, test = load_tables(assumed_id, *assumed_targets)
    frames = train.frame, test.frame if test else None, sample
    if detection := detect_layout(loader, *frames, assumed_id, assumed_targets):
        for key, value in detection[0].items():
            settings.set_default(f"data.{key}", value, detection[1])
        return False
    for key in ("target", "drop", "folds.group", "folds.time"):
        if key in overrides:
            settings.values[key] = _resolve_column_names(overrides[key], train.frame, key)
    if test is None and sample is not None:
        raise ValueError(
            f"{loader.directory} has a sample submission but no test table. Pass --test FILE, or "
            "--id-format if the sample's ids join several training columns."
        )
    id_name = _detect_id(settings, test or train, sample)
    if not (assumed_id and match_name(id_name, [assumed_id])):
        assumed_id = id_name
        train, test = load_tables(assumed_id, *assumed_targets)
    if isinstance(loader.sample_layout, LongLayout):  # The test table may have these columns too.
        matches = match_names(sample_names[1:], train.frame)
        if None not in matches:
            settings.set_default("target", matches, "the sample submission's classes")
    if "target" not in settings.values:
        settings.set_default("target", *_infer_targets(train.frame, test, sample, id_name))
    targets = settings.values["target"]
    if len(targets) == 1:
        settings.values["target"] = targets[0]
        train, test = load_tables(assumed_id, *targets)
    _detect_task(settings, train.frame[targets], sample, id_name, metric, train.report.decimal)
    if test is not None and not {"folds.group", "folds.time"} & overrides.keys():
        ignored = {*targets, *settings.values.get("drop", []), *find_nested_columns(train.frame)}
        ignored |= {*train.report.errors, *test.report.errors}
        names = [name for name in train.frame if name in test.frame and name not in ignored]
        if name := find_time_column(train.frame, test.frame, names, id_name):
            settings.set_default("folds.time", name, "the test rows follow the training rows")
        elif name := find_group_column(train.frame, test.frame, [n for n in names if n != id_name]):
            settings.set_default("folds.group", name, "its values repeat, and none occurs in test")
    return True


def _resolve_column_names(names: Any, train: pd.DataFrame, key: str) -> Any:
    """Map a name, or a list of names, to the matching columns of `train`."""
    if not isinstance(names, str):
        return [_resolve_column_names(name, train, key) for name in names]
    if (name := match_name(names, train)) is None:
        raise ValueError(
            f"--{key.rpartition('.')[2]} {names}: the training table has no such column. It has "
            f"{', '.join(train.columns[:30])}."
        )
    return name


def _detect_id(settings: DetectedSettings, table: Table, sample: pd.DataFrame | None) -> str:
    """Set and return the id column. `table` is the test table if there is one, else train."""
    if "id" not in settings.values:
        return settings.set_default("id", *_infer_id(table, sample))
    settings.values["id"] = match_name(settings.values["id"], table.frame) or settings.values["id"]
    return settings.values["id"]


def _infer_id(table: Table, sample: pd.DataFrame | None) -> tuple[str, str]:
    """Return the name of the id column and the reason for the choice."""
    frame = table.frame
    if sample is None:
        if name := match_name("id", frame) or match_name("row_id", frame):
            return name, "inferred from the column name"
        raise ValueError("The id cannot be inferred without a sample submission. Pass --id COL.")
    ids, index = sample.iloc[:, 0], frame.iloc[:, 0] if table.report.has_index else None
    excluded = [*find_nested_columns(frame), *([] if index is None else [index.name])]
    frame = frame.drop(columns=excluded)
    names = match_names(sample, frame)
    for name in filter(None, names):
        if frame[name].is_unique and (name == names[0] or frame[name].notna().all()):
            if name == names[0]:
                require_unique_ids(ids)
            return name, "the sample submission's id column"
    require_unique_ids(ids)
    if names[0]:
        return names[0], "the sample submission's id column"
    for name, column in frame.items():
        if len(column) == len(ids) and column.is_unique and set(column.astype(str)) == set(ids):
            return name, f"it holds the sample submission's {ids.name}"
    if index is not None and ids.isin(index).all():
        return index.name, "the tables' unnamed first column holds the ids"
    if ids.iloc[0] in ("0", "1"):
        return ids.name or "id", "the tables have no id column, so row numbers are used"
    raise ValueError(
        f"No test column holds the sample submission's {ids.name!r}, such as {ids.iloc[0]!r}. "
        "Pass --id COL if one does, or --id-format if the id joins several columns."
    )


def _infer_targets(
    train: pd.DataFrame, test: Table | None, sample: Any, id_name: str
) -> tuple[list[str], str]:
    """Return the names of the target columns and the reason for the choice."""
    excluded = {id_name, *find_nested_columns(train)}
    if test is not None:  # Some test tables have an empty target column.
        excluded.update(test.frame.columns[test.frame.notna().any()])
    candidates = [n for n in train if n not in excluded and not str(n).endswith(COMPANION_SUFFIXES)]
    outputs = [] if sample is None else [n for n in sample if n and not match_name(n, [id_name])]
    if targets := [name for name in match_names(outputs, candidates) if name]:
        return targets, "named in the sample submission"
    if len(targets := [n for n in candidates if has_class_columns(train[n], outputs)]) == 1:
        return targets, "the sample submission's columns are its classes"
    if not candidates:
        raise ValueError(
            "The target is missing: the test table has every training column. The sample "
            f"submission's prediction columns are: {', '.join(outputs[:12]) or 'none'}. "
            "Pass --target COL, or --labels FILE if it is in another file."
        )
    if len(candidates) == 1:
        return candidates, "the only column that the test table lacks"
    raise ValueError(
        f"The target could be any of {', '.join(candidates[:12])}. Pass --target COL, or "
        "--labels FILE if it is in another file."
    )


def _detect_task(
    settings: DetectedSettings,
    y: pd.DataFrame,
    sample: pd.DataFrame | None,
    id_name: str,
    metric: Metric | None,
    decimal: str | None,
) -> None:
    """Set the task, the metric and, for two classes, their order."""
    task, reason, labels, classes = infer_task(y, sample, id_name, metric, decimal, settings.values)
    settings.set_default("task", task, reason)
    form, k = infer_sample_form(sample, id_name, task, classes)
    default_metric = _METRIC_BY_TASK.get(task) or _METRIC_BY_FORM.get(form, f"map@{k}")
    reason = "a guess from the sample submission; pass --metric to override it"
    settings.set_default("metric", default_metric, reason)
    if len(classes) == 2:
        ordered, reason = infer_classes(labels, sample, id_name, task)
        if reason and (isinstance(ordered[0], str) or ordered != sort_classes(labels)):
            settings.set_default("classes", ordered, reason)
