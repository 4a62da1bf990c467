"""`kit submit` and `kit submissions`, against the fake Kaggle server."""

import gzip
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from fake_kaggle import ApiError, create_zip
from helpers import get_numeric_features, make_competition
from sklearn.linear_model import LogisticRegression

from kit.submission.log import SubmissionLog

pytestmark = pytest.mark.kaggle


def train_and_write_submission(comp, C=1.0):
    run = comp.cross_validate("linear", LogisticRegression(C=C), *get_numeric_features(comp))
    return run, comp.write_submission(run)


@pytest.fixture
def comp():
    comp = make_competition(kaggle={"competition": "toy"})
    train_and_write_submission(comp)
    return comp


def test_a_file_is_sent_once_and_its_score_recorded(kaggle, comp):
    output = kaggle.expect_success("submit", "toy", "-m", "first; $(try)")
    assert "left before this one: 5" in output and "Public score: 0.75" in output
    assert kaggle.submitted_content == comp.log.current.read_bytes()
    assert kaggle.submissions[0]["description"].endswith("] first; $(try)")
    (sent,) = comp.log.read_sent("toy").values()
    assert (sent["public"], sent["cv"]) == ("0.75", comp.run("linear").cv)
    shutil.copy(comp.log.current, "copy.csv")
    shutil.rmtree("submissions")  # The duplicate is still detected from Kaggle's listing.
    assert "already submitted, as 100: 0.75" in kaggle.expect_failure("submit", "toy", "copy.csv")
    assert len(kaggle.submissions) == 1


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("custom.csv", bytes),
        ("custom.csv.gz", gzip.compress),
        ("custom.zip", lambda content: create_zip({"inner.csv": content})),
    ],
)
def test_any_file_is_uploaded_uncompressed_under_the_configured_name(kaggle, comp, name, compress):
    expected = comp.log.current.read_bytes()
    Path(name).write_bytes(compress(expected))
    kaggle.expect_success("submit", "toy", name)
    assert kaggle.submitted_content == expected
    assert "already submitted" in kaggle.expect_failure("submit", "toy")


def test_parquet_is_not_uploaded_under_the_name_of_a_text_file(kaggle, comp):
    pd.read_csv(comp.log.current).to_parquet("custom.parquet")
    kaggle.submission_name = "submission.parquet"
    kaggle.expect_success("submit", "toy", "custom.parquet")
    assert kaggle.submitted_content == Path("custom.parquet").read_bytes()


def test_a_rejected_file_name_points_to_the_setting(kaggle, comp):
    kaggle.submission_name = "predictions.csv"
    output = kaggle.expect_failure("submit", "toy")
    assert "predictions.csv" in output and "`file` under [submission]" in output
    make_competition(kaggle={"competition": "toy"}, submission={"file": "predictions.csv"})
    assert "Public score" in kaggle.expect_success("submit", "toy", comp.log.current)


def test_invalid_and_demo_files_reach_no_server(kaggle, comp):
    Path("short.csv").write_text("id,y\n200,0.5\n")
    assert "missing 99" in kaggle.expect_failure("submit", "toy", "short.csv")
    Path("tabs.tsv").write_text(comp.log.current.read_text().replace(",", "\t"))
    assert "needs commas" in kaggle.expect_failure("submit", "toy", "tabs.tsv")
    demo = SubmissionLog(Path("submissions/toy/demo"))
    demo.add(lambda path: shutil.copy(comp.log.current, path), "m", {"run": "m@1"})
    shutil.copy(demo.current, "copy.csv")
    assert "demo data" in kaggle.expect_failure("submit", "toy", "copy.csv")
    assert kaggle.calls == []


def test_without_a_kaggle_competition_the_error_names_the_file_to_upload(kaggle):
    train_and_write_submission(make_competition())
    assert "submission.csv manually" in kaggle.expect_failure("submit", "toy")
    assert "no source on Kaggle" in kaggle.expect_failure("push", "toy")


@pytest.mark.parametrize("fault", [500, "drop_request", "hang"])
def test_a_failed_upload_is_reported_and_can_be_retried(kaggle, comp, fault):
    kaggle.faults["PUT"] = [fault]
    assert "nothing was submitted" in kaggle.expect_failure("submit", "toy", timeout=1)
    kaggle.expect_success("submit", "toy")
    assert len(kaggle.submissions) == 1


@pytest.mark.parametrize(
    "fault", [None, ApiError(400, "Submission not allowed"), {"message": "No"}]
)
def test_an_exhausted_quota_is_reported(kaggle, comp, fault):
    kaggle.limits = {} if fault else {"numToday": 5, "numTotal": 9}
    kaggle.faults["CreateSubmission"] = [fault]
    assert "quota" in kaggle.expect_failure("submit", "toy")
    assert ("PUT" in kaggle.calls) == bool(fault) and not kaggle.submissions


def test_all_zero_limits_mean_no_team_yet(kaggle, comp):
    kaggle.limits = {}
    assert "Public score" in kaggle.expect_success("submit", "toy")


def test_a_lost_response_makes_exactly_one_submission(kaggle, comp):
    kaggle.faults["CreateSubmission"] = ["drop_response"]
    assert "Public score: 0.75" in kaggle.expect_success("submit", "toy")
    assert len(kaggle.submissions) == 1


def test_a_lost_response_and_a_delayed_listing_make_exactly_one_submission(kaggle, comp):
    kaggle.faults |= {"CreateSubmission": ["drop_response"], "ListSubmissions": [{}] * 99}
    assert "may have arrived" in kaggle.expect_failure("submit", "toy")
    assert "not listed yet" in kaggle.expect_failure("submit", "toy")
    kaggle.faults.clear()
    assert "already submitted" in kaggle.expect_failure("submit", "toy")
    assert len(kaggle.submissions) == 1


def test_a_request_that_never_arrived_can_be_sent_again(kaggle, comp):
    kaggle.faults["CreateSubmission"] = [502]
    assert "502" in kaggle.expect_failure("submit", "toy")
    kaggle.expect_success("submit", "toy")
    assert len(kaggle.submissions) == 1


def test_a_scoring_error_is_shown_and_allows_resubmission(kaggle, comp):
    kaggle.compute_score = lambda content: None
    assert "Evaluation exception" in kaggle.expect_failure("submit", "toy")
    kaggle.compute_score = lambda content: "0.5"
    assert "Public score: 0.5" in kaggle.expect_success("submit", "toy")


def test_submissions_lists_every_page_with_cv_and_records_late_scores(kaggle, comp):
    assert "still being scored" in kaggle.expect_success("submit", "toy", "--minutes", 0)
    for i in range(7):
        kaggle.CreateSubmission({"submissionDescription": f"manual \x1b[31m{i}"}, b"x")
    rows = json.loads(kaggle.expect_success("submissions", "toy", "--json"))
    assert [row["ref"] for row in rows] == list(range(107, 99, -1))
    assert rows[0]["cv"] is None and rows[-1]["cv"] == pytest.approx(comp.run("linear").cv)
    assert [sent["public"] for sent in comp.log.read_sent("toy").values()] == ["0.75"]
    assert "\x1b" not in kaggle.expect_success("submissions", "toy")
    assert Path("submissions/toy/cv_against_leaderboard.png").read_bytes()[1:4] == b"PNG"
