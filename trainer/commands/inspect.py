"""Write one HTML page on a model's thoughts about one question, and on what they do to its answer."""

import argparse
import logging
from pathlib import Path

from ...model.errors import CycleCoTError
from ..data import DataArguments, Example, load_data
from ..data.splits import sample
from ..evaluation.controls import data_of
from ..generation.arguments import GenerationArguments
from ..generation.loading import LoadArguments, Reasoner, load_reasoner
from ..generation.single_answer import check_question
from ..inspection.page import page
from ..system.flags import FlagParser, fill
from ..system.names import short_name
from ..system.storage import write_text

logger = logging.getLogger(__name__)

QUESTIONS_IN_MEAN = 64
MARK = '<meta name="generator" content="cyclecot inspect">'


def main(argv: list[str]) -> None:
    parser = FlagParser("inspect", __doc__)
    parser.add_argument("model", help="A checkpoint: a folder or a Hub id.")
    parser.add_argument("question", help="The question, in quotes.")
    parser.add_argument("--output", type=Path, default=Path("inspect.html"), help="The page. Default: inspect.html.")
    parser.add_argument("--max_new_tokens", type=int, default=256, help="The longest answer, in tokens (default 256).")
    for arguments in (DataArguments, LoadArguments):
        parser.add_dataclass(arguments)
    flags = parser.parse(argv)
    check_question(flags.question)
    GenerationArguments(flags.max_new_tokens)
    if not flags.output.parent.is_dir():
        raise CycleCoTError(f"There is no folder {flags.output.parent}. Make it, or choose another --output.")
    if flags.output.exists() and not (flags.output.is_file() and MARK.encode() in flags.output.read_bytes()[:500]):
        raise CycleCoTError(f"{flags.output} exists, and is no earlier page of this command. Choose another --output.")

    reasoner = load_reasoner(flags.model, fill(LoadArguments, flags))
    if not reasoner.config.num_thoughts:
        raise CycleCoTError(f"{flags.model} has no thoughts to inspect. Name a checkpoint that has.")
    name = short_name(flags.model)
    write_text(flags.output, page(reasoner, str(name), flags.question, flags.max_new_tokens, *_others(reasoner, flags)))
    print(flags.output)


def _others(reasoner: Reasoner, flags: argparse.Namespace) -> tuple[list[Example], str]:
    """The questions that the mean thought is taken over, and their set's name."""
    try:
        data = data_of(reasoner, flags)
        rows = data.split("train")
    except CycleCoTError as error:
        if hasattr(flags, "dataset") or hasattr(flags, "data_dir"):
            raise
        logger.warning("The mean thought is taken over generated word problems. %s", error)
        rows = (data := load_data(DataArguments())).split("train")
    return sample(rows, QUESTIONS_IN_MEAN), short_name(data.train_task.title)
