"""A model whose base is only its embedding table, since a server holds the rest."""

import json
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from safetensors import safe_open
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedModel
from transformers.utils import GENERATION_CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from ...configuration_cyclecot import CycleCoTConfig
from ...model.backbones import Backbone, explained
from ...model.errors import CycleCoTError
from ...model.private import optional_file
from ...modeling_cyclecot import CycleCoTForCausalLM


class EmbeddingsOnly(Backbone):
    loads_whole_base = False

    def load(self, dtype: torch.dtype, is_base: bool = True) -> PreTrainedModel:
        if not is_base:
            return super().load(dtype, is_base)
        with explained(self.name):
            with init_empty_weights(include_buffers=False):  # a buffer may hold the embeddings' scale
                model = self.auto_class.from_config(self.config, dtype=dtype, trust_remote_code=self.options.trust_code)
            embed = model.get_input_embeddings()
            name = next(name for name, module in model.named_modules() if module is embed)
            embed.weight = nn.Parameter(self._table(name, embed.weight.shape).to(dtype, copy=True))
            if self._file(GENERATION_CONFIG_NAME):
                model.generation_config = GenerationConfig.from_pretrained(
                    self.name, revision=self.revision or "main", **self.options.hub
                )
        return model.requires_grad_(False).eval()

    def _file(self, name: str) -> str | None:
        return optional_file(self.name, name, revision=self.revision, **self.options.hub)

    def _table(self, module: str, shape: torch.Size) -> Tensor:
        """Only the file that holds it is fetched. Files differ in what stands before the module's own name."""
        ends = f".{module.rpartition('.')[2]}.weight"
        files = [SAFE_WEIGHTS_NAME]
        if index := self._file(SAFE_WEIGHTS_INDEX_NAME):
            places = json.loads(Path(index).read_bytes())["weight_map"]
            files = [file for key, file in places.items() if f".{key}".endswith(ends)]
        for path in filter(None, map(self._file, files)):
            with safe_open(path, framework="pt") as file:
                for key in file.keys():  # noqa: SIM118 (it is no mapping)
                    if f".{key}".endswith(ends) and tuple(file.get_slice(key).get_shape()) == shape:
                        return file.get_tensor(key)
        raise CycleCoTError(
            f"{self.name} has no embedding table in safetensors. Name a copy that has, with --base_model."
        )


class WithoutBase(CycleCoTForCausalLM):
    """It thinks and embeds. It cannot run `forward` or `generate`."""

    backbone_class = EmbeddingsOnly

    def __init__(self, config: CycleCoTConfig, **loading: Any) -> None:
        if config.adapts("base"):
            raise CycleCoTError(
                "This checkpoint has an adapter on its base, and a server holds the base unchanged. "
                "Run it without one, or serve the model that `cyclecot export --merge` writes."
            )
        if config.thought_layers == "all":
            raise CycleCoTError(
                "This checkpoint has thoughts at every layer, and vLLM takes them only at the input. "
                "Use `cyclecot serve` without --server, or train with --thought_layers input."
            )
        super().__init__(config, **loading)
