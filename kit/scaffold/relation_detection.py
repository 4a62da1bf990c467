"""Infer the [tables.NAME] sections of a new competition, and explain each file that is unused."""

import re
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from kit.competition.side_tables import SideData
from kit.features.relations import (
    SideTable,
    compute_coverage,
    encode_keys,
    find_duplicate_key,
    validate_relation,
)
from kit.features.side_aggregates import is_identifier_name
from kit.io.column_types import as_dates, as_numbers
from kit.io.layout import match_name, match_names
from kit.scaffold.key_detection import find_key

_MAX_TABLE_COUNT = 50
# Coverage differs between train and test if it does so by this much, or by this factor.
_MAX_COVERAGE_DIFFERENCE, _MAX_COVERAGE_RATIO, _SIGNIFICANCE = 0.2, 4, 1e-3
_TIME_NAME = re.compile(r"(?i)date|time|day|week|month|year|period|epoch|(^|_)(ts|dt|at|t)$")


class _NoKeyError(ValueError):
    """No key relates the table to the parent."""


@dataclass
class DetectedRelations:
    """The side tables of a data directory.

    Parameters
    ----------
    sections : dict of str to dict
        The settings under [tables.NAME], by name.
    descriptions : dict of str to str
        A summary of each relation.
    unused : dict of str to str
        The reason why a file is not used, by file name.
    """

    sections: dict[str, dict[str, Any]] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    unused: dict[str, str] = field(default_factory=dict)


def detect_relations(side_data: SideData) -> DetectedRelations:
    """Relate the other tables to the main table, directly or through one side table.

    Parameters
    ----------
    side_data : SideData

    Returns
    -------
    DetectedRelations
    """
    detector = _RelationDetector(side_data)
    pending = detector.relate_tables(_pair_tables(list(side_data.sources.paths)), None)
    for parent in sorted(detector.tables.values(), key=lambda table: -len(table.frame)):
        pending = detector.relate_tables(pending, parent)
    return detector.result


def _pair_tables(names: list[str]) -> dict[str, list[str]]:
    """Group `train_logs` and `test_logs` as the sources of one table, `logs`."""
    tables = {name: [name] for name in names}
    for name in names:
        test_name = match_name(re.sub("(?i)train", "test", name), names)
        shared_name = re.sub("(?i)_?train_?", "_", name).strip("_")
        if test_name in tables and test_name != name and shared_name not in ("", *tables):
            tables[shared_name] = [*tables.pop(name), *tables.pop(test_name)]
    return tables


class _RelationDetector:
    def __init__(self, side_data: SideData) -> None:
        self.data, self.sources = side_data.data, side_data.sources
        self.main_tables = side_data.get_main_tables()
        self.main = pd.concat(self.main_tables, ignore_index=True)
        self.result = DetectedRelations()
        self.tables: dict[str, SideTable] = {}
        # Each date that the test table has is known at prediction time, so the latest one is used.
        time = self.data.settings.folds.time
        self.cutoff = time if time in self.main else _find_latest_date(self.main)

    def relate_tables(
        self, candidates: dict[str, list[str]], parent: SideTable | None
    ) -> dict[str, list[str]]:
        """Record the relations of `candidates` to `parent`, and return those that have no key."""
        pending = {}
        for index, (name, sources) in enumerate(candidates.items()):
            source = " and ".join(map(self.sources.describe_table, sources))
            self.result.unused.pop(source, None)
            try:
                if index >= _MAX_TABLE_COUNT:
                    raise ValueError(f"only the first {_MAX_TABLE_COUNT} tables are examined")
                self._relate_table(name, sources, source, parent)
            except ValueError as error:  # This includes the errors of a file that is no table.
                self.result.unused[source] = str(error)
                if isinstance(error, _NoKeyError):
                    pending[name] = sources
        return pending

    def _relate_table(
        self, name: str, sources: list[str], source: str, parent: SideTable | None
    ) -> None:
        settings = self.data.settings
        with warnings.catch_warnings(action="ignore"):  # The table may remain unused.
            frame = self.sources.load_table(sources)
        self._reject_main_columns(frame)
        if parent is None:
            key = find_key(frame, name, self.main, settings.id, self.cutoff)
        else:
            columns = parent.frame.drop(columns=parent.key)
            key = find_key(frame, name, columns, _find_row_id(columns), parent.time)
        if key is None:
            raise _NoKeyError("no key clearly relates it to another table")
        relation: Any = "many_to_one" if key.is_unique else "one_to_many"
        table = SideTable(name, frame, relation, list(key.columns), list(key.columns.values()))
        table.source = source
        is_keyed_by_id = parent is None and table.parent_key == [settings.id]
        if is_keyed_by_id and self.main[settings.id].duplicated().any():
            raise ValueError("its key is ambiguous, because train and test share ids")
        coverages = [
            compute_coverage(X, parent or table, table if parent else None)
            for X in self.main_tables
        ]
        if self._is_imbalanced(coverages):
            raise ValueError(f"it covers {_format_coverages(coverages)}")
        self._detect_time(table, parent)
        root = table if parent is None else replace(parent, children=[table])
        root.cutoff = self.cutoff
        validate_relation(self.main_tables[0], root, self.sources.describe_table("train"))
        dropped = self._find_unavailable_columns(table) if parent is None else []
        self._record_relation(table, parent, sources, dropped, coverages)

    def _reject_main_columns(self, frame: pd.DataFrame) -> None:
        if target := next(filter(None, match_names(self.data.settings.targets, frame)), None):
            raise ValueError(f"it holds the target {target!r}")
        if self.main.shape[1] > 4 and None not in match_names(self.data.columns or [""], frame):
            raise ValueError("it has the same columns as the main table")

    def _is_imbalanced(self, coverages: list[float]) -> bool:
        """Return whether the train and test rows have a value at clearly different rates."""
        low, high = min(coverages), max(coverages)
        if not coverages[0] or (not low and high > _MAX_COVERAGE_DIFFERENCE):
            return True
        if high - low <= _MAX_COVERAGE_DIFFERENCE and high <= low * _MAX_COVERAGE_RATIO:
            return False
        pairs = zip(coverages, map(len, self.main_tables), strict=True)
        counts = [[round(rate * size), round((1 - rate) * size)] for rate, size in pairs]
        return bool(fisher_exact(counts).pvalue < _SIGNIFICANCE)

    def _detect_time(self, table: SideTable, parent: SideTable | None) -> None:
        """Set `time` or `known_in_advance`, or raise ValueError if the time rule cannot apply."""
        if table.is_joined and parent is None and self.cutoff in table.parent_key:
            # The test rows have rows of their own time too, so those are inputs, not outcomes.
            table.known_in_advance = True
            return
        columns = table.frame.drop(columns=table.key)
        table.time = _find_latest_date(columns)
        if table.is_joined:
            table.time = table.time if self._has_later_rows(table, parent) else None
            return
        if self.cutoff is None:
            if table.time and (time := self.data.settings.folds.time):
                raise ValueError(f"the test table lacks the time column {time!r}")
            return
        is_numeric = self.main[self.cutoff].dtype.kind in "iufm"
        if is_numeric or table.time is None:
            table.time = match_name(self.cutoff, columns) or table.time
        if table.time is None:
            names = [name for name in columns if _TIME_NAME.search(name)]
            dates = [name for name in names if as_dates(columns[name]) is not None]
            table.time = dates[0] if len(dates) == 1 else None
            if table.time is None and names and self.data.settings.folds.time:
                raise ValueError(
                    f"{names[0]!r} may be a time, on another scale than {self.cutoff!r}"
                )
        if table.time is not None:
            self._validate_period(columns[table.time])

    def _has_later_rows(self, table: SideTable, parent: SideTable | None) -> bool:
        """Return whether a joined row may be dated after its main row, as an outcome is."""
        cutoffs = None if self.cutoff is None else as_dates(self.main[self.cutoff])
        if table.time is None or cutoffs is None:
            return False
        times, cutoffs = as_numbers(table.frame[table.time]), as_numbers(cutoffs)
        if parent is not None:
            return bool(np.nanmax(times) > np.nanmin(cutoffs))
        rows = encode_keys(table.frame[table.key], self.main[table.parent_key])[1]
        return bool(np.any((times[rows] > cutoffs) & (rows >= 0)))

    def _validate_period(self, times: pd.Series) -> None:
        columns = [times, *(X[self.cutoff] for X in self.main_tables)]
        if any(column.dtype.kind not in "iufm" for column in columns):
            columns = list(map(as_dates, columns))
        if any(column is None for column in columns):
            raise ValueError(f"its time {times.name!r} is not comparable with {self.cutoff!r}")
        times, train, test = columns[0], columns[1], columns[-1]
        if not times.min() < train.max():
            raise ValueError(f"no row is earlier than a training row's {self.cutoff!r}")
        if train.median() < times.max() <= train.max() < test.min():
            raise ValueError("it covers the training period, but not the test period")

    def _find_unavailable_columns(self, table: SideTable) -> list[str]:
        """List the columns that the test rows lack; raise ValueError if one copies the target."""
        keys, names = table.frame[table.key], []
        values = table.frame.drop(columns=table.key)
        for name, column in values.items():
            if column.hasnans:
                present = SideTable(table.name, keys[column.notna()], table.relation, table.key)
                present.parent_key = table.parent_key
                coverages = [compute_coverage(X, present) for X in self.main_tables]
                if coverages[-1] < coverages[0] and self._is_imbalanced(coverages):
                    names.append(name)
        if table.is_joined:
            rows = encode_keys(keys, self.main_tables[0][table.parent_key])[1]
            targets = self.data.train.loc[rows >= 0, self.data.settings.targets]
            for name, column in values.iloc[rows[rows >= 0]].items():
                if any(_is_copy(column, target) for _, target in targets.items()):
                    raise ValueError(f"its column {name!r} holds the target")
        if table.time in names or (names and len(names) == values.shape[1]):
            raise ValueError(f"the test rows lack its column {names[0]!r}")
        return names

    def _record_relation(
        self,
        table: SideTable,
        parent: SideTable | None,
        sources: list[str],
        dropped: list[str],
        coverages: list[float],
    ) -> None:
        key, parent_key = (k[0] if len(k) == 1 else k for k in (table.key, table.parent_key))
        section = {
            "relation": table.relation,
            "key": key,
            "parent": parent and parent.name,
            "parent_key": parent_key != key and parent_key,
            "sources": len(sources) > 1 and sources,
            "time": table.time,
            "known_in_advance": table.known_in_advance,
            "drop": dropped,
        }
        self.result.sections[table.name] = {name: v for name, v in section.items() if v}
        parts = [
            f"{table.relation.replace('_', '-')} on {', '.join(table.key)}"
            + (f" of {parent.name}" if parent else ""),
            f"covers {_format_coverages(coverages)}",
        ]
        if table.time and self.cutoff:
            parts.append(f"only rows whose {table.time} is before {self.cutoff}")
            if self.cutoff != self.data.settings.folds.time:
                self.result.sections[(parent or table).name]["cutoff"] = self.cutoff
        if table.known_in_advance:
            parts.append("known in advance, because its key includes the time")
        if dropped:
            parts.append(f"the test rows lack {', '.join(dropped)}")
        self.result.descriptions[table.name] = "; ".join(parts)
        if parent is None:
            table.frame = table.frame.drop(columns=dropped)
            self.tables[table.name] = table


def _find_latest_date(frame: pd.DataFrame) -> str | None:
    """Return the date column that has the latest median."""
    dates = {name: c for name, c in frame.items() if c.dtype.kind == "M" and c.notna().any()}
    return max(dates, key=lambda name: np.nanmedian(as_numbers(dates[name])), default=None)


def _find_row_id(frame: pd.DataFrame) -> str | None:
    names = filter(is_identifier_name, frame)
    return next((name for name in names if find_duplicate_key(frame[[name]]) is None), None)


def _is_copy(column: pd.Series, target: pd.Series) -> bool:
    """Return whether `column` equals `target`, or renames its classes."""
    if len(target) < 20 or target.nunique() < 2:
        return False
    if target.nunique() > len(target) / 2:
        return np.array_equal(column.to_numpy(object), target.to_numpy(object))
    return np.array_equal(pd.factorize(column)[0], pd.factorize(target)[0])


def _format_coverages(coverages: list[float]) -> str:
    pairs = zip(coverages, ("train", "test"), strict=False)
    return " and ".join(f"{coverage:.0%} of {name}" for coverage, name in pairs)
