"""What all cases of a benchmark share: the settings, the rows, the model and the clock."""

import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import torch
from transformers import set_seed

from ...configuration_cyclecot import check_count
from ...model.errors import CycleCoTError
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import Example, Task
from ..generation.loading import BackboneArguments, LoadArguments, Reasoner, load_reasoner
from ..generation.random_weights import WithRandomWeights
from ..system.flags import flag

PARTS = ("training", "evaluation", "answer", "draft", "serving")


@dataclass
class BenchArguments(BackboneArguments):
    model: str | None = flag(None, "A trained checkpoint. Without one, the projectors are untrained.")
    base_model: str | None = flag(None, "The base of an untrained model, if not SmolLM2 360M.")
    assistant_model: str | None = flag(None, "Its assistant, if not SmolLM2 135M.")
    shapes: Literal["llama", "qwen", "small"] | None = flag(
        None, "Random weights in the shapes of one of the paper's pairs, or small ones for a trial."
    )
    parts: list[str] | None = flag(None, f"Some of: {', '.join(PARTS)}. By default, the first three.")
    dataset: str = flag("gsm8k", "A benchmark, or your own data (default gsm8k).")
    data_dir: str | None = flag(None, "Read a benchmark from this folder instead of the Hub.")
    steps: int = flag(4, "Optimizer steps in each epoch of training (default 4).")
    train_batch_size: int = flag(8, "Rows in an optimizer step (default 8).")
    questions: int = flag(128, "Questions to evaluate, and to serve (default 128).")
    batch_sizes: list[int] | None = flag(None, "Batch sizes to try in evaluation. By default, 16 32 64 128.")
    max_new_tokens: int = flag(
        256, "The longest answer in evaluation, and the length of the single answer (default 256)."
    )
    repeats: int = flag(3, "Single answers to time (default 3).")
    output: str | None = flag(None, "A JSON file that gets each case as it ends, and resumes the run.")

    def __post_init__(self) -> None:
        self.parts, self.batch_sizes = self.parts or [*PARTS[:3]], self.batch_sizes or [16, 32, 64, 128]
        for name in ("steps", "train_batch_size", "questions", "max_new_tokens", "repeats"):
            check_count(f"--{name}", getattr(self, name), 1)
        check_count("--batch_sizes", min(self.batch_sizes), 1)
        if unknown := set(self.parts) - set(PARTS):
            raise CycleCoTError(f"There is no part {min(unknown)!r}. Choose from: {', '.join(PARTS)}.")
        if "serving" in self.parts and not all(map(find_spec, ("fastapi", "openai", "uvicorn"))):
            raise CycleCoTError("The part serving needs more packages: pip install fastapi openai uvicorn")
        if "serving" in self.parts and self.quantization_bits:
            raise CycleCoTError("The part serving runs no quantised base. Leave --load_in_8bit and _4bit out.")
        if sum(map(bool, (self.model, self.shapes, self.base_model or self.assistant_model))) > 1:
            raise CycleCoTError("--model, --shapes and the two backbones each choose the model. Give one of them.")


@dataclass
class Setup:
    args: BenchArguments
    task: Task
    train: list[Example]
    test: list[Example]
    backbones: dict[str, str]
    folder: Path  # for the files of this run

    def load(self) -> Reasoner:
        args, task = self.args, self.task
        set_seed(0)
        if args.model:
            loading = {name: getattr(args, name) for name in BackboneArguments.__annotations__}
            reasoner = load_reasoner(args.model, LoadArguments(**loading))
            if not isinstance(reasoner.model, CycleCoTForCausalLM):
                raise CycleCoTError(f"{args.model} is no CycleCoT checkpoint. Give it as --base_model.")
            if not reasoner.config.traits.has("reverse") or reasoner.config.adapters:
                raise CycleCoTError("The benchmark times the method cyclecot without adapters. Give such a model.")
            return reasoner
        model = (WithRandomWeights if args.shapes else CycleCoTForCausalLM).from_backbones(
            self.backbones["base_model"],
            self.backbones["assistant_model"],
            base_instruction=task.base_instruction,
            assistant_instruction=task.assistant_instruction,
            **args.loading_options(),
        )
        return Reasoner(model)


def now() -> float:
    """The time, once the device has done all that it was given."""
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


def peak_gb(device: torch.device) -> float | None:
    """The most that this process has held: tensors on a GPU, or all its resident memory on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    if device.type != "cpu" or sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
