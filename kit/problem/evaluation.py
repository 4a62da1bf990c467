"""The target, the folds and the scoring that every run of a competition shares."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from kit.folds import Folds, Split
from kit.io.inputs import take
from kit.metrics.calibration import CalibrationParameters, keep_persistent_bias
from kit.metrics.postprocessing import PostprocessingParameters
from kit.problem.task import Task

_JACKKNIFE_BLOCK_COUNT = 50
_MAX_CALIBRATION_ROWS = 100_000


@dataclass
class Problem:
    """Arrays with one entry for each training row, and the splits of those rows.

    Parameters
    ----------
    task : Task
    y : ndarray or sparse matrix of shape (n_rows,) or (n_rows, n_targets)
        The encoded target.
    splits : list of (ndarray, ndarray)
        The training indices and the validation indices of each fold.
    basis : dict
        Fingerprints of the "rows", the "target" and the "folds", and with `metric_weight` of the
        "weights". Runs with equal ones can be compared and blended.
    seed : int
    groups, test_groups : ndarray of shape (n_rows,) and (n_test_rows,), optional
        The values of the group column.
    leakage_groups : ndarray of shape (n_rows,), optional
        An index for each set of rows that are linked by group or by duplication.
    times, test_times : ndarray of shape (n_rows,) and (n_test_rows,), optional
        The values of the time column, under time-ordered folds.
    metric_inputs : dict of ndarray of shape (n_rows,)
        The groups, weights and columns that the metric takes, by keyword.
    notes : list of str
        How the folds differ from the requested ones.
    """

    task: Task
    y: np.ndarray
    splits: list[Split]
    basis: dict[str, str]
    seed: int = 0
    groups: np.ndarray | None = None
    test_groups: np.ndarray | None = None
    leakage_groups: np.ndarray | None = None
    times: np.ndarray | None = None
    test_times: np.ndarray | None = None
    metric_inputs: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def fold_ids(self) -> np.ndarray:
        """The first fold that validates each row, or -1."""
        fold_ids = np.full(self.y.shape[0], -1)
        for fold, (_, validation_indices) in reversed(list(enumerate(self.splits))):
            fold_ids[validation_indices] = fold
        return fold_ids

    @cached_property
    def scored(self) -> np.ndarray:
        """The validation indices of all folds: the rows that have out-of-fold predictions."""
        return np.flatnonzero(self.fold_ids >= 0)

    def get_metric_inputs(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the metric's keyword arguments for `rows`."""
        return {name: values[rows] for name, values in self.metric_inputs.items()}

    def get_row_metadata(self, rows: np.ndarray | None) -> dict[str, Any]:
        """Return the `groups` and `times` of the training rows `rows`, or for None of the test."""
        if rows is None:
            return {"groups": self.test_groups, "times": self.test_times}
        return {"groups": take(self.groups, rows), "times": take(self.times, rows)}

    def merge_folds(self, fold_count: int) -> Self:
        """Validate the same rows in `fold_count` folds, unless that halves a training set."""
        folds, splits = np.unique(self.fold_ids[self.scored]), []
        for merged in np.array_split(folds, min(fold_count, len(folds))):
            train_sets, validation_sets = zip(*(self.splits[fold] for fold in merged), strict=True)
            splits.append((reduce(np.intersect1d, train_sets), reduce(np.union1d, validation_sets)))
            if 2 * len(splits[-1][0]) < len(train_sets[0]):
                return self
        return replace(self, splits=splits)

    def restrict(self, rows: np.ndarray, max_fold_count: int) -> Self:
        """Return the problem that scores only `rows`, in at most `max_fold_count` merged folds."""
        fold_ids = self.fold_ids[rows]
        folds = np.unique(fold_ids)
        merged_folds = np.array_split(folds, min(max_fold_count, len(folds)))
        masks = (np.isin(fold_ids, merged) for merged in merged_folds)
        return replace(self, splits=[(rows[~mask], rows[mask]) for mask in masks])

    def iter_meta_splits(self) -> Iterator[Split]:
        """Split the out-of-fold rows by fold, to cross-validate thresholds and blend weights.

        Under time-ordered folds, the first split has no training rows.
        """
        fold_ids = self.fold_ids
        for fold in np.unique(fold_ids[self.scored]):
            in_fold = fold_ids == fold
            is_train = ~in_fold if self.times is None else self.times < self.times[in_fold].min()
            yield np.flatnonzero(is_train & (fold_ids >= 0)), np.flatnonzero(in_fold)

    def score(self, predictions: np.ndarray, rows: np.ndarray) -> float:
        """Score the post-processed `predictions` of `rows`."""
        return self.task.metric(self.y[rows], predictions, **self.get_metric_inputs(rows))

    def calibrate(self, oof: Any, test: Any) -> tuple[Any, Any, CalibrationParameters | None]:
        """Calibrate each fold of `oof` on the other folds, and `test` on all of them.

        Returns the two calibrated arrays, and the parameters that were applied to `test`.
        """
        if not self.task.metric.calibration:
            return oof, test, None
        calibrated = oof.copy()
        for train_rows, rows in self.iter_meta_splits():
            calibrated[rows] = self.task.calibrate(
                oof[rows], self._fit_calibration(oof, train_rows)
            )
        parameters = self._fit_calibration(oof, self.scored)
        return (
            calibrated,
            test if test is None else self.task.calibrate(test, parameters),
            parameters,
        )

    def postprocess_oof(self, oof: np.ndarray) -> np.ndarray:
        """Post-process each fold of `oof` with parameters that are fitted on the other folds."""
        predictions = self.task.postprocess(oof)
        if self.task.metric.tuned or self.task.metric.ordinal:
            for train_rows, rows in self.iter_meta_splits():
                parameters = self._fit_postprocessing(oof, train_rows)
                predictions[rows] = self.task.postprocess(oof[rows], parameters)
        return predictions

    def compute_cv_score(self, oof: np.ndarray) -> float:
        """Score all the out-of-fold predictions `oof` together."""
        return self.score(self.postprocess_oof(oof)[self.scored], self.scored)

    def evaluate(self, oof: np.ndarray) -> dict[str, Any]:
        """Return the fields of a `Run` that depend on its out-of-fold predictions `oof`."""
        predictions = self.postprocess_oof(oof)
        folds = [rows for _, rows in self.iter_meta_splits()]
        return {
            "metric": self.task.metric.name,
            "maximize": self.task.metric.maximize,
            "cv": self.score(predictions[self.scored], self.scored),
            "fold_scores": [self.score(predictions[rows], rows) for rows in folds],
            "rule": self._fit_postprocessing(oof, self.scored),
            "columns": self.task.columns,
            "basis": self.basis,
        }

    def compute_difference(self, a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
        """Return the score of `a` minus that of `b`, and its paired standard error.

        The error is a jackknife estimate over random blocks of rows that keep groups intact. It
        works for any metric, and is more precise than an estimate from a few folds.
        """
        first, second, rows = self.postprocess_oof(a), self.postprocess_oof(b), self.scored

        def subtract_scores(indices: np.ndarray) -> float:
            return self.score(first[indices], indices) - self.score(second[indices], indices)

        splits = Folds(_JACKKNIFE_BLOCK_COUNT).split(rows, None, take(self.leakage_groups, rows))
        differences = [subtract_scores(rows[indices]) for indices, _ in splits]
        variance = (len(differences) - 1) * np.nanvar(differences)
        return subtract_scores(rows), float(np.sqrt(variance))

    def _fit_calibration(self, oof: Any, rows: np.ndarray) -> CalibrationParameters | None:
        task = self.task

        def fit_rows(indices: np.ndarray, predictions: Any) -> CalibrationParameters | None:
            if task.metric.calibration == "scale" and not task.metric.grouped:  # a slow search
                sample = np.random.default_rng(0).permutation(indices)[:_MAX_CALIBRATION_ROWS]
                indices = np.sort(sample)
            inputs = self.get_metric_inputs(indices)
            return task.fit_calibration(self.y[indices], take(predictions, indices), inputs)

        if not len(rows):  # No fold precedes this one, but its training rows give the priors.
            return fit_rows(np.flatnonzero(self.fold_ids < 0), None)
        parameters = fit_rows(rows, oof)
        if parameters is None or self.times is None or task.metric.calibration == "prior":
            return parameters
        fold_ids = self.fold_ids[rows]
        by_period = (fit_rows(rows[fold_ids == fold], oof) for fold in np.unique(fold_ids))
        return keep_persistent_bias(task.metric, parameters, list(filter(None, by_period)))

    def _fit_postprocessing(self, oof: Any, rows: np.ndarray) -> PostprocessingParameters | None:
        if not len(rows):
            return None
        return self.task.fit_postprocessing(self.y[rows], oof[rows], self.get_metric_inputs(rows))
