"""The schema and the parser of `competition.toml`. docs/settings.md describes every key."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from kit.io.files import FORMAT_VERSION
from kit.io.layout import decode_text
from kit.workspace.table_settings import SideTableSettings
from kit.workspace.task_schemas import TASK_SCHEMAS

FormName = Literal["label", "probability", "classes", "value", "top"]
_DatasetRef = Annotated[str, Field(pattern=r"^[\w-]+/[\w-]+(/\d+)?$")]  # owner/slug[/version]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class DataSettings(_Section):
    """[data]: how the files are found and read."""

    train: str | None = None
    test: str | None = None
    sample: str | None = None
    labels: str | None = None
    id_format: str | None = Field(default=None, pattern=r"\{[^{}]+\}")
    test_from_sample: bool = False
    class_column: str | None = None
    class_suffixes: list[str] = []
    class_separator: str = "_"
    text: list[str] = []
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    reader: str | None = None
    relabel: str | None = None
    ontology: str | None = None
    demo: str | None = None
    simulator: str | None = None


class FoldSettings(_Section):
    """[folds]: how the training rows are split."""

    count: int = Field(default=5, ge=2, le=1000)
    seed: int = Field(default=0, ge=0, lt=2**32)
    repeats: int = Field(default=1, ge=1, le=100)
    stratify: bool = True
    duplicates: bool | None = None
    group: str | None = None
    time: str | None = None
    column: str | None = None
    splitter: str | None = None


class TrainingSettings(_Section):
    """[training]: the defaults of `cross_validate`."""

    seeds: int | list[int] = 1
    jobs: int = 1
    refit: bool | None = None
    keep_models: bool = False
    gpu: bool = False
    weight: str | None = None
    allow_missing: list[str] = []


class TuningSettings(_Section):
    """[tuning]: the budget of `tune`. A search stops at the first limit that it reaches."""

    trials: int | None = Field(default=None, ge=1)
    minutes: float | None = Field(default=None, gt=0)

    def __bool__(self) -> bool:
        return bool(self.trials or self.minutes)


class BlendSettings(_Section):
    """[blend]: the runs that the default blend excludes."""

    exclude: list[str] = []


class SubmissionSettings(_Section):
    """[submission]: the format, where the sample and the metric do not determine it."""

    form: FormName | None = None
    file: str = Field(default="submission.csv", pattern=r"^[A-Za-z][\w-]*\.(csv|tsv|txt)$")
    separator: Literal[",", "\t", " "] = ","
    header: bool = True
    writer: str | None = None


class KaggleSettings(_Section):
    """[kaggle]: the competition on Kaggle."""

    competition: str | None = None
    dataset: _DatasetRef | None = None
    datasets: list[_DatasetRef] = []
    models: list[str] = []
    wheels: list[str] = []
    include: list[str] = []
    trained: _DatasetRef | None = None
    accelerator: str | None = None
    accelerated: list[int] | None = None
    hours: float | None = Field(default=None, gt=0)
    internet: bool = False
    private: bool = True
    notebook: str | None = Field(default=None, pattern=r"^[a-z0-9][a-z0-9-]{3,38}[a-z0-9]$")

    @field_validator("competition")
    @classmethod
    def _parse_slug(cls, value: str | None) -> str | None:
        return parse_competition_slug(value) if value else None

    def get_source(self, name: str) -> str:
        """Return `dataset` if it is set, else `competition`. `name` is for the error message."""
        if not (source := self.dataset or self.competition):
            raise ValueError(
                f"{name} has no source on Kaggle. Under [kaggle] in competition.toml, set "
                '`competition`, or set dataset = "owner/slug" to a dataset that has its files.'
            )
        return source


def parse_competition_slug(text: str) -> str:
    """Extract the slug from a competition's URL, or validate a bare slug.

    Parameters
    ----------
    text : str

    Returns
    -------
    str

    Examples
    --------
    >>> parse_competition_slug("https://www.kaggle.com/competitions/titanic/data")
    'titanic'
    """
    match = re.fullmatch(r"(?:\S*kaggle\.com/c(?:ompetitions)?/)([\w-]+)\S*|([\w-]+)", text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a slug (such as titanic) or a competition's URL.")
    return match[1] or match[2]


class Settings(_Section):
    """The top-level keys of `competition.toml`, and one attribute for each section."""

    format_version: int = FORMAT_VERSION
    id: str
    target: str | list[str] = Field(min_length=1)
    task: Literal[*TASK_SCHEMAS]  # type: ignore[valid-type]
    metric: str
    metric_weight: str | None = None
    maximize: bool | None = None
    classes: list[str | int | float | bool] | None = None
    drop: list[str] = []
    data: DataSettings = DataSettings()
    tables: dict[str, SideTableSettings] = {}
    folds: FoldSettings = FoldSettings()
    training: TrainingSettings = TrainingSettings()
    tuning: TuningSettings = TuningSettings()
    blend: BlendSettings = BlendSettings()
    submission: SubmissionSettings = SubmissionSettings()
    kaggle: KaggleSettings = KaggleSettings()

    @field_validator("task", mode="before")
    @classmethod
    def _normalize_task(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @property
    def targets(self) -> list[str]:
        """The target columns as a list."""
        return [self.target] if isinstance(self.target, str) else self.target


def read_settings(path: Path) -> Settings:
    """Read and validate a settings file.

    Parameters
    ----------
    path : Path

    Returns
    -------
    Settings
    """
    return parse_settings(decode_text(path.read_bytes(), path), path)


def parse_settings(text: str, path: Path) -> Settings:
    """Parse settings, or raise ValueError with the location of the invalid key.

    Parameters
    ----------
    text : str
        The TOML source.
    path : Path
        The file that error messages name.

    Returns
    -------
    Settings
    """
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}.") from None
    version = table.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(f"{path} was written by a newer kit. Upgrade kaggle-kit to open it.")
    try:
        return Settings.model_validate(table)
    except ValidationError as error:
        # A misspelled key is reported as both unknown and missing; the former is the cause.
        details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise ValueError(_describe_error(details, text, path)) from None


def _describe_error(error: Any, text: str, path: Path) -> str:
    models: dict[str, Any] = {"": Settings} | {
        name: field.annotation
        for name, field in Settings.model_fields.items()
        if isinstance(field.default, _Section)
    }
    keys = list(map(str, error["loc"]))
    if keys[0] == "tables" and len(keys) > 2:
        keys = [f"tables.{keys[1]}", *keys[2:]]
        models = {keys[0]: SideTableSettings}
    section, key = keys[:2] if keys[0] in models and keys[1:] else ("", keys[0])
    start = max(text.find(f"[{section}]"), 0) if section else 0
    location = str(path)
    if match := re.compile(rf"^[ \t]*\[?{re.escape(key)}\b", re.MULTILINE).search(text, start):
        line_number = text.count("\n", 0, match.start()) + 1
        location += f", line {line_number}"
    if error["type"] == "missing":
        hint = f"under [{section}]" if section else "above the first [section]"
        return f"{path} does not set {key!r}. Add it {hint}."
    if error["type"] != "extra_forbidden":
        return f"{location}: {key} = {error['input']!r} is invalid. {error['msg']}."
    sections = {key: name for name, model in models.items() for key in model.model_fields}
    if matches := difflib.get_close_matches(key.lower(), sections, 1):
        section = sections[matches[0]]
        hint = f"under [{section}]" if section else "above the first [section]"
        return f"{location}: there is no setting {key!r} here. Did you mean {matches[0]!r}, {hint}?"
    valid_keys = ", ".join(key for key in sections if sections[key] == section)
    return f"{location}: there is no setting {key!r}. The settings here are {valid_keys}."
