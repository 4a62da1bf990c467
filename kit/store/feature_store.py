"""Stored features. `features/NAME/current.json` names the directory of the current content."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from kit.fingerprint.hashing import digest
from kit.io.files import atomic, read_json, remove_path, write_json
from kit.io.inputs import Inputs, as_input_mapping
from kit.store.arrays import read_array, write_array
from kit.workspace.paths import validate_name

RECORD_NAME = "current.json"


class FeatureStore:
    """The named pairs of training and test features of one competition.

    Parameters
    ----------
    directory : Path
    lock : callable
        Returns the lock that writers and readers hold.
    """

    def __init__(self, directory: Path, lock: Callable[[], AbstractContextManager[None]]) -> None:
        self.directory, self._lock = directory, lock

    def save(
        self, name: str, X: Inputs, X_test: Inputs | None, rows: str, origin: dict[str, Any]
    ) -> dict[str, Any]:
        """Replace the features `name`, and return their record. `rows` is the tables' digest."""
        record_path, content = self._get_record_path(name), digest(X, X_test)
        with self._lock():
            if not record_path.with_name(content).exists():
                with atomic(record_path.with_name(content)) as temporary_directory:
                    temporary_directory.mkdir()
                    _write_inputs(X, temporary_directory, "train")
                    if X_test is not None:
                        _write_inputs(X_test, temporary_directory, "test")
            keys = list(X) if isinstance(X, Mapping) else None
            record = {"content": content, "rows": rows, "inputs": keys, "origin": origin}
            write_json(record_path, record)
            for path in record_path.parent.iterdir():
                if path.name not in (content, RECORD_NAME):
                    remove_path(path)
        return record

    def load(self, name: str, rows: str) -> tuple[Inputs, Inputs | None, dict[str, Any]]:
        """Return (train, test, record) of the features `name`, if the tables' digest is `rows`."""
        if not (record_path := self._get_record_path(name)).exists():
            raise ValueError(
                f"There are no features named {name!r} (stored: "
                f"{', '.join(self.list_names()) or 'none'}). "
                "Run the notebook that saves them first."
            )
        with self._lock():
            record = read_json(record_path)
            if record["rows"] != rows:
                raise ValueError(
                    f"The data has changed since the features {name!r} were stored. Run the "
                    "notebook that saves them again."
                )
            directory, keys = record_path.with_name(record["content"]), record["inputs"]
            train, test = (_read_inputs(directory, role, keys) for role in ("train", "test"))
        return train, test, record

    def list_names(self) -> list[str]:
        """List the names of the stored features."""
        return sorted(path.parent.name for path in self.directory.glob(f"*/{RECORD_NAME}"))

    def read_record(self, name: str) -> dict[str, Any]:
        """Return the record of the features `name`, which is empty if there are none."""
        path = self._get_record_path(name)
        return read_json(path) if path.exists() else {}

    def write_origin(self, name: str, origin: dict[str, Any]) -> None:
        """Replace the origin in the record of the features `name`."""
        with self._lock():
            write_json(self._get_record_path(name), self.read_record(name) | {"origin": origin})

    def _get_record_path(self, name: str) -> Path:
        return self.directory / validate_name(name, "features") / RECORD_NAME


def _write_inputs(X: Inputs, directory: Path, role: str) -> None:
    for index, values in enumerate(as_input_mapping(X).values()):
        write_array(values, directory / f"{role}-{index}")


def _read_inputs(directory: Path, role: str, keys: list[str] | None) -> Inputs | None:
    paths = sorted(directory.glob(f"{role}-*"), key=lambda path: int(path.stem.partition("-")[2]))
    if not (inputs := [read_array(path, memory_map=True) for path in paths]):
        return None
    return dict(zip(keys, inputs, strict=True)) if keys else inputs[0]
