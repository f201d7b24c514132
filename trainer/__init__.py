"""Training, evaluation and publishing of CycleCoT models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .runs.evaluating import evaluate
    from .runs.predicting import predict, predict_proba
    from .runs.result import RunResult
    from .runs.run import train
    from .serving.client import CycleCoTClient
    from .serving.engine import CycleCoTEngine
    from .training.arguments import CycleCoTTrainingArguments
    from .training.trainer import CycleCoTTrainer

__all__ = [
    "CycleCoTClient",
    "CycleCoTEngine",
    "CycleCoTTrainer",
    "CycleCoTTrainingArguments",
    "RunResult",
    "evaluate",
    "predict",
    "predict_proba",
    "train",
]
_HOMES = {
    "CycleCoTClient": ".serving.client",
    "CycleCoTEngine": ".serving.engine",
    **dict.fromkeys(("CycleCoTTrainer", "CycleCoTTrainingArguments"), ".training.trainer"),
    "RunResult": ".runs.result",
    "train": ".runs.run",
    "evaluate": ".runs.evaluating",
    **dict.fromkeys(("predict", "predict_proba"), ".runs.predicting"),
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands which need no model start without torch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
