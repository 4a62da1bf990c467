"""Compose ids from several columns, and split them, by a format such as `{Store}_{Date}`."""

import re

import pandas as pd

from kit.io.formats import READER_ADVICE
from kit.io.layout import match_names

_FIELD = re.compile(r"\{([^{}]+)\}")


def list_id_columns(id_format: str) -> list[str]:
    """List the column names that an id format has in braces.

    Parameters
    ----------
    id_format : str

    Returns
    -------
    list of str

    Examples
    --------
    >>> list_id_columns("{Store}_{Date}")
    ['Store', 'Date']
    """
    return _FIELD.findall(id_format)


def compose_ids(id_format: str, cells: pd.DataFrame, source: str = "The table") -> pd.Series:
    """Substitute each row's cells into an id format.

    Parameters
    ----------
    id_format : str
    cells : DataFrame of shape (n_rows, n_columns)
        A table as text.
    source : str
        The name of the table in error messages.

    Returns
    -------
    Series of shape (n_rows,)
        Missing where one of the cells is missing.
    """
    names, (prefix, *literals) = list_id_columns(id_format), _FIELD.split(id_format)[::2]
    if None in (matches := match_names(names, cells)):
        raise ValueError(
            f"{source} has no column {names[matches.index(None)]!r}, which the id format "
            f"{id_format!r} names. Correct --id-format (`id_format` under [data])."
        )
    ids = pd.Series(prefix, cells.index, dtype=str)
    for name, literal in zip(matches, literals, strict=True):
        ids = ids + cells[name] + literal
    return ids


def split_ids(id_format: str, ids: pd.Series, reference: pd.DataFrame) -> pd.DataFrame:
    """Split ids into the columns of an id format, whose values may contain its separators.

    Parameters
    ----------
    id_format : str
    ids : Series of shape (n_rows,)
    reference : DataFrame of shape (n_train_rows, n_columns)
        The training table as text, which shows how many separators each column's values contain.

    Returns
    -------
    DataFrame of shape (n_rows, n_id_columns)
        The cells, as text.
    """
    names = list(map(str, match_names(list_id_columns(id_format), reference)))
    prefix, *literals = map(re.escape, _FIELD.split(id_format)[::2])
    separator = f"(?:{'|'.join(dict.fromkeys(literals[:-1]))})"
    token = f"(?:(?!{separator}).)*"
    values = {name: reference[name].dropna().unique().tolist() for name in names}
    counts = {name: {len(re.findall(separator, cell)) for cell in values[name]} for name in names}
    is_ambiguous = sum(len(counts[name]) != 1 for name in names) > 1 or "" in literals[:-1]
    pattern = prefix
    for name, literal in zip(names, literals, strict=True):
        if len(counts[name]) == 1 and "" not in literals[:-1]:
            field = f"{token}(?:{separator}{token}){{{min(counts[name])}}}"
        elif is_ambiguous:  # Only the known values can delimit these columns.
            field = "|".join([*map(re.escape, sorted(values[name], key=len, reverse=True)), ".+"])
        else:
            field = ".+"
        pattern += f"({field}){literal}"
    cells = ids.astype(object).str.extract(f"^{pattern}$").set_axis(names, axis=1)
    if (is_invalid := cells[names[0]].isna()).any():
        raise ValueError(
            f"The sample submission's id {ids[is_invalid].iloc[0]!r} does not have the format "
            f"{id_format!r} of the training rows. Correct --id-format. {READER_ADVICE}"
        )
    return cells.astype(str)
