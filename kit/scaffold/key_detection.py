"""Infer the key that relates a side table to a parent table, from column names and values."""

import re
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from kit.features.relations import encode_keys, find_duplicate_key
from kit.features.side_aggregates import is_identifier_name
from kit.io.layout import match_name

_MIN_OVERLAP, _HIGH_OVERLAP = 0.5, 0.9
_MAX_KEY_WIDTH, _MAX_CANDIDATE_COUNT = 3, 8

type _Pairs = dict[str, str]  # the parent's column for each column of the side table


@dataclass
class DetectedKey:
    """A key of a side table.

    Parameters
    ----------
    columns : dict of str to str
        The parent's column for each key column.
    is_unique : bool
        Whether the key is unique in the side table, which is then many-to-one.
    """

    columns: _Pairs
    is_unique: bool


def find_key(
    frame: pd.DataFrame, name: str, parent: pd.DataFrame, parent_id: str | None, time: str | None
) -> DetectedKey | None:
    """Find the key that relates a table to a parent, if exactly one is well supported.

    Parameters
    ----------
    frame : DataFrame of shape (n_rows, n_columns)
    name : str
        The name of the table.
    parent : DataFrame of shape (n_parent_rows, n_parent_columns)
    parent_id : str or None
        The column that identifies the parent's rows.
    time : str or None
        The parent's time column, which may be numeric.

    Returns
    -------
    DetectedKey or None
    """
    pairs = _match_columns(frame, name, parent)
    generic = {key: value for key, value in pairs.items() if key.lower() == value.lower() == "id"}
    is_own_id = bool(generic) and find_duplicate_key(frame[list(generic)]) is None
    if is_own_id:  # Two tables often number their own rows as `id`, so other keys take precedence.
        pairs = {key: value for key, value in pairs.items() if key not in generic}
    times = {key for key in pairs if frame[key].dtype.kind == "M" or pairs[key] == time}
    primary = {key: value for key, value in pairs.items() if value == parent_id}
    if primary and max(_compute_overlaps(frame, parent, primary)) >= _MIN_OVERLAP:
        return DetectedKey(primary, find_duplicate_key(frame[list(primary)]) is None)
    if (
        is_own_id
        and pairs
        and min(_compute_overlaps(frame, parent, generic | pairs)) > _MIN_OVERLAP
    ):
        return DetectedKey(generic, True)  # The other shared columns confirm the ids.
    if key := _find_unique_key(frame, parent, pairs, times):
        return key
    if key := _find_repeated_key(frame, parent, {k: v for k, v in pairs.items() if k not in times}):
        return key
    if parent_id and (key := _find_renamed_key(frame, parent, parent_id, pairs)):
        return key
    if is_own_id and not pairs:
        coverage, containment = _compute_overlaps(frame, parent, generic)
        ids = frame[next(iter(generic))]
        # Unrelated ranges of integers overlap too, so they need stronger evidence.
        is_range = ids.dtype.kind in "iu" and len(ids) >= _HIGH_OVERLAP * (ids.max() - ids.min())
        overlap = coverage if is_range else max(coverage, containment)
        if is_range and ids.is_monotonic_increasing:
            overlap = min(coverage, containment)
        if overlap >= _HIGH_OVERLAP:
            return DetectedKey(generic, True)
    return None


def _match_columns(frame: pd.DataFrame, name: str, parent: pd.DataFrame) -> _Pairs:
    """Pair the columns that have the same name, and `id` of `stores` with `store_id`."""
    pairs = {}
    for column in frame:
        names = [column]
        if column.lower() == "id":
            singulars = name, re.sub("s$", "", name), re.sub("es$", "", name), name[:-3] + "y"
            names = [f"{each}{suffix}" for suffix in ("id", "") for each in singulars] + names
        match = next(filter(None, (match_name(each, parent) for each in names)), None)
        if match and _can_be_key(frame[column]) and _can_be_key(parent[match]):
            pairs[column] = match
    return pairs


def _can_be_key(column: pd.Series) -> bool:
    if column.dtype.kind == "f":
        return bool(column.notna().any() and (column.dropna() % 1 == 0).all())
    return column.dtype.kind != "b"


def _compute_overlaps(
    frame: pd.DataFrame, parent: pd.DataFrame, pairs: _Pairs
) -> tuple[float, float]:
    """Return the fractions of the parent's rows and of the table's rows that have a match."""
    parent_codes, codes = encode_keys(parent[list(pairs.values())], frame[list(pairs)])
    is_matched = np.isin(parent_codes, codes, kind="table") & (parent_codes >= 0)
    return float(is_matched.mean()), float((codes >= 0).mean())


def _find_unique_key(
    frame: pd.DataFrame, parent: pd.DataFrame, pairs: _Pairs, times: set[str]
) -> DetectedKey | None:
    """Find the narrowest key that is unique in `frame`; among those, the best match."""
    for width in range(1, _MAX_KEY_WIDTH + 1):
        matches = []
        for names in combinations(list(pairs)[:_MAX_CANDIDATE_COUNT], width):
            if find_duplicate_key(frame[list(names)]) is None:
                key = {name: pairs[name] for name in names}
                coverage, containment = _compute_overlaps(frame, parent, key)
                if width == 1 and not (times and len(pairs) > 1 and names[0] in times):
                    is_supported = max(coverage, containment) >= _MIN_OVERLAP
                else:  # An event log can be unique by key and time, but few of its rows match.
                    is_supported = coverage >= _MIN_OVERLAP and containment >= _MIN_OVERLAP / 2
                if is_supported:
                    matches.append((any(map(is_identifier_name, names)), coverage, key))
        if matches:
            return DetectedKey(max(matches, key=lambda match: match[:2])[2], True)
    return None


def _find_repeated_key(
    frame: pd.DataFrame, parent: pd.DataFrame, pairs: _Pairs
) -> DetectedKey | None:
    """Find the key of a one-to-many table: the identifiers, or else the only shared column."""
    identifiers = {key: value for key, value in pairs.items() if is_identifier_name(value)}
    unique = {k: v for k, v in pairs.items() if find_duplicate_key(parent[[v]]) is None}
    for key in (unique if len(unique) == 1 else {}, identifiers):
        if key and max(_compute_overlaps(frame, parent, key)) >= _MIN_OVERLAP:
            return DetectedKey(key, False)
    if len(pairs) == 1 and min(_compute_overlaps(frame, parent, pairs)) >= _MIN_OVERLAP:
        return DetectedKey(pairs, False)
    return None


def _find_renamed_key(
    frame: pd.DataFrame, parent: pd.DataFrame, parent_id: str, pairs: _Pairs
) -> DetectedKey | None:
    """Find the only column, such as `customer_id`, that holds the values of the parent's id."""
    matches = []
    for name in frame:
        if is_identifier_name(name) and name.lower() != "id" and name not in pairs:
            overlaps = _compute_overlaps(frame, parent, {name: parent_id})
            is_unique = find_duplicate_key(frame[[name]]) is None
            is_text = frame[name].dtype.kind == "O"
            if (max if is_text else min)(overlaps) >= _HIGH_OVERLAP and (is_text or not is_unique):
                matches.append(DetectedKey({name: parent_id}, is_unique))
    return matches[0] if len(matches) == 1 else None
