"""Other libraries' private names that the model relies on. tests/system checks that they exist."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from torch import nn
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel
from transformers.utils import cached_file

Module = TypeVar("Module", bound=nn.Module)


def attention_of(config: PreTrainedConfig) -> str | None:
    return config._attn_implementation


def set_attention(config: PreTrainedConfig, implementation: str | None) -> None:
    config._attn_implementation = implementation


@contextmanager
def attention_set_to(config: PreTrainedConfig, implementation: str | None) -> Iterator[None]:
    before, config._attn_implementation = config._attn_implementation, implementation
    try:
        yield
    finally:
        config._attn_implementation = before


def with_children(module: Module, **children: nn.Module | None) -> Module:
    """A shallow copy of a module, with some children replaced."""
    view = copy.copy(module)
    view._modules = module._modules | children
    return view


def optional_file(name: str, file: str, **options: Any) -> str | None:
    """A model's file, or None where it has none of that name."""
    return cached_file(name, file, _raise_exceptions_for_missing_entries=False, **options)


def execution_device(module: nn.Module) -> Any:
    """Where accelerate runs an offloaded module, if it does."""
    return getattr(getattr(module, "_hf_hook", None), "execution_device", None)


def is_hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def detach_from_model_config(settings: GenerationConfig) -> None:
    """Keep `generate` from deriving these settings anew."""
    settings._from_model_config = False


def leave_out_of_checkpoints(model: PreTrainedModel, keys: set[str]) -> None:
    """So that the Trainer does not miss these weights when it loads one."""
    model._keys_to_ignore_on_save = keys
