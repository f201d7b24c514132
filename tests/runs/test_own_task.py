"""From a user's file to a model that they can deploy."""

import json
import re
import shlex
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from hub_fixtures import hub  # noqa: F401
from own_tasks import CHATS, LABELS, ORDERS, SYSTEM, TICKETS, save
from stand_in_vllm import StandInVLLM
from training_tools import completions, logged, weights
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from cyclecot import CycleCoTError, CycleCoTForCausalLM
from cyclecot.trainer import CycleCoTClient, CycleCoTTrainer, CycleCoTTrainingArguments, evaluate, train
from cyclecot.trainer.cli import main
from cyclecot.trainer.evaluation import METRIC_PATH, runner
from cyclecot.trainer.studies import running, worker
from cyclecot.trainer.training import encoding


@pytest.fixture
def small(backbones, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = {"base_model": str(backbones["llama"]), "assistant_model": str(backbones["qwen2"]), "dtype": "float32"}
    return models | {"num_train_epochs": 1, "max_new_tokens": 4, "check_rows": 0, "bottleneck_size": 16}


def as_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def length(completion, answer):
    return len(completion)


@pytest.mark.parametrize("base", ["llama", "gemma2", "gpt2"])
def test_a_chat_has_the_same_ids_in_training_eval_the_cards_snippet_and_vllm(small, backbones, base, monkeypatch):
    trained, scored = [], []
    encode, generate = encoding.encode, runner.generate_completions
    monkeypatch.setattr(encoding, "encode", lambda *args: trained.append(encode(*args)) or trained[-1])
    monkeypatch.setattr(runner, "generate_completions", lambda *args: scored.extend(args[1]) or generate(*args))
    file = save(Path("chats.jsonl"), CHATS)
    model = train(dataset=file, replies="last", output_dir="out", **small | {"base_model": str(backbones[base])}).model
    scored.clear()
    evaluate("out", file, max_new_tokens=2, dtype="float32")

    tokenizer = AutoTokenizer.from_pretrained("out")
    served = [
        tokenizer.apply_chat_template(row["messages"][:-1], add_generation_prompt=True)["input_ids"] for row in CHATS
    ]
    assert len(trained) == 18 and all(row.ids[: row.prompt_length].tolist() in served for row in trained)
    taught = [row.ids[: row.prompt_length].tolist() for row in trained[:-1]]  # the last is for validation
    assert [request.prompt.ids for request in scored] == [ids for ids in served if ids not in taught]
    assert (
        tokenizer.apply_chat_template(CHATS[0]["messages"][1:-1], add_generation_prompt=True)["input_ids"] == served[0]
    )
    assert model.prompts.last_question(served[1]) == "Where are my 1 eggs?"
    with StandInVLLM(backbones[base]) as server:
        sent = CycleCoTClient("out", server.url, dtype="float32").embed(CHATS[1]["messages"][:-1])
    ids = torch.tensor(served[1])
    is_text = ids != model.config.slot_token_id
    torch.testing.assert_close(sent[is_text], model.get_input_embeddings()(ids)[is_text])
    assert SYSTEM["content"] in Path("out/README.md").read_text()


def test_a_system_prompt_reaches_training_and_ask(small, monkeypatch):
    from cyclecot.trainer.generation import single_answer

    seen, generate = [], single_answer.call_generate
    monkeypatch.setattr(single_answer, "call_generate", lambda *a, **k: seen.append(a[1][0].ids) or generate(*a, **k))
    model = train(dataset=save(Path("o.jsonl"), ORDERS), system_prompt="Be {{ brief }}", **small).model
    for flags in ([], ["--system_prompt", "Be long"]):
        assert main(["ask", "cyclecot-model", "Eggs?", "--max_new_tokens", "1", *flags]) == 0
    first, second = map(model.tokenizer.decode, seen)
    assert "Be {{ brief }}" in first and "Be long" in second and "brief" not in second


def test_labels_from_a_file_to_the_card_the_hints_and_the_warnings(small, capsys):
    file = save(Path("tickets.csv"), TICKETS)
    flags = ["--dataset", file, "--context_column", "subject", "--output_dir", "out", "--score_base"]
    assert main(["train", *flags, *as_flags(small), "--metric_for_best_model", "accuracy"]) == 0
    printed, card = capsys.readouterr(), Path("out/README.md").read_text()
    assert printed.err.index("3 test rows are too few") < printed.err.index("Training CycleCoT")
    assert "<subject>\n<text>" in card and "| Label | Precision" in card and "Macro F1: " in card
    assert "validation_accuracy" in card and "days old" not in card
    hints = [shlex.split(hint) for hint in printed.out.partition("Next:\n")[2].split("  cyclecot ")[1:]]
    assert [hint[0] for hint in hints] == ["ask", "compare", "predict", "study", "push"]
    assert hints[0][2].startswith("Case ") and "--context_column" in hints[3]

    results = evaluate("out", file, "whole", max_new_tokens=2)
    assert (results["trained_rows_left_out"], results["n"]) == (25, 5)
    assert json.loads(Path("whole/predictions.jsonl").read_text().splitlines()[0])["question"].startswith("Case ")
    assert evaluate("out", [TICKETS[0] | {"text": "New"}], max_new_tokens=2)["trained_rows_left_out"] == 0


def test_a_users_measure_is_the_score_and_the_reward(small):
    Path("mine.py").write_text("def size(completion, answer, question):\n    return len(completion) + len(question)\n")
    file = save(Path("orders.jsonl"), ORDERS)
    stage = {"reinforce_steps": 1, "reinforce_samples": 2, "reinforce_max_tokens": 3, "per_device_train_batch_size": 2}
    run = train(dataset=file, metric="mine.py:size", metric_for_best_model="score", **small, **stage)
    lines = map(json.loads, Path("cyclecot-model/predictions.jsonl").read_text().splitlines())
    assert run.results["score"] == pytest.approx(sum(len(x["completion"] + x["question"]) for x in lines) / 2)
    assert run.training["reward"] == "mine.py:size" and run.training["validation_score"] > 10

    new = [row | {"prompt": row["prompt"] + " today"} for row in ORDERS[:3]]
    own = evaluate(run.model, new, "own", metric=length, max_new_tokens=4)
    assert own["score"] == pytest.approx(sum(map(len, completions(Path("own")))) / 3) and own["metric"] == "length"
    theirs = evaluate(run.model, new, metric=METRIC_PATH, metric_key="n", max_new_tokens=4)
    assert theirs["score"] == 3


@pytest.mark.parametrize(
    ("metric", "message"),
    [("gone.py:f", "Cannot load"), ("math:tau", "no function"), ("math:sqrt", "failed on"), ("operator:add", "finite")],
)
def test_a_bad_metric_is_refused_before_a_model_is_loaded(metric, message):
    with pytest.raises(CycleCoTError, match=message):
        evaluate("no/model", "word_problems", metric=metric)


def test_the_trainer_takes_a_name_several_sets_and_metrics_and_predicts(backbones, tmp_path):
    def metrics(prediction):
        assert len(prediction.predictions) == len(prediction.label_ids) == len(prediction.inputs)
        return {"rows": len(prediction.predictions)}

    sets = {"near": TICKETS[24:28], "far": TICKETS[28:]}
    args = CycleCoTTrainingArguments(tmp_path, num_train_epochs=1, metric_for_best_model="far_rows", disable_tqdm=True)
    options = {"compute_metrics": metrics, "model_init_kwargs": {"dtype": "float32", "bottleneck_size": 16}}
    trainer = CycleCoTTrainer(str(backbones["llama"]), args, TICKETS[:24], sets, **options)
    trainer.train()
    assert "lost_card" in trainer.model.config.base_instruction and args.greater_is_better
    assert logged(trainer, "eval_near_rows") == [4, 4] and trainer.state.best_metric == 2
    assert trainer.summary()["validation_rows"] == 4
    scored, asked = trainer.predict(TICKETS[:3]), trainer.predict([{"text": row["text"]} for row in TICKETS[:3]])
    assert {"test_accuracy", "test_macro_f1", "test_rows"} == scored.metrics.keys()
    assert scored.predictions == asked.predictions and asked.label_ids is None
    trainer.save_model()
    assert torch.equal(
        weights(CycleCoTTrainer(tmp_path, args, TICKETS, sets, compute_metrics=metrics).model), weights(trainer.model)
    )


@pytest.mark.parametrize("method", ["cyclecot", "lora", "coconut"])
def test_training_goes_on_from_a_checkpoint_on_the_hub(small, hub, method):  # noqa: F811
    push = {"push_to_hub": True, "hub_model_id": "me/first", "learning_rate": 0.01, "projector": "anchored"}
    first = train(dataset=save(Path("a.csv"), TICKETS), method=method, output_dir="a", **small, **push)
    more = save(Path("b.csv"), [*TICKETS, {**TICKETS[0], "text": "A fee", "category": "fees"}])
    kept = train(dataset=more, start_from="me/first", output_dir="b", learning_rate=0, shrink_thoughts=False, **small)
    assert torch.equal(weights(kept.model), weights(first.model)) and kept.model.config.method == method
    assert "fees" in kept.model.config.base_instruction
    moved = train(dataset=more, start_from="a", output_dir="c", **small)
    assert not torch.equal(weights(moved.model), weights(first.model))


@pytest.mark.parametrize("base", ["llama", "gpt2"])
def test_lora_leaves_as_ordinary_lora(small, backbones, hub, base):  # noqa: F811
    hub.add_repo("makers/base", backbones[base])
    settings = small | {"base_model": "makers/base", "method": "lora", "learning_rate": 0.01}
    file = save(Path("tickets.csv"), TICKETS)
    run = train(dataset=file, output_dir="out", metric_for_best_model="macro_f1", **settings)
    assert main(["push", "out", "--hub_model_id", "me/lora"]) == 0
    card = hub.files("me/lora")["README.md"].decode()
    assert "hf download me/lora --local-dir" in card and "trained_on.txt" not in hub.files("me/lora")
    names = {}
    exec(re.findall(r"```python\n(.*?)```", card, re.DOTALL)[1], names)
    assert main(["export", "out", "merged", "--merge"]) == 0
    merged, tokenizer = AutoModelForCausalLM.from_pretrained("merged"), AutoTokenizer.from_pretrained("merged")
    assert type(merged).__module__.startswith("transformers.models")
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Eggs?"}], add_generation_prompt=True, return_tensors="pt"
    )
    for model in (merged, names["model"], AutoModel.from_pretrained("me/lora")):
        torch.testing.assert_close(model(**inputs).logits, run.model(**inputs).logits, atol=1e-4, rtol=0)
    for name in ("out", "merged"):
        evaluate(name, file, f"{name}-scores", max_new_tokens=4, test_size=3)
    assert completions(Path("out-scores")) == completions(Path("merged-scores"))

    train(dataset=file, output_dir="other", seed=1, **settings)
    Path("other/peft/adapter_model.safetensors").replace("out/peft/adapter_model.safetensors")
    assert main(["push", "out", "--hub_model_id", "me/lora", "--overwrite"]) == 2


def test_only_lora_is_merged(checkpoint, tmp_path, capsys):
    assert main(["export", str(checkpoint), str(tmp_path / "out"), "--merge"]) == 2
    assert "--merge is for the method lora" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_one_command_says_which_method_to_use(small, hub, capsys, monkeypatch):  # noqa: F811
    monkeypatch.setattr(running, "in_own_process", lambda *task: worker.work(*task))
    rows = [row | {"category": "yes" if n % 8 else "no"} for n, row in enumerate(TICKETS)]
    settings = small | {"learning_rate": 0.03, "num_train_epochs": 4, "answer_kind": "label", "test_size": 5}
    assert main(["study", "which-method", "--dataset", save(Path("t.csv"), rows), *as_flags(settings)]) == 0
    printed = capsys.readouterr().out
    table = [[cell.strip() for cell in line.split("|")[1:3]] for line in printed.splitlines() if line.startswith("|")][
        2:
    ]
    assert [name for name, _ in table] == ["Zero-shot", "Static prompt", "LoRA", "CycleCoT"]
    winner = max(table, key=lambda row: float(row[1]))[0]
    assert f"Use {winner}: " in printed and "Weights, MB" in printed
    best = "studies/which-method/best"
    assert "The base alone" in Path(best, "README.md").read_text()
    assert CycleCoTForCausalLM.from_pretrained(best).config.traits.title == winner
    assert main(["compare", f"{best}/base", best]) == main(["push", best, "--hub_model_id", "me/best"]) == 0
    assert all((folder / "README.md").exists() for folder in Path("studies/runs").glob("t_csv-*"))


def test_a_plan_prints_where_models_and_rows_are_out_of_reach(hub, tmp_path, capsys):  # noqa: F811
    flags = ["--data_dir", str(tmp_path), "--output_dir", str(tmp_path / "out")]
    for more in ([], ["--dataset", "word_problems"]):
        assert main(["study", "paper-llama-main", "--seeds", "0", "--dry_run", *flags, *more]) == 0
        printed = capsys.readouterr().out
        causes = [line for line in printed.splitlines() if "cannot run" in line]
        assert printed.startswith(causes[0]) and len(causes) == len(set(causes)) <= 7
        assert ("Cannot load meta-llama" if more else "GSM8K") in printed
    assert main(["study", "paper-llama-main", *flags]) == 2 and not (tmp_path / "out").exists()


def test_a_plan_takes_an_encoder_as_the_assistant(backbones, encoder, tmp_path, capsys):
    flags = ["--base_model", backbones["llama"], "--assistant_model", encoder, "--output_dir", tmp_path / "out"]
    flags += ["--dataset", save(tmp_path / "t.csv", TICKETS), "--dry_run"]
    assert main(["study", "which-method", *map(str, flags)]) == 0 and "may take about" in capsys.readouterr().out


def test_the_trainer_reads_class_labels_by_name_and_every_set_in_one_format(backbones, tmp_path):
    rows = Dataset.from_list([{"text": row["text"], "label": row["category"]} for row in TICKETS])
    args = CycleCoTTrainingArguments(tmp_path)
    for data, labels in (
        (rows.class_encode_column("label"), LABELS),
        ([{"text": f"Q{n}", "label": n % 2} for n in range(12)], ["0", "1"]),
    ):
        trainer = CycleCoTTrainer(
            str(backbones["llama"]), args, data, [data[0]] if labels != LABELS else data.select([0])
        )
        assert trainer.model.config.answer_labels == labels and trainer.eval_dataset.examples[0].target == labels[0]


def test_a_study_of_free_replies_chooses_by_the_users_measure_or_not_at_all(small, capsys, monkeypatch):
    monkeypatch.setattr(running, "in_own_process", lambda *task: worker.work(*task))
    Path("mine.py").write_text("def size(completion, answer):\n    return len(completion)\n")
    command = ["study", "which-method", "--dataset", save(Path("c.jsonl"), CHATS), *as_flags(small)]
    assert main(command) == 0
    printed = capsys.readouterr()
    assert "No method is chosen" in printed.out and "seldom match" in printed.err
    assert main([*command, "--metric", "mine.py:size"]) == 0
    printed = capsys.readouterr()
    assert "Validation, mine.py:size" in printed.out and "\nUse " in printed.out and "Training LoRA" not in printed.err


def test_going_on_takes_the_new_rows_system_prompt_or_else_keeps_the_old(small):
    train(dataset=save(Path("a.jsonl"), CHATS), output_dir="a", **small)
    for opening, kept in (([SYSTEM | {"content": "Be new."}], "Be new."), ([], SYSTEM["content"])):
        file = save(Path("b.jsonl"), [{"messages": [*opening, *row["messages"][1:]]} for row in CHATS])
        run = train(dataset=file, start_from="a", output_dir="b", overwrite=True, **small)
        assert run.model.config.system_prompt == run.results["model"]["system_prompt"] == kept


def test_the_trainer_adds_new_labels_to_those_of_its_model(backbones, tmp_path):
    args = CycleCoTTrainingArguments(tmp_path, eval_strategy="no")
    model = CycleCoTTrainer(str(backbones["llama"]), args, TICKETS).model
    rows = [{"text": f"Refund {n}", "category": "refund" if n else "Billing"} for n in range(4)]
    trainer = CycleCoTTrainer(model, args, rows)
    assert model.config.answer_labels == ["billing", "lost_card", "refund", "tech support"]
    assert model.config.base_instruction.endswith("The labels are: billing, lost_card, refund, tech support.")
    assert [one.target for one in trainer.train_dataset.examples] == ["billing", "refund", "refund", "refund"]
    assert "refund" in model.prompts.tokenizer.decode(model.prompts.encode("Eggs?"))
    CycleCoTTrainer(model, args, ORDERS)
    assert len(model.config.answer_labels) == 4


def test_going_on_keeps_the_task_and_adds_labels_and_refuses_to_forget_some(small):
    train(dataset=save(Path("a.csv"), TICKETS), output_dir="a", max_steps=1, **small)
    new = [{**TICKETS[0], "text": f"Refund {n}", "category": "refund"} for n in range(12)]
    small |= {"start_from": "a", "output_dir": "b", "overwrite": True, "max_steps": 1}
    with pytest.raises(CycleCoTError, match=r"lack: billing, lost_card, tech support\..*--new_task"):
        train(dataset=save(Path("new.csv"), new), **small)
    assert not Path("b").exists()
    few = [row | {"category": row["category"].upper()} for row in TICKETS[:3]]  # too few to be taken for labels
    config = train(dataset=save(Path("both.csv"), [*few, *new]), **small).model.config
    assert (config.answer_kind, config.target_format) == ("label", "verbatim")
    assert config.answer_labels == ["billing", "lost_card", "refund", "tech support"]
    assert config.base_instruction == f"Reply with a label only. The labels are: {', '.join(config.answer_labels)}."
    config = train(dataset=save(Path("o.jsonl"), ORDERS), new_task=True, **small).model.config
    assert (config.answer_kind, config.answer_labels) == ("json", None)
