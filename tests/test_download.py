"""`kit download`, and the client's error handling, against the fake Kaggle server."""

from pathlib import Path
from unittest.mock import Mock

import pytest
from fake_kaggle import FAST_LAUNCHER, TOKEN, create_zip, list_files
from helpers import make_competition, make_table, write_files

import kit
from kit.kaggle.download import fetch_competition_settings

pytestmark = pytest.mark.kaggle

RAW_DIRECTORY = Path("data/toy/raw")


def read_files(directory):
    return {
        name: path.read_bytes() for name, path in list_files(directory).items() if name[0] != "."
    }


@pytest.fixture
def comp():
    return make_competition(kaggle={"competition": "toy"})


def test_new_downloads_and_takes_the_metric_from_kaggle(kaggle):
    write_files(make_table(), {"y": 0})
    kaggle.metadata = {"evaluationMetric": "Roc Auc Score", "isKernelsSubmissionsOnly": True}
    url = "https://www.kaggle.com/competitions/toy/data"
    kaggle.expect_success(
        "new", "toy", "--slug", url, KAGGLE_KEY=None, KAGGLE_API_TOKEN=TOKEN, VERBOSE="1"
    )
    settings = kit.Competition.load("toy").settings
    assert (settings.kaggle.competition, settings.metric) == ("toy", "auc")
    assert settings.training.keep_models and read_files(RAW_DIRECTORY) == read_files("files")


KAGGLE_METRIC_NAMES = {
    "CategorizationAccuracy": "accuracy",
    "Balanced Accuracy Score": "balanced_accuracy",
    "Area Under Receiver Operating Characteristic Curve": "auc",
    "Mean Columnwise Area Under Receiver Operating Characteristic Curve": "auc",
    "Normalized Gini Index": "gini",
    "Average Precision Score": "average_precision",
    "Multiclass Loss": "logloss",
    "Balanced Log Loss": "balanced_logloss",
    "Brier Score Loss": "brier",
    "F1 Score": "f1",
    "F-Score (Macro)": "f1_macro",
    "F-Score (Micro)": "f1_micro",
    "Weighted F1": "f1_weighted",
    "F2 Score": "fbeta@2",
    "Matthews correlation coefficient": "mcc",
    "MAP@3": "map@3",
    "NDCG@{5}": "ndcg@5",
    "Mean Columnwise Root Mean Squared Error": "mcrmse",
    "Mean Squared Error": "mse",
    "Root Mean Squared Logarithmic Error": "rmsle",
    "Median Absolute Error": "medae",
    "Mean Absolute Percentage Error": "mape",
    "SMAPE": "smape",
    "Root Mean Square Percentage Error": "rmspe",
    "Pinball Loss (0.9)": "pinball@0.9",
    "R2 Score": "r2",
    "Pearson Correlation Coefficient": "pearson",
    "Mean Columnwise Spearman's r (rank correlation coefficient)": "spearman",
    "SpearmanR": "spearman",
    "Concordance Index": "concordance_index",
}


def fetch_metric(label):
    client = Mock()
    client.fetch_competition.return_value.evaluation_metric = label
    return fetch_competition_settings(client, "toy").get("metric")


def test_kaggle_metric_names_are_mapped(capsys):
    assert {label: fetch_metric(label) for label in KAGGLE_METRIC_NAMES} == KAGGLE_METRIC_NAMES
    assert all(kit.metrics.get_metric(name).name == name for name in KAGGLE_METRIC_NAMES.values())
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("label", "expected", "message"),
    [
        ("Weighted Mean Absolute Error", "mae", "Set `metric_weight`"),
        ("WMAE", "mae", "Set `metric_weight`"),
        ("MAP@{K}", None, "does not recognize"),
        ("Weighted Pinball Loss", None, "does not recognize"),
    ],
)
def test_incomplete_kaggle_metric_is_reported(capsys, label, expected, message):
    assert fetch_metric(label) == expected
    assert message in capsys.readouterr().out


def test_only_stale_files_are_downloaded(kaggle, comp):
    Path("files/more").mkdir()
    for name in "abc":
        Path(f"files/more/{name}.txt").write_text(name * 9000)
    assert "now reads" in kaggle.expect_success("download", "toy")
    assert "up to date" in kaggle.expect_success("download", "toy")
    Path("files/more/a.txt").write_text("new")
    (RAW_DIRECTORY / "more/b.txt").write_text("truncated")
    (RAW_DIRECTORY / "train.csv").unlink()
    kaggle.expect_success("download", "toy")
    assert read_files(RAW_DIRECTORY) == read_files("files")
    assert [kaggle.calls.count(f"DownloadDataFile{s}") for s in ("s", "")] == [1, 3]


def test_files_beyond_the_first_listing_are_updated(kaggle, comp):
    launcher = f"import kit.kaggle.download as d; d._MAX_INITIAL_LISTING = 3{FAST_LAUNCHER}"
    for name in "abc":
        Path(f"files/{name}.txt").write_text(name)
    kaggle.expect_success("download", "toy", launcher=launcher)
    assert kaggle.calls.count("ListDataFiles") == 1
    assert "up to date" in kaggle.expect_success("download", "toy", launcher=launcher)
    Path("files/test.csv").write_bytes(Path("files/test.csv").read_bytes().replace(b"p", b"q"))
    (RAW_DIRECTORY / "train.csv").unlink()
    kaggle.expect_success("download", "toy", launcher=launcher)
    assert read_files(RAW_DIRECTORY) == read_files("files")
    kaggle.faults["ListDataFiles"] = [None, 429, 429, 429]
    kaggle.expect_success("download", "toy", launcher=launcher)
    assert kaggle.calls.count("DownloadDataFiles") == 2


def test_the_main_dataset_and_additional_datasets_are_downloaded(kaggle):
    comp = make_competition(kaggle={"dataset": "a/files", "datasets": ["b/extra"]})
    kaggle.datasets = dict.fromkeys(["a/files", "b/extra"], Path("files").resolve())
    kaggle.expect_success("download", "toy")
    assert read_files(RAW_DIRECTORY) == read_files(comp.dataset("b/extra")) == read_files("files")


def test_a_truncated_download_leaves_no_file(kaggle, comp):
    kaggle.faults["GET"] = ["truncate"] * 18
    assert "connection" in kaggle.expect_failure("download", "toy")
    assert not RAW_DIRECTORY.exists()
    kaggle.faults["GET"] = ["truncate"]
    kaggle.expect_success("download", "toy")
    assert read_files(RAW_DIRECTORY) == read_files("files")


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        (create_zip({"train.csv": "a", "../../../evil": "b"}), "outside its directory"),
        (create_zip({"train.csv": "a", "/evil": "b"}), "outside its directory"),
        (create_zip({"train.csv": "a" * 99})[:80], "corrupt"),
    ],
    ids=["parent", "absolute", "corrupt"],
)
def test_an_invalid_archive_is_rejected(kaggle, comp, archive, message):
    kaggle.archive = archive
    assert message in kaggle.expect_failure("download", "toy")
    assert not RAW_DIRECTORY.exists() and not list(Path("..").rglob("evil"))


@pytest.mark.parametrize(
    ("status", "hint"),
    [(401, "token"), (403, "rules"), (404, "spelling"), (429, "Wait"), (503, "later")],
)
def test_each_status_names_the_next_step(kaggle, comp, status, hint):
    kaggle.faults["*"] = [status] * 9
    output = kaggle.expect_failure("download", "toy")
    assert str(status) in output and hint in output and len(output.splitlines()) == 1


def test_transient_errors_are_retried(kaggle, comp):
    kaggle.faults["ListDataFiles"] = [429, "drop_request"]
    kaggle.expect_success("download", "toy")
    assert read_files(RAW_DIRECTORY) == read_files("files")


def test_a_mistyped_slug_creates_nothing(kaggle):
    assert "spelling of the slug 'tyo'" in kaggle.expect_failure("new", "toy", "--slug", "tyo")
    assert not Path("notebooks/toy").exists()


def test_missing_credentials_and_a_stale_token(kaggle, comp):
    assert "access_token" in kaggle.expect_failure("download", "toy", KAGGLE_KEY=None)
    assert "KAGGLE_API_TOKEN has expired" in kaggle.expect_failure(
        "download", "toy", KAGGLE_API_TOKEN="old"
    )
    assert set(kaggle.calls) == {"IntrospectToken"}


@pytest.mark.parametrize(
    ("call", "fault"), [("IntrospectToken", "hang"), ("ListDataFiles", "hang"), ("GET", "stall")]
)
def test_a_command_fails_after_at_most_two_timeouts(kaggle, comp, call, fault):
    kaggle.faults[call] = [fault] * 9
    assert "timed out" in kaggle.expect_failure(
        "download", "toy", timeout=1, KAGGLE_API_TOKEN=TOKEN
    )
    assert kaggle.calls.count(call) <= 2 and not RAW_DIRECTORY.exists()


def test_other_commands_do_not_import_kaggle(kaggle, comp):
    script = "import sys, kit.cli; kit.cli.main(sys.argv[2:]); sys.exit('kaggle' in sys.modules)"
    for command in (["runs", "toy"], ["new", "other", "--data", "files", "--slug", "toy"]):
        kaggle.expect_success(*command, launcher=script)
    assert kaggle.calls == [] and Path("notebooks/other").exists()
