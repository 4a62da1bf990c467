"""Labelled rows that are trained on but never scored."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Extra:
    """Extra training rows, such as the original dataset of a Playground competition.

    They are appended to each fold's training set, except for duplicates of its validation rows.
    Test rows are rejected: use `models.SelfTraining` for pseudo-labels.

    Parameters
    ----------
    X : frame, array, sparse matrix or mapping, of n_extra_rows rows
        The same features as the competition's `X`.
    y : array-like of shape (n_extra_rows,) or (n_extra_rows, n_targets)
        Labels or values, as in the training file.
    weight : float or array-like of shape (n_extra_rows,)
        The sample weight, relative to 1 for the competition's rows.
    groups : array-like of shape (n_extra_rows,), optional
        A fold excludes the rows that are in its validation groups.
    times : array-like of shape (n_extra_rows,), optional
        Required under time-ordered folds. A fold uses only rows that precede its validation rows.
    """

    X: Any
    y: Any
    weight: Any = 1.0
    groups: Any = None
    times: Any = None
