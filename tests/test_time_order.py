"""Under time-ordered folds, no kit transformer uses a future row."""

import numpy as np
import pandas as pd
import pytest
from helpers import get_numeric_features, make_competition, make_table
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import kit
from kit import features
from kit.features.peers import Peers

VOCABULARY = ["red", "green", "blue", "small", "large", "old", "new", "shop", "house", "garden"]


def make_timed_table(seed, changed_from=600):
    """Shuffle the rows within train and test. Rows from index `changed_from` are resampled."""

    def sample_rows(rng):
        return pd.DataFrame(
            {
                "shop": [
                    f"{chr(97 + i % 26)}{chr(97 + i // 26)}" for i in rng.integers(90, size=600)
                ],
                "code": [f"{i}_{j}" for i, j in rng.integers(40, size=(600, 2))],
                "price": np.where(rng.random(600) < 0.1, np.nan, rng.normal(size=600)),
                "size": rng.normal(size=600),
                "note": [" ".join(rng.choice(VOCABULARY, 5)) for _ in range(600)],
            }
        )

    rng = np.random.default_rng(seed)
    order = np.append(rng.permutation(400), 400 + rng.permutation(200))
    frame = pd.concat(
        [sample_rows(rng)[:changed_from], sample_rows(np.random.default_rng(99))[changed_from:]]
    )
    return frame.assign(t=np.arange(600) // 4, id=range(600), y=np.arange(600) % 2).iloc[order]


TRANSFORMERS = {
    "aggregates": features.GroupAggregates("shop", "price", ["mean", "offset", "std", "size"]),
    "frequency": features.FrequencyEncoder("shop"),
    "codes": features.CodeParts("code"),
    "categories": features.Categories("code"),
    "fill": features.FillGaps("price"),
    "summary": features.TextSummary("note"),
    "tfidf": features.Tfidf("note"),
    "scaled": features.ScaledMatrix(bins=3),
    "nested": make_column_transformer((features.GroupAggregates("shop"), ["shop", "price"])),
    "after_sort": make_pipeline(
        FunctionTransformer(lambda X: X.sort_values("size")), features.FrequencyEncoder("shop")
    ),
}


@pytest.mark.parametrize("keep_models", [False, True])
@pytest.mark.parametrize("transformer", TRANSFORMERS.values(), ids=TRANSFORMERS)
def test_future_rows_do_not_change_past_features(transformer, keep_models):
    encoded = []
    for changed_from in (600, 200):
        settings = {"folds": {"time": "t"}, "training": {"keep_models": keep_models}}
        comp = make_competition(frame=make_timed_table(0, changed_from), **settings)
        X = comp.encode(transformer)[0]
        encoded.append(pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X).astype(str))
    is_past = comp.train["id"] < 200
    pd.testing.assert_frame_equal(encoded[0][is_past], encoded[1][is_past])
    assert not encoded[0].equals(encoded[1])


@pytest.mark.parametrize("seed", range(3))
def test_peer_statistics_equal_a_filter_on_key_and_time(seed):
    frame, statistics = make_timed_table(seed).reset_index(drop=True)[:150], ["mean", "max", "size"]
    frame["shop"] = frame["shop"].str[:1]
    peers = Peers(frame["t"].to_numpy() // 10)
    expected = [
        frame["price"][(frame["shop"] == shop) & (peers.times <= time)].agg(statistics)
        for shop, time in zip(frame["shop"], peers.times, strict=True)
    ]
    np.testing.assert_allclose(
        peers.aggregate(frame["shop"], frame[["price"]], statistics), expected
    )
    np.testing.assert_array_equal(peers.count(frame["shop"]), [row["size"] for row in expected])


def test_a_transformer_in_the_pipeline_is_fitted_without_future_rows():
    frame = make_table("regression").assign(t=range(300), shop="a")
    frame["y"] = frame["a"].expanding().mean()
    comp = make_competition(
        "regression", frame, folds={"time": "t"}, training={"keep_models": True}
    )
    select = FunctionTransformer(lambda X: X[["a_mean_by_shop"]])
    model = make_pipeline(features.GroupAggregates("shop", "a"), select, Ridge(1e-9))
    run = comp.cross_validate("m", model, *comp.inputs())
    assert [fitted[-1].coef_[0] for fitted in comp.models(run)] == pytest.approx([1] * 6)


def test_saved_transformers_aggregate_new_test_groups_from_the_test_rows():
    frame = make_table().assign(shop=[f"s{i // 4}" for i in range(300)])
    comp = make_competition(frame=frame, training={"keep_models": True})
    steps = make_pipeline(features.GroupAggregates("shop", "a"), features.FrequencyEncoder("shop"))
    X_test = comp.encode(steps)[1]
    expected = comp.test.groupby("shop")["a"].transform("mean")
    np.testing.assert_allclose(X_test["a_mean_by_shop"], expected)
    assert set(X_test["shop_count"]) == {4}


def test_rows_without_a_time_are_in_no_fold_but_train_the_refit():
    frame = make_table().assign(t=np.where(np.arange(300) % 50 == 7, np.nan, np.arange(300)))
    comp = make_competition(frame=frame, folds={"time": "t"})
    used = np.concatenate([rows for split in comp.problem.splits for rows in split])
    assert set(range(200)) - set(used) == {7, 57, 107, 157}
    X, X_test = get_numeric_features(comp)
    run = comp.cross_validate("m", LogisticRegression(), X, X_test)
    np.testing.assert_allclose(
        run.test, LogisticRegression().fit(X, comp.y).predict_proba(X_test)[:, 1]
    )
    assert comp.cross_validate("boosted", kit.models.LightGBM(), X, X_test).cv > 0.8
