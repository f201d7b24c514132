"""Self-written rationales: the base's own samples that reach the right answer, in place of the data's."""

import hashlib
import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelerate import PartialState

from ....model.errors import CycleCoTError
from ....modeling_cyclecot import CycleCoTForCausalLM
from ...data import Data, Example
from ...evaluation.folder import finished_lines
from ...evaluation.predictions import PREDICTIONS_FILE, Line, verdict_on
from ...evaluation.runner import evaluate_model, examples_digest
from ...generation.arguments import SAMPLING_TEMPERATURE, GenerationArguments
from ...generation.loading import Reasoner
from ..arguments import CycleCoTTrainingArguments, StageArguments

logger = logging.getLogger(__name__)


class _Base(Reasoner):
    def describe(self) -> dict[str, Any]:
        """Nothing that is trained, so that every method and seed finds the same samples."""
        described = super().describe()
        return {
            name: described[name]
            for name in described
            if name.startswith(("base_", "dtype", "quantization", "system_", "chat_"))
        }


def self_written(
    model: CycleCoTForCausalLM,
    run: StageArguments,
    training: CycleCoTTrainingArguments,
    batch_size: int,
    data: Data,
    split: str,
    examples: list[Example],
) -> tuple[list[Example], str]:
    """The split's examples for which the base sampled a correct rationale, with it, and a note on their number.

    The samples are an evaluation of the bare base, so they are stored, resumed and shared between processes like one.
    """
    base = _Base(model)
    args = GenerationArguments(
        run.rationale_max_tokens, batch_size, SAMPLING_TEMPERATURE, num_samples=run.rationale_samples, constrain=False
    )  # a forced guess would end no rationale
    logger.info("The base samples rationales for %d %s rows, %d for each.", len(examples), split, args.num_samples)
    with base.as_bare_base() as base:
        identity = [
            base.describe(),
            examples_digest(examples),
            data.train_task.kind,
            args.num_samples,
            args.max_new_tokens,
        ]
        home = training.cache_folder or Path(training.output_dir)
        folder = home / "rationales" / hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
        evaluate_model(base, replace(data, task=data.train_task), args, folder, split=split, max_samples=len(examples))
    PartialState().wait_for_everyone()

    chains = (right_chain(line, args.max_new_tokens) for line in finished_lines(folder / PREDICTIONS_FILE))
    pairs = zip(examples, chains, strict=True)
    kept = [replace(one, rationale=chain, reply=one.reply and chain) for one, chain in pairs if chain]
    if not kept:
        other = "set --eval_strategy no" if split == "validation" else "take a stronger base"
        raise CycleCoTError(
            f"The base reached the right answer on none of the {len(examples):,} {split} rows. Raise "
            f"--rationale_samples or --rationale_max_tokens, or {other}. Its samples are in {folder}."
        )
    note = f"The base wrote the rationales. It solved {len(kept):,} of the {len(examples):,} {split} rows"
    note += f" in {args.num_samples} {'try' if args.num_samples == 1 else 'tries'}, and the others were left out."
    logger.info(note)
    return kept, note


def right_chain(line: Line, limit: int) -> str | None:
    """The first that ends by itself with the right answer."""
    chains = zip(line.get("samples", [line["completion"]]), line.get("sample_tokens", [line["tokens"]]), strict=True)
    for text, tokens in chains:
        if tokens < limit and verdict_on(text, line).correct:
            return text.strip()
    return None
