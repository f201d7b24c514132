"""The shapes of the paper's two pairs, for timing with random weights and no download."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, PreTrainedTokenizerFast

_LLAMA = {"model_type": "llama", "vocab_size": 128_256, "num_attention_heads": 32, "num_key_value_heads": 8}
_SMALL = {**_LLAMA, "vocab_size": 2048, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
_QWEN = {"model_type": "qwen2", "num_hidden_layers": 28}
SHAPES: dict[str, dict[str, dict[str, Any]]] = {
    "llama": {  # Llama 3.1 8B and 3.2 1B
        "base": {**_LLAMA, "hidden_size": 4096, "intermediate_size": 14_336, "num_hidden_layers": 32},
        "assistant": {
            **_LLAMA,
            **{"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True},
        },
    },
    "qwen": {  # Qwen2.5 7B and 1.5B
        "base": {
            **_QWEN,
            **{"vocab_size": 152_064, "hidden_size": 3584, "intermediate_size": 18_944},
            **{"num_attention_heads": 28, "num_key_value_heads": 4},
        },
        "assistant": {
            **_QWEN,
            **{"vocab_size": 151_936, "hidden_size": 1536, "intermediate_size": 8960, "tie_word_embeddings": True},
            **{"num_attention_heads": 12, "num_key_value_heads": 2},
        },
    },
    "small": {"base": _SMALL, "assistant": _SMALL},
}
TOKENIZER_SIZE = 32_000  # enough for most words to be one token, as they are in the real tokenizers


def write_pair(shapes: dict[str, dict[str, Any]], texts: Iterable[str], folder: Path) -> dict[str, str]:
    """Write each role's config, with a tokenizer that is learned from the texts. Returns the folders."""
    backend = Tokenizer(models.BPE())
    pieces = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Sequence(pieces), decoders.ByteLevel()
    size = min(TOKENIZER_SIZE, *(shape["vocab_size"] for shape in shapes.values()))
    options: dict[str, Any] = {
        "special_tokens": ["<end>", "<slot>"],
        "initial_alphabet": pre_tokenizers.ByteLevel.alphabet(),
    }
    backend.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=size, show_progress=False, **options))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")
    for role, shape in shapes.items():
        settings: dict[str, Any] = shape | {"eos_token_id": 0, "max_position_embeddings": 8192}
        AutoConfig.for_model(**settings).save_pretrained(folder / role)
        tokenizer.save_pretrained(folder / role)
    return {f"{role}_model": str(folder / role) for role in shapes}
