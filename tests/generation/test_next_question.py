"""A base without a chat template stops where it goes on to a question of its own."""

import pytest
import torch

from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.generation.engines import Request, generate_fast, generate_plain
from cyclecot.trainer.generation.loading import Reasoner

TEXT = " The answer is 7.\n\nQuestion: How many apples are left?"


@pytest.mark.parametrize("engine", [generate_fast, generate_plain])
@pytest.mark.parametrize(("family", "stops"), [("gpt2", True), ("llama", False)])
def test_generation_stops_at_the_next_question(engine, family, stops, make_model, monkeypatch):
    reasoner = Reasoner(make_model(family))
    script = reasoner.tokenizer.encode(TEXT, add_special_tokens=False)
    written = []

    def scripted(scores, *_):
        written.append(script[len(written)])
        return torch.zeros_like(scores).index_fill(-1, torch.tensor(written[-1:]), 1)

    monkeypatch.setattr("cyclecot.trainer.generation.decoding.with_noise", scripted)
    args = GenerationArguments(max_new_tokens=len(script), temperature=1.0)
    [(_, completion)] = engine(reasoner, [Request(reasoner.encode("What is 3 + 4?", len(script)), 0)], args)
    assert completion.text.strip() == ("The answer is 7." if stops else TEXT.strip())
    assert (completion.cut_off, completion.tokens) == (not stops, len(written))
    assert reasoner.tokenizer.decode(written).endswith("Question:" if stops else "left?")
