"""Loading a config's two backbones: what a new model takes from them, and what a trained one's must agree with."""

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..configuration_cyclecot import CycleCoTConfig
from .assistants import Assistant, CausalAssistant
from .backbones import Backbone, LoadOptions, as_dtype, embeddings_of
from .encoders import is_encoder
from .errors import CycleCoTError
from .signatures import has_signature, signature
from .template import own_template, spare_token, special_tokens


def load_pair(
    config: CycleCoTConfig, options: LoadOptions, loader: type[Backbone], kind: type[Assistant] | None
) -> tuple[Backbone, PreTrainedModel, Assistant | None]:
    """The base with its source, and the assistant where the method has one. Both are recorded in the config."""
    source = _find(config, "base", options, loader)
    is_open = kind is None and config.has_assistant and config.assistant_width is None
    if (
        is_open
        and config.assistant_kind is CausalAssistant
        and is_encoder(str(config.assistant_model), config.assistant_revision, options.hub)
    ):
        config.states_position = "pooled"
    kind = kind or config.assistant_kind
    kind.check(config)
    other = _find(config, "assistant", options, loader, kind.auto_class) if config.has_assistant else None
    config.dtype = dtype = options.dtype or as_dtype(config.dtype) or options.dtype_for_device()
    base = source.load(dtype)
    _record(config, "base", source, base, embeddings_of(base).weight.shape[1])
    _record_prompt(config, source.name, source.tokenizer, base)
    if other is None:
        return source, base, None

    same = (other.name, other.revision) == (source.name, source.revision) and kind.auto_class is None
    wide = config.magnifies_states and not same  # 16 bits would round much of the questions' differences away
    own = as_dtype(config.assistant_dtype) or (torch.promote_types(dtype, torch.float32) if wide else dtype)
    if other.loaded is not None and other.loaded.dtype.itemsize < own.itemsize:
        raise CycleCoTError(
            f"This model reads its assistant in {own}, and the loaded one is in {other.loaded.dtype}. "
            "Load it in that precision, or set assistant_dtype."
        )
    is_base = same and own == dtype and source.loads_whole_base and not config.adapters and other.loaded is None
    assistant = kind.from_backbone(config, other, base if is_base else other.load(own, is_base=False))
    _record(config, "assistant", other, assistant.model, assistant.width)
    return source, base, assistant


def _find(
    config: CycleCoTConfig, role: str, options: LoadOptions, loader: type[Backbone], auto_class: type | None = None
) -> Backbone:
    loaded = options.loaded.get(role)
    if loaded is not None and (config.adapts(role) or getattr(loaded, "cyclecot_adapted", False)):
        whose = "This" if config.adapts(role) else "Another"
        raise CycleCoTError(f"{whose} task has an adapter on that {role}, so it cannot be shared. Leave {role}= out.")
    try:
        return loader(
            getattr(config, f"{role}_model"), getattr(config, f"{role}_revision"), options, auto_class, loaded
        )
    except CycleCoTError as error:
        if getattr(config, f"{role}_width") is None:
            raise
        way_out = f"It is this checkpoint's {role}; {role}_model= (--{role}_model) names another copy."
        raise CycleCoTError(f"{error} {way_out}") from error


def _record(config: CycleCoTConfig, role: str, source: Backbone, model: PreTrainedModel, width: int) -> None:
    recorded, stored = getattr(config, f"{role}_width"), getattr(config, f"{role}_signature")
    way_out = f"Name a copy of the {role} that it was trained with"
    if recorded not in (None, width):
        raise CycleCoTError(
            f"{source.name} is {width} wide, and this checkpoint's {role} is {recorded} wide. {way_out}."
        )
    if stored and not has_signature(model, stored):
        if not source.options.allow_other_weights:
            raise CycleCoTError(
                f"{source.name} has other weights than this checkpoint's {role}. {way_out}, "
                "or insist with allow_other_weights=True (--allow_other_weights)."
            )
        stored = None
    if recorded is None:
        setattr(config, f"{role}_license", getattr(config, f"{role}_license") or source.license())
    found = {"model": source.name, "revision": source.revision, "width": width, "signature": stored or signature(model)}
    config.update({f"{role}_{name}": value for name, value in found.items()})


def _record_prompt(
    config: CycleCoTConfig, name: str, tokenizer: PreTrainedTokenizerBase, base: PreTrainedModel
) -> None:
    config.base_chat_template = template = config.base_chat_template or own_template(tokenizer, base)
    config.base_config = base.config.to_diff_dict()
    config.base_config.pop("quantization_config", None)  # chosen on each loading
    size, special = len(embeddings_of(base).weight), special_tokens(tokenizer)
    if config.slot_token_id is None:
        named = {text: index for index, text in special.items()}
        if config.slot_token is not None and config.slot_token not in named:
            raise CycleCoTError(f"slot_token {config.slot_token} is no special token of {name}. Name one.")
        token = config.slot_token
        config.slot_token_id = spare_token(tokenizer, template, size) if token is None else named[token]
    token = special.get(config.slot_token_id) if config.slot_token_id < size else None
    if token is None or config.slot_token not in (None, token):
        raise CycleCoTError(
            f"slot_token_id {config.slot_token_id} is not {config.slot_token or 'a special token'} in {name}. "
            "Name one of its special tokens or, for a trained checkpoint, a copy of its own base."
        )
    config.slot_token = token
