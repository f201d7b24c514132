"""A user's file, folder or Hub dataset as a task with three splits."""

import difflib
import gc
import re
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ...errors_cyclecot import CycleCoTError
from . import hub, word_problems
from .answers import settle_answers
from .arguments import DataArguments
from .benchmarks import BENCHMARKS
from .columns import fitting, has_columns, named_columns
from .files import SUFFIXES, read_records
from .records import Record
from .rows import filled_columns, read_drafts
from .source import Source
from .splits import SPLITS, cut_validation, hold_out, remove_overlaps
from .task import usual_task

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


def _open(args: DataArguments, notes: list[str]) -> Parts:
    name, path = args.dataset, Path(args.dataset).expanduser()
    is_header = partial(has_columns, named=named_columns(args))
    read = partial(read_records, is_header=is_header, sheet=args.dataset_config, notes=notes, encoding=args.encoding)
    if not name.strip() or not path.exists():
        if path.suffix.lower() in SUFFIXES or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
            close = difflib.get_close_matches(name.lower(), BUILT_IN, n=1) if not path.suffix else []
            hint = (
                f"Did you mean {close[0]}?" if close else f"Give a path, owner/name, or one of: {', '.join(BUILT_IN)}."
            )
            raise CycleCoTError(f"There is no file, folder or benchmark {name!r}. {hint}")
        way_out = "Check the id or path, the network and your token (`hf auth login`). --dataset_config sets a config."
        datasets = hub.open_hub(name, args.dataset_config, way_out)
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


def _choose(parts: Parts, args: DataArguments, test_only: bool, needs_test: bool, notes: list[str]) -> dict[str, str]:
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


def _divide(source: Source, test_only: bool, needs_test: bool) -> None:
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
        splits["train"], splits["test"] = hold_out(splits["train"], max(1, min(len(splits["train"]) // 10, 1000)))
        source.notes.append(f"Held out {len(splits['test']):,} of the rows as the test split, with a fixed seed.")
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
def load_own(args: DataArguments, test_only: bool, needs_test: bool = True, strict_columns: bool = True) -> Source:
    """Read `args.dataset`. Without `strict_columns`, a column flag that fits nothing gives way to the usual names."""
    notes: list[str] = []
    parts = _open(args, notes)
    tables = {}
    for split, name in _choose(parts, args, test_only, needs_test, notes).items():
        tables[split] = parts[name]()
        if not tables[split]:
            place = args.dataset if len(parts) == 1 else f"The split {name!r} of {args.dataset}"
            raise CycleCoTError(f"{place} has no rows. It needs a question and an answer, in a table below a header.")
    filled = filled_columns(record for records in tables.values() for record in records)
    drafts = {}
    for split, records in tables.items():
        named = named_columns(args) if strict_columns else fitting(named_columns(args), records[0].fields)
        try:
            drafts[split], columns = read_drafts(records, named, args.answer_kind, filled, notes)
        except CycleCoTError as error:
            hint = " --dataset_split uses one split alone." if split != "all" else ""
            raise CycleCoTError(f"{error}{hint}") from None
    everything = [draft for part in drafts.values() for draft in part]
    kind = settle_answers(everything, args.answer_kind, args.decimal_mark, notes)

    path = Path(args.dataset).expanduser()
    if path.exists():
        title = path.resolve().name if path.is_dir() else path.name
        stem = Path(title).stem  # a file called gsm8k.csv must not pass for the benchmark
        task = usual_task(f"own_{stem}" if stem in BUILT_IN else stem, title, kind)
        if path.is_absolute():  # notes are published in the model card
            notes = [note.replace(str(path), title) for note in notes]
    else:
        task = usual_task(args.dataset, args.dataset, kind, hub_id=args.dataset, hub_config=args.dataset_config)
    splits = {split: [draft.example() for draft in part] for split, part in drafts.items()}
    source = Source(task, task.title, splits, notes=notes, columns=columns.describe())
    _divide(source, test_only, needs_test)
    return source
