"""Loading many checkpoints on one base, with each distinct assistant and tokenizer held once."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from transformers import PreTrainedModel

from ...configuration_cyclecot import CycleCoTConfig
from ...model.errors import CycleCoTError
from ...model.signatures import has_signature
from ...model.template import merged_settings
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..generation.loading import LoadArguments, Reasoner, load_parts, pinned_config
from ..system.names import short_name


def default_name(model: str) -> str:
    """A folder's name, or the Hub id."""
    return short_name(os.path.abspath(folder) if os.path.isdir(folder := os.path.expanduser(model)) else model)


def load_tasks(models: Mapping[str, str], args: LoadArguments, kind: type[CycleCoTForCausalLM]) -> dict[str, Reasoner]:
    """Each model by its name and, last, the bare base by its own."""
    stored = {name: pinned_config(model, args.revision)[2] for name, model in models.items()}
    for name, config in stored.items() if len(models) > 1 else ():
        _check_shares(name, config)
    kind, tasks = _sharing(kind), dict[str, Reasoner]()
    for name, model in models.items():
        if first := next(iter(tasks), None):
            if not (args.base_model or _has_base(stored[name], stored[first], tasks[first].base)):
                raise CycleCoTError(
                    f"{first} was trained on {_base_of(stored[first])}, and {name} on other weights, those of "
                    f"{_base_of(stored[name])}. A server holds one base: start one for each."
                )
            precision: Any = str(tasks[first].base.dtype).removeprefix("torch.")
            args = replace(args, dtype=precision)
        tasks[name] = Reasoner(*load_parts(model, args, kind))
        tasks[name].model.reverse_projector = None  # only training needs it

    any_task = next(iter(tasks.values()))
    bare = any_task.with_settings(num_thoughts=0, base_instruction="", system_prompt="", chat_template_kwargs={})
    bare.config.update(dict.fromkeys(("answer_kind", "json_schema")))
    if not isinstance(any_task.model, CycleCoTForCausalLM):  # only a merged model has an instruction of its own
        return tasks if merged_settings(any_task.model) else dict.fromkeys(tasks, bare)
    if not bare.config.adapts("base"):
        tasks.setdefault(default_name(any_task.model.base_origin or str(bare.config.base_model)), bare)
    return tasks


def _check_shares(name: str, config: dict[str, Any]) -> None:
    if not str(config.get("model_type")).startswith("cyclecot"):
        raise CycleCoTError(f"{name} is an ordinary model. Serve it alone: the checkpoints' base is offered anyway.")
    if config.get("adapters") in ("base", "both"):
        raise CycleCoTError(f"{name} has an adapter on its base, so no other task can share that. Serve it alone.")


def _base_of(config: dict[str, Any]) -> str:
    return str(config["base_model"]) + (f" at {commit:.8}" if (commit := config.get("base_revision")) else "")


def _has_base(config: dict[str, Any], first: dict[str, Any], base: PreTrainedModel) -> bool:
    """By its weights, so that a copy or an export counts. An older checkpoint knows only the name."""
    signature = config.get("base_signature")
    return has_signature(base, signature) if signature else _base_of(config) == _base_of(first)


def _sharing(kind: Any) -> type[CycleCoTForCausalLM]:
    """A model class whose instances share all that is frozen."""
    backbones: dict[Any, PreTrainedModel] = {}
    tokenizers: dict[int, Any] = {}

    def shared(tokenizer: Any) -> Any:
        """The vocabulary takes more memory than a projector. A shallow copy keeps its own chat template."""
        if not tokenizer.is_fast:
            return tokenizer
        spec = tokenizer.backend_tokenizer.to_str(), str(tokenizer.special_tokens_map), tokenizer.model_max_length
        return copy.copy(tokenizers.setdefault(hash(spec), tokenizer))

    class Shared(kind.backbone_class):
        def load(self, dtype: torch.dtype, is_base: bool = True) -> PreTrainedModel:
            key = "base" if is_base else (self.name, self.revision, self.auto_class, dtype)
            if key not in backbones:
                backbones[key] = super().load(dtype, is_base)
            return backbones[key]

    class Unshared(Shared):
        def load(self, dtype: torch.dtype, is_base: bool = True) -> PreTrainedModel:
            return (Shared if is_base else kind.backbone_class).load(self, dtype, is_base)

    class Sharing(kind):
        backbone_class = Shared

        def __init__(self, config: CycleCoTConfig, **loading: Any) -> None:
            self.backbone_class = Unshared if config.adapts("assistant") else Shared
            super().__init__(config, **loading)
            self._tokenizer, self._format = shared(self.tokenizer), None
            if self.assistant_module:
                self.assistant_module.tokenizer = shared(self.assistant_module.tokenizer)

    return Sharing
