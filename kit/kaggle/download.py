"""`kit download`: fetch missing and changed files, and move only complete ones into `raw/`."""

import re
import tempfile
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from kit.fingerprint.hashing import digest
from kit.io.files import hold_lock, read_json, remove_path, write_json
from kit.kaggle.archives import extract_zip, validate_relative_paths
from kit.kaggle.client import Client, format_access_hint, iter_paginated
from kit.kaggle.transport import KaggleError, sanitize_text
from kit.workspace.paths import CompetitionPaths
from kit.workspace.settings import KaggleSettings

# Kaggle rate-limits requests, and the first download does not need a complete listing.
_MAX_INITIAL_LISTING = 5000
_MAX_INDIVIDUAL_DOWNLOADS = 5
_COLUMNWISE, _ROC = "meancolumnwise", "(roc|receiveroperatingcharacteristic)"
_CORRELATION = "correlation(coefficient)?"
_WEIGHTED = r"(?i)^weighted|^w(?=mae$|rmse$)"
# Each pattern matches Kaggle's names in lower case and without punctuation. "{}" takes a number.
_METRIC_PATTERNS = {
    "accuracy": "(categorization)?accuracy",
    "balanced_accuracy": "balancedaccuracy",
    "auc": f"(mc|{_COLUMNWISE})?((roc)?auc|areaunder(the)?{_ROC}curve)",
    "gini": "(normalized)?gini(index|coefficient)?",
    "average_precision": "averageprecision",
    "logloss": f"(multiclass|{_COLUMNWISE})?logloss|multiclassloss",
    "balanced_logloss": "balancedlog(arithmic)?loss",
    "brier": "brier(score)?(loss)?",
    "f1": "f1",
    "f1_macro": "macrof1?|f1?(score)?macro",
    "f1_micro": "microf1?|f1?(score)?micro",
    "f1_weighted": "weightedf1?|f1?(score)?weighted",
    "fbeta@{}": r"f(?:beta)?([2-9]|\d\.\d+)",
    "mcc": "mcc|matthewscorr(coef|elation(coefficient)?)",
    "qwk": "quadraticweightedkappa",
    "map@{}": r"(?:map|meanaverageprecision)(?:at)?([1-9]\d*)",
    "ndcg@{}": r"(?:ndcg|normalizeddiscountedcumulativegain)(?:at)?([1-9]\d*)",
    "rmse": "rmse|rootmeansquared?error",
    "mcrmse": f"mcrmse|{_COLUMNWISE}(rmse|rootmeansquared?error)",
    "mse": "mse|meansquared?error",
    "rmsle": f"(mc|{_COLUMNWISE})?(rmsle|rootmeansquared?log(arithmic)?error)",
    "mae": f"(mc|{_COLUMNWISE})?(mae|meanabsoluteerror)",
    "medae": "medae|medianabsoluteerror",
    "mape": "mape|meanabsolutepercent(age)?error",
    "smape": "smape|symmetricmeanabsolutepercent(age)?error",
    "rmspe": "rmspe|rootmeansquared?percent(age)?error",
    "pinball@{}": r"(?:mean)?(?:pinball|quantile)(?:loss)?(0\.\d*[1-9])",
    "r2": "r2|rsquared",
    "pearson": f"({_COLUMNWISE})?pearsons?r?({_CORRELATION})?|correlationcoefficient",
    "spearman": f"(mc|{_COLUMNWISE})?spearmans?(r|rho)?(rank)?({_CORRELATION})?",
    "concordance_index": "c(oncordance)?index",
}


def fetch_competition_settings(client: Client, slug: str) -> dict[str, Any]:
    """Derive settings from a competition's metadata on Kaggle.

    Parameters
    ----------
    client : Client
    slug : str
        The competition's slug.

    Returns
    -------
    dict
        `metric` if kit recognizes it, and `training.keep_models` for a code competition.
    """
    metadata = client.fetch_competition(slug)
    label = sanitize_text(metadata.evaluation_metric)
    metric = _map_metric_name(label)
    if not metric and (metric := _map_metric_name(re.sub(_WEIGHTED, "", label))):
        print(f"Kaggle's metric, {label}, has weights. Set `metric_weight` in competition.toml.")
    if label and not metric:
        print(f"kit does not recognize Kaggle's metric, {label}. Check the metric below.")
    settings = {"metric": metric, "training.keep_models": metadata.is_kernels_submissions_only}
    return {key: value for key, value in settings.items() if value}


def _map_metric_name(label: str) -> str:
    """Return kit's name for one of Kaggle's metrics, or "" if it has none."""
    name = re.sub(r"[^a-z0-9.]", "", label.lower())
    for metric, pattern in _METRIC_PATTERNS.items():
        if match := re.fullmatch(f"(?:{pattern})(?:score)?", name):
            return metric.format(*match.groups())
    return ""


def download_sources(client: Client, paths: CompetitionPaths, settings: KaggleSettings) -> None:
    """Update the local copies of the competition's files and of its additional datasets.

    Parameters
    ----------
    client : Client
    paths : CompetitionPaths
    settings : KaggleSettings
        Names the competition and the datasets.
    """
    directories = {settings.get_source(paths.name): paths.raw_data_directory}
    directories |= {ref: paths.get_dataset_directory(ref) for ref in settings.datasets}
    lock_path = paths.output_directory / ".locks" / "download"
    with hold_lock(lock_path, "Waiting for another download to finish."):
        for ref, directory in directories.items():
            _update_source(client, ref, directory, paths.output_directory / "cache" / "download")
    if (previous_directory := paths.get_data_directory()) != paths.raw_data_directory:
        print(f"{paths.name} now reads {paths.raw_data_directory}, not {previous_directory}.")
        paths.save_data_directory(paths.raw_data_directory)


def _update_source(client: Client, ref: str, directory: Path, cache_directory: Path) -> None:
    """Download the stale files of the competition or dataset `ref` into `directory`."""
    api, is_dataset = client.api, "/" in ref
    hint = f"Check the name of the dataset {ref!r}." if is_dataset else format_access_hint(ref)
    manifest_path, start_time = directory / ".downloaded.json", datetime.now(UTC).isoformat()
    manifest = read_json(manifest_path) if manifest_path.exists() else {}
    files = _list_files(client, ref, hint, None if manifest else _MAX_INITIAL_LISTING)
    listing = {file.name: f"{file.total_bytes} {file.creation_date}" for file in files}
    validate_relative_paths(list(listing), ref)
    stale = [file.name for file in files if not _is_current(file, directory, listing, manifest)]
    if listing and not stale:
        print(f"{directory} is up to date.")
        return
    # The client resumes partial files, so different listings must not use the same directory.
    download_directory = cache_directory / digest(ref, listing, stale)
    print(f"Downloading {ref}", flush=True)
    options = {"path": str(download_directory), "quiet": False}
    has_unique_names = len({Path(name).name for name in stale}) == len(stale)
    is_small_subset = len(stale) <= _MAX_INDIVIDUAL_DOWNLOADS and len(stale) < len(listing)
    individual_names = stale if has_unique_names and is_small_subset and not is_dataset else []
    for name in individual_names:
        client.call_with_retry(partial(api.competition_download_file, ref, name, **options), hint)
    if not individual_names:
        download_all = api.dataset_download_files if is_dataset else api.competition_download_files
        client.call_with_retry(partial(download_all, ref, **options), hint)
    try:
        file_count = _install_files(download_directory, directory, individual_names)
    finally:
        remove_path(download_directory)
    states = {name: _format_file_state(directory, name, listing) for name in listing}
    write_json(manifest_path, {"files": states, "started": start_time})
    print(f"{file_count} files are in {directory}.")


def _list_files(client: Client, ref: str, access_hint: str, max_count: int | None) -> list[Any]:
    """List the remote files. If the rate limit interrupts a long listing, return no files."""
    api, files = client.api, list[Any]()
    list_page = api.dataset_list_files if "/" in ref else api.competition_list_files
    listing = iter_paginated(
        lambda token: client.call_with_retry(lambda: list_page(ref, token, 200), access_hint),
        "dataset_files" if "/" in ref else "files",
    )
    try:
        files.extend(islice(listing, max_count))
    except KaggleError as error:
        if error.status != 429 or len(files) < _MAX_INITIAL_LISTING:
            raise
        return []
    return files


def _is_current(file: Any, directory: Path, listing: dict[str, str], manifest: Any) -> bool:
    """Compare a remote file with its manifest entry, or else with the last download's time."""
    if file.name in manifest.get("files", {}):
        return manifest["files"][file.name] == _format_file_state(directory, file.name, listing)
    path = directory / file.name
    if not ("started" in manifest and file.creation_date and path.exists()):
        return False
    is_older = file.creation_date.replace(tzinfo=UTC) < datetime.fromisoformat(manifest["started"])
    return is_older and path.stat().st_size == file.total_bytes


def _format_file_state(directory: Path, name: str, listing: dict[str, str]) -> str:
    """Return a file's manifest entry: its remote size and date, and its local size."""
    path = directory / name
    return f"{listing[name]} {path.stat().st_size if path.exists() else None}"


def _install_files(download_directory: Path, directory: Path, individual_names: list[str]) -> int:
    """Extract every download, then move the files into `directory` and return their count."""
    # An individual file arrives under its base name, with the suffix `.zip` if it is large.
    full_names = {Path(name).name: name for name in individual_names}
    with tempfile.TemporaryDirectory(dir=download_directory.parent) as staging_directory:
        for path in list(filter(Path.is_file, download_directory.rglob("*"))):
            if path.name in full_names:
                _move_file(path, Path(staging_directory, full_names[path.name]))
            else:
                parent = Path(full_names.get(path.stem, "")).parent
                extract_zip(path, Path(staging_directory, parent))
        files = list(filter(Path.is_file, Path(staging_directory).rglob("*")))
        if not files:
            raise ValueError("The download from Kaggle contains no files. Retry later.")
        for path in files:
            _move_file(path, directory / path.relative_to(staging_directory))
    return len(files)


def _move_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.replace(destination)
