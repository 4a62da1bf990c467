"""Dispatch jobs to the calling thread, local workers or a Dask cluster."""

import math
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

import cloudpickle
from joblib import Parallel, delayed, parallel_config

from kit.cluster import dask_backend
from kit.fingerprint.hashing import Fingerprint

type Executor = Callable[[Sequence[Any]], Iterator[Any]]


def map_jobs(
    function: Callable[..., Any], shared_inputs: Sequence[Any], jobs: Sequence[Any], **options: Any
) -> Iterator[Any]:
    """Yield `function(*shared_inputs, job)` for each job, in the order of completion.

    Parameters
    ----------
    function : callable
    shared_inputs : sequence
        Arguments of every call. Each is sent once to a worker, or shared in memory.
    jobs : sequence
    **options
        The keyword arguments of `open_executor`.

    Returns
    -------
    iterator
        The jobs' results.

    Examples
    --------
    >>> sorted(map_jobs(pow, [2], [1, 2, 3], worker_count=2))
    [2, 4, 8]
    """
    if jobs:
        with open_executor(function, shared_inputs, **options) as execute:
            yield from execute(jobs)


@contextmanager
def open_executor(
    function: Callable[..., Any],
    shared_inputs: Sequence[Any],
    *,
    worker_count: int = 1,
    backend: Literal["threading", "loky"] = "threading",
    thread_limit: int | None = None,
    deadline: float = math.inf,
    libraries: Collection[str] = (),
    required_files: Sequence[Path] = (),
) -> Iterator[Executor]:
    """Yield a function that acts as `map_jobs` does, for several batches of jobs.

    Inside `kit.cluster.using`, the jobs run on the cluster. Otherwise they run on this machine.

    Parameters
    ----------
    function, shared_inputs
        As for `map_jobs`.
    worker_count : int
        The number of concurrent jobs on this machine. With 1, they run in the calling thread.
    backend : {"threading", "loky"}
        Whether local workers are threads or processes.
    thread_limit : int, optional
        The maximum number of native threads in each worker process.
    deadline : float
        The value of `time.monotonic()` after which no job is dispatched.
    libraries : collection of str
        Distributions whose versions on the cluster must equal the local ones.
    required_files : sequence of Path
        Files that every worker of the cluster must be able to read.

    Returns
    -------
    context manager of callable
        The callable maps a sequence of jobs to an iterator of their results.
    """
    if dask_backend.is_active():
        with dask_backend.open_worker_pool(shared_inputs, libraries, required_files) as execute:
            yield partial(execute, function, deadline)
        return

    def execute_locally(jobs: Sequence[Any]) -> Iterator[Any]:
        pending = takewhile(lambda _: time.monotonic() < deadline, jobs)
        if worker_count == 1:
            yield from (function(*shared_inputs, job) for job in pending)
            return
        calls = (delayed(function)(*shared_inputs, job) for job in pending)
        with parallel_config(backend, inner_max_num_threads=thread_limit):
            yield from Parallel(
                worker_count, return_as="generator_unordered", pre_dispatch="n_jobs", batch_size=1
            )(calls)

    yield execute_locally


class UserCode:
    """A shared input whose user-defined modules are pickled by value.

    A worker must run the code that was hashed, and may not have the modules' files.

    Parameters
    ----------
    value : object
    modules : set of str
        The names of the user's modules that `value` depends on.
    """

    def __init__(self, value: Any, modules: set[str]) -> None:
        self._value, self._modules, self._payload = value, modules, b""

    def load(self) -> Any:
        """Return the value. In another process, it is a copy whose function caches are empty."""
        if not self._payload:
            return self._value
        value = cloudpickle.loads(self._payload)
        if self._modules:
            Fingerprint().add(value).clear_caches()
        return value

    def __getstate__(self) -> dict[str, Any]:
        with ExitStack() as stack:
            for module in filter(None, map(sys.modules.get, sorted(self._modules - {"__main__"}))):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return {"_modules": sorted(self._modules), "_payload": cloudpickle.dumps(self._value)}
