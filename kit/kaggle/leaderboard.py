"""`kit submissions`: the team's submissions, with their CV and leaderboard scores."""

from typing import Any

import pandas as pd

from kit.kaggle.client import Client
from kit.kaggle.transport import sanitize_text
from kit.submission.log import Entry, SubmissionLog

_COLUMNS = ["ref", "date", "status", "cv", "public", "private", "run", "description"]


def extract_outcome(submission: Any) -> Entry:
    """Return the fields of a Kaggle submission that the log stores.

    Parameters
    ----------
    submission : ApiSubmission
        A submission as the Kaggle API returns it.

    Returns
    -------
    dict
        `ref`, `status`, and the `public` and `private` scores as strings or None.
    """
    return {
        "ref": submission.ref,
        "status": submission.status.name.lower(),
        "public": submission.public_score or None,
        "private": submission.private_score or None,
    }


def fetch_submission_table(client: Client, slug: str, log: SubmissionLog) -> pd.DataFrame:
    """List the team's submissions, and record the scores of those that kit sent.

    Parameters
    ----------
    client : Client
    slug : str
        The competition's slug.
    log : SubmissionLog
        The source of the CV scores, which is updated with the leaderboard scores.

    Returns
    -------
    DataFrame of shape (n_submissions, 8)
        The submissions, newest first.
    """
    entries, rows = log.read_sent(slug), []
    markers_by_ref = {entry.get("ref"): marker for marker, entry in entries.items()}
    updates: dict[str, Entry] = {}
    for submission in client.iter_submissions(slug):
        outcome, text = extract_outcome(submission), submission.description
        marker = markers_by_ref.get(submission.ref) or next((m for m in entries if m in text), "")
        if marker:
            updates.setdefault(marker, outcome)
        text = sanitize_text(f"{text.replace(marker, '')} {submission.error_description or ''}")
        date = submission.date and f"{submission.date:%Y-%m-%d %H:%M}"
        details = {"date": date, "description": " ".join(text.split())}
        rows.append(entries.get(marker, {}) | outcome | details)
    if updates:
        log.record_sent(slug, updates)
    table = pd.DataFrame(rows, columns=_COLUMNS)
    scores = ("cv", "public", "private")
    return table.assign(**{name: pd.to_numeric(table[name], errors="coerce") for name in scores})
