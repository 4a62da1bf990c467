"""Atomic writes, file locks and versioned JSON records."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

FORMAT_VERSION = 1


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Write a file or a directory atomically: an interruption leaves no partial content.

    Parameters
    ----------
    path : Path
        The destination, which is replaced when the block ends without an error.
    durable : bool
        Whether to flush the content to disk before it replaces `path`.

    Yields
    ------
    Path
        A temporary path at which to create the file or the directory.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".draft-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        for entry in (temporary_path, *temporary_path.rglob("*")):
            if durable and entry.is_file():
                with entry.open("rb+") as file:
                    os.fsync(file.fileno())
        os.replace(temporary_path, path)
    finally:
        remove_path(temporary_path)


def remove_path(path: Path) -> None:
    """Delete a file or a directory tree, if it exists.

    Parameters
    ----------
    path : Path
        A symbolic link is deleted, not followed.
    """
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def hold_lock(path: Path, wait_message: str = "") -> Iterator[None]:
    """Hold an exclusive file lock, which the system releases if the process dies.

    Parameters
    ----------
    path : Path
        The lock file.
    wait_message : str
        Printed before waiting, if the lock is already held.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        if wait_message:
            print(wait_message, flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def mark_in_use(directory: Path) -> Iterator[None]:
    """Protect a cache directory from `kit clean`, without blocking its other users.

    Parameters
    ----------
    directory : Path
        The cache directory, in which a uniquely named lock is held.
    """
    path = directory / f".in-use-{uuid.uuid4().hex}"
    try:
        with hold_lock(path):
            yield
    finally:
        remove_path(path)


def is_locked(path: Path) -> bool:
    """Return whether a file lock is held.

    Parameters
    ----------
    path : Path
        The lock file.

    Returns
    -------
    bool
    """
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


def write_json(path: Path, record: dict[str, Any]) -> None:
    """Write a JSON record atomically, with the key `format_version` added.

    Parameters
    ----------
    path : Path
    record : dict
        JSON-serializable values.
    """
    text = json.dumps({"format_version": FORMAT_VERSION, **record}, indent=1)
    with atomic(path) as temporary_path:
        temporary_path.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Read a record that `write_json` wrote, and validate its format version.

    Parameters
    ----------
    path : Path

    Returns
    -------
    dict
        The record, without `format_version`.
    """
    try:
        record = json.loads(path.read_bytes())
        version = record.pop("format_version")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is corrupt ({error}). Restore or remove it.") from None
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} was written by a newer kit. Upgrade kaggle-kit to open it.")
    return record
