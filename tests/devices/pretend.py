"""Devices that are not there. `python pretend.py COMMANDS_AS_JSON` runs commands of `cyclecot` as on a Mac.

Every tensor stays on the CPU, and its storage is tagged with a device. torch's rules are then enforced on the tags: no
mixing of devices, no `numpy()` off the CPU, and no float64 on MPS. `--device_map auto` spreads a model over two.
"""

import contextlib
import json
import sys
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, FIRST = torch.device("cpu"), torch.device("mps:0")
# These take only a shape from their other tensors, or may cross devices.
MAY_MIX = {"copy_", "view_as", "expand_as", "_has_compatible_shallow_copy_type", "__set__", "backward", "is_set_to"}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}  # the indices may be on the CPU


def place(tensor):
    return CPU if tensor.is_meta else getattr(tensor.untyped_storage(), "pretend", CPU)


def tag(result, device):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor) and not tensor.is_meta and device != CPU:
            if tensor.dtype == torch.float64:
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
            tensor.untyped_storage().pretend = device
    return result


def as_device(device):
    device = torch.device("mps", device) if isinstance(device, int) else torch.device(device)
    return FIRST if device.type == "mps" and device.index is None else device


class Pretend(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            return self.attribute(func, args[0])
        if name in ("to", "cpu", "type_as") and not args[0].is_meta:
            return self.move(name, *args, **kwargs)
        if name in ("numpy", "__array__") and place(args[0]) != CPU and not kwargs.get("force"):
            raise TypeError(f"can't convert {place(args[0])} device type tensor to numpy")
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        if kwargs.get("device") is not None and as_device(kwargs["device"]).type != "meta" and name != "_parse_to":
            device = as_device(kwargs["device"])
            result = func(*args, **kwargs | {"device": CPU})
            is_same = any(result.untyped_storage() is one.untyped_storage() and place(one) != device for one in tensors)
            return tag(result.clone() if is_same else result, device)
        if name == "grad":
            inputs = [args[1]] if isinstance(args[1], Tensor) else args[1]
            return tuple(tag(one, place(of)) for one, of in zip(func(*args, **kwargs), inputs, strict=True))
        if name in MAY_MIX or not tensors:
            return func(*args, **kwargs)
        if name.startswith("new_") or name.endswith("_like"):
            tensors = tensors[:1]
        places = {place(one) for one in tensors if one.ndim or place(one) != CPU}
        if name in INDEXING:
            places = (places - {CPU}) | {place(args[0])}
            places |= {place(args[2])} if name.startswith("index_put") and args[2].ndim else set()
        if len(places) > 1 and not name.startswith("_foreach"):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found {places}")
        result = func(*args, **kwargs)
        return tag(result, places.pop()) if len(places) == 1 else result

    def attribute(self, func, tensor):
        name, value = getattr(func.__self__, "__name__", ""), func(tensor)
        if name not in ("device", "is_cpu", "is_mps", "grad") or tensor.is_meta:
            return value
        device = place(tensor)
        return (
            tag(value, device)
            if name == "grad"
            else {"device": device, "is_cpu": device == CPU, "is_mps": device != CPU}[name]
        )

    def move(self, name, tensor, *args, **kwargs):
        copy = kwargs.pop("copy", False)
        if name == "cpu":
            device, dtype = CPU, None
        elif args and isinstance(args[0], Tensor):
            device, dtype = (args[0].device if args[0].is_meta else place(args[0])), args[0].dtype
        else:
            given = [*args, kwargs.get("device"), kwargs.get("dtype")]
            device = next((as_device(one) for one in given if type(one) in (str, int, torch.device)), place(tensor))
            dtype = next((one for one in given if isinstance(one, torch.dtype)), None)
        if device.type == "meta":
            return tensor.to(device, dtype)
        return tag(tensor.to(dtype or tensor.dtype, copy=copy or device != place(tensor)), device)


def spread(load):
    """As accelerate would over two GPUs: the last layer, the norm and the head go to the second."""
    from accelerate import dispatch_model

    def from_pretrained(*args, device_map=None, **kwargs):
        if device_map != "auto":
            return load(*args, device_map=device_map, **kwargs)
        model, report = load(*args, **kwargs)
        first = ("model.embed_tokens", "model.rotary_emb", "model.layers.0")
        places = dict.fromkeys(first, "mps:0") | dict.fromkeys(("model.layers.1", "model.norm", "lm_head"), "mps:1")
        return dispatch_model(model, places, skip_keys=model._skip_keys_device_placement), report

    return from_pretrained


@contextlib.contextmanager
def on_a_mac():
    nothing = mock.Mock(return_value=0)
    with (
        mock.patch.multiple(torch.backends.mps, is_available=lambda: True, is_built=lambda: True),
        mock.patch.multiple(torch.mps, empty_cache=nothing, manual_seed=nothing, synchronize=nothing),
        mock.patch.multiple(torch.mps, get_rng_state=lambda *_: torch.zeros(1), set_rng_state=nothing),
        mock.patch.multiple(torch.accelerator, synchronize=nothing, empty_cache=nothing),
        mock.patch.object(torch, "Event", type("Event", (mock.Mock,), {})),
    ):
        from transformers import AutoModelForCausalLM

        with (
            mock.patch.multiple(
                torch.accelerator, is_available=lambda: True, current_accelerator=lambda **_: torch.device("mps")
            ),
            mock.patch.object(AutoModelForCausalLM, "from_pretrained", spread(AutoModelForCausalLM.from_pretrained)),
            Pretend(),
        ):
            yield


if __name__ == "__main__":
    with on_a_mac():
        from cyclecot.trainer.cli import main

        for command in json.loads(sys.argv[1]):
            if status := main(command):
                sys.exit(status)
