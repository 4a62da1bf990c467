"""The commands that call the Kaggle API."""

from argparse import Namespace
from typing import Any

from kit.competition.facade import Competition
from kit.io.files import atomic
from kit.kaggle.client import Client
from kit.kaggle.download import download_sources, fetch_competition_settings
from kit.kaggle.leaderboard import fetch_submission_table
from kit.kaggle.pull import pull_version
from kit.kaggle.versions import get_latest_push, print_status
from kit.submission.log import SubmissionLog
from kit.workspace.paths import CompetitionPaths
from kit.workspace.settings import KaggleSettings, read_settings


def download_new_competition(paths: CompetitionPaths, slug: str) -> dict[str, Any]:
    """Download a new competition's files.

    Parameters
    ----------
    paths : CompetitionPaths
    slug : str
        The competition's slug.

    Returns
    -------
    dict
        The settings derived from Kaggle's metadata.
    """
    client = Client()
    download_sources(client, paths, KaggleSettings(competition=slug))
    return fetch_competition_settings(client, slug)


def download_files(args: Namespace) -> None:
    """Download the competition's files and its additional datasets.

    Parameters
    ----------
    args : Namespace
        `name`.
    """
    paths = CompetitionPaths.find(args.name)
    settings = read_settings(paths.settings).kaggle
    settings.get_source(paths.name)  # Report a missing source before missing credentials.
    download_sources(Client(), paths, settings)


def push_notebooks(args: Namespace) -> None:
    """Send the notebooks to Kaggle.

    Parameters
    ----------
    args : Namespace
        `name`, `only`, `inference`, `models`, `dry_run`, `output` and `wait`.
    """
    from kit.kaggle.push import Push  # Only push and submit need nbformat.

    if args.dry_run != bool(args.output):
        raise ValueError("--dry-run and -o DIR must be used together.")
    paths = CompetitionPaths.find(args.name)
    request = Push(paths, read_settings(paths.settings), args.only, args.inference, args.models)
    if args.dry_run:
        return request.write_dry_run(args.output)
    client = Client()
    version = request.send(client)
    if args.wait:
        print_status(client, version, wait=True)


def show_status(args: Namespace) -> None:
    """Print the status of the latest push.

    Parameters
    ----------
    args : Namespace
        `name`, `only` and `wait`.
    """
    version = get_latest_push(CompetitionPaths.find(args.name), args.only)
    print_status(Client(), version, args.wait)


def pull_results(args: Namespace) -> None:
    """Download the runs and the submission of the latest push.

    Parameters
    ----------
    args : Namespace
        `name` and `only`.
    """
    comp = Competition.load(args.name, demo=False)
    version = get_latest_push(comp.paths, args.only)
    pull_version(Client(), comp, version)


def submit_file(args: Namespace) -> None:
    """Submit, and wait for the score.

    Parameters
    ----------
    args : Namespace
        `name`, `file`, `message` and `minutes`.
    """
    from kit.kaggle.submit import submit_result

    submit_result(Competition.load(args.name), args.file, args.message, args.minutes)


def list_submissions(args: Namespace) -> None:
    """List the submissions, and plot their CV scores against their leaderboard scores.

    Parameters
    ----------
    args : Namespace
        `name` and `json`.
    """
    paths = CompetitionPaths.find(args.name)
    slug = read_settings(paths.settings).kaggle.competition
    if not slug:
        raise ValueError(f"{args.name} has no `competition` under [kaggle] in competition.toml.")
    table = fetch_submission_table(Client(), slug, SubmissionLog(paths.submissions))
    if args.json:
        return print(table.to_json(orient="records", indent=1))
    formatted = table.round({"cv": 5}).astype(object).fillna("")
    print(formatted.to_string(index=False) if len(table) else "There are no submissions yet.")
    if len(scores := table.dropna(subset=["cv", "public"])):
        from kit.plots import cv_against_leaderboard

        with atomic(path := paths.submissions / "cv_against_leaderboard.png") as temporary_path:
            cv_against_leaderboard(scores[::-1]).savefig(temporary_path, dpi=110)
        print(f"Plot: {path}")
