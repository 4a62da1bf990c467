"""Build a table of the abstracts of each protein's papers, from UniProt and PubMed."""

import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd
import requests
from tqdm import tqdm

from kit.io.files import atomic

UNIPROT_URL = "https://rest.uniprot.org/uniprotkb/search"
PUBMED_URL = "https://eutils.ncbi.nlm.nih.gov/entrez/eutils/efetch.fcgi"
_ACCESSION = re.compile(r"[OPQ]\d[A-Z\d]{3}\d|[A-NR-Z]\d([A-Z][A-Z\d]{2}\d){1,2}")
_UNIPROT_BATCH_SIZE = 100
_PUBMED_BATCH_SIZE = 200
_MAX_ATTEMPTS = 6


def fetch(
    ids: Iterable[str], path: Path, uniprot: str = UNIPROT_URL, pubmed: str = PUBMED_URL
) -> Path:
    """Fetch the abstracts of each protein's papers, and write them as a table.

    Responses are cached in an SQLite file beside `path`, so a second call resumes. NCBI allows
    three requests a second, or ten with a key in the environment variable NCBI_API_KEY.

    Parameters
    ----------
    ids : iterable of str
        UniProt accessions. Duplicates and other strings are skipped.
    path : Path
        Tab-separated output file, with the columns `EntryID` and `text`.
    uniprot, pubmed : str
        URLs of the two services.

    Returns
    -------
    Path
        `path`.
    """
    # UniProt rejects a whole query if one accession in it is malformed.
    accessions = list(filter(_ACCESSION.fullmatch, dict.fromkeys(ids)))
    api_key = os.environ.get("NCBI_API_KEY")
    fetch_citations = partial(_fetch_citations, RateLimitedClient(uniprot, 3))
    fetch_texts = partial(_fetch_texts, RateLimitedClient(pubmed, 10 if api_key else 3), api_key)
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path.with_suffix(".sqlite"))) as cache:
        citations = _fetch_cached(cache, "papers", accessions, _UNIPROT_BATCH_SIZE, fetch_citations)
        pmids = sorted({pmid for name in accessions for pmid in citations[name].split()})
        texts = _fetch_cached(cache, "texts", pmids, _PUBMED_BATCH_SIZE, fetch_texts)
    joined = [" ".join(texts[pmid] for pmid in citations[name].split()) for name in accessions]
    table = pd.DataFrame({"EntryID": accessions, "text": joined})
    with atomic(path) as temporary_path:
        table.to_csv(temporary_path, sep="\t", index=False)
    return path


class RateLimitedClient:
    """HTTP client that limits its request rate, retries included.

    Parameters
    ----------
    url : str
        URL of the service, which error messages name.
    requests_per_second : float
        Maximum request rate.
    """

    def __init__(self, url: str, requests_per_second: float) -> None:
        self.url = url
        self._interval = 1 / requests_per_second
        self._next_request_time = 0.0
        self._session = requests.Session()

    def send_request(self, method: str, url: str, **options: Any) -> requests.Response:
        """Send a request, with exponential backoff after a connection error, 429 or 5xx.

        Parameters
        ----------
        method, url : str
            HTTP method and URL.
        **options
            Passed to `requests.Session.request`.

        Returns
        -------
        Response
            The first successful response. `OSError` is raised if there is none.
        """
        for attempt in range(_MAX_ATTEMPTS):
            time.sleep(max(self._next_request_time - time.monotonic(), 0))
            backoff = self._interval * 3**attempt
            try:
                response = self._session.request(method, url, timeout=60, **options)
            except requests.RequestException as error:
                self._next_request_time = time.monotonic() + backoff
                reason = type(error).__name__
                continue
            if response.ok:
                self._next_request_time = time.monotonic() + self._interval
                return response
            retry_after = response.headers.get("Retry-After", "")
            if retry_after.isdigit():
                backoff = max(backoff, int(retry_after))
            self._next_request_time = time.monotonic() + backoff
            reason = f"HTTP {response.status_code}"
            if response.status_code < 500 and response.status_code != 429:
                break
        raise OSError(f"The request to {self.url} failed ({reason}). Call fetch again to resume.")


def _fetch_cached(
    cache: sqlite3.Connection,
    table: str,
    keys: list[str],
    batch_size: int,
    fetch_batch: Callable[[list[str]], Iterable[tuple[str, str]]],
) -> dict[str, str]:
    """Fetch and store the keys that are missing from a cache table, and return all its entries."""
    cache.execute(f"CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, value TEXT)")
    entries = dict(cache.execute(f"SELECT * FROM {table}"))
    missing_keys = [key for key in keys if key not in entries]
    starts = range(0, len(missing_keys), batch_size)
    for start in tqdm(starts, table, unit="request", mininterval=10):
        batch = missing_keys[start : start + batch_size]
        values = dict(fetch_batch(batch))
        new_entries = {key: values.get(key, "") for key in batch}
        with cache:
            cache.executemany(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", new_entries.items())
        entries |= new_entries
    return entries


def _fetch_citations(client: RateLimitedClient, accessions: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each accession with its space-separated PubMed ids, following pagination."""
    query = " OR ".join(f"accession:{name}" for name in accessions)
    params = {"query": query, "fields": "accession,lit_pubmed_id", "format": "tsv", "size": 500}
    response = client.send_request("GET", client.url, params=params)
    while True:
        header, *lines = response.text.splitlines() or [""]
        if not header.startswith("Entry\t"):
            raise OSError(f"The response from {client.url} is not a TSV table. Retry later.")
        for line in lines:
            accession, _, pmids = line.partition("\t")
            yield accession, " ".join(re.findall(r"\d+", pmids))
        if "next" not in response.links:
            return
        response = client.send_request("GET", response.links["next"]["url"])


def _fetch_texts(
    client: RateLimitedClient, api_key: str | None, pmids: list[str]
) -> Iterator[tuple[str, str]]:
    """Yield each PubMed id with the title and abstract of its article."""
    # POST sends the API key in the body, so it appears in no URL or error message.
    form = {
        "db": "pubmed",
        "retmode": "xml",
        "id": ",".join(pmids),
        "tool": "kit",
        "api_key": api_key,
    }
    response = client.send_request("POST", client.url, data=form)
    try:
        articles = ElementTree.fromstring(response.content)
    except ElementTree.ParseError:
        articles = None
    if articles is None or articles.tag != "PubmedArticleSet":
        raise OSError(f"The response from {client.url} is not a PubmedArticleSet. Retry later.")
    for article in articles:
        elements = [*article.iter("ArticleTitle"), *article.iter("AbstractText")]
        text = " ".join("".join(element.itertext()) for element in elements)
        yield article.findtext(".//PMID", ""), " ".join(text.split())
