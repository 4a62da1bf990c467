"""Send a submission at most once, and poll for its score."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from kit.kaggle.client import Client, format_access_hint, poll_with_backoff
from kit.kaggle.leaderboard import extract_outcome
from kit.kaggle.transport import KaggleError, sanitize_text
from kit.submission.log import Entry, SubmissionLog

_MAX_LISTING_DELAY = timedelta(minutes=10)  # until Kaggle lists a submission that it received


@dataclass
class SubmissionRequest:
    """A submission to send. Kaggle has no idempotency key, so its description has a marker.

    Parameters
    ----------
    client : Client
    log : SubmissionLog
        Records the submission's status and score, under `marker`.
    slug : str
        The competition's slug.
    marker : str
        The prefix of the description, which identifies the content.
    label : str
        The file or the notebook version, for messages.
    metadata : dict
        Fields for the log, including `metric` and `cv`.
    call : callable
        Makes the API request with a description, and returns the response.
    """

    client: Client
    log: SubmissionLog
    slug: str
    marker: str
    label: str
    metadata: Entry
    call: Callable[[str], Any]

    def send(self, message: str | None) -> int:
        """Submit, unless this is a duplicate or the quota is exhausted.

        Parameters
        ----------
        message : str or None
            The description. If None, it is the run's label and CV score.

        Returns
        -------
        int
            Kaggle's `ref` for the submission.
        """
        client, slug, metadata = self.client, self.slug, self.metadata
        submissions = list(client.iter_submissions(slug))
        limits = client.call_with_retry(
            lambda: client.api.competition_get_submission_limits(slug), format_access_hint(slug)
        )
        self._validate_not_duplicate(submissions, limits.num_total)
        # Every count is 0 until the user is on a team.
        has_counts = limits.num_allowed_now or limits.num_today or limits.num_total
        if (has_counts or limits.limited_by_total) and not limits.num_allowed_now:
            period = "" if limits.limited_by_total else " until 00:00 UTC"
            raise ValueError(f"The submission quota is exhausted{period}.")
        cv = "" if metadata["cv"] is None else f"CV {metadata['metric']} {metadata['cv']:.5f}"
        summary = ", ".join(filter(None, [metadata.get("run"), cv]))
        remaining = limits.num_allowed_now if has_counts else "unknown until the first submission"
        print(f"Submitting {self.label}{f' ({summary})' if summary else ''}.")
        print(f"Submissions left before this one: {remaining}.", flush=True)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        # Record the attempt first, because the process may end before the response arrives.
        attempt = {"sent": now, "status": "unknown", "total": limits.num_total, "ref": None}
        self._update_log(metadata | attempt)
        description = sanitize_text(f"{self.marker} {message or summary}".strip())
        ref = self._create_submission(description, {submission.ref for submission in submissions})
        self._update_log({"ref": ref, "status": "pending"})
        return ref

    def wait_for_score(self, ref: int, minutes: float) -> None:
        """Poll until the submission is scored, and record the result.

        Parameters
        ----------
        ref : int
            The result of `send`.
        minutes : float
            The timeout.
        """
        print(f"Kaggle received submission {ref}. Waiting for the score.", flush=True)
        for _ in poll_with_backoff(60 * minutes, max_delay=10):
            try:
                submission = self.client.call_sdk("competitions", "get_submission", ref=ref)
            except KaggleError as error:
                if error.status == 404:  # A new submission may not be visible yet.
                    continue
                raise KaggleError(f"It was submitted, but its score is unknown. {error}") from None
            self._update_log(outcome := extract_outcome(submission))
            if outcome["status"] == "error":
                raise KaggleError(f"Kaggle could not score it: {submission.error_description}")
            if outcome["status"] == "complete":
                return print(sanitize_text(f"Public score: {outcome['public'] or 'not shown'}"))
        print("It is still being scored. kit submissions will record the score.")

    def _create_submission(self, description: str, previous_refs: set[int]) -> int:
        """Make the request once, and return the new submission's ref."""
        client = self.client
        try:
            response = client.call_once(
                lambda: self.call(description), format_access_hint(self.slug)
            )
        except KaggleError as error:
            failure, may_exist = error, error.may_have_succeeded
        else:
            if response.ref > 0:
                return response.ref
            reason = response.message or "no reason given"
            may_exist = reason != client.api.COMPETITION_SUBMIT_UPLOAD_FAILED_MESSAGE
            failure = KaggleError(
                f"Kaggle did not accept the submission ({reason}). The quota may be exhausted."
                if may_exist
                else "The upload failed, so nothing was submitted. Retry.",
                status=200,
            )
        if may_exist and (ref := self._find_new_submission(previous_refs)):
            return ref
        if failure.may_have_succeeded:
            raise KaggleError(f"{failure} It may have arrived; kit submit checks before resending.")
        self._update_log({"status": "refused"})
        if failure.status == 400 and "must be named" in str(failure):
            raise KaggleError(
                f"{failure} Set `file` under [submission] in competition.toml to that name, and "
                "submit a file of that format."
            )
        if failure.status == 400:
            raise KaggleError(f"{failure} The quota may be exhausted, or submissions closed.")
        raise failure

    def _find_new_submission(self, previous_refs: set[int]) -> int | None:
        for _ in poll_with_backoff(15):
            try:
                submissions = list(islice(self.client.iter_submissions(self.slug), 20))
            except KaggleError:
                return None
            for submission in submissions:
                if self.marker in submission.description and submission.ref not in previous_refs:
                    return submission.ref
        return None

    def _validate_not_duplicate(self, submissions: list[Any], total_count: int) -> None:
        entry = self.log.read_sent(self.slug).get(self.marker, {})
        matches = [
            s for s in submissions if self.marker in s.description or s.ref == entry.get("ref")
        ]
        # A submission with status ERROR uses no quota and may be Kaggle's fault, so allow a retry.
        if accepted := [match for match in matches if match.status.name != "ERROR"]:
            entry = extract_outcome(accepted[0])
            self._update_log(self.metadata | entry)
        elif any(match.ref == entry.get("ref") for match in matches):
            return
        if entry.get("status") in ("pending", "complete"):
            result = f"{entry['ref']}: {entry.get('public') or entry['status']}"
            raise ValueError(sanitize_text(f"{self.label} was already submitted, as {result}."))
        if entry.get("status") == "unknown" and total_count > entry["total"]:
            elapsed = datetime.now(UTC) - datetime.fromisoformat(entry["sent"])
            if elapsed < _MAX_LISTING_DELAY:
                raise ValueError(
                    f"{self.label} seems to have been submitted already, but is not listed yet. "
                    "Run kit submissions in a few minutes."
                )

    def _update_log(self, fields: Entry) -> None:
        self.log.record_sent(self.slug, {self.marker: fields})
