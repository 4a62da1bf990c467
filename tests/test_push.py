"""`kit push`, `kit status` and `kit pull`, against the fake Kaggle server."""

import base64
import io
import json
import re
import shutil
import tarfile
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from fake_kaggle import KEY, create_zip, list_files, write_directory
from helpers import get_numeric_features, make_competition, make_table, write_notebook
from sklearn.linear_model import LogisticRegression

import kit

pytestmark = pytest.mark.kaggle

LOAD = "import kit\ncomp = kit.Competition.load()\n"
FEATURES = LOAD + "comp.save_features('base', *comp.encode(kit.features.FrequencyEncoder(['c'])))"
MODELS = (
    LOAD
    + """X, X_test = comp.features('base')
comp.cross_validate('linear', kit.models.Linear(), X, X_test)
comp.cross_validate('boost', kit.models.LightGBM(num_leaves=4), X, X_test, refit=True)"""
)
BLEND = (
    LOAD
    + """blend = comp.blend(method='stack')
comp.compare(blend, blend.details['best'])
comp.write_submission(blend)"""
)
SUBMISSION = Path("submissions/toy/submission.csv")


def make_toy_competition(training=(), **kaggle):
    comp = make_competition(kaggle={"competition": "toy", **kaggle}, training=dict(training))
    write_notebook("01_eda.ipynb", "seen = 1")
    write_notebook("02_features.ipynb", "assert 'seen' not in dir()", FEATURES)
    write_notebook("03_models.ipynb", MODELS)
    write_notebook("04_blend.ipynb", BLEND)
    return comp


def extract_bundle(text):
    payload = re.search('payload = "(.*)"', nbformat.reads(text, 4).cells[1].source)[1]
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(payload))) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def assert_submissions_close(actual, expected):
    actual, expected = pd.read_csv(actual), pd.read_csv(expected)
    assert actual["id"].equals(expected["id"])
    np.testing.assert_allclose(actual["y"], expected["y"], atol=2e-3)


def create_hidden_test_set(kaggle):
    """Create the files of the scoring rerun: 100 times the rows, new ids, unseen categories."""
    kaggle.hidden_directory = shutil.copytree("files", Path("hidden").resolve())
    test = make_table(n=10_000, seed=5).drop(columns="y")
    test["id"] += 70_000
    test.loc[::3, "c"] = "unseen"
    test.to_csv("hidden/test.csv", index=False)
    Path("hidden/sample_submission.csv").write_text("id,y\n200,0.5\n")  # a visible row's id


def test_a_dry_run_bundles_only_the_sources_and_the_included_files(cli):
    make_toy_competition(
        include=["lists/*.txt"], accelerator="NvidiaTeslaT4", models=["a/b/keras/c/1"]
    )
    for name in ("helper.py", "lists/a.txt", "lists/b.csv", ".env", "kaggle.json", "notes.md"):
        Path("notebooks/toy", name).parent.mkdir(exist_ok=True)
        Path("notebooks/toy", name).write_text("x = 1")
    write_notebook("scratch.ipynb", "'private notes'")
    assert cli("push", "toy", "--dry-run", "-o", "out")[0] == 0
    metadata = json.loads(Path("out/kernel-metadata.json").read_text())
    assert metadata["is_private"] is True and metadata["enable_internet"] is False
    assert metadata["competition_sources"] == ["toy"] and metadata["model_sources"]
    assert metadata["machine_shape"] == "NvidiaTeslaT4"
    text = Path("out", metadata["code_file"]).read_text()
    assert "private notes" not in text and len(list_files("out")) == 2
    assert {name for name in extract_bundle(text) if not name.startswith("kit/")} == {
        "plan.json",
        *(f"competition/{name}" for name in ("competition.toml", "helper.py", "lists/a.txt")),
    }


def test_credentials_and_oversized_sources_are_rejected_before_sending(kaggle):
    make_toy_competition()
    helper = Path("notebooks/toy/helper.py")
    helper.write_text(f"secret = '{KEY}'")
    assert "helper.py contains credentials" in kaggle.expect_failure("push", "toy")
    helper.write_text(f"x = '{np.random.default_rng(0).bytes(700_000).hex()}'")
    output = kaggle.expect_failure("push", "toy")
    assert "size limit" in output and "helper.py" in output and kaggle.calls == []


def test_a_modified_copy_of_kit_is_bundled(kaggle):
    make_toy_competition()
    shutil.copytree(Path(kit.__file__).parent, "kit")  # `python -c` imports this copy
    Path("kit/custom.py").write_text("VALUE = 42")
    write_notebook(
        "01_eda.ipynb", "from kit.custom import VALUE", "open('../../a', 'w').write(f'{VALUE}')"
    )
    kaggle.expect_success("push", "toy", "--only", 1, "--wait")
    assert (kaggle.kernels["tester/kit-toy-01"][0]["output"] / "a").read_text() == "42"
    assert "nothing to pull" in kaggle.expect_failure("pull", "toy")


def test_dropped_sources_rejections_and_a_lost_response(kaggle):
    make_toy_competition(datasets=["no/such"])
    assert "invalid sources no/such" in kaggle.expect_failure("push", "toy")
    assert "invalid sources" in kaggle.expect_failure("status", "toy")
    make_toy_competition()
    kaggle.executes_notebooks = False
    kaggle.faults["SaveKernel"] = [
        {"error": "Maximum batch CPU session count"},
        "drop_request",
        "drop_response",
    ]
    assert "session count" in kaggle.expect_failure("push", "toy")
    assert "connection" in kaggle.expect_failure("push", "toy")
    assert "version 2" in kaggle.expect_success("push", "toy")
    assert len(kaggle.kernels["tester/kit-toy"]) == 2
    kaggle.kernels["tester/kit-toy"].append({"status": "COMPLETE"})  # saved in Kaggle's editor
    assert "version 2: queued" in kaggle.expect_success("status", "toy")
    assert "is queued" in kaggle.expect_failure("pull", "toy")
    kaggle.kernels["tester/kit-toy"][1]["status"] = "CANCEL_ACKNOWLEDGED"
    assert "time limit" in kaggle.expect_failure("status", "toy")


def test_a_failed_kernel_shows_the_end_of_its_log(kaggle):
    make_toy_competition()
    write_notebook("01_eda.ipynb", "{}['no such key']")
    assert "KeyError: 'no such key'" in kaggle.expect_failure("push", "toy", "--wait")
    assert "failed" in kaggle.expect_failure("pull", "toy") and not SUBMISSION.exists()


def test_single_notebooks_read_upstream_outputs_and_pulled_runs_blend_with_local_ones(kaggle):
    comp = make_toy_competition(accelerator="NvidiaTeslaT4", accelerated=[3])
    kaggle.has_nested_mounts = False
    assert "--only 2" in kaggle.expect_failure("push", "toy", "--only", 3)
    for number in (2, 3, 4):
        kaggle.expect_success("push", "toy", "--only", number, "--wait")
    pushes = [kaggle.kernels[f"tester/kit-toy-0{number}"][0] for number in (2, 3, 4)]
    assert [bool(push.get("machineShape")) for push in pushes] == [False, True, False]
    assert not any("features" in name for name in list_files(pushes[1]["output"] / "data"))

    for name in ("linear", "local"):
        comp.cross_validate(name, LogisticRegression(), *get_numeric_features(comp))
    for _ in range(2):
        kaggle.expect_success("pull", "toy")
    assert comp.run("ensemble").sources.keys() == {"boost@1", "linear@2"}
    assert comp.log.read_entries()[-1]["runs"] == ["ensemble@1", "boost@1", "linear@2"]
    assert comp.blend(name="all").details["runs"] == ["boost", "linear", "local"]
    assert SUBMISSION.read_bytes() == (pushes[2]["output"] / "submission.csv").read_bytes()

    kaggle.metadata = {"isKernelsSubmissionsOnly": True}
    assert "features from an upstream output" in kaggle.expect_failure("submit", "toy")
    assert "--inference" not in kaggle.expect_failure("submit", "toy", SUBMISSION)
    make_competition(kaggle={"competition": "toy"}, folds={"seed": 1})
    assert "folds differ" in kaggle.expect_failure("pull", "toy")
    assert not kaggle.submissions and comp.run("linear").version == 2


def test_inference_on_a_hidden_test_set_trains_nothing_and_matches_a_local_run(kaggle):
    make_toy_competition()
    assert "keep_models" in kaggle.expect_failure("push", "toy", "--inference")
    make_toy_competition({"keep_models": True})
    assert "kit push toy first" in kaggle.expect_failure("push", "toy", "--inference")
    kaggle.expect_success("push", "toy", "--wait")
    disable_fit = "import kit.models.base\nkit.models.base.Model.fit = None"
    write_notebook("03_models.ipynb", disable_fit, MODELS)
    kaggle.expect_success("push", "toy", "--inference", "--wait")
    create_hidden_test_set(kaggle)
    kaggle.metadata = {"isKernelsSubmissionsOnly": True}
    assert "Public score" in kaggle.expect_success("submit", "toy", timeout=300)
    assert "already submitted" in kaggle.expect_failure("submit", "toy")
    write_notebook("03_models.ipynb", MODELS)
    Path("hidden/sample_submission.csv").unlink()
    kaggle.expect_success("run", "toy", "--data", "hidden")
    assert_submissions_close(io.BytesIO(kaggle.submitted_content), SUBMISSION)


def test_inference_rejects_changed_features_or_parameters(monkeypatch):
    comp = make_competition(training={"keep_models": True})
    X, X_test = get_numeric_features(comp)
    run = comp.cross_validate("m", LogisticRegression(), X, X_test, seeds=2)
    expected = comp.cross_validate("negated", LogisticRegression(), X, -X_test, seeds=2).test
    monkeypatch.setenv("KIT_MODE", "inference")
    monkeypatch.setenv("KIT_TRAINED", str(shutil.copytree("data/toy", "trained")))
    comp = kit.Competition.load("toy")
    actual = comp.cross_validate("m", LogisticRegression(), X, -X_test)
    np.testing.assert_allclose(actual.test, expected)
    assert not np.allclose(actual.test, run.test)
    actual = comp.cross_validate("m", LogisticRegression(), X, X_test[::-1].reset_index(drop=True))
    np.testing.assert_allclose(actual.test, run.test[::-1])
    with pytest.raises(ValueError, match="depend on the test rows"):
        comp.cross_validate("m", LogisticRegression(), X - X_test.mean(), X_test)
    with pytest.raises(ValueError, match="other parameters"):
        comp.cross_validate("m", LogisticRegression(C=9), X, X_test)
    with pytest.raises(ValueError, match="was not trained"):
        comp.blend()


def test_wheels_and_local_models_are_uploaded_as_private_datasets(kaggle):
    wheel = "tool-1.0-py3-none-any.whl"
    make_toy_competition({"keep_models": True}, wheels=[wheel])
    assert "not a wheel" in kaggle.expect_failure("push", "toy")
    dist_info = {
        "METADATA": "Metadata-Version: 2.1\nName: tool\nVersion: 1.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    files = {f"tool-1.0.dist-info/{name}": text for name, text in dist_info.items()}
    Path("notebooks/toy", wheel).write_bytes(create_zip(files | {"tool.py": "WORKS = True"}))
    kaggle.expect_success("run", "toy")
    write_notebook("02_features.ipynb", "from tool import WORKS", FEATURES)
    kaggle.expect_success("push", "toy", "--inference", "--upload-models", "--wait")
    assert {ref: list(list_files(directory)) for ref, directory in kaggle.datasets.items()} == {
        "tester/kit-toy-wheels": [wheel],
        "tester/kit-toy-models": ["trained.kit"],
    }
    output = kaggle.kernels["tester/kit-toy-inference"][0]["output"]
    assert_submissions_close(output / "submission.csv", SUBMISSION)
    kaggle.executes_notebooks = False
    kaggle.expect_success("push", "toy")
    assert kaggle.calls.count("PUT") == 2  # The wheel had not changed.


def test_zipped_outputs_are_mounted_pulled_and_submitted(kaggle):
    make_competition(kaggle={"competition": "toy"}, submission={"file": "predictions.csv"})
    write_notebook("02_features.ipynb", FEATURES)
    write_notebook("03_models.ipynb", MODELS, BLEND)
    kaggle.zip_threshold, kaggle.submission_name = 1, "predictions.csv"
    for number in (2, 3):
        kaggle.expect_success("push", "toy", "--only", number, "--wait")
    assert list(list_files(kaggle.kernels["tester/kit-toy-03"][0]["output"])) == ["_output_.zip"]
    kaggle.expect_success("submit", "toy")
    comp = kit.Competition.load("toy")
    assert comp.store.list_names() == ["boost", "ensemble", "linear"]
    assert kaggle.submitted_content == Path("submissions/toy/predictions.csv").read_bytes()


@pytest.mark.parametrize(
    ("archive", "message"),
    [(create_zip({"../evil": "a"}), "outside its directory"), (b"PK\x03\x04", "corrupt")],
    ids=["traversal", "corrupt"],
)
def test_an_invalid_output_archive_is_not_pulled(kaggle, archive, message):
    make_toy_competition()
    kaggle.expect_success("push", "toy")
    output = write_directory(kaggle.directory / "output", {"_output_.zip": archive})
    kaggle.kernels["tester/kit-toy"][0].update(status="COMPLETE", output=output)
    assert message in kaggle.expect_failure("pull", "toy")
    assert not list(Path("..").rglob("evil")) and not SUBMISSION.exists()


def test_many_models_become_one_file_that_inference_reads_from_a_zipped_dataset(kaggle):
    make_toy_competition({"keep_models": True})
    write_notebook(
        "03_models.ipynb",
        LOAD + "from sklearn.linear_model import SGDClassifier",
        "X, X_test = comp.train[['a', 'b']], comp.test[['a', 'b']]",
        "comp.cross_validate('m', SGDClassifier('log_loss', alpha=0.1), X, X_test, seeds=100)",
    )
    write_notebook("04_blend.ipynb", LOAD + "comp.write_submission('m')")
    kaggle.expect_success("push", "toy", "--wait")
    output = list_files(kaggle.kernels["tester/kit-toy"][0]["output"])
    assert len(output) < 30 and "submission.csv" in output
    archive = create_zip({name: path.read_bytes() for name, path in output.items()})
    kaggle.datasets["tester/models"] = write_directory(
        kaggle.directory / "models", {"_output_.zip": archive}
    )
    make_competition(
        kaggle={"competition": "toy", "trained": "tester/models"}, training={"keep_models": True}
    )
    kaggle.zip_threshold = 1
    kaggle.expect_success("push", "toy", "--inference", "--wait")
    kaggle.metadata, kaggle.hidden_directory = (
        {"isKernelsSubmissionsOnly": True},
        Path("files").resolve(),
    )
    kaggle.expect_success("submit", "toy", timeout=300)
    assert_submissions_close(io.BytesIO(kaggle.submitted_content), output["submission.csv"])


def test_a_mounted_output_may_have_an_empty_store_but_not_a_missing_one(kaggle):
    make_toy_competition()
    write_notebook("02_features.ipynb", "if False: comp.tune()")
    write_notebook("03_models.ipynb", "1")
    for number in (2, 3):
        kaggle.expect_success("push", "toy", "--only", number, "--wait")
    shutil.rmtree(kaggle.kernels["tester/kit-toy-02"][0]["output"] / "data")
    output = kaggle.expect_failure("push", "toy", "--only", 3, "--wait")
    assert "tester/kit-toy-02 has no data/toy/ directory" in output


def test_a_single_notebook_does_not_read_the_output_of_edited_code(kaggle):
    make_toy_competition()
    modules = {"recipes.py": b"from constants import SCALE", "constants.py": b"SCALE = 1"}
    write_directory(Path("notebooks/toy"), modules)
    write_notebook("02_features.ipynb", "import recipes", FEATURES)
    kaggle.expect_success("push", "toy")
    kaggle.kernels["tester/kit-toy"][0].update(status="COMPLETE", output=Path("files"))
    Path("notebooks/toy/unrelated.py").write_text("VALUE = 1")
    write_notebook("03_models.ipynb", MODELS, "edited = True")
    assert "kit push toy --only 3" in kaggle.expect_failure("push", "toy", "--only", 4)
    kaggle.expect_success("push", "toy", "--only", 3)
    Path("notebooks/toy/constants.py").write_text("SCALE = 2")
    assert "kit push toy --only 2" in kaggle.expect_failure("push", "toy", "--only", 3)


def test_submit_sends_a_pushed_submission_that_is_newer_than_the_local_one(kaggle):
    comp = make_toy_competition()
    comp.write_submission(
        comp.cross_validate("local", LogisticRegression(), *get_numeric_features(comp))
    )
    kaggle.executes_notebooks = False
    kaggle.expect_success("push", "toy", "--only", 1)  # writes no submission, so it is irrelevant
    kaggle.expect_success("submit", "toy")
    comp.write_submission(
        comp.cross_validate("local", LogisticRegression(C=9), *get_numeric_features(comp))
    )
    kaggle.expect_success("push", "toy")
    output = kaggle.expect_failure("submit", "toy")
    assert "is queued" in output and "older than that push" in output
    kaggle.executes_notebooks = True
    kaggle.expect_success("status", "toy", "--wait")
    kaggle.expect_success("submit", "toy")
    output = kaggle.kernels["tester/kit-toy"][0]["output"]
    assert kaggle.submitted_content == (output / "submission.csv").read_bytes()
    assert len(kaggle.submissions) == 2


def test_a_competition_with_an_evaluation_api_gets_no_submission(kaggle):
    make_toy_competition()
    Path("files/kaggle_evaluation").mkdir()
    kaggle.metadata = {"isKernelsSubmissionsOnly": True}
    kaggle.expect_success("push", "toy")
    assert "inference_server.serve()" in kaggle.expect_failure("submit", "toy")
    assert "CreateCodeSubmission" not in kaggle.calls


def test_inference_accepts_a_hidden_test_set_that_changes_the_folds(monkeypatch):
    hidden = make_table(n=60).sample(300, replace=True, random_state=0).assign(id=range(300))
    visible = pd.concat([hidden[:200], make_table(seed=1)[200:]])
    comp = make_competition(frame=visible, training={"keep_models": True})
    run = comp.cross_validate("m", LogisticRegression(), *get_numeric_features(comp))
    expected = np.mean([m.predict_proba(hidden[["a", "b"]][200:]) for m in comp.models(run)], 0)
    monkeypatch.setenv("KIT_MODE", "inference")
    monkeypatch.setenv("KIT_TRAINED", str(shutil.copytree("data/toy", "trained")))
    comp = make_competition(frame=hidden, training={"keep_models": True})
    assert comp.problem.basis["folds"] != run.basis["folds"]
    actual = comp.cross_validate("m", LogisticRegression(), *get_numeric_features(comp)).test
    np.testing.assert_allclose(actual, expected[:, 1])
