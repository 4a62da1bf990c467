"""Find what a notebook may do, from the syntax trees of its cells and of its local modules."""

import ast
from pathlib import Path
from typing import Any

_PYTHON_MAGICS = {"time", "timeit", "prun", "capture"}  # Their argument is Python code.
_INERT_MAGICS = {*_PYTHON_MAGICS, "matplotlib", "config", "precision", "who", "whos", "pinfo"}
_DYNAMIC_FUNCTIONS = {"exec", "eval", "__import__"}
_DYNAMIC_LOADERS = {"import_module", "run_path", "run_module", "exec_module", "run_cell"}
_SCRIPT_SUFFIXES = (".py", ".ipynb", ".sh")
_SHELL_NAMES = {"system", "getoutput", "popen", "subprocess"}
_INSTALLERS = {"pip", "pip3", "conda", "mamba", "micromamba", "uv"}
_ENVIRONMENT_NAMES = {"environ", "putenv", "load_dotenv", "addsitedir", "sys.path"}
_FILE_WRITERS = {"open", "tofile", "shutil", "sqlite3", "memmap", *_SHELL_NAMES}
_IN_MEMORY_CONVERTERS = {"to_frame", "to_numpy", "to_dict", "to_string"}


class CodeSummary:
    """The names that a notebook uses, including those in the local functions that it can reach.

    The analysis is conservative: it ignores control flow, and matches definitions by name only.

    Parameters
    ----------
    notebook : NotebookNode
        The notebook. Cells tagged `skip-execution` are ignored.
    directory : Path
        The directory that contains the notebook's local modules.

    Attributes
    ----------
    module_paths : list of Path
        The local modules that the notebook imports directly or indirectly, breadth first.
    is_dynamic : bool
        Whether it runs code that cannot be analyzed, such as with `exec` or `%run`.
    """

    def __init__(self, notebook: Any, directory: Path) -> None:
        self.module_paths: list[Path] = []
        self.is_dynamic = False
        self._names: set[str] = set()
        self._attributes: set[tuple[str, str]] = set()  # the receiver's name or "", and the name
        self._imported_names: set[str] = set()
        self._module_aliases: dict[str, str] = {}
        self._string_tokens: set[str] = set()
        self._unused_values: set[ast.AST] = set()
        self._magics: set[str] = set()
        trees = [
            tree
            for cell in notebook.cells
            if cell.cell_type == "code" and "skip-execution" not in cell.metadata.get("tags", ())
            for tree in self._parse_source(cell.source)
        ]
        self._record_reachable_code([trees, *self._load_modules(trees, directory)])
        self._names |= {
            f"{self._module_aliases.get(receiver)}.{name}" for receiver, name in self._attributes
        }
        has_script = any(token.endswith(_SCRIPT_SUFFIXES) for token in self._string_tokens)
        runs_script = has_script and bool(
            self._magics - _INERT_MAGICS or self._names & _SHELL_NAMES
        )
        if runs_script or "run" in self._magics or self._names & _DYNAMIC_LOADERS:
            self.is_dynamic = True

    @property
    def methods(self) -> set[str]:
        """The attributes used on objects other than `self` and modules, such as `comp.tune`."""
        excluded = {"self", *self._module_aliases}
        return {name for receiver, name in self._attributes if receiver not in excluded}

    @property
    def may_install_packages(self) -> bool:
        """Whether the code may replace an installed library."""
        tokens = {token.rpartition("/")[2] for token in self._string_tokens}
        return self.is_dynamic or bool(_INSTALLERS & (tokens | self._names))

    @property
    def may_configure_imports(self) -> bool:
        """Whether the code may change the environment or `sys.path` before importing a library."""
        return bool(self._magics - _INERT_MAGICS or self._names & _ENVIRONMENT_NAMES)

    @property
    def may_write_files(self) -> bool:
        """Whether the code may write a file, judging by the names of the functions that it uses."""
        names = self._names - _IN_MEMORY_CONVERTERS
        has_writer = any(
            name in _FILE_WRITERS
            or name.startswith("to_")
            or any(verb in name.lower() for verb in ("save", "dump", "write"))
            for name in names
        )
        return has_writer or self.is_dynamic or bool(self._magics - _INERT_MAGICS)

    def _parse_source(self, source: str) -> list[Any]:
        """Return the source's syntax tree, and those of the code inside magics such as `%time`."""
        try:
            return [ast.parse(source)]
        except (SyntaxError, ValueError):
            from IPython.core.inputtransformer2 import TransformerManager

        try:
            trees = [ast.parse(TransformerManager().transform_cell(source))]
        except (SyntaxError, ValueError):
            self.is_dynamic = True
            return []
        for node in ast.walk(trees[0]):
            match node:
                case ast.Call(
                    ast.Attribute(attr="run_line_magic" | "run_cell_magic"),
                    [ast.Constant(str(magic)), *_, ast.Constant(str(body))],
                ) if magic in _PYTHON_MAGICS:
                    trees += self._parse_source(body)
        return trees

    def _load_modules(self, trees: list[Any], directory: Path) -> list[list[Any]]:
        """Fill `module_paths`, and return the syntax trees of each module."""
        modules, visited = [trees], set[str]()
        for module in modules:  # The list grows during the loop.
            for name in sorted(_find_imported_names(module) - visited):
                visited.add(name)
                paths = [*directory.glob(f"{name}.py"), *directory.glob(f"{name}/**/*.py")]
                for path in sorted(paths):
                    self.module_paths.append(path)
                    modules.append(self._parse_source(path.read_text("utf-8-sig", "replace")))
        return modules[1:]

    def _record_reachable_code(self, modules: list[list[Any]]) -> None:
        """Record all of `modules[0]`, and the others except for definitions that nothing uses."""
        pending = [
            (index, statement)
            for index, trees in enumerate(modules)
            for tree in trees
            for statement in tree.body
        ]
        variables: set[tuple[int, str]] = set()  # the module's index, and the name

        def is_reachable(index: int, statement: Any) -> bool:
            if index == 0 or not isinstance(statement, ast.FunctionDef | ast.ClassDef):
                return True
            return (
                bool(statement.decorator_list)  # A decorator may register it with a caller.
                or (index, statement.name) in variables
                or not self._imported_names.isdisjoint({statement.name, "*"})
                or any(name == statement.name for _, name in self._attributes)
            )

        while reachable := [item for item in pending if is_reachable(*item)]:
            pending = [item for item in pending if item not in reachable]
            for index, statement in reachable:
                for node in ast.walk(statement):
                    self._record_node(node)
                    if isinstance(node, ast.Name):
                        variables.add((index, node.id))

    def _record_node(self, node: ast.AST) -> None:
        match node:
            case ast.Name(name):
                self._names.add(name)
                self.is_dynamic |= name in _DYNAMIC_FUNCTIONS
            case ast.Attribute(receiver, name) | ast.Call(
                ast.Name("getattr"), [receiver, ast.Constant(str(name)), *_]
            ):
                self._names.add(name)
                self._attributes.add((getattr(receiver, "id", ""), name))
            case ast.Call(
                ast.Attribute(attr="run_line_magic" | "run_cell_magic"),
                [ast.Constant(str(magic)), *_],
            ):
                self._magics.add(magic)
            case ast.Import(aliases):
                for alias in aliases:
                    package = alias.name.partition(".")[0]
                    self._module_aliases[alias.asname or package] = package
                    self._names.add(package)
            case ast.ImportFrom(module, aliases):
                self._names.add((module or "").partition(".")[0])
                for alias in aliases:
                    self._imported_names.add(alias.name)
                    self._names |= {alias.name, f"{module}.{alias.name}"}
            case ast.Expr(value):  # such as a docstring; `ast.walk` yields it before its value
                self._unused_values.add(value)
            case ast.Constant(str(text)) if node not in self._unused_values:
                self._string_tokens.update(text.split())


def _find_imported_names(trees: list[Any]) -> set[str]:
    """Return every component of the dotted names in the trees' import statements."""
    names = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            dotted_names = [getattr(node, "module", None), *(alias.name for alias in node.names)]
            names.update(".".join(filter(None, dotted_names)).split("."))
    return names - {"*"}
