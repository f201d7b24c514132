"""Answers from a closed set."""

import re
from collections.abc import Sequence
from functools import lru_cache

from .statements import plain_text, sentences, statements
from .words import tokens


@lru_cache(maxsize=4096)
def label_key(text: str) -> str:
    """Equal for spellings of one label."""
    return " ".join(tokens(plain_text(text))) or text.strip()


@lru_cache(maxsize=8)
def _index(labels: tuple[str, ...]) -> tuple[dict[str, str], re.Pattern[str]]:
    """Each label by its words, and a pattern that finds them in prose, the longest first."""
    spelled = sorted(map(plain_text, labels), key=len, reverse=True)
    names = "|".join(r"[\s_-]+".join(map(re.escape, re.split(r"[\s_]+", label))) for label in spelled if label)
    pattern = (
        rf"(?P<denied>\b(?:not|no|than|isn't)(?: an?| the| about)? \W?)??(?<![\w+#-])(?P<label>{names})(?![\w+#-]|\.\d)"
    )
    return {label_key(label): label for label in labels}, re.compile(pattern, re.IGNORECASE)


def read_label(completion: str, labels: Sequence[str], is_whole_set: bool = True) -> str | None:
    """The label that the reply is, states, or opens with. Given the whole set, else the only one that it names."""
    if completion.strip() in labels:
        return completion.strip()
    by_words, pattern = _index(tuple(labels))
    text = plain_text(completion)
    stated = next((one.text for one in statements(text) if not one.is_remark or label_key(one.text) in by_words), None)
    for part in (text, stated, *sentences(stated or text)[:1]):
        if part and label_key(part) in by_words:
            return by_words[label_key(part)]
    if not is_whole_set:
        return None
    for part in filter(None, [*sentences(stated or "")[:1], text]):
        named = {by_words.get(label_key(found["label"])) for found in pattern.finditer(part) if not found["denied"]}
        if named:
            return named.pop() if len(named) == 1 else None
    return None
