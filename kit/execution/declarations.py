"""The types of stored result that a notebook reads and writes."""

from dataclasses import dataclass
from pathlib import Path

from kit.execution.code_analysis import CodeSummary
from kit.execution.notebook_files import read_notebook

_RESULT_TYPES = ("features", "runs", "submission")
# The methods of Competition that read and write each type of result.
_METHODS = {
    "reads": {
        "features": {"features"},
        "runs": {"run", "models", "compare", "blend", "blend_file", "write_submission"},
    },
    "writes": {
        "features": {"save_features"},
        "runs": {"cross_validate", "tune", "blend", "blend_file"},
        "submission": {"write_submission"},
    },
}


@dataclass(frozen=True)
class Declaration:
    """What a notebook does with stored results.

    Parameters
    ----------
    reads, writes : frozenset of {"features", "runs", "submission"}
        The types of result that the notebook may read, and may write.
    """

    reads: frozenset[str]
    writes: frozenset[str]


def read_declaration(path: Path) -> Declaration:
    """Read a notebook's `metadata.kit`, and add what its code shows.

    The metadata is a lower bound, because it may be missing or out of date. Code that cannot be
    analyzed is assumed to read and write every type of result.

    Parameters
    ----------
    path : Path
        The notebook's file.

    Returns
    -------
    Declaration
    """
    notebook = read_notebook(path)
    declared = notebook.metadata.get("kit", {})
    is_valid = isinstance(declared, dict) and all(
        key in _METHODS and isinstance(values, list) and all(v in _RESULT_TYPES for v in values)
        for key, values in declared.items()
    )
    if not is_valid:
        raise ValueError(
            f"{path}: metadata.kit must map 'reads' and 'writes' to lists of values from "
            f"{list(_RESULT_TYPES)}, got {declared!r}. Correct or delete it."
        )
    code = CodeSummary(notebook, path.parent)
    fields = {}
    for key, methods in _METHODS.items():
        inferred = [name for name in methods if code.is_dynamic or methods[name] & code.methods]
        fields[key] = frozenset([*declared.get(key, ()), *inferred])
    return Declaration(**fields)
