import gzip
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_competition, make_table, write_notebook

import kit
from kit.audit.data_checks import iter_data_warnings
from kit.audit.permutation import run_permutation_test
from kit.audit.shuffled_workspace import create_shuffled_workspace

SETUP_CELL = """import numpy as np, pandas as pd, kit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
comp = kit.Competition.load()
X = comp.inputs()[0].select_dtypes("number")"""
LEAKING_CELLS = {
    "encoded": """train = pd.read_csv(comp.data_dir / "train.csv")
comp.save_features("means", train.groupby("shop")["y"].transform("mean").to_frame("shop_mean"))
comp.cross_validate("encoded", LogisticRegression(), comp.features("means")[0])""",
    "selected": """from sklearn.feature_selection import SelectKBest
best = SelectKBest(k=40).fit_transform(X, comp.y)
comp.cross_validate("selected", LogisticRegression(), best)""",
    "pls": """from sklearn.cross_decomposition import PLSRegression
scores = PLSRegression(5).fit(X, comp.train["y"]).transform(X)
comp.cross_validate("pls", LogisticRegression(), scores)""",
    "oversampled": """rare = X[comp.y == 1]
neighbors = rare.sample(frac=1, random_state=0).to_numpy()
synthetic = kit.Extra(rare + (neighbors - rare) * 0.3, np.ones(len(rare), int))
comp.cross_validate("oversampled", LogisticRegression(), X, extra=synthetic)""",
}
LEAK_FREE_CELL = """from sklearn.feature_selection import SelectKBest
run = comp.cross_validate("leak_free", make_pipeline(SelectKBest(k=40), LogisticRegression()), X)"""


def make_wide_table(seed=0):
    frame, rng = make_table(n=600, seed=seed), np.random.default_rng(seed)
    noise = pd.DataFrame(rng.normal(size=(600, 800)).round(3)).add_prefix("n")
    shops = [f"s{i}" for i in rng.integers(150, size=600)]
    return pd.concat([frame.assign(shop=shops, y=(frame["a"] > 0.6).astype(int)), noise], axis=1)


def create_permuter(comp, seed=0):
    return comp.task.create_permuter(
        comp.problem.y, comp.problem.groups, np.random.default_rng(seed)
    )


def read_files(*directories):
    paths = (
        path for directory in directories for path in Path(directory).rglob("*") if path.is_file()
    )
    return {path: path.read_bytes() for path in paths}


@pytest.mark.notebooks
def test_four_injected_leaks_are_reported_and_the_workspace_is_unchanged(cli):
    comp = make_competition(frame=make_wide_table())
    comp.write_submission(comp.cross_validate("real", kit.models.Linear(), *comp.inputs()))
    submit = 'comp.write_submission("leak_free")'
    write_notebook(
        "02_models.ipynb",
        SETUP_CELL,
        LEAK_FREE_CELL,
        *LEAKING_CELLS.values(),
        'open("output.txt", "w").close()',
        submit,
    )
    directories = "files", "submissions", "notebooks", "data/toy/runs"
    before = read_files(*directories)
    exit_code, output = cli("audit", "toy")
    verdicts = {
        line.split()[0]: line.split(": ")[-1] for line in output.splitlines() if ", z " in line
    }
    assert verdicts == {"leak_free": "at chance"} | dict.fromkeys(LEAKING_CELLS, "LEAKS")
    assert exit_code == 1 and "the features means with the columns shop_mean" in output
    assert read_files(*directories) == before and "Not audited" not in output
    assert not list(Path("data/toy/audit").glob("submissions/*/*"))


@pytest.mark.notebooks
@pytest.mark.parametrize(
    "read_statement",
    [
        'pd.read_csv("../../files/train.csv")',
        pytest.param(
            "import pyarrow.csv; pyarrow.csv.read_csv({real!r})",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs inotify"),
        ),
    ],
)
def test_runs_after_the_real_labels_are_opened_are_not_audited(cli, read_statement):
    make_competition()
    fit = 'comp.cross_validate("{}", LogisticRegression(), X)'.format
    write_notebook("1_a.ipynb", SETUP_CELL, fit("before"))
    write_notebook(
        "2_b.ipynb",
        SETUP_CELL,
        read_statement.format(real=str(Path("files/train.csv").resolve())),
        fit("after"),
    )
    exit_code, output = cli("audit", "toy")
    lines = {line.split()[0]: line for line in output.splitlines()}
    assert lines["before"].endswith("at chance") and lines["after"].endswith("not audited")
    assert exit_code == 0 and "2_b.ipynb opens the real labels" in output
    assert "No run beats" not in output


@pytest.mark.notebooks
def test_few_groups_are_inconclusive_and_a_notebook_cannot_overwrite_real_files(cli):
    make_competition(
        frame=make_table().assign(g=lambda t: t["id"] // 25, y=lambda t: t["g"] % 2),
        folds={"group": "g"},
    )
    Path("protected.txt").write_text("real")
    fit = 'comp.cross_validate("m", LogisticRegression(), X)'
    write_notebook("1_a.ipynb", SETUP_CELL, fit, 'open("../../protected.txt", "w")')
    exit_code, output = cli("audit", "toy")
    assert exit_code == 0 and "by group" in output and "Inconclusive: 8 labels" in output
    assert (
        "Not audited: 1_a.ipynb, cell 3" in output and Path("protected.txt").read_text() == "real"
    )


@pytest.mark.notebooks
def test_groups_split_by_a_fold_column_fail_the_audit(cli):
    frame = make_table().assign(g=lambda t: t["id"] // 4, fold=lambda t: t["id"] // 50)
    make_competition(frame=frame, folds={"group": "g", "column": "fold"})
    write_notebook("01_eda.ipynb", "1")
    exit_code, output = cli("audit", "toy")
    assert exit_code == 1 and "2 groups are split across folds" in output


@pytest.mark.parametrize("seed", range(3))
def test_permutations_preserve_the_group_structure(seed):
    frame = make_table(seed=seed).assign(g=lambda t: t["id"] % 20)
    comp = make_competition("ranking", frame, metric="apr", folds={"group": "g"})
    y = pd.Series(create_permuter(comp, seed).sample_target())
    assert y.groupby(comp.groups).sum().equals(comp.y.groupby(comp.groups).sum())
    assert 0.3 < np.mean(y == comp.y) < 0.7
    frame = frame.assign(g=frame["g"] % 4, y=frame["g"] % 2)
    comp = make_competition(frame=frame, folds={"group": "g"})
    y = create_permuter(comp, seed).shuffle_table(comp.train, ["y"])[1]["y"]
    assert (y.groupby(comp.groups).nunique() == 1).all()
    assert np.mean(y == comp.y) == 0.5  # neither the real labels nor their complement


@pytest.mark.parametrize("folds", [{"group": "g"}, {"repeats": 2}, {"time": "id"}, {"count": 2}])
def test_merged_folds_score_the_same_rows_and_train_on_no_new_ones(folds):
    problem = make_competition(
        frame=make_table().assign(g=lambda t: t["id"] % 20), folds=folds
    ).problem
    merged = problem.merge_folds(3)
    assert len(merged.splits) <= 3 and np.array_equal(merged.scored, problem.scored)
    for train_indices, validation_indices in merged.splits:
        for fold in np.unique(problem.fold_ids[validation_indices]):
            assert set(train_indices) <= set(problem.splits[fold][0])


def test_runs_on_noise_are_never_flagged_and_a_moderate_leak_is():
    comp = make_competition("regression", make_table("regression", 450))
    rng, problem = np.random.default_rng(99), comp.problem
    for seed in range(40):
        X, oof = rng.normal(size=(300, 1 + seed % 5)), np.zeros(300)
        for train, validation in problem.splits:
            weights = np.linalg.lstsq(X[train], problem.y[train] - problem.y[train].mean())[0]
            oof[validation] = X[validation] @ weights + problem.y[train].mean()
        assert not run_permutation_test(problem, create_permuter(comp, seed), oof, 1).leaks
    leaking_oof = 0.3 * problem.y + 14 + rng.normal(size=300)
    assert run_permutation_test(problem, create_permuter(comp), leaking_oof, 100).leaks


@pytest.mark.parametrize(
    "file_format", ["semicolons", "gzip", "zip", "archive", "parquet", "reader"]
)
def test_labels_are_shuffled_in_every_file_format(file_format):
    frame = make_table("regression").assign(id=lambda t: t["id"].map("{:04}".format))
    settings = {"data": {"reader": "custom_reader:read"}} if file_format == "reader" else {}
    make_competition("regression", frame, **settings)
    train_path, rows = Path("files/train.csv"), frame[:200].assign(half=lambda t: t["y"] / 2)
    rows.to_csv(train_path, index=False)
    if file_format == "semicolons":
        rows.to_csv(train_path, sep=";", decimal=",", index=False)
    elif file_format == "gzip":
        Path("files/train.csv.gz").write_bytes(gzip.compress(train_path.read_bytes()))
    elif file_format in ("zip", "archive"):
        with zipfile.ZipFile(
            "files/train.zip" if file_format == "zip" else "files/all.zip", "w"
        ) as file:
            file.write(train_path, "train.csv")
            if file_format == "archive":
                file.write(shutil.move("files/test.csv", "test.csv"))
    elif file_format == "parquet":
        rows.to_parquet("files/train.parquet")
    else:
        rows[["id", "y", "half"]][::-1].to_csv("files/labels.csv", index=False)
        rows.drop(columns=["y", "half"]).to_csv("files/features.csv", index=False)
        Path("notebooks/toy/custom_reader.py").write_text(
            "from kit.io import read_table\n"
            "def read(directory):\n"
            "    names = 'features', 'labels', 'test'\n"
            "    features, labels, test = (read_table(directory / f'{n}.csv') for n in names)\n"
            "    return features.merge(labels), test"
        )
    if file_format != "semicolons":
        train_path.unlink()
    comp = kit.Competition.load("toy")
    shuffled, label_paths = create_shuffled_workspace(comp, create_permuter(comp))
    assert len(label_paths) == 1 and sorted(shuffled.y) == sorted(comp.y)
    assert abs(shuffled.y.corr(comp.y)) < 0.05
    np.testing.assert_allclose(shuffled.train["half"], shuffled.y / 2)
    assert shuffled.tables.fingerprint == comp.tables.fingerprint


@pytest.mark.parametrize(
    "name", ["template", "bacteria", "microbiome", "homology", "protein_function"]
)
def test_each_bundled_competition_can_be_shuffled(name):
    comp = kit.Competition.load(name, demo=True)
    shuffled, _ = create_shuffled_workspace(comp, create_permuter(comp))
    y, original = shuffled.problem.y, comp.problem.y
    assert (y != original).sum() and y.sum() == original.sum()
    assert shuffled.tables.fingerprint == comp.tables.fingerprint


def test_data_warnings_are_reported_and_a_clean_table_has_none():
    assert not list(iter_data_warnings(make_competition(frame=make_table(n=900))))
    frame = make_table(n=900)
    frame[:600] = frame[:600].sort_values("y").assign(id=range(600)).set_axis(range(600))
    frame = frame.assign(
        after=frame["y"] * 5 + frame["a"] / 10, b=frame["b"] + 3 * (frame["id"] >= 600)
    )
    columns = ["a", "b", "c", "after"]
    for row in (1, 2, 3, 4, 700):
        frame.loc[row, columns] = frame.loc[0, columns]
    actual = "\n".join(
        iter_data_warnings(make_competition(frame=frame, folds={"duplicates": False}))
    )
    for expected in [
        "have a duplicate",
        "1 of 300 test rows",
        "'after' alone almost",
        "'id' predicts",
        "mainly in 'b'",
    ]:
        assert expected in actual
