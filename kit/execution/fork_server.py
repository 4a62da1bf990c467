"""A process that imports the common libraries once, and forks a new kernel for each notebook.

Importing them takes longer than most notebooks on a small table do. The process runs no user code,
so the kernels share no state. This module must import no library itself.
"""

import gc
import json
import os
import signal
import sys
from importlib import import_module
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

INLINE_PLOTS = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
_PRELOADED_MODULES = (
    *("ipykernel.kernelapp", "ipykernel.debugger", "pydantic.main"),
    *("pandas", "pyarrow.csv", "pyarrow.parquet", "scipy.stats"),
    *("sklearn.ensemble", "sklearn.pipeline", "lightgbm"),
    *("matplotlib.figure", "matplotlib.backends.backend_agg"),
)


class KernelForkServer:
    """The client of the fork server, which starts immediately and imports in the background."""

    def __init__(self) -> None:
        self._process: Popen[str] | None = None
        self._is_ready = False
        if sys.platform == "linux":  # macOS's system libraries are not fork-safe.
            self._process = Popen(
                [sys.executable, "-m", __name__],
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                text=True,
                env=os.environ | INLINE_PLOTS,
                start_new_session=True,
            )

    def wait_until_ready(self) -> bool:
        """Wait for the server's imports, and return whether it can fork a kernel."""
        if self._process is None or self._process.stdout is None:
            return False
        self._is_ready = self._is_ready or "ready\n" in self._process.stdout
        return self._is_ready and self._process.poll() is None

    def fork_kernel(self, arguments: list[str], directory: str, environment: dict[str, str]) -> int:
        """Start a kernel, once `wait_until_ready` has returned True.

        Parameters
        ----------
        arguments : list of str
            ipykernel's command-line arguments.
        directory : str
            The kernel's working directory.
        environment : dict
            All of the kernel's environment variables.

        Returns
        -------
        int
            The kernel's process id.
        """
        assert self._process is not None and self._process.stdout is not None
        print(json.dumps([arguments, directory, environment]), file=self._process.stdin, flush=True)
        if not (response := self._process.stdout.readline()):
            raise OSError("The kernel could not be forked, perhaps for lack of memory.")
        return int(response)

    def close(self) -> None:
        """Stop the server."""
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None


def _serve_requests() -> Any:
    """Fork for each request. Return the request in a child, and None when stdin is closed."""
    if not sys.flags.safe_path:
        del sys.path[0]  # The command's working directory. IPython adds the notebook's.
    for name in _PRELOADED_MODULES:
        import_module(name)
    import_module("pandas").set_option("display.max_columns", 20)  # its default in a kernel
    # Otherwise each kernel's garbage collector copies these objects, which takes over a second.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("\nready", flush=True)
    for line in sys.stdin:
        if not (child_pid := os.fork()):
            return json.loads(line)
        print(child_pid, flush=True)
    return None


def _run_kernel(arguments: list[str], directory: str, environment: dict[str, str]) -> None:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    import_module("numpy.random").seed()
    sys.argv[1:] = [*arguments, f"--IPKernelApp.parent_handle={os.getppid()}"]
    import_module("ipykernel.kernelapp").launch_new_instance()


if __name__ == "__main__" and (request := _serve_requests()):
    _run_kernel(*request)
