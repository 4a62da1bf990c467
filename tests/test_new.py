"""`kit new` infers the settings, and rejects invalid files and settings."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_competition, make_table, write_files

import kit


def run_kit_new(cli, *options):
    exit_code, output = cli("new", "toy", "--data", "files", *options)
    assert exit_code == 0, output
    return kit.Competition.load("toy")


def edit_table(name, transform):
    path = Path("files") / name
    transform(pd.read_csv(path)).to_csv(path, index=False)


@pytest.mark.parametrize(
    ("task", "sample", "metric", "form"),
    [
        ("binary", {"y": 0}, "accuracy", "label"),
        ("binary", {"y": 0.5}, "auc", "probability"),
        ("multiclass", {"y": "cat"}, "accuracy", "label"),
        ("multiclass", {"dog": 0, "emu": 0, "cat": 1}, "logloss", "classes"),
        ("multiclass", {"y": "cat dog"}, "map@2", "top"),
        ("regression", {"Predicted": 20.5}, "rmse", "value"),
    ],
)
def test_infers_the_settings(cli, task, sample, metric, form):
    write_files(make_table(task), sample)
    comp = run_kit_new(cli)
    settings = comp.settings
    actual = settings.id, settings.target, settings.task, settings.metric
    assert actual == ("id", "y", task, metric)
    assert comp.submission_format.schema.form == form and settings.folds.group is None


@pytest.mark.parametrize("name", ["sampleSubmission", "gender_submission", "SampleSubmission"])
@pytest.mark.parametrize("storage", ["zip", "one zip", "parquet"])
def test_common_file_names_and_storage_formats(cli, name, storage):
    directory = write_files(make_table(), {"y": 0})
    for role, stem in {"train": "Train", "test": "Test", "sample_submission": name}.items():
        path = directory / f"{role}.csv"
        if storage == "parquet":
            pd.read_csv(path).to_parquet(directory / f"{stem}.parquet")
        else:
            archive = "all.zip" if storage == "one zip" else f"{stem}.csv.zip"
            with zipfile.ZipFile(directory / archive, "a") as file:
                file.write(path, f"{stem}.csv")
        path.unlink()
    comp = run_kit_new(cli)
    assert (
        comp.test["id"].tolist() == list(range(200, 300))
        and comp.submission_format.schema.form == "label"
    )


def test_columns_that_the_test_set_lacks_never_become_features(cli):
    write_files(make_table().assign(leak=lambda t: t["y"]), {"y": 0})
    edit_table("test.csv", lambda t: t.drop(columns="leak").rename(columns=str.upper))
    assert [list(inputs) for inputs in run_kit_new(cli).inputs()] == [["a", "b", "c"]] * 2


@pytest.mark.parametrize(
    ("ids", "is_feature"),
    [
        ([f"{i // 2:04}_{i % 2 + 1:02}" for i in range(300)], True),
        (pd.date_range("2020", periods=300, freq="h").astype(str), True),
        ([f"row_{i}" for i in range(300)], False),
    ],
)
def test_an_id_is_a_feature_only_if_it_is_informative(cli, ids, is_feature):
    write_files(make_table().assign(id=ids), {"y": 0})
    assert ("id" in run_kit_new(cli).inputs()[0]) == is_feature


def test_tables_without_ids(cli):
    write_files(make_table(), {"y": 0})
    for name in ("train.csv", "test.csv"):
        edit_table(name, lambda t: t.drop(columns="id"))
    edit_table(
        "sample_submission.csv", lambda t: pd.DataFrame({"ImageId": t.index + 1, "Label": 0})
    )
    assert run_kit_new(cli).test["ImageId"].tolist() == list(range(1, 101))


@pytest.mark.parametrize(
    ("column", "setting"),
    [(pd.date_range("2020", periods=300), "time"), ([f"s{i // 10}" for i in range(300)], "group")],
)
def test_folds_follow_how_the_test_set_was_split_off(cli, column, setting):
    write_files(make_table().assign(k=column, n=[0, 1, 2, 3, 4] * 59 + [np.nan] * 5), {"y": 0})
    assert getattr(run_kit_new(cli).settings.folds, setting) == "k"


def test_column_names_are_escaped_in_the_settings(cli):
    name = 'y"\nmetric = "mae" # [folds]'
    write_files(make_table().rename(columns={"y": name}), {name: 0}, [name])
    assert run_kit_new(cli).settings.target == name


INVALID_FILES = {
    "Pass --target": ("sample_submission.csv", lambda t: t.rename(columns={"y": "p"})),
    "'y' is missing in every row": ("train.csv", lambda t: t.assign(y=np.nan)),
    "line 4: the id '1' is repeated": ("train.csv", lambda t: t.replace({"id": {2: 1}})),
    "truncated": ("test.csv", lambda t: t[:-1]),
    "no rows": ("train.csv", lambda t: t[:0]),
}


@pytest.mark.parametrize(("message", "edit"), INVALID_FILES.items(), ids=INVALID_FILES)
def test_invalid_files_report_the_cause_and_create_nothing(cli, message, edit):
    write_files(make_table(), {"y": 0})
    edit_table("train.csv", lambda t: t.assign(other=t["a"]))
    edit_table(*edit)
    exit_code, output = cli("new", "toy", "--data", "files")
    assert exit_code == 1 and message in output and output.count("\n") == 1
    assert not Path("notebooks/toy").exists()


def test_never_overwrites_and_copies_another_with_its_modules(cli):
    write_files(make_table(), {"y": 0})
    run_kit_new(cli)
    Path("notebooks/toy/custom.py").write_text("x = 1")
    assert "already exists" in cli("new", "toy", "--data", "files")[1]
    assert cli("new", "copy", "--from", "toy", "--data", "files", "--metric", "f1")[0] == 0
    assert Path("notebooks/copy/custom.py").exists()
    assert kit.Competition.load("copy").task.metric.name == "f1"
    assert "cannot name" in cli("new", "../out", "--data", "files")[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metrc": "auc"}, "line 5: there is no setting 'metrc'.*'metric'"),
        ({"folds": {"cuont": 3}}, "line 7.*'count'"),
        ({"group": "g"}, r"under \[folds\]"),
        ({"folds": {"count": 1}}, "count = 1"),
        ({"format_version": 2}, "newer kit"),
        ({"metric": "rmsle"}, "does not score a binary task"),
        ({"metric": "aucc"}, "no metric 'aucc'"),
        ({"metric": "nowhere:f"}, "Cannot load"),
        ({"folds": {"group": "nope"}}, "no column 'nope'"),
    ],
)
def test_invalid_settings_report_the_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        make_competition(**settings).prepare()


@pytest.mark.parametrize("variant", ["Cat", "cat.", "\uff43at"])
def test_a_label_variant_is_rejected_unless_the_classes_are_listed(cli, variant):
    frame = make_table("multiclass")
    frame.loc[3, "y"] = variant
    write_files(frame)
    exit_code, output = cli("new", "toy", "--data", "files")
    assert exit_code == 1 and f"line 5: the target is {variant!r}, but elsewhere 'cat'" in output
    assert cli("new", "toy", "--data", "files", "--classes", "cat", "dog", "emu", variant)[0] == 0


def test_a_sample_of_only_ids_is_rejected(cli):
    write_files(make_table(), {})
    assert "only the column 'id'" in cli("new", "toy", "--data", "files")[1]
