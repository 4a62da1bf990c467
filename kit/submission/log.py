"""The submissions directory: the current file, the archived files and the log."""

import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kit.fingerprint.hashing import hash_file
from kit.io.files import atomic, hold_lock, read_json, write_json

Entry = dict[str, Any]
_MANUAL_ENTRY: Entry = {"run": None, "cv": None, "runs": []}


class SubmissionLog:
    """The archive of submission files, with the run that produced each one.

    Parameters
    ----------
    directory : Path
    name : str
        The file name of the current submission.

    Attributes
    ----------
    current : Path
        The current submission.
    """

    def __init__(self, directory: Path, name: str = "submission.csv") -> None:
        self.directory = directory
        self.current = directory / name
        self._path = directory / "log.json"

    def read_entries(self) -> list[Entry]:
        """Return the entries of the archived files, oldest first."""
        return self._read_log()["submissions"]

    def read_sent(self, slug: str) -> dict[str, Entry]:
        """Return the uploads to the competition `slug`, by the marker in their description."""
        return self._read_log().get("sent", {}).get(slug, {})

    def record_sent(self, slug: str, updates: dict[str, Entry]) -> None:
        """Merge `updates`, by marker, into the uploads to the competition `slug`."""
        with hold_lock(self.directory / ".lock"):
            log = self._read_log()
            for marker, update in updates.items():
                log.setdefault("sent", {}).setdefault(slug, {}).setdefault(marker, {}).update(
                    update
                )
            write_json(self._path, log)

    def archive_file(self, path: Path) -> Entry:
        """Archive the file at `path` unless an intact copy exists, and return its entry."""
        with hold_lock(self.directory / ".lock"):
            digest = hash_file(path)
            matches = [entry for entry in self.read_entries() if entry["digest"] == digest]
            if matches and hash_file(self.directory / matches[-1]["file"]) == digest:
                return matches[-1]
            return self._append_entry(path, "own", matches[-1] if matches else _MANUAL_ENTRY)

    def add(self, write: Callable[[Path], Any], name: str, metadata: Entry) -> Path:
        """Replace the current submission. The old and the new file are archived if not logged.

        Parameters
        ----------
        write : callable
            Writes the new file to the path that it receives.
        name : str
            The name of the archived copy, after its sequence number.
        metadata : dict
            The fields of the log entry, including "run".

        Returns
        -------
        Path
            The current submission.
        """
        with hold_lock(self.directory / ".lock"), atomic(self.current) as temporary_path:
            write(temporary_path)
            entries, digest = self.read_entries(), hash_file(self.current)
            if digest and digest not in [entry["digest"] for entry in entries]:
                entries.append(self._append_entry(self.current, "edited", _MANUAL_ENTRY))
            logged = [(entry["digest"], entry["run"]) for entry in entries]
            if (hash_file(temporary_path), metadata["run"]) not in logged:
                self._append_entry(temporary_path, name, metadata)
        return self.current

    def _append_entry(self, path: Path, name: str, metadata: Entry) -> Entry:
        """Copy `path` to the next sequence number, and log it."""
        entries = self.read_entries()
        # The directory may have higher numbers than the log, after a crash or a lost log.
        prefixes = (file.name.partition("-")[0] for file in self.directory.iterdir())
        number = max([len(entries), *map(int, filter(str.isdigit, prefixes))]) + 1
        suffix = "".join(path.suffixes[-2:]) if path.suffix == ".gz" else path.suffix
        copy = self.directory / f"{number:03}-{name}{suffix}"
        with atomic(copy) as temporary_path:
            shutil.copyfile(path, temporary_path)
        created = datetime.now(UTC).isoformat(timespec="seconds")
        entry = metadata | {"file": copy.name, "created": created, "digest": hash_file(copy)}
        write_json(self._path, self._read_log() | {"submissions": [*entries, entry]})
        return entry

    def _read_log(self) -> dict[str, Any]:
        return read_json(self._path) if self._path.exists() else {"submissions": []}
