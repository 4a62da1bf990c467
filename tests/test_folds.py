from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import get_numeric_features, make_competition, make_table
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from kit.folds import Folds, InnerFolds, TimeFolds


@pytest.mark.parametrize("n_groups", [7, 60, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_groups_never_cross_folds_and_each_row_is_validated_once(seed, n_groups):
    rng = np.random.default_rng(seed)
    groups, y = rng.integers(n_groups, size=9000), rng.random(9000) < 0.2
    splits = list(Folds(5, True, 1, seed).split(y, y, groups))
    assert sorted(np.concatenate([validation_indices for _, validation_indices in splits])) == list(
        range(9000)
    )
    for train_indices, validation_indices in splits:
        assert not set(groups[train_indices]) & set(groups[validation_indices])
        assert y[validation_indices].mean() == pytest.approx(0.2, abs=0.04)


def test_stratified_folds_balance_each_class():
    y = np.repeat([0, 1, 2], [80, 17, 3])
    counts = np.array(
        [
            np.bincount(y[validation_indices], minlength=3)
            for _, validation_indices in Folds(5, True).split(y, y)
        ]
    )
    assert np.ptp(counts, axis=0).max() <= 1


def test_time_folds_train_only_on_earlier_rows():
    times = np.random.default_rng(0).integers(30, size=200)
    splits = list(TimeFolds(4).split(times, None, times))
    assert len(splits) == 4
    assert all(
        times[train_indices].max() < times[validation_indices].min()
        for train_indices, validation_indices in splits
    )


def test_inner_folds_ignore_fewer_than_three_groups():
    assert len(list(InnerFolds(groups=np.arange(20) % 2).split(np.zeros(20)))) == 5
    assert len(list(InnerFolds(groups=np.arange(20) % 3).split(np.zeros(20)))) == 3


def test_duplicates_share_a_fold_unless_test_rows_repeat_training_rows():
    repeated = make_table(n=60).sample(300, replace=True, random_state=0).assign(id=range(300))
    new_test = pd.concat([repeated[:200], make_table(seed=1)[200:]])
    for frame, folds, is_grouped in [
        (new_test, {}, True),
        (new_test, {"duplicates": False}, False),
        (repeated, {}, False),
        (repeated, {"duplicates": True}, True),
    ]:
        comp = make_competition(frame=frame, folds=folds)
        fold_counts = pd.Series(comp.fold_ids).groupby(comp.train["a"]).nunique()
        assert (fold_counts.max() == 1) == is_grouped


def test_duplicates_do_not_chain_groups_and_are_still_not_trained_on():
    frame = make_table(n=600).assign(patient=np.arange(600) // 4)
    frame.loc[3:399:4, ["a", "b", "c"]] = frame.loc[4:400:4, ["a", "b", "c"]].to_numpy()
    comp = make_competition(frame=frame, folds={"group": "patient"}, drop=["patient"])
    assert np.ptp(np.bincount(comp.fold_ids)) <= 8
    for train_indices, validation_indices in comp.problem.splits:
        for _, column in comp.train[["a", "patient"]].items():
            assert not set(column[train_indices]) & set(column[validation_indices])


def test_few_groups_give_fewer_folds_and_a_note():
    comp = make_competition(frame=make_table().assign(g=np.arange(300) % 3), folds={"group": "g"})
    notes = " ".join(
        comp.cross_validate("m", LogisticRegression(), *get_numeric_features(comp)).notes
    )
    assert "there are 3" in notes and "inner splits go by row" in notes


def test_rows_in_no_validation_fold_are_nan_and_excluded_from_blends():
    days = pd.date_range("2020-01-01", periods=300)[::-1]
    comp = make_competition(frame=make_table().assign(day=days), folds={"time": "day"})
    for name, strength in {"weak": 0.01, "strong": 10}.items():
        run = comp.cross_validate(name, LogisticRegression(C=strength), *get_numeric_features(comp))
    for oof in (run.oof, comp.blend(method="stack").oof):
        np.testing.assert_array_equal(np.isnan(oof), comp.fold_ids == -1)
    assert comp.fold_ids[-1] == -1 and comp.fold_ids[0] == 4
    assert run.details["refit"]


@pytest.mark.parametrize("is_shared", [True, False])
def test_time_folds_share_groups_only_if_the_test_set_does(is_shared):
    groups = np.arange(300) % 10 if is_shared else np.arange(300) // 8
    frame = make_table().assign(t=range(300), g=groups)
    comp = make_competition(frame=frame, folds={"time": "t", "group": "g"})
    overlaps = [set(groups[train]) & set(groups[rows]) for train, rows in comp.problem.splits]
    assert any(overlaps) == is_shared


def test_repeats_use_different_splits():
    problem = make_competition(folds={"repeats": 2}).problem
    assert len(problem.splits) == 10
    assert not np.array_equal(problem.splits[0][1], problem.splits[5][1])


def test_custom_fold_column_is_used_but_cannot_split_a_group():
    frame = make_table().assign(fold=np.arange(300) % 4, g=np.arange(300) // 2)
    comp = make_competition(frame=frame, folds={"column": "fold", "group": "g"})
    np.testing.assert_array_equal(comp.fold_ids, comp.train["fold"])
    assert "fold" not in comp.inputs()[0]
    for train_indices, validation_indices in comp.problem.splits:
        assert not set(comp.groups[train_indices]) & set(comp.groups[validation_indices])


def test_any_scikit_learn_splitter_is_accepted():
    frame = make_table().assign(g=np.arange(300) % 11)
    Path("notebooks/toy").mkdir()
    Path("notebooks/toy/splitters.py").write_text(
        "from sklearn.model_selection import GroupKFold\nsplitter = GroupKFold(3)"
    )
    comp = make_competition(frame=frame, folds={"splitter": "splitters:splitter", "group": "g"})
    for i, (_, validation_indices) in enumerate(
        GroupKFold(3).split(comp.train, groups=comp.groups)
    ):
        assert set(comp.fold_ids[validation_indices]) == {i}
    comp = make_competition(folds={"splitter": "sklearn.model_selection:KFold", "count": 4})
    assert np.bincount(comp.fold_ids).tolist() == [50] * 4


def test_inner_folds_on_a_subset_of_an_array_use_the_groups_passed_to_split():
    groups = np.arange(60) // 5
    for train_indices, validation_indices in InnerFolds(groups=groups).split(
        np.zeros((40, 1)), None, groups[:40]
    ):
        assert not set(groups[train_indices]) & set(groups[validation_indices])
