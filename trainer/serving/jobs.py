"""One request on its way: from the tokens that are written for it to the text, the end and the reply."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ..generation.arguments import GenerationArguments
from ..generation.decoding import NEXT_QUESTION, Chooser, NextQuestion, Odds, Request, end_tokens
from ..generation.loading import Reasoner


class Logprob(NamedTuple):
    token: str
    logprob: float
    top: list[tuple[str, float]]  # the likeliest tokens in its place


@dataclass(frozen=True)
class Reply:
    text: str
    finish_reason: str  # "stop", or "length" where it was cut off
    confidence: float | None  # of a constrained answer
    prompt_tokens: int
    completion_tokens: int  # with the end token
    logprobs: list[Logprob]


Listener = Callable[[str, list[Logprob]], object]  # gets each new piece of the text


def _tell_waiters(future: Future) -> None:
    """`wait` and `as_completed` learn of a cancellation only through this."""
    if future.cancelled():
        future.set_running_or_notify_cancel()


class Job:
    """Its future stays pending to the end, so that the caller can cancel it at any time."""

    def __init__(
        self,
        reasoner: Reasoner,
        request: Request,
        args: GenerationArguments,
        stop: Sequence[str],
        top_logprobs: int | None,
        listener: Listener | None,
    ) -> None:
        self.reasoner, self.request, self.args, self.listener = reasoner, request, args, listener
        self.chooser = Chooser(reasoner, request, args, top_logprobs)
        self.future: Future[Reply] = Future()
        self.future.add_done_callback(_tell_waiters)
        self.thoughts: Tensor | None = None
        self.tokens: list[int] = []
        self.text, self.logprobs = "", list[Logprob]()
        self._tokenizer, self._ends = reasoner.tokenizer, end_tokens(reasoner)
        self._may_go_on = NextQuestion(reasoner).applies  # to a question of its own
        self._stops = [*stop, NEXT_QUESTION] if self._may_go_on else stop
        self._context = self._read = 0  # the text holds the tokens before `_read`
        self._shown = self._shown_logprobs = 0

    def write(self, tokens: Sequence[int]) -> None:
        """Take new tokens, whose odds the chooser holds. The reply is given as soon as one of them ends it."""
        for token in tokens:
            if self.future.done():
                return
            if self.chooser.odds and token not in self._ends:
                self.logprobs.append(self._logprob(token, self.chooser.odds[len(self.tokens)]))
            self.tokens.append(token)
            self._decode(is_last=token in self._ends or len(self.tokens) == self.args.max_new_tokens)
            if stops := [(place, stop) for stop in self._stops if (place := self.text.find(stop, self._shown)) >= 0]:
                place, stop = min(stops)
                self.text = self.text[:place].rstrip() if stop is NEXT_QUESTION else self.text[:place]
                self.finish(is_cut_off=False)
            elif token in self._ends or len(self.tokens) == self.args.max_new_tokens:
                self.finish(is_cut_off=token not in self._ends)
        if not self.future.done():
            self._show(self._settled())

    def finish(self, is_cut_off: bool) -> None:
        self._show(len(self.text))
        guide = self.chooser.guide if self.chooser.guide and self.chooser.guide.tokens else None  # vLLM has its own
        reason = "length" if is_cut_off or (guide and guide.is_cut_off) else "stop"
        confidence = guide.confidence if guide and self.tokens[-1] in self._ends else None
        with suppress(InvalidStateError):  # it was cancelled
            counts = len(self.request.prompt), len(self.tokens)
            self.future.set_result(Reply(self.text, reason, confidence, *counts, self.logprobs))

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):  # it was cancelled
            self.future.set_exception(error)

    def _decode(self, is_last: bool) -> None:
        """A token's text depends on the one before it, and a character may take several."""
        tokens = self.tokens[self._context : -1 if self.tokens[-1] in self._ends else None]
        old, new = (self._text_of(part) for part in (tokens[: self._read - self._context], tokens))
        if len(new) > len(old) and (is_last or not new.endswith("\ufffd")):
            self.text += new[len(old) :]
            self._context, self._read = self._read, len(self.tokens)

    def _settled(self) -> int:
        """How much of the text can no longer turn out to be the start of a stop string."""
        places = range(self._shown, len(self.text))
        opening = (place for place in places if any(stop.startswith(self.text[place:]) for stop in self._stops))
        settled = self.text[: next(opening, None)]
        return len(settled.rstrip() if self._may_go_on else settled)

    def _show(self, length: int) -> None:
        piece, logprobs = self.text[self._shown : length], self.logprobs[self._shown_logprobs :]
        self._shown, self._shown_logprobs = self._shown + len(piece), len(self.logprobs)
        if self.listener and (piece or logprobs):
            try:
                self.listener(piece, logprobs)
            except Exception as error:  # the caller's own, which no other request must notice
                self.fail(error)

    def _text_of(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def _logprob(self, token: int, odds: Odds) -> Logprob:
        before = self.request.prompt.ids[-1:]  # at the start of a text, some tokenizers drop a space
        start = len(self._tokenizer.decode(before))

        def spelled(token: int) -> str:
            return str(self._tokenizer.decode([*before, token]))[start:]

        return Logprob(spelled(token), odds.own, [(spelled(other), value) for other, value in odds.top])
