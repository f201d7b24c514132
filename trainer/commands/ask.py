"""Stream the answer of a CycleCoT checkpoint, or of any causal language model, to one question."""

import logging
from typing import Any

from transformers import TextStreamer

from ...model.errors import CycleCoTError
from ..data import DataArguments
from ..generation.arguments import GenerationArguments
from ..generation.loading import LoadArguments
from ..generation.single_answer import AskArguments, answer, check_question
from ..serving.served import ServedReasoner, ServerArguments, load_for_answers
from ..system.flags import FlagParser, fill

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    parser = FlagParser("ask", __doc__)
    parser.add_argument("model", help="A folder or a Hub id.")
    parser.add_argument("question", help="The question, in quotes.")
    parser.add_dataclass(DataArguments, skip=vars(DataArguments()).keys() - {"system_prompt", "chat_template_kwargs"})
    for arguments in (AskArguments, LoadArguments, ServerArguments):
        parser.add_dataclass(arguments)
    flags = parser.parse(argv)
    args = fill(AskArguments, flags)
    check_question(flags.question)
    serving, prompt = fill(ServerArguments, flags), fill(DataArguments, flags)
    if args.draft and serving.server:
        raise CycleCoTError("--draft needs the base here, and a server holds it. Leave one of the two out.")

    if args.draft:  # transformers warns about the way in which it calls the draft model itself
        logging.getLogger("transformers.generation.utils").addFilter(
            lambda record: "`generation_config` together with" not in record.getMessage()
        )
    reasoner = (
        load_for_answers(flags.model, fill(LoadArguments, flags), serving).asked_for(args.schema).with_prompt(prompt)
    )
    if isinstance(reasoner, ServedReasoner):
        keeping: Any = {"constrain": args.constrain, "json_schema": args.json_schema}
        decoding = GenerationArguments(args.max_new_tokens, temperature=args.temperature, **keeping)
        for piece, cut_off in reasoner.stream(flags.question, decoding):  # noqa: B007 (the last one tells)
            print(piece, end="", flush=True)
        print()
    else:
        streamer = TextStreamer(reasoner.tokenizer, skip_prompt=True, skip_special_tokens=True)
        completion = answer(reasoner, flags.question, args, streamer)
        cut_off = completion.cut_off
        if completion.confidence is not None and not cut_off:
            logger.info("Confidence: %.3f", completion.confidence)
    if cut_off:
        logger.warning("The answer was cut off at %d tokens. Raise --max_new_tokens for more.", args.max_new_tokens)
