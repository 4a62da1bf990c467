"""Convert between the sample submission's layout and a wide table with one row for each id."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from kit.io.formats import READER_ADVICE
from kit.io.layout import match_names
from kit.sources.composite_ids import compose_ids, list_id_columns
from kit.workspace.settings import DataSettings

type RowLocator = Callable[[int], str]  # formats the location of a row for an error message


class SampleLayout(ABC):
    """The layout of a submission file that lacks one id column with unique values.

    Parameters
    ----------
    sample : DataFrame of shape (n_rows, n_columns)
        The sample submission, as text.
    key_columns : list of str
        The columns that together identify a row of the file.
    """

    def __init__(self, sample: pd.DataFrame, key_columns: list[str]) -> None:
        self.sample, self.key_columns, self.header = sample, key_columns, list(sample)

    @abstractmethod
    def to_wide(self, table: pd.DataFrame, locate: RowLocator) -> tuple[pd.DataFrame, RowLocator]:
        """Convert a table in this layout. Return it, ids first, with the locator of its rows."""

    @abstractmethod
    def from_wide(self, table: pd.DataFrame) -> pd.DataFrame:
        """Convert a wide table, whose first column has the ids, to this layout."""


class KeyColumnsLayout(SampleLayout):
    """A layout in which each component of a composite id has its own column.

    Parameters
    ----------
    sample : DataFrame of shape (n_rows, n_columns)
    id_format : str
    """

    def __init__(self, sample: pd.DataFrame, id_format: str) -> None:
        super().__init__(sample, list(map(str, match_names(list_id_columns(id_format), sample))))
        self.id_format = id_format

    def to_wide(self, table: pd.DataFrame, locate: RowLocator) -> tuple[pd.DataFrame, RowLocator]:
        """Replace the key columns with the composite id."""
        ids = compose_ids(self.id_format, table).rename("_".join(self.key_columns))
        return pd.concat([ids, table.drop(columns=self.key_columns)], axis=1), locate

    def from_wide(self, table: pd.DataFrame) -> pd.DataFrame:
        """Replace the composite id with the key columns."""
        ids = table.iloc[:, 0]
        rows = pd.Index(compose_ids(self.id_format, self.sample)).get_indexer(ids)
        if np.any(rows < 0):
            raise ValueError(
                f"The sample submission lacks the test row {ids[rows < 0].iloc[0]!r}. Check "
                "whether it is truncated."
            )
        keys = self.sample[self.key_columns].iloc[rows].set_axis(table.index)
        return pd.concat([keys, table.iloc[:, 1:]], axis=1)[self.header]


class LongLayout(SampleLayout):
    """A layout with one row for each id and class, and the predictions in the last column.

    Parameters
    ----------
    sample : DataFrame of shape (n_rows, 2) or (n_rows, 3)
    class_column : str or None
        The column of the classes.
    suffixes : list of str
        Without `class_column`, the classes with which the values of the first column end.
    separator : str
        The text between an id and its suffix.
    """

    def __init__(
        self, sample: pd.DataFrame, class_column: str | None, suffixes: list[str], separator: str
    ) -> None:
        *key_columns, self.value_column = sample
        id_columns = [name for name in key_columns if name != class_column]
        if len(id_columns) != 1 or (class_column and class_column not in key_columns):
            raise ValueError(
                f"A long-format sample submission needs an id, {class_column or 'a suffix'} and a "
                f"prediction, but its columns are {', '.join(sample.columns[:8])}. {READER_ADVICE}"
            )
        super().__init__(sample, key_columns)
        self.id_column, self.class_column = id_columns[0], class_column
        self.suffixes, self.separator = suffixes, separator

    def to_wide(self, table: pd.DataFrame, locate: RowLocator) -> tuple[pd.DataFrame, RowLocator]:
        """Pivot the table, which must have each id with each class exactly once."""
        keys, classes = self._split_keys(table), self._sample_keys["class"].dropna().unique()
        rows, ids = pd.factorize(keys["id"])
        columns = pd.Index(classes).get_indexer(keys["class"])
        for is_invalid, reason in [
            ((rows < 0) | (columns < 0), "has no id, or a class that the sample submission lacks"),
            (keys.duplicated().to_numpy(), "repeats an id and a class"),
        ]:
            if is_invalid.any():
                raise ValueError(f"{locate(int(is_invalid.argmax()))} {reason}.")
        indices = np.full((len(ids), len(classes)), -1)
        indices[rows, columns] = np.arange(len(table))

        def locate_id(row: int) -> str:
            return f"{locate(int(np.argmax(rows == row)))} (the first row of id {ids[row]!r})"

        if len(missing := np.argwhere(indices < 0)):
            row, column = missing[0]
            raise ValueError(
                f"{locate_id(row)}: the id has no row for the class {classes[column]!r}. A "
                "long-format file needs one row for each id and class."
            )
        values = table[self.value_column].array
        wide = {name: values[index] for name, index in zip(classes, indices.T, strict=True)}
        return pd.DataFrame({self.id_column: ids, **wide}), locate_id

    def from_wide(self, table: pd.DataFrame) -> pd.DataFrame:
        """Melt the table, in the sample's row order unless the sample has other ids."""
        ids, classes = pd.Index(table.iloc[:, 0]), table.columns[1:]
        rows = ids.get_indexer(self._sample_keys["id"])
        columns = classes.get_indexer(self._sample_keys["class"])
        if len(rows) != len(ids) * len(classes) or np.any(rows < 0):
            rows, columns = np.divmod(np.arange(len(ids) * len(classes)), len(classes))
        if self.class_column:
            keys = {self.id_column: ids[rows], self.class_column: classes[columns]}
        else:
            keys = {self.id_column: ids[rows] + self.separator + classes[columns]}
        values = table[classes].to_numpy()[rows, columns]
        return pd.DataFrame(keys | {self.value_column: values})[self.header]

    @cached_property
    def _sample_keys(self) -> pd.DataFrame:
        return self._split_keys(self.sample)

    def _split_keys(self, table: pd.DataFrame) -> pd.DataFrame:
        if self.class_column:
            keys = table[[self.id_column, self.class_column]]
        else:
            suffixes = "|".join(map(re.escape, self.suffixes))
            pattern = f"^(.+?){re.escape(self.separator)}({suffixes})$"
            keys = table[self.id_column].str.extract(pattern)
        return keys.set_axis(["id", "class"], axis=1)


def create_layout(sample: pd.DataFrame, options: DataSettings) -> SampleLayout | None:
    """Create the layout that the settings describe.

    Parameters
    ----------
    sample : DataFrame of shape (n_rows, n_columns)
        The sample submission, as text.
    options : DataSettings

    Returns
    -------
    SampleLayout or None
        None if the sample submission is already a wide table.
    """
    if options.class_column or options.class_suffixes:
        separator = options.class_separator
        return LongLayout(sample, options.class_column, options.class_suffixes, separator)
    if options.id_format:
        matches = match_names(list_id_columns(options.id_format), sample)
        if None not in matches and sample.columns[0] in matches:
            return KeyColumnsLayout(sample, options.id_format)
    return None
