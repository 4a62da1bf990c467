"""Match a test column's categories and codes to the levels of the training column."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kit.io.column_types import infer_column_type
from kit.io.frames import is_text, to_arrow_text
from kit.io.values import MISSING, encode_boolean_tokens, match_cells, normalize_strings

_MISSING_KEY = "\0missing"


def align_levels(column: pd.Series, reference: pd.Series) -> pd.Series:
    """Convert a test column to the dtype and the levels of a training column.

    A value that `reference` lacks is replaced with the unique level that differs from it only in
    letter case, surrounding whitespace, leading zeros, a trailing ".0", or the token for true,
    false or missing.

    Parameters
    ----------
    column : Series of shape (n_test_rows,)
    reference : Series of shape (n_train_rows,)
        The training column, of strings or categories.

    Returns
    -------
    Series of shape (n_test_rows,)
        If `reference` is categorical, unmatched values are appended to its categories.

    Examples
    --------
    >>> align_levels(pd.Series([7.0, 120.0]), pd.Series(["007", "120"])).tolist()
    ['007', '120']
    """
    is_categorical = isinstance(reference.dtype, pd.CategoricalDtype)
    if not is_categorical and is_text(column) and infer_column_type(reference[:2000]) == "text":
        return column
    codes, distinct = pd.factorize(column)
    levels = reference.cat.categories if is_categorical else pd.Index(reference.dropna().unique())
    text, level_text = (
        to_arrow_text(pd.Series(np.asarray(values))).combine_chunks()
        for values in (distinct, levels)
    )
    indices = pc.index_in(text, level_text).fill_null(-1).to_numpy().copy()
    values = np.array(text.to_numpy(False), object)
    if np.any(indices < 0) or (column.hasnans and not reference.hasnans):
        keys, level_keys = _compute_keys(text, level_text)
        is_unique = ~level_keys.duplicated(keep=False)
        matches = np.append(np.flatnonzero(is_unique), -1)[level_keys[is_unique].get_indexer(keys)]
        indices = np.where(indices < 0, matches, indices)
        values = _format_new_codes(column, values, keys, level_text)
        # One table may write NA where the other leaves the cell empty.
        is_token, is_token_level = keys == _MISSING_KEY, level_keys == _MISSING_KEY
        if reference.hasnans and not column.hasnans:
            values[is_token] = np.nan
        elif not reference.hasnans and not is_token.any() and is_token_level.sum() == 1:
            codes = np.where(codes < 0, len(values), codes)
            values, indices = np.append(values, np.nan), np.append(indices, is_token_level.argmax())
    elif column.dtype == reference.dtype:
        return column
    values[indices >= 0] = np.asarray(levels, object)[indices[indices >= 0]]
    if not is_categorical:
        aligned = pd.Series(np.append(values, np.nan), dtype=reference.dtype)
        return aligned.take(codes).set_axis(column.index)
    new_levels = pd.Index(values[indices < 0], object).dropna().unique()
    if levels.dtype.kind in "iuf" and pd.to_numeric(new_levels, errors="coerce").notna().all():
        values[indices < 0] = pd.to_numeric(values[indices < 0])
        new_levels = pd.to_numeric(new_levels).unique()
    dtype = pd.CategoricalDtype([*levels, *new_levels], reference.cat.ordered)
    level_codes = np.append(dtype.categories.get_indexer(pd.Index(values.tolist())), -1)
    return pd.Series(pd.Categorical.from_codes(level_codes[codes], dtype=dtype), column.index)


def _compute_keys(text: pa.Array, level_text: pa.Array) -> tuple[pd.Index, pd.Index]:
    """Return normalized keys for the values and the levels, equal for equivalent strings."""
    keys = pc.utf8_trim_whitespace(pa.concat_arrays([text, level_text]))
    is_missing = pc.is_in(keys, pa.array(MISSING))
    keys = pc.replace_substring_regex(normalize_strings(keys), r"^\+?0*(\d+)(?:[.,]0+)?$", r"\1")
    keys = pc.replace_substring_regex(keys, r"^(-?\d+),(\d\d?)$", r"\1.\2")
    lower, level_keys = pc.utf8_lower(keys), keys[len(text) :]
    if pc.count_distinct(lower[len(text) :]) == pc.count_distinct(level_keys):
        keys = lower  # Letter case is ignored unless it distinguishes levels, such as aB and Ab.
    booleans = encode_boolean_tokens(keys)
    if pc.all(pc.or_(booleans.is_valid(), is_missing)[len(text) :]).as_py():
        keys = pc.coalesce(booleans, keys)
    index = pd.Index(pc.if_else(is_missing, _MISSING_KEY, keys).to_pandas())
    return index[: len(text)], index[len(text) :]


def _format_new_codes(
    column: pd.Series, values: np.ndarray, keys: pd.Index, level_text: pa.Array
) -> np.ndarray:
    """Format integers without ".0", zero-padded to the width of the training levels."""
    is_integer = np.asarray(keys.str.fullmatch(r"\d+"), bool)
    widths = pc.utf8_length(level_text).unique().to_pylist()
    is_padded = len(widths) == 1 and match_cells(level_text, r"^\d+$").all()
    if is_padded or column.dtype.kind == "f":
        values[is_integer] = keys[is_integer].str.zfill(widths[0] if is_padded else 0)
    return values
