"""Create a copy of the workspace that has shuffled labels and an empty store."""

import io
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kit.competition.facade import Competition
from kit.io.archives import find_containing_file, is_table, list_table_files, list_tables
from kit.io.files import remove_path
from kit.io.layout import match_name, match_names
from kit.io.rewriting import compress_content, read_cells, serialize_cells
from kit.problem.permutation import LabelPermuter
from kit.sources.composite_ids import compose_ids, list_id_columns
from kit.sources.dataset import Dataset
from kit.sources.discovery import group_parts
from kit.workspace.context import RunContext
from kit.workspace.paths import CompetitionPaths, copy_sources


def create_shuffled_workspace(
    comp: Competition, permuter: LabelPermuter
) -> tuple[Competition, list[Path]]:
    """Create the shuffled workspace in `audit/` under the competition's output directory.

    Parameters
    ----------
    comp : Competition
    permuter : LabelPermuter

    Returns
    -------
    shuffled : Competition
        The competition in that workspace, in audit mode.
    label_paths : list of Path
        The files that contain the real labels.
    """
    real, root = comp.paths, comp.paths.output_directory / "audit"
    paths = CompetitionPaths(root, real.name, real.demo)
    remove_path(root)
    copy_sources(real.notebooks, paths.notebooks)
    y, replacements = _shuffle_labels(comp, permuter)
    data_path = paths.raw_data_directory
    if comp.data_dir.is_file():
        data_path /= comp.data_dir.name
    label_paths = list(dict.fromkeys(map(find_containing_file, replacements)))
    for path in label_paths:
        destination = data_path / path.relative_to(comp.data_dir)
        if path.is_dir():  # One file replaces all the parts of a Parquet directory.
            destination /= "part-0.parquet"
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.write_bytes(_repack_file(path, replacements))
    if comp.data_dir.is_dir():
        _link_missing_files(comp.data_dir, data_path, label_paths)
    if (real.output_directory / "datasets").exists():
        (paths.output_directory / "datasets").symlink_to(real.output_directory / "datasets")
    # A notebook may open other files of the workspace by relative paths.
    excluded = real.output_directory, real.notebooks, real.root / "submissions"
    _link_missing_files(real.root, root, excluded)
    shuffled = Competition(paths, comp.settings, data_path, RunContext(mode="audit"))
    if shuffled.problem.y.shape != y.shape or (shuffled.problem.y != y).sum():
        raise ValueError(
            f"The audit cannot determine where {comp.settings.data.reader} reads the labels. Set "
            "`relabel` under [data] in competition.toml to a function that rewrites them."
        )
    return shuffled, [file for path in label_paths for file in list_table_files(path)]


def list_label_columns(data: Dataset) -> list[str]:
    """List the training columns that are permuted together with the target.

    Parameters
    ----------
    data : Dataset

    Returns
    -------
    list of str
        The targets, and the columns that the test table lacks, such as a component of a target.
    """
    settings, folds = data.settings, data.settings.folds
    fixed = {settings.id, folds.group, folds.time, folds.column, *settings.drop}
    fixed |= {*data.columns, *data.nested_columns}
    return [name for name in data.train if name not in fixed or name in settings.targets]


def _shuffle_labels(comp: Competition, permuter: LabelPermuter) -> tuple[Any, dict[Path, bytes]]:
    """Return a shuffled target, and the new content of each file that contains it."""
    data, settings, columns = comp.tables, comp.settings, list_label_columns(comp.tables)
    y, train, source_indices = permuter.shuffle_table(data.train, columns)
    if settings.data.relabel:
        return y, dict([data.load_hook(settings.data.relabel)(comp.data_dir, train)])
    return y, {} if source_indices is None else dict(_permute_files(data, columns, source_indices))


def _permute_files(
    data: Dataset, columns: list[str], source_indices: np.ndarray
) -> Iterator[tuple[Path, bytes]]:
    """Permute `columns` in each table of the training labels, preserving the cells' text."""
    train_paths, label_paths = data.loader.find_paths("train"), data.loader.find_paths("labels")
    candidates = group_parts(list_tables(data.directory))
    main_paths = [paths for paths in (train_paths, label_paths) if paths]
    if train_paths:  # Only the same tables in other formats remain candidates.
        names = {group_parts(paths)[0][0] for paths in main_paths}
        candidates = [(name, paths) for name, paths in candidates if name in names]
    other_paths = [paths for _, paths in candidates if paths not in main_paths]
    unlabelled_paths = data.loader.find_paths("sample"), data.loader.find_paths("test")
    for paths in [*main_paths, *other_paths]:
        try:
            chunks = [read_cells(path) for path in paths]
            table = pa.concat_tables(chunks, promote_options="permissive")
        except (ValueError, pa.ArrowException):  # The file is not a table.
            continue
        # Beside a file of labels, the training table may have other columns that move with them.
        required = columns if label_paths and train_paths else data.settings.targets
        if not any(match_names(required, table.column_names)):
            continue
        rows = _match_rows(data, table, by_position=paths not in unlabelled_paths)
        if rows is None:
            continue
        source_rows = np.arange(len(table))
        source_rows[rows] = rows[source_indices]
        for name in filter(None, match_names(columns, table.column_names)):
            index = table.column_names.index(name)
            table = table.set_column(index, table.field(index), table[name].take(source_rows))
        for path, chunk in zip(paths, chunks, strict=True):
            yield path, serialize_cells(table[: len(chunk)].select(chunk.column_names), path)
            table = table[len(chunk) :]


def _match_rows(data: Dataset, table: pa.Table, by_position: bool) -> np.ndarray | None:
    """Return the index in `table` of each training row, or None if it has other rows."""
    id_column = match_name(data.settings.id, table.column_names)
    id_format = f"{{{id_column}}}" if id_column else data.settings.data.id_format or ""
    names = match_names(list_id_columns(id_format), table.column_names)
    if names and None not in names:
        ids = pd.Index(compose_ids(id_format, table.select(names).to_pandas().astype(str)))
        if ids.is_unique and np.all((rows := ids.get_indexer(data.ids)) >= 0):
            return rows
    if by_position and len(table) == len(data.is_labelled):
        return np.flatnonzero(data.is_labelled)
    return None


def _repack_file(
    path: Path, replacements: dict[Path, bytes], original: bytes | None = None
) -> bytes:
    """Return the content of `path` with `replacements` applied, in the same archive format."""
    if path.suffix.lower() != ".zip":
        return compress_content(replacements[path], path)
    output = io.BytesIO()
    with (
        zipfile.ZipFile(path if original is None else io.BytesIO(original)) as source,
        zipfile.ZipFile(output, "w") as destination,
    ):
        for name in source.namelist():
            content, member = source.read(name), path / name
            default = replacements.get(path) if is_table(member.name) else None
            if (table := replacements.get(member, default)) is not None:
                content = _repack_file(member, {member: table}, content)
            destination.writestr(name, content)
    return output.getvalue()


def _link_missing_files(source: Path, destination: Path, excluded: Collection[Path] = ()) -> None:
    """Create a symbolic link to each entry of `source` that `destination` lacks, recursively."""
    destination.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        if path not in excluded and not path.name.startswith("."):
            if not (link := destination / path.name).exists():
                link.symlink_to(path)
            elif link.is_dir() and path.is_dir():
                _link_missing_files(path, link, excluded)
