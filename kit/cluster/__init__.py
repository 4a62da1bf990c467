"""Run jobs in this process, in threads, in processes or on a Dask cluster."""

from kit._lazy import attach_lazy_exports

__getattr__, __dir__, __all__ = attach_lazy_exports(
    __name__, {"dask_backend": ["using"], "executors": ["map_jobs", "open_executor"]}
)
