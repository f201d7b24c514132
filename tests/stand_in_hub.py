"""A stand-in for the Hugging Face Hub on loopback, for the real `huggingface_hub` client.

It keeps model repositories in a folder and never contacts another host. It knows one user, `me`, who may also write
to any namespace that is not in `refused_namespaces`.

    with StandInHub(tmp_path / "hub") as hub:
        hub.add_repo("makers/base", folder)
        subprocess.run(command, env=os.environ | hub.env)  # another process
        with hub.as_default(tmp_path / "cache"):  # this process
            AutoModel.from_pretrained("makers/base")

By hand: python tests/stand_in_hub.py DIR --port 8765 --cached HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
import base64
import contextlib
import hashlib
import json
import os
import re
import shutil
import threading
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import unquote, urlsplit

import yaml

USER = "me"
WRITE_TOKEN = "hf_standInWriteToken"
READ_TOKEN = "hf_standInReadToken"


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, **headers: str) -> None:
        self.status, self.message = status, message
        self.headers = {"X-Error-Message": message, **({"X-Error-Code": code} if code else {}), **headers}


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    branches: dict[str, str] = field(default_factory=dict)  # name: commit
    commits: dict[str, dict[str, str]] = field(default_factory=dict)  # commit: {file name: blob}

    def resolve(self, revision: str) -> str:
        commit = self.branches.get(revision, revision)
        if commit not in self.commits:
            raise Refusal(404, f"Invalid rev id: {revision}", "RevisionNotFound")
        return commit


def front_matter(card: str) -> dict[str, Any]:
    match = re.match(r"---\n(.*?)\n---\n", card, re.DOTALL)
    return (yaml.safe_load(match[1]) if match else None) or {}


class StandInHub:
    """The server and its repositories. Private and gated ones open to `token` and to `read_token`."""

    token = WRITE_TOKEN
    read_token = READ_TOKEN

    def __init__(self, root_dir: str | Path, port: int = 0) -> None:
        self.root = Path(root_dir).resolve()
        (self.root / "blobs").mkdir(parents=True, exist_ok=True)
        self.refused_namespaces = {"refused"}
        self.fail_commits = self.lose_replies = self.is_busy = False
        self.faults: dict[str, list[int]] = {}  # by route: statuses to answer first, with a proxy's page of HTML
        self.sent_in_the_clear: list[bytes] = []  # every request's body, without a commit's encoded files
        self.requests: list[tuple[str, str]] = []  # (method, path), oldest first
        self._index = self.root / "repos.json"
        stored = json.loads(self._index.read_text()) if self._index.exists() else {}
        self.repos = {name: Repo(**fields) for name, fields in stored.items()}
        self._port = port
        self._lock = threading.RLock()

    def __enter__(self) -> "StandInHub":
        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), type("Handler", (Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def env(self) -> dict[str, str]:
        """What another process needs in its environment to use this Hub."""
        return {"HF_ENDPOINT": self.url, "HF_HUB_DISABLE_XET": "1", "HF_HUB_OFFLINE": "0", "HF_TOKEN": self.token}

    @contextlib.contextmanager
    def as_default(self, cache_dir: str | Path) -> Iterator[None]:
        """Point this process at the stand-in and at another cache. The client reads both only when it is imported."""
        from huggingface_hub import HfApi, constants

        settings = {
            "ENDPOINT": self.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": self.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(cache_dir),
            "HF_TOKEN_PATH": str(Path(cache_dir) / "token"),
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
        }
        # Libraries keep one client for good, made before or inside this block. Each goes back to the usual Hub after.
        usual = constants.ENDPOINT
        endpoint = property(lambda _: self.url, lambda api, _: vars(api).update(endpoint=usual))
        with (
            mock.patch.dict(os.environ, self.env),
            mock.patch.multiple(constants, **settings),
            mock.patch.object(HfApi, "endpoint", endpoint, create=True),
        ):
            yield

    def add_repo(
        self, repo_id: str, folder: str | Path, private: bool = False, gated: bool = False, commit: str | None = None
    ) -> str:
        """Make the folder's files the new head of `main`, and return that commit's hash."""
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        files = {path.relative_to(folder).as_posix(): self._store(path.read_bytes()) for path in paths}
        with self._lock:
            repo = self.repos.setdefault(repo_id, Repo())
            repo.private, repo.gated = private, gated
            return self._commit(repo, "main", files, commit)

    def add_cached(self, repo_id: str) -> str:
        """Serve a model from the local Hugging Face cache under its real id and commit hash, without copying it."""
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(repo_id, "config.json")
        if not isinstance(config, str):
            raise FileNotFoundError(f"{repo_id} is not in the local cache. Run `hf download {repo_id}` first.")
        snapshot, files = Path(config).parent, {}
        for path in filter(Path.is_file, snapshot.rglob("*")):
            source = path.resolve()  # the cache names a blob by its ETag
            blob = source.name if path.is_symlink() else hashlib.sha256(path.read_bytes()).hexdigest()
            if not (self.root / "blobs" / blob).exists():
                (self.root / "blobs" / blob).symlink_to(source)
            files[path.relative_to(snapshot).as_posix()] = blob
        with self._lock:
            return self._commit(self.repos.setdefault(repo_id, Repo()), "main", files, snapshot.name)

    def files(self, repo_id: str, revision: str = "main") -> dict[str, bytes]:
        """A revision's files and their contents."""
        repo = self.repos[repo_id]
        return {name: self._blob(blob).read_bytes() for name, blob in repo.commits[repo.resolve(revision)].items()}

    def _blob(self, blob: str) -> Path:
        return self.root / "blobs" / blob

    def _store(self, content: bytes) -> str:
        blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()  # as git names it
        if not self._blob(blob).exists():
            self._blob(blob).write_bytes(content)
        return blob

    def _commit(self, repo: Repo, branch: str, files: dict[str, str], commit: str | None = None) -> str:
        commit = commit or hashlib.sha1(json.dumps([repo.branches.get(branch), files]).encode()).hexdigest()
        repo.commits[commit], repo.branches[branch] = files, commit
        self._save()
        return commit

    def _save(self) -> None:
        self._index.write_text(json.dumps({name: asdict(repo) for name, repo in self.repos.items()}, indent=1))


REPO = r"(?P<repo_id>[^/]+/[^/]+)"
ROUTES = [
    ("GET", r"/api/whoami-v2", "whoami"),
    ("POST", r"/api/repos/create", "create"),
    ("POST", r"/api/validate-yaml", "validate"),
    ("GET", rf"/api/models/{REPO}/auth-check(?P<write>/write)?", "auth_check"),
    ("GET", rf"/api/models/{REPO}/tree/(?P<revision>[^/]+)(?:/(?P<folder>.+))?", "tree"),
    ("GET", rf"/api/models/{REPO}/refs", "refs"),
    ("GET", rf"/api/models/{REPO}/discussions", "discussions"),
    ("POST", rf"/api/models/{REPO}/branch/(?P<branch>[^/]+)", "branch"),
    ("POST", rf"/api/models/{REPO}/preupload/(?P<revision>[^/]+)", "preupload"),
    ("POST", rf"/api/models/{REPO}/commit/(?P<branch>[^/]+)", "commit"),
    ("GET", r"/api/models/(?P<repo_id>[^/]+(?:/[^/]+)?)(?:/revision/(?P<revision>[^/]+))?", "info"),
    ("GET", r"/(?P<repo_id>[^/]+(?:/[^/]+)?)/resolve/(?P<revision>[^/]+)/(?P<name>.+)", "resolve"),
]


class Handler(BaseHTTPRequestHandler):
    """One `on_*` method for each route. It returns a JSON value, or a file and its headers."""

    hub: StandInHub

    def log_message(self, *_: Any) -> None:
        pass

    def serve(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, headers, self.extra = 200, {}, {}
        self.hub.sent_in_the_clear.append(re.sub(rb'"(content|sample)": ?"[\w+/=]*"', b"", self.body))
        if waiting := next((left for route, left in self.hub.faults.items() if route in self.path and left), None):
            self.send_error(waiting.pop(0))
            return
        try:
            with self.hub._lock:
                if self.hub.is_busy:
                    self.hub.requests.append((self.command, self.path))
                    raise Refusal(429, "Too many requests")
                reply = self.route(urlsplit(self.path).path)
        except Refusal as refusal:
            status, headers = refusal.status, refusal.headers
            reply = {"error": refusal.message, "errors": [{"message": refusal.message}], **self.extra}
        file, headers = reply if isinstance(reply, tuple) else (None, headers | {"Content-Type": "application/json"})
        content = b"" if file else json.dumps(reply, default=str).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": file.stat().st_size if file else len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        if file:
            with file.open("rb") as source:
                shutil.copyfileobj(source, self.wfile)
        else:
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = serve

    def route(self, path: str) -> Any:
        self.hub.requests.append((self.command, path))
        self.extra: dict[str, str] = {}  # further fields of an error's body
        for method, pattern, name in ROUTES:
            if method == self.command.replace("HEAD", "GET") and (match := re.fullmatch(pattern, path)):
                arguments = {key: unquote(value) for key, value in match.groupdict().items() if value}
                return getattr(self, f"on_{name}")(**arguments)
        raise Refusal(404, "The stand-in Hub has no such route.")

    @property
    def signed_in(self) -> bool:
        return self.token in (WRITE_TOKEN, READ_TOKEN)

    def visible(self, repo_id: str) -> Repo:
        repo = self.hub.repos.get(repo_id)
        if repo is None or (repo.private and not self.signed_in):
            raise Refusal(404 if self.signed_in else 401, "Repository not found", "RepoNotFound")
        return repo

    def readable(self, repo_id: str) -> Repo:
        repo = self.visible(repo_id)
        if repo.gated and not self.signed_in:
            raise Refusal(401, f"Access to model {repo_id} is restricted.", "GatedRepo")
        return repo

    def require_write(self, repo_id: str) -> None:
        self.on_whoami()
        namespace = repo_id.split("/")[0]
        if self.token != WRITE_TOKEN or namespace in self.hub.refused_namespaces:
            raise Refusal(403, f'You don\'t have the rights to write under the namespace "{namespace}"')

    def on_whoami(self) -> Any:
        if not self.signed_in:
            raise Refusal(401, "Invalid credentials in Authorization header")
        token = {"displayName": "stand-in", "role": "write" if self.token == WRITE_TOKEN else "read"}
        return {"type": "user", "name": USER, "orgs": [], "auth": {"type": "access_token", "accessToken": token}}

    def on_create(self) -> Any:
        request = json.loads(self.body)
        repo_id = f"{request.get('organization') or USER}/{request['name']}"
        self.require_write(repo_id)
        self.extra = {"url": f"{self.hub.url}/{repo_id}"}
        if repo_id in self.hub.repos:
            raise Refusal(409, "You already created this model repo")
        repo = self.hub.repos[repo_id] = Repo(private=request.get("visibility") == "private")
        self.hub._commit(repo, "main", {".gitattributes": self.hub._store(b"*.safetensors filter=lfs\n")})
        return self.extra

    def on_validate(self) -> Any:
        try:
            metadata = front_matter(json.loads(self.body)["content"])
        except yaml.YAMLError:
            raise Refusal(400, "Invalid YAML in README.md") from None
        for key in ("base_model", "datasets"):
            names = metadata.get(key, [])
            for name in [names] if isinstance(names, str) else names:
                if not re.fullmatch(r"([\w.-]+/)?[\w.-]+", name):
                    raise Refusal(400, f'"{key}" is not a valid id')
        return {"errors": [], "warnings": []}

    def on_auth_check(self, repo_id: str, write: str | None = None) -> Any:
        self.readable(repo_id)
        if write:
            self.require_write(repo_id)
        return {}

    def on_info(self, repo_id: str, revision: str = "main") -> Any:
        repo = self.visible(repo_id)
        commit = repo.resolve(revision)
        files = repo.commits[commit]
        card = front_matter(self.hub._blob(files["README.md"]).read_text("utf-8")) if "README.md" in files else {}
        return {
            "id": repo_id,
            "sha": commit,
            "private": repo.private,
            "gated": "manual" if repo.gated else False,
            "siblings": [{"rfilename": name} for name in sorted(files)],
            "tags": [f"license:{card['license']}"] if "license" in card else [],
            **({"cardData": card} if card else {}),
        }

    def on_refs(self, repo_id: str) -> Any:
        heads = self.visible(repo_id).branches.items()
        branches = [{"name": name, "ref": f"refs/heads/{name}", "targetCommit": commit} for name, commit in heads]
        return {"branches": branches, "tags": [], "converts": []}

    def on_discussions(self, repo_id: str) -> Any:
        self.visible(repo_id)
        return {"discussions": [], "count": 0, "start": 0}

    def on_tree(self, repo_id: str, revision: str, folder: str | None = None) -> Any:
        repo = self.visible(repo_id)
        files = repo.commits[repo.resolve(revision)]
        entries = [
            {"type": "file", "path": name, "oid": blob, "size": self.hub._blob(blob).stat().st_size}
            for name, blob in sorted(files.items())
            if folder is None or name.startswith(f"{folder}/")
        ]
        if folder and not entries:
            raise Refusal(404, "Entry not found", "EntryNotFound")
        return entries

    def on_resolve(self, repo_id: str, revision: str, name: str) -> Any:
        repo = self.visible(repo_id) if name == "README.md" else self.readable(repo_id)
        commit = repo.resolve(revision)
        if (blob := repo.commits[commit].get(name)) is None:
            raise Refusal(404, "Entry not found", "EntryNotFound", **{"X-Repo-Commit": commit})
        return self.hub._blob(blob), {"ETag": f'"{blob}"', "X-Repo-Commit": commit}

    def on_branch(self, repo_id: str, branch: str) -> Any:
        repo = self.visible(repo_id)
        self.require_write(repo_id)
        if branch in repo.branches:
            raise Refusal(409, "Reference already exists")
        repo.branches[branch] = repo.resolve(json.loads(self.body).get("startingPoint", "main"))
        self.hub._save()
        return {}

    def on_preupload(self, repo_id: str, revision: str) -> Any:
        repo = self.visible(repo_id)
        self.require_write(repo_id)
        held = repo.commits[repo.resolve(revision)]
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        return {
            "files": [{"path": p, "uploadMode": "regular", "shouldIgnore": False, "oid": held.get(p)} for p in paths]
        }

    def on_commit(self, repo_id: str, branch: str) -> Any:
        repo = self.visible(repo_id)
        self.require_write(repo_id)
        if self.hub.fail_commits:
            raise Refusal(500, "Internal error")
        head = repo.resolve(branch)
        files = dict(repo.commits[head])
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header" and value.get("parentCommit", head) != head:
                raise Refusal(412, "A commit has happened since. Please refresh and try again.")
            if key == "file":
                files[value["path"]] = self.hub._store(base64.b64decode(value["content"]))
            if key == "deletedFile" and files.pop(value["path"], None) is None:
                raise Refusal(404, "A file with this name doesn't exist", "EntryNotFound")
        commit = self.hub._commit(repo, branch, files)
        if self.hub.lose_replies:
            raise Refusal(500, "The reply was lost")
        return {"commitOid": commit, "commitUrl": f"{self.hub.url}/{repo_id}/commit/{commit}"}


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a stand-in Hub on loopback until Ctrl-C.")
    parser.add_argument("root_dir", help="where the repositories are kept")
    parser.add_argument("--port", type=int, default=0, help="default: any free one")
    parser.add_argument("--cached", nargs="+", default=[], metavar="ID", help="models to serve from the local cache")
    arguments = parser.parse_args()
    with StandInHub(arguments.root_dir, arguments.port) as hub, contextlib.suppress(KeyboardInterrupt):
        for repo_id in arguments.cached:
            try:
                hub.add_cached(repo_id)
            except FileNotFoundError as error:
                parser.exit(2, f"error: {error}\n")
        print("export", *(f"{name}={value}" for name, value in hub.env.items()), flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
