"""Detect composite ids, long-format submissions, a missing test table and a file of labels."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from kit.io.archives import list_tables
from kit.io.formats import UNSUPPORTED_SUFFIX
from kit.io.layout import match_name, match_names
from kit.io.nested import find_nested_columns
from kit.io.tables import read_parts
from kit.io.values import MISSING
from kit.scaffold.id_detection import match_test_columns, match_train_columns
from kit.sources.composite_ids import list_id_columns
from kit.sources.discovery import LABELS_NAME, group_parts
from kit.sources.loading import TableLoader
from kit.sources.sample_submission import has_class_columns

type Detection = tuple[dict[str, Any], str] | None  # keys of [data], and the reason for them


def detect_layout(
    loader: TableLoader,
    train: pd.DataFrame,
    test: pd.DataFrame | None,
    sample: pd.DataFrame | None,
    id_name: str | None,
    targets: list[str],
) -> Detection:
    """Find the next settings under [data] that the tables need in order to be read.

    Parameters
    ----------
    loader : TableLoader
    train, test, sample : DataFrame or None
        The tables, as `loader` reads them.
    id_name : str or None
        The assumed id column.
    targets : list of str
        The user's targets, or else the sample submission's prediction columns.

    Returns
    -------
    (dict, str) or None
        The settings and the reason for them. The caller applies them and calls again.
    """
    if sample is not None and sample.shape[1] > 1:
        table = train if test is None else test
        if detection := _detect_row_keys(loader, table, sample, id_name, targets):
            return detection
        if test is None and (id_column := match_name(str(id_name), train)):
            rows = train[train[id_column].astype(str).isin(sample.iloc[:, 0])]
            is_empty = rows.isna() | rows.isin(["", *MISSING])
            if is_empty.all().any():  # Any training rows that the sample lists are unlabelled.
                return {"test_from_sample": True}, "there is no test table"
    if loader.options.labels or loader.options.reader:
        return None
    return _detect_labels(loader, train, test, id_name, targets)


def _detect_row_keys(
    loader: TableLoader,
    table: pd.DataFrame,
    sample: pd.DataFrame,
    id_name: str | None,
    targets: list[str],
) -> Detection:
    """Relate the sample's rows to `table`, which is the test table if there is one, else train."""
    ids = sample.iloc[:, 0]
    if not any(sample[name].is_unique for name in sample.columns[:-1]):
        return None if loader.sample_layout else _detect_key_columns(table, sample)
    is_known = loader.options.id_format or match_name(str(id_name), table)
    if is_known or ids.hasnans or not ids.is_unique or ids.iloc[0].isdecimal():
        return None
    has_test = loader.has_table("test")
    cells = loader.load_text("test" if has_test else "train")
    excluded = {*match_names(targets, cells), *find_nested_columns(table)}
    cells = cells[[name for name in cells if name in table and name not in excluded]]
    if any(column.eq(ids.iloc[0]).any() for _, column in cells.items()):
        return None
    if has_test:
        id_format = match_test_columns(ids, cells)
    else:
        id_format = match_train_columns(ids, cells, table)
    if id_format:
        return {"id_format": id_format}, f"the sample submission has ids such as {ids.iloc[0]}"
    if has_test and sample.shape[1] == 2 and not loader.sample_layout:
        return _detect_class_suffixes(ids, cells)
    return None


def _detect_key_columns(table: pd.DataFrame, sample: pd.DataFrame) -> Detection:
    """Interpret a sample submission in which only several columns identify a row."""
    keys: list[str] = []
    for name in sample.columns[:-1]:
        if not keys or sample.duplicated(keys).any():
            keys.append(name)
    if sample.duplicated(keys).any():
        return None
    if None not in (matches := match_names(keys, table)):
        id_format = "_".join(f"{{{name}}}" for name in matches)
        return {"id_format": id_format}, "these columns identify the sample submission's rows"
    if sample.shape[1] != 3 or sample[keys].nunique().prod() != len(sample):
        return None
    candidates = [name for name, match in zip(keys, matches, strict=True) if match is None]
    name = min(candidates, key=lambda name: sample[name].nunique())
    return {"class_column": name}, "the sample submission has a row for each id and class"


def _detect_class_suffixes(ids: pd.Series, test: pd.DataFrame) -> Detection:
    """Interpret ids that consist of a test id, a separator and a class."""
    first_id = ids.iloc[0]
    for _, column in test.items():
        prefixes = [cell for cell in column.dropna() if first_id.startswith(cell)]
        if not (prefixes and column.is_unique):
            continue
        prefix = max(prefixes, key=len)
        if separator := re.match(r" \w |[\W_]+", first_id.removeprefix(prefix)):
            start = prefix + separator[0]
            suffixes = ids[ids.str.startswith(start)].str.removeprefix(start).tolist()
            if len(suffixes) > 1 and len(ids) == len(suffixes) * len(test):
                settings = {"class_suffixes": suffixes, "class_separator": separator[0]}
                return settings, "the sample submission has a row for each id and class"
    return None


def _detect_labels(
    loader: TableLoader,
    train: pd.DataFrame,
    test: pd.DataFrame | None,
    id_name: str | None,
    targets: list[str],
) -> Detection:
    """Find the file that has the targets, if the training table does not."""
    shared = set() if test is None else set(test.columns[test.notna().any()])
    extra = train[[name for name in train if name not in shared and name != id_name]]
    if any(match_names(targets, train)) or _has_targets(extra, targets):
        return None
    used = {path for role in ("train", "test", "sample") for path in loader.find_paths(role)}
    id_columns = list_id_columns(loader.options.id_format or "")
    matches, fallbacks = [], []
    for name, paths in group_parts(list_tables(loader.directory)):
        is_named = bool(LABELS_NAME.fullmatch(name))
        if used & set(paths) or UNSUPPORTED_SUFFIX.search(paths[0].name):
            continue
        if re.search("test|submi|sample", name) or not (is_named or extra.columns.empty):
            continue
        try:
            labels = read_parts(paths, exact=True)
        except ValueError:  # A file that is named as labels must be readable.
            if is_named:
                raise
            continue
        has_id = match_name(str(id_name), labels) or any(match_names(id_columns, labels))
        if has_id or len(labels) == len(train):
            if _has_targets(labels, targets):
                matches.append(_format_pattern(paths, loader.directory))
            elif is_named:
                fallbacks.append(_format_pattern(paths, loader.directory))
    if len(candidates := matches or fallbacks) > 1:
        raise ValueError(f"The targets could be in {' or '.join(candidates)}. Pass --labels FILE.")
    return ({"labels": candidates[0]}, "the training table has no target") if candidates else None


def _has_targets(table: pd.DataFrame, names: list[str]) -> bool:
    table = table.drop(columns=find_nested_columns(table))
    has_classes = (has_class_columns(column, names) for _, column in table.items())
    return bool(names) and (None not in match_names(names, table) or any(has_classes))


def _format_pattern(paths: list[Path], directory: Path) -> str:
    """Return the file name, or the glob pattern of the parts, relative to `directory`."""
    name = re.sub(r"\d+", "*", paths[0].name) if len(paths) > 1 else paths[0].name
    return paths[0].with_name(name).relative_to(directory).as_posix()
