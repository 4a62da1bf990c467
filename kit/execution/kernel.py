"""Execute one notebook in a new kernel."""

import asyncio
import os
import re
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import nbformat
import psutil
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from kit.competition.facade import Competition
from kit.execution.code_analysis import CodeSummary
from kit.execution.fork_server import INLINE_PLOTS, KernelForkServer
from kit.execution.provisioner import ForkProvisioner

_EXIT_CODE = '__import__("IPython").get_ipython().ask_exit()'
_EXIT_ATTEMPTS = 4
_EXIT_TIMEOUT_SECONDS = 2.5
_PROGRESS_BAR_PATTERN = re.compile(r"(\r[^\n]*\d%\|[^\n]*)*\n?")


class NotebookError(ValueError):
    """A cell raised an exception, or the kernel died."""


class _CurrentPythonManager(AsyncKernelManager):
    """Use the running interpreter, regardless of the kernels registered on the machine."""

    @property
    def kernel_spec(self) -> KernelSpec:
        arguments = ["-f", "{connection_file}", "--HistoryManager.enabled=False"]
        command = [sys.executable, "-m", "ipykernel_launcher", *arguments]
        return KernelSpec(argv=command, language="python")


class _Client(NotebookClient):
    """Print progress bars instead of storing them, and handle interrupts and the kernel's exit."""

    is_interrupted = False
    cell_index = 0
    after_cell: Callable[[Any], None]
    km: Any
    kc: Any

    @asynccontextmanager
    async def async_setup_kernel(self, **options: Any) -> AsyncIterator[None]:
        async with super().async_setup_kernel(**options):
            self._install_signal_handlers()
            try:
                yield
            finally:
                await self._exit_kernel()

    async def async_execute_cell(self, cell: Any, cell_index: int, *args: Any, **kw: Any) -> Any:
        # An override, because nbclient 0.5.13 on Kaggle's image has no `on_cell_executed` hook.
        self.cell_index = cell_index
        try:
            return await super().async_execute_cell(cell, cell_index, *args, **kw)
        finally:
            if cell.cell_type == "code":
                self.after_cell(cell)

    def output(self, outs: Any, msg: Any, display_id: Any, cell_index: int) -> Any:
        text = msg["content"].get("text", "") if msg["content"].get("name") == "stderr" else None
        if text is None or not _PROGRESS_BAR_PATTERN.fullmatch(text):
            return super().output(outs, msg, display_id, cell_index)
        if line := text.rpartition("\r")[2].strip():
            print(f"      {line}", flush=True)
        return None

    def _install_signal_handlers(self) -> None:
        """Handle SIGINT and SIGTERM here, because nbclient would shut the kernel down twice."""

        def kill_kernel() -> None:
            self.is_interrupted = True
            self._kill_task = asyncio.ensure_future(self.km.provisioner.kill())

        with suppress(RuntimeError):  # on Windows, or outside the main thread
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(signal_number, kill_kernel)

    async def _exit_kernel(self) -> None:
        """Let the interpreter exit normally, so that it flushes files and runs atexit functions."""
        # A shutdown request often deadlocks ipykernel's control thread; `exit` does not use it.
        # nbclient kills a kernel that is still running after the last attempt.
        provisioner = self.km.provisioner
        for _ in range(_EXIT_ATTEMPTS):  # A request that follows a failed cell may be aborted.
            self.kc.execute(_EXIT_CODE, silent=True)
            with suppress(TimeoutError):
                await asyncio.wait_for(provisioner.wait(), _EXIT_TIMEOUT_SECONDS)
            _terminate_subprocesses(provisioner.pid)
            if not provisioner.has_process:
                break


def _terminate_subprocesses(kernel_pid: int) -> None:
    """Terminate the other members of the kernel's process group."""
    if os.name == "posix":
        for pid in psutil.pids():
            with suppress(OSError):
                if pid != kernel_pid and os.getpgid(pid) == kernel_pid:
                    os.kill(pid, signal.SIGTERM)


def _create_manager(
    code: CodeSummary, fork_server: KernelForkServer, runtime_directory: str
) -> AsyncKernelManager:
    """Create a manager that forks its kernel, unless `code` must run before any import."""
    # Other users cannot connect to sockets in a private directory, and no port can conflict.
    sockets = {"transport": "ipc", "ip": f"{runtime_directory}/k"} if os.name == "posix" else {}
    manager = _CurrentPythonManager(connection_file=f"{runtime_directory}/kernel.json", **sockets)
    traits = {"parent": manager, "kernel_spec": manager.kernel_spec}
    if code.may_install_packages:  # The preloaded libraries would be stale for later notebooks too.
        fork_server.close()
    if not code.may_configure_imports and fork_server.wait_until_ready():
        manager.provisioner = ForkProvisioner(fork_server, **traits)
    else:
        manager.provisioner = LocalProvisioner(**traits)
    return manager


def execute_notebook(
    notebook: Any,
    path: Path,
    comp: Competition,
    fork_server: KernelForkServer,
    after_cell: Callable[[Any], None],
    setup_code: str = "",
) -> None:
    """Execute a notebook in a new kernel.

    Parameters
    ----------
    notebook : NotebookNode
        The notebook, whose cells receive their outputs in place.
    path : Path
        The notebook's file. Its directory is the kernel's working directory.
    comp : Competition
        The competition whose data and mode the notebook uses.
    fork_server : KernelForkServer
        Starts the kernel where possible. It is closed if the notebook may install packages.
    after_cell : callable
        Called with each code cell after its execution.
    setup_code : str, optional
        Code to insert as the first cell.

    Raises
    ------
    NotebookError
        If a cell fails or the kernel dies.
    """
    code = CodeSummary(notebook, path.parent)
    setup_cells = [nbformat.v4.new_code_cell(setup_code)] if setup_code else []
    notebook.cells[:0] = setup_cells
    context = replace(
        comp.context, data_directory=comp.data_dir, demo=comp.demo, notebook=path.name
    )
    environment = os.environ | context.to_environment() | INLINE_PLOTS
    with tempfile.TemporaryDirectory() as runtime_directory:
        manager = _create_manager(code, fork_server, runtime_directory)
        client = _Client(
            notebook, km=manager, timeout=None, record_timing=False, shutdown_kernel="immediate"
        )
        client.after_cell = after_cell
        client.log.disabled = True  # It would print the error that NotebookError reports.
        try:
            client.execute(
                cwd=path.parent, env=environment, cleanup_kc=True, stdout=DEVNULL, stderr=DEVNULL
            )
        except (CellExecutionError, DeadKernelError) as error:
            if client.is_interrupted:
                raise KeyboardInterrupt from None
            cause = "The kernel died, perhaps for lack of memory. Completed folds are saved."
            if isinstance(error, CellExecutionError):
                cause = f"{error.ename}: {error.evalue}"
            first_line = notebook.cells[client.cell_index].source.strip().partition("\n")[0][:60]
            cell_number = client.cell_index + 1 - len(setup_cells)
            raise NotebookError(
                f"{path.name}, cell {cell_number} (`{first_line}`) failed:\n{cause}"
            ) from None
        if client.is_interrupted:  # after the last cell
            raise KeyboardInterrupt
