"""Commands that are printed for the user to run, in this platform's shell."""

import re
import shlex
import sys


def command_line(*words: object) -> str:
    """On Windows, in the quotes that cmd and PowerShell share."""
    return " ".join(map(_for_windows if sys.platform == "win32" else shlex.quote, map(str, words)))


def can_be_quoted(text: str) -> bool:
    """Between double quotes, cmd or PowerShell still acts on some characters, and they share no way to escape them."""
    return sys.platform != "win32" or not re.search(r'["%$`!\n\u201c-\u201e]', text)


def _for_windows(word: str) -> str:
    if re.fullmatch(r"[\w./\\:-]+", word):
        return word
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word) + '"'  # backslashes before a quote would escape it
