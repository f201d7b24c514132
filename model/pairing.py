"""What a new model's config takes from its backbones, and what a trained one's backbones must agree with."""

from transformers import PreTrainedModel

from ..configuration_cyclecot import CycleCoTConfig
from .backbones import Backbone, LoadOptions, embeddings_of
from .errors import CycleCoTError
from .template import spare_token, special_tokens


def find_backbone(config: CycleCoTConfig, role: str, options: LoadOptions, kind: type[Backbone]) -> Backbone:
    try:
        return kind(getattr(config, f"{role}_model"), getattr(config, f"{role}_revision"), options)
    except CycleCoTError as error:
        if getattr(config, f"{role}_width") is None:
            raise
        way_out = f"It is this checkpoint's {role}; {role}_model= (--{role}_model) names another copy."
        raise CycleCoTError(f"{error} {way_out}") from error


def record_base(config: CycleCoTConfig, backbone: Backbone, model: PreTrainedModel) -> None:
    size, width = embeddings_of(model).weight.shape
    template = _record(config, "base", backbone, width)
    config.base_config = model.config.to_diff_dict()
    config.base_config.pop("quantization_config", None)  # chosen on each loading
    if config.slot_token_id is None:
        named = {text: index for index, text in special_tokens(backbone.tokenizer).items()}
        if config.slot_token is not None and config.slot_token not in named:
            raise CycleCoTError(f"slot_token {config.slot_token} is no special token of {backbone.name}. Name one.")
        token = config.slot_token
        config.slot_token_id = spare_token(backbone.tokenizer, template, size) if token is None else named[token]
    token = special_tokens(backbone.tokenizer).get(config.slot_token_id) if config.slot_token_id < size else None
    if token is None or config.slot_token not in (None, token):
        raise CycleCoTError(
            f"slot_token_id {config.slot_token_id} is not {config.slot_token or 'a special token'} in {backbone.name}. "
            "Name one of its special tokens or, for a trained checkpoint, a copy of its own base."
        )
    config.slot_token = token


def record_assistant(config: CycleCoTConfig, backbone: Backbone, model: PreTrainedModel) -> None:
    size = len(embeddings_of(model).weight)
    template = _record(config, "assistant", backbone, model.get_output_embeddings().in_features)
    if config.placeholder_token_id is None:
        unknown = backbone.tokenizer.unk_token_id
        usable = unknown is not None and unknown < size
        config.placeholder_token_id = unknown if usable else spare_token(backbone.tokenizer, template, size)
    if config.placeholder_token_id >= size:
        raise CycleCoTError(f"placeholder_token_id must be below {size}, the size of the assistant's vocabulary.")


def _record(config: CycleCoTConfig, role: str, backbone: Backbone, width: int) -> str:
    """What both roles record. Returns the chat template."""
    recorded = getattr(config, f"{role}_width")
    if recorded not in (None, width):
        raise CycleCoTError(
            f"{backbone.name} is {width} wide, and this checkpoint's {role} is {recorded} wide. "
            f"Name a copy of the {role} that it was trained with."
        )
    if recorded is None:
        setattr(config, f"{role}_license", getattr(config, f"{role}_license") or backbone.license())
    template = getattr(config, f"{role}_chat_template") or backbone.template
    found = {"model": backbone.name, "revision": backbone.revision, "width": width, "chat_template": template}
    config.update({f"{role}_{name}": value for name, value in found.items()})
    return template
