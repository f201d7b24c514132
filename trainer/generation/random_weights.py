"""A model whose backbones are built from their configs alone. With `device_map="meta"` they take no memory."""

import torch
from transformers import PreTrainedModel

from ...model.backbones import Backbone
from ...modeling_cyclecot import CycleCoTForCausalLM


class RandomBackbone(Backbone):
    def load(self, dtype: torch.dtype, is_base: bool = True) -> PreTrainedModel:
        options = self.options.model
        with torch.device(options["device_map"]):
            model = self.auto_class.from_config(
                self.config,
                dtype=dtype,
                attn_implementation=options.get("attn_implementation"),
                trust_remote_code=self.options.trust_code,
            )
        return model.requires_grad_(False).eval()


class WithRandomWeights(CycleCoTForCausalLM):
    backbone_class = RandomBackbone
