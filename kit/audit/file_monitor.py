"""Detect reads of the real labels, and block writes to the real workspace."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_IN_OPEN = 0x20  # from <sys/inotify.h>
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR


def install_open_hook(marker_path: str, real_root: str, audit_root: str, *label_paths: str) -> None:
    """Check every file that Python opens in this kernel. All paths must be resolved.

    Parameters
    ----------
    marker_path : str
        A directory to create when one of `label_paths` is opened.
    real_root, audit_root : str
        Opening a file for writing under `real_root` is an error, except under `audit_root`.
    *label_paths : str
        The files that contain the real labels.
    """
    writable_prefixes = (audit_root + os.sep, sys.prefix + os.sep)

    def check_event(event: str, args: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(args[0], int):
            return
        path = os.path.realpath(os.fsdecode(args[0]))
        if path in label_paths:
            os.makedirs(marker_path, exist_ok=True)
        is_exempt = path.startswith(writable_prefixes) or "__pycache__" in path
        if args[2] & _WRITE_FLAGS and path.startswith(real_root + os.sep) and not is_exempt:
            raise PermissionError(f"A notebook cannot write to {path} during the audit.")

    sys.addaudithook(check_event)


@contextmanager
def monitor_label_files(label_paths: list[Path], marker_path: Path) -> Iterator[Callable[[], bool]]:
    """Monitor the label files. On Linux, inotify also detects opens by compiled code.

    Parameters
    ----------
    label_paths : list of Path
    marker_path : Path
        The marker of `install_open_hook`, which detects only the files that Python opens.

    Yields
    ------
    callable
        Returns whether one of `label_paths` has been opened.
    """
    if sys.platform != "linux":
        yield marker_path.exists
        return
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor = _check_status(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
    with open(descriptor, "rb", buffering=0) as events:
        for path in label_paths:
            _check_status(libc.inotify_add_watch(descriptor, os.fsencode(path), _IN_OPEN))
        yield lambda: bool(events.readall()) or marker_path.exists()


def _check_status(status: int) -> int:
    if status < 0:
        raise OSError(
            f"inotify cannot watch the label files: {os.strerror(ctypes.get_errno())}. Check the "
            "limits fs.inotify.max_user_instances and fs.inotify.max_user_watches."
        )
    return status
