"""Convert a test table to the training table's schema: its types, units, zones and levels."""

import re
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kit.io.amounts import PERCENT, parse_numbers
from kit.io.column_types import as_dates, as_numbers
from kit.io.durations import HOURS_MINUTES, MINUTES_SECONDS, parse_durations
from kit.io.frames import convert_to_columns, replace_columns, to_arrow_text
from kit.io.levels import align_levels
from kit.io.nested import find_nested_columns
from kit.io.parsing import MAX_INVALID_TOKENS, Parser, ParseReport, parse_columns
from kit.io.timestamps import SHORT_YEAR, ZONED, parse_timestamps
from kit.io.values import (
    COMPANION_SUFFIXES,
    OFFSET_SUFFIX,
    TEXT_ADVICE,
    TEXT_SUFFIX,
    UNIT_SUFFIX,
    LocaleFormat,
    ParsedCells,
    encode_boolean_tokens,
)

_NUMERIC = "biuf"
_SCALE_NOTATIONS = {PERCENT, HOURS_MINUTES, MINUTES_SECONDS}
_TYPE_NAMES = {"M": "dates", "m": "durations"}
_PARSERS: dict[str, Parser] = {"M": parse_timestamps, "m": parse_durations}


def list_unparsed_columns(train: pd.DataFrame, report: ParseReport) -> list[str]:
    """List the columns to read from the test table as text, for `conform_table` to parse.

    Parameters
    ----------
    train : DataFrame of shape (n_train_rows, n_columns)
    report : ParseReport
        The training table's report.

    Returns
    -------
    list of str
        The non-numeric columns, and the numeric ones that have notations or invalid cells.
    """
    return [
        name
        for name, dtype in train.dtypes.items()
        if dtype.kind not in _NUMERIC or name in report.notations or name in report.invalid_cells
    ]


def conform_table(
    test: pd.DataFrame,
    report: ParseReport,
    train: pd.DataFrame,
    train_report: ParseReport,
    ignored: Collection[Any] = (),
) -> pd.DataFrame:
    """Convert the test table's columns to the types, units, zones and levels they have in `train`.

    Parameters
    ----------
    test : DataFrame of shape (n_test_rows, n_test_columns)
    report : ParseReport
        The test table's report. A column that cannot be converted is added to its `errors`.
    train : DataFrame of shape (n_train_rows, n_train_columns)
    train_report : ParseReport
    ignored : collection
        Names of columns to leave unchanged.

    Returns
    -------
    DataFrame with n_test_rows rows
        The converted table, without the companion columns that `train` lacks.
    """
    train_types, notations = train.dtypes.to_dict(), train_report.notations
    nested = [n for n in find_nested_columns(test) if n in train_types and n not in ignored]
    message = "it holds lists or structs, unlike the training table. Pass the column to --drop."
    report.errors |= dict.fromkeys(nested, (0, message))
    names = [
        name
        for name, dtype in test.dtypes.items()
        if name in train_types and name not in ignored and name not in nested
        if dtype != train_types[name]
        or dtype.kind not in _NUMERIC
        or name in notations
        or name in report.notations
    ]
    columns = {n: align_levels(test[n], train[n]) for n in names if train_types[n].kind in "OU"}
    typed = [name for name in names if name not in columns]
    columns |= _parse_test_columns(test, report, train, train_report, typed)
    for name in [name for name in typed if name not in report.errors]:
        column, reference = columns.get(name, test[name]).rename(name), train[name]
        test_notations = set(report.notations.get(name, ()))
        train_notations = set(notations.get(name, ()))
        try:
            if reference.isna().all() or column.isna().all():
                missing_type = float if reference.dtype.kind in _NUMERIC else reference.dtype
                columns[name] = pd.Series(None, test.index, missing_type)
            elif reference.dtype.kind == "M":
                if f"{name}{OFFSET_SUFFIX}" in columns:
                    test_notations.add(OFFSET_SUFFIX)
                columns |= _conform_dates(column, train, test_notations, train_notations)
            else:
                columns[name] = _conform_numbers(column, reference, test_notations, train_notations)
                _require_same_currencies(name, train, test_notations, train_notations)
        except ValueError as error:
            report.errors[name] = int(column.notna().argmax()), str(error)
    for name in typed:  # The test table needs each text companion, even if its cells are all valid.
        if name in columns and (text_name := f"{name}{TEXT_SUFFIX}") in train:
            empty = pd.Series(None, test.index, train[text_name].dtype)
            columns[text_name] = align_levels(columns.get(text_name, empty), train[text_name])
    test = replace_columns(test, columns)
    companions = [f"{name}{suffix}" for name in typed for suffix in COMPANION_SUFFIXES]
    test_only = [name for name in companions if name not in train_types]
    return test.drop(columns=test_only, errors="ignore") if test_only else test


def _parse_test_columns(
    test: pd.DataFrame,
    report: ParseReport,
    train: pd.DataFrame,
    train_report: ParseReport,
    names: list[Any],
) -> dict[Any, pd.Series]:
    """Parse the columns that are text in `test` as the types that they have in `train`."""
    names = [n for n in names if test[n].dtype.kind in "OU" and train[n].notna().any()]
    parsers = {
        name: _PARSERS.get(train[name].dtype.kind, partial(_parse_numbers_like, train[name]))
        for name in names
    }
    strings = {name: to_arrow_text(test[name]) for name in names}
    for name in names:
        report.errors.pop(name, None)
    parsed = parse_columns(strings, report, parsers, default_day_first=train_report.day_first)
    for name, cells in parsed.items():
        invalid = cells.companions.get(TEXT_SUFFIX)
        if invalid is not None and not _are_missing_values(invalid.drop_null(), cells.values):
            row, cell, _ = report.invalid_cells.pop(name)
            report.errors[name] = row, _format_type_error(cell, train[name])
    return convert_to_columns(parsed, test.index, train.columns)


def _parse_numbers_like(
    reference: pd.Series, cells: pa.Array, locale: LocaleFormat, force: bool
) -> ParsedCells | None:
    """Parse test cells as numbers, resolving ambiguities with the training column `reference`."""
    if reference.dropna().isin([0, 1]).all():
        cells = pc.coalesce(encode_boolean_tokens(cells), cells)
    # The two interpretations of digits such as 1,250 differ by a factor of 1000.
    locales = map(LocaleFormat, locale.decimal or ".,")
    candidates = filter(None, (parse_numbers(cells, option, force) for option in locales))
    return min(candidates, key=lambda c: _compute_scale_distance(c.values.to_pandas(), reference))


def _are_missing_values(invalid: pa.ChunkedArray, values: pa.ChunkedArray) -> bool:
    """Return whether the `invalid` cells are missing values, not values in another format."""
    value_count, tokens = pc.count(values).as_py(), invalid.unique().to_pylist()
    if len(tokens) <= MAX_INVALID_TOKENS and not re.search(r"\d", "".join(tokens)):
        return value_count > 0 or len(tokens) == 1
    return len(invalid) <= max(1, 0.1 * (len(invalid) + value_count)) and value_count > 0


def _format_type_error(cell: Any, reference: pd.Series) -> str:
    return (
        f"the value is {str(cell)!r}, but the training table has "
        f"{_TYPE_NAMES.get(reference.dtype.kind, 'numbers')} in this column. Use the same format "
        f"in both tables, or {TEXT_ADVICE} or to --drop."
    )


def _compute_scale_distance(column: pd.Series, reference: pd.Series) -> float:
    """Return the absolute log ratio of two columns' typical magnitudes."""
    sizes = [np.abs(as_numbers(values)) for values in (column, reference)]
    if not all((size > 0).any() for size in sizes):
        return 0.0
    typical, reference_typical = (np.log(size[size > 0]).mean() for size in sizes)
    return abs(typical - reference_typical)


def _conform_numbers(
    column: pd.Series, reference: pd.Series, notations: set[str], train_notations: set[str]
) -> pd.Series:
    """Convert numbers or durations to the training column's type and scale."""
    if column.dtype.kind not in ("m" if reference.dtype.kind == "m" else _NUMERIC):
        raise ValueError(_format_type_error(column.dropna().iloc[0], reference))
    # The other table may write 12% as 12 or as 0.12, and 3:45 may be in hours or in minutes.
    if mismatched := (notations ^ train_notations) & _SCALE_NOTATIONS:
        factor = 100 if PERCENT in mismatched else 60
        scales = column, column * factor, column / factor
        column = min(scales, key=lambda scaled: _compute_scale_distance(scaled, reference))
    if reference.dtype.kind == "m" or (reference.dtype.kind == "b" and column.isin([0, 1]).all()):
        return column.astype(reference.dtype)
    if column.dtype.kind == "b":
        return column.astype(float if column.hasnans else reference.dtype)
    # The text 0.1 parsed as float64 differs from the float32 value 0.1 cast to float64.
    if reference.dtype == "float32" and column.abs().max() <= np.finfo("float32").max:
        return column.astype("float32")
    if column.dtype == "float32" and reference.dtype == "float64":
        return pd.Series(pa.array(column).cast(pa.string()).cast(pa.float64()), column.index, float)
    return column


def _require_same_currencies(
    name: Any, train: pd.DataFrame, notations: set[str], train_notations: set[str]
) -> None:
    currencies, train_currencies = notations - _SCALE_NOTATIONS, train_notations - _SCALE_NOTATIONS
    if f"{name}{UNIT_SUFFIX}" not in train and len(currencies | train_currencies) > 1:
        raise ValueError(
            f"the amounts are in {', '.join(sorted(currencies))}, but the training table's are in "
            f"{', '.join(train_currencies) or 'one currency'}. Convert them to one currency, or "
            "pass the column to --drop (`drop` in competition.toml)."
        )


def _conform_dates(
    column: pd.Series, train: pd.DataFrame, notations: set[str], train_notations: set[str]
) -> dict[Any, pd.Series]:
    """Convert timestamps to the training column's zone and century, with their UTC offsets."""
    name, reference = column.name, train[column.name]
    if (instants := as_dates(column)) is None:
        raise ValueError(_format_type_error(column.dropna().iloc[0], reference))
    if SHORT_YEAR in notations:
        years = reference.dt.year
        centuries = np.rint(((years.min() + years.max()) / 2 - instants.dt.year) / 100)
        for count in centuries[centuries.abs() > 0].unique():
            shifted = instants[centuries == count] + pd.DateOffset(years=100 * int(count))
            instants = instants.mask(centuries == count, shifted)
    offsets, train_offsets = _compute_offset_hours(column), _compute_offset_hours(reference)
    is_zoned = column.dtype.kind != "M" or offsets is not None or ZONED in notations
    is_train_zoned = train_offsets is not None or ZONED in train_notations
    is_local = OFFSET_SUFFIX in notations or (offsets is not None and offsets.any())
    offset_name = f"{name}{OFFSET_SUFFIX}"
    is_train_local = (ZONED in train_notations and offset_name in train) or (
        train_offsets is not None and train_offsets.any()
    )
    if (is_local and not is_train_zoned) or (is_train_local and not is_zoned):
        raise ValueError(
            f"only the {'test' if is_local else 'training'} table has a time zone, so the other "
            "may hold local times or UTC. Use a time zone in both or in neither: edit the files, "
            "or pass --reader FILE.py:FUNCTION (`reader` under [data] in competition.toml)."
        )
    if reference.dt.tz is not None:
        instants = instants.dt.tz_localize("UTC").dt.tz_convert(reference.dt.tz)
    if offsets is not None and is_local:
        return {name: instants, offset_name: offsets}
    return {name: instants}


def _compute_offset_hours(column: pd.Series) -> pd.Series | None:
    if column.dtype.kind != "M" or column.dt.tz is None:
        return None
    return (column.dt.tz_localize(None) - column.dt.tz_convert(None)) / pd.Timedelta(hours=1)
