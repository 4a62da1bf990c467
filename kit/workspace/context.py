"""The context that a command passes to its notebooks. Imports no third-party library."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, cast

type ModeName = Literal["training", "audit", "inference"]


@dataclass(frozen=True)
class RunContext:
    """How a notebook is being run. It reaches the kernel through `KIT_*` environment variables.

    Parameters
    ----------
    data_directory : Path, optional
        The directory of the competition's files, if the command names one.
    demo : bool, optional
        Whether the data is the demo data, if the command decides that.
    mode : {"training", "audit", "inference"}
        Selects the class in `kit.competition.modes` that trains, blends and submits.
    trained_store : Path, optional
        In inference mode, the store that has the trained models and blends.
    notebook : str, optional
        The file name of the running notebook.
    pushed_workspace : Path, optional
        The workspace of a notebook that was pushed to Kaggle.
    """

    data_directory: Path | None = None
    demo: bool | None = None
    mode: ModeName = "training"
    trained_store: Path | None = None
    notebook: str | None = None
    pushed_workspace: Path | None = None

    @classmethod
    def from_environment(cls) -> Self:
        """Read the context of this process."""

        def read_path(name: str) -> Path | None:
            return Path(os.environ[name]) if os.environ.get(name) else None

        return cls(
            data_directory=read_path("KIT_DATA"),
            demo={"True": True, "False": False}.get(os.environ.get("KIT_DEMO", "")),
            mode=cast(ModeName, os.environ.get("KIT_MODE") or "training"),
            trained_store=read_path("KIT_TRAINED"),
            notebook=os.environ.get("KIT_NOTEBOOK"),
            pushed_workspace=read_path("KIT_WORKSPACE"),
        )

    def to_environment(self) -> dict[str, str]:
        """Return the environment variables that represent the fields that are set."""
        variables = {
            "KIT_DATA": self.data_directory,
            "KIT_DEMO": self.demo,
            "KIT_MODE": self.mode,
            "KIT_TRAINED": self.trained_store,
            "KIT_NOTEBOOK": self.notebook,
            "KIT_WORKSPACE": self.pushed_workspace,
        }
        return {name: str(value) for name, value in variables.items() if value is not None}
