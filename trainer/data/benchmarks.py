"""The benchmarks: those of benchmarks.yaml, and those that a program registers."""

import unicodedata
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_args

import yaml

from ...model.errors import CycleCoTError
from . import benchmark_rows as rows
from .example import AnswerKind, Example
from .splits import SPLITS, Key, Splits, wording_key
from .task import Task, usual_task

USUAL_SPLITS = {"train": "train", "test": "test"}


@dataclass(frozen=True)
class Benchmark:
    """A part is one of our splits, or "all" for rows that `cut` divides. Validation is cut from train if not given."""

    task: Task
    convert: Callable[[rows.Row], Example]
    files: Mapping[str, list[str]]  # part: its file under --data_dir; the first that exists is read
    hub_splits: Mapping[str, list[str]]  # part: the Hub's splits that make it up
    sizes: dict[str, int] = field(default_factory=dict)  # part: its published number of rows
    cut: Callable[[list[Example], list[str]], Splits] | None = None
    has_templates: bool = False  # rows that differ only in their numbers stay on one side of the validation cut
    tsv_as_lines: bool = False  # its .tsv file has no header, and `convert` gets each line in the field "line"
    families: Callable[[list[Example]], dict[str, str]] | None = None  # by id: intervals resample these, not rows
    overlap: Key = wording_key  # training rows with a test row's key are left out


def _declare(name: str, declared: dict[str, Any]) -> Benchmark:
    """What is no field of the benchmark is one of its task."""
    task: dict[str, Any] = {"title": name, "hub_splits": USUAL_SPLITS} | declared
    own = {one.name: task.pop(one.name) for one in fields(Benchmark) if one.name in task}
    for key in ("files", "hub_splits"):
        own[key] = {part: names if isinstance(names, list) else [str(names)] for part, names in own[key].items()}
    own |= {key: getattr(rows, function) for key, function in own.items() if isinstance(function, str)}
    return Benchmark(usual_task(name, **task), **own)


_SHIPPED = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
BENCHMARKS = {name: _declare(name, declared | {"card": name}) for name, declared in _SHIPPED.items()}
BUILT_IN = ChainMap[str, Any]({"word_problems": None}, BENCHMARKS).keys()  # also those registered later


def _in_any_form(example: Example) -> str:
    return wording_key(replace(example, question=unicodedata.normalize("NFKC", example.question)))


def register_benchmark(
    name: str,
    convert: Callable[[rows.Row], Example],
    *,
    kind: AnswerKind,
    files: Mapping[str, str] | None = None,
    hub_id: str | None = None,
    hub_splits: Mapping[str, str] | None = None,
    **task: Any,
) -> None:
    """Let `dataset=name` load a benchmark of your own, in this process.

    Args:
        name: What results and cards call it.
        convert: Makes an [`Example`] of a row.
        kind: How answers are compared: "number", "choice", "yes_no", "text", "label", "math" or "json".
        files: For "train", "test" and optionally "validation", a file under `data_dir` or the working folder.
        hub_id, hub_splits: Or a Hub dataset, and its name for each of those splits. By default, "train" and "test".
        **task: Any of `title`, `version`, `hub_config`, `base_instruction`, `assistant_instruction`, `assistant_cue`.

    Example:
        >>> files = {"train": "train.csv", "test": "test.csv"}
        >>> register_benchmark("capitals", lambda row: Example(row["country"], row["city"]), kind="text", files=files)
    """
    hub_splits = hub_splits or USUAL_SPLITS
    if name in ("word_problems", *_SHIPPED):
        raise CycleCoTError(f"{name} is built in. Choose another name.")
    if kind not in get_args(AnswerKind):
        raise CycleCoTError(f"There is no kind of answer {kind!r}. Choose from: {', '.join(get_args(AnswerKind))}.")
    if not (files or hub_id) or not {"train", "test"} <= set(files or hub_splits) <= set(SPLITS):
        raise CycleCoTError("A benchmark needs files or a hub_id, with the splits train, test and maybe validation.")
    given = {"convert": convert, "kind": kind, "files": files or {}, "hub_id": hub_id, "hub_splits": hub_splits}
    BENCHMARKS[name] = _declare(name, task | given | {"overlap": _in_any_form})
