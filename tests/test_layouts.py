"""No row is lost or renumbered, time order is detected, and each layout gives the right values."""

import shutil
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import create_competition, make_table, split_files, write_files

import kit
from kit.audit.shuffled_workspace import create_shuffled_workspace
from kit.io import read_table
from kit.io.formats import READER_ADVICE
from kit.io.tables import place


def split_training_file(files, pattern, count=11):
    train = files.pop("train.csv")
    parts = np.array_split(np.arange(len(train)), count)
    return files | {pattern.format(i, count): train.iloc[rows] for i, rows in enumerate(parts)}


def assert_audit_shuffles_only_the_target(comp):
    permuter = comp.task.create_permuter(comp.problem.y, None, np.random.default_rng(0))
    shuffled, _ = create_shuffled_workspace(comp, permuter)
    assert shuffled.tables.fingerprint == comp.tables.fingerprint
    assert sorted(shuffled.y) == sorted(comp.y) and not shuffled.y.equals(comp.y)


@pytest.mark.parametrize(
    "pattern",
    [
        *("train.part{}.csv", "train_{}.csv", "Train{}.csv.gz", "train_data_part_{:02}.csv"),
        *(
            "train-{:05}-of-{:05}.parquet",
            "train/part-{:05}-0a1b2c3d-4e5f-6071-c000.snappy.parquet",
        ),
    ],
)
def test_parts_are_read_in_natural_order(pattern):
    frame = make_table()
    comp, _ = create_competition(split_training_file(split_files(frame), pattern))
    assert comp.train["id"].tolist() == list(range(200))
    assert comp.train["a"].tolist() == frame["a"][:200].tolist()
    assert_audit_shuffles_only_the_target(comp)


@pytest.mark.parametrize("member", ["train_{}.csv", "part{}.csv"])
def test_parts_are_read_from_a_zip(member):
    files = split_training_file(split_files(make_table()), member)
    Path("files").mkdir()
    with zipfile.ZipFile("files/train.zip", "w") as archive:
        for index in range(11):
            name = member.format(index)
            archive.writestr(name, files.pop(name).to_csv(index=False))
    comp, _ = create_competition(files)
    assert comp.train["id"].tolist() == list(range(200))
    assert_audit_shuffles_only_the_target(comp)


def test_one_table_in_several_formats_is_one_table():
    files = split_files(make_table())
    files |= dict.fromkeys(["train.csv.gz", "train.csv.zip", "train.parquet"], files["train.csv"])
    comp, _ = create_competition(files | {"train_meta.json": "{}"})
    assert len(comp.train) == 200
    assert_audit_shuffles_only_the_target(comp)


def test_files_for_each_row_are_not_parts_of_the_table():
    Path("files").mkdir()
    with zipfile.ZipFile("files/train.zip", "w") as archive:
        for index in range(3):
            archive.writestr(f"{index}.txt", "a document")
    documents = {f"test/test_{index}.txt": "a document" for index in range(3)}
    comp, _ = create_competition(split_files(make_table()) | documents)
    assert (len(comp.train), len(comp.test)) == (200, 100)


def test_parts_share_one_schema_and_errors_name_the_part():
    frame = make_table().assign(
        zip=["120"] * 150 + ["007"] * 150, day=["02/03/2021"] * 199 + ["25/03/2021"] * 101
    )
    files = split_training_file(split_files(frame), "train_{}.csv", 2)
    files["train_1.csv"] = files["train_1.csv"].iloc[:, ::-1]
    with pytest.raises(ValueError, match=r"train_1\.csv, line 5: the id '0' is repeated"):
        create_competition(files | {"train_1.csv": files["train_1.csv"].replace({"id": {103: 0}})})
    train = create_competition(files)[0].train
    assert train["zip"].tolist() == frame["zip"][:200].tolist() and train["day"][0].month == 3


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train_1.csv", "train_3.csv"], "one of 2 parts, but their names imply 3"),
        (["train-0-of-3.csv", "train-1-of-3.csv"], "imply 3"),
        (["train_v1.csv", "train_v2.csv"], "could be train_v1.csv or train_v2.csv"),
        (["train.a.csv", "train.b.csv"], "could be"),
        (["train.csv", "train_2.csv"], "could be"),
    ],
)
def test_incomplete_or_ambiguous_parts_are_an_error(names, message):
    files = split_files(make_table())
    train = files.pop("train.csv")
    files |= dict(zip(names, [train[:90], train[90:]], strict=True))
    with pytest.raises(ValueError, match=message):
        create_competition(files)
    assert len(create_competition(files, **{"data.train": "train*"})[0].train) == 200


def test_parts_with_other_columns_are_an_error():
    files = split_training_file(split_files(make_table()), "train_{}.csv", 2)
    with pytest.raises(ValueError, match=r"train_1\.csv and train_0\.csv.*\['b'\]"):
        create_competition(files | {"train_1.csv": files["train_1.csv"].drop(columns="b")})


@pytest.mark.parametrize("delimiter", "\t|;,")
@pytest.mark.parametrize("seed", range(12))
def test_stray_quotes_merge_no_rows(delimiter, seed):
    rng = np.random.default_rng(seed)
    cells = ["fine", "so so", '"Great film', 'a 12" pizza', 'size 12"']
    texts = [*rng.choice(cells, 30, p=[0.4, 0.3, 0.1, 0.1, 0.1]), 'the 7" end']
    order = rng.permutation(["id", "y", "text"]).tolist()
    frame = pd.DataFrame({"id": range(31), "y": rng.integers(2, size=31), "text": texts})[order]
    rows = [order, *frame.astype(str).to_numpy()]
    Path("t.txt").write_text("".join(delimiter.join(row) + "\n" for row in rows))
    assert read_table("t.txt").to_dict("list") == frame.to_dict("list")
    assert place(Path("t.txt"), 30) == "t.txt, line 32"


@pytest.mark.parametrize("rows", [['1\t"open', "2\tb", "3\tc"], ["1\ta", "2\tb", '3\t"open']])
def test_a_quote_that_never_closes_in_a_tsv_is_text(rows):
    Path("t.tsv").write_text("\n".join(["id\ttext", *rows, ""]))
    assert read_table("t.tsv")["text"].tolist() == [row[2:] for row in rows]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("id_header", ["Id", ""])
@pytest.mark.parametrize("id_format", ["{}", "{:04}"])
def test_an_unnamed_first_column_is_the_id(suffix, id_header, id_format):
    frame = make_table().drop(columns="id")
    train, test = frame[:200], frame[200:].drop(columns="y").reset_index(drop=True)
    train, test = (t.sample(frac=1, random_state=0).rename(id_format.format) for t in (train, test))
    files = {"train.parquet": train, "test.parquet": test}
    if suffix == "csv":
        files = {"train.csv": train.to_csv(), "test.csv": test.to_csv()}
    sample = pd.DataFrame({id_header: map(id_format.format, range(100)), "y": 0.5})
    comp, _ = create_competition(files | {"sample_submission.csv": sample})
    assert list(comp.inputs()[0]) == ["a", "b", "c"]
    submission = comp.submission_format.schema.build_table(
        comp.test["a"].rank(pct=True).to_numpy(), None
    )
    assert submission["y"].tolist() == frame["a"][200:].rank(pct=True).tolist()
    assert comp.check("files/sample_submission.csv") == 100
    assert_audit_shuffles_only_the_target(comp)


def test_a_saved_index_that_is_not_the_id_is_ignored():
    frame = make_table().drop(columns="id")
    files = {"train.csv": frame[:200].to_csv(), "test.csv": frame[200:].drop(columns="y").to_csv()}
    sample = pd.DataFrame({"ImageId": range(1, 101), "y": 0.5})
    comp, _ = create_competition(files | {"sample_submission.csv": sample.to_csv()})
    assert comp.test["ImageId"].tolist() == list(range(1, 101)) and len(comp.test.columns) == 4


@pytest.mark.parametrize(
    ("task", "empty"), [("binary", "NA"), ("multiclass", ""), ("regression", "")]
)
def test_rows_without_a_target_are_excluded_and_counted(task, empty):
    frame = make_table(task).assign(w=1.0)
    is_labelled = frame.index % 4 > 0
    files = split_files(frame.assign(y=frame["y"].astype(str).where(is_labelled, empty)))
    comp, output = create_competition(files, task=task)
    assert "150 to train on" in output and "50 without a target" in output
    assert comp.train["id"].tolist() == frame["id"][is_labelled][:150].tolist()
    assert comp.y.tolist() == frame["y"][is_labelled][:150].tolist()
    with pytest.raises(ValueError, match=r"train\.csv, line 7: invalid"):
        comp.tables.raise_for_invalid_rows("train", comp.train["id"] == 5, "invalid")
    assert_audit_shuffles_only_the_target(comp)


DAYS = pd.Series(pd.date_range("2020-01-01", periods=300))
MONTHS = pd.Series(pd.date_range("2020-01-01", periods=15, freq="MS").repeat(20))
UNIX = 1_600_000_000 + np.random.default_rng(0).integers(1, 9000, 300).cumsum()
TIME_COLUMNS = {
    "missing dates": DAYS.mask(DAYS.index % 50 == 0),
    "YYYYMMDD": DAYS.dt.strftime("%Y%m%d"),
    "YYYYMMDD with missing": DAYS.dt.strftime("%Y%m%d").mask(DAYS.index == 5),
    "YYYY-MM": MONTHS.dt.strftime("%Y-%m"),
    "YYYYMM": MONTHS.dt.strftime("%Y%m"),
    "seconds": UNIX,
    "milliseconds": UNIX * 1000 + 123,
    "microseconds": UNIX * 10**6 + 123,
    "hours": 1_600_000_000 + 600 * np.arange(300),
}


@pytest.mark.parametrize("column", TIME_COLUMNS.values(), ids=TIME_COLUMNS)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_time_order_is_detected(column, suffix):
    files = split_files(make_table().assign(k=column))
    files = {name.replace("csv", suffix): frame for name, frame in files.items()}
    settings = create_competition(files)[0].settings
    assert (settings.folds.time, settings.folds.group) == ("k", None)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("k", np.arange(300)),
        ("k", 200_001 + np.arange(300)),
        ("k", 20_200_101 + np.arange(300)),
        ("k", 1_500_000_000 + 37 * np.arange(300)),
        ("order_id", UNIX),
        ("id", UNIX),
        ("timestamp", np.random.default_rng(0).permutation(UNIX)),
    ],
)
def test_counters_and_ids_are_not_times(name, values):
    comp, _ = create_competition(split_files(make_table().assign(**{name: values})))
    assert comp.settings.folds.time is None


def test_a_group_column_retains_non_numeric_labels():
    subjects = [str(index // 5) if index > 9 else f"extra{index // 5}" for index in range(300)]
    comp, _ = create_competition(split_files(make_table().assign(subject=subjects)))
    assert comp.groups.tolist() == subjects[:200]


def make_unsupported_files(layout):
    files = split_files(make_table())
    train, test, sample = files.values()
    match layout:
        case "unsupported format .pkl":
            return {"train.csv": train, "test.pkl": "content"}
        case "No test column holds":
            return files | {
                "test.csv": test.drop(columns="id"),
                "sample_submission.csv": sample.assign(id="p_" + test["id"].astype(str).to_numpy()),
            }
        case "no test table":
            return {"train.csv": train.drop(columns="id"), "sample_submission.csv": sample}
        case "but no test table":
            return {"train.csv": train, "sample_submission.csv": sample.assign(id=range(100))}
        case "more than once":
            return files | {"sample_submission.csv": pd.concat([sample, sample])}
        case "target is missing":
            return files | {"train.csv": train.drop(columns="y")}
        case "no training table":
            return {"test.csv": test}
        case "id cannot be inferred":
            return {"train.csv": train.drop(columns="id")}
    return files | {"train.csv": train[["id", "y"]]}


@pytest.mark.parametrize(
    "message",
    [
        *("unsupported format .pkl", "No test column holds", "no test table", "more than once"),
        *("but no test table", "target is missing", "no training table"),
        *("id cannot be inferred", "no features"),
    ],
)
def test_a_detection_error_names_the_cause_and_ends_with_the_reader(message):
    with pytest.raises((ValueError, FileNotFoundError), match=message) as error:
        create_competition(make_unsupported_files(message))
    assert str(error.value).endswith(READER_ADVICE) and "--reader" in READER_ADVICE
    assert not list(Path("notebooks").glob("*toy*")) and not list(Path("notebooks").glob(".*"))


@pytest.mark.parametrize("storage", ["files", "files.zip"])
def test_the_evaluation_api_is_reported_as_unsupported(cli, storage):
    write_files(make_table(), {"y": 0.5})
    assert "not supported" not in cli("new", "plain", "--data", "files")[1]
    Path("files/kaggle_evaluation").mkdir()
    Path("files/kaggle_evaluation/__init__.py").touch()
    shutil.make_archive("files", "zip", "files")
    with warnings.catch_warnings(action="always"):
        code, output = cli("new", "toy", "--data", storage)
    assert code == 0 and "evaluation API. Submitting to it is not supported" in output


def test_the_reader_option_builds_a_composite_id(cli):
    frame = make_table().assign(
        store=np.arange(300) % 3, day=DAYS[np.arange(300) // 3 + 1].to_numpy()
    )
    frame["id"] = frame["store"].astype(str) + "_" + frame["day"].astype(str)
    files = split_files(frame)
    files |= {name: files[name].drop(columns="id") for name in ("train.csv", "test.csv")}
    create_competition(files)  # The detected format and the reader must give the same ids.
    expected_ids = kit.Competition.load("toy").tables.ids
    shutil.rmtree("notebooks/toy")
    Path("joined.py").write_text(
        "import pandas as pd\n"
        "def read(directory):\n"
        "    tables = [pd.read_csv(directory / f'{role}.csv') for role in ('train', 'test')]\n"
        "    return [t.assign(id=t.store.astype(str) + '_' + t.day) for t in tables]\n"
    )
    code, output = cli("new", "toy", "--data", "files", "--reader", "joined.py:read")
    assert code == 0 and "folds.time   day" in output, output
    Path("joined.py").unlink()
    assert cli("check", "toy", "files/sample_submission.csv")[0] == 0
    assert kit.Competition.load("toy").tables.ids.equals(expected_ids)
