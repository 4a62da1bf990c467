"""A missing or stale declaration never hides what a notebook does."""

import json
from pathlib import Path

import nbformat
import pytest
from helpers import make_competition, write_notebook

from kit.execution.code_analysis import CodeSummary
from kit.execution.declarations import read_declaration
from kit.execution.notebook_files import read_notebook
from kit.fingerprint import digest
from kit.kaggle.bundle import compute_code_digest

DIRECTORY = Path("notebooks/toy")
BUNDLED_NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*/[0-9]*.ipynb"))
EMPTY_DECLARATION = {"reads": [], "writes": []}
ALL_RESULTS = {"features", "runs", "submission"}
LOAD = "import kit\ncomp = kit.Competition.load()\n"
HELPER = """
def train(comp):
    return fit(comp)

def fit(comp):
    return comp.cross_validate("m", None, *comp.features("base"))

def unused(comp):
    comp.save_features("base", None)
"""


def create_notebook(*cells, name="01_eda.ipynb", declaration=None):
    DIRECTORY.mkdir(exist_ok=True)
    write_notebook(name, *cells)
    if declaration is not None:
        notebook = nbformat.read(DIRECTORY / name, 4)
        notebook.metadata.kit = declaration
        nbformat.write(notebook, DIRECTORY / name)
    return DIRECTORY / name


def summarize_code(*cells):
    return CodeSummary(read_notebook(create_notebook(*cells)), DIRECTORY)


@pytest.mark.parametrize("declaration", [None, EMPTY_DECLARATION], ids=["missing", "stale"])
@pytest.mark.parametrize(
    ("source", "reads", "writes"),
    [
        ("comp.save_features('a', *comp.features('b'))", {"features"}, {"features"}),
        ("comp.write_submission(comp.blend())", {"runs"}, {"runs", "submission"}),
        ("comp.blend_file('m', 'other.csv')", {"runs"}, {"runs"}),
        ("%time run = comp.tune ('m')", set(), {"runs"}),
        ("%%capture\n!ls\n%time comp.tune('m')", set(), {"runs"}),
        ("fit = comp.cross_validate", set(), {"runs"}),
        ("getattr(comp, 'tune')('m')", set(), {"runs"}),
        ("from helper import train as start\nstart(comp)", {"features"}, {"runs"}),
        ("import helper\ntrain = comp.y", set(), set()),
        ("import kit, subprocess\nkit.features.PCA(); subprocess.run(['ls'])", set(), set()),
        ("# comp.tune()\nprint('comp.blend()')", set(), set()),
        ("%run helper", {"features", "runs"}, ALL_RESULTS),
        ("!python helper.py", {"features", "runs"}, ALL_RESULTS),
        ("exec(source)", {"features", "runs"}, ALL_RESULTS),
        ("invalid syntax (", {"features", "runs"}, ALL_RESULTS),
    ],
)
def test_the_code_completes_the_declaration(declaration, source, reads, writes):
    path = create_notebook(source, declaration=declaration)
    (DIRECTORY / "helper.py").write_text(HELPER)
    actual = read_declaration(path)
    assert (actual.reads, actual.writes) == (reads, writes)


def test_a_declaration_adds_what_the_code_does_not_show():
    actual = read_declaration(create_notebook("comp.tune()", declaration={"writes": ["features"]}))
    assert actual.writes == {"features", "runs"} and not actual.reads


@pytest.mark.parametrize("path", BUNDLED_NOTEBOOKS, ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_bundled_notebooks_declare_all_that_they_write(path):
    assert read_declaration(path).writes == set(read_notebook(path).metadata.kit.writes)


@pytest.mark.parametrize(
    "declaration",
    [["runs"], {"write": ["runs"]}, {"writes": "runs"}, {"writes": ["run"]}, {"reads": [[]]}],
)
def test_a_malformed_declaration_names_its_file(declaration):
    with pytest.raises(ValueError, match=r"01_eda\.ipynb: metadata\.kit must map"):
        read_declaration(create_notebook("1", declaration=declaration))


@pytest.mark.parametrize(
    ("source", "installs", "configures"),
    [
        ("%pip install tool", True, True),
        ("!python -m pip install tool", True, False),
        ("pip install tool", True, False),
        ("import subprocess; subprocess.run(['/usr/bin/uv', 'add', 'tool'])", True, False),
        ("%env THREADS=1", False, True),
        ("%load_ext cudf.pandas", False, True),
        ("from os import environ as variables", False, True),
        ("import sys as s; s.path.append('libraries')", False, True),
        ("from sys import path; path.insert(0, 'libraries')", False, True),
        ("import configure", False, True),
        ("%matplotlib inline\nimport os  # pip install tool\nos.path.exists('a')", False, False),
    ],
)
def test_code_that_must_precede_imports_is_detected(source, installs, configures):
    DIRECTORY.mkdir()
    (DIRECTORY / "configure.py").write_text("import os\nos.environ['THREADS'] = '1'")
    code = summarize_code(source)
    assert (code.may_install_packages, code.may_configure_imports) == (installs, configures)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("y.to_csv('y.csv')", True),
        ("np.savez('y', y)", True),
        ("from joblib import dump as store", True),
        ("%store y", True),
        ("!cp a b", True),
        ("y.to_frame().head()  # write nothing", False),
    ],
)
def test_file_writes_are_detected(source, expected):
    assert summarize_code(source).may_write_files is expected


def test_the_code_digest_covers_indirect_imports_in_its_stored_order():
    source = "%%time\nfrom package import (\n    inner,\n)\nimport first"
    path = create_notebook(source)
    (DIRECTORY / "package").mkdir()
    modules = {"first.py": "import last", "package/inner.py": "A = 1", "last.py": "import first"}
    for name, text in (modules | {"unused.py": ""}).items():
        (DIRECTORY / name).write_text(text)
    assert compute_code_digest(path) == digest([source, *modules.values()])


@pytest.mark.kaggle
def test_push_follows_the_code_of_notebooks_with_stale_declarations(cli):
    make_competition(
        kaggle={"competition": "toy", "trained": "your-username/models"},
        training={"keep_models": True},
    )
    create_notebook("'exploration'")
    create_notebook("comp.save_features('base')", name="02_a.ipynb", declaration=EMPTY_DECLARATION)
    create_notebook("import helper\nhelper.train(comp)", name="03_b.ipynb")
    (DIRECTORY / "helper.py").write_text(HELPER)
    assert "--only 2" in cli("push", "toy", "--only", 3, "--dry-run", "-o", "out")[1]
    assert cli("push", "toy", "--inference", "--dry-run", "-o", "out")[0] == 0
    text = json.dumps(read_notebook(Path("out/kit-toy-inference.ipynb")))
    assert "save_features" in text and "helper.train" in text and "exploration" not in text


@pytest.mark.notebooks
def test_the_audit_runs_an_eda_notebook_whose_declaration_is_stale(cli):
    make_competition()
    leak = "comp.cross_validate('m', kit.models.Linear(), comp.y.to_frame('leak') * 2.0)"
    create_notebook(LOAD, leak, declaration=EMPTY_DECLARATION)
    create_notebook("1 / 0", name="02_eda.ipynb")
    code, output = cli("audit", "toy")
    assert code == 1 and "01_eda.ipynb" in output and "02_eda.ipynb" not in output


@pytest.mark.notebooks
def test_no_library_is_preloaded_after_an_installation(cli):
    make_competition()
    check = "import sys; assert 'numpy' not in sys.modules"
    create_notebook("if False:\n    %pip install tool", check, declaration=EMPTY_DECLARATION)
    create_notebook(check, name="02_a.ipynb")
    code, output = cli("run", "toy")
    assert code == 0, output
