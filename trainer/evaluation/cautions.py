"""What makes a score mean less than it seems to: too few rows, or rows that the model was trained on."""

import json
import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from ...model.private import optional_file
from ..data import Data, Example, load_data
from ..data.in_memory import NAME as IN_MEMORY
from ..data.own_data import BUILT_IN
from ..data.source import Source
from ..data.splits import cut_validation, exchanges, hold_out, question_key, rank, stock_questions
from ..generation.loading import task_settings
from ..system.storage import write_text
from .intervals import accuracy_interval
from .results import RESULTS_FILE, read_results

logger = logging.getLogger(__name__)

TRAINED_ON_FILE = "trained_on.txt"  # in a run's folder: hashes of the training rows. It is never uploaded.
ENOUGH_ROWS = 100


def _hash(text: str) -> str:
    return rank("trained on", text).hex()


def _hashes(example: Example, stock: set[str], with_earlier: bool) -> set[str]:
    pairs = ("\n".join(pair) for pair in exchanges(example, with_earlier) if pair[0] not in stock)
    return set(map(_hash, [question_key(example), *pairs]))


def hashes_of(examples: Sequence[Example]) -> set[str]:
    """Of each whole prompt, and of each question with its answer, also earlier in a chat."""
    stock = stock_questions(examples)
    return {one for example in examples for one in _hashes(example, stock, with_earlier=True)}


def record_training(folder: Path, examples: Iterable[Example], earlier: str | Path | None = None) -> None:
    """With those of the checkpoint that it started from."""
    write_record(folder, hashes_of(list(examples)) | _recorded(earlier))


def write_record(folder: Path, hashes: set[str]) -> None:
    write_text(folder / TRAINED_ON_FILE, "\n".join(sorted(hashes)) + "\n")


def remember_training(model: Any, hashes: set[str]) -> None:
    """For a model that is scored without having been saved and loaded."""
    model.trained_on = getattr(model, "trained_on", set()) | hashes


def _recorded(folder: str | Path | None) -> set[str]:
    path = Path(folder or "", TRAINED_ON_FILE).expanduser()
    return set(path.read_text("ascii", "replace").split()) if folder and path.is_file() else set()


def trained_on(model: Any, data: Data, revision: str | None = None) -> set[str] | None:
    """The hashes of what a model, or the one of that name, was trained on. None where that is not known."""
    name = os.path.expanduser(model if isinstance(model, str) else model.config.name_or_path)
    if not (hashes := _recorded(name) | getattr(model, "trained_on", set())):
        with suppress(CycleCoTError):  # loading reports a model that is out of reach
            return hashes_of(_presumed_rows(task_settings(model, revision), name, revision, data)) or None
        return None
    # Earlier releases recorded only whole prompts. The rows at hand that have those prompts give the rest.
    rows = _rows(data.training) + _rows(data.testing)
    if any(example.history for example in rows):
        hashes |= hashes_of([example for example in rows if _hash(question_key(example)) in hashes])
    return hashes


def _checksum(examples: Iterable[Example]) -> int:
    """Of all questions at once, so that it shows nothing of any one to a reader who lacks the others."""
    return int.from_bytes(rank("questions", json.dumps(sorted({example.question for example in examples})))[:4])


def _rows(source: Source) -> list[Example]:
    return [example for part in source.splits.values() for example in part]


def describe_cut(data: Data) -> dict[str, Any]:
    """For results.json: what lets a published model know its own dataset again, and the rows held out of it."""
    if data.train_task.name in BUILT_IN or not data.training.splits.get("train"):
        return {}
    checksums = _checksum(_rows(data.training)), _checksum(data.testing.splits.get("test", ()))
    return {"questions_checksum": checksums[0], "test_checksum": checksums[1], "test_size": data.args.test_size}


def _presumed_rows(settings: dict[str, Any], name: str, revision: str | None, data: Data) -> list[Example]:
    """A model from the Hub has no record. Of its own dataset, all but the rows of its own score count as trained on."""
    if (task := settings.get("task_name")) in (None, *BUILT_IN) or data.task.name in BUILT_IN:
        return []
    file = name and optional_file(name, RESULTS_FILE, revision=revision)
    stored = read_results(Path(file)).get("data", {}) if file else {}
    # Earlier releases published the flags and the name, and no checksum.
    flags, checksum = stored.get("arguments", stored), stored.get("questions_checksum")
    for source, dataset in ((data.training, data.args.dataset), (data.testing, data.args.eval_dataset)):
        is_own = checksum == _checksum(_rows(source)) if checksum else source.task.name == task != IN_MEMORY
        if not (is_own and dataset):
            continue
        logger.warning("The model has no %s, so all but its own test rows count as trained on.", TRAINED_ON_FILE)
        if source.task.name == IN_MEMORY:  # only a file can be cut again
            return _rows(source)
        args = replace(data.args, dataset=dataset, eval_dataset=None, test_size=flags.get("test_size"))
        cut = load_data(args, trained=settings, quiet=True).training
        test = _checksum(cut.splits["test"])
        is_same_cut = stored.get("test_checksum", test) == test and not flags.get("eval_dataset")
        return cut.splits["train"] + cut.splits["validation"] if is_same_cut else _rows(cut)
    logger.warning("Warning: without its %s, rows that the model was trained on cannot be left out.", TRAINED_ON_FILE)
    return []


def _new(examples: Sequence[Example], hashes: set[str]) -> list[Example]:
    stock = stock_questions(examples)
    return [example for example in examples if hashes.isdisjoint(_hashes(example, stock, with_earlier=False))]


def cut_anew(data: Data, hashes: set[str]) -> None:
    """Where an earlier training saw all rows that are held out of a file, hold out others."""
    splits = data.testing.splits
    if data.args.eval_dataset or not Path(data.args.dataset).expanduser().is_file() or _new(splits["test"], hashes):
        return
    rows = _rows(data.testing)
    if test := hold_out(_new(rows, hashes), len(splits["test"]))[1]:
        held = set(map(id, test))
        splits |= {"train": [example for example in rows if id(example) not in held], "test": test}
        cut_validation(splits)
        logger.warning("The checkpoint was trained on the usual test rows, so %d others are held out.", len(test))


def validate_on_unseen(data: Data, hashes: set[str]) -> bool:
    """Train on the validation rows that an earlier training saw. Returns whether any rows are left to validate on."""
    splits = data.training.splits
    held = splits.get("validation", [])
    if len(new := _new(held, hashes)) == len(held):
        return True
    rows, others = splits["train"] + held, _new(splits["train"], hashes)
    new += hold_out(others, min(len(held) - len(new), len(others) // 5))[1]  # the rest must still be learned
    kept = set(map(id, new))
    splits |= {"train": [example for example in rows if id(example) not in kept], "validation": new}
    logger.warning("The checkpoint was trained on validation rows. %d that it has not seen are held out.", len(new))
    return bool(new)


def unseen(data: Data, split: str, hashes: set[str] | None) -> tuple[Data, int | None]:
    """The data without the rows of this split that a model was trained on, and how many those are."""
    if hashes is None:
        return data, None
    examples = data.split(split)
    if not (kept := _new(examples, hashes)):
        raise CycleCoTError(
            f"The model was trained on all {len(examples):,} {split} rows, so a score on them says nothing. "
            "Score it on new rows, such as those of another --eval_dataset."
        )
    if left_out := len(examples) - len(kept):
        logger.warning("Left out %d of the %d %s rows: the model was trained on them.", left_out, len(examples), split)
    role = "testing" if split == "test" else "training"
    source = getattr(data, role)
    return replace(data, **{role: replace(source, splits=source.splits | {split: kept})}), left_out


def too_few_rows(data: Data, examples: Sequence[Example], split: str) -> str | None:
    if len(examples) >= ENOUGH_ROWS or data.task.name in BUILT_IN or split != "test":
        return None
    return (
        f"{len(examples)} test rows are too few to decide much: an accuracy may be out by "
        f"{100 * (accuracy_interval(0.5, len(examples))[1] - 0.5):.0f} points either way. Score {ENOUGH_ROWS} or more: "
        "add rows, or raise --test_size or --max_eval_samples."
    )
