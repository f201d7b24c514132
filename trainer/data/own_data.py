"""A user's rows as a task with three splits."""

import gc
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from .answers import Entry, settle_answers, settle_format
from .arguments import DataArguments
from .benchmarks import BUILT_IN
from .columns import fitting, has_columns, named_columns, plain
from .example import AnswerKind, Example, transcript
from .labels import class_key
from .parts import open_splits, read_tables
from .reading import read_entries
from .records import NoAnswersError, Record
from .rows import RowReader, filled_columns
from .source import Source
from .splits import SPLITS, cut_validation, hold_out, remove_overlaps
from .task import own_task

TEST_ONLY = ("test",)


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
    wanted: Sequence[str],
    trained: Mapping[str, Any],
    records: list[Record] | None = None,
    strict_columns: bool = True,
) -> Source:
    """The `wanted` splits of `args.dataset`, or of the `records` that it only names.

    Without `strict_columns`, a column flag that fits nothing gives way to the usual names. So do the columns in
    `trained`, the config of the model that is to be scored. Its labels are also these rows'.
    """
    notes: list[str] = []
    is_header = partial(has_columns, named=(trained.get("task_columns") or {}) | named_columns(args))
    labels, kind = trained.get("answer_labels") or [], args.answer_kind
    if trained.get("answer_kind") == "multi_label":
        kind = kind or "multi_label"
    if trained.get("task_name") not in (None, *BUILT_IN) and "answer" not in (trained.get("task_columns") or {}):
        args = replace(args, replies=args.replies or "last")  # as in its training
    # A model that learned a Parquet file's class labels as numbers keeps getting numbers.
    as_stored = bool(labels) and all(map(str.isdigit, labels))
    readers = {"all": records.copy} if records else open_splits(args, notes, is_header=is_header, as_stored=as_stored)
    read = partial(_read_entries, args=replace(args, answer_kind=kind), is_strict=strict_columns, trained=trained)
    try:
        entries, reader = read(read_tables(readers, args, wanted, notes), notes=notes)
    except NoAnswersError as error:
        notes.append(f"The test split is not used. {error}")
        entries, reader = read(read_tables(readers, args, wanted, notes, without="test"), notes=notes)

    everything = [entry for part in entries.values() for entry in part]
    known = labels if kind == "multi_label" else _known_labels(everything, labels, kind, wanted == TEST_ONLY, notes)
    kind = settle_answers(everything, kind or ("label" if known else None), notes, args.decimal_mark, known)
    target_format = settle_format(everything, kind, args.target_format, [] if trained else notes)
    splits = {split: [entry.example(target_format) for entry in part] for split, part in entries.items()}
    if wanted == TEST_ONLY:
        splits = {split: as_once_trained(part, trained, notes) for split, part in splits.items()}

    name, title, on_hub = (args.dataset, args.dataset, {}) if records else _origin(args, notes)
    examples = [example for part in splits.values() for example in part]
    task = own_task(name, title, kind, examples, columns=reader.task_columns(args.replies), **on_hub)
    task = replace(task, labels=sorted({*known, *(task.labels or ())}) or None)
    task = replace(task, system_prompt=task.system_prompt or trained.get("system_prompt"))
    source = Source(task, title, splits, notes=notes, columns=str(reader.columns))
    _divide(source, wanted, args.test_size)
    return source


def _read_entries(
    tables: dict[str, list[Record]], args: DataArguments, is_strict: bool, trained: Mapping[str, Any], notes: list[str]
) -> tuple[dict[str, list[Entry]], RowReader]:
    """Each split's rows, and the reader of the first, which is the training split if there is one."""
    filled = filled_columns(record for records in tables.values() for record in records)
    entries, readers = {}, {}
    for split, records in tables.items():
        named = named_columns(args)
        if not is_strict:
            named = {role: name for role, name in named.items() if not name} | fitting(named, records[0].fields)
        named = as_in_training(trained, named, records[0].fields, notes)
        try:
            entries[split], readers[split] = read_entries(records, named, args, filled, notes)
        except CycleCoTError as error:
            if split == "test" and isinstance(error, NoAnswersError):
                raise
            hint = " --dataset_split uses one split alone." if split != "all" else ""
            raise CycleCoTError(f"{error}{hint}") from None
    return entries, next(iter(readers.values()))


def _known_labels(
    entries: list[Entry], labels: list[str], kind: AnswerKind | None, test_only: bool, notes: list[str]
) -> list[str]:
    """A model's labels, if they are also these rows'."""
    keys = set(map(class_key, labels))
    known = sum(class_key(entry.answer) in keys for entry in entries) if labels else 0
    if labels and test_only and not known:
        notes.append("None of these answers is a label that the model learned. --answer_column names another column.")
    goes_on = kind == "label" and not test_only
    return labels if goes_on or (kind in (None, "label") and known > len(entries) / 2) else []


def _divide(source: Source, wanted: Sequence[str], test_size: float | None) -> None:
    """Cut the splits that the source lacks from its training rows."""
    splits, title = source.splits, source.task.title
    if "all" in splits:
        splits[wanted[0]], source.is_whole = splits.pop("all"), wanted == TEST_ONLY
    elif wanted != TEST_ONLY:
        remove_overlaps(splits, source.notes)
    if wanted == TEST_ONLY:
        source.absent = dict.fromkeys(SPLITS, f"{title} was opened only to be scored. Use its test split.")
        return
    if "test" in wanted and "test" not in splits:
        splits["train"], splits["test"] = hold_out(splits["train"], _test_rows(test_size, len(splits["train"])))
        source.notes.append(f"Held out {len(splits['test']):,} of the rows as the test split, with a fixed seed.")
    elif test_size is not None:
        raise CycleCoTError("--test_size cuts test rows from the training rows, and these are given. Leave it out.")
    if "validation" not in splits:
        cut_validation(splits)
    why = "has too few different questions to give train, validation and test one each. Add rows."
    source.absent = dict.fromkeys(SPLITS, f"{title} {why}")


def _test_rows(size: float | None, rows: int) -> int:
    count = min(rows // 10, 1000) if size is None else round(size * rows if size < 1 else size)
    if size is not None and count > rows - 2:
        raise CycleCoTError(f"--test_size {size:g} leaves too few of the {rows:,} rows to train on. Lower it.")
    return max(1, count)


def _origin(args: DataArguments, notes: list[str]) -> tuple[str, str, dict[str, Any]]:
    """The task's name, title and place on the Hub. The notes lose a full path, since results keep them."""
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
    """No column is recorded for absent tools or context, nor for options that have a column each, such as A and B."""
    unrecorded = {"context": "", "tools": ""} | ({} if trained.get("answer_kind") == "choice" else {"choices": ""})
    return [role for role, name in (unrecorded | trained["task_columns"]).items() if not name]


def as_once_trained(examples: list[Example], trained: Mapping[str, Any], notes: list[str]) -> list[Example]:
    """A checkpoint that records no kind of answer is from a release which made each chat one user turn."""
    is_former = trained.get("task_name") not in (None, *BUILT_IN) and not trained.get("answer_kind")
    if not is_former or not any(example.history for example in examples):
        return examples
    notes.append("Each chat is joined into one user turn, as the release that trained this model did it.")
    return [replace(one, question=transcript(one.question, one.history), history=None) for one in examples]
