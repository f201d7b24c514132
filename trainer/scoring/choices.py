"""Answers that pick one of several options, by its letter or by its text."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from .numeric import only_number, stated_number
from .statements import UNDECIDED, plain_text, sentences, without_lead_in
from .words import normalise, tokens

_LETTER = r"""(?:(?i:option|choice|letter)[ :*]{1,4}+)?
    (?: [(\[]\ ?\**+(?P<enclosed>[A-Za-z])\**+\ ?[)\]]
      | (?P<capital>[A-Z])(?![\w'/+#-]|\.\w)
      | (?P<small>[a-z])(?=[*$]{0,3}+(?:\)|\.?$|\.\s)) )"""
_OPENING_LETTER = re.compile(_LETTER, re.M | re.X)
_ALTERNATIVE = re.compile(r"\**+(?:,? or|,? and|,(?= \(?[A-Z]\)?(?:,| or| and)))[ *]++")
_WORD_AFTER = re.compile(r" (?!(?:because|since|as|is|or|and|which)\b)[a-z]")
_MENTION = re.compile(
    r"""(?P<negated>\bnot\ )?
    (?: (?:\b(?i:option|choice)\ )?(?<!\w)\((?P<enclosed>[A-Za-z])\)
      | (?:\b(?i:option|choice)\ \**+|\*\*(?=[A-Z][*.):]))(?P<capital>[A-Z])\b
      | (?<![\w(])(?P<small>[A-Z])(?=\)|\ is\ (?:the\ )?(?:correct|right|best)\b)
      | \b(?:is|be|choose|pick|select|with)\ (?P<last>[A-Z])(?=\.?$) )
    (?P<rejected>[*)]{0,3}+\ (?:is\ (?:not|wrong|incorrect|too)|isn't|does\ not|doesn't|cannot)\b)?""",
    re.X,
)
_LIST_ITEM = re.compile(r"^[-* ]{0,4}+\(?[A-Z][).:].*+", re.M)
_ENDORSED = re.compile(r"\b(?:is|seems) (?:the )?(?:correct|right|best|answer)\b")
_NONE = re.compile(r"(?:none|neither) of\b", re.I)


def letters(choices: Sequence[str]) -> list[str]:
    """The letters that can be answers: all of them, where the options are not known."""
    return list(ascii_uppercase[: len(choices) or None])


def listed_options(question: str) -> int:
    """How many letters from A on mark an option in the question's own text, if at least two do."""
    count = 0
    for letter in ascii_uppercase:
        if not (found := re.search(rf"(?<![\w.]){letter}[).:](?!\w\.)", question, re.IGNORECASE)):
            break
        count, question = count + 1, question[found.end() :]
    return count if count > 1 else 0


def stated_choice(statement: str, choices: Sequence[str]) -> str | None:
    """A letter that opens the statement, else the one option that its first sentence names."""
    if match := _opening_letter(statement, choices):
        alternative = _ALTERNATIVE.match(statement, match.end())
        other = alternative and _opening_letter(statement[alternative.end() :], choices)
        hedged = other and _letter(other) != _letter(match) and not re.match(r" (?:is|are)\b", _after(other))
        return UNDECIDED if hedged else _letter(match)
    sentence = sentences(statement)[0]
    named = _mentioned(sentence, choices) or _by_text(sentence, choices, stated=True)
    if not named:
        return UNDECIDED if _NONE.match(sentence) else None
    return named[0] if len(named) == 1 else UNDECIDED


def last_choice(text: str, choices: Sequence[str]) -> str | None:
    """With no statement: an option called correct, a letter that opens the text, or the last option named."""
    for sentence in reversed(sentences(text)):
        if _ENDORSED.search(sentence) and len(named := _mentioned(sentence, choices)) == 1:
            return named[0]
    if len(_LIST_ITEM.findall(text)) > 1:  # going through the options picks none of them
        text = _LIST_ITEM.sub("", text)
    elif (match := _opening_letter(without_lead_in(text), choices)) and not re.match(r" [a-z=]", _after(match)):
        return stated_choice(without_lead_in(text), choices)
    for position, sentence in enumerate(reversed(sentences(text))):
        named = _mentioned(sentence, choices) or ([] if position else _by_text(sentence, choices, stated=False))
        if named:
            return named[0] if len(named) == 1 else None
    return None


def gold_choice(gold: str, choices: Sequence[str]) -> str | None:
    """A gold answer given as a letter, or as the text of an option."""
    if (letter := gold.strip("(). ").upper()) in letters(choices):
        return letter
    texts = [normalise(plain_text(choice)) for choice in choices[:26]]
    return ascii_uppercase[texts.index(normalise(gold))] if normalise(gold) in texts else None


def same_choice(prediction: str, gold: str, choices: Sequence[str]) -> bool:
    """Some benchmarks list the right option twice, and then both letters are right."""
    texts = dict(zip(ascii_uppercase, choices, strict=False))
    return prediction == gold or (bool(texts) and texts[prediction].strip() == texts[gold].strip())


def _letter(match: re.Match[str]) -> str:
    return (match["enclosed"] or match["capital"] or match["small"] or match["last"]).upper()


def _after(match: re.Match[str]) -> str:
    return match.string[match.end() : match.end() + 200]


def _opening_letter(text: str, choices: Sequence[str]) -> re.Match[str] | None:
    match = _OPENING_LETTER.match(text)
    if match is None or _letter(match) not in letters(choices):
        return None
    if match[0] in ("A", "I") and _WORD_AFTER.match(text, 1):  # the article, or the pronoun
        return None
    return match


def _mentioned(sentence: str, choices: Sequence[str]) -> list[str]:
    named = {_letter(match) for match in _MENTION.finditer(sentence) if not (match["negated"] or match["rejected"])}
    return sorted(named.intersection(letters(choices)))


def _by_text(sentence: str, choices: Sequence[str], stated: bool) -> list[str]:
    """The options whose text, or failing that whose value, the sentence gives."""
    options: dict[str, str] = {}  # text: its first letter
    for letter, choice in zip(ascii_uppercase, choices, strict=False):
        options.setdefault(normalise(plain_text(choice)), letter)
    rest = f" {' '.join(tokens(sentence))} "
    opening = f"{normalise(sentence)} "
    found = []
    for text in sorted(filter(None, options), key=len, reverse=True):  # "river bank" before "bank"
        if stated and opening.startswith(f"{text} ") and " or " not in rest.replace(text, ""):
            return [options[text]]
        for article in ("", "a ", "an ", "the "):
            rest = rest.replace(f" not {article}{text} ", " | ")
        if f" {text} " in rest:
            found.append(options[text])
            rest = rest.replace(f" {text} ", " | ")
    if found or not stated or not (number := stated_number(sentence)):
        return found
    values = {plain_text(choices[ascii_uppercase.index(letter)]): letter for letter in options.values()}
    return [letter for text, letter in values.items() if (only_number(text) or "").rstrip("%") == number.rstrip("%")]
