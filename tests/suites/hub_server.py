"""As much of the Hugging Face hub as its real clients need to load a data set, on loopback."""

import hashlib
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

_API = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)/?(.*))?")
_FILE = re.compile(r"/datasets/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


class HubServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.refs, self.requests = {}, {}, []
        self.failing = None
        """A pattern of the paths that get status 503."""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def env(self, cache):
        """What points the clients of another process here, and nowhere else."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(cache),
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }

    def push(self, name, splits, ref="main"):
        """Commit rows by split, in the layout that `push_to_hub` leaves. Returns the commit."""
        files = {}
        for split, rows in splits.items():
            pq.write_table(pa.Table.from_pylist(rows), buffer := io.BytesIO())
            files[f"data/{split}-00000-of-00001.parquet"] = buffer.getvalue()
        listed = [{"split": split, "path": f"data/{split}-*"} for split in splits]
        card = yaml.safe_dump({"configs": [{"config_name": "default", "data_files": listed}]})
        files["README.md"] = f"---\n{card}---\n".encode()
        commit = _sha(repr((name, files, len(self.commits), self.url)).encode())
        self.commits[commit] = files
        self.refs.setdefault(name, {}).update({ref: commit, commit: commit})
        return commit

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if hub.failing and re.search(hub.failing, path):
            return self._send(503, b"")
        match = _API.fullmatch(path) or _FILE.fullmatch(path)
        if not match or match[1] not in hub.refs:
            return self._send(404, b"", {"X-Error-Code": "RepoNotFound"})
        name, action, ref, rest = (unquote(each or "") for each in match.groups())
        if not (commit := hub.refs[name].get(ref or "main")):
            return self._send(404, b"", {"X-Error-Code": "RevisionNotFound"})
        files, headers = hub.commits[commit], {"X-Repo-Commit": commit}
        if action in ("", "revision"):
            siblings = [{"rfilename": each} for each in files]
            return self._json({"id": name, "sha": commit, "siblings": siblings})
        if action == "resolve" and rest in files:
            return self._send(200, files[rest], headers | {"ETag": f'"{_sha(files[rest])}"'})
        entries = [{"type": "directory", "path": "data", "oid": commit}] + [
            {"type": "file", "path": each, "size": len(data), "oid": _sha(data)}
            for each, data in files.items()
        ]
        if action == "paths-info":
            return self._json(entries)
        if action == "tree" and rest in ("", "data"):
            is_deep = not rest and "recursive=true" in self.path.lower()
            return self._json(
                [e for e in entries if is_deep or e["path"].rpartition("/")[0] == rest]
            )
        return self._send(404, b"", headers | {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_POST = do_GET

    def _json(self, value):
        self._send(200, json.dumps(value).encode())

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _sha(data):
    return hashlib.sha1(data).hexdigest()
