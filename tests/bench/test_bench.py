"""That `cyclecot bench` runs its cases on equal terms and reports them rightly. No time is judged here."""

import json

import pytest
import tiny
import torch

from cyclecot.trainer.bench import running, serving_cases, shapes
from cyclecot.trainer.bench.table import table
from cyclecot.trainer.cli import main
from cyclecot.trainer.commands import bench
from cyclecot.trainer.generation.random_weights import WithRandomWeights

SMALL = ["--dataset=word_problems", "--steps=1", "--questions=3", "--max_new_tokens=4", "--dtype=float32"]


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(bench, "in_new_process", running.measure)


def test_all_cases_run_on_the_same_rows_and_a_second_run_goes_on(backbones, tmp_path, capsys, in_this_process):
    assistant = tiny.make_backbone(tmp_path / "small", "llama", num_hidden_layers=1)
    flags = [*SMALL, f"--base_model={backbones['llama']}", f"--assistant_model={assistant}", "--batch_sizes=2"]
    flags += [f"--output={tmp_path / 'bench.json'}"]
    assert main(["bench", *flags]) == 0
    first = json.loads((tmp_path / "bench.json").read_text())["cases"]
    assert first["cached training"]["first_loss"] == pytest.approx(first["plain training"]["first_loss"], rel=1e-5)
    assert capsys.readouterr().out.count("as fast") == 8

    assert main(["bench", *flags, "--parts", "evaluation", "draft"]) == 0
    text = capsys.readouterr().out
    assert "3 of 3 texts equal" in text and "3 of 3 answers are the same" in text and "precision: float32" in text
    assert json.loads((tmp_path / "bench.json").read_text())["cases"].items() > first.items()
    assert str(tmp_path) not in (tmp_path / "bench.json").read_text()
    assert main(["bench", *flags, "--steps=2"]) == 2
    assert "other settings" in capsys.readouterr().err


def test_random_weights_need_no_model_and_each_case_has_its_own_process(monkeypatch, capsys):
    shape = {"model_type": "llama", "vocab_size": 2000, "hidden_size": 32, **tiny.GROUPED}
    monkeypatch.setitem(shapes.SHAPES, "llama", {"base": shape, "assistant": shape})
    assert main(["bench", *SMALL, "--shapes=llama", "--parts=answer"]) == 0
    assert "| One answer | the bare base |" in capsys.readouterr().out


def test_serving_is_set_beside_each_baseline(backbones, tmp_path, capsys, monkeypatch, in_this_process):
    def sides(**seconds):
        figures = {"tokens": 600, "answers": 100, "first_token": 0.5, "resident_gb": 2}
        return {"sides": {name: figures | {"seconds": value} for name, value in seconds.items()}}

    # The servers' processes take long to start. tests/serving times one.
    sizes = {"further_gb": 0.012, "checkpoint_gb": 0.01}
    monkeypatch.setattr(serving_cases, "mixed", lambda _: sides(mixed=10, one=9) | sizes)
    monkeypatch.setattr(serving_cases, "transformers_serve", lambda _: sides(transformers=60))
    flags = [f"--base_model={backbones['llama']}", f"--assistant_model={backbones['qwen2']}", "--parts=serving"]
    assert main(["bench", *SMALL, *flags, f"--output={tmp_path / 'bench.json'}"]) == 0
    text, cases = capsys.readouterr().out, json.loads((tmp_path / "bench.json").read_text())["cases"]
    assert "| Ours, one task | 66.7 | 11.11 | 0.5 s | 2.00 GB | 0.90 × as fast |" in text and "6.00 × as fast" in text
    assert "1.20 × its checkpoint" in text and cases["serving adapters"]["sides"]["lora"]["tokens"] == 3 * 24


@pytest.mark.parametrize(("name", "billions"), [("llama", (8.03, 1.24)), ("qwen", (7.62, 1.54))])
def test_the_shapes_have_the_published_sizes(tmp_path, name, billions):
    pair = shapes.write_pair(shapes.SHAPES[name], ["What is 2 + 3?"], tmp_path).values()
    model = WithRandomWeights.from_backbones(*pair, device_map="meta", initial_gain="one", dtype=torch.bfloat16)
    assert tuple(round(part.num_parameters() / 1e9, 2) for part in (model.base, model.assistant)) == billions


def test_the_table_takes_the_best_batch_and_hides_no_failure():
    seconds = {"generate 1": 100, "generate 8": 30, "generate 16": 40, "engine 8": 25, "engine 16": 20}
    cases = {name: {"seconds": value, "tokens": 9, "texts": ["a", name]} for name, value in seconds.items()}
    text = table(cases | {"generate 32": {}, "answer": {}})
    assert "| Evaluation, at batch 16 | one at a time | 100 s | 20 s | 5.00 × as fast |" in text
    assert "`generate` at its best batch, 8 | 30 s | 20 s | 1.50 × as fast |" in text
    assert "1 of 2 texts equal" in text and "Memory ran out in: generate 32, answer." in text
    assert "| One answer | the bare base | not measured | not measured |  |" in text
