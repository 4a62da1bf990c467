"""The directories of a Kaggle notebook. Imports no third-party library."""

import os
from pathlib import Path


def get_working_directory() -> Path | None:
    """Return the directory that Kaggle saves as the notebook's output.

    Returns
    -------
    Path or None
        None outside Kaggle.
    """
    if "KAGGLE_KERNEL_RUN_TYPE" not in os.environ:  # Colab can have /kaggle too
        return None
    for path in (Path.cwd(), *Path.cwd().parents):
        if path.name == "working" and path.with_name("input").is_dir():
            return path
    return Path("/kaggle/working")


def is_competition_rerun() -> bool:
    """Return whether this is a code competition's rerun on the hidden test set."""
    return "KAGGLE_IS_COMPETITION_RERUN" in os.environ


def find_input_directory(input_type: str, ref: str) -> Path:
    """Find an input of the notebook, in the nested or the flat layout of /kaggle/input.

    Parameters
    ----------
    input_type : {"competitions", "datasets", "notebooks"}
    ref : str
        A slug, or owner/slug. A version suffix is ignored.

    Returns
    -------
    Path
    """
    working_directory = get_working_directory()
    assert working_directory is not None
    root, names = working_directory.with_name("input"), ref.split("/")[:2]
    for path in (root.joinpath(input_type, *names), root / names[-1]):
        if path.is_dir():
            return path
    raise FileNotFoundError(f"{ref} is not in {root}. Attach it to the notebook with Add Input.")
