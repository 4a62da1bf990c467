"""`read_table` gives the same values however a table was saved, or names the invalid line."""

import gzip
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kit.io import read_table
from kit.io.values import MISSING

CLEAN = """code,zone,shed,area,built,ok
004,NA,None,0.5,2021-05-17,yes
020,EU,Brick,12.75,2021-06-03,no
310,NA,,,2021-11-30,yes
311,Malmö,None,2400.25,2021-01-28,no
"""
DAYS = ["2021-05-17", "2021-06-03", "2021-11-30", "2021-01-28"]


def write_and_read(text, name="t.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(name, **options)


def format_dates(date_format):
    text = CLEAN
    for day in DAYS:
        text = text.replace(day, f'"{pd.Timestamp(day):{date_format}}"')
    return text


def map_lines(transform):
    return "".join(transform(i, line) + "\n" for i, line in enumerate(CLEAN.splitlines()))


def test_clean_file_has_the_expected_values():
    frame = write_and_read(CLEAN)
    assert frame["code"].tolist() == ["004", "020", "310", "311"]
    assert frame["zone"].tolist() == ["NA", "EU", "NA", "Malmö"]
    assert frame["shed"].fillna("missing").tolist() == ["None", "Brick", "missing", "None"]
    np.testing.assert_array_equal(frame["area"], [0.5, 12.75, np.nan, 2400.25])
    assert frame["built"].tolist() == list(pd.to_datetime(DAYS))


SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
EQUIVALENT_FILES = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("2400,25", "2.400,25"),
    "thousands commas": CLEAN.replace("2400.25", '"2,400.25"'),
    "delimiter line": "sep=;\n" + SEMICOLONS,
    "title": "Sheds, by zone\n\n" + CLEAN,
    "padded title": "Sheds,,,,,\n,,,,,\n" + CLEAN + ",,,,,\n\n",
    "empty rows": CLEAN.replace("310,", "\n   \n,,,,,\n310,"),
    "saved index": map_lines(lambda i, line: f"{i - 1 if i else ''},{line}"),
    "index saved twice": map_lines(lambda i, line: f"{i or ''},{i or 'Unnamed: 0'},{line}"),
    "trailing delimiter": map_lines(lambda i, line: line + ","),
    "all quoted": map_lines(lambda i, line: '"' + line.replace(",", '","') + '"'),
    "spaces": CLEAN.replace(",", ", "),
    "spaces before quotes": map_lines(lambda i, line: '"' + line.replace(",", '", "') + '"'),
    "NA among numbers": CLEAN.replace(",,,2021", ",,NA,2021"),
    "spreadsheet error": CLEAN.replace(",,,2021", ",,#DIV/0!,2021"),
    "decomposed accent": CLEAN.replace("ö", "o\u0308"),
    **{
        date_format: format_dates(date_format)
        for date_format in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%b %d, %Y", "%m/%d/%y")
    },
}


@pytest.mark.parametrize("text", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_frame(text):
    pd.testing.assert_frame_equal(write_and_read(text), write_and_read(CLEAN))


INVALID_FILES = {
    "": "is empty",
    "a,b\n": "no rows",
    CLEAN[:-25]: "line 5 has 3 fields",
    CLEAN.replace("Brick", "Brick,red"): "line 3 has 7 fields",
    'a,b\n1,x\n2,"cut off\n3,y\n': "line 3 opens a quote",
    "a,a\n1,2\n": "2 columns are named 'a'",
    "a,,c,d\n1,2,3,4\n": "column 2 has values but no name",
    "n,when\n1,01/01/2021\n2,02/03/2021\n": "line 3, column 'when'.*day-first",
    "n;price\n1;1.250\n2;3.500\n": "line 2, column 'price'.*decimal",
    CLEAN + "Total,,,2413.5,,\n": "line 6 is a row of totals",
    CLEAN.replace("004", ",,,m2,,\n004"): "line 2 looks like units",
    CLEAN.encode("cp1252"): "line 5 is not UTF-8",
    CLEAN.encode("utf-16"): "not UTF-8",
    b"PAR1 and no more": "truncated",
}


@pytest.mark.parametrize(("text", "message"), INVALID_FILES.items(), ids=INVALID_FILES.values())
def test_invalid_file_error_names_the_cause(text, message):
    with pytest.raises(ValueError, match=f"t.csv.*{message}"):
        write_and_read(text)


def test_options_and_other_columns_resolve_ambiguous_values():
    assert write_and_read("n,d\n1,02/03/2021\n", day_first=True)["d"][0] == pd.Timestamp(
        "2021-03-02"
    )
    assert write_and_read("d,e\n02/03/2021,03/25/2021\n")["d"][0] == pd.Timestamp("2021-02-03")
    assert write_and_read("n;p\n1;1.250\n", decimal=",")["p"][0] == 1250
    assert write_and_read("n;p\n0,5;1.250\n")["p"][0] == 1250


def test_codes_that_resemble_numbers_remain_text():
    frame = write_and_read(
        "hex,big,code,version\n0x1F,123456789012345678901,1_2,1.2.3\n0x20,7,3_4,1.2.4\n"
    )
    assert frame.iloc[0].tolist() == ["0x1F", "123456789012345678901", "1_2", "1.2.3"]


def test_rows_beyond_the_sample_affect_column_types():
    rows = "".join(f"{i},{i}.5,{i}\n" for i in range(30_000))
    with pytest.warns(UserWarning, match="line 30002: 'about 3' is not a number"):
        frame = write_and_read(f"code,x,n\n{rows}007,about 3,0.25\n")
    assert frame.iloc[-1].tolist() == ["007", "about 3", 0.25]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("seed", range(4))
def test_random_tables_survive_a_round_trip(seed, delimiter):
    rng = np.random.default_rng(seed)
    texts = ["a,b", 'say "hi"', "two\nlines", "NA", "x;y", "日本語", "tab\there"]
    frame = pd.DataFrame(
        {
            "text": rng.choice(texts, 300),
            "exact": rng.normal(size=300) * 10.0 ** rng.integers(-30, 30, 300),
            "integer": rng.integers(-(2**62), 2**62, 300),
            "flag": rng.random(300) < 0.5,
            "special": rng.choice([np.inf, -np.inf, np.nan, 1.5], 300),
        }
    )
    frame = frame[list(rng.permutation(frame.columns))]
    pd.testing.assert_frame_equal(
        write_and_read(frame.to_csv(index=False, sep=delimiter)), frame, check_exact=True
    )


def test_a_file_of_several_blocks_loses_no_row():
    frame = write_and_read("n,x,word\n" + "".join(f"{i},{i}.25,w{i % 7}\n" for i in range(900_000)))
    np.testing.assert_array_equal(frame["n"], np.arange(900_000))
    assert frame.iloc[-1].tolist() == [899_999, 899_999.25, f"w{899_999 % 7}"]


def test_archives_and_parquet_match_the_uncompressed_csv():
    clean = write_and_read(CLEAN)
    with zipfile.ZipFile("one.zip", "w") as single, zipfile.ZipFile("all.zip", "w") as multiple:
        single.write("t.csv")
        multiple.write("t.csv")
        multiple.writestr("other.csv", "a\n1\n")
    clean.to_parquet("t.parquet")
    for frame in (
        *map(read_table, ("one.zip", "all.zip/t.csv", "t.parquet")),
        write_and_read(gzip.compress(CLEAN.encode()), "t.csv.gz"),
    ):
        pd.testing.assert_frame_equal(frame, clean)
    with pytest.raises(ValueError, match="truncated"):
        write_and_read(gzip.compress(CLEAN.encode())[:-9], "t.csv.gz")


def test_real_files_match_pandas(real_data):
    for path in sorted(real_data.glob("tabular/*/t*.csv")):
        actual, expected = read_table(path), pd.read_csv(path)
        pd.testing.assert_frame_equal(
            actual.select_dtypes("number"), expected.select_dtypes("number")
        )
    houses = read_table(real_data / "tabular/house-prices/train.csv")
    assert (houses["Alley"] == "NA").sum() == 1369
    assert houses["LotFrontage"].isna().sum() == 259


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("code", ["007", "-007", "0x1F", " 007"])
def test_a_code_beyond_the_sample_makes_an_integer_column_text(delimiter, code):
    Path("t.csv").write_text(
        "a,b\n".replace(",", delimiter) + f"0.5{delimiter}10\n" * 300 + f"0.5{delimiter}{code}\n"
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert read_table("t.csv")["b"].tolist()[-2:] == ["10", code.strip()]


def test_other_values_beyond_the_sample_of_an_integer_column():
    head = "a,b\n" + "x,1\n" * 300
    for tail, last in [
        ("x,2.5\n", 2.5),
        ('x,"1,200"\n', 1200),
        ("x,\u22123\n", -3),
        ("x,\nx,9007199254740993\n", "9007199254740993"),
    ]:
        Path("t.csv").write_text(head + tail, encoding="utf-8")
        actual = read_table("t.csv")["b"].tolist()[-1]
        assert actual == last and type(actual) is type(last)


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("column_count", [3, 60])
def test_a_non_integer_beyond_the_sample_changes_only_its_column(quote, column_count):
    rng = np.random.default_rng(0)
    numbers = rng.integers(1, 10**6, (500_000 // column_count, column_count))
    cells, expected = numbers.astype(str).astype(object), pd.DataFrame(numbers, dtype=float)
    for column in range(1, column_count, 2):
        row = rng.integers(300, len(cells))
        cells[row, column], expected.iloc[row, column] = [("2.5", 2.5), ("?", np.nan)][row % 2]
    lines = [",".join(f"c{i}" for i in range(column_count)), *map(",".join, cells)]
    actual = write_and_read("".join(f"{line},{quote}word{quote}\n" for line in lines))
    assert np.array_equal(actual.iloc[:, :-1], expected, equal_nan=True)
    assert actual.dtypes.iloc[:-1].tolist() == [(int, float)[i % 2] for i in range(column_count)]


def test_a_word_in_a_float_column_changes_no_other_column():
    rows = "".join(f"{i}.5,{i / 7},{i}\n" for i in range(300))
    expected = write_and_read(f"a,b,c\n{rows}0.5,NA, 3\n")
    with pytest.warns(UserWarning, match="line 302: 'unknown' is not a number"):
        actual = write_and_read(f"a,b,c\n{rows}unknown,NA, 3\n")
    pd.testing.assert_frame_equal(actual[["b", "c"]], expected[["b", "c"]], check_exact=True)
    np.testing.assert_array_equal(actual["b"], [*(np.arange(300) / 7), np.nan])


def test_a_byte_order_mark_is_not_part_of_the_first_cell():
    frame = write_and_read("\ufeffP1,0.5\nP2,1.5\n", names=["id", "score"])
    assert frame.to_dict("list") == {"id": ["P1", "P2"], "score": [0.5, 1.5]}
    assert write_and_read('\ufeff[{"a": 1}]').to_dict("list") == {"a": [1]}


def test_leading_zeros_are_detected_in_integers_but_not_in_dates():
    head = "a,day\n" + "15,2024-01-02 03:04\n" * 300
    assert write_and_read(head)["a"].tolist() == [15] * 300
    for code in ("007", "-007", " 007"):
        with warnings.catch_warnings(action="ignore"):
            assert write_and_read(f"{head}{code},2024-01-02 03:04\n")["a"].iloc[-1] == code.strip()


@pytest.mark.parametrize("column_count", [3, 24, 30, 120])
def test_decimal_commas_read_the_same_at_any_width(column_count):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, column_count)).round(5))
    table = table.add_prefix("f").assign(n=1, word="a", other="b")
    pd.testing.assert_frame_equal(
        write_and_read(table.to_csv(sep=";", decimal=",", index=False)), table
    )


@pytest.mark.parametrize("missing", [*MISSING, "\u2212"])
def test_a_missing_value_in_the_first_row_leaves_a_column_numeric(missing):
    actual = write_and_read(f"a;b\n{missing};x\n1,5;y\n2;z\n")["a"]
    assert np.array_equal(actual, [np.nan, 1.5, 2], equal_nan=True)
