"""A competition's tables, read once and checked against its settings."""

import gc
from collections.abc import Collection
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kit.fingerprint.hashing import digest
from kit.io.column_types import infer_column_type, parse_integers
from kit.io.formats import READER_ADVICE
from kit.io.frames import is_text, replace_columns
from kit.io.inputs import row_hashes
from kit.io.labels import find_missing_labels, parse_labels
from kit.io.layout import match_name
from kit.io.nested import find_nested_columns, flatten_column
from kit.io.tables import report_problems
from kit.io.values import COMPANION_SUFFIXES, MISSING, UNIT_SUFFIX
from kit.sources.loading import Table, TableLoader
from kit.workspace.hooks import load_hook
from kit.workspace.settings import Settings
from kit.workspace.task_schemas import TASK_SCHEMAS

# A test column is empty by design if the training missing rate explains it this rarely.
_MAX_CHANCE_PROBABILITY = 1e-3


class Dataset:
    """A competition's tables. Each is loaded and validated on first access.

    It is available as `comp.tables`. `comp.tables["name"]` returns a copy of a named table:
    "train", "test", "sample" or a side table.

    Parameters
    ----------
    settings : Settings
    directory : Path
        The data directory.
    cache_directory : Path
        The directory of the parsed tables.
    module_directory : Path
        The directory of the modules that define the hooks in `settings`.
    """

    def __init__(
        self, settings: Settings, directory: Path, cache_directory: Path, module_directory: Path
    ) -> None:
        self.settings, self.directory = settings, directory
        self.loader = TableLoader(settings.data, directory, cache_directory, module_directory)
        self._module_directory, self._schema = module_directory, TASK_SCHEMAS[settings.task]

    def __getitem__(self, name: str) -> pd.DataFrame | None:
        """Return a copy of the table `name`: "train", "test", "sample", or a side table."""
        if name not in ("train", "test", "sample"):
            return self.loader.load_side_table(name)
        return None if (table := getattr(self, name)) is None else table.copy()

    @cached_property
    def train(self) -> pd.DataFrame:
        """The training rows that have a target, with their ids."""
        settings, frame = self.settings, self._ensure_ids(self._train_table, "train")
        if not self.is_labelled.all():
            frame = frame[self.is_labelled].reset_index(drop=True)
        required = [*settings.targets, settings.folds.column, settings.training.weight]
        for name in filter(None, required):
            is_missing = frame[name].isna()
            self.raise_for_invalid_rows("train", is_missing, f"{name!r} is missing", "Fill it in.")
        columns = {name: parse_labels(frame[name]) for name in self._label_columns}
        frame = replace_columns(frame, columns | self._flatten_nested_columns(frame, frame))
        self._require_columns(frame, settings.drop)
        return frame

    @cached_property
    def is_labelled(self) -> np.ndarray:
        """A mask of the rows of the training files that have a target. `train` holds only those."""
        frame, targets = self._train_table.frame, self.settings.targets
        if self._label_columns:
            is_missing = find_missing_labels(
                frame[targets[0]], self.settings.classes, self._schema.has_two_classes
            )
        else:
            is_missing = frame[targets].isna().to_numpy().all(axis=1)
        if is_missing.all():
            source = self._describe_table("train")
            raise ValueError(
                f"The target {targets[0]!r} is missing in every row of {source}. "
                "Name another with --target COL (`target` in competition.toml)."
            )
        return ~is_missing

    @cached_property
    def test(self) -> pd.DataFrame | None:
        """The test table, with the column names and dtypes of the training table."""
        if not self.loader.has_table("test"):
            return None
        table = self.loader.load_test(self.settings.id, self._train_table, self.settings.targets)
        unused = {*self._non_feature_columns, *table.frame.columns.difference(self.train.columns)}
        unused -= {self.settings.folds.time, self.settings.folds.group}
        locate = partial(self.loader.format_location, "test")
        report_problems(table.frame, table.report, locate, unused)
        frame = self._ensure_ids(table, "test")
        if self.settings.data.test_from_sample:
            is_labelled = frame[self.settings.id].astype(str).isin(self.ids)
            reason = "the sample submission's id is that of a training row with a target"
            advice = f"If there is a test table, pass --test FILE. Otherwise: {READER_ADVICE}"
            self.raise_for_invalid_rows("test", is_labelled, reason, advice)
        return replace_columns(frame, self._flatten_nested_columns(frame, self.train))

    @cached_property
    def sample(self) -> pd.DataFrame | None:
        """The sample submission, as text, with one row for each id."""
        return self.loader.load_sample()

    @cached_property
    def ontology(self) -> Any:
        """The ontology of the target's terms, or None if the settings name none."""
        reference = self.settings.data.ontology
        return self.load_hook(reference)(self.directory) if reference else None

    @cached_property
    def ids(self) -> pd.Index:
        """The training rows' ids, as text."""
        return pd.Index(self.train[self.settings.id].astype(str))

    @cached_property
    def test_ids(self) -> pd.Index | None:
        """The test rows' ids, as text."""
        return None if self.test is None else pd.Index(self.test[self.settings.id].astype(str))

    @cached_property
    def columns(self) -> list[str]:
        """The columns that may become features, which have values in the test table too."""
        excluded = set(self.empty_columns)
        return [name for name in self._shared_columns if name not in excluded]

    @cached_property
    def empty_columns(self) -> list[str]:
        """The training columns that are empty in the test table, unless chance explains that."""
        if self.test is None:
            return []
        train, test, names = self.train, self.test, []
        for name in self._shared_columns:
            if _count_missing(test[name]) == len(test):
                missing_count = _count_missing(train[name])
                probability = ((missing_count + 1) / (len(train) + 2)) ** len(test)
                if missing_count < len(train) and probability < _MAX_CHANCE_PROBABILITY:
                    names.append(name)
        return names

    @cached_property
    def nested_columns(self) -> list[str]:
        """The columns of lists, structs, maps or bytes. Other columns encode them as features."""
        return find_nested_columns(self._train_table.frame)

    @cached_property
    def id_is_feature(self) -> bool:
        """Whether the id is informative: a date, or a code with at least two varying fields."""
        if self.settings.id in self.settings.drop or self.settings.data.id_format:
            return False
        ids = self.train[self.settings.id]
        if (column_type := infer_column_type(ids)) != "code":
            return column_type == "date"
        sampled_ids = ids.iloc[:: max(1, len(ids) // 5000)]
        counts = sampled_ids.str.split(r"[/_|-]", regex=True, expand=True).nunique()
        return bool((counts > 1).sum() > 1 and counts.between(2, len(sampled_ids) / 10).any())

    @cached_property
    def row_hashes(self) -> np.ndarray:
        """A hash of each training row's features; exact duplicates share one."""
        is_date = self.id_is_feature and infer_column_type(self.train[self.settings.id]) == "date"
        columns = [*self.columns, self.settings.id] if is_date or not self.columns else self.columns
        return row_hashes(self.train[columns])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the ids and features of both tables, independent of the pandas version."""
        tables = [row_hashes(self.ids.to_frame()), self.row_hashes]
        if self.test is not None:
            tables.append(row_hashes(self.test[[self.settings.id, *self.columns]]))
        return digest(self.columns, tables)

    def require_test_ids(self) -> pd.Index:
        """Return `test_ids`, or raise ValueError if there is no test table."""
        if self.test_ids is None:
            raise ValueError(f"There is no test table in {self.directory}, so nothing to submit.")
        return self.test_ids

    def release_memory(self) -> None:
        """Free the loaded tables. They are loaded again from the cache on the next access."""
        for name in ("train", "test", "sample", "_train_table"):
            vars(self).pop(name, None)
        self.loader.release_memory()
        gc.collect()
        pa.default_memory_pool().release_unused()

    def load_hook(self, reference: str) -> Any:
        """Load the object that `reference`, a `module:function` in the settings, names."""
        return load_hook(reference, self._module_directory)

    def raise_for_invalid_rows(
        self, table_name: str, invalid_mask: Any, reason: str, advice: str = ""
    ) -> None:
        """Raise ValueError with the location of the first row in `invalid_mask`, if any.

        Parameters
        ----------
        table_name : {"train", "test"}
        invalid_mask : array-like of bool, of shape (n_rows,)
        reason, advice : str
            The cause and the next step, for the message.
        """
        rows = np.flatnonzero(invalid_mask)
        if len(rows):
            if table_name == "train" and len(invalid_mask) < len(self.is_labelled):
                rows = np.flatnonzero(self.is_labelled)[rows]
            location = self.loader.format_location(table_name, rows[0])
            suffix = f" (as in {len(rows) - 1} more rows)" if len(rows) > 1 else ""
            raise ValueError(f"{location}: {reason}{suffix}. {advice}".strip())

    @property
    def _non_feature_columns(self) -> set[str | None]:
        settings = self.settings
        group = None if self._schema.is_group_feature else settings.folds.group
        names = {settings.id, *settings.targets, *settings.drop, settings.folds.column, group}
        names.add(settings.training.weight)
        return names | {f"{name}{suffix}" for name in names for suffix in COMPANION_SUFFIXES}

    @property
    def _shared_columns(self) -> list[str]:
        test = self.train if self.test is None else self.test
        names = set(test.columns.tolist()) - self._non_feature_columns - set(self.nested_columns)
        return [name for name in self.train.columns.tolist() if name in names]

    @property
    def _label_columns(self) -> list[str]:
        settings = self.settings
        return settings.targets if self._schema.has_labels and len(settings.targets) == 1 else []

    @cached_property
    def _train_table(self) -> Table:
        """All the rows of the training files, with the column names of the settings."""
        settings, folds = self.settings, self.settings.folds
        numeric = [*settings.targets, settings.training.weight]
        required = list(filter(None, [*numeric, folds.group, folds.time, folds.column]))
        names = dict.fromkeys([settings.id, *required, *settings.drop])
        table = self.loader.load_train(settings.id, self._label_columns).rename_columns(names)
        if folds.group in table.report.invalid_cells:  # Those strings are group labels.
            unparsed = [*self._label_columns, str(folds.group)]
            table = self.loader.load_train(settings.id, unparsed).rename_columns(names)
        self._require_columns(table.frame, required)
        report, locate = table.report, partial(self.loader.format_location, "train")
        for name in filter(None, numeric):
            if name in report.invalid_cells:
                row, cell, _ = report.invalid_cells[name]
                message = f"{cell!r} is not a number. Correct it, or leave it empty."
                report.errors[name] = row, message
            elif f"{name}{UNIT_SUFFIX}" in table.frame:
                units = table.frame[f"{name}{UNIT_SUFFIX}"].dropna()
                message = f"the units {', '.join(units.unique())} are mixed. Convert them to one."
                report.errors[name] = (units != units.iloc[0]).idxmax(), message
        for name in set(required) & set(find_nested_columns(table.frame)):
            report.errors[name] = 0, f"lists and structs cannot be targets or keys. {READER_ADVICE}"
        report_problems(table.frame, report, locate, set(settings.drop) - set(required))
        return table

    def _describe_table(self, table_name: str) -> str:
        paths = self.loader.find_paths(table_name)
        source = self.settings.data.reader or "the sample submission"
        return str(paths[0]) if paths else f"The {table_name} table of {source}"

    def _require_columns(self, frame: pd.DataFrame, names: Collection[str]) -> None:
        if missing := [name for name in names if name not in frame]:
            raise ValueError(
                f"{self._describe_table('train')} has no column {missing[0]!r}, which "
                f"competition.toml names. Its columns are {_format_columns(frame)}."
            )

    def _flatten_nested_columns(self, frame: pd.DataFrame, train: pd.DataFrame) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for name in self.nested_columns:
            if name in frame and name not in self.settings.drop:
                columns |= flatten_column(frame[name], train[name])
        return columns

    def _ensure_ids(self, table: Table, table_name: str) -> pd.DataFrame:
        name, frame = self.settings.id, table.frame
        if table.report.has_index or name not in frame:
            frame = self._infer_ids(frame, table_name)
        ids = frame[name]
        self.raise_for_invalid_rows(table_name, ids.isna(), f"the id {name!r} is missing")
        # Ids become integers only if they convert back to the same text, which 007 does not.
        if is_text(ids) and (integers := parse_integers(ids)) is not None:
            frame = frame.assign(**{name: (ids := pd.Series(integers, ids.index))})
        if not pd.Index(ids).is_unique:
            is_duplicate = ids.duplicated()
            reason = f"the id {str(ids[is_duplicate].iloc[0])!r} is repeated"
            advice = f"If several columns together identify a row: {READER_ADVICE}"
            self.raise_for_invalid_rows(table_name, is_duplicate, reason, advice)
        return frame

    def _infer_ids(self, frame: pd.DataFrame, table_name: str) -> pd.DataFrame:
        """Take the ids from an unnamed first column, if it has them, or use row numbers."""
        name, sample, sample_ids = self.settings.id, self.sample, None
        if sample is not None:
            sample_ids = sample[match_name(name, sample) or sample.columns[0]]
        start = self._find_first_row_number(sample_ids, frame, table_name)
        if name in frame:
            index = frame[name]
            if table_name == "test":
                has_ids = sample_ids is not None and sample_ids.isin(index).all()
            else:
                has_ids = index.is_unique and not _is_row_counter(index, 0) and not index.hasnans
            if has_ids or start is None:
                return frame
            if parse_integers(index) is None:
                frame = frame.rename(columns={name: "index"})
            else:
                frame = frame.drop(columns=name)
        if start is None:
            raise ValueError(
                f"{self._describe_table(table_name)} has no id column {name!r}; it has "
                f"{_format_columns(frame)}. Name it with --id COL (`id` in "
                f"competition.toml). If the id joins several columns: {READER_ADVICE}"
            )
        ids = pd.Series(np.arange(start, start + len(frame)), name=name)
        return pd.concat([ids, frame], axis=1)

    def _find_first_row_number(
        self, sample_ids: Any, frame: pd.DataFrame, table_name: str
    ) -> int | None:
        """Return the number of the first row, if row numbers can serve as the table's ids."""
        if sample_ids is not None and (table_name == "train" or len(sample_ids) == len(frame)):
            for start in (0, 1):
                if _is_row_counter(sample_ids, start):
                    return start
        if table_name == "train" and self.loader.has_table("test"):
            test = self.loader.load_test(self.settings.id, self._train_table)
            if match_name(self.settings.id, test.frame):  # Only the test rows have ids.
                return 0
        return None


def _format_columns(frame: pd.DataFrame) -> str:
    return ", ".join(map(str, frame.columns[:30]))


def _is_row_counter(ids: pd.Series, start: int) -> bool:
    integers = parse_integers(ids)
    return integers is not None and np.array_equal(integers, np.arange(start, start + len(ids)))


def _count_missing(column: pd.Series) -> int:
    return int((column.isna() | column.isin(MISSING) if is_text(column) else column.isna()).sum())
