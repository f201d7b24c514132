"""A user's file, folder or Hub dataset as a task with three splits."""

import difflib
import gc
import re
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from ..scoring.labels import label_key
from . import hub, word_problems
from .answers import Entry, infer_format, settle_answers, take_whole_replies
from .arguments import DataArguments
from .benchmarks import BENCHMARKS
from .columns import NEEDED, Columns, fitting, has_columns, named_columns, plain
from .example import AnswerKind, Example, TargetFormat, transcript
from .files import SUFFIXES, read_records
from .records import Record
from .rows import filled_columns, read_entries
from .source import Source
from .splits import SPLITS, cut_validation, hold_out, remove_overlaps
from .task import own_task

BUILT_IN = ChainMap[str, Any]({word_problems.TASK.name: None}, BENCHMARKS).keys()  # also those registered later
SPLIT_NAMES = {"train": ("train",), "validation": ("validation", "valid", "val", "dev"), "test": ("test",)}
Parts = dict[str, Callable[[], list[Record]]]  # a reader for each split that the source has


def _open_folder(folder: Path, read: Callable[[Path], list[Record]], notes: list[str]) -> Parts:
    parts: Parts = {}
    others = []
    for file in sorted(folder.iterdir()):
        name = file.stem.lower()
        if file.suffix.lower() in SUFFIXES and any(name in names for names in SPLIT_NAMES.values()):
            if name in parts:
                raise CycleCoTError(f"{folder} has two files for the split {name!r}. Keep one, or name a file.")
            parts[name] = partial(read, file)
        elif file.suffix.lower() in SUFFIXES and not name.startswith("."):
            others.append(repr(file.name))
    if not parts:
        raise CycleCoTError(
            f"{folder} is no saved dataset, and has no file such as train.jsonl or test.csv. Name a file, or for a "
            "folder of benchmarks, pass it as --data_dir with a benchmark's name."
        )
    if others:
        notes.append(f"{folder}: not used, since they are not named for a split: {', '.join(others)}.")
    return parts


def open_parts(
    args: DataArguments, notes: list[str], earlier: Mapping[str, str], needed: Collection[str] = NEEDED
) -> Parts:
    name, path = args.dataset, Path(args.dataset).expanduser()
    is_header = partial(has_columns, named={**earlier, **named_columns(args)}, needed=needed)
    read = partial(read_records, is_header=is_header, sheet=args.dataset_config, notes=notes, encoding=args.encoding)
    if not name.strip() or not path.exists():
        if path.suffix.lower() in SUFFIXES or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
            close = difflib.get_close_matches(name.lower(), BUILT_IN, n=1) if not path.suffix else []
            hint = (
                f"Did you mean {close[0]}?" if close else f"Give a path, owner/name, or one of: {', '.join(BUILT_IN)}."
            )
            raise CycleCoTError(f"There is no file, folder or benchmark {name!r}. {hint}")
        way_out = "Check the id or path, the network and your token (`hf auth login`). --dataset_config sets a config."
        datasets = hub.open_hub(name, args.dataset_config, way_out, notes)
    elif args.dataset_config and path.suffix.lower() != ".xlsx":
        raise CycleCoTError(f"--dataset_config is for a Hub dataset or a workbook, and {name} is neither. Remove it.")
    elif not path.is_dir():
        if args.dataset_split:
            raise CycleCoTError(f"--dataset_split is for a Hub dataset or a folder, and {name} is a file. Remove it.")
        return {"train": partial(read, path)}
    elif hub.is_saved_dataset(path):
        datasets = hub.open_saved(path)
    else:
        return _open_folder(path, read, notes)
    return {split: partial(hub.dataset_records, rows, f"{name}, split {split}") for split, rows in datasets.items()}


def choose_parts(
    parts: Parts, args: DataArguments, test_only: bool, needs_test: bool, notes: list[str]
) -> dict[str, str]:
    """For each of our splits that the source supplies, its name there. "all" is a source that is used as one file."""
    if args.dataset_split and args.dataset_split not in parts:
        raise CycleCoTError(f"{args.dataset} has no split {args.dataset_split!r}. It has: {', '.join(parts)}.")
    if args.dataset_split or len(parts) == 1:
        return {"all": args.dataset_split or next(iter(parts))}
    chosen = {ours: name for ours, names in SPLIT_NAMES.items() for name in reversed(names) if name in parts}
    if others := ", ".join(repr(name) for name in parts if name not in chosen.values()):
        notes.append(f"These splits are not used: {others}. --dataset_split chooses one.")
    if needs_test and "test" not in chosen and "validation" in chosen:
        chosen["test"] = chosen.pop("validation")
        notes.append(f"There is no test split, so the split {chosen['test']!r} is scored.")
    if ("test" if test_only else "train") not in chosen:
        raise CycleCoTError(
            f"{args.dataset} has no {'test' if test_only else 'train'} split. "
            f"Set --dataset_split to one of: {', '.join(parts)}."
        )
    if test_only:
        return {"test": chosen["test"]}
    return {ours: name for ours, name in chosen.items() if needs_test or ours != "test"}


def _test_rows(size: float | None, rows: int) -> int:
    count = min(rows // 10, 1000) if size is None else round(size * rows if size < 1 else size)
    if size is not None and count > rows - 2:
        raise CycleCoTError(f"--test_size {size:g} leaves too few of the {rows:,} rows to train on. Lower it.")
    return max(1, count)


def _divide(source: Source, test_only: bool, needs_test: bool, test_size: float | None) -> None:
    """Cut the splits that the source lacks from its training rows."""
    splits = source.splits
    if test_only:
        if "all" in splits:
            splits["test"], source.is_whole = splits.pop("all"), True
        why = f"{source.task.title} was opened only to be scored. Use its test split."
        source.absent = dict.fromkeys(("train", "validation"), why)
        return
    if "all" in splits:
        splits["train"] = splits.pop("all")
    else:
        remove_overlaps(splits, source.notes)
    if needs_test and "test" not in splits:
        splits["train"], splits["test"] = hold_out(splits["train"], _test_rows(test_size, len(splits["train"])))
        source.notes.append(f"Held out {len(splits['test']):,} of the rows as the test split, with a fixed seed.")
    elif test_size is not None:
        raise CycleCoTError("--test_size cuts test rows from the training rows, and these are given. Leave it out.")
    if "validation" not in splits:
        cut_validation(splits)
    why = "has too few different questions to give train, validation and test one each. Add rows."
    source.absent = dict.fromkeys(SPLITS, f"{source.task.title} {why}")


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Rows hold no cycles, and the collector's passes over all rows so far make loading worse than linear."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def load_own(
    args: DataArguments,
    test_only: bool,
    needs_test: bool = True,
    strict_columns: bool = True,
    parts: Parts | None = None,
    trained: Mapping[str, Any] | None = None,
) -> Source:
    """Read `args.dataset`, or the `parts` that it only names.

    Without `strict_columns`, a column flag that fits nothing gives way to the usual names. So do the columns in
    `trained`, the config of the model that is to be scored. Its labels are also these rows'.
    """
    notes: list[str] = []
    trained = trained or {}
    earlier = trained.get("task_columns") or {}
    is_in_memory, parts = parts is not None, parts or open_parts(args, notes, earlier)
    tables = _read_tables(parts, choose_parts(parts, args, test_only, needs_test, notes), args.dataset)
    entries, columns, task_columns = _read_entries(tables, args, strict_columns, trained, notes)
    everything = [entry for part in entries.values() for entry in part]
    known = _known_labels(everything, trained.get("answer_labels") or [], args.answer_kind, test_only, notes)
    kind = settle_answers(everything, args.answer_kind or ("label" if known else None), args.decimal_mark, notes)
    target_format = _settle_format(everything, kind, args.target_format, [] if trained else notes)
    splits = {split: [entry.example(target_format) for entry in part] for split, part in entries.items()}
    if test_only:
        splits = {split: as_once_trained(part, trained, notes) for split, part in splits.items()}

    name, title, on_hub = (args.dataset, args.dataset, {}) if is_in_memory else _origin(args, notes)
    examples = [example for part in splits.values() for example in part]
    task = own_task(name, title, kind, examples, columns=task_columns, **on_hub)
    labels = task.labels and sorted({*known, *task.labels})
    task = replace(task, labels=labels, system_prompt=task.system_prompt or trained.get("system_prompt"))
    source = Source(task, task.title, splits, notes=notes, columns=columns.describe())
    _divide(source, test_only, needs_test, args.test_size)
    return source


def _read_tables(parts: Parts, chosen: dict[str, str], dataset: str) -> dict[str, list[Record]]:
    tables = {}
    for split, name in chosen.items():
        tables[split] = parts[name]()
        if not tables[split]:
            place = dataset if len(parts) == 1 else f"The split {name!r} of {dataset}"
            raise CycleCoTError(f"{place} has no rows. It needs a question and an answer, in a table below a header.")
    return tables


def _read_entries(
    tables: dict[str, list[Record]], args: DataArguments, is_strict: bool, trained: Mapping[str, Any], notes: list[str]
) -> tuple[dict[str, list[Entry]], Columns, dict[str, str]]:
    """Each split's rows, and the columns that they were read from, also as a model's config keeps them."""
    filled = filled_columns(record for records in tables.values() for record in records)
    entries = {}
    for split, records in tables.items():
        named = named_columns(args)
        if not is_strict:
            named = {role: name for role, name in named.items() if not name} | fitting(named, records[0].fields)
        named = as_in_training(trained, named, records[0].fields, notes)
        try:
            entries[split], columns = read_entries(records, named, args.answer_kind, filled, notes)
        except CycleCoTError as error:
            hint = " --dataset_split uses one split alone." if split != "all" else ""
            raise CycleCoTError(f"{error}{hint}") from None
    return entries, columns, _columns_of_task(columns, records[0].fields)


def _known_labels(
    entries: list[Entry], labels: list[str], kind: AnswerKind | None, test_only: bool, notes: list[str]
) -> list[str]:
    """A model's labels, if they are also these rows'. The rows then take the model's spelling of them."""
    if not labels:
        return []
    spelled = {label_key(label): label for label in labels}
    known = [entry for entry in entries if label_key(entry.answer) in spelled]
    if test_only and not known:
        notes.append("None of these answers is a label that the model learned. --answer_column names another column.")
    goes_on = kind == "label" and not test_only
    if kind not in (None, "label") or not (goes_on or len(known) > len(entries) / 2):
        return []
    for entry in known:
        label = spelled[label_key(entry.answer)]
        entry.answer, entry.written = label, label if entry.written == entry.answer else entry.written
    return labels


def _settle_format(
    entries: list[Entry], kind: AnswerKind, given: TargetFormat | None, notes: list[str]
) -> TargetFormat:
    target_format = given or infer_format(entries, kind)
    if target_format == "verbatim" and not given:
        why = {"json": "are JSON", "label": "are labels"}.get(kind, "state no answer")
        notes.append(
            f"The replies {why}, so the target format is verbatim: each reply as written. "
            '--target_format answer puts "The answer is" before them.'
        )
    if (target_format, kind) == ("verbatim", "text"):
        take_whole_replies(entries)
    return target_format


def _origin(args: DataArguments, notes: list[str]) -> tuple[str, str, dict[str, Any]]:
    """The task's name, title and place on the Hub. The notes lose a full path: they are published in the card."""
    if not (path := Path(args.dataset).expanduser()).exists():
        return args.dataset, args.dataset, {"hub_id": args.dataset, "hub_config": args.dataset_config}
    title = path.resolve().name if path.is_dir() else path.name
    if path.is_absolute():
        notes[:] = [note.replace(str(path), title) for note in notes]
    stem = Path(title).stem
    return f"own_{stem}" if stem in BUILT_IN else stem, title, {}  # gsm8k.csv is not the benchmark


def as_in_training(
    trained: Mapping[str, Any], named: Mapping[str, str], names: Collection[str], notes: list[str]
) -> dict[str, str]:
    """The columns that flags name, and else those that a model was trained on, as far as they are among `names`.

    Rows that have the column of its questions get no role that its training lacked. Others go by the usual names.
    """
    earlier = trained.get("task_columns") or {}
    present = fitting(earlier, names)
    if "context" not in named and plain(present.get("context", "-")) != plain(earlier.get("context", "-")):
        notes.append(f"The model was trained with the context {earlier['context']}, which these rows lack.")
    lacked = untrained_roles(trained) if "question" in present else []
    return dict.fromkeys(lacked, "") | present | dict(named)


def untrained_roles(trained: Mapping[str, Any]) -> list[str]:
    """No column is recorded for an absent context, nor for options that have a column each, such as A, B and C."""
    unrecorded = {"context": ""} if trained.get("answer_kind") == "choice" else {"context": "", "choices": ""}
    return [role for role, name in (unrecorded | trained["task_columns"]).items() if not name]


def as_once_trained(examples: list[Example], trained: Mapping[str, Any], notes: list[str]) -> list[Example]:
    """A checkpoint that records no kind of answer is from a release which made each chat one user turn."""
    is_former = trained.get("task_name") not in (None, *BUILT_IN) and not trained.get("answer_kind")
    if not is_former or not any(example.history for example in examples):
        return examples
    notes.append("Each chat is joined into one user turn, as the release that trained this model did it.")
    return [replace(one, question=transcript(one.question, one.history), history=None) for one in examples]


def _columns_of_task(columns: Columns, names: Collection[str]) -> dict[str, str]:
    """As the flags would name them, with "" for a role that had no column."""
    spelled = {plain(name): name for name in names}
    found = {role: (name,) for role in ("question", "choices", "answer") if (name := columns.roles.get(role))}
    found = {role: names for role, names in found.items() if role == "question" or names != found["question"]}
    roles: dict[str, tuple[str, ...]] = found | ({"context": columns.contexts} if columns.contexts else {})
    roles |= {role: () for role in ("choices", "system", "history") if role not in columns.describe()}
    return {role: ",".join(spelled.get(name, name) for name in its_names) for role, its_names in roles.items()}
