"""The answers that a constraint allows, as a base's tokens.

Answers that can be listed form a tree of exactly the tokens that training gives them. A grammar would also allow every
other way to cut a label into tokens, which takes probability from it and leads greedy decoding astray.
"""

import json
from collections.abc import Collection, Sequence
from functools import lru_cache

import llguidance.numpy
import torch
from llguidance import LLMatcher, LLTokenizer
from torch import Tensor

from ...model.errors import CycleCoTError
from ...model.prompts import PromptFormat, shared_length
from .constraints import STATEMENT, Constraint
from .schemas import LIMITS

Path = tuple[int, ...]

MOST_RIVALS = 32  # of a token inside a JSON string, which are all that its probability is computed from


class Tree:
    """One path for each answer, down to the end token. `stops` are the other tokens with which a model would end."""

    def __init__(self, paths: Sequence[Path], stops: Collection[int]) -> None:
        self.paths, self.stops, self.end = paths, stops, paths[0][-1]
        self.branches: dict[Path, list[int]] = {}
        for start, token in dict.fromkeys((path[:place], path[place]) for path in paths for place in range(len(path))):
            self.branches.setdefault(start, []).append(token)

    def restrict(self, taken: Path, scores: Tensor) -> Tensor:
        branches, allowed = self.branches[taken], torch.full_like(scores, -torch.inf)
        allowed[branches] = scores[branches]
        if self.end in branches:  # else a label would lose to each longer one that it opens
            allowed[self.end] = scores[[self.end, *(one for one in self.stops if one not in branches)]].logsumexp(0)
        return allowed

    def rivals(self, taken: Path, allowed: Tensor) -> Tensor:
        return allowed[self.branches[taken]]

    def accepts(self, taken: Path, token: int) -> bool:
        return token in self.branches[taken]

    def forced(self, taken: Path) -> list[int]:
        return self.branches[taken] if len(self.branches[taken]) == 1 else []

    def forks(self, path: Path) -> list[Path]:
        """Its starts after which several tokens are allowed."""
        return [path[:end] for end in range(len(path)) if len(self.branches[path[:end]]) > 1]

    def fresh(self) -> "Tree":
        return self


class Grammar:
    """The same of a grammar. It has a state, so each sample takes a `fresh` one, and `taken` may only grow."""

    def __init__(self, matcher: LLMatcher, end: int, size: int) -> None:
        self.matcher, self.end, self.size, self.consumed = matcher, end, size, 0

    def restrict(self, taken: Path, scores: Tensor) -> Tensor:
        allowed, mask = scores.cpu().numpy().copy(), llguidance.numpy.allocate_token_bitmask(1, self.size)
        llguidance.numpy.fill_next_token_bitmask(self._after(taken), mask)
        llguidance.numpy.apply_token_bitmask_inplace(allowed, mask)
        return torch.from_numpy(allowed).to(scores.device)

    def rivals(self, taken: Path, allowed: Tensor) -> Tensor:
        return allowed.topk(MOST_RIVALS).values

    def accepts(self, taken: Path, token: int) -> bool:
        matcher = self._after(taken)
        return matcher.is_accepting() if token == self.end else bool(matcher.validate_tokens([token]))

    def forced(self, taken: Path) -> list[int]:
        matcher = self._after(taken)
        return [self.end] if matcher.is_stopped() else matcher.compute_ff_tokens()

    def accepted(self, tokens: list[int]) -> int:
        """How many of an answer's tokens fit."""
        return self.matcher.validate_tokens(tokens)

    def fresh(self) -> "Grammar":
        return Grammar(self.matcher.deep_copy(), self.end, self.size)

    def __getstate__(self) -> dict[str, int]:
        """A matcher cannot be pickled, and a finished answer travels between processes."""
        return {"end": self.end}

    def _after(self, taken: Path) -> LLMatcher:
        if len(taken) > self.consumed:
            self.matcher.consume_tokens(list(taken[self.consumed :]))
            self.consumed = len(taken)
        return self.matcher


Form = Tree | Grammar


class Forms:
    """The ways in which one base may write the answers of one constraint. In each list, the first is a target's."""

    def __init__(self, constraint: Constraint, prompts: PromptFormat, ends: Path) -> None:
        if prompts.end_id is None:
            raise CycleCoTError("This base has no token that ends an answer. Pass --constrain false.")
        self.prompts, self.end = prompts, prompts.end_id
        self.opening = self._reply(STATEMENT)[:-1]  # of a reply that is only a statement
        self.closing = self._after("x", f"\n{STATEMENT}")[:-1]  # after any other text
        self.lead: Path = ()  # what the template puts before every reply, where the forms leave it out
        self.bare: list[Form]
        self.stated: list[Form]
        if grammar := constraint.grammar():
            first = self._reply("{")
            self.lead = first[: shared_length(first[:-2], self._reply("1"))]
            self.bare = self.stated = [self._compiled(grammar, first[len(self.lead)], constraint.is_bare)]
            return
        stops = {*ends, *(token for text in (".", "\n", "\n\n") for token in self._after("x", text)[:1])}
        ways = constraint.spellings()
        self.bare = [Tree([self._reply(text) for text in way], stops) for way in ways]
        ways = [] if constraint.is_bare else ways
        self.stated = [Tree([self._after(STATEMENT, f" {text}") for text in way], stops) for way in ways]

    def _reply(self, text: str) -> Path:
        return tuple(self.prompts.encode_target("?", text)[1])

    def _after(self, before: str, text: str) -> Path:
        whole = self._reply(before + text)
        return whole[shared_length(whole, self._reply(before)[:-1]) :]

    def _compiled(self, value: str, first: int, is_bare: bool) -> Grammar:
        if not self.prompts.tokenizer.is_fast:
            raise CycleCoTError("JSON can be constrained only with a fast tokenizer. Pass --constrain false.")
        vocabulary = _vocabulary(self.prompts.tokenizer.backend_tokenizer.to_str(), self.end)
        space = '" "?' if vocabulary.decode_bytes([first]).startswith(b" ") else ""  # as this base opens a reply
        start = f"{space} value" if is_bare else '" "? value "."?'
        matcher = LLMatcher(vocabulary, f"start: {start}\n{value}", log_level=0, limits=LIMITS)
        if matcher.is_error():
            raise CycleCoTError(f"The constraint cannot be enforced: {matcher.get_error():.200}. Simplify it.")
        return Grammar(matcher, self.end, vocabulary.vocab_size)


forms_of = lru_cache(maxsize=64)(Forms)


@lru_cache(maxsize=2)
def _vocabulary(tokenizer: str, end: int) -> LLTokenizer:
    """By the tokenizer's JSON, so that all models on one base share it: it takes about a second to build."""
    state = json.loads(tokenizer) | {"padding": None, "truncation": None}
    if (decoder := state["decoder"] or {}).get("type") == "Metaspace":  # llguidance knows it only in Llama's spelling
        spaces = {"type": "Replace", "pattern": {"String": decoder["replacement"]}, "content": " "}
        state["decoder"] = {"type": "Sequence", "decoders": [spaces, {"type": "ByteFallback"}, {"type": "Fuse"}]}
    try:
        return LLTokenizer(json.dumps(state), eos_token=end)
    except ValueError as error:
        raise CycleCoTError(f"llguidance cannot read this tokenizer: {error!s:.100}. Pass --constrain false.") from None
