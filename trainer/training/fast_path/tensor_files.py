"""Tensors that a frozen model gave, kept in files that other runs find."""

import hashlib
import json
import logging
import zlib
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel

from ....model.private import attention_of
from ...generation.loading import fingerprint
from ...system.storage import replacing

logger = logging.getLogger(__name__)


class TensorFiles:
    """Those of one backbone. A file is named by all that decides its tensor, and a damaged one is never read."""

    def __init__(self, backbone: PreTrainedModel, folder: Path | None) -> None:
        self.folder = folder
        self._identity = _identity(backbone) if folder else b""

    def get(self, key: bytes, compute: Callable[[], Tensor]) -> Tensor:
        """The stored tensor, in memory that the system can take back, or else the computed one."""
        if self.folder is None:
            return compute()
        path = self.folder / f"{hashlib.sha256(self._identity + key).hexdigest()[:32]}.safetensors"
        if (stored := _read(path)) is not None:
            return stored
        tensor = compute()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                save_file({"states": tensor}, partial, metadata={"crc32": _checksum(tensor)})
        except (OSError, SafetensorError) as error:
            logger.warning("The cache stays in memory, since %s cannot be written: %s", self.folder, error)
            self.folder = None
        return tensor if (stored := _read(path)) is None else stored


def _read(path: Path) -> Tensor | None:
    """None where the file is absent or damaged."""
    try:
        with safe_open(path, framework="pt") as file:
            tensor = file.get_tensor("states")
            return tensor if (file.metadata() or {}).get("crc32") == _checksum(tensor) else None
    except (OSError, SafetensorError):
        return None


def _checksum(tensor: Tensor) -> str:
    return str(zlib.crc32(tensor.contiguous().view(torch.uint8).numpy().data))


def _identity(backbone: PreTrainedModel) -> bytes:
    """All that decides its output, apart from its input."""
    source = [backbone.config.to_json_string(), fingerprint(backbone)]
    running = [backbone.dtype, backbone.device.type, attention_of(backbone.config)]
    return json.dumps([*source, *running, torch.__version__, transformers.__version__], default=str).encode()
