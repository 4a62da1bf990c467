from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import get_numeric_features, make_competition, make_table
from scipy.stats import rankdata
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from kit.ensemble import blending
from kit.models import Linear


def cross_validate_per_column(comp, model):
    return [comp.cross_validate(c, model, comp.train[[c]], comp.test[[c]]) for c in "ab"]


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_blend_of_complementary_runs_beats_each_run(task):
    comp = make_competition(task, make_table(task, 900))
    runs = cross_validate_per_column(
        comp, LinearRegression() if task == "regression" else LogisticRegression()
    )
    np.testing.assert_allclose(comp.blend(method="mean").test, (runs[0].test + runs[1].test) / 2)
    weights = np.array(comp.blend(method="hill").details["mix"]["weights"])
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    blend = comp.blend()
    assert blend.details["mix"]["method"] == "stack" and comp.runs()["name"][0] == "ensemble"
    assert "ensemble@3 is better" in repr(comp.compare(blend, "a"))
    assert comp.score(comp.write_submission(blend), "truth.csv")["score"] == pytest.approx(
        blend.cv, rel=0.2
    )


@pytest.mark.parametrize("method", ["hill", "stack", None])
def test_blend_of_a_fold_does_not_depend_on_its_validation_labels(method):
    comp = make_competition()
    runs, fold = cross_validate_per_column(comp, LogisticRegression()), comp.fold_ids == 0
    before = blending.blend_runs(comp.problem, runs, method)[0]
    comp.problem.y[fold] = 1 - comp.problem.y[fold]
    after = blending.blend_runs(comp.problem, runs, method)[0]
    np.testing.assert_array_equal(before[fold], after[fold])
    assert not np.allclose(before[~fold], after[~fold])


def test_best_run_is_selected_when_no_blend_beats_it():
    comp = make_competition("regression", make_table().assign(y=lambda t: t["a"]))
    best, _ = cross_validate_per_column(comp, LinearRegression())
    assert comp.blend().sources == {"a@1": 1.0}
    np.testing.assert_array_equal(comp.run("ensemble").test, best.test)


def test_default_blend_reports_skipped_runs(capsys):
    comp = make_competition(folds={"seed": 1})
    comp.cross_validate("old", LogisticRegression(), *get_numeric_features(comp))
    comp = make_competition(blend={"exclude": ["b"]})
    cross_validate_per_column(comp, LogisticRegression())
    comp.cross_validate("untested", LogisticRegression(), get_numeric_features(comp)[0])
    assert list(comp.blend().sources) == ["a@1"]
    output = capsys.readouterr().out
    assert all(text in output for text in ("old@1: the folds", "b@1: it is excluded", "untested@1"))
    with pytest.raises(ValueError, match="folds changed"):
        comp.blend(["a", "old"])


def test_predictions_of_integer_targets_are_rounded_if_that_lowers_the_absolute_error():
    frame = make_table().assign(y=lambda t: (t["a"] > 0) * 3)
    comp = make_competition("regression", frame, metric="mae")
    add_noise = FunctionTransformer(lambda X: (X[["a"]] > 0) + X[["b"]].to_numpy() / 30)
    comp.cross_validate(
        "m", make_pipeline(add_noise, LinearRegression()), *get_numeric_features(comp)
    )
    assert comp.blend().cv == 0


def test_compare_gives_the_paired_standard_error():
    comp = make_competition("regression", make_table("regression", 3000), metric="mae")
    a, b = cross_validate_per_column(comp, LinearRegression())
    differences = (a.oof - comp.y).abs() - (b.oof - comp.y).abs()
    comparison = comp.compare("a", "b")
    assert comparison.difference == pytest.approx(differences.mean())
    assert comparison.standard_error == pytest.approx(differences.sem(), rel=0.25)


def test_external_submission_is_joined_by_id_and_has_no_cv():
    comp = make_competition("regression")
    run = comp.cross_validate("m", DummyRegressor(), *get_numeric_features(comp))
    truth = pd.read_csv("truth.csv")
    truth[::-1].to_csv("external.csv", index=False)
    blended = comp.blend_file(run, "external.csv", weight=0.25)
    np.testing.assert_allclose(blended.test, 0.75 * run.test + 0.25 * truth["y"])
    comp.write_submission(blended)
    assert comp.log.read_entries()[-1]["cv"] is None


def test_each_segment_gets_separate_weights_unless_it_is_pinned():
    comp = make_competition("regression", make_table("regression", 900))
    train, test = comp.inputs()
    rng = np.random.default_rng(0)
    for name in "pq":  # Each run has signal in only one segment.
        X, X_test = (
            (2 * t[["a"]].sub(t["b"] / 2, axis=0)).where(
                t["c"] == name, rng.normal(size=(len(t), 1))
            )
            for t in (train, test)
        )
        comp.cross_validate(name, LinearRegression(), X, X_test)
    blend = comp.blend(method="stack", by=(train["c"], test["c"]), pinned={"r": "q"})
    segments = blend.details["mix"]["parts"]
    assert np.argmax(segments["p"]["weights"]) == 0 and np.argmax(segments["q"]["weights"]) == 1
    assert np.array_equal(blend.test[test["c"] == "r"], comp.run("q").test[test["c"] == "r"])
    segmented_score, global_score = (
        comp.blend(method="stack", by=by).cv for by in [(train["c"], test["c"]), None]
    )
    assert segmented_score < 0.95 * global_score


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_hill_climbing_on_preselected_candidates_scores_as_well_as_on_all_runs(task, monkeypatch):
    comp, rng = make_competition(task, make_table(task, 1500)), np.random.default_rng(0)
    X, model = get_numeric_features(comp)[0], Linear(bins=0, penalty=1)
    for i in range(18):
        comp.cross_validate(f"m{i}", model, X + rng.normal(0, 0.4 + i / 20, X.shape))
    preselected = comp.blend(method="hill")
    monkeypatch.setattr("kit.ensemble.solvers._MAX_CANDIDATE_RUNS", 99)
    exhaustive = comp.blend(method="hill", name="exhaustive")
    assert sum(preselected.sources.values()) == pytest.approx(1) and len(preselected.sources) > 3
    assert (
        comp.task.get_signed_score(preselected.cv)
        > comp.task.get_signed_score(exhaustive.cv) - 0.002
    )


def test_the_choice_among_many_noise_runs_does_not_raise_the_blends_score():
    comp, rng = make_competition(frame=make_table(n=600)), np.random.default_rng(0)
    template = comp.cross_validate("m", LogisticRegression(), *get_numeric_features(comp))
    best_scores, blend_scores = [], []
    for _ in range(12):
        runs = [replace(template) for _ in range(15)]
        for run in runs:
            run.oof = rng.random(400)
        record = blending.blend_runs(comp.problem, runs, None)[2]
        best_scores.append(max(record["details"]["tried"].values()))
        blend_scores.append(record["cv"])
    assert np.mean(best_scores) > 0.54 and np.mean(blend_scores) == pytest.approx(0.5, abs=0.025)


def test_a_rank_blend_has_the_order_of_the_mean_rank_and_the_scale_of_a_probability():
    frame = make_table("regression", 1500)
    comp = make_competition(frame=frame.assign(y=(frame["y"] > 23).astype(int)))
    runs = cross_validate_per_column(comp, LogisticRegression())
    blend = comp.blend(method="rank")
    mean_rank = rankdata(runs[0].test) + rankdata(runs[1].test)
    assert np.all(np.diff(mean_rank[np.argsort(blend.test)]) >= 0)
    assert blend.test.mean() == pytest.approx(comp.y.mean(), abs=0.02)
    comp.test[["id"]].assign(y=rankdata(runs[1].test) / 500).to_csv("ranks.csv", index=False)
    blended = comp.blend_file("a", "ranks.csv")
    assert blended.test.mean() == pytest.approx(runs[0].test.mean(), abs=1e-3)
