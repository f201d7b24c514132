"""Thoughts that carry the assistant's draft, against versions that take one question at a time."""

import json

import pytest
import torch
from training_tools import logged, make_trainer, rows, weights

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.model.conversations import as_messages
from cyclecot.model.drafts import draft_loss, write_drafts
from cyclecot.trainer import CycleCoTTrainingArguments
from cyclecot.trainer.cli import main
from cyclecot.trainer.commands.train import parse
from cyclecot.trainer.generation.thinking import Thinker
from cyclecot.trainer.training.encoding import as_examples, collate, encode_examples, size_of
from cyclecot.trainer.training.experimental.fast_drafts import Drafter, choose_drafter
from cyclecot.trainer.training.experimental.steps import early_steps
from cyclecot.trainer.training.fast_path import FastPath
from cyclecot.trainer.training.teachers import teacher_of

QUESTIONS = [row["question"] for row in rows(4)]
DRAFT = {"states_position": "draft", "num_thoughts": 8, "method": "softcot"}


def taught(model, steps, questions=QUESTIONS):
    return list(map(model.assistant_module.taught_ids, map(as_messages, questions), steps))


def teacher(model):
    return teacher_of(model, CycleCoTTrainingArguments())


def encoded(model, count):
    return encode_examples(model, as_examples(rows(count)), 1024, "training")


@torch.no_grad()
def greedy(assistant, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(assistant(torch.tensor([ids]), use_cache=False).logits[0, -1].argmax()))
    return ids[len(prompt) :]


@pytest.mark.parametrize("assistant", ["llama", "qwen2", "gemma2", "gpt2"])
def test_a_draft_is_the_greedy_reply_and_is_filled_up_from_its_end(make_model, assistant):
    model = make_model(assistant=assistant, **DRAFT)
    prompts = [model.assistant_module.prompts.encode(question) for question in QUESTIONS]
    replies = [greedy(model.assistant, prompt, 6) for prompt in prompts]
    assert write_drafts(model.assistant, prompts, 6, None).tolist() == replies
    end = replies[0][3]
    cut = [reply[: reply.index(end)] if end in reply else reply for reply in replies]
    assert write_drafts(model.assistant, prompts, 6, end).tolist() == [(ids + [-100] * 6)[:6] for ids in cut]


@torch.no_grad()
def test_a_new_trainer_gives_the_base_its_own_embeddings_of_the_draft(make_model, tmp_path):
    model = make_model("qwen2", "qwen2", **DRAFT)
    train = make_trainer(model, tmp_path, rows(16)).train_dataset
    of_a_target, of_none = train[3].ids[train[3].prompt_length :][:8].tolist(), model.prompts.tokenize("Q&Z@J#X^")
    for embeddings in model.get_input_embeddings()(torch.tensor([of_a_target, of_none])):
        assert (model.forward_projector(embeddings) - embeddings).norm() < 0.05 * embeddings.norm()


def test_a_templates_own_start_of_a_reply_is_no_step(make_model):
    model = make_model("qwen2", "qwen2", **DRAFT)
    model.config.base_chat_template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}<think>\n\n</think>\n\n"
        "{% endif %}{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    (row,) = encoded(model, 1)
    assert "<think>" in model.tokenizer.decode(row.ids[row.prompt_length :].tolist())
    assert teacher(model)._steps(row.labels) == "2 - 1"


def test_drafts_that_would_teach_or_carry_little_are_reported(make_model, tmp_path, caplog):
    bare = [row | {"rationale": None} for row in rows(3, 50)]
    with pytest.raises(CycleCoTError, match="--rationales self"):
        make_trainer(make_model(adapters="assistant", **DRAFT), tmp_path, bare)
    make_trainer(make_model("qwen2", "qwen2", adapters="assistant", **DRAFT), tmp_path, bare + rows(2))
    assert "3 of 5 rows" in caplog.text and "base's family" not in caplog.text and "untrained" not in caplog.text
    make_trainer(make_model(**DRAFT), tmp_path)
    assert "base's family" in caplog.text and "untrained" in caplog.text


@pytest.mark.parametrize(("num_thoughts", "cut"), [(4, True), (20, False)])
def test_steps_that_do_not_fit_a_draft_are_reported(make_model, caplog, num_thoughts, cut):
    model = make_model("qwen2", "qwen2", adapters="assistant", **DRAFT | {"num_thoughts": num_thoughts})
    teacher(model).check(encoded(model, 4))
    assert ("4 of 4 rows are longer" in caplog.text) == cut == ("--num_thoughts" in caplog.text)


@pytest.mark.parametrize(
    ("flags", "adapters"),
    [
        ([], "assistant"),
        (["--adapters", "none"], None),
        (["--method", "static_prompt"], None),
        (["--method", "static_prompt", "--adapters", "base"], "base"),
        (["--method", "lora"], None),
        (["--method", "coconut"], None),
    ],
)
def test_a_flag_can_take_the_recipes_adapter_away(caplog, flags, adapters):
    assert parse(["--config", "smollm2-svamp-best", *flags]).model_settings().get("adapters") == adapters
    assert ("ignores the assistant's adapter" in caplog.text) == ("--method" in flags and not adapters)


@pytest.mark.parametrize(
    ("target", "steps"),
    [
        ("76 - 25 = 51\nThe answer is 51.", "76 - 25"),
        ("She has 2 + 3 = 5.\n\nHalf is 2.5.\n2.5 + 1 = 3.5\nThe answer is 3.5.", "She has 2 + 3 = 5.\nHalf is 2.5."),
        ("76 - 25 = 51. The answer is 51.", "76 - 25"),
        ("She has 2 + 3 = 5. Twice that is 10. So the answer is 10.", "She has 2 + 3 = 5."),
        ("Mr. Li has 5.\nTwice that is 10. The answer is 10.", "Mr. Li has 5."),
        ("Mr. Lee has 3 + 4 = 7 pens.\nThe answer is 7.", "Mr. Lee has 3 + 4"),
        ("At 9 a.m. J. Lee has 3 + 4 = 7.\nThe answer is 7.", "At 9 a.m. J. Lee has 3 + 4"),
        ("1. Add 3 + 4 = 7\nThe answer is 7.", "1. Add 3 + 4"),
        ("Step 1. 3 + 4 = 7\nStep 2. The answer is 7.", "Step 1. 3 + 4"),
        ("3 + 4 = 7\nThe answer is 7.\nI hope this helps!\nThe answer is 7.", "3 + 4"),
        ("Whales are mammals, so no.\nThe answer is no.", ""),
        ("The answer is (B).", ""),
    ],
)
def test_the_early_steps_leave_out_what_gives_the_answer_away(target, steps):
    assert early_steps(target) == steps


@pytest.mark.parametrize("assistant", ["qwen2", "gpt2"])
def test_the_draft_loss_is_the_assistants_own_on_the_first_tokens(make_model, assistant):
    model, steps, expected = make_model(assistant=assistant, **DRAFT), ["2 - 1", "", "3 - 1 apples" * 5, "7"], 0
    for pair in zip(QUESTIONS, steps, strict=True):
        prompt, reply = model.assistant_module.prompts.encode_target(*pair)
        ids, labels = torch.tensor([[prompt + reply[:6]], [[-100] * len(prompt) + reply[:6]]])
        expected += model.assistant(ids, labels=labels).loss * len(reply[:6])
    torch.testing.assert_close(draft_loss(model.assistant, taught(model, steps)), expected)


@pytest.mark.parametrize("assistant", ["llama", "gemma2", "gpt2"])
def test_the_fast_drafts_and_their_gradient_are_the_plain_ones(make_model, assistant):
    model = make_model(assistant=assistant, adapters="assistant", **DRAFT)
    trained = list(model.assistant_adapter.parameters())
    optimizer, drafter, own_ends = torch.optim.Adam(trained, 0.03), choose_drafter(model.assistant_module, 1024), set()
    for _ in range(4):  # the drafts come to agree with ever more of the first steps
        for steps in (["2 - 1", "3 - 1", "", "2 - 1 apples" * 3], ["2 - 7", "", "2 - 1", "7"]):
            (states, fast), plain = drafter(taught(model, steps)), draft_loss(model.assistant, taught(model, steps))
            assert torch.equal(states, model.assistant_states(QUESTIONS, 8))
            torch.testing.assert_close(fast, plain)
            torch.testing.assert_close(*(torch.autograd.grad(x, trained) for x in (fast, plain)), rtol=1e-3, atol=1e-3)
        own_ends |= set(states.any(-1).sum(1).tolist())
        for _ in range(4):
            optimizer.zero_grad()
            draft_loss(model.assistant, taught(model, ["2 - 1", "3 - 1", "", "2 - 1 apples"])).backward()
            optimizer.step()
    assert len(own_ends) > 1


def test_steps_that_the_assistant_would_write_are_not_decoded(make_model, monkeypatch):
    model, passes, step = make_model(adapters="assistant", **DRAFT), [], Drafter._step
    prompt = model.assistant_module.prompts.encode(QUESTIONS[0])
    reply, plain = greedy(model.assistant, prompt, 6), model.assistant_states(QUESTIONS[:1], 8)
    monkeypatch.setattr(Drafter, "_step", lambda *args: passes.append(1) or step(*args))
    for agreed in range(7):
        ids = reply[:agreed] + [token ^ 1 for token in reply[agreed:]]
        passes.clear()
        assert torch.equal(Drafter(model.assistant_module)([(prompt, ids)])[0], plain)
        assert len(passes) == max(1, 6 - agreed)


def test_an_assistant_that_fails_the_trial_drafts_on_the_plain_path(make_model, monkeypatch, caplog):
    monkeypatch.setattr(f"{Drafter.__module__}.draft_loss", lambda *_: torch.tensor(1.0))
    assert choose_drafter(make_model(adapters="assistant", **DRAFT).assistant_module, 1024) is None
    assert "plain, slower path" in caplog.text and "another draft_loss" in caplog.text


def test_any_cut_teaches_the_assistant_the_same_and_a_checkpoint_keeps_it(make_model, tmp_path):
    trained = []
    for batch, accumulation, fast_path in ((8, 1, True), (3, 3, False)):
        model = make_model(adapters="assistant", **DRAFT)
        examples = as_examples(rows(7))
        steps = [example.rationale.split(" =")[0] for example in examples]
        expected = (
            draft_loss(model.assistant, taught(model, steps, [one.prompt for one in examples])).item()
            / size_of([collate(encoded(model, 7))])[0]
        )
        settings = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation}
        settings |= {"optim": "sgd", "learning_rate": 0.1, "logging_steps": 1, "fast_path": fast_path}
        trainer = make_trainer(model, tmp_path / str(batch), rows(7), **settings)
        trainer.train()
        assert (trainer._teacher.drafter is not None) == fast_path
        assert logged(trainer, "draft") == [pytest.approx(expected, rel=1e-4)]
        assert all(part.lora_B.weight.any() for part in model.assistant_adapter.layers.values())
        trained.append(weights(model))
    torch.testing.assert_close(*trained, rtol=0, atol=1e-5)

    model.save_pretrained(tmp_path / "saved")
    loaded = CycleCoTForCausalLM.from_pretrained(tmp_path / "saved")
    ids = torch.tensor([model.prompts.encode(QUESTIONS[0])])
    assert loaded.forward_projector.translation.any()
    assert torch.equal(loaded.think(ids), model.think(ids))


def test_the_fast_paths_give_what_the_model_gives(make_model, tmp_path):
    other = make_model(num_thoughts=8)  # its stored states must not be taken for a draft's
    FastPath(other, states_folder=tmp_path).prepare(encoded(other, 4), False)
    model = make_model(**DRAFT)
    teacher(model).prepare(train := encoded(model, 4))
    path, batch = FastPath(model, states_folder=tmp_path), collate(train)
    path.prepare(train, False)
    torch.testing.assert_close(model.named_losses(*path(**batch), size_of([batch]))["loss"], model(**batch).loss)

    prompts = [model.place(model.prompts.encode(question), None, 8) for question in QUESTIONS]
    thinker = Thinker(model, prompts, 3)
    for index, prompt in enumerate(prompts):
        torch.testing.assert_close(thinker(index), model.think(torch.tensor([prompt.ids]))[0])


def test_a_quarter_of_the_slots_holds_learned_vectors_and_their_number_is_fixed(make_model):
    model = make_model(**DRAFT)
    ids = torch.tensor([model.prompts.encode("Why?")])
    learned = (model.think(ids)[0] == model.forward_projector.shared.weight).all(-1)
    assert learned.tolist() == [False] * 6 + [True] * 2
    assert model.think(ids, num_thoughts=0).shape[1] == 0
    with pytest.raises(CycleCoTError, match="takes 8 thoughts"):
        model.think(ids, num_thoughts=7)
    with pytest.raises(CycleCoTError, match="takes 8 thoughts"):
        model.config.override({"num_thoughts": 7})


@pytest.mark.parametrize("flags", [["--num_thoughts", 0], ["--num_train_thoughts", 8]])
def test_settings_without_a_meaning_are_refused(command, tmp_path, capsys, flags):
    assert main(["train", *command(tmp_path / "out", "--states_position", "draft", *flags)]) == 2
    assert flags[0][2:] in capsys.readouterr().err


def test_such_a_model_is_trained_reinforced_inspected_and_made_static(command, tmp_path, capsys):
    flags = ["--states_position", "draft", "--adapters", "assistant", "--num_train_epochs", 1, "--controls", "swapped"]
    assert main(["train", *command(tmp_path / "out", *flags, "--dry_run")]) == 0
    assert (shown := capsys.readouterr().out).count("labels:") == 2 and "placeholders" not in shown
    flags += ["--reinforce_steps", 1, "--reinforce_samples", 2, "--reinforce_max_tokens", 3]
    assert main(["train", *command(tmp_path / "out", *flags)]) == 0
    assert json.loads((tmp_path / "out" / "results.json").read_text())["model"]["states_position"] == "draft"
    assert main(["inspect", str(tmp_path / "out"), "Why?", "--output", str(tmp_path / "page.html")]) == 0
    assert "inf\u00a0%" not in (tmp_path / "page.html").read_text("utf-8")
    assert "drafts the first steps" in (tmp_path / "out" / "README.md").read_text("utf-8")
    scored = ["--dataset", "word_problems", "--max_eval_samples", "3", "--max_new_tokens", "2"]
    assert main(["export", str(tmp_path / "out"), str(tmp_path / "static"), "--static", *scored]) == 0
    assert CycleCoTForCausalLM.from_pretrained(tmp_path / "static").config.states_position == "placeholders"
