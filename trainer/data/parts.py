"""A user's file, folder or Hub dataset as a table of records for each split."""

import difflib
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from . import hub
from .arguments import DataArguments
from .benchmarks import BUILT_IN
from .files import SUFFIXES, read_records
from .records import SPLIT_NAMES, Readers, Record


def read_tables(
    readers: Readers, args: DataArguments, wanted: Sequence[str], notes: list[str], without: str = ""
) -> dict[str, list[Record]]:
    """Those of the `wanted` splits that the source has, of which it needs the first. One table alone is "all"."""
    tables = {}
    for split, name in _choose(list(readers), args, wanted, notes, without).items():
        tables[split] = readers[name]()
        if not tables[split]:
            place = args.dataset if len(readers) == 1 else f"The split {name!r} of {args.dataset}"
            raise CycleCoTError(f"{place} has no rows. Write them in a table below a header.")
    return tables


def open_splits(args: DataArguments, notes: list[str], **reading: Any) -> Readers:
    """A reader for each split, by the source's own name for it. `reading` is for `read_records`."""
    reading |= {"sheet": args.dataset_config, "notes": notes, "encoding": args.encoding}
    read: Callable[[Path], list[Record]] = partial(read_records, **reading)
    name, path = args.dataset, Path(args.dataset).expanduser()
    if not name.strip() or not path.exists():
        if path.suffix.lower() not in SUFFIXES and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
            way_out = (
                "Check the id or path, the network and your token (`hf auth login`). --dataset_config sets a config."
            )
            return hub.open_hub(name, args.dataset_config, way_out, notes)
        close = [] if path.suffix else difflib.get_close_matches(name.lower(), BUILT_IN, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Give a path, owner/name, or one of: {', '.join(BUILT_IN)}."
        raise CycleCoTError(f"There is no file, folder or benchmark {name!r}. {hint}")
    if args.dataset_config and path.suffix.lower() != ".xlsx":
        raise CycleCoTError(f"--dataset_config is for a Hub dataset or a workbook, and {name} is neither. Remove it.")
    if path.is_dir():
        is_saved = (path / "dataset_dict.json").is_file() or (path / "state.json").is_file()
        return hub.open_saved(path) if is_saved else _open_folder(path, read, notes)
    splits: dict[str, list[Record]] = {}
    for record in read(path):
        splits.setdefault(record.split, []).append(record)
    if args.dataset_split and len(splits) < 2:
        raise CycleCoTError(f"--dataset_split is for data with splits, and {name} is a file without. Remove it.")
    return {split: records.copy for split, records in splits.items()} or {"train": list}


def _open_folder(folder: Path, read: Callable[[Path], list[Record]], notes: list[str]) -> Readers:
    readers: Readers = {}
    others = []
    for file in sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in SUFFIXES):
        if (name := file.stem.lower()) in readers:
            raise CycleCoTError(f"{folder} has two files for the split {name!r}. Keep one, or name a file.")
        if any(name in names for names in SPLIT_NAMES.values()):
            readers[name] = partial(read, file)
        else:
            others.append(repr(file.name))
    if not readers:
        raise CycleCoTError(
            f"{folder} is no saved dataset, and has no file such as train.jsonl or test.csv. Name a file, or for a "
            "folder of benchmarks, pass it as --data_dir with a benchmark's name."
        )
    if others:
        notes.append(f"{folder}: not used, since they are not named for a split: {', '.join(others)}.")
    return readers


def _choose(
    present: list[str], args: DataArguments, wanted: Sequence[str], notes: list[str], without: str
) -> dict[str, str]:
    """For each of our splits, its name in the source."""
    if args.dataset_split not in (None, "", *present):
        raise CycleCoTError(f"{args.dataset} has no split {args.dataset_split!r}. It has: {', '.join(present)}.")
    if args.dataset_split or len(present) == 1:
        return {"all": args.dataset_split or present[0]}
    chosen = {ours: name for ours, names in SPLIT_NAMES.items() for name in reversed(names) if name in present}
    if others := ", ".join(repr(name) for name in present if name not in chosen.values()):
        notes.append(f"These splits are not used: {others}. --dataset_split chooses one.")
    chosen.pop(without, None)
    if "test" in wanted and "test" not in chosen and "validation" in chosen:
        chosen["test"] = chosen.pop("validation")
        notes.append(f"There is no test split with answers, so the split {chosen['test']!r} is scored.")
    if wanted[0] not in chosen:
        raise CycleCoTError(
            f"{args.dataset} has no {wanted[0]} split with answers. Set --dataset_split to: {', '.join(present)}."
        )
    return {ours: name for ours, name in chosen.items() if ours in wanted}
