"""Parse dates and timestamps."""

import re
from contextlib import suppress
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kit.io.durations import DAY_SECONDS, parse_clocks, to_timedeltas
from kit.io.values import (
    OFFSET_SUFFIX,
    TEXT_ADVICE,
    AmbiguousValueError,
    LocaleFormat,
    ParsedCells,
    all_match,
    extract_groups,
    map_distinct,
)
from kit.io.zones import ZONE_PATTERN, compute_offsets

# Values of `ParsedCells.notations`.
DAY_FIRST, MONTH_FIRST, SHORT_YEAR, ZONED = "day first", "month first", "two-digit year", "zoned"
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_CLOCK = (
    r"\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?(?:[ \xa0]?[AaPp]\.?[Mm]\.?)?|[ \xa0]?[AaPp]\.?[Mm]\.?)"
)
# The `year` group is for formats such as ctime's, in which the year follows the time of day.
_TIMESTAMP = (
    rf"^(?P<date>.*?)(?:(?:[T_:]|,? +(?:at |- )?)(?P<clock>{_CLOCK}) ?(?P<zone>{ZONE_PATTERN})?"
    r"(?P<year> \d{4})?)?$"
)
# Substitutions that convert less common formats to one that `_TIMESTAMP` matches.
_REWRITES = {
    "\u202f": " ",
    r"^(\d{4})-?(\d\d)-?(\d\d)[T _](\d\d)(\d\d)(\d\d)": r"\1-\2-\3 \4:\5:\6",
    r"^(\d{4})-?(\d\d)-?(\d\d)[T _](\d\d)(\d\d)(Z?)$": r"\1-\2-\3 \4:\5\6",
    r"^(\d{4})(\d\d)(\d\d)[T _](\d\d?:)": r"\1-\2-\3 \4",
    r"^(\d{4}-\d\d-\d\d)[T ](\d\d)(Z?)$": r"\1 \2:00\3",
    r"^(\d{4}-\d\d-\d\d) ?(Z|UTC|[-+]\d\d:\d\d)$": r"\1 00:00\2",
    rf"^({_CLOCK}),? (.*\d\d)$": r"\2 \1",
}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")


class _DateFields(NamedTuple):
    year: int  # below 100 if it has two digits
    month: int
    day: int
    is_swappable: bool = False  # whether `month` and `day` may be in the opposite order


def looks_like_date(cell: str) -> bool:
    """Test whether a string has the syntax of a date or of a timestamp.

    Parameters
    ----------
    cell : str

    Returns
    -------
    bool
    """
    if len(cell) > 80 or not re.search(r"\d\d", cell):
        return False
    for pattern, replacement in _REWRITES.items():
        cell = re.sub(pattern, replacement, cell)
    groups = re.match(_TIMESTAMP, cell)
    return bool(groups and _split_date(groups["date"] + (groups["year"] or "")))


def parse_timestamps(
    cells: pa.Array, locale: LocaleFormat, force: bool = False
) -> ParsedCells | None:
    """Parse strings as naive timestamps. Those that have a time zone are converted to UTC.

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)
        Trimmed strings.
    locale : LocaleFormat
    force : bool, default=False
        Whether to also parse a column that may hold seasons, such as 2010-11.

    Returns
    -------
    ParsedCells or None
        None for a column that may hold seasons.

    Raises
    ------
    AmbiguousValueError
        If the date order is undetermined or inconsistent, or if a time zone is unknown.
    """
    with suppress(pa.ArrowInvalid):
        return ParsedCells(cells.cast(pa.timestamp("us")))
    with suppress(pa.ArrowInvalid):  # Arrow parses ISO 8601 with offsets four times as fast.
        instants = cells.cast(pa.timestamp("us", "UTC")).cast(pa.timestamp("us"))
        local = pc.replace_substring_regex(cells, r"(Z|[-+]\d\d:?(\d\d)?)$", "").cast(instants.type)
        hours = pc.divide(pc.seconds_between(instants, local), 3600.0)
        return ParsedCells(instants, {ZONED}, {OFFSET_SUFFIX: hours})
    text = cells
    for pattern, replacement in _REWRITES.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    groups = extract_groups(text, _TIMESTAMP)
    dates = pc.binary_join_element_wise(groups["date"], groups["year"], "")
    fields, indices = map_distinct(dates, _split_date)
    is_season = all(f.month == (f.year + 1) % 100 for f in fields if f)
    if not force and is_season and all_match(cells, r"^\d{4}[-/]\d\d$"):
        return None
    days, notations = _resolve_dates(cells, fields, indices, locale)
    clocks = groups["clock"].fill_null("").dictionary_encode()
    seconds = np.nan_to_num(parse_clocks(clocks.dictionary)[0])[clocks.indices.to_numpy()]
    local_times = days + to_timedeltas(np.where(seconds <= DAY_SECONDS, seconds, np.nan))
    offsets = compute_offsets(cells, groups["zone"], local_times)
    instants = local_times - to_timedeltas(np.nan_to_num(offsets))
    parsed = ParsedCells(pa.array(instants, from_pandas=True), notations)
    if not np.isnan(offsets).all():
        notations.add(ZONED)
        parsed.companions[OFFSET_SUFFIX] = pa.array(offsets / 3600, from_pandas=True)
    return parsed


def _split_date(text: str) -> _DateFields | None:
    """Split a date into fields. A month, a quarter or a week is mapped to its first day."""
    text = _WEEKDAY.sub("", text.lower())
    if numeric := re.fullmatch(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})\.?", text):
        first, second, third = (int(numeric[group]) for group in (1, 3, 4))
        if len(numeric[1]) == 4:
            return _DateFields(first, second, third) if first >= 100 else None
        # With dots or dashes, 1.2.10 is more likely a version number or a code than a date.
        is_short = len(numeric[4]) == 2 and (numeric[2] == "/" or len(text) == 8)
        return _DateFields(third, first, second, True) if third >= 1000 or is_short else None
    if east_asian := re.fullmatch(r"(\d{4})[年년] ?(\d\d?)[月월] ?(?:(\d\d?)[日일])?", text):
        return _DateFields(int(east_asian[1]), int(east_asian[2]), int(east_asian[3] or 1))
    text = re.sub(r"^(q\d|\d\d?)[-/ ](\d{4})$", r"\2-\1", text)
    if period := re.fullmatch(r"((?:19|20)\d\d)(?:[-/m](\d\d?)|[- ]?q([1-4])|-?w(\d\d))", text):
        if not period[4]:
            return _DateFields(int(period[1]), int(period[2] or 3 * int(period[3]) - 2), 1)
        with suppress(ValueError):
            monday = date.fromisocalendar(int(period[1]), int(period[4]), 1)
            return _DateFields(monday.year, monday.month, monday.day)
        return None
    tokens = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=\d)(st|nd|rd|th)\b| of\b", "", text))
    numbers = sorted((token for token in tokens if token.isdecimal()), key=lambda n: len(n) > 2)
    names = [token for token in tokens if not token.isdecimal()]
    if len(names) != 1 or len(names[0]) < 3 or not 1 <= len(numbers) <= 2:
        return None
    month = next((i for i, name in enumerate(_MONTHS, 1) if name.startswith(names[0])), None)
    has_year = len(numbers[-1]) == 4 or len(numbers[-1]) == len(numbers) == 2
    day = int(numbers[0]) if len(numbers) == 2 else 1
    return _DateFields(int(numbers[-1]), month, day) if month and has_year else None


def _resolve_dates(
    cells: pa.Array, fields: list[_DateFields | None], indices: np.ndarray, locale: LocaleFormat
) -> tuple[np.ndarray, set[str]]:
    """Choose the century and the order of day and month, and return each cell's date."""
    short_years = {f.year for f in fields if f and f.year < 100}
    pivot, notations = _choose_century_pivot(short_years), {SHORT_YEAR} if short_years else set()

    def build_date(date_fields: _DateFields | None, day_first: bool) -> date | None:
        if date_fields is None:
            return None
        year, month, day, is_swappable = date_fields
        if year < 100:
            year += 2000 if year <= pivot else 1900
        with suppress(ValueError, OverflowError):
            return date(year, day, month) if day_first and is_swappable else date(year, month, day)
        return None

    by_day, by_month = (
        np.array([build_date(f, day_first) for f in fields], "M8[us]")[indices]
        for day_first in (True, False)
    )
    only_day = np.isnat(by_month) & ~np.isnat(by_day)
    only_month = np.isnat(by_day) & ~np.isnat(by_month)
    if only_day.any() and only_month.any():
        minority, majority = sorted((only_day, only_month), key=np.sum)
        raise AmbiguousValueError(
            cells.filter(minority)[0].as_py(),
            f"orders the day and the month differently from {cells.filter(majority)[0].as_py()!r}. "
            f"Use one date order, or {TEXT_ADVICE}.",
        )
    if only_day.any() or only_month.any():
        order = DAY_FIRST if only_day.any() else MONTH_FIRST
        return (by_day if order == DAY_FIRST else by_month), notations | {order}
    is_ambiguous = (by_day < by_month) | (by_day > by_month)
    if locale.day_first is None and is_ambiguous.any():
        raise AmbiguousValueError(
            cells.filter(is_ambiguous)[0].as_py(),
            "may have the day or the month first. Pass --day-first or --no-day-first "
            "(`day_first` under [data] in competition.toml).",
        )
    return (by_day if locale.day_first else by_month), notations


def _choose_century_pivot(years: set[int]) -> int:
    """Return the last two-digit year that is in the 2000s."""
    current = date.today().year % 100
    if not any(current + 10 < year < 100 for year in years):
        return current + 10  # allows future dates, such as expiry dates
    # Consecutive years that span the current one, such as birth years, are all in the 1900s.
    pivot = current
    while pivot in years and pivot + 1 in years:
        pivot -= 1
    return pivot if pivot >= 9 else current
