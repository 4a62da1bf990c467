"""Hash everything that determines a result: data, parameters, library versions and code.

The user's functions and classes are hashed by their compiled code, with every global and helper
that they refer to, so an edit in a notebook cell counts and a comment does not. Library code is
hashed by its name and version. An unhashable value gets a random hash, so no result is reused.
"""

import dis
import os
import platform
import re
import sys
import sysconfig
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from glob import glob
from importlib import import_module, metadata, util
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from scipy import sparse

from kit.io.inputs import chunks, row_hashes

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# No stored result depends on these sub-packages. The wheel installs `notebooks` here.
_UNHASHED_PACKAGES = ("audit", "cli", "kaggle", "notebooks", "plots", "execution", "scaffold")
_IGNORED_CLASS_ATTRIBUTES = {"__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__"}
_IGNORED_CLASS_ATTRIBUTES |= {"__slotnames__", "_abc_impl", "__annotations__"}
_IGNORED_CLASS_ATTRIBUTES |= {"__annotate_func__", "__annotations_cache__"}
# Code that uses these can reach any variable or module, so its dependencies are unknown.
_DYNAMIC_FUNCTIONS = {"eval", "exec", "globals", "__import__", "get_ipython"}
_DYNAMIC_ATTRIBUTES = {"import_module", "run_path", "run_module", "f_globals", "__globals__"}
_HEAP_TYPE_FLAG = 1 << 9
_SYSTEM_DIRECTORIES = (
    sysconfig.get_path("stdlib"),
    "/proc/",
    "/sys/",
    "/dev/",
    "/etc/",
    "/usr/share/",
)


def digest(*values: Any) -> str:
    """Compute the digest of values, and of the code that they refer to.

    Parameters
    ----------
    *values : object
        Data, estimators, functions or any other objects.

    Returns
    -------
    str
        32 hexadecimal digits.
    """
    return Fingerprint().add(*values).hexdigest()


def hash_file(path: str | Path) -> str | None:
    """Hash a file's content.

    Parameters
    ----------
    path : str or Path
        The file to read.

    Returns
    -------
    str or None
        32 hexadecimal digits, or None if the file cannot be read.
    """
    state = xxhash.xxh3_128()
    with suppress(OSError), open(path, "rb") as file:
        while block := file.read(2**22):
            state.update(block)
        return state.hexdigest()
    return None


def hash_kit_source() -> tuple[str, str]:
    """Hash kit's source code, which users may edit while a kernel is running.

    Returns
    -------
    tuple of (str, str)
        The digest at import time, and the current digest.
    """
    return _IMPORTED_SOURCE_DIGEST, _compute_source_digest()


def _compute_source_digest() -> str:
    paths = sorted(glob("**/*.py", root_dir=_PACKAGE_DIRECTORY, recursive=True))
    sources = [
        _PACKAGE_DIRECTORY / path
        for path in paths
        if path.split(os.sep)[0] not in _UNHASHED_PACKAGES
    ]
    return xxhash.xxh3_128_hexdigest(b"".join(path.read_bytes() for path in sources))


_IMPORTED_SOURCE_DIGEST = _compute_source_digest()


class Fingerprint:
    """An incremental hash of values and of the code that they refer to.

    Attributes
    ----------
    libraries : dict of str to str
        The version of each library that the values refer to.
    user_modules : set of str
        The names of the user's modules that the values refer to.
    """

    def __init__(self) -> None:
        self._state = xxhash.xxh3_128()
        self._seen: dict[int, tuple[int, Any]] = {}
        self.libraries: dict[str, str] = {}
        self.user_modules: set[str] = set()
        self._cached_functions: list[Any] = []

    def clear_caches(self) -> None:
        """Clear the caches of the user's functions, so that their file reads are recorded."""
        for function in self._cached_functions:
            function.cache_clear()

    def hexdigest(self) -> str:
        """Return the digest of all values added so far."""
        return self._state.hexdigest()

    def add(self, *values: Any) -> "Fingerprint":
        """Add values to the hash, in order, and return self.

        Parameters
        ----------
        *values : object
            Data, estimators, functions or any other objects.
        """
        for value in values:
            try:
                self._add(value)
            except Exception:  # an open file, a lock, a connection
                self._add_tokens(uuid.uuid4())
        return self

    def add_libraries(self, *distributions: str) -> "Fingerprint":
        """Add the versions of Python and of some distributions, and return self.

        Parameters
        ----------
        *distributions : str
            Distribution names. Those that are not installed are ignored.
        """
        versions = {
            name: _get_distribution_version(name)
            for name in distributions
            if _get_distribution_version(name)
        }
        self.libraries |= {"python": platform.python_version(), **versions}
        return self.add(platform.python_version(), versions)

    def _add_tokens(self, *tokens: Any) -> None:
        self._state.update(ascii(tokens).encode())

    def _add(self, value: Any) -> None:
        value_type = type(value)
        if value is None or value_type in (bool, int, float, complex, str, bytes):
            self._add_tokens(value)
        elif isinstance(value, np.ndarray | pd.DataFrame | pd.Series) or sparse.issparse(value):
            self._add_data(value)
        elif value_type in (set, frozenset):
            self._add_tokens("set", len(value))
            self.add(*sorted(value, key=repr))
        elif value_type is tuple:
            self._add_tokens("tuple", len(value))
            self.add(*value)
        elif id(value) in self._seen:
            self._add_tokens("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value  # The reference prevents id reuse.
            self._add_object(value)
            if not isinstance(value, FunctionType | type | ModuleType):
                del self._seen[id(value)]  # Shared and copied data must hash identically.

    def _add_object(self, value: Any) -> None:
        if type(value) in (list, dict, MappingProxyType):
            self._add_tokens(type(value).__name__)
            self._add(tuple(value.items() if isinstance(value, Mapping) else value))
        elif isinstance(value, ModuleType):
            if not self._is_library(value.__name__):
                self._add({k: v for k, v in vars(value).items() if not k.startswith("__")})
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, property):
            self._add(value.fget)
        elif isinstance(value, cached_property):
            self._add(value.func)
        elif hasattr(type(value), "__call__") and hasattr(value, "__wrapped__"):  # noqa: B004
            self.add(type(value), value.__wrapped__)  # lru_cache, staticmethod, Numba
            code = getattr(value.__wrapped__, "__code__", None)
            if hasattr(value, "cache_clear") and code and is_user_file(code.co_filename):
                self._cached_functions.append(value)
        elif isinstance(value, classmethod):
            self._add(value.__func__)
        elif isinstance(value, np.ufunc):
            self._add_tokens(value.__name__, uuid.uuid4() if "vectorized" in value.__name__ else "")
        elif isinstance(reduction := value.__reduce_ex__(4), str):
            self._is_library(getattr(value, "__module__", None) or "builtins")
            self._add_tokens(reduction)
        else:  # the state that pickle would store
            self.add(*(list(item) if isinstance(item, Iterator) else item for item in reduction))

    def _add_data(self, data: Any) -> None:
        self._add_tokens(data.shape)
        if isinstance(data, pd.DataFrame):
            for name, column in (*data.items(), *data.index.to_frame().items()):
                self._add_tokens(name)
                self._add_column(column)
        elif isinstance(data, pd.Series):
            self._add_data(data.to_frame())
        elif sparse.issparse(data):
            matrix = data.tocsr()
            self.add(data.format, matrix.data, matrix.indices, matrix.indptr)
        elif data.dtype.hasobject or isinstance(data, np.ma.MaskedArray):
            self._add(data.tolist())
        else:
            self._add_tokens(str(data.dtype))
            for rows in chunks(data) if data.ndim else [...]:
                self._state.update(np.ascontiguousarray(data[rows]).reshape(-1).view(np.uint8).data)

    def _add_column(self, column: pd.Series) -> None:
        self._add_tokens(str(column.dtype))
        if isinstance(column.dtype, pd.CategoricalDtype):
            self.add(
                column.cat.codes.to_numpy(), column.cat.categories.tolist(), column.cat.ordered
            )
        elif column.dtype == object and pd.api.types.infer_dtype(column) != "string":
            self._add(column.tolist())
        elif isinstance(column.dtype, np.dtype) and column.dtype != object:
            self._add_data(column.to_numpy())
        else:
            self._add_data(row_hashes(column.to_frame()))

    def _add_function(self, function: FunctionType) -> None:
        self._add_tokens(function.__qualname__)
        # A library's decorator may hold the user's function in its closure.
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                self.add(cell.cell_contents)
        if self._is_library(function.__globals__.get("__name__") or "__main__"):
            self._add_tokens(function.__code__.co_firstlineno)
        else:
            self.add(function.__defaults__, function.__kwdefaults__, vars(function))
            self._add_code(function.__code__, function.__globals__)

    def _add_code(self, code: CodeType, namespace: dict[str, Any]) -> None:
        self._add_tokens(code.co_code, code.co_names, code.co_varnames, code.co_exceptiontable)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._add_code(constant, namespace)
            else:
                self.add(constant)
            if isinstance(constant, str):  # DataFrame.query and .eval look up `@name`.
                names = re.findall(r"@(\w+)", constant)
                self.add(*(namespace[name] for name in names if name in namespace))
        if _DYNAMIC_ATTRIBUTES & set(code.co_names) or {"sys", "modules"} <= set(code.co_names):
            self._add_tokens(uuid.uuid4())
        for instruction in dis.get_instructions(code):
            is_global = instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
            if is_global and instruction.argval in _DYNAMIC_FUNCTIONS:
                self._add_tokens(uuid.uuid4())
            elif is_global and instruction.argval in namespace:
                self.add(namespace[instruction.argval])
            elif instruction.opname == "IMPORT_NAME":
                self._add_import(instruction.argval, code.co_names, namespace.get("__package__"))

    def _add_import(self, name: str, names: tuple[str, ...], package: str | None) -> None:
        """Follow an import inside a function, without loading a library just to hash it."""
        top_level = name.partition(".")[0]
        spec = util.find_spec(top_level) if top_level else None
        if spec is None and package:
            name = f"{package}.{name}".rstrip(".")
        elif spec is None:
            return
        elif (
            top_level == "kit"
            or top_level in sys.stdlib_module_names
            or is_installed(spec.origin or "")
        ):
            self._add_tokens(_get_package_version(top_level))
            return
        self.add(module := import_module(name))
        for submodule in names if hasattr(module, "__path__") else ():
            if util.find_spec(f"{name}.{submodule}"):
                self.add(import_module(f"{name}.{submodule}"))

    def _add_class(self, cls: type) -> None:
        self._add_tokens(cls.__qualname__)
        # A class made by `exec` has `__module__ == "builtins"`, but is a heap type.
        is_dynamic = cls.__module__ == "builtins" and cls.__flags__ & _HEAP_TYPE_FLAG
        if is_dynamic or not self._is_library(cls.__module__):
            members = {k: v for k, v in vars(cls).items() if k not in _IGNORED_CLASS_ATTRIBUTES}
            self.add(cls.__bases__, dict(sorted(members.items())))
        elif cls.__module__.startswith("kit."):
            self.add_libraries(*getattr(cls, "libraries", ()))

    def _is_library(self, module: str) -> bool:
        """Return whether a module belongs to a library, and if so add its name and version."""
        top_level = module.partition(".")[0]
        files = (getattr(sys.modules.get(name), "__file__", None) for name in (module, top_level))
        file = next(filter(None, files), "")
        is_builtin = top_level in sys.stdlib_module_names and not file and top_level != "__main__"
        if top_level == "__main__" or not (top_level == "kit" or is_builtin or is_installed(file)):
            self.user_modules.add(module)
            return False
        if version := _get_package_version(top_level):
            self.libraries[top_level] = version
        self._add_tokens(module, version)
        return True


def is_user_file(file: str) -> bool:
    """Return whether a source file is the user's, and not part of kit or a library.

    Parameters
    ----------
    file : str
        A code object's `co_filename`.

    Returns
    -------
    bool
    """
    return not (is_installed(file) or file.startswith(("<frozen", f"{_PACKAGE_DIRECTORY}{os.sep}")))


def is_installed(file: str) -> bool:
    """Return whether a path belongs to Python, an installed library or the system.

    Parameters
    ----------
    file : str
        An absolute path.

    Returns
    -------
    bool
    """
    return (
        "site-packages" in file or "dist-packages" in file or file.startswith(_SYSTEM_DIRECTORIES)
    )


@cache
def _get_distribution_version(distribution: str) -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution)
    return ""


@cache
def _get_package_version(package: str) -> str:
    if package == "kit" or package in sys.stdlib_module_names:
        return ""
    version = _get_distribution_version({"sklearn": "scikit-learn"}.get(package, package))
    return version or " ".join(
        map(_get_distribution_version, _map_packages_to_distributions().get(package, []))
    )


_map_packages_to_distributions = cache(metadata.packages_distributions)
