"""A marker in every cell, column, folder and path reaches no upload, card or export. Own data stays private."""

import json
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest
from hub_fixtures import hub  # noqa: F401
from huggingface_hub import ModelCard
from own_tasks import LABELS, save

from cyclecot import CycleCoTForCausalLM
from cyclecot.trainer import CycleCoTTrainer, CycleCoTTrainingArguments, train
from cyclecot.trainer.cli import main
from cyclecot.trainer.commands.train import parse
from cyclecot.trainer.publishing.allowed import public_notes

SMALL = {"dtype": "float32", "max_steps": 1, "max_new_tokens": 2, "check_rows": 0, "max_eval_samples": 4}
ROWS = [{"text": f"Pay {n}, it’s zqx", "zqx unused": f"zqx {n}", "label": LABELS[n % 3]} for n in range(24)]


@pytest.fixture
def marked(backbones, tmp_path, monkeypatch):
    """Settings whose every path is marked, in a working folder that is."""
    (work := tmp_path / "zqx work" / "zqx").mkdir(parents=True)
    monkeypatch.chdir(work.parent)
    for role in ("base", "assistant"):
        folder = shutil.copytree(backbones["llama"], work.parent / "zqx" / f"zqx-{role}")
        for name, key in (("config.json", "_name_or_path"), ("tokenizer_config.json", "name_or_path")):
            (folder / name).write_text(json.dumps(json.loads((folder / name).read_bytes()) | {key: str(folder)}))
    return SMALL | {"base_model": "zqx/zqx-base", "assistant_model": "zqx/zqx-assistant"}


def leaks(files):
    """A weight may hold any three bytes, so of weights only the header is searched."""
    if isinstance(files, Path):
        files = {str(path.relative_to(files)): path.read_bytes() for path in files.rglob("*") if path.is_file()}
    ends = {name: 8 + int.from_bytes(files[name][:8], "little") for name in files if name.endswith(".safetensors")}
    assert "README.md" in files
    return [name for name, content in files.items() if b"zqx" in name.encode() + content[: ends.get(name)]]


@pytest.mark.parametrize(("method", "flags"), [("cyclecot", ["--static"]), ("lora", ["--merge"])])
def test_nothing_of_a_users_files_is_published(hub, marked, method, flags, caplog):  # noqa: F811
    file = Path(save(Path("zqx/zqx pay.csv"), ROWS))
    file.write_bytes(file.read_text("utf-8").encode("cp1252"))  # the note on its encoding quotes a row
    held_out = save(
        Path("zqx/zqx test.csv"), [{"text": f"zqx? {n}", "label": ["billing", "zqx"][n % 2]} for n in range(4)]
    )
    Path("zqx/zqx.py").write_text("def size(completion, answer):\n    return len(completion)\n")
    settings = marked | {
        "dataset": str(file),
        "eval_dataset": held_out,
        "metric": "zqx/zqx.py:size",
        "score_base": True,
        "metric_for_best_model": "accuracy",
        "early_stopping_patience": 5,
    }
    caplog.set_level("INFO", "cyclecot")
    run = train(**settings, method=method, output_dir="zqx-out", push_to_hub=True, hub_model_id="x")
    assert "zqx" in str(run.results["notes"]) and "zqx" in run.results["by_label"]
    assert hub.repos["me/x"].private
    assert caplog.text.index("me/x, which is private") < caplog.text.index("Training ")
    assert leaks(hub.files("me/x")) == [] and not any(b"zqx" in body for body in hub.sent_in_the_clear)

    command = re.search(r"(?s)cyclecot train (.*?)\n```", hub.files("me/x")["README.md"].decode())[1]
    again = parse(shlex.split(command.replace("\\\n", "")))
    assert (again.data.dataset, again.run.method, again.training.max_steps) == ("YOUR-ROWS", method, 1)
    assert (again.training.metric_for_best_model, again.training.early_stopping_patience) == ("accuracy", 5)

    results = json.loads(hub.files("me/x")["results.json"])
    assert (results["accuracy"], results["metric"]) == (run.results["accuracy"], "size")
    copies = {f"{role}_model": marked[f"{role}_model"] for role in ("base", "assistant")[: 1 + (method != "lora")]}
    config = CycleCoTForCausalLM.from_pretrained("me/x", **copies).config
    assert (config.answer_labels, config.task_columns["question"]) == (LABELS, "text")

    flags = [*flags, "--dataset", str(file), "--max_new_tokens", "1"] if flags == ["--static"] else flags
    for name, more in (("whole", []), ("other", flags)):
        assert main(["export", "zqx-out", name, *more]) == 0
        assert leaks(Path(name)) == []


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_folder_of_an_earlier_release_is_pushed_without_what_it_quotes(hub, tmp_path, version):  # noqa: F811
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored" / f"format-{version}.zip") as stored:
        stored.extractall(tmp_path)
    out = tmp_path / "out"
    assert main(["push", str(out), "--hub_model_id", "me/benchmark"]) == 0
    assert not hub.repos["me/benchmark"].private
    assert b"Generated word problems" in hub.files("me/benchmark")["README.md"]

    # As that release wrote them for a user's file and a local base.
    for name in ("README.md", "config.json", "results.json", "run.json"):
        text = (out / name).read_text("utf-8").replace("word_problems", "zqx").replace("tiny/base", "/zqx/zqx")
        text = text.replace('"notes": []', """"notes": ["zqx/zqx.csv: not used: 'zqx', such as 'zqx'."]""")
        text = text.replace("Generated word problems", "zqx.csv").replace(
            "library_name:", "license: mit\nlibrary_name:"
        )
        (out / name).write_text(text, "utf-8")
    (out / "NOTICE-base").write_text("The tokenizer's files are a changed copy of those of zqx. Its licence: mit.\n")
    assert main(["push", str(out), "--hub_model_id", "me/own"]) == 0
    assert hub.repos["me/own"].private and leaks(hub.files("me/own")) == []
    card = ModelCard(hub.files("me/own")["README.md"].decode())
    assert card.data.license == "mit" and "| training_rows | 16 |" in card.text and card.data.eval_results


def test_of_a_note_only_the_listed_words_are_kept():
    notes = ["Left out 1 of AQuA's train rows as malformed, such as line 3 (zqx).", "zqx's training set is absent."]
    notes.append("It started from a checkpoint that was trained on zqx. That data's credit and terms apply too.")
    assert public_notes(notes) == ["Left out 1 of AQuA's train rows as malformed.", "It started from a checkpoint."]


def test_only_a_model_that_has_seen_none_of_a_users_rows_is_public_by_default(hub, marked, caplog):  # noqa: F811
    def is_private(name, dataset="word_problems", **more):
        settings = marked | {"dataset": dataset, "max_train_samples": 8, "output_dir": name, "method": "lora"}
        train(**settings | more, push_to_hub=True)
        assert f"me/{name}, which is {'private' if hub.repos[f'me/{name}'].private else 'public'}" in caplog.text
        return hub.repos[f"me/{name}"].private

    assert not is_private("clean") and not is_private("still-clean", start_from="clean")
    assert not is_private("asked", save(Path("rows.csv"), ROWS), hub_private_repo=False)
    Path("sums.csv").write_text("question,answer\n" + "".join(f"What is {n} + 7?,{n + 7}\n" for n in range(20)))
    assert is_private("own", "sums.csv")
    assert is_private("child", start_from="own") and is_private("grandchild", start_from="child")
    assert main(["export", "own", "merged", "--merge"]) == 0 and is_private("on-merged", base_model="merged")

    trainer = CycleCoTTrainer("clean", CycleCoTTrainingArguments("clean", max_steps=1, hub_model_id="further"), ROWS)
    trainer.train()
    trainer.save_model()
    Path("clean/results.json").unlink()
    shutil.rmtree("clean/peft")
    assert main(["push", "clean", "--hub_model_id", "me/stale-card"]) == 0 and hub.repos["me/stale-card"].private
    trainer.push_to_hub()
    assert hub.repos["me/further"].private


def test_own_data_goes_to_a_public_repository_only_on_request(hub, marked, capsys):  # noqa: F811
    Path("empty").mkdir()
    hub.add_repo("me/x", "empty")
    flags = [f"--{name}={value}" for name, value in marked.items()] + ["--dataset", save(Path("rows.csv"), ROWS)]
    flags += ["--output_dir", "out", "--push_to_hub", "--hub_model_id", "me/x"]
    assert main(["train", *flags]) == 2 and not Path("out/config.json").exists()
    assert "--hub_private_repo false" in capsys.readouterr().err and hub.files("me/x") == {}
    assert main(["train", *flags, "--hub_private_repo", "false"]) == 0

    push = ["push", "out", "--hub_model_id", "me/x", "--overwrite"]
    assert main(push) == 2 and "me/x is public" in capsys.readouterr().err
    assert main([*push, "--hub_private_repo", "false"]) == 0
    with pytest.raises(ValueError, match="me/x is public"):
        CycleCoTTrainer("out", CycleCoTTrainingArguments("again", push_to_hub=True, hub_model_id="me/x"), ROWS)
