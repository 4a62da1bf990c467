"""Choose a blending method, and cross-validate the blend like any other run."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kit.ensemble.combiner import Combiner, map_to_quantiles
from kit.ensemble.solvers import fit_column_segment, fit_combiner, make_loss, sample_rows
from kit.folds import Folds, Split
from kit.io.inputs import take
from kit.io.labels import normalize_label
from kit.problem.evaluation import Problem
from kit.problem.task import Task
from kit.store.run import Run

_INNER_FOLD_COUNT = 4
_COMPARISON_BLOCK_COUNT = 20


class _RowSegments(NamedTuple):
    """Each row's segment, and for each pinned segment the index of the run that predicts it."""

    train: np.ndarray
    pinned: dict[str, int]


def blend_runs(
    problem: Problem,
    runs: list[Run],
    method: str | None = None,
    by: tuple[Any, Any] = (None, None),
    pinned: Mapping[Any, str] | None = None,
) -> tuple[Any, Any, dict[str, Any]]:
    """Fit and cross-validate a blend.

    Without a method, hill climbing is used unless another method or a single run clearly beats it,
    because following small differences selects noise. That choice is repeated for each fold on the
    other folds, so the score is unbiased.

    Parameters
    ----------
    problem : Problem
    runs : list of Run
    method : str, optional
        One of `problem.task.blend_methods`.
    by : (ndarray of shape (n_rows,), ndarray of shape (n_test_rows,)), or Nones
        The segment of each training row and test row.
    pinned : mapping, optional
        The name of the run that alone predicts a segment.

    Returns
    -------
    oof, test : ndarray or sparse matrix
    record : dict
        The fields of the blend's `Run`.
    """
    start_time, task = time.perf_counter(), problem.task
    segments, methods = _build_segments(by[0], pinned or {}, runs), task.blend_methods
    if segments and task.get_blend_segments():
        raise ValueError("Terms are blended for each aspect, so `by` cannot be given too.")
    if method is not None and method not in methods:
        raise ValueError(f"For {task.metric.name}, method must be in {methods}, got {method!r}.")
    methods = [method] if method else methods if len(runs) > 1 else ["mean"]
    blender, notes = _Blender(problem, [run.oof for run in runs], segments), list(problem.notes)
    choice = blender.choose_method(methods, problem.scored)
    best_label = runs[choice.best_index].label
    if not (method or choice.method):
        notes.append(f"{best_label} beats the blends in cross-validation, so it is kept alone.")
    combiner = blender.fit(method or choice.method, choice.best_index, problem.scored)

    def fit_without_fold(rows: np.ndarray) -> Combiner:
        """Choose the method again, so that the choice does not see the fold that it predicts."""
        if method or not len(rows):
            return blender.fit(methods[0], 0, rows)
        inner_choice = blender.choose_method(methods, rows)
        return blender.fit(inner_choice.method, inner_choice.best_index, rows)

    oof = blender.cross_predict(fit_without_fold, problem.iter_meta_splits())
    tests = [run.test for run in runs]
    test = None if any(t is None for t in tests) else combiner.apply(task, tests, by[1])
    oof, test, calibration = problem.calibrate(oof, test)
    record = problem.evaluate(oof) | {
        "kind": "blend",
        "description": f"{combiner.method} of {', '.join(run.label for run in runs)}",
        "sources": {run.label: w for run, w in zip(runs, combiner.weights, strict=True) if w},
        "notes": notes,
        "details": {
            "mix": asdict(combiner),
            "calibration": calibration,
            "runs": [run.name for run in runs],
            "best": best_label,
            "tried": {best_label: choice.best_score, **choice.scores},
        },
        "seconds": time.perf_counter() - start_time,
    }
    return oof, test, record


def blend_with_submission(
    task: Task, run: Run, predictions: np.ndarray, file_name: str, weight: float
) -> tuple[np.ndarray, dict[str, Any]]:
    """Blend a run's test predictions with those of a submission file.

    Parameters
    ----------
    task : Task
    run : Run
    predictions : ndarray or sparse matrix of n_test_rows rows
        As `SubmissionFormat.read` returns them.
    file_name : str
    weight : float
        The file's weight, from 0 to 1.

    Returns
    -------
    test : ndarray or sparse matrix
    record : dict
        The fields of the blend's `Run`.
    """
    if not 0 <= weight <= 1:
        raise ValueError(f"weight must be between 0 and 1, got {weight}.")
    assert run.test is not None
    if task.metric.takes == "top":  # A label's reciprocal rank substitutes for its probability.
        one_hot = predictions[:, :, None] == np.arange(len(task.classes))
        predictions = np.tensordot(one_hot, 1 / np.arange(1, predictions.shape[1] + 1), (1, 0))
    if task.per_class:
        predictions = predictions / predictions.sum(axis=1, keepdims=True)
    if task.metric.takes == "scores":  # Only the order counts, so the file may be on any scale.
        predictions = map_to_quantiles(predictions, run.test)
    combiner = Combiner("rank" if task.metric.takes == "scores" else "mean", [1 - weight, weight])
    record = {key: getattr(run, key) for key in ("basis", "metric", "maximize", "rule", "columns")}
    return combiner.apply(task, [run.test, predictions]), record | {
        "kind": "blend",
        "cv": np.nan,
        "fold_scores": [],
        "seconds": 0.0,
        "description": f"{combiner.method} of {run.label} and {file_name}",
        "sources": {run.label: 1 - weight},
        "notes": [f"{file_name} has weight {weight}. It has no out-of-fold predictions, so no CV."],
    }


def _build_segments(train: Any, pinned: Mapping[Any, str], runs: list[Run]) -> _RowSegments | None:
    names = [run.name for run in runs]
    if pinned and (train is None or not set(pinned.values()) <= set(names)):
        raise ValueError(f"`pinned` needs `by`, and may name only {', '.join(names)}.")
    indices = {normalize_label(segment): names.index(name) for segment, name in pinned.items()}
    return None if train is None else _RowSegments(train, indices)


class _Choice(NamedTuple):
    """The chosen method, or None for the run at `best_index` alone, and the candidates' scores."""

    method: str | None
    best_index: int
    best_score: float
    scores: dict[str, float]


@dataclass
class _Blender:
    """Fits blends on unions of folds. Each is fitted once, however many inner splits use it."""

    problem: Problem
    oofs: list[Any]
    segments: _RowSegments | None
    _combiners: dict[tuple[str, bytes], Combiner] = field(default_factory=dict)

    def fit(self, method: str | None, run_index: int, rows: np.ndarray) -> Combiner:
        """Return `method` fitted on `rows`, or without a method the run at `run_index` alone."""
        if method is None:
            return Combiner.select_run(run_index, len(self.oofs))
        key = method, np.bincount(self.problem.fold_ids[rows]).tobytes()
        if key not in self._combiners:
            self._combiners[key] = self._fit_segments(method, rows)
        return self._combiners[key]

    def cross_predict(self, fit: Callable[[np.ndarray], Combiner], splits: Iterable[Split]) -> Any:
        """Predict each split's validation rows by the combiner that `fit` makes of the others."""
        task, counts = self.problem.task, np.zeros(self.oofs[0].shape[0], int)
        total = task.allocate_predictions(len(counts), self.oofs[0].dtype)
        for train_rows, rows in splits:
            segments = self.segments.train[rows] if self.segments else None
            blended = fit(train_rows).apply(task, [oof[rows] for oof in self.oofs], segments)
            total, counts[rows] = task.add_predictions(total, rows, blended), 1
        return task.average_predictions(total, counts)

    def choose_method(self, methods: list[str], rows: np.ndarray) -> _Choice:
        """Cross-validate `methods` within `rows`; the first stays unless it is clearly beaten."""
        is_inner, task = len(rows) < len(self.problem.scored), self.problem.task
        problem = self.problem.restrict(rows, _INNER_FOLD_COUNT) if is_inner else self.problem
        splits = list(problem.iter_meta_splits())
        if is_inner and not (task.metric.grouped or task.get_blend_segments()):
            sample = sample_rows(rows, len(task.columns))  # A sample suffices for this choice.
            problem = problem.restrict(sample, _INNER_FOLD_COUNT)
            splits = [(train, np.intersect1d(indices, sample, True)) for train, indices in splits]
            splits = [split for split in splits if len(split[1])]
        run_scores = [problem.compute_cv_score(oof) for oof in self.oofs]
        best = int(np.argmax([task.get_signed_score(score) for score in run_scores]))
        blends = {name: self.cross_predict(partial(self.fit, name, 0), splits) for name in methods}
        scores = {name: problem.compute_cv_score(oof) for name, oof in blends.items()}
        candidates: dict[Any, Any] = {**blends, None: self.oofs[best]}
        signed_scores = map(task.get_signed_score, [*scores.values(), run_scores[best]])
        utilities, default = dict(zip(candidates, signed_scores, strict=True)), methods[0]
        winners = [
            name
            for name, oof in candidates.items()
            if utilities[name] > utilities[default]
            and _is_clearly_better(problem, oof, blends[default])
        ]
        winner = max(winners, key=utilities.__getitem__, default=default)
        return _Choice(winner, best, run_scores[best], scores)

    def _fit_segments(self, method: str, rows: np.ndarray) -> Combiner:
        """Fit each segment's weights. The enclosing combiner has their mean."""
        problem, oofs, segments = self.problem, self.oofs, self.segments
        if (names := problem.task.get_blend_segments()) and method == "hill" and len(rows):
            combiners = {name: fit_column_segment(problem, name, oofs, rows) for name in names}
            sizes, biases = None, []
        elif segments is None or not len(rows):
            return fit_combiner(problem, method, oofs, rows)
        else:
            labels = segments.train[rows]
            combiners = {
                str(name): fit_combiner(problem, method, oofs, rows[labels == name])
                for name in np.unique(labels)
                if name not in segments.pinned
            }
            method = method if combiners else "mean"
            biases = [combiner.bias for combiner in combiners.values() if combiner.bias is not None]
            combiners |= {k: Combiner.select_run(i, len(oofs)) for k, i in segments.pinned.items()}
            sizes = [1 + np.sum(labels == name) for name in combiners]
        return Combiner(
            method,
            np.average([combiner.weights for combiner in combiners.values()], 0, sizes).tolist(),
            np.mean(biases, axis=0).tolist() if biases else None,
            parts={name: asdict(combiner) for name, combiner in combiners.items()},
        )


def _is_clearly_better(problem: Problem, oof: Any, baseline: Any) -> bool:
    """Return whether `oof` wins by two standard errors, in the metric or in its surrogate."""
    rows, groups = problem.scored, take(problem.leakage_groups, problem.scored)
    if groups is not None and np.ptp(groups) == 0:
        return False
    predictions, differences = (problem.postprocess_oof(oof), problem.postprocess_oof(baseline)), []
    for _, indices in Folds(_COMPARISON_BLOCK_COUNT).split(rows, None, groups):
        block, loss = rows[indices], make_loss(problem, rows[indices], is_smooth=True)
        scores = [problem.score(values[block], block) for values in predictions]
        if not np.isnan(scores).any():
            score, baseline_score = map(problem.task.get_signed_score, scores)
            differences.append([score - baseline_score, loss(baseline[block]) - loss(oof[block])])
    if len(differences) < 2:
        return False
    errors = np.std(differences, axis=0, ddof=1) / np.sqrt(len(differences))
    return bool(np.any(np.mean(differences, axis=0) > 2 * errors))
