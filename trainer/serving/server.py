"""vLLM's completions endpoint, with prompts as embeddings."""

import base64
import io
import os
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import torch
from torch import Tensor

from ...model.errors import CycleCoTError
from ..generation.decoding import Odds
from ..system.shell import command_line

KEY_VARIABLE = "VLLM_API_KEY"
RETRIES = 4
# What a request leaves out, vLLM takes from the base's generation_config. These values switch each of them off.
PLAIN_DECODING = {"top_k": 0, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
PROBE_TOLERANCE = 0.3  # nats


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int
    ends: list[int]
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    stop: str | None = None
    structured_outputs: dict[str, Any] | None = None
    top_logprobs: int | None = None


class Chunk(NamedTuple):
    tokens: list[int]
    odds: list[Odds]  # where they were asked for
    is_cut_off: bool


def as_prompt(embeddings: Tensor) -> dict[str, Any]:
    """As vLLM reads (tokens, width): `torch.save` in base64. It casts to its own precision."""
    buffer = io.BytesIO()
    torch.save(embeddings.detach().to("cpu", copy=True), buffer)  # a view would take all that it views along
    return {"prompt": None, "prompt_embeds": base64.b64encode(buffer.getvalue()).decode()}


class Server:
    def __init__(self, url: str, timeout: float) -> None:
        try:
            import openai
        except ImportError:
            raise CycleCoTError("A server needs another package: pip install openai") from None
        self.url, self._key = _checked_url(url), os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):  # the HTTP client's own refusal would quote it
            raise CycleCoTError(f"{KEY_VARIABLE} holds a space or another character that no key has. Set it again.")
        if not timeout > 0:
            raise CycleCoTError(f"The time-out must be above 0 seconds, not {timeout}.")
        self._client = openai.OpenAI(
            base_url=self.url, api_key=self._key or "none", timeout=timeout, max_retries=RETRIES
        )
        self.model = ""

    def choose(self, base: str, served_model: str | None) -> None:
        """Find the base among the server's models, by its name or by the path that it was loaded from."""
        with self._explained():
            cards = [card.model_dump() for card in self._client.models.list().data]
        for card in cards:
            names = [card["id"], card.get("root") or ""]
            is_base = not card.get("parent") and any(_names(base, name) for name in names)
            if card["id"] == served_model if served_model else is_base:
                self.model = card["id"]
                return
        held = ", ".join(repr(card["id"]) for card in cards[:5]) or "no model"
        raise CycleCoTError(
            f"{self.url} holds {held}, not {served_model or base}. Start it with `vllm serve {command_line(base)} "
            "--enable-prompt-embeds` or, if one of those is this base, name it with --served_model."
        )

    def check(self, ids: list[int], embeddings: Tensor) -> None:
        """The same prompt as ids and as our embeddings must give the same log-probabilities for the next token."""
        with self._explained():
            ours, theirs = (
                self._create(prompt, Decoding(1, [], top_logprobs=5)).choices[0].logprobs.top_logprobs[0]
                for prompt in (as_prompt(embeddings), {"prompt": ids})
            )
        best = max(theirs, key=theirs.get)
        if best not in ours or abs(ours[best] - theirs[best]) > PROBE_TOLERANCE:
            raise CycleCoTError(
                f"{self.model!r} at {self.url} reads this base's embeddings otherwise than its own tokens, so it is "
                "another model, or scales them in another place. Serve the checkpoint's own base, or use no server."
            )

    def complete(self, embeddings: Tensor, decoding: Decoding) -> tuple[list[int], bool]:
        """The new tokens, and whether they were cut off."""
        with self._explained():
            choice = self._create(as_prompt(embeddings), decoding).choices[0]
            return list(choice.token_ids), self._was_cut_off(choice.finish_reason)

    def stream(self, embeddings: Tensor, decoding: Decoding) -> Generator[Chunk, None, None]:
        """The same, a few tokens at a time. Once a token has come, a failure is not tried again."""
        reason = None
        with self._explained():
            with self._create(as_prompt(embeddings), decoding, True) as chunks:
                for choice in (choice for chunk in chunks for choice in chunk.choices):
                    reason = choice.finish_reason
                    odds = _odds(choice.logprobs, decoding.top_logprobs or 0) if choice.logprobs else []
                    yield Chunk(list(choice.token_ids or ()), odds, reason == "length")
            self._was_cut_off(reason)

    def _create(self, body: dict[str, Any], decoding: Decoding, stream: bool = False) -> Any:
        extra: dict[str, Any] = PLAIN_DECODING | {"stop_token_ids": decoding.ends, "return_token_ids": True} | body
        if decoding.structured_outputs:
            extra["structured_outputs"] = decoding.structured_outputs
        if decoding.top_logprobs is not None:
            extra |= {"logprobs": decoding.top_logprobs, "return_tokens_as_token_ids": True}
        return self._client.completions.create(
            model=self.model,
            prompt=extra.pop("prompt"),
            max_tokens=decoding.max_new_tokens,
            temperature=decoding.temperature,
            top_p=decoding.top_p,
            seed=decoding.seed,
            stop=decoding.stop,
            stream=stream,
            extra_body=extra,
        )

    def _was_cut_off(self, reason: str | None) -> bool:
        if reason not in ("stop", "length"):
            raise CycleCoTError(f"{self.url} broke an answer off ({reason!r:.40}). See its log, and try again.")
        return reason == "length"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Whatever goes wrong inside becomes one short message, which never holds the key."""
        import openai

        try:
            yield
        except CycleCoTError:
            raise
        except openai.APITimeoutError:
            problem = f"gave no answer in time, in {RETRIES + 1} tries. Raise --server_timeout, or lower --batch_size."
        except openai.APIConnectionError:
            problem = "cannot be reached. Check the address, and that the server has finished starting."
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            problem = f"does not accept the key. Set {KEY_VARIABLE} to the server's own."
        except openai.APIError as error:
            said = " ".join(str(error.body.get("message") if isinstance(error.body, dict) else error.message).split())
            said = said.replace(self._key, "***") if self._key else said
            status = getattr(error, "status_code", "an error")
            is_retried = isinstance(error, openai.RateLimitError | openai.InternalServerError)
            tried = f" in {RETRIES + 1} tries" if is_retried else ""
            problem = f"answered {status}{tried}: {said[:300]!r}. Remove the cause, and try again."
        except Exception as error:  # a broken stream, or a reply of another shape
            problem = f"broke off, or did not answer as vLLM does ({type(error).__name__}). Check it, and try again."
        else:
            return
        raise CycleCoTError(f"{self.url} {problem}") from None


def _odds(logprobs: Any, count: int) -> list[Odds]:
    """vLLM spells a token as token_id:123, lists the chosen one beside the likeliest, and writes -9999 for never."""
    odds = []
    for own, listed in zip(logprobs.token_logprobs, logprobs.top_logprobs, strict=True):
        top = [(int(token.rpartition(":")[2]), value) for token, value in listed.items() if value > -9999]
        odds.append(Odds(own, sorted(top, key=lambda pair: -pair[1])[:count]))
    return odds


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in parts.netloc or parts.query or parts.fragment:
        raise CycleCoTError(f"Give the server as http://HOST:PORT, and any key in {KEY_VARIABLE}.")
    return url.rstrip("/").removesuffix("/v1") + "/v1"


def _names(base: str, name: str) -> bool:
    """Whether a server's `name` is the base's id, a folder named after it, or its place in the Hub's cache."""
    ours, theirs = (one.rstrip("/").casefold().split("/") for one in (base, name))
    both_ids = len(ours) == len(theirs) == 2 and ours[0] and theirs[0] not in ("", ".")
    return ours == theirs if both_ids else ours[-1] == theirs[-1] or f"models--{'--'.join(ours)}" in theirs
