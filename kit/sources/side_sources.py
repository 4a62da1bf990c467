"""List, load and hash the tables of a competition other than train, test and sample."""

import re
from functools import cached_property
from pathlib import Path

import pandas as pd
import xxhash

from kit.fingerprint.hashing import digest
from kit.io.archives import list_tables, read_bytes
from kit.io.inputs import row_hashes
from kit.io.layout import match_name
from kit.io.nested import find_nested_columns
from kit.sources.discovery import group_parts
from kit.sources.loading import TableLoader

_ROLES = "train", "test", "sample", "labels"


class SideSources:
    """The candidate side tables of a competition.

    Parameters
    ----------
    loader : TableLoader
    """

    def __init__(self, loader: TableLoader) -> None:
        self.loader = loader

    @cached_property
    def main_paths(self) -> set[Path]:
        """The files of the train, test, sample and labels tables, in every format."""
        paths = {path for role in _ROLES for path in self.loader.find_paths(role)}
        names = {name for name, _ in group_parts(paths)}
        return paths.union(*(parts for name, parts in self._file_groups if name in names))

    @cached_property
    def paths(self) -> dict[str, list[Path]]:
        """The files of each other table, by name. A table that the reader returns has none."""
        if self.loader.options.reader:
            frames = self.loader.reader_frames.items()
            return {name: [] for name, frame in frames if frame is not None and name not in _ROLES}
        paths = {}
        for name, parts in self._file_groups:
            if self.main_paths.isdisjoint(parts):
                # The loader normalizes names; the file's spelling is more readable.
                stem = re.sub(r"\W+", "_", parts[0].name.partition(".")[0])
                paths[stem if match_name(name, [stem]) else name] = parts
        return paths

    def describe_table(self, name: str) -> str:
        """Return the file name of the table `name`, which may be "train" or "test"."""
        paths = self.loader.find_paths(name) if name in _ROLES else self._find_paths(name)
        return paths[0].name if paths else f"the {name} table"

    def load_table(self, names: list[str]) -> pd.DataFrame:
        """Load and concatenate the tables `names`, without their columns of lists or structs."""
        frames = []
        for name in names:
            self._find_paths(name)
            frames.append(self.loader.load_side_table(name))
        frame = frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
        return frame.drop(columns=find_nested_columns(frame)).rename(columns=str)

    def hash_table(self, name: str) -> str:
        """Hash the content of the table `name`, without parsing it if it is in files."""
        if paths := self._find_paths(name):
            return digest([xxhash.xxh3_128_hexdigest(read_bytes(path)) for path in paths])
        frame = self.load_table([name])
        return digest(list(frame), row_hashes(frame))

    @cached_property
    def _file_groups(self) -> list[tuple[str, list[Path]]]:
        return group_parts(list_tables(self.loader.directory))

    def _find_paths(self, name: str) -> list[Path]:
        if (match := match_name(name, self.paths)) is None:
            raise ValueError(
                f"{self.loader.directory} has no side table {name!r}, which competition.toml "
                f"names. Its side tables are: {', '.join(self.paths) or 'none'}."
            )
        return self.paths[match]
