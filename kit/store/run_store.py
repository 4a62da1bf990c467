"""The store of one competition, and the runs in it.

features/NAME/             see `feature_store.py`
runs/NAME/N/               run.json, oof.npy and test.npy (.npz if sparse); never changed
runs/NAME/N.origin.json    what made that run, if a later call reused it or its notebook dropped it
runs/NAME/N.deleted/       a deleted run, whose version number is never reused
runs/.ids/HASH/            the ids of the rows that those predictions belong to
cache/tables/              binary copies of large tables
cache/folds/KEY/           the finished folds of a run that is not finished
cache/models/KEY/          fitted fold models, saved on request
cache/studies/KEY.json     the scores of a search's trials
"""

import pickle
from contextlib import AbstractContextManager
from copy import deepcopy
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from kit.fingerprint.external_inputs import are_unchanged
from kit.io.files import atomic, hold_lock, is_locked, read_json, write_json
from kit.store.arrays import write_array
from kit.store.feature_store import FeatureStore
from kit.store.run import Run
from kit.workspace.paths import validate_name


class Store:
    """The results of one competition.

    Parameters
    ----------
    directory : Path

    Attributes
    ----------
    cache : Path
        The cache directory. `kit clean` may delete what notebooks put there.
    features : FeatureStore
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.cache = directory / "cache"
        self.table_cache_directory = self.cache / "tables"
        self.features = FeatureStore(directory / "features", partial(self.lock, "features"))

    def lock(self, name: str, message: str = "") -> AbstractContextManager[None]:
        """Return the inter-process lock `name`, which prints `message` if it has to wait."""
        return hold_lock(self.directory / ".locks" / name, message)

    def is_in_use(self, except_for: str) -> bool:
        """Return whether any lock other than `except_for` is held, here or in another process."""
        patterns = ".locks/*", "cache/.in-use-*", "cache/*/.in-use-*"
        paths = (path for pattern in patterns for path in self.directory.glob(pattern))
        return any(is_locked(path) for path in paths if path.name != except_for)

    def get_model_directory(self, key: str) -> Path:
        """Return the directory of the saved models of the run with this `key`."""
        return self.cache / "models" / validate_name(key, "a run")

    def get_study_path(self, key: str) -> Path:
        """Return the file of the trial scores of the search with this `key`."""
        return self.cache / "studies" / f"{key}.json"

    def save_ids(self, rows: str, train: pd.Index, test: pd.Index | None) -> None:
        """Save the ids once for the tables' digest `rows`, so that runs outlive the data files."""
        for role, ids in {"train": train, "test": test}.items():
            path = self.directory / "runs" / ".ids" / rows / f"{role}.parquet"
            if ids is not None and not path.exists():
                with atomic(path) as temporary_path:
                    ids.to_frame(index=False).to_parquet(temporary_path)

    def add_run(self, name: str, record: dict[str, Any], oof: Any, test: Any) -> Run:
        """Store the fields in `record` and the predictions as the next version of `name`."""
        directory = self._get_run_directory(name)
        with self.lock("runs"):
            stems = (path.name.partition(".")[0] for path in directory.glob("[0-9]*"))
            version = max(map(int, filter(str.isdigit, stems)), default=0) + 1
            with atomic(directory / str(version)) as temporary_directory:
                created = datetime.now(UTC).isoformat(timespec="milliseconds")
                write_json(temporary_directory / "run.json", record | {"created": created})
                for role, array in {"oof": oof, "test": test}.items():
                    if array is not None:
                        write_array(array, temporary_directory / role)
        return self._load_version(name, version)

    def find_cached_run(self, name: str, key: str) -> Run | None:
        """Return the version of `name` with this `key` and unchanged files, as the latest one."""
        versions = self.list_versions(name)
        for run in reversed(versions):
            if run.key == key and are_unchanged(run.files):
                if run is not versions[-1]:
                    run = self.add_run(name, run.read_record(), run.oof, run.test)
                run.reused = True
                return run
        return None

    def load_run(self, label: str) -> Run:
        """Load `name`, which means its latest version, or `name@N`."""
        name, _, version = label.partition("@")
        numbers = self._list_version_numbers(name)
        if not self.has_run(label):
            stored = [f"{name}@{number}" for number in numbers] or self.list_names()
            raise ValueError(f"There is no run {label!r} (stored: {', '.join(stored) or 'none'}).")
        return self._load_version(name, int(version or numbers[-1]))

    def has_run(self, label: str) -> bool:
        """Return whether `name` or `name@N` is stored."""
        name, _, version = label.partition("@")
        numbers = list(map(str, self._list_version_numbers(name)))
        return version in numbers if version else bool(numbers)

    def delete_run(self, label: str) -> list[str]:
        """Remove `name@N`, or every version of `name`, and return their labels."""
        with self.lock("runs"):
            runs = [self.load_run(label)]
            runs = runs if "@" in label else self.list_versions(label)
            for run in runs:
                run.directory.rename(run.directory.with_suffix(".deleted"))
        return [run.label for run in runs]

    def read_origin(self, run: Run) -> dict[str, Any]:
        """Return what last made `run`, as `provenance.py` describes it; empty if not recorded."""
        path = run.directory.with_suffix(".origin.json")
        return read_json(path) if path.exists() else deepcopy(run.details.get("provenance", {}))

    def write_origin(self, run: Run, origin: dict[str, Any]) -> None:
        """Record what last made `run`, beside its directory, which never changes."""
        write_json(run.directory.with_suffix(".origin.json"), origin)

    def list_names(self) -> list[str]:
        """List the names that have a finished run."""
        paths = self.directory.glob("runs/*/[0-9]*/run.json")
        return sorted({path.parts[-3] for path in paths if path.parent.name.isdigit()})

    def list_versions(self, name: str) -> list[Run]:
        """Load the versions of `name`, oldest first."""
        return [self._load_version(name, number) for number in self._list_version_numbers(name)]

    def latest(self) -> list[Run]:
        """List the latest runs: the last version of each name."""
        return [self.load_run(name) for name in self.list_names()]

    def list_all_runs(self) -> list[Run]:
        """Load every version of each name."""
        return [run for name in self.list_names() for run in self.list_versions(name)]

    def load_models(self, run: Run) -> list[Any]:
        """Load the saved models of `run`. They are pickles, so only this cache is ever read."""
        paths = sorted(self.get_model_directory(run.key).glob("[!.]*.pkl"))
        if not paths:
            raise ValueError(f"{run.label} has no kept models. Run it again with keep_models=True.")
        try:
            return [pickle.loads(path.read_bytes()) for path in paths]
        except Exception as error:
            libraries = ", ".join(map(" ".join, run.details.get("libraries", {}).items()))
            raise ValueError(
                f"The models of {run.label} do not load ({error}). They were made with "
                f"{libraries}; train them again here."
            ) from None

    def get_lineage(self, run: Run) -> list[str]:
        """Return the labels of `run` and of all the runs that it was blended from."""
        members = (self.load_run(label) for label in run.sources if self.has_run(label))
        sources = [label for member in members for label in self.get_lineage(member)]
        return list(dict.fromkeys([run.label, *sources]))

    def _get_run_directory(self, name: str) -> Path:
        return self.directory / "runs" / validate_name(name, "a run")

    def _list_version_numbers(self, name: str) -> list[int]:
        paths = self._get_run_directory(name).glob("*")
        return sorted(int(path.name) for path in paths if path.name.isdigit())

    def _load_version(self, name: str, version: int) -> Run:
        directory = self._get_run_directory(name) / str(version)
        return Run(name, version, directory, **read_json(directory / "run.json"))
