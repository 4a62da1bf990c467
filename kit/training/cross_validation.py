"""The cross-validation loop."""

import re
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy import sparse
from sklearn.base import clone

from kit.cluster.dask_backend import get_worker_thread_count
from kit.cluster.executors import Executor, UserCode, open_executor
from kit.fingerprint.external_inputs import merge_states, track_inputs
from kit.fingerprint.hashing import Fingerprint, hash_kit_source
from kit.folds import MIN_INNER_GROUPS
from kit.io.inputs import Inputs, copy_inputs, n_rows, row_hashes, take
from kit.problem.evaluation import Problem
from kit.problem.extra_rows import Extra
from kit.store.checkpoints import REFIT, FoldCheckpoints, FoldResult, Job
from kit.store.run import Run
from kit.store.run_store import Store
from kit.training.estimator_adapter import (
    FitContext,
    FittedModel,
    accepts_sample_weight,
    fit_estimator,
    iter_estimators,
)
from kit.training.training_set import TrainingSet, append_extra_rows
from kit.workspace.settings import TrainingSettings

_LIBRARIES = ("numpy", "pandas", "scikit-learn", "scipy")
_MIN_FLOAT32_COLUMNS = 100  # Predictions at least this wide are stored as float32.
_REFERENCE_ROW_COUNT = 200


@dataclass
class Experiment:
    """An estimator with all its training inputs.

    Parameters
    ----------
    problem : Problem
    estimator : scikit-learn estimator or pipeline
    X, X_test : frame, array, sparse matrix or mapping, of n_rows and n_test_rows rows
    options : TrainingSettings
    weight : ndarray of shape (n_rows,), optional
        The training weights. By default, the metric's, if the estimator accepts weights.
    extra : Extra, optional
        Its target is encoded as `problem.y` is.
    params : dict
        Tuned parameters, by fold index.
    predicts_test : bool
    """

    problem: Problem
    estimator: Any
    X: Inputs
    X_test: Inputs | None
    options: TrainingSettings
    weight: np.ndarray | None = None
    extra: Extra | None = None
    params: dict[int, dict[str, Any]] = field(default_factory=dict)
    predicts_test: bool = True

    def run(self, name: str, store: Store, **details: Any) -> Run:
        """Return the stored run `name` if no input has changed; else train the pending folds."""
        self.estimator = clone(self.estimator, safe=False)
        fingerprint = self.compute_fingerprint().add(self.params, details.get("searches"))
        key, keep_models = fingerprint.hexdigest(), self.options.keep_models
        checkpoints = FoldCheckpoints(store, key, keep_models)
        with store.lock(key, f"Waiting for another process that is training {name}."):
            is_reusable = not keep_models or checkpoints.has_models(name, self.jobs)
            if is_reusable and (run := store.find_cached_run(name, key)):
                return run
            if pending := checkpoints.list_pending(self.jobs):
                with self.open_executor(fingerprint, len(pending)) as execute:
                    for result in execute(pending):
                        checkpoints.save(result)
            oof, test, record = self._aggregate_folds(checkpoints, bool(fingerprint.user_modules))
            record["details"] |= {"libraries": fingerprint.libraries, **details}
            run = store.add_run(name, record | {"key": key}, oof, test)
            checkpoints.delete()
        return run

    @cached_property
    def seeds(self) -> list[int]:
        """The seeds to average over."""
        seeds = self.options.seeds
        seeds = [self.problem.seed + i for i in range(seeds)] if isinstance(seeds, int) else seeds
        if not seeds:
            raise ValueError("`seeds` must be a count of 1 or more, or a non-empty list of seeds.")
        return list(dict.fromkeys(seeds))

    @cached_property
    def refit(self) -> bool:
        """Whether a fit on all rows predicts the test set, as it does under time-ordered folds."""
        refit = self.problem.times is not None if self.options.refit is None else self.options.refit
        return refit and self.predicts_test and self.X_test is not None

    @cached_property
    def jobs(self) -> list[Job]:
        """A job for each seed and fold."""
        folds = list(range(len(self.problem.splits)))
        if self.refit:
            folds.append(REFIT)
        return [Job(seed, fold, self.params.get(fold, {})) for seed in self.seeds for fold in folds]

    @property
    def description(self) -> str:
        """The estimator and its parameters, on one line."""
        return describe_estimator(self.estimator)

    def compute_fingerprint(self) -> Fingerprint:
        """Hash the rows, the folds, the options and the code."""
        problem, options = self.problem, self.options
        return (
            Fingerprint()
            .add_libraries(*_LIBRARIES)
            .add(hash_kit_source(), problem.task.metric, problem.metric_inputs, problem.basis)
            .add(problem.groups, problem.leakage_groups, problem.times)
            .add(problem.get_row_metadata(None), self.X, self.X_test, self.weight, self.extra)
            .add(self.seeds, options.seeds == 1, self.refit, options.gpu, self.estimator)
        )

    def open_executor(
        self, fingerprint: Fingerprint, max_workers: int
    ) -> AbstractContextManager[Executor]:
        """Open an executor that maps jobs to their `FoldResult`, at most `max_workers` at a time.

        `fingerprint` tells which libraries and user modules the estimator depends on.
        """
        core_count, requested = cpu_count(), self.options.jobs
        worker_count = min(core_count if requested < 1 else requested, core_count, max_workers)
        thread_count = None if requested == 1 else core_count // worker_count
        fingerprint.clear_caches()
        # The arrays are separate from the code, so that they are shared in memory or sent once.
        code = UserCode((self.estimator, self.problem.task), fingerprint.user_modules)
        problem = replace(self.problem, task=None)  # type: ignore[arg-type]
        skeleton = replace(self, estimator=None, problem=problem, X=None, X_test=None, params={})
        return open_executor(
            partial(_assemble_and_run_job, thread_count, bool(fingerprint.user_modules)),
            (skeleton, self.X, self.X_test, code),
            worker_count=worker_count,
            backend="loky",
            thread_limit=thread_count,
            libraries=fingerprint.libraries.keys() - {"python"},
        )

    def run_job(self, job: Job, thread_count: int | None, track_files: bool) -> FoldResult:
        """Fit and predict for `job`. `track_files` records the files that user code reads."""
        (seed, fold, params), problem, start_time = job, self.problem, time.perf_counter()
        all_rows = np.arange(n_rows(self.X))
        train_rows, rows = (all_rows, all_rows[:0]) if fold == REFIT else problem.splits[fold]
        options, predictions = self.options, {}
        context = FitContext(problem.task, seed, options.seeds != 1, options.gpu, thread_count)
        steps = iter_estimators(self.estimator)
        arguments = [value for step in steps for value in step.get_params(deep=False).values()]
        with track_inputs(track_files, [*arguments, *params.values()]) as files:
            estimator = clone(self.estimator).set_params(**params) if params else self.estimator
            data = self._build_training_set(train_rows, rows, accepts_sample_weight(estimator))
            model = fit_estimator(estimator, data, context)
            del data  # Prediction does not need this copy of the training rows.
            if fold != REFIT:
                predictions["oof"] = self._predict_rows(model, rows)
            if self.X_test is not None and self.predicts_test and self.refit == (fold == REFIT):
                predictions["test"] = self.predict_test(model)
        for role, values in predictions.items():
            values = values.tocsr() if sparse.issparse(values) else values
            predictions[role] = values.astype(self._prediction_dtype)
        seconds = time.perf_counter() - start_time
        metadata = {"seconds": seconds, "files": files, "importance": model.get_importance()}
        if not options.keep_models:
            return FoldResult(job, predictions, metadata)
        model.is_refit = fold == REFIT
        model.reference_predictions = self.predict_reference_rows(model)
        return FoldResult(job, predictions, metadata, cloudpickle.dumps(model))

    def predict_test(self, model: FittedModel) -> Any:
        """Return the predictions of `model` for `X_test`, on the models' scale."""
        return model.predict(self.X_test, self.problem.get_row_metadata(None))

    def predict_reference_rows(self, model: FittedModel) -> np.ndarray:
        """Predict a few training rows with `model`, so that inference detects changed features."""
        row_count = n_rows(self.X)
        rows = np.arange(0, row_count, max(1, row_count // _REFERENCE_ROW_COUNT))
        values = self._predict_rows(model, rows)
        return np.ravel(values.sum(axis=1)) if sparse.issparse(values) else values

    def _predict_rows(self, model: FittedModel, rows: np.ndarray) -> Any:
        return model.predict(take(self.X, rows), self.problem.get_row_metadata(rows))

    @cached_property
    def _prediction_dtype(self) -> type:
        return np.float32 if len(self.problem.task.columns) >= _MIN_FLOAT32_COLUMNS else np.float64

    @cached_property
    def _row_hashes(self) -> tuple[np.ndarray, np.ndarray]:
        """The hashes of the training rows and of the extra rows."""
        assert self.extra is not None
        return row_hashes(self.X), row_hashes(self.extra.X)

    @property
    def _metric_weight(self) -> np.ndarray | None:
        """The metric's weights with a mean of 1, unless the user has given training weights."""
        weight = self.problem.metric_inputs.get("sample_weight")
        return None if weight is None or self.weight is not None else weight / weight.mean()

    def _build_training_set(
        self, rows: np.ndarray, validation_rows: np.ndarray, accepts_weights: bool
    ) -> TrainingSet:
        problem, weight = self.problem, self._metric_weight
        # Rows that the metric skips are removed, which also works for a model without weights.
        is_used = np.ones(len(rows), bool) if weight is None else weight[rows] > 0
        if problem.task.metric.relative_power:
            is_used &= problem.y[rows].reshape(len(rows), -1).any(axis=1)
        rows = rows[is_used] if is_used.any() else rows
        if weight is None or not accepts_weights or not is_used.any():
            weight = self.weight
        metadata = weight, problem.groups, problem.leakage_groups, problem.times
        data = TrainingSet(*(take(values, rows) for values in (self.X, problem.y, *metadata)))
        if len(rows) == n_rows(self.X):  # pandas returns a view when every row is selected.
            data.X = copy_inputs(data.X)
        if self.extra is not None:
            split = rows, validation_rows
            data = append_extra_rows(data, self.extra, problem, split, self._row_hashes)
        if accepts_weights:
            data.weight = problem.task.apply_relative_weights(data.y, data.weight)
        if hasattr(self.estimator, "X_unlabelled"):
            is_test_later = problem.times is not None and len(validation_rows)
            data.X_unlabelled = take(self.X, validation_rows) if is_test_later else self.X_test
        return data

    def _aggregate_folds(
        self, checkpoints: FoldCheckpoints, track_files: bool
    ) -> tuple[Any, Any, dict[str, Any]]:
        """Average the jobs' predictions, in a fixed order and loading one at a time."""
        problem, task, dtype = self.problem, self.problem.task, self._prediction_dtype
        counts = np.zeros(n_rows(self.X), int)
        oof, records = task.allocate_predictions(len(counts), dtype), []
        test: Any = 0
        test_count = 0
        for job in self.jobs:
            _, predictions, metadata, _ = checkpoints.load(job)
            records.append({"fold": job.fold, **metadata})
            if "oof" in predictions:
                rows = problem.splits[job.fold][1]
                oof = task.add_predictions(oof, rows, predictions["oof"])
                counts[rows] += 1
            if "test" in predictions:
                test, test_count = test + predictions["test"], test_count + 1
        oof = task.inverse_transform_target(task.average_predictions(oof, counts))
        test = (
            task.inverse_transform_target((test / test_count).astype(dtype)) if test_count else None
        )
        table = pd.DataFrame(records)
        importance = pd.DataFrame(table["importance"].tolist()).fillna(0).mean().nlargest(1000)
        with track_inputs(track_files) as metric_files:
            oof, test, calibration = problem.calibrate(oof, test)
            scores = problem.evaluate(oof)
        has_names = isinstance(self.X, pd.DataFrame | Mapping)
        record = scores | {
            "kind": "model",
            "description": self.description,
            "seconds": float(table["seconds"].sum()),
            "fold_seconds": table[table["fold"] != REFIT].groupby("fold")["seconds"].sum().tolist(),
            "notes": self._list_notes(),
            "files": merge_states([*table["files"], metric_files]),
            "details": {
                "seeds": self.seeds,
                "refit": self.refit,
                "calibration": calibration,
                "extra": self.extra is not None,
                "inputs": list(map(str, self.X))[:20] if has_names else [],
                "importance": importance.to_dict(),
            },
        }
        return oof, test, record

    def _list_notes(self) -> list[str]:
        problem, notes = self.problem, list(self.problem.notes)
        if (groups := problem.leakage_groups) is not None:
            group_count = min(len(pd.unique(groups[rows])) for rows, _ in problem.splits)
            if group_count < MIN_INNER_GROUPS:
                notes.append(
                    f"A fold trains on only {group_count} groups, so its inner splits go by row."
                )
        has_weights = self._metric_weight is not None or problem.task.metric.relative_power
        if has_weights and not accepts_sample_weight(self.estimator):
            notes.append(
                "The model takes no sample_weight, so it did not use the metric's weights."
            )
        if self.extra is not None:
            train_hashes, extra_hashes = self._row_hashes
            notes.append(
                f"{len(extra_hashes)} extra rows were trained on. "
                f"{np.isin(extra_hashes, train_hashes).sum()} are duplicates of training rows, and "
                "were left out of the folds that validate those."
            )
        return notes


def describe_estimator(estimator: Any) -> str:
    """Return a one-line representation that is the same in every process.

    Parameters
    ----------
    estimator : object

    Returns
    -------
    str
    """
    return " ".join(re.sub(" at 0x[0-9a-fA-F]+", "", repr(estimator)).split())


def _assemble_and_run_job(
    thread_count: int | None,
    track_files: bool,
    experiment: Experiment,
    X: Inputs,
    X_test: Inputs | None,
    code: UserCode,
    job: Job,
) -> FoldResult:
    experiment.X, experiment.X_test = X, X_test
    experiment.estimator, experiment.problem.task = code.load()
    return experiment.run_job(job, get_worker_thread_count() or thread_count, track_files)
