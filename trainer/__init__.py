"""Training, evaluation and publishing of CycleCoT models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .arguments import CycleCoTTrainingArguments
    from .cyclecot_trainer import CycleCoTTrainer
    from .serving.client import CycleCoTClient

__all__ = ["CycleCoTClient", "CycleCoTTrainer", "CycleCoTTrainingArguments"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands which need no model start without torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = ".serving.client" if name == "CycleCoTClient" else ".cyclecot_trainer"
    return getattr(import_module(module, __name__), name)
