"""The classifier projector, and how far the base is taught to rely on the thoughts."""

import csv
import json

import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from training_tools import logged, make_trainer

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.model.classifier import Classifier, regress
from cyclecot.trainer import CycleCoTTrainer, CycleCoTTrainingArguments, train
from cyclecot.trainer.data import Example
from cyclecot.trainer.runs import settings
from cyclecot.trainer.training import reliance
from cyclecot.trainer.training.classes import category_field
from cyclecot.trainer.training.encoding import as_examples, encode_examples

WORDS = {"fruit": "apples apples apples", "farm": "eggs eggs eggs", "travel": "bus bus bus"}


def tickets(labels=("fruit", "farm"), count=12):
    return [{"question": f"{WORDS[label]} {n}", "answer": label} for n in range(count) for label in labels]


def test_the_regression_finds_the_optimum_that_scipy_finds():
    inputs, targets = torch.randn(40, 3, generator=torch.Generator().manual_seed(0)), torch.arange(40) % 3

    def loss(flat):
        weights = flat.reshape(3, 4)
        logits = inputs.numpy() @ weights[:, :3].T + weights[:, 3]
        return -log_softmax(logits, axis=1)[range(40), targets].sum() + (weights[:, :3] ** 2).sum()

    expected = torch.tensor(minimize(loss, [0.0] * 12).x, dtype=torch.float32).view(3, 4)
    torch.testing.assert_close(regress(inputs, targets, 2, *torch.zeros(2, 3, 4)), expected, atol=1e-3, rtol=0)


def test_it_is_sure_of_states_that_tell_the_label_and_does_not_memorise_noise():
    noise, labels = torch.randn(100, 1, 200, generator=torch.Generator().manual_seed(0)), ["a", "b"] * 50
    telling = noise + torch.tensor([1.0, -1.0]).repeat(50)[:, None, None]
    assert Classifier(0, 200).fit(noise, labels).max() < reliance.SURE < Classifier(0, 200).fit(telling, labels).min()


def test_fitting_again_on_a_few_rows_keeps_what_many_taught():
    states = torch.randn(620, 1, 50, generator=torch.Generator().manual_seed(0))
    labels = ["b" if value > 0 else "c" for value in states[:, 0, 0]]
    few, few_labels = torch.cat([states[600:610], states[610:] + 3]), labels[600:610] + ["a"] * 10

    def accuracy(classifier):
        classifier.fit(few, few_labels)
        said = classifier.probabilities(states[300:600]).argmax(-1)
        return sum("abc"[number] == label for number, label in zip(said, labels[300:600], strict=True)) / 300

    (taught := Classifier(0, 50)).fit(states[:300], labels[:300])
    assert accuracy(taught) > accuracy(Classifier(0, 50)) + 0.2


def test_only_sure_rows_get_another_question_and_they_keep_their_thoughts_and_target(make_model):
    rows = encode_examples(make_model(), as_examples(tickets()), 1024, "training")
    shown = reliance.with_other_questions(rows, [0.99] * 12 + [0.5] * 12, seed=0)
    assert shown[12:] == rows[12:] and 2 < sum(new is not old for new, old in zip(shown, rows, strict=True)) < 12
    prompts = {tuple(row.ids[: row.prompt_length]) for row in rows}
    for new, old in zip(shown, rows, strict=True):
        assert new.messages == old.messages and tuple(new.ids[: new.prompt_length]) in prompts
        assert new.labels[new.prompt_length :] == old.labels[old.prompt_length :]


def test_labels_get_a_classifier_on_an_encoder_and_more_labels_can_follow(backbones, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "DEFAULT_ENCODER", str(encoder))

    def run(name, labels, **more):
        with open(tmp_path / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *(row.values() for row in tickets(labels))])
        small = {"max_steps": 1, "max_new_tokens": 8, "check_rows": 0, "base_model": str(backbones["llama"])}
        return train(dataset=tmp_path / f"{name}.csv", output_dir=tmp_path / name, **small, **more).model

    first = run("first", ["fruit", "farm"])
    assert (first.config.projector, first.config.assistant_model) == ("classifier", str(encoder))
    assert run("first", ["fruit", "farm"], resume_from_checkpoint="last").config.num_classes == 2
    run("second", WORDS, start_from=tmp_path / "first")
    codes = CycleCoTForCausalLM.from_pretrained(tmp_path / "second").forward_projector.classifier.codes
    assert len(codes) == 3 and torch.equal(codes[:2], first.forward_projector.classifier.codes.cpu())
    lists = [{"text": row["question"], "label": ["fruit", "farm"][n % 2 :]} for n, row in enumerate(tickets())]
    (tmp_path / "lists.jsonl").write_text("\n".join(map(json.dumps, lists)))
    several = {"dataset": tmp_path / "lists.jsonl", "start_from": tmp_path / "first", "output_dir": tmp_path / "lists"}
    with pytest.raises(CycleCoTError, match="Add --answer_kind multi_label"):
        train(**several)
    config = train(**several, answer_kind="multi_label", max_steps=1, max_new_tokens=8, check_rows=0).model.config
    assert (config.answer_labels, config.projector) == (["farm", "fruit"], "anchored")
    earlier = run("earlier", ["fruit", "farm"], format_version=2, assistant_model=str(backbones["qwen2"]))
    assert earlier.config.projector == "anchored"
    assert "thought_share" not in (tmp_path / "earlier" / "run.json").read_text()


def forms(labels=("fruit", "farm"), count=12, **more):
    answers = ({**more, "note": row["question"], "size": 1, "team": row["answer"]} for row in tickets(labels, count))
    return [{"question": f"{answer['note']} {more}", "answer": json.dumps(answer)} for answer in answers]


@pytest.mark.parametrize(
    ("rows", "field"),
    [
        (forms(), "team"),
        ([*forms(), {"question": "?", "answer": '{"team": null}'}], "team"),
        (forms(WORDS, 6, mood="good") + forms(WORDS, 6, mood="bad"), "team"),
        (forms(["farm"], 20, status="ok") + forms(["farm"], 1, status="error"), None),
        (forms() + tickets(), None),
        (tickets(), None),
    ],
)
def test_the_category_is_the_field_of_a_few_words_that_tells_most(rows, field):
    assert category_field([Example(**row) for row in rows]) == field


@pytest.mark.parametrize(
    ("kind", "rows", "epochs"),
    [("label", tickets(WORDS, 200), 1), ("json", forms(WORDS, 200), 4), ("json", forms(["farm"], 2400), 1)],
)
def test_only_bare_labels_set_the_length_by_their_number(make_model, kind, rows, epochs):
    args = CycleCoTTrainingArguments()
    args.fit_to(make_model(projector="classifier", answer_kind=kind).config, [Example(**row) for row in rows])
    assert args.num_train_epochs == epochs


def test_json_keeps_its_category_and_its_questions(backbones, encoder, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(settings, "DEFAULT_ENCODER", str(encoder))
    monkeypatch.setattr("cyclecot.trainer.training.trainer.with_other_questions", lambda *_: pytest.fail("misled"))

    def run(name, rows, **more):
        (file := tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        small = {"max_steps": 1, "max_new_tokens": 8, "check_rows": 0}
        config = train(dataset=file, output_dir=tmp_path / name, **small, **more).model.config
        return config.projector, config.category_field, config.num_classes

    assert run("a", forms(WORDS), base_model=str(backbones["llama"])) == ("classifier", "team", 3)
    assert run("b", forms(count=3, new=1), start_from=tmp_path / "a") == ("classifier", "team", 2)
    assert "will forget the others" in caplog.text
    assert run("c", forms(new=2), start_from=tmp_path / "a", new_task=True) == ("anchored", None, None)


def test_the_trainer_fits_the_category_that_it_chose_before_it_cut_the_validation_rows(backbones, tmp_path):
    args = CycleCoTTrainingArguments(tmp_path, max_steps=1, use_cpu=True)
    (trainer := CycleCoTTrainer(backbones["llama"], args, forms(WORDS, 3))).train()
    assert (trainer.model.config.category_field, trainer.model.config.num_classes) == ("team", 3)


def test_labels_that_look_like_json_are_classified_whole(make_model, tmp_path):
    rows = [row | {"answer": json.dumps({"n": n % 3, "team": row["answer"]})} for n, row in enumerate(tickets())]
    model = make_model(new=True, projector="classifier", answer_kind="label")
    make_trainer(model, tmp_path, rows, rows, max_steps=1, save_strategy="no").train()
    assert model.config.num_classes == 6


def test_a_finished_run_is_not_described_with_another_choice_of_the_best_model(backbones, tmp_path):
    flags = {"base_model": str(backbones["llama"]), "assistant_model": str(backbones["qwen2"]), "output_dir": tmp_path}
    flags |= {"max_steps": 1, "max_new_tokens": 2, "max_eval_samples": 1, "max_train_samples": 2, "score_base": False}
    train(**flags)
    with pytest.raises(CycleCoTError, match="metric_for_best_model"):
        train(**flags, resume_from_checkpoint="last", metric_for_best_model="accuracy")


@pytest.mark.parametrize("learned_from_chats", [False, True])
def test_a_classifier_reads_earlier_messages_only_if_it_learned_to(make_model, encoder, tmp_path, learned_from_chats):
    model, earlier = (
        make_model(assistant=encoder, new=True, projector="classifier"),
        [{"role": "system", "content": "Hi"}],
    )
    examples = [Example(**row, history=earlier if learned_from_chats else None) for row in tickets()]
    make_trainer(model, tmp_path, examples, examples, max_steps=2, save_strategy="no").train()
    asked = [{"role": "user", "content": WORDS["farm"]}]
    chats = [asked, [{"role": "user", "content": WORDS["fruit"]}, {"role": "assistant", "content": "fruit"}, *asked]]
    alone, after = model.think(**model.tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt"))
    assert torch.allclose(alone, after, atol=1e-6) != learned_from_chats


def test_resuming_with_another_choice_of_the_best_model_is_refused(make_model, tmp_path):
    make_trainer(make_model(), tmp_path).train()
    with pytest.raises(CycleCoTError, match="had another --metric_for_best_model"):
        make_trainer(make_model(), tmp_path, num_train_epochs=2, metric_for_best_model="accuracy").train(True)


def test_a_classifier_needs_labels_that_recur(make_model, tmp_path):
    with pytest.raises(CycleCoTError, match="needs labels that recur"):
        make_trainer(make_model(new=True, projector="classifier"), tmp_path).train()


@pytest.mark.parametrize(("losses", "share"), [([1, 2], 1), ([3, 2, 1, 2], 0.5), ([5, 4, 3, 2, 1], 0)])
def test_shrinking_stops_at_the_best_share_and_keeps_the_mean(make_model, losses, share):
    model = make_model()
    projector, states = model.forward_projector, model.assistant_states(list(WORDS.values()), 4)
    before = (projector.anchors.weight + projector.moves(states)).detach()
    assert reliance.shrink_thoughts(projector, states, iter(losses).__next__) == share
    expected = before.mean(0) + share * (before - before.mean(0))
    torch.testing.assert_close(projector.anchors.weight + projector.moves(states), expected, atol=1e-7, rtol=1e-4)


def test_the_summary_is_of_the_shrunk_model(make_model, tmp_path, monkeypatch):
    def by_half(projector, states, validation_lm):
        assert validation_lm() == pytest.approx(logged(trainer, "eval_lm")[-1])
        return reliance.shrink_thoughts(projector, states, iter([3, 2, 1, 2]).__next__)

    monkeypatch.setattr("cyclecot.trainer.training.trainer.shrink_thoughts", by_half)
    trainer = make_trainer(make_model(), tmp_path, save_strategy="no")
    trainer.train()
    summary = trainer.summary()
    assert summary["thought_share"] == 0.5 and summary["validation_lm"] != logged(trainer, "eval_lm")[-1]
    assert summary["validation_lm"] == pytest.approx(trainer.evaluate()["eval_lm"])
