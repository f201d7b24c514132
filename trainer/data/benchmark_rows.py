"""What is particular to each benchmark: its row as an example, in the Hub's shape and the file's, and its cut."""

import re
from collections.abc import Mapping
from itertools import combinations
from string import ascii_uppercase as LETTERS
from typing import Any

from .cells import as_options, as_text
from .example import Example
from .splits import Splits, hold_out, rank
from .statements import split_marked

Row = Mapping[str, Any]
_BARE_VERDICT = re.compile(
    r"(?:^|\n)(?:(?:the|hence|so|correct|final|answer|ans|option|choice|is)\b[\s:=,.-]*)*[('\"]?[A-E][)'\"]?[ .]*$",
    re.IGNORECASE,
)
_COMMON_WORDS = (
    "a all an and are at did do does each for had has have he her his how if in is it left many more much now of "
    "on she some than the then there they to total was were with"
)
STRATEGYQA_FIRST_ID = "b8677742616fef051f00"


def _text(row: Row, name: str) -> str:
    if not (text := as_text(row[name], name)):
        raise ValueError(f"{name} is empty")
    return text


def _letter(label: str, choices: list[str]) -> str:
    if label not in list(LETTERS[: len(choices)]):
        raise ValueError(f"{label!r} is no option's letter")
    return label


def marked_solution(row: Row) -> Example:
    """GSM8K and ASDiv-Aug."""
    marked = split_marked(_text(row, "answer"))
    if marked is None:
        raise ValueError("the answer does not end with #### and a number")
    return Example(_text(row, "question"), marked[1].replace(",", ""), marked[0] or None)


def _flan_aqua_row(line: str) -> dict[str, Any]:
    """A line of FLAN's AQuA subset, in the shape of AQuA's own rows."""
    text, letter, rationale = line.replace("\\n", "\n").split("\t")
    question, _, options = text.rpartition("\nOptions:\n")
    choices = re.split(r"\n(?=\([B-E]\))", options)
    return {"question": question, "options": choices, "correct": letter.strip("() "), "rationale": rationale}


def aqua(row: Row) -> Example:
    row = _flan_aqua_row(row["line"]) if "line" in row else row
    choices, _ = as_options(row["options"])
    # A last line like "ANSWER:B" gives way to the one closing line that every target has.
    rationale = _BARE_VERDICT.sub("", as_text(row["rationale"], "rationale")).strip()
    return Example(_text(row, "question"), _letter(row["correct"], choices), rationale or None, choices)


def strategyqa(row: Row) -> Example:
    answer = {True: "yes", False: "no"}[row["answer"]]
    facts = "\n".join(as_text(fact, "fact") for fact in row["facts"])
    return Example(_text(row, "question"), answer, facts or None, id=row["qid"])


def commonsenseqa(row: Row) -> Example:
    inner, name = (row["question"], "stem") if isinstance(row["question"], Mapping) else (row, "question")
    choices, _ = as_options(inner["choices"])
    return Example(_text(inner, name), _letter(row["answerKey"], choices), choices=choices, id=row["id"])


def date_understanding(row: Row) -> Example:
    """The source puts the right date first. The order here, and the id, depend on the row's content alone."""
    if "target_scores" in row:
        question, scores = _text(row, "input"), dict(row["target_scores"])
    else:
        question = _text(row, "inputs").removeprefix("Q:").removesuffix("A:").split("\n  choice:")[0].strip()
        scores = dict(zip(row["multiple_choice_targets"], row["multiple_choice_scores"], strict=True))
    choices = sorted(scores, key=lambda date: rank("options", f"{question} {date}"))
    answer = LETTERS[[scores[date] for date in choices].index(1)]
    return Example(question, answer, choices=choices, id=rank("id", " ".join([question, *choices])).hex())


def svamp(row: Row) -> Example:
    body, question = _text(row, "Body"), _text(row, "Question")
    if not body.endswith((".", "!", "?")):  # "If he had 4" + "How many ...?"
        body, question = f"{body.rstrip(',')},", question[0].lower() + question[1:]
    answer = _text(row, "Answer").removesuffix(".0")
    equation = re.sub(r"\.0\b", "", _text(row, "Equation")).replace("( ", "(").replace(" )", ")")
    equation = equation[1:-1] if equation.startswith("(") else equation  # the source encloses every operation
    return Example(f"{body} {question}", answer, f"{equation} = {answer}", id=row["ID"])


def _short(number: str) -> str:
    return f"{float(number):.4f}".rstrip("0").removesuffix(".")


def _infix(words: list[str], numbers: list[str]) -> str:
    """Take one expression in prefix notation from the start of `words`. Each operation is enclosed, as in SVAMP."""
    if (word := words.pop(0)) in ("+", "-", "*", "/"):
        return f"({_infix(words, numbers)} {word} {_infix(words, numbers)})"
    return numbers[int(word.removeprefix("number"))] if word.startswith("number") else _short(word)


def mawps_asdiv_or_svamp(row: Row) -> Example:
    """The training rows of SVAMP's own paper are split into words, and list their numbers apart from the text."""
    if "Numbers" not in row:
        return svamp(row)
    numbers = [_short(number) for number in _text(row, "Numbers").split()]
    question = re.sub(r"number(\d+)", lambda match: numbers[int(match[1])], _text(row, "Question"))
    question = re.sub(r" (?=[.,;:?!%](?: |$)|n't\b|'(?:s|ve)\b)|(?<=\$) ", "", question.replace(" ’ ", "’"))
    equation, answer = _infix(_text(row, "Equation").split(), numbers), _short(_text(row, "Answer"))
    return Example(question, answer, f"{equation[1:-1] if equation.startswith('(') else equation} = {answer}")


def banking77(row: Row) -> Example:
    return Example(_text(row, "text"), _text(row, "category" if "category" in row else "label"))


def last_fifth(examples: list[Example], notes: list[str]) -> Splits:
    """StrategyQA's test rows in the paper are the last fifth of the official training file."""
    if examples and examples[0].id != STRATEGYQA_FIRST_ID:
        notes.append(
            "This copy of StrategyQA is not in the official order, so its test rows are not the paper's. "
            "Use --data_dir with the official file, cut in two."
        )
    cut = len(examples) * 4 // 5
    return {"train": examples[:cut], "test": examples[cut:]}


def stories(examples: list[Example]) -> dict[str, str]:
    """For each id, its story's name. Two problems tell one story if they share 35 % of their less common words."""
    common = set(_COMMON_WORDS.split())
    words = {e.id: set(re.findall(r"[a-z]+", e.question.lower())) - common for e in examples}
    story = {id: {id} for id in words}
    for (one, these), (other, those) in combinations(words.items(), 2):
        shared = len(these & those)
        if shared >= 0.35 * (len(these) + len(those) - shared) and story[one] is not story[other]:
            joined = story[one] | story[other]
            story.update(dict.fromkeys(joined, joined))
    return {id: min(members) for id, members in story.items()}


def in_published_order(examples: list[Example], notes: list[str]) -> Splits:
    return {"test": sorted(examples, key=lambda example: (len(example.id), example.id))}  # the Hub's copy is shuffled


def by_story(examples: list[Example], notes: list[str]) -> Splits:
    """SVAMP varies each story about ten times, so whole stories are held out: 30 % for test and 7 % for validation."""
    examples = in_published_order(examples, notes)["test"]
    story = stories(examples)
    rest, test = hold_out(examples, len(examples) * 3 // 10, lambda example: story[example.id])
    train, validation = hold_out(rest, len(rest) // 10, lambda example: story[example.id])
    return {"train": train, "validation": validation, "test": test}
