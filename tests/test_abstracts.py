"""`abstracts.fetch`, against a fake UniProt and PubMed server on loopback."""

import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import abstracts
import pytest

from kit.io import read_table

IDS = [f"P{i:05}" for i in range(1, 231)]
PAGE_SIZE = 60


@pytest.fixture
def services(monkeypatch):
    """Serve both APIs, with a fake clock that only `sleep` advances.

    `error_statuses` maps the index of a request to the HTTP status that it receives.
    """
    state = SimpleNamespace(now=0.0, requests=[], error_statuses={})

    def advance_clock(seconds):
        state.now += seconds

    fake_time = SimpleNamespace(sleep=advance_clock, monotonic=lambda: state.now)
    monkeypatch.setattr(abstracts, "time", fake_time)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("NCBI_API_KEY", raising=False)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            params = parse_qs(urlsplit(self.path).query)
            ids = re.findall(r"P\d+", params["query"][0])
            rows = [f"{name}\t{int(name[1:])}; 9999" for name in ids if name != "P00002"]
            start = int(params.get("cursor", [0])[0])
            stop, headers = start + PAGE_SIZE, {}
            if stop < len(rows):
                next_url = f"{base_url}{self.path.partition('&cursor')[0]}&cursor={stop}"
                headers["Link"] = f'<{next_url}>; rel="next"'
            self.write_response(ids, "\n".join(["Entry\tPubMed ID", *rows[start:stop]]), headers)

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            ids = form["id"][0].split(",")
            articles = "".join(
                f"<PubmedArticle><PMID>{pmid}</PMID>"
                f"<AbstractText>On\n<i>é{pmid}</i>.</AbstractText></PubmedArticle>"
                for pmid in ids
            )
            self.write_response(ids, f"<PubmedArticleSet>{articles}</PubmedArticleSet>", {})

        def write_response(self, ids, body, headers):
            status = state.error_statuses.get(len(state.requests), 200)
            request = SimpleNamespace(method=self.command, time=state.now, id_count=len(ids))
            state.requests.append(request)
            self.send_response(status)
            if status == 429:
                self.send_header("Retry-After", "7")
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *args):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    base_url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    state.fetch = lambda: abstracts.fetch([*IDS, "invalid"], Path("text.tsv"), base_url, base_url)
    yield state
    server.shutdown()


def test_fetch_follows_pagination_rate_limits_and_retry_after(services):
    services.error_statuses = {1: 429, 7: 503}
    texts = read_table(services.fetch()).set_index("EntryID")["text"]
    assert texts["P00099"] == "On é99. On é9999." and list(texts.index[texts.isna()]) == ["P00002"]
    assert services.requests[2].time - services.requests[1].time == pytest.approx(7)
    for method, batch_size in {"GET": 100, "POST": 200}.items():
        requests = [request for request in services.requests if request.method == method]
        assert min(second.time - first.time for first, second in pairwise(requests)) >= 0.333
        assert max(request.id_count for request in requests) == batch_size


def test_fetch_resumes_after_a_failure_and_does_not_expose_the_api_key(services, monkeypatch):
    monkeypatch.setenv("NCBI_API_KEY", "secret")
    services.error_statuses = {6: 400}
    with pytest.raises(OSError, match="HTTP 400") as error:
        services.fetch()
    assert "secret" not in str(error.value) and not Path("text.tsv").exists()
    assert len(read_table(services.fetch())) == 230 and len(services.requests) == 8
