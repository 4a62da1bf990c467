"""The setting `metric_weight`."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import get_numeric_features, make_competition, make_table
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import BaggingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kit
from kit.audit.permutation import run_permutation_test
from kit.audit.runner import _compute_permuted_weights
from kit.problem.metric_weights import evaluate_weights

TABLE = pd.DataFrame(
    {
        "holiday": [True, False, False],
        "unit price": [4, 9, 16],
        "kind": pd.Categorical(["a", "b", None]),
        "name": pd.array(["a", None, "b"], "string"),
        "incomplete": [1, None, 2],
    }
)
HOLIDAY_WEIGHT = "1 + 4 * IsHoliday"


def make_holiday_competition(metric_weight=HOLIDAY_WEIGHT, metric="mae", **settings):
    table = make_table("regression").eval("IsHoliday = id % 4 == 0")
    table["y"] += 5 * table["IsHoliday"]
    settings |= {"metric_weight": metric_weight} if metric_weight else {}
    return make_competition("regression", table, metric=metric, **settings), table


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("unit price", [4, 9, 16]),
        (" 1 + 4 * holiday", [5, 1, 1]),
        ("holiday + holiday", [2, 0, 0]),
        ("sqrt(`unit price`) ** 2 / 2 - -1", [3, 5.5, 9]),
        ("(`unit price` >= 9) * 0.25 + (kind == 'a')", [1, 0.25, 0.25]),
        ("1 + ('b' == name) + (holiday == True)", [2, 1, 2]),
    ],
)
def test_expression_is_arithmetic_on_columns(expression, expected):
    assert evaluate_weights(expression, TABLE, "train.csv").tolist() == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 + 4 * Holiday", "uses 'Holiday', but train.csv has no such column"),
        ("2 * kind", "uses 'kind' as a number"),
        ("name > 1", "uses 'name' as a number"),
        ("1 +", "not a supported expression"),
        ("holiday.mean()", "not a supported expression"),
        ("len(holiday)", "not a supported expression"),
        ("5 if holiday else 1", "not a supported expression"),
        ("incomplete", "is nan in row 2 of train.csv"),
        ("holiday - 1", "is -1.0 in row 2"),
        ("1 / holiday", "is inf in row 2"),
        ("9 ** 9 ** 9", "is inf in row 1"),
        ("0 * holiday", "is 0 in every row"),
    ],
)
def test_invalid_expression_is_an_error(expression, message):
    with pytest.raises(ValueError, match=f"metric_weight = .* {message}"):
        evaluate_weights(expression, TABLE, "train.csv")


def test_runs_blends_and_files_are_scored_with_the_weights():
    comp, table = make_holiday_competition()
    X, X_test = get_numeric_features(comp)
    run = comp.cross_validate("linear", LinearRegression(), X, X_test)
    comp.cross_validate("neighbors", KNeighborsRegressor(), X, X_test)
    blend, weights = comp.blend(), np.where(table["IsHoliday"], 5, 1)
    for result in (run, blend):
        expected = mean_absolute_error(comp.y, result.oof, sample_weight=weights[:200])
        assert result.cv == pytest.approx(expected)
    expected = mean_absolute_error(table["y"][200:], blend.test, sample_weight=weights[200:])
    assert comp.score(comp.write_submission(blend), "truth.csv")["score"] == pytest.approx(expected)


@pytest.mark.parametrize("method", ["hill", "stack"])
def test_blend_weights_follow_the_metric_weights(method):
    blends = []
    for expression in ("1", "0.01 + IsHoliday"):
        comp, table = make_holiday_competition(expression, "rmse")
        for name, value in {"low": 20, "high": 26}.items():
            model = DummyRegressor(strategy="constant", constant=value)
            comp.cross_validate(name, model, *get_numeric_features(comp))
        blends.append(comp.blend(method=method).test.mean())
    train = table[:200]
    expected = [train["y"].mean(), np.average(train["y"], weights=0.01 + train["IsHoliday"])]
    assert blends == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("expression", [HOLIDAY_WEIGHT, "IsHoliday"])
def test_weights_are_the_default_training_weights(expression):
    comp, table = make_holiday_competition(expression)
    X, X_test = get_numeric_features(comp)
    run = comp.cross_validate("default", DummyRegressor(), X, X_test)
    explicit = comp.cross_validate("explicit", DummyRegressor(), X, sample_weight=np.ones(200))
    train_rows, rows = comp.problem.splits[0]
    weights = table.eval(expression)[train_rows]
    assert run.oof[rows] == pytest.approx(np.average(comp.y[train_rows], weights=weights))
    assert explicit.oof[rows] == pytest.approx(comp.y[train_rows].mean())


@pytest.mark.parametrize(
    ("model", "accepts_weights"),
    [
        (KNeighborsRegressor(), False),
        (kit.models.Ridge(), False),
        (kit.models.Deduplicated(KNeighborsRegressor(), weigh=False), False),
        (BaggingRegressor(KNeighborsRegressor(), 2), False),
        (TransformedTargetRegressor(make_pipeline(StandardScaler(), LinearRegression())), False),
        (TransformedTargetRegressor(LinearRegression()), True),
        (kit.models.Deduplicated(make_pipeline(StandardScaler(), LinearRegression())), True),
        (kit.models.ExtraTrees(n_estimators=9, min_samples_leaf=30, n_jobs=1), True),
    ],
)
def test_model_is_trained_with_the_weights_only_if_it_accepts_them(model, accepts_weights):
    predictions = []
    for expression in (None, "1 + 50 * IsHoliday"):
        comp, _ = make_holiday_competition(expression)
        run = comp.cross_validate("model", model, *get_numeric_features(comp))
        predictions.append(run.test.mean())
    assert predictions[1] > predictions[0] + 2 if accepts_weights else np.ptp(predictions) == 0
    assert any("no sample_weight" in note for note in run.notes) != accepts_weights


@pytest.mark.parametrize(
    ("before", "after"),
    [(None, HOLIDAY_WEIGHT), (HOLIDAY_WEIGHT, None), (HOLIDAY_WEIGHT, "1 + IsHoliday")],
)
def test_changed_weights_invalidate_stored_runs(before, after):
    comp, _ = make_holiday_competition(before)
    arguments = "model", KNeighborsRegressor(), *get_numeric_features(comp)
    first = comp.cross_validate(*arguments)
    assert comp.cross_validate(*arguments).reused
    comp, _ = make_holiday_competition(after)
    assert "weights changed" in comp.outdated(first)
    for use_run in (comp.blend, partial(comp.write_submission, first)):
        with pytest.raises(ValueError, match="weights changed"):
            use_run()
    second = comp.cross_validate(*arguments)
    assert not second.reused and second.cv != first.cv


def test_custom_metric_receives_the_weights_or_is_rejected():
    comp, table = make_holiday_competition(metric="sklearn.metrics:mean_absolute_error")
    run = comp.cross_validate("model", LinearRegression(), *get_numeric_features(comp))
    weights = table.eval(HOLIDAY_WEIGHT)[200:]
    expected = mean_absolute_error(table["y"][200:], run.test, sample_weight=weights)
    assert comp.score(comp.write_submission(run), "truth.csv")["score"] == pytest.approx(expected)
    Path("notebooks/toy/metric.py").write_text("def score(y, p): return abs(y - p).mean()")
    with pytest.raises(ValueError, match="add the parameter sample_weight"):
        make_holiday_competition(metric="metric:score")[0].prepare()


def test_metric_of_groups_rejects_row_weights():
    comp = make_competition(
        "ranking", make_table(), metric="top1", metric_weight="abs(a)", folds={"group": "c"}
    )
    with pytest.raises(ValueError, match="top1 does not take a weight for each row"):
        comp.prepare()


def test_audit_recomputes_weights_that_depend_on_the_target():
    comp = make_competition(metric="logloss", metric_weight="1 + 19 * (y == 0)")
    run = comp.cross_validate("constant", DummyClassifier(), *get_numeric_features(comp))
    permuter = comp.task.create_permuter(comp.problem.y, None, np.random.default_rng(0))
    test = partial(run_permutation_test, comp.problem, permuter, run_count=1)
    compute_weights = partial(_compute_permuted_weights, comp.tables)
    assert test(run.oof).leaks  # Fixed weights would reveal the labels.
    assert not test(run.oof, compute_weights=compute_weights).leaks
    assert test(0.1 + 0.8 * comp.problem.y, compute_weights=compute_weights).leaks
