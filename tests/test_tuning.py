import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import get_numeric_features, make_competition, make_table, write_notebook
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import kit
from kit.execution.runner import select_notebooks
from kit.io.files import remove_path
from kit.kaggle.push import Push
from kit.kaggle.versions import Version, record_push
from kit.models.spaces import get_default_space
from kit.training.estimator_adapter import fit_estimator
from kit.training.tuning import group_folds_by_search
from kit.workspace.paths import list_bundled_competitions

ALPHA = {"alpha": (1e-2, 1e5, "log")}


class NoiseRegressor(RegressorMixin, BaseEstimator):
    """Predicts noise that depends on `seed`, so any improvement from a search is chance."""

    def __init__(self, seed=0):
        self.seed = seed

    def fit(self, X, y):
        return self

    def predict(self, X):
        return 20 + 3 * np.sin(X["a"].to_numpy() * 1e4 * (self.seed + 1))


@pytest.fixture
def fit_spy(monkeypatch):
    """Count the fits, and raise KeyboardInterrupt after `max_count` of them."""
    spy = SimpleNamespace(count=0, max_count=np.inf)

    def count_and_fit(estimator, training_set, context):
        if spy.count >= spy.max_count:
            raise KeyboardInterrupt
        spy.count += 1
        return fit_estimator(estimator, training_set, context)

    monkeypatch.setattr("kit.training.cross_validation.fit_estimator", count_and_fit)
    return spy


def test_tuning_corrects_a_bad_penalty_and_each_fold_uses_its_best_parameters():
    comp = make_competition("regression")
    X, X_test = get_numeric_features(comp)
    run = comp.tune("tuned", Ridge(1e4), X, X_test, space=ALPHA, trials=12)
    assert run.cv < 0.5 * comp.cross_validate("bad", Ridge(1e4), X).cv
    for search in run.details["searches"]:
        for fold in search["folds"]:
            is_validation = comp.fold_ids == fold
            model = Ridge(**search["params"]).fit(X[~is_validation], comp.y[~is_validation])
            np.testing.assert_allclose(run.oof[is_validation], model.predict(X[is_validation]))
    assert comp.blend().cv <= run.cv


@pytest.mark.parametrize("folds", [{}, {"group": "g"}, {"time": "g"}, {"repeats": 2, "count": 3}])
def test_a_search_sees_only_rows_that_all_its_folds_train_on(folds):
    frame = make_table("regression").assign(g=lambda t: t["id"] // 10)
    splits = make_competition("regression", frame, folds=folds).problem.splits
    searches = group_folds_by_search(splits)
    assert sorted(fold for search_folds, _ in searches for fold in search_folds) == list(
        range(len(splits))
    )
    assert len(searches) < len(splits)
    for search_folds, rows in searches:
        assert all(np.isin(rows, splits[fold][0]).all() for fold in search_folds)


def test_labels_of_a_fold_do_not_affect_the_parameters_that_predict_it():
    def find_best_params(frame):
        comp = make_competition("regression", frame)
        run = comp.tune(
            "t", NoiseRegressor(), comp.train[["a"]], space={"seed": (0, 9999)}, trials=25
        )
        return comp, [search["params"] for search in run.details["searches"]]

    frame = make_table("regression")
    comp, before = find_best_params(frame)
    rows = np.flatnonzero(comp.fold_ids < 3)
    frame.loc[rows, "y"] = np.random.default_rng(0).permutation(frame.loc[rows, "y"])
    after = find_best_params(frame)[1]
    assert after[0] == before[0] and after[1] != before[1]


def test_an_interrupted_search_resumes_to_the_same_result_and_repeats_no_fit(fit_spy):
    comp = make_competition("regression")

    def run_search():
        return comp.tune("t", Ridge(1e4), *get_numeric_features(comp), space=ALPHA, trials=10)

    uninterrupted, expected_fit_count = run_search(), fit_spy.count
    assert run_search().reused and fit_spy.count == expected_fit_count
    expected = uninterrupted.test
    remove_path(comp.paths.output_directory / "runs")
    remove_path(comp.store.cache)
    fit_spy.count = 0
    fit_spy.max_count = 17
    with pytest.raises(KeyboardInterrupt):
        run_search()
    fit_spy.max_count = np.inf
    np.testing.assert_array_equal(run_search().test, expected)
    assert fit_spy.count == expected_fit_count


def test_pruning_saves_fits(fit_spy):
    comp = make_competition("regression")
    comp.tune("all", Ridge(), *get_numeric_features(comp), space=ALPHA, trials=16, prune=False)
    unpruned_count = fit_spy.count
    remove_path(comp.store.cache)
    run = comp.tune("some", Ridge(), *get_numeric_features(comp), space=ALPHA, trials=16)
    assert fit_spy.count - unpruned_count < 0.7 * unpruned_count
    assert all(search["trials"] == 16 and search["pruned"] for search in run.details["searches"])


def test_expired_timeout_gives_the_default_parameters():
    comp = make_competition("regression", tuning={"minutes": 1e-9})
    run = comp.tune("t", Ridge(), *get_numeric_features(comp), space=ALPHA)
    np.testing.assert_array_equal(
        run.oof, comp.cross_validate("r", Ridge(), *get_numeric_features(comp)).oof
    )


def test_kit_models_have_default_spaces_inside_pipelines():
    comp = make_competition("multiclass")
    model = make_pipeline(kit.features.TargetEncoder(), kit.models.LightGBM(n_estimators=20))
    assert "lightgbm__num_leaves" in get_default_space(model)
    run = comp.tune("t", model, *comp.inputs(), trials=2, refit=True)
    assert run.cv < np.log(3) and run.test.shape == (100, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": ALPHA}, "minutes"),
        ({"trials": 3}, "no default space"),
        ({"trials": 3, "space": {"alpha": 5}}, "space of alpha"),
        ({"trials": 3, "space": {"alfa": [1]}}, "alfa"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(options, message):
    comp = make_competition("regression")
    with pytest.raises(ValueError, match=message):
        comp.tune("t", Ridge(), *get_numeric_features(comp), **options)


def test_the_tuning_notebook_needs_a_budget():
    directory = kit.Competition.load("template").paths.notebooks
    assert directory / "07_tuning.ipynb" not in select_notebooks(directory)
    path = Path(directory, "competition.toml")
    path.write_text(path.read_text().replace("# trials = 50", "trials = 50"))
    assert directory / "07_tuning.ipynb" in select_notebooks(directory)


def test_notebook_that_only_tunes_is_included_in_inference():
    comp = make_competition(training={"keep_models": True}, kaggle={"competition": "toy"})
    write_notebook("1_tuning.ipynb", 'comp.tune("t", model, X, X_test, trials=2)')
    write_notebook("2_plots.ipynb", "kit.plots.target(comp.y)")
    paths = Push(comp.paths, comp.settings, inference=True).notebook_paths
    assert [path.name for path in paths] == ["1_tuning.ipynb"]


def test_inference_does_not_wait_for_a_tuning_notebook_without_a_budget():
    comp = make_competition(training={"keep_models": True}, kaggle={"competition": "toy"})
    shutil.copytree(
        list_bundled_competitions()["template"],
        comp.paths.notebooks,
        ignore=shutil.ignore_patterns("*.toml"),
        dirs_exist_ok=True,
    )
    version = Version("a/kit-toy", 1, [1, 2, 3, 4, 5, 6, 8], None, False, False, True, [], "")
    record_push(comp.paths, version)
    assert Push(comp.paths, comp.settings, inference=True).upstream_versions == [version]
