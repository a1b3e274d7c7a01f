"""A Hugging Face hub on loopback, with the few routes that a download and an upload use."""

import base64
import hashlib
import http.server
import json
import re
import threading
import urllib.parse

DATE = "2024-01-01T00:00:00.000Z"


class StandInHub(http.server.ThreadingHTTPServer):
    """Serves the one model `someone/model`. Each of `failures` is the status of one coming request."""

    TOKEN = "hf_stand_in"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.refs, self.parents, self.pull_requests = {}, {}, {}, []
        self.failures, self.requests = iter(()), []
        self.is_private, self.fails_to_commit = None, False  # None until the repository is created
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, folder, ref="main", **more_files):
        files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        commit = hashlib.sha1(f"{ref} {len(self.commits)}".encode()).hexdigest()
        self.commits[commit], self.parents[commit] = files | more_files, self.refs.get("main")
        self.refs[ref] = commit
        return commit

    def propose(self, folder, author):
        number = len(self.pull_requests) + 1
        self.publish(folder, f"refs/pr/{number}")
        self.pull_requests.append(
            {
                "title": "Adding `safetensors` variant of this model",
                "num": number,
                "author": {"name": author},
                "createdAt": DATE,
                "status": "open",
                "repo": {"name": "someone/model", "type": "model"},
                "isPullRequest": True,
            }
        )


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urllib.parse.urlparse(self.path).path
        hub.requests.append((self.command, path))
        if status := next(hub.failures, None):
            return self.answer(status)
        if path == "/api/whoami-v2":
            return self.answer(200, b'{"name": "someone"}') if self.has_token() else self.answer(401)
        if path == "/api/models/someone/model" and hub.is_private is not None:
            files = [{"rfilename": name} for name in (".gitattributes", *hub.commits.get(hub.refs.get("main"), ()))]
            about = {"id": "someone/model", "private": hub.is_private, "siblings": files}
            return self.answer(200, json.dumps(about).encode())
        if path == "/api/models/someone/model/discussions":
            listing = {"count": len(hub.pull_requests), "start": 0, "discussions": hub.pull_requests}
            return self.answer(200, json.dumps(listing).encode())
        if found := re.fullmatch("/api/models/someone/model/commits/(.+)", path):
            commit = hub.refs[urllib.parse.unquote(found[1])]
            details = {"authors": [], "date": DATE, "title": "", "message": ""}
            return self.answer(
                200, json.dumps([{"id": id_} | details for id_ in (commit, hub.parents[commit])]).encode()
            )
        if not (found := re.fullmatch("/someone/model/resolve/([^/]+)/(.+)", path)):
            return self.answer(404, headers={"X-Error-Code": "RepoNotFound"})
        commit = hub.refs.get(urllib.parse.unquote(found[1]), found[1])
        if commit not in hub.commits:
            return self.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        if (body := hub.commits[commit].get(found[2])) is None:
            return self.answer(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        return self.answer(200, body, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()})

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if not self.has_token():
            return self.answer(401)
        if self.path == "/api/repos/create":
            asked, existed = json.loads(body), hub.is_private is not None
            if not existed:
                hub.is_private = asked.get("private", asked.get("visibility") == "private")
            return self.answer(409 if existed else 200, json.dumps({"url": f"{hub.url}/someone/model"}).encode())
        if self.path == "/api/models/someone/model/preupload/main":
            files = [file | {"uploadMode": "regular", "shouldIgnore": False} for file in json.loads(body)["files"]]
            return self.answer(200, json.dumps({"files": files}).encode())
        if self.path == "/api/models/someone/model/commit/main" and not hub.fails_to_commit:
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            hub.refs["main"] = commit = hashlib.sha1(body).hexdigest()
            hub.commits[commit] = {file["path"]: base64.b64decode(file["content"]) for file in files}
            about = {"commitUrl": f"{hub.url}/someone/model/commit/{commit}", "commitOid": commit}
            return self.answer(200, json.dumps(about).encode())
        return self.answer(200, b"{}") if self.path == "/api/validate-yaml" else self.answer(503)

    def has_token(self):
        return self.headers["Authorization"] == f"Bearer {self.server.TOKEN}"

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
