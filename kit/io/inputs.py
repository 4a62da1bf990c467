"""Row operations on every type of `X`: a frame, an array, a sparse matrix or a mapping."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from scipy import sparse

Inputs = Any  # a DataFrame, an array, a sparse matrix, or a mapping of those

_CHUNK_BYTES = 2**25


def as_input_mapping(X: Inputs) -> dict[str, Any]:
    """Return the inputs as a mapping, whether or not there are several.

    Parameters
    ----------
    X : DataFrame, array, sparse matrix or mapping of those, of shape (n_rows, ...)

    Returns
    -------
    dict
        The inputs by name. A single input has the name "X".
    """
    return dict(X) if isinstance(X, Mapping) else {"X": X}


def n_rows(X: Inputs) -> int:
    """Count the rows.

    Parameters
    ----------
    X : DataFrame, array, sparse matrix or mapping of those, of shape (n_rows, ...)

    Returns
    -------
    int
    """
    return next(iter(as_input_mapping(X).values())).shape[0]


def take(X: Inputs, rows: np.ndarray | slice) -> Inputs:
    """Take rows by position.

    Parameters
    ----------
    X : DataFrame, array, sparse matrix or mapping of those, of shape (n_rows, ...)
        May be None, as for absent weights or groups.
    rows : ndarray or slice
        Row indices, or a boolean mask of shape (n_rows,).

    Returns
    -------
    same type as `X`, of shape (n_selected_rows, ...)
    """
    if X is None:
        return None
    if isinstance(X, Mapping):
        return {name: take(block, rows) for name, block in X.items()}
    return X.iloc[rows] if isinstance(X, pd.DataFrame | pd.Series) else X[rows]


def copy_inputs(X: Inputs) -> Inputs:
    """Return a copy that user code may modify.

    Parameters
    ----------
    X : DataFrame, array, sparse matrix or mapping of those, of shape (n_rows, ...)
        May be None. A memory map is not copied, but returned as a read-only view.

    Returns
    -------
    same type and shape as `X`
    """
    if X is None:
        return None
    if isinstance(X, Mapping):
        return {name: copy_inputs(block) for name, block in X.items()}
    if not isinstance(X, np.memmap):
        return X.copy(order="K") if isinstance(X, np.ndarray) else X.copy()
    view = X.view()
    view.flags.writeable = False
    return view


def find_row_permutation(X: Inputs, index: pd.Index) -> np.ndarray | None:
    """Find the permutation that puts a frame's rows in the order of `index`.

    Parameters
    ----------
    X : DataFrame, array, sparse matrix or mapping of those, of shape (n_rows, ...)
    index : Index of shape (n_rows,)

    Returns
    -------
    ndarray of shape (n_rows,) or None
        None unless `X` is a frame or a Series with the labels of `index` in another order.
    """
    if not isinstance(X, pd.DataFrame | pd.Series) or X.index.equals(index):
        return None
    if len(X) != len(index) or not (X.index.is_unique and X.index.nlevels == index.nlevels):
        return None
    indices = X.index.get_indexer(index)
    return indices if np.all(indices >= 0) else None


def chunks(X: Inputs, size: int | None = None) -> Iterator[slice]:
    """Iterate over row slices.

    Parameters
    ----------
    X : DataFrame, array, sparse matrix or mapping of those, of shape (n_rows, ...)
    size : int, optional
        Rows per slice. By default, as many as occupy 32 MiB as dense float64.

    Returns
    -------
    iterator of slice
    """
    width = sum(int(np.prod(block.shape[1:])) for block in as_input_mapping(X).values())
    step = size or max(1, _CHUNK_BYTES // (8 * max(width, 1)))
    return (slice(start, start + step) for start in range(0, n_rows(X), step))


def scatter_rows(matrix: Any, rows: np.ndarray, row_count: int) -> sparse.csr_matrix:
    """Scatter the rows of a sparse matrix into a larger one, as the inverse of `take`.

    Parameters
    ----------
    matrix : sparse matrix of shape (n_selected_rows, n_columns)
    rows : ndarray of shape (n_selected_rows,)
        The destination index of each row.
    row_count : int
        The number of rows in the result.

    Returns
    -------
    sparse matrix of shape (row_count, n_columns)
        The other rows are zero.
    """
    entries = np.ones(len(rows), matrix.dtype), (rows, np.arange(len(rows)))
    return sparse.csr_matrix(entries, (row_count, len(rows))) @ matrix


def members(groups: Any) -> list[np.ndarray]:
    """Get the row indices of each group.

    Parameters
    ----------
    groups : array-like of shape (n_rows,)
        Each row's group. The rows of a group need not be adjacent.

    Returns
    -------
    list of ndarray
        One array for each group, sorted by group label.

    Examples
    --------
    >>> members(["b", "a", "b"])
    [array([1]), array([0, 2])]
    """
    if groups is None:
        raise ValueError("This step needs each row's group. Pass `groups`, or set [folds] group.")
    codes = pd.factorize(np.asarray(groups), sort=True, use_na_sentinel=False)[0]
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def append_rows(X: Inputs, other: Inputs) -> Inputs:
    """Concatenate two inputs of the same type vertically.

    Parameters
    ----------
    X : DataFrame, array, sparse matrix or mapping of those, of shape (n_rows, ...)
    other : same type as `X`, of shape (n_other_rows, ...)

    Returns
    -------
    same type as `X`, of shape (n_rows + n_other_rows, ...)
        A frame gets a new range index.
    """
    if isinstance(X, Mapping):
        return {name: append_rows(block, other[name]) for name, block in X.items()}
    if sparse.issparse(X):
        return sparse.vstack([X, other], format="csr")
    if not isinstance(X, pd.DataFrame):
        return np.concatenate([X, other])
    # pandas would concatenate a boolean column and a numeric one to the object dtype.
    dtype_kinds = {name: dtype.kind for name, dtype in other.dtypes.items()}
    casts = {
        name: float
        for name, dtype in X.dtypes.items()
        if {dtype.kind, dtype_kinds.get(name)} in ({"b", "f"}, {"b", "i"})
    }
    frames = [frame.astype(casts) if casts else frame for frame in (X, other)]
    combined = pd.concat(frames, ignore_index=True)
    # pandas concatenates categoricals with different categories to text.
    return combined.astype(dict.fromkeys(X.select_dtypes("category").columns, "category"))


def join_columns(blocks: Sequence[Inputs]) -> Inputs:
    """Concatenate feature blocks horizontally, ignoring empty ones.

    Parameters
    ----------
    blocks : sequence of DataFrame, array or sparse matrix, each of shape (n_rows, ...)

    Returns
    -------
    sparse matrix, DataFrame or ndarray of shape (n_rows, n_columns)
        Sparse if any block is; otherwise a frame if any block is one.
    """
    blocks = [
        block for block in blocks if as_input_mapping(block).keys() != {"X"} or all(block.shape)
    ] or blocks[:1]
    if len(blocks) == 1:
        return blocks[0]
    if any(isinstance(block, Mapping) for block in blocks):
        raise ValueError("Features with several inputs cannot be joined. Put them in one mapping.")
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack([_to_sparse(block) for block in blocks], format="csr")
    if not any(isinstance(block, pd.DataFrame) for block in blocks):
        return np.column_stack(blocks)
    frames = [
        block if isinstance(block, pd.DataFrame) else pd.DataFrame(block).add_prefix(f"x{i}_")
        for i, block in enumerate(blocks)
    ]
    joined = pd.concat(frames, axis=1)
    if joined.columns.has_duplicates:
        name = joined.columns[joined.columns.duplicated()][0]
        raise ValueError(
            f"Column {name!r} is in more than one of the features. Rename or drop one."
        )
    return joined


def _to_sparse(block: Inputs) -> sparse.csr_matrix:
    if isinstance(block, pd.DataFrame):
        non_numeric = block.select_dtypes(exclude=["number", "bool"]).columns
        if len(non_numeric):
            raise ValueError(
                f"Column {non_numeric[0]!r} is not numeric, so it cannot join a sparse matrix. "
                "Encode it, or pass the model a mapping such as {'table': X, 'text': X_text}."
            )
        block = block.to_numpy(float, na_value=np.nan)
    return sparse.csr_matrix(block)


def row_hashes(X: Inputs) -> np.ndarray:
    """Compute a 64-bit hash of each row's values. Equal rows match regardless of their dtypes.

    Parameters
    ----------
    X : DataFrame, array, sparse matrix or mapping of those, of shape (n_rows, ...)

    Returns
    -------
    ndarray of shape (n_rows,), dtype uint64
    """
    combined = np.ones(n_rows(X), np.uint64)
    for hashes in _iter_hashes(X):
        combined ^= hashes
        for _ in range(2):  # Two rounds propagate a change in any bit to all the others.
            combined ^= combined >> np.uint64(32)
            combined *= np.uint64(0x9E3779B97F4A7C15)
    return combined


def _iter_hashes(X: Inputs) -> Iterator[np.ndarray]:
    """Yield the row hashes of each column of a frame, and of each matrix."""
    for block in as_input_mapping(X).values():
        if isinstance(block, pd.DataFrame):
            yield from (_hash_column(column) for _, column in block.items())
        else:
            yield _hash_matrix_rows(block)


def _hash_column(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "iu" and column.abs().gt(2**53).any():
        return column.to_numpy(np.int64, na_value=0).view(np.uint64)
    if column.dtype.kind in "biuf":
        return _canonicalize_floats(column.to_numpy(float, na_value=np.nan)).view(np.uint64)
    if column.dtype.kind == "M":
        return pd.DatetimeIndex(column).as_unit("us").asi8.view(np.uint64)
    if column.dtype.kind == "m":
        return pd.TimedeltaIndex(column).as_unit("us").asi8.view(np.uint64)
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # lists or arrays in the cells
        codes, distinct = pd.factorize(column.map(lambda cell: repr(np.asarray(cell).tolist())))
    hashes = pd.util.hash_array(
        np.array(list(map(str, distinct.tolist())), object), categorize=False
    )
    return np.append(hashes, np.uint64(0))[codes]


def _hash_matrix_rows(matrix: Any) -> np.ndarray:
    rows: Iterator[bytes]
    if sparse.issparse(matrix):
        matrix = sparse.csr_matrix(matrix, dtype=float, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        cells = np.column_stack([matrix.indices, _canonicalize_floats(matrix.data)])
        rows = (row.tobytes() for row in np.split(cells, matrix.indptr[1:-1]))
    elif matrix.dtype.kind not in "biuf":
        return row_hashes(pd.DataFrame(matrix))
    else:
        rows = (
            row.tobytes() for chunk in chunks(matrix) for row in _canonicalize_floats(matrix[chunk])
        )
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64, matrix.shape[0])


def _canonicalize_floats(values: np.ndarray) -> np.ndarray:
    """Give zero and NaN one bit pattern each."""
    values = np.add(values, 0.0, dtype=float)
    values[np.isnan(values)] = np.nan
    return values
