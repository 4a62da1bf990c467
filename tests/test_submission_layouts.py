"""Composite ids, derived test rows, label files and long submissions give the right values."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import create_competition, make_table, split_files
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, mean_absolute_error

import kit
from kit.sources.composite_ids import compose_ids, split_ids

PRODUCTS = ["car_loan", "home", "life"]


def make_sales(id_format="{store}_{dept}_{day}", stores=(1, 2, 3), date_format="%Y-%m-%d"):
    """Return the training rows and the later test rows, whose ids Python formats."""
    days = pd.date_range("2020-01-01", periods=30).strftime(date_format)
    frame = pd.DataFrame(product(days, stores, (1, 2, 3, 4)), columns=["day", "store", "dept"])
    frame["sales"] = np.random.default_rng(0).normal(50, 9, len(frame)).round(2)
    frame["Id"] = [id_format.format(**row) for row in frame.to_dict("records")]
    is_train = frame["day"].isin(days[:24])
    return frame[is_train].drop(columns="Id"), frame[~is_train]


def make_sales_files(train, test, keys=("Id",)):
    sample = test[list(keys)].assign(sales=0.0).sample(frac=1, random_state=0)
    test = test.drop(columns=["Id", "sales"])
    return {"train.csv": train, "test.csv": test, "sample_submission.csv": sample}


def write_prediction(comp, prediction):
    path = Path("submission.csv")
    comp.submission_format.write(np.asarray(prediction, float), None, path)
    written = pd.read_csv(path)
    assert comp.check(path) == len(written)
    np.testing.assert_allclose(comp.submission_format.read(path), prediction)
    return written


@pytest.mark.parametrize("has_test_table", [True, False])
@pytest.mark.parametrize(
    ("id_format", "stores", "date_format"),
    [
        ("{store}_{dept}_{day}", (1, 2, 3), "%Y-%m-%d"),
        ("{day}-{store}-{dept}", ("a-1", "b-2"), "%Y-%m-%d"),
        ("{store}_{day}_{dept}", ("north", "north_east", "a_b_c"), "%d/%m/%Y"),
        ("{dept} X {store} X {day}", ("007", "010"), "%Y%m%d"),
        ("ID_{store}|{dept}.{day}", ("p q", "r"), "%Y-%m-%d"),
    ],
)
def test_a_composite_id_is_detected(id_format, stores, date_format, has_test_table):
    train, test = make_sales(id_format, stores, date_format)
    files = make_sales_files(train, test)
    if not has_test_table:
        del files["test.csv"]
    comp, _ = create_competition(files, metric="mae")
    assert (comp.settings.data.id_format, comp.settings.folds.time) == (id_format, "day")
    assert list(comp.inputs()[0]) == ["day", "store", "dept"]
    expected = test.set_index("Id").loc[comp.test["Id"]]
    for name in ("store", "dept"):
        assert comp.test[name].tolist() == expected[name].tolist()
    assert comp.test["day"].dtype == comp.train["day"].dtype
    written = write_prediction(comp, comp.test["dept"])
    assert written["Id"].tolist() == files["sample_submission.csv"]["Id"].tolist()
    test[["Id", "sales"]].to_csv("truth.csv", index=False)
    expected_score = mean_absolute_error(test["sales"], test["dept"])
    assert comp.score("submission.csv", "truth.csv")["score"] == pytest.approx(expected_score)


def test_interchangeable_id_columns_need_the_sample_order_or_the_option(cli):
    train, test = make_sales("{dept}_{store}_{day}", stores=(1, 2, 3, 4))
    files = make_sales_files(train, test)
    with pytest.raises(ValueError, match=r"could be '\{store\}_\{dept\}_\{day\}' or .*--id-format"):
        create_competition(files)
    assert cli("new", "named", "--data", "files", "--id-format", "{Dept}_{Store}_{Day}")[0] == 0
    assert kit.Competition.load("named").test["Id"].tolist() == test["Id"].tolist()
    code, output = cli("new", "invalid", "--data", "files", "--id-format", "{shop}_{day}")
    assert code == 1 and "has no column 'shop'" in output
    files["sample_submission.csv"] = files["sample_submission.csv"].sort_index()
    assert create_competition(files)[0].test["Id"].tolist() == test["Id"].tolist()


def test_training_rows_may_repeat_a_composite_id():
    train, test = make_sales()
    comp, _ = create_competition(make_sales_files(pd.concat([train, train[:2]]), test))
    assert comp.y.tolist() == [*train["sales"], *train["sales"][:2]]


@pytest.mark.parametrize("seed", range(10))
def test_splitting_inverts_composing(seed):
    rng, separator = np.random.default_rng(seed), "_-.|*"[seed % 5]
    values = {
        name: [separator.join([f"{name}{i}"] * rng.integers(1, 4)) for i in range(4)]
        for name in "abc"
    }
    cells = pd.DataFrame(product(*values.values()), columns=list(values))
    id_format = separator.join(["{a}", "{b}", "{c}"])
    ids = compose_ids(id_format, cells)
    assert ids.tolist() == list(map(separator.join, cells.to_numpy()))
    assert split_ids(id_format, ids, cells).to_dict("list") == cells.to_dict("list")


@pytest.mark.parametrize("has_test_table", [True, False])
def test_the_sample_may_have_a_column_for_each_key(has_test_table):
    train, test = make_sales()
    keys = ["store", "dept", "day"]
    files = make_sales_files(train, test, keys)
    if not has_test_table:
        del files["test.csv"]
    comp, _ = create_competition(files, metric="mae")
    written = write_prediction(comp, 10 * comp.test["store"] + comp.test["dept"])
    sample = files["sample_submission.csv"]
    expected = sample.assign(sales=10.0 * sample["store"] + sample["dept"])
    assert written.to_dict("split")["data"] == expected.to_numpy().tolist()
    test[[*keys, "sales"]].to_csv("truth.csv", index=False)
    expected_score = mean_absolute_error(test["sales"], 10 * test["store"] + test["dept"])
    assert comp.score("submission.csv", "truth.csv")["score"] == pytest.approx(expected_score)


def test_the_test_rows_may_be_the_unlabelled_training_rows():
    frame = make_table()
    is_test = frame.index % 3 == 0
    sample = frame[is_test][["id"]].assign(y=0.5)
    train = frame.assign(y=frame["y"].mask(is_test))
    comp, _ = create_competition({"train.csv": train, "sample_submission.csv": sample})
    assert comp.y.tolist() == frame["y"][~is_test].tolist()
    assert comp.inputs()[1].to_dict("list") == frame[is_test][list("abc")].to_dict("list")


def test_a_labelled_training_row_is_never_a_test_row():
    train, test = make_sales()
    sample = pd.DataFrame({"Id": [*test["Id"], "1_1_2020-01-01"], "sales": 0.0})
    files = {"train.csv": train, "sample_submission.csv": sample}
    with pytest.raises(ValueError, match="no test table"):
        create_competition(files)
    settings = {"data.id_format": "{store}_{dept}_{day}", "data.test_from_sample": True}
    with pytest.raises(ValueError, match=r"Row 73 .* a training row with a target"):
        create_competition(files, **settings)


def make_label_files(task="binary", names=("train_features", "train_labels", "test_features")):
    frame = make_table(task)
    train, test, sample = split_files(frame).values()
    tables = train.drop(columns="y"), train[["id", "y"]].sample(frac=1, random_state=0), test
    files = {f"{name}.csv": table for name, table in zip(names, tables, strict=True)}
    return files | {"sample_submission.csv": sample}, train


@pytest.mark.parametrize(
    "names",
    [
        ("train_features", "train_targets_scored", "test_features"),
        ("X_train", "y_train", "X_test"),
        ("train", "answers", "test"),
    ],
)
def test_labels_are_joined_by_id(names):
    files, train = make_label_files(names=names)
    files["train_targets_other.csv"] = train[["id"]].assign(z=1)
    comp, _ = create_competition(files)
    assert comp.y.tolist() == train["y"].tolist() and list(comp.inputs()[0]) == list("abc")
    assert [path.stem for path in comp.tables.loader.find_paths("labels")] == [names[1]]


def test_labels_without_ids_are_joined_by_position():
    files, train = make_label_files("multiclass")
    files["train_labels.csv"] = train[["y"]]
    files["sample_submission.csv"] = files["test_features.csv"][["id"]].assign(cat=1, dog=0, emu=0)
    assert create_competition(files)[0].y.tolist() == train["y"].tolist()


def test_a_row_that_the_labels_omit_is_excluded():
    files, train = make_label_files()
    files["train_labels.csv"] = files["train_labels.csv"].query("id >= 10")
    comp, output = create_competition(files)
    assert comp.y.tolist() == train["y"][10:].tolist() and "10 without a target" in output


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("7,20.5", r"train_labels\.csv, line 201: the id '7' is repeated"),
        ("999,20.5", r"train_labels\.csv, line 201: the id '999' is not in the training table"),
        ("0,high", r"line 2 \(with .*train_labels\.csv, line 201\).*'high' is not a number"),
    ],
)
def test_an_invalid_label_names_its_line(row, message):
    files, train = make_label_files("regression")
    files["train_labels.csv"] = train[["id", "y"]][1:].to_csv(index=False) + row + "\n"
    with pytest.raises(ValueError, match=message):
        create_competition(files, metric="rmse")


def make_long_files(separator=None):
    """Return a multilabel competition's files, and its truth in the layout of the sample."""
    frame = make_table().drop(columns="y").assign(id=lambda t: "u_" + t["id"].astype(str))
    for index, name in enumerate(PRODUCTS):
        frame[name] = (frame["a"] * index + frame["b"] > 0).astype(int)
    truth = frame[200:].melt("id", PRODUCTS, "product", "label").sample(frac=1, random_state=0)
    if separator:
        truth = truth.assign(id=truth["id"] + separator + truth.pop("product"))
        truth = truth.drop(columns="product", errors="ignore").rename(columns={"id": "pair"})
    files = {"train.csv": frame[:200], "test.csv": frame[200:].drop(columns=PRODUCTS)}
    return files | {"sample_submission.csv": truth.assign(label=0)}, truth


@pytest.mark.parametrize("separator", [None, " X ", "_"])
def test_a_long_submission_has_a_row_for_each_id_and_class(separator):
    files, truth = make_long_files(separator)
    comp, _ = create_competition(files, metric="logloss")
    assert sorted(comp.settings.targets) == PRODUCTS and comp.settings.task == "multilabel"
    prediction = np.random.default_rng(0).uniform(0.1, 0.9, (100, 3))
    written = write_prediction(comp, prediction)
    keys = truth.drop(columns="label").to_dict("list")
    assert list(written) == list(truth) and written[list(keys)].to_dict("list") == keys
    pairs = map((separator or "").join, product(comp.test["id"], comp.settings.targets))
    by_pair = dict(zip(pairs, prediction.flat, strict=True))
    expected = [by_pair["".join(key)] for key in zip(*keys.values(), strict=True)]
    np.testing.assert_allclose(written["label"], expected, rtol=1e-12)
    truth[::-1].to_csv("truth.csv", index=False)
    score = comp.score("submission.csv", "truth.csv")["score"]
    assert score == pytest.approx(log_loss(truth["label"], expected))


def test_a_long_submission_of_one_multiclass_target():
    frame = make_table("multiclass")
    rows = product(range(200, 300), ["emu", "cat", "dog"], [0.3])
    sample = pd.DataFrame(rows, columns=["id", "animal", "p"])
    comp, _ = create_competition(split_files(frame) | {"sample_submission.csv": sample})
    features = (table[["a", "b"]] for table in comp.inputs())
    run = comp.cross_validate("linear", LogisticRegression(), *features)
    path = comp.write_submission(run)
    wide = pd.read_csv(path).pivot(index="id", columns="animal", values="p")
    np.testing.assert_allclose(wide, run.test, atol=1e-6)
    frame[200:][["id", "y"]].to_csv("truth.csv", index=False)
    assert comp.score(path, "truth.csv")["score"] == pytest.approx(log_loss(frame["y"][200:], wide))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t[1:], "has no row for the class"),
        (lambda t: pd.concat([t, t[:1]]), "line 302 repeats an id and a class"),
        (lambda t: t.replace("home", "boat"), "a class that the sample submission lacks"),
        (lambda t: t[t["id"] != "u_200"], "missing 1 of the 100 ids"),
        (lambda t: t.assign(label=2), "out of range"),
        (lambda t: t.drop(columns="product"), "lacks the column 'product'"),
    ],
)
def test_an_invalid_long_submission_is_rejected(edit, message):
    files, truth = make_long_files()
    comp, _ = create_competition(files)
    edit(truth).to_csv("submission.csv", index=False)
    with pytest.raises(ValueError, match=message):
        comp.check("submission.csv")


def test_a_real_composite_id(real_data, cli):
    directory = real_data / "competitions" / "walmart"
    assert cli("new", "toy", "--data", directory / "files", "--metric", "mae")[0] == 0
    comp, truth = kit.Competition.load("toy"), pd.read_csv(directory / "truth.csv")
    written = write_prediction(comp, comp.test["Dept"])
    assert written["Weekly_Sales"].eq(written["Id"].str.split("_").str[1].astype(int)).all()
    expected = mean_absolute_error(truth["Weekly_Sales"], written["Weekly_Sales"])
    assert comp.score("submission.csv", directory / "truth.csv")["score"] == pytest.approx(expected)
