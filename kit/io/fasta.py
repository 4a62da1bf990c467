"""Read protein sequences from FASTA files."""

import re
from pathlib import Path

import pandas as pd

from kit.io.lines import MAX_LINES, read_text

_IGNORED_CHARACTERS = re.compile(r"[\s*.-]+")  # whitespace, stop codons and alignment gaps
_INVALID_CHARACTER = re.compile(r"[^A-Za-z\s*.-]")
_UNIPROT_PREFIXES = ("sp|", "tr|", "SP|", "TR|", "Sp|", "Tr|")


def accession(name: str) -> str:
    """Parse the accession from a UniProt identifier.

    Parameters
    ----------
    name : str
        The first token of a FASTA header.

    Returns
    -------
    str
        The accession, or `name` if it has no UniProt prefix.

    Examples
    --------
    >>> accession("sp|P12345|AATM_RABIT"), accession("P12345")
    ('P12345', 'P12345')
    """
    return name.split("|", 2)[1] if name.startswith(_UNIPROT_PREFIXES) else name


def read_fasta(path: str | Path) -> pd.DataFrame:
    """Read protein records. Duplicates are dropped; two sequences for one id are an error.

    Parameters
    ----------
    path : str or Path
        A FASTA file, optionally compressed.

    Returns
    -------
    DataFrame of shape (n_proteins, 3)
        Each record's `id`, the rest of its `header`, and its upper-case `sequence`.
    """
    path = Path(path)
    preamble, *records = f"\n{read_text(path)}".split("\n>")
    if preamble.strip() or not records:
        line_number = preamble.removesuffix(preamble.lstrip()).count("\n")
        raise ValueError(f"{path}, line {line_number}: a FASTA record must start with '>'.")
    rows: dict[str, tuple[str, str, str]] = {}
    line_number = preamble.count("\n") + 1
    for record in records:
        line_count = record.count("\n") + 1
        if line_count > MAX_LINES:
            raise ValueError(
                f"{path}, line {line_number}: the record has over {MAX_LINES:,} lines."
            )
        protein_id, _, sequence = row = _parse_record(record, path, line_number)
        if rows.setdefault(protein_id, row)[2] != sequence:
            raise ValueError(
                f"{path}, line {line_number}: {protein_id} is repeated with a different sequence."
            )
        line_number += line_count
    return pd.DataFrame(list(rows.values()), columns=["id", "header", "sequence"])


def _parse_record(record: str, path: Path, line_number: int) -> tuple[str, str, str]:
    """Return the id, header and sequence of the text that follows a '>'."""
    title, _, body = record.partition("\n")
    name, header, *_ = *title.strip().split(maxsplit=1), "", ""
    protein_id, sequence = accession(name), body.replace("\n", "")
    if not sequence.encode().isalpha():  # `bytes.isalpha` accepts only ASCII letters.
        if match := _INVALID_CHARACTER.search(body):
            line_number += 1 + body.count("\n", 0, match.start())
            raise ValueError(f"{path}, line {line_number}: {match[0]!r} is not an amino acid.")
        sequence = _IGNORED_CHARACTERS.sub("", sequence)
    if not protein_id or not sequence:
        missing_field = "id" if sequence else "sequence"
        raise ValueError(f"{path}, line {line_number}: the record has no {missing_field}.")
    return protein_id, header, sequence.upper()
