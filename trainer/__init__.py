"""Training, evaluation and publishing of CycleCoT models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .runs.run import RunResult, train
    from .serving.client import CycleCoTClient
    from .training.arguments import CycleCoTTrainingArguments
    from .training.trainer import CycleCoTTrainer

__all__ = ["CycleCoTClient", "CycleCoTTrainer", "CycleCoTTrainingArguments", "RunResult", "train"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands which need no model start without torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"CycleCoTClient": ".serving.client", "RunResult": ".runs.run", "train": ".runs.run"}.get(
        name, ".training.trainer"
    )
    return getattr(import_module(module, __name__), name)
