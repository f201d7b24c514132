"""The HTML page on one question."""

from importlib.resources import files
from typing import Any

import jinja2

from ..data import Example
from ..generation.loading import Reasoner
from .measures import answer, attention_to_slots, pieces_of, thoughts_about


def page(reasoner: Reasoner, name: str, question: str, limit: int, others: list[Example], source: str) -> str:
    with_thoughts = answer(reasoner, question, limit)
    without = answer(reasoner.with_settings(num_thoughts=0), question, limit)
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
