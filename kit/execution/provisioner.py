"""A Jupyter kernel provisioner that forks its kernel from the fork server."""

import asyncio
import os
import signal
from contextlib import suppress
from typing import Any

import psutil
from jupyter_client.provisioning import KernelProvisionerBase

from kit.execution.fork_server import KernelForkServer


class ForkProvisioner(KernelProvisionerBase):
    """Manage one forked kernel. `KernelProvisionerBase` documents the methods.

    Parameters
    ----------
    fork_server : KernelForkServer
        A server that is ready.
    **traits
        The base class's traits, such as `parent` and `kernel_spec`.
    """

    def __init__(self, fork_server: KernelForkServer, **traits: Any) -> None:
        super().__init__(**traits)
        self.fork_server = fork_server
        self.pid: int | None = None
        self._process: psutil.Process | None = None

    @property
    def has_process(self) -> bool:
        return self._process is not None

    async def pre_launch(self, **options: Any) -> dict[str, Any]:
        manager: Any = self.parent
        manager.write_connection_file()
        self.connection_info = manager.get_connection_info()
        return await super().pre_launch(cmd=manager.format_kernel_cmd(), **options)

    async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
        arguments = cmd[cmd.index("ipykernel_launcher") + 1 :]
        self.pid = self.fork_server.fork_kernel(arguments, str(options["cwd"]), options["env"])
        self._process = psutil.Process(self.pid)
        return self.connection_info

    async def poll(self) -> int | None:
        # The kernel is the fork server's child, so its exit status is not available here.
        return None if self._process is not None and self._process.is_running() else 0

    async def wait(self) -> int | None:
        while (status := await self.poll()) is None:
            await asyncio.sleep(0.01)
        self._process = None
        return status

    async def send_signal(self, signum: int) -> None:
        if self._process is not None:
            with suppress(ProcessLookupError):  # It may have exited since the last poll.
                os.killpg(self._process.pid, signum)

    async def terminate(self, restart: bool = False) -> None:
        await self.send_signal(signal.SIGTERM)

    async def kill(self, restart: bool = False) -> None:
        await self.send_signal(signal.SIGKILL)

    async def cleanup(self, restart: bool = False) -> None:
        """Do nothing: the kernel manager owns the connection file and the sockets."""
