"""Pushed notebook versions: their local records, their status and their output."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from kit.io.files import hold_lock, read_json, write_json
from kit.kaggle.archives import OUTPUT_ARCHIVE, extract_zip
from kit.kaggle.client import Client, poll_with_backoff
from kit.kaggle.transport import KaggleError, sanitize_text
from kit.workspace.paths import CompetitionPaths

_ACTIVE_STATUSES = ("QUEUED", "RUNNING", "NEW_SCRIPT", "CANCEL_REQUESTED")
_LOG_TAIL_LINES = 20


@dataclass
class Version:
    """A pushed version of a Kaggle notebook. The fields are the keys in `pushes.json`.

    Parameters
    ----------
    kernel : str
        The Kaggle notebook, as `owner/slug`.
    number : int
        Kaggle's version number.
    notebooks : list of int
        The numbers of the local notebooks that it contains.
    only : int or None
        The value of `--only`.
    inference, internet, keep_models : bool
        The values of `--inference`, `kaggle.internet` and `training.keep_models`.
    earlier : list of str
        The upstream Kaggle notebooks, whose outputs are attached.
    pushed : str
        The time of the push, in ISO 8601 format.
    dropped : list of str
        The sources that Kaggle did not attach.
    code_digests : dict of str to str
        By file name, the digest of each notebook's code and of the modules that it imports.
    """

    kernel: str
    number: int
    notebooks: list[int]
    only: int | None
    inference: bool
    internet: bool
    keep_models: bool
    earlier: list[str]
    pushed: str
    dropped: list[str] = field(default_factory=list)
    code_digests: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.kernel}, version {self.number}"

    @property
    def ref(self) -> str:
        """The identifier that the Kaggle client accepts: `owner/slug/number`."""
        return f"{self.kernel}/{self.number}"

    @property
    def access_hint(self) -> str:
        """The next step after HTTP status 403 or 404."""
        return f"{self} may have been deleted, or pushed from another account. Push again."

    def validate_sources(self) -> None:
        """Raise KaggleError if Kaggle did not attach all the requested sources."""
        if self.dropped:
            raise KaggleError(
                f"Kaggle saved {self} without the invalid sources {', '.join(self.dropped)}. "
                "Check their names and that you accepted the rules, then push again."
            )


def list_pushes(paths: CompetitionPaths) -> list[Version]:
    """List the recorded pushes, oldest first.

    Parameters
    ----------
    paths : CompetitionPaths

    Returns
    -------
    list of Version
    """
    path = paths.output_directory / "pushes.json"
    return [Version(**record) for record in read_json(path)["pushes"]] if path.exists() else []


def record_push(paths: CompetitionPaths, version: Version) -> None:
    """Append a version to `pushes.json`.

    Parameters
    ----------
    paths : CompetitionPaths
    version : Version
    """
    with hold_lock(paths.output_directory / ".locks" / "pushes"):
        records = list(map(asdict, [*list_pushes(paths), version]))
        write_json(paths.output_directory / "pushes.json", {"pushes": records})


def get_latest_push(paths: CompetitionPaths, only: int | None = None) -> Version:
    """Return the latest push, or raise ValueError if there is none.

    Parameters
    ----------
    paths : CompetitionPaths
    only : int, optional
        Consider only the pushes made with this value of `--only`.

    Returns
    -------
    Version
    """
    matches = [version for version in list_pushes(paths) if only in (None, version.only)]
    if not matches:
        option = "" if only is None else f" --only {only}"
        raise ValueError(f"Nothing has been pushed yet. Run: kit push {paths.name}{option}")
    return matches[-1]


def print_status(client: Client, version: Version, wait: bool) -> None:
    """Print a version's status, or raise KaggleError if it failed.

    Parameters
    ----------
    client : Client
    version : Version
    wait : bool
        Whether to poll until the version completes, printing each new status.
    """
    previous_status = None
    for _ in poll_with_backoff():
        status = _fetch_status(client, version)
        if status != previous_status:
            print(f"{version}: {status}", flush=True)
        if status == "complete" or not wait:
            return
        previous_status = status


def require_complete(client: Client, version: Version, name: str) -> None:
    """Raise an error unless a version has completed successfully.

    Parameters
    ----------
    client : Client
    version : Version
    name : str
        The competition's name, for the error message.
    """
    if (status := _fetch_status(client, version)) != "complete":
        raise ValueError(f"{version} is {status}. Wait for it with: kit status {name} --wait")


@contextmanager
def fetch_output(
    client: Client, version: Version, paths: CompetitionPaths, file_name: str, include_runs: bool
) -> Iterator[CompetitionPaths]:
    """Download a completed version's submission and its log into a temporary workspace.

    Parameters
    ----------
    client : Client
    version : Version
    paths : CompetitionPaths
        The local paths.
    file_name : str
        The name of the submission file.
    include_runs : bool
        Whether to download the runs too.

    Yields
    ------
    CompetitionPaths
        The paths in the temporary workspace.
    """
    require_complete(client, version, paths.name)
    name = re.escape(paths.name)
    pattern = rf"{re.escape(file_name)}|submissions/{name}/log\.json"
    if include_runs:
        from kit.store.transfer import RUN_FILE_PATTERN

        pattern += f"|data/{name}/{RUN_FILE_PATTERN}"
    download_pattern = f"^({pattern}|{re.escape(OUTPUT_ARCHIVE)})$"
    with TemporaryDirectory(dir=paths.output_directory, prefix=".draft-") as directory:
        client.call_with_retry(
            lambda: client.api.kernels_output(version.ref, directory, download_pattern, force=True),
            version.access_hint,
        )
        if (archive := Path(directory, OUTPUT_ARCHIVE)).exists():
            extract_zip(archive, Path(directory), pattern)
        yield CompetitionPaths(Path(directory), paths.name)


def _fetch_status(client: Client, version: Version) -> str:
    """Return a status such as "queued" or "complete", or raise KaggleError after a failure."""
    version.validate_sources()
    api = client.api
    response = client.call_with_retry(lambda: api.kernels_status(version.ref), version.access_hint)
    status = response.status.name
    if status == "COMPLETE" or status in _ACTIVE_STATUSES:
        return status.lower().replace("_", " ")
    outcome = "failed" if status == "ERROR" else "was cancelled, or reached its time limit"
    reason = f" ({response.failure_message})" if response.failure_message else ""
    raise KaggleError(f"{version} {outcome}{reason}. {_fetch_log_tail(client, version)}")


def _fetch_log_tail(client: Client, version: Version) -> str:
    try:
        log = client.call_with_retry(lambda: client.api.kernels_logs(version.ref))
    except KaggleError:
        return "Its log could not be fetched."
    with suppress(ValueError, TypeError, KeyError):
        log = "".join(entry["data"].rstrip("\n") + "\n" for entry in json.loads(log))
    lines = [line[:300] for line in sanitize_text(log).splitlines() if line.strip()]
    # Kaggle runs nbconvert after a failure, and its messages would displace the error.
    lines = [line for line in lines if not re.search(r"NbConvertApp|Traceback \(most", line)]
    tail = lines[-_LOG_TAIL_LINES:]
    return "\n  ".join(["The end of its log:", *tail]) if tail else "It has no log."
