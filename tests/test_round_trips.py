"""Each shipped competition gives the same submission on the fake Kaggle server as locally."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_table, write_files, write_notebook

import kit

pytestmark = [pytest.mark.kaggle, pytest.mark.notebooks]

# The maximum mean absolute difference between library versions, or fraction of different labels.
TOLERANCES = {
    "template": 1e-3,
    "bacteria": 2e-3,
    "microbiome": 0.01,
    "homology": 0.002,
    "protein_function": 0.03,  # Input differences of 1e-7 change the stacker's splits.
}


def read_submission(comp):
    """Read the current submission as a numeric array, with a row for each test id."""
    predictions = comp.submission_format.read(comp.log.current)
    return predictions.toarray() if comp.task.ontology else predictions


@pytest.mark.parametrize("name", TOLERANCES)
def test_a_pushed_competition_gives_the_local_submission(kaggle, name):
    if name != "template" and "KIT_TEST_ALL_PUSHES" not in os.environ:
        pytest.skip("benchmarks/pushes.py runs the worked competitions")
    kaggle.competitions["toy"] = kit.Competition.load(name, demo=True).data_dir
    options = [] if name == "template" else ["--from", name]
    kaggle.expect_success("new", "toy", "--slug", "toy", *options)
    kaggle.expect_success("push", "toy", "--wait")
    comp = kit.Competition.load("toy")
    kaggle.submission_name = comp.settings.submission.file
    kaggle.expect_success("submit", "toy")
    assert kaggle.submitted_content == comp.log.current.read_bytes()
    remote = read_submission(comp)
    shutil.rmtree("data/toy/runs")
    kaggle.expect_success("run", "toy")
    local = read_submission(comp)
    difference = np.mean(abs(remote - local)[(remote != 0) | (local != 0)])
    print(f"{name}: the two submissions differ by {difference:.2g}")
    assert difference <= TOLERANCES[name]


@pytest.mark.skipif("KIT_TEST_ALL_PUSHES" not in os.environ, reason="benchmarks/pushes.py runs it")
def test_the_templates_inference_matches_a_local_run_on_a_hidden_test_set(kaggle):
    def make_rows(n, seed, letters):
        frame, rng = make_table(n=n, seed=seed), np.random.default_rng(seed)
        frame["bay"] = [f"{rng.choice(letters)}/{i % 40}/S" for i in range(n)]
        frame["note"] = [f"saw a {rng.choice(letters)}bird near gate {i}" for i in range(n)]
        return frame.assign(id=frame["id"] + 10**6 * seed)

    write_files(make_rows(450, 0, list("AB")), {"y": 0.5})
    kaggle.hidden_directory = shutil.copytree("files", Path("hidden").resolve())
    hidden = make_rows(15_000, 1, list("ABZ"))
    hidden.drop(columns="y").to_csv("hidden/test.csv", index=False)
    hidden[["id"]].assign(y=0.5).to_csv("hidden/sample_submission.csv", index=False)
    kaggle.metadata = {"isKernelsSubmissionsOnly": True, "evaluationMetric": "LogLoss"}
    kaggle.expect_success("new", "toy", "--slug", "toy")
    kaggle.expect_success("push", "toy", "--wait")
    kaggle.expect_success("push", "toy", "--inference", "--wait")
    kaggle.expect_success("submit", "toy", timeout=600)
    kaggle.expect_success("run", "toy", "--data", "hidden", "--from", 2)
    paths = kaggle.rerun_output / "submission.csv", "submissions/toy/submission.csv"
    remote, local = (pd.read_csv(path, index_col=0)["y"] for path in paths)
    print(f"inference: the two submissions differ by {abs(remote - local).max():.2g}")
    assert remote.index.equals(local.index) and abs(remote - local).max() < 0.01


def test_sparse_runs_are_pulled_intact(kaggle):
    kaggle.competitions["toy"] = kit.Competition.load("protein_function", demo=True).data_dir
    kaggle.expect_success("new", "toy", "--slug", "toy", "--from", "protein_function")
    for path in Path("notebooks/toy").glob("*.ipynb"):
        path.unlink()
    write_notebook(
        "1_frequency.ipynb",
        "import kit, transfer; comp = kit.Competition.load()",
        "model = kit.models.PerAspect(transfer.Frequency(), comp.task.ontology)",
        'comp.cross_validate("frequency", model, *comp.inputs())',
    )
    kaggle.expect_success("push", "toy", "--wait")
    kaggle.expect_success("pull", "toy")
    comp = kit.Competition.load("toy")
    run = comp.run("frequency")
    assert comp.problem.compute_cv_score(run.oof) == pytest.approx(run.cv) and run.test.shape[
        0
    ] == len(comp.test)
