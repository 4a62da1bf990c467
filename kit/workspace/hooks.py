"""Load the functions that `competition.toml` names as `module:function`."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import xxhash


def load_hook(reference: str, directory: Path) -> Any:
    """Return the object that a reference names.

    Parameters
    ----------
    reference : str
        `module:name`, where the module is a file in `directory` or an installed module.
    directory : Path
        The directory of the competition's notebooks.

    Returns
    -------
    object
    """
    module_name, _, name = reference.partition(":")
    if not name:
        raise ValueError(f"{reference!r} in competition.toml must have the format module:function.")
    path = directory / f"{module_name}.py"
    try:
        module = _execute_module(path) if path.exists() else import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise ValueError(f"Cannot load {reference!r} from {directory}: {error}.") from None
    if not hasattr(module, name):
        raise ValueError(f"Cannot load {reference!r}: {module_name} has no {name!r}.")
    return getattr(module, name)


def _execute_module(path: Path) -> ModuleType:
    """Execute the file again, so that edits apply and two competitions' modules stay separate."""
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for its imports of the modules beside it
    module = ModuleType(f"{path.stem}_{xxhash.xxh32_hexdigest(path.parent.name.encode())}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
