"""From a question to a prompt's ids, and from any ids back to the slots and the conversation."""

import bisect
import copy
import itertools
import json
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from .conversations import Messages, chat_of, split_tools
from .errors import CycleCoTError
from .private import detach_from_model_config
from .template import chat_template, escape, instruction_block, special_tokens

_TOKENIZING = threading.Lock()  # a fast tokenizer resets its padding on each call, which is not safe in threads
# Stand-ins that show what a template writes around a message.
SYSTEM, EARLIER, ANSWER, QUESTION = "sssszssss", "eeeezeeee", "aaaazaaaa", "qqqqzqqqq"
_OPEN_THINKING = re.compile(r"<(?P<tag>[\w:]*think\w*)>(?P<space>\s*)\Z")


def shared_length(*rows: Sequence) -> int:
    """The length of the start that all the rows have in common."""
    return sum(1 for _ in itertools.takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False)))


def common_prefix(rows: Sequence[list[int]]) -> list[int]:
    return rows[0][: shared_length(min(rows), max(rows))]  # what the first and the last in order share, all share


def _between(text: str, first: str, second: str) -> str:
    return text.partition(first)[2].partition(second)[0]


@dataclass(frozen=True)
class Prompt:
    """One row as the base reads it."""

    ids: list[int]
    slots: range = range(0)  # positions in `ids`
    messages: Messages = ()  # what the assistant reads
    given_slots: range = range(0)  # positions in the row that was given
    sources: Sequence[int] = ()  # for each given position, the one in `ids` whose logits predict the next given token

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class _Turn:
    """Where a row's last question and its slots stand, and what a prompt made by our template would have more."""

    question: range
    slots: range
    uninstructed: int | None = None  # where the instruction is missing, if it is
    plain: bool = False  # the whole template is missing


class _Text:
    """A row's text without white space, which tokenizers add, drop and merge in ways of their own."""

    def __init__(self, pieces: list[str]) -> None:
        self.pieces = pieces
        self.text = "".join(pieces)
        self.offsets = [0, *itertools.accumulate(map(len, pieces))]

    def token_at(self, offset: int, with_space_before: bool = False) -> int:
        """The first token that starts at the offset or later."""
        index = bisect.bisect_left(self.offsets, offset)
        while not with_space_before and index < len(self.pieces) and not self.pieces[index]:
            index += 1
        return index

    def positions_in(self, longer: "_Text") -> list[int]:
        """Where each token stands in a text that ends with this one, and that may be cut into other tokens."""
        shift, positions = len(longer.text) - len(self.text), []
        for index, offset in enumerate(self.offsets[:-1]):
            first, last = longer.token_at(shift + offset, True), bisect.bisect_right(longer.offsets, shift + offset) - 1
            spaces_before = index - self.token_at(offset, True)
            positions.append(max(0, min(first + spaces_before, last) if offset else last))
        return positions


class PromptFormat:
    """One backbone's prompt: its chat template, an instruction, and `num_slots` of the slot token."""

    def __init__(
        self,
        tokenizer: Any,
        own: str,
        instruction: str,
        slot_id: int = -1,
        num_slots: int = 0,
        position: str = "question",
        system: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.tokenizer, self.slot_id, self.num_slots, self.position = tokenizer, slot_id, num_slots, position
        slots = tokenizer.convert_ids_to_tokens(slot_id) * num_slots if num_slots else ""
        self.template = chat_template(tokenizer, own, instruction, slots, position, system, options)
        self._pieces: dict[int, str] = {}
        self._instruction = escape(instruction_block(instruction), tokenizer)

        # What the backbone's own template writes: head QUESTION tail | lead ANSWER end.
        self._bare = bare = chat_template(tokenizer, own, "", "", position, None, options)
        self._head, _, self._tail = self._render(QUESTION, bare).partition(QUESTION)
        closed = self._render(QUESTION, bare, answer={}).partition(QUESTION)[2]
        answered, _, self._end = self._render(QUESTION, bare, answer={"content": ANSWER}).partition(ANSWER)
        answered = answered.partition(QUESTION)[2]
        self._lead = answered[len(self._tail) :] if answered.startswith(self._tail) else ""
        earlier = zip(("system", "user", "assistant"), (SYSTEM, EARLIER, ANSWER), strict=True)
        chat = self._render(QUESTION, bare, [{"role": role, "content": text} for role, text in earlier])
        between = _between(chat, ANSWER, QUESTION)
        self._system_head = self._squash(chat.partition(SYSTEM)[0])
        # By what stands between two turns: the second's role, and its ids.
        self._roles: dict[str, tuple[str, set[int]]] = {}
        for role, *around in (("user", SYSTEM, EARLIER), ("assistant", EARLIER, ANSWER), ("user", ANSWER, QUESTION)):
            if squashed := self._squash(separator := _between(chat, *around)):
                self._roles[squashed] = role, set(self.tokenize(separator))
        head = self._text(self.tokenize(self._head))
        shared = shared_length(head.text[::-1], self._squash(between)[::-1])
        opener = "".join(head.pieces[head.token_at(len(head.text) - shared) :])  # whole tokens only
        self._closer = self._squash(closed if closed.strip() and self._tail.startswith(closed) else self._tail)
        self._squashed_tail, self._squashed_instruction = self._squash(self._tail), self._squash(self._instruction)
        self._opener = opener.removeprefix(self._closer) or opener  # starts every user turn
        if system:
            with_system = chat_template(tokenizer, own, "", "", position, system, options)
            self._head = self._render(QUESTION, with_system).rpartition(QUESTION)[0]
        self._squashed_head = self._squash(self._head)
        tail = self._text(self.tokenize(self._tail))
        self._spaces_after_tail = len(tail.pieces) - tail.token_at(len(tail.text), True)
        first = self.tokenize(self._end)[:1]
        self.end_id: int | None = (
            first[0] if first and first[0] in special_tokens(tokenizer) else tokenizer.eos_token_id
        )

    def tokenize(self, text: str) -> list[int]:
        with _TOKENIZING:
            return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def encode(self, question: str, history: Messages | None = None) -> list[int]:
        """The prompt for one question, as `apply_chat_template` gives it."""
        return self.tokenize(self._render(question, self.template, history))

    def encode_target(
        self, question: str, target: str, history: Messages | None = None, tool_calls: Sequence[Any] | None = None
    ) -> tuple[list[int], list[int]]:
        """The prompt, and the ids that the model is to write after it, down to the end of its turn."""
        reply = self._with_calls(question, target, history, tool_calls) if tool_calls else self._as_reply(target)
        prompt, ids = self._encode_reply(question, reply, history)
        return prompt, ids + ([] if self.end_id is None else [self.end_id])

    def encode_opening(self, question: str, opening: str) -> list[int]:
        """The prompt, and the first words of a reply."""
        prompt, reply = self._encode_reply(question, self._as_reply(opening))
        return prompt + reply

    def _encode_reply(self, question: str, reply: str, history: Messages | None = None) -> tuple[list[int], list[int]]:
        text = self._render(question, self.template, history)
        prompt, whole = self.tokenize(text), self.tokenize(text + reply)
        return prompt, whole[len(prompt) :] if whole[: len(prompt)] == prompt else self.tokenize(reply)

    def _with_calls(self, question: str, words: str, history: Messages | None, calls: Sequence[Any]) -> str:
        """What the template writes for a reply that calls tools, between the prompt and the end of the turn."""
        prompt = self._render(question, self._bare, history)
        whole = self._render(question, self._bare, history, {"content": words, "tool_calls": calls})
        shared = whole[: shared_length(prompt, whole)].removesuffix("<")  # where they part at <think> and </think>
        return whole[len(shared) :].removesuffix(self._end)

    def _as_reply(self, words: str) -> str:
        """What follows the prompt. With it, there is at most one thinking block, and that is closed."""
        thinking, closed, rest = words.lstrip().removeprefix("<think>").partition("</think>")
        if not closed or "<think>" in thinking:
            thinking, closed, rest = "", "", words
        thinking, rest = escape(thinking.lstrip("\n"), self.tokenizer), escape(rest, self.tokenizer)
        if opened := _OPEN_THINKING.search(self._tail):
            end = f"</{opened['tag']}>"
            empty = self._lead if end in self._lead else opened["space"] + end + 2 * opened["space"]
            return thinking + end + rest if closed else empty + rest
        if not closed:
            return self._lead + rest
        if "</think>" in self._tail:  # thinking is turned off, so it becomes ordinary steps
            return (thinking.strip() + "\n" + rest.lstrip()).lstrip()
        if "</think>" in self._lead:  # in place of the empty block that the template writes
            return self._lead.partition("</think>")[0].partition("<think>")[0] + "<think>\n" + thinking + closed + rest
        return self._lead + escape(words, self.tokenizer)

    def decode_target(self, ids: list[int]) -> str:
        """The target of `encode_target`, from the ids that it gave for it."""
        lead, reply = (
            self.tokenizer.decode(part, skip_special_tokens=True) for part in (self.tokenize(self._as_reply("")), ids)
        )
        return reply.strip().removeprefix(lead.strip()).strip()

    def encode_question(self, question: str) -> list[int]:
        """The prompt as far as the question's end, which is all that the assistant reads before its placeholders."""
        return self.tokenize(self._head + self._instruction + escape(question, self.tokenizer))

    def shared_prefix(self) -> list[int]:
        """The ids with which every prompt starts."""
        return common_prefix([self.encode(question) for question in ("a", "1", "(")])

    def stopping(self, generation_config: Any) -> Any:
        """A copy of the backbone's generation settings that pads, and stops at the token which ends a turn."""
        settings = copy.deepcopy(generation_config)
        detach_from_model_config(settings)
        stops = settings.eos_token_id
        stops = [] if stops is None else [stops] if isinstance(stops, int) else list(stops)
        if self.end_id not in (None, *stops):
            settings.eos_token_id = [*stops, self.end_id]
        if settings.pad_token_id is None:
            settings.pad_token_id = self.tokenizer.pad_token_id
        return settings

    def prompt_length(self, ids: list[int], labelled: list[bool]) -> int | None:
        """Where the reply to the last question starts, or None where the labels do not tell."""
        starts = [index for index in range(1, len(ids)) if labelled[index] and not labelled[index - 1]]
        if not starts:
            return None
        text, length = self._text(ids), 0 if labelled[0] else starts[0]
        for start in starts:  # a gap in the labels is part of the reply, unless a user turn opens in it
            gap = start - next((n for n in range(start) if labelled[start - 1 - n]), start)
            if self._opener and self._opener in text.text[text.offsets[gap] : text.offsets[start]]:
                length = start
        prompt, rest = text.text[: text.offsets[length]], text.text[text.offsets[length] :]
        _, opened, turn = prompt.rpartition(self._opener) if self._opener else ("", "", "")
        unfinished = self._squashed_head.startswith(prompt) or (opened and self._closer not in turn)
        return None if not length or (unfinished and self._closer in rest) else length

    def has_slots(self, ids: list[int]) -> bool:
        """Whether part of a row holds slots. One such token at its end is taken for text."""
        turn = self._turn_with_slots(ids, self._text(ids)) if self.slot_id in ids else None
        return turn is not None and turn.slots.start < len(ids) - 1

    def place(self, ids: list[int], num_slots: int, prompt_length: int | None = None) -> Prompt:
        """Give a row exactly `num_slots` slots. What follows `prompt_length`, where that is known, is no prompt."""
        turn = self._last_turn(ids[:prompt_length])
        stop, old = turn.question.stop, turn.slots
        placed, positions = self._instructed(ids, turn) if num_slots else (ids[:stop], list(range(stop)))
        tail = self.tokenize(self._tail) if turn.plain and num_slots else []
        left, right = ([], tail) if self.position == "question" else (tail, [])
        positions += range(len(placed), len(placed) + old.start - stop)
        placed += ids[stop : old.start] + left
        slots = range(len(placed), len(placed) + num_slots)
        placed += [self.slot_id] * num_slots + right + ids[old.stop :]
        positions += [slots.start + min(index, num_slots) for index in range(len(old))]
        positions += range(slots.stop + len(right), len(placed) + 1)
        return Prompt(placed, slots, (), old, [max(position - 1, 0) for position in positions[1:]])

    def last_question(self, ids: list[int]) -> str:
        return self._decode(ids, self._last_turn(ids).question)

    def conversation(self, ids: list[int]) -> Messages:
        """The messages that a prompt was rendered from, as far as its template lets them be told apart."""
        question, text = self._last_turn(ids).question, self._text(ids)
        end = text.offsets[question.start]
        end -= len(self._squashed_instruction) if text.text.endswith(self._squashed_instruction, 0, end) else 0
        heads = {self._squashed_head: "user", self._system_head: "system"}
        head = next((one for one in heads if text.text.startswith(one)), "")  # none, if it holds another day's date
        messages, start, role = [], len(head), heads.get(head)
        for offset, separator, following in self._separators(ids, text, start, end):
            if offset >= start:
                content = self._decode(ids, range(text.token_at(start), text.token_at(offset)))
                messages += [{"role": role, "content": content}] if role else []
                start, role = offset + len(separator), following
        if start < end and role:  # the template has no system role, and that message opens the first turn
            messages.append({"role": "system", "content": self._decode(ids, range(*map(text.token_at, (start, end))))})
        last = range(max(question.start, text.token_at(start)), question.stop)
        return [*messages, {"role": "user", "content": self._decode(ids, last)}]

    def _separators(self, ids: list[int], text: _Text, start: int, end: int) -> Iterator[tuple[int, str, str]]:
        """Each place where the template opens a turn, with its words and that turn's role. Users' text opens none."""
        special = special_tokens(self.tokenizer).keys()
        pattern = "|".join(map(re.escape, sorted(self._roles, key=len, reverse=True)))
        for found in re.compile(pattern).finditer(text.text, start, end) if pattern else ():
            role, written = self._roles[found[0]]
            if special & written <= {*ids[text.token_at(found.start()) : text.token_at(found.end())]}:
                yield found.start(), found[0], role

    def without_usual_system(self, messages: Messages) -> Messages:
        """A system message that the template would write anyway is the base's own, and leaves no trace in the ids.

        A chat with tools is read from its ids, as `generate` reads it, since each template lays tools out in its way.
        """
        if any(message.get("tools") or message.get("tool_calls") for message in messages):
            return self.conversation(self.encode(messages[-1]["content"], messages[:-1]))
        if messages[0]["role"] != "system":
            return messages
        usual, given = (self._render(QUESTION, self.template, one) for one in ((), messages[:1]))
        return messages[1:] if usual == given else messages

    def _last_turn(self, ids: list[int]) -> _Turn:
        text = self._text(ids)
        return self._turn_with_slots(ids, text) or self._turn_without_slots(ids, text)

    def _decode(self, ids: list[int], span: range) -> str:
        with _TOKENIZING:
            return self.tokenizer.decode(ids[span.start : span.stop], clean_up_tokenization_spaces=False).strip()

    def _instructed(self, ids: list[int], turn: _Turn) -> tuple[list[int], list[int]]:
        """The row down to its question's end as our template writes it, and each given token's position in that."""
        cut, stop = turn.uninstructed, turn.question.stop
        if cut is None:
            return ids[:stop], list(range(stop))
        text = escape(self._decode(ids, turn.question), self.tokenizer)
        if self.tokenizer.unk_token_id in set(ids[cut:stop]) - {self.slot_id}:  # it stands for text that is lost
            text = text.replace(escape(self.tokenizer.unk_token, self.tokenizer), self.tokenizer.unk_token)
        written = self.tokenize(self._head + self._instruction + text)
        kept = [] if turn.plain else ids[:cut]
        if not turn.plain:
            written = written[self._text(written).token_at(len(self._squashed_head), True) :]
        moved = self._text(ids[cut:stop]).positions_in(self._text(written))
        return kept + written, [*range(cut), *(len(kept) + position for position in moved)]

    def _turn_with_slots(self, ids: list[int], text: _Text) -> _Turn | None:
        """The slots that our template wrote: the first in the last turn that has any. A reply may write more."""
        found: dict[int, _Turn] = {}
        for is_slot, group in itertools.groupby(range(len(ids)), key=lambda index: ids[index] == self.slot_id):
            if not is_slot:
                continue
            run = list(group)
            slots = range(run[0], run[-1] + 1)
            end, following = text.offsets[slots.start], text.text[text.offsets[slots.stop] :]
            if self.position == "question":
                fits, stop = self._closer.startswith(following[: len(self._closer)]), slots.start
            else:
                if slots.stop < len(ids):  # the reply may start with the same token
                    slots = slots[: self.num_slots]
                fits = text.text.endswith(self._squashed_tail, 0, end)
                end -= len(self._squashed_tail)
                stop = text.token_at(end, self._tail[:1].isspace())
            start, instructed = self._question_start(text, end) if fits else (None, False)
            answered = self._squashed_tail and self._squashed_tail in text.text[start:end]
            if self.position == "question" and answered and not following.startswith(self._squashed_tail):
                continue  # the end of a reply to a prompt that has no slots
            if fits and slots and (instructed or len(slots) == self.num_slots):
                found.setdefault(start or 0, _Turn(range(min(text.token_at(start or 0), stop), stop), slots))
        return found[max(found)] if found else None

    def _turn_without_slots(self, ids: list[int], text: _Text) -> _Turn:
        start, instructed = self._question_start(text, len(text.text))
        end = text.text.find(self._closer, start) if start is not None and self._closer else -1
        if start is None or (end < 0 and not instructed):  # a plain string: all of it is the question
            first = int(ids[0] == self.tokenizer.bos_token_id)
            return _Turn(range(first, len(ids)), range(len(ids), len(ids)), first, plain=True)
        stop = slot = len(ids) if end < 0 else text.token_at(end, self._tail[:1].isspace())
        if self.position == "answer" and end >= 0:
            end += len(self._squashed_tail)  # further white space is the reply's
            slot = min(text.token_at(end, True) + self._spaces_after_tail, text.token_at(end), len(ids))
        question = range(min(text.token_at(start), stop), stop)
        return _Turn(question, range(slot, slot), None if instructed else min(text.token_at(start, True), stop))

    def _question_start(self, text: _Text, end: int) -> tuple[int | None, bool]:
        """The offset of the last question before `end`, and whether the instruction stands before it."""
        instruction = self._squashed_instruction
        for marker in (self._opener + instruction, instruction, self._opener):
            if marker and (offset := text.text.rfind(marker, 0, end)) >= 0:
                if marker == instruction and self._opener and text.text.find(self._opener, offset, end) >= 0:
                    continue  # an earlier turn's instruction
                return offset + len(marker), marker.endswith(instruction)
        return None, False

    def _render(self, question: str, template: str, history: Messages | None = None, answer: dict | None = None) -> str:
        """The prompt or, with the fields of an `answer`, the closed chat. With no fields, it has no answer."""
        messages, tools = split_tools(chat_of(question, history))
        messages += [{"role": "assistant", **answer}] if answer else []
        if not tools and not any(message.get("tool_calls") for message in messages):
            return self._apply(messages, template, answer is None)
        # The template escapes the messages' content, and no other field.
        messages, tools = json.loads(escape(json.dumps([messages, tools], ensure_ascii=False), self.tokenizer))
        text = self._apply(messages, template, answer is None, tools)
        uncalled = [{name: value for name, value in one.items() if name != "tool_calls"} for one in messages]
        lacking = [(uncalled, tools)] if uncalled != messages else []
        lacking += [(messages, None)] if tools else []
        for chat, offered in lacking:
            is_same = False
            with suppress(CycleCoTError):  # a template that refuses their absence has seen them
                is_same = text == self._apply(chat, template, answer is None, offered)
            if is_same:
                raise CycleCoTError("The base's chat template leaves out tools or their calls. Take a base with tools.")
        return text

    def _apply(self, messages: Messages, template: str, is_prompt: bool, tools: list[Any] | None = None) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                messages, tools=tools, chat_template=template, add_generation_prompt=is_prompt, tokenize=False
            )
        except (TemplateError, TypeError) as error:  # templates index and join what they expect to find
            raise CycleCoTError(
                f"The model's chat template refuses these messages ({error}). Change them, or take another model."
            ) from None

    def _piece(self, index: int) -> str:
        if index not in self._pieces:
            with _TOKENIZING:
                self._pieces[index] = "".join(self.tokenizer.decode([index]).split())
        return self._pieces[index]

    def _text(self, ids: list[int]) -> _Text:
        return _Text([self._piece(index) for index in ids])

    def _squash(self, text: str) -> str:
        return self._text(self.tokenize(text)).text
