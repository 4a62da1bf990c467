"""Convert the frames of Parquet files and `reader` hooks to the types of a parsed CSV file."""

from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from kit.io.parsing import ParseReport, may_parse, parse_columns, select_companions
from kit.io.values import ParsedCells, all_match


def parse_frame(
    frame: pd.DataFrame, report: ParseReport, unparsed: Collection[Any] = ()
) -> pd.DataFrame:
    """Convert Python objects to pandas types, and parse the text that holds values.

    Text that holds only integers remains text, since its source declares it to be a code.

    Parameters
    ----------
    frame : DataFrame of shape (n_rows, n_columns)
    report : ParseReport
        Holds the known conventions, and is updated with the parsing results.
    unparsed : collection
        Names of the columns whose text is not parsed.

    Returns
    -------
    DataFrame of shape (n_rows, n_columns + n_companions)
    """
    non_native_names = [
        name
        for name, dtype in frame.dtypes.items()
        if dtype.kind not in "biufmM" or dtype == "float16" or isinstance(dtype, pd.ArrowDtype)
    ]
    columns = {name: _normalize_type(frame[name]) for name in non_native_names}
    strings = {
        name: to_arrow_text(column)
        for name, column in columns.items()
        if name not in unparsed and is_text(column) and _may_hold_values(column)
    }
    parsed = parse_columns(strings, report)
    parsed = {
        name: cells for name, cells in parsed.items() if _should_use_parsed(strings[name], cells)
    }
    return replace_columns(frame, columns | convert_to_columns(parsed, frame.index))


def convert_to_columns(
    parsed: Mapping[Any, ParsedCells], index: pd.Index, required: Collection[Any] = ()
) -> dict[Any, pd.Series]:
    """Convert parsed cells and their informative companion columns to Series.

    Parameters
    ----------
    parsed : mapping of ParsedCells
        By column name.
    index : Index of shape (n_rows,)
        The index of every Series.
    required : collection
        Names of companion columns to include even if they are uninformative.

    Returns
    -------
    dict of Series of shape (n_rows,)
    """
    arrays = {}
    for name, cells in parsed.items():
        suffixes = [suffix for suffix in cells.companions if f"{name}{suffix}" in required]
        arrays[name] = cells.values
        for suffix, companion in select_companions(cells, suffixes).items():
            arrays[f"{name}{suffix}"] = companion
    return {name: array.to_pandas().set_axis(index) for name, array in arrays.items()}


def replace_columns(frame: pd.DataFrame, columns: Mapping[Any, pd.Series]) -> pd.DataFrame:
    """Replace or append columns, without modifying `frame` or copying its other columns.

    Parameters
    ----------
    frame : DataFrame of shape (n_rows, n_columns)
    columns : mapping of Series of shape (n_rows,)
        By column name.

    Returns
    -------
    DataFrame of shape (n_rows, n_columns + n_appended)
    """
    if not columns:
        return frame
    retained = frame.drop(columns=[name for name in columns if name in frame])
    order = list(dict.fromkeys([*frame, *columns]))
    return pd.concat([retained, pd.DataFrame(columns)], axis=1)[order]


def is_text(column: pd.Series) -> bool:
    """Return whether a column holds strings and is not categorical.

    Parameters
    ----------
    column : Series of shape (n_rows,)

    Returns
    -------
    bool
    """
    return column.dtype.kind in "OU" and infer_dtype(column) == "string"


def convert_to_text(column: pd.Series) -> pd.Series:
    """Convert a column to strings. Missing values remain missing.

    Parameters
    ----------
    column : Series of shape (n_rows,)

    Returns
    -------
    Series of shape (n_rows,)
    """
    return column.astype(str).where(column.notna())


def to_arrow_text(column: pd.Series) -> pa.ChunkedArray:
    """Convert a column to Arrow strings. Missing values become nulls.

    Parameters
    ----------
    column : Series of shape (n_rows,)

    Returns
    -------
    pyarrow.ChunkedArray of shape (n_rows,)
    """
    text = column if is_text(column) else convert_to_text(column)
    array = pa.array(text, from_pandas=True).cast(pa.string())
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _normalize_type(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.ArrowDtype):
        table = pa.table({"values": pa.array(column)})
        column = table.to_pandas(date_as_object=False)["values"].set_axis(column.index)
    if column.dtype == "float16":  # which pandas cannot count or index
        return column.astype("float32")
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(column.dtype, pd.IntervalDtype):
        return convert_to_text(column)
    if column.dtype != object:
        return column
    if column.isna().all():
        return column.astype(float)
    match infer_dtype(column):
        case "boolean" | "decimal" | "floating" | "mixed-integer-float":
            return column.where(column.notna()).astype(float)
        case "integer":
            return pd.to_numeric(column)
        case "string" | "bytes":
            return column
    # Dates, times and mixtures are parsed from their text. Lists and structs are unchanged.
    return convert_to_text(column) if pd.api.types.is_scalar(column.dropna().iloc[0]) else column


def _may_hold_values(column: pd.Series) -> bool:
    non_missing = column.dropna()
    return may_parse([cell.strip() for cell in non_missing.iloc[:: max(len(non_missing) // 50, 1)]])


def _should_use_parsed(text: pa.ChunkedArray, parsed: ParsedCells) -> bool:
    """Return whether parsing gave values, and did not merge codes such as 1.1 and 1.10."""
    if parsed.values.type == pa.string():
        return False
    distinct = text.drop_null().unique()
    if not all_match(distinct, r"^\d+(\.\d+)?$"):
        return True
    distinct_value_count = len(parsed.values.drop_null().unique())
    return parsed.values.type != pa.int64() and distinct_value_count == len(distinct)
