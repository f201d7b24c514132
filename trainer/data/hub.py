"""Hub datasets and saved `datasets` folders to records. Importing `datasets` takes seconds, so it is done late."""

from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi

from ...model.errors import CycleCoTError, OutOfReachError
from .arrow import arrow_rows
from .records import Readers, Record, numbered


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__


def open_hub(hub_id: str, config: str | None, way_out: str, notes: list[str]) -> Readers:
    """Each split of a Hub dataset, from one commit, which goes into `notes`. `datasets` runs no loading script."""
    import datasets

    try:
        commit = HfApi().resolve_revision(hub_id, repo_type="dataset").resolved
        notes.append(f"{hub_id} was read at the commit {commit}.")
        return _readers(datasets.load_dataset(hub_id, config, revision=commit), hub_id)
    except Exception as error:  # network, access, config and format failures share no base class
        raise OutOfReachError(f"The Hub dataset {hub_id} cannot be loaded: {_reason(error)}. {way_out}") from None


def _readers(splits: dict[str, Any], name: object) -> Readers:
    return {split: partial(dataset_records, rows, f"{name}, split {split}") for split, rows in splits.items()}


def open_saved(folder: Path) -> Readers:
    """Each split of a folder that `save_to_disk` wrote."""
    import datasets

    try:
        saved = datasets.load_from_disk(str(folder))
    except Exception as error:  # a damaged folder fails in JSON, Arrow or the file system
        raise CycleCoTError(f"{folder} cannot be read as a saved dataset: {_reason(error)}. Save it again.") from None
    return _readers(saved if isinstance(saved, dict) else {"train": saved}, folder)


def dataset_records(dataset: Any, source: str = "The dataset") -> list[Record]:
    return numbered(arrow_rows(dataset.with_format("arrow")[:], dataset.features.arrow_schema), source)
