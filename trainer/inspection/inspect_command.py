"""Write one HTML page on a model's thoughts about one question, and on what they do to its answer."""

import argparse
import logging
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from ...errors_cyclecot import CycleCoTError
from ..ask import check_question
from ..data import DataArguments, Example, load_data
from ..data.splits import sample
from ..evaluation.arguments import GenerationArguments
from ..evaluation.controls import data_of
from ..flags import FlagParser, fill
from ..loading import LoadArguments, Reasoner, load_reasoner, shown_name
from ..storage import write_text
from .measures import answer, attention_to_slots, pieces_of, thoughts_about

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
    name = shown_name(flags.model)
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
    return sample(rows, QUESTIONS_IN_MEAN), str(shown_name(data.train_task.title))


def page(reasoner: Reasoner, name: str, question: str, limit: int, others: list[Example], source: str) -> str:
    with_thoughts = answer(reasoner, question, limit)
    with reasoner.with_settings(num_thoughts=0):
        without = answer(reasoner, question, limit)
    thoughts, lengths = thoughts_about(reasoner, question, others)
    values: dict[str, Any] = {"attention": None}
    if measured := attention_to_slots(reasoner, question, with_thoughts.tokens):
        shares, even = measured
        tokens = zip(pieces_of(reasoner.tokenizer, with_thoughts.tokens), shares.sum(1).tolist(), strict=True)
        values["attention"] = {"tokens": list(tokens), "by_slot": shares.mean(0).tolist(), "even": even}
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}\u00a0%"
    environment.filters["spelled_out"] = lambda token: repr(token)[1:-1].replace(" ", "␣")
    answers = {"With thoughts": with_thoughts, "Without": without}
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        name=name,
        question=question,
        limit=limit,
        answers=[
            (title, reasoner.tokenizer.decode(one.tokens, skip_special_tokens=True), one.cut_off)
            for title, one in answers.items()
        ],
        thoughts=thoughts,
        has_trips=any(thought.round_trip for thought in thoughts),
        lengths=lengths,
        mean_of=f"{len(others)} training questions of {source}",
        **values,
    )
