"""The kind of a dataset's answers, and each answer in that kind's form. Both are decided over all rows at once."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_uppercase as LETTERS

from ...model.errors import CycleCoTError
from ..scoring import scorer
from .cells import as_json, parsed
from .example import AnswerKind, Example, Message, TargetFormat, call_as_json
from .labels import are_label_sets, in_usual_spelling, is_closed_set, label_list
from .numerals import is_code, readings, without_noise
from .records import Record, quoted

YES_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_SHORT_WORDS = {"y": "yes", "t": "yes", "1": "yes", "n": "no", "f": "no", "0": "no"}  # only with --answer_kind
_LETTER = re.compile(r"(?:option |choice )?\(?([a-z])\)?\.?", re.IGNORECASE | re.ASCII)
_LETTER_AND_TEXT = re.compile(r"\(?([A-Za-z])[).:]\s*+(.+)")
_ESCAPES = re.compile(r"\\\\|(?:\\u(?!00[0-7])[0-9a-fA-F]{4})+")
_UNIT_ASIDE = re.compile(r"(?<=\d) \([^\W\d][^\d()]*\)$")  # 11 (buns)
_MOSTLY = 0.8  # with this share of numbers, or of yes and no, the other answers are more likely slips than free text


@dataclass(slots=True)
class Entry:
    """A row whose answer is still as it was written."""

    record: Record
    question: str
    answer: str = ""
    rationale: str = ""
    choices: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # those that the data gave its options
    id: str = ""
    is_numeric_cell: bool = False  # stored as a number, so its point is a decimal point
    others: list["Entry"] = field(default_factory=list)  # the same row with each of its other right answers
    history: list[Message] = field(default_factory=list)
    written: str = ""  # the whole reply
    is_bare_reply: bool = False  # a reply that states no answer, and so is the answer as a whole
    is_verbatim: bool = False  # its row says so
    is_class: bool = False  # its column's name says that even a number is a label
    tool_calls: list[Message] = field(default_factory=list)
    chat: str = ""  # as in `Example`

    def accept_too(self, answers: list[str]) -> None:
        distinct = (answer for answer in dict.fromkeys(answers) if answer != self.answer)
        self.others = [replace(self, answer=answer, is_numeric_cell=False, others=[]) for answer in distinct]

    def example(self, target_format: TargetFormat = "answer") -> Example:
        others = list(dict.fromkeys(other.answer for other in self.others if other.answer != self.answer))
        reply = self.written if target_format == "verbatim" or self.tool_calls else None
        if self.tool_calls:  # as Llama writes a call
            others = [call_as_json(self.tool_calls[-1], "parameters")]
        parts = self.rationale or None, self.choices or None, self.id, others or None, self.history or None
        return Example(self.question, self.answer, *parts, reply, self.tool_calls or None, self.chat)


def settle_format(entries: list[Entry], kind: AnswerKind, given: TargetFormat | None, notes: list[str]) -> TargetFormat:
    """Unless it is given: verbatim for JSON, for labels without steps, and for replies that state no answer."""

    def most(test: Callable[[Entry], bool]) -> bool:
        return sum(map(test, entries)) > len(entries) / 2

    is_free = kind == "text" and most(lambda entry: entry.is_bare_reply)
    is_plain = kind in ("json", "label", "multi_label") and most(
        lambda entry: entry.is_bare_reply or not entry.rationale
    )
    if not given and (is_free or is_plain or most(lambda entry: entry.is_verbatim)):
        given, why = "verbatim", {"json": "are JSON"}.get(kind, "are labels" if "label" in kind else "state no answer")
        notes.append(
            f"The replies {why}, so the target format is verbatim: each reply as written. "
            '--target_format answer puts "The answer is" before them.'
        )
    if given == "verbatim" and is_free:  # one that happens to end like a stated answer is still the answer as a whole
        for entry in (entry for entry in entries if not entry.is_bare_reply):
            entry.answer, entry.rationale = entry.written.rpartition("</think>")[2].strip(), ""
    return given or "answer"


def _respell(entries: list[Entry], answers: list[str], how: str, notes: list[str]) -> None:
    changes = [(entry, answer) for entry, answer in zip(entries, answers, strict=True) if answer != entry.answer]
    for first, answer in changes[:1]:
        notes.append(
            f"Wrote {len(changes):,} of the answers {how}, such as {quoted(first.answer)} ({first.record.where}) as "
            f"{answer}. --answer_kind text keeps them as typed."
        )
    for entry, answer in changes:
        entry.answer = answer


def _settle_labels(entries: list[Entry], known: Sequence[str], is_several: bool, notes: list[str]) -> None:
    answers = in_usual_spelling([entry.answer for entry in entries], known, is_several)
    for entry, answer in zip(entries, answers, strict=True):
        if entry.written.endswith(entry.answer):
            entry.written = entry.written.removesuffix(entry.answer) + answer
    _respell(entries, answers, "as sorted lists" if is_several else "in their label's usual spelling", notes)


def settle_answers(
    entries: list[Entry], kind: AnswerKind | None, notes: list[str], mark: str | None = None, labels: Sequence[str] = ()
) -> AnswerKind:
    """Return the kind, inferred unless it is given, and rewrite each entry's answers in that kind's form."""
    others = [other for entry in entries for other in entry.others]
    if others:
        notes.append(
            f"{sum(bool(entry.others) for entry in entries):,} of the rows have several answers, from "
            f"{others[0].record.where} on. Any of them counts as right, and the first is trained on. "
            "--answer_kind multi_label takes a list as a row's labels, and json as one answer."
        )
    if any(entry.tool_calls for entry in entries) and not kind:
        kind = "json" if all(entry.tool_calls for entry in entries) else "text"
    if kind in (None, "label") and entries[0].is_class and all(len(label_list(e.answer) or ()) == 1 for e in entries):
        for entry in entries:  # a list of one label in every row
            entry.answer = entry.written = "".join(label_list(entry.answer) or ())
    if kind not in ("text", "json", "label", "multi_label"):
        _remove_noise(entries + others, notes)
    kind = kind or _infer_kind(entries, others, notes)
    entries = entries + others
    if kind == "choice":
        _settle_choices(entries, notes)
        return kind
    if any(entry.choices for entry in entries):
        notes.append(f"The options are left out of the questions, since the kind of answer is {kind}.")
        for entry in entries:
            entry.choices = []
    if kind == "number":
        _settle_numbers(entries, mark, notes)
    elif kind in ("label", "multi_label"):
        _settle_labels(entries, labels, kind == "multi_label", notes)
    elif kind == "json":
        _settle_json(entries)
    elif kind == "yes_no":
        words = YES_NO | _SHORT_WORDS
        for entry in entries:
            if _word(entry) not in words:
                raise _misfit(entry, "yes or no")
            entry.answer = words[_word(entry)]
    return kind


def _remove_noise(entries: list[Entry], notes: list[str]) -> None:
    changes = []
    for entry in entries:
        for typed in [entry.answer, *entry.choices]:
            if (short := without_noise(typed)) != typed:
                changes.append(f"{quoted(typed)} ({entry.record.where}) as {short}")
                entry.answer = short if entry.answer == typed else entry.answer
                entry.choices = [short if choice == typed else choice for choice in entry.choices]
                entry.rationale = entry.rationale.replace(typed, short)
    if changes:
        notes.append(
            f"Wrote {len(changes):,} of the numbers without their floating-point noise, such as {changes[0]}. "
            "--answer_kind text keeps them as typed."
        )


def _settle_json(entries: list[Entry]) -> None:
    for entry in entries:
        if fenced := re.fullmatch(r"(?s)```(?:json)?(.+)```", entry.answer):
            entry.answer = fenced[1].strip()
        try:
            json.loads(entry.answer)
        except (ValueError, RecursionError):
            if not isinstance(value := parsed(entry.answer), (list, dict)):  # a table may hold it as Python prints it
                raise _misfit(entry, "JSON") from None
            entry.answer = as_json(value)
        answer = _ESCAPES.sub(_unescaped, entry.answer)
        entry.answer, entry.written = answer, entry.written.replace(entry.answer, answer)


def _unescaped(escapes: re.Match[str]) -> str:
    """The letters themselves, which cost a model fewer tokens and are what it reads in the question."""
    letters = json.loads(f'"{escapes[0]}"')
    return letters if letters != "\\" and letters.isprintable() else escapes[0]


def _word(entry: Entry) -> str:
    return entry.answer.casefold().removesuffix(".")


def _readings(entry: Entry) -> dict[str, str]:
    return readings(_UNIT_ASIDE.sub("", entry.answer))


def _misfit(entry: Entry, expected: str) -> CycleCoTError:
    cause = f"the answer {quoted(entry.answer)} is not {expected}"
    return entry.record.error(f"{cause}. Correct it, or pass --answer_kind text.")


def _lists_its_options(entry: Entry) -> bool:
    return all(re.search(rf"(?<!\w){letter}[).:]", entry.question, re.IGNORECASE) for letter in "AB")


def _infer_kind(entries: list[Entry], others: list[Entry], notes: list[str]) -> AnswerKind:
    if any(entry.choices for entry in entries):
        if bare := next((entry for entry in entries if not entry.choices), None):
            raise bare.record.error("this row has no options, but others do. Add them, or pass --answer_kind text.")
        return "choice"
    if are_label_sets([entry.answer for entry in entries], entries[0].is_class):
        return "multi_label"
    most = _MOSTLY * len(entries)
    if sum(bool(_LETTER.fullmatch(entry.answer)) for entry in entries) >= most:
        odd = [entry for entry in entries if not _lists_its_options(entry)]
        if len(odd) <= len(entries) / 2:
            if odd:
                notes.append(
                    f"The answers are options' letters, but {len(odd):,} of the questions list no options A and B, "
                    f"such as {odd[0].record.where}. Check them, or pass --answer_kind text."
                )
            return "choice"
    rest = [entry.answer for entry in entries if not _readings(entry)]
    numbers, kind_of = len(entries) - len(rest), {answer: scorer.infer_kind(answer) for answer in set(rest)}
    kinds = Counter(map(kind_of.get, rest))
    if kinds["json"] >= most and not kinds["math"]:
        return "json"
    # Among numbers and expressions, [2, 8] is an interval.
    if (kinds["math"] or kinds["json"]) and numbers + kinds["math"] + kinds["json"] >= most:
        return "math" if kinds["math"] or not any(answer.startswith("{") for answer in rest) else "json"
    is_closed = is_closed_set([entry.answer for entry in entries])
    is_yes_no = sum(_word(entry) in YES_NO for entry in entries) >= most
    if is_closed and not is_yes_no and (numbers < most or entries[0].is_class):
        return "label"
    if code := next((entry for entry in entries + others if is_code(entry.answer)), None):
        notes.append(f"Answers are compared as text, since {quoted(code.answer)} ({code.record.where}) starts with 0.")
        return "text"
    if numbers >= most and all(map(_readings, others)):
        return "number"
    return "yes_no" if is_yes_no and all(_word(other) in YES_NO for other in others) else "text"


def _decimal_mark(rows: list[tuple[Entry, dict[str, str]]], notes: list[str]) -> str:
    """The mark that the answers show. 2,5 and 1,234.5 show it, but 1,250 does not."""
    shown = {next(iter(found)): entry for entry, found in reversed(rows) if len(found) == 1}
    if len(shown) == 2:
        comma, point = shown["comma"], shown["point"]
        raise comma.record.error(
            f"{quoted(comma.answer)} has a decimal comma, but {quoted(point.answer)} ({point.record.where}) has a "
            "decimal point. Use one mark, or pass --answer_kind text."
        )
    if shown:
        return next(iter(shown))
    for entry, found in rows:
        if found["point"] != found["comma"]:
            if entry.record.separator == ";":  # spreadsheets write semicolons where the comma is the decimal mark
                raise entry.record.error(
                    f"{quoted(entry.answer)} may be {found['point']} or {found['comma']}. "
                    "Pass --decimal_mark point or --decimal_mark comma."
                )
            if "," in entry.answer:
                notes.append("Commas in answers were taken as thousands marks. If not, pass --decimal_mark comma.")
                break
    return "point"


def _settle_numbers(entries: list[Entry], mark: str | None, notes: list[str]) -> None:
    rows = [(entry, _readings(entry)) for entry in entries if not entry.is_numeric_cell or entry.answer.isalpha()]
    for entry, found in rows:
        if not found:
            raise _misfit(entry, "a number")
    mark = mark or _decimal_mark(rows, notes)
    for entry, found in rows:
        if mark not in found:
            raise _misfit(entry, f"a number with a decimal {mark}")
    _respell([entry for entry, _ in rows], [found[mark] for _, found in rows], "as plain numbers", notes)


def _by_letter(entry: Entry) -> int | None:
    if entry.answer in entry.labels:
        return entry.labels.index(entry.answer)
    if match := _LETTER.fullmatch(entry.answer):
        return LETTERS.index(match[1].upper())
    if match := _LETTER_AND_TEXT.fullmatch(entry.answer):
        index = LETTERS.index(match[1].upper())
        return index if entry.choices[index : index + 1] == [match[2]] else None
    return None


def _by_text(entry: Entry) -> int | None:
    if entry.answer in entry.choices:
        return entry.choices.index(entry.answer)
    texts = [text.casefold().removesuffix(".") for text in entry.choices]
    return texts.index(_word(entry)) if _word(entry) in texts else None


def _by_text_or_letter(entry: Entry) -> int | None:
    index = _by_text(entry)
    return _by_letter(entry) if index is None else index


def _by_position(first: int) -> Callable[[Entry], int | None]:
    return lambda entry: int(entry.answer) - first if entry.choices and re.fullmatch(r"\d\d?", entry.answer) else None


def _settle_choices(entries: list[Entry], notes: list[str]) -> None:
    """Take the first way of naming an option that fits every row: by letter, by text, by either, or by position."""

    def attempt(find: Callable[[Entry], int | None]) -> list[int]:
        """The right options' places, up to the first row that does not fit."""
        places = []
        for entry in entries:
            place = find(entry)
            if place is None or not 0 <= place < (len(entry.choices) or len(LETTERS)):
                break
            places.append(place)
        return places

    attempts = [attempt(find) for find in (_by_letter, _by_text, _by_text_or_letter, _by_position(0), _by_position(1))]
    best = max(attempts, key=len)
    if len(best) < len(entries):
        raise _misfit(entries[len(best)], "the letter or the text of an option")
    by_letter, by_text, _, from_zero, from_one = attempts
    if len(by_letter) == len(by_text) == len(entries):
        for entry, place, other in zip(entries, by_letter, by_text, strict=True):
            if place != other and not entry.labels:
                raise entry.record.error(
                    f"the answer {entry.answer} may be the letter of option {place + 1}, or the text of option "
                    f"{other + 1}. Write each answer as its option's letter in brackets, here ({LETTERS[place]}) or "
                    f"({LETTERS[other]})."
                )
    if best is from_zero and len(from_one) == len(entries):
        raise entries[0].record.error(
            f"the answer {entries[0].answer} may count the options from 0 or from 1. Write the answers as letters."
        )
    if best is from_zero or best is from_one:
        notes.append(f"Answers were read as the options' positions, counting from {int(best is from_one)}.")
    for entry, place in zip(entries, best, strict=True):
        entry.answer = LETTERS[place]
