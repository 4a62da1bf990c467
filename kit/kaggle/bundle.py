"""One Kaggle notebook that carries kit, a competition's own files and its notebooks' cells."""

import base64
import io
import json
import re
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import kit
from kit.execution.code_analysis import CodeSummary
from kit.execution.notebook_files import read_notebook
from kit.fingerprint.hashing import digest
from kit.kaggle.transport import find_secrets
from kit.workspace.paths import SETTINGS

MAX_SOURCE_BYTES = 1_000_000
_CREDENTIALS = re.compile(r"\.env.*|kaggle\.json|access_token(\.txt)?|credentials\.json|\.netrc")
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_START = """\
# Unpack kit, the settings and the competition's own modules.
import base64, io, sys, tarfile, tempfile

packed = "{packed}"
home = tempfile.mkdtemp()
with tarfile.open(fileobj=io.BytesIO(base64.b64decode(packed))) as archive:
    archive.extractall(home, filter="data")
sys.path.insert(0, home)
from kit.kaggle import bootstrap

bootstrap.start()"""
_FINISH = "from kit.kaggle import bootstrap\n\nbootstrap.finish()"


def cells_of(path: Path, inference: bool = False) -> list[Any]:
    """Copy a notebook's text and code. For inference, cells tagged `training` are left out."""
    makers = {"code": new_code_cell, "markdown": new_markdown_cell}
    cells = [
        makers[cell.cell_type](cell.source)
        for cell in read_notebook(path).cells
        if cell.cell_type in makers
        and not {"skip-execution", *["training"] * inference} & set(cell.metadata.get("tags", []))
    ]
    _refuse_secrets("\n".join(cell.source for cell in cells), path)
    return cells


def calls(path: Path, *methods: str) -> bool:
    """Say whether a notebook's code calls one of the competition's methods."""
    return not CodeSummary(read_notebook(path), path.parent).methods.isdisjoint(methods)


def compute_code_digest(path: Path) -> str:
    """Hash a notebook's code, and the modules beside it that it imports directly or indirectly."""
    code = "\n".join(cell.source for cell in cells_of(path) if cell.cell_type == "code")
    module_paths = CodeSummary(read_notebook(path), path.parent).module_paths
    return digest([code, *(module.read_text("utf-8", "replace") for module in module_paths)])


def carried(folder: Path, include: Sequence[str]) -> dict[str, Path]:
    """List the files that travel, by their names in the notebook's archive."""
    package = Path(kit.__file__).parent
    own = [path for path in package.rglob("*.py") if package / "notebooks" not in path.parents]
    files = {f"kit/{name}": path for name, path in _visible(own, package).items()}
    files["kit/execution/report.html"] = package / "execution" / "report.html"
    modules = [
        path
        for path in folder.rglob("*.py")
        if not any((up / "pyvenv.cfg").exists() for up in path.parents if folder in up.parents)
    ]
    theirs = _visible([folder / SETTINGS, *modules], folder)
    for pattern in include:
        inside = not Path(pattern).is_absolute() and ".." not in Path(pattern).parts
        matches = list(folder.glob(pattern)) if inside and pattern.strip("./") else []
        named = _visible([p for match in matches for p in (match, *match.rglob("*"))], folder)
        if not named:
            raise ValueError(f"`include` names {pattern!r}, but {folder} has no such plain file.")
        theirs |= named
    return files | {f"competition/{name}": path for name, path in theirs.items()}


def _visible(paths: Sequence[Path], folder: Path) -> dict[str, Path]:
    names = {path.relative_to(folder).as_posix(): path for path in sorted(paths) if path.is_file()}
    return {n: p for n, p in names.items() if not re.search(r"(^|/)(\.|__pycache__/)", n)}


def build(paths: Sequence[Path], files: dict[str, Path], plan: dict[str, Any], marker: str) -> str:
    """Return the notebook's text. `plan` is for `bootstrap.start`."""
    cells = [
        new_markdown_cell(f"Made by `kit push`. <!-- {marker} -->"),
        new_code_cell(
            _START.format(packed=_pack(files, plan)),
            metadata={"_kg_hide-input": True, "jupyter": {"source_hidden": True}},
        ),
    ]
    for path in paths:
        # Each notebook starts without the names, or the memory, of the one before.
        cells += [new_code_cell("%reset -f"), *cells_of(path, plan["inference"])]
    notebook = new_notebook(
        cells=[*cells, new_code_cell(_FINISH)], metadata={"kernelspec": _KERNEL}
    )
    text = nbformat.writes(notebook)
    if (size := len(json.dumps(notebook))) >= MAX_SOURCE_BYTES:  # as the client sends it
        raise _too_large(size, [*paths, *files.values()])
    return text


def _pack(files: dict[str, Path], plan: dict[str, Any]) -> str:
    if (size := sum(path.stat().st_size for path in files.values())) > 30 * MAX_SOURCE_BYTES:
        raise _too_large(size, list(files.values()))
    contents = {name: path.read_bytes() for name, path in files.items()}
    for name, path in files.items():
        _refuse_secrets(contents[name].decode(errors="replace"), path)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz") as archive:
        for name, content in (contents | {"plan.json": json.dumps(plan).encode()}).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return base64.b64encode(packed.getvalue()).decode()


def _too_large(size: int, paths: list[Path]) -> ValueError:
    largest = max(paths, key=lambda path: path.stat().st_size)
    return ValueError(
        f"The notebook would be {size:,} bytes, and Kaggle's size limit is {MAX_SOURCE_BYTES:,}. "
        f"The largest file is {largest}. Put data in a data set, and list that under `datasets`."
    )


def _refuse_secrets(text: str, path: Path) -> None:
    if _CREDENTIALS.fullmatch(path.name) or find_secrets(text):
        raise ValueError(f"{path} holds credentials, so nothing was sent. Take them out.")
