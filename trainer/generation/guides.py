"""Keeping one sample to its constraint, token by token, and saying how sure the model was of its answer.

A bare answer is bound to its form from the start. Any other reply is written freely, while each answer that it begins
to state is followed. If it would end without one, or its room runs out, it gets a closing statement, and is then bound.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from ...model.prompts import PromptFormat
from .constraints import STATEMENT, Constraint
from .forms import Form, Grammar, Path, Tree, forms_of

Fork = list[float]  # where several tokens were allowed: their logits, minus that of the one which was taken

_MARKER = re.compile(r"answer(?: is|:)\Z", re.IGNORECASE)


def surprise(forks: Iterable[Fork], temperature: float) -> float:
    """-log P of an answer among all that are allowed: P is the product of softmax(logits / temperature) at forks."""
    return float(sum(np.logaddexp.reduce(np.array(fork) / temperature) for fork in forks))


@dataclass
class Statement:
    """An answer in one form, from the position `start` of a reply."""

    form: Form
    start: int
    forks: list[Fork] = field(default_factory=list)


@dataclass(frozen=True)
class Script:
    """A reply to write in place of the model's choices, in order to learn the logits at its answer's forks."""

    ids: Path
    form: Tree
    start: int


class Guide:
    """At each step, choose a token from `restrict(scores)`, and append what `write` gives, until `is_over`.

    `ends` are the tokens that end a reply, and `leaves` says whether a reply has gone on to a question of its own.
    """

    def __init__(
        self,
        constraint: Constraint,
        prompts: PromptFormat,
        ends: Path,
        leaves: Callable[[list[int]], bool],
        limit: int,
        script: Script | None = None,
    ) -> None:
        self.constraint, self.ends, self.leaves, self.limit = constraint, ends, leaves, limit
        self.script = script
        self.forms = forms = forms_of(constraint, prompts, ends)
        self.tokens: list[int] = []
        self.forced: list[int] = []  # the positions of those that needed no pass of the model
        self.due: list[int] = []  # tokens that must come before the answer
        self.followed = [Statement(form.fresh(), 0) for form in forms.bare]
        self.answer: Statement | None = None  # once the reply is bound to it
        self.was_hurried = False  # its rationale was cut off, to leave room for the answer
        usual = (forms.stated or forms.bare)[0]
        lengths = list(map(len, usual.paths)) if isinstance(usual, Tree) else [1, limit // 2]
        self.last_free = limit - len(forms.closing) - max(lengths)
        if script:
            self._bind(script.form, script.ids[: script.start])
        elif constraint.is_bare or len(forms.opening) + min(lengths) > limit:
            self._bind(forms.bare[0], forms.lead)
        elif self.last_free <= 0:
            self._conclude()

    @property
    def is_over(self) -> bool:
        return self.tokens[-1:] == [self.forms.end] or len(self.tokens) >= self.limit

    @property
    def is_cut_off(self) -> bool:
        """Apart from the limit itself: the rationale was, or the grammar passed a limit of llguidance."""
        form = self.answer and self.answer.form
        return self.was_hurried or (isinstance(form, Grammar) and form.matcher.is_error())

    @property
    def confidence(self) -> float:
        return math.exp(-surprise(self.answer.forks, self.constraint.temperature)) if self.answer else 0.0

    def restrict(self, scores: Tensor) -> Tensor:
        """The logits, (vocabulary,), at -inf for each token that cannot come next."""
        if self.answer is None or self.due:
            return scores
        return self.answer.form.restrict(self._taken(self.answer), scores)

    def write(self, token: int, scores: Tensor) -> list[int]:
        """The chosen token or what takes its place, and all that are then forced. `scores` are the restricted ones."""
        start = len(self.tokens)
        if self.answer is None:
            self._write_freely(token, scores)
        elif not self.due:
            token = self.script.ids[start] if self.script else token
            self._note_fork(self.answer, token, scores)
            self.tokens.append(token)
        while (
            self.answer and not self.is_over and (run := self.due or self.answer.form.forced(self._taken(self.answer)))
        ):
            self.tokens += run[: self.limit - len(self.tokens)]
            self.due = []
        self.forced += range(start + 1, len(self.tokens))
        return self.tokens[start:]

    def _write_freely(self, token: int, scores: Tensor) -> None:
        is_end = token in self.ends or self.leaves([*self.tokens, token])
        token = self.forms.end if is_end else token
        self.followed = [one for one in self.followed if one.form.accepts(self._taken(one), token)]
        for one in self.followed:
            self._note_fork(one, token, one.form.restrict(self._taken(one), scores))
        if is_end and not self.followed:
            return self._conclude()
        self.tokens.append(token)
        if _MARKER.search(self.forms.prompts.tokenizer.decode(self.tokens[-len(STATEMENT) :])):
            self.followed = [Statement(form.fresh(), len(self.tokens)) for form in self.forms.stated]
        # Options have two spellings in targets, B and (B), so the model is left to choose one.
        has_no_rationale = tuple(self.tokens) == self.forms.opening and self.constraint.kind != "choice"
        if is_end or has_no_rationale or len(self.tokens) >= self.last_free:
            self.answer = self.followed[0] if self.followed else None
            if self.answer is None:
                self.was_hurried = not self._is_opening()
                self._conclude()

    def _is_opening(self) -> bool:
        return tuple(self.tokens) == self.forms.opening[:-1][: len(self.tokens)]

    def _conclude(self) -> None:
        words = self.forms.opening[len(self.tokens) :] if self._is_opening() else self.forms.closing
        self._bind(self.forms.stated[0], words)

    def _bind(self, form: Form, words: Sequence[int]) -> None:
        self.answer, self.due = Statement(form.fresh(), len(self.tokens) + len(words)), list(words)

    def _taken(self, statement: Statement) -> Path:
        return tuple(self.tokens[statement.start :])

    def _note_fork(self, statement: Statement, token: int, allowed: Tensor) -> None:
        rivals = statement.form.rivals(self._taken(statement), allowed)
        if len(rivals) > 1:
            statement.forks.append((rivals - allowed[token]).nan_to_num().tolist())
