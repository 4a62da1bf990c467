"""Detect the layout of a delimited file: its delimiter, its header and its columns."""

import codecs
import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, compress, islice
from pathlib import Path

from kit.io.archives import Content
from kit.io.formats import require_supported_format
from kit.io.quoting import Record, iter_records
from kit.io.values import MISSING

_DELIMITERS = ",;\t|"
MAX_LINE_BYTES = 16 * 2**20
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass(frozen=True)
class Layout:
    """The position and structure of a table in a delimited file.

    Parameters
    ----------
    separator : str
        The field delimiter.
    header_line : int
        The header's line number, from 1. Without a header, the last line above the rows, or 0.
    header : list of str
        The header's cells.
    sample : list of list of str
        The first rows, as text.
    """

    separator: str
    header_line: int
    header: list[str]
    sample: list[list[str]]

    @cached_property
    def names(self) -> list[str]:
        """The column names, trimmed and in Unicode NFC; '' for an unnamed column."""
        return [unicodedata.normalize("NFC", name.strip()) for name in self.header]


def find_layout(data: Content, path: Path, names: Sequence[str] = ()) -> Layout:
    """Detect the delimiter and the header, skipping titles and empty rows.

    Parameters
    ----------
    data : bytes or mmap
        The file's content.
    path : Path
        The file, for its suffix and for error messages.
    names : sequence of str
        The names of the first columns. With them, the header is optional.

    Returns
    -------
    Layout
    """
    require_supported_format(data[:1024], path)
    _validate_line_lengths(data, path)
    head = _decode_head(data, path)
    candidates = [delimiter for delimiter in _DELIMITERS if delimiter in head or delimiter == ","]
    if names:
        candidates.append(" ")
    # Long rows are slow to examine, so fewer are sampled; equally many for every delimiter.
    sample_size = 200 if len(head) < 200 * head.count("\n") else 50
    samples = {each: _sample_records(head, each, path, sample_size) for each in candidates}
    delimiter = _select_delimiter(samples, len(names))
    rows = samples[delimiter]
    if not rows:
        raise ValueError(f"{path} is empty. Download or export it again.")
    if names:
        return _build_named_layout(rows, delimiter, names, path)
    header_index = _find_header(rows)
    (line, header), body = rows[header_index], rows[header_index + 1 :]
    _validate_single_header(body, path)
    return Layout(delimiter, line, header, [cells for _, cells in body])


def _decode_head(data: Content, path: Path) -> str:
    """Decode the complete lines at the start of a file: at least 20, if they fit in 16 MiB."""
    size = 2**18
    while size < min(len(data), MAX_LINE_BYTES) and data[:size].count(b"\n") < 20:
        size *= 2
    head = decode_text(data[: size + 1], path, is_complete=False)
    if len(data) > size + 1:
        head = head[: max(head.rfind("\n"), head.rfind("\r")) + 1]
    if "\0" in head[:4]:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
    return head


def _sample_records(text: str, delimiter: str, path: Path, count: int) -> list[Record]:
    records = iter_records(text, delimiter, path)
    return list(islice((record for record in records if _has_text(record[1])), count))


def _select_delimiter(samples: dict[str, list[Record]], name_count: int) -> str:
    scores = {delimiter: _score_delimiter(rows, delimiter) for delimiter, rows in samples.items()}
    if not name_count:
        return max(scores, key=scores.__getitem__)
    # Spaces and commas may occur inside cells, so the other delimiters take precedence.
    max_row_count = max(row_count for _, row_count, _ in scores.values())
    regular = [each for each in "\t;|, " if each in scores and scores[each][1] > max_row_count / 2]
    wide_enough = [each for each in regular if scores[each][2] >= name_count]
    return (wide_enough or regular or [","])[0]


def _validate_line_lengths(data: Content, path: Path) -> None:
    start = 0
    while (end := start + MAX_LINE_BYTES + 1) <= len(data):
        next_start = data.rfind(b"\n", start, end) + 1 or data.rfind(b"\r", start, end) + 1
        if not next_start:
            line = data[:start].count(b"\n") + 1
            raise ValueError(
                f"{path}, line {line} is over {MAX_LINE_BYTES >> 20} MiB. Check that it is a table."
            )
        start = next_start


def match_name(name: str, names: Collection[str]) -> str | None:
    """Find a column by its exact name, or else ignoring letter case, spaces and underscores.

    Parameters
    ----------
    name : str
        The requested name.
    names : collection of str
        The available names.

    Returns
    -------
    str or None
        None if there is no match, or several.

    Examples
    --------
    >>> match_name("sale price", ["Id", "SalePrice"])
    'SalePrice'
    """
    return name if name in names else match_names([name], names)[0]


def match_names(requested: Iterable[str], names: Iterable[str]) -> list[str | None]:
    """Apply `match_name` to several names, in linear time.

    Parameters
    ----------
    requested : iterable of str
    names : iterable of str
        The available names.

    Returns
    -------
    list of str or None
        The match of each requested name.
    """
    exact_names = dict.fromkeys(names)
    by_key: dict[str, str | None] = {}
    for name in exact_names:
        key = _normalize_name(name)
        by_key[key] = None if key in by_key else name
    return [
        name if name in exact_names else by_key.get(_normalize_name(name)) for name in requested
    ]


@cache
def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]", "", str(name)).casefold()


def _build_named_layout(
    rows: list[Record], delimiter: str, names: Sequence[str], path: Path
) -> Layout:
    """Build the layout of a table of ids and numbers, whose header is optional."""
    table = [cells for _, cells in rows]
    width, _ = _find_modal_width(table)
    if width < len(names):
        raise ValueError(
            f"{path}, line {rows[0][0]} should have the fields {', '.join(names)}, but most lines "
            f"have only {width}."
        )
    columns = zip(*(cells for cells in table if len(cells) == width), strict=True)
    digit_columns = [
        index
        for index, column in enumerate(columns)
        if 2 * sum(map(_has_digit, column)) >= len(column)
    ]
    digit_columns = [index for index in digit_columns if index < len(names)] or digit_columns
    # pandas names unnamed columns 0, 1, 2 and so on.
    default_headers = [list(map(str, range(first, first + width - 1))) for first in (0, 1)]

    def is_header(cells: list[str]) -> bool:
        if len(cells) != width:
            return False
        is_default = width > 3 and cells[1:] in default_headers
        return is_default or not any(_has_digit(cells[index]) for index in digit_columns)

    def is_title(cells: list[str]) -> bool:
        is_short = len(cells) != width or len(_find_non_empty_indices(cells)) <= width / 2
        return is_short and not re.fullmatch(r"\S*\d\S*", cells[0].strip())

    start = next((index for index, cells in enumerate(table) if not is_title(cells)), 0)
    file_header = []
    if is_header(table[start]):
        file_header = table[start]
        start += 1
    if None not in (matches := match_names(names, file_header)):
        renames = dict(zip(matches, names, strict=True))
        header = [renames.get(name, name) for name in file_header]
    else:
        header = [*names, *(f"x{number}" for number in range(1, width + 1))]
        if file_header and not file_header[0].strip():  # a saved index
            header.insert(0, "")
        used_width = max(
            (_find_non_empty_indices(cells)[-1] + 1 for cells in table[start:]), default=width
        )
        named_count = max(used_width, len(names))
        header = [name if index < named_count else "" for index, name in enumerate(header[:width])]
    return Layout(delimiter, rows[start - 1][0] if start else 0, header, table[start:])


def _find_modal_width(table: list[list[str]]) -> tuple[int, int]:
    """Return the most frequent cell count, the largest if tied, and its number of rows."""
    row_counts = Counter(map(len, table))
    return max(row_counts.items(), key=lambda item: (item[1], item[0]), default=(0, 0))


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def decode_text(data: bytes, path: Path, is_complete: bool = True) -> str:
    """Decode UTF-8 without its byte-order mark, or raise ValueError with the invalid line.

    Parameters
    ----------
    data : bytes
    path : Path
        The file, for error messages.
    is_complete : bool
        If False, `data` may end in the middle of a character.

    Returns
    -------
    str
    """
    try:
        return codecs.getincrementaldecoder("utf-8-sig")().decode(data, is_complete)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line} is not UTF-8 text. Save it as CSV UTF-8.") from None


def iter_data_records(data: Content, layout: Layout, path: Path) -> Iterator[Record]:
    """Iterate over the non-empty records below the header.

    Parameters
    ----------
    data : bytes or mmap
        The file's content.
    layout : Layout
    path : Path
        The file, for error messages.

    Yields
    ------
    line : int
        The number of the record's last line, from 1.
    cells : list of str
    """
    for line, cells in iter_records(decode_text(data[:], path), layout.separator, path):
        if line > layout.header_line and _has_text(cells):
            yield line, cells


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _find_non_empty_indices(cells: list[str]) -> list[int]:
    return list(compress(range(len(cells)), map(str.strip, cells)))


def _score_delimiter(rows: list[Record], delimiter: str) -> tuple[bool, int, int]:
    """Return whether the header is plausible, the count of regular rows, and their width."""
    table = [cells for _, cells in rows]
    width, row_count = _find_modal_width(table)
    if width < 2:
        return False, 0, 0
    # Decimal commas, or a list in each cell, split the rows evenly but not the header.
    first_row = next(cells for cells in table if len(cells) == width)
    has_names = not any(_NUMBER.fullmatch(cell.strip()) for cell in first_row[:2])
    return has_names or first_row is table[0] or delimiter == ",", row_count, width


def _find_header(rows: list[Record]) -> int:
    """Return the index of the first row that names most columns, which a title does not."""
    non_empty = [_find_non_empty_indices(cells) for _, cells in rows]
    value_counts = Counter(chain.from_iterable(non_empty))
    column_count = sum(count > len(rows) / 2 for count in value_counts.values())
    widths = list(map(len, non_empty))
    first_index = next(
        index
        for index, width in enumerate(widths)
        if width > column_count / 2 or _is_series_header(rows[index][1])
    )
    # A title such as "Exported by, someone" resembles a header, but an empty line follows it.
    for index in range(first_index + 1, min(len(rows) - 1, 12)):
        line, cells = rows[index]
        follows_empty_line = line > rows[index - 1][0] + 1
        is_widest = widths[index] > max(widths[:index])
        if follows_empty_line and is_widest and not any(map(_NUMBER.fullmatch, cells)):
            return index
    return first_index


def _is_series_header(cells: list[str]) -> bool:
    """Return whether `cells` are an unnamed index and one named column."""
    return len(cells) == 2 and _find_non_empty_indices(cells) == [1]


def _validate_single_header(rows: list[Record], path: Path) -> None:
    """Raise ValueError if the first row has text in every otherwise numeric column."""
    if len(rows) < 4:
        return
    line, first_row = rows[0]
    non_numeric = []
    for first_cell, *others in zip(first_row, *(cells for _, cells in rows[1:]), strict=False):
        if any(others) and all(_NUMBER.fullmatch(cell.strip()) for cell in set(others) if cell):
            if _NUMBER.match(first_cell.strip()):
                return
            non_numeric.append(first_cell.strip())
    labels = [cell for cell in non_numeric if cell not in MISSING]
    is_mostly_empty = len(_find_non_empty_indices(first_row)) <= len(first_row) / 2
    if labels and (len(non_numeric) > 1 or is_mostly_empty):
        raise ValueError(
            f"{path}, line {line} looks like units or a second header ({labels[0]!r} above "
            "numbers). Leave one header row."
        )
