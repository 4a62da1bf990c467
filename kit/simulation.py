"""Write a competition's simulated files for `kit simulate` and for `--demo`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kit.fingerprint.hashing import digest
from kit.io.files import atomic, remove_path
from kit.workspace.hooks import load_hook
from kit.workspace.paths import CompetitionPaths
from kit.workspace.settings import read_settings

MARKER_FILE_NAME = "SIMULATED.md"


def label(data_directory: Path) -> None:
    """Mark a data directory as simulated, so that every report on its files says so.

    Parameters
    ----------
    data_directory : Path
        The directory in which the marker file `SIMULATED.md` is written.
    """
    (data_directory / MARKER_FILE_NAME).write_text("The files in this directory are simulated.\n")


def write_demo(output_directory: Path, write_files: Callable[[Path], Any]) -> None:
    """Write the demo's files, unless the same code has already written them.

    Parameters
    ----------
    output_directory : Path
        Replaced if it exists and is outdated.
    write_files : callable
        The competition's `demo` hook, which writes the files into a directory.
    """
    marker_name = f".made-by-{digest(write_files)}"
    if not (output_directory / marker_name).exists():
        remove_path(output_directory)
        with atomic(output_directory) as temporary_directory:
            temporary_directory.mkdir()
            write_files(temporary_directory)
            (temporary_directory / marker_name).touch()


def write_simulation(
    paths: CompetitionPaths, output_directory: Path, options: dict[str, Any]
) -> Path:
    """Run a competition's `simulator` hook.

    Parameters
    ----------
    paths : CompetitionPaths
    output_directory : Path
        An empty or nonexistent directory for the simulated files.
    options : dict
        Keyword arguments for the hook, such as `size` and `seed`.

    Returns
    -------
    Path
        The CSV file of the test rows' true targets, `<output_directory>-truth.csv`.
    """
    reference = read_settings(paths.settings).data.simulator
    if not reference:
        raise ValueError(f"{paths.name} has no `simulator` under [data] in competition.toml.")
    write_files = load_hook(reference, paths.notebooks)
    if unsupported := options.keys() - inspect.signature(write_files).parameters.keys():
        raise ValueError(f"The simulator of {paths.name} does not accept --{min(unsupported)}.")
    directory = output_directory.expanduser().resolve()
    truth_path = directory.with_name(f"{directory.name}-truth.csv")
    if truth_path.exists() or (directory.exists() and any(directory.iterdir())):
        raise FileExistsError(
            f"{truth_path if truth_path.exists() else directory} already exists. Remove it, or "
            "pass another output directory with -o."
        )
    with atomic(truth_path) as temporary_truth_path, atomic(directory) as temporary_directory:
        temporary_directory.mkdir()
        write_files(temporary_directory, **options).to_csv(temporary_truth_path, index=False)
        label(temporary_directory)
    return truth_path
