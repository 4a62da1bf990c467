"""`kit clean`: find the paths that can be deleted without losing a result."""

from pathlib import Path

from kit.store.run_store import Store


def list_removable_paths(store: Store, submitted_labels: set[str]) -> list[Path]:
    """List caches, temporary files of interrupted writes, and unused runs.

    Trial scores are retained: they are small, and a tuned run is replayed from them.

    Parameters
    ----------
    store : Store
    submitted_labels : set of str
        The runs that logged submissions use, as `name@N`.

    Returns
    -------
    list of Path
    """
    used_labels = submitted_labels.union(*map(store.get_lineage, store.latest()))
    runs = store.list_all_runs()
    keys = {run.key for run in runs if run.label in used_labels}
    return [
        *(path for path in store.cache.glob("*") if path.name not in ("models", "studies")),
        *(path for path in store.cache.glob("models/*") if path.name not in keys),
        *store.directory.glob("runs/*/.draft-*"),
        *store.directory.glob("features/*/.draft-*"),
        *store.directory.glob(".draft-*"),
        *store.directory.glob("audit"),
        *store.directory.glob("runs/*/*.deleted/*"),
        *(run.directory for run in runs if run.label not in used_labels),
    ]


def get_size_bytes(path: Path) -> int:
    """Return the size of a file, or the total size of the files in a directory.

    Parameters
    ----------
    path : Path

    Returns
    -------
    int
    """
    return sum(entry.lstat().st_size for entry in (path, *path.rglob("*")) if entry.is_file())
