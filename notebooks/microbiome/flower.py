"""The Flower backend of `FedAvg`: a server and its clients as processes on loopback.

`run_rounds_with_flower` starts each process by running this file:

    python flower.py server ADDRESS DIRECTORY
    python flower.py client ADDRESS ROWS.npz
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from federated_client import Client, Parameters, RoundConfig

_POLL_INTERVAL_SECONDS = 0.1


def run_rounds_with_flower(
    clients: Sequence[Client],
    parameters: Parameters,
    config: RoundConfig,
    round_count: int,
    momentum: float,
) -> Parameters:
    """Run federated averaging under Flower, with one process for each client.

    Parameters
    ----------
    clients : sequence of Client
        Each client process receives only that client's rows.
    parameters : list of ndarray
        Initial parameters.
    config : dict
        Passed to `Client.compute_update` in every round.
    round_count : int
        Number of rounds.
    momentum : float
        Server momentum.

    Returns
    -------
    list of ndarray
        The parameters after the last round, in their initial shapes.
    """
    if not find_spec("flwr"):
        raise ImportError("Flower is not installed. Run: pip install 'kaggle-kit[federated]'")
    with socket.create_server(("127.0.0.1", 0)) as listener:  # Port 0 selects a free port.
        address = listener.getsockname()
    with TemporaryDirectory() as directory_name, ExitStack() as stack:
        directory = Path(directory_name)
        settings = {
            "config": config,
            "round_count": round_count,
            "momentum": momentum,
            "client_count": len(clients),
        }
        (directory / "settings.json").write_text(json.dumps(settings))
        np.savez(directory / "parameters.npz", *parameters)
        log = stack.enter_context((directory / "log").open("w"))
        environment = os.environ | {
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_HOME": directory_name,
            "no_grpc_proxy": "127.0.0.1",
        }

        def start_process(role: str, path: Path) -> subprocess.Popen[bytes]:
            command = [sys.executable, __file__, role, "{}:{}".format(*address), str(path)]
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        server = start_process("server", directory)
        while server.poll() is None and not _is_listening(address):
            time.sleep(_POLL_INTERVAL_SECONDS)
        processes = [server]
        for i, client in enumerate(clients):
            np.savez(directory / f"client{i}.npz", X=client.X, y=client.y)
            processes.append(start_process("client", directory / f"client{i}.npz"))
        # Wait until the server exits or any process fails.
        while server.poll() is None and not any(process.poll() for process in processes):
            time.sleep(_POLL_INTERVAL_SECONDS)
        if not (directory / "result.npz").exists():
            raise OSError(f"Flower failed: {(directory / 'log').read_text()[-500:]}")
        with np.load(directory / "result.npz") as result:
            return list(result.values())


def _is_listening(address: tuple[str, int]) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex(address) == 0


def _run_server(address: str, directory: Path) -> None:
    from flwr.common import ndarrays_to_parameters
    from flwr.server import ServerConfig, start_server
    from flwr.server.strategy import FedAvgM

    settings = json.loads((directory / "settings.json").read_bytes())
    latest_parameters: Parameters = []

    # `start_server` does not return the parameters, but passes them to `evaluate_fn` every round.
    def record_parameters(round_number: int, parameters: Parameters, config: Any) -> None:
        latest_parameters[:] = parameters

    with np.load(directory / "parameters.npz") as arrays:
        initial_parameters = ndarrays_to_parameters(list(arrays.values()))
    strategy = FedAvgM(
        fraction_evaluate=0,
        min_fit_clients=settings["client_count"],
        min_evaluate_clients=0,
        min_available_clients=settings["client_count"],
        on_fit_config_fn=lambda _: settings["config"],
        evaluate_fn=record_parameters,
        accept_failures=False,
        initial_parameters=initial_parameters,
        server_momentum=settings["momentum"],
    )
    server_config = ServerConfig(num_rounds=settings["round_count"])
    start_server(server_address=address, config=server_config, strategy=strategy)
    np.savez(directory / "result.npz", *latest_parameters)


def _run_client(address: str, rows_path: Path) -> None:
    from flwr.client import NumPyClient, start_client

    with np.load(rows_path) as arrays:
        client = Client(arrays["X"], arrays["y"])

    class Adapter(NumPyClient):
        def fit(self, parameters: Parameters, config: RoundConfig) -> Any:
            return client.compute_update(parameters, config), len(client.y), {}

    start_client(server_address=address, client=Adapter().to_client(), insecure=True)


if __name__ == "__main__":
    {"server": _run_server, "client": _run_client}[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
