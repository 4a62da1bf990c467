"""The commands that run no notebook. Imports that only one command needs are deferred."""

import json
import sys
import warnings
import zipfile
from argparse import Namespace
from pathlib import Path

from kit.competition.facade import Competition
from kit.io.files import remove_path
from kit.workspace.kaggle_runtime import find_input_directory, get_working_directory
from kit.workspace.paths import CompetitionPaths
from kit.workspace.settings import parse_competition_slug


def create_competition(args: Namespace) -> None:
    """Create a competition (`kit new`).

    Parameters
    ----------
    args : Namespace
        The parsed `name`, `data`, `slug`, `source`, and each setting as `set:KEY`.
    """
    from kit.scaffold import create

    overrides = {key.removeprefix("set:"): value for key, value in vars(args).items() if ":" in key}
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if args.slug is not None:
        slug = overrides["kaggle.competition"] = parse_competition_slug(args.slug)
        paths = create.get_new_competition_paths(args.name)
        if args.data is None and get_working_directory():
            args.data = find_input_directory("competitions", slug)
        elif args.data is None:
            from kit.cli.kaggle_commands import download_new_competition

            remote_settings = download_new_competition(paths, slug)
            overrides = overrides if args.source else remote_settings | overrides
    data = args.data or create.get_new_competition_paths(args.name).get_data_directory()
    if _uses_evaluation_api(data.expanduser()):
        warnings.warn(
            "The files include kaggle_evaluation/, so this competition uses Kaggle's evaluation "
            "API. Submitting to it is not supported; kit can only train and validate models.",
            stacklevel=1,
        )
    print(*create.create_competition(args.name, args.data, args.source, overrides), sep="\n")


def _uses_evaluation_api(data: Path) -> bool:
    root = zipfile.Path(data) if zipfile.is_zipfile(data) else data
    return (root / "kaggle_evaluation").is_dir()


def list_runs(args: Namespace) -> None:
    """List the runs (`kit runs`).

    Parameters
    ----------
    args : Namespace
        The parsed `name`, `demo`, `all` and `json`.
    """
    comp = load_competition(args)
    table = comp.runs(args.all)
    if args.json:
        records = table.assign(demo=comp.demo).astype(object)
        records = records.where(records.notna(), None)
        print(json.dumps(records.to_dict("records"), indent=1))
    elif table.empty:
        print(f"There are no runs yet. Run: kit run {comp.name}")
    else:
        print(table.round({"cv": 5, "fold_std": 5, "seconds": 1}).to_string(index=False))


def check_submission(args: Namespace) -> None:
    """Validate a submission (`kit check`).

    Parameters
    ----------
    args : Namespace
        The parsed `name`, `data`, `demo` and `file`.
    """
    comp = load_competition(args)
    row_count, description = comp.check(args.file), comp.submission_format.describe()
    print(f"{args.file or comp.log.current} is valid: {row_count:,} rows, {description}.")


def score_submission(args: Namespace) -> None:
    """Score a submission (`kit score`).

    Parameters
    ----------
    args : Namespace
        The parsed `name`, `data`, `demo`, `file`, `truth` and `json`.
    """
    result = load_competition(args).score(args.file, args.truth)
    if args.json:
        print(json.dumps(result))
    else:
        print(f"{result['metric']} {result['score']:.6g} on {result['rows']:,} rows")
        for aspect, scores in result.get("aspects", {}).items():
            summary = ", ".join(f"{key} {score:.4g}" for key, score in scores.items())
            print(f"  {aspect}: {summary}")


def simulate_data(args: Namespace) -> None:
    """Write simulated data files (`kit simulate`).

    Parameters
    ----------
    args : Namespace
        The parsed `name`, `output`, `size`, `seed` and `mode`.
    """
    from kit import simulation

    options = {key: vars(args)[key] for key in ("size", "seed", "mode")}
    options = {key: value for key, value in options.items() if value is not None}
    truth_path = simulation.write_simulation(CompetitionPaths.find(args.name), args.output, options)
    print(f"Simulated files are in {args.output}, and the true test targets are in {truth_path}.")


def delete_runs(args: Namespace) -> None:
    """Delete runs (`kit delete`).

    Parameters
    ----------
    args : Namespace
        The parsed `name`, `demo` and `runs`.
    """
    comp = load_competition(args)
    for label in args.runs:
        comp.run(label)  # Nothing is deleted unless every label exists.
    for label in args.runs:
        if comp.store.has_run(label):
            print(f"Deleted {', '.join(comp.delete_run(label))}.")
    print("Blend again to update the submission. kit clean frees the disk space.")


def clean_store(args: Namespace) -> None:
    """List the removable paths, or delete them (`kit clean`).

    Parameters
    ----------
    args : Namespace
        The parsed `name`, `demo` and `yes`.
    """
    from kit.store.cleanup import get_size_bytes, list_removable_paths

    comp = load_competition(args)
    with comp.store.lock("run", f"Waiting for another kit command on {comp.name} to end."):
        submitted = {label for entry in comp.log.read_entries() for label in entry["runs"]}
        paths = [*list_removable_paths(comp.store, submitted), *comp.log.directory.glob(".draft-*")]
        sizes = {path: get_size_bytes(path) for path in paths}
        if comp.store.is_in_use(except_for="run"):
            print(f"A notebook is working on {comp.name}, so nothing is cleaned. Retry afterwards.")
            return
        sizes = {path: size for path, size in sizes.items() if size}
        for path, size in sizes.items():
            print(f"{size / 1e6:10.2f} MB  {path.relative_to(comp.paths.root)}")
            if args.yes:
                remove_path(path)
    total = f"{sum(sizes.values()) / 1e6:.2f} MB"
    summary = f"Freed {total}." if args.yes else f"To free {total}, add --yes."
    print(summary if sizes else "There is nothing to clean.")


def load_competition(args: Namespace) -> Competition:
    """Load the competition that a command names, and print a notice for `--demo`.

    Parameters
    ----------
    args : Namespace
        The parsed `name` and `demo`, and optionally `data`.

    Returns
    -------
    Competition
    """
    comp = Competition.load(args.name, data=getattr(args, "data", None), demo=args.demo)
    if args.demo:
        print("This is the demo.", file=sys.stderr)
    return comp
