"""`--method` and `--adapters`: training, resuming, and what each run leaves."""

import json
import signal

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from training_tools import completions, launch, logged, make_trainer, rows, weights
from transformers import AutoModelForCausalLM, TrainerCallback

from cyclecot import CycleCoTForCausalLM
from cyclecot.model.methods import METHODS
from cyclecot.trainer import CycleCoTTrainingArguments
from cyclecot.trainer.cli import main
from cyclecot.trainer.data import Example
from cyclecot.trainer.runs import stages
from cyclecot.trainer.training.encoding import as_examples
from cyclecot.trainer.training.methods import TRAININGS, Job

RUNS = {
    "softcot": ["--method", "softcot"],
    "softcot-8": ["--method", "softcot", "--num_train_thoughts", 8],
    "static_prompt": ["--method", "static_prompt"],
    "lora": ["--method", "lora"],
    "coconut": ["--method", "coconut"],
    "adapted": ["--adapters", "both"],
}
PLAIN_STEPS = {"optim": "sgd", "learning_rate": 0.02}


def read(path):
    return json.loads(path.read_text())


def same_weights(one, other, tolerance=0.0):
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (one, other))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


@pytest.fixture(scope="module")
def trained(command, tmp_path_factory):
    folders = {}

    def folder(name):
        if name not in folders:
            folders[name] = tmp_path_factory.mktemp(name)
            assert main(["train", *command(folders[name], *RUNS[name], "--score_base")]) == 0
        return folders[name]

    return folder


@pytest.mark.parametrize("name", RUNS)
def test_each_method_saves_a_model_that_eval_and_ask_load(trained, tmp_path, capsys, name):
    folder = trained(name)
    flags = ["--dataset", "word_problems", "--max_eval_samples", "5", "--max_new_tokens", "4", "--dtype", "float32"]
    assert main(["eval", str(folder), *flags, "--output_dir", str(tmp_path)]) == 0
    assert completions(tmp_path) == completions(folder)
    question = json.loads((folder / "predictions.jsonl").read_text().splitlines()[0])["question"]
    capsys.readouterr()
    assert main(["ask", str(folder), question, "--max_new_tokens", "4"]) == 0
    assert capsys.readouterr().out == completions(folder)[0] + "\n"

    card, config = (folder / "README.md").read_text(), read(folder / "config.json")
    assert f"# {METHODS[config['method']].title} for" in card
    assert ("| assistant |" in card, "lambda_align" in card) == (bool(config["assistant_model"]), name == "adapted")
    assert config["num_thoughts"] == (0 if name == "lora" else 4)
    assert completions(folder / "base") == completions(trained("softcot") / "base")  # with no adapter either


@pytest.mark.parametrize("name", RUNS)
def test_a_dry_run_shows_each_method(command, tmp_path, capsys, name):
    assert main(["train", *command(tmp_path, *RUNS[name], "--dry_run")]) == 0
    shown = capsys.readouterr().out
    assert ("The assistant reads" in shown) == (name in ("softcot", "softcot-8", "adapted"))
    assert {"lora": "slots" not in shown, "softcot-8": "8 slots" in shown}.get(name, "4 slots" in shown)


@pytest.mark.parametrize(
    ("name", "updates"), [("lora", 4), ("softcot-8", 2), ("coconut", 1), ("coconut", 4), ("coconut", 5)]
)
def test_ctrl_c_and_resuming_ends_with_the_same_model(trained, command, tmp_path, monkeypatch, name, updates):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    unbroken, counted = trained(name), []

    class Interrupt(stages.AtStart):
        def on_step_begin(self, *args, **kwargs):
            counted.append(1)
            if len(counted) == updates:
                signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(stages, "AtStart", Interrupt)
    assert main(["train", *command(tmp_path, *RUNS[name])]) == 130
    assert main(["train", *command(tmp_path, *RUNS[name], "--resume_from_checkpoint")]) == 0
    assert len(counted) <= 7  # of 6 updates, none is made twice; the one after an interrupt begins and stops
    same_weights(tmp_path, unbroken)
    assert read(tmp_path / "config.json") == read(unbroken / "config.json")


def test_overwriting_a_coconut_run_does_not_take_up_its_stages(trained, command, tmp_path):
    assert main(["train", *command(tmp_path, *RUNS["coconut"], "--seed", 1)]) == 0
    assert main(["train", *command(tmp_path, *RUNS["coconut"], "--overwrite")]) == 0
    same_weights(tmp_path, trained("coconut"))


def test_coconut_replaces_one_more_step_in_each_stage_with_a_new_optimiser(make_model, tmp_path):
    model, stages = make_model("llama", None, method="coconut"), []

    class Watch(TrainerCallback):
        def on_train_begin(self, args, state, control, optimizer, train_dataloader, **_):
            row = train_dataloader.dataset[0]
            slots = int((row.ids == model.config.slot_token_id).sum())
            target = model.tokenizer.decode(row.ids[row.prompt_length :], skip_special_tokens=True)
            stages.append((slots, target, len(optimizer.state), state.max_steps))

    examples = [Example(f"What is {n}?", "7", "one\n\ntwo\nthree") for n in range(6)]
    args = CycleCoTTrainingArguments(str(tmp_path), per_device_train_batch_size=2, eval_strategy="no")
    TRAININGS["in_stages"](model, Job(args, examples, [], [Watch()], latent_stages=2))
    written = ["one\n\ntwo\nthree", "two\nthree", "three"]
    assert stages == [(2 * stage, f"{steps}\nThe answer is 7.", 0, 2) for stage, steps in enumerate(written)]


@pytest.mark.parametrize(("family", "fast_path"), [("llama", True), ("llama", False), ("gpt2", True)])
def test_lora_under_trl_takes_the_updates_of_our_own_trainer(make_model, tmp_path, family, fast_path):
    theirs, ours = (make_model(family, None, method="lora") for _ in range(2))
    start, settings = weights(ours), {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, **PLAIN_STEPS}
    trainer = make_trainer(ours, tmp_path / "ours", **settings)
    trainer.train()
    args = CycleCoTTrainingArguments(str(tmp_path / "theirs"), num_train_epochs=1, fast_path=fast_path, **settings)
    summary = TRAININGS["peft"](theirs, Job(args, as_examples(rows(16)), as_examples(rows(5, 100)), []))["training"]
    torch.testing.assert_close(weights(theirs), weights(ours), rtol=0, atol=1e-6)
    assert (weights(ours) - start).abs().max() > 1e-4
    assert summary["validation_lm"] == pytest.approx(logged(trainer, "eval_lm")[-1], rel=1e-5)
    assert [type(one) for one in theirs.base.modules()] == [type(one) for one in ours.base.modules()]


def test_lora_also_leaves_an_adapter_that_peft_loads(trained, backbones):
    model = CycleCoTForCausalLM.from_pretrained(trained("lora"))
    reference = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(backbones["llama"]), trained("lora") / "peft"
    )
    ids = torch.tensor([model.prompts.encode("What is 30 + 4?")])
    torch.testing.assert_close(model(ids).logits, reference(ids).logits, rtol=1e-4, atol=1e-4)


def test_lora_sends_no_report_and_stores_no_token(command, tmp_path, monkeypatch):
    sent = []
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr("trl.trainer.base_trainer.send_telemetry", lambda *args, **kwargs: sent.append(args))
    assert main(["train", *command(tmp_path, "--method", "lora", "--hub_token", "hf_secret")]) == 0
    assert not sent and not [path for path in tmp_path.rglob("*.*") if b"hf_secret" in path.read_bytes()]


@pytest.mark.parametrize("name", ["lora", "coconut"])
def test_two_processes_give_the_model_of_one(command, tmp_path, name):
    flags = [*RUNS[name], "--max_train_samples", 16, "--optim", "sgd", "--learning_rate", 0.02]
    assert main(["train", *command(tmp_path / "one", *flags)]) == 0
    launch("torchrun", command(tmp_path / "two", *flags, "--per_device_train_batch_size", 4))
    same_weights(tmp_path / "one", tmp_path / "two", 1e-5)


@pytest.mark.parametrize(
    ("assistant", "settings"),
    [
        ("qwen2", {"adapters": "assistant"}),
        ("qwen2", {"adapters": "base"}),
        ("qwen2", {"adapters": "both"}),
        ("qwen2", {"method": "softcot"}),
        (None, {"method": "static_prompt"}),
    ],
)
def test_no_cache_outlives_an_update_that_changes_it(make_model, tmp_path, caplog, assistant, settings):
    def run(**more):
        model = make_model("llama", assistant, **settings)
        start = {name: weight.clone() for name, weight in model.named_parameters()}
        make_trainer(model, tmp_path, num_train_epochs=2, **PLAIN_STEPS, **more).train()
        moved = {name.partition(".")[0] for name, now in model.named_parameters() if not torch.equal(now, start[name])}
        assert moved == {name.partition(".")[0] for name, now in model.named_parameters() if now.requires_grad}
        return weights(model)

    torch.testing.assert_close(run(), run(fast_path=False), rtol=0, atol=1e-5)
    assert "slower path" not in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "coconut", "--latent_stages", 3], "divide --num_thoughts"),
        (["--method", "lora", "--adapters", "both"], "no assistant to adapt"),
        (["--method", "lora", "--controls", "zeros"], "no thoughts to replace"),
        (["--method", "lora", "--lm_reduction", "sum"], "neither --shard_base nor"),
        (["--method", "lora", "--learning_rate", 1e30], "not finite"),
        (["--num_train_thoughts", 0], "num_train_thoughts must be"),
    ],
)
def test_what_a_method_cannot_do_is_refused(command, tmp_path, capsys, flags, message):
    assert main(["train", *command(tmp_path, *flags)]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "config.json").exists()


def test_a_setting_that_the_method_ignores_is_named(command, tmp_path, capsys):
    assert main(["train", *command(tmp_path, "--method", "softcot", "--lambda_cycle", 3, "--dry_run")]) == 0
    assert "The method softcot ignores lambda_cycle." in capsys.readouterr().err
