import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import get_numeric_features, make_competition, make_table
from scipy import sparse
from sklearn import metrics
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_info

import kit


def test_predictions_match_scikit_learn_cross_val_predict():
    comp = make_competition()
    X, X_test = get_numeric_features(comp)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    run = comp.cross_validate("m", model, X, X_test)
    folds = PredefinedSplit(comp.fold_ids)
    oof = cross_val_predict(model, X, comp.y, cv=folds, method="predict_proba")[:, 1]
    test_predictions = [
        model.fit(X.iloc[rows], comp.y[rows]).predict_proba(X_test) for rows, _ in folds.split()
    ]
    np.testing.assert_allclose(run.oof, oof)
    np.testing.assert_allclose(run.test, np.mean(test_predictions, axis=0)[:, 1])
    assert run.cv == pytest.approx(metrics.roc_auc_score(comp.y, oof))


def test_every_input_type_gives_the_same_predictions():
    comp = make_competition("regression")
    X = comp.train[["a", "b"]]
    np.save("X.npy", X.to_numpy())
    by_id = comp.train.set_index("id")[["a", "b"]].sample(frac=1, random_state=0)
    inputs = [X, X.to_numpy(), np.load("X.npy", mmap_mode="r"), sparse.coo_matrix(X), by_id]
    first, *others = (
        comp.cross_validate("m", LinearRegression(), features).oof for features in inputs
    )
    for oof in others:
        np.testing.assert_allclose(oof, first, rtol=1e-6)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda X, X_test: (X[:-1], X_test), "199 rows, but its table has 200"),
        (lambda X, X_test: (X.sort_values("a"), X_test), "sorted or shuffled"),
        (lambda X, X_test: (X.assign(y=1), X_test), "'y', which X_test lacks"),
        (
            lambda X, X_test: (X.rename_axis("id"), X_test.rename_axis("id")),
            "id is repeated or missing",
        ),
    ],
)
def test_misaligned_input_is_rejected(transform, message):
    comp = make_competition()
    with pytest.raises(ValueError, match=message):
        comp.cross_validate("m", LogisticRegression(), *transform(*get_numeric_features(comp)))


def test_weights_and_refit():
    comp = make_competition("regression")
    weight = np.arange(200.0)
    run = comp.cross_validate(
        "m",
        make_pipeline(StandardScaler(), DummyRegressor()),
        *get_numeric_features(comp),
        sample_weight=weight,
        refit=True,
    )
    assert run.test == pytest.approx(np.average(comp.y, weights=weight))
    with pytest.raises(ValueError, match="takes no sample_weight"):
        comp.cross_validate(
            "m", KNeighborsRegressor(), *get_numeric_features(comp), sample_weight=weight
        )


def test_seeds_are_averaged_and_parallel_folds_change_nothing():
    comp = make_competition()
    model = RandomForestClassifier(5)
    per_seed = [
        comp.cross_validate(f"s{s}", model, *get_numeric_features(comp), seeds=[s]).test
        for s in (0, 1)
    ]
    assert not np.allclose(*per_seed)
    averaged = comp.cross_validate("averaged", model, *get_numeric_features(comp), seeds=2, jobs=2)
    np.testing.assert_allclose(averaged.test, np.mean(per_seed, axis=0))


class ThreadCountRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, n_jobs=-1):
        self.n_jobs = n_jobs

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.full(
            len(X), max(self.n_jobs, *(pool["num_threads"] for pool in threadpool_info()))
        )


def test_parallel_folds_do_not_oversubscribe_the_cores():
    comp = make_competition("regression")
    run = comp.cross_validate(
        "m", ThreadCountRegressor(n_jobs=64), *get_numeric_features(comp), jobs=2
    )
    assert run.oof.max() * 2 <= max(os.cpu_count(), 2)


def test_inner_splits_at_any_depth_do_not_split_groups():
    # A group's rows have one target and almost equal features, so splitting a group leaks.
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 5
    frame = (
        make_table("regression", 120)
        .iloc[groups]
        .assign(id=range(600), g=[f"g{g}" for g in groups])
    )
    frame = frame.assign(y=rng.normal(size=120)[groups], a=frame["a"] + rng.normal(size=600) / 1e6)
    comp = make_competition(
        "regression", frame, folds={"group": "g"}, training={"keep_models": True}
    )
    search = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 150]}, cv=3)
    assert (
        comp.cross_validate("search", search, *get_numeric_features(comp)).cv < 1.1 * comp.y.std()
    )
    nested = make_pipeline(make_column_transformer((kit.features.TargetEncoder(), ["g"])), Ridge())
    run = comp.cross_validate("nested", nested, comp.train[["g"]])
    assert all(pipeline[-1].coef_[0] == 0 for pipeline in comp.models(run))


def test_extra_rows_are_weighted_and_duplicates_of_validation_rows_are_excluded():
    comp = make_competition("regression")
    X, X_test = get_numeric_features(comp)
    baseline = comp.cross_validate("baseline", KNeighborsRegressor(1), X, X_test)
    duplicated = comp.cross_validate(
        "duplicated", KNeighborsRegressor(1), X, X_test, extra=kit.Extra(X, comp.y)
    )
    np.testing.assert_array_equal(duplicated.oof, baseline.oof)
    extra = kit.Extra(X_test + 1, np.zeros(100), weight=0.4)
    run = comp.cross_validate("mean", DummyRegressor(), X, X_test, extra=extra)
    assert run.oof[comp.fold_ids == 0] == pytest.approx(
        comp.y[comp.fold_ids != 0].sum() / (160 + 40)
    )


def test_extra_rows_respect_time_and_group_constraints():
    frame = make_table("regression").assign(t=range(300), g=np.arange(300) % 10)
    extra = {"X": pd.DataFrame({"a": [9.0], "b": [9.0]}), "y": [1e6]}
    comp = make_competition("regression", frame, folds={"time": "t"})
    with pytest.raises(ValueError, match="times"):
        comp.cross_validate(
            "m", DummyRegressor(), *get_numeric_features(comp), extra=kit.Extra(**extra)
        )
    run = comp.cross_validate(
        "m", DummyRegressor(), *get_numeric_features(comp), extra=kit.Extra(**extra, times=[150])
    )
    np.testing.assert_array_equal(run.oof > 100, comp.fold_ids == 4)
    comp = make_competition("regression", frame, folds={"group": "g"})
    run = comp.cross_validate(
        "m", DummyRegressor(), *get_numeric_features(comp), extra=kit.Extra(**extra, groups=[0])
    )
    np.testing.assert_array_equal(run.oof < 100, comp.fold_ids == comp.fold_ids[0])


def test_rmsle_trains_on_the_log_and_mae_on_absolute_error():
    frame = make_table("regression").assign(y=np.random.default_rng(1).lognormal(size=300))
    comp = make_competition("regression", frame, metric="rmsle")
    run = comp.cross_validate("m", DummyRegressor(), *get_numeric_features(comp), refit=True)
    assert run.test == pytest.approx(np.expm1(np.log1p(comp.y).mean()))
    comp = make_competition("regression", frame, metric="mae")
    run = comp.cross_validate("m", kit.models.LightGBM(), *get_numeric_features(comp))
    assert abs(run.test.mean() - comp.y.median()) < abs(run.test.mean() - comp.y.mean())


def test_f1_threshold_improves_the_score_and_is_not_fitted_on_the_validation_fold():
    frame = make_table("regression", 1500)
    frame["y"] = (frame["y"] + np.random.default_rng(1).normal(size=1500) * 3 > 25).astype(int)
    comp = make_competition("binary", frame, metric="f1")
    run = comp.cross_validate("m", LogisticRegression(), *get_numeric_features(comp))
    assert run.cv > metrics.f1_score(comp.y, run.oof > 0.5) + 0.05
    problem, fold = comp.problem, comp.fold_ids == 0
    before = problem.postprocess_oof(run.oof)
    problem.y[fold] = 1 - problem.y[fold]
    np.testing.assert_array_equal(problem.postprocess_oof(run.oof)[fold], before[fold])


@pytest.mark.parametrize("model", [Ridge(300), LogisticRegression(C=0.005)])
def test_kappa_cut_points_beat_rounding(model):
    frame = make_table("regression", 900)
    frame["y"] = np.digitize(frame["y"], [18, 20, 22]) + 3
    comp = make_competition("multiclass", frame, {"y": 3}, metric="qwk")
    run = comp.cross_validate("m", model, *get_numeric_features(comp))
    assert (
        run.cv
        > metrics.cohen_kappa_score(comp.y, run.oof.round().astype(int) + 3, weights="quadratic")
        + 0.1
    )
    assert comp.score(comp.write_submission(run), "truth.csv")["score"] > 0.8


def test_class_weights_and_margins_of_any_classifier():
    comp = make_competition("multiclass", metric="accuracy")
    assert comp.cross_validate("svm", LinearSVC(), *get_numeric_features(comp)).cv > 0.7
    run = comp.cross_validate(
        "m", LogisticRegression(class_weight={"emu": 1e4}), *get_numeric_features(comp)
    )
    assert np.mean(run.oof.argmax(axis=1) == run.columns.index("emu")) > 0.5


def test_custom_metric_receives_original_labels_and_its_direction_is_inferred():
    Path("notebooks/toy").mkdir()
    Path("notebooks/toy/custom.py").write_text(
        "def error_rate(y, p): return ((y == 'dog') != (p == 'dog')).mean()"
    )
    comp = make_competition("multiclass", sample={"y": "cat"}, metric="custom:error_rate")
    run = comp.cross_validate("m", LogisticRegression(), *get_numeric_features(comp))
    assert not run.maximize and 0 < run.cv < 0.35


class BlockCenteredRegressor(RegressorMixin, BaseEstimator):
    def fit(self, X, y, groups):
        return self

    def predict(self, X, groups):
        return X["a"] - X["a"].groupby(groups).transform("mean")


def test_ranking_within_blocks_is_cross_validated_blended_and_scored():
    frame = make_table(n=600).assign(block=np.arange(600) // 400 * 50 + np.arange(600) % 10)
    comp = make_competition("ranking", frame, metric="apr", folds={"group": "block"})
    run = comp.cross_validate("custom", BlockCenteredRegressor(), *get_numeric_features(comp))
    assert run.cv == kit.metrics.block_scores(comp.groups, comp.y, comp.train["a"])["apr"]
    assert (
        comp.cross_validate(
            "rank", kit.models.LightGBM(objective="lambdarank"), *get_numeric_features(comp)
        ).cv
        > 0.9
    )
    assert comp.score(comp.write_submission(comp.blend()), "truth.csv")["score"] > 0.9


def test_1500_labels_from_a_custom_reader_are_cross_validated_blended_and_scored():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    labels = pd.DataFrame((X @ rng.normal(size=(4, 1500)) > 1).astype(int)).add_prefix("go")
    frame = pd.concat([pd.DataFrame(X).add_prefix("x").assign(id=range(300)), labels], axis=1)
    Path("notebooks/toy").mkdir()
    Path("notebooks/toy/custom.py").write_text(
        "import pandas as pd\n"
        "def read(directory):\n"
        "    return [pd.read_csv(directory / f'{n}.csv') for n in ('train', 'test')]"
    )
    comp = make_competition(
        "multilabel", frame, target=list(labels), metric="f1", data={"reader": "custom:read"}
    )
    for name, model in {"ridge": Ridge(), "neighbors": KNeighborsRegressor()}.items():
        run = comp.cross_validate(name, model, *comp.inputs())
    assert run.oof.shape == (200, 1500) and run.oof.dtype == np.float32
    assert comp.score(comp.write_submission(comp.blend()), "truth.csv")["score"] > 0.85


def test_invalid_arguments_raise_descriptive_errors():
    comp = make_competition()
    X, X_test = comp.inputs()
    for model, inputs, message in [
        (LogisticRegression(), X, r"LogisticRegression cannot take X.*ScaledMatrix"),
        (kit.models.LightGBM, X, r"not its class: LightGBM\(\)"),
        (kit.models.LightGBM(num_leavs=4), X, "Did you mean num_leaves"),
        (kit.models.LightGBM(), comp.train, "X contains the target 'y'"),
        (kit.models.LightGBM(), (X, X_test), "X is a pair"),
    ]:
        with pytest.raises(ValueError, match=message):
            comp.cross_validate("m", model, inputs)
    with pytest.raises(ValueError, match="not a Series"):
        comp.write_submission(X_test["a"])
