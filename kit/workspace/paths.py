"""The directory layout of a workspace."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from kit.io.files import atomic, read_json, write_json
from kit.workspace.kaggle_runtime import find_input_directory, get_working_directory

SETTINGS_FILE_NAME = "competition.toml"
_PACKAGE = Path(__file__).resolve().parents[1]


def validate_name(name: str, description: str) -> str:
    """Raise ValueError unless `name` is a valid directory name on every platform.

    Parameters
    ----------
    name : str
    description : str
        What is being named, such as "a run", for the error message.

    Returns
    -------
    str
        `name`, unchanged.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w([\w .+=,()-]{0,98}[\w)+])?", name):
        raise ValueError(
            f"{name!r} cannot name {description}. Use letters, digits, '_', '-' and '.'."
        )
    return name


def find_root() -> Path:
    """Find the workspace root.

    Returns
    -------
    Path
        The nearest of the current directory and its parents that contains `notebooks/`,
        or the current directory if none does.
    """
    cwd = Path.cwd()
    return next((path for path in (cwd, *cwd.parents) if (path / "notebooks").is_dir()), cwd)


def list_bundled_competitions() -> dict[str, Path]:
    """List the competitions that are bundled with kit, in a wheel or a checkout.

    Returns
    -------
    dict of str to Path
        The notebook directory of each name.
    """
    root = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent
    return {
        path.parent.name: path.parent
        for path in sorted(root.glob(f"notebooks/*/{SETTINGS_FILE_NAME}"))
    }


def copy_sources(source: Path, destination: Path) -> None:
    """Copy a notebook directory, without bytecode caches and hidden files.

    Parameters
    ----------
    source, destination : Path
    """
    shutil.copytree(source, destination, ignore=shutil.ignore_patterns("__pycache__", ".*"))


@dataclass(frozen=True)
class CompetitionPaths:
    """The directories of one competition.

    Parameters
    ----------
    root : Path
        The workspace root.
    name : str
    demo : bool
        Whether outputs and submissions go to the `demo` subdirectories.
    """

    root: Path
    name: str
    demo: bool = False

    @classmethod
    def find(cls, name: str | None, demo: bool = False) -> "CompetitionPaths":
        """Find a competition. A bundled one that the workspace lacks is copied into it.

        Parameters
        ----------
        name : str or None
            None selects the competition whose notebook directory contains the current directory.
        demo : bool

        Returns
        -------
        CompetitionPaths
        """
        root, bundled = find_root(), list_bundled_competitions()
        if name is None:
            if root / "notebooks" not in Path.cwd().parents:
                raise ValueError(
                    f"There is no {SETTINGS_FILE_NAME} here. Pass the competition's name."
                )
            name = Path.cwd().relative_to(root / "notebooks").parts[0]
        paths = cls(root, validate_name(name, "a competition"), demo)
        if not paths.notebooks.exists() and name in bundled:
            try:
                with atomic(paths.notebooks) as temporary_directory:
                    copy_sources(bundled[name], temporary_directory)
            except OSError:
                if not paths.settings.exists():  # A concurrent command may have copied it.
                    raise
        if not paths.settings.exists():
            names = {
                path.parent.name for path in root.glob(f"notebooks/[!.]*/{SETTINGS_FILE_NAME}")
            }
            available = ", ".join(sorted({*names, *bundled}))
            raise FileNotFoundError(
                f"There is no competition {name!r} in {root} (available: {available}). "
                f"Create it with: kit new {name} --data DIR"
            )
        return paths

    @property
    def notebooks(self) -> Path:
        """The directory of the notebooks, their modules and the settings file."""
        return self.root / "notebooks" / self.name

    @property
    def settings(self) -> Path:
        """The settings file."""
        return self.notebooks / SETTINGS_FILE_NAME

    @property
    def output_directory(self) -> Path:
        """The directory of the caches, features, runs and reports."""
        return self.root / "data" / self.name / ("demo" if self.demo else "")

    @property
    def submissions(self) -> Path:
        """The directory of the submissions and their log."""
        return self.root / "submissions" / self.name / ("demo" if self.demo else "")

    @property
    def raw_data_directory(self) -> Path:
        """The data directory, unless `--data` names another one."""
        return self.output_directory / "raw"

    def get_dataset_directory(self, ref: str) -> Path:
        """Return the directory of the Kaggle dataset `ref`, which has the format owner/slug."""
        if get_working_directory():
            return find_input_directory("datasets", ref)
        return self.output_directory.joinpath("datasets", *ref.split("/")[:2])

    def get_data_directory(self, source: str | None = None) -> Path:
        """Return the saved data directory or, on Kaggle, that of the attached input `source`."""
        if (record_path := self.output_directory / "source.json").exists():
            return self.root / read_json(record_path)["data_dir"]
        if (
            source
            and get_working_directory()
            and not (self.demo or self.raw_data_directory.exists())
        ):
            return find_input_directory("datasets" if "/" in source else "competitions", source)
        return self.raw_data_directory

    def save_data_directory(self, directory: Path) -> None:
        """Record `directory` for later commands, as a relative path if it is in the workspace."""
        if directory.is_relative_to(self.root):
            directory = directory.relative_to(self.root)
        write_json(self.output_directory / "source.json", {"data_dir": str(directory)})
