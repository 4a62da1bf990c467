import functools
import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import get_numeric_features, make_competition, make_table
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import kit
from kit.fingerprint import hashing
from kit.fingerprint.hashing import digest
from kit.io.files import mark_in_use
from kit.io.inputs import join_columns
from kit.sources import table_cache
from kit.training.estimator_adapter import fit_estimator


def test_an_unchanged_run_is_reused_without_training(monkeypatch):
    comp = make_competition()
    first = comp.cross_validate("m", LogisticRegression(), *get_numeric_features(comp))
    monkeypatch.setattr("kit.training.cross_validation.fit_estimator", None)
    comp = kit.Competition.load("toy")
    second = comp.cross_validate("m", LogisticRegression(), *get_numeric_features(comp))
    assert second.reused and second.label == "m@1" and not first.reused
    assert not list(comp.store.cache.glob("folds/*"))


@pytest.mark.parametrize("change", ["feature", "test", "label", "folds", "parameter", "library"])
def test_a_change_recomputes_and_retains_the_previous_version(change, monkeypatch):
    comp = make_competition()
    first = comp.cross_validate("m", LogisticRegression(), *get_numeric_features(comp))
    frame = make_table()
    if change == "feature":
        frame.loc[0, "a"] += 1e-9
    elif change == "test":
        frame.loc[299, "a"] += 1
    elif change == "label":
        frame.loc[0, "y"] ^= 1
    elif change == "library":
        monkeypatch.setattr(hashing, "_get_distribution_version", lambda name: "99")
    comp = make_competition(frame=frame, folds={"seed": int(change == "folds")})
    model = LogisticRegression(C=2.0 if change == "parameter" else 1.0)
    run = comp.cross_validate("m", model, *get_numeric_features(comp))
    assert run.label == "m@2" and not run.reused
    assert comp.run("m@1").cv == first.cv


def test_reverting_a_change_restores_the_previous_result_without_training():
    comp = make_competition()
    runs = [
        comp.cross_validate("m", LogisticRegression(C=c), *get_numeric_features(comp))
        for c in (1, 0.01, 1)
    ]
    assert runs[2].reused and comp.run("m").label == "m@3"
    np.testing.assert_array_equal(comp.run("m").test, runs[0].test)


CELLS = {
    "body": "def f(X): return X * 2",
    "global": "K = 2\ndef f(X): return X * K",
    "default": "def f(X, k=2): return X * k",
    "helper": "def g(X): return X * 2\ndef f(X): return [g(x) for x in X]",
    "recursion": "def g(n): return f(n) if n else 2\ndef f(X): return g(X)",
    "closure": "def make(k): return lambda X: X * k\nf = make(2)",
    "partial": "f = functools.partial(np.multiply, 2)",
    "cached helper": "@functools.cache\ndef g(): return 2\ndef f(X): return g()",
    "array": "W = np.ones(5000); W[2500] = 2\ndef f(X): return X @ W",
    "frame": "T = pd.DataFrame({'k': ['a', 'b2']})\ndef f(X): return X.merge(T)",
    "method": "class A:\n def run(self): return 2\nf = A()",
    "base class": "class A:\n k = 2\nclass B(A): pass\nf = B()",
    "property": "class A:\n @property\n def k(self): return 2\nf = A()",
    "static": "class A:\n @staticmethod\n def k(): return 2\nf = A.k",
    "class method": "class A:\n @classmethod\n def k(cls): return 2\nf = A()",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass A:\n k: int = 2\nf = A()",
    "vectorize": "f = np.vectorize(lambda x: x * 2)",
    "transformer": "from sklearn.base import *\nclass A(TransformerMixin, BaseEstimator):\n"
    " def transform(self, X): return X * 2\nf = A()",
}


def define_object(source):
    namespace = {"__name__": "__main__", "np": np, "pd": pd, "functools": functools}
    exec(source, namespace)
    return namespace["f"]


@pytest.mark.parametrize("source", CELLS.values(), ids=CELLS)
def test_an_edit_in_a_cell_changes_the_hash_and_a_comment_does_not(source):
    assert digest(define_object(source)) == digest(
        define_object(f"# a comment\n\nunused = 1\n{source}")
    )
    assert digest(define_object(source)) != digest(define_object(source.replace("2", "3")))


@pytest.mark.parametrize(
    "cell",
    ["import local_module\ndef f(X): return local_module.g(X)", "def f(X):\n import local_module"],
)
def test_an_edit_in_a_local_module_changes_the_hash(cell, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    hashes = []
    for factor in (2, 2, 3):
        Path("local_module.py").write_text(f"def h(X): return X * {factor}\ndef g(X): return h(X)")
        hashes.append(digest(define_object(cell)))
        del sys.modules["local_module"]
    assert hashes[0] == hashes[1] != hashes[2]


def test_an_unhashable_object_never_has_the_same_digest():
    function = define_object("import threading\nL = threading.Lock()\ndef f(X): return L")
    assert digest(function) != digest(function)


def test_a_file_read_by_user_code_invalidates_the_run_but_its_log_does_not():
    comp = make_competition("regression")
    step = define_object("def f(X):\n open('log', 'a').write('x')\n return X * np.loadtxt('k.txt')")
    reused = []
    for factor in ("1", "1", "0.01"):
        Path("k.txt").write_text(factor)
        model = make_pipeline(FunctionTransformer(step), Ridge())
        reused.append(comp.cross_validate("m", model, *get_numeric_features(comp)).reused)
    assert reused == [False, True, False]


def test_features_round_trip_and_join_by_column():
    comp = make_competition()
    frames = [t[["a", "c"]].astype({"c": "category"}) for t in (comp.train, comp.test)]
    arrays = [t[["b"]].to_numpy() for t in (comp.train, comp.test)]
    comp.save_features("frame", *frames)
    comp.save_features("array", *arrays)
    comp.save_features("sparse", *map(sparse.csr_matrix, arrays))
    comp.save_features("several", *({"z": f, "k": a} for f, a in zip(frames, arrays, strict=True)))
    pd.testing.assert_frame_equal(comp.features("several")[1]["z"], frames[1])
    assert isinstance(comp.features("array")[0], np.memmap)
    assert comp.features("frame", "array")[0].shape == (200, 3)
    np.testing.assert_array_equal(
        comp.features("array", "sparse")[1].toarray(), arrays[1][:, [0, 0]]
    )
    with pytest.raises(ValueError, match="'c' is not numeric"):
        comp.features("frame", "sparse")
    with pytest.raises(ValueError, match="data has changed"):
        make_competition(frame=make_table(seed=1)).features("frame")


def test_a_sparse_block_of_zeros_keeps_its_columns_when_joined():
    assert join_columns([np.ones((3, 1)), sparse.csr_matrix((3, 2))]).shape == (3, 3)


def test_editing_the_tables_in_a_notebook_changes_neither_folds_nor_target():
    comp = make_competition()
    comp.train.loc[:, "a"] = 0.0
    comp.train.pop("y")
    assert comp.problem.basis == kit.Competition.load("toy").problem.basis


def test_table_cache_detects_an_edit_that_preserves_size_and_mtime():
    comp = make_competition(frame=make_table(n=60_000))
    pd.testing.assert_frame_equal(comp.train, kit.Competition.load("toy").train)
    assert list(comp.store.cache.glob("tables/*"))
    pd.testing.assert_frame_equal(comp.train, kit.Competition.load("toy").train)
    path = comp.data_dir / "train.csv"
    before = path.stat()
    path.write_text(path.read_text().replace(",p,", ",z,"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "z" in set(kit.Competition.load("toy").train["c"])


def test_runs_are_arrays_and_versioned_json():
    comp = make_competition()
    run = comp.cross_validate("m", LogisticRegression(), *get_numeric_features(comp))
    assert sorted(path.name for path in run.directory.iterdir()) == [
        "oof.npy",
        "run.json",
        "test.npy",
    ]
    record = json.loads((run.directory / "run.json").read_text())
    (run.directory / "run.json").write_text(json.dumps(record | {"format_version": 2}))
    with pytest.raises(ValueError, match="newer kit"):
        comp.runs()


def test_clean_deletes_only_with_yes_and_only_unused_runs(cli):
    comp = make_competition()
    for strength in (1, 2, 3):
        comp.cross_validate("m", LogisticRegression(C=strength), *get_numeric_features(comp))
        if strength == 1:
            comp.write_submission(comp.blend())
    comp.blend()
    assert "m/2" in cli("clean", "toy")[1] and len(comp.store.list_versions("m")) == 3
    assert cli("clean", "toy", "--yes")[0] == 0
    assert sorted(run.version for run in comp.store.list_versions("m")) == [1, 3]
    assert len(comp.store.list_versions("ensemble")) == 2


@pytest.mark.parametrize("type_codes", ["f" * 9, "iiiifsffffdbiiiii", "fi" * 60, "ffffs" * 30])
def test_a_cached_table_equals_the_original_and_is_isolated_from_edits(type_codes, monkeypatch):
    monkeypatch.setattr(table_cache, "_MIN_CACHED_BYTES", 0)
    values = {
        "f": [0.5, None],
        "i": [1, 2],
        "s": ["a", None],
        "d": ["13/01/2020"] * 2,
        "b": [True, False],
    }
    frame = pd.DataFrame({f"c{index}": values[code] for index, code in enumerate(type_codes)})
    frame.assign(c0=[3, 4]).to_csv("t.csv", index=False)
    expected = table_cache.read_cached_table(Path("t.csv"), Path("cache"))
    monkeypatch.delattr(table_cache, "read_parts")
    for _ in range(2):
        actual = table_cache.read_cached_table(Path("t.csv"), Path("cache"))
        pd.testing.assert_frame_equal(actual, expected)
        assert actual.attrs == expected.attrs
        actual.iloc[0, 2] = 9


def test_clean_retains_a_finished_search(cli):
    comp = make_competition("regression")
    for _ in range(2):
        run = comp.tune(
            "m", Ridge(), *get_numeric_features(comp), space={"alpha": (0.1, 10.0)}, trials=3
        )
        assert cli("clean", "toy", "--yes")[0] == 0
    assert run.reused and run.label == "m@1"


def test_clean_deletes_nothing_while_the_store_is_in_use(cli, monkeypatch):
    comp, outputs = make_competition("regression"), []

    def clean_and_fit(*args):
        outputs.append(cli("clean", "toy", "--yes")[1])
        return fit_estimator(*args)

    monkeypatch.setattr("kit.training.cross_validation.fit_estimator", clean_and_fit)
    assert comp.cross_validate("m", Ridge(), *get_numeric_features(comp)).cv < 1
    with mark_in_use(comp.store.cache / "kmers"):
        (counts := comp.store.cache / "kmers" / "counts").write_text("1")
        outputs.append(cli("clean", "toy", "--yes")[1])
    assert len(outputs) == 6 and all("nothing is cleaned" in output for output in outputs)
    assert counts.exists() and cli("clean", "toy", "--yes")[0] == 0 and not counts.exists()
