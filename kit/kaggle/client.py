"""An authenticated wrapper of the official Kaggle client, with retries, paging and polling."""

import base64
import io
import os
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

from kit.kaggle import transport
from kit.kaggle.transport import SETTINGS_URL, KaggleError

_MAX_RETRY_DELAY_SECONDS = 15


class Client:
    """An authenticated Kaggle client. Every failure raises `KaggleError`.

    Attributes
    ----------
    api : KaggleApi
        The official client. Call its methods through `call_once` or `call_with_retry`.
    username : str
        The authenticated user.
    """

    def __init__(self) -> None:
        for name in ("VERBOSE", "VERBOSE_OUTPUT"):  # These log every request, with credentials.
            os.environ.pop(name, None)
        transport.install_request_timeout()
        self.api = self.call_once(lambda: import_module("kaggle").api)
        if not self.api.get_config_value(self.api.CONFIG_NAME_AUTH_METHOD):
            self.call_with_retry(self._authenticate)  # The import suppresses its own error.
        self.username: str = self.api.get_config_value("username")
        token, source = import_module("kagglesdk.kaggle_env").get_access_token_from_env()
        key, accepted_token = self.api.get_config_value("key"), self.api.get_config_value("token")
        basic_auth = key and base64.b64encode(f"{self.username}:{key}".encode()).decode()
        transport.registered_secrets.update(filter(None, [token, accepted_token, key, basic_auth]))
        if token and not accepted_token:
            raise KaggleError(
                f"The token in {source} has expired, and the client sends it instead of your "
                f"API key. Remove the token, or create a new one at {SETTINGS_URL}."
            )

    def _authenticate(self) -> None:
        try:
            self.api.authenticate()
        except SystemExit:
            raise KaggleError(
                f"No valid Kaggle credentials were found. Create a token at {SETTINGS_URL}, and "
                "save it in ~/.kaggle/access_token or in KAGGLE_API_TOKEN."
            ) from None

    def call_once(self, call: Callable[[], Any], access_hint: str = "") -> Any:
        """Return the result of an API call, suppressing the client's standard output.

        Parameters
        ----------
        call : callable
            Makes the request, and takes no arguments.
        access_hint : str
            Added to the error message for HTTP status 403 or 404.
        """
        try:
            with redirect_stdout(io.StringIO()):
                return call()
        except KaggleError:
            raise
        except Exception as error:
            raise transport.translate_error(error, access_hint) from None

    def call_with_retry(self, call: Callable[[], Any], access_hint: str = "") -> Any:
        """Like `call_once`, but retry an idempotent call up to twice after transient errors."""
        for attempt in (1, 2):
            try:
                return self.call_once(call, access_hint)
            except KaggleError as error:
                if not 0 < error.retry_delay <= _MAX_RETRY_DELAY_SECONDS:
                    raise
                time.sleep(max(error.retry_delay, attempt))
        return self.call_once(call, access_hint)

    def call_sdk(self, service: str, method: str, access_hint: str = "", **fields: Any) -> Any:
        """Return the response of an idempotent `kagglesdk` method that `api` does not fully expose.

        Parameters
        ----------
        service : {"competitions", "kernels"}
            The SDK service.
        method : str
            The method's name, such as "get_kernel".
        access_hint : str
            Added to the error message for HTTP status 403 or 404.
        **fields
            The fields of the request.
        """
        prefix = {"competitions": "competition", "kernels": "kernels"}[service]
        types = import_module(f"kagglesdk.{service}.types.{prefix}_api_service")
        request = getattr(types, f"Api{method.title().replace('_', '')}Request")()
        for name, value in fields.items():
            setattr(request, name, value)

        def send_request() -> Any:
            with self.api.build_kaggle_client() as client:
                service_client = getattr(getattr(client, service), f"{prefix}_api_client")
                return getattr(service_client, method)(request)

        return self.call_with_retry(send_request, access_hint)

    def fetch_competition(self, slug: str) -> Any:
        """Fetch the metadata of the competition `slug`."""
        hint = format_access_hint(slug)
        return self.call_sdk("competitions", "get_competition", hint, competition_name=slug)

    def iter_submissions(self, slug: str) -> Iterator[Any]:
        """Yield the team's submissions to the competition `slug`, newest first."""

        def fetch_page(token: str | None) -> Any:
            fields = {"competition_name": slug, "page_size": 100, "page_token": token}
            hint = format_access_hint(slug)
            return self.call_sdk("competitions", "list_submissions", hint, **fields)

        return iter_paginated(fetch_page, "submissions")


def iter_paginated(fetch_page: Callable[[str | None], Any], field: str) -> Iterator[Any]:
    """Yield the items of every page of a listing.

    Parameters
    ----------
    fetch_page : callable
        Returns the response for a page token, which is None for the first page.
    field : str
        The attribute of the response that contains the items.
    """
    token, seen_tokens = None, set[str | None]()
    while token not in seen_tokens:
        seen_tokens.add(token)
        response = fetch_page(token)
        yield from getattr(response, field) or []
        token = response.next_page_token or None


def format_access_hint(slug: str) -> str:
    """Return the next step after HTTP 403, which means unaccepted rules or a mistyped slug.

    Parameters
    ----------
    slug : str
        The competition's slug.
    """
    return (
        f"Check the spelling of the slug {slug!r}, and accept the rules at "
        f"https://www.kaggle.com/competitions/{slug}/rules"
    )


def poll_with_backoff(timeout: float = float("inf"), max_delay: float = 30) -> Iterator[None]:
    """Yield immediately, and then after exponentially increasing delays.

    Parameters
    ----------
    timeout : float
        The iteration ends when the delays add up to this many seconds.
    max_delay : float
        The longest delay, in seconds.
    """
    delay, elapsed = 0.5, 0.0
    yield
    while elapsed < timeout:
        time.sleep(delay)
        delay, elapsed = min(delay * 1.5, max_delay), elapsed + delay
        yield
