"""Convert time zone names and abbreviations to UTC offsets."""

import re
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from kit.io.values import TEXT_ADVICE, AmbiguousValueError, map_distinct

# An offset (optionally followed by the zone's name), an abbreviation or an IANA name.
ZONE_PATTERN = (
    r"(?:UTC|GMT)? ?[-+]\d\d?(?::?\d\d)?(?: ?(?:[A-Z]{3,5}|\([^()]+\)|\[[^\[\]]+\]))?"
    r"|\(?[A-Z]{2,5}\)?|[Zz]|utc|[A-Z][A-Za-z]+/[\w/+-]+"
)
# CST, BST and IST are ambiguous; each is mapped to its most common meaning.
_OFFSET_HOURS = {
    **dict.fromkeys(("Z", "UT", "UTC", "GMT", "WET"), 0),
    **{"HST": -10, "AKST": -9, "AKDT": -8, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6},
    **{"CDT": -5, "EST": -5, "EDT": -4, "AST": -4, "ADT": -3, "BRT": -3, "ART": -3, "NST": -3.5},
    **{"NDT": -2.5, "BST": 1, "WEST": 1, "CET": 1, "WAT": 1, "CEST": 2, "EET": 2, "CAT": 2},
    **{"SAST": 2, "EEST": 3, "EAT": 3, "MSK": 3, "GST": 4, "PKT": 5, "IST": 5.5, "ICT": 7},
    **{"WIB": 7, "HKT": 8, "SGT": 8, "PHT": 8, "AWST": 8, "JST": 9, "KST": 9, "ACST": 9.5},
    **{"AEST": 10, "ACDT": 10.5, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
_REGIONS = {"ET": "New_York", "CT": "Chicago", "MT": "Denver", "PT": "Los_Angeles"}


def compute_offsets(cells: pa.Array, zones: pa.Array, local_times: np.ndarray) -> np.ndarray:
    """Compute each cell's UTC offset.

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)
        The original strings, for the error message.
    zones : pyarrow.Array of shape (n_cells,)
        The substring of each cell that matches `ZONE_PATTERN`.
    local_times : ndarray of datetime64 of shape (n_cells,)
        Determines whether daylight saving time (DST) applies.

    Returns
    -------
    ndarray of shape (n_cells,)
        The seconds by which local time is ahead of UTC; NaN for a cell without a zone.

    Raises
    ------
    AmbiguousValueError
        If a valid timestamp has an unknown zone.
    """
    distinct_zones, indices = map_distinct(zones, _parse_zone)
    offsets = np.array([z if isinstance(z, float) else np.nan for z in distinct_zones])[indices]
    for index, zone in enumerate(distinct_zones):
        if zone is None and not np.isnat(local_times[mask := indices == index]).all():
            raise AmbiguousValueError(
                cells.filter(mask)[0].as_py(),
                "has an unknown time zone. Replace the zone with an offset such as +02:00, or "
                f"{TEXT_ADVICE}.",
            )
        if isinstance(zone, ZoneInfo):
            local = pd.Series(local_times[mask := indices == index])
            is_dst = np.ones(len(local), bool)  # An ambiguous local time is assumed to be DST.
            aware = local.dt.tz_localize(zone, ambiguous=is_dst, nonexistent="shift_forward")
            offsets[mask] = (local - aware.dt.tz_convert(None)).dt.total_seconds()
    return offsets


def _parse_zone(text: str) -> float | ZoneInfo | None:
    """Return an offset in seconds or an IANA zone; NaN if `text` is empty, None if unknown."""
    if not text:
        return np.nan
    if offset := re.match(r"(?:UTC|GMT)? ?([-+])(\d\d?):?(\d\d)?(?!\d)", text):
        seconds = int(offset[2]) * 3600 + int(offset[3] or 0) * 60
        return float(-seconds if offset[1] == "-" else seconds)
    if (abbreviation := text.strip("()").upper()) in _OFFSET_HOURS:
        return 3600.0 * _OFFSET_HOURS[abbreviation]
    try:
        return ZoneInfo(f"America/{_REGIONS[text]}" if text in _REGIONS else text)
    except (KeyError, ValueError, OSError):
        return None
