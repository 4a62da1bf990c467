"""`comp.encode`: apply transformers step by step, tracking each row's position and time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from kit import features
from kit.competition.row_order import is_reordered
from kit.features.peers import PeerMixin, Peers
from kit.io.inputs import Inputs, append_rows, copy_inputs, find_row_permutation, n_rows, take
from kit.training.estimator_adapter import is_kit_estimator, iter_estimators, list_steps

# These select columns during fitting, but each output row depends only on its input row.
_ROW_WISE_TRANSFORMERS = (
    features.ColumnPairs,
    features.DateParts,
    features.DropConstant,
    features.GapCount,
    features.TreeMatrix,
)


@dataclass
class Timeline:
    """The rows' times under time-ordered folds.

    Parameters
    ----------
    train : ndarray of shape (n_train_rows,)
    test : ndarray of shape (n_test_rows,), or None if the test table has no time column
    cutoff : scalar
        The time of the earliest validation row.
    """

    train: np.ndarray
    test: np.ndarray | None
    cutoff: Any


def encode_tables(
    transformer: Any,
    train: pd.DataFrame,
    test: pd.DataFrame | None,
    timeline: Timeline | None,
    fit_on_test: bool,
) -> tuple[Inputs, Inputs | None]:
    """Fit `transformer` without the target, and return (train, test) features in the files' order.

    Parameters
    ----------
    transformer : scikit-learn transformer or pipeline
    train : DataFrame of shape (n_rows, n_columns)
    test : DataFrame of shape (n_test_rows, n_columns), or None
    timeline : Timeline or None
        If given, kit's transformers use no row that is later than a validation row to encode it.
    fit_on_test : bool
        Whether to fit on the test rows too.

    Returns
    -------
    X : frame, array or sparse matrix, of shape (n_rows, n_features)
    X_test : same type, of shape (n_test_rows, n_features), or None
    """
    is_pipeline = type(transformer) is Pipeline
    steps = [step for _, step in list_steps(transformer)] if is_pipeline else [transformer]
    times, test_times = (timeline.train, timeline.test) if timeline else (None, None)
    cutoff, lacks_times = timeline and timeline.cutoff, timeline and test_times is None
    if test is not None and fit_on_test and not lacks_times:
        times = None if times is None else np.append(times, test_times)  # type: ignore[arg-type]
        X = _TrackedTable(append_rows(train, test), times).fit_transform(steps, cutoff)
        return take(X, slice(len(train))), take(X, slice(len(train), None))
    X = _TrackedTable(copy_inputs(train), times).fit_transform(steps, cutoff)
    if test is None:
        return X, None
    test_table = _TrackedTable(copy_inputs(test), test_times)
    return X, test_table.transform(steps, use_peers=not lacks_times)


class _TrackedTable:
    """A table that steps transform in turn. `positions` has each row's position in the file."""

    def __init__(self, table: pd.DataFrame, times: np.ndarray | None) -> None:
        self.X, self.times, self.positions = table, times, np.arange(len(table))

    def fit_transform(self, steps: list[Any], cutoff: Any) -> Inputs:
        for step in steps:
            X, times = self._get_input(step), take(self.times, self.positions)
            if times is not None and isinstance(step, PeerMixin):
                output = step.fit_transform(X, times=times)
            elif times is not None and _learns_across_rows(step):
                output = step.fit(take(X, np.flatnonzero(times < cutoff))).transform(X)
            elif hasattr(step, "fit_transform"):
                output = step.fit_transform(X)
            else:
                output = step.fit(X, None).transform(X)
            self._record_output(step, output)
        return self._restore_order()

    def transform(self, steps: list[Any], use_peers: bool) -> Inputs:
        for step in steps:
            options = {}
            if use_peers and isinstance(step, PeerMixin):  # A new group has no fitted statistic.
                options["peers"] = Peers(take(self.times, self.positions), unseen_only=True)
            self._record_output(step, step.transform(self._get_input(step), **options))
        return self._restore_order()

    def _get_input(self, step: Any) -> Inputs:
        """Copy a frame for a step that may sort it in place, to compare with its output."""
        needs_copy = isinstance(self.X, pd.DataFrame) and not is_kit_estimator(step)
        return self.X.copy(deep=False) if needs_copy else self.X

    def _record_output(self, step: Any, output: Inputs) -> None:
        name, source, self.X = type(step).__name__, self.X, output
        if n_rows(output) != len(self.positions):
            raise ValueError(
                f"{name} returned {n_rows(output)} rows for {len(self.positions)}. It must return "
                "one row for each input row."
            )
        if is_kit_estimator(step) or not isinstance(source, pd.DataFrame):
            return
        permutation = find_row_permutation(output, source.index)
        if permutation is not None and not output.index.is_monotonic_increasing:
            self.positions = self.positions[np.argsort(permutation)]
            return
        # After an earlier sort, `sort_index` and `reset_index` give the same index.
        is_moved = is_reordered(output, source)
        if permutation is not None and is_moved:
            self.positions = self.positions[np.argsort(permutation)]
        elif is_moved or (permutation is not None and is_moved is None):
            raise ValueError(
                f"The rows were sorted or shuffled, and {name} discards their index, so the "
                "file order cannot be restored. Return a frame with the input's index labels."
            )

    def _restore_order(self) -> Inputs:
        is_in_order = np.all(np.diff(self.positions) > 0)
        X = self.X if is_in_order else take(self.X, np.argsort(self.positions))
        return X.reset_index(drop=True) if isinstance(X, pd.DataFrame | pd.Series) else X


def _learns_across_rows(step: Any) -> bool:
    """Return whether `step` is or contains a kit transformer that learns a statistic of rows."""
    kit_steps = filter(is_kit_estimator, iter_estimators(step))
    return not all(isinstance(kit_step, _ROW_WISE_TRANSFORMERS) for kit_step in kit_steps)
