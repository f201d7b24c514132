"""Soft-thought reasoning for frozen language models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .configuration_cyclecot import CycleCoTConfig
    from .model.assistants import Assistant, CausalAssistant
    from .model.errors import CycleCoTError
    from .modeling_cyclecot import CycleCoTForCausalLM

__version__ = "0.1.0"
__all__ = ["Assistant", "CausalAssistant", "CycleCoTConfig", "CycleCoTError", "CycleCoTForCausalLM"]
_HOMES = {"Assistant": ".model.assistants", "CausalAssistant": ".model.assistants", "CycleCoTError": ".model.errors"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands which need no model start without torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _HOMES.get(name, ".modeling_cyclecot")
    return getattr(import_module(module, __name__), name)
