"""How long a run may take, from the models' sizes, the rows' lengths, and a moment's timing of this device."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from transformers import AutoModel, PreTrainedTokenizerBase

from ...model.backbones import LoadOptions
from ...model.encoders import is_encoder
from ...model.errors import OutOfReachError
from ..data import Example
from ..data.splits import sample
from ..generation.arguments import GenerationArguments
from ..generation.random_weights import RandomBackbone
from ..runs.settings import Flags
from ..system.hardware import operations_per_second
from ..training.fast_path import wants_fast_path

# Shares of the device's speed at one large matrix product, as measured with SmolLM2 on a CPU.
TRAINING, DECODING = 0.7, 0.27
UNTRAINED_ANSWER = 200  # tokens, of a model that has not learned the targets' form
TEMPLATE = 55  # tokens of the chat template and the instruction
LOADING = 10.0  # seconds
LAYER_ON_GPU = 1e-3  # seconds for each token, however few rows there are


@dataclass(frozen=True)
class Size:
    operations: float  # for one token, forwards
    layers: int
    tokenizer: PreTrainedTokenizerBase

    def tokens(self, examples: Sequence[Example], part: str) -> float:
        texts = [getattr(example, part) for example in sample(list(examples), 64)]
        return fmean(map(len, self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]))


def _size_of(name: str, revision: str | None, role: str, trust_code: bool) -> Size:
    options = LoadOptions.parse({"device_map": "meta", "trust_backbone_code": trust_code})
    is_pooled = role == "assistant" and is_encoder(name, revision, options.hub)
    backbone = RandomBackbone(name, revision, options, AutoModel if is_pooled else None)
    model = backbone.load(torch.float32)
    weights = model.num_parameters(exclude_embeddings=is_pooled)  # an encoder only looks its embeddings up
    return Size(2.0 * weights, model.config.get_text_config().num_hidden_layers, backbone.tokenizer)


class Estimator:
    def __init__(self) -> None:
        self._sizes: dict[tuple, Size | OutOfReachError] = {}

    def training(self, flags: Flags, rows: Sequence[Example], validation: Sequence[Example]) -> float:
        args, config, base = flags.training, flags.config(), self._size(flags, "base")
        question, target = base.tokens(rows, "prompt"), base.tokens(rows, "target") + 6
        target = UNTRAINED_ANSWER if (writes_rationales := flags.run.rationales == "self") else target
        target += flags.run.num_train_thoughts or config.num_thoughts
        seen = args.updates(len(rows)) * min(args.rows_per_update, len(rows))
        validated = len(validation) * (max(1, seen // len(rows)) + bool(args.eval_on_start))
        adapted = config.adapts("base")
        if not wants_fast_path(adapted, args):
            whole = 1.2 * (TEMPLATE + question + target) * (1.4 if config.traits.thoughts == "latent" else 1)  # padded
            tokens = (2 * seen + validated) * whole
        elif adapted:
            tokens = (2 * seen + validated) * (TEMPLATE / args.train_batch_size + question + target)
        else:
            tokens = (2 * seen + validated) * target + (min(seen, len(rows)) + len(validation)) * question
        operations = tokens * base.operations
        if "assistant_model" in flags.model_settings():
            operations += (len(rows) + len(validation)) * question * self._size(flags, "assistant").operations
        seconds = LOADING + operations / (TRAINING * self._speed(flags))
        if writes_rationales:
            sampling = GenerationArguments(flags.run.rationale_max_tokens, num_samples=flags.run.rationale_samples)
            seconds += self.scoring(flags, sampling, [*rows, *validation], ())
        return seconds

    def scoring(
        self, flags: Flags, args: GenerationArguments, examples: Sequence[Example], like: Sequence[Example]
    ) -> float:
        """The answers are taken to be as long as the targets of `like`."""
        base, speed = self._size(flags, "base"), self._speed(flags)
        answer = min(args.max_new_tokens, base.tokens(like, "target") if like else UNTRAINED_ANSWER)
        tokens = len(examples) * args.num_samples * len(args.seeds) * answer
        decoding = tokens * base.operations / (DECODING * speed)
        if flags.training.device.type != "cpu":
            decoding += tokens / args.batch_size * base.layers * LAYER_ON_GPU
        prompts = 1.3 * len(examples) * (base.tokens(examples, "prompt") + 10) * base.operations  # with the assistant
        return LOADING + decoding + prompts / (TRAINING * speed)

    def _size(self, flags: Flags, role: str) -> Size:
        source = getattr(flags.model, f"{role}_model"), getattr(flags.model, f"{role}_revision")
        if source not in self._sizes:
            try:
                self._sizes[source] = _size_of(*source, role, flags.backbones.trust_remote_code)
            except OutOfReachError as error:  # each try may take long
                self._sizes[source] = error
        if isinstance(size := self._sizes[source], OutOfReachError):
            raise size
        return size

    def _speed(self, flags: Flags) -> float:
        options = LoadOptions.parse(flags.backbones.loading_options(flags.training.device))
        return operations_per_second(flags.training.device, options.chosen_dtype())


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    return f"{seconds:.0f} s" if seconds < 90 else f"{minutes} min" if minutes < 90 else f"{seconds / 3600:.1f} h"
