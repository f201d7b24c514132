"""A frozen base whose layers are spread over the processes with PyTorch's FSDP.

A layer is gathered for each pass through it, so all processes must make the same passes, in step. The embeddings, the
head, the assistant and the projectors stay whole in each process.
"""

import torch
from torch import distributed
from transformers import GradientCheckpointingLayer, PreTrainedModel

from ...model.errors import CycleCoTError
from ...modeling_cyclecot import CycleCoTForCausalLM


def is_sharded(base: PreTrainedModel) -> bool:
    return getattr(base, "cyclecot_sharded", False)


def shard_base(model: CycleCoTForCausalLM, device: torch.device) -> None:
    """Move a model from the CPU to `device`, with only this process's part of each of the base's layers."""
    from torch.distributed.fsdp import fully_shard

    layers = [module for module in model.base.modules() if isinstance(module, GradientCheckpointingLayer)]
    if not layers or getattr(model.base, "is_quantized", False):
        raise CycleCoTError("shard_base needs an unquantised base with transformers' usual layers. Leave it out.")
    mesh = distributed.device_mesh.init_device_mesh(device.type, (distributed.get_world_size(),))
    for layer in layers:
        fully_shard(layer, mesh=mesh, reshard_after_forward=True)
    model.base.cyclecot_sharded = True  # type: ignore[assignment]
    model.to(device)
