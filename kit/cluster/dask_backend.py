"""Send jobs to an existing Dask cluster. Needs the `dask` extra, and imports it only when used.

Large inputs are sent as worker plugins, named by their content. The scheduler gives a plugin to
each worker once, also to one that joins or restarts, which it does not do for scattered data.
"""

import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import cloudpickle
import xxhash

from kit.fingerprint.hashing import Fingerprint, hash_kit_source

# Through these, the kernels of `kit run` find the cluster and the client that owns their inputs.
_ADDRESS_VARIABLE, _OWNER_VARIABLE = "KIT_SCHEDULER", "KIT_SCHEDULER_CLIENT"
_LIBRARIES = ("numpy", "pandas", "scipy", "scikit-learn", "lightgbm", "keras", "numba", "pyarrow")
_CONNECT_TIMEOUT_SECONDS, _NO_WORKER_TIMEOUT_SECONDS = 6, 60
_MAX_CACHED_INPUTS = 6
_RESUME_HINT = "Finished jobs are saved: run the command again to resume."
_WORKER_LOCK = threading.Lock()  # Keras has one seed for the entire process.
_worker_state = threading.local()


def is_active() -> bool:
    """Return whether jobs are sent to a cluster."""
    return _ADDRESS_VARIABLE in os.environ


def get_worker_thread_count() -> int | None:
    """Return the number of cores that a job on a Dask worker may use, or None elsewhere."""
    return getattr(_worker_state, "thread_count", None)


@contextmanager
def using(address: str) -> Iterator[None]:
    """Use a cluster: within the block, fit models and compute features on its workers.

    It first checks that each worker has the same kit source and library versions.

    Parameters
    ----------
    address : str
        The address of a Dask scheduler.
    """
    client = _connect_client(address)
    try:
        if not client.nthreads():
            raise ConnectionError(f"{address} has no workers. Start one: dask worker {address}")
        _validate_workers(client, _LIBRARIES)
        _release_inputs(client)  # those that a killed command left
        os.environ.update({_ADDRESS_VARIABLE: address, _OWNER_VARIABLE: client.id})
        yield
    finally:
        for name in (_ADDRESS_VARIABLE, _OWNER_VARIABLE):
            os.environ.pop(name, None)
        with suppress(OSError, RuntimeError):
            if client.status == "running":
                _release_inputs(client, client.id)
        client.close()


@contextmanager
def open_worker_pool(
    shared_inputs: Sequence[Any], libraries: Collection[str], required_files: Sequence[Path]
) -> Iterator[Callable[..., Iterator[Any]]]:
    """Send the inputs, and yield `execute(function, deadline, jobs)`.

    A worker runs one job at a time. If it dies, another worker takes the job over.

    Parameters
    ----------
    shared_inputs, libraries, required_files
        As for `open_executor`.
    """
    with closing(_connect_client(os.environ[_ADDRESS_VARIABLE])) as client:
        from distributed.comm import CommClosedError

        try:
            versions = _validate_workers(client, {*_LIBRARIES, *libraries})
            _validate_files(client, required_files)
            yield partial(_map_unordered, client, versions, _send_inputs(client, shared_inputs))
        except CommClosedError:
            raise ConnectionError(f"The scheduler is disconnected. {_RESUME_HINT}") from None


def _connect_client(address: str) -> Any:
    try:
        from distributed import Client
        from distributed.comm import connect
    except ImportError:
        raise ImportError("Dask is not installed. Run: pip install 'kaggle-kit[dask]'") from None
    import asyncio

    async def probe_connection() -> (
        None
    ):  # A client would hang on an open port that never responds.
        await (await asyncio.wait_for(connect(address), _CONNECT_TIMEOUT_SECONDS)).close()

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # kit reports the errors.
    try:
        with ThreadPoolExecutor(1) as pool:  # A notebook's thread already has an event loop.
            pool.submit(asyncio.run, probe_connection()).result()
        return Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise ConnectionError(
            f"No Dask scheduler answers at {address}. Check the address that `dask scheduler` "
            "printed, or leave out --scheduler."
        ) from None


def _validate_files(client: Any, paths: Sequence[Path]) -> None:
    for worker, sizes in client.run(_get_file_sizes, paths).items():
        for path, remote_size, local_size in zip(paths, sizes, _get_file_sizes(paths), strict=True):
            if remote_size != local_size:
                raise FileNotFoundError(
                    f"The worker {worker} cannot read {path}, or has another file there. "
                    "Mount the data at the same path on every worker."
                )


def _get_file_sizes(paths: Sequence[Path]) -> list[int | None]:
    return [path.stat().st_size if os.access(path, os.R_OK) else None for path in paths]


def _get_versions(libraries: Iterable[str]) -> dict[str, str]:
    return Fingerprint().add_libraries(*libraries).libraries | {
        "python": "{}.{}".format(*sys.version_info),
        "kit's source": hash_kit_source()[0][:8],
    }


def _validate_versions(expected: dict[str, str]) -> None:
    """Raise ValueError on a worker whose code differs from the code that the run's key hashes."""
    actual = _get_versions(expected.keys() - {"python", "kit's source"})
    mismatches = [
        f"{name} {actual.get(name, 'missing')} (here {version})"
        for name, version in expected.items()
        if actual.get(name) != version
    ]
    if mismatches:
        raise ValueError(f"A worker has {', '.join(mismatches)}. Install the same, and restart it.")


def _validate_workers(client: Any, libraries: Iterable[str]) -> dict[str, str]:
    for worker, has_kit in client.run(lambda: bool(find_spec("kit"))).items():
        if not has_kit:
            raise ValueError(f"The worker {worker} has no kit. Install this one, and restart it.")
    versions = _get_versions(libraries)
    client.run(_validate_versions, versions)
    return versions


def _list_plugins(client: Any) -> list[str]:
    names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
    return [name for name in names if name.startswith("kit/")]


def _send_inputs(client: Any, inputs: Iterable[Any]) -> list[str]:
    """Send the inputs that the workers lack, evict the oldest others, and return plugin names."""
    from distributed import WorkerPlugin

    class InputPlugin(WorkerPlugin):
        def __init__(self, payload: bytes) -> None:
            self.payload = payload

    names, prefix = [], f"kit/{os.environ[_OWNER_VARIABLE]}/"
    cached_names = [name for name in _list_plugins(client) if name.startswith(prefix)]
    for value in inputs:
        payload = cloudpickle.dumps(value)
        names.append(name := prefix + xxhash.xxh3_128_hexdigest(payload))
        if name not in cached_names and names.count(name) == 1:
            client.register_plugin(InputPlugin(payload), name=name)
    for name in [name for name in cached_names if name not in names][:-_MAX_CACHED_INPUTS]:
        client.unregister_worker_plugin(name)
    return names


def _release_inputs(client: Any, closing_owner: str | None = None) -> None:
    connected = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.clients))
    for name in _list_plugins(client):
        if (owner := name.split("/")[1]) not in connected or owner == closing_owner:
            client.unregister_worker_plugin(name)


def _estimate_size(items: Collection[Any]) -> int:
    from dask.sizeof import sizeof

    sizes = [sizeof(item) for item in islice(items, 10)]
    return sys.getsizeof(items) + sum(sizes) * len(items) // max(len(sizes), 1)


def _run_on_worker(payload: bytes, job: Any) -> Any:
    from dask.sizeof import sizeof
    from distributed import get_worker

    # Dask's default estimate samples with the global `random` generator, in another thread, and
    # Keras draws the seeds of its layers from that generator.
    sizeof.register((list, tuple), _estimate_size)
    with _WORKER_LOCK:
        versions, names, function = pickle.loads(payload)
        _validate_versions(versions)  # The worker may have joined after the first check.
        worker: Any = get_worker()
        _worker_state.thread_count = worker.state.nthreads
        return function(*(pickle.loads(worker.plugins[name].payload) for name in names), job)


def _map_unordered(
    client: Any,
    versions: dict[str, str],
    input_names: list[str],
    function: Callable[..., Any],
    deadline: float,
    jobs: Sequence[Any],
) -> Iterator[Any]:
    from distributed import KilledWorker, wait

    pending, payload = list(jobs)[::-1], pickle.dumps((versions, input_names, function))
    last_worker_time = time.monotonic()
    running: dict[Any, str] = {}
    while pending or running:
        if client.status != "running":
            raise ConnectionError(f"The scheduler is disconnected. {_RESUME_HINT}")
        if workers := client.nthreads().keys():
            last_worker_time = time.monotonic()
        elif time.monotonic() - last_worker_time > _NO_WORKER_TIMEOUT_SECONDS:
            raise ConnectionError(f"The cluster has had no worker for a minute. {_RESUME_HINT}")
        if time.monotonic() >= deadline:
            pending.clear()
        for worker in sorted(workers - set(running.values()))[: len(pending)]:
            options = {"workers": [worker], "allow_other_workers": True, "pure": False}
            running[client.submit(_run_on_worker, payload, pending.pop(), **options)] = worker
        if not running:
            time.sleep(1)
        with suppress(TimeoutError, CancelledError), client.as_current():
            wait(list(running), timeout=2, return_when="FIRST_COMPLETED")
        for future in [future for future in running if future.done()]:
            del running[future]
            if future.cancelled():
                raise ConnectionError(
                    f"The scheduler is disconnected, or cancelled the job. {_RESUME_HINT}"
                )
            try:
                yield future.result()
            except KilledWorker:
                raise OSError(
                    f"One job killed several workers, perhaps for lack of memory. {_RESUME_HINT}"
                ) from None
