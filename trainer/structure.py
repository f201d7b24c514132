"""What keeps a model from running on packed tokens, in training or in evaluation, that no short trial would show."""

from typing import Any

from ..backbones_cyclecot import accepts


def why_not_packed(model: Any, longest: int) -> str | None:
    """For texts of up to `longest` tokens."""
    config = model.config.get_text_config()
    if kinds := set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        return f"it has layers of the type {min(kinds)}"
    if getattr(model, "_is_stateful", False) or getattr(config, "attention_chunk_size", None):
        return "it has recurrent or chunked layers"
    if not accepts(model, "position_ids"):
        return "it takes no position_ids"
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and longest > rope.get("original_max_position_embeddings", 0):
        return "its position encoding changes with the length of the text"
    return None
