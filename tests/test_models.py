import importlib.util
import pickle
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import make_competition, make_table
from scipy import sparse
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import make_pipeline

from kit import features, models

MODELS = {
    "lightgbm": models.LightGBM(learning_rate=0.2, patience=10),
    "xgboost": models.XGBoost(learning_rate=0.2, patience=10),
    "catboost": models.CatBoost(learning_rate=0.2, patience=10, n_estimators=100, depth=4),
    "linear": models.Linear(),
    "kernel": models.Linear(landmarks=40),
    "trees": models.ExtraTrees(n_estimators=30),
    "network": models.Network(epochs=25, learning_rate=0.01),
}
INSTALLED = [name for name in MODELS if "boost" not in name or importlib.util.find_spec(name)]


@pytest.fixture(params=MODELS)
def model(request):
    if request.param not in INSTALLED:
        pytest.skip("needs the boosters extra")
    return clone(MODELS[request.param])


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_learns_from_irregular_columns_and_is_deterministic(model, task):
    frame = (
        make_table(task, 500)
        .rename(columns={"a": 'a [m], "x": {1}'})
        .assign(constant=1, missing=np.nan)
    )
    frame.loc[::25, "b"], frame.loc[3, "b"], frame.loc[450:460, "c"] = np.nan, np.inf, "unseen"
    X, y = frame.drop(columns=["id", "y"]), frame["y"]
    model.set_params(random_state=0)
    assert model.fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.68
    np.testing.assert_array_equal(model.predict(X), clone(model).fit(X[:400], y[:400]).predict(X))


def test_multiple_inputs_and_multilabel_target(model):
    rng = np.random.default_rng(0)
    dense, tokens = rng.normal(size=(400, 2)), rng.random((400, 5)) < 0.4
    y = np.column_stack([dense[:, 0] > 0, tokens[:, 1], np.zeros(400)]).astype(int)
    X = {"dense": dense, "tokens": sparse.csr_matrix(tokens * 1.0)}
    assert model.fit(X, y).predict_proba(X).shape == (400, 3)
    assert model.score(X, y) > 0.9


def test_l1_loss_estimates_the_median(model):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 1)), rng.exponential(size=600) ** 2  # median 0.48, mean 2
    assert np.median(model.set_params(loss="l1").fit(X[:500], y[:500]).predict(X[500:])) < 1


def test_sample_weights_shift_the_probabilities(model):
    X, y = np.random.default_rng(0).normal(size=(400, 1)), np.arange(400) % 2
    assert model.fit(X, y, sample_weight=1 + 8 * y).predict_proba(X + 0.01)[:, 1].mean() > 0.7


def test_boosters_stop_on_an_inner_split_by_group_and_then_refit(monkeypatch):
    calls, train = [], models.LightGBM._train

    def record_call(self, rows, rounds, validation=None):
        calls.append((rows.groups, validation and validation.groups, rounds))
        return train(self, rows, rounds, validation)

    monkeypatch.setattr(models.LightGBM, "_train", record_call)
    comp = make_competition(frame=make_table().assign(g=np.arange(300) % 20), folds={"group": "g"})
    comp.cross_validate("m", models.LightGBM(), comp.train[["a", "b"]])
    train_groups, validation_groups, max_rounds = calls[0]
    refit_groups, refit_validation_groups, refit_rounds = calls[1]
    assert not set(train_groups) & set(validation_groups)
    expected = sorted(comp.groups[comp.fold_ids != 0])
    assert sorted([*train_groups, *validation_groups]) == sorted(refit_groups) == expected
    assert refit_validation_groups is None and refit_rounds < max_rounds


def test_gpu_setting_reaches_the_library(monkeypatch):
    def raise_device(params, *args, **options):
        raise LookupError(params["device"])

    monkeypatch.setattr("lightgbm.train", raise_device)
    comp = make_competition(training={"gpu": True})
    with pytest.raises(LookupError, match="gpu"):
        comp.cross_validate("m", models.LightGBM(), comp.train[["a"]])


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(ImportError, match=r"pip install 'kaggle-kit\[boosters\]'"):
        models.XGBoost().fit(np.eye(10), np.arange(10) % 2)


def test_with_shuffled_labels_every_model_and_the_blend_score_at_chance():
    rng = np.random.default_rng(0)
    frame = make_table(n=1500).assign(key=rng.integers(400, size=1500).astype(str) + "k")
    comp = make_competition(frame=frame.assign(y=rng.permutation(frame["y"])))
    for name in INSTALLED:
        comp.cross_validate(
            name, make_pipeline(features.TargetEncoder(), MODELS[name]), *comp.inputs()
        )
    for method in ("mean", "rank", "hill", "stack", None):
        comp.blend(method=method, name=f"blend_{method}")
    standard_error = np.sqrt(1 / 12 * (1 / comp.y.sum() + 1 / (1 - comp.y).sum()))
    assert (comp.runs()["cv"] - 0.5).abs().max() < 3 * standard_error


def test_adversarial_validation_finds_the_column_that_drifts():
    train, test = (make_table(n=600, seed=seed)[["a", "b", "c"]] for seed in (0, 1))
    assert models.adversarial_validation(train, test)[0] == pytest.approx(0.5, abs=0.06)
    auc, importances = models.adversarial_validation(train, test.assign(b=test["b"] + 2))
    assert auc > 0.85 and importances.index[0] == "b" and isinstance(importances, pd.Series)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_linear_model_fitted_on_shards_is_close_to_the_fit_on_all_rows(task, monkeypatch):
    frame = make_table(task, 12_000)
    X, y, model = frame[["a", "b", "c"]], frame["y"], models.Linear(penalty=3.0)
    expected = model.fit(X, y)._predict(X)
    monkeypatch.setattr("kit.models.linear._MAX_MATRIX_SIZE", 4000 * model.dense_width_)
    assert 0 < np.abs(model.fit(X, y)._predict(X) - expected).mean() < 0.003


@pytest.mark.parametrize("name", [name for name in INSTALLED if name in ("lightgbm", "xgboost")])
@pytest.mark.parametrize("column_count", [2, 3])
def test_boosters_learn_an_interaction_of_all_columns_of_a_narrow_table(name, column_count):
    X = np.random.default_rng(0).choice([-1.0, 1.0], (600, column_count), p=[0.4, 0.6])
    y = 3 * X.prod(axis=1)
    model = clone(MODELS[name]).set_params(task="regression").fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=0.1)


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("extreme", [-3.4028235e38, 1e300, 1e9])
def test_one_extreme_value_does_not_degrade_a_model(model, extreme, as_array):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["a", "b"])
    y, scores = 3 * X["a"] + X["b"], []
    # The reference has an incorrect value too, at the same end of the column's ordinary range.
    for first_value in (X["a"].max() + 0.5 if extreme > 0 else X["a"].min() - 0.5, extreme):
        X.loc[0, "a"] = first_value
        inputs = X.to_numpy() if as_array else X
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            model.set_params(random_state=0).fit(inputs[:400], y[:400])
        scores.append(model.score(inputs[400:], y[400:]))
    assert scores[1] > scores[0] - 0.02


def test_extra_trees_on_many_classes_are_as_accurate_as_scikit_learns_and_smaller():
    rng, y = np.random.default_rng(0), np.arange(3000) % 300
    X = rng.normal(size=(300, 6))[y] + 0.25 * rng.normal(size=(3000, 6))
    options = {"n_estimators": 30, "min_samples_leaf": 2, "max_features": 5, "random_state": 0}
    model = models.ExtraTrees(task="multiclass", **options).fit(X[:2400], y[:2400])
    reference = ExtraTreesClassifier(**options).fit(X[:2400], y[:2400])
    assert model.score(X[2400:], y[2400:]) > reference.score(X[2400:], y[2400:]) - 0.02
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert len(pickle.dumps(model)) < len(pickle.dumps(reference)) / 8


@pytest.mark.parametrize(
    ("name", "alias", "value"),
    [
        ("learning_rate", "eta", 0.5),
        ("min_data_in_leaf", "min_data", 60),
        ("min_data_in_leaf", "min_data_per_leaf", 60),
        ("lambda_l2", "l2_regularization", 500),
        ("bagging_fraction", "sub_row", 0.3),
    ],
)
def test_lightgbm_aliases_override_the_defaults(name, alias, value):
    frame = make_table("regression")
    X, y = frame[["a", "b"]], frame["y"]
    default, expected, actual = (
        models.LightGBM(n_estimators=10, patience=None, **params).fit(X, y).predict(X)
        for params in ({}, {name: value}, {alias: value})
    )
    np.testing.assert_array_equal(actual, expected)
    assert not np.allclose(actual, default)


def test_lightgbm_rejects_an_unknown_parameter():
    with pytest.raises(ValueError, match=r"no parameter min_dta\. Did you mean min_data\?"):
        models.LightGBM(min_dta=4).fit(np.eye(10), np.arange(10) % 2)


def make_noisy_table(task):
    """Return a table with three noise columns beside the informative columns a, b and c."""
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(1200, 3))).add_prefix("noise")
    frame = pd.concat([noise, make_table(task, 1200)], axis=1)
    return frame.assign(c=np.where(frame["c"] == "p", "high", "low"))


def make_selection_pipeline(max_features):
    booster = models.LightGBM(learning_rate=0.2, patience=10, num_leaves=4)
    selector = SelectFromModel(booster, threshold=-np.inf, max_features=max_features)
    return make_pipeline(selector, clone(booster))


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_select_from_model_selects_the_informative_columns(task, as_array):
    frame = make_noisy_table(task)
    X, y = frame.drop(columns=["id", "c", "y"]), frame["y"]
    X.loc[::50, "b"] = np.nan
    X = X.to_numpy() if as_array else X
    pipeline = make_selection_pipeline(2).fit(X[:900], y[:900])
    assert list(pipeline[0].get_feature_names_out()) == (["x3", "x4"] if as_array else ["a", "b"])
    assert pipeline.score(X[900:], y[900:]) > 0.7


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_select_from_model_cross_validates_with_a_categorical_column(task, output):
    comp = make_competition(task, make_noisy_table(task))
    pipeline = make_selection_pipeline(3).set_output(transform=output)
    run = comp.cross_validate("m", pipeline, *comp.inputs(), keep_models=True)
    assert run.cv > 0.93 if task == "binary" else run.cv < 0.9
    selections = {tuple(fitted[0].get_feature_names_out()) for fitted in comp.models(run)}
    assert selections == {("a", "b", "c")}


@pytest.mark.parametrize("estimator", [MODELS["linear"], models.Ridge(), models.KernelSVM()])
def test_columns_of_a_frame_are_matched_by_name(estimator):
    frame = make_table()
    model = clone(estimator).fit(frame[["a", "b"]], frame["y"])
    assert list(model.feature_names_in_) == ["a", "b"]
    expected = model.predict(frame[["a", "b"]])
    np.testing.assert_array_equal(model.predict(frame[["b", "c", "a"]]), expected)
    with pytest.raises(ValueError, match="Column 'b' is not in X"):
        model.predict(frame[["a", "c"]])
    assert not hasattr(model.fit(frame[["a"]].to_numpy(), frame["y"]), "feature_names_in_")


def test_per_value_fits_each_value_and_rejects_invalid_inputs():
    X, y = pd.DataFrame({"shop": ["a", None, "b", "a"]}), [1.0, 5.0, 7.0, 2.0]
    model = models.PerValue(DummyRegressor(), "shop").fit(X, y)
    assert model.predict(X).tolist() == [1.5, 5.0, 7.0, 1.5]
    with pytest.raises(ValueError, match="No training row has shop = c"):
        model.predict(pd.DataFrame({"shop": ["c"]}))
    with pytest.raises(ValueError, match="DataFrame with column 'shop'"):
        model.predict(X.to_numpy())
