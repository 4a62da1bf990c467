"""List the tables in a directory, and read their bytes, compressed or not."""

import bz2
import gzip
import io
import mmap
import os
import re
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

from kit.io.formats import SECONDARY_SUFFIX
from kit.io.parquet_directories import is_parquet_directory, read_parquet_directory
from kit.io.seven_zip import extract_member

Content = bytes | mmap.mmap

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".parquet", ".pq", ".zip", ".gz")
MAX_UNCOMPRESSED_BYTES = 16 * 2**30
MAX_COMPRESSION_RATIO = 500
_RATIO_EXEMPT_BYTES = 2**28  # Up to this uncompressed size, any compression ratio is accepted.
# zipfile raises RuntimeError for an encrypted member and for an unsupported compression method.
_READ_ERRORS = zipfile.BadZipFile, OSError, EOFError, zlib.error, KeyError, RuntimeError
_STREAM_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}


def list_tables(directory: Path) -> list[Path]:
    """List the tables in a directory, in any format.

    Parameters
    ----------
    directory : Path
        A directory, or a single file or zip.

    Returns
    -------
    list of Path
        The members of a zip with several tables have the form `archive.zip/train.csv`.
    """
    tables = []
    for path in sorted(directory.iterdir()) if directory.is_dir() else [directory]:
        if is_parquet_directory(path) and not path.name.startswith("."):
            tables.append(path)
        elif is_table(path.name) and path.is_file():
            members = []
            if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    members = _list_table_members(archive)
            # An archive with one table stands for that table, despite any metadata files.
            if len(select_primary_tables(members)) < 2:
                tables.append(path)
            tables += [path / member for member in members if len(members) > 1]
    return tables


def select_primary_tables[T: (str, Path)](paths: list[T]) -> list[T]:
    """Select the delimited and Parquet files, or all the files if there are none.

    Parameters
    ----------
    paths : list of str or list of Path

    Returns
    -------
    list of str or list of Path
    """
    return [path for path in paths if not SECONDARY_SUFFIX.search(str(path))] or paths


def list_table_files(path: Path) -> list[Path]:
    """List the files on disk that store a table.

    Parameters
    ----------
    path : Path
        A file, a member of a zip, or a Parquet directory.

    Returns
    -------
    list of Path
        In natural order, without a directory's hidden files and metadata such as `_SUCCESS`.
    """
    if not path.is_dir():
        return [find_containing_file(path)]
    files = [
        file
        for file in path.rglob("*")
        if file.is_file()
        if not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    ]
    return sorted(files, key=get_natural_key)


def get_natural_key(path: Path) -> str:
    """Return a sort key under which part2 precedes part10.

    Parameters
    ----------
    path : Path

    Returns
    -------
    str
    """
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path).lower())


def find_containing_file(path: Path) -> Path:
    """Find the file that contains a table.

    Parameters
    ----------
    path : Path
        A file, or a member of a zip as `archive.zip/train.csv`.

    Returns
    -------
    Path
        `path` itself, also if it is a directory, or the zip.
    """
    if path.is_dir():
        return path
    for candidate in (path, *path.parents):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"There is no file {path}.")


def read_bytes(path: Path) -> Content:
    """Read the content of a file, and decompress it if it is a zip, gzip, bz2 or 7z file.

    Parameters
    ----------
    path : Path
        A file, a member of a zip as `archive.zip/train.csv`, or a Parquet directory.

    Returns
    -------
    bytes or mmap
        An uncompressed file is memory-mapped, read-only.
    """
    if path.is_dir():
        return read_parquet_directory(path, list_table_files(path))
    container = find_containing_file(path)
    with container.open("rb") as file:
        if not (size := os.fstat(file.fileno()).st_size):
            return b""
        if container.suffix.lower() not in (".zip", ".7z", *_STREAM_OPENERS):
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            member = path.relative_to(container).as_posix()
            return _decompress_file(file, container.name, member, path, _get_size_limit(size))
        except _READ_ERRORS as error:
            raise ValueError(
                f"{path} is truncated or corrupt ({error}). Download it again."
            ) from None


def _decompress_file(file: IO[bytes], name: str, member: str, path: Path, max_bytes: int) -> bytes:
    """Decompress recursively. `max_bytes` limits the total output of all the nested archives."""

    def validate_size(size: int, compressed_size: int) -> None:
        if size > min(max_bytes, _get_size_limit(compressed_size)):
            raise ValueError(
                f"{path} decompresses to over {MAX_COMPRESSION_RATIO} times its size, or to over "
                f"{MAX_UNCOMPRESSED_BYTES >> 30} GiB. If it is a table, decompress it first."
            )

    def select_table(names: list[str]) -> str:
        if len(names := select_primary_tables(names)) != 1:
            advice = f"Name one, as {name}/train.csv" if suffix == ".zip" else "Extract it first"
            raise ValueError(f"{path} holds {len(names)} tables. {advice}.")
        return names[0]

    def select_7z_member(sizes: dict[str, int]) -> str:
        selected = select_table([key for key in sizes if is_table(Path(key).name)])
        validate_size(sizes[selected], path.stat().st_size)
        return selected

    suffix = Path(name).suffix.lower()
    if suffix == ".7z":
        if not path.is_file() or path.name != name:
            raise ValueError(f"{path} is a 7z archive inside a zip. Extract the zip first.")
        return extract_member(path, select_7z_member)
    if suffix in _STREAM_OPENERS:
        output = io.BytesIO()
        with _STREAM_OPENERS[suffix](file) as stream:
            while chunk := stream.read(2**24):
                output.write(chunk)
                validate_size(output.tell(), file.tell())
        return output.getvalue()
    if suffix != ".zip":
        return file.read()
    with zipfile.ZipFile(file) as archive:
        entry = archive.getinfo(
            select_table(_list_table_members(archive)) if member == "." else member
        )
        validate_size(entry.file_size, entry.compress_size)
        content = io.BytesIO(archive.read(entry))
    return _decompress_file(content, entry.filename, ".", path, max_bytes - entry.file_size)


def _get_size_limit(compressed_size: int) -> int:
    limit = max(_RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_size)
    return min(limit, MAX_UNCOMPRESSED_BYTES)


def _list_table_members(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist() if is_table(Path(name).name)]


def is_table(name: str) -> bool:
    """Return whether a file name is that of a table or an archive, and is not hidden.

    Parameters
    ----------
    name : str
        The file name, without its directory.

    Returns
    -------
    bool
    """
    has_suffix = name.lower().endswith(TABLE_SUFFIXES) or SECONDARY_SUFFIX.search(name)
    return bool(has_suffix) and not name.startswith(".")
