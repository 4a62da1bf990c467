"""Cross-fitted target encoding."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from kit.features.columns import (
    Columns,
    ColumnStep,
    NewColumns,
    add_columns,
    count_levels,
    encode_levels,
    require_columns,
)
from kit.folds import make_inner_splits

_MAX_OUTPUTS = 10


class TargetEncoder(ColumnStep):
    """Encode each level by its mean target minus the global mean, shrunk towards zero.

    `fit_transform` encodes each row from the other inner folds, so a row's target cannot leak into
    its encoding. Unlike scikit-learn's, those folds respect groups and time. Put it in the pipeline
    that `cross_validate` fits, never in stored features.

    Parameters
    ----------
    columns : str or list of str, optional
        By default, all that are neither numeric nor dates.
    smoothing : float
        Weight of the global mean, as a number of rows.
    keep_up_to : int
        Maximum cardinality of a retained input column. Others are dropped after encoding.
    task : str, optional
        "multiclass" gives one output column for each of the ten most frequent classes.
    cv : int or splitter, optional
        The inner folds. `cross_validate` sets this and `task`.
    random_state : int, optional
        Seed of the inner folds.
    """

    kinds = ("category", "code", "text")

    def __init__(
        self,
        columns: Columns = None,
        smoothing: float = 10.0,
        keep_up_to: int = 30,
        task: str | None = None,
        cv: Any = None,
        random_state: int | None = None,
    ) -> None:
        self.columns = columns
        self.smoothing = smoothing
        self.keep_up_to = keep_up_to
        self.task = task
        self.cv = cv
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: pd.DataFrame, y: Any = None, groups: Any = None) -> Self:
        """Compute each level's mean from all rows. The parameters are those of `fit_transform`."""
        self.fit_transform(X, y, groups)
        return self

    def fit_transform(self, X: pd.DataFrame, y: Any = None, groups: Any = None) -> pd.DataFrame:
        """Fit on all rows, and return the out-of-fold encoding of each row.

        Parameters
        ----------
        X : DataFrame of shape (n_rows, n_features)
            Training rows.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The target. Only its first ten columns are used.
        groups : array-like of shape (n_rows,), optional
            Rows of one group are assigned to the same inner fold.

        Returns
        -------
        DataFrame of shape (n_rows, n_features_out)
        """
        if y is None:
            raise ValueError(
                "TargetEncoder requires y to be passed, but the target y is None. Put it in the "
                "pipeline that you pass to cross_validate: make_pipeline(TargetEncoder(), model)."
            )
        X, target = self._select_columns(X), self._encode_target(np.asarray(y))
        splits = make_inner_splits(self.cv, X, y, groups, False, self.random_state)
        self.learned_, encodings = {}, {}
        for name in self.columns_:
            levels = count_levels(X[name])[0]
            codes, code_count = encode_levels(X[name], levels), len(levels) + 2
            self.learned_[name] = levels, self._compute_means(codes, target, code_count)
            # Time-ordered folds never validate on the earliest rows, whose encoding stays 0.
            encodings[name] = np.zeros(target.shape)
            for train_indices, validation_indices in splits:
                means = self._compute_means(codes[train_indices], target[train_indices], code_count)
                encodings[name][validation_indices] = means[codes[validation_indices]]
        return self._add_encodings(X, encodings)

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return `X` with the encodings. An unseen level gets 0, which is the global mean."""
        X = require_columns(self._validate_input(X), self.columns_)
        encodings = {
            name: means[encode_levels(X[name], levels)]
            for name, (levels, means) in self.learned_.items()
        }
        return self._add_encodings(X, encodings)

    def _encode_target(self, y: np.ndarray) -> np.ndarray:
        if y.ndim == 1 and (self.task == "multiclass" or y.dtype.kind not in "biuf"):
            classes = pd.Series(y).value_counts().index.to_numpy()[:_MAX_OUTPUTS]
            y = y[:, None] == (np.sort(classes)[1:] if len(classes) == 2 else classes)
        return y.reshape(len(y), -1)[:, :_MAX_OUTPUTS].astype(float)

    def _compute_means(self, codes: np.ndarray, target: np.ndarray, code_count: int) -> np.ndarray:
        # Without centering, the other folds' global mean would leak this fold's mean target.
        sums = [np.bincount(codes, column - column.mean(), code_count) for column in target.T]
        counts = np.bincount(codes, minlength=code_count) + self.smoothing
        return np.column_stack(sums) / np.maximum(counts, 1)[:, None]

    def _add_encodings(self, X: pd.DataFrame, encodings: dict[str, np.ndarray]) -> pd.DataFrame:
        new_columns: NewColumns = {
            f"{name}_target{i if encoding.shape[1] > 1 else ''}": values
            for name, encoding in encodings.items()
            for i, values in enumerate(encoding.T)
        }
        dropped = [name for name in encodings if len(self.learned_[name][0]) > self.keep_up_to]
        return add_columns(X, new_columns, dropped)
