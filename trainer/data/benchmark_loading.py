"""A benchmark's three splits, from the Hub or from `--data_dir`."""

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
from .splits import SPLITS, cut_validation, remove_overlaps
from .task import labels_of

FOR_TRAINING = ("train", "validation")  # a fault in these parts does not keep the test rows from being scored
MOST_LEFT_OUT = 0.01  # of their rows; with more, the file is the wrong one


def _from_hub(benchmark: Benchmark, notes: list[str]) -> dict[str, list[Record]]:
    hub_id = str(benchmark.task.hub_id)
    way_out = "Check the network, or pass --data_dir with a folder that holds the benchmark's files."
    datasets = hub.open_hub(hub_id, benchmark.task.hub_config, way_out, notes)
    parts: dict[str, list[Record]] = {}
    for part, names in benchmark.hub_splits.items():
        for name in names:
            if name not in datasets:
                raise CycleCoTError(f"The Hub dataset {hub_id} has no split {name!r}. Pass --data_dir instead.")
            parts.setdefault(part, []).extend(hub.dataset_records(datasets[name], f"{hub_id}, split {name}"))
    return parts


def _read_file(benchmark: Benchmark, path: Path) -> list[Record]:
    if benchmark.parse_tsv is None or path.suffix != ".tsv":
        return read_records(path, is_header=lambda names: "examples" not in names)
    lines = enumerate(read_text(path, []).split("\n"), 1)
    return [Record({"line": text}, number, str(path), separator="\t") for number, text in lines if text.strip()]


def _set_aside(source: Source, part: str, error: CycleCoTError) -> None:
    """The error waits until the split is asked for."""
    source.notes.append(f"{source.task.title}'s {part} split cannot be read, and was left out.")
    source.absent[part] = str(error)


def _from_folder(benchmark: Benchmark, folder: Path, source: Source) -> dict[str, list[Record]]:
    if not folder.is_dir():
        raise CycleCoTError(f"--data_dir {folder} is not a folder. Correct it, or leave it out to use the Hub.")
    title, parts = benchmark.task.title, {}
    for part, names in benchmark.files.items():
        if found := next((folder / name for name in names if (folder / name).is_file()), None):
            try:
                parts[part] = _read_file(benchmark, found)
            except CycleCoTError as error:
                if part not in FOR_TRAINING:
                    raise
                _set_aside(source, part, error)
            continue
        what = "training" if part == "train" else part
        source.notes.append(f"{title}'s {what} set is absent: --data_dir has no {names[0]}.")
        source.absent[part] = (
            f"{title}'s {what} set is absent: there is no {folder / names[0]}. Add the file, or leave out --data_dir "
            f"to use the Hub. To train on other data and score this, pass --eval_dataset {benchmark.task.name}."
        )
    if not any((folder / name).is_file() for names in benchmark.files.values() for name in names):
        expected = ", ".join(names[0] for names in benchmark.files.values())
        raise OutOfReachError(f"{folder} has no file of {title} ({expected}). Leave out --data_dir to use the Hub.")
    return parts


def _examples(benchmark: Benchmark, part: str, records: list[Record], notes: list[str]) -> list[Example]:
    examples, malformed = [], []
    seen: Counter[str] = Counter()
    for index, record in enumerate(records):
        try:
            row = (
                benchmark.parse_tsv(record.fields["line"])
                if benchmark.parse_tsv and record.separator
                else record.fields
            )
            example = benchmark.convert(row)
        except (CycleCoTError, LookupError, ValueError, TypeError, AttributeError) as error:
            cause = f"{error} is missing or wrong" if isinstance(error, KeyError) else str(error).rstrip(".")
            malformed.append(f"{record.unit} {record.line} ({cause})")
            if part in FOR_TRAINING and len(malformed) <= max(1, MOST_LEFT_OUT * len(records)):
                continue
            raise record.error(f"this is no row of {benchmark.task.title} ({cause}). Get the file again.") from None
        id = str(example.id or f"{part}-{index}")
        seen[id] += 1
        examples.append(replace(example, id=id if seen[id] == 1 else f"{id}-{seen[id]}"))
    if malformed:
        title = benchmark.task.title
        notes.append(f"Left out {len(malformed):,} of {title}'s {part} rows as malformed, such as {malformed[0]}.")
    return examples


def load_benchmark(benchmark: Benchmark, data_dir: str | None) -> Source:
    task = benchmark.task
    data_dir = (data_dir or (None if task.hub_id else ".")) if benchmark.files else None
    source = Source(task, "data_dir" if data_dir else str(task.hub_id), {})
    folder = data_dir and Path(data_dir).expanduser()
    parts = _from_folder(benchmark, folder, source) if folder else _from_hub(benchmark, source.notes)
    for part, records in parts.items():
        found, published = len(records), benchmark.sizes.get(part, len(records))
        if part == "train" and found < published:
            source.notes.append(
                f"{task.title}'s training set is partial: {found:,} of the published {published:,} rows."
            )
        elif found != published:
            source.notes.append(
                f"{task.title}{'' if part == 'all' else f' ({part})'} has {found:,} rows, not the published "
                f"{published:,}, so scores cannot be compared with published ones."
            )
        try:
            examples = _examples(benchmark, part, records, source.notes)
        except CycleCoTError as error:
            if part not in FOR_TRAINING:
                raise
            _set_aside(source, part, error)
            continue
        source.splits |= benchmark.cut(examples, source.notes) if benchmark.cut and part == "all" else {part: examples}
    if task.kind == "label":
        source.task = replace(task, labels=labels_of([one for part in source.splits.values() for one in part]))
    remove_overlaps(source.splits, source.notes, benchmark.overlap)
    if "train" in source.absent:
        source.absent.setdefault("validation", source.absent["train"])
    if "train" in source.splits and "validation" not in source.splits:
        cut_validation(source.splits, benchmark.group)
    if not data_dir and "train" in benchmark.files and "train" not in source.splits | source.absent:
        why = f"{task.title}'s training rows are not on the Hub. Pass --data_dir with {benchmark.files['train'][0]}."
        source.absent |= {"train": why, "validation": why}
    for split in SPLITS:
        source.absent.setdefault(split, f"{task.title} has too few rows for a {split} split. Get its files again.")
    return source
