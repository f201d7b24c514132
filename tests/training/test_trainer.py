"""`CycleCoTTrainer` from a user's own script."""

import functools
import os
import signal

import pytest
import torch
from datasets import Dataset
from safetensors.torch import load_file
from stand_in_hub import StandInHub
from training_tools import logged, make_trainer, rows, weights
from transformers import TrainerCallback, TrainingArguments

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.trainer import CycleCoTTrainer, CycleCoTTrainingArguments

PLAIN_STEPS = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "lr_scheduler_type": "constant"}


class After(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_optimizer_step(self, args, state, control, **_):
        if state.global_step + 1 == self.step:
            self.action()


def by_hand(model, data):
    """The model's own loss on the rows as one batch, built through the chat template."""
    ids, labels = [], []
    for row in data:
        user = [{"role": "user", "content": row["question"]}]
        reply = {"role": "assistant", "content": f"{row['rationale']}\nThe answer is {row['answer']}."}
        prompt = model.tokenizer.apply_chat_template(user, add_generation_prompt=True)["input_ids"]
        whole = model.tokenizer.apply_chat_template([*user, reply])["input_ids"]
        ids.append(torch.tensor(whole))
        labels.append(torch.tensor([-100] * len(prompt) + whole[len(prompt) :]))
    pad = torch.nn.utils.rnn.pad_sequence
    mask = pad([torch.ones_like(row) for row in ids], True)
    return model(pad(ids, True), mask, labels=pad(labels, True, -100))


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize(("batch", "accumulation"), [(8, 1), (2, 4), (3, 3)])
def test_any_cut_of_a_batch_gives_the_update_of_the_plain_loss(make_model, tmp_path, batch, accumulation, fast_path):
    expected = make_model()
    output = by_hand(expected, rows(7))
    output.loss.backward()
    torch.optim.SGD([weight for weight in expected.parameters() if weight.requires_grad], lr=0.1).step()

    model = make_model()
    sizes = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation}
    trainer = make_trainer(model, tmp_path, rows(7), fast_path=fast_path, logging_steps=1, **sizes, **PLAIN_STEPS)
    trainer.train()
    torch.testing.assert_close(weights(model), weights(expected), rtol=0, atol=1e-6)
    for name, term in (("loss", "loss"), ("lm", "lm_loss"), ("align", "align_loss"), ("cycle", "cycle_loss")):
        assert logged(trainer, name) == [pytest.approx(output[term].item(), rel=1e-5)]


@pytest.mark.parametrize("batch", [2, 8])
def test_validation_logs_each_term_of_the_whole_set(make_model, tmp_path, batch):
    model, seen = make_model(), []
    tracker = type("Tracker", (TrainerCallback,), {"on_log": lambda *_, logs, **__: seen.append(logs)})
    trainer = make_trainer(model, tmp_path, callbacks=[tracker()], per_device_eval_batch_size=batch)
    trainer.evaluate(rows(7))
    output = by_hand(model, rows(7))
    for name, term in (("loss", "loss"), ("lm", "lm_loss"), ("align", "align_loss"), ("cycle", "cycle_loss")):
        assert seen[0][f"eval_{name}"] == pytest.approx(output[term].item(), rel=1e-5)


def test_training_lowers_the_loss_and_leaves_the_backbones_alone(make_model, tmp_path):
    model = make_model("qwen2", "llama")
    trainer = make_trainer(model, tmp_path, num_train_epochs=3)
    trainer.train()
    assert logged(trainer, "eval_loss") == sorted(logged(trainer, "eval_loss"), reverse=True)
    assert len(logged(trainer, "eval_loss")) == 4
    for name, weight in make_model("qwen2", "llama").state_dict().items():
        assert torch.equal(weight, model.state_dict()[name]) != ("projector" in name and "whiten" not in name)


@pytest.mark.parametrize("fast_path", [True, False])
def test_activation_checkpointing_keeps_the_update_and_stores_less(make_model, tmp_path, fast_path):
    def run(on):
        model, stored = make_model(), []
        trainer = make_trainer(model, tmp_path, activation_checkpointing=on, fast_path=fast_path, **PLAIN_STEPS)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: stored.append(t.nbytes) or t.detach(), lambda t: t):
            trainer.train()
        return weights(model), sum(stored)

    (usual, more), (checkpointed, less) = run(False), run(True)
    torch.testing.assert_close(checkpointed, usual, rtol=0, atol=1e-6)
    assert less < 0.7 * more and not torch.equal(usual, weights(make_model()))


@pytest.mark.parametrize("saving", [{}, {"save_steps": 3}], ids=str)
def test_early_stopping_ends_with_the_best_checkpoint(make_model, tmp_path, saving):
    make_model = functools.partial(make_model, projector="residual")  # its best checkpoint is chosen by the whole loss
    model = make_model()
    spoil = After(5, lambda: model.reverse_projector.norm.bias.data.add_(3))
    trainer = make_trainer(model, tmp_path, callbacks=[spoil], num_train_epochs=9, **saving)
    trainer.train()
    trainer.save_model()
    losses = logged(trainer, "eval_loss")
    assert len(losses) == 5 and min(losses) == losses[2] == trainer.summary()["validation_loss"]
    trainer.evaluate(rows(3))
    assert trainer.summary()["validation_loss"] == losses[2]
    loaded = CycleCoTForCausalLM.from_pretrained(tmp_path)
    assert by_hand(loaded, rows(5, 100)).loss.item() == pytest.approx(losses[2], rel=1e-5)
    assert not list(tmp_path.rglob("*.bin"))

    again = make_trainer(make_model(), tmp_path, num_train_epochs=9, **saving)  # a run that has ended stays ended
    again.train(resume_from_checkpoint=True)
    with pytest.raises(CycleCoTError, match="num_thoughts 4, not 2"):
        make_trainer(make_model(num_thoughts=2), tmp_path).train(resume_from_checkpoint=True)
    assert again.state.global_step == 8 and torch.equal(weights(again.model), weights(model))


@pytest.mark.parametrize("step", [1, 3, 4, 9], ids=["first step", "end of epoch", "within an epoch", "last step"])
def test_ctrl_c_and_resuming_ends_with_the_weights_of_an_unbroken_run(make_model, tmp_path, step):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    settings = {"num_train_epochs": 3, "per_device_train_batch_size": 3, "gradient_accumulation_steps": 2}
    unbroken = make_trainer(make_model(), tmp_path / "a", **settings)
    unbroken.train()
    press = After(step, lambda: os.kill(os.getpid(), signal.SIGINT))
    press.on_step_begin, press.on_optimizer_step = press.on_optimizer_step, lambda *_, **__: None
    with pytest.raises(KeyboardInterrupt):
        make_trainer(make_model(), tmp_path / "b", callbacks=[press], **settings).train()
    assert (tmp_path / "b" / f"checkpoint-{step}" / "trainer_state.json").exists()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

    (tmp_path / "b" / "checkpoint-99").mkdir()  # as a kill in the middle of a save leaves it
    resumed = make_trainer(make_model(), tmp_path / "b", save_total_limit=None, **settings)
    resumed.train(resume_from_checkpoint=True)
    assert torch.equal(weights(resumed.model), weights(unbroken.model))
    assert logged(resumed, "eval_loss") == logged(unbroken, "eval_loss")


def test_a_bfloat16_base_keeps_the_projectors_and_their_optimiser_in_float32(make_model, tmp_path, caplog):
    model = make_model(dtype="bfloat16")
    trainer = make_trainer(model, tmp_path)
    trainer.train()
    moments = [state[name] for state in trainer.optimizer.state.values() for name in ("exp_avg", "exp_avg_sq")]
    stored = load_file(tmp_path / "checkpoint-2" / "model.safetensors").values()
    assert {tensor.dtype for tensor in (*moments, *stored)} == {torch.float32} and len(moments) == 14
    assert model.base.dtype == torch.bfloat16 and "plain" not in caplog.text


def test_long_examples_are_left_out_whole_and_counted(make_model, tmp_path, caplog):
    long = [{"question": "Why? " * 200, "answer": "1"}, {"question": "Why?", "rationale": "So. " * 200, "answer": "1"}]
    trainer = make_trainer(make_model(), tmp_path, rows(4) + long, max_length=200)
    assert trainer.notes == ["Left out 2 of the 6 training examples, as longer than max_length (200 tokens)."]
    assert trainer.notes[0] in caplog.text
    for row, example in zip(trainer.train_dataset, rows(4), strict=True):
        assert trainer.model.tokenizer.decode(row.ids).endswith(f"The answer is {example['answer']}.<|eot|>")
    with pytest.raises(CycleCoTError, match=r"Every training example is longer than max_length.*Raise"):
        make_trainer(make_model(), tmp_path, long, max_length=200)


def test_a_loss_that_is_not_finite_stops_the_run_and_the_checkpoint_stays(make_model, tmp_path):
    model = make_model()
    spoil = After(3, lambda: model.forward_projector.w1.weight.data.fill_(torch.nan))
    with pytest.raises(CycleCoTError, match=r"loss is not finite after 3 steps.*checkpoint-2"):
        make_trainer(model, tmp_path, callbacks=[spoil], num_train_epochs=3).train()
    assert weights(CycleCoTForCausalLM.from_pretrained(tmp_path / "checkpoint-2")).isfinite().all()


def test_when_memory_runs_out_the_batch_is_split_and_the_update_stays(make_model, tmp_path, caplog):
    def run(most_tokens):
        model = make_model()

        def fail_late(_, args):  # in the backward pass, when some gradients have already been added
            def fail(gradient):
                raise torch.OutOfMemoryError

            if args[0].requires_grad and args[0].shape[1] > most_tokens:
                args[0].register_hook(fail)

        trainer = make_trainer(model, tmp_path, **PLAIN_STEPS)
        trainer._choose_path()
        model.base.model.layers[0].register_forward_pre_hook(fail_late)
        trainer.train()
        return weights(model)

    torch.testing.assert_close(run(110), run(10_000), rtol=0, atol=1e-6)
    assert "2 rows at a time" in caplog.text
    with pytest.raises(CycleCoTError, match="Memory ran out on a single example"):
        run(1)


def test_validation_is_cut_from_the_training_rows_in_any_of_their_formats(make_model, tmp_path):
    turns = [(row["question"], f"{row['rationale']}\nThe answer is {row['answer']}.") for row in rows(20)]
    formats = (
        rows(20),
        [{"prompt": question, "completion": reply} for question, reply in turns],
        [{"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]} for q, a in turns],
    )
    cuts = []
    for data in formats:
        trainer = CycleCoTTrainer(make_model(), CycleCoTTrainingArguments(str(tmp_path)), Dataset.from_list(data))
        cuts.append([{tuple(row.ids) for row in split} for split in (trainer.train_dataset, trainer.eval_dataset)])
    train, validation = cuts[0]
    assert (len(train), len(validation)) == (18, 2) and not train & validation and cuts == [cuts[0]] * 3


def test_a_column_that_is_not_used_is_named(make_model, tmp_path, caplog):
    make_trainer(make_model(), tmp_path, [row | {"table": "1 | 2"} for row in rows(4)])
    assert "'table'" in caplog.text


def test_push_to_hub_uploads_our_card_and_no_pickle(make_model, tmp_path):
    with StandInHub(tmp_path / "hub") as hub, hub.as_default(tmp_path / "cache"):
        trainer = make_trainer(make_model(), tmp_path / "out", push_to_hub=True, hub_model_id="me/mine")
        trainer.train()
        assert "model.safetensors" not in hub.files("me/mine")
        trainer.push_to_hub("End of training")
        assert not [name for name in hub.files("me/mine") if name.endswith((".bin", ".pt", ".pth"))]
        assert b"Not measured" in hub.files("me/mine")["README.md"] and hub.repos["me/mine"].private
        copies = {name: getattr(trainer.model.config, name) for name in ("base_model", "assistant_model")}
        assert torch.equal(weights(CycleCoTForCausalLM.from_pretrained("me/mine", **copies)), weights(trainer.model))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label_smoothing_factor": 0.1}, "label_smoothing_factor=0.1 cannot be honoured"),
        ({"hub_strategy": "every_save"}, "only the finished model"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"per_device_train_batch_size": 0}, "per_device_train_batch_size must be"),
        ({"num_train_epochs": 0}, "no step"),
        ({"eval_strategy": "no", "early_stopping_patience": 1}, "need an eval_strategy"),
        ({"save_strategy": "no", "load_best_model_at_end": True}, "load_best_model_at_end needs"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(settings, message):
    with pytest.raises(CycleCoTError, match=message):
        CycleCoTTrainingArguments(**settings)


def test_what_cannot_be_trained_is_refused(make_model, tmp_path):
    args, thawed = CycleCoTTrainingArguments(str(tmp_path), hub_token="hf_secret"), make_model()
    assert "hf_secret" not in repr(args) + args.to_json_string()
    thawed.base.requires_grad_(True)
    for model, given, data, message in (
        (make_model(), TrainingArguments(str(tmp_path)), rows(4), "must be CycleCoTTrainingArguments"),
        (make_model(), CycleCoTTrainingArguments(metric_for_best_model="bleu"), rows(4), "one of loss, lm"),
        (make_model().base, args, rows(4), "must be a CycleCoTForCausalLM"),
        (make_model(num_thoughts=0), args, rows(4), "nothing to train"),
        (thawed, args, rows(4), "Freeze them"),
        (make_model(), args, [], "training set is empty"),
        (make_model(), args, rows(1), "One question cannot be split"),
        (make_model(), args, iter(rows(4)), "Pass a Dataset or a list"),
    ):
        with pytest.raises(CycleCoTError, match=message):
            CycleCoTTrainer(model, given, data)
    with pytest.raises(CycleCoTError, match="no whole checkpoint"):
        make_trainer(make_model(), tmp_path).train(resume_from_checkpoint=True)
