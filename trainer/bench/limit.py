"""The least time that a case can take: its necessary matrix products, at the device's measured rate.

Only linear layers count. The start that all prompts share, padding, attention and the projectors count as free.
"""

from collections.abc import Sequence

from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from ...model.prompts import shared_length
from ..data import Example
from ..generation.loading import Reasoner
from ..system.hardware import operations_per_second


def _per_token(model: PreTrainedModel) -> tuple[int, int]:
    """The operations of its layers and of its head, forwards."""
    head = model.get_output_embeddings()
    layers = (one for one in model.modules() if isinstance(one, nn.Linear | Conv1D) and one is not head)
    return 2 * sum(layer.weight.numel() for layer in layers), 2 * head.weight.numel()


def _own_tokens(rows: Sequence[Sequence[int]]) -> int:
    return sum(map(len, rows)) - (len(rows) - 1) * shared_length(*rows)


def _seconds(reasoner: Reasoner, operations: float) -> float:
    device = reasoner.model.device
    return operations / operations_per_second(device, reasoner.model.dtype, 2048 if device.type == "cpu" else 8192)


def _reading(reasoner: Reasoner, examples: Sequence[Example]) -> int:
    assistant = reasoner.model.assistant_module
    rows = [assistant.prepare(example.messages, reasoner.config.num_thoughts) for example in examples]
    return _own_tokens(rows) * _per_token(assistant.model)[0]


def training_limits(reasoner: Reasoner, examples: Sequence[Example], is_cached: bool) -> dict[str, float]:
    """For the first epoch and a later one. With frozen weights, the backward pass costs what the forward one does."""
    prompts, (layers, head) = reasoner.prompts, _per_token(reasoner.base)
    prefixes, taught = [], 0
    for example in examples:
        prompt, target = prompts.encode_target(example.prompt, example.target, example.history)
        prefixes.append(prompt[: prompts.place(prompt, reasoner.config.num_thoughts).slots.start])
        taught += 2 * ((len(prompt) - len(prefixes[-1]) + len(target) - 1) * layers + len(target) * head)
    whole = taught + _own_tokens(prefixes) * layers
    return {
        "limit": _seconds(reasoner, whole + _reading(reasoner, examples)),
        "later_limit": _seconds(reasoner, taught if is_cached else whole),
    }


def evaluation_limit(reasoner: Reasoner, examples: Sequence[Example], new_tokens: int) -> float:
    layers, head = _per_token(reasoner.base)
    read = _own_tokens([reasoner.prompts.encode(example.prompt, example.history) for example in examples])
    operations = (read + new_tokens - len(examples)) * layers + new_tokens * head
    return _seconds(reasoner, operations + _reading(reasoner, examples))
