"""What makes a score mean less than it seems to: too few rows, or rows that the model was trained on."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..data import Data, Example
from ..data.in_memory import NAME as IN_MEMORY
from ..data.own_data import BUILT_IN
from ..data.splits import question_key, rank
from ..generation.loading import Reasoner
from ..system.storage import write_text
from .intervals import accuracy_interval

TRAINED_ON_FILE = "trained_on.txt"  # in a run's folder: a hash of each training question. It is never uploaded.
ENOUGH_ROWS = 100


def _hash(example: Example) -> str:
    return rank("trained on", question_key(example)).hex()


def record_training(folder: Path, examples: Iterable[Example], earlier: str | Path | None = None) -> None:
    """With those of the checkpoint that it started from."""
    write_text(folder / TRAINED_ON_FILE, "\n".join(sorted({*map(_hash, examples), *_trained_on(earlier)})) + "\n")


def _trained_on(folder: str | Path | None) -> set[str]:
    path = Path(folder or "", TRAINED_ON_FILE).expanduser()
    return set(path.read_text("ascii", "replace").split()) if folder and path.is_file() else set()


def too_few_rows(data: Data, examples: Sequence[Example], split: str) -> str | None:
    if len(examples) >= ENOUGH_ROWS or data.task.name in BUILT_IN or split != "test":
        return None
    return (
        f"{len(examples)} test rows are too few to decide much: an accuracy may be out by "
        f"{100 * (accuracy_interval(0.5, len(examples))[1] - 0.5):.0f} points either way. Score {ENOUGH_ROWS} or more: "
        "add rows, or raise --test_size or --max_eval_samples."
    )


def seen_in_training(reasoner: Reasoner, data: Data, examples: Sequence[Example]) -> str | None:
    way_out = "The score on held-out rows is in the results.json of its training."
    if hashes := _trained_on(reasoner.config.name_or_path):
        count = sum(_hash(example) in hashes for example in examples)
        said = f"The model was trained on {count:,} of these {len(examples):,} rows, so this score is too high."
        return f"{said} {way_out}" if count else None
    if reasoner.task_name == data.task.name != IN_MEMORY and data.testing.is_whole:
        return f"The model was trained on a file of this name. If it is the same, this score is too high. {way_out}"
    return None
