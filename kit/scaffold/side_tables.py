"""Format the detected side tables for `competition.toml` and for the output of `kit new`."""

from pathlib import Path

import tomlkit

from kit.competition.side_tables import SideData
from kit.sources.side_sources import SideSources


def describe_side_tables(side_data: SideData) -> tuple[str, list[str]]:
    """Detect the side tables of a competition.

    Parameters
    ----------
    side_data : SideData

    Returns
    -------
    sections : str
        The TOML source of the [tables.NAME] sections; empty if there are none.
    lines : list of str
        A line for each relation, and for each reason why files are not used.
    """
    sections, lines = "", []
    unused = dict.fromkeys(_list_other_entries(side_data.sources), "not a table")
    if side_data.sources.paths:
        from kit.scaffold.relation_detection import detect_relations  # This imports Polars.

        relations = detect_relations(side_data)
        unused = relations.unused | unused
        for name, section in relations.sections.items():
            sections += "\n" + tomlkit.dumps({"tables": {name: section}})
            lines.append(f"  {'side table':<12} {name}: {relations.descriptions[name]}")
    for reason in dict.fromkeys(unused.values()):
        names = [name for name in unused if unused[name] == reason]
        suffix = f" and {len(names) - 12:,} more" if len(names) > 12 else ""
        lines.append(f"  {'unused':<12} {', '.join(names[:12])}{suffix}: {reason}")
    return sections, lines


def _list_other_entries(sources: SideSources) -> list[str]:
    """List the files and directories that hold no table. A reader may use any of them."""
    directory: Path = sources.loader.directory
    if sources.loader.options.reader or not directory.is_dir():
        return []
    paths = sources.main_paths.union(*sources.paths.values())
    used = {entry for path in paths for entry in (path, *path.parents)}
    return [
        f"{path.name}/" if path.is_dir() else path.name
        for path in sorted(directory.iterdir())
        if path not in used and not path.name.startswith(".")
    ]
