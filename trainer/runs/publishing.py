"""A run's card, and its way to the Hub."""

from typing import Any

from ...model.checkpoint import subclasses
from ...model.errors import CycleCoTError
from ...model.sources import module_for
from ..data import Data
from ..publishing.card import write_card
from ..publishing.hub import check_repository, upload
from .folder import RunFolder
from .result import RunResult
from .settings import Flags


def check_destination(flags: Flags, data: Data, folder: RunFolder) -> None:
    """Refuse, before training, what would stop the upload after it."""
    training = flags.training
    if not training.push_to_hub:
        return
    if subclasses(flags.model_class):
        try:
            module_for(flags.model_class.config_class, flags.model_class)
        except CycleCoTError as error:
            raise CycleCoTError(f"Nobody could load a pushed {flags.model_class.__name__}: {error}.") from None
    name = training.hub_model_id or folder.path.resolve().name
    finished = folder.path if folder.finished else None
    training.hub_model_id = check_repository(
        name, overwrite=flags.run.overwrite, folder=finished, **_hub_options(flags)
    )


def write_run_card(flags: Flags, data: Data, result: RunResult, notes: list[str]) -> None:
    write_card(
        result.output_dir,
        config_class=type(result.model.config),
        task=data.task,
        repo_id=flags.training.hub_model_id,
        training=result.training,
        results=result.results,
        baseline=result.baseline,
        controls=result.controls,
        notes=[*filter(None, [result.warning]), *notes],
    )


def push_if_asked(flags: Flags, data: Data, folder: RunFolder) -> str | None:
    """The repository's address."""
    training = flags.training
    return upload(folder.path, str(training.hub_model_id), **_hub_options(flags)) if training.push_to_hub else None


def _hub_options(flags: Flags) -> dict[str, Any]:
    training = flags.training
    return {"token": training.hub_token, "private": training.hub_private_repo, "revision": training.hub_revision}
