"""Parse, encode and order class labels, and infer the positive class of a binary target."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kit.io.amounts import parse_numbers
from kit.io.frames import convert_to_text, is_text
from kit.io.parsing import may_parse
from kit.io.values import BOOLEAN_TOKENS, MISSING, LocaleFormat

_INTEGER = re.compile(r"(0|-?[1-9]\d{0,14})(\.0+)?")
_DECIMAL = re.compile(r"-?\d+\.\d+")
_STOP_TOKENS = "is|has|was|p|pr|probs?|proba|probability|pred|prediction|predicted|score|class|of"
_NEGATIONS = {"no", "not", "non"}
_INTEGER_LABEL = re.compile(r"[-+]?(0|[1-9]\d*)(\.0*)?|[-+]?\d(\.\d+)?e\+\d\d")


def normalize_label(label: Any) -> str:
    """Convert a label to a canonical string, so that equivalent labels compare equal.

    Parameters
    ----------
    label : object

    Returns
    -------
    str

    Examples
    --------
    >>> [normalize_label(label) for label in (True, "TRUE", "1.0", 1, "01", "1.10", "cat")]
    ['1', '1', '1', '1', '01', '1.10', 'cat']
    """
    text = unicodedata.normalize("NFC", str(label).strip())
    if text.lower() in ("true", "false"):
        return "1" if text.lower() == "true" else "0"
    if _INTEGER_LABEL.fullmatch(text) and not text.isdigit():
        return repr(float(text)).removesuffix(".0")
    return text


def encode_labels(labels: pd.Series, classes: tuple[Any, ...] | list[Any]) -> np.ndarray:
    """Encode labels as class indices, by their exact text or else by `normalize_label`.

    Parameters
    ----------
    labels : Series of shape (n_rows,)
    classes : sequence of length n_classes

    Returns
    -------
    ndarray of shape (n_rows,)
        Indices into `classes`; -1 for a missing or unknown label.
    """
    by_key = {normalize_label(label): index for index, label in enumerate(classes)}
    by_text = {str(label): index for index, label in enumerate(classes)}  # "1" and "1.0" may differ
    codes, distinct = pd.factorize(labels)
    indices = (
        by_text.get(str(label), by_key.get(normalize_label(label), -1)) for label in distinct
    )
    return np.array([*indices, -1])[codes]


def find_missing_labels(
    column: pd.Series, classes: Sequence[Any] | None = None, is_binary: bool = False
) -> np.ndarray:
    """Find the rows that have no label.

    A token such as NA is a missing value if the other labels are numbers, dates, durations or
    booleans, if a binary target has two other labels, or if `classes` omits it. Otherwise it is a
    class.

    Parameters
    ----------
    column : Series of shape (n_rows,)
    classes : sequence, optional
        The classes that competition.toml lists.
    is_binary : bool, default=False
        Whether the target is expected to have two classes.

    Returns
    -------
    ndarray of bool of shape (n_rows,)
    """
    if not is_text(column):
        return column.isna().to_numpy()
    labels = [label for label in column.dropna().unique()[:1000] if label not in MISSING]
    is_boolean = {BOOLEAN_TOKENS.get(label.lower()) for label in labels} == {0, 1}
    tokens = {""}
    if classes or is_boolean or (is_binary and len(labels) == 2) or may_parse(labels):
        tokens = set(MISSING) - set(classes or ())
    return (column.isna() | column.isin(tokens)).to_numpy()


def parse_labels(column: pd.Series) -> pd.Series:
    """Convert string labels to booleans or numbers, if that loses no information.

    Parameters
    ----------
    column : Series of shape (n_rows,)
        Labels without missing values.

    Returns
    -------
    Series of shape (n_rows,)
        Timestamps and durations are converted to strings, and other labels are unchanged.

    Examples
    --------
    >>> parse_labels(pd.Series(["1", "2.0"])).tolist(), parse_labels(pd.Series(["1.10"])).tolist()
    ([1.0, 2.0], ['1.10'])
    """
    if column.dtype.kind in "mM":
        return convert_to_text(column)
    if not is_text(column):
        return column
    codes, distinct = pd.factorize(column)
    labels, values = distinct.tolist(), None
    if all(label.lower() in ("true", "false") for label in labels):
        values = np.array([label.lower() == "true" for label in labels])
    elif all(map(_INTEGER.fullmatch, labels)):
        values = np.array(labels, float).astype(float if "." in "".join(labels) else np.int64)
    elif all(_DECIMAL.fullmatch(label) and repr(float(label)) == label for label in labels):
        values = np.array(labels, float)
    return column if values is None else pd.Series(values[codes], column.index, name=column.name)


def get_numeric_values(classes: Sequence[Any]) -> np.ndarray | None:
    """Return the numeric value of each class.

    Parameters
    ----------
    classes : sequence of length n_classes

    Returns
    -------
    ndarray of shape (n_classes,) or None
        None if any class is not a number.
    """
    if not any(isinstance(label, str) for label in classes):
        return np.array(classes, float)
    parsed = parse_numbers(pa.array(list(map(str, classes))), LocaleFormat("."))
    return None if parsed is None or parsed.values.null_count else np.array(parsed.values, float)


def sort_classes(labels: pd.Series) -> list[Any]:
    """Sort the distinct labels: numerically if all are numbers, and otherwise lexicographically.

    Parameters
    ----------
    labels : Series of shape (n_rows,)

    Returns
    -------
    list of length n_classes
    """
    classes = sorted(pd.Series(np.asarray(labels.unique())).tolist())
    if all(isinstance(label, float) and label % 1 == 0 for label in classes):
        return list(map(int, classes))
    values = get_numeric_values(classes)
    return classes if values is None else [classes[i] for i in np.argsort(values, kind="stable")]


def order_binary_classes(
    labels: pd.Series, classes: list[Any], prediction_name: str | None
) -> tuple[list[Any], str]:
    """Infer which of two classes is the positive one.

    Parameters
    ----------
    labels : Series of shape (n_rows,)
        The training labels. The name of the Series is the name of the target column.
    classes : list of length 2
        The result of `sort_classes`.
    prediction_name : str or None
        The name of the sample submission's prediction column.

    Returns
    -------
    classes : list of length 2
        The negative class and the positive class.
    reason : str
        An explanation of the choice, for the user.
    """
    booleans = [BOOLEAN_TOKENS.get(str(label).lower()) for label in classes]
    is_boolean = set(booleans) == {0, 1}
    is_digits = all(str(label).isdecimal() for label in classes)
    # The column "no_show" does not name the class "no", nor "target_0" the class 0.
    is_symbolic = is_boolean or is_digits or get_numeric_values(classes) is not None
    index = _find_named_class(prediction_name or "", classes, is_symbolic)
    reason = f"the sample submission's column {prediction_name!r} names it"
    if index is None and not is_symbolic:
        index = _find_named_class(str(labels.name), classes, False)
        reason = f"the target column {labels.name!r} names it"
    if index is None and is_symbolic:
        index = booleans.index(1) if is_boolean else 1
        reason = "it means true" if is_boolean else "it is the greater number"
    if index is None:
        index, reason = int((labels == classes[1]).mean() <= 0.5), "it is the minority class"
    return [classes[1 - index], classes[index]], f"{classes[index]} is positive because {reason}"


def _find_named_class(name: str, classes: list[Any], exact: bool) -> int | None:
    """Return the index of the class that a column's `name` refers to, or None."""
    tokens = _tokenize_name(name)
    stems = list(map(_stem_token, tokens))
    core = "".join(token for token in tokens if not re.fullmatch(_STOP_TOKENS, token))
    lengths, is_negated = [0, 0], [False, False]
    for index, label in enumerate(map(str, classes)):
        label_tokens = _tokenize_name(label)
        if name.casefold() == label.casefold():
            return index
        if label_tokens and core == "".join(label_tokens) and not label.startswith("-"):
            lengths[index] = len(name) + 1
        elif not exact and len("".join(label_tokens)) >= 3:
            label_stems = list(map(_stem_token, label_tokens))
            for start in range(len(tokens)):
                if stems[start : start + len(label_stems)] == label_stems:
                    lengths[index] = len(label)
                    is_negated[index] = start > 0 and tokens[start - 1] in _NEGATIONS
    if lengths[0] == lengths[1]:
        return None
    # Both "fraud" and "not fraud" occur in is_not_fraud, so the longer match takes precedence.
    best = int(lengths[1] > lengths[0])
    if min(lengths) and str(classes[1 - best]).casefold() not in str(classes[best]).casefold():
        return None
    return 1 - best if is_negated[best] else best


def _tokenize_name(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.findall(r"[^\W_]+", spaced)


def _stem_token(token: str) -> str:
    return re.sub(r"^is(?=.{4})|(?<=.{3})(ed|e|s)$", "", token)
