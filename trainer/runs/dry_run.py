"""`cyclecot train --dry_run`: what a run would see and need, from configs and tokenizers alone."""

import math
from collections.abc import Sequence
from statistics import median

import psutil

from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import Example
from ..generation.prepacking import BYTES_PER_WEIGHT
from ..training.encoding import Row, encode_examples
from ..training.fast_path import wants_fast_path, wants_prepacking
from ..training.fast_path.head import logits_at_once
from ..training.methods.coconut import without_steps
from ..training.pieces import TOKENS_AT_ONCE_ON_CPU
from ..training.teachers import Teacher, teacher_of
from .settings import Flags

ALLOCATOR_BYTES = 0.5e9  # what a CPU's keeps of freed tensors, as measured with SmolLM2


def describe(
    model: CycleCoTForCausalLM, flags: Flags, examples: Sequence[Example], validation: Sequence[Example]
) -> str:
    """`model` needs no weights."""
    args = flags.training
    model.config.num_thoughts = flags.run.num_train_thoughts or model.config.num_thoughts
    if model.config.traits.has("stages"):  # the last one
        examples, validation = (without_steps(part, flags.run.latent_stages) for part in (examples, validation))
    rows = encode_examples(model, examples, args.max_length, "training")
    teacher = teacher_of(model, args)
    if not flags.run.only_reinforces and flags.run.rationales != "self":
        teacher.check(rows)
    held_out = encode_examples(model, validation, args.max_length, "validation") if validation else []
    updates, per_epoch = args.updates(len(rows)), args.updates_per_epoch(len(rows))
    memory = expected_memory(model, flags, rows, [*held_out, *(rows if args.meets_rows_again(len(rows)) else ())])

    def spread(lengths: list[int]) -> str:
        return f"{min(lengths)} to {max(lengths)} tokens, median {median(lengths):.0f}"

    run, lines = flags.run, _prompts(model, teacher, rows[0])
    if not run.only_reinforces:
        lines.append(f"Rows of {model.config.task_name}: {len(rows):,} to train on, {len(held_out):,} to validate on.")
        lines += filter(None, [rows.note])
        if run.rationales == "self":
            lines.append("These are the data's targets. The base's own will replace them, in the rows that it solves.")
        lines += [
            f"Prompts: {spread([row.prompt_length for row in rows])}.",
            f"Targets: {spread([len(row.ids) - row.prompt_length for row in rows])}.",
            f"Optimizer steps: {updates:,} of {args.rows_per_update} rows, {per_epoch:,} in an epoch.",
            f"Expected memory in each process, in {model.dtype} on {args.device}:",
            *(f"  {size / 1e9:7.2f} GB  {name}" for name, size in (memory | {"in all": sum(memory.values())}).items()),
        ]
        if args.device.type != "cpu":
            lines.append("The driver and the allocator come on top.")
    if run.reinforce_steps:
        lines.append(
            f"Reinforcement: {run.reinforce_steps:,} steps, each with {run.reinforce_samples} answers of up to "
            f"{run.reinforce_max_tokens} tokens to {args.rows_per_update} questions. Its memory is not estimated."
        )
    return "\n".join(lines)


def _prompts(model: CycleCoTForCausalLM, teacher: Teacher, row: Row) -> list[str]:
    prompt = model.place(row.ids.tolist(), row.messages, model.config.num_thoughts, row.prompt_length)
    ids, count, decode = prompt.ids, len(prompt.slots), model.prompts.tokenizer.decode
    end, parts = row.prompt_length + len(ids) - len(row.ids), {}
    if model.assistant_module is not None:
        parts["The assistant reads"] = [
            *(model.assistant_module.shown(prompt.messages, count) | teacher.shown(row)).items()
        ]
    parts["The base reads"] = [
        ("no loss", decode(ids[: prompt.slots.start])),
        (f"{count} slots, no loss", decode(ids[prompt.slots.start : prompt.slots.stop])),
        ("no loss", decode(ids[prompt.slots.stop : end])),
        ("labels", decode(ids[end:])),
    ]
    lines = []
    for title, pieces in parts.items():
        lines += [f"{title}:", *(f"  {name + ':':<19}{text!r}" for name, text in pieces if text), ""]
    return lines


def expected_memory(
    model: CycleCoTForCausalLM, flags: Flags, rows: Sequence[Row], cached: Sequence[Row]
) -> dict[str, float]:
    """Bytes, for a batch of the longest rows. Layers are taken to be like Llama's."""
    args, config, size = flags.training, model.base.config.get_text_config(), model.dtype.itemsize
    adapted = model.config.adapts("base")
    fast = wants_fast_path(adapted, args)
    width, layers, heads = config.hidden_size, config.num_hidden_layers, config.num_attention_heads
    inner = getattr(config, "intermediate_size", None) or 4 * width
    head_width = getattr(config, "head_dim", None) or width // heads
    keys_and_values = 2 * (getattr(config, "num_key_value_heads", None) or heads) * head_width * size * layers

    # What a layer keeps for the backward pass: both norms' inputs in float32, the queries, the attention's output and
    # three of the feed-forward's widths for each token that is run, and a key and a value for each that is seen.
    longest = sorted(rows, key=lambda row: len(row.ids))[-args.train_batch_size :]
    seen = sum(len(row.ids) for row in longest) if fast else len(longest) * len(longest[-1].ids)
    run = sum(len(row.ids) - row.prompt_length + model.config.num_thoughts for row in longest)
    run = seen if adapted else run
    if not fast:
        run = seen = seen * (2 if model.config.traits.thoughts == "latent" else 1)  # which reads the prompt twice
    elif args.device.type == "cpu":
        share = min(1, max(TOKENS_AT_ONCE_ON_CPU, len(longest[-1].ids)) / seen)
        run, seen = math.ceil(run * share), math.ceil(seen * share)
    repeated = not (fast and args.device.type == "cpu")  # shared heads are copied for each query head
    seen_bytes = 2 * heads * head_width * size if repeated else keys_and_values / layers
    layer = run * (8 * width + (2 * heads * head_width + 3 * inner) * size) + seen * seen_bytes
    activations = layer + run * width * size * layers if args.activation_checkpointing else layer * layers
    logits = 3 * 4 * (logits_at_once(args.device) if fast else run * config.vocab_size)

    frozen = sum(weight.nbytes for weight in model.parameters() if not weight.requires_grad)
    matrices = model.base.base_model.num_parameters(exclude_embeddings=True)  # type: ignore[operator]
    if bits := flags.backbones.quantization_bits:
        frozen -= matrices * (size - bits / 8)
    elif args.shard_base:
        frozen -= matrices * size * (1 - 1 / args.world_size - 1 / layers)
    own_tokens = sum(row.prompt_length for row in cached) - len(cached) * len(model.prompts.shared_prefix())
    of_process = {"the libraries and the allocator": psutil.Process().memory_info().rss + ALLOCATOR_BYTES}
    packs = fast and wants_prepacking(model, args) and not bits
    packed = {"packed copies, if memory is to spare": 2 * BYTES_PER_WEIGHT * (matrices + width * config.vocab_size)}
    return (of_process if args.device.type == "cpu" else {}) | {
        "the frozen models": frozen,
        **(packed if packs else {}),
        "the trained weights, their gradients and AdamW": 4
        * sum(w.nbytes for w in model.parameters() if w.requires_grad),
        "activations and logits, for the longest rows": activations + logits,
        "cached prompts, in CPU memory": (fast and not adapted)
        * min(args.prefix_cache_gb * 1e9, own_tokens * keys_and_values),
    }
