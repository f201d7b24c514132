"""Tiny random backbones, each with a tokenizer in its family's manner. `python tests/tiny.py FOLDER` writes them."""

import sys
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, PreTrainedTokenizerFast

CORPUS = [
    'Reason step by step, and end with "The answer is ...". Think about how to solve this.',
    "Question: Tom has 12 apples and gives away 5. How many apples are left?\nAnswer: 12 - 5 = 7\n\nThe answer is 7.",
    "A farmer had 30 eggs in each of 4 boxes. What is the total number of eggs? system user assistant model",
    "There are 96 children on the bus, and then 8 more get on. How much does she have now? yes no (A) (B)",
]
QUESTIONS = [" ".join(text.split()[start : start + 9]) for text in CORPUS for start in (0, 3, 6)]

HEADERS = (  # writes today's date
    "{{ bos_token }}<|head|>system<|/head|>\n\nToday: {{ strftime_now('%d %b %Y') }}<|eot|>"
    "{% for m in messages %}<|head|>{{ m.role }}<|/head|>\n\n{{ m.content | trim }}<|eot|>{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|head|>assistant<|/head|>\\n\\n' }}{% endif %}"
)
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
TURNS = (  # has no system role: it joins that message to the first turn
    "{{ bos_token }}{% set first = messages[0].content + '\\n\\n' if messages[0].role == 'system' else '' %}"
    "{% for m in messages if m.role != 'system' %}"
    "{{ '<turn>' + ('user' if m.role == 'user' else 'model') + '\\n' + (first if loop.first else '') }}"
    "{{ m.content | trim + '</turn>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<turn>model\\n' }}{% endif %}"
)

SHAPE = {"num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 1024, "initializer_range": 0.2}
GROUPED = {**SHAPE, "num_key_value_heads": 2, "intermediate_size": 64}
FAMILIES = {
    # No unknown or padding token.
    "llama": (
        {**GROUPED, "hidden_size": 32, "attention_dropout": 0.3},
        {"bos_token": "<|begin|>", "eos_token": "<|eot|>", "chat_template": HEADERS},
        ["<|head|>", "<|/head|>", "<|reserved_0|>", "<|reserved_1|>"],
    ),
    # Tied embeddings.
    "qwen2": (
        {**GROUPED, "hidden_size": 48, "tie_word_embeddings": True},
        {"pad_token": "<|endoftext|>", "eos_token": "<|im_end|>", "chat_template": CHATML},
        ["<|im_start|>", "<|video_pad|>"],
    ),
    # Scaled embeddings, capped logits and scores, a sliding window, and a tokenizer that marks spaces.
    "gemma2": (
        {**GROUPED, "hidden_size": 40, "head_dim": 8, "sliding_window": 24, "final_logit_softcapping": 3.0},
        {
            "pad_token": "<pad>",
            "eos_token": "<eos>",
            "bos_token": "<bos>",
            "unk_token": "<unk>",
            "chat_template": TURNS,
        },
        ["<turn>", "</turn>"],
    ),
    # Learned positions, dropout, no chat template, and a single special token.
    "gpt2": (
        {**SHAPE, "hidden_size": 32},
        {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>"},
        [],
    ),
}


def make_tokenizer(family):
    _, named, extra = FAMILIES[family]
    special = list(dict.fromkeys([value for name, value in named.items() if name.endswith("_token")] + extra))
    backend = Tokenizer(models.BPE(unk_token="<unk>" if family == "gemma2" else None))
    if family == "gemma2":
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
        backend.decoder = decoders.Metaspace(prepend_scheme="never")
        alphabet = ["\n", *map(chr, range(33, 127))]
    else:
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    size = 380 + 10 * list(FAMILIES).index(family)
    options = {"special_tokens": special, "initial_alphabet": alphabet, "show_progress": False}
    backend.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=size, **options))
    if family in ("llama", "gemma2"):
        bos = named["bos_token"]
        backend.post_processor = processors.TemplateProcessing(
            single=f"{bos} $A", special_tokens=[(bos, backend.token_to_id(bos))]
        )
    return PreTrainedTokenizerFast(tokenizer_object=backend, **named)


def make_backbone(folder, family, model_type=None, **settings):
    """`model_type` and `settings` put another architecture behind the family's tokenizer."""
    tokenizer = make_tokenizer(family)
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    shape = settings if model_type else {**FAMILIES[family][0], **settings}
    config = AutoConfig.for_model(model_type or family, vocab_size=len(tokenizer), **ids, **shape)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def make_encoder(folder, model_type="bert"):
    """As masked language models are published: without a pooler."""
    backend = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    words = sorted({word for text in CORPUS for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)})
    letters = [start + chr(code) for start in ("", "##") for code in range(33, 127)]
    vocabulary = dict.fromkeys(["[CLS]", "[PAD]", "[SEP]", "[UNK]", *letters, *words])
    backend.model = models.WordPiece({word: number for number, word in enumerate(vocabulary)}, unk_token="[UNK]")
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    named = {f"{name}_token": f"[{name.upper()}]" for name in ("cls", "pad", "sep", "unk")}
    PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=60, **named).save_pretrained(folder)
    shape = SHAPE | {"hidden_size": 24, "intermediate_size": 32, "max_position_embeddings": 64, "pad_token_id": 1}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = AutoConfig.for_model(model_type, vocab_size=len(vocabulary), **shape)
        AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    return Path(folder)


def make_backbones(folder):
    return {family: make_backbone(Path(folder, family), family) for family in FAMILIES}


if __name__ == "__main__":
    print(*make_backbones(sys.argv[1]).values(), sep="\n")
