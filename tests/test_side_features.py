"""Joins and aggregates agree with a naive implementation, and obey the time rule."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from kit.features import SideFeatures, SideTable

DAY = pd.Timedelta(days=1)


def make_tables(seed=0):
    """Return main rows and events with repeated keys, tied times and missing values."""
    rng = np.random.default_rng(seed)

    def make_times(count):
        times = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 120, count) * 12, "h")
        return pd.Series(times).where(rng.random(count) > 0.05)

    main = pd.DataFrame({"user": rng.integers(0, 14, 40), "time": make_times(40)})
    events = pd.DataFrame(
        {
            "user": np.where(rng.random(300) < 0.05, np.nan, rng.integers(2, 16, 300)),
            "time": make_times(300),
            "amount": np.where(rng.random(300) < 0.2, np.nan, rng.normal(size=300) * 10),
            "channel": rng.choice(np.array(["app", "web", "shop", None]), 300),
            "due": make_times(300),
        }
    )
    return main, events


def make_events_table(events, **options):
    options = {"time": "time", "cutoff": "time", "windows": [7]} | options
    return SideTable("events", events, "one_to_many", "user", **options)


def compute_naive_features(events, user, cutoff, known_in_advance):
    rows = events[events["user"] == user].sort_values("time", kind="stable", na_position="first")
    earlier = rows[rows["time"] < cutoff]
    rows = rows if known_in_advance else earlier
    recent = earlier["time"] >= cutoff - 7 * DAY
    features = {
        "count": len(rows),
        "count_last_7": recent.sum(),
        "time_since_last": (cutoff - earlier["time"]).min() / DAY,
        "time_since_first": (cutoff - earlier["time"]).max() / DAY,
        "mean_interval": (earlier["time"].diff() / DAY).mean(),
        "channel_distinct": rows["channel"].nunique(),
    }
    rows = rows.assign(due_minus_time=(rows["due"] - rows["time"]) / DAY)
    for name in ("amount", "due_minus_time"):
        statistics = rows[name].agg(["mean", "sum", "min", "max", "std"])
        features |= statistics.add_prefix(f"{name}_").to_dict()
        features[f"{name}_sum_last_7"] = rows.loc[recent.index[recent], name].sum()
    for name in ("amount", "due_minus_time", "channel") if len(rows) else ():
        features |= {f"{name}_first": rows[name].iloc[0], f"{name}_last": rows[name].iloc[-1]}
    for level in ("app", "web", "shop"):
        amounts = rows.loc[rows["channel"] == level, "amount"]
        features[f"channel_{level}_count"] = len(amounts)
        features[f"channel_{level}_amount_sum"] = amounts.sum()
    return {f"events_{name}": np.nan if pd.isna(v) else v for name, v in features.items()}


@pytest.mark.parametrize("seed, known_in_advance", [(0, False), (1, False), (2, True)])
def test_aggregates_match_a_naive_implementation(seed, known_in_advance):
    main, events = make_tables(seed)
    table = make_events_table(events, known_in_advance=known_in_advance)
    actual = SideFeatures([table]).fit_transform(main).iloc[:, 2:]
    expected = pd.DataFrame(
        compute_naive_features(events, *row, known_in_advance) for row in main.to_numpy(object)
    )
    assert set(actual) == set(expected)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, check_like=True, rtol=1e-6)


def test_aggregates_without_a_time_match_pandas():
    main, events = make_tables()
    events = events.assign(amount=events["amount"] + 1e9)[["user", "amount", "channel"]]
    table = make_events_table(events, time=None, cutoff=None)
    actual = SideFeatures([table]).fit_transform(main)
    expected = events.groupby("user")["amount"].agg(["mean", "std", "min"]).reindex(main["user"])
    names = [f"events_amount_{name}" for name in expected]
    np.testing.assert_allclose(actual[names], expected, rtol=1e-6)
    counts = pd.crosstab(events["user"], events["channel"]).reindex(main["user"], fill_value=0)
    assert actual["events_channel_web_count"].tolist() == counts["web"].tolist()


def test_the_numbers_of_codes_are_aggregated():
    events = pd.DataFrame({"user": [1, 1, 1, 2], "fault": ["E 3", "E 12", "E 3", "E 7"]})
    table = SideTable("events", events, "one_to_many", "user")
    actual = SideFeatures([table]).fit_transform(pd.DataFrame({"user": [1, 2]}))
    assert actual[["events_fault_mean", "events_fault_max"]].to_numpy().tolist() == [
        [6, 12],
        [7, 7],
    ]


def test_later_side_rows_and_other_main_rows_change_no_earlier_feature():
    main, events = make_tables()
    cutoff = pd.Timestamp("2024-02-05")
    changed = events.copy()
    changed.loc[events["time"] >= cutoff, ["amount", "channel"]] = 1e12, "web"
    changed = pd.concat([changed, changed[changed["time"] >= cutoff]])
    before, after = (
        SideFeatures([make_events_table(frame)]).fit_transform(main) for frame in (events, changed)
    )
    is_early = main["time"] <= cutoff
    pd.testing.assert_frame_equal(
        before[is_early], after[is_early], check_exact=True, check_like=True
    )
    assert not before["events_amount_sum"].equals(after["events_amount_sum"])
    subset = SideFeatures([make_events_table(events)]).fit(main).transform(main[is_early])
    pd.testing.assert_frame_equal(subset, before[is_early])


def test_a_row_with_only_a_date_is_not_earlier_than_a_time_on_that_day():
    main = pd.DataFrame({"user": [1], "time": pd.to_datetime(["2024-01-02 10:00"])})
    events = pd.DataFrame({"user": 1, "time": pd.to_datetime(["2024-01-01", "2024-01-02"])})
    assert SideFeatures([make_events_table(events)]).fit_transform(main)["events_count"][0] == 1


def test_numeric_times_without_a_cutoff_are_relative_to_the_last_training_event():
    events = pd.DataFrame({"user": [1, 1, 2, 3], "time": [1, 20, 10, 25]})
    step = SideFeatures([make_events_table(events, cutoff=None)]).fit(events[["user"]][1:3])
    actual = step.transform(pd.DataFrame({"user": [1, 2, 3]}))
    assert actual["events_time_since_last"].tolist() == pytest.approx([0, 10, -5], abs=1e-9)
    assert actual["events_count_last_7"].tolist() == [1, 0, 0]


def test_the_feature_count_is_bounded_and_unmatched_rows_get_the_same_columns():
    main, events = make_tables()
    step = SideFeatures([make_events_table(events, max_features=9)]).fit(main)
    train, test = step.transform(main), step.transform(main.assign(user=99))
    assert train.shape[1] == 2 + 9 and list(test) == list(train)
    assert "events_amount_mean" in train and not test["events_count"].any()
    step = SideFeatures([make_events_table(events)]).fit(main)
    assert list(step.transform(main.assign(user=99))) == list(step.transform(main))


@pytest.mark.parametrize("dtype", ["int64", "float64", "str", "category", "object"])
def test_a_join_matches_merge_for_any_key_dtype(dtype):
    main = pd.DataFrame({"shop": [3, 1, 9, 3], "day": list("abab")}, index=[7, 5, 6, 4])
    shops = pd.DataFrame({"shop": [1, 3, 3], "day": list("bab"), "size": [10, 20, 30]})
    shops["city"] = ["x", "y", "z"]
    table = SideTable("shops", shops.astype({"shop": dtype}), "many_to_one", ["shop", "day"])
    expected = main.merge(shops, how="left").set_index(main.index)
    expected = expected.rename(columns={"size": "shops_size", "city": "shops_city"})
    pd.testing.assert_frame_equal(SideFeatures([table]).fit_transform(main), expected)


def test_missing_keys_do_not_match_and_large_integer_keys_stay_exact():
    main = pd.DataFrame({"key": pd.array([2**60, 2**60 + 1, None], "Int64")})
    side = main.assign(value=[1, 2, 3])[::-1]
    actual = SideFeatures([SideTable("side", side, "many_to_one", "key")]).fit_transform(main)
    np.testing.assert_array_equal(actual["side_value"], [1, 2, np.nan])


def test_a_join_obeys_the_time_rule():
    main = pd.DataFrame({"user": [1, 1], "time": pd.to_datetime(["2024-01-05", "2024-01-09"])})
    profiles = pd.DataFrame({"user": [1], "created": main["time"][:1], "score": [4]})
    table = SideTable("profile", profiles, "many_to_one", "user", time="created", cutoff="time")
    actual = SideFeatures([table]).fit_transform(main)
    np.testing.assert_array_equal(actual["profile_score"], [np.nan, 4])
    np.testing.assert_array_equal(actual["profile_created_age"], [np.nan, 4])


def test_depth_two_matches_merges():
    rng = np.random.default_rng(0)
    main = pd.DataFrame({"user": rng.integers(0, 9, 30), "time": rng.integers(0, 50, 30)})
    orders = pd.DataFrame({"order_id": range(80), "user": rng.integers(0, 8, 80)})
    orders = orders.assign(time=rng.integers(0, 50, 80), shop_id=rng.integers(0, 5, 80))
    items = pd.DataFrame({"order_id": rng.integers(0, 85, 200), "price": rng.random(200)})
    payments = items.assign(paid=rng.integers(0, 50, 200))
    shops = pd.DataFrame({"shop_id": range(4), "area": rng.random(4), "opened": [0, 9, 20, 40]})
    children = [
        SideTable("items", items, "one_to_many", "order_id"),
        SideTable("payments", payments, "one_to_many", "order_id", time="paid"),
        SideTable("shops", shops, "many_to_one", "shop_id"),
        SideTable("open", shops, "many_to_one", "shop_id", time="opened"),
    ]
    order_table = replace(make_events_table(orders, children=children), name="orders")
    users = pd.DataFrame({"user": range(8), "shop_id": rng.integers(0, 5, 8)})
    shop_orders = SideTable("sales", orders, "one_to_many", "shop_id", time="time")
    user_table = SideTable(
        "users", users, "many_to_one", "user", cutoff="time", children=[children[2], shop_orders]
    )
    actual = SideFeatures([order_table, user_table]).fit_transform(main)
    for index, (user, time) in enumerate(main.to_numpy()):
        earlier, profile = orders[orders["time"] < time], users[users["user"] == user]
        own = earlier[earlier["user"] == user]
        paid = own.merge(payments[payments["paid"] < time])
        expected = {
            "orders_items_price_max_mean": own.merge(items).groupby("order_id").price.max().mean(),
            "orders_payments_price_sum": paid["price"].sum(),
            "orders_shops_area_mean": own.merge(shops)["area"].mean(),
            "orders_open_area_mean": own.merge(shops[shops["opened"] < time])["area"].mean(),
            "users_shops_area": profile.merge(shops)["area"].mean(),
            "users_sales_count": earlier["shop_id"].isin(profile["shop_id"]).sum(),
        }
        row = actual.loc[index, list(expected)].to_numpy(float)
        np.testing.assert_allclose(row, list(expected.values()), rtol=1e-6)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"relation": "many_to_one"}, r"events.csv repeats the key user = .* rows of train.csv"),
        ({"key": "amount"}, r"events.csv matches no row of train.csv"),
        ({"parent_key": "client"}, r"events.csv needs the column 'client' in train.csv"),
        ({"parent_key": ["user", "time"]}, "same number of columns"),
        ({"time": None}, r"events.csv has the dates .* 'time' of train.csv"),
        ({"time": "amount"}, "both be dates or both be numbers"),
        ({"key": "time", "parent_key": "time"}, "no related row is earlier"),
    ],
)
def test_invalid_relations_are_errors(options, message):
    main, events = make_tables()
    table = replace(make_events_table(events, source="events.csv"), **options)
    with pytest.raises(ValueError, match=message):
        SideFeatures([table], "train.csv").fit(main)
