"""Label parsing, the choice of the positive class, and the arguments of custom metrics."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    create_competition,
    get_numeric_features,
    make_competition,
    make_table,
    split_files,
)
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

from kit.io import layout
from kit.metrics.scores import f1_macro_score
from kit.sources.sample_submission import find_class_columns


def write_submission(comp, model=None):
    run = comp.cross_validate("m", model or LogisticRegression(), *get_numeric_features(comp))
    return run, pd.read_csv(comp.write_submission(run), dtype=str).iloc[:, -1]


def make_binary_table(minority, majority):
    frame = make_table()
    return frame.assign(y=np.where((frame["y"] == 1) & (frame["a"] > 0.4), minority, majority))


@pytest.mark.parametrize(
    "labels",
    [
        ["1.2", "1.1", "1.10"],
        ["500", "1,000", "5,000"],
        ["01/02/2020", "01/03/2020", "01/04/2020"],
        ["007", "7", "70"],
        ["1.0", "1.5", "2.0"],
        ["1.0", "1", "1.10"],
        ["-1", "0", "+1"],
        ["$5", "10%", "1:30"],
        ["TRUE", "FALSE", "unknown"],
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_labels_retain_their_text(labels, suffix):
    frame = make_table("multiclass")
    frame["y"] = frame["y"].map(dict(zip(["cat", "dog", "emu"], labels, strict=True)))
    files = split_files(frame, labels[1])
    files[f"train.{suffix}"] = files.pop("train.csv")
    comp, _ = create_competition(files, metric="accuracy")
    _, submitted = write_submission(comp)
    accuracy = np.mean(submitted.to_numpy() == frame["y"][200:].to_numpy())
    assert set(submitted) == set(labels) and accuracy > 0.7 and comp.check() == 100
    frame[200:][["id", "y"]].to_csv("truth.csv", index=False)
    assert comp.score(comp.log.current, "truth.csv")["score"] == pytest.approx(accuracy)


@pytest.mark.parametrize(
    ("labels", "sample_value", "class_count"),
    [(["fraud", "legit"], 0.5, 2), (["yes", "no"], "no", 2), (["EU", "AS"], "EU", 3)],
)
def test_na_is_a_class_only_where_it_can_be_one(labels, sample_value, class_count):
    frame = make_binary_table(*labels).assign(y=lambda t: t["y"].mask(t.index % 10 == 0, "NA"))
    comp, _ = create_competition(split_files(frame, sample_value))
    assert (len(comp.task.classes), len(comp.y)) == (class_count, 180 if class_count == 2 else 200)


def test_class_columns_distinguish_labels_that_are_equal_as_numbers():
    assert find_class_columns(["v1.10", "v1.1"], ["1.1", "1.10"]) == ["v1.1", "v1.10"]


@pytest.mark.parametrize("labels", [[2, 10, 11], [2.0, 10.0, 11.0], ["500", "1,000", "5,000"]])
def test_classes_are_in_numeric_order(labels):
    frame = make_table("multiclass")
    frame["y"] = frame["y"].map(dict(zip(["cat", "dog", "emu"], labels, strict=True)))
    comp = make_competition("multiclass", frame, metric="qwk")
    assert list(comp.task.classes) == labels and comp.y.tolist() == frame["y"][:200].tolist()


@pytest.mark.parametrize(
    ("minority", "majority", "column", "target", "positive"),
    [
        ("fraud", "legit", "Predicted", "y", "fraud"),
        ("fraud", "legit", "LEGIT", "y", "legit"),
        ("stayed", "churned", "y", "Churn", "churned"),
        ("legit", "fraud", "isFraud", "y", "fraud"),
        ("legit", "fraud", "fraud_probability", "y", "fraud"),
        ("legit", "fraud", "Predicted", "is_fraud", "fraud"),
        ("fraud", "legit", "is_not_fraud", "y", "legit"),
        ("not spam", "spam", "spam_score", "y", "spam"),
        ("male", "female", "is_female", "y", "female"),
        ("dog", "cat", "category", "y", "dog"),
        ("No", "Yes", "No_show", "No_show", "Yes"),
        ("N", "Y", "y", "y", "Y"),
        ("Absence", "Presence", "y", "y", "Presence"),
        ("negative", "positive", "y", "y", "positive"),
        ("-1", "+1", "y", "y", "+1"),
        ("0", "1", "target_0", "y", "1"),
        ("1", "0", "0", "y", "0"),
    ],
)
@pytest.mark.parametrize("has_classes", [True, False])
def test_the_file_holds_the_positive_class(
    minority, majority, column, target, positive, has_classes
):
    frame = make_binary_table(minority, majority).rename(columns={"y": target})
    files = split_files(frame, target=target)
    files["sample_submission.csv"].columns = ["id", column]
    comp, output = create_competition(files, metric="auc")
    assert f"a probability of {positive} in" in output
    assert (comp.settings.classes is None) == (positive == "1")
    if not has_classes:
        settings = comp.settings.model_copy(update={"classes": None})
        comp = type(comp)(comp.paths, settings, comp.data_dir)
    _, submitted = write_submission(comp)
    assert metrics.roc_auc_score(frame[target][200:] == positive, submitted.astype(float)) > 0.9


@pytest.mark.parametrize("labels", [(10, 20), (-1, 1), ("$10", "$20")])
@pytest.mark.parametrize("task", [None, "binary"])
def test_rmse_on_two_values_writes_values_on_their_scale(labels, task):
    frame = make_table().assign(y=lambda t: np.array(labels)[t["y"]])
    settings = {"task": task} if task else {}
    comp, _ = create_competition(split_files(frame, 0), metric="rmse", **settings)
    low, high = (float(str(label).lstrip("$")) for label in labels)
    truth = np.where(frame["y"] == labels[1], high, low)
    X = frame[["a", "b"]].to_numpy()
    models = [LinearRegression().fit(X[rows], truth[rows]) for rows, _ in comp.problem.splits]
    _, submitted = write_submission(comp, LinearRegression())
    np.testing.assert_allclose(
        submitted.astype(float), np.mean([m.predict(X[200:]) for m in models], 0)
    )


def test_a_currency_target_is_a_regression_and_an_invalid_cell_is_an_error():
    frame = make_table("regression")
    amounts = ((frame["y"] - 20) * 1000).round(2)
    frame["y"] = amounts.map("${:,.2f}".format)
    invalid = frame.assign(y=frame["y"].mask(frame.index == 4, "ask"))
    with pytest.raises(ValueError, match="line 6, column 'y': 'ask' is not a number"):
        create_competition(split_files(invalid, 0))
    with pytest.raises(ValueError, match="line 6, column 'y': the units USD, EUR are mixed"):
        create_competition(split_files(invalid.replace("ask", "€5"), 0))
    comp, _ = create_competition(split_files(frame, 0))
    assert comp.task.task_type == "regression" and comp.y.tolist() == amounts[:200].tolist()


def make_custom_metric_competition(body, frame, sample, task="binary", **settings):
    Path("notebooks/toy").mkdir()
    source = f"import numpy as np\nfrom sklearn.metrics import *\ndef score(y, p):\n    {body}\n"
    Path("notebooks/toy/custom.py").write_text(source)
    return make_competition(task, frame, sample, metric="custom:score", **settings)


@pytest.mark.parametrize(
    ("body", "form"),
    [
        ("return 2 * roc_auc_score(y, p) - 1", "probability"),
        ("return y[np.argsort(-p)].cumsum().sum() / y.sum() / len(y)", "probability"),
        ("return log_loss(y, p)", "probability"),
        ("return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))", "probability"),
        ("return np.mean((y - p) ** 2)", "probability"),
        ("return average_precision_score(y, p)", "probability"),
        ("return np.mean(y == p)", "label"),
        ("return np.abs(y - p).mean()", "label"),
        ("return f1_score(y, p)", "label"),
        ("return f1_score(y, p > 0.5)", "label"),
        ("return 2 * (y * p).sum() / (y.sum() + p.sum())", "label"),
        ("return matthews_corrcoef(y, p.astype(int))", "label"),
    ],
)
def test_a_custom_metric_gets_the_prediction_format_that_it_scores(body, form):
    comp = make_custom_metric_competition(body, make_binary_table(1, 0), {"y": 0})
    _, submitted = write_submission(comp)
    assert comp.submission_format.schema.form == form and (submitted.nunique() == 2) == (
        form == "label"
    )


def test_the_form_setting_overrides_the_inferred_format():
    comp = make_custom_metric_competition(
        "return roc_auc_score(y, p)", make_table(), {"y": 0}, submission={"form": "label"}
    )
    assert set(write_submission(comp)[1]) == {"0", "1"}


def test_a_label_metric_gets_labels_despite_a_sample_of_probabilities():
    assert (
        make_custom_metric_competition(
            "return f1_score(y, p)", make_table(), {"y": 0.5}
        ).submission_format.schema.form
        == "label"
    )


def test_a_custom_error_on_two_values_gets_values_on_their_scale():
    frame = make_table().assign(y=lambda t: 10 + 10 * t["y"])
    comp = make_custom_metric_competition("return np.mean((y - p) ** 2)", frame, {"y": 10})
    run, submitted = write_submission(comp, LinearRegression())
    assert run.cv == pytest.approx(np.mean((comp.y - run.oof) ** 2))
    assert submitted.astype(float).mean() == pytest.approx(15, abs=1)


@pytest.mark.parametrize("body", ["log_loss(y, p)", "log_loss(y == 'fraud', p)"])
def test_a_probability_metric_gets_the_labels_of_the_files(body):
    frame = make_binary_table("fraud", "legit")
    comp = make_custom_metric_competition(
        f"assert y.dtype.kind == 'U' or 'fraud' not in {body!r}; return {body}", frame, {"y": 0.5}
    )
    run, submitted = write_submission(comp)
    assert not run.maximize and run.cv == pytest.approx(
        metrics.log_loss(comp.y == "fraud", run.oof)
    )
    expected = metrics.log_loss(frame["y"][200:] == "fraud", submitted.astype(float))
    assert comp.score(comp.log.current, "truth.csv")["score"] == pytest.approx(expected)


def test_a_top_k_metric_gets_labels_and_none_for_those_that_a_file_omits():
    body = "return np.mean([a in list(b) for a, b in zip(y, p)])"
    comp = make_custom_metric_competition(
        body, make_table("multiclass"), {"y": "cat dog"}, "multiclass"
    )
    truth = pd.read_csv("truth.csv")
    truth.assign(y=["cat dog"] + ["cat"] * 99).to_csv("predictions.csv", index=False)
    expected = np.mean((truth["y"] == "cat") | ((truth.index == 0) & (truth["y"] == "dog")))
    assert comp.score("predictions.csv", "truth.csv")["score"] == pytest.approx(expected)


def test_a_metric_that_expects_class_indices_gets_an_explanatory_error():
    body = "return -np.log(p[np.arange(len(y)), y]).mean()"
    comp = make_custom_metric_competition(
        body, make_table("multiclass"), {"cat": 0, "dog": 0, "emu": 1}, "multiclass"
    )
    with pytest.raises(ValueError, match="such as 'cat', not class indices"):
        comp.prepare()


def test_a_custom_metric_cannot_modify_the_target_or_the_predictions():
    body = "y += 1; p += 1; return np.abs(y - p).mean()"
    comp = make_custom_metric_competition(body, make_table("regression"), {"y": 0.5}, "regression")
    run, _ = write_submission(comp, LinearRegression())
    np.testing.assert_array_equal(comp.problem.y, comp.y)
    assert run.cv == pytest.approx(metrics.mean_absolute_error(comp.y, run.oof))


def test_f1_macro_matches_scikit_learn_in_linear_memory():
    y, predicted = np.random.default_rng(0).integers(5000, size=(2, 10_000))
    predicted[::2] = y[::2]
    tracemalloc.start()
    score = f1_macro_score(y, predicted)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score == pytest.approx(metrics.f1_score(y, predicted, average="macro"))
    assert peak_bytes < 200 * len(y)


def test_class_columns_compares_each_name_a_few_times(monkeypatch):
    calls, normalize = [], layout._normalize_name
    monkeypatch.setattr(
        layout, "_normalize_name", lambda name: calls.append(name) or normalize(name)
    )
    names = [f"Class_{index}" for index in range(500)]
    assert find_class_columns(names[::-1], range(500)) == names and len(calls) < 20 * 500
