"""What `evaluate` and `predict` share: their settings, and the model that they are given."""

import os
from argparse import Namespace
from dataclasses import fields
from typing import Any

from ...model.errors import CycleCoTError
from ..data import DataArguments
from ..generation.arguments import GenerationArguments
from ..generation.loading import LoadArguments, Reasoner
from ..serving.served import ServerArguments, load_for_answers
from ..system.flags import fill, suggestion

GROUPS = (GenerationArguments, DataArguments, LoadArguments, ServerArguments)


def flags_and_rows(settings: dict[str, Any], dataset: Any, groups: Any, refused: Any = ()) -> tuple[Namespace, Any]:
    """The settings with the dataset's name, and the rows that are given in place of one."""
    known = {item.name for group in groups for item in fields(group)} - {*refused}
    if unknown := settings.keys() - known:
        raise CycleCoTError(f"There is no setting {min(unknown)}. {suggestion(min(unknown), known)}")
    is_name = isinstance(dataset, str | os.PathLike)
    name = os.fspath(dataset) if is_name else "the dataset"
    return Namespace(**settings, dataset=name), None if is_name else dataset


def named(model: Any) -> Any:
    if not isinstance(model, str | os.PathLike) and not hasattr(model, "forward_projector"):
        raise CycleCoTError(f"A {type(model).__name__} is no CycleCoT model. Give an ordinary model's id or folder.")
    return os.fspath(model) if isinstance(model, os.PathLike) else model


def reasoner_of(model: Any, flags: Namespace) -> Reasoner:
    loading, serving = fill(LoadArguments, flags), fill(ServerArguments, flags)
    if isinstance(model, str):
        return load_for_answers(model, loading, serving)
    if (loading, serving) != (LoadArguments(trust_remote_code=loading.trust_remote_code), ServerArguments()):
        raise CycleCoTError("This model is loaded already. Leave the settings of loading out, or give its folder.")
    return Reasoner(model)
