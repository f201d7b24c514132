"""From `DataArguments` to a task and its three splits."""

import hashlib
import json
import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from ...model.errors import CycleCoTError, OutOfReachError
from . import word_problems
from .arguments import DataArguments
from .benchmark_loading import load_benchmark
from .benchmarks import BENCHMARKS, BUILT_IN
from .columns import named_columns
from .example import AnswerKind, Example, TargetFormat
from .in_memory import load_rows
from .own_data import TEST_ONLY, load_own
from .source import Source
from .splits import SPLITS, balanced_sample, remove_overlaps, sample
from .task import Task, labels_of

logger = logging.getLogger(__name__)


@dataclass
class Data:
    """`task` belongs to the test split and `train_task` to the other two. They differ where the sources do."""

    task: Task
    train_task: Task
    notes: list[str]
    args: DataArguments
    training: Source = field(repr=False)
    testing: Source = field(repr=False)

    @property
    def examples(self) -> list[Example]:
        """Those that training may see or, without any, the test rows."""
        return self.training.splits.get("train") or self.testing.splits.get("test", [])

    def split(self, name: str, limit: int | None = None) -> list[Example]:
        """The split's examples, or a sample of `limit` that is the same for every model and every training seed."""
        if name not in SPLITS:
            raise CycleCoTError(f"There is no split {name!r}. Choose from: {', '.join(SPLITS)}.")
        if limit is not None and limit < 1:
            raise CycleCoTError(f"A sample of the {name} split needs at least 1 row, not {limit}.")
        source = self.testing if name == "test" else self.training
        if not source.splits.get(name):
            raise (OutOfReachError if source.task.name in BENCHMARKS else CycleCoTError)(source.absent[name])
        return (balanced_sample if name == "train" and source.task.balanced else sample)(source.splits[name], limit)

    def describe(self) -> dict[str, Any]:
        """What is needed to repeat a run on this data. It is published, so a path is cut down to its last part."""
        arguments = {name: value for name, value in asdict(self.args).items() if value is not None}
        for name in arguments.keys() & {"dataset", "eval_dataset", "data_dir"}:
            path = Path(arguments[name]).expanduser()
            arguments[name] = path.name if path.is_absolute() else str(arguments[name])
        test = sorted(json.dumps(example.to_dict()) for example in self.testing.splits.get("test", ()))
        return {
            "task": self.task.name,
            "task_version": self.task.version,
            "answer_kind": self.task.kind,
            "source": self.testing.origin,
            **({"target_format": self.task.target_format} if self.task.target_format != "answer" else {}),
            "test_fingerprint": hashlib.sha256("\n".join(test).encode()).hexdigest()[:16],
            "train_task": self.train_task.name,
            "train_task_version": self.train_task.version,
            "arguments": arguments,
        }


def _load_built_in(name: str, data_dir: str | None) -> Source:
    if name in BENCHMARKS:
        return load_benchmark(BENCHMARKS[name], data_dir)
    return Source(word_problems.TASK, "generated", {split: word_problems.generate(split) for split in SPLITS})


def _check(args: DataArguments) -> None:
    """Recipes and Python callers get past the parser's own checks, and a flag that nothing would read is refused."""
    choices = {"answer_kind": get_args(AnswerKind), "target_format": get_args(TargetFormat)}
    for name, allowed in (choices | {"decimal_mark": ("point", "comma"), "replies": ("all", "last")}).items():
        if getattr(args, name) not in (None, *allowed):
            raise CycleCoTError(f"--{name} cannot be {getattr(args, name)!r}. Choose from: {', '.join(allowed)}.")
    if (size := args.test_size) is not None and not (0 < size < 1 or (1 <= size < math.inf and size % 1 == 0)):
        raise CycleCoTError(f"--test_size must be a share between 0 and 1, or a number of rows, not {size:g}.")
    for_own_data = {"test_size": args.test_size, "target_format verbatim": args.target_format == "verbatim"}
    if (args.eval_dataset or args.dataset) in BUILT_IN:
        reading = ("dataset_config", "dataset_split", "decimal_mark", "encoding", "replies")
        for_own_data |= {name: getattr(args, name) for name in reading}
        for_own_data |= {f"{role}_column": True for role in named_columns(args)}
    if args.dataset in BUILT_IN and (given := [name for name, value in for_own_data.items() if value]):
        raise CycleCoTError(f"--{given[0]} is for your own data, and {args.dataset} is built in. Remove the flag.")


def _load_eval_dataset(args: DataArguments, name: str, training: Source) -> Source:
    if name in BUILT_IN:
        return _load_built_in(name, args.data_dir)
    if args.dataset in BUILT_IN:
        return load_own(replace(args, dataset=name), TEST_ONLY, {})
    # The flags were written for --dataset. Codes like 007 in the training rows make the test rows text too.
    config = args.dataset_config if name == args.dataset else None
    task = training.task
    kind = args.answer_kind or (task.kind if task.kind in ("text", "label", "multi_label") else None)
    own = replace(args, dataset=name, dataset_config=config, dataset_split=None, answer_kind=kind)
    testing = load_own(replace(own, target_format=task.target_format), TEST_ONLY, {}, strict_columns=False)
    if testing.task.kind == task.kind:  # the same task, so the same prompt
        labels = task.labels and sorted({*task.labels, *(testing.task.labels or ())})
        prompt: dict[str, Any] = {"base_instruction": task.base_instruction, "system_prompt": task.system_prompt}
        testing.task = replace(testing.task, labels=labels, **prompt)
    return testing


def _load_stand_in(task: Task, data_dir: str | None) -> Source:
    """The training rows of a benchmark that has none. Scoring can go on without them."""
    other = BENCHMARKS[str(task.trained_on)]
    try:
        source = load_benchmark(other, data_dir)
    except CycleCoTError as error:
        why = f"{task.title} is trained on {other.task.title}. {error}"
        source = Source(other.task, "", {}, dict.fromkeys(SPLITS, why))
    source.notes.insert(
        0, f"{task.title} has no training set: its train and validation splits are {other.task.title}'s."
    )
    return source


def load_data(
    args: DataArguments,
    whole_as_test: bool = False,
    rows: Any = None,
    trained: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Data:
    """Read and check all rows: those that `args` names, or `rows` in memory.

    With `whole_as_test`, a user's data is only scored, and a single file is not cut. It is then read as the data of a
    model's training was, as far as it fits that model's config, `trained`.
    """
    _check(args)
    name = args.eval_dataset
    if rows is not None:
        training = testing = load_rows(rows, args, trained or {})
    elif args.dataset in BUILT_IN:
        training = testing = _load_built_in(args.dataset, args.data_dir)
    else:
        wanted = TEST_ONLY if whole_as_test and args.test_size is None else SPLITS
        training = testing = load_own(args, ("train", "validation") if name else wanted, trained or {})
    if training.task.trained_on:
        training = _load_stand_in(training.task, args.data_dir)
    if name:
        testing = _load_eval_dataset(args, name, training)
    notes = list(dict.fromkeys(training.notes + testing.notes))
    if training is not testing:
        splits = training.splits | {"test": testing.splits.get("test", [])}
        remove_overlaps(splits, notes)
        for split in ("train", "validation"):
            if training.splits.get(split):
                training.splits[split] = splits[split]
                training.absent[split] = f"Every {split} question is also in {name}. Give --eval_dataset other rows."

    given = {name: getattr(args, name) for name in ("base_instruction", "assistant_instruction", "system_prompt")}
    given["kind"] = args.answer_kind
    if args.answer_kind == "label" and not testing.task.labels:
        given["labels"] = labels_of(testing.splits.get("test", []))
    given = {name: value for name, value in given.items() if value is not None}
    if not quiet:
        how = "as set" if args.answer_kind else "inferred; --answer_kind sets it"
        for source in [testing] if training is testing else [training, testing]:
            if source.columns:
                logger.info(
                    "%s: %s. Kind of answer: %s (%s).", source.task.title, source.columns, source.task.kind, how
                )
        for note in notes:
            logger.warning("Note: %s", note)
    return Data(replace(testing.task, **given), replace(training.task, **given), notes, args, training, testing)
