"""Read the formats other than delimited text: Parquet, Feather, JSON and Excel."""

import io
import json
import re
from datetime import datetime, time
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
from pyarrow import feather, parquet

from kit.io.archives import Content, read_bytes
from kit.io.formats import READER_ADVICE, detect_format
from kit.io.layout import decode_text, match_name

# A JSON string cannot contain a line break, and the objects of an array have commas between them.
_RECORD_BOUNDARY = re.compile(r"\}([ \t]*[\r\n]\s*)\{")
_CORRUPT_ADVICE = "Download or export it again."


def read_content(path: Path) -> Content:
    """Read a table's bytes. An Excel sheet is converted to CSV, with one line for each row.

    Parameters
    ----------
    path : Path

    Returns
    -------
    bytes or mmap
    """
    data = read_bytes(path)
    if detect_format(data) != "Excel":
        return data
    try:
        sheets = pd.read_excel(
            io.BytesIO(data), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except ImportError:
        raise ImportError(f"Reading {path} requires openpyxl. Run: pip install openpyxl") from None
    except (BadZipFile, KeyError, OSError, ParseError, ValueError) as error:
        raise ValueError(f"{path} is not a valid xlsx file ({error}). {_CORRUPT_ADVICE}") from None
    sheets = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    # A sheet with one column beside a wider one holds notes.
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.shape[1] > 1} or sheets
    if len(sheets) != 1:
        raise ValueError(
            f"{path} must have 1 sheet with a table, but has {list(sheets)}. {READER_ADVICE}"
        )
    (sheet,) = sheets.values()
    return sheet.apply(_format_cells).to_csv(header=False, index=False).encode()


def _format_cells(column: pd.Series) -> pd.Series:
    """Format cells as text. Excel stores a date as a timestamp at midnight."""
    has_times = any(isinstance(cell, datetime) and cell.time() != time() for cell in column)

    def format_cell(cell: Any) -> str:
        return str(cell.date() if isinstance(cell, datetime) and not has_times else cell)

    return column.map(format_cell, na_action="ignore")


def read_frame(data: Content, path: Path) -> pd.DataFrame:
    """Read a Parquet, Feather or JSON file from its bytes.

    Parameters
    ----------
    data : bytes or mmap
    path : Path
        The file, for error messages.

    Returns
    -------
    DataFrame of shape (n_rows, n_columns)
        A named index is converted to columns.
    """
    file_format = detect_format(data)
    try:
        if file_format == "JSON":
            frame = _read_json(decode_text(data[:], path), path)
        elif file_format == "Feather":
            frame = feather.read_table(pa.BufferReader(data)).to_pandas(date_as_object=False)
        else:
            table = parquet.ParquetFile(pa.BufferReader(data)).read()
            frame = table.to_pandas(date_as_object=False)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is truncated or corrupt ({error}). Download it again.") from None
    if frame.empty:
        raise ValueError(f"{path} has no rows. {_CORRUPT_ADVICE}")
    if frame.index.names != [None]:
        frame = frame.reset_index(drop=frame.index.name in frame)
    frame.columns = [str(name).strip() for name in frame.columns]
    frame.attrs = {}
    return frame


def is_json_lines(text: str, path: Path) -> bool:
    """Return whether JSON text has one record on each line.

    Parameters
    ----------
    text : str
    path : Path
        The file, whose suffix identifies JSON Lines that have only one record.

    Returns
    -------
    bool
    """
    if text.lstrip().startswith("["):
        return False
    return bool(_RECORD_BOUNDARY.search(text) or re.search(r"(?i)\.(jsonl|ndjson)", path.name))


def _read_json(text: str, path: Path) -> pd.DataFrame:
    """Read an array of records, JSON Lines, or an object of columns."""
    if is_json_lines(text, path):  # The array has the same line numbers, for error messages.
        text = "[" + _RECORD_BOUNDARY.sub(r"},\1{", text) + "]"
    try:
        frame = pd.DataFrame(json.loads(text))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is not a JSON table ({error}). {READER_ADVICE}") from None
    if not all(isinstance(name, str) for name in frame):
        raise ValueError(f"{path} is JSON without column names. {READER_ADVICE}")
    return frame


def concatenate_frames(frames: list[pd.DataFrame], index: str | None) -> tuple[pd.DataFrame, bool]:
    """Concatenate the part files of one table.

    Parameters
    ----------
    frames : list of DataFrame
    index : str or None
        The column name for a non-default index, unless a column already has that name.

    Returns
    -------
    frame : DataFrame of shape (n_rows, n_columns)
    has_index : bool
        Whether the index became the column `index`.
    """
    frame = pd.concat(frames) if len(frames) > 1 else frames[0]
    is_default = all(part.index.equals(pd.RangeIndex(len(part))) for part in frames)
    if index and not is_default and not match_name(index, frame):
        return frame.reset_index(names=index).astype({index: str}), True
    return frame.reset_index(drop=True), False
