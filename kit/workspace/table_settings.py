"""The [tables.NAME] sections of `competition.toml`, which relate side tables to the main table."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

_Columns = Annotated[str | list[str], Field(min_length=1)]


class SideTableSettings(BaseModel):
    """[tables.NAME]: one side table and its relation. docs/side_tables.md describes every key."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    relation: Literal["many_to_one", "one_to_many"]
    key: _Columns
    parent: str | None = None
    parent_key: _Columns | None = None
    sources: list[str] = []
    time: str | None = None
    cutoff: str | None = None
    known_in_advance: bool = False
    windows: list[Annotated[float, Field(gt=0, allow_inf_nan=False)]] = [7, 30, 90]
    max_features: int = Field(default=200, ge=1)
    drop: list[str] = []


def validate_parents(tables: Mapping[str, SideTableSettings]) -> None:
    """Raise ValueError unless each table is at most two relations away from the main table.

    Parameters
    ----------
    tables : mapping of str to SideTableSettings
    """
    parent_names = [name for name, table in tables.items() if table.parent is None]
    for name, table in tables.items():
        if table.parent is not None and table.parent not in parent_names:
            raise ValueError(
                f"[tables.{name}] in competition.toml has parent = {table.parent!r}, which is not "
                f"one of the side tables that have no parent: {parent_names}. Omit `parent` for "
                "a relation to the main table."
            )
        if table.parent is not None and table.cutoff is not None:
            raise ValueError(
                f"[tables.{name}] in competition.toml has both `parent` and `cutoff`. Move "
                f"`cutoff` to [tables.{table.parent}], where it applies to both tables."
            )
