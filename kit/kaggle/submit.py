"""`kit submit`: select and validate the file or the notebook version to submit."""

import shlex
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from kit.competition.facade import Competition
from kit.execution.declarations import read_declaration
from kit.execution.notebook_files import list_notebooks
from kit.fingerprint.hashing import digest, hash_file
from kit.io.archives import read_bytes
from kit.kaggle.client import Client
from kit.kaggle.pull import pull_version, read_submission_metadata
from kit.kaggle.submission_request import SubmissionRequest
from kit.kaggle.transport import KaggleError
from kit.kaggle.versions import fetch_output, get_latest_push, list_pushes
from kit.submission.log import SubmissionLog
from kit.workspace.paths import CompetitionPaths


def submit_result(
    comp: Competition, file: Path | None, message: str | None, minutes: float
) -> None:
    """Submit a file, or in a code competition the latest push, and record the score.

    Parameters
    ----------
    comp : Competition
    file : Path or None
        The file to submit. If None, the newest local or pushed result is submitted.
    message : str or None
        The description. If None, it is the run's label and CV score.
    minutes : float
        The timeout for scoring.
    """
    slug, name = comp.settings.kaggle.competition, comp.name
    if file or comp.demo or comp.log.current.exists():
        _validate_not_demo(comp, file or comp.log.current)
    if not slug or file or not list_pushes(comp.paths):
        comp.check(file)  # before any request
    if not slug:
        raise ValueError(
            f"{name} has no Kaggle competition, so upload {file or comp.log.current} manually. "
            "The file is valid. To submit to Kaggle, set kaggle.competition in competition.toml."
        )
    client = Client()
    metadata = client.fetch_competition(slug)
    if metadata.submissions_disabled:
        raise ValueError(f"{slug} is closed to submissions.")
    if metadata.is_kernels_submissions_only and file:
        raise ValueError(
            f"{slug} accepts only notebooks. Run kit push {name}, then kit submit {name}."
        )
    with (
        comp.store.lock("submit", f"Waiting for another kit submit of {name} to finish."),
        TemporaryDirectory(dir=comp.paths.output_directory, prefix=".draft-") as staging_directory,
    ):
        if metadata.is_kernels_submissions_only:
            request = _build_notebook_request(client, comp, slug)
        else:
            file = file or _update_current_file(client, comp)
            request = _build_file_request(client, comp, slug, file, Path(staging_directory))
        ref = request.send(message)
    request.wait_for_score(ref, minutes)


def _validate_not_demo(comp: Competition, file: Path) -> None:
    directory = CompetitionPaths(comp.paths.root, comp.name, demo=True).submissions
    digests = [entry["digest"] for entry in SubmissionLog(directory).read_entries()]
    digests += [entry["digest"] for entry in comp.log.read_entries() if entry.get("demo")]
    if comp.demo or directory.resolve() in file.resolve().parents or hash_file(file) in digests:
        raise ValueError(
            f"{file} was made from demo data, and cannot be submitted. Run on the real files: "
            f"kit run {comp.name} --data DIR"
        )


def _update_current_file(client: Client, comp: Competition) -> Path:
    """Return the current submission, after pulling a pushed version that wrote a newer one."""
    path, pushes = comp.log.current, list_pushes(comp.paths)
    writers = {
        number
        for notebook, number in list_notebooks(comp.paths.notebooks).items()
        if pushes and "submission" in read_declaration(notebook).writes
    }
    candidates = [version for version in pushes if writers.intersection(version.notebooks)]
    if not path.exists():
        pull_version(client, comp, (candidates or pushes)[-1])
    elif candidates:
        version = candidates[-1]
        if datetime.fromisoformat(version.pushed).timestamp() > path.stat().st_mtime:
            try:
                pull_version(client, comp, version)
            except (ValueError, KaggleError) as error:
                raise ValueError(
                    f"{error}\nThe local file is older than that push. To submit it regardless, "
                    f"run: kit submit {comp.name} {shlex.quote(str(path))}"
                ) from None
    return path


def _build_file_request(
    client: Client, comp: Competition, slug: str, file: Path, staging_directory: Path
) -> SubmissionRequest:
    comp.check(file)
    # The client sends the local file's name, which some competitions enforce.
    content, staged_path = read_bytes(file), staging_directory / comp.log.current.name
    if content[:4] == b"PAR1":
        staged_path = staged_path.with_suffix(".parquet")
    staged_path.write_bytes(content)
    entry = comp.log.archive_file(staged_path)
    return SubmissionRequest(
        client,
        comp.log,
        slug,
        marker=f"[kit {entry['digest'][:12]}]",
        label=str(file),
        metadata={key: entry.get(key) for key in ("file", "run", "metric", "cv")},
        call=lambda text: client.api.competition_submit(str(staged_path), text, slug, quiet=True),
    )


def _build_notebook_request(client: Client, comp: Competition, slug: str) -> SubmissionRequest:
    version, file_name = get_latest_push(comp.paths), comp.log.current.name
    if (comp.data_dir / "kaggle_evaluation").is_dir():
        raise ValueError(
            f"{slug} scores a notebook that calls inference_server.serve() and writes "
            f"submission.parquet, not {file_name}. Submit such a notebook on Kaggle's website."
        )
    if version.earlier and not version.inference:
        raise ValueError(
            f"{version} reads its test features from an upstream output, which does not cover the "
            f"hidden test set. Run: kit push {comp.name} --inference"
        )
    if version.internet:
        raise ValueError(
            f"{version} has internet = true, which {slug} does not allow. Disable it, and push."
        )
    with fetch_output(client, version, comp.paths, file_name, include_runs=False) as remote_paths:
        if not (file := remote_paths.root / file_name).exists():
            raise ValueError(f"{version} did not write {file_name}. Push all the notebooks.")
        _validate_not_demo(comp, file)
        comp.check(file)
        metadata = read_submission_metadata(remote_paths, file, {})
    return SubmissionRequest(
        client,
        comp.log,
        slug,
        marker=f"[kit {digest(version.ref, version.pushed)[:12]}]",
        label=str(version),
        metadata={"kernel": version.ref, "metric": metadata["metric"], "cv": metadata["cv"]},
        call=lambda text: client.api.competition_submit_code(
            file_name, text, slug, version.kernel, version.number, quiet=True
        ),
    )
