"""A pushed notebook mounts the dataset version that was uploaded with it."""

import json
from pathlib import Path

import pytest
from fake_kaggle import list_files
from helpers import get_numeric_features
from sklearn.linear_model import LogisticRegression
from test_push import make_toy_competition

pytestmark = pytest.mark.kaggle

WHEEL, REF = "tool-1.0-py3-none-any.whl", "tester/kit-toy-wheels"


def push_wheel(kaggle, content):
    """Push with a wheel of this content, and return the exit code and the output."""
    make_toy_competition(wheels=[WHEEL])
    Path("notebooks/toy", WHEEL).write_text(content)
    return kaggle.run_command("push", "toy")


def read_mounted_wheel(kaggle):
    return (kaggle.kernels["tester/kit-toy"][-1]["sources"]["datasets"][REF] / WHEEL).read_text()


def test_each_push_mounts_its_wheel_and_uploads_it_once(kaggle):
    for content in ("first", "second", "second"):
        assert push_wheel(kaggle, content)[0] == 0
        assert read_mounted_wheel(kaggle) == content
    assert kaggle.calls.count("PUT") == 2


@pytest.mark.parametrize("has_versions", [False, True])
@pytest.mark.parametrize(("content", "upload_count"), [("interrupted", 0), ("changed", 1)])
def test_a_push_that_timed_out_is_resumed(kaggle, has_versions, content, upload_count):
    if has_versions:
        push_wheel(kaggle, "first")
    kaggle.processing_polls = 1000
    code, output = push_wheel(kaggle, "interrupted")
    assert code == 1 and "resume waiting" in output
    kaggle.processing_polls, kaggle.pending_versions[REF][0]["polls"] = 5, 0
    kaggle.calls.clear()
    assert push_wheel(kaggle, content)[0] == 0
    assert read_mounted_wheel(kaggle) == content and kaggle.calls.count("PUT") == upload_count


def test_an_upload_that_never_arrived_is_repeated(kaggle):
    push_wheel(kaggle, "first")
    kaggle.faults["CreateDatasetVersion"] = [500]
    assert push_wheel(kaggle, "second")[0] == 1
    assert push_wheel(kaggle, "second")[0] == 0
    assert read_mounted_wheel(kaggle) == "second"


def test_a_failed_version_does_not_fail_the_next_one(kaggle):
    push_wheel(kaggle, "first")
    kaggle.faults["GetDatasetStatus"] = [None, {"status": "FAILED"}]
    assert "'failed'" in push_wheel(kaggle, "second")[1]
    kaggle.pending_versions.clear()
    kaggle.faults["GetDatasetStatus"] = [{"status": "FAILED"}] * 3
    assert push_wheel(kaggle, "second")[0] == 0
    assert read_mounted_wheel(kaggle) == "second"


def test_an_external_version_and_a_manifest_without_versions_cause_an_upload(kaggle):
    push_wheel(kaggle, "first")
    kaggle.dataset_versions[REF] += 1
    assert "Uploading" in push_wheel(kaggle, "first")[1]
    path = Path("data/toy/uploads.json")
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest | {REF: manifest[REF]["content"]}))
    code, output = push_wheel(kaggle, "first")
    assert code == 0 and "Uploading" in output


def test_new_models_are_mounted_and_a_notebook_rejects_previous_ones(kaggle):
    comp, ref = make_toy_competition({"keep_models": True}), "tester/kit-toy-models"
    for C in (1, 9):
        comp.cross_validate("linear", LogisticRegression(C=C), *get_numeric_features(comp))
        kaggle.expect_success("push", "toy", "--inference", "--upload-models")
    first, second = (v["sources"]["datasets"] for v in kaggle.kernels["tester/kit-toy-inference"])
    assert b"runs/linear/2/run.json" in list_files(second[ref])["trained.kit"].read_bytes()
    second[ref] = first[ref]
    assert "another version of its dataset" in kaggle.expect_failure("status", "toy", "--wait")
