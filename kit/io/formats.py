"""Recognize file formats by their suffixes and signatures."""

import mmap
import re
from pathlib import Path

READER_ADVICE = (
    "Write a function that takes the data directory and returns (train, test) or (train, test, "
    "sample) as DataFrames, and pass --reader FILE.py:FUNCTION (`reader` under [data] in "
    "competition.toml)."
)
_COMPRESSION = r"(\.(gz|zip|7z|bz2|xz|zst))?$"
_UNSUPPORTED = (
    r"xls[mb]?|ods|pkl|pickle|h5|hdf5?|np[yz]|orc|avro|xml|sqlite3?|db|arff|mat|rds|rdata|dta|sav"
    r"|sas7bdat|tfrec(ords?)?|(csv|tsv|txt|jsonl?)\.(xz|zst|rar)"
)
_SECONDARY = r"jsonl?|ndjson|feather|ftr|arrow|ipc|xlsx|((csv|tsv|txt|dat)\.)?(7z|bz2)"
UNSUPPORTED_SUFFIX = re.compile(rf"\.({_UNSUPPORTED}){_COMPRESSION}", re.IGNORECASE)
# Such files often hold metadata or images, so delimited text and Parquet take precedence.
SECONDARY_SUFFIX = re.compile(rf"\.({_UNSUPPORTED}|{_SECONDARY}){_COMPRESSION}", re.IGNORECASE)
FRAME_FORMATS = "Parquet", "Feather", "JSON"  # whose cells have types
_SIGNATURES = {
    "Parquet": rb"PAR1",
    "Feather": rb"ARROW1|FEA1",
    "JSON": rb'(\xef\xbb\xbf)?\s*(\[\s*)?(\{\s*"[^"]*"\s*:|\[\s*\[|\[\s*\{)',
    "Excel": rb"PK\x03\x04",
    "XML or HTML": rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html)",
    "Arrow stream": rb"\xff\xff\xff\xff",
    "Excel 97": rb"\xd0\xcf\x11\xe0",
    "pickle": rb"\x80[\x02-\x05]",
    "HDF5": rb"\x89HDF",
    "NumPy": rb"\x93NUMPY",
    "SQLite": rb"SQLite format",
}


def detect_format(data: bytes | mmap.mmap) -> str | None:
    """Detect a file's format from its signature.

    Parameters
    ----------
    data : bytes or mmap
        The file's content, decompressed.

    Returns
    -------
    str or None
        The format's name, or None if the file may be delimited text.
    """
    head = data[:1024]
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, head)), None)


def require_supported_format(head: bytes, path: Path) -> None:
    """Raise ValueError if a file's signature or suffix shows that it is not delimited text.

    Parameters
    ----------
    head : bytes
        The first bytes of the file.
    path : Path
    """
    suffix = UNSUPPORTED_SUFFIX.search(path.name)
    name = suffix[0] if suffix else detect_format(head)
    if name in (*FRAME_FORMATS, "Excel"):
        raise ValueError(f"{path} has the format {name}, but it must be delimited text.")
    if name:
        raise ValueError(
            f"{path} has the unsupported format {name}; kit reads delimited text, Parquet, "
            f"Feather, JSON and xlsx. {READER_ADVICE}"
        )
    if re.search(rf"(?i)\.(jsonl?|ndjson|feather|ftr|arrow|ipc){_COMPRESSION}", path.name):
        raise ValueError(f"{path} has no table in the format of its suffix. Download it again.")
