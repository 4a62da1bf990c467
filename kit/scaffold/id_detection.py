"""Infer the format of a composite id from the sample submission's ids."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from kit.sources.composite_ids import compose_ids, list_id_columns, split_ids

_PROBE_COUNT, _MAX_CANDIDATE_COUNT = 40, 100
_MIN_MATCH_RATE = 0.75  # Some test rows may have values that no training row has.
_SEPARATOR_PATTERNS = r"[\W_]", r"[\W_]+", r"[\W_][^\W_]{1,3}[\W_]", r"(?<=\d)\D+(?=\d)"

type Predicate = Callable[[str], bool]


def match_test_columns(ids: pd.Series, test: pd.DataFrame) -> str | None:
    """Find the format by which the test table's columns compose the sample submission's ids.

    Parameters
    ----------
    ids : Series of shape (n_sample_rows,)
    test : DataFrame of shape (n_rows, n_columns)
        The test table, as text.

    Returns
    -------
    str or None
    """
    predicates: dict[str, Predicate] = {
        name: set(cells.dropna().unique()).__contains__ for name, cells in test.items()
    }
    matches: dict[bytes, str] = {}
    for id_format in _list_formats(ids, predicates):
        composed = pd.Index(compose_ids(id_format, test))
        if composed.is_unique and np.all((rows := composed.get_indexer(ids)) >= 0):
            if np.array_equal(rows, np.arange(len(rows))):
                return id_format
            matches.setdefault(rows.tobytes(), id_format)
    return _require_unambiguous(list(matches.values()))


def match_train_columns(ids: pd.Series, train: pd.DataFrame, parsed: pd.DataFrame) -> str | None:
    """Find the format by which the sample submission's ids split into training columns.

    Parameters
    ----------
    ids : Series of shape (n_sample_rows,)
    train : DataFrame of shape (n_rows, n_columns)
        The candidate columns of the training table, as text.
    parsed : DataFrame with n_rows rows
        The training table with its types.

    Returns
    -------
    str or None
    """
    values = {name: set(cells.dropna().unique()) for name, cells in train.items()}
    predicates = {name: _make_predicate(values[name], parsed[name]) for name in train}
    scores = {}
    for id_format in _list_formats(ids, predicates):
        if not train.duplicated(list_id_columns(id_format)).any():
            with suppress(ValueError):
                fields = split_ids(id_format, ids, train)
                pairs = [(set(cells.unique()), values[name]) for name, cells in fields.items()]
                scores[id_format] = sum(sorted(len(a & b) / len(a | b) for a, b in pairs))
    best_score = max(scores.values(), default=0)
    return _require_unambiguous([key for key, score in scores.items() if score == best_score])


def _make_predicate(values: set[str], column: pd.Series) -> Predicate:
    """Return a test for a known value, or for a date or an integer that continues the column."""
    if column.dtype.kind == "M":
        mask_digits = partial(re.sub, r"\d+", "0")
        shapes = set(map(mask_digits, values))
        return lambda text: mask_digits(text) in shapes
    maximum = column.max() if column.dtype.kind in "iu" else np.inf
    return lambda text: text in values or (text.isdecimal() and maximum < int(text) <= 2 * maximum)


def _list_formats(ids: pd.Series, predicates: dict[str, Predicate]) -> list[str]:
    """List the formats that are consistent with a sample of the ids."""
    probes = ids.sample(min(len(ids), _PROBE_COUNT), random_state=0).tolist()
    matches = (re.findall(pattern, probes[0]) for pattern in _SEPARATOR_PATTERNS)
    separators = sorted({text for match in matches for text in match})

    def extend_format(start: str, remainders: list[str], names: list[str]) -> Iterator[str]:
        for name in names:
            accepts, id_format = predicates[name], f"{start}{{{name}}}"
            is_complete = sum(map(accepts, remainders)) >= _MIN_MATCH_RATE * len(probes)
            if is_complete and len(names) < len(predicates):
                yield id_format
            for separator in separators:
                rest = [tail for text in remainders if (tail := _consume(text, separator, accepts))]
                if len(rest) >= _MIN_MATCH_RATE * len(probes):
                    others = [other for other in names if other != name]
                    yield from extend_format(id_format + separator, rest, others)

    literal = re.match(r"[^\W\d_]*[\W_]*", probes[0])  # such as ID_
    for prefix in dict.fromkeys(["", literal[0] if literal else ""]):
        remainders = [probe.removeprefix(prefix) for probe in probes]
        candidates = extend_format(prefix, remainders, list(predicates))
        if formats := list(islice(candidates, _MAX_CANDIDATE_COUNT)):
            return formats
    return []


def _consume(text: str, separator: str, accepts: Predicate) -> str | None:
    """Return the text after the longest accepted prefix that `separator` follows."""
    ends = [end for end in range(len(text), 0, -1) if text.startswith(separator, end)]
    return next((text[end + len(separator) :] for end in ends if accepts(text[:end])), None)


def _require_unambiguous(formats: list[str]) -> str | None:
    if len(formats) > 1:
        raise ValueError(
            f"The sample submission's ids could be {' or '.join(map(repr, formats[:4]))}. Pass "
            "the right one as --id-format."
        )
    return formats[0] if formats else None
