"""`kit push`: select notebooks and their sources, bundle them and send them to Kaggle."""

import json
import os
import re
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kit.execution.declarations import read_declaration
from kit.execution.notebook_files import list_notebooks, select_notebooks
from kit.fingerprint.hashing import digest
from kit.kaggle import bundle, datasets
from kit.kaggle.bootstrap import MODELS_ARCHIVE, compute_checksum
from kit.kaggle.client import Client, poll_with_backoff
from kit.kaggle.transport import KaggleError
from kit.kaggle.versions import Version, list_pushes, record_push, require_complete
from kit.store.run_store import Store
from kit.workspace.paths import CompetitionPaths
from kit.workspace.settings import Settings

_SOURCE_TYPES = ("competition", "dataset", "kernel", "model")
_PLACEHOLDER_OWNER = "your-username"


@dataclass
class Push:
    """A selection of notebooks to run on Kaggle as a single notebook.

    Parameters
    ----------
    paths : CompetitionPaths
    settings : Settings
    only : int, optional
        The number of the only notebook to push. By default, all are pushed.
    inference : bool
        Whether to push only the notebooks that write results, and predict with saved models.
    upload_models : bool
        For `inference`, whether to upload the local runs and models as a private dataset.
    """

    paths: CompetitionPaths
    settings: Settings
    only: int | None = None
    inference: bool = False
    upload_models: bool = False

    def __post_init__(self) -> None:
        self.kaggle, self.marker = self.settings.kaggle, f"kit-push-{uuid.uuid4().hex}"
        self.source = self.kaggle.get_source(self.paths.name)
        self.numbers = list_notebooks(self.paths.notebooks)
        self.notebook_paths = select_notebooks(self.paths.notebooks, only=self.only)
        declarations = {path: read_declaration(path) for path in self.notebook_paths}
        self.reads = {name for declaration in declarations.values() for name in declaration.reads}
        if self.upload_models and not self.inference:
            raise ValueError("--upload-models requires --inference.")
        if self.inference:
            if not self.settings.training.keep_models:
                raise ValueError(
                    "Inference requires saved models. Set keep_models = true under [training] in "
                    f"competition.toml, and train with: kit push {self.paths.name}"
                )
            self.notebook_paths = [path for path in declarations if declarations[path].writes]

    def write_dry_run(self, directory: Path) -> None:
        """Write the files to `directory` without credentials, so the owner may be a placeholder."""
        pushes = list_pushes(self.paths)
        owner = pushes[-1].kernel.partition("/")[0] if pushes else _PLACEHOLDER_OWNER
        self._stage_files(directory, os.environ.get("KAGGLE_USERNAME") or owner)
        print(f"Wrote the files of this push to {directory}. Nothing was sent.")

    def send(self, client: Client) -> Version:
        """Upload the changed datasets, push the notebook, and record and return its version."""
        code_digests = {path.name: bundle.compute_code_digest(path) for path in self.notebook_paths}
        output_directory = self.paths.output_directory
        with (
            Store(output_directory).lock("push", "Waiting for another kit push to finish."),
            TemporaryDirectory(dir=output_directory, prefix=".draft-") as staging_directory,
        ):
            directory = Path(staging_directory)
            metadata = self._stage_files(directory, client.username)
            for version in self.upstream_versions:
                require_complete(client, version, self.paths.name)
            for path in filter(Path.is_dir, directory.iterdir()):
                datasets.upload_dataset(client, path, output_directory / "uploads.json")
            number, dropped = self._save_kernel(client, directory, metadata)
        version = Version(
            metadata["id"],
            number,
            notebooks=sorted({self.numbers[path] for path in self.notebook_paths}),
            only=self.only,
            inference=self.inference,
            internet=self.kaggle.internet,
            keep_models=self.settings.training.keep_models,
            earlier=metadata["kernel_sources"],
            pushed=datetime.now(UTC).isoformat(timespec="milliseconds"),
            dropped=dropped,
            code_digests=code_digests,
        )
        record_push(self.paths, version)
        version.validate_sources()
        print(f"Pushed {version}: https://www.kaggle.com/code/{version.kernel}")
        return version

    @cached_property
    def upstream_versions(self) -> list[Version]:
        """The latest push of each notebook whose results this push may read, oldest first."""
        name, has_model_dataset = self.paths.name, self.upload_models or self.kaggle.trained
        needs_outputs = not has_model_dataset if self.inference else self.only is not None
        if not needs_outputs:
            return []
        history = [version for version in list_pushes(self.paths) if not version.inference]
        latest = {number: version for version in history for number in version.notebooks}
        default_paths = select_notebooks(self.paths.notebooks)
        upstream = {
            path: number
            for path, number in self.numbers.items()
            if (path in default_paths or number in latest)
            and (self.only is None or number < self.only)
            and read_declaration(path).writes
        }
        missing = [path for path, number in upstream.items() if number not in latest]
        versions = [v for v in history if any(latest.get(n) is v for n in upstream.values())]
        if self.inference and (missing or not all(version.keep_models for version in versions)):
            raise ValueError(
                f"No pushed version has saved all the models. Run kit push {name} first, add "
                "--upload-models to send local ones, or set `trained` to a dataset."
            )
        writers = [path for path in missing if "features" in read_declaration(path).writes]
        if writers and "features" in self.reads:
            raise ValueError(
                f"{writers[0].name} saves features, and has not been pushed. Run: kit push {name} "
                f"--only {upstream[writers[0]]}"
            )
        for path, number in upstream.items():
            if not self.inference and number in latest:
                self._validate_unchanged(path, latest[number])
        if missing:
            print(f"Not pushed, so not attached: {', '.join(path.name for path in missing)}.")
        return versions

    def _validate_unchanged(self, upstream: Path, version: Version) -> None:
        """Raise if this push reads results of `upstream`, and its code differs from `version`."""
        is_dependency = bool(read_declaration(upstream).writes & self.reads)
        is_unchanged = bundle.compute_code_digest(upstream) in version.code_digests.values()
        if is_dependency and version.code_digests and not is_unchanged:
            raise ValueError(
                f"{upstream.name} or a module that it imports has changed since {version}, whose "
                f"output is stale. Run: kit push {self.paths.name} --only {self.numbers[upstream]}"
            )

    def _make_slug(self, suffix: str = "") -> str:
        """Return a notebook or dataset slug of 6 to 50 characters, as Kaggle requires."""
        name = self.paths.name.lower().replace("_", "-")
        stem = "-".join(re.findall("[a-z0-9]+", name))[:28].strip("-")
        if stem != name or len(name) <= 1:
            stem = f"{stem}-{digest(name)[:6]}".strip("-")
        return "-".join(filter(None, [self.kaggle.notebook or f"kit-{stem}", suffix]))

    def _stage_files(self, directory: Path, owner: str) -> dict[str, Any]:
        """Write the notebook and a subdirectory for each dataset; return the kernel metadata."""
        dataset_refs = [self.source] if "/" in self.source else []
        dataset_refs += self.kaggle.datasets
        stores = [("notebooks", version.kernel) for version in self.upstream_versions]
        models_ref = f"{owner}/{self._make_slug('models')}"
        if self.inference and not stores:
            ref = models_ref if self.upload_models else str(self.kaggle.trained)
            if owner.lower() not in (ref.partition("/")[0].lower(), _PLACEHOLDER_OWNER):
                raise ValueError(f"{ref} must belong to {owner}, since loading a model runs code.")
            stores, dataset_refs = [("datasets", ref)], [*dataset_refs, ref]
        files = bundle.collect_bundle_files(self.paths.notebooks, self.kaggle.include)
        wheels = self._find_local_wheels()
        checksums = {wheel.name: compute_checksum(wheel) for wheel in wheels}
        if wheels:
            dataset_refs.append(f"{owner}/{self._make_slug('wheels')}")
            datasets.stage_dataset(directory / "wheels", dataset_refs[-1], wheels)
        if self.upload_models:
            datasets.stage_dataset(directory / "models", models_ref, [])
            archive_path = directory / "models" / MODELS_ARCHIVE
            datasets.archive_models(Store(self.paths.output_directory), archive_path)
            checksums[MODELS_ARCHIVE] = compute_checksum(archive_path)
        plan = {
            "name": self.paths.name,
            "wheels": [Path(wheel).name for wheel in self.kaggle.wheels],
            "stores": stores,
            "inference": self.inference,
            "checksums": checksums,
        }
        text = bundle.build_notebook(self.notebook_paths, files, plan, self.marker)
        metadata = self._build_metadata(owner, dataset_refs)
        directory.mkdir(parents=True, exist_ok=True)
        (directory / metadata["code_file"]).write_text(text, encoding="utf-8")
        (directory / "kernel-metadata.json").write_text(json.dumps(metadata, indent=1))
        return metadata

    def _find_local_wheels(self) -> list[Path]:
        """Return the local `wheels`. A bare file name may be in an attached dataset instead."""
        local_paths, notebooks = [], self.paths.notebooks
        for wheel in self.kaggle.wheels:
            matches = list(filter(Path.is_file, [notebooks / wheel, self.paths.root / wheel]))
            may_be_in_dataset = self.kaggle.datasets and "/" not in wheel
            if not wheel.endswith(".whl") or not (matches or may_be_in_dataset):
                raise ValueError(f"`wheels` has {wheel!r}, which is not a wheel in {notebooks}.")
            local_paths += matches[:1]
        return local_paths

    def _build_metadata(self, owner: str, dataset_refs: list[str]) -> dict[str, Any]:
        kaggle, suffix, accelerator = self.kaggle, "", self.kaggle.accelerator
        if self.only is not None:
            suffix = f"{self.only:02}"
            if kaggle.accelerated is not None and self.only not in kaggle.accelerated:
                accelerator = None
        slug = self._make_slug("inference" if self.inference else suffix)
        return {
            "id": f"{owner}/{slug}",
            "title": slug,  # Kaggle derives the slug from the title.
            "code_file": f"{slug}.ipynb",
            "language": "python",
            "kernel_type": "notebook",
            "is_private": kaggle.private,
            "enable_internet": kaggle.internet,  # The client's default is true.
            "enable_gpu": bool(accelerator) and "tpu" not in str(accelerator).lower(),
            **({"machine_shape": accelerator} if accelerator else {}),
            "competition_sources": [kaggle.competition] if kaggle.competition else [],
            "dataset_sources": list(dict.fromkeys(dataset_refs)),
            "kernel_sources": [version.kernel for version in self.upstream_versions],
            "model_sources": kaggle.models,
        }

    def _save_kernel(self, client: Client, directory: Path, metadata: Any) -> tuple[int, list[str]]:
        """Return the new version's number, and the sources that Kaggle did not attach."""
        time_limit = self.kaggle.hours and round(3600 * self.kaggle.hours)
        try:
            response = client.call_once(
                lambda: client.api.kernels_push(str(directory), time_limit),
                "Check that the account may run notebooks, and has accepted the rules.",
            )
        except KaggleError as error:
            # Look for the marker instead of retrying, which could start a second session.
            if error.may_have_succeeded and (saved := self._find_kernel(client, metadata["id"])):
                return saved.current_version_number, _list_dropped_sources(metadata, saved)
            raise
        if response.error or not response.version_number:
            raise KaggleError(
                f"Kaggle rejected the notebook: {response.error or 'no reason given'}"
            )
        invalid = (getattr(response, f"invalid_{name}_sources") or [] for name in _SOURCE_TYPES)
        return response.version_number, [ref for refs in invalid for ref in refs]

    def _find_kernel(self, client: Client, kernel: str) -> Any:
        """Return Kaggle's metadata for `kernel` if its source contains the marker, or else None."""
        owner, slug = kernel.split("/")
        for _ in poll_with_backoff(5):
            try:
                saved = client.call_sdk("kernels", "get_kernel", user_name=owner, kernel_slug=slug)
            except KaggleError as error:
                if error.status is None or error.status >= 500:
                    return None
                continue
            if saved.blob and self.marker in saved.blob.source and saved.metadata:
                return saved.metadata
        return None


def _list_dropped_sources(sent_metadata: dict[str, Any], saved_metadata: Any) -> list[str]:
    saved = {name: getattr(saved_metadata, f"{name}_data_sources") or [] for name in _SOURCE_TYPES}
    dropped = []
    for name, saved_refs in saved.items():
        sent_refs = sent_metadata[f"{name}_sources"]
        # Compare the counts first, because Kaggle may normalize the names.
        if any(saved.values()) and len(sent_refs) > len(saved_refs):
            dropped += [ref for ref in sent_refs if ref not in saved_refs]
    return dropped
