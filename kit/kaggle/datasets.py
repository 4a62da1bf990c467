"""Upload wheels and saved models as private Kaggle datasets."""

import json
import shutil
import tarfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kit.fingerprint.hashing import digest, hash_file
from kit.io.files import read_json, write_json
from kit.kaggle.client import Client, poll_with_backoff
from kit.kaggle.transport import KaggleError
from kit.store.run_store import Store

_METADATA_NAME = "dataset-metadata.json"
# How long to wait for a version, by the state of its upload. One that is "unconfirmed" had no
# response, so it may not exist.
_TIMEOUT_SECONDS = {"unconfirmed": 120, "processing": 1800}
_FAILED_STATUSES = ("failed", "deleted")


def stage_dataset(directory: Path, ref: str, files: Sequence[Path]) -> None:
    """Copy files to a staging directory, because the client uploads a directory's entire content.

    Parameters
    ----------
    directory : Path
        The staging directory, which is created.
    ref : str
        The dataset, as `owner/slug`.
    files : sequence of Path
        The files to copy.
    """
    directory.mkdir(parents=True, exist_ok=True)
    for path in files:
        shutil.copyfile(path, directory / path.name)
    metadata = {"id": ref, "title": ref.partition("/")[2], "licenses": [{"name": "unknown"}]}
    (directory / _METADATA_NAME).write_text(json.dumps(metadata, indent=1))


def archive_models(store: Store, archive_path: Path) -> None:
    """Archive the latest runs, their upstream runs and their saved models, without features.

    Parameters
    ----------
    store : Store
    archive_path : Path
        The tar file to write.
    """
    labels = {label for run in store.latest() for label in store.get_lineage(run)}
    runs = [store.load_run(label) for label in sorted(labels)]
    models = {store.get_model_directory(run.key) for run in runs if run.kind == "model"}
    if not any(path.exists() for path in models):
        raise ValueError("No local run has saved models. Set keep_models = true, then kit run.")
    with tarfile.open(archive_path, "w") as archive:
        for path in [*(run.directory for run in runs), *sorted(filter(Path.exists, models))]:
            archive.add(path, path.relative_to(store.directory), filter=_remove_owner)


def _remove_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def upload_dataset(client: Client, directory: Path, manifest_path: Path) -> None:
    """Make the staged files the dataset's current version, which is what a notebook mounts.

    Parameters
    ----------
    client : Client
        The authenticated client.
    directory : Path
        The directory that `stage_dataset` filled.
    manifest_path : Path
        Records each dataset's last upload: its content digest, version number and state. An
        unchanged dataset is not uploaded again, and an interrupted wait is resumed.
    """
    ref = json.loads((directory / _METADATA_NAME).read_bytes())["id"]
    content = digest({path.name: hash_file(path) for path in sorted(directory.iterdir())})
    manifest = read_json(manifest_path) if manifest_path.exists() else {}
    previous = manifest[ref] if isinstance(manifest.get(ref), dict) else {}
    if timeout := _TIMEOUT_SECONDS.get(previous.get("state", "")):
        # Otherwise that upload's version would be mistaken for the next one's.
        print(f"Waiting for the previous upload of {ref}", flush=True)
        status, current = _wait_for_version(client, ref, previous["version"], timeout)
    else:
        status, current = _fetch_status(client, ref)

    def save_state(state: str, version: int) -> None:
        record = {"content": content, "version": version, "state": state}
        write_json(manifest_path, manifest | {ref: record})

    if (status, current, content) == ("ready", previous.get("version"), previous.get("content")):
        return save_state("ready", current)
    print(f"Uploading the private dataset {ref}", flush=True)
    exists = status not in (None, "deleted")
    expected = current + 1 if exists else 1
    save_state("unconfirmed", expected)
    try:
        _create_version(client, ref, directory, f"kit {content}" if exists else None)
    except KaggleError as error:
        if not error.may_have_succeeded:
            save_state("failed", 0)
        raise
    save_state("processing", expected)
    timeout = _TIMEOUT_SECONDS["processing"]
    status, current = _wait_for_version(client, ref, expected, timeout, (status, current))
    if status == "ready" and current >= expected:
        return save_state("ready", current)
    if status in _FAILED_STATUSES:
        save_state("failed", 0)
        raise KaggleError(f"The status of the dataset {ref} is {status!r}. Push again.")
    raise KaggleError(
        f"Version {expected} of the dataset {ref} is not ready after {timeout} s, so no notebook "
        "was pushed. Push again to resume waiting."
    )


def _create_version(client: Client, ref: str, directory: Path, notes: str | None) -> None:
    """Add a version with these `notes`, or create the dataset if they are None."""
    api, options = client.api, {"folder": str(directory), "convert_to_csv": False}
    if notes is None:
        create = partial(api.dataset_create_new, public=False, **options)
    else:
        create = partial(api.dataset_create_version, version_notes=notes, **options)
    response = client.call_once(create)
    if response.error:
        raise KaggleError(f"Kaggle rejected the dataset {ref}: {response.error}", 200)


def _wait_for_version(
    client: Client, ref: str, expected: int, timeout: float, initial: object = None
) -> tuple[str | None, int]:
    """Poll until version `expected` is ready or fails, and return the last `_fetch_status`."""
    for _ in poll_with_backoff(timeout):
        status, current = result = _fetch_status(client, ref)
        is_ready = status == "ready" and current >= expected
        # A result equal to `initial`, from before the upload, describes the previous version.
        if result != initial and (is_ready or status in _FAILED_STATUSES):
            break
    return result


def _fetch_status(client: Client, ref: str) -> tuple[str | None, int]:
    """Return the status and the current version number, or (None, 0) if there is no version."""
    try:
        response = client.call_with_retry(lambda: client.api.dataset_status(ref, format="json"))
    except KaggleError as error:
        if error.status not in (403, 404):
            raise
        return None, 0
    fields = json.loads(response)
    return fields["status"], fields["current_version_number"] or 0
