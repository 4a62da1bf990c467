import numpy as np
import pandas as pd
import pytest
from helpers import get_numeric_features, make_competition, make_table
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import kit
from kit.models import ExtraTrees, LightGBM, SelfTraining


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_equals_manual_pseudo_labelling_in_each_fold(task, soft):
    comp = make_competition(task)
    (X, X_test), teacher = get_numeric_features(comp), LogisticRegression(C=0.002, tol=1e-8)
    run = comp.cross_validate("m", SelfTraining(teacher, soft=soft, weight=0.5), X, X_test)
    is_validation = comp.fold_ids == 0
    X_train, y = X[~is_validation], comp.y[~is_validation].to_numpy()
    probabilities = teacher.fit(X_train, y).predict_proba(X_test)
    if not soft:
        probabilities = probabilities == probabilities.max(axis=1, keepdims=True)
    expected = teacher.fit(
        pd.concat([X_train, *[X_test] * len(teacher.classes_)]),
        np.append(y, teacher.classes_.repeat(100)),
        np.append(np.ones(len(y)), 0.5 * probabilities.T.ravel()),
    ).predict_proba(X[is_validation])
    np.testing.assert_allclose(
        run.oof[is_validation], expected[:, 1] if task == "binary" else expected, atol=1e-6
    )


@pytest.mark.parametrize("folds", [{}, {"group": "g"}, {"time": "g"}])
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_folds_predictions_do_not_depend_on_its_labels(task, folds):
    frame = make_table(task).assign(g=np.arange(300) // 5)
    steps = kit.features.TargetEncoder(), LightGBM(learning_rate=0.3, patience=5)
    model, predictions = SelfTraining(make_pipeline(*steps), soft=True), []
    for _ in range(2):
        comp = make_competition(task, frame, folds=folds | {"stratify": False})
        rows = np.flatnonzero(comp.fold_ids == 2)
        predictions.append(comp.cross_validate("m", model, *comp.inputs()).oof)
        frame.loc[rows, "y"] = 1 - frame.loc[rows, "y"]
    np.testing.assert_array_equal(predictions[0][rows], predictions[1][rows])
    assert not np.allclose(*(oof[comp.fold_ids == 3] for oof in predictions))


def test_threshold_and_multilabel_target():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = (X[:200] > 0).astype(int)
    confidence = LogisticRegression().fit(X[:200], y[:, 0]).predict_proba(X[200:]).max(axis=1)
    model = SelfTraining(LogisticRegression(), X[200:], threshold=0.9).fit(X[:200], y[:, 0])
    assert model.pseudo_labelled_count_ == np.sum(confidence >= 0.9)
    model = SelfTraining(ExtraTrees(n_estimators=20), X[200:], soft=True).fit(X[:200], y)
    assert model.score(X[200:], (X[200:] > 0).astype(int)) > 0.85


def test_can_be_tuned_and_raises_without_unlabelled_rows():
    comp = make_competition("regression")
    space = {"weight": (0.1, 1.0)}
    run = comp.tune("m", SelfTraining(Ridge()), *get_numeric_features(comp), space=space, trials=2)
    assert run.cv < 1
    with pytest.raises(ValueError, match="outermost estimator"):
        comp.cross_validate("m", make_pipeline(SelfTraining(Ridge())), *get_numeric_features(comp))


@pytest.mark.parametrize("selection", ["all", "few", "mixed", "array", "without X_test"])
def test_extra_rows_from_the_test_set_are_rejected(selection):
    comp = make_competition()
    X, X_test = get_numeric_features(comp)
    rows = {
        "few": X_test[:5],
        "mixed": pd.concat([make_table(seed=3)[["a", "b"]], X_test[::4]]),
        "array": X_test.to_numpy(),
    }.get(selection, X_test)
    extra = kit.Extra(rows, np.arange(len(rows)) % 2)
    X_test = None if selection == "without X_test" else X_test
    with pytest.raises(ValueError, match=r"are test rows.*SelfTraining"):
        comp.cross_validate("m", LogisticRegression(), X, X_test, extra=extra)


def test_an_external_dataset_that_overlaps_train_and_test_equally_is_accepted():
    comp = make_competition()
    external = pd.concat([make_table(seed=3), make_table()[::4]])
    extra = kit.Extra(external[["a", "b"]], external["y"])
    run = comp.cross_validate("m", LogisticRegression(), *get_numeric_features(comp), extra=extra)
    assert "375 extra rows were trained on. 50 are duplicates" in run.notes[0]
