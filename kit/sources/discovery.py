"""Find the files of a competition's tables."""

import re
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from kit.io.archives import (
    find_containing_file,
    get_natural_key,
    list_tables,
    select_primary_tables,
)
from kit.io.formats import READER_ADVICE, SECONDARY_SUFFIX, UNSUPPORTED_SUFFIX
from kit.io.parquet_directories import is_parquet_directory

# The usual name of each table, then any name that suggests it.
_NAME_PATTERNS = {
    "train": (r"train(ing)?(set|data)?", r".*train.*"),
    "test": (r"test(ing)?(set|data)?", r".*(?<!la)(?<!con)test.*"),
    "sample": (r"samplesubmission", r".*(submi|sample).*"),
}
LABELS_NAME = re.compile(r".*(label|target|outcome|groundtruth).*|y(train|test)|(train|test)y|y")
_SUFFIXES = re.compile(r"(\.(csv|tsv|txt|dat|parquet|pq|zip|gz|snappy|zstd|gzip))+$")
# train.part1, train_01, train2, train-00000-of-00002, and Spark's part-00000-UUID-c000.
_PART = re.compile(
    r"(?P<name>.*?)[._ -]*(?:(?:part|pt|chunk|shard|batch|split)[._ -]*)?"
    r"(?P<index>\d+(?:[._-]\d+)*?)(?:[._ -]*of[._ -]*(?P<count>\d+))?(?:-[0-9a-f-]{16,})?"
)


def find_table(directory: Path, role: str, pattern: str | None = None) -> Path | None:
    """Find the file of a table that is not split into parts.

    Parameters
    ----------
    directory : Path
        The data directory.
    role : {"train", "test", "sample"}
    pattern : str, optional
        A file, a zip or a directory of parts, or a glob such as `train_*.csv`. By default, the
        usual names of the table are tried.

    Returns
    -------
    Path or None
        None if there is no test or sample table.
    """
    paths = find_parts(directory, role, pattern)
    if len(paths) > 1:
        raise ValueError(
            f"The {role} table in {directory} is in {len(paths)} parts, such as {paths[0].name}, "
            "but this competition's reader takes one file. Concatenate the parts."
        )
    return paths[0] if paths else None


def find_parts(directory: Path, role: str, pattern: str | None = None) -> list[Path]:
    """Find the files of a table.

    Parameters
    ----------
    directory : Path
        The data directory.
    role : {"train", "test", "sample"}
    pattern : str, optional
        A file, a zip or a directory of parts, or a glob such as `train_*.csv`. By default, the
        usual names of the table are tried.

    Returns
    -------
    list of Path
        The parts in natural order; empty if there is no test or sample table.
    """
    if not directory.exists():
        raise FileNotFoundError(
            f"There is no directory {directory}. Name the data directory with --data DIR."
        )
    if pattern:
        return _find_matching_parts(directory, pattern)
    tables = group_parts(list_tables(directory))
    single_file_names = [name for name, parts in tables if len(parts) == 1]
    if any(re.fullmatch(_NAME_PATTERNS[role][0], name) for name in single_file_names):
        # Beside train.csv, the numbered files in train.zip or train/ each describe one row.
        tables = [(name, parts) for name, parts in tables if len(parts) == 1 or parts[0].is_file()]
    elif directory.is_dir():
        for child in sorted(directory.iterdir()):
            is_named = re.fullmatch(_NAME_PATTERNS[role][0], _normalize_name(_get_stem(child)))
            if is_named and child.is_dir() and not is_parquet_directory(child):
                paths = [
                    path for path in list_tables(child) if path.stem.startswith(("part", role))
                ]
                tables += group_parts(paths)
    for name_pattern in _NAME_PATTERNS[role]:
        for is_primary in (True, False):
            candidates = [
                (name, parts)
                for name, parts in tables
                if re.fullmatch(name_pattern, name)
                and ("submi" in name or role == "sample") == (role == "sample")
                if is_primary == (not SECONDARY_SUFFIX.search(parts[0].name))
                if is_primary or role != "sample" or "submi" in name
            ]
            if candidates:
                return _select_candidate(_narrow_candidates(candidates, tables), directory, role)
    if role == "train":
        raise FileNotFoundError(
            f"There is no training table (such as train.csv) in {directory}. Name the directory "
            "with --data DIR, or the file with --train FILE (`train` under [data] in "
            "competition.toml)."
        )
    return []


def group_parts(paths: Iterable[Path]) -> list[tuple[str, list[Path]]]:
    """Group files into tables. A table stored in several formats has one group for each.

    Parameters
    ----------
    paths : iterable of Path

    Returns
    -------
    list of (str, list of Path)
        Each table's normalized name, and its parts in natural order.
    """
    groups: dict[tuple[str, Path, str | None], list[Path]] = {}
    for path in paths:
        stem = _get_stem(path)
        part = _PART.fullmatch(stem)
        if part and not re.search(r"(^|[^a-z])(v|ver|version)$", part["name"]):
            # An unnamed part takes the name of its zip or directory.
            name = part["name"] if part["name"] not in ("", "data") else _get_stem(path.parent)
            file_format = re.sub(r"\.(gz|zip|bz2|7z)$", "", path.name.lower()[len(stem) :])
            groups.setdefault((_normalize_name(name), path.parent, file_format), []).append(path)
        else:
            groups[_normalize_name(stem), path, None] = [path]
    return [(name, _sort_naturally(parts)) for (name, *_), parts in groups.items()]


def _find_matching_parts(directory: Path, pattern: str) -> list[Path]:
    path = directory / pattern
    if "*" in path.name:
        paths = [part for part in list_tables(path.parent) if fnmatch(part.name, path.name)]
    elif is_parquet_directory(path):
        return [path]
    elif path.is_dir() or (path.suffix.lower() == ".zip" and path.is_file()):
        paths = select_primary_tables(list_tables(path))
        paths = [path] if path in paths else paths
    else:
        find_containing_file(path)  # raises FileNotFoundError
        return [path]
    if not paths:
        raise FileNotFoundError(f"There is no table {path}.")
    return _sort_naturally(paths)


def _narrow_candidates(
    candidates: list[tuple[str, list[Path]]], tables: list[tuple[str, list[Path]]]
) -> list[tuple[str, list[Path]]]:
    """Prefer features to labels, and a table whose name has both a train and a test variant."""
    candidates = [pair for pair in candidates if not LABELS_NAME.fullmatch(pair[0])] or candidates
    templates = {name: re.sub("(train|test)(ing)?", "*", name) for name, _ in tables}
    counts = Counter(templates.values())
    return [pair for pair in candidates if counts[templates[pair[0]]] > 1] or candidates


def _select_candidate(
    candidates: list[tuple[str, list[Path]]], directory: Path, role: str
) -> list[Path]:
    """Select among the formats of one table, or raise ValueError if there are several tables."""
    stems = [tuple(_normalize_name(_get_stem(path)) for path in parts) for _, parts in candidates]
    zip_directories = {parts[0].parent for _, parts in candidates if _is_zip_member(parts[0])}
    in_several_directories = len(set(map(find_containing_file, zip_directories))) < len(
        zip_directories
    )
    if len(set(stems)) > 1 or in_several_directories:
        names = " or ".join(
            dict.fromkeys(str(parts[0].relative_to(directory)) for _, parts in candidates)
        )
        raise ValueError(
            f"The {role} table in {directory} could be {names}. Name it with --{role} FILE "
            f"(`{role}` under [data] in competition.toml), or its parts with a pattern such as "
            f"'{role}*.csv'. If they must be joined: {READER_ADVICE}"
        )
    # A file is preferred to the archive that it came from.
    parts = min(
        (parts for _, parts in candidates),
        key=lambda parts: (
            bool(UNSUPPORTED_SUFFIX.search(parts[0].name)),
            _is_zip_member(parts[0]) or parts[0].suffix == ".7z",
            len(parts[0].name),
        ),
    )
    _require_all_parts(parts, role)
    return parts


def _is_zip_member(path: Path) -> bool:
    return find_containing_file(path) != path


def _require_all_parts(paths: list[Path], role: str) -> None:
    parts = [part for path in paths if (part := _PART.fullmatch(_get_stem(path)))]
    indices = sorted(int(part["index"]) for part in parts if part["index"].isdigit())
    if not indices or indices[-1] >= 1900:  # Years and dates need not be consecutive.
        return
    expected_count = int(parts[0]["count"] or indices[-1] - min(indices[0], 1) + 1)
    if len(indices) != expected_count and (len(indices) > 1 or parts[0]["count"]):
        raise ValueError(
            f"{paths[0]} is one of {len(indices)} parts, but their names imply "
            f"{expected_count}. Download the others, or pass --{role} FILE or --{role} 'PATTERN*'."
        )


def _get_stem(path: Path) -> str:
    return _SUFFIXES.sub("", SECONDARY_SUFFIX.sub("", path.name.lower()))


def _normalize_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name)


def _sort_naturally(paths: list[Path]) -> list[Path]:
    """Sort part2 before part10, and drop a part's compressed duplicate."""
    longest_first = sorted(paths, key=lambda path: -len(path.name))
    by_stem = {(path.parent, _get_stem(path)): path for path in longest_first}
    return sorted(by_stem.values(), key=get_natural_key)
