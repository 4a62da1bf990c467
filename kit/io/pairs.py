"""Read and write long tables of an id, a term and an optional score, in chunks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from kit.io.archives import read_bytes
from kit.io.csv_parser import drop_empty_rows, first_row, split
from kit.io.fasta import accession
from kit.io.layout import Layout, data_records, find_layout

COLUMN_NAMES = ["EntryID", "term", "score"]
MIN_SCORE = 0.001  # the metric's lowest threshold
_CHUNK_BYTES, _CHUNK_ROWS = 2**24, 2**18
_TEXT_ROW = re.compile(rb"(?m)^\S+\tText\t[^\r\n]*")  # CAFA 6 also accepts free-text predictions.


@dataclass
class Pairs:
    """The rows of a file, with dictionary-encoded ids and terms.

    Parameters
    ----------
    path : Path
        The file.
    layout : Layout
        Its delimiter and header.
    ids, terms : Index
        The distinct values, in order of first appearance.
    id, term : ndarray of shape (n_rows,)
        Each row's index into `ids` and into `terms`.
    score : ndarray of shape (n_rows,)
        Each row's score; 1 for annotations.
    """

    path: Path
    layout: Layout
    ids: pd.Index
    terms: pd.Index
    id: np.ndarray
    term: np.ndarray
    score: np.ndarray

    def refuse(self, invalid_mask: np.ndarray, reason: str) -> None:
        """Raise ValueError for the first invalid row, if there is one.

        Parameters
        ----------
        invalid_mask : ndarray of shape (n_rows,)
            True for the invalid rows.
        reason : str
            The text that follows the row's location and cells in the message.
        """
        if invalid_mask.any():
            data = _TEXT_ROW.sub(b"", read_bytes(self.path))
            records = data_records(data, self.layout, self.path)
            line_number, cells = next(islice(records, int(invalid_mask.argmax()), None))
            raise ValueError(f"{self.path}, line {line_number} ({' '.join(cells)[:80]}) {reason}.")

    def matrix(self, rows: np.ndarray, columns: np.ndarray, shape: Any) -> sparse.csr_matrix:
        """Convert the scores to a sparse matrix.

        Parameters
        ----------
        rows : ndarray of shape (n_ids,)
            The row index of each of `ids`, or -1 to omit it.
        columns : ndarray of shape (n_terms,)
            The column index of each of `terms`, or -1 to omit it.
        shape : tuple of int
            The shape of the matrix.

        Returns
        -------
        sparse matrix
            Each row's entries are in file order, and duplicates are not merged.
        """
        row, column = rows.astype(np.int32)[self.id], columns.astype(np.int32)[self.term]
        selected = np.flatnonzero((row >= 0) & (column >= 0))
        selected = selected[np.argsort(row[selected], kind="stable")]
        indptr = np.append(0, np.cumsum(np.bincount(row[selected], minlength=shape[0])))
        return sparse.csr_matrix((self.score[selected], column[selected], indptr), shape)


def read_pairs(path: str | Path, scored: bool = False, exact: bool = False) -> Pairs:
    """Read annotations or predictions.

    Parameters
    ----------
    path : str or Path
        A delimited file of ids and terms. A header is optional.
    scored : bool
        Whether a third column has scores between 0 and 1.
    exact : bool
        If False, ids such as sp|P12345|NAME become accessions, and decimal commas are accepted.

    Returns
    -------
    Pairs
    """
    path, data = Path(path), read_bytes(Path(path))
    names = COLUMN_NAMES if scored else COLUMN_NAMES[:2]
    layout = find_layout(_TEXT_ROW.sub(b"", data[: 2**19]), path, names)
    id_codes: dict[str, int] = {}
    term_codes: dict[str, int] = {}
    chunks = []
    for table in _iter_chunks(data, layout, path, scored):
        columns = [table.column(layout.names.index(name)) for name in names]
        id_ = _encode_strings(columns[0], id_codes, parse_accessions=not exact)
        term = _encode_strings(columns[1], term_codes, parse_accessions=False)
        score = _parse_scores(columns[2], exact) if scored else np.ones(len(table), np.int8)
        chunks.append((id_, term, score))
    if not chunks:
        raise ValueError(f"{path} has no rows. Download or export it again.")
    id_, term, score = map(np.concatenate, zip(*chunks, strict=True))
    ids, terms = pd.Index(list(id_codes), dtype=object), pd.Index(list(term_codes), dtype=object)
    pairs = Pairs(path, layout, ids, terms, id_, term, score)
    pairs.refuse((ids == "")[id_] | (terms == "")[term], "has an empty id or term")
    is_malformed = ~terms.str.fullmatch(r"(?i)go[:_]\d{7}|(?!go)[a-z]+[:_]\w+")
    pairs.refuse(is_malformed[term], "has no term such as GO:0008150 in its second field")
    pairs.refuse(~((score >= 0) & (score <= 1)), "has no score between 0 and 1")
    return pairs


def _iter_chunks(data: Any, layout: Layout, path: Path, scored: bool) -> Iterator[pa.Table]:
    start, line_offset = first_row(data, layout), layout.header_line
    numeric_types = {layout.names.index("score"): pa.float64()} if scored else {}
    while start < len(data):
        end = data.find(b"\n", start + _CHUNK_BYTES) + 1 or len(data)
        chunk = data[start:end]
        if b"\tText\t" in chunk:
            chunk = _TEXT_ROW.sub(b"", chunk)
        table = split(chunk, replace(layout, header_line=0), numeric_types, path, line_offset)
        if len(table := drop_empty_rows(table)):
            yield table
        start, line_offset = end, line_offset + chunk.count(b"\n")


def _encode_strings(column: Any, codes: dict[str, int], parse_accessions: bool) -> np.ndarray:
    """Return the code of each cell, and add new strings to `codes`."""
    encoded = column.combine_chunks().dictionary_encode()
    strings = pc.utf8_trim_whitespace(encoded.dictionary).to_pylist()
    if parse_accessions:
        strings = map(accession, strings)
    chunk_codes = [codes.setdefault(string, len(codes)) for string in strings]
    return np.array(chunk_codes, np.int32)[encoded.indices.to_numpy()]


def _parse_scores(column: Any, exact: bool) -> np.ndarray:
    if column.type == pa.string() and not exact:  # A score has no thousands separator.
        column = pc.replace_substring(column, ",", ".")
    return pd.to_numeric(column.to_pandas(), errors="coerce").to_numpy(float)


def round_to_significant_digits(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round scores to three significant digits.

    Parameters
    ----------
    scores : ndarray of shape (n_scores,)
        Positive values.

    Returns
    -------
    digits, powers : ndarray of shape (n_scores,)
        Integers such that the rounded scores are `digits / 10**powers`.
    """
    powers = 2 - np.floor(np.log10(scores)).astype(int)
    return np.rint(scores * 10.0**powers).astype(int), powers


def write_pairs(path: Path, ids: Any, terms: Any, scores: sparse.csr_matrix) -> None:
    """Write a tab-separated line for each score >= `MIN_SCORE`, to three significant digits.

    Parameters
    ----------
    path : Path
        The output file.
    ids, terms : iterable
        The labels of the rows and of the columns of `scores`.
    scores : sparse matrix of shape (n_ids, n_terms)
        Values above 1 are written as 1.
    """
    id_cells, term_cells = (pa.array([f"{label}\t" for label in axis]) for axis in (ids, terms))
    # There are few distinct rounded scores, so each is formatted once.
    score_cells = pa.array([f"{n / 10**power:.3g}\n" for power in range(2, 6) for n in range(1001)])
    step = max(1, _CHUNK_ROWS * scores.shape[0] // max(scores.nnz, 1))
    with path.open("wb") as file:
        for start in range(0, scores.shape[0], step):
            chunk = scores[start : start + step].tocoo()
            if (mask := chunk.data >= MIN_SCORE).any():
                values = np.minimum(chunk.data[mask], 1, dtype=float)
                digits, powers = round_to_significant_digits(values)
                cells = id_cells.take(chunk.row[mask] + start), term_cells.take(chunk.col[mask])
                formatted_scores = score_cells.take((powers - 2) * 1001 + digits)
                lines = pc.binary_join_element_wise(*cells, formatted_scores, "")
                _, offsets, text = lines.buffers()
                file.write(text[: np.frombuffer(offsets, np.int32)[len(lines)]])
