"""Read tables as typed frames."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kit.io.amounts import detect_decimal
from kit.io.archives import Content
from kit.io.csv_parser import drop_empty_rows, infer_numeric_types, parse_csv
from kit.io.formats import FRAME_FORMATS, detect_format
from kit.io.frames import convert_to_text, parse_frame, replace_columns
from kit.io.layout import Layout, find_layout, iter_data_records, match_name, match_names
from kit.io.parsing import ParseReport, clean_text, parse_columns, select_companions
from kit.io.typed_files import concatenate_frames, read_content, read_frame
from kit.io.values import ParsedCells, replace_with_null

_SAVED_INDEX = re.compile(r"(Unnamed: 0(\.\d+)?)?")


def read_table(
    path: str | Path,
    *,
    names: Sequence[str] = (),
    text: Collection[str] = (),
    exact: Collection[str] | bool = False,
    decimal: str | None = None,
    day_first: bool | None = None,
    index: str | None = None,
) -> pd.DataFrame:
    """Read a table, compressed or not, detecting its format, layout and types.

    Parameters
    ----------
    path : str or Path
        A delimited, Parquet, Feather, JSON, JSON Lines or xlsx file, a file in a zip as
        `archive.zip/train.csv`, or a directory of Parquet files.
    names : sequence of str
        The first columns' names, for a table of ids and numbers that needs no header. Any others
        become x1, x2 and so on. Spaces may then separate the fields too.
    text : collection of str
        Columns to read as text, even if they look like numbers or dates.
    exact : collection of str, or bool
        Columns such as ids, whose text is trimmed but not normalized, or True for all.
    decimal : {".", ","}, optional
        The decimal separator, for a file in which numbers such as 1.234 are ambiguous.
    day_first : bool, optional
        The date order, for a file in which dates such as 02/04/2024 are ambiguous.
    index : str, optional
        If no column has this name, an unnamed first column gets it, and is read as exact text.

    Returns
    -------
    DataFrame of shape (n_rows, n_columns)
        Its `attrs` hold the `decimal` and `day_first` that were passed or detected.
    """
    path = Path(path)
    options: dict[str, Any] = {"decimal": decimal, "day_first": day_first, "index": index}
    read = partial(read_parts, [path], names=names, exact=exact, **options)
    frame = read(text=text)
    report, locate = ParseReport(**frame.attrs), partial(place, path, names=names)
    report_problems(frame, report, locate, is_read_as_text=True)
    if (
        report.invalid_cells
    ):  # Unparsable cells become missing values only in a competition's tables.
        frame = read(text=[*text, *report.invalid_cells])
    frame.attrs = {key: frame.attrs[key] for key in ("decimal", "day_first")}
    return frame


def read_parts(
    paths: Sequence[Path],
    *,
    names: Sequence[str] = (),
    text: Collection[str] = (),
    exact: Collection[str] | bool = False,
    unparsed: Collection[str] = (),
    decimal: str | None = None,
    day_first: bool | None = None,
    index: str | None = None,
    assume_decimal: bool = True,
) -> pd.DataFrame:
    """Read the part files of one table. The caller reports unparsable cells.

    Parameters
    ----------
    paths : sequence of Path
        The parts, in order.
    unparsed : collection of str
        Columns whose text is not parsed. Unlike with `text`, Parquet's other types are retained.
    assume_decimal : bool
        Whether a comma-delimited file has decimal points unless it shows otherwise.
    names, text, exact, decimal, day_first, index
        As for `read_table`.

    Returns
    -------
    DataFrame of shape (n_rows, n_columns)
        Its `attrs` hold the fields of a `ParseReport`.
    """
    contents = [read_content(path) for path in paths]
    is_typed = [detect_format(data) in FRAME_FORMATS for data in contents]
    if all(is_typed):
        frames = [read_frame(data, path) for data, path in zip(contents, paths, strict=True)]
        _require_same_columns([list(frame) for frame in frames], paths)
        frame, has_index = concatenate_frames(frames, index)
        report = ParseReport(
            decimal or ("." if assume_decimal else None), day_first, has_index=has_index
        )
        text_names = _select_names(list(frame), text) | _select_names(list(frame), exact)
        frame = replace_columns(frame, {name: convert_to_text(frame[name]) for name in text_names})
        frame = parse_frame(frame, report, text_names | _select_names(list(frame), unparsed))
        frame.attrs = vars(report)
        return frame
    if any(is_typed):
        part = is_typed.index(True)
        raise ValueError(
            f"{paths[part]} is {detect_format(contents[part])}, but other parts "
            "of its table are text. Save them all in one format."
        )
    layouts = [find_layout(data, path, names) for data, path in zip(contents, paths, strict=True)]
    _require_same_columns([layout.names for layout in layouts], paths)
    header, delimiter = list(layouts[0].names), layouts[0].separator
    decimal = decimal or _detect_shared_decimal(layouts, paths)
    report = ParseReport(decimal, day_first, delimiter=delimiter)
    has_decimal_points = report.decimal == "." or (delimiter == "," and not report.decimal)
    if has_decimal_points and assume_decimal:
        report.decimal = "."
    is_unnamed = bool(_SAVED_INDEX.fullmatch(header[0]))
    report.has_index = is_unnamed and index is not None and not match_name(index, header[1:])
    if is_unnamed and not isinstance(exact, bool) and (report.has_index or "index" in exact):
        exact = [*exact, header[0]]
    exact_names = _select_names(header, exact)
    text_names = exact_names | _select_names(header, [*text, *unparsed])
    tables = [
        _split_part(data, layout, path, names, header, text_names, has_decimal_points)
        for data, layout, path in zip(contents, layouts, paths, strict=True)
    ]
    columns, strings = {}, {}
    for column_index, column in enumerate(_concatenate_columns(tables)):
        if header[column_index] in exact_names:
            column = replace_with_null(pc.utf8_trim_whitespace(column), ("",))
        elif header[column_index] in text_names:
            column = clean_text(column)
        elif column.type == pa.string():
            strings[column_index] = column
        columns[column_index] = ParsedCells(column)
    # A table with `names` holds only ids and numbers, and its reader rejects anything else.
    columns |= parse_columns(strings, report, allow_invalid=not names)
    location = f"{paths[0]}, line {layouts[0].header_line}"
    index_name = (index or header[0]) if report.has_index else None
    column_names = _name_columns(header, columns, index_name, location)
    frame = _build_frame([(name, columns[i]) for i, name in column_names.items()], location)
    frame.attrs = vars(report.rename_columns(column_names))
    return frame


def report_problems(
    frame: pd.DataFrame,
    report: ParseReport,
    locate: Callable[[int], str],
    ignored: Collection[str | None] = (),
    is_read_as_text: bool = False,
) -> None:
    """Raise ValueError for a report's first error, and warn of its unparsable cells.

    Parameters
    ----------
    frame : DataFrame of shape (n_rows, n_columns)
    report : ParseReport
        The report of parsing `frame`.
    locate : callable
        Maps a row index to its file and line.
    ignored : collection of str
        Columns whose problems are not reported.
    is_read_as_text : bool
        Whether the caller reads a column with unparsable cells as text, which the warning states.
    """
    for name, (row, message) in report.errors.items():
        if name not in ignored:
            raise ValueError(f"{locate(row)}, column {name!r}: {message}")
    for name, (row, cell, count) in report.invalid_cells.items():
        if name not in ignored:
            expected = {"M": "date", "m": "duration"}.get(frame[name].dtype.kind, "number")
            result = f"it is a missing value in column {name!r} ({count:,} in all)"
            if is_read_as_text:
                result = f"column {name!r} is read as text"
            warnings.warn(
                f"{locate(row)}: {cell!r} is not a {expected}, so {result}.", stacklevel=3
            )


def drop_attrs(frame: pd.DataFrame) -> pd.DataFrame:
    """Remove a frame's `attrs`, which pandas would deep-copy on every column access.

    Parameters
    ----------
    frame : DataFrame of shape (n_rows, n_columns)

    Returns
    -------
    DataFrame of shape (n_rows, n_columns)
        A shallow copy.
    """
    frame = frame.copy(deep=False)
    frame.attrs = {}
    return frame


def place(path: Path | Sequence[Path], row: int, names: Sequence[str] = ()) -> str:
    """Format a row's location for an error message.

    Parameters
    ----------
    path : Path or sequence of Path
        The table's file, or its parts in order.
    row : int
        The row index in the table, from 0.
    names : sequence of str
        The `names` with which the table was read.

    Returns
    -------
    str
        Such as "train.csv, line 5" or "train.parquet, row 4".
    """
    for part in [path] if isinstance(path, Path) else path:
        data = read_content(part)
        if detect_format(data) in FRAME_FORMATS:
            if row < (row_count := len(read_frame(data, part))):
                return f"{part}, row {row + 1}"
            row -= row_count
            continue
        for line, _ in iter_data_records(data, find_layout(data, part, names), part):
            if (row := row - 1) < 0:
                return f"{part}, line {line}"
    return str(path)


def _select_names(names: list[str], requested: Collection[str] | bool) -> set[str]:
    if isinstance(requested, bool):
        return set(names if requested else ())
    return {name for name in match_names(requested, names) if name is not None}


def _require_same_columns(headers: list[list[str]], paths: Sequence[Path]) -> None:
    for header, path in zip(headers[1:], paths[1:], strict=True):
        if sorted(header) != sorted(headers[0]):
            difference = sorted(set(header) ^ set(headers[0]))
            raise ValueError(
                f"{path} and {paths[0].name} are named as parts of one table, but differ in the "
                f"columns {difference[:5]}. Give each part the same header, name one file with "
                "--train, --test or --sample, or join them with --reader FILE.py:FUNCTION."
            )


def _detect_shared_decimal(layouts: list[Layout], paths: Sequence[Path]) -> str | None:
    decimals = {
        detect_decimal(zip(*layout.sample, strict=False), layout.separator): path
        for layout, path in zip(layouts, paths, strict=True)
    }
    decimals.pop(None, None)
    if len(decimals) > 1:
        raise ValueError(
            f"{decimals[',']} has decimal commas, but {decimals['.'].name} has decimal points. "
            "Use one decimal separator in all the parts of a table."
        )
    return next(iter(decimals), None)


def _split_part(
    data: Content,
    layout: Layout,
    path: Path,
    names: Sequence[str],
    header: list[str],
    text_names: set[str],
    has_decimal_points: bool,
) -> pa.Table:
    """Return one file's columns in the order of `header`, as plain numbers or as text."""
    text_indices = {index for index, name in enumerate(layout.names) if name in text_names}
    numeric_types = infer_numeric_types(layout, text_indices) if has_decimal_points else {}
    table = drop_empty_rows(parse_csv(data, layout, numeric_types, path))
    if table.num_rows == 0:
        raise ValueError(f"{path} has a header but no rows. Download or export it again.")
    _validate_last_row(table, data, layout, path, names)
    if layout.names == header:
        return table
    indices = {name: index for index, name in enumerate(layout.names)}
    return table.select([indices[name] for name in header])


def _concatenate_columns(tables: list[pa.Table]) -> list[pa.ChunkedArray]:
    """Concatenate by position. A column that is text in any part becomes text in all."""
    if len(tables) == 1:
        return tables[0].columns
    columns = []
    for parts in zip(*(table.columns for table in tables), strict=True):
        types = {part.type for part in parts}
        common = next(dtype for dtype in (pa.string(), pa.float64(), pa.int64()) if dtype in types)
        chunks = [chunk for part in parts for chunk in part.cast(common, safe=False).chunks]
        column = pa.chunked_array(chunks, common)
        columns.append(column.fill_null("") if common == pa.string() else column)
    return columns


def _validate_last_row(
    table: pa.Table, data: Content, layout: Layout, path: Path, names: Sequence[str]
) -> None:
    """Raise ValueError if the file ends inside a quoted cell, or with a row of totals."""
    first, last = table.column(0)[-1].as_py(), table.columns[-1][-1].as_py()
    if isinstance(last, str):
        unclosed_cell = (layout.separator + '"' + last.replace('"', '""')).encode()
        if data[-len(unclosed_cell) :] == unclosed_cell:
            line = data[: -len(unclosed_cell)].count(b"\n") + 1
            raise ValueError(
                f"{path}, line {line} opens a quote that never closes. The file may be truncated."
            )
    if isinstance(first, str) and re.fullmatch(r"(grand )?(totals?|sum):?", first.strip().lower()):
        has_labels = any(row[0] != first and not re.search(r"\d", row[0]) for row in layout.sample)
        has_empty_cell = any(column[-1].as_py() == "" for column in table.columns)
        is_unique = pc.sum(pc.equal(table.column(0), first)).as_py() == 1
        if is_unique and (has_empty_cell or not has_labels):
            raise ValueError(f"{place(path, len(table) - 1, names)} is a row of totals. Delete it.")


def _name_columns(
    header: list[str], columns: dict[int, ParsedCells], index: str | None, location: str
) -> dict[int, str]:
    """Name the columns by index, without a saved row counter and empty unnamed columns."""
    names = {}
    for column_index, cells in columns.items():
        name, column = header[column_index], cells.values
        if column_index == 0 and index is not None:
            names[0] = index
        elif not _SAVED_INDEX.fullmatch(name):
            names[column_index] = name
        elif column.null_count < len(column):
            is_leading = all(_SAVED_INDEX.fullmatch(other) for other in header[:column_index])
            if not is_leading:
                raise ValueError(f"{location}: column {column_index + 1} has values but no name.")
            if not _is_counter(column):
                names[column_index] = name or "index"
    return names


def _build_frame(columns: list[tuple[str, ParsedCells]], location: str) -> pd.DataFrame:
    """Return the named columns as a frame, each followed by its companions."""
    arrays = []
    for name, cells in columns:
        companions = select_companions(cells).items()
        arrays += [(name, cells.values), *((name + suffix, array) for suffix, array in companions)]
    for name, count in Counter(name for name, _ in arrays).items():
        if count > 1:
            raise ValueError(f"{location}: {count} columns are named {name!r}. Rename all but one.")
    return pa.table(dict(arrays)).to_pandas()


def _is_counter(column: pa.ChunkedArray) -> bool:
    if pa.types.is_temporal(column.type):
        return False
    return pc.all(pc.match_substring_regex(column.cast(pa.string()), r"^(0|[1-9]\d*)$")).as_py()
