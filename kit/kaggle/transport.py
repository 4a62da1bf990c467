"""Request timeouts, error translation and credential redaction for the `kaggle` client."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

# Two consecutive timeouts end a command, so it fails within a minute.
REQUEST_TIMEOUT_SECONDS = 25.0
_MAX_CONSECUTIVE_TIMEOUTS = 2
SETTINGS_URL = "https://www.kaggle.com/settings"

_TOKEN_PATTERN = re.compile(r"KGAT_\w{20,}|(?i:(?:kaggle_key|[\"']key)\W{1,8})([0-9a-f]{32})\b")
registered_secrets: set[str] = set()


class KaggleError(OSError):
    """A failed Kaggle API call.

    Parameters
    ----------
    message : str
        The message, from which credentials and control characters are removed.
    status : int, optional
        The HTTP status code, or None if there was no response.
    retry_delay : float
        The seconds to wait before a retry, or 0 if the call should not be retried.
    """

    def __init__(self, message: str, status: int | None = None, retry_delay: float = 0) -> None:
        super().__init__(sanitize_text(message))
        self.status, self.retry_delay = status, retry_delay

    @property
    def may_have_succeeded(self) -> bool:
        """Whether Kaggle may have processed the request despite the error."""
        return self.status is None or self.status >= 500


class RequestTimeoutError(Exception):
    """A request timed out. This is not an OSError, which the client would retry for minutes."""


@cache
def install_request_timeout() -> None:
    """Patch `HTTPAdapter.send`, because the client sets no timeout, or one of five minutes."""
    original_send, timeout_count = HTTPAdapter.send, 0

    def send_with_timeout(self: HTTPAdapter, request: Any, **options: Any) -> Any:
        nonlocal timeout_count
        if timeout_count >= _MAX_CONSECUTIVE_TIMEOUTS:
            raise RequestTimeoutError
        self.max_retries = Retry(0, read=False)  # The client configures 10 retries for uploads.
        options["timeout"] = REQUEST_TIMEOUT_SECONDS
        try:
            response = original_send(self, request, **options)
        except (requests.Timeout, requests.ConnectionError) as error:
            if not isinstance(error, requests.Timeout) and "timed out" not in str(error):
                raise
            timeout_count += 1
            raise RequestTimeoutError from None
        timeout_count = 0
        original_stream = response.raw.stream

        def stream_with_timeout(*args: Any, **kwargs: Any) -> Iterable[bytes]:
            nonlocal timeout_count
            try:
                yield from original_stream(*args, **kwargs)
            except requests.adapters.ReadTimeoutError:
                timeout_count += 1
                raise RequestTimeoutError from None

        response.raw.stream = stream_with_timeout  # type: ignore[method-assign, assignment]
        return response

    HTTPAdapter.send = send_with_timeout  # type: ignore[method-assign, assignment]


def translate_error(error: BaseException, access_hint: str) -> KaggleError:
    """Convert an exception from the client to an error that states the cause and the next step.

    Parameters
    ----------
    error : BaseException
        The exception that the client raised.
    access_hint : str
        The next step for HTTP status 403 or 404.

    Returns
    -------
    KaggleError
    """
    if isinstance(error, ValueError) and isinstance(error.__context__, requests.HTTPError):
        error = error.__context__
    if isinstance(error, RequestTimeoutError):
        return KaggleError(
            f"The Kaggle API request timed out after {REQUEST_TIMEOUT_SECONDS:.0f} s. Retry later."
        )
    if not isinstance(error, requests.HTTPError) or error.response is None:
        name = type(error).__name__
        if isinstance(error, requests.RequestException):  # Its text may contain a signed URL.
            return KaggleError(f"The connection to Kaggle failed ({name}). Retry.", retry_delay=1)
        return KaggleError(f"The Kaggle client failed: {error or name}")
    status, reason = error.response.status_code, error.response.reason
    with suppress(ValueError, AttributeError, KeyError, TypeError):
        body = error.response.json()
        body = body.get("error", body)
        reason, status = body["message"], status if status >= 400 else int(body["code"])
    hint = {
        401: f"The credentials are invalid or have expired. Create a token at {SETTINGS_URL}.",
        403: access_hint,
        404: access_hint,
        429: "The rate limit was exceeded. Wait a few minutes.",
    }.get(status, "This is a server error. Retry later." if status >= 500 else "")
    retry_after = error.response.headers.get("Retry-After", "")
    delay = int(retry_after) if retry_after.isdigit() else 1
    reason = " ".join(sanitize_text(str(reason)).split())[:300].rstrip(".")
    message = f"Kaggle returned HTTP {status} ({reason}). {hint}".strip()
    return KaggleError(message, status, delay if status == 429 or status >= 500 else 0)


def find_secrets(text: str) -> list[str]:
    """Find the user's credentials, and any string in the format of a Kaggle token or key.

    Parameters
    ----------
    text : str
        The text to search.

    Returns
    -------
    list of str
    """
    secrets = {*registered_secrets, *map(os.environ.get, ("KAGGLE_KEY", "KAGGLE_API_TOKEN"))}
    matches = [secret for secret in secrets if secret and len(secret) >= 8 and secret in text]
    return matches + [match[1] or match[0] for match in _TOKEN_PATTERN.finditer(text)]


def sanitize_text(text: str) -> str:
    """Redact credentials, and remove terminal control characters.

    Parameters
    ----------
    text : str
        Text to print or to send.

    Returns
    -------
    str
    """
    for secret in find_secrets(text):
        text = text.replace(secret, "***")
    return re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
