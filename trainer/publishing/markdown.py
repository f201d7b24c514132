"""Putting users' text into Markdown so that it stays text."""

import re

# An underscore between two letters is not markup, and names like learning_rate read better without a backslash.
MARKUP = re.compile(r"[\\`*\[\]<>|#&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


def one_line(value: object) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in str(value)).split())


def inline(value: object) -> str:
    """Text for a heading, a table's cell or a list's item."""
    return LIST_NUMBER.sub(r"\1\\\2", MARKUP.sub(r"\\\g<0>", one_line(value)))


def block(text: str, language: str = "text") -> str:
    """A code block whose fence is longer than any inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
