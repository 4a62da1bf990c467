"""A fake Kaggle server on the loopback interface, which the real client uses as its HTTP proxy.

It mounts the attached sources and executes pushed notebooks. KIT_TEST_IMAGE may name an interpreter
that has Kaggle's library versions and not kit. The default is the current interpreter.
"""

import base64
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections import defaultdict
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

USER, KEY, TOKEN = "tester", "0123456789abcdef0123456789abcdef", "made-up-token-5f2a9c"
BASIC_AUTH = base64.b64encode(f"{USER}:{KEY}".encode()).decode()
IMAGE_PYTHON = os.environ.get("KIT_TEST_IMAGE", sys.executable)
PAGE_SIZE = 3
REPOSITORY = Path(__file__).resolve().parents[1]
EXECUTION_SCRIPT = """
import sys, nbclient, nbformat
notebook = nbformat.read(sys.argv[1], 4)
nbformat.validate(notebook)
try:
    nbclient.NotebookClient(notebook, timeout=None).execute()
finally:
    nbformat.write(notebook, sys.argv[1])
"""
# Runs a command with the request timeout in its first argument, and with minimal polling delays.
FAST_LAUNCHER = """
import sys, time, kit.cli, kit.kaggle.transport
kit.kaggle.transport.REQUEST_TIMEOUT_SECONDS = float(sys.argv.pop(1))
time.sleep = lambda seconds, sleep=time.sleep: sleep(min(seconds, 0.02))
sys.exit(kit.cli.main())
"""


class ApiError(Exception):
    """An error response. The arguments are the HTTP status and the message."""


class FakeKaggleServer:
    """The server's state, with a method for each endpoint that has the endpoint's name.

    Attributes
    ----------
    faults : dict of str to list
        By endpoint name, or "*" for any, the faults to inject into the next requests. A fault is
        an HTTP status, an ApiError, a response body, "hang", "drop_request" or "drop_response".
        For "GET" it may be "truncate" or "stall", which send half of the content.
    metadata : dict
        Additional fields for the response of GetCompetition.
    hidden_directory : Path
        The competition's files during the rerun that scores a code submission.
    has_nested_mounts : bool
        Whether sources are mounted at `input/TYPE/REF` rather than at `input/SLUG`.
    executes_notebooks : bool
        If false, pushed notebooks stay queued.
    submission_name : str or None
        The file name that submissions must have.
    processing_polls : int
        How many status requests a new dataset version stays in processing for.
    zip_threshold : int
        An output of at least this many files becomes one `_output_.zip`.
    """

    def __init__(self, directory):
        self.directory, self.home_directory = directory, directory / "home"
        self.home_directory.mkdir(parents=True)
        self.competitions, self.datasets, self.kernels = {}, {}, defaultdict(list)
        self.metadata, self.limits, self.archive = {}, None, None
        self.has_nested_mounts, self.hidden_directory = True, None
        self.submissions, self.blobs, self.calls, self.faults = [], {}, [], defaultdict(list)
        self.submission_name, self.processing_polls, self.zip_threshold = "submission.csv", 2, 500
        self.dataset_versions, self.pending_versions = defaultdict(int), defaultdict(list)
        self.compute_score = lambda content: "0.75"
        self.executes_notebooks, self.shutdown_event = True, threading.Event()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler)
        self.server.kaggle = self
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown_event.set()
        self.server.shutdown()
        self.server.server_close()

    def run_command(self, *args, timeout=25, launcher=FAST_LAUNCHER, **environment):
        """Run a command in a fresh environment; return its exit code and its output."""
        proxy = self._get_proxy_url()
        environment = {
            **dict.fromkeys(["HOME", "KAGGLE_CONFIG_DIR", "TMPDIR"], str(self.home_directory)),
            **{"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ""},
            **{"KAGGLE_API_ENVIRONMENT": "LOCALHOST", "KAGGLE_USERNAME": USER, "KAGGLE_KEY": KEY},
            "PATH": os.defpath,
            "PYTHONPATH": str(REPOSITORY),
            **environment,
        }
        result = subprocess.run(
            [sys.executable, "-c", launcher, *map(str, [timeout, *args])],
            env={name: value for name, value in environment.items() if value is not None},
            capture_output=True,
            text=True,
        )
        output = result.stdout + result.stderr
        assert not any(text in output for text in (KEY, TOKEN, BASIC_AUTH, "Traceback")), output
        return result.returncode, output

    def expect_success(self, *args, **options):
        code, output = self.run_command(*args, **options)
        assert code == 0, output
        return output

    def expect_failure(self, *args, **options):
        code, output = self.run_command(*args, **options)
        assert code == 1, output
        return output

    def execute_version(self, version, hidden_directory=None):
        """Execute a saved version. With `hidden_directory`, simulate the scoring rerun."""
        root = self.directory / f"session{len(list(self.directory.iterdir()))}"
        working_directory = root / "working"
        for path in (working_directory, root / "input", root / "home"):
            path.mkdir(parents=True)
        for source_type, sources in version["sources"].items():
            for ref, source in sources.items():
                name = f"{source_type}/{ref}" if self.has_nested_mounts else ref.split("/")[-1]
                is_hidden = hidden_directory and source_type == "competitions"
                shutil.copytree(hidden_directory if is_hidden else source, root / "input" / name)
        input_mtimes = read_mtimes(root / "input")
        (root / "notebook.ipynb").write_text(version["text"])
        environment = {
            **dict.fromkeys(["HOME", "TMPDIR"], str(root / "home")),
            **dict.fromkeys(["http_proxy", "https_proxy"], self._get_proxy_url()),
            **({"KAGGLE_IS_COMPETITION_RERUN": "1"} if hidden_directory else {}),
            "KAGGLE_KERNEL_RUN_TYPE": "Batch",
            "PATH": f"{Path(IMAGE_PYTHON).parent}{os.pathsep}{os.defpath}",
        }
        command = [IMAGE_PYTHON, "-c", EXECUTION_SCRIPT, root / "notebook.ipynb"]
        options = {
            "cwd": working_directory,
            "env": environment,
            "capture_output": True,
            "text": True,
        }
        try:
            result = subprocess.run(
                command, timeout=version.get("sessionTimeoutSeconds"), **options
            )
        except subprocess.TimeoutExpired:
            return {"status": "CANCEL_ACKNOWLEDGED"}
        assert read_mtimes(root / "input") == input_mtimes
        assert result.returncode or not any(map(Path.is_symlink, working_directory.rglob("*")))
        log = [
            {"stream_name": "stderr", "time": 1, "data": line} for line in result.stderr.split("\n")
        ]
        status = "ERROR" if result.returncode else "COMPLETE"
        return {
            "status": status,
            "log": json.dumps(log),
            "output": self._save_output(working_directory),
        }

    def _save_output(self, working_directory):
        """Copy a session's files, as one zip if there are at least `zip_threshold`."""
        contents = read_contents(list_files(working_directory))
        if len(contents) >= self.zip_threshold:
            contents = {"_output_.zip": create_zip(contents)}
        return write_directory(working_directory.with_name("output"), contents)

    def _get_proxy_url(self):
        return f"http://127.0.0.1:{self.server.server_port}"

    def _add_blob(self, name, content):
        path = f"/{len(self.blobs)}/{name}"
        self.blobs[path] = content
        return f"http://localhost{quote(path)}"

    def _list_source_files(self, request):
        ref = request.get("competitionName") or f"{request['ownerSlug']}/{request['datasetSlug']}"
        if not (directory := (self.competitions | self.datasets).get(ref)):
            raise ApiError(403, "Permission denied")
        return list_files(directory)

    def _get_version(self, request):
        versions = self.kernels.get(f"{request['userName']}/{request['kernelSlug']}")
        number = int(request.get("versionLabel", "v0")[1:])
        if not versions or number > len(versions):
            raise ApiError(404, "Not found")
        return versions[number - 1]

    def _validate_submission(self, request, is_code):
        limits = self.GetSubmissionLimits(request)
        if (
            (limits.get("numToday") and not limits.get("numAllowedNow"))
            or self.metadata.get("submissionsDisabled")
            or (self.metadata.get("isKernelsSubmissionsOnly") and not is_code)
        ):
            raise ApiError(400, "Submission not allowed")
        has_api = (self.competitions[request["competitionName"]] / "kaggle_evaluation").exists()
        expected_name = "submission.parquet" if has_api else self.submission_name
        name = request["fileName"] if is_code else Path(request["blobFileTokens"]).name
        if expected_name not in (None, name):
            raise ApiError(400, f'Submission files must be named "{expected_name}"')

    def IntrospectToken(self, request):
        return {"active": request["token"] == TOKEN, "username": USER}

    def GetCompetition(self, request):
        self._list_source_files(request)
        return {"userHasEntered": True, "maxDailySubmissions": 5} | self.metadata

    def ListDataFiles(self, request, field="files"):
        files = [
            {"name": name, "totalBytes": path.stat().st_size, "creationDate": format_mtime(path)}
            for name, path in self._list_source_files(request).items()
        ]
        return get_page(request, field, files)

    def ListDatasetFiles(self, request):
        return self.ListDataFiles(request, "datasetFiles")

    def DownloadDataFiles(self, request):
        contents = read_contents(self._list_source_files(request))
        return self._add_blob("archive.zip", self.archive or create_zip(contents))

    DownloadDataset = DownloadDataFiles

    def DownloadDataFile(self, request):
        path = self._list_source_files(request)[request["fileName"]]
        if path.stat().st_size < 5000:
            return self._add_blob(path.name, path.read_bytes())
        return self._add_blob(f"{path.name}.zip", create_zip({path.name: path.read_bytes()}))

    def GetSubmissionLimits(self, request):
        count = sum(row["status"] != "ERROR" for row in self.submissions)
        default = {"numToday": count, "numTotal": count, "numAllowedNow": 5 - count}
        return default if self.limits is None else self.limits

    def StartSubmissionUpload(self, request):
        url = self._add_blob(request.get("fileName") or request["name"], None)
        return {"token": unquote(urlsplit(url).path), "createUrl": url}

    StartBlobUpload = StartSubmissionUpload

    def CreateSubmission(self, request, content=None):
        if content is None:
            self._validate_submission(request, is_code=False)
            content = self.blobs[request["blobFileTokens"]]
        score = content and self.compute_score(content)
        row = {
            "ref": 100 + len(self.submissions),
            "date": "2027-01-04T10:00:00Z",
            "description": request.get("submissionDescription", ""),
            "status": "COMPLETE" if score else "ERROR",
            **({"publicScore": score} if score else {"errorDescription": "Evaluation exception"}),
        }
        self.submissions.append(row)
        self.submitted_content = content
        # A new submission is not found at first, and then pending.
        self.faults["GetSubmission"] += [404, {"ref": row["ref"], "status": "PENDING"}]
        return {"ref": row["ref"], "message": "Successfully submitted"}

    def CreateCodeSubmission(self, request):
        versions = self.kernels[f"{request['kernelOwner']}/{request['kernelSlug']}"]
        version = versions[request["kernelVersion"] - 1]
        self._validate_submission(request, is_code=True)
        if version.get("enableInternet"):
            raise ApiError(400, "Submission not allowed")
        rerun = self.execute_version(version, self.hidden_directory)
        if rerun["status"] != "COMPLETE":
            print(rerun.get("log"))
            return self.CreateSubmission(request, b"")
        self.rerun_output = rerun["output"]
        contents = extract_zips(read_contents(list_files(self.rerun_output)))
        return self.CreateSubmission(request, contents.get(request["fileName"], b""))

    def GetSubmission(self, request):
        return self.submissions[request["ref"] - 100]

    def ListSubmissions(self, request):
        return get_page(request, "submissions", self.submissions[::-1])

    def SaveKernel(self, request):
        if len(request["text"].encode()) >= 1_000_000:
            raise ApiError(400, "The source is too large")
        if request["newTitle"] != request["slug"].partition("/")[2]:
            raise ApiError(409, "The title does not resolve to the slug")
        if not 5 <= len(request["newTitle"]) <= 50:
            return {"error": "The title must have 5 to 50 characters"}
        uses_gpu = bool(request.get("enableGpu"))
        active_count = sum(
            version["status"] in ("QUEUED", "RUNNING")
            and bool(version.get("enableGpu")) == uses_gpu
            for versions in self.kernels.values()
            for version in versions
        )
        if active_count >= (2 if uses_gpu else 5):
            return {"error": "Maximum batch session count reached"}
        if "P100" in request.get("machineShape", ""):
            request["machineShape"] = "NvidiaTeslaT4"
        outputs = {ref: saved[-1].get("output") for ref, saved in self.kernels.items() if saved}
        response, sources = {}, {}
        for source_type, mount, available in [
            ("competition", "competitions", self.competitions),
            ("dataset", "datasets", self.datasets),
            ("kernel", "notebooks", outputs),
            ("model", "models", {}),
        ]:
            refs = request.get(f"{source_type}DataSources", [])
            sources[mount] = {ref: available[ref] for ref in refs if available.get(ref)}
            response[f"invalid{source_type.title()}Sources"] = [
                ref for ref in refs if not available.get(ref)
            ]
        self.kernels[request["slug"]].append(request | {"sources": sources, "status": "QUEUED"})
        return response | {"versionNumber": len(self.kernels[request["slug"]])}

    def GetKernel(self, request):
        number = len(self.kernels[f"{request['userName']}/{request['kernelSlug']}"])
        version = self._get_version(request)
        fields = ("competitionDataSources", "datasetDataSources", "kernelDataSources")
        metadata = dict(zip(fields, map(list, version["sources"].values()), strict=False))
        metadata["currentVersionNumber"] = number
        return {"blob": {"source": version["text"]}, "metadata": metadata}

    def GetKernelSessionStatus(self, request):
        version = self._get_version(request)
        if version["status"] == "QUEUED" and self.executes_notebooks:
            version["status"] = "RUNNING"
            threading.Thread(target=lambda: self._run_session(version), daemon=True).start()
        if version["status"] == "RUNNING":
            self.shutdown_event.wait(0.5)
        return {"status": version["status"]}

    def _run_session(self, version):
        try:
            version.update(self.execute_version(version))
        except AssertionError as error:
            version.update(status="ERROR", log=f"It modified its inputs or left symlinks: {error}")

    def ListKernelSessionOutput(self, request):
        version = self._get_version(request)
        files = list_files(version["output"]) if "output" in version else {}
        response = get_page(request, "files", list(files), 20)
        response["files"] = [
            {"fileName": name, "url": self._add_blob("output", files[name].read_bytes())}
            for name in response["files"]
        ]
        return response | {"log": version.get("log", "")}

    def GetDatasetStatus(self, request):
        """Until a version is processed, the status is that of the previous one, or 403."""
        ref = f"{request['ownerSlug']}/{request['datasetSlug']}"
        if pending := self.pending_versions[ref]:
            pending[0]["polls"] += 1
            if pending[0]["polls"] > self.processing_polls:
                self.datasets[ref] = pending.pop(0)["directory"]
                self.dataset_versions[ref] += 1
        self._list_source_files(request)
        return {"status": "READY"}

    def GetDataset(self, request):
        self._list_source_files(request)
        ref = f"{request['ownerSlug']}/{request['datasetSlug']}"
        return {"ref": ref, "currentVersionNumber": self.dataset_versions[ref]}

    def CreateDataset(self, request):
        assert request["isPrivate"]
        ref = f"{request['ownerSlug']}/{request['slug']}"
        if ref in self.datasets or self.pending_versions[ref]:
            return {"status": "Error", "error": "The requested title is already in use"}
        return self._add_dataset_version(ref, request["files"])

    def CreateDatasetVersion(self, request):
        self._list_source_files(request)
        ref = f"{request['ownerSlug']}/{request['datasetSlug']}"
        return self._add_dataset_version(ref, request["body"]["files"])

    def _add_dataset_version(self, ref, files):
        contents = {Path(file["token"]).name: self.blobs[file["token"]] for file in files}
        directory = Path(tempfile.mkdtemp(prefix="dataset", dir=self.directory))
        write_directory(directory, extract_zips(contents))
        self.pending_versions[ref].append({"directory": directory, "polls": 0})
        return {"ref": ref, "status": "Ok"}


class RequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_CONNECT(self):
        self.send_error(403)

    def do_POST(self):
        kaggle = self.server.kaggle
        path = unquote(urlsplit(self.path).path)
        name = path.rpartition("/")[2] if self.command == "POST" else self.command
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kaggle.calls.append(name)
        faults = kaggle.faults[name] or kaggle.faults["*"]
        fault = faults.pop(0) if faults else None
        if fault == "hang":
            kaggle.shutdown_event.wait(600)
        if fault in ("hang", "drop_request"):
            return
        try:
            if isinstance(fault, int):  # Echo the credentials, to test that kit redacts them.
                raise ApiError(fault, f"Request failed for {self.headers['Authorization']}")
            if isinstance(fault, ApiError):
                raise fault
            if name == "GET":
                return self._send_file(kaggle.blobs[path], fault)
            if name == "PUT":
                kaggle.blobs[path], response = body, {}
            else:
                self._validate_credentials(name)
                response = (
                    fault if isinstance(fault, dict) else getattr(kaggle, name)(json.loads(body))
                )
        except ApiError as error:
            status, message = error.args
            return self._send_json(status, {"error": {"code": status, "message": message}})
        if isinstance(response, str):
            self._send_json(302, {}, Location=response)
        elif fault != "drop_response":
            self._send_json(200, response)

    do_GET = do_PUT = do_POST

    def _validate_credentials(self, name):
        is_valid = self.headers["Authorization"] in (f"Basic {BASIC_AUTH}", f"Bearer {TOKEN}")
        if not is_valid and name != "IntrospectToken":
            raise ApiError(401, "Unauthenticated")

    def _send_json(self, status, response, **headers):
        content = json.dumps(response).encode()
        self._send_headers(status, len(content), {"Content-Type": "application/json", **headers})
        self.wfile.write(content)

    def _send_file(self, content, fault):
        self._send_headers(200, len(content), {"Content-Type": "application/octet-stream"})
        self.wfile.write(content[: len(content) // 2] if fault else content)
        if fault == "stall":
            self.server.kaggle.shutdown_event.wait(600)

    def _send_headers(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, value)
        self.end_headers()


def get_page(request, field, items, size=PAGE_SIZE):
    start = int(request.get("pageToken") or 0)
    more = {"nextPageToken": str(start + size)} if start + size < len(items) else {}
    return {field: items[start : start + size], **more}


def list_files(directory):
    paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path for path in paths}


def read_contents(files):
    return {name: path.read_bytes() for name, path in files.items()}


def read_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def format_mtime(path):
    return datetime.fromtimestamp(path.stat().st_mtime, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def write_directory(directory, contents):
    directory.mkdir(exist_ok=True)
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def extract_zips(contents):
    extracted = {name: content for name, content in contents.items() if not name.endswith(".zip")}
    for name in contents.keys() - extracted.keys():
        with zipfile.ZipFile(io.BytesIO(contents[name])) as archive:
            extracted |= {member: archive.read(member) for member in archive.namelist()}
    return extracted


def create_zip(contents):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in contents.items():
            writer.writestr(name, content)
    return archive.getvalue()
