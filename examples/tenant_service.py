"""A small search service for several tenants, which takes upserts and saves its index while it answers.

pip install ./python sentence-transformers
python examples/tenant_service.py documents.nw          # starts the service, and plays some clients against it
python examples/tenant_service.py documents.nw 8000     # serves on that port until it is interrupted

curl -X PUT localhost:8000/acme/holidays -d 'The office is closed in the last week of December.'
curl 'localhost:8000/acme?q=when+are+we+off'
curl -X DELETE localhost:8000/acme/holidays

The first tenants are modules of Python's standard library, and their documents are the docstrings of their functions.
A real service would take the tenant from its caller's credentials, and not from the path.
"""

import contextlib
import importlib
import inspect
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit
from urllib.request import Request, urlopen

import nearwarp
from sentence_transformers import SentenceTransformer

MODULES = "base64 calendar csv gzip heapq itertools json math os random re shutil statistics textwrap time"
K = 3
RECALL = 0.95
SAVE_SECONDS = 1.0
MAX_TEXT_BYTES = 1 << 16


def passages() -> list[tuple[str, str, str]]:
    """Each public function's module and name, and the first paragraph of its docstring."""
    return [
        (module, name, " ".join(text.split("\n\n")[0].split()))
        for module in MODULES.split()
        for name, function in inspect.getmembers(importlib.import_module(module), inspect.isroutine)
        if not name.startswith("_") and (text := inspect.getdoc(function))
    ]


class Documents:
    """Every tenant's documents, in one index. A document's key is `tenant/name`, and its label is its tenant."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
        # The model's tokenizer cannot be shared by threads. The index needs no lock.
        self.model_lock = threading.Lock()
        self.is_changed = threading.Event()
        if path.exists():
            self.index = nearwarp.open(path)
            return
        tenants, names, texts = zip(*passages())
        keys = [f"{tenant}/{name}" for tenant, name in zip(tenants, names)]
        self.index = nearwarp.CagraIndex.build(self.embed(*texts), keys=keys, labels=tenants, metric="cosine")
        self.index.tune(k=K, recall=RECALL)
        self.is_changed.set()

    def embed(self, *texts: str) -> Any:
        with self.model_lock:
            return self.model.encode(list(texts))

    def put(self, tenant: str, name: str, text: str) -> None:
        self.index.upsert(self.embed(text), keys=[f"{tenant}/{name}"], labels=tenant)
        self.is_changed.set()

    def delete(self, tenant: str, name: str) -> bool:
        was_present = self.index.remove(keys=[f"{tenant}/{name}"]) > 0
        self.is_changed.set()
        return was_present

    def search(self, tenant: str, question: str) -> list[dict[str, Any]]:
        found = self.index.search(self.embed(question), K, labels=tenant, recall=RECALL)
        assert found.keys is not None
        results = zip(found.keys[0], found.distances[0].tolist())
        return [{"key": key, "distance": round(distance, 3)} for key, distance in results if key is not None]

    def save_until(self, is_over: threading.Event) -> None:
        """Saves soon after each change, and once more at the end. A save holds up neither searches nor changes."""
        is_last = False
        while not is_last:
            is_last = is_over.wait(SAVE_SECONDS)
            if self.is_changed.is_set():
                self.is_changed.clear()
                self.index.save(self.path)


class Handler(BaseHTTPRequestHandler):
    """Each request has its own thread. The index joins their single queries into batches."""

    documents: Documents

    def do_GET(self) -> None:
        tenant, _ = self.place()
        question = parse_qs(urlsplit(self.path).query).get("q")
        if question is None:
            return self.answer(HTTPStatus.BAD_REQUEST, "the question `q` is missing")
        self.answer(HTTPStatus.OK, self.documents.search(tenant, question[0]))

    def do_PUT(self) -> None:
        tenant, name = self.place()
        try:
            length = int(self.headers.get("Content-Length", 0))
            if not (name and "/" not in tenant and 0 < length <= MAX_TEXT_BYTES):
                raise ValueError(f"put 1 to {MAX_TEXT_BYTES} bytes of text at /TENANT/NAME")
            self.documents.put(tenant, name, self.rfile.read(length).decode())
        except ValueError as error:
            return self.answer(HTTPStatus.BAD_REQUEST, str(error))
        self.answer(HTTPStatus.OK, "stored")

    def do_DELETE(self) -> None:
        tenant, name = self.place()
        if "/" not in tenant and self.documents.delete(tenant, name):
            return self.answer(HTTPStatus.OK, "deleted")
        self.answer(HTTPStatus.NOT_FOUND, "there is no such document")

    def place(self) -> tuple[str, str]:
        """The tenant and the document that the path names."""
        tenant, _, name = urlsplit(self.path).path.removeprefix("/").partition("/")
        return unquote(tenant), unquote(name)

    def answer(self, status: HTTPStatus, content: Any) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, format: str, *arguments: Any) -> None:
        """Requests are not logged."""


def play_clients(port: int) -> None:
    def call(method: str, path: str, text: str = "") -> Any:
        with urlopen(Request(f"http://127.0.0.1:{port}/{path}", text.encode() or None, method=method)) as response:
            return json.load(response)

    question = "delete a folder and all that is in it"
    with ThreadPoolExecutor(8) as pool:
        stored = pool.submit(call, "PUT", "acme/clean-up", "To get rid of a project's directory, ask the help desk.")
        answers = {
            tenant: pool.submit(call, "GET", f"{tenant}?q={quote(question)}") for tenant in ("shutil", "os", "math")
        }
        stored.result()
        answers["acme"] = pool.submit(call, "GET", f"acme?q={quote(question)}")
    print(question)
    for tenant, answer in answers.items():
        print(f"  {tenant}: ", ", ".join(f"{result['key']} ({result['distance']})" for result in answer.result()))


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    Handler.documents = Documents(Path(sys.argv[1]))
    port = int(sys.argv[2]) if len(sys.argv) == 3 else 0
    is_over = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server, ThreadPoolExecutor(2) as background:
        background.submit(server.serve_forever)
        saving = background.submit(Handler.documents.save_until, is_over)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                # A save that fails ends the service, which could no longer keep what it is given.
                saving.result() if port else play_clients(server.server_port)
        finally:
            server.shutdown()
            is_over.set()
        saving.result()


if __name__ == "__main__":
    main()
