"""Load a competition's tables, from its files or its `reader` hook, in one schema."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kit.io.archives import list_tables
from kit.io.frames import convert_to_text, parse_frame, replace_columns
from kit.io.layout import match_name, match_names
from kit.io.nested import find_nested_columns
from kit.io.parsing import ParseReport
from kit.io.schema import conform_table, list_unparsed_columns
from kit.io.tables import drop_attrs, place, report_problems
from kit.sources import table_cache
from kit.sources.composite_ids import compose_ids, list_id_columns, split_ids
from kit.sources.discovery import find_parts, group_parts
from kit.sources.sample_layouts import KeyColumnsLayout, SampleLayout, create_layout
from kit.sources.sample_submission import find_sample_id_column
from kit.workspace.hooks import load_hook
from kit.workspace.settings import DataSettings

_ROLES = "train", "test", "sample"


@dataclass
class Table:
    """A frame with the report of parsing it.

    Parameters
    ----------
    frame : DataFrame of shape (n_rows, n_columns)
    report : ParseReport
    """

    frame: pd.DataFrame
    report: ParseReport

    def rename_columns(self, names: Collection[str]) -> "Table":
        """Rename the columns that match `names` except for letter case and spacing.

        Parameters
        ----------
        names : collection of str
            The names to adopt.

        Returns
        -------
        Table
        """
        missing_names = [name for name in names if name not in self.frame]
        pairs = zip(match_names(missing_names, self.frame), missing_names, strict=True)
        mapping = {old: new for old, new in pairs if old is not None and old not in names}
        if not mapping:
            return self
        return Table(self.frame.rename(columns=mapping), self.report.rename_columns(mapping))


class TableLoader:
    """Loader of a competition's train, test and sample tables.

    Parameters
    ----------
    options : DataSettings
        The [data] section of competition.toml.
    directory : Path
        The directory of the data files.
    cache_directory : Path
        The directory in which large tables are cached.
    module_directory : Path
        The directory from which the `reader` hook is loaded.
    """

    def __init__(
        self, options: DataSettings, directory: Path, cache_directory: Path, module_directory: Path
    ) -> None:
        self.options, self.directory = options, directory
        self._cache_directory, self._module_directory = cache_directory, module_directory
        self._label_rows: np.ndarray | None = None  # each training row's index in the labels

    def find_paths(self, role: str) -> list[Path]:
        """Find the files of a table.

        Parameters
        ----------
        role : {"train", "test", "sample", "labels"}

        Returns
        -------
        list of Path
            Empty if the table has no file of its own, or if the `reader` hook returns it.
        """
        if role == "labels":
            pattern = self.options.labels
            return find_parts(self.directory, role, pattern) if pattern else []
        if role == "test" and self.options.test_from_sample:
            return []
        if self.options.reader and (role != "sample" or "sample" in self.reader_frames):
            return []
        return find_parts(self.directory, role, getattr(self.options, role))

    def has_table(self, role: str) -> bool:
        """Return whether a table exists.

        Parameters
        ----------
        role : {"train", "test"}

        Returns
        -------
        bool
        """
        if role == "test" and self.options.test_from_sample:
            return True
        if self.options.reader:
            return self.reader_frames.get(role) is not None
        return bool(self.find_paths(role))

    def format_location(self, role: str, row: int) -> str:
        """Format a row's location for an error message.

        Parameters
        ----------
        role : {"train", "test", "sample", "labels"}
        row : int
            The row index, from 0.

        Returns
        -------
        str
        """
        paths = self.find_paths(role)
        location = place(paths, row) if paths else f"Row {row + 1} of the {role} table"
        if role == "train" and self._label_rows is not None and self._label_rows[row] >= 0:
            location += f" (with {self.format_location('labels', self._label_rows[row])})"
        return location

    def load_train(self, id_name: str | None, unparsed: Collection[str] = ()) -> Table:
        """Load the training table, joined with the file of labels if there is one.

        Parameters
        ----------
        id_name : str or None
            The id column, which is not parsed.
        unparsed : collection of str
            Other columns whose text is not parsed.

        Returns
        -------
        Table
        """
        train = self._load_table("train", id_name, unparsed)
        if not self.options.labels:
            return train
        labels = self._load_table("labels", id_name, unparsed)
        self._label_rows = self._match_labels(train, labels, id_name)
        return _join_labels(train, labels, self._label_rows, id_name)

    def load_test(self, id_name: str | None, train: Table, ignored: Collection[Any] = ()) -> Table:
        """Load the test table, with the column names and types of the training table.

        Parameters
        ----------
        id_name : str or None
            The id column, which is not parsed.
        train : Table
        ignored : collection of str
            Columns that are not converted to the training table's types.

        Returns
        -------
        Table
        """
        unparsed = [
            name for name in list_unparsed_columns(train.frame, train.report) if name != id_name
        ]
        if self.options.test_from_sample:
            test = self._derive_test(id_name or "id", train)
        else:
            test = self._load_table("test", id_name, unparsed).rename_columns(train.frame.columns)
        if test.report.delimiter == train.report.delimiter:
            test.report.decimal = test.report.decimal or train.report.decimal
        ignored = {id_name, *ignored, *find_nested_columns(train.frame)}
        frame = conform_table(test.frame, test.report, train.frame, train.report, ignored)
        return Table(frame, test.report)

    def load_sample(self) -> pd.DataFrame | None:
        """Load the sample submission as text, with one row for each id, if there is one."""
        if self.sample_layout is None:
            return self._read_sample()
        locate = partial(self.format_location, "sample")
        return self.sample_layout.to_wide(self.sample_layout.sample, locate)[0]

    @cached_property
    def sample_layout(self) -> SampleLayout | None:
        """The sample submission's layout, unless it has one id column with unique values."""
        options = self.options
        has_layout = options.id_format or options.class_column or options.class_suffixes
        sample = self._read_sample() if has_layout else None
        return None if sample is None else create_layout(sample, options)

    def load_text(self, role: str, names: list[str] | None = None) -> pd.DataFrame:
        """Load a table whose cells have the exact text of the file.

        Parameters
        ----------
        role : {"train", "test", "labels"}
        names : list of str, optional
            The columns that must be text. By default, all of them.

        Returns
        -------
        DataFrame of shape (n_rows, n_columns)
        """
        if not (paths := self.find_paths(role)):
            return self.reader_frames[role].reset_index(drop=True).apply(convert_to_text)
        # A cache directory has one entry for each table, so the text needs its own directory.
        directory = self._cache_directory / "text"
        return drop_attrs(table_cache.read_cached_table(paths, directory, exact=names or True))

    def _read_sample(self) -> pd.DataFrame | None:
        if self.options.reader and "sample" in self.reader_frames:
            sample = self.reader_frames["sample"]
            return None if sample is None else sample.astype(str)
        if not (paths := self.find_paths("sample")):
            return None
        sample = table_cache.read_cached_table(paths, self._cache_directory, exact=True, index="")
        has_index, sample = sample.attrs["has_index"], drop_attrs(sample)
        # An unnamed column before the ids is a saved row counter; otherwise it holds the ids.
        if has_index and sample.shape[1] > 2:
            second_column = sample.iloc[:, 1]
            if second_column.is_unique and not second_column.str.fullmatch(r"0\.\d+(e-\d+)?").any():
                return sample.iloc[:, 1:]
        return sample

    def load_side_table(self, name: str) -> pd.DataFrame:
        """Load the table `name`: one that the reader returns, or a file named without suffixes."""
        if self.options.reader:
            tables = [pair for pair in self.reader_frames.items() if pair[1] is not None]
        else:
            tables = group_parts(list_tables(self.directory))
        if len(matches := [table for key, table in tables if match_name(name, [key])]) != 1:
            raise ValueError(
                f"{self.directory} has {len(matches)} tables named {name!r}, not 1. Its tables "
                f"are {', '.join(sorted(key for key, _ in tables))}."
            )
        if self.options.reader:
            return matches[0].copy()
        options = self.options.model_dump(include={"text", "decimal", "day_first"})
        frame = table_cache.read_cached_table(matches[0], self._cache_directory, **options)
        report_problems(frame, ParseReport(**frame.attrs), partial(place, matches[0]), set())
        return drop_attrs(frame)

    def release_memory(self) -> None:
        """Drop the frames that the reader returned."""
        vars(self).pop("reader_frames", None)

    @cached_property
    def reader_frames(self) -> dict[str, Any]:
        """The tables that the `reader` hook returns, by name."""
        reader = str(self.options.reader)
        frames = load_hook(reader, self._module_directory)(self.directory)
        if isinstance(frames, tuple | list) and len(frames) in (2, 3):
            frames = dict(zip(_ROLES, frames, strict=False))
        is_valid = isinstance(frames, dict) and frames.get("train") is not None
        if not (is_valid and all(isinstance(f, pd.DataFrame | None) for f in frames.values())):
            raise ValueError(
                f"The reader {reader} must return (train, test), (train, test, sample) or a dict "
                "of named tables, as DataFrames, with None for a test table that does not exist."
            )
        return frames

    def _derive_test(self, id_name: str, train: Table) -> Table:
        """Build the test table from the sample submission's ids."""
        if (sample := self.load_sample()) is None:
            raise ValueError(f"`test_from_sample` needs a sample submission in {self.directory}.")
        ids = sample[find_sample_id_column(sample, id_name)]
        id_name = match_name(id_name, train.frame) or id_name
        report = ParseReport(train.report.decimal, train.report.day_first)
        if id_name in train.frame:  # The test rows may be the unlabelled training rows.
            train_ids = train.frame[id_name].astype(str)
            if ids.isin(train_ids).all():
                frame = train.frame[train_ids.isin(ids)].reset_index(drop=True)
                return Table(frame, replace(report, notations=train.report.notations))
        frame = ids.to_frame(id_name)
        if id_format := self.options.id_format:
            names = list_id_columns(id_format)
            if isinstance(layout := self.sample_layout, KeyColumnsLayout):
                cells = layout.sample[layout.key_columns]
            else:
                cells = split_ids(id_format, ids, self.load_text("train", names))
            frame = pd.concat([frame, cells], axis=1)
        return Table(frame, report).rename_columns(train.frame.columns)

    def _match_labels(self, train: Table, labels: Table, id_name: str | None) -> np.ndarray:
        """Return each training row's index in `labels`, or -1 if it has none."""
        path = self.find_paths("labels")[0]
        train_key, label_key = (match_name(id_name or "id", t.frame) for t in (train, labels))
        if train_key is None or label_key is None:
            if len(labels.frame) != len(train.frame):
                raise ValueError(
                    f"{path} has {len(labels.frame)} rows and the training table has "
                    f"{len(train.frame)}, but they share no id column {id_name!r}. Pass --id COL."
                )
            return np.arange(len(train.frame))
        ids, label_ids = train.frame[train_key].astype(str), labels.frame[label_key].astype(str)
        for is_invalid, reason in [
            (label_ids.duplicated(), "is repeated"),
            (~label_ids.isin(ids), "is not in the training table"),
        ]:
            if is_invalid.any():
                row = int(is_invalid.argmax())
                raise ValueError(
                    f"{self.format_location('labels', row)}: the id {label_ids.iloc[row]!r} "
                    f"{reason}. Check --train and --labels."
                )
        return pd.Index(label_ids).get_indexer(ids)

    def _load_table(self, role: str, id_name: str | None, unparsed: Collection[str]) -> Table:
        """Read a table, and add its composite id if it has no id column."""
        table, id_format = self._read_table(role, id_name, unparsed), self.options.id_format
        id_name = id_name or "id"
        if not id_format or (match_name(id_name, table.frame) and not table.report.has_index):
            return table
        names = list_id_columns(id_format)
        if role == "labels" and not any(match_names(names, table.frame)):
            return table
        ids = compose_ids(id_format, self.load_text(role, names), f"The {role} table")
        if role == "train" and not (self.options.labels or self.options.test_from_sample):
            # Only the test rows need the sample's ids, so repeated training keys are numbered.
            counts = ids.groupby(ids).cumcount()
            ids = ids.mask(counts > 0, ids + "#" + counts.astype(str))
        frame = table.frame.drop(columns=id_name, errors="ignore")
        frame = pd.concat([ids.rename(id_name), frame], axis=1)
        return Table(frame, replace(table.report, has_index=False))

    def _read_table(self, role: str, id_name: str | None, unparsed: Collection[str]) -> Table:
        options = self.options
        if not options.reader or role == "labels":
            frame = table_cache.read_cached_table(
                self.find_paths(role),
                self._cache_directory,
                text=options.text,
                exact=[id_name] if id_name else [],
                unparsed=list(unparsed),
                index=id_name,
                decimal=options.decimal,
                day_first=options.day_first,
                assume_decimal=role != "test",
            )
            return Table(drop_attrs(frame), ParseReport(**copy.deepcopy(frame.attrs)))
        frame = drop_attrs(self.reader_frames[role])
        has_id = id_name is not None and match_name(id_name, frame)
        frame = frame.reset_index(drop=bool(has_id) or frame.index.name in (None, *frame))
        text = [name for name in match_names(options.text, frame) if name]
        frame = replace_columns(frame, {name: convert_to_text(frame[name]) for name in text})
        report = ParseReport(options.decimal or ".", options.day_first)
        unparsed_names = match_names(filter(None, [id_name, *text, *unparsed]), frame)
        return Table(parse_frame(frame, report, set(unparsed_names)), report)


def _join_labels(train: Table, labels: Table, rows: np.ndarray, id_name: str | None) -> Table:
    """Add the columns of `labels` to `train`. `rows` has each training row's index in `labels`."""
    labels = labels.rename_columns(train.frame.columns)
    names = labels.frame.columns.difference([match_name(id_name or "id", train.frame)], sort=False)
    columns = labels.frame[names].reindex(rows).set_axis(train.frame.index)
    report = train.report
    report.notations |= labels.report.notations
    for name, (row, cell, count) in labels.report.invalid_cells.items():
        report.invalid_cells[name] = int(np.argmax(rows == row)), cell, count
    for name, (row, message) in labels.report.errors.items():
        report.errors[name] = int(np.argmax(rows == row)), message
    return Table(replace_columns(train.frame, dict(columns.items())), report)
