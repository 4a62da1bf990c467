"""Equivalent values are equal in the train and test tables, whatever their format or dtype."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import create_competition, make_table, split_files
from pyarrow import parquet

import kit
from kit.io.inputs import append_rows, row_hashes

ROW_COUNT = 60
rng = np.random.default_rng(0)
AMOUNTS = pd.Series(rng.normal(0, 3000, ROW_COUNT).round(2))
THOUSANDTHS = pd.Series(rng.integers(1001, 9999, ROW_COUNT) / 1000)
RATES = pd.Series(rng.integers(1, 999, ROW_COUNT) / 1000)
FLAGS = pd.Series(rng.random(ROW_COUNT) < 0.5)
CODES = pd.Series(rng.choice([7, 42, 120], ROW_COUNT))
COLORS = pd.Series(rng.choice(["Red", "Green", "Blue"], ROW_COUNT))
DAYS = pd.Series(
    pd.Timestamp("1931-01-01") + pd.to_timedelta(rng.integers(0, 25_000, ROW_COUNT), "D")
)
SECONDS = pd.Series(pd.to_timedelta(rng.integers(60, 3000, ROW_COUNT), "s"))
INSTANTS = pd.Series(pd.to_datetime(rng.integers(1.6e9, 1.7e9, ROW_COUNT), unit="s", utc=True))
LOCAL = INSTANTS.dt.tz_convert("America/New_York")


def format_comma(values, pattern):
    return values.map(pattern.format).str.translate(str.maketrans(",.", ".,"))


# The columns of each dict are equivalent. A key's prefix, "parquet" or ";", sets the file format.
EQUIVALENT_COLUMNS = [
    {
        "number": AMOUNTS,
        "currency": AMOUNTS.map("${:,.2f}".format),
        ";decimal comma": format_comma(AMOUNTS, "{:,.2f}"),
        "parquet text": AMOUNTS.map("{:.2f} USD".format),
        "parquet float32": AMOUNTS.astype("float32"),
    },
    {"fraction": RATES, "percent": RATES.map("{:.1%}".format)},
    {
        "boolean": FLAGS,
        "integer": FLAGS.astype(int),
        "float": FLAGS.astype(float),
        "yes": FLAGS.map({True: "Yes", False: "No"}),
        "letter": FLAGS.map({True: "t", False: "f"}),
        "parquet nullable": FLAGS.astype("boolean"),
        "parquet category": FLAGS.map({True: "Y", False: "N"}).astype("category"),
    },
    {
        "padded": CODES.map("{:03}".format),
        "integer": CODES,
        "float": CODES.astype(float),
        "parquet float": CODES.astype(float),
        "parquet text": CODES.astype(str),
        "parquet category": CODES.astype("category"),
    },
    {
        "title": COLORS,
        "upper": COLORS.str.upper(),
        "parquet padded": COLORS + " ",
        "parquet category": COLORS.astype(pd.CategoricalDtype(["Red", "Blue", "Green"])),
    },
    {
        "iso": DAYS,
        "day first": DAYS.dt.strftime("%d/%m/%Y"),
        "month first": DAYS.dt.strftime("%m/%d/%y"),
        "parquet date": DAYS.dt.date,
    },
    {
        "pandas": SECONDS,
        "minutes": SECONDS.map(lambda t: f"{t.seconds // 60}:{t.seconds % 60:02}"),
        "iso": SECONDS.map(pd.Timedelta.isoformat),
        "parquet": SECONDS,
    },
    {
        "utc": INSTANTS.dt.strftime("%Y-%m-%d %H:%M:%S UTC"),
        "offset": LOCAL.astype(str),
        "parquet utc": INSTANTS,
        "parquet local": LOCAL,
    },
]
PAIRS = [
    pytest.param((a, group[a]), (b, group[b]), id=f"{index}: {a} / {b}")
    for index, group in enumerate(EQUIVALENT_COLUMNS)
    for a in group
    for b in group
    if a != b
]


def load_inputs(train_column, test_column, **settings):
    files = {}
    for role, (format_name, values) in {"train": train_column, "test": test_column}.items():
        frame = pd.DataFrame(
            {"id": range(len(values)), "n": np.arange(len(values)) % 9, "x": values}
        )
        frame = frame.assign(y=frame["id"] / 7) if role == "train" else frame
        if format_name.startswith("parquet"):
            files[f"{role}.parquet"] = frame
        else:
            delimiter = ";" if format_name.startswith(";") else ","
            frame = frame.astype({"y": int}) if role == "train" else frame
            files[f"{role}.csv"] = frame.to_csv(sep=delimiter, index=False)
    settings = {"id": "id", "target": ["y"], "metric": "rmse", "task": "regression"} | settings
    return create_competition(files, **settings)[0].inputs()


@pytest.mark.parametrize(("train_column", "test_column"), PAIRS)
def test_equal_values_are_equal_in_both_tables(train_column, test_column):
    train, test = load_inputs(train_column, test_column)
    assert "x" in train and test["x"].notna().all()
    np.testing.assert_array_equal(row_hashes(train), row_hashes(test))
    assert append_rows(train, test)["x"].dtype.kind in (train["x"].dtype.kind, "f")
    assert append_rows(train, test)["x"].nunique() == train["x"].nunique()


@pytest.mark.parametrize(
    ("train_column", "test_column"),
    [
        (("", THOUSANDTHS), (";", format_comma(THOUSANDTHS, "{:.3f}"))),
        ((";", format_comma(THOUSANDTHS, "{:.4f}")), ("", THOUSANDTHS.map("{:.3f}".format))),
        (("", format_comma(THOUSANDTHS, "{:.4f}")), ("", format_comma(THOUSANDTHS, "{:.3f}"))),
        (("", THOUSANDTHS * 1000 // 1), (";", (THOUSANDTHS * 1000 // 1).map("{:,.0f}".format))),
    ],
)
def test_the_training_table_determines_ambiguous_digits(train_column, test_column):
    train, test = load_inputs(train_column, test_column)
    assert test["x"].tolist() == train["x"].tolist()


def test_the_training_table_determines_the_date_order_and_the_century():
    train_column = "", DAYS.dt.strftime("%d/%m/%y")
    _, test = load_inputs(train_column, ("", pd.Series(["02/04/31", "03/04/32"])))
    assert test["x"].tolist() == list(pd.to_datetime(["1931-04-02", "1932-04-03"]))


def test_an_invalid_cell_in_one_table_leaves_both_numeric():
    with pytest.warns(UserWarning, match="test.csv, line 5: 'unknown' is not a number"):
        train, test = load_inputs(("", AMOUNTS), ("", AMOUNTS.mask(AMOUNTS.index == 3, "unknown")))
    pd.testing.assert_series_equal(test["x"], train["x"].mask(AMOUNTS.index == 3))


def test_missing_categories_are_equal_in_both_tables():
    colors = COLORS.mask(FLAGS)
    train, test = load_inputs(("", colors.fillna("NA")), ("parquet", colors))
    assert test["x"].tolist() == train["x"].tolist()


def test_levels_that_differ_by_case_are_not_merged():
    _, test = load_inputs(("", pd.Series(["aB", "Ab", "cd"] * 20)), ("", pd.Series(["CD", "Ab"])))
    assert test["x"].tolist() == ["CD", "Ab"]


@pytest.mark.parametrize(
    ("train_values", "test_values", "message"),
    [
        (AMOUNTS, AMOUNTS.map("{} kg".format), "has numbers in this column.*--text"),
        (AMOUNTS, DAYS, "has numbers in this column"),
        (AMOUNTS.map("${}".format), AMOUNTS.map("€{}".format), "in EUR.*in USD"),
        (INSTANTS.dt.tz_localize(None), LOCAL, "only the test table has a time zone"),
        (DAYS, pd.Series(["02/04/2021"] * 3), "--day-first"),
    ],
)
def test_values_that_cannot_be_matched_report_their_line(train_values, test_values, message):
    with pytest.raises(ValueError, match=f"test.csv, line 2, column 'x'.*{message}"):
        load_inputs(("", train_values), ("", test_values))
    assert list(load_inputs(("", train_values), ("", test_values), drop=["x"])[0]) == ["n"]


def test_a_readers_frames_have_the_same_schema():
    Path("my_reader.py").write_text(
        "import pandas as pd\n"
        "def read(directory):\n"
        "    return [pd.read_json(directory / f'{role}.json') for role in ('train', 'test')]\n"
    )
    train = pd.DataFrame(
        {"id": range(ROW_COUNT), "price": AMOUNTS.map("${:,.2f}".format), "f": FLAGS}
    )
    test = pd.DataFrame({"ID": range(ROW_COUNT), "Price": AMOUNTS, "f": FLAGS.astype(int)})
    files = {"train.json": train.assign(y=RATES).to_json(), "test.json": test.to_json()}
    comp, _ = create_competition(files, **{"data.reader": "my_reader.py:read"})
    assert comp.settings.data.reader == "my_reader:read"
    for inputs in comp.inputs():
        assert inputs.to_dict("list") == {"price": pytest.approx(list(AMOUNTS)), "f": list(FLAGS)}


@pytest.mark.parametrize("empty", [np.nan, "NA", "?"])
@pytest.mark.parametrize("name", ["b", "c"])
def test_a_column_that_is_empty_in_the_test_table_is_dropped(name, empty):
    files = split_files(make_table())
    files["test.csv"][name] = empty
    comp, output = create_competition(files)
    assert comp.settings.drop == [name] and f"empty in the test table: {name}" in output
    settings = comp.settings.model_copy(update={"drop": []})
    assert name not in kit.Competition(comp.paths, settings, comp.data_dir).inputs()[0]


def test_a_column_that_is_empty_by_chance_or_only_mostly_is_retained():
    frame = make_table().assign(b=lambda t: t["b"].mask(t.index % 3 > 0))
    files = split_files(frame) | {
        "test.csv": frame[202:204],
        "sample_submission.csv": "id,y\n202,0.5",
    }
    files["test.csv"] = files["test.csv"].drop(columns="y").assign(a=[np.nan, 1.0])
    assert list(create_competition(files)[0].inputs()[0]) == ["a", "b", "c"]


def write_nested_files():
    frame = make_table("regression", 90)
    columns = {
        "tags": pa.array([None, [], *[["a", "b", "a"][: i % 4] for i in range(88)]]),
        "point": pa.array([[a, 2.0] for a in frame["a"]], pa.list_(pa.float32(), 2)),
        "history": pa.array([[1.5, 2.5][: i % 3] for i in range(90)]),
        "user": pa.array([{"age": i, "home": {"city": "pq"[i % 2]}} for i in range(90)]),
        "counts": pa.array([[("k", i)] for i in range(90)], pa.map_(pa.string(), pa.int64())),
        "token": pa.array([bytes([255, i % 3]) for i in range(90)]),
        "wait": pa.array(pd.to_timedelta(frame["b"].abs(), "h")),
        "opens": pa.array(np.arange(90) * 10**8, pa.time64("us")),
        "seen": pa.array(LOCAL.sample(90, replace=True, random_state=0)),
    }
    table = pa.table({name: frame[name] for name in frame} | columns)
    Path("files").mkdir()
    parquet.write_table(table[:60], "files/train.parquet")
    parquet.write_table(table[60:].drop_columns("y"), "files/test.parquet")


def test_nested_columns_are_flattened():
    write_nested_files()
    comp, output = create_competition({})
    train, test = comp.inputs()
    assert "flattened: tags, point" in output and list(comp.train["tags"][5]) == ["a", "b", "a"]
    expected = {
        **{"tags__length": 3, "tags__count_a": 2, "tags__count_b": 1, "point__1": 2},
        **{"history__sum": 4, "user__age": 5, "user__home__city": "q", "counts__k": 5},
        "token__decoded": "ff02",
    }
    assert train.loc[5, list(expected)].to_dict() == expected
    assert test.loc[5, list(expected)].to_dict() == expected | {"user__age": 65, "counts__k": 65}
    assert np.isnan(train.loc[0, "tags__count_a"]) and train.loc[1, "tags__count_a"] == 0


@pytest.mark.notebooks
def test_the_template_runs_on_every_parquet_type(cli):
    write_nested_files()
    comp, _ = create_competition({})
    Path("notebooks/toy/06_keras.ipynb").unlink()
    exit_code, output = cli("run", "toy")
    assert exit_code == 0, output
    assert comp.run("ensemble").cv < 0.7 * comp.y.std()


def test_lists_in_only_one_table_are_reported():
    lists = "parquet", pd.Series([["a"], ["b"]] * 30)
    with pytest.raises(ValueError, match=r"test\.parquet, row 1, column 'x'.*--drop"):
        load_inputs(("parquet", COLORS), lists)
    assert list(load_inputs(lists, ("parquet", pd.Series([None] * ROW_COUNT)))[0]) == ["n"]


def test_a_column_that_cannot_be_flattened_is_reported():
    frame = make_table().assign(grid=[[[1, 2], [3]]] * 300)
    files = {name.replace("csv", "parquet"): table for name, table in split_files(frame).items()}
    with pytest.raises(ValueError, match=r"'grid' cannot be encoded.*--drop grid"):
        create_competition(files)
    assert list(create_competition(files, drop=["grid"])[0].inputs()[0]) == ["a", "b", "c"]
