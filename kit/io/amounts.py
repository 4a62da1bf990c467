"""Parse numbers, with their thousands separators, signs, currencies and percent signs."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kit.io.values import (
    MISSING,
    UNIT_SUFFIX,
    AmbiguousValueError,
    LocaleFormat,
    ParsedCells,
    all_match,
    extract_groups,
    map_distinct,
    match_cells,
    parse_floats,
)

PERCENT = "%"
_SPACES = " \u00a0\u2009\u202f'\u2019"
_THOUSANDS_SEPARATORS = {".": f"[{_SPACES},]", ",": f"[{_SPACES}.]"}  # by decimal separator
_CURRENCY_CODES = (
    "AED|ARS|AUD|BDT|BGN|BRL|BTC|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|ETB|EUR|GBP|GHS|HKD|HUF|IDR|ILS|"
    "INR|ISK|JPY|KES|KRW|KWD|KZT|LKR|MAD|MXN|MYR|NGN|NOK|NZD|PEN|PHP|PKR|PLN|QAR|RMB|RON|RSD|RUB|"
    "RWF|SAR|SEK|SGD|THB|TRY|TWD|TZS|UAH|UGX|USD|VND|XAF|XOF|ZAR"
)
_CURRENCY = (
    rf"[A-Z]{{0,3}}[$\u00a2-\u00a5\u0e3f\u20a0-\u20c0\uffe5]|(?i:{_CURRENCY_CODES})"
    "|[Kk]r|Fr|R[sp]|Ft|TL|zł|Kč|lei|\u0440\u0443\u0431|元|円|원"
)
_SYMBOL_CODES = {
    **{"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "₽": "RUB"},
    **{"₩": "KRW", "R$": "BRL", "C$": "CAD", "CA$": "CAD", "A$": "AUD", "AU$": "AUD", "ZŁ": "PLN"},
}
_MULTIPLIERS = {"": 1, "k": 1e3, "m": 1e6, "mn": 1e6, "b": 1e9, "bn": 1e9}
_MULTIPLIERS |= {"thousand": 1e3, "million": 1e6, "billion": 1e9}
# Matches a number's prefix and suffix, joined by "0" and with the spaces removed.
_AFFIXES = re.compile(
    rf"[-+(]*(?P<before>{_CURRENCY})?[-+(]*0(?P<multiplier>(?i:{'|'.join(_MULTIPLIERS)}))"
    rf"[-)]?(?P<after>{_CURRENCY}|%)?[-)]?"
)
_AMOUNT = (
    rf"^(?P<before>\D*?)(?P<digits>[.,]?\d(?:[\d.,{_SPACES}]*\d)?(?:[eE][-+]?\d+)?)(?P<after>\D*)$"
)
_CURRENCY_ABBREVIATION = r"^([-(]?(?:Rs|Rp|[Kk]r|Fr))\."  # not a decimal point
_MAX_SAMPLED_COLUMNS = 12  # for each decimal separator


def _build_number_pattern(decimal: str, leading_zeros: bool = False) -> str:
    """Return a regular expression for a number with this decimal separator."""
    grouped = rf"[1-9][0-9]{{0,2}}({_THOUSANDS_SEPARATORS[decimal]}[0-9]{{3}})+"
    if decimal == ".":  # the Indian grouping, as in 12,34,567
        grouped += r"|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}"
    integer = f"({'[0-9]+' if leading_zeros else '0|[1-9][0-9]*'}|{grouped})"
    digits = rf"({integer}([{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"^[-+]?({digits}([eE][-+]?[0-9]+)?|(?i:inf|infinity))$"


def detect_decimal(columns: Iterable[Sequence[str]], delimiter: str) -> str | None:
    """Infer a file's decimal separator from its numeric columns.

    A cell such as "1,2" may be a list. A column therefore counts as evidence only if three distinct
    cells are valid with just one separator, or, unless `delimiter` is a comma, most cells are.

    Parameters
    ----------
    columns : iterable of sequence of str
        A sample of each column's cells.
    delimiter : str
        The file's field delimiter.

    Returns
    -------
    {".", ","} or None
        None if there is no evidence, or if the columns disagree.
    """
    decimals = set()
    texts = [(column, "".join(column)) for column in columns]
    with_commas = [column for column, text in texts if "," in text]
    if delimiter == "," and not with_commas:
        return None
    with_points = [column for column, text in texts if "." in text and "," not in text]
    for column in [*with_commas[:_MAX_SAMPLED_COLUMNS], *with_points[:_MAX_SAMPLED_COLUMNS]]:
        cells = [cell for cell in map(str.strip, column) if cell not in MISSING]
        numbers = [amount[2] for cell in cells if (amount := _match_amount(cell))]
        point, comma = (
            [number for number in numbers if re.match(_build_number_pattern(decimal), number)]
            for decimal in ".,"
        )
        for decimal, valid, other in ((".", point, set(comma)), (",", comma, set(point))):
            evidence = [number for number in valid if number not in other]
            is_majority = delimiter != "," and len(evidence) > len(cells) / 2
            if len(valid) >= 0.9 * len(cells) and (len(set(evidence)) >= 3 or is_majority):
                decimals.add(decimal)
    return decimals.pop() if len(decimals) == 1 else None


def looks_like_number(cell: str) -> bool:
    """Test whether a string has the syntax of a number or of a monetary amount.

    Parameters
    ----------
    cell : str

    Returns
    -------
    bool
    """
    return bool(_match_amount(cell)) or cell.lstrip("+-").lower() in ("inf", "infinity")


def _match_amount(cell: str) -> re.Match[str] | None:
    """Match the prefix, digits and suffix of `cell`, if its prefix and suffix are valid."""
    amount = (
        re.match(_AMOUNT, re.sub(_CURRENCY_ABBREVIATION, r"\1 ", cell)) if len(cell) < 400 else None
    )
    return amount if amount and _parse_affixes(f"{amount[1]}0{amount[3]}")[0] else None


def parse_numbers(cells: pa.Array, locale: LocaleFormat, force: bool = False) -> ParsedCells | None:
    """Parse strings as numbers. 12% is 0.12, and (5) and 5- are negative.

    Parameters
    ----------
    cells : pyarrow.Array of shape (n_cells,)
        Trimmed strings.
    locale : LocaleFormat
    force : bool, default=False
        Whether to also parse probable codes: integers that have leading zeros or too many digits to
        be stored exactly.

    Returns
    -------
    ParsedCells or None
        None for probable codes.

    Raises
    ------
    AmbiguousValueError
        If neither `cells` nor `locale` determines the decimal separator.
    """
    if all_match(cells, "^(0|-?[1-9][0-9]{0,14})$"):
        return ParsedCells(cells.cast(pa.int64()))
    if not force and all_match(cells, "^(0|-?[1-9][0-9]*)$"):
        try:  # With missing values, pandas would convert these to floats and lose precision.
            return None if cells.null_count else ParsedCells(cells.cast(pa.int64()))
        except pa.ArrowInvalid:
            return None
    if locale.decimal and all_match(cells, _build_number_pattern(locale.decimal)):
        digits = _remove_thousands_separators(cells, locale.decimal)
        is_integer = all_match(digits, "^-?[0-9]{1,15}$")
        values = digits.cast(pa.int64()) if is_integer else pa.array(parse_floats(digits))
        return ParsedCells(values)
    return _parse_amounts(cells, locale, force)


def _parse_amounts(cells: pa.Array, locale: LocaleFormat, force: bool) -> ParsedCells | None:
    """Parse numbers that may have a currency, a multiplier, a percent sign or parentheses."""
    # Accounting formats show zero as "$ -".
    text = pc.replace_substring_regex(cells, r"^(\p{Sc}) *-$|^- *(\p{Sc})$", r"0 \1\2")
    text = pc.replace_substring_regex(text, _CURRENCY_ABBREVIATION, r"\1 ")
    groups = extract_groups(text, _AMOUNT)
    affixes = pc.binary_join_element_wise(groups["before"], groups["after"], "0")
    distinct_affixes, indices = map_distinct(affixes, _parse_affixes)
    factors, distinct_units = zip(*distinct_affixes, strict=True)
    factor, units = np.array(factors)[indices], pa.array(distinct_units, pa.string()).take(indices)
    digits = pc.if_else(factor != 0, groups["digits"], None)
    is_integer = not match_cells(digits, r"[.,]").any()
    if is_integer and not force and match_cells(digits, r"^0\d|\d{16}").any():
        return None
    magnitudes = _parse_digits(cells, digits, units, locale, force)
    numbers, is_percent = magnitudes * factor, match_cells(units, PERCENT)
    # Rounding removes the floating-point error of scaling, so that 12.3% equals 0.123.
    numbers[is_percent] = np.round(numbers[is_percent] / 100, 12)
    numbers[np.abs(factor) > 1] = np.round(numbers[np.abs(factor) > 1], 3)
    is_infinite = match_cells(cells, r"^[-+]?(?i:inf|infinity)$")
    numbers[is_infinite] = parse_floats(cells.filter(is_infinite))
    notations = set(units.drop_null().unique().to_pylist())
    if PERCENT in notations:  # A nonzero number without % may be on another scale.
        units = pc.if_else(np.abs(numbers) > 0, units.fill_null("none"), units)
    values = pa.array(numbers, from_pandas=True)
    if is_integer and np.nanmax(np.abs(numbers), initial=0) < 2**53 and not np.nansum(numbers % 1):
        values = values.cast(pa.int64())
    return ParsedCells(values, notations, {UNIT_SUFFIX: units})


@cache
def _parse_affixes(text: str) -> tuple[float, str | None]:
    """Return the signed factor and the unit that surround a number; the factor is 0 if invalid."""
    text = re.sub(r"\s|(?<=0)[.,]-|(?<=[^\W_])\.$", "", re.sub("[\u2212\u2013]", "-", text))
    affixes = _AFFIXES.fullmatch(text)
    if not affixes or text.count("(") != text.count(")") or len(re.findall("[-+(]", text)) > 1:
        return 0, None
    symbols = [symbol.upper() for symbol in (affixes["before"], affixes["after"]) if symbol]
    if affixes["multiplier"] and not symbols:  # Without a currency, 3B or 5M may be a code.
        return 0, None
    symbol = max(symbols, key=len, default="")  # CAD in "$5 CAD"
    unit = _SYMBOL_CODES.get(symbol, symbol) or None
    sign = -1 if "-" in text or "(" in text else 1
    return sign * _MULTIPLIERS[affixes["multiplier"].lower()], unit


def _parse_digits(
    cells: pa.Array, digits: pa.Array, units: pa.Array, locale: LocaleFormat, force: bool
) -> np.ndarray:
    """Parse unsigned numbers with the decimal separator that is most consistent with the column."""
    candidates = {}
    for decimal in ".,":
        valid = pc.if_else(match_cells(digits, _build_number_pattern(decimal, True)), digits, None)
        candidates[decimal] = parse_floats(_remove_thousands_separators(valid, decimal))
    point, comma = candidates.values()
    evidence = {".": np.isnan(comma) & ~np.isnan(point), ",": np.isnan(point) & ~np.isnan(comma)}
    is_ambiguous, has_unit = (point < comma) | (point > comma), units.is_valid().to_numpy(False)
    is_unambiguous = point == comma
    has_little_evidence = max(mask.sum() for mask in evidence.values()) < min(
        3, is_unambiguous.sum() + 1
    )
    if locale.decimal and has_little_evidence and not (force or has_unit.any()):
        return candidates[locale.decimal]  # A single "1,2" among integers may be a list.
    separator = locale.decimal
    if evidence["."].sum() != evidence[","].sum():
        separator = max(evidence, key=lambda decimal: evidence[decimal].sum())
    elif has_unit.any() and is_unambiguous.any() and np.median(point[is_unambiguous]) >= 100:
        return np.fmax(point, comma)  # In a column with 950 €, 1.250 € is 1250.
    if separator is None and is_ambiguous.any():
        raise AmbiguousValueError(
            cells.filter(is_ambiguous)[0].as_py(),
            "may have a decimal separator or a thousands separator. Pass --decimal . or "
            "--decimal , (`decimal` under [data] in competition.toml).",
        )
    preferred, other = (comma, point) if separator == "," else (point, comma)
    return np.where(np.isnan(preferred), other, preferred)


def _remove_thousands_separators(cells: pa.Array, decimal: str) -> pa.Array:
    return pc.replace_substring_regex(cells, _THOUSANDS_SEPARATORS[decimal], "")
