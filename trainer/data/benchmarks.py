"""The benchmarks. To add one, declare it here and write its card in hub_cards/."""

import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from ...model.errors import CycleCoTError
from . import benchmark_cuts as cuts
from . import benchmark_rows as rows
from .example import AnswerKind, Example
from .splits import SPLITS, Key, Splits, template_key, wording_key
from .task import Task, usual_task


@dataclass(frozen=True)
class Benchmark:
    """A part is one of our splits, or "all" for rows that `cut` divides. Validation is cut from train if not given."""

    task: Task
    convert: Callable[[rows.Row], Example]
    files: Mapping[str, tuple[str, ...]]  # part: its file under --data_dir; the first that exists is read
    sizes: dict[str, int]  # part: its published number of rows
    # part: the Hub's splits that make it up
    hub_splits: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: {"train": ("train",), "test": ("test",)})
    cut: Callable[[list[Example], list[str]], Splits] | None = None
    group: Key = wording_key  # training rows with one key stay on one side of the validation cut
    parse_tsv: Callable[[str], dict[str, Any]] | None = None  # for a file that has no header
    families: Callable[[list[Example]], dict[str, str]] | None = None  # by id: intervals resample these, not rows
    overlap: Key = wording_key  # training rows with a test row's key are left out


def _declare(name: str, title: str, kind: AnswerKind, version: int, hub_id: str, **fields: Any) -> Task:
    return usual_task(name, title, kind, version, hub_id=hub_id, card=name, **fields)


_DECLARED = (
    Benchmark(
        _declare("gsm8k", "GSM8K", "number", version=1, hub_id="openai/gsm8k", hub_config="main"),
        convert=rows.marked_solution,
        files={"train": ("gsm8k/train.jsonl",), "test": ("gsm8k/test.jsonl",)},
        sizes={"train": 7473, "test": 1319},
    ),
    Benchmark(
        _declare("asdiv_aug", "ASDiv-Aug", "number", version=1, hub_id="xuyige/ASDiv-Aug"),
        convert=rows.marked_solution,
        files={"train": ("asdiv_aug/train.jsonl",), "test": ("asdiv_aug/test.jsonl",)},
        sizes={"train": 4183, "test": 1038},
        group=template_key,
    ),
    Benchmark(
        _declare("aqua", "AQuA", "choice", version=1, hub_id="deepmind/aqua_rat", hub_config="raw"),
        convert=rows.aqua,
        hub_splits={"train": ("train",), "validation": ("validation",), "test": ("test",)},
        files={
            "train": ("aqua/train.json", "aqua/train.tsv"),
            "validation": ("aqua/dev.json",),
            "test": ("aqua/test.json",),
        },
        sizes={"train": 97467, "validation": 254, "test": 254},
        parse_tsv=rows.flan_aqua_row,
    ),
    Benchmark(
        _declare("strategyqa", "StrategyQA", "yes_no", version=1, hub_id="tasksource/strategy-qa"),
        convert=rows.strategyqa,
        hub_splits={"all": ("train",)},
        files={"train": ("strategyqa/train.json",), "test": ("strategyqa/test.json",)},
        sizes={"all": 2290, "train": 1832, "test": 458},
        cut=cuts.last_fifth,
    ),
    Benchmark(
        _declare(
            "commonsenseqa",
            "CommonsenseQA",
            "choice",
            version=1,
            hub_id="tau/commonsense_qa",
            assistant_cue="The answer is (",
        ),
        convert=rows.commonsenseqa,
        hub_splits={"train": ("train",), "test": ("validation",)},  # the official test rows have no answers
        files={"train": ("commonsenseqa/train.jsonl",), "test": ("commonsenseqa/dev.jsonl",)},
        sizes={"train": 9741, "test": 1221},
    ),
    Benchmark(
        _declare(
            "date_understanding",
            "Date Understanding",
            "choice",
            version=1,
            hub_id="tasksource/bigbench",
            hub_config="date_understanding",
            trained_on="gsm8k",
            assistant_instruction="Work out the dates in this question.",
        ),
        convert=rows.date_understanding,
        hub_splits={"test": ("train", "validation")},
        files={"test": ("date_understanding/test.json",)},
        sizes={"test": 369},
    ),
    Benchmark(
        _declare("svamp", "SVAMP", "number", version=1, hub_id="ChilleD/SVAMP"),
        convert=rows.svamp,
        hub_splits={"all": ("train", "test")},  # that copy's own cut puts one story on both sides
        files={"all": ("extra/svamp.json",)},
        sizes={"all": 1000},
        cut=cuts.by_story,
        families=cuts.stories,
    ),
    Benchmark(
        _declare("svamp_1000", "SVAMP-1000", "number", version=1, hub_id="ChilleD/SVAMP"),
        convert=rows.mawps_asdiv_or_svamp,
        hub_splits={"all": ("train", "test")},
        files={"train": ("extra/mawps_asdiv_a_train.csv",), "all": ("extra/svamp.json",)},
        sizes={"train": 3138, "all": 1000, "test": 1000},
        cut=cuts.in_published_order,
        group=template_key,
        families=cuts.stories,
    ),
    Benchmark(
        _declare(
            "banking77",
            "Banking77",
            "label",
            version=1,
            hub_id="legacy-datasets/banking77",
            base_instruction='Name the intent of this message to a bank. Reply with "The answer is" and the intent.',
            assistant_instruction="Work out what this customer of a bank wants.",
            assistant_cue="The customer asks about",
            balanced=True,
        ),
        convert=rows.banking77,
        files={"train": ("banking77/train.csv",), "test": ("banking77/test.csv",)},
        sizes={"train": 10003, "test": 3080},
    ),
)
BENCHMARKS = {benchmark.task.name: benchmark for benchmark in _DECLARED}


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
    splits = dict(files or hub_splits or {"train": "train", "test": "test"})
    if name in ("word_problems", *(one.task.name for one in _DECLARED)):
        raise CycleCoTError(f"{name} is built in. Choose another name.")
    if kind not in get_args(AnswerKind):
        raise CycleCoTError(f"There is no kind of answer {kind!r}. Choose from: {', '.join(get_args(AnswerKind))}.")
    if not (files or hub_id) or not {"train", "test"} <= splits.keys() <= set(SPLITS):
        raise CycleCoTError("A benchmark needs files or a hub_id, with the splits train, test and maybe validation.")
    on_hub: dict[str, tuple[str, ...]] = {
        split: (theirs,) for split, theirs in (hub_splits or {"train": "train", "test": "test"}).items()
    }
    paths: dict[str, tuple[str, ...]] = {split: (str(path),) for split, path in (files or {}).items()}
    declared = usual_task(name, task.pop("title", name), kind, hub_id=hub_id, **task)
    BENCHMARKS[name] = Benchmark(declared, convert, paths, {}, on_hub if hub_id else {}, overlap=_in_any_form)
