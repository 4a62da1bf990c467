"""Read and write 7z archives, with py7zr or else with the `7z` program."""

import lzma
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

type MemberSelector = Callable[[dict[str, int]], str]


def extract_member(path: Path, select_member: MemberSelector) -> bytes:
    """Extract one member of a 7z archive to memory.

    Parameters
    ----------
    path : Path
    select_member : callable
        Takes the members' uncompressed sizes by name, and returns the name to extract.

    Returns
    -------
    bytes

    Raises
    ------
    RuntimeError
        If the archive is corrupt or encrypted.
    """
    if find_spec("py7zr"):
        return _extract_with_library(path, select_member)
    if shutil.which("7z"):  # Kaggle's image has the program, but not the library.
        listing = _run_program("l", "-slt", "-ba", "--", path).decode()
        entries = re.findall(r"(?m)^Path = (.*?)\r?\nSize = (\d+)", listing)
        member = select_member({name: int(size) for name, size in entries})
        return _run_program("e", "-so", "--", path, member)
    raise ImportError(f"Reading {path} requires py7zr or the 7z program. Run: pip install py7zr")


def create_archive(name: str, content: bytes) -> bytes:
    """Create a 7z archive with one member.

    Parameters
    ----------
    name : str
        The member's file name.
    content : bytes

    Returns
    -------
    bytes
    """
    with tempfile.TemporaryDirectory() as directory:
        path, member = Path(directory, "archive.7z"), Path(directory, name)
        member.write_bytes(content)
        if find_spec("py7zr"):
            import py7zr

            with py7zr.SevenZipFile(path, "w", filters=[{"id": py7zr.FILTER_COPY}]) as archive:
                archive.write(member, name)
        else:
            _run_program("a", "-mx=0", "--", path, member)
        return path.read_bytes()


def _extract_with_library(path: Path, select_member: MemberSelector) -> bytes:
    import py7zr
    from py7zr.exceptions import ArchiveError, PasswordRequired
    from py7zr.io import BytesIOFactory

    try:
        with py7zr.SevenZipFile(path) as archive:
            sizes = {entry.filename: entry.uncompressed for entry in archive.list()}
            member = select_member(sizes)
            factory = BytesIOFactory(sizes[member])
            archive.extract(targets=[member], factory=factory)
    except (ArchiveError, PasswordRequired, lzma.LZMAError) as error:
        raise RuntimeError(error) from None
    output = factory.get(member)
    output.seek(0)
    return output.read()


def _run_program(*arguments: str | Path) -> bytes:
    process = subprocess.run(["7z", *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    if process.returncode:
        raise RuntimeError(f"7z exited with status {process.returncode}")
    return process.stdout
