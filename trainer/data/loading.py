"""From `DataArguments` to a task and its three splits."""

import hashlib
import json
import logging
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from ...errors_cyclecot import CycleCoTError
from . import word_problems
from .arguments import DataArguments
from .benchmark_loading import load_benchmark
from .benchmarks import BENCHMARKS
from .columns import named_columns
from .example import AnswerKind, Example
from .own_data import BUILT_IN, load_own
from .source import Source
from .splits import SPLITS, balanced_sample, remove_overlaps, sample
from .task import Task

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

    def split(self, name: str, limit: int | None = None) -> list[Example]:
        """The split's examples, or a sample of `limit` that is the same for every model and every training seed."""
        if name not in SPLITS:
            raise CycleCoTError(f"There is no split {name!r}. Choose from: {', '.join(SPLITS)}.")
        if limit is not None and limit < 1:
            raise CycleCoTError(f"A sample of the {name} split needs at least 1 row, not {limit}.")
        source = self.testing if name == "test" else self.training
        if not source.splits.get(name):
            raise CycleCoTError(source.absent[name])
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
    for name, allowed in (("answer_kind", get_args(AnswerKind)), ("decimal_mark", ("point", "comma"))):
        if getattr(args, name) not in (None, *allowed):
            raise CycleCoTError(f"--{name} cannot be {getattr(args, name)!r}. Choose from: {', '.join(allowed)}.")
    if args.dataset in BUILT_IN and (args.eval_dataset or args.dataset) in BUILT_IN:
        given = [
            name for name in ("dataset_config", "dataset_split", "decimal_mark", "encoding") if getattr(args, name)
        ]
        if given := given + [f"{role}_column" for role in named_columns(args)]:
            raise CycleCoTError(f"--{given[0]} is for your own data, and {args.dataset} is built in. Remove the flag.")


def _load_eval_dataset(args: DataArguments, name: str, training: Source) -> Source:
    if name in BUILT_IN:
        return _load_built_in(name, args.data_dir)
    if args.dataset in BUILT_IN:
        return load_own(replace(args, dataset=name), test_only=True)
    # The flags were written for --dataset. Codes like 007 in the training rows make the test rows text too.
    config = args.dataset_config if name == args.dataset else None
    kind = "text" if training.task.kind == "text" and not args.answer_kind else args.answer_kind
    own = replace(args, dataset=name, dataset_config=config, dataset_split=None, answer_kind=kind)
    return load_own(own, test_only=True, strict_columns=False)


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


def load_data(args: DataArguments, whole_as_test: bool = False) -> Data:
    """Read and check all rows. With `whole_as_test`, a user's data is only scored, and a single file is not cut."""
    _check(args)
    name = args.eval_dataset
    if args.dataset in BUILT_IN:
        training = testing = _load_built_in(args.dataset, args.data_dir)
    else:
        training = testing = load_own(args, test_only=whole_as_test and not name, needs_test=not name)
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

    overrides: dict[str, Any] = {"base_instruction": args.base_instruction}
    overrides |= {"assistant_instruction": args.assistant_instruction, "kind": args.answer_kind}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    for source in [testing] if training is testing else [training, testing]:
        if source.columns:
            columns = ", ".join(f"{role} from {column!r}" for role, column in source.columns.items())
            how = "as set" if args.answer_kind else "inferred; --answer_kind sets it"
            logger.info("%s: %s. Kind of answer: %s (%s).", source.task.title, columns, source.task.kind, how)
    for note in notes:
        logger.warning("Note: %s", note)
    return Data(replace(testing.task, **overrides), replace(training.task, **overrides), notes, args, training, testing)
