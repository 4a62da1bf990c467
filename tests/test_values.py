"""Amounts, durations, times of day and timestamps are parsed to typed values."""

import csv
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from email.utils import format_datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from helpers import make_competition

from kit.features import DateParts
from kit.io import read_table
from kit.io.column_types import as_dates


def read_cells(cells, delimiter=",", **options):
    with open("t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("n", "x"), *enumerate(cells)])
    return read_table("t.csv", **options).drop(columns="n")


def swap_separators(text):
    return text.translate(str.maketrans(",.", ".,"))


AMOUNT_FORMATS = [
    ("${}", "-${}"),
    ("${}", "$-{}"),
    ("${}", "(${})"),
    ("$ {}", "$ ({})"),
    ("{}", "({})"),
    ("{}", "{}-"),
    ("+{}", "\u2212{}"),
    ("{} €", "-{}\u00a0€"),
    ("{}€", "{}-€"),
    ("USD {}", "USD -{}"),
    ("{} EUR", "({} EUR)"),
    ("R${}", "-R$ {}"),
    ("Rs. {}", "-Rs.{}"),
    ("{} kr.", "-{} kr"),
    ("£{}", "\u2013£{}"),
]


@pytest.mark.parametrize(("positive", "negative"), AMOUNT_FORMATS)
@pytest.mark.parametrize("decimal", ".,")
def test_amounts_retain_their_sign_and_value(positive, negative, decimal):
    expected = np.random.default_rng(0).normal(0, 3000, 60).round(2)
    digits = [f"{abs(value):,.2f}" for value in expected]
    digits = digits if decimal == "." else map(swap_separators, digits)
    cells = [
        (negative if value < 0 else positive).format(text)
        for value, text in zip(expected, digits, strict=True)
    ]
    assert read_cells(cells).to_dict("list") == {"x": expected.tolist()}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12.5%", "-3 %", "0", "7%"], [0.125, -0.03, 0, 0.07]),
        (["€110.5M", "€565K", "€0"], [110_500_000, 565_000, 0]),
        (["₹12,34,567", "₹999"], [1_234_567, 999]),
        (["CHF 1'200.50", "CHF 15.-"], [1200.5, 15]),
        (["$1,000", "$ -", "5", "USD 7"], [1000, 0, 5, 7]),
        (["950 €", "1.250 €", "800 €"], [950, 1250, 800]),
        (["$3.459", "$2.999"], [3.459, 2.999]),
        (["007.50", "120.25"], [7.5, 120.25]),
        (["\uff11\uff12\uff0e\uff15", "3"], [12.5, 3]),
    ],
)
def test_other_notations_of_numbers(cells, expected):
    assert read_cells(cells).to_dict("list") == {"x": expected}


def test_mixed_currencies_get_a_unit_column():
    frame = read_cells(["$1,200.50", "1.200,50 €", "-£3", "7 USD", ""])
    assert frame[:4].to_dict("list") == {
        "x": [1200.5, 1200.5, -3, 7],
        "x__unit": ["USD", "EUR", "GBP", "USD"],
    }


@pytest.mark.parametrize(
    "cells",
    [
        ["B/12/S", "C/7/P"],
        ["CAD001", "CAD002"],
        ["12D", "14H", "3S"],
        ["5m", "12m"],
        ["1980s", "1990s"],
        ["18-25", "26-35"],
        ["2009-10", "2010-11"],
        ["1.2.10", "1.3.11"],
        ["(555) 123-4567", "(555) 987-6543"],
        ["10.0.0.1", "10.0.0.2"],
        ["16:9", "4:3"],
        ["0", "0", "0", "1", "a"],
        ["1,2", "3"],
        ["May", "June"],
    ],
)
def test_codes_stay_text(cells):
    assert read_cells(cells).to_dict("list") == {"x": cells}


def load_as_feature(cells):
    frame = pd.DataFrame({"id": range(len(cells)), "x": cells, "y": np.arange(len(cells)) % 2})
    frame = pd.concat([frame, frame[: len(cells) // 2].assign(id=lambda t: t["id"] + 1000)])
    return make_competition(frame=frame).train


def test_invalid_numbers_are_missing_and_repeated_tokens_get_a_text_column():
    cells = [*map(str, range(40)), "unknown", ">100", "unknown", ">100"]
    with pytest.warns(UserWarning, match="line 42: 'unknown' is not a number.*4 in all"):
        frame = load_as_feature(cells)
    np.testing.assert_array_equal(frame["x"], [*range(40), *[np.nan] * 4])
    assert frame["x__text"].fillna("").tolist() == [""] * 40 + cells[40:]


def test_an_invalid_date_is_missing():
    with pytest.warns(UserWarning, match="'0000-00-00' is not a date"):
        frame = load_as_feature(["2021-03-01", "0000-00-00", "2021-03-03", "2021-03-04"])
    assert frame["x"].dt.day.fillna(0).tolist() == [1, 0, 3, 4]


@pytest.mark.parametrize("delimiter", ",\t;")
def test_one_cell_does_not_set_the_decimal_separator(delimiter, tmp_path):
    path = tmp_path / "t.csv"
    path.write_text('id|tags|price\n1|"1,2"|1.250\n2|3|2.500\n'.replace("|", delimiter))
    if delimiter == ",":
        assert read_table(path)["price"].tolist() == [1.25, 2.5]
    else:
        with pytest.raises(ValueError, match=r"line 2, column 'price'.*--decimal"):
            read_table(path)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["1:02:03", "-0:00:05", "100:00:00.5"], [3723, -5, 360_000.5]),
        (["3:45", "1:02:03"], [225, 3723]),
        (["1:23.456", "0:59.100"], [83.456, 59.1]),
        (["45:30", "7:05"], [2730, 425]),
        (["14:30", "09:15:30", "00:00"], [52_200, 33_330, 0]),
        (["2:30 PM", "12:05 am", "12:05pm", "7 p.m."], [52_200, 300, 43_500, 68_400]),
        (["1h 30m", "45m", "2d4h", "-1.5h", "250ms"], [5400, 2700, 187_200, -5400, 0.25]),
        (["1 hour, 5 minutes and 3 seconds", "90 min", "2 weeks"], [3903, 5400, 1_209_600]),
        (["PT1H", "P1DT2H3M4.5S", "-PT30M", "P2W"], [3600, 93_784.5, -1800, 1_209_600]),
        (["1.02:00:00", "12:00:00"], [93_600, 43_200]),
    ],
)
def test_durations_and_times_of_day(cells, seconds):
    assert read_cells(cells)["x"].dt.total_seconds().tolist() == seconds


@pytest.mark.parametrize(
    "format_value", [str, lambda v: str(pd.Timedelta(v)), lambda v: pd.Timedelta(v).isoformat()]
)
def test_durations_as_python_and_pandas_write_them(format_value):
    milliseconds = np.random.default_rng(0).integers(-3e8, 3e8, 200).tolist()
    expected = [timedelta(milliseconds=count) for count in milliseconds]
    assert read_cells(map(format_value, expected))["x"].tolist() == expected


def test_a_time_of_day_retains_its_offset():
    frame = read_cells(["14:30:00+02:00", "09:00:00Z"])
    assert frame["x"].tolist() == [timedelta(hours=14.5), timedelta(hours=9)]
    assert frame["x__utc_offset"].tolist() == [2, 0]


def make_instants():
    seconds = np.random.default_rng(0).integers(1.6e9, 1.7e9, 100).tolist()
    return [datetime.fromtimestamp(second, UTC) for second in seconds]


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%dT%H:%M:%S.%f+00:00"),
        *("%Y%m%dT%H%M%SZ", "%Y%m%d %H:%M:%S", "%Y-%m-%d %H:%M:%S,000", "%Y/%m/%d %H:%M:%S"),
        *("%a %b %e %H:%M:%S %Y", "%a %b %d %H:%M:%S UTC %Y", "%a, %d %b %Y %H:%M:%S GMT"),
        *("%A, %B %d, %Y at %I:%M:%S %p", "%m/%d/%y %I:%M:%S %p", "%d.%m.%Y, %H:%M:%S"),
        *("%d%b%Y:%H:%M:%S", "%d-%b-%y %H:%M:%S", "%H:%M:%S %d/%m/%Y", "%d.%m.%y %H:%M:%S"),
    ],
)
def test_timestamps_in_common_formats(pattern):
    instants = make_instants()
    frame = read_cells(f"{instant:{pattern}}" for instant in instants)
    assert frame.to_dict("list") == {"x": [instant.replace(tzinfo=None) for instant in instants]}


ZONED_FORMATS = {
    "iso": datetime.isoformat,
    "rfc 2822": format_datetime,
    "abbreviation": "{:%Y-%m-%d %H:%M:%S %Z}".format,
    "date command": "{:%a %b %d %H:%M:%S %Z %Y}".format,
    "iana": "{0:%Y-%m-%d %H:%M:%S} {0.tzinfo}".format,
    "java": lambda value: f"{value.isoformat()}[{value.tzinfo}]",
    "go": "{:%Y-%m-%d %H:%M:%S %z %Z}".format,
    "apache": "{:%d/%b/%Y:%H:%M:%S %z}".format,
    "javascript": "{:%a %b %d %Y %H:%M:%S GMT%z (Local Time)}".format,
}


@pytest.mark.parametrize("format_value", ZONED_FORMATS.values(), ids=ZONED_FORMATS)
def test_zoned_timestamps_retain_the_instant_and_the_local_hour(format_value):
    zones = [*map(ZoneInfo, ["America/New_York", "Europe/Paris", "Asia/Kolkata", "Asia/Tokyo"])]
    local = [instant.astimezone(zones[i % 4]) for i, instant in enumerate(make_instants())]
    frame = read_cells(map(format_value, local))
    assert frame["x"].dt.tz_localize(UTC).tolist() == local
    assert frame["x__utc_offset"].tolist() == [t.utcoffset() / timedelta(hours=1) for t in local]
    features = DateParts().fit_transform(frame)
    assert features["x_hour"].tolist() == [t.hour for t in local]
    expected = [t.hour + t.minute / 60 for t in local]
    assert features["x_time_of_day"].tolist() == pytest.approx(expected)


def test_an_unknown_zone_and_mixed_date_orders_report_their_line():
    with pytest.raises(ValueError, match=r"line 3, column 'x'.*unknown time zone"):
        read_cells(["2021-03-01 10:00 UTC", "2021-03-01 10:00 XYZ"])
    with pytest.raises(ValueError, match=r"line 4, column 'x'.*'03/25/2021' orders"):
        read_cells(["25/03/2021", "26/03/2021", "03/25/2021"])


def test_an_aware_column_is_ordered_by_instant_across_a_dst_transition():
    instants = pd.Series(pd.date_range("2021-10-31", periods=8, freq="20min", tz="UTC"))
    local = instants.dt.tz_convert("Europe/Paris")
    assert as_dates(local).is_monotonic_increasing
    hours = DateParts().fit_transform(local.to_frame("t"))["t_hour"]
    assert hours.tolist() == [2, 2, 2, 2, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *[(cell, "2021-04-01") for cell in ("2021-04", "04/2021", "Apr-2021", "2021Q2", "Q2 2021")],
        ("2021-W05", "2021-02-01"),
        ("Sept. 3rd, 2021", "2021-09-03"),
        ("2021年3月5日", "2021-03-05"),
    ],
)
def test_periods_and_other_dates(cell, expected):
    assert read_cells([cell])["x"].tolist() == [pd.Timestamp(expected)]


CURRENT_YEAR = date.today().year


@pytest.mark.parametrize(
    "years",
    [
        [1965, 1971],
        [1945, 1968, 1999, 2004, CURRENT_YEAR],
        list(range(CURRENT_YEAR - 104, 2002)),
        list(range(CURRENT_YEAR - 3, CURRENT_YEAR + 6)),
    ],
)
def test_two_digit_years_get_their_century(years):
    assert read_cells(f"25/03/{year % 100:02}" for year in years)["x"].dt.year.tolist() == years


def test_parquet_types_and_text_are_parsed():
    source = {
        "opens": [time(14, 30), None],
        "price": ["-$1,200.50", "$3"],
        "exact": [Decimal("1.25"), None],
        "zip": ["12345", "54321"],
        "version": ["1.1", "1.10"],
        "when": ["2021-03-01 10:00+02:00", None],
    }
    pd.DataFrame(source).to_parquet("t.parquet")
    assert read_table("t.parquet").iloc[0].to_dict() == {
        "opens": timedelta(hours=14.5),
        "price": -1200.5,
        "exact": 1.25,
        "zip": "12345",
        "version": "1.1",
        "when": datetime(2021, 3, 1, 10, tzinfo=timezone(timedelta(hours=2)))
        .astimezone(UTC)
        .replace(tzinfo=None),
        "when__utc_offset": 2,
    }


def test_date_parts_convert_durations_to_seconds():
    frame = pd.DataFrame({"wait": pd.to_timedelta(["90s", "2h"])})
    assert DateParts().fit_transform(frame).to_dict("list") == {"wait": [90, 7200]}
