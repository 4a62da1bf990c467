"""List, select and read a competition's notebooks."""

import re
from pathlib import Path
from typing import Any

from kit.workspace.paths import SETTINGS_FILE_NAME
from kit.workspace.settings import read_settings


def list_notebooks(directory: Path) -> dict[Path, int]:
    """List the notebooks whose names start with a number. The others are never executed.

    Parameters
    ----------
    directory : Path
        The competition's notebook directory.

    Returns
    -------
    dict of Path to int
        Each notebook's number, in execution order.
    """
    matches = {path: re.match(r"\d+", path.name) for path in sorted(directory.glob("*.ipynb"))}
    numbers = {path: int(match[0]) for path, match in matches.items() if match}
    return dict(sorted(numbers.items(), key=lambda item: item[1]))


def select_notebooks(
    directory: Path, first: int | None = None, only: int | None = None
) -> list[Path]:
    """Select the notebooks to execute.

    A notebook that needs a tuning budget is skipped without one, unless `only` selects it.

    Parameters
    ----------
    directory : Path
        The competition's notebook directory.
    first : int, optional
        The lowest notebook number to select.
    only : int, optional
        The single notebook number to select.

    Returns
    -------
    list of Path
        The notebooks, in execution order.
    """
    numbers = list_notebooks(directory)
    selected = [path for path, n in numbers.items() if n >= (first or 0) and only in (None, n)]
    if not selected:
        requested = first if only is None else only
        raise ValueError(
            f"{directory} has no notebook numbered {requested or '01'}. It has "
            f"{', '.join(path.name for path in numbers) or 'none'}."
        )
    if only is not None or read_settings(directory / SETTINGS_FILE_NAME).tuning:
        return selected
    return [path for path in selected if read_notebook(path).metadata.get("needs") != "tuning"]


def read_notebook(path: Path) -> Any:
    """Read a notebook, and discard its saved outputs.

    Parameters
    ----------
    path : Path
        The notebook's file.

    Returns
    -------
    NotebookNode
        The notebook, in format version 4.
    """
    import nbformat  # Slow to import, and most commands only list the notebooks.

    try:
        notebook = nbformat.read(path, 4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise ValueError(f"{path} is not a readable notebook ({str(error)[:80]}).") from None
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return notebook
