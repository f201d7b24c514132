"""Telling a model from others of its shape, by a few values of each weight. Precision does not count."""

import base64
import struct
import zlib

import torch
from torch import Tensor
from transformers import PreTrainedModel

from .backbones import embeddings_of

SAMPLE = struct.Struct("<I4e")  # the checksum of a weight's name and shape, and four of its values in float16
EMBEDDING_SAMPLES = 16  # only the embeddings are left to tell a quantised model by
RELATIVE, ABSOLUTE = 2**-7, 2**-22  # a step of bfloat16, and a few of float16 near zero


def _samples(model: PreTrainedModel) -> dict[int, Tensor]:
    table = embeddings_of(model).weight
    parts = {f"embeddings {number}": rows for number, rows in enumerate(table.chunk(EMBEDDING_SAMPLES))}
    if not getattr(model, "is_quantized", False):  # some methods also rescale the weights that they leave wide
        # An encoder's pooler is never read, and may be random.
        parts |= {name: one for name, one in model.named_parameters() if one is not table and "pooler." not in name}
    samples = {}
    for name, weight in parts.items():
        if weight.is_floating_point() and weight.numel() and not weight.is_meta:
            key = zlib.crc32(f"{name} {list(weight.shape)}".encode())
            places = [zlib.crc32(f"{key} {number}".encode()) % weight.numel() for number in range(4)]
            samples[key] = weight.detach().flatten()[places].cpu().float().nan_to_num().clamp(-6e4, 6e4)
    return samples


def signature(model: PreTrainedModel) -> str:
    packed = (SAMPLE.pack(key, *values.tolist()) for key, values in _samples(model).items())
    return base64.b64encode(b"".join(packed)).decode()


def has_signature(model: PreTrainedModel, stored: str) -> bool:
    """By the weights that both hold. One that is offloaded, or that a library has renamed, counts for nothing."""
    theirs = {key: torch.tensor(values) for key, *values in SAMPLE.iter_unpack(base64.b64decode(stored))}
    ours = _samples(model)
    if not (shared := ours.keys() & theirs.keys()):
        return not ours
    return all(torch.allclose(ours[key], theirs[key], RELATIVE, ABSOLUTE) for key in shared)
