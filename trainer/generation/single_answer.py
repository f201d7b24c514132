"""One answer, as it is written, with or without speculative decoding."""

import logging
import time
from dataclasses import dataclass
from typing import Any

import torch

from ...model.backbones import context_length
from ...model.errors import CycleCoTError
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import Example
from ..system.flags import flag
from ..system.memory import is_out_of_memory
from .arguments import ConstraintArguments, GenerationArguments
from .constraints import Constraint, constraint_of
from .decoding import Chooser, Choosing, Completion, NextQuestion, Request, to_completion
from .loading import Reasoner
from .plain_engine import call_generate

logger = logging.getLogger(__name__)


@dataclass
class AskArguments(ConstraintArguments):
    max_new_tokens: int = flag(512, "The longest answer, in tokens (default 512).")
    temperature: float = flag(0.0, "Above 0, sample a new answer each time (default 0).")
    draft: bool = flag(
        False, "Speculative decoding: the assistant proposes tokens, and the base checks them. The text is the same."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        GenerationArguments(max_new_tokens=self.max_new_tokens, temperature=self.temperature)  # the same limits
        if self.draft and self.temperature:
            raise CycleCoTError("--draft is for greedy decoding. Leave out either it or --temperature.")


def constraint_for(reasoner: Reasoner, question: str, args: ConstraintArguments) -> Constraint | None:
    constraint = constraint_of(reasoner.config, args)
    return constraint and constraint.for_question(Example(question, ""))


def answer(reasoner: Reasoner, question: str, args: AskArguments, streamer: Any = None) -> Completion:
    """One answer, which the `streamer` gets as it is written."""
    prompt = reasoner.encode(question, args.max_new_tokens)
    seed = int(torch.randint(2**62, ())) if args.temperature else 0
    request = Request(prompt, seed, constraint=constraint_for(reasoner, question, args))
    chooser = Chooser(reasoner, request, GenerationArguments(args.max_new_tokens, temperature=args.temperature))
    options = speculative_options(reasoner, len(prompt) + args.max_new_tokens) if args.draft else {}
    if options and chooser.guide:
        logger.warning("A constrained answer is written without --draft. --constrain false uses it.")
    if chooser.guide or not options:
        options = {"logits_processor": [Choosing([chooser])]}
    options |= NextQuestion(reasoner, len(prompt)).options()
    started = time.perf_counter()
    try:
        output = call_generate(reasoner, [prompt], max_new_tokens=args.max_new_tokens, streamer=streamer, **options)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise CycleCoTError("Memory ran out. Try --dtype bfloat16, --device_map auto or a shorter question.") from None
    return to_completion(reasoner, output[0, len(prompt) :].tolist(), time.perf_counter() - started, chooser.guide)


def speculative_options(reasoner: Reasoner, length: int = 0) -> dict[str, Any]:
    """The arguments of `generate` for speculative decoding with the assistant, for up to `length` tokens in all."""
    model = reasoner.model
    if not isinstance(model, CycleCoTForCausalLM):
        raise CycleCoTError("--draft needs a CycleCoT checkpoint: an ordinary model has no assistant. Leave it out.")
    if model.assistant is None or model.assistant_module is None:
        raise CycleCoTError(f"--draft needs an assistant, and the method {model.config.method} has none. Leave it out.")
    if model.assistant is model.base:
        raise CycleCoTError("--draft gains nothing here: this checkpoint's assistant is its base. Leave it out.")
    tokenizer, assistant_tokenizer = model.tokenizer, model.assistant_module.tokenizer
    if tokenizer.get_vocab() != assistant_tokenizer.get_vocab() or not model.assistant.can_generate():
        raise CycleCoTError(
            "--draft needs the base and the assistant to share a tokenizer, and these do not. Leave it out."
        )
    if (limit := context_length(model.assistant)) and length > limit:
        raise CycleCoTError(
            f"With --draft the assistant reads up to {length} tokens, and its limit is {limit}. "
            "Leave it out, or lower --max_new_tokens."
        )
    options: dict[str, Any] = {"assistant_model": model.assistant}
    if model.config.vocab_size != model.assistant.config.get_text_config().vocab_size:
        # One tokenizer, but embeddings padded to different sizes, as in Qwen2.5. Proposals then cross over as text.
        options |= {"tokenizer": tokenizer, "assistant_tokenizer": assistant_tokenizer}
    return options


def check_question(question: str) -> None:
    if not question.strip():
        raise CycleCoTError('The question is empty. Give one in quotes: cyclecot ask MODEL "What is 2 + 3?"')
    try:
        question.encode()
    except UnicodeEncodeError:
        raise CycleCoTError("The question holds bytes that are not text. Give it in UTF-8.") from None
