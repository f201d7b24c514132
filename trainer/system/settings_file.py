"""Reading a YAML file of settings: a recipe or a study."""

from pathlib import Path
from typing import Any

import yaml

from ...model.errors import CycleCoTError

MOST_BYTES = 100_000
MOST_VALUES = 100_000  # once its aliases are spelled out


def read_settings(path: Path, kind: str, example: str) -> dict[str, Any]:
    if path.stat().st_size > MOST_BYTES:
        raise CycleCoTError(f"{path} is larger than {MOST_BYTES:,} bytes, so it is no {kind}. Is it your --dataset?")
    try:
        text = path.read_text("utf-8")
        if root := yaml.compose(text):
            _check(path, root)
        settings = yaml.safe_load(text)
    except CycleCoTError:
        raise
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
    return settings


def _check(path: Path, root: yaml.Node) -> None:
    """Refuse aliases that multiply, and two equal keys, of which YAML would keep the second and say nothing."""
    waiting, left = [root], MOST_VALUES
    while waiting:
        if isinstance(node := waiting.pop(), yaml.ScalarNode):
            continue
        if (left := left - len(node.value)) < 0:
            raise CycleCoTError(f"The aliases of {path} stand for over {MOST_VALUES:,} values. Write the settings out.")
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
            continue
        seen = set()
        for key, value in node.value:
            if (name := key.value if isinstance(key, yaml.ScalarNode) else key) in seen:
                raise CycleCoTError(f"{path}, line {key.start_mark.line + 1} sets {name} again. Keep one of the two.")
            seen.add(name)
            waiting += [key, value]
