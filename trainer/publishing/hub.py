"""Checking a Hub repository before training, and uploading a model's folder to it."""

import hashlib
import json
import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelCard, RepoFile, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled, RevisionNotFoundError
from huggingface_hub.utils import httpx, validate_repo_id
from yaml import YAMLError

from ...model.checkpoint import WEIGHTS
from ...model.errors import CycleCoTError
from ..system.names import matching
from ..system.shell import command_line
from .card import is_of_shipped_data, point_at
from .contents import PUBLISHED, files_to_publish

logger = logging.getLogger(__name__)

T = TypeVar("T")
LOG_IN = "Run `hf auth login`, or set HF_TOKEN to a token that can write."
WAITS = (1, 2, 4, 8)  # seconds before each further try


@dataclass
class Repository:
    """Where a model goes. With `private` left at None, one that was trained on a user's own data stays private."""

    id: str
    token: str | None = field(default=None, repr=False)
    private: bool | None = None
    revision: str | None = None

    def check(
        self, own_data: bool = True, overwrite: bool = False, folder: Path | None = None, card: str | None = None
    ) -> str:
        """Make sure that an upload will be accepted and will replace nothing unasked. Returns `namespace/name`.

        A repository that does not exist is created empty, which is the only sure test of the right to create it.
        One that already holds the weights of `folder` is accepted: an upload's reply can be lost after its commit.
        """
        if card:
            self._ask(lambda _: _validate(card))
        is_private = self._ask(lambda api: self._open(api, own_data))
        if not overwrite and not (folder and self.holds(folder)) and (held := sorted(self._ask(self._files))):
            names = ", ".join(held[:3]) + (", ..." if len(held) > 3 else "")
            raise CycleCoTError(
                f"{self.id} already holds files ({names}). Choose another repository, or replace them with --overwrite."
            )
        logger.warning("The model goes to %s, which is %s.", self.id, "private" if is_private else "public")
        return self.id

    def holds(self, folder: Path) -> bool:
        """Whether it has this folder's weights."""
        if (remote := self._ask(self._files).get(WEIGHTS)) is None:
            return False
        content = (folder / WEIGHTS).read_bytes()
        if remote.lfs:
            return remote.lfs.sha256 == hashlib.sha256(content).hexdigest()
        return remote.blob_id == hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()

    def upload(self, folder: Path, message: str | None = None, checked: bool = True, overwrite: bool = False) -> str:
        """Put the folder's model here, in one commit, and return its address. Once `checked`, it replaces any model."""
        files = files_to_publish(folder, self.token)  # a wrong folder must not leave an empty repository behind
        card = files.get("README.md", b"").decode()
        own_data = not is_of_shipped_data(card, files[WEIGHTS])
        if not checked:
            self.check(own_data, overwrite, folder, card)
        held: dict[str, RepoFile] = {}

        def commit(api: HfApi) -> str:
            self._open(api, own_data)
            if self.revision is not None:
                api.create_branch(self.id, branch=self.revision, exist_ok=True)
            held.update(there := self._files(api))
            sent = files | ({"README.md": point_at(card, self.id, self.revision).encode()} if card else {})
            operations: list[Any] = [CommitOperationAdd(name, content) for name, content in sent.items()]
            # An earlier model's score, template or vocabulary must not outlive it.
            operations += [CommitOperationDelete(name) for name in matching(there, PUBLISHED) if name not in sent]
            title = message or "Upload a CycleCoT model"
            api.create_commit(self.id, operations, commit_message=title, revision=self.revision)
            return f"{api.endpoint}/{self.id}" + (f"/tree/{self.revision}" if self.revision else "")

        try:
            return self._ask(commit)
        except CycleCoTError as error:
            command = ["cyclecot", "push", folder.resolve(), "--hub_model_id", self.id]
            command += [] if self.private is None else ["--hub_private_repo", str(self.private).lower()]
            command += ["--hub_revision", self.revision] if self.revision else []
            command += ["--overwrite"] if held else []
            how = "Set HF_TOKEN to your token and try again" if self.token else "Try again"
            raise CycleCoTError(
                f"The upload failed. {error}\nThe model is still on disk. {how} with:\n  {command_line(*command)}"
            ) from None

    def _open(self, api: HfApi, own_data: bool) -> bool:
        """Create the repository if it is missing, prove the right to write, and tell whether it is private."""
        private = True if own_data and self.private is None else self.private
        # With exist_ok, this also succeeds on a repository that the token can only read.
        self.id = api.create_repo(self.id, private=private, exist_ok=True).repo_id
        api.auth_check(self.id, write=True)
        is_private = bool(api.model_info(self.id).private)
        if private and not is_private:
            why = "--hub_private_repo is set" if self.private else "the model may have learned from your own data"
            raise CycleCoTError(
                f"{self.id} is public, but {why}. "
                "Make it private on the Hub, choose another, or publish with --hub_private_repo false."
            )
        if self.revision and api.revision_exists(self.id, self.revision):
            branches = [branch.name for branch in api.list_repo_refs(self.id).branches]
            if self.revision not in branches:
                raise CycleCoTError(f"{self.revision} is a tag or a commit. Give --hub_revision a branch's name.")
        return is_private

    def _files(self, api: HfApi) -> dict[str, RepoFile]:
        """Those on the branch, apart from the one that the Hub puts in every new repository."""
        try:
            entries = list(api.list_repo_tree(self.id, revision=self.revision, recursive=True))
        except RevisionNotFoundError:
            return {}
        return {one.path: one for one in entries if isinstance(one, RepoFile) and one.path != ".gitattributes"}

    def _ask(self, work: Callable[[HfApi], T], waits: tuple[int, ...] | None = None) -> T:
        """Do work that may be repeated. A lasting failure becomes one short message, which never holds the token."""
        token = (self.token or get_token() or "").strip()
        try:
            validate_repo_id(self.id)
            if not token:
                raise CycleCoTError(f"Pushing to {self.id} needs a Hugging Face token. {LOG_IN}")
            if not re.fullmatch(r"[!-~]+", token):  # the HTTP client's own refusal would quote it
                raise CycleCoTError(f"The token holds a space or another character that no token has. {LOG_IN}")
            return work(HfApi(token=token))
        except CycleCoTError:
            raise
        except (httpx.HTTPError, OSError, RuntimeError, ValueError) as error:  # the last two: transfers, a bad card
            problem = _explain(error, self.id).replace(token or "***", "***")
            waits = WAITS if waits is None else waits
            if not (waits and _may_pass(error)):
                raise CycleCoTError(problem) from None
        logger.warning("%s Trying again in %d s.", problem, waits[0])
        time.sleep(waits[0])
        return self._ask(work, waits[1:])


def _validate(card: str) -> None:
    try:
        ModelCard(card, ignore_metadata_errors=True).validate()
    except (ValueError, YAMLError) as error:
        raise CycleCoTError(f"Invalid metadata in README.md: {' '.join(str(error).split())[:300]}") from None


def _may_pass(error: Exception) -> bool:
    if isinstance(error, HfHubHTTPError):
        return error.response.status_code in (408, 429) or error.response.status_code >= 500
    return isinstance(error, httpx.TransportError | json.JSONDecodeError)


def _explain(error: Exception, repo_id: str) -> str:
    if isinstance(error, HFValidationError):
        return (
            f"{repo_id!r} is not a repository id. Write NAME or NAMESPACE/NAME, in letters, digits, '-', '_' and '.'."
        )
    if isinstance(error, OfflineModeIsEnabled):
        return f"Offline mode keeps {repo_id} out of reach. Unset HF_HUB_OFFLINE."
    if isinstance(error, httpx.TransportError):
        return f"The Hub cannot be reached ({type(error).__name__}). Check the network, and HF_ENDPOINT if it is set."
    if isinstance(error, json.JSONDecodeError):
        return "The Hub's reply is not JSON: the Hub is down, or a proxy answered. Check the network and HF_ENDPOINT."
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
