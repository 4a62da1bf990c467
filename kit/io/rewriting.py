"""Read a table's cells without parsing them, and serialize them in the format of its file."""

import bz2
import gzip
import io
import json
from pathlib import Path

import pyarrow as pa
from pandas.api.types import infer_dtype
from pyarrow import feather, parquet

from kit.io.archives import is_table, read_bytes
from kit.io.csv_writer import write_table
from kit.io.formats import detect_format
from kit.io.frames import convert_to_text, replace_columns
from kit.io.layout import decode_text, find_layout
from kit.io.nested import find_nested_columns
from kit.io.seven_zip import create_archive
from kit.io.tables import read_table
from kit.io.typed_files import is_json_lines, read_frame


def read_cells(path: Path) -> pa.Table:
    """Read a table with the types of its file. The cells of delimited text and Excel are text.

    Parameters
    ----------
    path : Path

    Returns
    -------
    pyarrow.Table
    """
    content = read_bytes(path)
    match detect_format(content):
        case "Parquet":
            return parquet.read_table(pa.BufferReader(content))
        case "Feather":
            return feather.read_table(pa.BufferReader(content))
        case "JSON":
            frame = read_frame(content, path)
            # An Arrow column cannot mix numbers and strings.
            mixed = [name for name in frame if infer_dtype(frame[name]).startswith("mixed")]
            names = set(mixed) - set(find_nested_columns(frame))
            columns = {name: convert_to_text(frame[name]) for name in names}
            return pa.Table.from_pandas(replace_columns(frame, columns))
    return pa.Table.from_pandas(read_table(path, exact=True, index=""), preserve_index=False)


def serialize_cells(table: pa.Table, path: Path) -> bytes:
    """Serialize a table in the format of a file, without compression.

    Parameters
    ----------
    table : pyarrow.Table
        The result of `read_cells`, possibly modified.
    path : Path
        The file that was read.

    Returns
    -------
    bytes
    """
    content, output = read_bytes(path), io.BytesIO()
    match detect_format(content):
        case "Parquet":
            parquet.write_table(table, output)
        case "Feather":
            feather.write_feather(table, output)
        case "JSON":
            return _format_json(table, decode_text(content[:], path), path).encode()
        case "Excel":
            table.to_pandas().to_excel(output, index=False, engine="openpyxl")
        case _:
            write_table(table.to_pandas(), output, find_layout(content, path).separator)
    return output.getvalue()


def _format_json(table: pa.Table, original: str, path: Path) -> str:
    """Format a table with the structure of `original`. pandas would round its floats."""
    if is_json_lines(original, path):
        return "".join(json.dumps(record) + "\n" for record in table.to_pylist())
    if original.lstrip().startswith("["):
        return json.dumps(table.to_pylist())
    columns = table.to_pydict()
    if (index := columns.pop("__index_level_0__", None)) is not None:
        columns = {name: dict(zip(index, cells, strict=True)) for name, cells in columns.items()}
    return json.dumps(columns)


def compress_content(content: bytes, path: Path) -> bytes:
    """Compress bytes with gzip, bz2 or 7z if the suffix of `path` names one of them.

    Parameters
    ----------
    content : bytes
    path : Path

    Returns
    -------
    bytes
    """
    match path.suffix.lower():
        case ".gz":
            return gzip.compress(content, 1)
        case ".bz2":
            return bz2.compress(content, 1)
        case ".7z":
            return create_archive(path.stem if is_table(path.stem) else f"{path.stem}.csv", content)
    return content
