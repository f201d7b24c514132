"""Replacing a model's assistant by its mean thoughts, and measuring what that costs."""

import tempfile
from dataclasses import fields
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from ...model.methods import METHODS
from ...model.thoughts import StaticThoughts
from ..data import Data
from ..evaluation.comparison import compare_predictions
from ..evaluation.controls import Control, training_rows_of
from ..evaluation.predictions import read_predictions
from ..evaluation.runner import evaluate_model
from ..generation.arguments import GenerationArguments
from ..generation.loading import Reasoner


def make_static(reasoner: Reasoner, data: Data, args: GenerationArguments, **rows: Any) -> dict[str, Any]:
    """Turn the model into a static prompt. Returns its paired comparison with what it was, on the same rows."""
    model, config = reasoner.model, reasoner.config
    if not (config.has_assistant and config.num_thoughts):
        raise CycleCoTError("--static replaces an assistant's thoughts, and this model has none. Leave it out.")
    if config.thought_layers == "all":
        raise CycleCoTError(
            "--static writes a prompt for the base's input, and this model has thoughts at every layer. "
            "Leave it out, or train with --method static_prompt."
        )
    mean = Control("mean", training_rows_of(reasoner, data))
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "before"), Path(folder, "after")
        evaluate_model(reasoner.on_task(data), data, args, before, **rows)
        thoughts = mean.mean_thoughts(reasoner)

        of_assistant = [item.name for item in fields(config) if item.name.startswith("assistant_") and not item.default]
        of_assistant += ["placeholder_token_id", "encoder_steps", "num_classes", "category_field", "calibration"]
        config.update(dict.fromkeys(of_assistant) | METHODS["static_prompt"].settings)
        config.update({"states_position": "placeholders", "projector": "residual"})
        config.update({"thought_size": None, "initial_gain": "embedding"})  # plain vectors
        config.num_static_thoughts = config.num_thoughts
        adapters = "base" if config.adapts("base") else None
        config.update({"method": "static_prompt", "assistant_instruction": "", "adapters": adapters})
        model.assistant = model.assistant_module = model.assistant_adapter = None
        model.forward_projector = model.reverse_projector = None
        model.static_thoughts = StaticThoughts(config, model.base)
        model.static_thoughts.weight.data = thoughts.to(model.device)

        evaluate_model(reasoner.on_task(data), data, args, after, **rows)
        comparison = compare_predictions(read_predictions(before), read_predictions(after))
    return comparison | {"mean_of_rows": mean.describe()["mean_of_rows"]}
