"""Split delimited text into records, so that a stray quote does not merge several rows."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

Record = tuple[int, list[str]]  # the number of its last line, and its cells


def iter_records(text: str, delimiter: str, path: Path) -> Iterator[Record]:
    """Iterate over the records of delimited text.

    This is slow, so it is used only for samples, error messages and irregular files.

    Parameters
    ----------
    text : str
    delimiter : str
    path : Path
        The file, for error messages.

    Yields
    ------
    line : int
        The number of the record's last line, from 1.
    cells : list of str
    """
    lines = io.StringIO(text, newline="").readlines()
    start, has_multiline_cells = 0, False
    while start < len(lines):
        offset = start
        remaining = map(lines.__getitem__, range(offset, len(lines)))
        reader = csv.reader(remaining, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                end = offset + reader.line_num
                if end - start > 1 or (cells and cells[-1].endswith(("\n", "\r"))):
                    if _has_stray_quote(
                        lines[start:end], delimiter, len(cells), has_multiline_cells
                    ):
                        yield start + 1, _split_line(lines[start], delimiter)
                        start += 1
                        break
                    has_multiline_cells = True
                yield (start := end), cells
        except csv.Error:  # a cell exceeds csv.field_size_limit()
            raise ValueError(f"{path}, line {start + 1} opens a quote that never closes.") from None


def _has_stray_quote(
    lines: list[str], delimiter: str, cell_count: int, has_multiline_cells: bool
) -> bool:
    """Return whether the lines of one record are separate rows, joined by a literal quote."""
    reader = csv.reader([*lines, ""], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        next(reader)
        is_well_formed = True
    except csv.Error:
        if reader.line_num > len(lines):  # An unclosed quote: in a CSV file, it means truncation.
            return delimiter != ","
        is_well_formed = False
    if is_well_formed and has_multiline_cells:
        return False
    first, *others = (_split_line(line, delimiter) for line in lines if line.strip())
    rows = [cells for cells in others if len(cells) == len(first) > 1]
    if not is_well_formed:
        return bool(rows) or (delimiter == "\t" and all("\t" in line for line in lines))
    # A quoted cell with line breaks, unless each line has numbers where the first line has them.
    numeric = [index for index, cell in enumerate(first) if re.fullmatch(r'[^\s"]*\d[^\s"]*', cell)]
    are_numeric = all(re.fullmatch(r"(\S*\d\S*)?", row[i]) for row in rows for i in numeric)
    are_complete = len(rows) == len(others) > 0 and len(first) == cell_count
    return are_complete and are_numeric and bool(numeric or delimiter == "\t")


def _split_line(line: str, delimiter: str) -> list[str]:
    """Split one line, taking any quote that does not enclose a whole cell literally."""
    escaped = re.escape(delimiter)
    cell = rf'{escaped}(?: *"((?:[^"]|"")*+)" *(?={escaped}|$)|([^{escaped}]*))'
    cells = re.findall(cell, delimiter + line.rstrip("\r\n"))
    return [quoted.replace('""', '"') or unquoted for quoted, unquoted in cells]
