"""The model of a task: from a name, and with what its config keeps of that task."""

import os
from collections.abc import Sequence
from typing import Any

from ...model.methods import DEFAULT_METHOD, METHODS
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import Example, Task
from ..data.in_memory import task_of
from ..generation.loading import task_settings, thinking_as_in


def settings_for(task: Task) -> dict[str, Any]:
    return {
        **{name: getattr(task, name) for name in ("base_instruction", "assistant_instruction", "system_prompt")},
        **{"task_name": task.name, "answer_kind": task.kind, "answer_labels": task.labels},
        **{"task_columns": task.columns or None, "target_format": task.target_format},
    }


def model_from(name: str | os.PathLike, examples: Sequence[Example], kwargs: dict[str, Any]) -> CycleCoTForCausalLM:
    """A checkpoint, or a new model for these examples. By default, its base is also its assistant."""
    name = os.fspath(name)
    if "model_type" in task_settings(name, kwargs.get("revision")):
        return CycleCoTForCausalLM.from_pretrained(name, **kwargs)
    settings = (settings_for(task_of(examples)) if examples else {}) | kwargs
    method = METHODS.get(settings.get("method", DEFAULT_METHOD))
    assistant = settings.pop("assistant_model", name if method and method.has("assistant") else None)
    return with_thinking_of(examples, CycleCoTForCausalLM.from_backbones(name, assistant, **settings))


def with_thinking_of(examples: Sequence[Example], model: CycleCoTForCausalLM) -> CycleCoTForCausalLM:
    """A new model thinks as its examples do, unless its template's options were given."""
    if model.config.chat_template_kwargs is None:
        model.config.chat_template_kwargs = thinking_as_in(examples, str(model.config.base_chat_template))
    return model
