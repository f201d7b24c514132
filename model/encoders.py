"""An encoder as the assistant: BERT's family, or a sentence-transformers model with its own steps."""

import bisect
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.modeling_utils import load_state_dict
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from .assistants import Assistant
from .backbones import Backbone, explained, pin
from .conversations import Messages, transcript
from .errors import CycleCoTError
from .private import optional_file

if TYPE_CHECKING:
    from ..configuration_cyclecot import CycleCoTConfig


def _weighted_mean(hidden: Tensor, start: int) -> Tensor:
    weights = torch.arange(start + 1, start + len(hidden) + 1).to(hidden)
    return weights @ hidden / weights.sum()


POOLINGS = {  # of the (tokens, width) states from position `start` on
    "cls": lambda hidden, start: hidden[0],
    "max": lambda hidden, start: hidden.amax(0),
    "mean": lambda hidden, start: hidden.mean(0),
    "mean_sqrt_len_tokens": lambda hidden, start: hidden.sum(0) / len(hidden) ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda hidden, start: hidden[-1],
}
ACTIVATIONS: dict[str, Any] = {"Identity": torch.clone, "Tanh": torch.tanh, "ReLU": torch.relu, "GELU": functional.gelu}


def is_encoder(name: str, revision: str | None, hub: dict[str, Any]) -> bool:
    hub = dict(hub)
    source, revision = pin(name, revision, hub)
    with explained(name):
        config = PreTrainedConfig.get_config_dict(source, revision=revision, **hub)[0]
        is_masked = config.get("model_type") in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not config.get("is_decoder")
        is_pooled = is_masked or optional_file(source, "modules.json", revision=revision, **hub)
    return bool(is_pooled) and not config.get("is_encoder_decoder")


def read_steps(source: Backbone) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What a sentence-transformers repository does around its model, and the weights of that. Others take the mean."""

    def find(*path: str) -> str | None:
        return optional_file(source.name, Path(*path).as_posix(), revision=source.revision, **source.options.hub)

    def read(*path: str) -> Any:
        return json.loads(Path(file).read_bytes()) if (file := find(*path)) else {}

    reading, prompts = read("sentence_bert_config.json"), read("config_sentence_transformers.json")
    steps: dict[str, Any] = {
        "prompt": (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or "",
        "limit": reading.get("max_seq_length"),
        "lower_case": bool(reading.get("do_lower_case")),
        **{"modes": ["mean"], "include_prompt": True, "then": []},
    }
    weights: dict[str, Tensor] = {}
    for module in read("modules.json"):
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        own = read(folder, "config.json") if kind in ("Pooling", "Dense") else {}
        activation = own.get("activation_function", "Tanh").rpartition(".")[2]
        if kind == "Pooling":
            former = {name.removeprefix("pooling_mode_") for name, is_on in own.items() if is_on is True}
            modes = [mode for mode in POOLINGS if former & {mode, f"{mode}_token", f"{mode}_tokens"}]
            modes = own.get("pooling_mode", modes or "mean")
            steps["modes"] = [modes] if isinstance(modes, str) else modes
            steps["include_prompt"] = own.get("include_prompt", True)
        elif kind == "Dense" and activation in ACTIVATIONS and not own.get("use_residual"):
            dense = load_state_dict(str(find(folder, "model.safetensors") or find(folder, "pytorch_model.bin")))
            weights |= {f"{name.removeprefix('linear.')}_{len(steps['then'])}": one for name, one in dense.items()}
            steps["then"].append({"activation": activation, "shape": list(dense["linear.weight"].shape)})
        elif kind == "Normalize":
            steps["then"].append({})
        elif (kind, folder) != ("Transformer", ""):
            raise CycleCoTError(f"{source.name} has a {kind} module that CycleCoT cannot follow. Name another model.")
    return steps, weights


class EncoderAssistant(Assistant):
    """Every slot gets the same state: the embedding of the conversation. It reads no instruction."""

    card = (
        "CycleCoT",
        "An encoder, {assistant}, reads a question. A trained projector turns its embedding into soft thoughts for "
        "the base, {base}, which then writes the answer.",
    )

    def __init__(self, config: "CycleCoTConfig", model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(config, model, tokenizer)
        self.steps: dict[str, Any] = config.encoder_steps or {}
        for number, step in enumerate(self.steps["then"]):
            if step:  # a dense layer, which a checkpoint holds. An empty step normalises.
                self.register_buffer(f"weight_{number}", torch.zeros(step["shape"]))
                self.register_buffer(f"bias_{number}", torch.zeros(step["shape"][0]))
        tokenizer.truncation_side, prompt = "right", self._tokenize("")
        is_skipped = self.steps["prompt"] and not self.steps["include_prompt"]
        self.start = len(prompt) - (prompt[-1] in tokenizer.all_special_ids) if is_skipped else 0

    @classmethod
    def from_backbone(cls, config: "CycleCoTConfig", source: Backbone, model: PreTrainedModel) -> Self:
        weights: dict[str, Tensor] = {}
        if config.encoder_steps is None:
            with explained(source.name):
                config.encoder_steps, weights = read_steps(source)
        assistant = cls(config, model, source.tokenizer)
        assistant.load_state_dict(weights, strict=False)
        return assistant

    @classmethod
    def check(cls, config: "CycleCoTConfig") -> None:
        if config.assistant_cue:
            raise CycleCoTError("An encoder writes no reply, so it takes no assistant_cue. Leave that out.")

    @property
    def width(self) -> int:
        widths = [step["shape"][0] for step in self.steps["then"] if step]
        return widths[-1] if widths else len(self.steps["modes"]) * super().width

    @property
    def limit(self) -> int | None:
        return self.steps["limit"] or super().limit

    def _tokenize(self, text: str) -> list[int]:
        text = self.steps["prompt"] + text
        options: dict[str, Any] = {"truncation": True, "max_length": self.limit, "split_special_tokens": True}
        return self.tokenizer(text.lower() if self.steps["lower_case"] else text, **options)["input_ids"]

    def prepare(self, messages: Messages, count: int) -> list[int]:
        """The last messages that fit. Of a question that is too long by itself, it reads the start."""

        def ids(first: int) -> list[int]:
            return self._tokenize(transcript(messages[first:]))

        return ids(bisect.bisect(range(len(messages) - 1), False, key=lambda first: len(ids(first)) != self.limit))

    def pool(self, hidden: Tensor, count: int) -> Tensor:
        state = torch.cat([POOLINGS[mode](hidden[self.start :].float(), self.start) for mode in self.steps["modes"]])
        for number, step in enumerate(self.steps["then"]):
            if step:
                weight, bias = (self.get_buffer(f"{name}_{number}").to(state) for name in ("weight", "bias"))
                state = ACTIVATIONS[step["activation"]](weight @ state + bias)
            else:
                state = functional.normalize(state, dim=0)
        return state.expand(count, -1)
