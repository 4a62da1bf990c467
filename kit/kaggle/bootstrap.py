"""The first and last steps of a pushed notebook. This runs on Kaggle.

Libraries are imported only once the wheels are installed, since a wheel may replace one.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from kit.kaggle.archives import OUTPUT_ARCHIVE, extract_zip
from kit.workspace.context import RunContext
from kit.workspace.kaggle_runtime import find_input_directory, get_working_directory

MODELS_ARCHIVE = "trained.kit"  # a tar file, with a suffix that Kaggle does not extract
_MAX_OUTPUT_FILES = 400  # below the count at which Kaggle zips an output
_BUNDLE_DIRECTORY = Path(__file__).resolve().parents[2]  # extracted by the notebook's first cell


def set_up_workspace() -> None:
    """Create a workspace in the working directory, with the results of the attached sources."""
    plan = json.loads((_BUNDLE_DIRECTORY / "plan.json").read_bytes())
    root = RunContext.from_environment().pushed_workspace or Path.cwd()  # The cell may run twice.
    context = RunContext(pushed_workspace=root)
    notebook_directory = root / "notebooks" / plan["name"]
    shutil.copytree(_BUNDLE_DIRECTORY / "competition", notebook_directory, dirs_exist_ok=True)
    if plan["wheels"]:
        _install_wheels(plan["wheels"], plan["checksums"])
    store_directory = root / "data" / plan["name"]
    if plan["inference"]:
        store_directory = _BUNDLE_DIRECTORY / "trained"
        context = replace(context, mode="inference", trained_store=store_directory)
    os.environ.update(context.to_environment())
    for source_type, ref in plan["stores"]:
        source = _find_store(source_type, ref, plan)
        _restore_store(source, store_directory, include_features=not plan["inference"])
    sys.path.insert(0, str(notebook_directory))
    os.chdir(notebook_directory)


def finalize_output() -> None:
    """Delete caches and linked results, so that the output contains only reusable new results."""
    from kit.io.files import remove_path, write_json
    from kit.store.run_store import Store
    from kit.store.transfer import prepare_output

    root = RunContext.from_environment().pushed_workspace
    assert root is not None
    name = json.loads((_BUNDLE_DIRECTORY / "plan.json").read_bytes())["name"]
    os.chdir(root)
    for path in list(root.glob("notebooks/**/__pycache__")):
        remove_path(path)
    prepare_output(Store(root / "data" / name))
    # Outputs omit empty directories, and an empty store must differ from a missing one.
    write_json(root / "data" / name / "output.json", {})
    file_count = sum(path.is_file() for path in root.rglob("*"))
    if file_count > _MAX_OUTPUT_FILES and os.environ.get("KAGGLE_KERNEL_RUN_TYPE") == "Batch":
        _reduce_file_count(root / "data" / name, root / "notebooks" / name)


def compute_checksum(path: Path) -> str:
    """Return a file's hexadecimal SHA-256 digest, which needs no third-party library.

    Parameters
    ----------
    path : Path
        The file to read.
    """
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _verify_checksum(path: Path, checksums: dict[str, str]) -> None:
    if path.name in checksums and compute_checksum(path) != checksums[path.name]:
        raise ValueError(
            f"{path} differs from the file that was uploaded with this notebook: another version "
            "of its dataset is mounted. Push again."
        )


def _reduce_file_count(store_directory: Path, source_directory: Path) -> None:
    """Move the saved models into one archive, and delete the unmodified copies of bundled files."""
    from kit.store.run_store import Store
    from kit.store.transfer import list_model_files

    models = list_model_files(Store(store_directory))
    with tarfile.open(store_directory / MODELS_ARCHIVE, "w") as archive:
        for path in models:
            archive.add(path, path.relative_to(store_directory))
            path.unlink()  # immediately, because the output's size is limited
    for original in filter(Path.is_file, (_BUNDLE_DIRECTORY / "competition").rglob("*")):
        copy = source_directory / original.relative_to(_BUNDLE_DIRECTORY / "competition")
        if copy.is_file() and copy.read_bytes() == original.read_bytes():
            copy.unlink()


def _install_wheels(wheels: list[str], checksums: dict[str, str]) -> None:
    """Install wheels from the attached datasets, by their file names."""
    working_directory = get_working_directory()
    assert working_directory is not None
    paths: dict[str, Path] = {}
    for depth in range(1, 6):  # Search breadth first: a competition may have a million files.
        if not paths.keys() >= set(wheels):
            matches = working_directory.with_name("input").glob("*/" * depth + "*.whl")
            paths = {path.name: path for path in matches} | paths
    if missing := sorted(set(wheels) - paths.keys()):
        raise FileNotFoundError(f"The wheel {missing[0]} is not in any attached dataset.")
    for name in wheels:
        _verify_checksum(paths[name], checksums)
    target = _BUNDLE_DIRECTORY / "site-packages"
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target"]
    result = subprocess.run([*pip, target, *(paths[name] for name in wheels)], capture_output=True)
    if result.returncode:
        raise OSError(f"pip failed to install the wheels: {result.stderr.decode(errors='replace')}")
    sys.path.insert(1, str(target))


def _find_store(source_type: str, ref: str, plan: dict[str, Any]) -> Path:
    """Return the store in a mounted source, extracting it if it is in an archive."""
    from kit.store.transfer import NON_FEATURE_PATTERN

    mount, name = find_input_directory(source_type, ref), plan["name"]
    if (mount / MODELS_ARCHIVE).exists():
        _verify_checksum(mount / MODELS_ARCHIVE, plan["checksums"])
        return _extract_models(mount)
    pattern = NON_FEATURE_PATTERN if plan["inference"] else ".*"
    for directory in (mount, *sorted(mount.rglob(OUTPUT_ARCHIVE))):
        if directory.is_file():
            archive, directory = directory, Path(tempfile.mkdtemp(dir=_BUNDLE_DIRECTORY))
            extract_zip(archive, directory, f"(.*/)?data/{re.escape(name)}/{pattern}")
        if store_directory := next(filter(Path.is_dir, directory.rglob(f"data/{name}")), None):
            return store_directory
    raise FileNotFoundError(
        f"The attached source {ref} has no data/{name}/ directory with stored results. Push the "
        "notebook that writes them again, or correct `trained` under [kaggle]."
    )


def _extract_models(directory: Path) -> Path:
    output_directory = Path(tempfile.mkdtemp(dir=_BUNDLE_DIRECTORY))
    with tarfile.open(directory / MODELS_ARCHIVE) as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory


def _restore_store(source: Path, target: Path, include_features: bool) -> None:
    """Copy the runs, which are small, and link to the models and the features."""
    from kit.store.run_store import Store
    from kit.store.transfer import copy_runs, link_features, link_models

    copy_runs(Store(source).list_all_runs(), Store(target))
    model_source = _extract_models(source) if (source / MODELS_ARCHIVE).exists() else source
    link_models(Store(model_source), Store(target))
    if include_features:
        link_features(Store(source), Store(target))
