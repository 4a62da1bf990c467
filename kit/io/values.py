"""Types, constants and string operations that the value parsers share.

Throughout the parsers, `cells` is an Arrow string array in which null is a missing value.
"""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Missing-value tokens in a column of numbers or dates. In a text column, only "" is missing.
MISSING = (
    *("", "NA", "na", "N/A", "n/a", "NaN", "nan", "NAN", "NaT", "<NA>", "null", "NULL", "None"),
    *("?", "-", ".", "#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
)
# Lower-case tokens for false and true, used to order class labels and to align the test table.
BOOLEAN_TOKENS = {
    **dict.fromkeys(("false", "f", "no", "n", "negative", "neg", "absence", "absent"), 0),
    **dict.fromkeys(("true", "t", "yes", "y", "positive", "pos", "presence", "present"), 1),
}
# Suffixes of the companion columns, which hold the information that parsing would otherwise lose.
UNIT_SUFFIX, OFFSET_SUFFIX, TEXT_SUFFIX = "__unit", "__utc_offset", "__text"
COMPANION_SUFFIXES = UNIT_SUFFIX, OFFSET_SUFFIX, TEXT_SUFFIX
TEXT_ADVICE = "pass the column to --text (`text` under [data] in competition.toml)"


@dataclass(frozen=True)
class LocaleFormat:
    """The conventions to assume for ambiguous cells.

    Parameters
    ----------
    decimal : {".", ","}, optional
        The decimal separator, or None if it is unknown.
    day_first : bool, optional
        Whether the day precedes the month in a date, or None if that is unknown.
    """

    decimal: str | None = None
    day_first: bool | None = None


@dataclass
class ParsedCells:
    """The result of parsing a column of strings.

    Parameters
    ----------
    values : pyarrow.Array of shape (n_cells,)
        The parsed values; null where a cell is missing or invalid.
    notations : set of str
        Properties of the text that `values` does not record, such as "USD", "%" or "zoned".
    companions : dict of str to pyarrow.Array of shape (n_cells,)
        Each cell's unit, UTC offset or invalid text, keyed by the companion column's suffix.
    """

    values: pa.Array
    notations: set[str] = field(default_factory=set)
    companions: dict[str, pa.Array] = field(default_factory=dict)


class AmbiguousValueError(ValueError):
    """A cell has no unique interpretation, even in the context of its column.

    Parameters
    ----------
    value : str
        The cell's text, which starts the message.
    description : str
        The rest of the message: the cause and the next step.
    """

    def __init__(self, value: str, description: str) -> None:
        super().__init__(f"{value!r} {description}")
        self.value = value


def normalize_strings(cells: pa.Array) -> pa.Array:
    """Convert strings to Unicode NFC, and the empty string to null.

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)

    Returns
    -------
    pyarrow.Array of shape (n_cells,)
    """
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        strings = [cell and unicodedata.normalize("NFC", cell) for cell in cells.to_pylist()]
        cells = pa.array(strings, cells.type)
    return replace_with_null(cells, ("",))


def replace_with_null(cells: pa.Array, tokens: tuple[str, ...]) -> pa.Array:
    """Replace the cells that equal one of `tokens` with null.

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)
    tokens : tuple of str

    Returns
    -------
    pyarrow.Array of shape (n_cells,)
    """
    return pc.if_else(pc.is_in(cells, pa.array(tokens)), None, cells)


def encode_boolean_tokens(cells: pa.Array) -> pa.Array:
    """Map the `BOOLEAN_TOKENS`, in any letter case, to "0" and "1".

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)

    Returns
    -------
    pyarrow.Array of shape (n_cells,)
        Cells that are already "0" or "1" are unchanged, and all other cells are null.
    """
    tokens = BOOLEAN_TOKENS | {"0": 0, "1": 1}
    indices = pc.index_in(pc.utf8_lower(cells), pa.array(list(tokens)))
    return pa.array(map(str, tokens.values())).take(indices)


def all_match(cells: pa.Array, pattern: str) -> bool:
    """Test whether a regular expression matches every non-null cell.

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)
    pattern : str

    Returns
    -------
    bool
        False if there is no non-null cell.
    """
    return bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())


def match_cells(cells: pa.Array, pattern: str) -> np.ndarray:
    """Search each cell for a regular expression.

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)
    pattern : str

    Returns
    -------
    ndarray of bool of shape (n_cells,)
        False for null cells.
    """
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(False)


def extract_groups(cells: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Extract the named groups of a regular expression from each cell.

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)
    pattern : str

    Returns
    -------
    dict of str to pyarrow.Array of shape (n_cells,)
        Each group's text: "" where the group is absent, and null where the cell does not match.
    """
    matches = pc.extract_regex(cells, pattern)
    return {group.name: text for group, text in zip(matches.type, matches.flatten(), strict=True)}


def parse_floats(cells: pa.Array) -> np.ndarray:
    """Parse numbers that have either decimal separator and no thousands separator.

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)

    Returns
    -------
    ndarray of shape (n_cells,)
        NaN for empty and null cells.
    """
    cells = pc.replace_substring(replace_with_null(cells, ("",)), ",", ".")
    return np.array(cells.cast(pa.float64()).to_numpy(False))


def map_distinct(cells: pa.Array, function: Callable[[str], Any]) -> tuple[list[Any], np.ndarray]:
    """Call a function once for each distinct cell.

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)
    function : callable
        Takes a cell's text, which is "" for null.

    Returns
    -------
    results : list of length n_distinct
    indices : ndarray of shape (n_cells,)
        Each cell's index into `results`.
    """
    encoded = cells.fill_null("").dictionary_encode()
    return list(map(function, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()
