"""Encode list, struct, map and binary columns as columns of scalars."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_object_dtype

from kit.io.formats import READER_ADVICE

_MAX_COLUMNS, _MAX_ITEMS, _MAX_BYTES = 4096, 100, 256
_STATISTICS = ["mean", "sum", "min", "max", "first", "last"]


def find_nested_columns(frame: pd.DataFrame) -> list[Any]:
    """Find the columns whose cells are lists, mappings or bytes.

    Parameters
    ----------
    frame : DataFrame of shape (n_rows, n_columns)

    Returns
    -------
    list
        The column names.
    """
    names = [name for name, dtype in frame.dtypes.items() if is_object_dtype(dtype)]
    first_cells = {name: next(iter(frame[name].dropna()), None) for name in names}
    nested_types = list | tuple | np.ndarray | dict | bytes
    return [name for name, cell in first_cells.items() if isinstance(cell, nested_types)]


def flatten_column(column: pd.Series, reference: pd.Series) -> dict[str, pd.Series]:
    """Encode a nested column as scalar columns.

    A struct or a map gives one column for each key, and a fixed-length list of numbers one for each
    position. Other lists give their length, statistics of their numbers, and counts of the most
    frequent items.

    Parameters
    ----------
    column : Series of shape (n_rows,)
    reference : Series of shape (n_train_rows,)
        The training column, which determines the keys, positions and items.

    Returns
    -------
    dict of str to Series of shape (n_rows,)
        The columns, named `COLUMN__FIELD`.
    """
    try:
        train = _convert_to_arrow(reference)
        array = train if column is reference else _convert_to_arrow(column, train.type)
        columns = dict(_flatten_array(str(reference.name), array, train))
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise ValueError(
            f"Column {reference.name!r} cannot be encoded as features ({error}). Exclude it with "
            f"--drop {reference.name} (`drop` in competition.toml), or encode it yourself. "
            f"{READER_ADVICE}"
        ) from None
    return {name: pd.Series(values).set_axis(column.index) for name, values in columns.items()}


def _convert_to_arrow(column: pd.Series, arrow_type: pa.DataType | None = None) -> pa.Array:
    first = next((cell for cell in column.dropna() if len(cell)), None)
    if isinstance(first, list) and isinstance(first[0], tuple):  # pandas stores a map as pairs
        column = column.map(dict, na_action="ignore")
    return pa.array(column.astype(object), arrow_type, from_pandas=True)


def _flatten_array(name: str, array: pa.Array, train: pa.Array) -> Iterator[tuple[str, Any]]:
    """Yield the name and values of each scalar column, with the structure that `train` has."""
    if pa.types.is_struct(train.type):
        if train.type.num_fields > _MAX_COLUMNS:
            raise ValueError(f"it has more than {_MAX_COLUMNS} keys")
        for key, *children in zip(train.type, array.flatten(), train.flatten(), strict=True):
            yield from _flatten_array(f"{name}__{key.name}", *children)
    elif pa.types.is_list(train.type):
        yield from _flatten_list(name, array, train)
    elif pa.types.is_binary(train.type):
        with suppress(pa.ArrowInvalid):
            train.cast(pa.string())  # raises unless the training values are valid UTF-8
            yield f"{name}__decoded", array.cast(pa.string()).to_pandas()
            return
        if pc.max(pc.binary_length(train)).as_py() > _MAX_BYTES:
            raise ValueError(f"it holds binary values of more than {_MAX_BYTES} bytes")
        yield f"{name}__decoded", [cell and cell.hex() for cell in array.to_pylist()]
    else:
        yield name, array.to_pandas()


def _flatten_list(name: str, array: pa.Array, train: pa.Array) -> Iterator[tuple[str, Any]]:
    item_type, sizes = train.type.value_type, train.value_lengths().drop_null().unique()
    if pa.types.is_nested(item_type):
        raise ValueError("it is a list of lists or of structs")
    lengths = array.value_lengths().to_numpy(False).astype(float)
    items, rows = array.flatten(), array.value_parent_indices().to_numpy()
    is_numeric = pa.types.is_floating(item_type) or pa.types.is_integer(item_type)
    if is_numeric and len(sizes) == 1 and (size := sizes[0].as_py()) <= _MAX_COLUMNS:
        positions = np.arange(len(rows)) - np.searchsorted(rows, rows)
        matrix = np.full((len(array), size), np.nan)
        in_range = positions < size
        matrix[rows[in_range], positions[in_range]] = items.to_numpy(False)[in_range]
        yield from ((f"{name}__{position}", matrix[:, position]) for position in range(size))
        return
    yield f"{name}__length", lengths
    if is_numeric:
        by_row = pd.Series(items.to_numpy(False), dtype=float).groupby(rows)
        table = by_row.agg(_STATISTICS).reindex(range(len(array)))
        yield from ((f"{name}__{statistic}", values) for statistic, values in table.items())
    if not pa.types.is_floating(item_type):
        counts = train.flatten().to_pandas().value_counts().sort_index()
        vocabulary = counts[counts > 1].nlargest(_MAX_ITEMS).index
        indices = vocabulary.get_indexer(items.to_pandas())
        for index, item in enumerate(vocabulary):
            row_counts = np.bincount(rows[indices == index], minlength=len(array))
            yield f"{name}__count_{item}", np.where(np.isnan(lengths), np.nan, row_counts)
