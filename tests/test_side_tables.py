"""`kit new` relates side tables without leaks, and their features are tracked like any others."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import create_competition, make_table, split_files
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import kit
from kit.scaffold import create


def make_files():
    """Return a competition with a chain of side tables; its last 100 ids are the test rows."""
    rng = np.random.default_rng(0)
    main = make_table().assign(store_id=rng.integers(0, 20, 300))
    orders = pd.DataFrame({"order_id": range(1000, 1900), "id": rng.integers(0, 300, 900)})
    return split_files(main) | {
        "stores.csv": pd.DataFrame({"id": range(20), "area": rng.random(20)}),
        "orders.csv": orders.assign(total=rng.random(900), channel=rng.choice(["p", "q"], 900)),
        "order_items.csv": pd.DataFrame({"order_id": rng.integers(1000, 1900, 2000), "price": 2.5}),
    }


def get_sections(comp):
    return {name: t.model_dump(exclude_defaults=True) for name, t in comp.settings.tables.items()}


def edit_settings(old, new):
    path = Path("notebooks/toy/competition.toml")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return kit.Competition.load("toy")


def test_relations_are_detected_and_become_features():
    files = make_files()
    comp, output = create_competition(files | {"notes.md": "Read me."})
    assert get_sections(comp) == {
        "orders": {"relation": "one_to_many", "key": "id"},
        "stores": {"relation": "many_to_one", "key": "id", "parent_key": "store_id"},
        "order_items": {"relation": "one_to_many", "key": "order_id", "parent": "orders"},
    }
    assert "orders: one-to-many on id" in output and "notes.md: not a table" in output
    train, test = comp.inputs(side_tables=True)
    assert list(train) == list(test) and list(comp.inputs()[0]) == ["a", "b", "c", "store_id"]
    assert np.allclose(test["stores_area"], files["stores.csv"]["area"][test["store_id"]])
    counts = files["orders.csv"].merge(files["order_items.csv"])["id"].value_counts()
    expected = counts.reindex(comp.test["id"], fill_value=0)
    assert test["orders_order_items_count_sum"].tolist() == expected.tolist()
    relations = comp.list_relations()
    assert relations.set_index("table")["test"]["order_items"] == (expected > 0).mean()
    assert kit.plots.plot_relations(relations)._repr_png_().startswith(b"\x89PNG")


def test_tables_that_could_leak_or_have_no_clear_key_are_unused():
    main = make_table().assign(id=range(0, 2100, 7))
    unused = {
        "original.csv": (main, "it holds the target 'y'"),
        "outcomes.csv": (main[:200][["id"]].assign(cost=1.5), "it covers 100% of train and 0% of"),
        "guesses.csv": (main[200:][["id"]].assign(cost=1.5), "it covers 0% of train and 100% of"),
        "answers.csv": (main[["id"]].assign(z=1 - main["y"]), "its column 'z' holds the target"),
        "grades.csv": (main[["id"]].assign(z=main["a"][:200]), "the test rows lack its column"),
        "logs.csv": (pd.DataFrame({"id": range(5000), "size": 1.5}), "no key clearly relates"),
        "empty.csv": ("id,size\n", "has a header but no rows"),
    }
    comp, output = create_competition(split_files(main) | {k: v[0] for k, v in unused.items()})
    assert not comp.settings.tables
    for name, (_, reason) in unused.items():
        assert any(name in line and reason in line for line in output.splitlines()), output
    pd.testing.assert_frame_equal(comp.inputs(side_tables=True)[0], comp.inputs()[0])


@pytest.mark.parametrize("is_ordered", [True, False])
def test_the_time_rule_applies_by_default(is_ordered):
    rng = np.random.default_rng(0)
    dates = pd.date_range("2024-01-01", periods=300)
    main = make_table().assign(date=dates if is_ordered else rng.permutation(dates))
    main["user_id"] = rng.integers(0, 10, 300)
    visits = pd.DataFrame({"user_id": rng.integers(0, 10, 500), "at": rng.choice(dates, 500)})
    files = {"visits.csv": visits, "weather.csv": main[["date"]].assign(rain=rng.random(300))}
    files["archive.csv"] = visits[visits["at"] < dates[190]]
    files["refunds.csv"] = main[["id"]].assign(paid=main["date"] + pd.Timedelta(days=3), total=1.5)
    comp, output = create_competition(split_files(main) | files)
    assert (comp.settings.folds.time == "date") == is_ordered
    assert ("archive.csv: it covers the training period, but not" in output) == is_ordered
    X = pd.concat(comp.inputs(side_tables=True))
    expected = [
        ((visits["user_id"] == row.user_id) & (visits["at"] < row.date)).sum()
        for row in main.itertuples()
    ]
    assert X["visits_count"].tolist() == expected and X["refunds_total"].isna().all()
    assert np.allclose(X["weather_rain"], files["weather.csv"]["rain"])


def test_train_and_test_parts_are_one_table_that_can_hold_the_only_features():
    main = make_table()
    logs = pd.concat([main[["id", "a"]]] * 2).rename(columns={"id": "row_id"})
    parts = {"logs_train.csv": logs[logs.row_id < 200], "logs_test.csv": logs[logs.row_id >= 200]}
    comp, _ = create_competition(split_files(main[["id", "y"]]) | parts)
    assert comp.settings.tables["logs"].sources == ["logs_train", "logs_test"]
    assert np.allclose(pd.concat(comp.inputs(side_tables=True))["logs_a_mean"], main["a"])


@pytest.mark.parametrize("change", ["table", "relation"])
def test_a_change_makes_features_and_runs_stale(change):
    files = make_files()
    comp, _ = create_competition(files)
    comp.save_features("base", *(X[["a", "orders_count"]] for X in comp.inputs(side_tables=True)))
    run = comp.cross_validate("linear", LogisticRegression(), *comp.features("base"))
    assert not kit.Competition.load("toy").outdated(run)
    if change == "table":
        files["orders.csv"][1:].to_csv("files/orders.csv", index=False)
    else:
        edit_settings("[tables.orders]", "[tables.orders]\nmax_features = 3")
    changed = kit.Competition.load("toy")
    assert changed.tables.fingerprint == comp.tables.fingerprint
    assert "side table" in changed.outdated(run)
    with pytest.raises(ValueError, match="stale: a side table or its relation has changed"):
        changed.features("base")


def test_inference_rebuilds_the_features_for_a_hidden_test_set(monkeypatch):
    def predict_test(comp):
        steps = make_pipeline(kit.features.FillGaps(), kit.features.DropConstant(["c"]))
        comp.save_features("base", *comp.encode(steps, side_tables=True))
        return comp.cross_validate(
            "linear", LogisticRegression(C=0.01), *comp.features("base")
        ).test

    files = make_files()
    create_competition(files)
    visible = edit_settings("# keep_models = true", "keep_models = true")
    expected_features, expected = visible.inputs(side_tables=True), predict_test(visible)
    # The hidden rows are the visible ones with new ids, and one row that has a new level.
    shutil.copytree("files", "hidden", ignore=shutil.ignore_patterns("sample*"))
    added = {"id": 999, "order_id": 5000, "channel": "new", "c": "p", "store_id": 99}
    for name in ("test.csv", "orders.csv"):
        frame = files[name].assign(id=lambda table: table["id"] + 500 * (table["id"] >= 200))
        row = pd.DataFrame([added]).reindex(columns=frame.columns)
        pd.concat([frame, row]).to_csv(f"hidden/{name}", index=False)
    monkeypatch.setenv("KIT_MODE", "inference")
    monkeypatch.setenv("KIT_TRAINED", str(shutil.copytree("data/toy", "trained")))
    hidden = kit.Competition.load("toy", data="hidden")
    train, test = hidden.inputs(side_tables=True)
    pd.testing.assert_frame_equal(train, expected_features[0], check_exact=True)
    assert list(test) == list(train) and test["orders_count"].iloc[-1] == 1
    np.testing.assert_allclose(predict_test(hidden)[:-1], expected, rtol=1e-5)


@pytest.mark.parametrize(
    "section, message",
    [
        ('[tables.early]\nkey = "id"', r"early.csv matches no row of test.csv"),
        ('[tables.original]\nkey = "id"', r"original.csv holds the target 'y' of train.csv"),
        (
            '[tables.early]\nkey = "id"\ntime = "a"\ncutoff = "y"',
            r"cutoff 'y' of early.csv must be",
        ),
        ('[tables.absent]\nkey = "id"', r"no side table 'absent'"),
        ('[tables.early]\nkey = "id"\nparent = "x"', r"parent = 'x', which is not"),
    ],
)
def test_invalid_settings_are_errors(section, message):
    main = make_table()
    files = {"early.csv": main[:200][["id", "a"]], "original.csv": main}
    create_competition(split_files(main) | files)
    comp = edit_settings("[blend]", f'{section}\nrelation = "many_to_one"\n[blend]')
    with pytest.raises(ValueError, match=message):
        comp.inputs(side_tables=True)


def test_telstra_features_match_a_pivot_table(real_data):
    directory = real_data / "competitions/telstra/files"
    create.create_competition("toy", directory, None, {"metric": "logloss"})
    comp = kit.Competition.load("toy")
    assert len(comp.settings.tables) == 4
    logs = pd.read_csv(directory / "log_feature.csv")
    pivot = logs.pivot_table("volume", "id", "log_feature", "sum", fill_value=0)
    actual = comp.inputs(side_tables=True)[1]["log_feature_feature 203_volume_sum"]
    assert actual.tolist() == pivot.loc[comp.test["id"], "feature 203"].tolist()
