"""Import on first use, so that `import kit`, `kit --help` and `kit kmers` start quickly."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any


def attach_lazy_exports(
    package: str, names: dict[str, list[str]], modules: Sequence[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Create the module attributes that export a package's names lazily.

    Parameters
    ----------
    package : str
        The package's `__name__`.
    names : dict of str to list of str
        The names that each submodule defines.
    modules : sequence of str, optional
        The submodules that are exported themselves.

    Returns
    -------
    tuple
        The package's `__getattr__`, `__dir__` and `__all__`.
    """
    module_by_name = {name: module for module, exports in names.items() for name in exports}
    public_names = sorted([*module_by_name, *modules])

    def get_attribute(name: str) -> Any:
        if name not in public_names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(f"{package}.{module_by_name.get(name, name)}")
        return getattr(module, name) if name in module_by_name else module

    return get_attribute, public_names.copy, public_names
