"""The lines of predictions.jsonl: one for each question and seed. Scoring them, voting, and reading them back."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from ..data.conversations import as_turns
from ..data.files import read_records
from ..data.numerals import readings
from ..data.records import Record
from ..scoring.choices import listed_options
from ..scoring.scorer import WITH_LABELS, Verdict, infer_kind, score_answer, with_kinds

logger = logging.getLogger(__name__)

PREDICTIONS_FILE = "predictions.jsonl"

Line = dict[str, Any]

MATH_SHARE = 0.1  # with this share of formulas among a file's gold answers, its numbers are mathematical answers too

_LETTER = re.compile(r"\(?[A-Za-z]\)?")
_SUMMARY = re.compile(r"(?:grand |sub-?)?(?:totals?|sum|average|mean|overall):?", re.I)


def score_predictions(lines: Iterable[Line]) -> list[Line]:
    """Give each line its `prediction` and `correct`. Where it has `samples`, `completion` becomes the vote's winner."""
    scored = []
    for line in lines:
        chains = line.get("samples") or [line["completion"]]
        verdicts = [verdict_on(chain, line) for chain in chains]
        winner = vote([verdict.prediction for verdict in verdicts])
        scored.append(line | {"completion": chains[winner]} | verdicts[winner]._asdict())
    return scored


def vote(predictions: Sequence[str | None]) -> int:
    """The winner's place. A sample with no answer has no vote, and a tie goes to the answer that was sampled first."""
    votes = Counter(prediction for prediction in predictions if prediction is not None)
    return max(range(len(predictions)), key=lambda index: votes[predictions[index] or ""])


def verdict_on(completion: str, line: Line) -> Verdict:
    choices = line.get("labels") if line["kind"] in WITH_LABELS else line.get("choices")
    return score_answer(completion, right_answers(line), choices, line["kind"])


def read_predictions(path: Path, kind: str | None = None, encoding: str | None = None) -> list[Line]:
    """Read and score a predictions file, ours or anyone's. Only `answer`, `completion` and any `choices` are needed."""
    if path.is_dir():
        path = path / PREDICTIONS_FILE
    if not path.is_file():
        raise CycleCoTError(
            f"There is no file {path}. Give a predictions file, or a folder that `cyclecot eval` wrote."
        )
    notes: list[str] = []
    records = [record for record in read_records(path, notes=notes, encoding=encoding) if not _is_summary(record)]
    for note in notes:
        logger.warning("Note: %s", note)
    if not records:
        raise CycleCoTError(f"{path} holds no predictions.")
    lines = [_line(record.fields, record.where, kind) for record in records]
    inferred = [line for line in lines if not line["kind"]]
    are_letters = all(_LETTER.fullmatch(line["answer"]) and listed_options(line["question"] or "") for line in inferred)
    for line in inferred:
        line["kind"] = "choice" if are_letters else infer_kind(line["answer"], line["choices"])
    if sum(line["kind"] == "math" for line in inferred) >= MATH_SHARE * len(lines):
        for line in inferred:
            line["kind"] = "math" if line["kind"] == "number" else line["kind"]
    labels = sorted({answer for line in lines if line["kind"] == "label" for answer in right_answers(line)})
    seen = set()
    for row, (record, line) in enumerate(zip(records, lines, strict=True)):
        if line["seed"] is not None and (not line["id"] or (line["id"], line["seed"]) in seen):
            raise CycleCoTError(f"{record.where}: a line with a seed needs an id, and each pair may appear only once.")
        seen.add((line["id"], line["seed"]))
        line["id"] = line["id"] or str(row)
        line["labels"] = line["labels"] or (labels if line["kind"] == "label" else None)
        try:
            with_kinds(right_answers(line), line["choices"], line["kind"])
        except CycleCoTError as error:
            raise CycleCoTError(f"{record.where}: {error}") from None
    _check_numbers(records, lines)
    return score_predictions(lines)


def right_answers(line: Line) -> list[str]:
    return [line["answer"], *(line.get("other_answers") or ())]


def _is_summary(record: Record) -> bool:
    """A spreadsheet's row of totals: labelled as one, with no completion or a number in its place."""
    fields = {str(name).strip().lower(): str(value or "").strip() for name, value in record.fields.items()}
    labels = [value for name, value in fields.items() if name not in ("answer", "completion")]
    label = next(filter(_SUMMARY.fullmatch, labels), None)
    completion = fields.get("completion", "")
    if not label or fields.get("samples") or (completion and not readings(completion)):
        return False
    logger.warning("%s is left out: it is labelled %r, so it is taken to sum up the other rows.", record.where, label)
    return True


def _check_numbers(records: list[Record], lines: list[Line]) -> None:
    """Speak up where a spreadsheet may have changed what a gold number means."""
    rows = list(zip(records, lines, strict=True))
    numbers = [(record, readings(line["answer"])) for record, line in rows if line["kind"] == "number"]
    marks = Counter(next(iter(found)) for _, found in numbers if len(found) == 1)
    unclear = [(record, found) for record, found in numbers if len(set(found.values())) > 1]
    for record, found in unclear:
        # 3,8 may be a list. It takes more of its kind to cast doubt on 37,200 than on 1.250.
        doubt = marks["comma"] - marks["point"] - (0 if "." in found["point"] else len(unclear))
        if doubt > 0 or record.separator == ";":
            raise record.error(f"the gold answer may be {' or '.join(found.values())}. Remove thousands marks.")
    if unclear and marks["comma"]:
        record, found = unclear[0]
        logger.warning(
            "Some gold answers may have a decimal comma, but %s is read as %s.", record.where, found["point"]
        )
    texts = [(record, line["answer"]) for record, line in rows if line["kind"] == "text"]
    if 0 < len(texts) < len(numbers):
        logger.warning(
            "Most gold answers are numbers. The other %d will be compared as text, such as %.60r (%s).",
            *(len(texts), texts[0][1], texts[0][0].where),
        )


def _line(row: dict[str, Any], where: str, kind: str | None) -> Line:
    """A row's fields in their proper types. A table holds every value as text."""
    fields = {str(name).strip().lower(): value for name, value in row.items()}
    for name in ("answer", "completion"):
        if name not in fields:
            found = ", ".join(list(fields)[:12])
            raise CycleCoTError(f"{where}: there is no {name!r} among the fields ({found}). Add it, or rename one.")
    fields["kind"], answer = kind or fields.get("kind"), fields["answer"]
    several: list[str] = []
    is_one_value = fields["kind"] in ("json", "multi_label")
    if isinstance(answer, list) and not is_one_value and not any(isinstance(a, dict | list) for a in answer):
        fields["answer"], *several = [str(one) for one in answer if one is not None] or [""]
    elif isinstance(answer, dict | list) or (fields["kind"] == "json" and isinstance(answer, bool)):
        fields["answer"] = json.dumps(answer, ensure_ascii=False, default=str)
    line: Line = {}
    for name, (convert, wanted) in _FIELDS.items():
        value = fields.get(name)
        try:
            line[name] = None if value in (None, "") else convert(value)
        except CycleCoTError as error:  # a formula without a value
            raise CycleCoTError(f"{where}: {error}") from None
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            raise CycleCoTError(f"{where}: {name!r} must be {wanted}, not {str(value)[:60]!r}.") from None
    if not (line["answer"] or "").strip():
        raise CycleCoTError(f"{where}: the gold answer is empty. Fill it in, or remove the line.")
    others = [one for one in (*several, *(line["other_answers"] or ())) if one.strip()]
    return line | {"completion": line["completion"] or "", "other_answers": others or None}


def _text(value: Any) -> str:
    if isinstance(value, dict | list) or value is None:
        raise TypeError
    return str(value)


def _texts(value: Any) -> list[str]:
    items = json.loads(value, parse_float=str) if isinstance(value, str) else value
    if not isinstance(items, list):
        raise TypeError
    return [_text(item) for item in items]


def _messages(value: Any) -> list[dict[str, Any]] | None:
    """Anything else under that name is another program's."""
    return [turn.message for turn in as_turns(value) or ()] or None


def _amount(value: Any) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError
    return float(value)


def _share(value: Any) -> float | None:
    """Anything else under that name is another program's."""
    with suppress(ValueError, TypeError, OverflowError):
        return float(value) if 0 <= float(value) <= 1 else None
    return None


def _flag(value: Any) -> bool:
    return {"true": True, "1": True, "false": False, "0": False}[str(value).strip().lower()]


_FIELDS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "id": (_text, "text"),
    "question": (str, "text"),
    "answer": (_text, "text or a number"),
    "other_answers": (_texts, 'a list such as ["NYC", "New York"]'),
    "completion": (_text, "text"),
    "kind": (_text, "text"),
    "choices": (_texts, 'a list such as ["red", "blue"]'),
    "labels": (_texts, 'a list such as ["billing", "refund"]'),
    "history": (_messages, "a list of messages"),
    "reply": (str, "text"),
    "samples": (_texts, "a list of completions"),
    "seed": (int, "a whole number"),
    "cut_off": (_flag, "true or false"),
    "confidence": (_share, "a number"),
    "tokens": (_amount, "a number"),
    "seconds": (_amount, "a number"),
}
