"""A Hugging Face hub and its storage, on two loopback ports, with a fault to choose."""

import hashlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

COMMITS = {"main": "a" * 40, "v2": "b" * 40}
LARGE_FILE = "model.safetensors"


@dataclass
class Request:
    method: str
    file: str
    is_at_storage: bool
    earlier: int  # Requests so far with the same three.
    has_token: bool
    time: float


@dataclass
class Reply:
    code: int | None = 200  # None closes the connection instead.
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    bytes_sent: int | None = None
    stall: float = 0  # Seconds between those bytes and closing.


# Gets the sound reply, and returns the one to send.
Fault = Callable[[Request, Reply], Reply]


class MockHub:
    """Every repository has `files`. The large one lies in storage, behind a redirect."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files
        self.skipped_seconds = 0.0  # That a client would have slept.
        self.start(None)
        self.url = f"http://127.0.0.1:{self._serve(is_storage=False)}"
        # Another name, so that clients take it for another host.
        self._storage_url = f"http://localhost:{self._serve(is_storage=True)}"

    def start(self, fault: Fault | None) -> None:
        self.fault = fault
        self.requests: list[Request] = []

    def _describe(self, path: str, file: str) -> Reply:
        revision = path.split("/")[4]
        headers = {"X-Repo-Commit": COMMITS.get(revision, revision)}
        if file not in self.files:
            return Reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        body = self.files[file]
        if file != LARGE_FILE:
            etag = hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()
            return Reply(200, headers | {"ETag": f'"{etag}"'}, body)
        headers["X-Linked-ETag"] = f'"{hashlib.sha256(body).hexdigest()}"'
        headers["X-Linked-Size"] = str(len(body))
        return Reply(302, headers | {"Location": f"{self._storage_url}/{file}?signature=1"})

    def _read(self, file: str, wanted: str | None) -> Reply:
        body = self.files[file]
        if wanted is None:
            return Reply(200, {"ETag": '"of-storage"'}, body)
        first = int(wanted.removeprefix("bytes=").split("-")[0])
        headers = {"Content-Range": f"bytes {first}-{len(body) - 1}/{len(body)}"}
        return Reply(206, headers, body[first:])

    def _answer(self, asked: BaseHTTPRequestHandler, is_storage: bool) -> Reply:
        path = asked.path.split("?")[0]
        file = path[1:] if is_storage else path.split("/", 5)[5]
        kind = (asked.command, file, is_storage)
        earlier = sum((one.method, one.file, one.is_at_storage) == kind for one in self.requests)
        now = time.monotonic() + self.skipped_seconds
        request = Request(*kind, earlier, "Authorization" in asked.headers, now)
        self.requests.append(request)
        reply = (
            self._read(file, asked.headers["Range"]) if is_storage else self._describe(path, file)
        )
        return self.fault(request, reply) if self.fault else reply

    def _serve(self, is_storage: bool) -> int:
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                reply = answer(self, is_storage)
                if reply.code is None:
                    return
                self.send_response(reply.code)
                for name, value in {
                    "Content-Length": str(len(reply.body)),
                    **reply.headers,
                }.items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(reply.body[: reply.bytes_sent])
                    threading.Event().wait(reply.stall)

            def do_HEAD(self) -> None:
                self.do_GET()

            def log_message(self, *_arguments: Any) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server.server_port
