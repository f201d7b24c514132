"""Checking a Hub repository before training, and uploading a model's folder to it."""

import hashlib
import json
import logging
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled, RevisionNotFoundError
from huggingface_hub.utils import httpx, validate_repo_id

from ...model.errors import CycleCoTError
from ..system.names import is_hub_id
from .integrity import PEFT_FILES, check_model_files

logger = logging.getLogger(__name__)

WEIGHTS = "model.safetensors"
# Nothing else leaves the machine: an output folder also holds pickles, and predictions that quote the user's data.
PUBLISHED = (
    "README.md",
    "config.json",
    "generation_config.json",
    WEIGHTS,
    "results.json",
    "*_cyclecot.py",
    "added_tokens.json",
    "chat_template.jinja",
    "merges.txt",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "spiece.model",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
    *PEFT_FILES,
    *(f"{stem}*-base*" for stem in ("LICEN[SC]E", "COPYING", "NOTICE", "USE_POLICY")),  # they cover the tokenizer
)
LOG_IN = "Run `hf auth login`, or set HF_TOKEN to a token that can write."


def check_repository(
    repo_id: str,
    token: str | None = None,
    private: bool | None = None,
    overwrite: bool = False,
    revision: str | None = None,
    folder: str | Path | None = None,
) -> str:
    """Make sure that an upload will be accepted and will replace nothing unasked. Returns `namespace/name`.

    A repository that does not exist is created empty, which is the only sure test of the right to create it.
    One that already holds the weights of `folder` is accepted: an upload's reply can be lost after its commit.
    """
    with _connect(repo_id, token) as api:
        repo_id = _open(api, repo_id, private, revision)
    if not overwrite and not (folder and is_uploaded(folder, repo_id, token, revision)):
        check_empty(repo_id, token, revision)
    return repo_id


def check_empty(repo_id: str, token: str | None = None, revision: str | None = None) -> None:
    with _connect(repo_id, token) as api:
        held = sorted(_held(api, repo_id, revision))
    if held:
        names = ", ".join(held[:3]) + (", ..." if len(held) > 3 else "")
        raise CycleCoTError(
            f"{repo_id} already holds files ({names}). Choose another repository, or replace them with --overwrite."
        )


def upload(
    folder: str | Path,
    repo_id: str,
    token: str | None = None,
    private: bool | None = None,
    revision: str | None = None,
    message: str | None = None,
) -> str:
    """Put the folder's model in the repository, in one commit, and return its address.

    This replaces any model that is there. `check_repository` is the guard against that.
    """
    files = files_to_publish(folder)
    for role, name in _backbones(files["config.json"]).items():
        if not is_hub_id(name):
            logger.warning("config.json names a local folder as the %s (%s). Others need their own copy.", role, name)
    held: dict[str, RepoFile] = {}
    try:
        with _connect(repo_id, token) as api:
            repo_id = _open(api, repo_id, private, revision)
            if revision is not None:
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            held = _held(api, repo_id, revision)
            contents: dict[str, Path | bytes] = {**_licences(files, token), **files}
            if "README.md" in files:
                contents["README.md"] = point_at(files["README.md"].read_text("utf-8"), repo_id, revision).encode()
            # An earlier model's score, template or vocabulary must not outlive it.
            stale = [name for name in held if _is_published(name) and name not in contents]
            operations: list[CommitOperationAdd | CommitOperationDelete] = [
                *(CommitOperationAdd(name, content) for name, content in contents.items()),
                *(CommitOperationDelete(name) for name in stale),
            ]
            api.create_commit(
                repo_id, operations, commit_message=message or "Upload a CycleCoT model", revision=revision
            )
            return f"{api.endpoint}/{repo_id}" + (f"/tree/{revision}" if revision else "")
    except CycleCoTError as error:
        command = ["cyclecot", "push", str(Path(folder).resolve()), "--hub_model_id", repo_id]
        command += [] if private is None else ["--hub_private_repo" if private else "--no-hub_private_repo"]
        command += ["--hub_revision", revision] if revision else []
        command += ["--overwrite"] if held else []
        how = "Set HF_TOKEN to your token and try again" if token else "Try again"
        raise CycleCoTError(
            f"The upload failed. {error}\nThe model is still on disk. {how} with:\n  {shlex.join(command)}"
        ) from None


def _licences(files: dict[str, Path], token: str | None) -> dict[str, bytes]:
    """A folder lacks the base's if it is of format 1 or 2, or was saved without the network."""
    from ...model.licences import licence_files  # here, so that a wrong flag is named without waiting for torch

    config = json.loads(files["config.json"].read_bytes())
    found = licence_files(
        config["base_model"], config.get("base_revision"), config.get("base_license"), {"token": token}
    )
    if not any(name.startswith(("LICEN", "COPYING")) for name in (*found, *files)):
        logger.warning(
            "The upload holds the base's tokenizer, and the base comes with no licence text (declared: %s). "
            "If its terms ask for a copy, add that to the folder as LICENSE-base, and push again.",
            config.get("base_license") or "none",
        )
    return found


def point_at(card: str, repo_id: str, revision: str | None = None) -> str:
    """Make the card's usage lines load the given repository. The rest, with any edits by hand, stays as it is."""
    source = json.dumps(repo_id) + (f", revision={json.dumps(revision)}" if revision else "")
    for start in ("model = AutoModel", "tokenizer = AutoTokenizer"):
        call = rf'^({start}\.from_pretrained\()"[^"\n]*"(?:, revision="[^"\n]*")?'
        card = re.sub(call, lambda match: match[1] + source, card, count=1, flags=re.MULTILINE)
    card = re.sub(
        r'(?m)^(model = PeftModel\.from_pretrained\(base, )"[^"\n]*"(?:, revision="[^"\n]*")?',
        lambda m: m[1] + source,
        card,
    )
    download = shlex.join([repo_id, *(["--revision", revision] if revision else [])])
    return re.sub(r"(?m)^hf download .* --local-dir", lambda _: f"hf download {download} --local-dir", card)


def is_uploaded(folder: str | Path, repo_id: str, token: str | None = None, revision: str | None = None) -> bool:
    """Whether a repository, named by its full id, holds this folder's weights."""
    with _connect(repo_id, token) as api:
        remote = _held(api, repo_id, revision).get(WEIGHTS)
    if remote is None:
        return False
    content = Path(folder, WEIGHTS).read_bytes()
    if remote.lfs:
        return remote.lfs.sha256 == hashlib.sha256(content).hexdigest()
    return remote.blob_id == hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def files_to_publish(folder: str | Path) -> dict[str, Path]:
    """The files that an upload sends. A folder that holds no CycleCoT model is refused."""
    folder = Path(folder)
    if not folder.is_dir():
        raise CycleCoTError(f"There is no folder {folder}. Give the --output_dir of a finished run.")
    found = {name: folder / name for name in (*sorted(os.listdir(folder)), *PEFT_FILES)}
    files = {name: path for name, path in found.items() if path.is_file() and _is_published(name)}
    for name in ("config.json", WEIGHTS, "modeling_cyclecot.py", "tokenizer_config.json"):
        if name not in files:
            raise CycleCoTError(f"{folder} has no {name}. Give the --output_dir of a finished run.")
    _backbones(files["config.json"])
    check_model_files(folder, files)
    return files


def _is_published(name: str) -> bool:
    is_visible = name in PEFT_FILES or not ("/" in name or name.startswith("."))
    return is_visible and any(fnmatchcase(name, pattern) for pattern in PUBLISHED)


def _backbones(path: Path) -> dict[str, str]:
    try:
        config = json.loads(path.read_bytes())
        bundled = config.get("bundled")
        backbones = {role: str(name) for role in ("base", "assistant") if (name := config[f"{role}_model"])}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise CycleCoTError(f"{path} is not a CycleCoT config. Give the --output_dir of a finished run.") from None
    if bundled:
        raise CycleCoTError(f"{path.parent} is an export, with whole models inside. Upload it with `hf upload`.")
    return backbones


def _open(api: HfApi, repo_id: str, private: bool | None, revision: str | None) -> str:
    """Create the repository if it is missing, prove the right to write, and return the full id."""
    # With exist_ok, this also succeeds on a repository that the token can only read.
    repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
    api.auth_check(repo_id, write=True)
    if private and not api.model_info(repo_id).private:
        raise CycleCoTError(
            f"{repo_id} is public, but --hub_private_repo is set. Make it private on the Hub, or choose another."
        )
    if revision is not None and revision not in [branch.name for branch in api.list_repo_refs(repo_id).branches]:
        try:
            api.model_info(repo_id, revision=revision)
        except RevisionNotFoundError:
            return repo_id
        raise CycleCoTError(f"{revision} is a tag or a commit of {repo_id}. Give --hub_revision a branch's name.")
    return repo_id


def _held(api: HfApi, repo_id: str, revision: str | None) -> dict[str, RepoFile]:
    """The files on a branch, apart from the one that the Hub puts in every new repository."""
    try:
        entries = list(api.list_repo_tree(repo_id, revision=revision, recursive=True))
    except RevisionNotFoundError:
        return {}
    return {entry.path: entry for entry in entries if isinstance(entry, RepoFile) and entry.path != ".gitattributes"}


@contextmanager
def _connect(repo_id: str, token: str | None) -> Iterator[HfApi]:
    """A client with a token. Whatever goes wrong inside becomes one short message, which never holds the token."""
    try:
        validate_repo_id(repo_id)
    except ValueError:
        raise CycleCoTError(
            f"{repo_id!r} is not a repository id. Write NAME or NAMESPACE/NAME, in letters, digits, '-', '_' and '.'."
        ) from None
    token = (token or get_token() or "").strip()
    if not token:
        raise CycleCoTError(f"Pushing to {repo_id} needs a Hugging Face token. {LOG_IN}")
    if not re.fullmatch(r"[!-~]+", token):  # the HTTP client's own refusal would quote it
        raise CycleCoTError(f"The Hugging Face token holds a space or another character that no token has. {LOG_IN}")
    try:
        yield HfApi(token=token)
    except CycleCoTError:
        raise
    except (httpx.HTTPError, OSError, RuntimeError, ValueError) as error:  # the last two: file transfers, a bad card
        raise CycleCoTError(_explain(error, repo_id).replace(token, "***")) from None


def _explain(error: Exception, repo_id: str) -> str:
    if isinstance(error, OfflineModeIsEnabled):
        return f"Offline mode keeps {repo_id} out of reach. Unset HF_HUB_OFFLINE."
    if isinstance(error, httpx.TransportError):
        return f"The Hub cannot be reached ({type(error).__name__}). Check the network, and HF_ENDPOINT if it is set."
    if not isinstance(error, HfHubHTTPError):
        return " ".join(str(error).split())
    status = error.response.status_code
    answer = f"{status} {' '.join((error.server_message or '').split())[:200]}".strip()
    if status == 401:
        return f"The Hub does not accept the token ({answer}). {LOG_IN}"
    if status in (403, 404):
        return (
            f"The token may not write to {repo_id} ({answer}). "
            "Use a token that is not read-only, and a namespace that you belong to."
        )
    return f"The Hub answered {answer} for {repo_id}."
