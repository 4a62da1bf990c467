"""Write a frame as delimited text."""

from contextlib import suppress
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from kit.io.inputs import chunks

# Arrow formats other types, such as dates and booleans, differently from pandas.
_ARROW_TYPES = pa.string(), pa.large_string(), pa.int64(), pa.float32(), pa.float64()


def write_table(
    table: pd.DataFrame, file: IO[bytes], separator: str = ",", header: bool = True
) -> None:
    """Write a frame as `to_csv(index=False)` does, but faster.

    Only the notation of very small and very large floats may differ from that of pandas.

    Parameters
    ----------
    table : DataFrame of shape (n_rows, n_columns)
    file : binary file
        Open for writing.
    separator : str
        The field delimiter.
    header : bool
        Whether to write the column names.
    """
    options = {"sep": separator, "index": False, "lineterminator": "\n"}
    file.write(table[:0].to_csv(header=header, **options).encode())
    for rows in chunks(table, max(2**18 // table.shape[1], 2**11)):
        chunk = table.iloc[rows]
        text = _format_with_arrow(chunk, separator)
        file.write(text or chunk.to_csv(header=False, **options).encode())


def _format_with_arrow(frame: pd.DataFrame, separator: str) -> pa.Buffer | None:
    """Format the rows, or return None if a cell needs quotes or has an unsupported type."""
    with suppress(pa.ArrowException):
        table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        if table.num_columns > 1 and all(dtype in _ARROW_TYPES for dtype in table.schema.types):
            table = pa.table(list(map(_add_decimal_points, table.columns)), table.column_names)
            options = csv.WriteOptions(
                include_header=False, delimiter=separator, quoting_style="none"
            )
            csv.write_csv(table, output := pa.BufferOutputStream(), options)
            return output.getvalue()
    return None


def _add_decimal_points(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Format integer-valued floats as 1.0, which Arrow would write as 1."""
    if pa.types.is_floating(column.type) and pc.any(pc.equal(column, pc.floor(column))).as_py():
        return pc.replace_substring_regex(column.cast(pa.string()), r"^-?\d+$", r"\0.0")
    return column
