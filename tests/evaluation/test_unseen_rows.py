"""A score counts no row that the model was trained on."""

import json
import shutil
from pathlib import Path

import pytest
from hub_fixtures import hub  # noqa: F401
from own_tasks import save

from cyclecot import CycleCoTError
from cyclecot.trainer import CycleCoTTrainer, CycleCoTTrainingArguments, evaluate, train
from cyclecot.trainer.cli import main
from cyclecot.trainer.data import DataArguments, load_data
from cyclecot.trainer.data.splits import question_key, rank
from cyclecot.trainer.evaluation import METRIC_PATH
from cyclecot.trainer.evaluation.cautions import hashes_of, trained_on, unseen
from cyclecot.trainer.runs.recipes import flags_from
from cyclecot.trainer.runs.run import _rows
from cyclecot.trainer.studies import running, worker

SUMS = [{"question": f"What is {n} + 7?", "answer": n + 7} for n in range(40)]
TWINS = [row | {"system_prompt": system} for row in SUMS for system in ("You are a clerk.", "Be brief.")]
QUICK = {"num_train_epochs": 1, "max_new_tokens": 2, "dtype": "float32"}


def chat(*texts):
    return {"messages": [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]}


def asked(n):
    return f"What is {n} + 7?", f"The answer is {n + 7}."


def questions(rows):
    return {row.question for row in rows}


def scored(folder):
    return [json.loads(line)["question"] for line in Path(folder, "predictions.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def first(backbones, tmp_path_factory):
    """A run that held out 2 rows, its file, and the questions that it was trained on."""
    folder = tmp_path_factory.mktemp("first")
    file = save(folder / "sums.jsonl", SUMS)
    models = {"base_model": str(backbones["llama"]), "assistant_model": str(backbones["qwen2"])}
    run = train(dataset=file, test_size=2, output_dir=str(folder / "out"), check_rows=0, **models, **QUICK)
    return run, file, questions(load_data(DataArguments(file, test_size=2)).split("train"))


@pytest.mark.parametrize(
    "rows",
    [TWINS, [row for n in range(30) for row in (chat(*asked(n)), chat("Hi", "Hello", *asked(n), *asked(n + 100)))]],
    ids=["another system prompt", "earlier in a chat"],
)
def test_no_question_and_answer_is_in_two_splits(rows, tmp_path):
    data = load_data(DataArguments(save(tmp_path / "rows.jsonl", rows)))
    parts = [data.split(name) for name in ("train", "validation", "test")]
    texts = [{turn["content"] for one in part for turn in one.messages if "+" in turn["content"]} for part in parts]
    assert sum(map(len, texts)) == len(set().union(*texts)) and sum(map(len, parts)) >= len(rows)


def test_twins_of_given_test_rows_are_not_trained_on(tmp_path):
    test = save(tmp_path / "new.jsonl", [row | {"system_prompt": "Be new."} for row in SUMS[:5]])
    data = load_data(DataArguments(save(tmp_path / "rows.jsonl", TWINS), eval_dataset=test))
    assert len(questions(data.split("train") + data.split("validation"))) == 35 and len(data.split("test")) == 5


@pytest.mark.parametrize(
    "rows",
    [
        [{"system_prompt": f"Mail {n}", "question": "Is it spam?", "answer": ("yes", "no")[n % 2]} for n in range(60)],
        [chat(*asked(n), "Thanks", "Any time.") for n in range(60)],
        [chat(*asked(0))] + [chat(*asked(0), *asked(n)) for n in range(1, 60)],
    ],
    ids=["a question about its context", "a farewell", "a worked example"],
)
def test_what_all_chats_share_makes_no_twins(rows, tmp_path):
    data = load_data(DataArguments(save(tmp_path / "rows.jsonl", rows), replies="last"))
    kept = unseen(data, "test", hashes_of(data.split("train")))[0].split("test")
    assert len(data.split("test")) == 6 and kept == [one for one in data.split("test") if one.history]


def test_eval_on_the_training_file_scores_the_other_rows(first, tmp_path):
    run, file, trained = first
    for model in (run.output_dir, run.model):
        results = evaluate(model, file, tmp_path, overwrite=True, max_new_tokens=1)
        assert set(scored(tmp_path)) == {row["question"] for row in SUMS} - trained
        assert results["trained_rows_left_out"] == len(trained) == 35
    assert evaluate(run.model, TWINS, max_new_tokens=1)["trained_rows_left_out"] == 70
    assert evaluate(run.model, file, split="train", max_eval_samples=9, max_new_tokens=1)["n"] == 9
    with pytest.raises(CycleCoTError, match="trained on all 35"):
        evaluate(run.model, [row for row in SUMS if row["question"] in trained])


def test_going_on_with_a_larger_test_split_scores_unseen_rows_in_pairs(first, tmp_path):
    run, file, trained = first
    options = {"score_base": True, "controls": ["zeros"], "output_dir": str(tmp_path)}
    results = train(dataset=file, start_from=str(run.output_dir), test_size=20, **options, **QUICK).results
    assert scored(tmp_path) == scored(tmp_path / "base") == scored(tmp_path / "controls/zeros")
    assert trained.isdisjoint(scored(tmp_path)) and (results["n"], results["trained_rows_left_out"]) == (5, 15)
    (tmp_path / "trained_on.txt").unlink()  # as on the Hub: nothing says which of its 20 held-out rows were new
    with pytest.raises(CycleCoTError, match="all 40"):
        evaluate(tmp_path, file)


@pytest.mark.parametrize(("more", "test_size", "validates"), [(0, 20, False), (0, 3, True), (20, 30, True)])
def test_going_on_validates_on_no_row_that_was_trained_on(first, tmp_path, more, test_size, validates):
    run, _, trained = first
    file = save(tmp_path / "a.jsonl", SUMS + [{"question": f"Twice {n}?", "answer": 2 * n} for n in range(more)])
    settings = {"dataset": file, "start_from": str(run.output_dir), "test_size": test_size, "output_dir": str(tmp_path)}
    data, rows, validation, _ = _rows(flags_from(settings))
    assert bool(validation) == validates and questions(validation).isdisjoint(trained | questions(rows))
    assert len(rows + validation + data.split("test")) == len(SUMS) + more


def test_going_on_holds_out_other_rows_where_the_usual_ones_were_all_trained_on(first, tmp_path):
    run, _, trained = first
    file = save(tmp_path / "new.jsonl", [row | {"system_prompt": "Be new."} for row in SUMS])
    assert questions(load_data(DataArguments(file, test_size=2)).split("test")) <= trained
    train(dataset=file, start_from=str(run.output_dir), test_size=2, output_dir=str(tmp_path / "out"), **QUICK)
    assert len(scored(tmp_path / "out")) == 2 and trained.isdisjoint(scored(tmp_path / "out"))


def test_a_model_from_the_hub_is_scored_on_the_rows_that_it_held_out(first, hub, tmp_path):  # noqa: F811
    run, _, _ = first
    assert main(["push", str(run.output_dir), "--hub_model_id", "me/sums"]) == 0
    assert "trained_on.txt" not in hub.files("me/sums")
    renamed = save(tmp_path / "renamed.jsonl", SUMS[::-1])
    models = {name: getattr(run.model.config, name) for name in ("base_model", "assistant_model")}
    assert evaluate("me/sums", renamed, tmp_path / "a", max_new_tokens=1, **models)["trained_rows_left_out"] == 38
    assert set(scored(tmp_path / "a")) == set(scored(run.output_dir))
    assert trained_on("me/sums", load_data(DataArguments(save(tmp_path / "sums.jsonl", SUMS[1:])))) is None


def test_a_model_that_the_previous_release_published_is_known_by_its_datasets_name(first, tmp_path):
    run, file, _ = first
    shutil.copy(run.output_dir / "config.json", tmp_path)
    (tmp_path / "results.json").write_text(json.dumps({"format_version": 1, "data": {"arguments": {"test_size": 2}}}))
    data = load_data(DataArguments(file), whole_as_test=True)
    kept = unseen(data, "test", trained_on(str(tmp_path), data))[0].split("test")
    assert questions(kept) == set(scored(run.output_dir))


def test_a_record_of_the_previous_release_finds_the_twins_of_its_rows(tmp_path):
    data = load_data(DataArguments(save(tmp_path / "rows.jsonl", TWINS)), whole_as_test=True)
    rows = data.split("test")[:20:2]
    (tmp_path / "trained_on.txt").write_text("\n".join(rank("trained on", question_key(one)).hex() for one in rows))
    kept, left_out = unseen(data, "test", trained_on(str(tmp_path), data))
    assert left_out == 20 and questions(rows).isdisjoint(questions(kept.split("test")))


def test_a_model_trained_in_memory_knows_its_rows(make_model, tmp_path):
    args = CycleCoTTrainingArguments(tmp_path, max_steps=1, eval_strategy="no")
    trainer = CycleCoTTrainer(make_model(), args, SUMS[:6])
    trainer.train()
    assert evaluate(trainer.model, SUMS[:8], max_new_tokens=1)["trained_rows_left_out"] == 6


def test_a_study_scores_every_method_on_the_same_unseen_rows_as_a_corpus(first, tmp_path, monkeypatch, capsys):
    run, file, trained = first
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(running, "in_own_process", lambda *task: worker.work(*task))
    Path("mine.yaml").write_text("recommend: true\nmethods: [zero_shot, cyclecot]")
    settings = {
        "dataset": file,
        "start_from": run.output_dir,
        "test_size": 20,
        "base_model": run.model.config.base_model,
    }
    settings |= {"metric": METRIC_PATH, "metric_key": "n", **QUICK}
    assert main(["study", "mine.yaml", *(f"--{name}={value}" for name, value in settings.items())]) == 0
    tests = [path.parent for path in tmp_path.rglob("scores/*/results.json") if '"split": "test"' in path.read_text()]
    assert len(tests) == 2 and scored(tests[0]) == scored(tests[1]) and trained.isdisjoint(scored(tests[0]))
    assert "and scores 5 on the test rows" in capsys.readouterr().out
