"""Extract the zip files that Kaggle serves. A pushed notebook imports this before any library."""

import re
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath

OUTPUT_ARCHIVE = "_output_.zip"  # Kaggle replaces a notebook output of about 500 files with this.


def extract_zip(path: Path, directory: Path, pattern: str = ".*") -> None:
    """Extract a zip file, after validating its paths and the free disk space.

    Parameters
    ----------
    path : Path
        The zip file.
    directory : Path
        The output directory, which is created if needed.
    pattern : str
        Only members whose full name matches this regular expression are extracted.
    """
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with zipfile.ZipFile(path) as archive:
            validate_relative_paths(archive.namelist(), path.name)
            members = [
                member
                for member in archive.infolist()
                if re.fullmatch(pattern, str(PurePosixPath(member.filename)), re.DOTALL)
            ]
            size = sum(member.file_size for member in members)
            if size > shutil.disk_usage(directory).free:
                raise OSError(f"Extracting {path.name} needs {size / 1e9:.1f} GB of free space.")
            archive.extractall(directory, members)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path.name} is corrupt ({error}). Download it again.") from None


def validate_relative_paths(names: list[str], source: str) -> None:
    """Raise ValueError if a path is absolute or contains `..`.

    Parameters
    ----------
    names : list of str
        The paths in an archive or a listing.
    source : str
        The name of the archive or the listing, for the error message.
    """
    for name in names:
        path = PureWindowsPath(name)  # This accepts both / and \ as separators.
        if path.anchor or ".." in path.parts:
            raise ValueError(f"{source} was rejected: {name!r} is outside its directory.")
