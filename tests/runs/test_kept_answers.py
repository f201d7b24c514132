"""Answers that keep to the task, from training to `eval`, `predict`, `ask` and what is published."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from own_tasks import LABELS, ORDERS, TICKETS, save

from cyclecot import CycleCoTError
from cyclecot.trainer import evaluate, predict, predict_proba, train
from cyclecot.trainer.cli import main
from cyclecot.trainer.data import DataArguments, load_data
from cyclecot.trainer.evaluation.predictions import read_predictions, score_predictions
from cyclecot.trainer.evaluation.results import tally
from cyclecot.trainer.evaluation.runner import examples_digest
from cyclecot.trainer.generation.arguments import GenerationArguments
from cyclecot.trainer.publishing.allowed import public_results
from cyclecot.trainer.studies.staleness import change_in_score
from cyclecot.trainer.training.calibration import fit_temperature

SCHEMA = {
    "type": "object",
    "properties": {"item": {"enum": ["eggs", "apples"]}, "count": {"type": "integer", "minimum": 0, "maximum": 30}},
    "required": ["count", "item"],
    "additionalProperties": False,
}


@pytest.fixture
def small(backbones, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("schema.json").write_text(json.dumps(SCHEMA))
    models = {"base_model": str(backbones["llama"]), "assistant_model": str(backbones["qwen2"]), "dtype": "float32"}
    return models | {"max_steps": 1, "max_new_tokens": 40, "check_rows": 0, "output_dir": "out"}


@pytest.mark.parametrize("method", ["cyclecot", "lora"])
def test_labels_have_one_calibrated_confidence_in_every_command(small, method, capsys, caplog):
    result = train(dataset=save(Path("tickets.csv"), TICKETS), method=method, score_base=True, **small)
    temperature = json.loads(Path("out/config.json").read_bytes())["calibration"]["temperature"]
    assert result.results["constraint"]["confidence_temperature"] == temperature != 1
    assert result.baseline["constraint"]["confidence_temperature"] == 1
    assert result.results["no_answer"] == result.baseline["no_answer"] == 0
    lines = read_predictions(Path("out"))
    assert tally(lines)["calibration_error"] == result.results["calibration_error"]

    questions = [line["question"] for line in lines]
    rows, chances = predict("out", [*questions, ""])[:-1], predict_proba("out", [*questions, ""])
    assert list(chances) == LABELS and chances.iloc[-1].isna().all()
    for place, (line, row) in enumerate(zip(lines, rows, strict=True)):
        assert row["prediction"] == line["prediction"] == line["completion"]
        assert [row["confidence"], chances[row["prediction"]][place]] == pytest.approx([line["confidence"]] * 2, 1e-3)

    caplog.set_level("INFO", "cyclecot")
    capsys.readouterr()
    assert main(["ask", "out", questions[0]]) == 0
    assert capsys.readouterr().out.strip() == rows[0]["prediction"]
    assert f"Confidence: {rows[0]['confidence']:.3f}" in caplog.text
    assert "confidence" not in predict("out", questions[:1], constrain=False, max_new_tokens=4)[0]

    flags = ["eval", "out", "--dataset", "tickets.csv", "--output_dir", "free", "--max_new_tokens", "8"]
    assert main([*flags, "--constrain", "false"]) == 0
    free = json.loads(Path("free/results.json").read_bytes())
    assert free["constraint"] is None and free["no_answer"] and "calibration_error" not in free
    assert main(flags) != 0 and "--constrain false" in capsys.readouterr().err + caplog.text


def test_an_ordinary_model_gives_an_option_or_json(small, backbones, capsys):
    base = str(backbones["qwen2"])
    rows = [{"question": f"Which is {n}?", "choices": ["x", "y", "z"][: 2 + n % 2], "answer": "B"} for n in range(3)]
    assert evaluate(base, rows, max_new_tokens=20)["no_answer"] == 0
    assert list(predict_proba(base, rows, max_new_tokens=20)["C"] > 0) == [False, True, False]
    [row] = predict(base, ["Order eggs"], json_schema=SCHEMA)
    assert json.loads(row["completion"]) == json.loads(row["prediction"])
    capsys.readouterr()
    assert main(["ask", base, "Order eggs", "--json_schema", "schema.json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(row["completion"])
    [row] = predict(base, ["Order eggs"], json_schema=SCHEMA, max_new_tokens=5)
    assert (row["prediction"], row["confidence"]) == (None, 0) and "cut off" in row["problem"]
    assert predict(base, ["How many?"], json_schema={"enum": [3]})[0]["prediction"] == "3"
    with pytest.raises(CycleCoTError, match="one label or option"):
        predict_proba(base, ["Order eggs"])


def test_a_checkpoint_keeps_its_schema(small):
    orders = save(
        Path("orders.jsonl"),
        [{"prompt": f"{n} eggs", "completion": f'{{"count":{n},"item":"eggs"}}'} for n in range(20)],
    )
    result = train(dataset=orders, json_schema="schema.json", **small)
    assert result.model.config.json_schema == SCHEMA and result.model.config.calibration
    assert result.results["no_answer"] == 0 and result.results["field_precision"] == result.results["field_recall"]
    assert list(json.loads(predict("out", ["Order 3 eggs"])[0]["completion"])) == ["item", "count"]

    small["output_dir"] = "other"
    odd = save(Path("odd.jsonl"), [row | {"completion": '{"item": "pears", "count": 1}'} for row in ORDERS])
    with pytest.raises(CycleCoTError, match=r'leaves the schema at .*"item": "p'):
        train(dataset=odd, json_schema="schema.json", **small)
    with pytest.raises(CycleCoTError, match="answers that are JSON"):
        train(dataset=save(Path("tickets.csv"), TICKETS), json_schema="schema.json", **small)


def test_the_temperature_that_made_the_answers_right_is_found():
    random = np.random.default_rng(0)
    gaps = random.uniform(0, 12, 2000)
    answers = [([[0.0, -gap]], random.random() < 1 / (1 + math.exp(-gap / 4))) for gap in gaps]
    assert fit_temperature(answers) == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize("unsure_mistakes", [0, 1, 2, 10])
def test_few_rows_without_a_confident_mistake_do_not_make_a_model_certain(unsure_mistakes):
    answers = [([[0.0, -15.0]], True)] * 36 + [([[0.0, -0.1]], False)] * unsure_mistakes
    assert 0.97 < 1 / (1 + math.exp(-15 / fit_temperature(answers))) < 0.99


def test_the_fit_ends_where_no_temperature_lowers_the_confidence():
    assert fit_temperature([([[0.0]], True)] * 3) >= 100


def test_the_prior_steadies_the_temperature_on_few_rows():
    assert 1 < fit_temperature([([[0.0, -3.0]], False)] * 3) < 10  # the likelihood alone would take the highest


def test_the_figures_of_confidences_and_confusions():
    said = [("a", "a", 0.95), ("a", "b", 0.91), ("a", "b", 0.3), ("secret", "a", 0.62)]
    fields = ("answer", "completion", "confidence")
    lines = [dict(zip(fields, one, strict=True), kind="label", labels=["a", "b", "secret"]) for one in said]
    figures = tally(score_predictions(lines))
    assert figures["calibration_error"] == pytest.approx((0.95 + 0.91 - 1 + 0.3 + 0.62) / 4)
    assert figures["accuracy_surest_half"] == 0.5
    commonest = {"answer": "a", "prediction": "b", "n": 2}
    assert figures["confusions"] == [commonest, {"answer": "secret", "prediction": "a", "n": 1}]
    public = public_results(figures, {"answer_labels": ["a", "b"]})
    assert public["confusions"] == [commonest] and "secret" not in json.dumps(public)


def test_json_is_scored_field_by_field():
    pairs = [
        ('{"a": 1, "b": {"c": "x"}, "d": [1, 2]}', '{"a": 1.0, "b": {"c": "y"}, "d": [2, 1, 1], "e": null}'),
        ('{"a": 1}', '{"a": 1'),
    ]
    figures = tally(score_predictions({"kind": "json", "answer": gold, "completion": text} for gold, text in pairs))
    assert [figures[f"field_{name}"] for name in ("precision", "recall", "f1")] == [3 / 6, 3 / 5, 6 / 11]


def test_lists_of_labels_from_training_to_predictions(small):
    rows = [{"text": f"Case {n}", "labels": LABELS[n % 2 : n % 4]} for n in range(30)]
    results = train(dataset=save(Path("tags.jsonl"), rows), **small).results
    assert results["constraint"]["kind"] == "multi_label" and results["no_answer"] == 0
    assert tally(read_predictions(Path("out")))["micro_f1"] == results["micro_f1"]
    [row] = predict("out", ["Case 99"])
    assert set(json.loads(row["prediction"])) <= set(LABELS) and 0 < row["confidence"] < 1


def test_a_study_keeps_free_results_of_before_and_refuses_another_constraint(small, caplog):
    data, args = load_data(DataArguments(save(Path("tickets.csv"), TICKETS))), GenerationArguments()
    rows = data.split("test")
    score = {"examples_sha256": examples_digest(rows), "model": {}, "generation": {}, "versions": {}}
    assert change_in_score(score, data, rows, args) is None and "decoded freely" in caplog.text
    assert change_in_score(score | {"constraint": {"kind": "label"}}, data, rows, args) is None
    assert "constraint" in change_in_score(score | {"constraint": None}, data, rows, args)
    score |= {"constraint": {"kind": "json"}, "json_schema": GenerationArguments(json_schema=SCHEMA).schema_digest}
    assert change_in_score(score, data, rows, GenerationArguments(json_schema="schema.json")) is None
    assert "json_schema" in change_in_score(score, data, rows, GenerationArguments(json_schema={"type": "array"}))
