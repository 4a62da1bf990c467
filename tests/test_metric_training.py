"""Each metric determines how models are trained, calibrated, blended and submitted."""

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
from scipy.special import softmax
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

import kit
from kit.competition.facade import Competition
from kit.metrics import get_metric
from kit.workspace.context import RunContext


def simulate_table(kind, row_count=3000):
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, row_count))
    logits = np.column_stack([0 * a, a - 3, b - 2])
    classes = (softmax(logits, axis=1).cumsum(axis=1) < rng.random((row_count, 1))).sum(axis=1)
    targets = {
        "binary": (classes == 1).astype(int),
        "multiclass": classes,
        "skewed": np.exp(5 + a + 0.6 * noise),
        "small": np.exp(-6 + a + 0.6 * noise),
        "heavy-tailed": np.exp(2 * a + 2 * noise),
        "intermittent": np.where(
            b + 0.3 * rng.normal(size=row_count) < 0, 0, np.exp(3 + noise / 3)
        ),
        "heteroscedastic": a + np.exp(b / 2) * noise,
        "outliers": a + 0.2 * noise + 10 * (rng.random(row_count) < 0.15),
    }
    return pd.DataFrame({"id": np.arange(row_count), "a": a, "b": b, "y": targets[kind]})


def make_booster(**params):
    return kit.models.LightGBM(
        n_estimators=30, learning_rate=0.2, num_leaves=4, patience=None, **params
    )


def score_submission(comp, run):
    return comp.score(comp.write_submission(run), "truth.csv")["score"]


@pytest.mark.parametrize(
    ("name", "kind", "model"),
    [
        *(
            (name, kind, LogisticRegression())
            for name in ("balanced_accuracy", "balanced_logloss", "mcc")
            for kind in ("binary", "multiclass")
        ),
        ("fbeta@2", "binary", LogisticRegression()),
        *((name, "skewed", make_booster()) for name in ("mape", "smape", "rmspe")),
        *((name, "small", make_booster()) for name in ("mape", "rmspe")),
        *((name, "intermittent", make_booster()) for name in ("smape", "rmspe")),
        *((name, "skewed", KNeighborsRegressor(30)) for name in ("mape", "rmspe", "pinball@0.9")),
        *((name, "heavy-tailed", make_booster()) for name in ("spearman", "concordance_index")),
        ("pinball@0.9", "heteroscedastic", make_booster()),
        ("medae", "outliers", make_booster()),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_training_for_the_metric_beats_the_default_on_held_out_rows(name, kind, model):
    task = kind if kind in ("binary", "multiclass") else "regression"
    table, metric = simulate_table(kind), get_metric(name)
    comp = make_competition(task, table, metric=name)
    X, X_test = get_numeric_features(comp)
    score = score_submission(comp, comp.cross_validate("model", model, X, X_test))
    default = clone(model).fit(X, comp.y)
    prediction = default.predict(X_test)
    if metric.takes == "probabilities":
        prediction = default.predict_proba(X_test)
    default_score = metric(table["y"].to_numpy()[2000:], prediction)
    # The loss of a metric whose maximum is 1 is its distance from 1.
    assert abs(metric.maximize - score) < 0.97 * abs(metric.maximize - default_score)


@pytest.mark.parametrize("name", ["mape", "rmspe"])
def test_relative_weights_beat_a_scale_factor_alone(name, monkeypatch):
    # The optimal factor differs between the precise rows and the noisy rows.
    table, noise = simulate_table("small"), np.random.default_rng(1).normal(size=3000)
    table["y"] = np.exp(-6 + np.where(table["b"] > 0, 0.7, 0.1) * noise)
    comp = make_competition("regression", table, metric=name)
    X, X_test = get_numeric_features(comp)
    weighted = comp.cross_validate("weighted", make_booster(), X, X_test)
    monkeypatch.setattr(type(comp.task), "apply_relative_weights", lambda self, y, weights: weights)
    unweighted = comp.cross_validate("unweighted", make_booster(), X, X_test)
    assert score_submission(comp, weighted) < score_submission(comp, unweighted)


@pytest.mark.parametrize(
    ("class_name", "params"),
    [
        ("LightGBM", {"num_leaves": 4, "learning_rate": 0.1}),
        ("XGBoost", {"max_depth": 2, "learning_rate": 0.2}),
        ("CatBoost", {"depth": 2, "learning_rate": 0.2, "n_estimators": 200}),
        ("Linear", {}),
        ("ExtraTrees", {"n_estimators": 60, "min_samples_leaf": 10}),
        ("Network", {"hidden": (16,), "epochs": 20}),
    ],
)
def test_models_predict_the_conditional_quantile(class_name, params):
    if class_name in ("XGBoost", "CatBoost"):
        pytest.importorskip(class_name.lower())
    table = simulate_table("heteroscedastic")
    train, test = table[:2000], table[2000:]
    model = getattr(kit.models, class_name)(loss="quantile@0.9", random_state=0, **params)
    is_covered = test["y"] <= model.fit(train[["a", "b"]], train["y"]).predict(test[["a", "b"]])
    # The noise grows with b, so a constant offset from the mean fails in both halves.
    assert is_covered.groupby(test["b"] > 0).mean().between(0.84, 0.95).all()


def test_unknown_model_loss_is_an_error():
    with pytest.raises(ValueError, match="got 'quantile@90'"):
        kit.models.Linear(loss="quantile@90").fit(np.eye(9), np.arange(9.0))


def test_prior_correction_is_not_repeated_for_a_class_weighted_model():
    comp = make_competition("binary", simulate_table("binary"), metric="balanced_logloss")
    X, X_test = get_numeric_features(comp)
    plain = comp.cross_validate("plain", LogisticRegression(), X, X_test)
    balanced = comp.cross_validate(
        "balanced", LogisticRegression(class_weight="balanced"), X, X_test
    )
    assert np.abs(plain.test - balanced.test).mean() < 0.03
    for method in ("hill", "stack"):
        assert np.abs(comp.blend(method=method).test - plain.test).mean() < 0.03


def test_first_time_ordered_fold_is_corrected_by_its_training_priors():
    table = simulate_table("binary").eval("time = id")
    comp = make_competition("binary", table, metric="balanced_logloss", folds={"time": "time"})
    run = comp.cross_validate("model", LogisticRegression(), *get_numeric_features(comp))
    assert max(run.fold_scores) < np.log(2)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("balanced_logloss", "binary"), ("mape", "skewed"), ("pinball@0.9", "skewed")],
)
def test_calibration_does_not_see_the_fold_that_it_corrects(name, kind):
    task = "binary" if kind == "binary" else "regression"
    problem = make_competition(task, simulate_table(kind, 600), metric=name).problem
    oof, in_fold = np.random.default_rng(0).uniform(0.01, 0.2, 400), problem.fold_ids == 0
    oof = oof if task == "binary" else oof * 500
    before = problem.calibrate(oof, None)[0]
    problem.y = np.where(in_fold, 1, problem.y)
    after = problem.calibrate(oof, None)[0]
    np.testing.assert_array_equal(after[in_fold], before[in_fold])
    assert not np.allclose(after[~in_fold], before[~in_fold])


@pytest.mark.parametrize("name", ["mape", "pinball@0.5"])
@pytest.mark.parametrize(
    ("errors", "expected"), [([9, 30, 30, -5, 30], 100), ([30, 30, 9, 30, 30], 109)]
)
def test_only_the_bias_of_every_period_is_corrected(name, errors, expected):
    table = simulate_table("skewed", 300).eval("time = id")
    problem = make_competition("regression", table, metric=name, folds={"time": "time"}).problem
    problem.y = 100.0 + np.array(errors)[problem.fold_ids]
    test = problem.calibrate(np.full(200, 100.0), np.array([100.0]))[1]
    assert test == pytest.approx(expected, abs=0.6)


def test_inference_applies_the_stored_calibration(tmp_path):
    comp = make_competition("regression", simulate_table("skewed", 600), metric="rmspe")
    context = RunContext(mode="inference", trained_store=comp.store.directory)
    inference = Competition(
        type(comp.paths)(tmp_path, "toy"), comp.settings, comp.data_dir, context
    )
    predictions = []
    for competition in (comp, inference):
        X, X_test = get_numeric_features(competition)
        run = competition.cross_validate("model", LinearRegression(), X, X_test, keep_models=True)
        assert run.details["calibration"][0] < 0.9
        predictions.append([run.test, competition.blend().test])
    np.testing.assert_allclose(*predictions)


TASK_METRICS = {
    "binary": "fbeta@2 gini average_precision brier",
    "multiclass": "balanced_logloss f1_weighted ndcg@2",
    "multilabel": "balanced_accuracy f1_micro mcc",
    "regression": "mse medae mape pearson gini",
    "multioutput": "mcrmse smape pinball@0.1 spearman",
}


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in TASK_METRICS for name in TASK_METRICS[kind].split()]
)
def test_new_competition_is_trained_blended_submitted_and_scored(kind, name):
    table = make_table({"multilabel": "binary", "multioutput": "regression"}.get(kind, kind))
    if kind in ("multilabel", "multioutput"):
        table["z"] = (table["b"] > 0.5).astype(int) if kind == "multilabel" else table["b"] + 5
    targets, metric = list(table.columns[4:]), get_metric(name)
    files = {"train.csv": table[:200], "test.csv": table[200:].drop(columns=targets)}
    comp, _ = create_competition(files, metric=name, id="id", target=targets, **{"folds.count": 3})
    assert comp.settings.task == kind.replace("multioutput", "regression")
    X, X_test = get_numeric_features(comp)
    for column in "ab":
        model = kit.models.Linear(penalty=1, bins=0)
        comp.cross_validate(column, model, X[[column]].to_numpy(), X_test[[column]].to_numpy())
    blend = comp.blend(method="stack" if kind.startswith("multi") else "hill")
    table[200:][["id", *targets]].to_csv("truth.csv", index=False)
    y = table[targets][200:].squeeze().to_numpy()
    y = np.searchsorted(comp.task.classes, y) if comp.task.classes else y
    prediction = comp.task.postprocess(blend.test, blend.rule)
    score = score_submission(comp, blend)
    assert score == pytest.approx(metric(y, prediction))
    chance_score = metric(y, np.random.default_rng(0).permutation(prediction))
    assert score > chance_score if metric.maximize else score < chance_score


@pytest.mark.parametrize("task", ["ranking", "regression"])
def test_ndcg_scores_rows_within_groups(task):
    table = make_table().eval("query = id // 10")
    table["y"] += (table["a"] > 1) * (task == "regression")
    comp = make_competition(task, table, metric="ndcg@3", folds={"group": "query"})
    X, X_test = get_numeric_features(comp)
    for penalty in (1, 100):
        comp.cross_validate(f"model{penalty}", kit.models.Linear(penalty=penalty), X, X_test)
    blend, test = comp.blend(), table[200:]
    expected = get_metric("ndcg@3", task)(test["y"].to_numpy(), blend.test, test["query"])
    assert score_submission(comp, blend) == pytest.approx(expected) and expected > 0.9


def test_concordance_index_reads_the_event_column_from_the_truth():
    table = make_table("regression").eval("Event = id % 3 > 0")
    files = split_files(table)
    files["test.csv"] = files["test.csv"].drop(columns="Event")
    comp, _ = create_competition(files, metric="concordance_index@Event")
    table[200:].to_csv("truth.csv", index=False)
    run = comp.cross_validate("model", LinearRegression(), *get_numeric_features(comp))
    y, events = table["y"].to_numpy()[200:], table["Event"].to_numpy()[200:]
    is_concordant = (run.test[:, None] < run.test)[(y[:, None] < y) & events[:, None]]
    assert score_submission(comp, run) == pytest.approx(is_concordant.mean())


def make_custom_competition(loss, table):
    comp = make_competition("regression", table, metric="metric:score")
    source = f"def score(y, p):\n    return abs(y - p).mean()\nscore.loss = {loss!r}\n"
    Path("notebooks/toy/metric.py").write_text(source)
    return comp


@pytest.mark.parametrize(
    ("loss", "name"), [("l1", "mae"), ("quantile@0.9", "pinball@0.9"), ("rmsle", "rmsle")]
)
def test_custom_metric_names_its_loss(loss, name):
    comp = make_custom_competition(loss, simulate_table("skewed", 300))
    X, X_test = get_numeric_features(comp)
    run = comp.cross_validate("model", make_booster(), X, X_test)
    expected = comp.scored_by(name).cross_validate("builtin", make_booster(), X, X_test)
    np.testing.assert_array_equal(run.test, expected.test)
    assert run.cv == pytest.approx(np.abs(comp.y - run.oof).mean())


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("huber", "loss = 'huber'"),
        ("logloss", "not a loss for a regression"),
        ("rmsle", "negative"),
    ],
)
def test_invalid_custom_loss_is_an_error(loss, message):
    with pytest.raises(ValueError, match=message):
        make_custom_competition(loss, simulate_table("outliers", 300)).prepare()
