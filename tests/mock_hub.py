"""A Hugging Face hub on loopback, with one repository and faults on request."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

NAME = "owner/tiny"
PAGE = 3  # files in one answer of the tree API


def is_large(path):
    return path.endswith((".safetensors", ".gguf"))


def blob_name(path, data):
    if is_large(path):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Request:
    path: str  # of a file in the repository; empty for the API
    storage: bool  # whether it reached the second server, to which large files redirect
    authorization: str | None
    start: int = 0
    sent: int = 0


class MockHub:
    def __init__(self):
        self.revisions = {}
        self.commit = None
        self.requests = []
        self.token = None  # if set, files are gated behind it
        self.listing = {}  # changes to the tree's entries, by path
        self.ranges = True
        # By path, what happens to each next download: an HTTP status, "cut", "stall" or "flip".
        # A request that ends before the file does is no download.
        self.faults = {}
        self.closing = threading.Event()
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.storage_url = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.closing.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, files):
        self.commit = hashlib.sha1(b"%d" % len(self.revisions)).hexdigest()
        self.revisions[self.commit] = dict(files)

    def sent(self, path=None):
        """Bytes served of one file, or of all large ones."""
        return sum(r.sent for r in self.requests if (r.path == path if path else is_large(r.path)))

    def entry(self, path, data):
        entry = {"type": "file", "path": path, "size": len(data), "oid": blob_name("", data)}
        if is_large(path):
            entry["lfs"] = {"oid": blob_name(path, data), "size": len(data), "pointerSize": 130}
        return entry | self.listing.get(path, {})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # the client has what it wanted

    def answer(self, status, body=b"", headers=None, length=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body) if length is None else length))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        file = re.fullmatch(rf"/{NAME}/resolve/(\w+)/(.+)", unquote(url.path))
        storage = self.server is hub.servers[1]
        request = Request(file[2] if file else "", storage, self.headers["Authorization"])
        hub.requests.append(request)
        if file:
            self.file(hub, hub.commit if file[1] == "main" else file[1], request)
        elif tree := re.fullmatch(rf"/api/models/{NAME}/tree/(\w+)", url.path):
            self.tree(hub, tree[1], int(parse_qs(url.query).get("cursor", [0])[0]))
        elif url.path in {f"/api/models/{NAME}", f"/api/models/{NAME}/revision/main"}:
            siblings = [{"rfilename": path} for path in hub.revisions[hub.commit]]
            model = {"id": NAME, "sha": hub.commit, "siblings": siblings}
            self.answer(200, json.dumps(model).encode())
        else:
            self.answer(404 if request.authorization else 401)

    do_HEAD = do_GET

    def tree(self, hub, commit, cursor):
        entries = [{"type": "directory", "path": "onnx", "oid": "0" * 40, "size": 0}]
        entries += [hub.entry(*file) for file in hub.revisions[commit].items()]
        following = f"{hub.url}/api/models/{NAME}/tree/{commit}?cursor={cursor + PAGE}"
        headers = {"Link": f'<{following}>; rel="next"'} if cursor + PAGE < len(entries) else {}
        self.answer(200, json.dumps(entries[cursor : cursor + PAGE]).encode(), headers)

    def file(self, hub, commit, request):
        path = request.path
        data = hub.revisions[commit].get(path)
        if not request.storage and hub.token and request.authorization != f"Bearer {hub.token}":
            return self.answer(401, b"gated", {"X-Error-Code": "GatedRepo"})
        if data is None:
            return self.answer(404, b"no such file", {"X-Error-Code": "EntryNotFound"})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{blob_name(path, data)}"'}
        if is_large(path) and not request.storage:
            headers["Location"] = f"{hub.storage_url}/{NAME}/resolve/{commit}/{quote(path)}"
            headers |= {"X-Linked-Size": str(len(data)), "X-Linked-Etag": headers["ETag"]}
            return self.answer(302, b"moved", headers)

        status, start, end = 200, 0, len(data)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        last = int(wanted[2] or end - 1) if wanted else end - 1
        faults = hub.faults.get(path) if last == end - 1 else None
        if wanted and hub.ranges:
            status, start, end = 206, int(wanted[1]), min(last + 1, end)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        body = data[start:end]
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            return self.answer(fault, b"trouble")
        if fault == "flip":
            body = body[:-1] + bytes([body[-1] ^ 1])
        elif fault:
            body = body[: len(body) // 2]
            self.close_connection = True
        request.start, request.sent = start, len(body) if self.command == "GET" else 0
        self.answer(status, body, headers, length=end - start)
        if fault == "stall":
            hub.closing.wait()
