"""Identify the notebook code that produced a result, and detect later edits."""

import ast
import json
import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from kit.fingerprint.hashing import digest, hash_file
from kit.workspace.context import RunContext


@dataclass
class CodeVersion:
    """The code that had run when a result was stored. Cells are represented by their digests.

    Attributes
    ----------
    notebook : str or None
        The notebook's file name. None for a script, and in a pushed notebook.
    executed : list of str
        The cells that the kernel had executed; the last one stored the result.
    saved : list of str
        The cells of the notebook's file at that time, which Jupyter may not have saved yet.
    modules : dict
        The digest of each imported module beside the notebooks, by its relative path.
    is_pushed : bool
        Whether the code ran in a pushed notebook.
    timestamp : float
        When the result was stored, in seconds since the epoch.
    """

    notebook: str | None = None
    executed: list[str] = field(default_factory=list)
    saved: list[str] = field(default_factory=list)
    modules: dict[str, str | None] = field(default_factory=dict)
    is_pushed: bool = False
    timestamp: float = 0.0

    @classmethod
    def capture(cls, directory: Path, context: RunContext) -> "CodeVersion":
        """Describe the running code, whose competition has its notebooks in `directory`."""
        version = cls(is_pushed=bool(context.pushed_workspace), timestamp=time.time())
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        if shell is None or not (sources := shell.history_manager.input_hist_raw[1:]):
            return version
        version.executed = list(dict.fromkeys(map(_hash_cell, sources[::-1])))[::-1]
        version.modules = _hash_imported_modules(directory)
        names = (shell.user_ns.get(key) for key in ("__vsc_ipynb_file__", "__session__"))
        name = next(filter(None, [context.notebook, *names]), "")
        paths = [directory / Path(name).name]
        if not (paths[0].is_file() and directory.samefile(".")):  # It may have been renamed.
            paths = [path for path in directory.glob("*.ipynb") if version._is_code_of(path)]
        if paths:
            version.notebook, version.saved = paths[0].name, read_cells(paths[0])
        return version

    def describe_change(self, directory: Path) -> str:
        """Return why the notebooks in `directory` may no longer produce the result, or ""."""
        if not (self.notebook or (self.is_pushed and self.executed)):
            return ""
        for name, expected_digest in self.modules.items():
            if hash_file(directory / name) != expected_digest:
                return f"{name} has been edited"
        path = directory / (self.notebook or "")
        if path.is_file() and (self._is_unsaved(path) or self._is_code_of(path)):
            return ""
        # A renamed notebook is still current, unless `kit run` no longer executes it.
        is_scratch = self.notebook and not re.match(r"\d", self.notebook)
        candidates = directory.glob("*.ipynb" if is_scratch else "[0-9]*.ipynb")
        if any(map(self._is_code_of, candidates)):
            return ""
        if not self.notebook:
            return "the notebook that was pushed has been edited"
        return f"{self.notebook} has been {'edited' if path.exists() else 'deleted'}"

    def _is_unsaved(self, path: Path) -> bool:
        return self.executed[-1] not in self.saved and read_cells(path) == self.saved

    def _is_code_of(self, path: Path) -> bool:
        """Return whether the notebook has the storing cell, after the code that preceded it."""
        cell = self.executed[-1]
        if cell not in (cells := read_cells(path, cell)):
            return False
        preceding = cells[: cells.index(cell)]
        if cell not in self.saved:
            return set(preceding) <= {*self.executed, *self.saved}
        expected = self.saved[: self.saved.index(cell)]
        added = set(preceding) - set(expected)  # Executed, and saved only afterwards.
        return preceding == expected or (bool(added) and added <= set(self.executed))


def read_cells(path: Path, required: str = "") -> list[str]:
    """Hash the code cells that `kit run` executes.

    Parameters
    ----------
    path : Path
        The notebook.
    required : str
        The digest of a cell to include even if it is tagged skip-execution.

    Returns
    -------
    list of str
        The digests, in notebook order.
    """
    digests = []
    with suppress(OSError, ValueError, KeyError, TypeError):  # `kit run` reports a corrupt file.
        for cell in json.loads(path.read_bytes())["cells"]:
            source = "".join(cell["source"])
            if cell["cell_type"] == "code" and (cell_digest := _hash_cell(source)):
                is_skipped = "skip-execution" in cell["metadata"].get("tags", ())
                if not is_skipped or cell_digest == required:
                    digests.append(cell_digest)
    return digests


@cache
def _hash_cell(source: str) -> str:
    """Hash a cell without its comments and layout. A cell with no code gives ""."""
    with suppress(SyntaxError, ValueError):  # IPython's own syntax is hashed as text.
        source = ast.unparse(ast.parse(source))
    return source.strip() and digest(source.strip())[:12]


def _hash_imported_modules(directory: Path) -> dict[str, str | None]:
    """Hash the modules in `directory` that were imported by name; hooks are hashed with runs."""
    stems = {path.stem for path in directory.glob("*")}
    digests: dict[str, str | None] = {}
    for name in list(sys.modules):
        if name.partition(".")[0] in stems:
            paths = (name.replace(".", "/") + suffix for suffix in (".py", "/__init__.py"))
            digests |= {p: hash_file(directory / p) for p in paths if (directory / p).is_file()}
    return digests
