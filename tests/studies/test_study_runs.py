"""`cyclecot study` with tiny models: the grid, the search, failures, kills and shards."""

import csv
import json
import re
import shutil
import subprocess
import sys
import time

import benchmark_rows
import pytest
import torch
from safetensors.torch import load_file, save_file

from cyclecot.trainer.cli import main
from cyclecot.trainer.data import DataArguments, load_data
from cyclecot.trainer.evaluation import runner
from cyclecot.trainer.generation.decoding import Completion
from cyclecot.trainer.generation.loading import Reasoner
from cyclecot.trainer.studies import running, worker
from cyclecot.trainer.studies.alignment import measure_alignment
from cyclecot.trainer.studies.study_file import SHIPPED, shipped_studies

STUDY = """
format_version: 2
datasets: [word_problems]
seeds: [0, 1]
settings: {max_train_samples: 8, max_validation_samples: 4, num_train_epochs: 1, per_device_train_batch_size: 4}
search: {learning_rate: [0.0, 0.01]}
methods:
  Zero-shot:
  CycleCoT: {controls: [swapped, zeros]}
  Without cycle: {like: CycleCoT, lambda_cycle: 0}
  Static prompt: {learning_rate: 0.1}
"""


@pytest.fixture(scope="module")
def study(backbones, tmp_path_factory):
    """Builds the arguments that run a study's text, or a shipped one, with tiny models."""
    models = ["--base_model", backbones["llama"], "--assistant_model", backbones["qwen2"], "--dtype", "float32"]

    def arguments(text, folder, *more):
        if text not in shipped_studies():
            (file := tmp_path_factory.mktemp("study") / "mine.yaml").write_text(text)
            text = file
        small = ["--max_eval_samples", 4, "--max_new_tokens", 2, "--bottleneck_size", 16]
        return [str(word) for word in ("study", text, *models, *small, "--output_dir", folder, *more)]

    return arguments


@pytest.fixture
def in_this_process(monkeypatch):
    """Quicker, where the processes are not what is tested. Gives the tasks that were done."""
    done = []
    monkeypatch.setattr(running, "in_own_process", lambda *task: done.append(task[0]) or worker.work(*task))
    return done


@pytest.fixture(scope="module")
def finished(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    assert main(study(STUDY, folder)) == 0
    return folder


def records(folder):
    return {path.stem: json.loads(path.read_text()) for path in (folder / "results").glob("*.json")}


def outcomes(folder):
    """All but the times."""
    return {
        name: (
            record.get("training"),
            {key: (one["correct"], one["model"]) for key, one in record.get("scores", {}).items()},
        )
        for name, record in records(folder).items()
    }


def test_the_search_chooses_on_validation_and_only_its_choice_sees_the_test_rows(finished):
    trained = [record for record in records(finished).values() if record["settings"]["method"] == "cyclecot"]
    lost, won = (
        next(
            one
            for one in trained
            if one["settings"].items() >= {"learning_rate": rate, "seed": 0}.items()
            and "lambda_cycle" not in one["settings"]
        )
        for rate in (0.0, 0.01)
    )
    lost, won = sorted((lost, won), key=lambda record: -record["training"]["validation_lm"])
    assert "scores" not in lost and len(won["scores"]) == 3
    assert len(trained) == 5  # two trials, a second seed, and two seeds of the ablation
    assert {one["training"]["learning_rate"] for one in trained if one is not lost} == {
        won["training"]["learning_rate"]
    }
    rows = list(csv.DictReader((finished / "mine" / "accuracy.csv").read_text().splitlines()))
    assert [(row["method"], row["thoughts"], row["seeds"]) for row in rows] == [
        ("Zero-shot", "own", "1"),
        *(("CycleCoT", thoughts, seeds) for thoughts, seeds in (("own", "2"), ("swapped", "2"), ("zeros", "1"))),
        ("Without cycle", "own", "2"),
        ("Static prompt", "own", "2"),
    ]


def test_a_damaged_result_is_made_again(study, tmp_path, in_this_process, caplog):
    arguments = study("datasets: [word_problems]\nmethods: [zero_shot]", tmp_path)
    assert main(arguments) == 0
    (path,) = tmp_path.glob("results/*.json")
    whole = path.read_text()
    path.write_text(whole[:50])
    assert main(arguments) == 0 and path.read_text() == whole and "is damaged" in caplog.text


def test_a_run_is_the_model_that_train_makes(finished, backbones, tmp_path):
    name, record = next(item for item in records(finished).items() if item[1]["settings"]["method"] == "static_prompt")
    settings = record["settings"] | {"base_model": backbones["llama"], "max_eval_samples": 4, "max_new_tokens": 2}
    assert main(["train", *(f"--{key}={value}" for key, value in settings.items()), "--output_dir", str(tmp_path)]) == 0
    torch.testing.assert_close(*(load_file(f / "model.safetensors") for f in (tmp_path, finished / "runs" / name)))


def test_a_seed_changes_the_first_weights_and_the_order_of_the_rows(study, tmp_path, in_this_process, monkeypatch):
    from cyclecot.trainer import CycleCoTTrainer

    seen, step = [], CycleCoTTrainer.training_step

    def watch(self, model, inputs, *args):
        seen.append((self.model.forward_projector.w1.weight.clone(), inputs["input_ids"].tolist()))
        return step(self, model, inputs, *args)

    monkeypatch.setattr(CycleCoTTrainer, "training_step", watch)
    text = "datasets: word_problems\nseeds: [0, 1]\nmethods: {cyclecot: {max_steps: 1, eval_strategy: no}}"
    assert main(study(text, tmp_path, "--max_train_samples", 32)) == 0
    (weights, rows), (other_weights, other_rows) = seen
    assert not torch.equal(weights, other_weights) and rows != other_rows


def test_the_result_files_alone_give_the_report_and_nothing_runs_twice(study, finished, tmp_path, in_this_process):
    shutil.copytree(finished / "results", tmp_path / "results")
    assert main(study(STUDY, tmp_path, "--report_only")) == 0
    names = ["accuracy.csv", "accuracy.png", "search.csv", "tables.md", "tables.tex"]
    assert sorted(path.name for path in (tmp_path / "mine").iterdir()) == names
    assert all((tmp_path / "mine" / name).read_bytes() == (finished / "mine" / name).read_bytes() for name in names)
    assert main(study(STUDY, tmp_path, "--report_only", "--max_new_tokens", 3)) == 2
    assert main(study(STUDY, tmp_path, "--batch_size", 2)) == 0 and not in_this_process
    assert not [path for path in tmp_path.rglob("*.*") if str(tmp_path.parent).encode() in path.read_bytes()]

    more = STUDY.replace("learning_rate: 0.1}", "learning_rate: 0.1, controls: [noise]}")
    assert main(study(more, tmp_path, "--seeds", 0)) == 0 and len(in_this_process) == 1  # its weights are made again
    name = in_this_process[0].run.id
    assert outcomes(tmp_path)[name][1].items() > outcomes(finished)[name][1].items()


@pytest.mark.parametrize(("flags", "shown"), [([], "float32"), (["--assistant_dtype", "bfloat16"], "bfloat16")])
def test_the_report_gives_each_models_own_precision(study, tmp_path, in_this_process, flags, shown):
    text = STUDY.partition("search:")[0] + "methods: {CycleCoT: }"
    assert main(study(text, tmp_path, "--seeds", 0, "--dtype", "bfloat16", *flags)) == 0
    report = (tmp_path / "mine" / "tables.md").read_text()
    assert re.findall(r"The (base|assistant): .*?, in (\w+)", report) == [("base", "bfloat16"), ("assistant", shown)]


def test_a_record_never_mixes_the_scores_of_two_models(study, finished, tmp_path, in_this_process):
    shutil.copytree(finished / "results", tmp_path / "results")
    [(name, record)] = [item for item in records(tmp_path).items() if len(item[1].get("scores", {})) == 3]
    record["training"]["validation_loss"] += 0.01  # as from other hardware
    (tmp_path / "results" / f"{name}.json").write_text(json.dumps(record))
    assert main(study(STUDY.replace("swapped, zeros", "noise"), tmp_path, "--seeds", 0)) == 0
    assert {score["thoughts"] for score in records(tmp_path)[name]["scores"].values()} == {"own", "noise"}


def test_a_search_that_chooses_otherwise_after_a_rerun_is_seen_through(study, finished, tmp_path, in_this_process):
    shutil.copytree(finished / "results", tmp_path / "results")
    [(name, won)] = [item for item in records(tmp_path).items() if len(item[1].get("scores", {})) == 3]
    [(other, lost)] = [item for item in records(tmp_path).items() if "scores" not in item[1]]
    real = won["training"]["validation_lm"]
    for key, record, lm in ((name, won, real - 2), (other, lost, real - 1)):  # as from other hardware
        record["training"] |= {"validation_lm": lm, "validation_loss": lm}
        (tmp_path / "results" / f"{key}.json").write_text(json.dumps(record))
    text = STUDY.replace("  Without cycle: {like: CycleCoT, lambda_cycle: 0}\n", "").replace("swapped, zeros", "noise")
    assert main(study(text, tmp_path, "--seeds", 0)) == 0
    assert "not run" not in (tmp_path / "mine" / "tables.md").read_text()
    assert [task.run.id for task in in_this_process] == [name, other]


def test_shards_share_the_work_and_add_up_to_the_whole(study, finished, tmp_path, in_this_process):
    parts = []
    for shard in (1, 2, 3):
        assert main(study(STUDY, tmp_path / str(shard), "--shard", f"{shard}/3")) == 0
        parts.append(outcomes(tmp_path / str(shard)))
    assert all(parts) and sum(map(len, parts)) == len(records(finished))
    assert parts[0] | parts[1] | parts[2] == outcomes(finished)


def test_a_killed_study_goes_on_to_the_same_results(study, finished, tmp_path, in_this_process):
    program = "import sys; from cyclecot.trainer.cli import main; sys.exit(main())"
    with subprocess.Popen(
        [sys.executable, "-c", program, *study(STUDY, tmp_path)], stderr=subprocess.DEVNULL
    ) as process:
        while len(list(tmp_path.glob("runs/*/run.json"))) < 2:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert len(records(tmp_path)) < len(records(finished))
    assert main(study(STUDY, tmp_path)) == 0
    assert outcomes(tmp_path) == outcomes(finished)


def test_a_failed_run_is_reported_and_the_others_go_on(study, tmp_path, capsys):
    text = STUDY.replace("[0.0, 0.01]", "[1.0e+30, 0.01]") + "  Too short: {method: softcot, max_length: 5}\n"
    assert main(study(text, tmp_path, "--seeds", 0)) == 2
    printed = capsys.readouterr()
    assert "3 of 9 steps failed" in printed.err and "Every training example is longer" in printed.err
    assert "| CycleCoT | diverged | " in printed.out  # one trial; the other was chosen
    assert "| Too short | failed | " in printed.out
    assert "Static prompt" in (tmp_path / "mine" / "accuracy.csv").read_text()


def sums(path, numbers):
    path.write_text("question,answer\n" + "".join(f"What is {n} + 1?,{n + 1}\n" for n in numbers))
    return path


@pytest.mark.parametrize(
    "changed", ["rows", "rows of an unfinished run", "weights", "template", "config", "scorer", "length"]
)
def test_stale_results_are_not_passed_off(study, backbones, tmp_path, capsys, in_this_process, monkeypatch, changed):
    data, base = sums(tmp_path / "sums.csv", range(30)), shutil.copytree(backbones["llama"], tmp_path / "base")
    flags = study(f"datasets: ['{data}']\nmethods: [static_prompt]", tmp_path / "out", "--base_model", base)
    assert main(flags) == 0
    if changed == "weights":
        weights = {key: value + 1 for key, value in load_file(base / "model.safetensors").items()}
        save_file(weights, base / "model.safetensors")
    elif changed == "template":
        (base / "chat_template.jinja").write_text("Hello " + (base / "chat_template.jinja").read_text())
    elif changed == "config":
        config = json.loads((base / "config.json").read_text())
        (base / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 0.1}))
    elif changed == "length":
        monkeypatch.setattr("cyclecot.trainer.studies.staleness.length_of", lambda flags: {"num_train_epochs": 99})
    elif changed == "scorer":
        monkeypatch.setattr("cyclecot.trainer.studies.staleness.SCORER_VERSION", 99)
    else:
        data.write_text(data.read_text().replace("What is", "Add"))
    if "unfinished" in changed:
        shutil.rmtree(tmp_path / "out" / "results")
    assert main(flags) == 2
    assert "Its stored run was made with " in capsys.readouterr().err and len(in_this_process) == 1


def test_a_changed_metric_scores_the_answers_again(study, tmp_path, in_this_process):
    flags = study("datasets: [word_problems]\nmethods: [zero_shot]", tmp_path, "--metric", f"{tmp_path}/m.py:f")
    for value in (1, 1, 2):
        (tmp_path / "m.py").write_text(f"def f(completion, answer):\n    return {value}\n")
        assert main(flags) == 0
        assert [one["score"] for record in records(tmp_path).values() for one in record["scores"].values()] == [value]
    assert len(in_this_process) == 2
    (tmp_path / "m.py").write_text("")
    assert main([*flags, "--report_only"]) == 2


OWN_CLASS = """
from torch import nn
from cyclecot import CycleCoTConfig, CycleCoTForCausalLM

class WideConfig(CycleCoTConfig):
    inner: int = 2

class Projector(nn.Sequential):
    def forward(self, states):
        return super().forward(states.float())

class Wide(CycleCoTForCausalLM):
    config_class = WideConfig

    def new_projectors(self):
        c = self.config
        return Projector(nn.Linear(c.assistant_width, c.inner), nn.Linear(c.inner, c.base_width)), None
"""


def test_a_class_of_ones_own_stands_beside_the_baselines(study, tmp_path, in_this_process, capsys):
    (code := tmp_path / "wide.py").write_text(OWN_CLASS)
    mine = f"{{method: cyclecot, model_class: '{code}:Wide', inner: [3, 5]}}"
    text = f"datasets: word_problems\nalignment: true\nmethods: {{Zero-shot: , Mine: {mine}}}"
    flags = study(text, tmp_path, "--max_steps", 1, "--max_train_samples", 4, "--eval_strategy", "no")
    assert main([*flags, "--trust_remote_code"]) == 0
    assert "| Mine, inner 5 | " in capsys.readouterr().out
    folders = [path.parent for path in tmp_path.glob("runs/*/custom_cyclecot.py")]
    assert sorted(len(load_file(one / "model.safetensors")["forward_projector.0.bias"]) for one in folders) == [3, 5]
    code.write_text(OWN_CLASS.replace("float()", "float().tanh()"))
    assert main([*flags, "--trust_remote_code"]) == 2 and "other code in its model_class" in capsys.readouterr().err


def test_a_study_goes_on_from_a_checkpoint_with_its_task(study, make_model, tmp_path, in_this_process):
    make_model(task_name="old", answer_kind="text", base_instruction="Mine.").save_pretrained(tmp_path / "start")
    text = f"datasets: ['{sums(tmp_path / 's.csv', range(30))}']\nmethods: [cyclecot]"
    assert main(study(text, tmp_path, "--start_from", tmp_path / "start", "--max_steps", 1)) == 0
    [results] = (json.loads(path.read_text()) for path in tmp_path.glob("runs/*/results.json"))
    assert (results["model"]["base_instruction"], results["data"]["answer_kind"]) == ("Mine.", "text")


def test_a_test_file_is_kept_out_of_training_and_nothing_else_is(study, tmp_path, in_this_process):
    train, test = sums(tmp_path / "train.csv", range(30)), sums(tmp_path / "test.csv", range(26, 40))
    assert main(study(f"datasets: [{{train: '{train}', test: '{test}'}}]\nmethods: [static_prompt]", tmp_path)) == 0
    [record] = records(tmp_path).values()
    assert record["training"]["training_rows"] + record["training"]["validation_rows"] == 26
    assert [score["also_in_training"] for score in record["scores"].values()] == [0]


def test_json_is_also_reported_field_by_field(study, tmp_path, in_this_process, monkeypatch, capsys):
    said = Completion('{"kind": "sum", "n": -1}', 3, False, 0.0)
    monkeypatch.setattr(runner, "generate_completions", lambda _, asked, *__: enumerate([said] * len(asked)))
    rows = [{"question": f"What is {n}?", "answer": {"kind": "sum", "n": n, "next": n + 1}} for n in range(30)]
    (file := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert main(study(f"datasets: ['{file}']\nmethods: [zero_shot]", tmp_path / "out")) == 0
    header, _, row = (line.split("|") for line in capsys.readouterr().out.splitlines() if line.startswith("|"))
    assert dict(zip(map(str.strip, header), map(str.strip, row), strict=True))["F1 over fields, %"] == "40.0"


def test_the_validation_lm_is_for_one_token_whatever_the_reduction(study, tmp_path, in_this_process):
    text = "datasets: word_problems\nmethods: {softcot: {lm_reduction: [mean, sum], learning_rate: 0, max_steps: 1}}"
    assert main(study(text, tmp_path, "--max_validation_samples", 5, "--max_train_samples", 5)) == 0
    one, other = (record["training"] for record in records(tmp_path).values())
    assert one["validation_lm"] == pytest.approx(other["validation_lm"], rel=1e-5)
    assert one["validation_loss"] != pytest.approx(other["validation_loss"], rel=0.5)


def test_a_dry_run_shows_the_plan_and_writes_nothing(study, finished, tmp_path, capsys):
    assert main(study(STUDY, tmp_path / "out", "--dry_run")) == 0
    plan = capsys.readouterr().out
    assert "CycleCoT on word_problems, seed 0, trying learning_rate 0.01" in plan
    assert "0 of 9 steps are done. The rest may take about" in plan and not (tmp_path / "out").exists()
    assert main(study(STUDY, finished, "--dry_run")) == 0
    assert capsys.readouterr().out.endswith("9 of 9 steps are done.\n")


def test_the_alignment_measures_are_those_of_the_losses(make_model):
    reasoner, examples = Reasoner(make_model()), load_data(DataArguments()).split("test", 11)
    pairs, losses = measure_alignment(reasoner, examples)["pairs"], []
    for example in examples:
        ids = torch.tensor([reasoner.encode(example.prompt, 0).ids])
        output = reasoner.model(ids, labels=torch.full_like(ids, -100))
        losses.append([output.align_loss.item(), output.cycle_loss.item()])
    forward, backward, cycle = pairs.values()
    expected = [(forward["mse"] + backward["mse"]) / 2, cycle["mse"] + 1 - cycle["cosine"]]
    assert torch.tensor(losses).mean(0).tolist() == pytest.approx(expected, rel=1e-4)
    assert forward["distance"] == pytest.approx((32 * forward["mse"]) ** 0.5, rel=0.05)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One folder for all shipped studies, which then share their runs."""
    return benchmark_rows.write_files(tmp_path_factory.mktemp("benchmarks")), tmp_path_factory.mktemp("shipped")


@pytest.mark.parametrize("name", shipped_studies())
def test_each_shipped_study_runs(study, shared, in_this_process, name, tmp_path, monkeypatch):
    data, folder = shared
    own = re.compile(r".*(_model: Hugging|dtype: ).*\n")  # a flag may not undo a method's model or precision
    if own.search(text := (SHIPPED / f"{name}.yaml").read_text()):
        (tmp_path / f"{name}.yaml").write_text(own.sub("", text))
        monkeypatch.setattr("cyclecot.trainer.studies.study_file.SHIPPED", tmp_path)
    small = ["--seeds", 0, "--max_steps", 1, "--max_validation_samples", 2, "--max_eval_samples", 2]
    small += [] if "datasets:" in text else ["--dataset", "word_problems"]
    assert (
        main(study(name, folder, "--data_dir", data, *small, "--eval_on_start", "false", "--save_strategy", "no")) == 0
    )
    tables = (folder / name / "tables.md").read_text()
    assert "not run" not in tables and "failed" not in tables
    kind = name.rpartition("-")[2]
    images = {"accuracy.png"} | {"thoughts": {"sweep-1.png"}, "alignment": {"spaces-1.png"}}.get(kind, set())
    assert {path.name for path in (folder / name).glob("*.png")} == images
    if name.startswith("paper") and kind != "thoughts":
        assert "The paper's, %" in tables
    assert ("Against the in-domain model" in tables) == (kind == "transfer")
