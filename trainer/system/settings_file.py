"""Reading a YAML file of settings: a recipe or a study."""

from pathlib import Path
from typing import Any

import yaml

from ...errors_cyclecot import CycleCoTError

MOST_BYTES = 100_000


def read_settings(path: Path, kind: str, example: str) -> dict[str, Any]:
    if path.stat().st_size > MOST_BYTES:
        raise CycleCoTError(f"{path} is larger than {MOST_BYTES:,} bytes, so it is no {kind}. Is it your --dataset?")
    try:
        text = path.read_text("utf-8")
        root: Any = yaml.compose(text)
        settings = yaml.safe_load(text)
    except UnicodeDecodeError:
        raise CycleCoTError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "it cannot be read"
        raise CycleCoTError(
            f"{path}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: {problem}."
        ) from None
    if not isinstance(settings, dict) or not all(isinstance(key, str) for key in settings):
        raise CycleCoTError(f"{path} must hold one setting on each line, such as `{example}`.")
    _refuse_repeats(path, root)
    return settings


def _refuse_repeats(path: Path, root: yaml.Node) -> None:
    """Of two equal keys, YAML would keep the second and say nothing."""
    waiting, visited = [root], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.ScalarNode) or id(node) in visited:
            continue
        visited.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
            continue
        seen = set()
        for key, value in node.value:
            if key.value in seen:
                line = key.start_mark.line + 1
                raise CycleCoTError(f"{path}, line {line} sets {key.value} again. Keep one of the two.")
            seen.add(key.value)
            waiting.append(value)
