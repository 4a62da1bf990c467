"""Infer the type of each string column, and parse it as numbers, timestamps or durations."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kit.io.amounts import looks_like_number, parse_numbers
from kit.io.durations import looks_like_duration, parse_durations
from kit.io.threads import map_in_threads
from kit.io.timestamps import DAY_FIRST, MONTH_FIRST, looks_like_date, parse_timestamps
from kit.io.values import (
    MISSING,
    OFFSET_SUFFIX,
    TEXT_SUFFIX,
    UNIT_SUFFIX,
    AmbiguousValueError,
    LocaleFormat,
    ParsedCells,
    all_match,
    match_cells,
    normalize_strings,
    replace_with_null,
)

Parser = Callable[[pa.Array, LocaleFormat, bool], ParsedCells | None]
_PARSERS: list[tuple[Callable[[str], bool], Parser]] = [
    (looks_like_number, parse_numbers),
    (looks_like_date, parse_timestamps),
    (looks_like_duration, parse_durations),
]
_MAY_BE_TYPED = re.compile(r"\d|true|false|inf", re.IGNORECASE)
_MISSING = (*MISSING, "\u2212")  # the Unicode minus sign
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
MAX_INVALID_TOKENS = 5


@dataclass
class ParseReport:
    """Metadata from parsing a table. Its fields are stored as the frame's `attrs`.

    Parameters
    ----------
    decimal : {".", ","}, optional
        The table's decimal separator, if it is known.
    day_first : bool, optional
        Whether the day precedes the month in the table's dates, if that is known.
    notations : dict of list of str
        Each column's `ParsedCells.notations`, such as its currencies.
    invalid_cells : dict of tuple
        For each column whose invalid cells became missing values: the first one's row index, its
        text, and the number of invalid cells.
    errors : dict of tuple
        For each column that cannot be parsed reliably: a row index and an error message.
    delimiter : str, optional
        The field delimiter, if the table is delimited text.
    has_index : bool, default=False
        Whether an unnamed first column was renamed to the id column's name.
    """

    decimal: str | None = None
    day_first: bool | None = None
    notations: dict[Any, list[str]] = field(default_factory=dict)
    invalid_cells: dict[Any, tuple[int, str, int]] = field(default_factory=dict)
    errors: dict[Any, tuple[int, str]] = field(default_factory=dict)
    delimiter: str | None = None
    has_index: bool = False

    def rename_columns(self, mapping: Mapping[Any, Any]) -> Self:
        """Return a copy in which the columns are renamed.

        Parameters
        ----------
        mapping : mapping
            New names by old names. Other columns retain their names.

        Returns
        -------
        ParseReport
        """
        fields: dict[str, Any] = {
            key: {mapping.get(name, name): value for name, value in by_column.items()}
            for key, by_column in vars(self).items()
            if isinstance(by_column, dict)
        }
        return replace(self, **fields)


def parse_columns(
    columns: Mapping[Any, pa.ChunkedArray],
    report: ParseReport,
    parsers: Mapping[Any, Parser] | None = None,
    allow_invalid: bool = True,
    default_day_first: bool | None = None,
) -> dict[Any, ParsedCells]:
    """Parse string columns, and record the metadata and errors in `report`.

    Parameters
    ----------
    columns : mapping of pyarrow.ChunkedArray of shape (n_rows,)
    report : ParseReport
        Supplies the known decimal separator and date order, and is updated in place.
    parsers : mapping, optional
        The parser of each column whose type is known. The other columns' types are inferred.
    allow_invalid : bool, default=True
        Whether a column with a few invalid cells is parsed, with those cells as missing values.
    default_day_first : bool, optional
        The date order to assume if no column determines it.

    Returns
    -------
    dict of ParsedCells
        One entry for each of `columns`. A column that is not parsed remains text.
    """

    def try_parse(name: Any, locale: LocaleFormat) -> ParsedCells | AmbiguousValueError:
        try:
            return _parse_column(columns[name], locale, (parsers or {}).get(name), allow_invalid)
        except AmbiguousValueError as error:
            return error

    locale = LocaleFormat(report.decimal, report.day_first)
    is_large = any(len(column) > 10_000 for column in columns.values())
    results = map_in_threads(partial(try_parse, locale=locale), columns, is_large)
    notations = {n for r in results if isinstance(r, ParsedCells) for n in r.notations}
    orders = notations & {DAY_FIRST, MONTH_FIRST}
    if report.day_first is None and len(orders) < 2:
        report.day_first = DAY_FIRST in orders if orders else default_day_first
    parsed = {}
    for (name, column), result in zip(columns.items(), results, strict=True):
        if isinstance(result, AmbiguousValueError) and report.day_first != locale.day_first:
            result = try_parse(name, replace(locale, day_first=report.day_first))
        if isinstance(result, AmbiguousValueError):
            row = pc.index(pc.utf8_trim_whitespace(column), result.value).as_py()
            report.errors[name] = max(row, 0), str(result)
            result = ParsedCells(clean_text(column))
        if result.notations:
            report.notations[name] = sorted(result.notations)
        if (text := result.companions.get(TEXT_SUFFIX)) is not None:
            row = pc.index(text.is_valid(), True).as_py()
            report.invalid_cells[name] = row, text[row].as_py(), len(text) - text.null_count
        parsed[name] = result
    return parsed


def select_companions(parsed: ParsedCells, required: Collection[str] = ()) -> dict[str, pa.Array]:
    """Select the companion columns that are informative or required.

    Parameters
    ----------
    parsed : ParsedCells
    required : collection of str
        Suffixes of the unit and text companions to select even if they are constant.

    Returns
    -------
    dict of str to pyarrow.Array of shape (n_rows,)
        A subset of `parsed.companions`.
    """

    def is_selected(suffix: str, column: pa.Array) -> bool:
        if suffix == OFFSET_SUFFIX:  # UTC timestamps have no local offset to retain.
            return bool(pc.any(pc.not_equal(column, 0)).as_py())
        counts = pc.value_counts(column.drop_null()).field("counts").to_numpy()
        return suffix in required or np.sum(counts >= (1 if suffix == UNIT_SUFFIX else 2)) > 1

    return {key: column for key, column in parsed.companions.items() if is_selected(key, column)}


def may_parse(sample: list[str]) -> bool:
    """Test whether a column may hold numbers, timestamps, durations or booleans.

    Parameters
    ----------
    sample : list of str
        Trimmed cells of the column.

    Returns
    -------
    bool
    """
    sample = [cell for cell in dict.fromkeys(sample) if cell not in _MISSING]
    return bool(sample) and bool(_select_parsers(sample) or _is_boolean(pa.array(sample)))


def clean_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim strings, convert them to Unicode NFC, and replace the empty string with null.

    Parameters
    ----------
    column : pyarrow.ChunkedArray of shape (n_rows,)

    Returns
    -------
    pyarrow.ChunkedArray of shape (n_rows,)
    """
    distinct, expand = _encode_dictionary(column)
    cleaned = normalize_strings(pc.utf8_trim_whitespace(distinct))
    return column if cleaned.equals(distinct) else expand(cleaned)


def _encode_dictionary(
    column: pa.ChunkedArray,
) -> tuple[pa.Array, Callable[[pa.Array], pa.ChunkedArray]]:
    """Return the distinct cells, and a function that maps one value for each to the rows."""
    chunks = column.dictionary_encode().chunks
    return chunks[-1].dictionary, lambda values: pa.chunked_array(
        [values.take(chunk.indices) for chunk in chunks]
    )


def _parse_column(
    column: pa.ChunkedArray, locale: LocaleFormat, parser: Parser | None, allow_invalid: bool
) -> ParsedCells:
    """Parse `column` with `parser`, or else with the first parser that accepts it."""
    # Most columns have few distinct values, so only those are parsed.
    distinct, expand = _encode_dictionary(column)
    text = pc.utf8_trim_whitespace(distinct)
    sample = text[:: max(len(text) // 20, 1)].to_pylist()
    sample = [cell.translate(_FULL_WIDTH) for cell in sample if cell and cell not in _MISSING]
    if parser or not sample or any(map(_MAY_BE_TYPED.search, sample)):
        cells = _normalize_digits(replace_with_null(text, _MISSING))
        if cells.null_count == len(cells) and (parser or text.to_pylist() in ([], [""])):
            return ParsedCells(pa.nulls(len(column), pa.float64()))
        if sample and parser in (None, parse_numbers) and _is_boolean(cells):
            flags = pc.equal(pc.utf8_lower(cells), "true")
            has_nulls = flags.null_count or column.null_count
            return ParsedCells(expand(flags.cast(pa.float64()) if has_nulls else flags))
        for candidate in [parser] if parser else _select_parsers(sample):
            if (parsed := candidate(cells, locale, parser is not None)) is None:
                continue
            is_invalid = pc.and_(cells.is_valid(), parsed.values.is_null())
            if is_invalid.true_count:
                invalid = pc.if_else(is_invalid, cells, None)
                if not (parser or (allow_invalid and _are_rare(invalid, parsed.values, expand))):
                    continue
                parsed.companions[TEXT_SUFFIX] = invalid
            companions = {suffix: expand(values) for suffix, values in parsed.companions.items()}
            return ParsedCells(expand(parsed.values), parsed.notations, companions)
    cleaned = normalize_strings(text)
    return ParsedCells(column if cleaned.equals(distinct) else expand(cleaned))


def _normalize_digits(cells: pa.Array) -> pa.Array:
    """Replace full-width digits and signs with their ASCII equivalents."""
    if not match_cells(cells, "[\uff10-\uff19]").any():
        return cells
    return pa.array([cell and cell.translate(_FULL_WIDTH) for cell in cells.to_pylist()])


def _is_boolean(cells: pa.Array) -> bool:
    return all_match(cells, "^(?i:true|false)$")


def _select_parsers(sample: list[str]) -> list[Parser]:
    """Return the parsers whose syntax more than half of `sample` has."""
    return [
        parser
        for has_syntax, parser in _PARSERS
        if any(map(has_syntax, sample[:8])) and 2 * sum(map(has_syntax, sample)) > len(sample)
    ]


def _are_rare(invalid: pa.Array, values: pa.Array, expand: Callable[[pa.Array], Any]) -> bool:
    """Return whether the `invalid` cells are few enough to be treated as missing values."""
    # A few levels such as 0, 1 and "other", or codes such as 123 and "C45", remain text.
    invalid_count, value_count = pc.count(invalid).as_py(), pc.count(values).as_py()
    is_continuous = pa.types.is_floating(values.type) or pa.types.is_timestamp(values.type)
    if value_count < (2 if is_continuous else 10) or value_count < 2 * invalid_count:
        return False
    if invalid_count <= MAX_INVALID_TOKENS:
        return True
    is_code = match_cells(invalid, r"^\w*(\d[A-Za-z]|[A-Za-z][-_]?\d)")
    if is_code.sum() > MAX_INVALID_TOKENS and not is_continuous:
        return False
    invalid_row_count = pc.count(expand(invalid)).as_py()
    return invalid_row_count <= 0.1 * (invalid_row_count + pc.count(expand(values)).as_py())
