"""Search for hyperparameters on rows that are not used to score the result.

The Optuna study is in memory, and the store caches the score and duration of each fit. A second
call replays the search from that cache, so it resumes exactly, also with a larger budget.
"""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from sklearn.base import clone

from kit.cluster.executors import Executor
from kit.fingerprint.external_inputs import are_unchanged, merge_states, track_inputs
from kit.fingerprint.hashing import digest
from kit.folds import InnerFolds, Split
from kit.io.files import read_json, write_json
from kit.io.inputs import take
from kit.models.spaces import get_default_space
from kit.problem.evaluation import Problem
from kit.store.checkpoints import REFIT, Job
from kit.store.run_store import Store
from kit.training.cross_validation import Experiment, describe_estimator
from kit.workspace.settings import TuningSettings

_INNER_FOLD_COUNT = 5
_MIN_SEARCH_FRACTION = 0.45  # of a fold's training rows
_REDUCTION_FACTOR = 4  # One trial in this many continues after the first inner fold.


def group_folds_by_search(splits: list[Split]) -> list[tuple[list[int], np.ndarray]]:
    """Group consecutive folds that have enough training rows in common to share a search.

    Parameters
    ----------
    splits : list of (ndarray, ndarray)
        The training indices and the validation indices of each fold.

    Returns
    -------
    list of (list of int, ndarray)
        The folds of each search, and the indices of the rows that all of them train on.

    Examples
    --------
    >>> rows = np.arange(5)
    >>> group_folds_by_search([(np.delete(rows, i), rows[[i]]) for i in rows])
    [([0, 1, 2], array([3, 4])), ([3, 4], array([0, 1, 2]))]
    """
    groups: list[tuple[list[int], np.ndarray]] = []
    for fold, (train_indices, _) in enumerate(splits):
        folds, rows = groups[-1] if groups else ([], train_indices[:0])
        shared_rows = np.intersect1d(rows, train_indices)
        if len(shared_rows) >= _MIN_SEARCH_FRACTION * len(train_indices):
            groups[-1] = [*folds, fold], shared_rows
        else:
            groups.append(([fold], train_indices))
    return groups


@dataclass
class _Trial:
    """An Optuna trial, with its parameters and the signed scores of its finished inner folds."""

    handle: optuna.Trial
    params: dict[str, Any]
    scores: list[float] = field(default_factory=list)

    @property
    def mean_score(self) -> float:
        """The mean of the finite scores. A fold without a positive row, for one, has no AUC."""
        return float(np.mean([score for score in self.scores if np.isfinite(score)] or -np.inf))


@dataclass
class Tuner:
    """The hyperparameter searches for one experiment.

    Parameters
    ----------
    experiment : Experiment
    space : mapping or None
        As for `Competition.tune`.
    budget : TuningSettings
    prune : bool
    concurrent_trial_count : int
    """

    experiment: Experiment
    space: Mapping[str, Any] | None
    budget: TuningSettings
    prune: bool
    concurrent_trial_count: int

    def run(self, store: Store) -> list[dict[str, Any]]:
        """Set each fold's best parameters in `experiment`, and return a record of each search."""
        if not self.budget:
            raise ValueError("tune requires `minutes` or `trials`, as arguments or under [tuning].")
        if self.concurrent_trial_count < 1:
            raise ValueError(f"at_once must be >= 1, got {self.concurrent_trial_count}.")
        experiment, splits = self.experiment, self.experiment.problem.splits
        if not (space := dict(self.space or get_default_space(experiment.estimator))):
            raise ValueError(
                f"{experiment.description[:80]} has no default space. Pass one, as in "
                'space={"alpha": (0.01, 100.0, "log")}.'
            )
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        fold_groups, records = group_folds_by_search(splits), []
        for folds, rows in fold_groups:
            timeout = 60 * (self.budget.minutes or np.inf) * len(folds) / len(splits)
            params, record = self._run_search(rows, space, timeout, store)
            experiment.params |= dict.fromkeys(folds, params)
            records.append({"folds": folds, "rows": len(rows), **record})
            text = ", ".join(f"{name}={value!r}" for name, value in params.items())
            print(f"Folds {folds}, {record['trials']} trials: {text or 'none beat the defaults'}")
        largest_search = max(records, key=lambda record: record["rows"])
        experiment.params[REFIT] = experiment.params[largest_search["folds"][0]]
        return records

    def _build_inner_experiment(self, rows: np.ndarray) -> Experiment:
        """Return a copy of the experiment whose folds are inner folds of `rows`."""
        experiment, problem = self.experiment, self.experiment.problem
        constraints = take(problem.leakage_groups, rows), take(problem.times, rows)
        is_stratified, y = bool(problem.task.classes), problem.y[rows]
        folds = InnerFolds(_INNER_FOLD_COUNT, is_stratified, problem.seed, *constraints)
        splits = [(rows[train], rows[validation]) for train, validation in folds.split(y, y)]
        return replace(
            experiment,
            problem=replace(problem, splits=splits),
            estimator=clone(experiment.estimator),
            X_test=experiment.X_test if hasattr(experiment.estimator, "X_unlabelled") else None,
            options=experiment.options.model_copy(update={"keep_models": False}),
            params={},
            predicts_test=False,
        )

    def _run_search(
        self, rows: np.ndarray, space: dict[str, Any], timeout: float, store: Store
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        inner = self._build_inner_experiment(rows)
        fingerprint = inner.compute_fingerprint().add(inner.problem.splits, space)
        key, track_files = fingerprint.hexdigest(), bool(fingerprint.user_modules)
        with store.lock(key, "Waiting for another process that is tuning."), ExitStack() as stack:

            @cache  # Opening an executor sends the data to a cluster, so it waits for a cache miss.
            def get_executor() -> Executor:
                executor = inner.open_executor(fingerprint, self.concurrent_trial_count)
                return stack.enter_context(executor)

            scores = _TrialScoreCache(inner, store.get_study_path(key), get_executor, track_files)
            return self._run_study(scores, space, timeout)

    def _run_study(
        self, score_cache: "_TrialScoreCache", space: dict[str, Any], timeout: float
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Advance concurrent trials by one fold at a time. Trial 0 has the default parameters."""
        problem = score_cache.experiment.problem
        pruner = optuna.pruners.SuccessiveHalvingPruner(1, _REDUCTION_FACTOR)
        sampler = optuna.samplers.TPESampler(seed=problem.seed)
        study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
        remaining_count, pruned_count, elapsed = self.budget.trials or np.inf, 0, 0.0
        running: list[_Trial] = []
        completed: list[_Trial] = []
        while elapsed < timeout or not completed:
            while len(running) < self.concurrent_trial_count and remaining_count > 0:
                handle, remaining_count = study.ask(), remaining_count - 1
                names = space if handle.number else ()
                params = {name: _suggest_value(handle, name, space[name]) for name in names}
                running.append(_Trial(handle, params))
            if not running:
                break
            running = running if elapsed < timeout else running[:1]
            results = score_cache.score_next_folds(running)
            for trial, (score, seconds) in zip(list(running), results, strict=True):
                elapsed += seconds
                trial.scores.append(score)
                trial.handle.report(trial.mean_score, len(trial.scores))
                if len(trial.scores) == len(problem.splits):
                    study.tell(trial.handle, trial.mean_score)
                    completed.append(trial)
                    running.remove(trial)
                elif self.prune and trial.handle.should_prune() and trial.params:
                    study.tell(trial.handle, state=optuna.trial.TrialState.PRUNED)
                    pruned_count += 1
                    running.remove(trial)
        best = max(completed, key=lambda trial: trial.mean_score)
        sign = 1 if problem.task.metric.maximize else -1
        return best.params, {
            "trials": len(completed) + pruned_count,
            "pruned": pruned_count,
            "seconds": elapsed,
            "default": sign * completed[0].mean_score,
            "best": sign * best.mean_score,
            "params": json.loads(json.dumps(best.params, default=describe_estimator)),
        }


def _suggest_value(trial: optuna.Trial, name: str, values: Any) -> Any:
    match values:
        case list() if values:
            return values[trial.suggest_categorical(name, range(len(values)))]
        case (int() as low, int() as high, *log) if log in ([], ["log"]):
            return trial.suggest_int(name, low, high, log=bool(log))
        case (int() | float() as low, int() | float() as high, *log) if log in ([], ["log"]):
            return float(f"{trial.suggest_float(name, low, high, log=bool(log)):.4g}")
    raise ValueError(
        f'The space of {name} must be (low, high), (low, high, "log") or a list, got {values!r}.'
    )


@dataclass
class _TrialScoreCache:
    """Stores at `path` the score of each set of parameters on each inner fold."""

    experiment: Experiment
    path: Path
    get_executor: Callable[[], Executor]
    track_files: bool

    def __post_init__(self) -> None:
        self._record: dict[str, Any] = {"fits": {}, "files": {}}
        if self.path.exists() and are_unchanged((stored := read_json(self.path))["files"]):
            self._record = stored

    def score_next_folds(self, trials: list[_Trial]) -> list[list[float]]:
        """Return the signed score and the seconds of each trial's next fold, fitting if needed."""
        record, fits = self._record, self._record["fits"]
        jobs = [Job(self.experiment.seeds[0], len(trial.scores), trial.params) for trial in trials]
        pending = list({key: job for job in jobs if (key := _hash_job(job)) not in fits}.values())
        start_time = time.perf_counter()
        for job, predictions, metadata, _ in self.get_executor()(pending) if pending else ():
            with track_inputs(self.track_files) as metric_files:
                score = _score_fold(self.experiment.problem, job.fold, predictions["oof"])
            end_time = time.perf_counter()
            fits[_hash_job(job)], start_time = [score, end_time - start_time], end_time
            record["files"] = merge_states([record["files"], metadata["files"], metric_files])
            write_json(self.path, record)
        return [fits[_hash_job(job)] for job in jobs]


def _hash_job(job: Job) -> str:
    return digest(job.fold, job.params)


def _score_fold(problem: Problem, fold: int, prediction: Any) -> float:
    """Return the signed score of `prediction`, with post-processing fitted on the same fold."""
    task, rows = problem.task, problem.splits[fold][1]
    y, inputs = problem.y[rows], problem.get_metric_inputs(rows)
    values = task.inverse_transform_target(prediction)
    values = task.calibrate(values, task.fit_calibration(y, values, inputs))
    parameters = task.fit_postprocessing(y, values, inputs)
    return task.get_signed_score(problem.score(task.postprocess(values, parameters), rows))
