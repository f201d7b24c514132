"""Constrained answers: both engines, the tokens of training, and confidences against a plain computation."""

import json
import pickle
import re
from dataclasses import replace

import pytest
import torch

from cyclecot import CycleCoTError
from cyclecot.trainer.data import Example
from cyclecot.trainer.generation import batch, fast_engine
from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.generation.constraints import Constraint
from cyclecot.trainer.generation.decoding import Chooser, Request, choose, to_completion
from cyclecot.trainer.generation.engines import generate_fast, generate_plain
from cyclecot.trainer.generation.loading import Reasoner
from cyclecot.trainer.generation.probabilities import answer_probabilities
from cyclecot.trainer.generation.schemas import as_schema_writes, read_schema
from cyclecot.trainer.scoring.scorer import read_answer

QUESTIONS = ["Tom has 12 apples. " * (n % 3) + f"What is {n} + 1?" for n in range(4)]
LABELS = ("U.S. news", "card", "card arrival", "card_lost", "cards", 'say "no"!', "the total number of eggs")
SCHEMA = {
    "type": "object",
    "properties": {"fruit": {"enum": ["apples", "apple"]}, "count": {"type": "integer", "minimum": 0, "maximum": 99}},
    "required": ["fruit", "count"],
    "additionalProperties": False,
}
LABEL, STATED = Constraint("label", LABELS), Constraint("label", LABELS, is_bare=False)
CHOICE, YES_NO = Constraint("choice", tuple("ABC"), is_bare=False), Constraint("yes_no", ("yes", "no"), is_bare=False)
LIST, JSON = Constraint("multi_label", LABELS[1:4]), Constraint.of_schema(SCHEMA)
ARGS = GenerationArguments(max_new_tokens=48, batch_size=8)


@pytest.fixture(scope="module", params=["llama", "gemma2", "gpt2"])
def reasoner(request, make_model):
    return Reasoner(make_model(request.param))


def requests_for(reasoner, constraints):
    pairs = [(reasoner.encode(question, 48), one) for question in QUESTIONS for one in constraints]
    return [Request(prompt, seed, constraint=one) for seed, (prompt, one) in enumerate(pairs)]


def written_by(reasoner, constraint, text, limit=200):
    """The completion and the passes of a model that wants to write `text`, and else the end of its turn."""
    wanted = reasoner.prompts.encode_target("?", text)[1]
    chooser = Chooser(reasoner, Request(None, 0, constraint=constraint), GenerationArguments(limit))
    passes = 0
    while not chooser.guide.is_over:
        scores = torch.zeros(1, len(reasoner.tokenizer))
        scores[0, wanted[min(len(chooser.guide.tokens), len(wanted) - 1)]] = 30
        passes += len(list(choose(scores, [chooser])))
    return to_completion(reasoner, [], 0, chooser.guide), wanted, passes


@pytest.mark.parametrize("temperature", [0, 1])
def test_both_engines_keep_each_request_to_its_own_constraint(reasoner, temperature):
    requests = requests_for(reasoner, [LABEL, None, STATED, CHOICE, YES_NO, LIST, JSON])
    args = replace(ARGS, temperature=temperature)
    fast, plain = dict(generate_fast(reasoner, requests, args)), dict(generate_plain(reasoner, requests, args))
    for index, request in enumerate(requests):
        one, constraint = fast[index], request.constraint
        assert (one.text, one.ids, one.cut_off) == (plain[index].text, plain[index].ids, plain[index].cut_off)
        assert one.confidence == pytest.approx(plain[index].confidence, abs=1e-4) and one.tokens <= 48
        if constraint is JSON:
            value = json.loads(one.text)
            assert list(value) == ["fruit", "count"] and value["count"] in range(100)
        elif constraint is LIST:
            assert json.loads(one.text) == sorted(set(json.loads(one.text)) & set(LIST.answers))
        elif constraint:
            assert read_answer(one.text, constraint.kind, LABELS * (constraint.kind == "label")) in constraint.answers
            assert re.fullmatch(constraint.structured_outputs()["regex"], one.text)


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        *((LABEL, label) for label in LABELS),
        *((STATED, Example("", label, rationale).target) for label in LABELS for rationale in (None, "Eggs are left.")),
        (STATED, "card"),
        (CHOICE, "So the answer is 24 km.\nThe answer is 24.\nThe answer is (B)."),
        (CHOICE, "The answer is B."),
        (CHOICE, "12 - 5 = 7\nAnswer: C"),
        (YES_NO, "Yes."),
        (LIST, "[]"),
        (LIST, '["card", "card_lost"]'),
        (JSON, '{"fruit": "apple", "count": 12}'),
        (replace(JSON, is_bare=False), 'Count.\nThe answer is {"fruit": "apples", "count": 7}.'),
        (replace(JSON, is_spaced_freely=True), '{\n  "fruit":"apples",\n  "count": 7\n}'),
    ],
)
def test_the_tokens_of_training_pass_unchanged(reasoner, constraint, text):
    completion, wanted, _ = written_by(reasoner, constraint, text)
    assert (completion.ids, completion.cut_off) == (wanted, False)
    assert completion.confidence == pytest.approx(1)


def test_a_reply_that_states_no_answer_is_given_a_closing(reasoner):
    completion = written_by(reasoner, YES_NO, "Tom has eggs.")[0]
    assert re.fullmatch(r" ?Tom has eggs\.\nThe answer is (yes|no)\.", completion.text) and not completion.cut_off
    assert completion.confidence == pytest.approx(0.5)
    hurried = written_by(reasoner, YES_NO, "Tom has eggs. " * 30, limit=30)[0]
    assert re.fullmatch(r" ?Tom has.*\nThe answer is (yes|no)\.", hurried.text) and hurried.cut_off
    assert written_by(reasoner, STATED, "The answer is card_los.")[0].text.strip() == "The answer is card_lost."
    short = written_by(reasoner, JSON, "{}", limit=5)[0]
    assert (
        short.cut_off and pickle.loads(pickle.dumps(short)).answer.forks == short.answer.forks
    )  # as processes send it


def test_forced_tokens_take_no_pass_and_a_resumed_run_repeats_the_others(make_model, monkeypatch):
    reasoner, passes, logits = Reasoner(make_model()), [], batch.Batch.logits
    assert written_by(reasoner, LABEL, LABELS[-1])[2] == 1
    monkeypatch.setattr(fast_engine, "probe", lambda *_: None)
    monkeypatch.setattr(batch.Batch, "logits", lambda *given: passes.append(0) or logits(*given))
    requests = requests_for(reasoner, [JSON, LIST])
    [(_, alone)] = generate_fast(reasoner, requests[:1], ARGS)
    assert len(passes) == alone.tokens - len(alone.forced) < alone.tokens / 2

    args = replace(ARGS, batch_size=3)
    whole = dict(generate_fast(reasoner, requests, args))
    done = {index: whole[index].tokens for index in list(whole)[:5]}
    resumed = [replace(one, forced=whole[index].forced) for index, one in enumerate(requests)]
    rest = dict(generate_fast(reasoner, resumed, args, done))
    assert {index: one.confidence for index, one in rest.items()} == {
        i: whole[i].confidence for i in whole.keys() - done
    }


@pytest.mark.parametrize("constraint", [LABEL, replace(STATED, temperature=2.0)])
def test_each_labels_probability_is_that_of_a_plain_pass(make_model, constraint):
    reasoner = Reasoner(make_model())
    requests = requests_for(reasoner, [constraint])[:2]
    completions = dict(generate_plain(reasoner, requests, ARGS))
    for index, listed in enumerate(answer_probabilities(reasoner, requests, ARGS, constraint.temperature)):
        chances = dict(zip(LABELS, listed, strict=True))
        answer, ids = completions[index].answer, completions[index].ids
        before, paths = [*requests[index].prompt.ids, *ids[: answer.start]], answer.form.paths
        assert sum(chances.values()) == pytest.approx(1)
        assert chances[read_answer(completions[index].text, "label", LABELS)] == pytest.approx(
            completions[index].confidence, rel=1e-3
        )
        path, expected = paths[LABELS.index("card_lost")], 1.0
        with torch.no_grad():
            logits = reasoner.model(torch.tensor([[*before, *path]])).logits[0, len(before) - 1 :]
        for place, token in enumerate(path):
            rivals = {other[place] for other in paths if other[:place] == path[:place]}
            masses = {one: logits[place, one].exp() for one in rivals}
            if path[-1] in rivals:  # every way to end counts for the label that ends here
                masses[path[-1]] = sum(logits[place, one].exp() for one in answer.form.stops - rivals | {path[-1]})
            tempered = {one: mass ** (1 / constraint.temperature) for one, mass in masses.items()}
            expected *= float(tempered[token] / sum(tempered.values()))
        assert chances["card_lost"] == pytest.approx(expected, rel=1e-3)


def test_options_are_those_of_the_question():
    def letters(question, choices=None):
        constraint = Constraint("choice").for_question(Example(question, "", choices=choices))
        return constraint and "".join(constraint.answers)

    assert letters("Which?", ["x", "y"]) == "AB"
    assert letters("Which, e.g. here? a) x b) y c) z d) all, i.e. any, e.g. x") == "ABCD"
    assert letters("Take plan A.") is None


def test_targets_are_respelled_in_the_schemas_order():
    schema = {
        "properties": {"b": {"items": {"$ref": "#/$defs/x"}}, "a": {}},
        "$defs": {"x": {"properties": {"z": {}, "a": {}}}},
    }
    assert as_schema_writes('{"c":0,"a":"\\u00e9","b":[{"a":1,"z":2}]}', schema) == (
        '{"b": [{"z": 2, "a": 1}], "a": "é", "c": 0}'
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot be read"),
        ("{", "is not JSON"),
        ("[1]", "must be an object"),
        ('{"type": "integr"}', "cannot be enforced.*integr"),
        ('{"type": "array", "uniqueItems": true}', "cannot be enforced.*uniqueItems"),
        ('{"$ref": "other.json"}', "cannot be enforced"),
        (" " * 2**21, "larger than"),
    ],
    ids=range(7),
)
def test_a_faulty_schema_is_refused(tmp_path, text, cause):
    if text:
        (tmp_path / "schema.json").write_text(text)
    with pytest.raises(CycleCoTError, match=cause):
        read_schema(tmp_path / "schema.json")
