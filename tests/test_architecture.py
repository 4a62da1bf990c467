"""The rules of docs/architecture.md that the import layers do not express."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

from kit.workspace.task_schemas import TASK_SCHEMAS

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "kit"
TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_bytes())
    for path in PACKAGE.rglob("*.py")
}
ARRAY_LAYERS = "models/", "plots/", "features/", "metrics/", "folds.py", "io/"


def find_nodes(predicate, allowed=()):
    """Return the locations of the matching nodes in modules outside the `allowed` paths."""
    return [
        f"{name}:{node.lineno}"
        for name, tree in TREES.items()
        if not name.startswith(allowed)
        for node in ast.walk(tree)
        if predicate(node)
    ]


def list_strings(node):
    constants = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def list_imports(tree):
    """Yield every imported name, also from within functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def find_cycle(trees):
    graph = {name: set(list_imports(tree)) & trees.keys() for name, tree in trees.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_package_has_no_import_cycle():
    modules = {f"kit.{name[:-3].replace('/', '.')}": tree for name, tree in TREES.items()}
    assert find_cycle(modules) is None
    cyclic = {"a": ast.parse("import b"), "b": ast.parse("def f():\n    from a import g")}
    assert set(find_cycle(cyclic)) == {"a", "b"}


@pytest.mark.parametrize("directory", sorted(ROOT.glob("notebooks/*/")), ids=lambda path: path.name)
def test_notebook_modules_have_no_import_cycle(directory):
    assert not find_cycle({p.stem: ast.parse(p.read_bytes()) for p in directory.glob("*.py")})


def test_only_the_context_and_the_cluster_name_environment_variables():
    def is_variable(node):
        return isinstance(node, ast.Constant) and re.fullmatch(r"KIT_[A-Z_]+", str(node.value))

    assert find_nodes(is_variable)
    assert not find_nodes(is_variable, ("workspace/context.py", "cluster/"))


def test_only_the_store_builds_store_paths():
    def is_store_path(node):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            return {"runs", "features", "folds", "studies"} & set(list_strings(node.right))
        pattern = r"(\S*/)?(runs|features|cache/(folds|models|studies))/\S*"
        return isinstance(node, ast.Constant) and re.fullmatch(pattern, str(node.value))

    assert find_nodes(is_store_path)
    assert not find_nodes(is_store_path, ("store/",))


def test_only_the_problem_package_tests_for_a_task_type():
    def is_task_test(node):
        if isinstance(node, ast.Compare):
            return TASK_SCHEMAS.keys() & set(list_strings(node))
        if isinstance(node, ast.If | ast.IfExp):
            return re.search(r"\.ontology\b|isinstance\(.*Task\b", ast.unparse(node.test))
        return False

    assert find_nodes(is_task_test, ARRAY_LAYERS)
    assert not find_nodes(is_task_test, ("problem/", *ARRAY_LAYERS))


def test_modules_that_the_architecture_page_names_exist():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`(\w+/(?:\w+\.py)?)`", text)
    assert len(paths) > 30
    assert [p for p in paths if not ((PACKAGE / p).exists() or (ROOT / p).exists())] == []
