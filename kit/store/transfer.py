"""Move results between stores: from a Kaggle output to a workspace, and the reverse."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kit.io.files import remove_path
from kit.store.feature_store import RECORD_NAME
from kit.store.run import Run
from kit.store.run_store import Store

# Regular expressions for paths relative to a store.
RUN_FILE_PATTERN = r"runs/[^/]+/\d+/(run\.json|(oof|test)\.np[yz])"
NON_FEATURE_PATTERN = "(?!features/).*"


def copy_runs(runs: Sequence[Run], store: Store) -> dict[str, str]:
    """Add the runs that a store lacks, so that each name's last one is its latest there.

    Only JSON and arrays are read, never pickles.

    Parameters
    ----------
    runs : sequence of Run
        Runs of another store.
    store : Store

    Returns
    -------
    dict
        The label that each run has in `store`, by its original label.
    """
    labels: dict[str, str] = {}
    ordered = sorted(runs, key=lambda run: run.created)  # A blend follows its members.
    last = {run.name: run for run in ordered}
    for run in ordered:
        versions, identity = store.list_versions(run.name), _get_identity(run)
        candidates = versions[-1:] if run is last[run.name] else versions
        copy = next((other for other in candidates if _get_identity(other) == identity), None)
        if copy is None:
            record = relabel_record(run, labels)
            record["details"]["origin"] = identity
            copy = store.add_run(run.name, record, run.oof, run.test)
        labels[run.label] = copy.label
    return labels


def relabel_record(run: Run, labels: Mapping[str, str]) -> dict[str, Any]:
    """Return a run's record, with new labels for the runs that it refers to.

    Parameters
    ----------
    run : Run
    labels : mapping
        The new label for each old one.
    """
    record = run.read_record()
    details = record.setdefault("details", {})
    record["sources"] = {labels.get(label, label): w for label, w in run.sources.items()}
    if "tried" in details:
        details["tried"] = {labels.get(key, key): cv for key, cv in details["tried"].items()}
        details["best"] = labels.get(details["best"], details["best"])
    return record


def link_models(source: Store, destination: Store) -> None:
    """Make the saved models of one store available in another, as symbolic links.

    Parameters
    ----------
    source, destination : Store
    """
    for path in source.cache.glob("models/*"):
        if not (link := destination.cache / "models" / path.name).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)


def link_features(source: Store, destination: Store) -> None:
    """Replace the features of one store by symbolic links to those of the same name in another.

    Parameters
    ----------
    source, destination : Store
    """
    for name in source.features.list_names():
        directory = destination.features.directory / name
        remove_path(directory)
        directory.mkdir(parents=True)
        shutil.copyfile(source.features.directory / name / RECORD_NAME, directory / RECORD_NAME)
        for path in filter(Path.is_dir, (source.features.directory / name).iterdir()):
            (directory / path.name).symlink_to(path)


def prepare_output(store: Store) -> None:
    """Delete a store's linked results, locks and caches, except the models that it trained.

    Parameters
    ----------
    store : Store
    """
    linked_features = filter(Path.is_symlink, store.features.directory.glob("*/*"))
    paths = [
        *(path.parent for path in linked_features),
        *filter(Path.is_symlink, store.cache.glob("models/*")),
        *(path for path in store.cache.glob("*") if path.name != "models"),
        store.directory / ".locks",
    ]
    for path in paths:
        remove_path(path)


def list_model_files(store: Store) -> list[Path]:
    """List the files of all the saved models.

    Parameters
    ----------
    store : Store
    """
    return sorted(filter(Path.is_file, store.cache.glob("models/**/*")))


def _get_identity(run: Run) -> str:
    return run.details.get("origin", f"{run.key} {run.created}")
