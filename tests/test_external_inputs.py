"""A run is reused only while everything that its code read is unchanged."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from helpers import get_numeric_features, make_competition
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import kit

IMPORTS = """import functools, glob, os, sqlite3, subprocess, sys
from pathlib import Path
import pandas as pd, pyarrow.dataset, pyarrow.parquet as pq
"""
# Each defines get_column(), which returns "a" before `write_inputs("b")` and "b" after it.
READERS = {
    "parquet": "get_column = lambda: pd.read_parquet('column.parquet').columns[0]",
    "computed path": "get_column = lambda s='col': pq.read_table(f'{s}umn.parquet').schema[0].name",
    "parquet directory": "get_column = lambda: pyarrow.dataset.dataset('parts').schema[0].name",
    "sqlite": "get_column = lambda: sqlite3.connect('c.db')"
    ".execute('SELECT c FROM t').fetchone()[0]",
    "command": "get_column = lambda: subprocess.check_output(['cat', 'column.txt'], text=True)",
    "cached": "get_column = functools.cache(lambda: open('column.txt').read())\nget_column()",
    "optional": "get_column = lambda: 'b' if Path('extra/b.txt').exists() else 'a'",
    "failed open": "def get_column():\n try: return Path('extra/b.txt').read_text()\n"
    " except OSError: return 'a'",
    "listing": "get_column = lambda: Path(max(glob.glob('extra/*.txt'))).stem",
    "variable": "get_column = lambda name='COL': os.getenv(name + 'UMN_NAME')",
    "query": "get_column = lambda: pd.DataFrame({'c': ['a', 'b']}).query('c == @column').c.item()",
}


def write_inputs(column, monkeypatch):
    for directory in ("parts", "extra"):
        Path(directory).mkdir(exist_ok=True)
    for path in ("column.parquet", "parts/0.parquet"):
        pd.DataFrame({column: [1]}).to_parquet(path)
    for path in ("column.txt", f"extra/{column}.txt"):
        Path(path).write_text(column)
    with closing(sqlite3.connect("c.db")) as database:
        pd.DataFrame({"c": [column]}).to_sql("t", database, if_exists="replace", index=False)
    monkeypatch.setenv("COLUMN_NAME", column)


def run_model(source, column="a"):
    namespace = {"__name__": "__main__", "column": column}
    exec(f"{IMPORTS}{source}\nselect = lambda X: X[[get_column()]]", namespace)
    comp = kit.Competition.load("toy")
    model = make_pipeline(FunctionTransformer(namespace["select"]), Ridge())
    return comp.cross_validate("m", model, *get_numeric_features(comp))


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("source", READERS.values(), ids=READERS)
def test_a_changed_input_recomputes_and_an_unchanged_one_does_not(source, monkeypatch):
    comp = make_competition("regression")
    expected = comp.cross_validate("b", Ridge(), comp.train[["b"]]).cv
    write_inputs("a", monkeypatch)
    first = run_model(source)
    Path("unrelated.csv").touch()
    monkeypatch.setenv("UNRELATED", "1")
    assert run_model(source).reused
    write_inputs("b", monkeypatch)
    assert run_model(source, "b").cv == expected != first.cv


@pytest.mark.parametrize("expression", ["eval('column')", "globals()['col' + 'umn']"])
def test_code_with_unknown_dependencies_is_recomputed(expression):
    make_competition("regression")
    first, second = (run_model(f"get_column = lambda: {expression}", name) for name in "ab")
    assert not second.reused and first.cv < second.cv


def test_a_copied_workspace_reads_its_own_files(workspace, monkeypatch):
    make_competition("regression")
    write_inputs("a", monkeypatch)
    first = run_model(READERS["cached"])
    monkeypatch.chdir(shutil.copytree(workspace, workspace.with_name("copy")))
    Path("column.txt").write_text("b")
    assert run_model(READERS["cached"]).cv > first.cv


def test_a_metrics_file_counts_for_runs_searches_and_blends():
    Path("notebooks/toy").mkdir()
    Path("notebooks/toy/custom.py").write_text(
        "def score(y, p): return float(open('weight.txt').read()) * abs(y - p).mean()"
    )
    scores = []
    for weight in ("1", "100"):
        Path("weight.txt").write_text(weight)
        comp = make_competition("regression", metric="custom:score")
        run = comp.cross_validate("m", Ridge(), *get_numeric_features(comp))
        tuned = comp.tune(
            "t", Ridge(), *get_numeric_features(comp), space={"alpha": (0.1, 9.0)}, trials=2
        )
        scores.append([run.cv, tuned.details["searches"][0]["best"], comp.blend(["m@1"]).cv])
    assert scores[1] == pytest.approx([100 * score for score in scores[0]])


def test_a_variables_value_is_not_stored(monkeypatch):
    make_competition("regression")
    monkeypatch.setenv("TOKEN", "a-secret-value")
    run = run_model("get_column = lambda: os.environ['TOKEN'][0]")
    assert list(run.files) == ["env:TOKEN"]
    assert os.environ["TOKEN"] not in (run.directory / "run.json").read_text()
