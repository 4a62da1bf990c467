"""Parse durations, and times of day as the time since midnight."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kit.io.values import (
    OFFSET_SUFFIX,
    LocaleFormat,
    ParsedCells,
    all_match,
    extract_groups,
    match_cells,
    parse_floats,
)
from kit.io.zones import ZONE_PATTERN, compute_offsets

# Notations of a value with two fields, such as 3:45, whose unit is inferred from its column.
HOURS_MINUTES, MINUTES_SECONDS = "h:mm", "m:ss"
DAY_SECONDS = 86_400
_CLOCK = (
    r"(?i)^(?P<sign>[-+]?)(?:(?P<days>\d+)(?: ?(?:days?|d),? ?\+?|[.:]))??(?P<first>\d+)"
    r"(?::(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d|60))?(?P<fraction>[.,]\d+)?)?"
    r"[ \x{a0}\x{202f}]?(?:(?P<meridiem>[ap])\.?m\.?)?$"
)
_UNIT_SECONDS = {
    "y|(?i:yrs?|years?)": 365.25 * DAY_SECONDS,
    "mo|(?i:mos|mons?|months?)": 365.25 / 12 * DAY_SECONDS,
    "w|(?i:wks?|weeks?)": 7 * DAY_SECONDS,
    "d|(?i:days?)": DAY_SECONDS,
    "h|(?i:hrs?|hours?)": 3600,
    "m|(?i:mins?|minutes?)": 60,
    "s|(?i:secs?|seconds?)": 1,
    "ms|(?i:msecs?|milliseconds?)": 1e-3,
    "us|µs|(?i:microseconds?)": 1e-6,
}
_QUANTITY = r"\d+(?:[.,]\d+)?"
_WITH_UNITS = "^[-+]?{}$".format(
    "".join(
        rf"(?:(?P<unit{index}>{_QUANTITY}) ?(?:{names})\.?,? ?(?:and )?)?"
        for index, names in enumerate(_UNIT_SECONDS)
    )
)
_ISO_8601 = "^-?P{}{}{}{}(?:T{}{}{})?$".format(
    *(rf"(?:(?P<unit{index}>-?{_QUANTITY}){letter})?" for index, letter in enumerate("YMWDHMS"))
)
_ZONED_TIME = rf"^(?P<clock>\d\d?:[\d:.]+(?: ?[AaPp][Mm])?) ?(?P<zone>{ZONE_PATTERN})$"
_HAS_CLOCK = r"(?i)\d:\d\d|\d ?[ap]\.?m\.?$"


def looks_like_duration(cell: str) -> bool:
    """Test whether a string has the syntax of a duration or of a time of day.

    Parameters
    ----------
    cell : str

    Returns
    -------
    bool
    """
    patterns = _WITH_UNITS, _ISO_8601, r"[-+]?(\d+ ?d\w*,? ?\+?)?[\d.]+(:\d\d|\s?[AaPp]\.?[Mm]\b)"
    return len(cell) < 80 and any(re.match(pattern, cell) for pattern in patterns)


def parse_durations(
    cells: pa.Array, locale: LocaleFormat, force: bool = False
) -> ParsedCells | None:
    """Parse strings such as `1:02:03`, `2:30 PM`, `1h 30m`, `2 days 03:00:00` or `PT1H`.

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)
        Trimmed strings.
    locale : LocaleFormat
        Ignored; all parsers have the same signature.
    force : bool, default=False
        Whether to also parse a column that may hold metres (5m) or decades (1990s).

    Returns
    -------
    ParsedCells or None
        None for a column that may hold metres or decades.
    """
    if not force and (all_match(cells, r"^[\d.]+ ?m$") or all_match(cells, r"^\d+0s$")):
        return None
    parsed = ParsedCells(cells)
    clocks = pc.if_else(match_cells(cells, _HAS_CLOCK), cells, None)
    is_zoned = match_cells(clocks, _ZONED_TIME) & ~match_cells(clocks, r"(?i)\d ?[ap]m$")
    if is_zoned.any():
        groups = extract_groups(pc.if_else(is_zoned, clocks, None), _ZONED_TIME)
        clocks = pc.coalesce(groups["clock"], clocks)
        offsets = compute_offsets(cells, groups["zone"], np.zeros(len(cells), "M8[us]"))
        parsed.companions[OFFSET_SUFFIX] = pa.array(offsets / 3600, from_pandas=True)
    seconds, parsed.notations = parse_clocks(clocks, infer_unit=True)
    for pattern in (_WITH_UNITS, _ISO_8601):
        remaining = pc.if_else(np.isnan(seconds) & match_cells(cells, r"\d"), cells, None)
        if remaining.null_count < len(remaining):
            groups = extract_groups(remaining, pattern)
            units = zip(groups.values(), _UNIT_SECONDS.values(), strict=False)
            total = sum(np.nan_to_num(parse_floats(count)) * scale for count, scale in units)
            sign = np.where(match_cells(cells, "^-"), -1, 1)
            seconds = np.where(groups["unit0"].is_valid().to_numpy(False), sign * total, seconds)
    parsed.values = pa.array(to_timedeltas(seconds), from_pandas=True)
    return parsed


def parse_clocks(cells: pa.Array, infer_unit: bool = False) -> tuple[np.ndarray, set[str]]:
    """Parse strings of the form `H:MM[:SS]`, with optional days, sign and AM or PM.

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)
    infer_unit : bool, default=False
        Whether two-field values may be inferred to be minutes and seconds. Otherwise they are
        hours and minutes.

    Returns
    -------
    seconds : ndarray of shape (n_cells,)
        NaN for invalid cells.
    notations : set of str
        `HOURS_MINUTES` or `MINUTES_SECONDS`; empty if no value has two fields.
    """
    groups = extract_groups(cells, _CLOCK)
    days, first, second, third, fraction = (
        parse_floats(groups[name]) for name in ("days", "first", "second", "third", "fraction")
    )
    has_meridiem, is_afternoon = (match_cells(groups["meridiem"], p) for p in (".", "[pP]"))
    hours = np.where(has_meridiem & (first <= 12), first % 12 + 12 * is_afternoon, first)
    days, minutes, seconds, fractions = map(np.nan_to_num, (days, second, third, fraction))
    total = hours * 3600 + minutes * 60 + seconds
    has_two_fields = ~np.isnan(second) & np.isnan(third) & ~has_meridiem & (days == 0)
    notations = {HOURS_MINUTES} if has_two_fields.any() else set()
    if infer_unit and notations:
        # Race times have two fields below one hour (45:10) and three above it (1:02:03).
        with_hours = cells.filter(~np.isnan(third))
        is_race_time = len(with_hours) > 0 and match_cells(with_hours, "^[12]:").all()
        if is_race_time or np.any(has_two_fields & ((first > 24) | ~np.isnan(fraction))):
            total, notations = np.where(has_two_fields, total / 60, total), {MINUTES_SECONDS}
    sign = np.where(match_cells(groups["sign"], "-"), -1, 1)
    # Python and pandas write minus one hour as "-1 day, 23:00:00": only the days are signed.
    clock_sign = np.where(match_cells(cells, "^-.*day"), 1, sign)
    return sign * days * DAY_SECONDS + clock_sign * (total + fractions), notations


def to_timedeltas(seconds: np.ndarray) -> np.ndarray:
    """Convert seconds to timedeltas, rounded to microseconds.

    Parameters
    ----------
    seconds : ndarray of shape (n_values,)

    Returns
    -------
    ndarray of timedelta64[us] of shape (n_values,)
        NaT for NaN and for values that overflow.
    """
    return np.rint(np.where(np.abs(seconds) < 9e12, seconds, np.nan) * 1e6).astype("m8[us]")
