"""The finished folds of a run, from which an interrupted run resumes."""

import json
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kit.fingerprint.external_inputs import are_unchanged, is_existence_check, merge_states
from kit.io.files import atomic, remove_path
from kit.store.run_store import Store

REFIT = -1  # the fold index of a fit on all the rows


class Job(NamedTuple):
    """One fit.

    Parameters
    ----------
    seed : int
    fold : int
        The fold's index, or `REFIT`.
    params : dict
        Parameters that are set in the estimator for this fit only.
    """

    seed: int
    fold: int
    params: dict[str, Any]


class FoldResult(NamedTuple):
    """The output of one `Job`.

    Parameters
    ----------
    job : Job
    predictions : dict of ndarray or CSR matrix
        The "oof" and "test" predictions that the job makes, on the models' scale.
    metadata : dict
        The "seconds", the feature "importance", and the states of the "files" that were read.
    model : bytes, optional
        The pickled model.
    """

    job: Job
    predictions: dict[str, Any]
    metadata: dict[str, Any]
    model: bytes | None = None


class FoldCheckpoints:
    """The checkpoints of one run. Each is written atomically.

    Parameters
    ----------
    store : Store
    key : str
        The digest of all the run's inputs.
    keep_models : bool
        Whether a job is finished only once its model is saved.
    """

    def __init__(self, store: Store, key: str, keep_models: bool) -> None:
        self._store, self._key, self._keep_models = store, key, keep_models
        self._directory = store.cache / "folds" / key

    def has_models(self, name: str, jobs: list[Job]) -> bool:
        """Return whether the run `name` has a model for each job, from unchanged input files."""
        last_runs = [run for run in self._store.list_versions(name) if run.key == self._key][-1:]
        is_complete = all(self._get_model_path(job).exists() for job in jobs)
        return is_complete and all(are_unchanged(run.files) for run in last_runs)

    def list_pending(self, jobs: list[Job]) -> list[Job]:
        """Return the `jobs` without a checkpoint, or all if an input of a checkpoint has changed.

        Removing a flag file, such as one that pauses training, does not discard finished folds.
        """
        records = [self._read_input_states(job) for job in jobs]
        states = merge_states(filter(None, records)).items()
        if not are_unchanged({k: v for k, v in states if not is_existence_check(k) or v != "True"}):
            return jobs
        return [job for job, record in zip(jobs, records, strict=True) if record is None]

    def save(self, result: FoldResult) -> None:
        """Write `result`: first its model, so that a checkpoint implies the model."""
        if result.model is not None:
            with atomic(self._get_model_path(result.job)) as temporary_path:
                temporary_path.write_bytes(result.model)
        arrays: dict[str, Any] = {"metadata": json.dumps(result.metadata)}
        for role, values in result.predictions.items():
            if sparse.issparse(values):
                fields = "data", "indices", "indptr", "shape"
                arrays |= {f"{role}_{field}": getattr(values, field) for field in fields}
            else:
                arrays[role] = values
        with atomic(self._get_path(result.job)) as temporary_path:
            np.savez(temporary_path, **arrays)

    def load(self, job: Job) -> FoldResult:
        """Read the result of `job`, without its model."""
        predictions = {}
        with np.load(self._get_path(job)) as arrays:
            for role in ("oof", "test"):
                if role in arrays:
                    predictions[role] = arrays[role]
                elif f"{role}_data" in arrays:
                    cells = (arrays[f"{role}_{field}"] for field in ("data", "indices", "indptr"))
                    predictions[role] = sparse.csr_matrix(tuple(cells), arrays[f"{role}_shape"])
            return FoldResult(job, predictions, json.loads(arrays["metadata"].item()))

    def delete(self) -> None:
        """Delete the predictions. The models stay."""
        remove_path(self._directory)

    def _read_input_states(self, job: Job) -> dict[str, Any] | None:
        """Return the external inputs of a finished job, or None if it has no checkpoint."""
        if not self._keep_models or self._get_model_path(job).exists():
            with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
                return self.load(job).metadata["files"]
        return None

    def _get_path(self, job: Job) -> Path:
        fold = "refit" if job.fold == REFIT else f"fold{job.fold:04}"
        return self._directory / f"seed{job.seed}-{fold}.npz"

    def _get_model_path(self, job: Job) -> Path:
        return self._store.get_model_directory(self._key) / f"{self._get_path(job).stem}.pkl"
