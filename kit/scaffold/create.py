"""Create a competition from the template or from another competition."""

import re
import shutil
from pathlib import Path
from typing import Any

import tomlkit

from kit.competition.facade import Competition
from kit.competition.side_tables import SideData
from kit.io.files import atomic
from kit.io.formats import READER_ADVICE
from kit.scaffold.detection import DetectedSettings, detect_settings
from kit.scaffold.side_tables import describe_side_tables
from kit.store.run_store import Store
from kit.workspace.paths import (
    SETTINGS_FILE_NAME,
    CompetitionPaths,
    copy_sources,
    find_root,
    list_bundled_competitions,
    validate_name,
)
from kit.workspace.settings import parse_settings, read_settings

_TEMPLATE = "template"


def create_competition(
    name: str, data: Path | None, source: str | None, overrides: dict[str, Any]
) -> list[str]:
    """Create `notebooks/NAME`. Nothing is created if the data files conflict with the settings.

    Parameters
    ----------
    name : str
        The name of the new competition.
    data : Path or None
        The directory of the data files. None means the competition's default data directory.
    source : str or None
        The competition to copy. None means the template, for which the settings are detected.
    overrides : dict
        The user's settings, keyed by dotted names such as `folds.group`.

    Returns
    -------
    list of str
        Lines that report the settings and summarize the data.
    """
    paths, source_paths = (
        get_new_competition_paths(name),
        CompetitionPaths.find(source or _TEMPLATE),
    )
    data_directory = (data or paths.get_data_directory()).expanduser().resolve()
    text = source_paths.settings.read_text(encoding="utf-8-sig")
    has_data = data is not None or data_directory.exists()
    is_template = source_paths.name == _TEMPLATE
    if is_template and not has_data:
        raise ValueError(f"The data directory is required. Run: kit new {name} --data DIR")
    with atomic(paths.notebooks) as temporary_directory:
        copy_sources(source_paths.notebooks, temporary_directory)
        if is_template:
            (temporary_directory / "demo.py").unlink(missing_ok=True)
            text = re.sub(r"(?m)^demo *=.*\n", "", text)
        detected, summary = DetectedSettings(dict(overrides)), []
        if "data.reader" in overrides:
            reader = _copy_reader(overrides["data.reader"], temporary_directory)
            detected.values["data.reader"] = reader
        if is_template:
            detect_settings(
                detected,
                data_directory,
                Store(paths.output_directory).table_cache_directory,
                temporary_directory,
            )
        settings = parse_settings(_apply_settings(text, detected), paths.settings)
        comp = Competition(paths, settings, data_directory, module_directory=temporary_directory)
        table_sections, table_lines = (
            describe_side_tables(SideData(comp.tables)) if is_template else ("", [])
        )
        if is_template:
            if not table_sections:
                _require_features(comp)
            if empty := comp.tables.empty_columns:
                # An explicit `drop` gives the same features when a hidden test table is used.
                detected.values["drop"] = [*settings.drop, *empty]
                detected.reasons["drop"] = f"empty in the test table: {', '.join(empty[:8])}"
        # The user can add a custom metric's module only after the directory has been created.
        metric = settings.metric
        if ":" in metric and metric != read_settings(source_paths.settings).metric:
            summary = [f"  Write {metric} beside the notebooks before you run them."]
        elif has_data:
            summary = _summarize_competition(comp)
        text = _apply_settings(text, detected) + table_sections
        (temporary_directory / SETTINGS_FILE_NAME).write_text(text, encoding="utf-8")
        get_new_competition_paths(
            name
        )  # Another process may have created the competition in the meantime.
    if data is not None:
        paths.save_data_directory(data_directory)
    lines = [f"Created {paths.notebooks}", *_format_settings(detected), *summary, *table_lines]
    return [*lines, f"Check {SETTINGS_FILE_NAME}, then: kit run {name}"]


def get_new_competition_paths(name: str) -> CompetitionPaths:
    """Return the paths of a new competition, or raise FileExistsError if the name is in use.

    Parameters
    ----------
    name : str

    Returns
    -------
    CompetitionPaths
    """
    paths = CompetitionPaths(find_root(), validate_name(name, "a competition"))
    if paths.notebooks.exists() or paths.name in list_bundled_competitions():
        raise FileExistsError(
            f"The competition {paths.name!r} already exists. Choose another name, or edit "
            f"{paths.settings}."
        )
    return paths


def _copy_reader(reference: str, directory: Path) -> str:
    """Copy the file of `FILE.py:FUNCTION` into `directory`, and return `module:function`."""
    file_name, _, function = reference.rpartition(":")
    if not file_name or not function.isidentifier():
        raise ValueError(f"--reader must be FILE.py:FUNCTION, got {reference!r}.")
    if not file_name.endswith(".py"):  # an installed module, or one that --from copies
        return reference
    path = Path(file_name).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"--reader {reference}: there is no file {path}.")
    shutil.copyfile(path, directory / path.name)
    return f"{path.stem}:{function}"


def _require_features(comp: Competition) -> None:
    if comp.inputs()[0].shape[1] == 0:
        raise ValueError(
            "There are no features: besides the id, the target and `drop`, no column has values "
            "in both the train and the test table. Check --train and --test; the training table "
            f"has {', '.join(comp.train.columns[:12])}. "
            f"If the features are in other files: {READER_ADVICE}"
        )


def _apply_settings(text: str, detected: DetectedSettings) -> str:
    """Return the TOML `text` with each setting assigned, and its reason as a comment."""
    for dotted_name, value in detected.values.items():
        section, _, key = dotted_name.rpartition(".")
        document: Any = tomlkit.parse(_insert_key(text, section, key))
        table = document[section] if section else document
        table[key] = tomlkit.item(value)
        if (reason := detected.reasons.get(dotted_name)) and not isinstance(value, bool):
            table[key].comment(" ".join(reason.split()))
        text = tomlkit.dumps(document)
    return text


def _insert_key(text: str, section: str, key: str) -> str:
    """Ensure that `section` has `key`, by uncommenting its example line if there is one."""
    header = re.search(rf"(?m)^\[{section}\].*\n" if section else r"\A", text)
    if header is None:
        return f'{text}\n[{section}]\n{key} = ""\n'
    start = header.end()
    body = re.split(r"(?m)^\[", text[start:], maxsplit=1)[0]
    if key in tomlkit.parse(body):
        return text
    edited, example_count = re.subn(rf"(?m)^# ?(?={key} *=)", "", body, count=1)
    edited = edited if example_count else f'{key} = ""\n{body}'
    return text[:start] + edited + text[start + len(body) :]


def _format_settings(detected: DetectedSettings) -> list[str]:
    lines = []
    for key, value in detected.values.items():
        if isinstance(value, list):
            value = ", ".join(map(str, value[:8])) + (" ..." if len(value) > 8 else "")
        reason = f"  ({detected.reasons[key]})" if key in detected.reasons else ""
        lines.append(f"  {key:<12} {value}{reason}")
    return lines


def _summarize_competition(comp: Competition) -> list[str]:
    problem, (train, _) = comp.problem, comp.inputs()
    flattened = [name for name in comp.tables.nested_columns if name not in comp.settings.drop]
    used = {*train, comp.settings.id, *comp.settings.targets, *flattened}
    unlabelled_count = len(comp.tables.is_labelled) - len(train)
    unused = [name for name in comp.train if name not in used]
    test_size = "none" if comp.test is None else f"{len(comp.test):,}"
    summary = {
        "rows": f"{len(train):,} to train on, {test_size} to predict, {len(problem.splits)} folds"
        + (f"; {unlabelled_count:,} without a target are excluded" if unlabelled_count else ""),
        "features": f"{train.shape[1]} columns"
        + (f"; flattened: {', '.join(flattened[:12])}" if flattened else "")
        + (f"; excluded: {', '.join(unused[:12])}" if unused else ""),
        "submission": "none" if comp.test is None else comp.submission_format.describe(),
    }
    lines = [f"{key:<12} {description}" for key, description in summary.items()]
    return [f"  {line}" for line in (*lines, *problem.notes)]
