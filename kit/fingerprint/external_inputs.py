"""Record what the user's code reads while it runs: files, directories and environment variables.

A record maps each input to a digest of its state. The key is a file's or a directory's absolute
path, or starts with `env:`, `exists:`, `cwd:` or `volatile:`.

Python's audit hook reports the files that Python opens. Compiled code, such as Arrow's, opens
files unreported, so the paths that the user's own functions pass to libraries are recorded too.
"""

import hashlib
import io
import os
import re
import sys
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from kit.fingerprint.hashing import digest, hash_file, is_installed, is_user_file

type InputStates = dict[str, str | None]

_TOOL_ID = 4  # one that `sys.monitoring` reserves for no standard tool
_ENVIRON_GETITEM_CODE = type(os.environ).__getitem__.__code__
_EXISTENCE_CHECK_PATTERN = re.compile(r"l?exists|is_?(file|dir)|access")
_READER_PATTERN = re.compile(
    r"(?i).*(read|load|scan|open|glob|from_|dataset|file).*|listdir|iterdir|walk|stat|get\w+time"
    r"|getsize|connect|sql|query|execute|run|system|check_output|check_call|get|post|request"
)
_PATH_MODULES = ("builtins", "pathlib", "posixpath", "ntpath", "genericpath")
_MAX_MISSES = 20  # After this many calls without a path, a call site is no longer monitored.


@dataclass(eq=False)
class _Recorder:
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    other_keys: set[str] = field(default_factory=set)
    misses: Counter[tuple[CodeType, int]] = field(default_factory=Counter)


_recorders: list[_Recorder] = []


@contextmanager
def track_inputs(enabled: bool, arguments: Iterable[Any] = ()) -> Iterator[InputStates]:
    """Fill the yielded record with the inputs that the block read but did not write.

    Parameters
    ----------
    enabled : bool
        Whether the block runs user code. If not, the hooks, which are permanent, are avoided.
    arguments : iterable
        Values that the block passes to libraries. Those that name a file count as read.

    Yields
    ------
    dict of str to str or None
        The state of each input, filled when the block exits.
    """
    states: InputStates = {}
    recorder = _Recorder(read=_find_files(arguments))
    if not enabled and not recorder.read:
        yield states
        return
    _install_hooks()
    _recorders.append(recorder)
    sys.monitoring.set_events(_TOOL_ID, sys.monitoring.events.PY_START)
    sys.monitoring.restart_events()
    try:
        yield states
    finally:
        _recorders.remove(recorder)
        if not _recorders:
            sys.monitoring.set_events(_TOOL_ID, 0)
    paths = {path for path in recorder.read - recorder.written if _is_data_path(path)}
    keys = paths | (recorder.other_keys - {f"exists:{path}" for path in recorder.written})
    if any(not key.startswith("env:") for key in keys):
        keys.add("cwd:")  # In a copy of the workspace, the same code reads other files.
    states |= {key: _read_state(key) for key in sorted(keys)}


def are_unchanged(states: Mapping[str, str | None]) -> bool:
    """Return whether every recorded input still has its recorded state.

    Parameters
    ----------
    states : mapping
        A record from `track_inputs`.

    Returns
    -------
    bool
    """
    return all(_read_state(key) == state for key, state in states.items())


def merge_states(records: Iterable[Mapping[str, str | None]]) -> InputStates:
    """Merge records. An input that changed between them counts as changed from then on.

    Parameters
    ----------
    records : iterable of mapping
        Records from `track_inputs`, oldest first.

    Returns
    -------
    dict of str to str or None
    """
    merged: InputStates = {}
    for record in records:
        for key, state in record.items():
            has_changed = merged.get(key, state) != state and not is_existence_check(key)
            merged[key] = "changed" if has_changed else state
    return merged


def is_existence_check(key: str) -> bool:
    """Return whether a key denotes a path that was tested for existence, and not read.

    Parameters
    ----------
    key : str
        A key of a record from `track_inputs`.

    Returns
    -------
    bool
    """
    return key.startswith("exists:")


def _read_state(key: str) -> str | None:
    prefix, _, name = key.partition(":")
    if prefix == "env":  # Truncated, so that the digest cannot reveal a credential.
        value = os.environ.get(name)
        return value and hashlib.sha256(os.fsencode(value)).hexdigest()[:8]
    if prefix == "exists":
        return str(os.path.exists(name))
    if prefix == "cwd":
        return digest(os.getcwd())
    if prefix == "volatile":
        return uuid.uuid4().hex
    if not os.path.isdir(key):
        return hash_file(key)
    files = (path for path in sorted(Path(key).rglob("[!.]*")) if path.is_file())
    statuses = ((str(path), path.stat()) for path in files if path.suffix != ".pyc")
    return digest([(path, status.st_size, status.st_ctime_ns) for path, status in statuses])


def _is_data_path(path: str) -> bool:
    return not path.endswith((".py", ".pyc")) and not is_installed(path)


def _to_path(value: Any) -> str | None:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    is_path = isinstance(text, str) and 0 < len(text) < 1024 and text.isprintable()
    return os.path.abspath(os.path.expanduser(text)) if is_path else None


def _find_files(values: Iterable[Any]) -> set[str]:
    """Return the existing files that `values` name, entirely or inside a query or a command."""
    candidates = []
    for value in values:
        for item in value[:100] if isinstance(value, list | tuple) else [value]:
            candidates.append(item)
            if isinstance(item, str) and len(item) < 10_000:
                candidates += re.findall(r"[^\s'\"(),;=]+\.\w+", item)
    return {path for path in map(_to_path, candidates) if path and os.path.isfile(path)}


@cache
def _install_hooks() -> None:
    sys.addaudithook(_record_open)
    sys.monitoring.use_tool_id(_TOOL_ID, "kit")
    sys.monitoring.register_callback(_TOOL_ID, sys.monitoring.events.PY_START, _on_start)
    sys.monitoring.register_callback(_TOOL_ID, sys.monitoring.events.CALL, _on_call)


def _record_open(event: str, args: tuple[Any, ...]) -> None:
    if event == "open" and _recorders and not isinstance(args[0], int):
        path = os.path.abspath(os.fsdecode(args[0]))
        if args[2] & (os.O_WRONLY | os.O_RDWR):
            _recorders[-1].written.add(path)
        elif os.path.isfile(path):
            _recorders[-1].read.add(path)


def _on_start(code: CodeType, offset: int) -> Any:
    if code is not _ENVIRON_GETITEM_CODE:
        if is_user_file(code.co_filename):
            sys.monitoring.set_local_events(_TOOL_ID, code, sys.monitoring.events.CALL)
        return sys.monitoring.DISABLE
    caller = frame = sys._getframe(1)
    while caller.f_back and caller.f_code.co_filename.startswith("<frozen"):  # such as os.getenv
        caller = caller.f_back
    if _recorders and is_user_file(caller.f_code.co_filename):
        _recorders[-1].other_keys.add(f"env:{frame.f_locals[code.co_varnames[1]]}")
    return None


def _on_call(code: CodeType, offset: int, function: Any, argument: Any) -> Any:
    if not _recorders:
        return sys.monitoring.DISABLE
    recorder = _recorders[-1]
    if not _record_call(recorder, function, argument, sys._getframe(1)):
        recorder.misses[code, offset] += 1
    return sys.monitoring.DISABLE if recorder.misses[code, offset] > _MAX_MISSES else None


def _record_call(recorder: _Recorder, function: Any, argument: Any, frame: FrameType) -> bool:
    """Record the inputs of one call, given its first argument. Return whether it has any."""
    name, path = str(getattr(function, "__name__", "")), _to_path(argument)
    module = str(getattr(function, "__module__", None) or "builtins").partition(".")[0]
    if path and _EXISTENCE_CHECK_PATTERN.fullmatch(name):
        recorder.other_keys.add(f"exists:{path}")
        return True
    if isinstance(argument, io.IOBase):  # The audit hook recorded its path.
        return False
    if not _READER_PATTERN.fullmatch(name):
        paths = set() if module in _PATH_MODULES else _find_files([argument])
    elif path and "://" in str(argument):  # The URL is not stored: it may contain a credential.
        recorder.other_keys.add("volatile:network")
        return True
    elif path and (os.path.exists(path) or name == "open" or re.search(r"[\w*]\.\w+$", path)):
        paths = {re.sub(r"[/\\][^/\\]*\*.*", "", path)}  # A pattern depends on its directory.
    elif path or (name not in ("get", "run") or module == "subprocess"):
        # The path may be a later argument, which this event does not show.
        names = (frame.f_globals.get(name) for name in frame.f_code.co_names)
        paths = _find_files([argument, *frame.f_code.co_consts, *frame.f_locals.values(), *names])
    else:
        return False
    is_new = not paths <= recorder.read
    recorder.read |= paths
    return is_new
