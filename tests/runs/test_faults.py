"""Kills, damaged files and full disks lose no run, and never mix two."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import hub_fixtures
import pytest
import torch
from safetensors.torch import save_file

from cyclecot.trainer.cli import main
from cyclecot.trainer.system.storage import explain_full_disk, write_text

hub = hub_fixtures.hub
SMALL = ("--max_train_samples", 2, "--max_eval_samples", 2, "--max_new_tokens", 1, "--bottleneck_size", 4)
SMALL += ("--fast_path", "false", "--eval_on_start", "false", "--disable_tqdm", "true")
WATCHERS = []
sys.addaudithook(lambda event, args: WATCHERS and WATCHERS[0](event, args))


@contextlib.contextmanager
def states_left_by_a_kill(folder, into):
    """Copies of the folder as it is before each operation on a file in it, which is what a kill there would leave.

    States that differ only in how many files of one kind are there, such as the code's, count once.
    """
    seen, copies = set(), []

    def watch(event, args):
        writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR) and str(folder) in str(args[0])
        if not (writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")):
            return
        WATCHERS.clear()
        names = (str(path.relative_to(folder)) for path in folder.rglob("*"))
        kinds = {re.sub(r"\w+_cyclecot\.py|(?<![\w-])\..*|(?<=/)(tok|gen|chat).*", "", name) for name in names}
        records = tuple(path.read_bytes() for name in ("run.json", "predictions.jsonl") for path in folder.glob(name))
        if (state := (frozenset(kinds), records)) not in seen:
            seen.add(state)
            copies.append(shutil.copytree(folder, into / str(len(copies))))
        WATCHERS.append(watch)

    WATCHERS.append(watch)
    try:
        yield copies
    finally:
        WATCHERS.clear()


def put_back(state, folder):
    shutil.rmtree(folder)
    shutil.copytree(state, folder)


def outcome(folder):
    assert not list(folder.rglob(".*"))
    results = json.loads((folder / "results.json").read_bytes())
    lines = map(json.loads, (folder / "predictions.jsonl").read_bytes().splitlines())
    return results["model"]["projectors_sha256"], [line["completion"] for line in lines]


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "out"
    assert main(["train", *command(folder, *SMALL)]) == 0
    return folder


def test_a_kill_anywhere_in_overwriting_a_run_ends_with_the_new_one(command, finished, tmp_path, capsys):
    out = shutil.copytree(finished, tmp_path / "out")
    flags = ["train", *command(out, *SMALL, "--seed", 1, "--num_train_epochs", 1)]
    with states_left_by_a_kill(out, tmp_path / "states") as states:
        assert main([*flags, "--overwrite"]) == 0
    expected, weights = outcome(out), (out / "model.safetensors").read_bytes()
    assert expected != outcome(finished) and len(states) > 30
    for state in states:
        put_back(state, out)
        if json.loads((out / "run.json").read_bytes())["settings"]["seed"] != 1:  # the new run had not begun
            assert (out / "model.safetensors").read_bytes() == (finished / "model.safetensors").read_bytes()
            continue
        assert main([*flags, "--resume_from_checkpoint"]) == 0, capsys.readouterr().err
        assert (outcome(out), (out / "model.safetensors").read_bytes()) == (expected, weights)


def test_a_kill_anywhere_in_eval_is_resumed(finished, checkpoint, tmp_path):
    flags = ["--output_dir", str(out := tmp_path / "out"), "--max_eval_samples", "2", "--max_new_tokens", "2"]
    assert main(["eval", str(checkpoint), *flags]) == 0
    earlier = outcome(out)
    with states_left_by_a_kill(out, tmp_path / "states") as states:
        assert main(["eval", str(finished), *flags, "--overwrite"]) == 0
    expected = outcome(out)
    for state in states:
        put_back(state, out)
        if main(["eval", str(finished), *flags]) == 2:  # it still holds the other model's answers, and says so
            assert earlier[0] in (out / "eval_settings.json").read_text()
        else:
            assert outcome(out) == expected


def test_a_kill_anywhere_in_export_leaves_a_whole_folder_or_none(finished, tmp_path):
    (home := tmp_path / "home").mkdir()
    with states_left_by_a_kill(home, tmp_path / "states") as states:
        assert main(["export", str(finished), str(home / "out")]) == 0
    expected = sorted(path.name for path in home.rglob("*"))
    for state in states:
        put_back(state, home)
        assert (home / "out").exists() or main(["export", str(finished), str(home / "out")]) == 0
        assert sorted(path.name for path in home.rglob("*") if path.suffix != ".unfinished") == expected


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("name", "damage"),
    [("optimizer.pt", cut), ("optimizer.pt", Path.unlink), ("rng_state.pth", Path.unlink), ("model.safetensors", cut)],
)
def test_a_damaged_checkpoint_gives_way_to_the_last_whole_one(command, finished, tmp_path, caplog, name, damage):
    out = shutil.copytree(finished, tmp_path / "out")
    (out / "run.json").write_text(json.dumps(json.loads((out / "run.json").read_bytes()) | {"finished": None}))
    damage(out / "checkpoint-2" / name)
    assert main(["train", *command(out, *SMALL, "--resume_from_checkpoint")]) == 0
    assert outcome(out) == outcome(finished) and re.search("checkpoint-2 is damaged.*checkpoint-1", caplog.text)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", cut, "model.safetensors is damaged"),
        ("tokenizer.json", cut, "tokenizer.json is damaged"),
        ("prompts_cyclecot.py", Path.unlink, "has no prompts_cyclecot.py"),
        ("chat_template.jinja", Path.unlink, "has no chat_template.jinja"),
        ("model.safetensors", lambda path: save_file({"other": torch.ones(1)}, path), "results of another model"),
    ],
)
def test_a_folder_is_checked_before_it_leaves(hub, finished, tmp_path, capsys, name, damage, message):
    damage(shutil.copytree(finished, tmp_path / "out") / name)
    assert main(["push", str(tmp_path / "out"), "--hub_model_id", "me/x", "--overwrite"]) == 2
    assert message in capsys.readouterr().err and hub.requests == []


def test_a_push_writes_no_file_and_its_retry_succeeds_after_a_lost_reply(hub, finished, tmp_path, capsys):
    hub.lose_replies = True
    with states_left_by_a_kill(finished, tmp_path / "states") as states:
        assert main(["push", str(finished), "--hub_model_id", "me/x"]) == 0
    assert len(states) <= 1 and "results.json" in hub.files("me/x")
    assert len(hub.repos["me/x"].commits) == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
def test_each_librarys_full_disk_is_recognised(make_model, command, tmp_path, monkeypatch, capsys):
    for write in (make_model().tokenizer.backend_tokenizer.save, lambda name: Path(name).write_text("x")):
        with pytest.raises(Exception, match="No space") as caught:
            write("/dev/full")
        assert "disk is full" in explain_full_disk(caught.value)
    assert explain_full_disk(RuntimeError("Something else")) is None
    save = torch.save
    monkeypatch.setattr(torch, "save", lambda value, *_, **__: save(value, "/dev/full"))
    assert main(["train", *command(tmp_path, *SMALL)]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: The disk is full")


def test_what_a_dead_process_left_half_written_is_removed(tmp_path):
    dead = subprocess.Popen([sys.executable, "-S", "-c", ""])
    dead.wait()
    for pid in (dead.pid, os.getppid()):
        (tmp_path / f".cyclecot-{0:016}.{pid}.partial").touch()
    write_text(tmp_path / "mine", "")
    assert sorted(os.listdir(tmp_path)) == [f".cyclecot-{0:016}.{os.getppid()}.partial", "mine"]


@pytest.mark.parametrize("temperature", ["1e-40", "1e300"])
def test_any_temperature_samples(finished, tmp_path, temperature):
    flags = ["--temperature", temperature, "--max_new_tokens", "2"]
    assert main(["ask", str(finished), "Why?", *flags]) == 0
    assert main(["eval", str(finished), "--output_dir", str(tmp_path), "--max_eval_samples", "1", *flags]) == 0


@pytest.mark.parametrize("kind", ["checkpoint", "ordinary model"])
def test_an_unknown_dtype_is_named(finished, backbones, tmp_path, capsys, kind):
    folder = shutil.copytree(finished if kind == "checkpoint" else backbones["llama"], tmp_path / "model")
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_bytes()) | {"dtype": "f13"})
    )
    assert main(["ask", str(folder), "Why?"]) == 2 and "'f13'" in capsys.readouterr().err
