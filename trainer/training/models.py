"""The model of a task: from a name, and with what its config keeps of that task."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...configuration_cyclecot import CycleCoTConfig
from ...model.errors import CycleCoTError
from ...model.methods import DEFAULT_METHOD, METHODS
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import Example, Task
from ..data.in_memory import task_of
from ..data.task import labels_of, with_labels
from ..generation.loading import task_settings, thinking_as_in
from ..scoring.labels import label_key
from .classes import suits_classifier

logger = logging.getLogger(__name__)


def settings_for(task: Task) -> dict[str, Any]:
    return {
        **{name: getattr(task, name) for name in ("base_instruction", "assistant_instruction", "system_prompt")},
        **{"task_name": task.name, "answer_kind": task.kind, "answer_labels": task.labels},
        **{"task_columns": task.columns or None, "target_format": task.target_format},
    }


def model_from(name: Any, examples: Sequence[Example], kwargs: dict[str, Any]) -> CycleCoTForCausalLM:
    """The model itself, a checkpoint, or a new model for these examples, whose base is its default assistant."""
    if not isinstance(name, str | os.PathLike):
        if kwargs:
            raise CycleCoTError("model_init_kwargs are for a model that is given by its name. Leave them out.")
        return name
    name = os.fspath(name)
    if "model_type" in task_settings(name, kwargs.get("revision")):
        return CycleCoTForCausalLM.from_pretrained(name, **kwargs)
    task = task_of(examples) if examples else None
    settings = (settings_for(task) if task else {}) | kwargs
    method = METHODS.get(settings.get("method", DEFAULT_METHOD))
    if (
        task
        and method is METHODS[DEFAULT_METHOD]
        and "states_position" not in kwargs
        and suits_classifier(task, examples)
    ):
        settings.setdefault("projector", "classifier")
    assistant = settings.pop("assistant_model", name if method and method.has("assistant") else None)
    return with_thinking_of(examples, CycleCoTForCausalLM.from_backbones(name, assistant, **settings))


def with_thinking_of(examples: Sequence[Example], model: CycleCoTForCausalLM) -> CycleCoTForCausalLM:
    """A new model thinks as its examples do, unless its template's options were given."""
    if model.config.chat_template_kwargs is None:
        model.config.chat_template_kwargs = thinking_as_in(examples, str(model.config.base_chat_template))
    return model


def merge_labels(config: CycleCoTConfig, examples: list[Example]) -> list[Example]:
    """Add the examples' labels to those of a model that has some. Returns the examples as that model writes answers."""
    known = {label_key(label): label for label in config.answer_labels or ()}
    given = {label_key(label): label for label in labels_of(examples)}
    are_free_answers = known.keys().isdisjoint(given) and len(given) > max(1, len(examples) / 3)
    if not known or are_free_answers:
        return examples
    spelled = given | known
    if len(spelled) > len(known):
        config.answer_labels = sorted(spelled.values())
        config.base_instruction = with_labels(config.base_instruction, config.answer_labels)
        if lacking := [label for key, label in known.items() if key not in given]:
            logger.warning("The model will forget %.200s. Add rows of these labels.", ", ".join(lacking))

    def as_learned(example: Example) -> Example:
        if label_key(example.answer) not in spelled or config.answer_kind == "multi_label":
            return example
        answer = spelled[label_key(example.answer)]
        reply = answer if example.is_answer_alone and config.target_format == "verbatim" else example.reply
        return replace(example, answer=answer, reply=reply)

    return list(map(as_learned, examples))
