"""Finding, checking and loading the two frozen models."""

import functools
import inspect
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import torch
from huggingface_hub import HfApi, metadata_load, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError, RevisionNotFoundError
from safetensors import SafetensorError
from torch.utils.checkpoint import checkpoint
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    Cache,
    GradientCheckpointingLayer,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.utils import cached_file

from .errors import CycleCoTError, OutOfReachError
from .private import attention_of, attention_set_to, execution_device
from .widening import cpu_has_bfloat16, widen_products

ROLES = ("base", "assistant")
HUB_OPTIONS = ("token", "cache_dir", "local_files_only", "force_download", "proxies")
MODEL_OPTIONS = (
    "attn_implementation",
    "device_map",
    "max_memory",
    "offload_folder",
    "low_cpu_mem_usage",
    "use_kernels",
)
SPREAD = ("auto", "balanced", "balanced_low_0", "sequential")  # device maps that name no single device
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16, "float64": torch.float64}


def preferred_dtype(device: torch.device | str | None = None) -> torch.dtype:
    """bfloat16, unless the hardware is slower at it than at float32."""
    device = torch.device(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type != "cpu" or cpu_has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def as_dtype(dtype: Any) -> torch.dtype | None:
    """A precision from its name or itself, or None where the choice is left open."""
    if dtype is None or dtype == "auto":
        return None
    if (name := str(dtype).removeprefix("torch.")) not in DTYPES:
        raise CycleCoTError(f"dtype must be auto or one of {', '.join(DTYPES)}, not {dtype!r}.")
    return DTYPES[name]


@dataclass
class LoadOptions:
    """How the backbones are loaded. None of this is stored in a checkpoint, except the precision."""

    hub: dict[str, Any] = field(default_factory=dict, repr=False)  # holds the token
    model: dict[str, Any] = field(default_factory=dict)
    dtype: torch.dtype | None = None
    trust_code: bool = False
    quantization_config: Any = None  # of the base alone
    allow_other_weights: bool = False
    loaded: dict[str, PreTrainedModel] = field(default_factory=dict, repr=False)  # by role: the caller's own

    @classmethod
    def parse(cls, kwargs: dict[str, Any]) -> "LoadOptions":
        """Sort a loading call's keyword arguments, and refuse any that would have no effect.

        Private ones are transformers' own business. A published checkpoint must load when it gains another.
        """
        given = {name: value for name, value in kwargs.items() if value is not None and not name.startswith("_")}
        hub = {name: given.pop(name) for name in HUB_OPTIONS if name in given}
        model = {name: given.pop(name) for name in MODEL_OPTIONS if name in given}
        dtype = given.pop("dtype", given.pop("torch_dtype", "auto"))
        trust_code = bool(given.pop("trust_backbone_code", False))
        quantization_config = given.pop("quantization_config", None)
        allow_other_weights = bool(given.pop("allow_other_weights", False))
        loaded = {role: given.pop(role) for role in ROLES if role in given}
        given.pop("tqdm_class", None)  # `transformers serve` passes it, and the backbones have their own progress bars
        if not all(isinstance(one, PreTrainedModel) for one in loaded.values()):
            raise CycleCoTError(
                "base= and assistant= take loaded models. For a name, use base_model= or assistant_model=."
            )
        if (base := loaded.get("base")) is not None:
            if quantization_config is not None or as_dtype(dtype) not in (None, base.dtype):
                raise CycleCoTError("A loaded base is used as it is. Leave dtype and quantization_config out.")
            dtype, model = base.dtype, {"device_map": str(device_of(base))} | model
        if given:
            raise CycleCoTError(f"A CycleCoT model has no setting or loading option {next(iter(given))!r}. Remove it.")
        if isinstance(model.get("device_map"), dict) and set(model["device_map"]) != {""}:
            raise CycleCoTError("A device_map by module cannot serve two backbones. Use 'auto' with max_memory.")
        return cls(hub, model, as_dtype(dtype), trust_code, quantization_config, allow_other_weights, loaded)

    def dtype_for_device(self) -> torch.dtype:
        device = self.model.get("device_map")
        device = device[""] if isinstance(device, dict) else device
        return preferred_dtype(None if device in SPREAD else device)

    def chosen_dtype(self) -> torch.dtype:
        """The caller's precision, else the one that suits the device."""
        return self.dtype or self.dtype_for_device()


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn the libraries' long loading errors into one that names the cause and the way out."""
    try:
        yield
    except CycleCoTError:
        raise
    except AttributeError as error:
        if error.obj is not torch:
            raise
        raise CycleCoTError(f"The config.json of {name} has an unknown dtype {error.name!r}. Correct it.") from error
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        causes = (error, error.__cause__)
        if any(isinstance(cause, GatedRepoError) for cause in causes):
            problem = f"it is gated. Ask for access at https://huggingface.co/{name}, then run `hf auth login`."
        elif any(isinstance(cause, RepositoryNotFoundError | HFValidationError) for cause in causes):
            problem = "it is no folder, and no model on the Hub. Check the name; for a private one, `hf auth login`."
        elif any(isinstance(cause, RevisionNotFoundError) for cause in causes):
            problem = "the Hub has no such revision of it. Name another revision, or another copy of the model."
        elif isinstance(error, SafetensorError):
            problem = f"its weights are damaged ({error}). Copy or download it again."
        elif "trust_remote_code" in str(error):
            problem = (
                "it runs code of its own. If you trust that code, pass trust_backbone_code=True "
                "(on the command line, --trust_remote_code)."
            )
        else:
            problem = str(error).strip().split("\n")[0][:400]
        raise OutOfReachError(f"Cannot load {name}: {problem}") from error


def pin(name: str, revision: str | None, hub: dict[str, Any], subfolder: str = "") -> tuple[str, str | None]:
    """A folder's absolute path, or a Hub id with the commit that `revision` stands for today.

    Where the Hub is out of reach or busy, or wants a token, `hub` is changed to read the cache alone. The libraries
    would retry each file for minutes, or refuse the tokenizer.
    """
    if os.path.isdir(folder := os.path.expanduser(name)):
        if revision not in (None, "main"):
            raise CycleCoTError(f"{name} is a folder here, so it has no revision {revision}. Name it without one.")
        if not Path(folder, subfolder, "config.json").is_file():
            raise CycleCoTError(f"The folder {name} holds no model: it has no config.json.")
        return os.path.abspath(folder), None
    with explained(name):
        try:
            if not hub.get("local_files_only"):
                HfApi().model_info(name, revision=revision, token=hub.get("token"), timeout=10)
        except Exception as error:  # the network's errors share no base class
            status = getattr(getattr(error, "response", None), "status_code", None)
            is_down = not isinstance(error, HFValidationError) and (status is None or status >= 500 or status == 429)
            cached = try_to_load_from_cache(
                name, Path(subfolder, "config.json").as_posix(), hub.get("cache_dir"), revision
            )
            if isinstance(cached, str) and (is_down or isinstance(error, RepositoryNotFoundError)):
                hub["local_files_only"] = True
            elif is_down:
                raise OutOfReachError(
                    f"Cannot load {name}: it is not in the local cache, and the Hub is offline, out of reach or busy "
                    f"({status or type(error).__name__}). Load it once while online."
                ) from None
        config = Path(str(cached_file(name, "config.json", revision=revision, subfolder=subfolder, **hub)))
    return name, config.parents[len(Path(subfolder).parts)].name  # the cache names a snapshot by its commit


def name_of(model: Any) -> str | None:
    """Of a backbone that is given by its name, or as a loaded model. Its tokenizer is found under that name."""
    if model is None or isinstance(model, str | os.PathLike):
        return None if model is None else os.fspath(model)
    if not isinstance(model, PreTrainedModel) or not model.name_or_path:
        raise CycleCoTError("A backbone must be a Hub id, a folder, or a model that from_pretrained has loaded.")
    return model.name_or_path


def _contiguous(head: Any, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """For a slice of the states, as `logits_to_keep` cuts it, torch would copy a frozen weight once for each row."""
    return tuple(tensor.contiguous() for tensor in inputs)


def _weights_only(layer: Any, inputs: Any) -> None:
    """In training mode on a CPU, bitsandbytes leaves the activations unquantised, so no row depends on its batch."""
    layer.training = True


def _one_stream(decoder: Any, inputs: Any, output: Any) -> None:
    """Gemma 3n reports several streams for each layer, and not the state that its head reads."""
    if layers := getattr(output, "hidden_states", None):
        active = (layer[decoder.config.altup_active_idx] if layer.ndim == 4 else layer for layer in layers[:-1])
        output["hidden_states"] = (*active, output.last_hidden_state)


def _with_one_stream(model: PreTrainedModel) -> PreTrainedModel:
    for layer in model.modules():
        if hasattr(layer, "altup_projections"):
            layer.register_forward_hook(_one_stream)
    return model


class Backbone:
    """One frozen model. Making this checks its config and tokenizer; the weights wait for `load`."""

    loads_whole_base = True

    def __init__(
        self,
        name: str,
        revision: str | None,
        options: LoadOptions,
        auto_class: Any = None,
        loaded: PreTrainedModel | None = None,
    ) -> None:
        """Without `auto_class`, it must be a causal language model."""
        self.options = options = replace(options, hub=dict(options.hub))
        self.loaded = loaded
        self.name, self.revision = pin(name, revision, options.hub)
        self._source = {"revision": self.revision, "trust_remote_code": options.trust_code, **options.hub}
        with explained(name):
            self.config = AutoConfig.from_pretrained(self.name, **self._source)
            if auto_class is None:
                check_decoder_only(name, self.config)
                if loaded is not None and loaded.get_output_embeddings() is None:
                    raise CycleCoTError(f"The loaded {name} has no head. Load it with AutoModelForCausalLM.")
            # Some language models are published only together with an encoder of images, which then stays idle.
            causal = AutoModelForCausalLM if _is_causal(self.config) else AutoModelForImageTextToText
            self.auto_class: Any = auto_class or causal
            # With mistral-common installed, theirs would be its tokenizer, which takes no chat template.
            plain = {"mistral_format": False} if re.match("mi[a-z]*tral|pixtral", self.config.model_type) else {}
            self.tokenizer = AutoTokenizer.from_pretrained(self.name, **self._source, **plain)
        if len(self.tokenizer) <= len(self.tokenizer.added_tokens_decoder):
            raise CycleCoTError(f"{name} has no tokenizer files. Save its tokenizer beside it.")

    def load(self, dtype: torch.dtype, is_base: bool = True) -> PreTrainedModel:
        if self.loaded is not None:
            return _with_one_stream(self.loaded)
        # transformers would fetch kernels from the Hub on a GPU, which fails offline.
        options = {"output_loading_info": True, "ignore_mismatched_sizes": True, "use_kernels": False}
        options |= self.options.model
        if is_base and self.options.quantization_config is not None:
            options["quantization_config"] = self.options.quantization_config
        with explained(self.name):
            model, report = self.auto_class.from_pretrained(self.name, dtype=dtype, **options, **self._source)
        if report["mismatched_keys"]:
            raise CycleCoTError(
                f"The weight {min(report['mismatched_keys'])[0]} of {self.name} does not have the shape that its "
                "config gives. Name an undamaged copy."
            )
        if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
            raise CycleCoTError(f"{self.name} lacks the weight {min(missing)}. Name a complete model.")
        if report["missing_keys"]:  # an encoder's pooler, which is never read
            model.pooler = None
        for layer in model.modules():
            # On such a CPU, bitsandbytes repacks a frozen 4-bit layer in a way that serves inference only.
            if getattr(layer, "support_avx512bf16_for_cpu", False):
                layer.support_avx512bf16_for_cpu = False
            if type(layer).__name__ == "Linear8bitLt" and layer.weight.device.type == "cpu":
                layer.register_forward_pre_hook(_weights_only)
        widen_products(model)
        if (head := model.get_output_embeddings()) is not None:
            head.register_forward_pre_hook(_contiguous)
        return _with_one_stream(model).requires_grad_(False).eval()

    def license(self) -> str | None:
        """What its model card declares."""
        try:
            card = cached_file(self.name, "README.md", revision=self.revision, **self.options.hub)
            metadata = (metadata_load(card) if card else None) or {}
        except Exception:  # a missing or broken card is no reason to refuse a model
            return None
        declared = metadata.get("license_name") or metadata.get("license")
        return declared if isinstance(declared, str) else None


def _is_causal(config: PreTrainedConfig) -> bool:
    return type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in getattr(config, "auto_map", {})


def check_decoder_only(name: str, config: PreTrainedConfig) -> None:
    if config.model_type.startswith("cyclecot"):
        raise CycleCoTError(f"{name} is itself a CycleCoT checkpoint. Name an ordinary causal language model.")
    wraps_one = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and _is_causal(config.get_text_config())
    causal = _is_causal(config) or wraps_one
    encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if config.is_encoder_decoder or encoder or not causal:
        kind = "an encoder-decoder" if config.is_encoder_decoder else "an encoder" if encoder else "another kind of"
        raise CycleCoTError(
            f"{name} is {kind} model ({config.model_type}). Name a decoder-only language model, "
            "such as HuggingFaceTB/SmolLM2-360M-Instruct."
        )


def accepts(model: PreTrainedModel, argument: str) -> bool:
    return argument in inspect.signature(model.forward).parameters


def accepted(model: PreTrainedModel, **options: Any) -> dict[str, Any]:
    """Those of the options that the model's `forward` names."""
    return {name: value for name, value in options.items() if accepts(model, name)}


def has_per_layer_embeddings(model: PreTrainedModel) -> bool:
    """As in Gemma 3n and Gemma 4, where each layer also looks the token up in a table of its own."""
    return bool(getattr(model.config.get_text_config(), "hidden_size_per_layer_input", 0))


def embedded_inputs(model: PreTrainedModel, ids: torch.Tensor, embeddings: torch.Tensor) -> dict[str, Any]:
    """The arguments that give it `embeddings` in place of those of `ids`."""
    if not has_per_layer_embeddings(model):
        return {"inputs_embeds": embeddings}
    decoder: Any = next(part for part in model.modules() if hasattr(part, "embed_tokens_per_layer"))
    table, ids = decoder.embed_tokens_per_layer, ids.to(embeddings.device)
    rows = table(ids.masked_fill(ids >= table.num_embeddings, 0))  # tokens that stand for images and sound have none
    per_layer = rows.unflatten(-1, (-1, decoder.config.hidden_size_per_layer_input))
    return {"inputs_embeds": embeddings, "per_layer_inputs": per_layer}


def embeddings_of(model: PreTrainedModel) -> torch.nn.Embedding:
    return cast(torch.nn.Embedding, model.get_input_embeddings())


def device_of(model: PreTrainedModel) -> torch.device:
    """Where its inputs go. A model whose first weights are offloaded says "meta", and runs where its hook says."""
    if model.device.type != "meta":
        return model.device
    return torch.device("cpu" if (device := execution_device(model.get_input_embeddings())) is None else device)


def embed(model: PreTrainedModel, *rows: Sequence[int]) -> torch.Tensor:
    """The rows' embeddings, one after another. Through the module, not its weight, since some scale their rows."""
    ids = torch.tensor([token for row in rows for token in row], device=device_of(model))
    return model.get_input_embeddings()(ids)


def context_length(model: PreTrainedModel) -> int | None:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def check_fits(length: int, model: PreTrainedModel, role: str) -> None:
    limit = context_length(model)
    if limit is not None and length > limit:
        raise CycleCoTError(f"The prompt has {length} tokens, and the {role} reads at most {limit}. Shorten it.")


def checkpoint_layers(model: PreTrainedModel, every_n_layers: int | None, **options: Any) -> None:
    """Recompute every n-th layer in the backward pass, or none.

    The built-in switch acts only in training mode, which would also turn a frozen model's dropout on.
    """
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    if every_n_layers and not layers:
        raise CycleCoTError(f"{type(model).__name__} cannot checkpoint its activations. Turn that off.")
    for index, layer in enumerate(layers):
        forward = layer.forward
        if getattr(forward, "func", None) is _checkpointed:
            layer.forward = forward = forward.args[0]  # type: ignore[attr-defined]
        if every_n_layers and index % every_n_layers == 0:
            config = model.config.get_text_config()
            layer.forward = functools.partial(_checkpointed, forward, config, options)


def _checkpointed(forward: Any, config: PreTrainedConfig, options: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled() or any(isinstance(value, Cache) for value in (*args, *kwargs.values())):
        return forward(*args, **kwargs)  # a second run would write to the cache twice
    implementation = attention_of(config)

    def run(*args: Any) -> Any:
        with attention_set_to(config, implementation):  # the second run must attend as the first did
            return forward(*args, **kwargs)

    return checkpoint(run, *args, **{"use_reentrant": False, **options})
