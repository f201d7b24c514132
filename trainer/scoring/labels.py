"""Answers from a closed set."""

import re
from collections.abc import Sequence
from functools import lru_cache

from .statements import plain_text, sentences, statements
from .words import EXPLANATION, tokens

_LEAD_IN = re.compile(r"\A\W{0,3}+(?:the )?(?:label|category|class|intent|topic|sentiment)\**+(?: is\b|:)", re.I)


@lru_cache(maxsize=2**16)
def label_key(text: str) -> str:
    """Equal for spellings of one label."""
    return " ".join(tokens(plain_text(text))) or text.strip()


def read_label(completion: str, labels: Sequence[str]) -> str | None:
    """The label that the reply is, states, or opens with as a sentence. Prose may deny one that it only mentions."""
    if completion.strip() in labels:
        return completion.strip()
    by_words, text = {label_key(label): label for label in labels}, plain_text(completion)
    found = statements(_LEAD_IN.sub("Answer:", text))
    stated = next((one.text for one in found if not one.is_remark or label_key(one.text) in by_words), text)
    opening = "".join(sentences(stated)[:1])
    keys = (label_key(part) for part in (text, stated, opening, EXPLANATION.split(opening)[0]) if part)
    return next((by_words[key] for key in keys if key in by_words), None)
