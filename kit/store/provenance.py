"""Record the dependencies of each run and feature set, and check whether they are current.

An origin is a JSON object with these keys:

code        the fields of a `CodeVersion`
features    for each stored feature set that was used, its `content` hash and its own `code`
runs        the key of each run whose predictions were used
side_tables the fingerprint of the side tables and their relations, if there are any
previous    for features derived from the version that they replaced, the origin of that version
is_retired  true once `kit run` has executed the notebook and it did not produce the result
"""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import dropwhile
from pathlib import Path
from typing import Any

from kit.io.inputs import Inputs, as_input_mapping
from kit.store.notebook_code import CodeVersion, read_cells
from kit.store.run import Run
from kit.store.run_store import Store
from kit.workspace.context import RunContext

type Origin = dict[str, Any]


class Provenance:
    """Tracks what one `Competition` object loads from `store`, and checks stored origins.

    Parameters
    ----------
    store : Store
    directory : Path
        The directory of the competition's notebooks.
    context : RunContext
    data_directory : Path
        The directory of the competition's files, which may be missing.
    hash_side_tables : callable
        Returns the fingerprint of the side tables, or None if there are none.
    """

    def __init__(
        self,
        store: Store,
        directory: Path,
        context: RunContext,
        data_directory: Path,
        hash_side_tables: Callable[[], str | None],
    ) -> None:
        self.store, self.directory, self.context = store, directory, context
        self._data_directory, self._hash_side_tables = data_directory, hash_side_tables
        self._loaded_features: dict[str, Any] = {}
        self._loaded_runs: dict[str, Run] = {}
        self._registered_inputs: list[tuple[weakref.ref, Any, dict[str, Any]]] = []

    def register_inputs(
        self, inputs: tuple[Inputs, ...], records: dict[str, Any], is_loaded: bool = True
    ) -> None:
        """Record which stored features `inputs` consist of.

        Parameters
        ----------
        inputs : tuple
            The training and test inputs.
        records : dict
            The record of each feature set, by name; empty for the raw tables.
        is_loaded : bool
            Whether the features were loaded from the store, rather than just saved.
        """
        versions = {
            name: {"content": record["content"], "code": record.get("origin", {}).get("code")}
            for name, record in records.items()
        }
        if is_loaded:
            self._loaded_features |= versions
        self._registered_inputs = [
            entry for entry in self._registered_inputs if entry[0]() is not None
        ]
        for array in _iter_arrays(inputs):
            if hasattr(array, "shape"):
                self._registered_inputs.append((weakref.ref(array), array.shape, versions))

    def register_run(self, run: Run) -> None:
        """Record that the user loaded `run`, whose predictions may become features."""
        self._loaded_runs[run.name] = run

    def capture(self, *inputs: Inputs) -> Origin:
        """Return the origin of a result that the running code computes from `inputs`.

        An input that the user derived may depend on anything that was loaded before it.
        """
        features: dict[str, Any] = {}
        runs: dict[str, str] = {}
        for array in _iter_arrays(inputs):
            shape = getattr(array, "shape", None)  # It differs once a column is added in place.
            matches = [
                versions
                for reference, registered_shape, versions in self._registered_inputs
                if reference() is array and registered_shape == shape
            ]
            if matches:
                features |= matches[-1]
            else:
                features = self._loaded_features | features
                # `oof` is a cached property, so it is in `vars` once the user has accessed it.
                loaded_runs = self._loaded_runs.values()
                runs = {run.name: run.key for run in loaded_runs if "oof" in vars(run)}
        code = CodeVersion.capture(self.directory, self.context)
        origin: Origin = {"code": asdict(code), "features": features, "runs": runs}
        if fingerprint := self._hash_side_tables():
            origin["side_tables"] = fingerprint
        return origin

    def capture_for_features(self, name: str, *inputs: Inputs) -> Origin:
        """Return the origin of the features `name`, which may derive from their last version."""
        origin = self.capture(*inputs)
        if origin["features"].pop(name, None) and (record := self.store.features.read_record(name)):
            previous = record.get("origin", {})
            is_same_notebook = _get_notebook(previous) == _get_notebook(origin)
            origin["previous"] = previous.get("previous") if is_same_notebook else previous
        return origin

    def check_run(self, run: Run, visited: frozenset[str] = frozenset()) -> str:
        """Return why `run` is stale, or "" if it is current."""
        if run.label in visited:
            return ""
        visited |= {run.label}
        for label in run.sources:
            if not self.store.has_run(label):
                return f"its member {label} has been deleted"
            if reason := self.check_run(self.store.load_run(label), visited):
                return f"its member {label} is stale: {reason}"
        origin = self.store.read_origin(run)
        origin.get("runs", {}).pop(run.name, None)
        return self._check_origin(origin, visited)

    def check_features(self, name: str, visited: frozenset[str] = frozenset()) -> str:
        """Return why the stored features `name` are stale, or "" if they are current."""
        if (key := f"features/{name}") in visited:
            return ""
        origin = self.store.features.read_record(name).get("origin", {})
        return self._check_origin(origin, visited | {key})

    def find_notebooks_to_rerun(self, paths: list[Path]) -> list[Path]:
        """Return those of `paths` that store features, from the first whose features are stale."""
        is_stale: dict[str | None, bool] = {}
        for name in self.store.features.list_names():
            origin = self.store.features.read_record(name).get("origin")
            while origin and not origin.get("is_retired"):
                if notebook := _get_notebook(origin):
                    # An edit below the storing cell may replace the features too.
                    is_edited = read_cells(self.directory / notebook) != origin["code"]["saved"]
                    reason = self._check_origin(origin | {"previous": None}, frozenset())
                    is_stale[notebook] = is_stale.get(notebook) or is_edited or bool(reason)
                origin = origin.get("previous")
        feature_notebooks = [path for path in paths if path.name in is_stale]
        return list(dropwhile(lambda path: not is_stale[path.name], feature_notebooks))

    def retire_results(self, notebook: Path, start_time: float) -> None:
        """Mark the results of `notebook` that its execution from `start_time` did not renew."""

        def is_retired(origin: Origin) -> bool:
            if _get_notebook(origin) != notebook.name or origin["code"]["timestamp"] >= start_time:
                return False
            cell = origin["code"]["executed"][-1]
            return read_cells(notebook, cell) == read_cells(notebook)  # unless it is skipped

        for run in self.store.latest():
            if is_retired(origin := self.store.read_origin(run)):
                self.store.write_origin(run, origin | {"is_retired": True})
        for name in self.store.features.list_names():
            if is_retired(origin := self.store.features.read_record(name).get("origin", {})):
                self.store.features.write_origin(name, origin | {"is_retired": True})

    def _describe_change(self, code: CodeVersion) -> str:
        # The workspace of a pushed notebook has no notebook files to compare with.
        return "" if self.context.pushed_workspace else code.describe_change(self.directory)

    def _check_origin(self, origin: Origin | None, visited: frozenset[str]) -> str:
        if not origin:
            return ""
        # Pulled runs can be listed on a machine that has no data.
        if self._data_directory.exists() and origin.get("side_tables") != self._hash_side_tables():
            return "a side table or its relation has changed"
        code = CodeVersion(**origin["code"])
        if origin.get("is_retired"):
            return f"{code.notebook} no longer produces it"
        if reason := self._describe_change(code):
            return reason
        for name, version in origin["features"].items():
            if reason := self._check_feature_version(name, version, code.is_pushed, visited):
                return reason
        for name, key in origin["runs"].items():
            if not self.store.has_run(name) or (run := self.store.load_run(name)).key != key:
                if not code.is_pushed:
                    return f"it uses predictions of {name}, which has changed"
            elif reason := self.check_run(run, visited):
                return f"it uses predictions of {name}, and {reason}"
        return self._check_origin(origin.get("previous"), visited)

    def _check_feature_version(
        self, name: str, version: dict[str, Any], is_pushed: bool, visited: frozenset[str]
    ) -> str:
        record = self.store.features.read_record(name)
        if is_pushed != record.get("origin", {}).get("code", {}).get("is_pushed", False):
            # Another machine's features differ in content, so only their code can be compared.
            reason = self._describe_change(CodeVersion(**version["code"] or {}))
        elif record.get("content") != version["content"]:
            return f"the features {name!r} have been {'replaced' if record else 'deleted'}"
        else:
            reason = self.check_features(name, visited)
        return reason and f"it uses the features {name!r}, and {reason}"


def _get_notebook(origin: Origin) -> str | None:
    return origin.get("code", {}).get("notebook")


def _iter_arrays(inputs: tuple[Inputs, ...]) -> Iterator[Any]:
    return (array for X in inputs for array in as_input_mapping(X).values() if array is not None)
