"""Rows stay matched to their ids, inputs are not modified, and features exist in the test set."""

import numpy as np
import pandas as pd
import pytest
from helpers import get_numeric_features, make_competition, make_table
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import kit


@pytest.fixture
def comp():
    return make_competition("regression")


def double_in_place(X):
    X *= 2
    return X


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("input_type", ["frame", "array", "memmap"])
@pytest.mark.parametrize("step", [FunctionTransformer(double_in_place), StandardScaler(copy=False)])
def test_in_place_edits_do_not_reach_other_folds(comp, step, input_type, refit):
    inputs = get_numeric_features(comp)
    expected = comp.cross_validate("baseline", LinearRegression(), *inputs, refit=refit)
    if input_type != "frame":
        inputs = [X.to_numpy(copy=True) for X in inputs]
    if input_type == "memmap":
        comp.save_features("array", *inputs)
        inputs = comp.features("array")
    run = comp.cross_validate("m", make_pipeline(step, LinearRegression()), *inputs, refit=refit)
    np.testing.assert_allclose(run.test, expected.test)
    np.testing.assert_array_equal(inputs[0], comp.train[["a", "b"]])


REORDERINGS = {
    "offset index": lambda X: X.set_axis(X.index + 200).sort_values("a"),
    "reversed": lambda X: X[::-1],
    "reset index": lambda X: X.sort_values("a", ignore_index=True),
    "renamed": lambda X: X.sort_values("a", ignore_index=True).add_prefix("new_"),
    "array": lambda X: X.sort_values("a").to_numpy(),
    "column as index": lambda X: X.set_index("a", drop=False).sort_index() ** 2,
}


@pytest.mark.parametrize("reorder", REORDERINGS.values(), ids=REORDERINGS)
def test_reordered_test_rows_are_rejected(comp, reorder):
    X, X_test = get_numeric_features(comp)
    X = X.set_axis(pd.DataFrame(reorder(X)).columns, axis=1)
    with pytest.raises(ValueError, match="X_test has been sorted"):
        comp.cross_validate("m", Ridge(), X, reorder(X_test))


def test_a_single_permuted_column_is_accepted(comp):
    X, X_test = get_numeric_features(comp)
    permuted = X.assign(b=np.random.default_rng(0).permutation(X["b"]))
    assert comp.cross_validate("m", Ridge(), permuted, X_test).cv > 1


def sort_by_category(X):
    return X.sort_values("c", kind="stable")


def add_lag(X):
    return X.assign(lag=X.groupby("c")["a"].shift(fill_value=0))[["a", "b", "lag"]]


@pytest.mark.parametrize("keep_models", [False, True])
@pytest.mark.parametrize(
    "last_step",
    [lambda X: X, np.asarray, pd.DataFrame.sort_index, lambda X: X.reset_index(drop=True)],
)
def test_a_sort_inside_encode_is_undone(last_step, keep_models):
    comp = make_competition("regression", training={"keep_models": keep_models})
    steps = map(FunctionTransformer, [sort_by_category, add_lag, last_step])
    X, X_test = comp.encode(make_pipeline(*steps))
    np.testing.assert_array_equal(X, add_lag(comp.train))
    np.testing.assert_array_equal(np.asarray(X_test)[:, 0], comp.test["a"])


def test_a_sort_that_cannot_be_undone_is_rejected(comp):
    with pytest.raises(ValueError, match="discards their index"):
        comp.encode(FunctionTransformer(lambda X: X.sort_values("a", ignore_index=True)))
    with pytest.raises(ValueError, match="returned 299 rows for 300"):
        comp.encode(FunctionTransformer(lambda X: X[1:]))
    model = make_pipeline(FunctionTransformer(lambda X: X.sort_values("a")), Ridge())
    with pytest.raises(ValueError, match="reorders the rows"):
        comp.cross_validate("m", model, *get_numeric_features(comp))


def test_extra_labels_are_joined_to_their_rows_by_index(comp):
    external = make_table("regression", seed=5).set_axis([f"r{i}" for i in range(300)])
    runs = [
        comp.cross_validate(
            "m", Ridge(), *get_numeric_features(comp), extra=kit.Extra(external[["a", "b"]], y)
        )
        for y in (external["y"], external["y"].sort_values())
    ]
    np.testing.assert_array_equal(runs[0].oof, runs[1].oof)


@pytest.mark.parametrize("missing_value", [np.nan, np.inf])
@pytest.mark.parametrize("missing_count", [40, 95, 100])
def test_feature_missing_only_in_test_is_reported(comp, missing_count, missing_value):
    X, X_test = get_numeric_features(comp)
    X_test = X_test.assign(b=X_test["b"].mask(X_test.index < missing_count, missing_value))
    model = kit.models.Linear(penalty=1.0)
    message = rf"'b' \(0% missing in X, {missing_count}% in X_test\).*allow_missing=\['b'\]"
    with pytest.raises(ValueError, match=message):
        comp.cross_validate("m", model, X, X_test)
    with pytest.raises(ValueError, match=message):
        comp.tune("m", model, {"table": X}, {"table": X_test}, trials=1)
    with pytest.raises(ValueError, match=r"allow_missing=\[1\]"):
        comp.cross_validate("m", model, X.to_numpy(), X_test.to_numpy(), allow_missing=[0])
    assert comp.cross_validate("m", model, X, X_test, allow_missing=["b"]).cv < 1


def test_missing_values_explained_by_chance_are_accepted():
    comp = make_competition("regression", make_table("regression", 12))
    X, X_test = get_numeric_features(comp)
    X, X_test = X.assign(b=X["b"].mask(X.index < 3)), X_test.assign(b=np.nan)
    assert comp.cross_validate("m", kit.models.Linear(penalty=1.0), X, X_test).test.shape == (4,)


def test_feature_with_another_type_in_test_is_reported(comp):
    X, X_test = get_numeric_features(comp)
    with pytest.raises(ValueError, match="'b' is float64 in X but"):
        comp.cross_validate("m", kit.models.LightGBM(), X, X_test.astype({"b": "string"}))
