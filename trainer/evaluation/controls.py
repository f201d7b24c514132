"""Putting something else in the slots, to learn whether a model's own thoughts matter."""

import argparse
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...model.batches import resized
from ...model.conversations import Messages, transcript
from ...model.errors import CycleCoTError
from ...model.prompts import Prompt
from ..data import Data, DataArguments, Example, load_data
from ..data.own_data import BUILT_IN
from ..data.splits import rank, sample
from ..generation.arguments import GenerationArguments
from ..generation.loading import Reasoner
from ..generation.thinking import Thinker
from ..system.flags import fill
from .diagnosis import distinct, swapped
from .results import CONTROLS

ROWS_IN_MEAN = 1024


@dataclass(frozen=True)
class Control:
    name: str
    training: Sequence[Example] = ()  # over which `mean` is taken

    def applied_to(self, reasoner: Reasoner) -> Reasoner:
        return reasoner.with_settings(num_thoughts=0) if self.name == "none" else reasoner

    def check(self, reasoner: Reasoner, examples: Sequence[Example], args: GenerationArguments) -> None:
        if args.thought_noise and (self.name in ("none", "zeros") or not reasoner.config.num_thoughts):
            raise CycleCoTError("--thought_noise varies the thoughts, and there are none here. Leave it out.")
        if self.name not in ("own", "none") and not reasoner.config.num_thoughts:
            raise CycleCoTError(f"This model has no thoughts to replace by {CONTROLS[self.name]}. Leave that out.")
        if self.name == "swapped" and len(_questions(examples)) < 2:
            raise CycleCoTError("Swapping thoughts needs at least two different questions. Score more rows.")

    def describe(self) -> dict[str, Any]:
        """What it adds to the description of the model."""
        described: dict[str, Any] = {} if self.name == "own" else {"thoughts": self.name}
        if self.name == "mean":
            questions = list(map(transcript, self._averaged()))
            digest = hashlib.sha256(json.dumps(questions).encode()).hexdigest()[:16]
            described |= {"mean_of_rows": len(questions), "mean_of_sha256": digest}
        return described

    @torch.no_grad()
    def thoughts(self, reasoner: Reasoner, examples: Sequence[Example], always: bool = False) -> dict[str, Tensor]:
        """Thoughts for each example's id or, unless `always`, nothing where the model is left to itself."""
        if self.name in ("own", "none") and not always:
            return {}
        conversations = _questions(examples)
        prompts, texts = _prompts(reasoner, conversations), list(map(transcript, conversations))
        if self.name in ("zeros", "mean"):
            one = (
                self.mean_thoughts(reasoner) if self.name == "mean" else torch.zeros(1, reasoner.config.base_width or 0)
            )
            given = [resized(one, len(prompt.slots)) for prompt in prompts]
        elif self.name == "noise":
            given = list(map(noise_like, _own_thoughts(reasoner, prompts), texts))
        else:
            given = (
                swapped(_own_thoughts(reasoner, prompts))
                if self.name == "swapped"
                else _own_thoughts(reasoner, prompts)
            )
        by_text = dict(zip(texts, given, strict=True))
        return {example.id: by_text[transcript(example.messages)] for example in examples}

    def mean_thoughts(self, reasoner: Reasoner) -> Tensor:
        own = _own_thoughts(reasoner, _prompts(reasoner, self._averaged()))
        return torch.stack([resized(row, reasoner.config.num_thoughts) for row in own]).mean(0)

    def _averaged(self) -> list[Messages]:
        return _questions(sample(list(self.training), ROWS_IN_MEAN))


OWN = Control("own")


def data_of(reasoner: Reasoner, flags: argparse.Namespace) -> Data:
    """The data that the flags name, or else the built-in set that the checkpoint was trained on."""
    args = fill(DataArguments, flags)
    if not hasattr(flags, "dataset"):
        if reasoner.task_name not in BUILT_IN:
            raise CycleCoTError("This model was not trained on a built-in set. Name its data with --dataset.")
        args.dataset = str(reasoner.task_name)
    return load_data(args)


def training_rows_of(reasoner: Reasoner, data: Data) -> list[Example]:
    """Those of the built-in set that the checkpoint was trained on, or else of `data`."""
    if reasoner.task_name in BUILT_IN and reasoner.task_name != data.train_task.name:
        data = load_data(DataArguments(dataset=str(reasoner.task_name), data_dir=data.args.data_dir))
    if not data.training.splits.get("train"):
        raise CycleCoTError(
            "The mean needs the training rows. Give them as --dataset, and the test rows as --eval_dataset."
        )
    return data.split("train")


def _questions(examples: Sequence[Example]) -> list[Messages]:
    return distinct([example.messages for example in examples])


def _prompts(reasoner: Reasoner, conversations: Sequence[Messages]) -> list[Prompt]:
    return [reasoner.encode(messages[-1]["content"], 0, messages[:-1]) for messages in conversations]


def _own_thoughts(reasoner: Reasoner, prompts: Sequence[Prompt]) -> list[Tensor]:
    return [thoughts.cpu() for thoughts in map(Thinker(reasoner.model, prompts), range(len(prompts)))]


def noise_like(thoughts: Tensor, seed: str) -> Tensor:
    """Random directions, each as long as the thought that it replaces."""
    generator = torch.Generator().manual_seed(int.from_bytes(rank("noise", seed)[:7]))
    noise = torch.randn(thoughts.shape, generator=generator).to(thoughts)
    return noise * thoughts.norm(dim=-1, keepdim=True) / noise.norm(dim=-1, keepdim=True)
