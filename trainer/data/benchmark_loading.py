"""A benchmark's three splits, from the Hub or from `--data_dir`."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ...model.errors import CycleCoTError, OutOfReachError
from . import hub
from .benchmarks import Benchmark
from .example import Example
from .files import read_records, read_text
from .records import Record
from .source import Source
from .splits import SPLITS, cut_validation, remove_overlaps, template_key, wording_key
from .task import labels_of

FOR_TRAINING = ("train", "validation")  # a fault in these parts does not keep the test rows from being scored
MOST_LEFT_OUT = 0.01  # of their rows; with more, the file is the wrong one


def _on_hub(benchmark: Benchmark, source: Source) -> dict[str, list[Record]]:
    hub_id, way_out = source.origin, "Check the network, or pass --data_dir with a folder that holds its files."
    readers = hub.open_hub(hub_id, benchmark.task.hub_config, way_out, source.notes)
    if lacking := {name for names in benchmark.hub_splits.values() for name in names} - readers.keys():
        raise CycleCoTError(f"The Hub dataset {hub_id} has no split {min(lacking)!r}. Pass --data_dir instead.")
    if train := benchmark.files.get("train"):
        source.absent["train"] = (
            f"{source.task.title}'s training rows are not on the Hub. Pass --data_dir with {train[0]}."
        )
    return {part: [row for name in names for row in readers[name]()] for part, names in benchmark.hub_splits.items()}


def _in_folder(benchmark: Benchmark, folder: Path, source: Source) -> dict[str, Path]:
    if not folder.is_dir():
        raise CycleCoTError(f"--data_dir {folder} is not a folder. Correct it, or leave it out to use the Hub.")
    title, files = benchmark.task.title, {}
    for part, names in benchmark.files.items():
        if found := next((folder / name for name in names if (folder / name).is_file()), None):
            files[part] = found
            continue
        absent = f"{title}'s {'training' if part == 'train' else part} set is absent"
        source.notes.append(f"{absent}: --data_dir has no {names[0]}.")
        source.absent[part] = (
            f"{absent}: there is no {folder / names[0]}. Add the file, or leave out --data_dir to use the Hub. "
            f"To train on other data and score this, pass --eval_dataset {benchmark.task.name}."
        )
    if not files:
        expected = ", ".join(names[0] for names in benchmark.files.values())
        raise OutOfReachError(f"{folder} has no file of {title} ({expected}). Leave out --data_dir to use the Hub.")
    return files


def _read_file(benchmark: Benchmark, path: Path) -> list[Record]:
    if benchmark.tsv_as_lines and path.suffix == ".tsv":
        lines = enumerate(re.split(r"\r\n?|\n", read_text(path, [])), 1)
        return [Record({"line": text}, number, str(path)) for number, text in lines if text.strip()]
    return read_records(path, is_header=lambda names: "examples" not in names)


def _examples(benchmark: Benchmark, part: str, records: list[Record], notes: list[str]) -> list[Example]:
    title, found, published = benchmark.task.title, len(records), benchmark.sizes.get(part, len(records))
    if part == "train" and found < published:
        notes.append(f"{title}'s training set is partial: {found:,} of the published {published:,} rows.")
    elif found != published:
        notes.append(
            f"{title}{'' if part == 'all' else f' ({part})'} has {found:,} rows, not the published {published:,}, "
            "so scores cannot be compared with published ones."
        )
    examples, malformed, seen = [], [], Counter[str]()
    for index, record in enumerate(records):
        try:
            example = benchmark.convert(record.fields)
        except (CycleCoTError, LookupError, ValueError, TypeError, AttributeError) as error:
            cause = f"{error} is missing or wrong" if isinstance(error, KeyError) else str(error).rstrip(".")
            malformed.append(f"{record.unit} {record.line} ({cause})")
            if part in FOR_TRAINING and len(malformed) <= max(1, MOST_LEFT_OUT * len(records)):
                continue
            raise record.error(f"this is no row of {title} ({cause}). Get the file again.") from None
        id = str(example.id or f"{part}-{index}")
        seen[id] += 1
        examples.append(replace(example, id=id if seen[id] == 1 else f"{id}-{seen[id]}"))
    if malformed:
        notes.append(f"Left out {len(malformed):,} of {title}'s {part} rows as malformed, such as {malformed[0]}.")
    return examples


def load_benchmark(benchmark: Benchmark, data_dir: str | None) -> Source:
    task = benchmark.task
    data_dir = (data_dir or (None if task.hub_id else ".")) if benchmark.files else None
    source = Source(task, "data_dir" if data_dir else str(task.hub_id), {})
    parts = _in_folder(benchmark, Path(data_dir).expanduser(), source) if data_dir else _on_hub(benchmark, source)
    for part, found in parts.items():
        try:
            records = _read_file(benchmark, found) if isinstance(found, Path) else found
            examples = _examples(benchmark, part, records, source.notes)
        except CycleCoTError as error:
            if part not in FOR_TRAINING:
                raise
            source.notes.append(f"{task.title}'s {part} split cannot be read, and was left out.")
            source.absent[part] = str(error)  # it waits until the split is asked for
            continue
        source.splits |= benchmark.cut(examples, source.notes) if benchmark.cut and part == "all" else {part: examples}
    if task.kind == "label":
        source.task = replace(task, labels=labels_of([one for part in source.splits.values() for one in part]))
    remove_overlaps(source.splits, source.notes, benchmark.overlap)
    if "train" in source.splits:
        source.absent.pop("train", None)
        if "validation" not in source.splits:
            cut_validation(source.splits, template_key if benchmark.has_templates else wording_key)
    elif "train" in source.absent:
        source.absent.setdefault("validation", source.absent["train"])
    for split in SPLITS:
        source.absent.setdefault(split, f"{task.title} has too few rows for a {split} split. Get its files again.")
    return source
