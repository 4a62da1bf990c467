"""Split a delimited file into Arrow columns of plain numbers or of text."""

import csv
import io
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from kit.io.archives import Content
from kit.io.layout import MAX_LINE_BYTES, Layout, iter_data_records
from kit.io.threads import map_in_threads
from kit.io.values import MISSING, replace_with_null

ColumnTypes = dict[int, pa.DataType]  # by column index

# These match a column's cells, each followed by a line break.
_INTEGER_CELLS = re.compile(r"(?:(?:0|-?[1-9]\d{0,14})\n)+", re.ASCII)
_FLOAT_CELLS = re.compile(r"(?:-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?\n)+", re.ASCII)


def infer_numeric_types(layout: Layout, excluded: Collection[int]) -> ColumnTypes:
    """Infer the types of the columns whose first 50 cells are plain numbers or missing.

    Parameters
    ----------
    layout : Layout
        The file's layout, with its sample of rows.
    excluded : collection of int
        Indices of the columns that must remain text.

    Returns
    -------
    dict
        int64 or float64, by column index.
    """
    types = {}
    for index, column in enumerate(zip(*layout.sample[:50], strict=False)):
        if index in excluded:
            continue
        cells = "\n".join(set(column).difference(MISSING)) + "\n"
        if _INTEGER_CELLS.fullmatch(cells):
            types[index] = pa.int64()
        elif "." in cells and _FLOAT_CELLS.fullmatch(cells):
            types[index] = pa.float64()
    return types


def find_first_row_offset(data: Content, layout: Layout) -> int:
    """Find the byte offset of the line after the header.

    Parameters
    ----------
    data : bytes or mmap
        The file's content.
    layout : Layout
        The file's layout.

    Returns
    -------
    int
    """
    line_starts = re.finditer(rb"\A|\r\n|\r|\n|\Z", data)
    return next(islice(line_starts, layout.header_line, None)).end()


def parse_csv(
    data: Content, layout: Layout, numeric_types: ColumnTypes, path: Path, line_offset: int = 0
) -> pa.Table:
    """Split the rows below the header into columns.

    Parameters
    ----------
    data : bytes or mmap
        The file's content, or a chunk of complete lines.
    layout : Layout
        The layout of `data`.
    numeric_types : dict
        Expected types by column index. A column with a cell of another type is returned as text.
    path : Path
        The file, for error messages.
    line_offset : int
        The number of lines in the file before `data`, for error messages.

    Returns
    -------
    pyarrow.Table of shape (n_rows, n_columns)
    """
    start = find_first_row_offset(data, layout)
    has_quotes = data.find(b'"', start) >= 0
    if not has_quotes or data.find(layout.separator.encode() + b' "') < 0:
        with suppress(pa.ArrowInvalid):
            table = _parse_rows(pa.py_buffer(data)[start:], layout, numeric_types, has_quotes)
            if not (has_quotes and _has_merged_rows(table, data, layout, path)):
                return table
    # Arrow reports no line numbers, and accepts neither a stray quote nor a space before a quote.
    rows = _normalize_rows(data, layout, path, line_offset)
    try:
        return _parse_rows(pa.py_buffer(rows), layout, {}, has_quotes=True)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} has a row of over {MAX_LINE_BYTES >> 20} MiB: {error}") from None


def drop_empty_rows(table: pa.Table) -> pa.Table:
    """Drop the rows whose cells are all null or whitespace.

    Parameters
    ----------
    table : pyarrow.Table of shape (n_rows, n_columns)

    Returns
    -------
    pyarrow.Table of shape (n_remaining_rows, n_columns)
    """
    is_empty = pa.scalar(True)
    for column in table.columns:
        is_text = column.type == pa.string()
        is_blank = pc.equal(pc.utf8_trim_whitespace(column), "") if is_text else column.is_null()
        is_empty = pc.and_(is_empty, is_blank)
        if not pc.any(is_empty).as_py():
            return table
    return table.filter(pc.invert(is_empty))


def _parse_rows(
    rows: pa.Buffer, layout: Layout, numeric_types: ColumnTypes, has_quotes: bool
) -> pa.Table:
    names = [str(index) for index in range(len(layout.header))]
    # Arrow compares every cell with each of these. A column with a rarer one remains text.
    null_values = tuple(
        {"", "NA"}.union(*(set(row).intersection(MISSING) for row in layout.sample))
    )

    def read_columns(types: ColumnTypes) -> pa.Table:
        column_types = {name: types.get(index, pa.string()) for index, name in enumerate(names)}
        return arrow_csv.read_csv(
            rows,
            arrow_csv.ReadOptions(column_names=names, block_size=MAX_LINE_BYTES),
            arrow_csv.ParseOptions(delimiter=layout.separator, newlines_in_values=has_quotes),
            arrow_csv.ConvertOptions(column_types=column_types, null_values=null_values),
        )

    def convert_column(index: int) -> pa.ChunkedArray:
        column = table.column(index)
        if index in numeric_types and column.type == pa.string():
            return _cast_if_lossless(column, numeric_types[index], null_values)
        return column

    # Integers are always read as text first, because Arrow would parse the code 007 as 7.
    float_types = {index: dtype for index, dtype in numeric_types.items() if dtype == pa.float64()}
    try:
        table = read_columns(float_types)
    except pa.ArrowInvalid:
        table = read_columns({})
    return pa.table(map_in_threads(convert_column, range(len(names))), names)


def _cast_if_lossless(
    column: pa.ChunkedArray, dtype: pa.DataType, null_values: tuple[str, ...]
) -> pa.ChunkedArray:
    """Cast text to `dtype`, unless a cell is invalid or an integer would lose digits."""
    cells = pc.utf8_trim_whitespace(replace_with_null(column, null_values))
    try:
        numbers = cells.cast(dtype)
    except pa.ArrowInvalid:
        return column
    if dtype == pa.int64() and numbers.null_count < len(numbers):
        zero_or_signed = cells.filter(pc.less(cells, "1")).unique()
        has_leading_zero = pc.any(pc.match_substring_regex(zero_or_signed, "^-?0.")).as_py()
        # With missing values, pandas converts integers to floats, which have 53 bits.
        max_magnitude = max(map(abs, pc.min_max(numbers).as_py().values()))
        if has_leading_zero or (numbers.null_count and max_magnitude > 2**53):
            return column
    return numbers


def _normalize_rows(data: Content, layout: Layout, path: Path, line_offset: int) -> bytes:
    """Validate each row's field count, and rewrite the rows with standard quoting."""
    column_count = len(layout.header)
    reference = f"the header on line {layout.header_line}" if layout.header_line else "the table"
    output = io.StringIO()
    writer = csv.writer(output, delimiter=layout.separator)
    for line, cells in iter_data_records(data, layout, path):
        if len(cells) < column_count or any(cells[column_count:]):
            raise ValueError(
                f"{path}, line {line_offset + line} has {len(cells)} fields where {reference} has "
                f"{column_count}. Check for a truncated file, or a misplaced quote or delimiter."
            )
        writer.writerow(cells[:column_count])
    return f"{output.getvalue()}\n".encode()


def _has_merged_rows(table: pa.Table, data: Content, layout: Layout, path: Path) -> bool:
    """Return whether a cell with line breaks holds rows that a stray quote joined."""
    last_cell = table.columns[-1][-1].as_py() if len(table) else None
    if isinstance(last_cell, str) and last_cell.endswith(("\r", "\n")):  # an unclosed quote
        return True
    # Such a cell holds delimiters, and after a line break a number if the rows start with one.
    delimiter = re.escape(layout.separator)
    has_numeric_ids = all(re.fullmatch(r'[^\s"]*\d\S*', cells[0]) for cells in layout.sample)
    for index, column in enumerate(table.columns):
        if column.type == pa.string():
            pattern = rf"{delimiter}.*[\r\n]|[\r\n].*{delimiter}"
            if has_numeric_ids and index > 0:
                pattern = rf"[\r\n](\S*\d\S*)?{delimiter}"
            if pc.any(pc.match_substring_regex(column, pattern)).as_py():
                record_count = sum(1 for _ in iter_data_records(data, layout, path))
                return record_count > len(drop_empty_rows(table))
    return False
